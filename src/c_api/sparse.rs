//! Sparse arrays: making them, and reaching their index arrays.

use super::ndarray::{array, array_handle, widen};
use super::prelude::*;
use crate::base::Storage;
use crate::base::shape::shape_from;
use crate::runtime::imperative;

unsafe fn create(
    storage_type: c_int,
    dims: &[i64],
    (dev_type, dev_id): (c_int, c_int),
    dtype: c_int,
    aux_types: &[c_int],
    out: *mut NDArrayHandle,
) -> Result<()> {
    outputs!(out);
    let (storage, context) =
        (Storage::from_code(storage_type)?, Context::from_codes(dev_type, dev_id)?);
    ensure!(
        aux_types.iter().all(|&code| code == DType::I64.code()),
        "every aux_type must be int64"
    );
    *out = array_handle(Array::of_storage(
        storage,
        &shape_from(dims)?,
        DType::from_code(dtype)?,
        context,
    )?);
    Ok(())
}

/// Makes a sparse array of zeros. Its parts get their sizes from `MXNDArraySyncCopyFromNDArray`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateSparseEx(
    storage_type: c_int,
    shape: *const u32,
    ndim: u32,
    dev_type: c_int,
    dev_id: c_int,
    _delay_alloc: c_int,
    dtype: c_int,
    num_aux: u32,
    aux_type: *mut c_int,
    _aux_ndims: *mut u32,
    _aux_shape: *const u32,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayCreateSparseEx", || {
        let dims = widen(list!(shape, ndim));
        create(storage_type, &dims, (dev_type, dev_id), dtype, list!(aux_type, num_aux), out)
    })
}

/// `MXNDArrayCreateSparseEx` with 64-bit extents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateSparseEx64(
    storage_type: c_int,
    shape: *const i64,
    ndim: c_int,
    dev_type: c_int,
    dev_id: c_int,
    _delay_alloc: c_int,
    dtype: c_int,
    num_aux: u32,
    aux_type: *mut c_int,
    _aux_ndims: *mut c_int,
    _aux_shape: *const i64,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayCreateSparseEx64", || {
        let dims = list!(shape, ndim);
        create(storage_type, dims, (dev_type, dev_id), dtype, list!(aux_type, num_aux), out)
    })
}

/// Gives a dense view of the stored values. It is out of date once an operator has written the array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetDataNDArray(
    handle: NDArrayHandle,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayGetDataNDArray", || {
        outputs!(out);
        *out = array_handle(array(handle, "handle")?.part(None)?);
        Ok(())
    })
}

/// Likewise for index array `i`: the rows, or for CSR the row offsets and then the columns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxNDArray(
    handle: NDArrayHandle,
    i: u32,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayGetAuxNDArray", || {
        outputs!(out);
        *out = array_handle(array(handle, "handle")?.part(Some(i as usize))?);
        Ok(())
    })
}

/// Gives the dtype of index array `i`, which is always int64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetAuxType(
    handle: NDArrayHandle,
    i: u32,
    out_type: *mut c_int,
) -> c_int {
    guard("MXNDArrayGetAuxType", || {
        outputs!(out_type);
        array(handle, "handle")?.check_index(i as usize)?;
        *out_type = DType::I64.code();
        Ok(())
    })
}

/// Copies a dense array and waits. In a sparse `handle_dst` it replaces index array `i`, or the
/// values if `i` is -1. The parts need only fit together once all have been copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySyncCopyFromNDArray(
    handle_dst: NDArrayHandle,
    handle_src: NDArrayHandle,
    i: c_int,
) -> c_int {
    guard("MXNDArraySyncCopyFromNDArray", || {
        let (target, source) =
            (array(handle_dst, "handle_dst")?, array(handle_src, "handle_src")?.part(None)?);
        if target.storage().is_sparse() || i >= 0 {
            return target.set_part(usize::try_from(i).ok(), &source);
        }
        target.checked_byte_len(source.tensor().len())?;
        imperative::copy(&source.reshape(target.shape())?, target)?;
        target.wait_to_read()
    })
}

/// Fails if the parts of a sparse array do not fit together. `full_check` reads the indices too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySyncCheckFormat(
    handle: NDArrayHandle,
    full_check: CBool,
) -> c_int {
    guard("MXNDArraySyncCheckFormat", || {
        array(handle, "handle")?.read_stored(|stored| match stored.sparse() {
            Ok(sparse) if full_check != 0 => sparse.check_format(),
            Ok(sparse) => sparse.check_sizes(),
            Err(_) => Ok(()),
        })
    })
}
