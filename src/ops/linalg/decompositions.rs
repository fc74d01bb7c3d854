//! The LQ, eigenvalue and singular value decompositions, and the pseudo-inverse.

#![allow(non_snake_case)] // The parameter `UPLO` is part of the ABI.

use super::batch::{extents, for_each_matrix, transposed_if};
use super::singular::pseudo_inverse;
use super::terms::{as_columns, as_rows, chain, diagonal_matrices};
use super::terms::{divide, kept_positive, mirrored, skew_over};
use super::{Shapes, factor, matrices, merge_batch, on_matrices, promoted_types, squares};
use crate::base::params::Params;
use crate::ops::prelude::*;

choices! {
    enum Side { Lower = "L", Upper = "U" }
}

params! {
    struct SymmetricParams {
        /// Which triangle of the symmetric matrix is read.
        UPLO: Side = "L",
    }
}

params! {
    struct PseudoInverseParams {
        /// Whether the matrices are symmetric. The result is the same either way.
        hermitian: bool = "0",
    }
}

params! {
    struct ScalarCutoffParams {
        /// Singular values of at most this times the greatest count as zero.
        rcond: f64 = "1.0000000000000001e-15",
        /// Whether the matrices are symmetric. The result is the same either way.
        hermitian: bool = "0",
    }
}

const TWO_OUTPUTS: &[&str] = &["output0", "output1"];

/// For matrices that are no taller than wide. The output at `like_input` has the input's shape,
/// and the others have so many axes as `ranks` says, each as long as the matrices are tall.
fn wide_shapes(
    inputs: &mut Shapes,
    outputs: &mut Shapes,
    like_input: usize,
    ranks: &[(usize, usize)],
) -> Result<()> {
    infer::unify(inputs, &mut outputs[like_input..=like_input])?;
    let Some((batch, rows, columns)) = matrices(&inputs[0])? else { return Ok(()) };
    let is_wide = rows <= columns || columns == UNKNOWN;
    ensure!(is_wide, "the matrices must not have more rows than columns: {}", inputs[0]);
    ranks.iter().try_for_each(|&(i, rank)| merge_batch(&mut outputs[i], &batch, &[rows; 2][..rank]))
}

fn lq(_: &(), call: &Call) -> Result<()> {
    let extents = extents(&call.inputs[0]);
    for_each_matrix(call.inputs, call.outputs, &|given, [q, l, _]| {
        factor::lq(given[0], extents, q, l)
    })
}

fn lq_gradient(_: &(), b: &Backward) -> Result<()> {
    let (q, upper, of_q) = (b.output(0), b.output(1).transposed(), b.head(0));
    let inner = mirrored(chain(&[upper, b.head(1)])? - chain(&[of_q, q.transposed()])?);
    b.set(0, divide(upper, false, of_q + chain(&[inner, q])?)?);
    Ok(())
}

fn svd(_: &(), call: &Call) -> Result<()> {
    let extents = extents(&call.inputs[0]);
    for_each_matrix(call.inputs, call.outputs, &|given, out| factor::svd(given[0], extents, out))
}

fn svd_gradient(_: &(), b: &Backward) -> Result<()> {
    let (u, v, of_v) = (b.output(0), b.output(2), b.head(2));
    let (across, down) = (as_rows(b.output(1)), as_columns(b.output(1)));
    let gaps = (across - down) * (across + down);
    let overlap = chain(&[of_v, v.transposed()])?;
    let inner = skew_over(chain(&[u.transposed(), b.head(0)])?, gaps) * across
        + skew_over(overlap.transposed(), gaps) * down
        + diagonal_matrices(b.head(1));
    let outside = (of_v - chain(&[overlap, v])?) / kept_positive(down);
    b.set(0, chain(&[u, chain(&[inner, v])? + outside])?);
    Ok(())
}

/// The output at `values` holds the eigenvalues, and any other the eigenvectors.
fn eigen_shapes(inputs: &mut Shapes, outputs: &mut Shapes, values: usize) -> Result<()> {
    if let Some(vectors) = outputs.get_mut(1 - values) {
        infer::unify(inputs, std::slice::from_mut(vectors))?;
    }
    let Some((batch, n)) = squares(&inputs[0])? else { return Ok(()) };
    merge_batch(&mut outputs[values], &batch, &[n])
}

fn syevd(_: &(), call: &Call) -> Result<()> {
    for_each_matrix(call.inputs, call.outputs, &|given, [vectors, values, _]| {
        factor::symmetric_eigen(given[0], values, vectors)
    })
}

fn syevd_gradient(_: &(), b: &Backward) -> Result<()> {
    let (u, values) = (b.output(0), b.output(1));
    let gaps = as_columns(values) - as_rows(values);
    let turns = skew_over(chain(&[b.head(0), u.transposed()])?, gaps) * 0.5;
    b.set(0, chain(&[u.transposed(), turns + diagonal_matrices(b.head(1)), u])?);
    Ok(())
}

type Eigen = fn(&[f64], &mut [f64], &mut [f64]) -> Result<()>;

/// NumPy has the values first, and the vectors in columns.
fn numpy_eigen(a: Tensor, outputs: &[Tensor], solver: Eigen) -> Result<()> {
    let outputs: Vec<_> =
        outputs.iter().enumerate().map(|(i, x)| transposed_if(i == 1, x)).collect();
    for_each_matrix(&[a], &outputs, &|given, [values, vectors, _]| {
        solver(given[0], values, vectors)
    })
}

fn general_eigen(_: &(), call: &Call) -> Result<()> {
    numpy_eigen(call.inputs[0].clone(), call.outputs, factor::eigen)
}

fn symmetric_eigen(p: &SymmetricParams, call: &Call) -> Result<()> {
    let a = transposed_if(p.UPLO == Side::Upper, &call.inputs[0]);
    numpy_eigen(a, call.outputs, factor::symmetric_eigen)
}

fn eigen_op<P: Params>(name: &'static str, about: &'static str) -> Op<P> {
    on_matrices(name, about)
        .shapes(|_, inputs, outputs| eigen_shapes(inputs, outputs, 0))
        .types(promoted_types)
        .zero_gradient()
}

fn symmetric_op(name: &'static str, about: &'static str) -> Op<SymmetricParams> {
    eigen_op(name, about).advertise("UPLO", Some(", optional, default=L"))
}

fn pseudo_inverse_shapes(inputs: &mut Shapes, outputs: &mut Shapes) -> Result<()> {
    if let Some((batch, rows, columns)) = matrices(&outputs[0])? {
        merge_batch(&mut inputs[0], &batch, &[columns, rows])?;
    }
    let Some((batch, rows, columns)) = matrices(&inputs[0])? else { return Ok(()) };
    if let Some(rcond) = inputs.get(1).and_then(PartialShape::dims) {
        let common = crate::base::shape::broadcast(&batch, &rcond)?;
        PartialShape::new(&batch).merge(&common).map_err(|error| error.within("rcond"))?;
    }
    merge_batch(&mut outputs[0], &batch, &[columns, rows])
}

fn pseudo_inverse_op<P: Params>(name: &'static str) -> Op<P> {
    on_matrices(name, "The Moore-Penrose inverse of each matrix.")
        .shapes(|_, inputs, outputs| pseudo_inverse_shapes(inputs, outputs))
        .types(|p, inputs, outputs| {
            let known = if inputs.contains(&None) { inputs.len() } else { 1 };
            promoted_types(p, &mut inputs[..known], outputs)
        })
        .zero_gradient()
}

pub fn ops() -> Vec<OpDef> {
    vec![
        on_matrices("_linalg_gelqf", "Q with orthonormal rows and lower triangular L, so A = L Q.")
            .aliases(&["linalg_gelqf"])
            .outputs(TWO_OUTPUTS, |_| 2)
            .shapes(|_, inputs, outputs| wide_shapes(inputs, outputs, 0, &[(1, 2)]))
            .gradient(lq_gradient)
            .compute(lq),
        on_matrices("_npi_svd", "U, the descending singular values L, and V, so A = U diag(L) V.")
            .outputs(&["output0", "output1", "output2"], |_| 3)
            .shapes(|_, inputs, outputs| wide_shapes(inputs, outputs, 2, &[(0, 2), (1, 1)]))
            .gradient(svd_gradient)
            .compute(svd),
        on_matrices("_linalg_syevd", "Eigenvectors in rows, and ascending eigenvalues.")
            .outputs(TWO_OUTPUTS, |_| 2)
            .shapes(|_, inputs, outputs| eigen_shapes(inputs, outputs, 1))
            .gradient(syevd_gradient)
            .compute(syevd),
        eigen_op("_npi_eig", "Real eigenvalues, and unit eigenvectors in columns.")
            .outputs(TWO_OUTPUTS, |_| 2)
            .compute(general_eigen),
        eigen_op("_npi_eigvals", "The eigenvalues, which must be real.").compute(general_eigen),
        symmetric_op("_npi_eigh", "Ascending eigenvalues, and eigenvectors in columns.")
            .outputs(TWO_OUTPUTS, |_| 2)
            .compute(symmetric_eigen),
        symmetric_op("_npi_eigvalsh", "The ascending eigenvalues of symmetric matrices.")
            .compute(symmetric_eigen),
        pseudo_inverse_op::<PseudoInverseParams>("_npi_pinv")
            .inputs(&["A", "rcond"])
            .compute(|_, call| pseudo_inverse(&call.outputs[0], &call.inputs[0], &call.inputs[1])),
        pseudo_inverse_op::<ScalarCutoffParams>("_npi_pinv_scalar_rcond").compute(|p, call| {
            let a = &call.inputs[0];
            pseudo_inverse(&call.outputs[0], a, &a.constant_as(p.rcond.into(), DType::F64)?)
        }),
    ]
}
