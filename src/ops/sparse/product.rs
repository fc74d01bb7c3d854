//! Products and sums of sparse arrays.

use super::{Routine, SparseCall, on_dense_copies};
use crate::base::Storage::{self, Csr, Dense, RowSparse};
use crate::base::room::CollectLarge;
use crate::base::{Result, Shape};
use crate::ops::matmul::DotParams;
use crate::ops::reduce::ReduceParams;
use crate::tensor::sparse::Sparse;
use crate::tensor::{Binary, Tensor, Unary, reduce::Fold};

pub fn route(p: &DotParams, a: Storage, b: Storage) -> (Storage, Routine) {
    let (natural, routine): (_, Routine) = match (a, p.transpose_a, b, p.transpose_b) {
        (Csr, false, Dense | RowSparse, false) => (Dense, csr_by_dense),
        (Csr, true, Dense | RowSparse, false) => (RowSparse, transposed_csr_by_dense),
        (Dense, false, Csr, false) => (Csr, dense_by_csr),
        (Dense, false, Csr, true) => (Dense, dense_by_transposed_csr),
        _ => (Dense, on_dense_copies),
    };
    (p.forward_stype.unwrap_or(natural), routine)
}

fn csr_by_dense(call: &SparseCall) -> Result<()> {
    let (mut matrix, right) = (call.inputs[0].sparse()?, &call.inputs[1]);
    let right = if right.storage() == RowSparse {
        let used;
        (used, matrix) = matrix.compacted()?;
        right.at(RowSparse, &used)?
    } else {
        right.dense()?
    };
    call.outputs[0].write_dense(|out| out.sparse_product(&matrix, &right))
}

fn transposed_csr_by_dense(call: &SparseCall) -> Result<()> {
    let (matrix, out) = (call.inputs[0].sparse()?, &call.outputs[0]);
    out.set(matrix.transposed_product(&call.inputs[1].dense()?, out.shape())?)
}

/// The left operand as a matrix, transposed.
fn transposed_left(call: &SparseCall) -> Result<Tensor> {
    let left = call.inputs[0].dense()?;
    let (depth, others) = left.shape().split_last().expect("dot takes no scalars");
    Ok(left.reshape(&[others.iter().product(), *depth])?.permute(&[1, 0]))
}

/// Every row of the result holds the columns that the right operand uses.
fn dense_by_csr(call: &SparseCall) -> Result<()> {
    let (left, matrix, out) = (transposed_left(call)?, call.inputs[1].sparse()?, &call.outputs[0]);
    let (rows, width) = (left.shape()[1], matrix.shape[1]);
    let transposed = matrix.transposed_product(&left, &[width, rows])?;
    if out.storage() != Csr {
        let dense = out.scratch(&[width, rows])?;
        transposed.write_to(&dense)?;
        return out.write_dense(|out| out.reshape(&[rows, width])?.assign(&dense.permute(&[1, 0])));
    }
    let (used, values) = (&*transposed.index(0), transposed.values.permute(&[1, 0]));
    let offsets = (0..=rows).map(|row| (row * used.len()) as i64).collect_large();
    let columns = (0..rows).flat_map(|_| used).copied().collect_large();
    out.set(Sparse::csr([rows, width], &offsets, &columns, values.as_items(Csr)?)?)
}

fn dense_by_transposed_csr(call: &SparseCall) -> Result<()> {
    let (left, matrix) = (transposed_left(call)?, call.inputs[1].sparse()?);
    call.outputs[0].write_dense(|out| {
        let transposed = out.reshape(&[left.shape()[1], matrix.shape[0]])?.permute(&[1, 0]);
        transposed.sparse_product(&matrix, &left)
    })
}

/// For a reduction of all elements that zeros do not change.
pub fn reduce_values(call: &SparseCall) -> Result<()> {
    let values = call.inputs[0].sparse()?.items()?.1;
    if values.len() == 0 {
        return call.outputs[0].clear();
    }
    call.outputs[0].write_dense(|out| call.dense_kernel(&[values], std::slice::from_ref(out)))
}

/// The one axis that is listed, if it is the first or the second.
fn leading_axis(p: &ReduceParams) -> Option<usize> {
    match p.axis.as_deref()? {
        &[axis @ (0 | 1)] if !p.exclude => Some(axis as usize),
        _ => None,
    }
}

pub fn route_sum(p: &ReduceParams, storage: Storage) -> Option<Routine> {
    let of_all = p.axis.as_deref().is_none_or(<[_]>::is_empty);
    (of_all || storage == Csr && leading_axis(p).is_some()).then_some(sum_or_mean)
}

fn sum_or_mean(call: &SparseCall) -> Result<()> {
    let (x, axis) = (call.inputs[0].sparse()?, leading_axis(call.params()));
    let ones = |count: usize| x.values.constant(1.0)?.broadcast_to(&[count]);
    call.outputs[0].write_dense(|out| {
        let flat = out.as_items(Csr)?;
        match axis {
            None => flat.reduce(Fold::Sum, &x.items()?.1.as_items(Csr)?)?,
            Some(0) => x.transposed_product(&ones(x.shape[0])?, flat.shape())?.write_to(&flat)?,
            Some(_) => {
                let (used, matrix) = x.compacted()?;
                flat.sparse_product(&matrix, &ones(used.len())?)?;
            }
        }
        if call.op.name == "mean" {
            let count = axis.map_or(x.shape.iter().product(), |axis| x.shape[axis]);
            out.zip(
                Binary::Div,
                out,
                &out.constant_as((count as f64).into(), crate::base::DType::F64)?,
            )?;
        }
        Ok(())
    })
}

pub fn route_square_sum(p: &ReduceParams) -> Option<(Storage, Routine)> {
    Some((if leading_axis(p)? == 1 && p.keepdims { RowSparse } else { Dense }, square_sum))
}

fn square_sum(call: &SparseCall) -> Result<()> {
    let (keys, rows) = call.inputs[0].sparse()?.items()?;
    let (out, axis) = (&call.outputs[0], leading_axis(call.params()).unwrap_or(0));
    let squares = out.scratch(rows.shape())?;
    squares.map(Unary::Square, &rows)?;
    let mut kept = Shape::from(rows.shape());
    kept[axis] = 1;
    if axis == 0 {
        return out.write_dense(|out| out.reshape(&kept)?.reduce(Fold::Sum, &squares));
    }
    let sums = out.scratch(&[&[keys.len()], &out.shape()[1..]].concat())?;
    sums.reshape(&kept)?.reduce(Fold::Sum, &squares)?;
    out.set(Sparse::from_items(RowSparse, out.shape(), &keys, sums)?)
}
