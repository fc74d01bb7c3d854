//! Anchors, boxes and regions of interest.

use super::prelude::*;

pub fn ops() -> Vec<OpDef> {
    Vec::new()
}
