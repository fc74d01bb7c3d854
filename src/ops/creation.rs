//! Operators that make an array from their parameters alone, or from another's shape.

use super::prelude::*;
use crate::base::thread_state::is_numpy_shape;

params! {
    struct ConstantParams {
        /// The shape of the result.
        shape: Tuple = "[]",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
        /// The dtype of the result.
        dtype: DTypeIn<ALL_DTYPES> = "float32",
    }
}

params! {
    struct FullParams {
        /// The shape of the result.
        shape: Tuple = "None",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
        /// The dtype of the result.
        dtype: DTypeIn<ALL_DTYPES> = "float32",
        /// The value of every element.
        value: f64,
    }
}

/// Merges a `shape` parameter into an output. Whatever it leaves unknown may come from the graph.
pub fn merge_shape_parameter(shape: &Tuple, output: &mut PartialShape) -> Result<()> {
    if shape.is_none() {
        return Ok(());
    }
    output.merge_from(&PartialShape::from_caller(shape, is_numpy_shape())?)
}

fn constant(name: &'static str, about: &'static str, value: f64) -> OpDef {
    Op::<ConstantParams>::new(name, about)
        .inputs(&[])
        .shapes(|p, _, outputs| merge_shape_parameter(&p.shape, &mut outputs[0]))
        .types(|p, _, outputs| infer::set_type(&mut outputs[0], p.dtype.0))
        .compute(move |_, call| call.outputs[0].fill(value))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        constant("_zeros", "An array of zeros.", 0.0),
        constant("_ones", "An array of ones.", 1.0),
        Op::<FullParams>::new("_full", "An array filled with one value.")
            .aliases(&["_npi_full"])
            .inputs(&[])
            .shapes(|p, _, outputs| merge_shape_parameter(&p.shape, &mut outputs[0]))
            .types(|p, _, outputs| infer::set_type(&mut outputs[0], p.dtype.0))
            .compute(|p, call| call.outputs[0].fill(p.value)),
        Op::<()>::new("zeros_like", "Zeros with the shape and dtype of the input.")
            .aliases(&["_sparse_zeros_like"])
            .elementwise()
            .compute(|_, call| call.outputs[0].fill(0.0)),
        Op::<()>::new("ones_like", "Ones with the shape and dtype of the input.")
            .elementwise()
            .compute(|_, call| call.outputs[0].fill(1.0)),
    ]
}
