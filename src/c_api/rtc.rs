//! CUDA kernels that a program compiles at run time.

use super::prelude::*;
use crate::runtime::user_kernel::{Argument, Parameter, UserKernel};
use crate::tensor::gpu::UserModule;
use std::sync::Arc;

/// Compiles CUDA source. `exports` names the kernels that are not `extern "C"`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaModuleCreate(
    source: *const c_char,
    num_options: c_int,
    options: *mut *const c_char,
    num_exports: c_int,
    exports: *mut *const c_char,
    out: *mut CudaModuleHandle,
) -> c_int {
    guard("MXRtcCudaModuleCreate", || {
        outputs!(out);
        let [options, exports] = [texts!(options, num_options), texts!(exports, num_exports)]
            .map(|texts| texts.into_iter().map(String::from).collect());
        *out = new_handle(Arc::new(UserModule::new(text!(source).into(), options, exports)?));
        Ok(())
    })
}

/// Frees the handle. The module's kernels stay usable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaModuleFree(handle: CudaModuleHandle) -> c_int {
    freeing_guard("MXRtcCudaModuleFree", || free::<Arc<UserModule>>(handle))
}

/// Finds a kernel. The three lists describe its parameters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaKernelCreate(
    handle: CudaModuleHandle,
    name: *const c_char,
    num_args: c_int,
    is_ndarray: *mut c_int,
    is_const: *mut c_int,
    arg_types: *mut c_int,
    out: *mut CudaKernelHandle,
) -> c_int {
    guard("MXRtcCudaKernelCreate", || {
        outputs!(out);
        let flags = list!(is_ndarray, num_args).iter().zip(list!(is_const, num_args));
        let parameters =
            flags.zip(list!(arg_types, num_args)).map(|((&is_array, &is_const), &code)| {
                Ok(Parameter {
                    dtype: DType::from_code(code)?,
                    is_array: is_array != 0,
                    is_const: is_const != 0,
                })
            });
        let module = object::<Arc<UserModule>>(handle, "handle")?.clone();
        *out =
            new_handle(UserKernel::new(module, text!(name), parameters.collect::<Result<_>>()?)?);
        Ok(())
    })
}

/// Frees the handle. Launches that are pending still run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaKernelFree(handle: CudaKernelHandle) -> c_int {
    freeing_guard("MXRtcCudaKernelFree", || free::<UserKernel>(handle))
}

/// Queues a launch. Each of `args` is an array's handle, or points at a number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcCudaKernelCall(
    handle: CudaKernelHandle,
    dev_id: c_int,
    args: *mut *mut c_void,
    grid_dim_x: u32,
    grid_dim_y: u32,
    grid_dim_z: u32,
    block_dim_x: u32,
    block_dim_y: u32,
    block_dim_z: u32,
    shared_mem: u32,
) -> c_int {
    guard("MXRtcCudaKernelCall", || {
        let kernel = object::<UserKernel>(handle, "handle")?;
        let argument = |(parameter, &pointer): (&Parameter, &*mut c_void)| {
            if parameter.is_array {
                return Ok(Argument::Array(object::<NDArray>(pointer, "args")?.array()?.clone()));
            }
            let (size, mut bits) = (parameter.dtype.size(), [0; 8]);
            bits[..size].copy_from_slice(super::arguments::slice(pointer.cast(), size, "args")?);
            Ok(Argument::Number(u64::from_le_bytes(bits)))
        };
        let arguments =
            kernel.parameters.iter().zip(list!(args, kernel.parameters.len())).map(argument);
        let geometry = (
            [grid_dim_x, grid_dim_y, grid_dim_z],
            [block_dim_x, block_dim_y, block_dim_z],
            shared_mem,
        );
        kernel.launch(Context::gpu(dev_id), geometry, arguments.collect::<Result<_>>()?)
    })
}

fn replaced(name: &'static str) -> c_int {
    guard(name, || {
        bail!(
            "the old RTC calls are gone: use MXRtcCudaModuleCreate and the other MXRtcCuda* calls"
        )
    })
}

/// Fails, as in the original: the `MXRtcCuda*` calls replace it.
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
    replaced("MXRtcCreate")
}

/// Fails, as in the original: the `MXRtcCuda*` calls replace it.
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
    replaced("MXRtcPush")
}

/// Fails, as in the original: the `MXRtcCuda*` calls replace it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRtcFree(_handle: RtcHandle) -> c_int {
    replaced("MXRtcFree")
}
