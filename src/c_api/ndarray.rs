//! Arrays: making, viewing, describing, copying and waiting.

use super::arguments::{null_argument, slice, slice_mut};
use super::prelude::*;
use crate::base::shape::shape_from;
use crate::base::thread_state;
use crate::cpu::copy::move_bytes;
use crate::runtime::autograd::Tracked;
use crate::runtime::dlpack;

pub unsafe fn array<'a>(handle: NDArrayHandle, name: &str) -> Result<&'a Array> {
    object::<NDArray>(handle, name)?.array().map_err(|error| error.within(name))
}

pub unsafe fn tracked_list(
    handles: *mut NDArrayHandle,
    len: impl TryInto<usize> + Copy + std::fmt::Display,
    name: &str,
) -> Result<Vec<Tracked>> {
    let tracked =
        |&handle| object::<NDArray>(handle, name)?.tracked().map_err(|error| error.within(name));
    slice(handles, len, name)?.iter().map(tracked).collect()
}

unsafe fn give_view(
    handle: NDArrayHandle,
    rows: Option<(i64, i64)>,
    reshape: impl FnOnce(&Array) -> Result<Array>,
    out: *mut NDArrayHandle,
) -> Result<()> {
    outputs!(out);
    *out = new_handle(object::<NDArray>(handle, "handle")?.view(rows, reshape)?);
    Ok(())
}

pub fn array_handle(array: Array) -> NDArrayHandle {
    new_handle(NDArray::from(array))
}

unsafe fn give(out: *mut NDArrayHandle, make: impl FnOnce() -> Result<Array>) -> Result<()> {
    outputs!(out);
    *out = array_handle(make()?);
    Ok(())
}

pub unsafe fn copy_in(target: &Array, data: *const c_void, size: usize) -> Result<()> {
    let source = slice(data.cast::<u8>(), target.checked_byte_len(size)?, "data")?;
    let (bytes, source) = (source, source.as_ptr());
    target.write(|_| {
        if target.tensor().is_on_gpu() {
            return target.tensor().upload(bytes);
        }
        // The caller's memory may be the array's own, from `MXNDArrayGetData`.
        target.tensor().with_bytes_mut(|bytes| move_bytes(bytes.as_mut_ptr(), source, bytes.len()));
        Ok(())
    })
}

pub unsafe fn copy_out(source: &Array, data: *mut c_void, size: usize) -> Result<()> {
    let target = slice_mut(data.cast::<u8>(), source.checked_byte_len(size)?, "data")?.as_mut_ptr();
    source.read(|tensor| {
        if tensor.is_on_gpu() {
            return tensor.download(slice_mut(target, tensor.byte_len(), "data")?);
        }
        move_bytes(target, tensor.bytes().as_ptr(), tensor.byte_len());
        Ok(())
    })
}

pub fn widen<T: Copy + Into<i64>>(values: &[T]) -> Vec<i64> {
    values.iter().map(|&value| value.into()).collect()
}

fn create(dims: &[i64], dev_type: c_int, dev_id: c_int, dtype: c_int) -> Result<Array> {
    Array::empty(
        &shape_from(dims)?,
        DType::from_code(dtype)?,
        Context::from_codes(dev_type, dev_id)?,
    )
}

/// Makes a placeholder, which becomes an array when it is passed as an operator's output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateNone(out: *mut NDArrayHandle) -> c_int {
    guard("MXNDArrayCreateNone", || {
        outputs!(out);
        *out = new_handle(NDArray::default());
        Ok(())
    })
}

/// Makes a float32 array of unspecified content.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreate(
    shape: *const u32,
    ndim: u32,
    dev_type: c_int,
    dev_id: c_int,
    _delay_alloc: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayCreate", || {
        give(out, || create(&widen(list!(shape, ndim)), dev_type, dev_id, DType::F32.code()))
    })
}

/// Makes an array of unspecified content.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateEx(
    shape: *const u32,
    ndim: u32,
    dev_type: c_int,
    dev_id: c_int,
    _delay_alloc: c_int,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayCreateEx", || {
        give(out, || create(&widen(list!(shape, ndim)), dev_type, dev_id, dtype))
    })
}

/// `MXNDArrayCreateEx` with 64-bit extents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateEx64(
    shape: *const i64,
    ndim: c_int,
    dev_type: c_int,
    dev_id: c_int,
    _delay_alloc: c_int,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayCreateEx64", || {
        give(out, || create(list!(shape, ndim), dev_type, dev_id, dtype))
    })
}

/// Gives another handle to the same array and gradient.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXShallowCopyNDArray(
    src: NDArrayHandle,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXShallowCopyNDArray", || {
        outputs!(out);
        *out = new_handle(object::<NDArray>(src, "src")?.clone());
        Ok(())
    })
}

/// Frees the handle. Pending work keeps the memory for as long as it needs it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayFree(handle: NDArrayHandle) -> c_int {
    freeing_guard("MXNDArrayFree", || free::<NDArray>(handle))
}

/// Waits for pending reads and writes, then copies `size` elements in. That must be all of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySyncCopyFromCPU(
    handle: NDArrayHandle,
    data: *const c_void,
    size: usize,
) -> c_int {
    guard("MXNDArraySyncCopyFromCPU", || copy_in(array(handle, "handle")?, data, size))
}

/// Waits for pending writes, then copies `size` elements out. That must be all of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySyncCopyToCPU(
    handle: NDArrayHandle,
    data: *mut c_void,
    size: usize,
) -> c_int {
    guard("MXNDArraySyncCopyToCPU", || copy_out(array(handle, "handle")?, data, size))
}

/// Waits for pending writes, and reports the array's deferred error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayWaitToRead(handle: NDArrayHandle) -> c_int {
    guard("MXNDArrayWaitToRead", || {
        object::<NDArray>(handle, "handle")?.get().map_or(Ok(()), Array::wait_to_read)
    })
}

/// Waits for pending reads and writes, and reports the array's deferred error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayWaitToWrite(handle: NDArrayHandle) -> c_int {
    guard("MXNDArrayWaitToWrite", || {
        object::<NDArray>(handle, "handle")?.get().map_or(Ok(()), Array::wait_to_write)
    })
}

/// Waits for all work queued so far. Reports the oldest deferred error that no call has reported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayWaitAll() -> c_int {
    guard("MXNDArrayWaitAll", crate::runtime::wait_all)
}

/// Gives a view of some rows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySlice(
    handle: NDArrayHandle,
    slice_begin: u32,
    slice_end: u32,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArraySlice", || {
        give_view(
            handle,
            Some((slice_begin.into(), slice_end.into())),
            |rows| Ok(rows.clone()),
            out,
        )
    })
}

/// `MXNDArraySlice` with 64-bit bounds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySlice64(
    handle: NDArrayHandle,
    slice_begin: i64,
    slice_end: i64,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArraySlice64", || {
        give_view(handle, Some((slice_begin, slice_end)), |rows| Ok(rows.clone()), out)
    })
}

/// Gives a view of one row.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayAt(
    handle: NDArrayHandle,
    idx: u32,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayAt", || {
        give_view(handle, Some((idx.into(), i64::from(idx) + 1)), Array::only_row, out)
    })
}

/// `MXNDArrayAt` with a 64-bit index.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayAt64(
    handle: NDArrayHandle,
    idx: i64,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayAt64", || {
        give_view(handle, Some((idx, idx.saturating_add(1))), Array::only_row, out)
    })
}

/// Gives a view of another shape. An extent of 0 is kept, and one of -1 is inferred.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayReshape(
    handle: NDArrayHandle,
    ndim: c_int,
    dims: *mut c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayReshape", || {
        give_view(handle, None, |all| all.reshape_by_codes(&widen(list!(dims, ndim)), false), out)
    })
}

/// Gives a view of another shape, by the codes of the `reshape` operator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayReshape64(
    handle: NDArrayHandle,
    ndim: c_int,
    dims: *mut dim_t,
    reverse: CBool,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayReshape64", || {
        give_view(handle, None, |all| all.reshape_by_codes(list!(dims, ndim), reverse != 0), out)
    })
}

/// Gives 0 for a dense array and -1 for a placeholder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetStorageType(
    handle: NDArrayHandle,
    out_storage_type: *mut c_int,
) -> c_int {
    guard("MXNDArrayGetStorageType", || {
        outputs!(out_storage_type);
        *out_storage_type =
            object::<NDArray>(handle, "handle")?.get().map_or(-1, |array| array.storage().code());
        Ok(())
    })
}

/// The extents as `T`, and the rank, which a placeholder lacks.
unsafe fn shape_of<T: TryFrom<usize> + 'static>(
    handle: NDArrayHandle,
    out_pdata: *mut *const T,
) -> Result<Option<usize>> {
    outputs!(out_pdata);
    let shape = object::<NDArray>(handle, "handle")?.get().map(Array::shape);
    let extents = shape.unwrap_or_default().iter().map(|&extent| T::try_from(extent).ok());
    let extents = extents.collect::<Option<Vec<T>>>();
    *out_pdata = keep_list(
        "shape",
        extents.ok_or_else(|| error!("an extent is too large: use MXNDArrayGetShapeEx64"))?,
    );
    Ok(shape.map(<[usize]>::len))
}

unsafe fn signed_shape_of<T: TryFrom<usize> + 'static>(
    handle: NDArrayHandle,
    out_dim: *mut c_int,
    out_pdata: *mut *const T,
) -> Result<()> {
    outputs!(out_dim);
    let unknown = if thread_state::is_numpy_shape() { -1 } else { 0 };
    *out_dim = shape_of(handle, out_pdata)?.map_or(unknown, |rank| rank as c_int);
    Ok(())
}

/// Gives the shape.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetShape(
    handle: NDArrayHandle,
    out_dim: *mut u32,
    out_pdata: *mut *const u32,
) -> c_int {
    guard("MXNDArrayGetShape", || {
        outputs!(out_dim);
        *out_dim = shape_of(handle, out_pdata)?.unwrap_or(0) as u32;
        Ok(())
    })
}

/// Gives the shape. A placeholder has rank 0, or -1 in NumPy-shape mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetShapeEx(
    handle: NDArrayHandle,
    out_dim: *mut c_int,
    out_pdata: *mut *const c_int,
) -> c_int {
    guard("MXNDArrayGetShapeEx", || signed_shape_of(handle, out_dim, out_pdata))
}

/// `MXNDArrayGetShapeEx` with 64-bit extents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetShapeEx64(
    handle: NDArrayHandle,
    out_dim: *mut c_int,
    out_pdata: *mut *const i64,
) -> c_int {
    guard("MXNDArrayGetShapeEx64", || signed_shape_of(handle, out_dim, out_pdata))
}

/// Gives the address of the values, with no wait. Writes through it cannot be seen, so weights are
/// then packed anew on every use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetData(
    handle: NDArrayHandle,
    out_pdata: *mut *mut c_void,
) -> c_int {
    guard("MXNDArrayGetData", || {
        outputs!(out_pdata);
        let array =
            object::<NDArray>(handle, "handle")?.get().map(|array| array.part(None)).transpose()?;
        *out_pdata = array.map_or(std::ptr::null_mut(), |array| array.tensor().expose().cast());
        Ok(())
    })
}

/// Gives the dtype's code, or -1 for a placeholder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetDType(handle: NDArrayHandle, out_dtype: *mut c_int) -> c_int {
    guard("MXNDArrayGetDType", || {
        outputs!(out_dtype);
        *out_dtype =
            object::<NDArray>(handle, "handle")?.get().map_or(-1, |array| array.dtype().code());
        Ok(())
    })
}

/// Gives the device, or zeros for a placeholder.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetContext(
    handle: NDArrayHandle,
    out_dev_type: *mut c_int,
    out_dev_id: *mut c_int,
) -> c_int {
    guard("MXNDArrayGetContext", || {
        outputs!(out_dev_type, out_dev_id);
        let context = object::<NDArray>(handle, "handle")?.get().map(Array::context);
        (*out_dev_type, *out_dev_id) =
            context.map_or((0, 0), |context| (context.kind as c_int, context.id));
        Ok(())
    })
}

/// Shares the array as a DLPack tensor, with no wait.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayToDLPack(
    handle: NDArrayHandle,
    out_dlpack: *mut DLManagedTensorHandle,
) -> c_int {
    guard("MXNDArrayToDLPack", || {
        outputs!(out_dlpack);
        let array = array(handle, "handle")?;
        array.dense_tensor()?;
        *out_dlpack = dlpack::export(array).cast();
        Ok(())
    })
}

unsafe fn from_dlpack(
    dlpack: DLManagedTensorHandle,
    is_transient: CBool,
    out_handle: *mut NDArrayHandle,
) -> Result<()> {
    if dlpack.is_null() {
        return Err(null_argument("dlpack"));
    }
    give(out_handle, || dlpack::import(dlpack.cast(), is_transient != 0))
}

/// Takes over a contiguous DLPack tensor. Its deleter runs at the end of a later call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayFromDLPack(
    dlpack: DLManagedTensorHandle,
    out_handle: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayFromDLPack", || from_dlpack(dlpack, 0, out_handle))
}

/// `MXNDArrayFromDLPack`. If `transient_handle` is set, the struct need not outlive this call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayFromDLPackEx(
    dlpack: DLManagedTensorHandle,
    transient_handle: CBool,
    out_handle: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayFromDLPackEx", || from_dlpack(dlpack, transient_handle, out_handle))
}

/// Deletes a DLPack tensor that nobody took over. Null is accepted.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCallDLPackDeleter(dlpack: DLManagedTensorHandle) -> c_int {
    freeing_guard("MXNDArrayCallDLPackDeleter", || {
        if !dlpack.is_null() {
            dlpack::call_deleter(dlpack.cast());
        }
        Ok(())
    })
}
