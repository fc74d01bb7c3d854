//! Operators that rearrange elements.

use super::prelude::*;

pub fn ops() -> Vec<OpDef> {
    Vec::new()
}
