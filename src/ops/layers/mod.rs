//! Layers that have no family of their own.

pub mod attention;
mod contrib;
mod ctc;
pub mod dropout;
mod losses;
pub mod sequence;

use super::OpDef;

pub fn ops() -> Vec<OpDef> {
    [attention::ops(), contrib::ops(), ctc::ops(), dropout::ops(), losses::ops(), sequence::ops()]
        .into_iter()
        .flatten()
        .collect()
}
