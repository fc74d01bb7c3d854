//! Operators that pick or place elements by index.

use super::prelude::*;

pub fn ops() -> Vec<OpDef> {
    Vec::new()
}
