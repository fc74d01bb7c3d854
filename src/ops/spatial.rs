//! Resampling and cropping of feature maps.

use super::prelude::*;

pub fn ops() -> Vec<OpDef> {
    Vec::new()
}
