//! The types of the headers, under the original's names.

#![allow(dead_code, clippy::enum_variant_names)] // Some exist only for the programs that include the headers.

use std::ffi::{c_char, c_int, c_uint, c_void};

/// A `bool` passed by value. Python passes a C int, so any value of the byte must be safe.
pub type CBool = u8;

pub type mx_uint = u32;
pub type mx_float = f32;
pub type dim_t = i64;
pub type nn_uint = c_uint;

pub type NDArrayHandle = *mut c_void;
pub type AtomicSymbolCreator = *mut c_void;
pub type CachedOpHandle = *mut c_void;
pub type SymbolHandle = *mut c_void;
pub type AtomicSymbolHandle = *mut c_void;
pub type ExecutorHandle = *mut c_void;
pub type DataIterCreator = *mut c_void;
pub type DataIterHandle = *mut c_void;
pub type KVStoreHandle = *mut c_void;
pub type RecordIOHandle = *mut c_void;
pub type RtcHandle = *mut c_void;
pub type CudaModuleHandle = *mut c_void;
pub type CudaKernelHandle = *mut c_void;
pub type ProfileHandle = *mut c_void;
pub type DLManagedTensorHandle = *mut c_void;
pub type EngineVarHandle = *mut c_void;
pub type PredictorHandle = *mut c_void;
pub type NDListHandle = *mut c_void;
pub type OpHandle = *mut c_void;
pub type GraphHandle = *mut c_void;
pub type MXNetFunctionHandle = *mut c_void;
pub type MXNetObjectHandle = *mut c_void;
pub type FunctionHandle = *const c_void;
pub type ContextHandle = *const c_void;
pub type EngineFnPropertyHandle = *const c_void;

pub type EngineAsyncFunc = Option<unsafe extern "C" fn(*mut c_void, *mut c_void, *mut c_void)>;
pub type EngineSyncFunc = Option<unsafe extern "C" fn(*mut c_void, *mut c_void)>;
pub type EngineFuncParamDeleter = Option<unsafe extern "C" fn(*mut c_void)>;
pub type ExecutorMonitorCallback =
    Option<unsafe extern "C" fn(*const c_char, NDArrayHandle, *mut c_void)>;
pub type PredMonitorCallback =
    Option<unsafe extern "C" fn(*const c_char, NDArrayHandle, *mut c_void)>;
pub type CachedOpMonitorCallback =
    Option<unsafe extern "C" fn(*const c_char, *const c_char, NDArrayHandle)>;
pub type MXGenericCallback = Option<unsafe extern "C" fn() -> c_int>;
pub type CustomOpFBFunc = Option<
    unsafe extern "C" fn(
        c_int,
        *mut *mut c_void,
        *mut c_int,
        *const c_int,
        c_int,
        *mut c_void,
    ) -> c_int,
>;
pub type CustomOpDelFunc = Option<unsafe extern "C" fn(*mut c_void) -> c_int>;
pub type CustomOpListFunc =
    Option<unsafe extern "C" fn(*mut *mut *mut c_char, *mut c_void) -> c_int>;
pub type CustomOpInferShapeFunc =
    Option<unsafe extern "C" fn(c_int, *mut c_int, *mut *mut c_int, *mut c_void) -> c_int>;
pub type CustomOpInferStorageTypeFunc =
    Option<unsafe extern "C" fn(c_int, *mut c_int, *mut c_void) -> c_int>;
pub type CustomOpBackwardInferStorageTypeFunc =
    Option<unsafe extern "C" fn(c_int, *mut c_int, *mut c_int, *mut c_void) -> c_int>;
pub type CustomOpInferTypeFunc =
    Option<unsafe extern "C" fn(c_int, *mut c_int, *mut c_void) -> c_int>;
pub type CustomOpBwdDepFunc = Option<
    unsafe extern "C" fn(
        *const c_int,
        *const c_int,
        *const c_int,
        *mut c_int,
        *mut *mut c_int,
        *mut c_void,
    ) -> c_int,
>;
pub type CustomOpCreateFunc = Option<
    unsafe extern "C" fn(
        *const c_char,
        c_int,
        *mut *mut c_uint,
        *const c_int,
        *const c_int,
        *mut MXCallbackList,
        *mut c_void,
    ) -> c_int,
>;
pub type CustomOpPropCreator = Option<
    unsafe extern "C" fn(
        *const c_char,
        c_int,
        *mut *const c_char,
        *mut *const c_char,
        *mut MXCallbackList,
    ) -> c_int,
>;
pub type CustomFunctionBwdFunc = Option<
    unsafe extern "C" fn(c_int, c_int, *mut *mut c_void, *const c_int, c_int, *mut c_void) -> c_int,
>;
pub type CustomFunctionDelFunc = Option<unsafe extern "C" fn(*mut c_void) -> c_int>;

// In C these three are function types, not pointers, so `build.rs` declares them.
pub type MXKVStoreUpdater =
    Option<unsafe extern "C" fn(c_int, NDArrayHandle, NDArrayHandle, *mut c_void)>;
pub type MXKVStoreStrUpdater =
    Option<unsafe extern "C" fn(*const c_char, NDArrayHandle, NDArrayHandle, *mut c_void)>;
pub type MXKVStoreServerController =
    Option<unsafe extern "C" fn(c_int, *const c_char, *mut c_void)>;

#[repr(C)]
pub struct MXCallbackList {
    pub num_callbacks: c_int,
    pub callbacks: *mut MXGenericCallback,
    pub contexts: *mut *mut c_void,
}

#[repr(C)]
pub struct LibFeature {
    pub name: *const c_char,
    pub enabled: bool,
}

#[repr(C)]
pub union MXNetValue {
    pub v_int64: i64,
    pub v_float64: f64,
    pub v_handle: *mut c_void,
    pub v_str: *const c_char,
}

/// Positions in an `MXCallbackList`.
#[repr(C)]
pub enum CustomOpCallbacks {
    kCustomOpDelete,
    kCustomOpForward,
    kCustomOpBackward,
}

/// Positions in an `MXCallbackList`.
#[repr(C)]
pub enum CustomOpPropCallbacks {
    kCustomOpPropDelete,
    kCustomOpPropListArguments,
    kCustomOpPropListOutputs,
    kCustomOpPropListAuxiliaryStates,
    kCustomOpPropInferShape,
    kCustomOpPropDeclareBackwardDependency,
    kCustomOpPropCreateOperator,
    kCustomOpPropInferType,
    kCustomOpPropInferStorageType,
    kCustomOpPropBackwardInferStorageType,
}

/// Positions in an `MXCallbackList`.
#[repr(C)]
pub enum CustomFunctionCallbacks {
    kCustomFunctionBackward,
    kCustomFunctionDelete,
}
