//! Operators that permute or reverse axes.

use super::{distinct_axes, equal_part};
use crate::base::Layout;
use crate::base::params::Params;
use crate::base::thread_state::is_numpy_shape;
use crate::ops::prelude::*;

params! {
    struct TransposeParams {
        /// For each axis of the result, the axis of the input. By default they are reversed.
        axes: Tuple = "[]",
    }
}

params! {
    struct SwapParams {
        /// One axis.
        dim1: i32 = "0",
        /// The other axis.
        dim2: i32 = "0",
    }
}

params! {
    struct ReverseParams {
        /// The axes to reverse.
        axis: Tuple,
    }
}

params! {
    struct BlockParams {
        /// The side of the square of pixels that corresponds to a group of channels.
        block_size: i32,
    }
}

fn transposed_axes(p: &TransposeParams, rank: usize) -> Result<Shape> {
    if p.axes.is_empty() {
        return Ok((0..rank).rev().collect());
    }
    ensure!(p.axes.len() == rank, "axes {} do not fit {rank} dimensions", show(&p.axes));
    distinct_axes(&p.axes, rank)
}

fn swapped_axes(p: &SwapParams, rank: usize) -> Result<Shape> {
    let mut axes: Shape = (0..rank).collect();
    axes.swap(resolve_axis(p.dim1, rank)?, resolve_axis(p.dim2, rank)?);
    Ok(axes)
}

/// The rule of an operator whose output is its input with the axes in this order.
pub fn permutation_gradient(b: &Backward, axes: &[usize]) -> Result<()> {
    let mut inverse = Shape::from(axes);
    axes.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
    b.set(0, b.head(0).permute(&inverse));
    Ok(())
}

pub fn permuting<P: Params>(op: Op<P>, axes: fn(&P, usize) -> Result<Shape>) -> OpDef {
    op.shapes(move |p, inputs, outputs| {
        let Some(rank) = inputs[0].rank().or(outputs[0].rank()) else { return Ok(()) };
        let axes = axes(p, rank)?;
        let mut dims = infer::with_rank(&inputs[0], rank, "the input")?;
        outputs[0].merge(&axes.iter().map(|&axis| dims[axis]).collect::<Dims>())?;
        let permuted = infer::with_rank(&outputs[0], rank, "the output")?;
        axes.iter().zip(permuted).for_each(|(&axis, extent)| dims[axis] = extent);
        inputs[0].merge(&dims)
    })
    .gradient(move |p, b| permutation_gradient(b, &axes(p, b.input(0).shape().len())?))
    .view(move |p, input, _, _| Ok(input.permute(&axes(p, input.rank())?)))
}

/// Reverses these axes, one after another.
pub fn flip(layout: &Layout, axes: &[usize]) -> Layout {
    axes.iter().fold(layout.clone(), |layout, &axis| {
        let extent = layout.shape[axis];
        layout.slice(axis, extent.saturating_sub(1), extent, -1)
    })
}

/// Infers both ways between an image whose blocks are channels and one whose blocks are pixels.
fn link_blocks(p: &BlockParams, deep: &mut PartialShape, wide: &mut PartialShape) -> Result<()> {
    let side = i64::from(p.block_size);
    ensure!(side > 0, "block_size must be positive, not {side}");
    let is_empty = [&*deep, wide].iter().any(|shape| shape.dims().is_some_and(|d| d.contains(&0)));
    ensure!(!is_empty || is_numpy_shape(), "the array is empty");
    if deep.rank().is_some() {
        let dims = infer::with_rank(deep, 4, "the array")?;
        let [height, width] = [dims[2], dims[3]].map(|extent| product(&[extent, side]));
        wide.merge(&[dims[0], equal_part(dims[1], side * side)?, height, width])?;
    }
    if wide.rank().is_some() {
        let dims = infer::with_rank(wide, 4, "the array")?;
        let (height, width) = (equal_part(dims[2], side)?, equal_part(dims[3], side)?);
        deep.merge(&[dims[0], product(&[dims[1], side, side]), height, width])?;
    }
    Ok(())
}

/// Views of both images with one shape. Splitting an axis never copies, so either can be written.
fn aligned_blocks(p: &BlockParams, deep: &Tensor, wide: &Tensor) -> Result<(Tensor, Tensor)> {
    let side = p.block_size as usize;
    let (batch, channels) = (wide.shape()[0], wide.shape()[1]);
    let (height, width) = (deep.shape()[2], deep.shape()[3]);
    let deep = deep.reshape(&[batch, side, side, channels, height, width])?;
    let wide = wide.reshape(&[batch, channels, height, side, width, side])?;
    Ok((deep.permute(&[0, 3, 4, 1, 5, 2]), wide))
}

fn undo_blocks(inverse: &str, p: &BlockParams, b: &Backward) -> Result<()> {
    b.set(0, b.op(inverse, &[b.head(0)], &[("block_size", &p.block_size.to_string())])?);
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        permuting(Op::new("transpose", "Permutes the axes."), transposed_axes),
        permuting(
            Op::new("SwapAxis", "Exchanges two axes.").aliases(&["swapaxes", "_npi_swapaxes"]),
            swapped_axes,
        ),
        Op::<ReverseParams>::new("reverse", "Reverses the order of elements along some axes.")
            .aliases(&["flip"])
            .shapes(|p, inputs, outputs| {
                infer::unify(inputs, outputs)?;
                inputs[0].rank().map_or(Ok(()), |rank| resolve_axes(&p.axis, rank).map(drop))
            })
            .gradient(|p, b| {
                let axes = resolve_axes(&p.axis, b.input(0).shape().len())?;
                b.set(0, b.head(0).part(move |layout| flip(layout, &axes)));
                Ok(())
            })
            .view(|p, input, _, _| {
                Ok(input.with_layout(flip(input.layout(), &resolve_axes(&p.axis, input.rank())?)))
            }),
        Op::<BlockParams>::new("depth_to_space", "Moves groups of channels into blocks of pixels.")
            .output_order(OutputOrder::LikeInputs)
            .shapes(|p, inputs, outputs| link_blocks(p, &mut inputs[0], &mut outputs[0]))
            .gradient(|p, b| undo_blocks("space_to_depth", p, b))
            .compute(|p, call| {
                let (deep, wide) = aligned_blocks(p, &call.inputs[0], &call.outputs[0])?;
                wide.assign(&deep)
            }),
        Op::<BlockParams>::new("space_to_depth", "Moves blocks of pixels into groups of channels.")
            .output_order(OutputOrder::LikeInputs)
            .shapes(|p, inputs, outputs| link_blocks(p, &mut outputs[0], &mut inputs[0]))
            .gradient(|p, b| undo_blocks("depth_to_space", p, b))
            .compute(|p, call| {
                let (deep, wide) = aligned_blocks(p, &call.outputs[0], &call.inputs[0])?;
                deep.assign(&wide)
            }),
    ]
}
