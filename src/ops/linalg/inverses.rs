//! Inverses, determinants and linear systems, all through the LU factorisation.

use super::batch::{extents, for_each_matrix};
use super::terms::{as_columns, chain, per_matrix};
use super::{Shapes, merge_batch, merge_one_each, on_matrices};
use super::{promoted_types, same_squares, squares};
use crate::base::shape::element_count;
use crate::ops::prelude::*;
use crate::tensor::elimination::Lu;

params! {
    struct TensorInverseParams {
        /// The number of leading axes that number the rows.
        ind: i32 = "2",
    }
}

params! {
    struct TensorSolveParams {
        /// The axes of a to move to the end first.
        a_axes: Tuple = "[]",
    }
}

fn singular<T>() -> Result<T> {
    bail!("the matrix is singular")
}

/// The inverse of a singular matrix is zeros, if `on_singular` is no error.
fn invert(out: &Tensor, a: &Tensor, on_singular: fn() -> Result<()>) -> Result<()> {
    let [n, _] = extents(a);
    for_each_matrix(std::slice::from_ref(a), std::slice::from_ref(out), &|given, [inverse, ..]| {
        let Some(factors) = Lu::<f64>::of(given[0], n) else {
            inverse.fill(0.0);
            return on_singular();
        };
        factors.invert(inverse);
        Ok(())
    })
}

fn inverse_slopes<'a>(inverse: Term<'a>, head: Term<'a>) -> Result<Term<'a>> {
    Ok(-chain(&[inverse.transposed(), head, inverse.transposed()])?)
}

fn inverse_gradient(b: &Backward) -> Result<()> {
    b.set(0, inverse_slopes(b.output(0), b.head(0))?);
    Ok(())
}

/// The two last outputs are hidden. The original keeps its factors in them, and saved graphs count
/// them.
fn determinant_shapes(_: &(), inputs: &mut Shapes, outputs: &mut Shapes) -> Result<()> {
    let (visible, hidden) = outputs.split_at_mut(outputs.len() - 2);
    hidden.iter_mut().try_for_each(|shape| shape.merge(&[0]))?;
    let Some((batch, _)) = squares(&inputs[0])? else { return Ok(()) };
    visible.iter_mut().try_for_each(|shape| merge_one_each(shape, &batch, &infer::scalar_dims()))
}

fn determinant(_: &(), call: &Call) -> Result<()> {
    let [n, _] = extents(&call.inputs[0]);
    for_each_matrix(call.inputs, &call.outputs[..1], &|given, [out, ..]| {
        out[0] =
            Lu::<f64>::of(given[0], n).map_or(0.0, |lu| lu.sign * lu.pivots().product::<f64>());
        Ok(())
    })
}

fn log_determinant(_: &(), call: &Call) -> Result<()> {
    let [n, _] = extents(&call.inputs[0]);
    for_each_matrix(call.inputs, &call.outputs[..2], &|given, [sign, log, _]| {
        (sign[0], log[0]) = Lu::<f64>::of(given[0], n).map_or((0.0, f64::NEG_INFINITY), |lu| {
            lu.pivots()
                .fold((lu.sign, 0.0), |(sign, log), x| (sign * x.signum(), log + x.abs().ln()))
        });
        Ok(())
    })
}

/// From the gradient of the determinant's logarithm. As in the original, a singular matrix gets
/// zeros.
fn determinant_gradient(b: &Backward, head_of_log: Term) -> Result<()> {
    let a = b.input(0);
    let kernel =
        Kernel::new("_backward_det", |call| invert(&call.outputs[0], &call.inputs[0], || Ok(())));
    let inverse = b.run(kernel.gradient(inverse_gradient), &[a], a.signature());
    b.set(0, inverse.transposed() * per_matrix(head_of_log, a));
    Ok(())
}

fn solve_shapes(_: &(), inputs: &mut Shapes, outputs: &mut Shapes) -> Result<()> {
    infer::unify(&mut inputs[1..], outputs)?;
    let (Some((batch, n)), Some(rank)) = (squares(&inputs[0])?, inputs[1].rank()) else {
        return Ok(());
    };
    let each = &[n, UNKNOWN][..if rank == batch.len() + 1 { 1 } else { 2 }];
    merge_batch(&mut inputs[1], &batch, each).map_err(|error| error.within("B does not fit A"))?;
    infer::unify(&mut inputs[1..], outputs)
}

fn solve(outputs: &[Tensor], inputs: &[Tensor]) -> Result<()> {
    let [n, _] = extents(&inputs[0]);
    for_each_matrix(inputs, outputs, &|given, [x, ..]| {
        Lu::<f64>::of(given[0], n).map_or_else(singular, Ok)?.solve(given[1], x);
        Ok(())
    })
}

/// The gradients of `a` and of the right-hand side, from the solution and its head.
fn solve_slopes<'a>(a: Term<'a>, x: Term<'a>, head: Term<'a>) -> Result<[Term<'a>; 2]> {
    let of_b = a.backward().op("_npi_solve", &[a.cast(x.dtype()).transposed(), head], &[])?;
    let holds_vectors = x.shape().len() < a.shape().len();
    let [left, right] = [of_b, x].map(|term| if holds_vectors { as_columns(term) } else { term });
    Ok([-chain(&[left, right.transposed()])?, of_b])
}

fn solve_gradient(_: &(), b: &Backward) -> Result<()> {
    let [of_a, of_b] = solve_slopes(b.input(0), b.output(0), b.head(0))?;
    b.set(0, of_a);
    b.set(1, of_b);
    Ok(())
}

/// The size of the square matrix whose rows are numbered by the axes before `split`.
fn square_size(shape: &[usize], split: usize) -> Result<usize> {
    let (rows, columns) = (element_count(&shape[..split])?, element_count(&shape[split..])?);
    ensure!(rows == columns, "shape {} is not square when cut before axis {split}", show(shape));
    Ok(rows)
}

fn tensor_inverse_shapes(
    p: &TensorInverseParams,
    inputs: &mut Shapes,
    outputs: &mut Shapes,
) -> Result<()> {
    ensure!(p.ind > 0, "ind must be positive, not {}", p.ind);
    let Some(mut shape) = inputs[0].to_shape() else { return Ok(()) };
    let split = shape.len().min(p.ind as usize);
    square_size(&shape, split)?;
    shape.rotate_left(split);
    outputs[0].merge_from(&PartialShape::of(&shape))
}

fn tensor_inverse_gradient(_: &TensorInverseParams, b: &Backward) -> Result<()> {
    let shape = b.input(0).shape();
    let square = [shape.iter().product::<usize>().isqrt(); 2];
    let slopes = inverse_slopes(b.output(0).reshape(&square), b.head(0).reshape(&square))?;
    b.set(0, slopes.reshape(&shape));
    Ok(())
}

impl TensorSolveParams {
    /// The order in which the axes of `a` make a matrix.
    fn order(&self, rank: usize) -> Result<Shape> {
        let mut order: Shape = (0..rank).collect();
        for &axis in self.a_axes.iter() {
            let axis = resolve_axis(axis, rank).map_err(|error| error!("{}", error.message()))?;
            order.retain(|other| *other != axis);
            order.push(axis);
        }
        Ok(order)
    }
}

fn tensor_solve_shapes(
    p: &TensorSolveParams,
    inputs: &mut Shapes,
    outputs: &mut Shapes,
) -> Result<()> {
    let (Some(a), Some(b)) = (inputs[0].to_shape(), inputs[1].to_shape()) else { return Ok(()) };
    let a: Shape = p.order(a.len())?.iter().map(|&axis| a[axis]).collect();
    // NumPy takes the solution's shape as `a.shape[-(a.ndim - b.ndim):]`, whatever the sign.
    let split = if a.len() > b.len() { b.len() } else { (b.len() - a.len()).min(a.len()) };
    let fits = square_size(&a, split)? == element_count(&b)?;
    ensure!(fits, "b of shape {} does not fit a of shape {}", inputs[1], inputs[0]);
    outputs[0].merge_from(&PartialShape::of(&a[split..]))
}

fn tensor_solve(p: &TensorSolveParams, call: &Call) -> Result<()> {
    let (a, b) = (&call.inputs[0], &call.inputs[1]);
    solve(call.outputs, &[a.permute(&p.order(a.rank())?).reshape(&[b.len(); 2])?, b.clone()])
}

fn tensor_solve_gradient(p: &TensorSolveParams, b: &Backward) -> Result<()> {
    let order = p.order(b.input(0).shape().len())?;
    let (a, n) = (b.input(0).permute(&order), b.input(1).shape().iter().product());
    let [of_a, of_b] =
        solve_slopes(a.reshape(&[n, n]), b.output(0).reshape(&[n]), b.head(0).reshape(&[n]))?;
    let mut back = order.clone();
    order.iter().enumerate().for_each(|(position, &axis)| back[axis] = position);
    b.set(0, of_a.reshape(&a.shape()).permute(&back));
    b.set(1, of_b.reshape(&b.input(1).shape()));
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        on_matrices::<()>("_linalg_inverse", "The inverse of each matrix.")
            .aliases(&["linalg_inverse", "_npi_inv"])
            .shapes(same_squares)
            .gradient(|_, b| inverse_gradient(b))
            .compute(|_, call| invert(&call.outputs[0], &call.inputs[0], singular)),
        on_matrices("_linalg_det", "The determinant of each matrix.")
            .aliases(&["linalg_det", "_npi_det"])
            .outputs(&["output0", "output1", "output2"], |_| 1)
            .shapes(determinant_shapes)
            .gradient(|_, b| determinant_gradient(b, b.head(0) * b.output(0)))
            .compute(determinant),
        on_matrices("_linalg_slogdet", "The sign of each determinant, and its magnitude's log.")
            .aliases(&["linalg_slogdet", "_npi_slogdet"])
            .outputs(&["output0", "output1", "output2", "output3"], |_| 2)
            .shapes(determinant_shapes)
            .gradient(|_, b| determinant_gradient(b, b.head(1)))
            .compute(log_determinant),
        on_matrices("_npi_solve", "The X for which A X = B.")
            .inputs(&["A", "B"])
            .shapes(solve_shapes)
            .types(promoted_types)
            .gradient(solve_gradient)
            .compute(|_, call| solve(call.outputs, call.inputs)),
        on_matrices("_npi_tensorinv", "The inverse of an array under tensordot.")
            .inputs(&["a"])
            .shapes(tensor_inverse_shapes)
            .types(promoted_types)
            .gradient(tensor_inverse_gradient)
            .compute(|_, call| {
                let a = &call.inputs[0];
                invert(&call.outputs[0], &a.reshape(&[a.len().isqrt(); 2])?, singular)
            }),
        on_matrices("_npi_tensorsolve", "The x for which tensordot(a, x, x.ndim) = b.")
            .inputs(&["a", "b"])
            .shapes(tensor_solve_shapes)
            .types(promoted_types)
            .gradient(tensor_solve_gradient)
            .compute(tensor_solve),
    ]
}
