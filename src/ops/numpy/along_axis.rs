//! Choosing positions along one axis, which borders, insertions and deletions all come to.

use crate::ops::index::{add_runs, gather_runs};
use crate::ops::prelude::*;

/// The array and the axis to work along. With no axis it is flattened.
pub fn along(x: &Tensor, axis: Option<i32>) -> Result<(Tensor, usize)> {
    let (shape, axis) = shape_along(x.shape(), axis)?;
    Ok((x.reshape(&shape)?, axis))
}

/// Like `along`, for a shape. A scalar counts as a vector.
pub fn shape_along(shape: &[usize], axis: Option<i32>) -> Result<(Shape, usize)> {
    match axis {
        Some(axis) if !shape.is_empty() => Ok((shape.into(), resolve_axis(axis, shape.len())?)),
        _ => Ok((Shape::from_elem(shape.iter().product(), 1), resolve_axis(axis.unwrap_or(0), 1)?)),
    }
}

pub fn resized(shape: &[usize], axis: usize, extent: usize) -> Shape {
    let mut shape = Shape::from(shape);
    shape[axis] = extent;
    shape
}

/// Fills `out` with these positions of `source` along `axis`.
pub fn take(out: &Tensor, source: &Tensor, axis: usize, positions: &[usize]) -> Result<()> {
    check_count(out.shape()[axis], positions.len())?;
    if out.len() == 0 {
        return Ok(());
    }
    gather_runs(out, source, out.shape()[axis + 1..].iter().product(), positions)
}

/// The transpose of `take`: `out` becomes zeros, plus each slice of `values` at its position.
pub fn add_back(out: &Tensor, values: &Tensor, axis: usize, positions: &[usize]) -> Result<()> {
    check_count(values.shape()[axis], positions.len())?;
    if values.len() == 0 {
        return out.fill(0.0);
    }
    add_runs(out, values, out.shape()[axis + 1..].iter().product(), positions)
}

/// A size that comes from data is found before the operator runs, and the data may change between.
pub fn check_count(room: usize, found: usize) -> Result<()> {
    ensure!(room == found, "the input has changed: it selects {found} positions, not {room}");
    Ok(())
}
