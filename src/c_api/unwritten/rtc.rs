//! Run-time CUDA compilation: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCreate(
    _name: *mut c_char,
    _num_input: u32,
    _num_output: u32,
    _input_names: *mut *mut c_char,
    _output_names: *mut *mut c_char,
    _inputs: *mut NDArrayHandle,
    _outputs: *mut NDArrayHandle,
    _kernel: *mut c_char,
    _out: *mut RtcHandle,
) -> c_int {
    unwritten("MXRtcCreate")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaKernelCall(
    _handle: CudaKernelHandle,
    _dev_id: c_int,
    _args: *mut *mut c_void,
    _grid_dim_x: u32,
    _grid_dim_y: u32,
    _grid_dim_z: u32,
    _block_dim_x: u32,
    _block_dim_y: u32,
    _block_dim_z: u32,
    _shared_mem: u32,
) -> c_int {
    unwritten("MXRtcCudaKernelCall")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaKernelCreate(
    _handle: CudaModuleHandle,
    _name: *const c_char,
    _num_args: c_int,
    _is_ndarray: *mut c_int,
    _is_const: *mut c_int,
    _arg_types: *mut c_int,
    _out: *mut CudaKernelHandle,
) -> c_int {
    unwritten("MXRtcCudaKernelCreate")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaKernelFree(_handle: CudaKernelHandle) -> c_int {
    unwritten("MXRtcCudaKernelFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaModuleCreate(
    _source: *const c_char,
    _num_options: c_int,
    _options: *mut *const c_char,
    _num_exports: c_int,
    _exports: *mut *const c_char,
    _out: *mut CudaModuleHandle,
) -> c_int {
    unwritten("MXRtcCudaModuleCreate")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaModuleFree(_handle: CudaModuleHandle) -> c_int {
    unwritten("MXRtcCudaModuleFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcFree(_handle: RtcHandle) -> c_int {
    unwritten("MXRtcFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcPush(
    _handle: RtcHandle,
    _num_input: u32,
    _num_output: u32,
    _inputs: *mut NDArrayHandle,
    _outputs: *mut NDArrayHandle,
    _grid_dim_x: u32,
    _grid_dim_y: u32,
    _grid_dim_z: u32,
    _block_dim_x: u32,
    _block_dim_y: u32,
    _block_dim_z: u32,
) -> c_int {
    unwritten("MXRtcPush")
}
