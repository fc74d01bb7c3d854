//! Operators that rearrange elements. All of them are views, or copies between views.

pub mod axes;
pub mod join;
mod pad;
pub mod replicate;
pub mod reshape;
mod slice;
pub mod split;

pub use slice::SliceParams;

use super::prelude::*;

/// The output has the dtype of the first input. The others only lend their shapes or indices.
pub fn type_of_first<P>(
    _: &P,
    inputs: &mut [Option<DType>],
    outputs: &mut [Option<DType>],
) -> Result<()> {
    infer::unify_types(&mut inputs[..1], outputs)
}

/// Like `type_of_first`, and a second input of unknown dtype takes it too.
fn type_of_first_by_default<P>(
    params: &P,
    inputs: &mut [Option<DType>],
    outputs: &mut [Option<DType>],
) -> Result<()> {
    type_of_first(params, inputs, outputs)?;
    inputs[1] = inputs[1].or(inputs[0]);
    Ok(())
}

/// Resolves axes that may count from the end, and refuses one that is named twice.
pub fn distinct_axes(axes: &[i64], rank: usize) -> Result<Shape> {
    let mut resolved = Shape::new();
    for &axis in axes {
        let axis = resolve_axis(axis, rank)?;
        ensure!(!resolved.contains(&axis), "axis {axis} is repeated in {}", show(axes));
        resolved.push(axis);
    }
    Ok(resolved)
}

/// The sum of extents, or `UNKNOWN` if one is. It saturates, as `product` does.
fn sum(dims: &[i64]) -> i64 {
    if dims.contains(&UNKNOWN) { UNKNOWN } else { dims.iter().fold(0, |a, &b| a.saturating_add(b)) }
}

/// One of so many equal parts of an extent that may be unknown.
fn equal_part(extent: i64, parts: i64) -> Result<i64> {
    if extent == UNKNOWN {
        return Ok(UNKNOWN);
    }
    ensure!(extent % parts == 0, "an axis of size {extent} has no {parts} equal parts");
    Ok(extent / parts)
}

fn with_extent(dims: &[i64], axis: usize, extent: i64) -> Dims {
    let mut dims = Dims::from(dims);
    dims[axis] = extent;
    dims
}

/// Infers both ways between a shape and the same shape with one more axis, of this extent.
fn link_by_new_axis(
    without: &mut PartialShape,
    with: &mut PartialShape,
    axis: i32,
    extent: i64,
) -> Result<()> {
    if let Some(mut dims) = without.dims() {
        dims.insert(resolve_axis(axis, dims.len() + 1)?, extent);
        with.merge(&dims)?;
    }
    let Some(mut dims) = with.dims() else { return Ok(()) };
    let axis = resolve_axis(axis, dims.len())?;
    with.merge(&with_extent(&dims, axis, extent))?;
    dims.remove(axis);
    without.merge(&dims)
}

pub fn ops() -> Vec<OpDef> {
    [axes::ops, join::ops, pad::ops, replicate::ops, reshape::ops, slice::ops, split::ops]
        .iter()
        .flat_map(|ops| ops())
        .collect()
}
