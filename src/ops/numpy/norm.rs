//! Norms of vectors and of matrices.

use super::along_axis::resized;
use super::once_known;
use super::reduce::Reduced;
use crate::ops::linalg::singular;
use crate::ops::prelude::*;
use crate::ops::reduce::gradient::{of_euclidean_norm, of_fold};
use crate::tensor::reduce::Fold;

params! {
    /// The original advertises none of these.
    struct NormParams {
        /// The order, as in NumPy.
        ord: f64 = "2",
        /// The axis of the vectors, or the two of the matrices. By default, the last one or two.
        axis: Option<Tuple> = "None",
        /// Keep the reduced axes, with extent 1.
        keepdims: bool = "0",
        /// Overrides ord: 1 for the Frobenius norm, 2 for the nuclear norm, and -2 for the
        /// Euclidean norm of the flattened array.
        flag: i32 = "-1",
    }
}

#[derive(Clone, Copy)]
enum Norm {
    Euclidean,
    /// The number of elements that are not zero.
    Count,
    /// The root of the sum of the magnitudes' powers.
    Power(f64),
    /// A fold of the magnitudes, which are first added up along an axis if one is given.
    Magnitudes(Fold, Option<usize>),
    /// A fold of the singular values.
    Singular(Fold),
}

impl NormParams {
    fn resolve(&self, shape: &[usize]) -> Result<(Norm, Reduced)> {
        let last = [-2, -1].get(2 - shape.len().min(2)..).filter(|_| self.flag != -2);
        let reduced = Reduced::new(shape, self.axis.as_deref().or(last))?;
        let extreme = if self.ord > 0.0 { Fold::Max } else { Fold::Min };
        let norm = match (&reduced.axes[..], self.flag, self.ord.abs()) {
            (_, -2, _) | ([] | [_] | [_, _], 1, _) => Norm::Euclidean,
            ([_, _], 2, _) => Norm::Singular(Fold::Sum),
            (_, 2, _) => bail!("only a matrix has a nuclear norm"),
            ([_], _, f64::INFINITY) => Norm::Magnitudes(extreme, None),
            ([_], _, 0.0) => Norm::Count,
            ([_], ..) if self.ord == 1.0 => Norm::Magnitudes(Fold::Sum, None),
            ([_], ..) if self.ord == 2.0 => Norm::Euclidean,
            ([_], ..) => Norm::Power(self.ord),
            (&[rows, _], _, 1.0) => Norm::Magnitudes(extreme, Some(rows)),
            (&[_, columns], _, f64::INFINITY) => Norm::Magnitudes(extreme, Some(columns)),
            ([_, _], _, 2.0) => Norm::Singular(extreme),
            (axes, ..) => bail!("there is no norm of order {} over {} axes", self.ord, axes.len()),
        };
        Ok((norm, reduced))
    }
}

/// A view with the two reduced axes last.
fn as_matrices(x: &Tensor, reduced: &Reduced) -> Tensor {
    x.permute(&[&reduced.other_axes()[..], &reduced.axes].concat())
}

fn fold_singular_values(out: &Tensor, x: &Tensor, reduced: &Reduced, fold: Fold) -> Result<()> {
    let values = singular::values(&as_matrices(x, reduced))?;
    as_matrices(out, reduced).write_through_plain(DType::F64, |out| out.reduce(fold, &values))
}

fn singular_gradient(x: Term, reduced: Reduced, fold: Fold) -> Term {
    let kernel = Kernel::new("_backward_norm", move |call| {
        let [out, x] = [&call.outputs[0], &call.inputs[0]].map(|x| as_matrices(x, &reduced));
        singular::slopes(&out, &x, fold)
    });
    x.backward().run(kernel, &[x], x.signature())
}

fn norm(p: &NormParams, call: &Call) -> Result<()> {
    let x = &call.inputs[0];
    let (norm, reduced) = p.resolve(x.shape())?;
    let out = call.outputs[0].reshape(&reduced.kept)?;
    if x.len() == 0 {
        return out.fill(if matches!(norm, Norm::Power(..0.0)) { f64::INFINITY } else { 0.0 });
    }
    match norm {
        Norm::Euclidean => out.euclidean_norm(x),
        Norm::Count => out.reduce(Fold::Sum, &x.to_dtype(DType::Bool)?),
        Norm::Magnitudes(Fold::Sum, _) => out.reduce(Fold::SumOfMagnitudes, x),
        Norm::Magnitudes(fold, summed) => {
            let shape = summed.map_or(x.shape().into(), |axis| resized(x.shape(), axis, 1));
            let sums = x.scratch(&shape, x.dtype().compute_type())?;
            sums.reduce(Fold::SumOfMagnitudes, x)?;
            out.reduce(fold, &sums)
        }
        Norm::Power(order) => {
            let (powers, sums) = (x.copy_as(DType::F64)?, x.scratch(&reduced.kept, DType::F64)?);
            powers.map(Unary::Abs, &powers)?;
            powers.zip(Binary::Power, &powers, &powers.constant(order)?)?;
            sums.reduce(Fold::Sum, &powers)?;
            out.zip(Binary::Power, &sums, &sums.constant(order.recip())?)
        }
        Norm::Singular(fold) => fold_singular_values(&out, x, &reduced, fold),
    }
}

fn norm_gradient(p: &NormParams, b: &Backward) -> Result<()> {
    let x = b.input(0);
    let (norm, reduced) = p.resolve(&x.shape())?;
    let [head, y] = [b.head(0), b.output(0)].map(|term| term.reshape(&reduced.kept));
    let (signs, magnitudes) = (x.map(Unary::Sign), x.map(Unary::Abs));
    let gradient = match norm {
        Norm::Count => return Ok(()),
        Norm::Euclidean => of_euclidean_norm(head, x, y),
        Norm::Magnitudes(fold, summed) => {
            // The sums are compared with the result, so they must be rounded as it is.
            let sums =
                summed.map_or(magnitudes, |axis| magnitudes.sum_to(&resized(&x.shape(), axis, 1)));
            signs * of_fold(fold, head, sums, y)
        }
        Norm::Power(order) => {
            let slopes = (magnitudes / y).zip(Binary::Power, y.constant(order - 1.0));
            (signs * slopes * head).where_positive(magnitudes)
        }
        Norm::Singular(fold) => singular_gradient(x, reduced, fold) * head,
    };
    b.set(0, gradient);
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    let op = Op::<NormParams>::new("_npi_norm", "A norm of vectors or of matrices.");
    let op =
        ["ord", "axis", "keepdims", "flag"].iter().fold(op, |op, name| op.advertise(name, None));
    vec![
        // Saved graphs count three hidden outputs, in which the original keeps its factors.
        op.outputs(&["output0", "output1", "output2", "output3"], |_| 1)
            .shapes(|p, inputs, outputs| {
                outputs[1..].iter_mut().try_for_each(|hidden| hidden.merge(&[0]))?;
                let rule = |p: &NormParams, shapes: &[Shape]| {
                    Ok(p.resolve(&shapes[0])?.1.shape(p.keepdims))
                };
                once_known(rule)(p, inputs, outputs)
            })
            .gradient(norm_gradient)
            .compute(norm),
    ]
}
