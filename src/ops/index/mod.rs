//! Operators that read or write at positions which come from data, and those that make positions.

mod coordinates;
mod diag;
pub mod gather;
mod scatter;
mod selection;

pub use crate::tensor::runs::{add_runs, gather_runs, scatter_runs};
pub use crate::tensor::selection::{Selection, TakeMode};
pub use diag::diagonal;
pub use gather::{EmbeddingParams, TakeParams};

use super::prelude::*;
use crate::tensor::selection::position_on;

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

pub fn ops() -> Vec<OpDef> {
    [coordinates::ops, diag::ops, gather::ops, scatter::ops].iter().flat_map(|ops| ops()).collect()
}
