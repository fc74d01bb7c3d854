//! Operators that read or write at positions which come from data, and those that make positions.

mod coordinates;
mod diag;
mod gather;
mod runs;
mod scatter;

pub use diag::diagonal;
pub use runs::gather_runs;

use super::prelude::*;

/// A position on an axis, where a negative index counts from the end.
fn position_on(axis: usize, extent: usize, index: i64) -> Result<usize> {
    let position = if index < 0 { index + extent as i64 } else { index };
    let inside = (0..extent as i64).contains(&position);
    ensure!(inside, Index: "index {index} is out of bounds for axis {axis} with size {extent}");
    Ok(position as usize)
}

/// The shape of what `indices` selects from `array`. Its first axis holds the coordinates.
fn selection_shape(array: &PartialShape, indices: &PartialShape) -> Result<PartialShape> {
    let (Some(dims), Some(index_dims)) = (array.dims(), indices.dims()) else {
        return Ok(PartialShape::default());
    };
    ensure!(index_dims.len() > 1, "indices must have 2 or more dimensions, not shape {indices}");
    let Ok(depth) = usize::try_from(index_dims[0]) else { return Ok(PartialShape::default()) };
    ensure!(depth <= dims.len(), "{depth} coordinates are too many for an array of shape {array}");
    Ok(PartialShape::new(&[&index_dims[1..], &dims[depth..]].concat()))
}

/// The runs of an array of this shape that `indices` selects, and the length of a run.
fn selected_runs(shape: &[usize], indices: &Tensor) -> Result<(Vec<usize>, usize)> {
    let (indexed, within_run) = shape.split_at(indices.shape()[0]);
    let run_len = within_run.iter().product();
    let count = indices.shape()[1..].iter().product();
    let (coordinates, mut runs) = (indices.read::<i64>()?, vec![0; count]);
    let by_axis = coordinates.chunks(count.max(1));
    for (axis, (&extent, coordinates)) in indexed.iter().zip(by_axis).enumerate() {
        for (run, &index) in runs.iter_mut().zip(coordinates) {
            *run = *run * extent + position_on(axis, extent, index)?;
        }
    }
    Ok((runs, run_len))
}

pub fn ops() -> Vec<OpDef> {
    [coordinates::ops, diag::ops, gather::ops, scatter::ops].iter().flat_map(|ops| ops()).collect()
}
