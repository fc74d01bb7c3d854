//! Symbolic gradients: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGrad(
    _sym: SymbolHandle,
    _num_wrt: u32,
    _wrt: *mut *const c_char,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSymbolGrad")
}
