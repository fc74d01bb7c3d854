//! Graph passes and control flow: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGenAtomicSymbolFromSymbol(
    _sym_handle: SymbolHandle,
    _ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    unwritten("MXGenAtomicSymbolFromSymbol")
}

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
pub unsafe extern "C" fn MXShallowCopySymbol(_src: SymbolHandle, _out: *mut SymbolHandle) -> c_int {
    unwritten("MXShallowCopySymbol")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCompose(
    _sym: SymbolHandle,
    _name: *const c_char,
    _num_args: u32,
    _keys: *mut *const c_char,
    _args: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSymbolCompose")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCopy(_symbol: SymbolHandle, _out: *mut SymbolHandle) -> c_int {
    unwritten("MXSymbolCopy")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateAtomicSymbol(
    _creator: AtomicSymbolCreator,
    _num_param: u32,
    _keys: *mut *const c_char,
    _vals: *mut *const c_char,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSymbolCreateAtomicSymbol")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateFromFile(
    _fname: *const c_char,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSymbolCreateFromFile")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateFromJSON(
    _json: *const c_char,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSymbolCreateFromJSON")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateGroup(
    _num_symbols: u32,
    _symbols: *mut SymbolHandle,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSymbolCreateGroup")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateVariable(
    _name: *const c_char,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSymbolCreateVariable")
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
pub unsafe extern "C" fn MXSymbolFree(_symbol: SymbolHandle) -> c_int {
    unwritten("MXSymbolFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetAttr(
    _symbol: SymbolHandle,
    _key: *const c_char,
    _out: *mut *const c_char,
    _success: *mut c_int,
) -> c_int {
    unwritten("MXSymbolGetAttr")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetChildren(
    _symbol: SymbolHandle,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSymbolGetChildren")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetInputSymbols(
    _sym: SymbolHandle,
    _inputs: *mut *mut SymbolHandle,
    _input_size: *mut c_int,
) -> c_int {
    unwritten("MXSymbolGetInputSymbols")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetInternals(
    _symbol: SymbolHandle,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSymbolGetInternals")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetName(
    _symbol: SymbolHandle,
    _out: *mut *const c_char,
    _success: *mut c_int,
) -> c_int {
    unwritten("MXSymbolGetName")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetNumOutputs(
    _symbol: SymbolHandle,
    _output_count: *mut u32,
) -> c_int {
    unwritten("MXSymbolGetNumOutputs")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetOutput(
    _symbol: SymbolHandle,
    _index: u32,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSymbolGetOutput")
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

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShape(
    _sym: SymbolHandle,
    _num_args: u32,
    _keys: *mut *const c_char,
    _arg_ind_ptr: *const u32,
    _arg_shape_data: *const u32,
    _in_shape_size: *mut u32,
    _in_shape_ndim: *mut *const u32,
    _in_shape_data: *mut *mut *const u32,
    _out_shape_size: *mut u32,
    _out_shape_ndim: *mut *const u32,
    _out_shape_data: *mut *mut *const u32,
    _aux_shape_size: *mut u32,
    _aux_shape_ndim: *mut *const u32,
    _aux_shape_data: *mut *mut *const u32,
    _complete: *mut c_int,
) -> c_int {
    unwritten("MXSymbolInferShape")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapeEx(
    _sym: SymbolHandle,
    _num_args: u32,
    _keys: *mut *const c_char,
    _arg_ind_ptr: *const u32,
    _arg_shape_data: *const c_int,
    _in_shape_size: *mut u32,
    _in_shape_ndim: *mut *const c_int,
    _in_shape_data: *mut *mut *const c_int,
    _out_shape_size: *mut u32,
    _out_shape_ndim: *mut *const c_int,
    _out_shape_data: *mut *mut *const c_int,
    _aux_shape_size: *mut u32,
    _aux_shape_ndim: *mut *const c_int,
    _aux_shape_data: *mut *mut *const c_int,
    _complete: *mut c_int,
) -> c_int {
    unwritten("MXSymbolInferShapeEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapeEx64(
    _sym: SymbolHandle,
    _num_args: u32,
    _keys: *mut *const c_char,
    _arg_ind_ptr: *const i64,
    _arg_shape_data: *const i64,
    _in_shape_size: *mut usize,
    _in_shape_ndim: *mut *const c_int,
    _in_shape_data: *mut *mut *const i64,
    _out_shape_size: *mut usize,
    _out_shape_ndim: *mut *const c_int,
    _out_shape_data: *mut *mut *const i64,
    _aux_shape_size: *mut usize,
    _aux_shape_ndim: *mut *const c_int,
    _aux_shape_data: *mut *mut *const i64,
    _complete: *mut c_int,
) -> c_int {
    unwritten("MXSymbolInferShapeEx64")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapePartial(
    _sym: SymbolHandle,
    _num_args: u32,
    _keys: *mut *const c_char,
    _arg_ind_ptr: *const u32,
    _arg_shape_data: *const u32,
    _in_shape_size: *mut u32,
    _in_shape_ndim: *mut *const u32,
    _in_shape_data: *mut *mut *const u32,
    _out_shape_size: *mut u32,
    _out_shape_ndim: *mut *const u32,
    _out_shape_data: *mut *mut *const u32,
    _aux_shape_size: *mut u32,
    _aux_shape_ndim: *mut *const u32,
    _aux_shape_data: *mut *mut *const u32,
    _complete: *mut c_int,
) -> c_int {
    unwritten("MXSymbolInferShapePartial")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapePartialEx(
    _sym: SymbolHandle,
    _num_args: u32,
    _keys: *mut *const c_char,
    _arg_ind_ptr: *const u32,
    _arg_shape_data: *const c_int,
    _in_shape_size: *mut u32,
    _in_shape_ndim: *mut *const c_int,
    _in_shape_data: *mut *mut *const c_int,
    _out_shape_size: *mut u32,
    _out_shape_ndim: *mut *const c_int,
    _out_shape_data: *mut *mut *const c_int,
    _aux_shape_size: *mut u32,
    _aux_shape_ndim: *mut *const c_int,
    _aux_shape_data: *mut *mut *const c_int,
    _complete: *mut c_int,
) -> c_int {
    unwritten("MXSymbolInferShapePartialEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferShapePartialEx64(
    _sym: SymbolHandle,
    _num_args: u32,
    _keys: *mut *const c_char,
    _arg_ind_ptr: *const i64,
    _arg_shape_data: *const i64,
    _in_shape_size: *mut usize,
    _in_shape_ndim: *mut *const c_int,
    _in_shape_data: *mut *mut *const i64,
    _out_shape_size: *mut usize,
    _out_shape_ndim: *mut *const c_int,
    _out_shape_data: *mut *mut *const i64,
    _aux_shape_size: *mut usize,
    _aux_shape_ndim: *mut *const c_int,
    _aux_shape_data: *mut *mut *const i64,
    _complete: *mut c_int,
) -> c_int {
    unwritten("MXSymbolInferShapePartialEx64")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferType(
    _sym: SymbolHandle,
    _num_args: u32,
    _keys: *mut *const c_char,
    _arg_type_data: *const c_int,
    _in_type_size: *mut u32,
    _in_type_data: *mut *const c_int,
    _out_type_size: *mut u32,
    _out_type_data: *mut *const c_int,
    _aux_type_size: *mut u32,
    _aux_type_data: *mut *const c_int,
    _complete: *mut c_int,
) -> c_int {
    unwritten("MXSymbolInferType")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolInferTypePartial(
    _sym: SymbolHandle,
    _num_args: u32,
    _keys: *mut *const c_char,
    _arg_type_data: *const c_int,
    _in_type_size: *mut u32,
    _in_type_data: *mut *const c_int,
    _out_type_size: *mut u32,
    _out_type_data: *mut *const c_int,
    _aux_type_size: *mut u32,
    _aux_type_data: *mut *const c_int,
    _complete: *mut c_int,
) -> c_int {
    unwritten("MXSymbolInferTypePartial")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListArguments(
    _symbol: SymbolHandle,
    _out_size: *mut u32,
    _out_str_array: *mut *mut *const c_char,
) -> c_int {
    unwritten("MXSymbolListArguments")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAttr(
    _symbol: SymbolHandle,
    _out_size: *mut u32,
    _out: *mut *mut *const c_char,
) -> c_int {
    unwritten("MXSymbolListAttr")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAttrShallow(
    _symbol: SymbolHandle,
    _out_size: *mut u32,
    _out: *mut *mut *const c_char,
) -> c_int {
    unwritten("MXSymbolListAttrShallow")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAuxiliaryStates(
    _symbol: SymbolHandle,
    _out_size: *mut u32,
    _out_str_array: *mut *mut *const c_char,
) -> c_int {
    unwritten("MXSymbolListAuxiliaryStates")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListOutputs(
    _symbol: SymbolHandle,
    _out_size: *mut u32,
    _out_str_array: *mut *mut *const c_char,
) -> c_int {
    unwritten("MXSymbolListOutputs")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolPrint(
    _symbol: SymbolHandle,
    _out_str: *mut *const c_char,
) -> c_int {
    unwritten("MXSymbolPrint")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolRemoveAmpCast(
    _sym_handle: SymbolHandle,
    _ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSymbolRemoveAmpCast")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSaveToFile(_symbol: SymbolHandle, _fname: *const c_char) -> c_int {
    unwritten("MXSymbolSaveToFile")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSaveToJSON(
    _symbol: SymbolHandle,
    _out_json: *mut *const c_char,
) -> c_int {
    unwritten("MXSymbolSaveToJSON")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSetAttr(
    _symbol: SymbolHandle,
    _key: *const c_char,
    _value: *const c_char,
) -> c_int {
    unwritten("MXSymbolSetAttr")
}
