//! Operators on quantized numbers. Each is a recipe of exact integer products and float32 formulas,
//! which a plan fuses again. So they run on every device, and a new form needs no kernel.
//!
//! A quantized array is its *codes* and a *range* of two numbers. The larger magnitude of those, its
//! *reach*, is what the largest code stands for, and code 0 is always zero. A *step* is the value of
//! code 1. A range is *calibrated* if a parameter gives it, and is otherwise measured on each call.

mod attention;
mod codes;
mod conversions;
mod entropy;
pub mod fused;
mod intgemm;
mod products;
mod twins;

pub use attention::variant as attention_variant;

use super::OpDef;

pub fn ops() -> Vec<OpDef> {
    [conversions::ops(), entropy::ops(), intgemm::ops(), twins::ops()]
        .into_iter()
        .flatten()
        .collect()
}

mod prelude {
    pub(super) use super::codes::{self, Calibration, Quantized, Range};
    pub use crate::base::params::{Pairs, ParamRow, Params};
    pub use crate::ops::gradient::Slot;
    pub use crate::ops::prelude::*;
    pub use crate::ops::{OpInstance, Recipe, registry};
}
