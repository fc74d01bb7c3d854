//! Quantization and symbolic gradients: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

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
pub unsafe extern "C" fn MXSymbolGrad(
    _sym: SymbolHandle,
    _num_wrt: u32,
    _wrt: *mut *const c_char,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("MXSymbolGrad")
}
