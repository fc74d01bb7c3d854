//! Parameter servers: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInitPSEnv(
    _num_vars: u32,
    _keys: *mut *const c_char,
    _vals: *mut *const c_char,
) -> c_int {
    unwritten("MXInitPSEnv")
}
