//! Operators that join several arrays into one.

use super::{equal_part, link_by_new_axis, sum, with_extent};
use crate::ops::prelude::*;

params! {
    pub struct ConcatParams {
        /// The number of arrays.
        num_args: i32,
        /// The axis along which they are joined.
        dim: i32 = "1",
    }
}

params! {
    struct StackParams {
        /// The position of the new axis in the result.
        axis: i32 = "0",
        /// The number of arrays.
        num_args: i32,
    }
}

/// Infers between parts and the whole that they make along `axis`. Returns that axis, once known.
pub fn link_parts(
    parts: &mut [PartialShape],
    whole: &mut PartialShape,
    axis: i32,
) -> Result<Option<usize>> {
    let shapes = || parts.iter().chain([&*whole]).filter_map(PartialShape::dims);
    let Some(rank) = shapes().next().map(|dims| dims.len()) else { return Ok(None) };
    let axis = resolve_axis(axis, rank)?;
    let mut common = PartialShape::default();
    for dims in shapes() {
        ensure!(dims.len() == rank, "shape {} does not have {rank} dimensions", show(&dims));
        common.merge(&with_extent(&dims, axis, UNKNOWN))?;
    }
    parts.iter_mut().try_for_each(|part| part.merge_from(&common))?;
    let total = sum(&extents(parts, axis));
    whole.merge(&with_extent(&infer::with_rank(&common, rank, "each part")?, axis, total))?;
    Ok(Some(axis))
}

fn extents(shapes: &[PartialShape], axis: usize) -> Dims {
    shapes.iter().map(|shape| shape.dims().map_or(UNKNOWN, |dims| dims[axis])).collect()
}

/// An RNN knows the length of all its parameters, but not the width of its input. That decides the
/// size of one weight, or of two equal ones if it runs in both directions.
fn rnn_parameter_shapes(
    p: &ConcatParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let Some(axis) = link_parts(inputs, &mut outputs[0], p.dim)? else { return Ok(()) };
    let (sizes, Some(whole)) = (extents(inputs, axis), outputs[0].known_dims()) else {
        return Ok(());
    };
    let known: Dims = sizes.iter().copied().filter(|&size| size != UNKNOWN).collect();
    let gaps @ 1..=2 = sizes.len() - known.len() else { return Ok(()) };
    let rest = whole[axis] - sum(&known);
    ensure!(rest >= 0, "the inputs are larger than the output, of shape {}", outputs[0]);
    let dims = with_extent(&whole, axis, equal_part(rest, gaps as i64)?);
    inputs.iter_mut().filter(|input| !input.is_known()).try_for_each(|input| input.merge(&dims))
}

/// The rule of an operator that joins its inputs along `axis` of its output. The inputs may have
/// other shapes than the parts that they become, if their elements keep their order.
pub fn concat_gradient(b: &Backward, axis: usize) -> Result<()> {
    let mut across = b.head(0).shape();
    across.remove(axis);
    let (slice_len, mut start) = (across.iter().product::<usize>(), 0);
    if slice_len == 0 {
        return Ok(());
    }
    for input in 0..b.input_count() {
        let shape = b.input(input).shape();
        let extent = shape.iter().product::<usize>() / slice_len;
        b.set(input, b.head(0).slice(axis, start, extent, 1).reshape(&shape));
        start += extent;
    }
    Ok(())
}

/// The rule of an operator that joins its inputs along a new `axis`.
pub fn stack_gradient(b: &Backward, axis: usize) -> Result<()> {
    for input in 0..b.input_count() {
        b.set(input, b.head(0).part(move |layout| layout.select(axis, input)));
    }
    Ok(())
}

fn concatenating(op: Op<ConcatParams>) -> OpDef {
    op.inputs(&["data[]"])
        .numbered_inputs("arg", |p| p.num_args as usize)
        .counts_its_inputs()
        .output_order(OutputOrder::LikeInputs)
        .lower(|p, site| resolve_axis(p.dim, site.shape().len()).ok().map(Primitive::Concat))
        .gradient(|p, b| concat_gradient(b, resolve_axis(p.dim, b.head(0).shape().len())?))
        .compute(|p, call| {
            let out = &call.outputs[0];
            out.concatenate(resolve_axis(p.dim, out.rank())?, call.inputs)
        })
}

fn stack_shapes(
    p: &StackParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    infer::unify(inputs, &mut [])?;
    link_by_new_axis(&mut inputs[0], &mut outputs[0], p.axis, p.num_args.into())?;
    infer::unify(inputs, &mut [])
}

pub fn ops() -> Vec<OpDef> {
    vec![
        concatenating(
            Op::<ConcatParams>::new("Concat", "Joins arrays along an axis that they have.")
                .aliases(&["concat", "_sparse_concat"])
                .shapes(|p, inputs, outputs| link_parts(inputs, &mut outputs[0], p.dim).map(drop)),
        ),
        concatenating(
            Op::new("_rnn_param_concat", "Joins the parameters of an RNN, and infers their sizes.")
                .aliases(&["_npi_rnn_param_concat"])
                .shapes(rnn_parameter_shapes),
        ),
        Op::<StackParams>::new("stack", "Joins arrays of one shape along a new axis.")
            .inputs(&["data[]"])
            .numbered_inputs("arg", |p| p.num_args as usize)
            .counts_its_inputs()
            .shapes(stack_shapes)
            .gradient(|p, b| stack_gradient(b, resolve_axis(p.axis, b.head(0).shape().len())?))
            .compute(|p, call| {
                let out = &call.outputs[0];
                let axis = resolve_axis(p.axis, out.rank())?;
                let mut inputs = call.inputs.iter().enumerate();
                inputs.try_for_each(|(i, input)| out.select(axis, i).assign(input))
            }),
    ]
}
