//! Layers that have no family of their own.

mod contrib;
pub mod dropout;
mod losses;
pub mod sequence;

use super::OpDef;

pub fn ops() -> Vec<OpDef> {
    [contrib::ops(), dropout::ops(), losses::ops(), sequence::ops()].into_iter().flatten().collect()
}
