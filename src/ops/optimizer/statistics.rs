//! What optimizers and loss scalers ask about whole lists of arrays.

use super::blocks::{BLOCK_LEN, Float, block_of, sum_of, sum_of_squares};
use super::form::array_count;
use crate::engine;
use crate::ops::prelude::*;
use crate::tensor::reduce::Fold;

params! {
    struct FiniteParams {
        /// Start from 1. Otherwise the output keeps its value unless an element is not finite.
        init_output: bool = "1",
    }
}

params! {
    struct MultiFiniteParams {
        /// The number of arrays.
        num_arrays: i32 = "1",
        /// Start from 1. Otherwise the output keeps its value unless an element is not finite.
        init_output: bool = "1",
    }
}

params! {
    struct ListParams {
        /// The number of arrays.
        num_arrays: i32,
    }
}

params! {
    struct LarsParams {
        /// The trust coefficient.
        eta: f32,
        /// Keeps the divisor away from zero.
        eps: f32,
        /// A factor on the gradient.
        rescale_grad: f32 = "1",
    }
}

/// Adds up what one of the two functions gives for each block.
fn sum_blocks(array: &Tensor, single: fn(&[f32]) -> f64, double: fn(&[f64]) -> f64) -> Result<f64> {
    let array = array.to_plain(array.dtype())?;
    let (mut sums, bytes) = (vec![0.0; array.len().div_ceil(BLOCK_LEN)], array.bytes());
    engine::parallel_chunks(&mut sums, 1, BLOCK_LEN, |index, sum| {
        sum[0] = match array.dtype() {
            DType::F64 => double(&block_of(&bytes, array.dtype(), index)),
            _ => single(&block_of(&bytes, array.dtype(), index)),
        };
    });
    Ok(sums.iter().fold(0.0, |total, sum| total + sum))
}

fn nan_unless_finite<T: Float>(values: &[T]) -> f64 {
    sum_of(values, |x| x * T::ZERO)
}

fn all_finite_by_primitives(init_output: bool, call: &Call) -> Result<()> {
    let out = &call.outputs[0];
    if init_output {
        out.fill(1.0)?;
    }
    call.inputs.iter().filter(|array| array.len() > 0).try_for_each(|array| {
        let is_finite = array.scratch(array.shape(), DType::U8)?;
        is_finite.map(Unary::IsFinite, array)?;
        let least = array.scratch(&Shape::from_elem(1, array.rank()), DType::U8)?;
        least.reduce(Fold::Min, &is_finite)?;
        out.choose(&least.reshape(&[1])?, out, &out.constant(0.0)?)
    })
}

fn all_finite(init_output: bool, call: &Call) -> Result<()> {
    let composed = || all_finite_by_primitives(init_output, call);
    loop_or_compose(&call.outputs[0], || all_finite_by_blocks(init_output, call), composed)
}

fn all_finite_by_blocks(init_output: bool, call: &Call) -> Result<()> {
    for array in call.inputs {
        if sum_blocks(array, nan_unless_finite, nan_unless_finite)?.is_nan() {
            return call.outputs[0].fill(0.0);
        }
    }
    if init_output { call.outputs[0].fill(1.0) } else { Ok(()) }
}

fn sums_of_squares(_: &ListParams, call: &Call) -> Result<()> {
    let out = &call.outputs[0];
    let by_blocks = || {
        out.write::<f32>(|sums| {
            for (sum, array) in sums.iter_mut().zip(call.inputs) {
                *sum = sum_blocks(array, sum_of_squares, sum_of_squares)? as f32;
            }
            Ok(())
        })
    };
    loop_or_compose(out, by_blocks, || {
        let sum = |(i, array): (usize, &Tensor)| {
            out.narrow(0, i, 1)
                .reshape(&Shape::from_elem(1, array.rank()))?
                .reduce(Fold::SumOfSquares, array)
        };
        call.inputs.iter().enumerate().try_for_each(sum)
    })
}

fn floats_to_float32<P>(
    _: &P,
    inputs: &mut [Option<DType>],
    outputs: &mut [Option<DType>],
) -> Result<()> {
    let first_known = inputs.iter().find_map(|dtype| *dtype);
    for dtype in inputs {
        *dtype = dtype.or(first_known);
        infer::require_float(*dtype)?;
    }
    infer::set_type(&mut outputs[0], DType::F32)
}

fn lars(p: &LarsParams, call: &Call) -> Result<()> {
    let (out, inputs) = (&call.outputs[0], [0, 1, 2, 3].map(|i| &call.inputs[i]));
    Tensor::compose([out], inputs, DType::F32, |[lr, weight_squares, grad_squares, wd]| {
        let (weight, grad) = (weight_squares.map(Unary::Sqrt), grad_squares.map(Unary::Sqrt));
        let trust = weight * f64::from(p.eta)
            / (grad * f64::from(p.rescale_grad) + wd * weight + f64::from(p.eps));
        [(weight.zip(Binary::Greater, 0.0) * grad.zip(Binary::Greater, 0.0)).choose(lr * trust, lr)]
    })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<FiniteParams>::new("all_finite", "1 if no element is infinite or NaN, else 0.")
            .advertise("data", Some("NDArray"))
            .shapes(|_, _, outputs| outputs[0].merge(&[1]))
            .types(floats_to_float32)
            .compute(|p, call| all_finite(p.init_output, call)),
        Op::<MultiFiniteParams>::new("multi_all_finite", "all_finite over several arrays.")
            .inputs(&["data[]"])
            .numbered_inputs("array_", |p| array_count(p.num_arrays))
            .shapes(|_, _, outputs| outputs[0].merge(&[1]))
            .types(floats_to_float32)
            .compute(|p, call| all_finite(p.init_output, call)),
        Op::<ListParams>::new("multi_sum_sq", "The sum of the squares of each array.")
            .inputs(&["data[]"])
            .numbered_inputs("array_", |p| array_count(p.num_arrays))
            .shapes(|_, inputs, outputs| outputs[0].merge(&[inputs.len() as i64]))
            .types(floats_to_float32)
            .compute(sums_of_squares),
        Op::<ListParams>::new("reset_arrays", "Sets every array to zero.")
            .inputs(&["data[]"])
            .numbered_inputs("array_", |p| array_count(p.num_arrays))
            .mutates_if(|_, _| true)
            .no_outputs()
            .shapes(|_, _, _| Ok(()))
            .types(|_, _, _| Ok(()))
            .compute(|_, call| call.inputs.iter().try_for_each(|array| array.fill(0.0))),
        Op::<LarsParams>::new("multi_lars", "Scales each layer's learning rate by its LARS ratio.")
            .inputs(&["lrs", "weights_sum_sq", "grads_sum_sq", "wds"])
            .types(infer::same_float_type)
            .compute(lars),
    ]
}
