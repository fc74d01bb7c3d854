//! Layers that have no family of their own.

use super::prelude::*;

pub fn ops() -> Vec<OpDef> {
    Vec::new()
}
