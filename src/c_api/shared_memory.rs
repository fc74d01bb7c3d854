//! Arrays that pass between processes as file descriptors.

use super::ndarray::{array, array_handle};
use super::prelude::*;
use crate::base::context::DeviceKind;
use crate::base::shape::shape_from;
use crate::tensor::Tensor;
use crate::tensor::shared_memory::SharedBlock;

const SHARED: Context = Context { kind: DeviceKind::CpuShared, id: 0 };

/// Waits for pending writes, then gives a descriptor that stays the array's: duplicate it to keep
/// it. An array that is not at the start of shared memory is copied there, and the descriptor of
/// that copy lasts until this thread's next call of this function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetSharedMemHandle(
    handle: NDArrayHandle,
    shared_pid: *mut c_int,
    shared_id: *mut c_int,
) -> c_int {
    guard("MXNDArrayGetSharedMemHandle", || {
        outputs!(shared_pid, shared_id);
        array(handle, "handle")?.dense_tensor()?;
        let (descriptor, copy) = array(handle, "handle")?.read(|tensor| {
            if let Some(descriptor) = tensor.share() {
                return Ok((descriptor, None));
            }
            let copy = Tensor::empty(tensor.shape(), tensor.dtype(), SHARED)?;
            copy.assign(tensor)?;
            Ok((copy.share().expect("a new shared tensor has a file"), Some(copy)))
        })?;
        keep("shared copy", copy);
        (*shared_pid, *shared_id) = (std::process::id() as c_int, descriptor);
        Ok(())
    })
}

unsafe fn adopt<T: Copy + Into<i64>>(
    descriptor: c_int,
    dims: &[T],
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> Result<()> {
    outputs!(out);
    let dims: Vec<i64> = dims.iter().map(|&extent| extent.into()).collect();
    let shape = shape_from(&dims)?;
    let open = |len| match (descriptor, len) {
        // The original has no file for an empty array.
        (-1, 0) => SharedBlock::new(0),
        _ => SharedBlock::adopt(descriptor, len)
            .map_err(|error| error.within(format_args!("shared_id {descriptor}"))),
    };
    *out =
        array_handle(Array::new(Tensor::in_shared_block(&shape, DType::from_code(dtype)?, open)?));
    Ok(())
}

/// Makes an array in the shared file `shared_id`, and takes that descriptor over if it succeeds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateFromSharedMem(
    _shared_pid: c_int,
    shared_id: c_int,
    shape: *const u32,
    ndim: u32,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayCreateFromSharedMem", || adopt(shared_id, list!(shape, ndim), dtype, out))
}

/// `MXNDArrayCreateFromSharedMem` with signed extents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayCreateFromSharedMemEx(
    _shared_pid: c_int,
    shared_id: c_int,
    shape: *const c_int,
    ndim: c_int,
    dtype: c_int,
    out: *mut NDArrayHandle,
) -> c_int {
    guard("MXNDArrayCreateFromSharedMemEx", || adopt(shared_id, list!(shape, ndim), dtype, out))
}
