//! Triangular matrices: Cholesky factors, and products with a triangle or with its inverse.

use super::batch::{extents, for_each_matrix, stacked, transposed_if};
use super::parts::{by_side, triangle_sides};
use super::products::multiply;
use super::terms::{chain, divide, flipped_if, mirrored, triangle};
use super::{Shapes, matrices, merge_batch, on_matrices, same_squares, squares};
use crate::ops::prelude::*;
use crate::tensor::elimination::{self, Entry};

params! {
    /// The original does not advertise this.
    struct CholeskyParams {
        /// Whether the factor is the lower triangle.
        lower: bool = "1",
    }
}

params! {
    struct TriangularParams {
        /// Transpose A first.
        transpose: bool = "0",
        /// Multiply B from the right.
        rightside: bool = "0",
        /// Whether the lower triangle of A is used, or the upper.
        lower: bool = "1",
        /// The factor of the result.
        alpha: f64 = "1",
    }
}

fn cholesky(p: &CholeskyParams, call: &Call) -> Result<()> {
    let [a, out] = [&call.inputs[0], &call.outputs[0]].map(|x| transposed_if(!p.lower, x));
    let [n, _] = extents(&a);
    for_each_matrix(&[a], &[out], &|given, [l, ..]| {
        ensure!(
            elimination::cholesky::<f64>(given[0], n, l),
            "the matrix is not positive definite"
        );
        Ok(())
    })
}

fn cholesky_gradient(p: &CholeskyParams, b: &Backward) -> Result<()> {
    let upper = flipped_if(p.lower, b.output(0));
    let inner = mirrored(chain(&[upper, flipped_if(!p.lower, b.head(0))])?);
    b.set(0, divide(upper, false, divide(upper, false, inner)?.transposed())? * 0.5);
    Ok(())
}

fn inverse_from_factor(p: &CholeskyParams, call: &Call) -> Result<()> {
    let [n, _] = extents(&call.inputs[0]);
    let lower = transposed_if(!p.lower, &call.inputs[0]);
    for_each_matrix(&[lower], call.outputs, &|given, [inverse, ..]| {
        ensure!(given[0].iter().step_by(n + 1).all(|&x| x != 0.0), "the matrix is singular");
        elimination::invert_from_cholesky::<f64>(given[0], n, inverse);
        Ok(())
    })
}

fn inverse_from_factor_gradient(p: &CholeskyParams, b: &Backward) -> Result<()> {
    let (lower, head) = (flipped_if(!p.lower, b.input(0)), b.head(0));
    let slopes = divide(lower, true, chain(&[head + head.transposed(), b.output(0)])?)?;
    b.set(0, triangle(flipped_if(p.lower, -slopes), p.lower));
    Ok(())
}

/// A product from the right is the transpose of one from the left, which is the only kind computed.
impl TriangularParams {
    fn flips_a(&self) -> bool {
        self.transpose != self.rightside
    }

    fn is_lower_from_left(&self) -> bool {
        self.lower != self.flips_a()
    }

    /// A, B and the output.
    fn as_left_product(&self, call: &Call) -> [Tensor; 3] {
        [
            transposed_if(self.flips_a(), &call.inputs[0]),
            transposed_if(self.rightside, &call.inputs[1]),
            transposed_if(self.rightside, &call.outputs[0]),
        ]
    }

    fn set_gradients(&self, b: &Backward, of_a: Term, of_b: Term) {
        b.set(0, triangle(flipped_if(self.flips_a(), of_a), self.lower));
        b.set(1, flipped_if(self.rightside, of_b) * self.alpha);
    }
}

fn triangular_shapes(
    p: &TriangularParams,
    inputs: &mut Shapes,
    outputs: &mut Shapes,
) -> Result<()> {
    if let Some((batch, n)) = squares(&inputs[0])? {
        let each = if p.rightside { [UNKNOWN, n] } else { [n, UNKNOWN] };
        merge_batch(&mut inputs[1], &batch, &each)?;
    }
    infer::unify(&mut inputs[1..], outputs)?;
    let Some((batch, rows, columns)) = matrices(&inputs[1])? else { return Ok(()) };
    merge_batch(&mut inputs[0], &batch, &[if p.rightside { columns } else { rows }; 2])
}

fn trmm(p: &TriangularParams, call: &Call) -> Result<()> {
    let [a, x, out] = p.as_left_product(call);
    let ([n, _], lower) = (extents(&a), p.is_lower_from_left());
    // A large triangle is taken in bands of rows, each without the zeros beside it.
    let height = if n < 256 { n.max(1) } else { n.div_ceil(4) };
    let mask = by_side(&a, n, triangle_sides(lower))?;
    out.write_through_plain(out.dtype(), |out| {
        let (out, a, x) = (stacked(out)?, stacked(&a)?, stacked(&x)?);
        for first in (0..n).step_by(height) {
            let count = height.min(n - first);
            let (start, depth) = if lower { (0, first + count) } else { (first, n - first) };
            let band = |all: &Tensor| all.narrow(1, first, count).narrow(2, start, depth);
            let kept = a.scratch(band(&a).shape(), a.dtype())?;
            kept.zip(Binary::WherePositive, &band(&a), &band(&mask.insert_axis(0)))?;
            multiply(&out.narrow(1, first, count), &kept, &x.narrow(1, start, depth), p.alpha)?;
        }
        Ok(())
    })
}

fn trmm_gradient(p: &TriangularParams, b: &Backward) -> Result<()> {
    let a = flipped_if(p.flips_a(), triangle(b.input(0), p.lower));
    let [x, head] = [b.input(1), b.head(0)].map(|term| flipped_if(p.rightside, term));
    p.set_gradients(b, chain(&[head, x.transposed()])? * p.alpha, chain(&[a.transposed(), head])?);
    Ok(())
}

fn trsm(p: &TriangularParams, call: &Call) -> Result<()> {
    /// Below this size float64 costs next to nothing more.
    const LARGE: usize = 128;
    match extents(&call.inputs[0]) {
        [(LARGE..), _] if call.outputs[0].dtype() != DType::F64 => trsm_as::<f32>(p, call),
        _ => trsm_as::<f64>(p, call),
    }
}

fn trsm_as<T: Entry>(p: &TriangularParams, call: &Call) -> Result<()> {
    let [a, x, out] = p.as_left_product(call);
    let ([n, _], lower, alpha) = (extents(&a), p.is_lower_from_left(), T::from_f64(p.alpha));
    for_each_matrix(&[a, x], &[out], &|given, [solution, ..]| {
        elimination::solve_triangular([given[0], given[1]], n, lower, alpha, solution);
        Ok(())
    })
}

fn trsm_gradient(p: &TriangularParams, b: &Backward) -> Result<()> {
    let [out, head] = [b.output(0), b.head(0)].map(|term| flipped_if(p.rightside, term));
    let solved = divide(flipped_if(!p.flips_a(), b.input(0)), !p.is_lower_from_left(), head)?;
    p.set_gradients(b, -chain(&[solved, out.transposed()])?, solved);
    Ok(())
}

fn on_factors(name: &'static str, about: &'static str) -> Op<CholeskyParams> {
    on_matrices(name, about).advertise("lower", None).shapes(same_squares)
}

pub fn ops() -> Vec<OpDef> {
    let about = "The Cholesky factor of each positive definite matrix.";
    let factoring = |name| on_factors(name, about).gradient(cholesky_gradient);
    vec![
        factoring("_linalg_potrf").aliases(&["linalg_potrf"]).compute(cholesky),
        factoring("_npi_cholesky").compute(cholesky),
        on_factors("_linalg_potri", "The inverse of the matrix whose Cholesky factor is A.")
            .aliases(&["linalg_potri"])
            .gradient(inverse_from_factor_gradient)
            .compute(inverse_from_factor),
        on_matrices("_linalg_trmm", "alpha times a triangle of A times B.")
            .aliases(&["linalg_trmm"])
            .inputs(&["A", "B"])
            .shapes(triangular_shapes)
            .gradient(trmm_gradient)
            .compute(trmm),
        on_matrices("_linalg_trsm", "alpha times the inverse of a triangle of A times B.")
            .aliases(&["linalg_trsm"])
            .inputs(&["A", "B"])
            .shapes(triangular_shapes)
            .gradient(trsm_gradient)
            .compute(trsm),
    ]
}
