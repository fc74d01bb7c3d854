//! The back ends that a graph can be prepared for, under the original's names.

use super::Symbol;
use crate::base::sync::Mutex;
use crate::base::{Error, Result, error};
use std::collections::HashSet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    /// Partitions by the operator names that were last set.
    ByNames,
    /// Fuses layers, which the compiler does for every graph anyway.
    Fusing,
}

static OP_NAMES: Mutex<Option<HashSet<String>>> = Mutex::new(None);

pub fn find(name: &str) -> Option<Backend> {
    match name {
        "default" | "default_v2" => Some(Backend::ByNames),
        "MKLDNN" | "MKLDNN_QUANTIZE" => Some(Backend::Fusing),
        _ => None,
    }
}

pub fn unknown(name: &str) -> Error {
    error!("there is no subgraph backend '{name}': expected MKLDNN, MKLDNN_QUANTIZE or default")
}

pub fn set_op_names(names: Option<HashSet<String>>) {
    *OP_NAMES.lock() = names;
}

impl Backend {
    pub fn apply(self, symbol: &Symbol) -> Result<Symbol> {
        if self == Self::Fusing {
            return Ok(symbol.deep_copy());
        }
        let names = OP_NAMES.lock().clone();
        symbol.partition(&names.ok_or_else(|| error!("no op_names were set for this backend"))?)
    }
}
