//! Layers that have no family of their own.

mod contrib;
mod dropout;
mod losses;
mod sequence;

use super::OpDef;

pub fn ops() -> Vec<OpDef> {
    [contrib::ops(), dropout::ops(), losses::ops(), sequence::ops()].into_iter().flatten().collect()
}
