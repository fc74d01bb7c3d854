//! Parameter servers and row-sparse pulls: exported, but not written.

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

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullRowSparse(
    _handle: KVStoreHandle,
    _num: u32,
    _keys: *const c_int,
    _vals: *mut NDArrayHandle,
    _row_ids: *const NDArrayHandle,
    _priority: c_int,
) -> c_int {
    unwritten("MXKVStorePullRowSparse")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXKVStorePullRowSparseEx(
    _handle: KVStoreHandle,
    _num: u32,
    _keys: *mut *const c_char,
    _vals: *mut NDArrayHandle,
    _row_ids: *const NDArrayHandle,
    _priority: c_int,
) -> c_int {
    unwritten("MXKVStorePullRowSparseEx")
}
