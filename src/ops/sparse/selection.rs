//! Routines that pick or join rows.

use super::SparseCall;
use crate::base::Storage::{Csr, RowSparse};
use crate::base::room::{self, CollectLarge};
use crate::base::{DType, Result};
use crate::ops::shape::SliceParams;
use crate::tensor::sparse::Sparse;
use crate::tensor::{Stored, Tensor};

/// The rows of a table that `Embedding` reads.
pub fn clipped_rows(indices: &Stored, row_count: usize) -> Result<Vec<i64>> {
    let indices = indices.dense()?.read::<i64>()?;
    Ok(indices.iter().map(|&index| index.clamp(0, row_count as i64 - 1)).collect_large())
}

pub fn look_up(call: &SparseCall) -> Result<()> {
    let table = &call.inputs[1];
    let rows = table.at(RowSparse, &clipped_rows(&call.inputs[0], table.shape()[0])?)?;
    call.outputs[0].write_dense(|out| out.assign(&rows.reshape(out.shape())?))
}

pub fn retain(call: &SparseCall) -> Result<()> {
    let (table, mut keys) =
        (&call.inputs[0], room::copy_of(&call.inputs[1].dense()?.read::<i64>()?));
    RowSparse.check_shape(table.shape())?;
    keys.retain(|key| (0..table.shape()[0] as i64).contains(key));
    keys.sort_unstable();
    keys.dedup();
    let rows = table.at(RowSparse, &keys)?;
    call.outputs[0].set(Sparse::from_items(RowSparse, table.shape(), &keys, rows)?)
}

/// The output has one count in all, one for each row, or one for each column.
pub fn count_stored(call: &SparseCall) -> Result<()> {
    let (x, axis) =
        (call.inputs[0].sparse()?, call.params::<super::declarations::CountParams>().axis);
    let (keys, width) = (x.keys()?, x.shape[1] as i64);
    call.outputs[0].write_dense(|out| {
        out.write::<i64>(|counts| {
            counts.fill(0);
            for key in keys {
                counts[axis.map_or(0, |axis| if axis % 2 == 0 { key % width } else { key / width })
                    as usize] += 1;
            }
            Ok(())
        })
    })
}

pub fn slice(call: &SparseCall) -> Result<()> {
    let (x, p) = (call.inputs[0].sparse()?, call.params::<SliceParams>());
    let [rows, columns] = [0, 1].map(|axis| p.range(axis, x.shape[axis]));
    call.outputs[0].set(x.select(rows.start as usize..rows.end as usize, columns)?)
}

pub fn take(call: &SparseCall) -> Result<()> {
    let (x, indices) = (call.inputs[0].sparse()?, call.inputs[1].dense()?);
    // The dense kernel, on the row numbers, deals with indices that are out of range.
    let numbers = x.values.scratch(&x.shape[..1], DType::I64)?;
    numbers.write::<i64>(|rows| {
        rows.iter_mut().zip(0..).for_each(|(row, number)| *row = number);
        Ok(())
    })?;
    let rows: [Tensor; 1] = [numbers.scratch(indices.shape(), DType::I64)?];
    call.dense_kernel(&[numbers, indices], &rows)?;
    let rows = rows[0].read::<i64>()?;
    call.outputs[0].set(x.select(rows.iter().map(|&row| row as usize), 0..x.shape[1] as i64)?)
}

pub fn concatenate(call: &SparseCall) -> Result<()> {
    let parts = call.inputs.iter().map(|input| input.sparse()?.items());
    let (parts, out) = (parts.collect::<Result<Vec<_>>>()?, &call.outputs[0]);
    let values = out.scratch(&[parts.iter().map(|(keys, _)| keys.len()).sum()])?;
    let (mut all_keys, mut first_key) = (Vec::new(), 0);
    for ((keys, part), input) in parts.iter().zip(call.inputs) {
        values.narrow(0, all_keys.len(), keys.len()).assign(part)?;
        room::extend(&mut all_keys, keys.iter().map(|key| key + first_key));
        first_key += input.shape().iter().product::<usize>() as i64;
    }
    out.set(Sparse::from_items(Csr, out.shape(), &all_keys, values)?)
}
