//! Softmax and its relatives.

use super::prelude::*;

pub fn ops() -> Vec<OpDef> {
    Vec::new()
}
