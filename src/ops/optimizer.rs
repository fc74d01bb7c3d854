//! Optimizer updates.

use super::prelude::*;

pub fn ops() -> Vec<OpDef> {
    Vec::new()
}
