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

impl TileParams {
    /// The input's shape and the output's, in which each axis of the output is a number of copies,
    /// then the axis of the input.
    fn aligned(&self, shape: &[usize]) -> Result<[Shape; 2]> {
        let (rank, mut once, mut tiled) =
            (shape.len().max(self.reps.len()), Shape::new(), Shape::new());
        for axis in 0..rank {
            let extent = from_the_right(shape, rank, axis);
            once.extend([1, extent]);
            tiled.extend([from_the_right(&self.reps, rank, axis) as usize, extent]);
        }
        Ok([once, tiled])
    }
}

/// `aligned(params, input_shape)` gives shapes of the input and the output that broadcast. Splitting
/// an axis never copies, so the output can be written in that shape.
fn replicating<P: Params>(op: Op<P>, aligned: fn(&P, &[usize]) -> Result<[Shape; 2]>) -> OpDef {
    op.output_order(OutputOrder::LikeInputs)
        .gradient(move |p, b| {
            let shape = b.input(0).shape();
            if !b.head(0).shape().contains(&0) {
                let [once, repeated] = aligned(p, &shape)?;
                b.set(0, b.head(0).reshape(&repeated).sum_to(&once).reshape(&shape));
            }
            Ok(())
        })
        .compute(move |p, call| {
            let [once, repeated] = aligned(p, call.inputs[0].shape())?;
            call.outputs[0].reshape(&repeated)?.assign(&call.inputs[0].reshape(&once)?)
        })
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

impl RepeatParams {
    /// The input's shape and the output's, with an axis for the copies of each element.
    fn aligned(&self, shape: &[usize]) -> Result<[Shape; 2]> {
        let axis = self.axis.map(|axis| resolve_axis(axis, shape.len())).transpose()?;
        let (before, after) = shape.split_at(axis.map_or(shape.len(), |axis| axis + 1));
        Ok([1, self.repeats as usize].map(|copies| [before, &[copies], after].concat().into()))
    }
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

/// The rule of an operator that broadcasts its first input.
pub fn broadcast_gradient<P>(_: &P, b: &Backward) -> Result<()> {
    b.set(0, b.head(0));
    Ok(())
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
    .gradient(broadcast_gradient)
    .view(|_, input, shape, _| input.broadcast_to(shape))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        replicating(
            Op::new("tile", "Repeats the whole array along each axis.")
                .aliases(&["_npi_tile"])
                .shapes(tile_shapes),
            TileParams::aligned,
        ),
        replicating(
            Op::new("repeat", "Repeats each element along an axis.")
                .aliases(&["_np_repeat"])
                .shapes(repeat_shapes),
            RepeatParams::aligned,
        ),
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
