//! General and symmetric matrix products.

use super::batch::{stacked, transposed_if};
use super::terms::{chain, flag, flipped_if};
use super::{Shapes, matrices, merge_batch, on_matrices};
use crate::ops::prelude::*;

params! {
    struct GemmParams {
        /// Transpose A first.
        transpose_a: bool = "0",
        /// Transpose B first.
        transpose_b: bool = "0",
        /// The factor of the product.
        alpha: f64 = "1",
        /// The factor of C.
        beta: f64 = "1",
        /// The axis of the rows. That of the columns is the last.
        axis: i32 = "-2",
    }
}

params! {
    struct ProductParams {
        /// Transpose A first.
        transpose_a: bool = "0",
        /// Transpose B first.
        transpose_b: bool = "0",
        /// The factor of the product.
        alpha: f64 = "1",
        /// The axis of the rows. That of the columns is the last.
        axis: i32 = "-2",
    }
}

params! {
    struct SyrkParams {
        /// Transpose A first.
        transpose: bool = "0",
        /// The factor of the product.
        alpha: f64 = "1",
    }
}

/// `out = alpha a b`, for batches with any strides.
pub fn multiply(out: &Tensor, a: &Tensor, b: &Tensor, alpha: f64) -> Result<()> {
    out.write_through_plain(out.dtype(), |out| {
        stacked(out)?.matmul(&stacked(a)?, &stacked(b)?)?;
        if alpha == 1.0 { Ok(()) } else { out.zip(Binary::Mul, out, &out.constant(alpha)?) }
    })
}

impl GemmParams {
    fn product(&self) -> ProductParams {
        let &Self { transpose_a, transpose_b, alpha, axis, .. } = self;
        ProductParams { transpose_a, transpose_b, alpha, axis }
    }
}

fn product_shapes(p: &ProductParams, inputs: &mut Shapes, outputs: &mut Shapes) -> Result<()> {
    let (Some(mut a), Some(mut b)) = (inputs[0].dims(), inputs[1].dims()) else { return Ok(()) };
    let mismatch = || error!("cannot multiply matrices of shapes {} and {}", inputs[0], inputs[1]);
    if a.len() < 2 || a.len() != b.len() {
        return Err(mismatch());
    }
    let (axis, last) = (resolve_axis(p.axis, a.len()).unwrap_or(a.len()), a.len() - 1);
    ensure!(axis < last, "invalid row axis {}", p.axis);
    for (dims, transposed) in [(&mut a, p.transpose_a), (&mut b, p.transpose_b)] {
        if transposed {
            dims.swap(axis, last);
        }
    }
    let depths =
        [std::mem::replace(&mut a[last], UNKNOWN), std::mem::replace(&mut b[axis], UNKNOWN)];
    let mut result = PartialShape::new(&a);
    if depths[0] != depths[1] && !depths.contains(&UNKNOWN) || result.merge(&b).is_err() {
        return Err(mismatch());
    }
    outputs[0].merge_from(&result)?;
    infer::unify(&mut inputs[2..], outputs)
}

fn general_product(p: &ProductParams, call: &Call) -> Result<()> {
    let rank = call.outputs[0].rank();
    let axis = resolve_axis(p.axis, rank)?;
    let [out, a, b] =
        [&call.outputs[0], &call.inputs[0], &call.inputs[1]].map(|x| x.move_axis(axis, rank - 2));
    multiply(&out, &transposed_if(p.transpose_a, &a), &transposed_if(p.transpose_b, &b), p.alpha)
}

fn gemm(p: &GemmParams, call: &Call) -> Result<()> {
    general_product(&p.product(), call)?;
    let (out, c) = (&call.outputs[0], &call.inputs[2]);
    match p.beta {
        0.0 => Ok(()),
        1.0 => out.zip(Binary::Add, out, c),
        beta => {
            let scaled = c.scratch(c.shape(), c.dtype())?;
            scaled.zip(Binary::Mul, c, &c.constant(beta)?)?;
            out.zip(Binary::Add, out, &scaled)
        }
    }
}

fn product_gradient(p: &ProductParams, b: &Backward) -> Result<()> {
    let (alpha, axis, head) = (p.alpha.to_string(), p.axis.to_string(), b.head(0));
    let (left, right) = ((b.input(0), !p.transpose_a), (b.input(1), !p.transpose_b));
    let factors = [([(head, false), right], p.transpose_a), ([left, (head, false)], p.transpose_b)];
    for (input, ([x, y], transposed)) in factors.into_iter().enumerate() {
        let [x, y] = if transposed { [(y.0, !y.1), (x.0, !x.1)] } else { [x, y] };
        let pairs = [
            ("transpose_a", flag(x.1)),
            ("transpose_b", flag(y.1)),
            ("alpha", &alpha),
            ("axis", &axis),
        ];
        b.set(input, b.op("_linalg_gemm2", &[x.0, y.0], &pairs)?);
    }
    Ok(())
}

fn syrk(p: &SyrkParams, call: &Call) -> Result<()> {
    let a = transposed_if(p.transpose, &call.inputs[0]);
    call.outputs[0].write_through_plain(a.dtype(), |out| {
        symmetric_product(&stacked(out)?, &stacked(&a)?, p.alpha)
    })
}

/// `out = alpha a a'`.
fn symmetric_product(out: &Tensor, a: &Tensor, alpha: f64) -> Result<()> {
    // A large result is computed up to its diagonal, in strips, and mirrored.
    let size = out.shape()[1];
    let height = if size < 256 || a.len() == 0 { size } else { size.div_ceil(4) };
    for first in (0..size).step_by(height.max(1)) {
        let (count, end) = (height.min(size - first), size.min(first + height));
        let strip = out.narrow(1, first, count).narrow(2, 0, end);
        strip.matmul(&a.narrow(1, first, count), &transposed_if(true, &a.narrow(1, 0, end)))?;
        let mirror = out.narrow(1, 0, first).narrow(2, first, count);
        mirror.assign(&transposed_if(true, &strip.narrow(2, 0, first)))?;
    }
    if alpha == 1.0 { Ok(()) } else { out.zip(Binary::Mul, out, &out.constant(alpha)?) }
}

fn syrk_gradient(p: &SyrkParams, b: &Backward) -> Result<()> {
    let (a, head) = (flipped_if(p.transpose, b.input(0)), b.head(0));
    b.set(0, flipped_if(p.transpose, chain(&[head + head.transposed(), a])? * p.alpha));
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        on_matrices::<GemmParams>("_linalg_gemm", "alpha A B + beta C.")
            .aliases(&["linalg_gemm"])
            .inputs(&["A", "B", "C"])
            .shapes(|p, inputs, outputs| product_shapes(&p.product(), inputs, outputs))
            .gradient(|p, b| {
                b.set(2, b.head(0) * p.beta);
                product_gradient(&p.product(), b)
            })
            .compute(gemm),
        on_matrices("_linalg_gemm2", "alpha A B.")
            .aliases(&["linalg_gemm2"])
            .inputs(&["A", "B"])
            .shapes(product_shapes)
            .gradient(product_gradient)
            .compute(general_product),
        on_matrices::<SyrkParams>("_linalg_syrk", "alpha times A times its transpose.")
            .aliases(&["linalg_syrk"])
            .shapes(|p, inputs, outputs| {
                let Some((batch, rows, columns)) = matrices(&inputs[0])? else { return Ok(()) };
                merge_batch(&mut outputs[0], &batch, &[if p.transpose { columns } else { rows }; 2])
            })
            .gradient(syrk_gradient)
            .compute(syrk),
    ]
}
