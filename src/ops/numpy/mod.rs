//! The operators of the NumPy interface. Scalars and empty arrays are ordinary arrays to them.

mod along_axis;
mod arithmetic;
mod axes;
mod contraction;
mod creation;
mod diagonals;
mod distinct;
mod edit;
mod einsum;
mod join;
mod masks;
mod norm;
mod pad;
mod products;
mod reduce;
mod reshape;
mod series;
mod statistics;
mod unary;

use super::prelude::*;
use super::registry::respelled;

type Types = [Option<DType>];

/// A shape rule that gives the first output once every input is known.
fn once_known<P>(
    rule: impl Fn(&P, &[Shape]) -> Result<Shape> + Send + Sync,
) -> impl Fn(&P, &mut [PartialShape], &mut [PartialShape]) -> Result<()> + Send + Sync {
    move |p, inputs, outputs| {
        let known: Option<Vec<_>> = inputs.iter().map(PartialShape::to_shape).collect();
        let Some(known) = known else { return Ok(()) };
        // Bounding the inputs keeps the sums and products of a rule from overflowing.
        known.iter().try_for_each(|shape| crate::base::shape::element_count(shape).map(drop))?;
        outputs[0].merge_from(&PartialShape::of(&rule(p, &known)?))
    }
}

/// A type rule for outputs of one fixed dtype.
fn giving<P>(dtype: DType) -> impl Fn(&P, &mut Types, &mut Types) -> Result<()> + Send + Sync {
    move |_, _, outputs| outputs.iter_mut().try_for_each(|output| infer::set_type(output, dtype))
}

/// The outputs have the dtype that a parameter names, or else that of the inputs.
fn chosen_type<const SET: u16>(
    dtype: Option<DTypeIn<SET>>,
    inputs: &mut Types,
    outputs: &mut Types,
) -> Result<()> {
    match dtype {
        Some(DTypeIn(dtype)) => giving(dtype)(&(), inputs, outputs),
        None => infer::unify_types(inputs, outputs),
    }
}

/// The dtype of a quotient or a mean.
fn float_type_for(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::F32 }
}

/// A plain tensor of unspecified content, with the shape and the compute type of `like`.
fn workspace(like: &Tensor) -> Result<Tensor> {
    like.scratch(like.shape(), like.dtype().compute_type())
}

pub fn ops() -> Vec<OpDef> {
    let families = [
        arithmetic::ops,
        axes::ops,
        creation::ops,
        diagonals::ops,
        distinct::ops,
        edit::ops,
        einsum::ops,
        join::ops,
        masks::ops,
        norm::ops,
        pad::ops,
        products::ops,
        reduce::ops,
        reshape::ops,
        series::ops,
        statistics::ops,
        unary::ops,
    ];
    families.iter().flat_map(|ops| ops()).collect()
}
