//! Operators that join arrays, cut them, or give them the axes that joining needs.

use super::respelled;
use crate::base::params::Params;
use crate::ops::prelude::*;
use crate::ops::shape::join::{ConcatParams, concat_gradient, link_parts};
use crate::ops::shape::split::{SplitParams, split_gradient, split_shapes};

params! {
    /// The original advertises the parameters of `Concat`, and reads `axis`.
    struct ConcatenateParams {
        /// The number of arrays.
        num_args: i32,
        /// Ignored.
        dim: i32 = "1",
        /// The axis along which they are joined. With None they are flattened first.
        axis: Option<i32> = "0",
    }
}

params! {
    struct CountParams {
        /// The number of arrays.
        num_args: i32,
    }
}

/// The shape that an array takes before it is joined.
type Lift = fn(&[i64]) -> Dims;

fn at_least_vector(dims: &[i64]) -> Dims {
    if dims.is_empty() { Dims::from_elem(1, 1) } else { dims.into() }
}

fn at_least_row(dims: &[i64]) -> Dims {
    if dims.len() < 2 { Dims::from(&[1, product(dims)][..]) } else { dims.into() }
}

fn at_least_column(dims: &[i64]) -> Dims {
    if dims.len() < 2 { Dims::from(&[product(dims), 1][..]) } else { dims.into() }
}

fn at_least_layer(dims: &[i64]) -> Dims {
    if dims.len() < 3 { at_least_row(dims).into_iter().chain([1]).collect() } else { dims.into() }
}

fn lifted(shape: &PartialShape, lift: Lift) -> PartialShape {
    shape.dims().map(|dims| PartialShape::new(&lift(&dims))).unwrap_or_default()
}

/// `how` gives the shape that each array takes and the axis, from the rank of the arrays so taken.
fn joining<P: Params>(op: Op<P>, how: fn(&P, usize) -> (Lift, i32)) -> OpDef {
    op.counts_its_inputs()
        .shapes(move |p, inputs, outputs| {
            let Some(rank) = inputs.iter().find_map(PartialShape::rank) else { return Ok(()) };
            let (lift, axis) = how(p, rank);
            let mut parts: Vec<_> = inputs.iter().map(|input| lifted(input, lift)).collect();
            link_parts(&mut parts, &mut outputs[0], axis)?;
            let mut same_ranks = inputs.iter_mut().zip(parts).filter(|(a, b)| a.rank() == b.rank());
            same_ranks.try_for_each(|(input, part)| input.merge_from(&part))
        })
        .gradient(move |p, b| {
            let rank = b.head(0).shape().len();
            concat_gradient(b, resolve_axis(how(p, rank).1, rank)?)
        })
        .compute(move |p, call| {
            let (out, mut start) = (&call.outputs[0], 0);
            let axis = resolve_axis(how(p, out.rank()).1, out.rank())?;
            let slice_len = out.len() / out.shape()[axis];
            for input in call.inputs {
                let part = out.narrow(axis, start, input.len() / slice_len);
                part.assign(&input.reshape(part.shape())?)?;
                start += part.shape()[axis];
            }
            Ok(())
        })
}

fn of_several(name: &'static str, about: &'static str) -> Op<CountParams> {
    Op::<CountParams>::new(name, about)
        .inputs(&["data[]"])
        .numbered_inputs("arg", |p| p.num_args as usize)
}

/// These take the parameters of `Concat`, and ignore its axis.
fn like_concat(name: &'static str, about: &'static str) -> Op<ConcatParams> {
    Op::<ConcatParams>::new(name, about)
        .inputs(&["data[]"])
        .numbered_inputs("data", |p| p.num_args as usize)
        .outputs(&["out"], |_| 1)
}

fn at_least(name: &'static str, about: &'static str, lift: Lift) -> OpDef {
    Op::<CountParams>::new(name, about)
        .inputs(&["arys[]"])
        .numbered_inputs("ary", |p| p.num_args as usize)
        .counts_its_inputs()
        .numbered_outputs(|p| p.num_args as usize)
        .shapes(move |_, inputs, outputs| {
            let mut pairs = inputs.iter().zip(outputs);
            pairs.try_for_each(|(input, output)| output.merge_from(&lifted(input, lift)))
        })
        .types(|_, inputs, outputs| {
            let mut pairs = inputs.chunks_mut(1).zip(outputs.chunks_mut(1));
            pairs.try_for_each(|(input, output)| infer::unify_types(input, output))
        })
        .zero_gradient()
        .compute(|_, call| {
            let mut pairs = call.inputs.iter().zip(call.outputs);
            pairs.try_for_each(|(input, out)| out.assign(&input.reshape(out.shape())?))
        })
}

/// `axis` gives the axis to cut from the rank, in place of the parameter.
fn splitting(op: Op<SplitParams>, axis: fn(usize) -> Result<i32>) -> OpDef {
    op.numbered_outputs(SplitParams::count)
        .shapes(move |p, inputs, outputs| {
            let Some(rank) = inputs[0].rank() else { return Ok(()) };
            split_shapes(&SplitParams { axis: axis(rank)?, ..p.clone() }, inputs, outputs)
        })
        .gradient(move |p, b| split_gradient(b, axis(b.input(0).shape().len())?, p.count()))
        .view(move |p, input, shape, index| {
            let axis = axis(input.rank())? as usize;
            let part = p.part(index, input.shape()[axis] as i64)?;
            input.narrow(axis, part.start as usize, part.count()).reshape(shape)
        })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        respelled(crate::ops::shape::join::ops, "stack", "_npi_stack"),
        joining(
            Op::<ConcatenateParams>::new(
                "_npi_concatenate",
                "Joins arrays along an axis that they have.",
            )
            .inputs(&["data[]"])
            .numbered_inputs("data", |p| p.num_args as usize)
            .outputs(&["out"], |_| 1)
            .advertise("axis", None),
            |p, _| match p.axis {
                Some(axis) => (|dims| dims.into(), axis),
                None => (|dims| Dims::from_elem(product(dims), 1), 0),
            },
        ),
        joining(of_several("_npi_vstack", "Joins arrays as rows."), |_, _| (at_least_row, 0)),
        joining(of_several("_npi_column_stack", "Joins arrays as columns."), |_, _| {
            (at_least_column, 1)
        }),
        joining(
            like_concat("_npi_hstack", "Joins vectors end to end, and others along axis 1."),
            |_, rank| (at_least_vector, (rank > 1).into()),
        ),
        joining(like_concat("_npi_dstack", "Joins arrays along axis 2."), |_, _| {
            (at_least_layer, 2)
        }),
        at_least("_np_atleast_1d", "Gives each array at least one axis.", at_least_vector),
        at_least("_np_atleast_2d", "Gives each array at least two axes.", at_least_row),
        at_least("_np_atleast_3d", "Gives each array at least three axes.", at_least_layer),
        splitting(
            Op::new("_npi_hsplit", "Cuts a vector, or any other array along axis 1."),
            |rank| {
                ensure!(rank > 0, Value: "hsplit only works on arrays of 1 or more dimensions");
                Ok((rank > 1).into())
            },
        ),
        splitting(Op::new("_npi_dsplit", "Cuts an array along axis 2."), |rank| {
            ensure!(rank > 2, Value: "dsplit only works on arrays of 3 or more dimensions");
            Ok(2)
        }),
    ]
}
