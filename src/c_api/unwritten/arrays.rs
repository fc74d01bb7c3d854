//! Sparse arrays: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateSparseEx(
    _storage_type: c_int,
    _shape: *const u32,
    _ndim: u32,
    _dev_type: c_int,
    _dev_id: c_int,
    _delay_alloc: c_int,
    _dtype: c_int,
    _num_aux: u32,
    _aux_type: *mut c_int,
    _aux_ndims: *mut u32,
    _aux_shape: *const u32,
    _out: *mut NDArrayHandle,
) -> c_int {
    unwritten("MXNDArrayCreateSparseEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateSparseEx64(
    _storage_type: c_int,
    _shape: *const i64,
    _ndim: c_int,
    _dev_type: c_int,
    _dev_id: c_int,
    _delay_alloc: c_int,
    _dtype: c_int,
    _num_aux: u32,
    _aux_type: *mut c_int,
    _aux_ndims: *mut c_int,
    _aux_shape: *const i64,
    _out: *mut NDArrayHandle,
) -> c_int {
    unwritten("MXNDArrayCreateSparseEx64")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxNDArray(
    _handle: NDArrayHandle,
    _i: u32,
    _out: *mut NDArrayHandle,
) -> c_int {
    unwritten("MXNDArrayGetAuxNDArray")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxType(
    _handle: NDArrayHandle,
    _i: u32,
    _out_type: *mut c_int,
) -> c_int {
    unwritten("MXNDArrayGetAuxType")
}
