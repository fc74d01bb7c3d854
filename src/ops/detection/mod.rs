//! Operators of object detectors: anchors, boxes, their suppression, and pooling over regions.

mod bins;
mod box_ops;
mod composed;
mod deformable;
mod geometry;
mod matching;
mod multibox;
mod proposal;
mod regions;
mod rotated;
mod suppression;

use super::index::{Selection, TakeMode};
use super::prelude::*;

/// The rule of an operator that copies runs of its first input. `sources` has the number of the
/// run behind each of `head`, or -1.
fn gradient_from_sources(b: &Backward, head: Term, sources: Term, run_len: usize) -> Result<()> {
    let shape = b.input(0).shape();
    let runs = [shape.iter().product::<usize>() / run_len, run_len];
    let head = head.where_positive(sources + 1.0);
    b.set(0, Selection::Slices(0, TakeMode::Clip).scattered(head, sources, &runs).reshape(&shape));
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    let families = [
        box_ops::ops,
        deformable::ops,
        matching::ops,
        multibox::ops,
        proposal::ops,
        regions::ops,
        rotated::ops,
    ];
    families.iter().flat_map(|ops| ops()).collect()
}
