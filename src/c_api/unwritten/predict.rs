//! The predictor: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDListCreate(
    _nd_file_bytes: *const c_char,
    _nd_file_size: c_int,
    _out: *mut NDListHandle,
    _out_length: *mut u32,
) -> c_int {
    unwritten("MXNDListCreate")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDListFree(_handle: NDListHandle) -> c_int {
    unwritten("MXNDListFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDListGet(
    _handle: NDListHandle,
    _index: u32,
    _out_key: *mut *const c_char,
    _out_data: *mut *const f32,
    _out_shape: *mut *const u32,
    _out_ndim: *mut u32,
) -> c_int {
    unwritten("MXNDListGet")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredCreate(
    _symbol_json_str: *const c_char,
    _param_bytes: *const c_void,
    _param_size: c_int,
    _dev_type: c_int,
    _dev_id: c_int,
    _num_input_nodes: u32,
    _input_keys: *mut *const c_char,
    _input_shape_indptr: *const u32,
    _input_shape_data: *const u32,
    _out: *mut PredictorHandle,
) -> c_int {
    unwritten("MXPredCreate")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredCreateEx(
    _symbol_json_str: *const c_char,
    _param_bytes: *const c_void,
    _param_size: c_int,
    _dev_type: c_int,
    _dev_id: c_int,
    _num_input_nodes: u32,
    _input_keys: *mut *const c_char,
    _input_shape_indptr: *const u32,
    _input_shape_data: *const u32,
    _num_provided_arg_dtypes: u32,
    _provided_arg_dtype_names: *mut *const c_char,
    _provided_arg_dtypes: *const c_int,
    _out: *mut PredictorHandle,
) -> c_int {
    unwritten("MXPredCreateEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredCreateMultiThread(
    _symbol_json_str: *const c_char,
    _param_bytes: *const c_void,
    _param_size: c_int,
    _dev_type: c_int,
    _dev_id: c_int,
    _num_input_nodes: u32,
    _input_keys: *mut *const c_char,
    _input_shape_indptr: *const u32,
    _input_shape_data: *const u32,
    _num_threads: c_int,
    _out: *mut PredictorHandle,
) -> c_int {
    unwritten("MXPredCreateMultiThread")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredCreatePartialOut(
    _symbol_json_str: *const c_char,
    _param_bytes: *const c_void,
    _param_size: c_int,
    _dev_type: c_int,
    _dev_id: c_int,
    _num_input_nodes: u32,
    _input_keys: *mut *const c_char,
    _input_shape_indptr: *const u32,
    _input_shape_data: *const u32,
    _num_output_nodes: u32,
    _output_keys: *mut *const c_char,
    _out: *mut PredictorHandle,
) -> c_int {
    unwritten("MXPredCreatePartialOut")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredForward(_handle: PredictorHandle) -> c_int {
    unwritten("MXPredForward")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredFree(_handle: PredictorHandle) -> c_int {
    unwritten("MXPredFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutput(
    _handle: PredictorHandle,
    _index: u32,
    _data: *mut f32,
    _size: u32,
) -> c_int {
    unwritten("MXPredGetOutput")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutputShape(
    _handle: PredictorHandle,
    _index: u32,
    _shape_data: *mut *mut u32,
    _shape_ndim: *mut u32,
) -> c_int {
    unwritten("MXPredGetOutputShape")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredGetOutputType(
    _handle: PredictorHandle,
    _out_index: u32,
    _out_dtype: *mut c_int,
) -> c_int {
    unwritten("MXPredGetOutputType")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredPartialForward(
    _handle: PredictorHandle,
    _step: c_int,
    _step_left: *mut c_int,
) -> c_int {
    unwritten("MXPredPartialForward")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredReshape(
    _num_input_nodes: u32,
    _input_keys: *mut *const c_char,
    _input_shape_indptr: *const u32,
    _input_shape_data: *const u32,
    _handle: PredictorHandle,
    _out: *mut PredictorHandle,
) -> c_int {
    unwritten("MXPredReshape")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredSetInput(
    _handle: PredictorHandle,
    _key: *const c_char,
    _data: *const f32,
    _size: u32,
) -> c_int {
    unwritten("MXPredSetInput")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXPredSetMonitorCallback(
    _handle: PredictorHandle,
    _callback: PredMonitorCallback,
    _callback_handle: *mut c_void,
    _monitor_all: CBool,
) -> c_int {
    unwritten("MXPredSetMonitorCallback")
}
