//! The matrix algebra that gradient rules are written in.

use super::parts::{self, diagonal, triangle_sides};
use crate::ops::prelude::*;

pub fn flag(value: bool) -> &'static str {
    if value { "1" } else { "0" }
}

pub fn flipped_if(condition: bool, x: Term) -> Term {
    if condition { x.transposed() } else { x }
}

/// The product of batches of matrices, from left to right.
pub fn chain<'a>(factors: &[Term<'a>]) -> Result<Term<'a>> {
    let b = factors[0].backward();
    factors[1..]
        .iter()
        .try_fold(factors[0], |left, &right| b.op("_linalg_gemm2", &[left, right], &[]))
}

/// The inverse of a triangle of `a`, times `x`.
pub fn divide<'a>(a: Term<'a>, lower: bool, x: Term<'a>) -> Result<Term<'a>> {
    a.backward().op("_linalg_trsm", &[a, x], &[("lower", flag(lower))])
}

/// One square matrix like those of `x`, with these values below, on and above its diagonal.
fn by_side(x: Term, sides: [f64; 3]) -> Term {
    let n = x.shape()[x.shape().len() - 1];
    let kernel = Kernel::new("fill", move |call| {
        call.outputs[0].assign(&parts::by_side(&call.outputs[0], n, sides)?)
    });
    x.backward().run(kernel.gradient(|_| Ok(())), &[], Signature::new(&[n, n], x.dtype()))
}

pub fn triangle(x: Term, lower: bool) -> Term {
    x.where_positive(by_side(x, triangle_sides(lower)))
}

/// The symmetric matrices with the lower triangles of `x`.
pub fn mirrored(x: Term) -> Term {
    let half = triangle(x, true) * by_side(x, [1.0, 0.5, 0.0]);
    half + half.transposed()
}

/// Raises a divisor that may be zero to the original's tiny bound.
pub fn kept_positive(x: Term) -> Term {
    x.zip(Binary::Maximum, x.constant(if x.dtype() == DType::F64 { 1e-100 } else { 1e-30 }))
}

/// `(x - xᵀ) / gaps` below the diagonal, where no gap is negative, and the same above it.
pub fn skew_over<'a>(x: Term<'a>, gaps: Term<'a>) -> Term<'a> {
    let quotients = (x - x.transposed()) / kept_positive(gaps);
    let below = quotients.where_positive(by_side(x, [1.0, 0.0, 0.0]));
    below + below.transposed()
}

pub fn as_rows(vectors: Term) -> Term {
    as_columns(vectors).transposed()
}

pub fn as_columns(vectors: Term) -> Term {
    vectors.reshape(&[&vectors.shape()[..], &[1]].concat())
}

pub fn diagonal_matrices(vectors: Term) -> Term {
    let shape = vectors.shape();
    let shape = [&shape[..], &shape[shape.len() - 1..]].concat();
    vectors.placed_in(&shape, |layout| diagonal(layout, 0))
}

/// One number per matrix of `x`, in a shape that broadcasts against it.
pub fn per_matrix<'a>(numbers: Term<'a>, x: Term) -> Term<'a> {
    let shape = x.shape();
    numbers.reshape(&[&shape[..shape.len() - 2], &[1, 1]].concat())
}
