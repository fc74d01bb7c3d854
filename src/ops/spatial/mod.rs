//! Operators that crop, resize, warp or compare images of shape `N C H W`.

mod columns;
mod correlation;
mod crop;
mod deformable;
pub(super) mod real;
mod resize;
pub(super) mod sampling;
mod upsampling;
mod warp;

use super::prelude::*;

/// The extents of a shape that must have `RANK` of them, unknown where they are unknown.
pub(super) fn extents<const RANK: usize>(shape: &PartialShape, what: &str) -> Result<[i64; RANK]> {
    let dims = infer::with_rank(shape, RANK, what)?;
    Ok(std::array::from_fn(|axis| dims[axis]))
}

/// The shape of a tensor whose rank the shape rule has checked.
pub(super) fn shape_of<const RANK: usize>(tensor: &Tensor) -> [usize; RANK] {
    std::array::from_fn(|axis| tensor.shape()[axis])
}

/// A parameter that holds a height and a width.
pub(super) fn pair(values: &[i64], least: i64, name: &str) -> Result<[i64; 2]> {
    match *values {
        [height, width] if height.min(width) >= least => Ok([height, width]),
        _ => bail!("{name} must be two numbers of at least {least}, but is {}", show(values)),
    }
}

pub fn ops() -> Vec<OpDef> {
    [
        columns::ops,
        correlation::ops,
        crop::ops,
        deformable::ops,
        resize::ops,
        upsampling::ops,
        warp::ops,
    ]
    .iter()
    .flat_map(|ops| ops())
    .collect()
}
