//! Legacy functions, plug-ins and direct use of the engine: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushAsync(
    _async_func: EngineAsyncFunc,
    _func_param: *mut c_void,
    _deleter: EngineFuncParamDeleter,
    _ctx_handle: ContextHandle,
    _const_vars_handle: EngineVarHandle,
    _num_const_vars: c_int,
    _mutable_vars_handle: EngineVarHandle,
    _num_mutable_vars: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
    _wait: CBool,
) -> c_int {
    unwritten("MXEnginePushAsync")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushAsyncND(
    _async_func: EngineAsyncFunc,
    _func_param: *mut c_void,
    _deleter: EngineFuncParamDeleter,
    _ctx_handle: ContextHandle,
    _const_nds_handle: *mut NDArrayHandle,
    _num_const_nds: c_int,
    _mutable_nds_handle: *mut NDArrayHandle,
    _num_mutable_nds: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
    _wait: CBool,
) -> c_int {
    unwritten("MXEnginePushAsyncND")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushSync(
    _sync_func: EngineSyncFunc,
    _func_param: *mut c_void,
    _deleter: EngineFuncParamDeleter,
    _ctx_handle: ContextHandle,
    _const_vars_handle: EngineVarHandle,
    _num_const_vars: c_int,
    _mutable_vars_handle: EngineVarHandle,
    _num_mutable_vars: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
) -> c_int {
    unwritten("MXEnginePushSync")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXEnginePushSyncND(
    _sync_func: EngineSyncFunc,
    _func_param: *mut c_void,
    _deleter: EngineFuncParamDeleter,
    _ctx_handle: ContextHandle,
    _const_nds_handle: *mut NDArrayHandle,
    _num_const_nds: c_int,
    _mutable_nds_handle: *mut NDArrayHandle,
    _num_mutable_nds: c_int,
    _prop_handle: EngineFnPropertyHandle,
    _priority: c_int,
    _opr_name: *const c_char,
) -> c_int {
    unwritten("MXEnginePushSyncND")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncDescribe(
    _fun: FunctionHandle,
    _num_use_vars: *mut u32,
    _num_scalars: *mut u32,
    _num_mutate_vars: *mut u32,
    _type_mask: *mut c_int,
) -> c_int {
    unwritten("MXFuncDescribe")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncGetInfo(
    _fun: FunctionHandle,
    _name: *mut *const c_char,
    _description: *mut *const c_char,
    _num_args: *mut u32,
    _arg_names: *mut *mut *const c_char,
    _arg_type_infos: *mut *mut *const c_char,
    _arg_descriptions: *mut *mut *const c_char,
    _return_type: *mut *const c_char,
) -> c_int {
    unwritten("MXFuncGetInfo")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncInvoke(
    _fun: FunctionHandle,
    _use_vars: *mut NDArrayHandle,
    _scalar_args: *mut f32,
    _mutate_vars: *mut NDArrayHandle,
) -> c_int {
    unwritten("MXFuncInvoke")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFuncInvokeEx(
    _fun: FunctionHandle,
    _use_vars: *mut NDArrayHandle,
    _scalar_args: *mut f32,
    _mutate_vars: *mut NDArrayHandle,
    _num_params: c_int,
    _param_keys: *mut *mut c_char,
    _param_vals: *mut *mut c_char,
) -> c_int {
    unwritten("MXFuncInvokeEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetFunction(_name: *const c_char, _out: *mut FunctionHandle) -> c_int {
    unwritten("MXGetFunction")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXLoadLib(_path: *const c_char, _verbose: c_uint) -> c_int {
    unwritten("MXLoadLib")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXTVMBridge(_register_function: *mut c_void) -> c_int {
    unwritten("MXTVMBridge")
}
