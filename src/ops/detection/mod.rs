//! Operators of object detectors: anchors, boxes, their suppression, and pooling over regions.

mod box_ops;
mod geometry;
mod multibox;
mod proposal;
mod regions;
mod suppression;

use super::OpDef;

pub fn ops() -> Vec<OpDef> {
    let families = [box_ops::ops(), multibox::ops(), proposal::ops(), regions::ops()];
    families.into_iter().flatten().collect()
}
