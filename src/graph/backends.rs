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
    /// Fuses the layers that are quantized as one, and afterwards the conversions that follow them.
    Quantizing,
}

static OP_NAMES: Mutex<Option<HashSet<String>>> = Mutex::new(None);

pub fn find(name: &str) -> Option<Backend> {
    match name {
        "default" | "default_v2" => Some(Backend::ByNames),
        "MKLDNN" => Some(Backend::Fusing),
        "MKLDNN_QUANTIZE" => Some(Backend::Quantizing),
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
        match self {
            Self::Fusing => Ok(symbol.deep_copy()),
            Self::Quantizing => symbol.fuse_layers()?.fold_conversions(),
            Self::ByNames => {
                let names = OP_NAMES.lock().clone();
                symbol.partition(
                    &names.ok_or_else(|| error!("no op_names were set for this backend"))?,
                )
            }
        }
    }
}
