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
pub unsafe extern "C" fn MXLoadLib(_path: *const c_char, _verbose: c_uint) -> c_int {
    unwritten("MXLoadLib")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXTVMBridge(_register_function: *mut c_void) -> c_int {
    unwritten("MXTVMBridge")
}
