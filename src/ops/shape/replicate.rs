//! Operators that repeat elements.

use super::{type_of_first_by_default, with_extent};
use crate::base::params::Params;
use crate::base::shape::element_count;
use crate::base::thread_state::is_numpy_shape;
use crate::ops::prelude::*;

params! {
    struct TileParams {
        /// The number of copies along each axis, matched to the axes from the right.
        reps: Tuple,
    }
}

params! {
    struct RepeatParams {
        /// The number of times that each element appears.
        repeats: i32,
        /// The axis. With None the array is flattened first.
        axis: Option<i32> = "None",
    }
}

params! {
    struct BroadcastAxisParams {
        /// The axes to stretch, each of size 1.
        axis: Tuple = "[]",
        /// Their new sizes.
        size: Tuple = "[]",
    }
}

params! {
    struct BroadcastToParams {
        /// The shape of the result. 0 keeps an extent.
        shape: Tuple = "[]",
    }
}

params! {
    struct BroadcastLikeParams {
        /// The axes of lhs to stretch. By default, all.
        lhs_axes: Option<Tuple> = "None",
        /// The axes of rhs that give their sizes.
        rhs_axes: Option<Tuple> = "None",
    }
}

/// The extent on `axis` once the list is padded in front with ones to `rank`.
fn from_the_right<T: Copy + From<u8>>(extents: &[T], rank: usize, axis: usize) -> T {
    (axis + extents.len()).checked_sub(rank).map_or(T::from(1), |axis| extents[axis])
}

fn tile_shapes(
    p: &TileParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let least = i64::from(!is_numpy_shape());
    ensure!(p.reps.iter().all(|&count| count >= least), "invalid reps {}", show(&p.reps));
    let Some(dims) = inputs[0].dims() else { return Ok(()) };
    let rank = dims.len().max(p.reps.len());
    let extent = |axis| product(&[&dims, &*p.reps].map(|list| from_the_right(list, rank, axis)));
    outputs[0].merge(&(0..rank).map(extent).collect::<Dims>())
}

/// Each axis of the output is a number of copies, then the axis of the input.
fn tile(_: &TileParams, call: &Call) -> Result<()> {
    let (input, out) = (&call.inputs[0], &call.outputs[0]);
    let (mut once, mut tiled) = (Shape::new(), Shape::new());
    for (axis, &whole) in out.shape().iter().enumerate() {
        let extent = from_the_right(input.shape(), out.rank(), axis);
        once.extend([1, extent]);
        tiled.extend([whole / extent, extent]);
    }
    out.reshape(&tiled)?.assign(&input.reshape(&once)?)
}

fn repeat_shapes(
    p: &RepeatParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let repeats = i64::from(p.repeats);
    ensure!(repeats >= 0, "repeats cannot be negative, but is {repeats}");
    let Some(dims) = inputs[0].dims() else { return Ok(()) };
    match p.axis.map(|axis| resolve_axis(axis, dims.len())).transpose()? {
        // The original's result for no repeats has one axis, whichever is repeated.
        Some(axis) if repeats > 0 => {
            outputs[0].merge(&with_extent(&dims, axis, product(&[dims[axis], repeats])))
        }
        _ => outputs[0].merge(&[product(&[product(&dims), repeats])]),
    }
}

fn repeat(p: &RepeatParams, call: &Call) -> Result<()> {
    let input = &call.inputs[0];
    let after = p
        .axis
        .map_or(Ok(input.rank()), |axis| resolve_axis(axis, input.rank()).map(|axis| axis + 1))?;
    let mut shape = Shape::from(input.shape());
    shape.insert(after, p.repeats as usize);
    // Without an axis the output is a vector, and any reshape of it is a view.
    call.outputs[0].reshape(&shape)?.assign(&input.insert_axis(after))
}

/// Stretches an extent, if it is 1 or already that size.
fn stretch(extent: &mut i64, size: i64) -> Result<()> {
    let fits = matches!(*extent, 1 | UNKNOWN) || size == UNKNOWN || size == *extent;
    ensure!(fits, "cannot broadcast an axis of size {extent} to size {size}");
    if size != UNKNOWN || *extent == 1 {
        *extent = size;
    }
    Ok(())
}

fn stretch_single(dims: &mut [i64], axis: i64, size: i64) -> Result<()> {
    let extent = &mut dims[resolve_axis(axis, dims.len())?];
    ensure!(matches!(*extent, 1 | UNKNOWN), "axis {axis} must have size 1, not {extent}");
    *extent = size;
    Ok(())
}

fn stretch_axes(p: &BroadcastAxisParams, dims: &mut [i64], _: &[i64]) -> Result<()> {
    ensure!(p.axis.len() == p.size.len(), "axis and size must be equally long");
    ensure!(p.size.iter().all(|&size| size >= 0), "invalid size {}", show(&p.size));
    p.axis.iter().zip(&*p.size).try_for_each(|(&axis, &size)| stretch_single(dims, axis, size))
}

fn stretch_to(p: &BroadcastToParams, dims: &mut [i64], _: &[i64]) -> Result<()> {
    let fits = dims.len() == p.shape.len() && p.shape.iter().all(|&size| size >= 0);
    ensure!(fits, "cannot broadcast {} to {}", show(dims), show(&p.shape));
    let mut changed = dims.iter_mut().zip(&*p.shape).filter(|(_, size)| **size != 0);
    changed.try_for_each(|(extent, &size)| stretch(extent, size))
}

fn stretch_like(p: &BroadcastLikeParams, dims: &mut [i64], like: &[i64]) -> Result<()> {
    let (Some(axes), Some(like_axes)) = (&p.lhs_axes, &p.rhs_axes) else {
        ensure!(dims.len() == like.len(), "cannot broadcast {} to {}", show(dims), show(like));
        return dims.iter_mut().zip(like).try_for_each(|(extent, &size)| stretch(extent, size));
    };
    let paired = !axes.is_empty() && axes.len() == like_axes.len();
    ensure!(paired, "lhs_axes and rhs_axes must be equally long, and not empty");
    axes.iter().zip(like_axes.iter()).try_for_each(|(&axis, &like_axis)| {
        stretch_single(dims, axis, like[resolve_axis(like_axis, like.len())?])
    })
}

/// `stretch(params, dims, like)` turns the first input's shape into the output's, given the last's.
fn broadcasting<P: Params>(op: Op<P>, stretch: fn(&P, &mut [i64], &[i64]) -> Result<()>) -> OpDef {
    op.shapes(move |p, inputs, outputs| {
        let (Some(mut dims), Some(like)) = (inputs[0].dims(), inputs[inputs.len() - 1].dims())
        else {
            return Ok(());
        };
        stretch(p, &mut dims, &like)?;
        outputs[0].merge(&dims)?;
        // A view allocates nothing, so nothing else would refuse an absurd size.
        outputs[0].to_shape().map_or(Ok(()), |shape| element_count(&shape).map(drop))
    })
    .view(|_, input, shape, _| input.broadcast_to(shape))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::new("tile", "Repeats the whole array along each axis.")
            .aliases(&["_npi_tile"])
            .output_order(OutputOrder::LikeInputs)
            .shapes(tile_shapes)
            .compute(tile),
        Op::new("repeat", "Repeats each element along an axis.")
            .aliases(&["_np_repeat"])
            .output_order(OutputOrder::LikeInputs)
            .shapes(repeat_shapes)
            .compute(repeat),
        broadcasting(
            Op::new("broadcast_axis", "Stretches some axes of size 1.")
                .aliases(&["broadcast_axes"]),
            stretch_axes,
        ),
        broadcasting(Op::new("broadcast_to", "Stretches axes of size 1 to a shape."), stretch_to),
        broadcasting(
            Op::new("broadcast_like", "Stretches axes of size 1 to those of another array.")
                .inputs(&["lhs", "rhs"])
                .types(type_of_first_by_default),
            stretch_like,
        ),
    ]
}
