//! Operator names that only the Python frontend of MXNet 1.6 knows.
//!
//! That frontend does not import unless they are listed. Later ones define the same functions in
//! Python, and a listed name would replace those. So they are listed only on request.

use crate::base::{Result, settings};
use crate::ops::{OpDef, registry};
use std::collections::BTreeSet;

/// Each name of 1.6, with that of 1.9.1.
const RENAMED: [(&str, &str); 4] = [
    ("_np__random_shuffle", "_shuffle"),
    ("_np_broadcast_to", "_npi_broadcast_to"),
    ("_np_ones_like", "ones_like"),
    ("_np_zeros_like", "zeros_like"),
];

/// The names to list, sorted.
pub fn operator_names() -> BTreeSet<&'static str> {
    let mut names = registry::names();
    if settings::get::<u8>("REMX_FRONTEND_1_6").is_some_and(|value| value != 0) {
        names.extend(RENAMED.map(|(old, _)| old));
    }
    names
}

/// Finds an operator by any of its names, listed or not.
pub fn find_operator(name: &str) -> Result<&'static OpDef> {
    registry::find(RENAMED.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new))
}
