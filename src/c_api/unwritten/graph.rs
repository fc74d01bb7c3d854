//! Graph passes and control flow: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGenBackendSubgraph(
    _sym_handle: SymbolHandle,
    _backend: *const c_char,
    _ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    unwritten("MXGenBackendSubgraph")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXOptimizeForBackend(
    _sym_handle: SymbolHandle,
    _backend_name: *const c_char,
    _dev_type: c_int,
    _ret_sym_handle: *mut SymbolHandle,
    _args_len: u32,
    _in_args_handle: *mut NDArrayHandle,
    _aux_len: u32,
    _in_aux_handle: *mut NDArrayHandle,
    _num_options: u32,
    _keys: *mut *const c_char,
    _vals: *mut *const c_char,
    _num_input_shapes: u32,
    _input_shape_names: *mut *const c_char,
    _input_shape_data: *const i64,
    _input_shape_idx: *const u32,
    _num_input_dtypes: u32,
    _input_dtype_names: *mut *const c_char,
    _input_dtypes: *const c_int,
    _num_input_stypes: u32,
    _input_stype_names: *mut *const c_char,
    _input_stypes: *const c_int,
    _skip_infer: CBool,
    _new_args_cnt: *mut c_int,
    _new_args_handle: *mut *mut NDArrayHandle,
    _new_arg_names_handle: *mut *mut *mut c_char,
    _new_aux_cnt: *mut c_int,
    _new_aux_handle: *mut *mut NDArrayHandle,
    _new_aux_names_handle: *mut *mut *mut c_char,
) -> c_int {
    unwritten("MXOptimizeForBackend")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXQuantizeSymbol(
    _sym_handle: SymbolHandle,
    _ret_sym_handle: *mut SymbolHandle,
    _dev_type: *const c_int,
    _num_excluded_sym_names: u32,
    _excluded_sym_names: *mut *const c_char,
    _num_excluded_op_names: u32,
    _excluded_op_names: *mut *const c_char,
    _num_offline: u32,
    _offline_params: *mut *const c_char,
    _quantized_dtype: *const c_char,
    _calib_quantize: CBool,
    _quantize_mode: *const c_char,
    _quantize_granularity: *const c_char,
    _out_num_calib_names: *mut u32,
    _out_calib_names: *mut *mut *const c_char,
) -> c_int {
    unwritten("MXQuantizeSymbol")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXReducePrecisionSymbol(
    _sym_handle: SymbolHandle,
    _ret_sym_handle: *mut SymbolHandle,
    _num_args: u32,
    _arg_type_data: *const c_int,
    _num_ind_ptr: u32,
    _ind_ptr: *const c_int,
    _target_dtype: *const c_int,
    _cast_optional_params: c_int,
    _num_target_dtype_op_names: u32,
    _num_fp32_op_names: u32,
    _num_widest_dtype_op_names: u32,
    _num_conditional_fp32_op_names: u32,
    _num_excluded_symbols: u32,
    _num_model_params: u32,
    _target_dtype_op_names: *mut *const c_char,
    _fp32_op_names: *mut *const c_char,
    _widest_dtype_op_names: *mut *const c_char,
    _conditional_fp32_op_names: *mut *const c_char,
    _excluded_symbols: *mut *const c_char,
    _conditional_param_names: *mut *const c_char,
    _conditional_param_vals: *mut *const c_char,
    _model_param_names: *mut *const c_char,
    _arg_names: *mut *const c_char,
) -> c_int {
    unwritten("MXReducePrecisionSymbol")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetCalibTableToQuantizedSymbol(
    _qsym_handle: SymbolHandle,
    _num_layers: u32,
    _layer_names: *mut *const c_char,
    _low_quantiles: *const f32,
    _high_quantiles: *const f32,
    _ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSetCalibTableToQuantizedSymbol")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCutSubgraph(
    _sym: SymbolHandle,
    _inputs: *mut *mut SymbolHandle,
    _input_size: *mut c_int,
) -> c_int {
    unwritten("MXSymbolCutSubgraph")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGrad(
    _sym: SymbolHandle,
    _num_wrt: u32,
    _wrt: *mut *const c_char,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSymbolGrad")
}
