//! Calls that make one graph from another: subgraphs, back ends, mixed precision, quantization.

use super::prelude::*;
use super::symbol::{self, SymbolCell};
use crate::graph::mixed_precision::Policy;
use crate::graph::quantization::Request;
use crate::graph::{Symbol, backends};

/// Cuts a symbol down to what was built in the scope of a control flow operator. Gives a handle to
/// each outer value that it used, and that is now a variable of the same name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCutSubgraph(
    sym: SymbolHandle,
    inputs: *mut *mut SymbolHandle,
    input_size: *mut c_int,
) -> c_int {
    guard("MXSymbolCutSubgraph", || {
        outputs!(inputs, input_size);
        let mut symbol = object::<SymbolCell>(sym, "sym")?.lock();
        let (inner, sources) = symbol.cut_out_scope();
        *symbol = inner.into();
        *input_size = sources.len() as c_int;
        let handle = |source| symbol::symbol_handle(Symbol { outputs: vec![source] });
        *inputs = keep_list("input symbols", sources.into_iter().map(handle));
        Ok(())
    })
}

/// Prepares a graph for a back end. `MKLDNN` needs no change, since every plan is fused.
/// `MKLDNN_QUANTIZE` comes before `MXQuantizeSymbol`, and again after calibration.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGenBackendSubgraph(
    sym_handle: SymbolHandle,
    backend: *const c_char,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    guard("MXGenBackendSubgraph", || {
        let name = text!(backend);
        let backend = backends::find(name).ok_or_else(|| backends::unknown(name))?;
        symbol::derive(sym_handle, ret_sym_handle, |symbol| backend.apply(symbol))
    })
}

/// Like `MXGenBackendSubgraph`, but an unknown back end only gives a warning. No back end reads
/// the arrays, shapes or options, or makes new arrays. The last six arguments are left as they are:
/// callers built for MXNet 1.6 and 1.7 do not pass them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXOptimizeForBackend(
    sym_handle: SymbolHandle,
    backend_name: *const c_char,
    _dev_type: c_int,
    ret_sym_handle: *mut SymbolHandle,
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
    guard("MXOptimizeForBackend", || {
        let name = text!(backend_name);
        symbol::derive(sym_handle, ret_sym_handle, |symbol| match backends::find(name) {
            Some(backend) => backend.apply(symbol),
            None => {
                crate::base::settings::warn(backends::unknown(name).message());
                Ok(symbol.deep_copy())
            }
        })
    })
}

/// Puts casts into a float32 graph, so that the listed operators run in float16 or bfloat16.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXReducePrecisionSymbol(
    sym_handle: SymbolHandle,
    ret_sym_handle: *mut SymbolHandle,
    num_args: u32,
    arg_type_data: *const c_int,
    num_ind_ptr: u32,
    ind_ptr: *const c_int,
    target_dtype: *const c_int,
    cast_optional_params: c_int,
    num_target_dtype_op_names: u32,
    num_fp32_op_names: u32,
    num_widest_dtype_op_names: u32,
    num_conditional_fp32_op_names: u32,
    num_excluded_symbols: u32,
    num_model_params: u32,
    target_dtype_op_names: *mut *const c_char,
    fp32_op_names: *mut *const c_char,
    widest_dtype_op_names: *mut *const c_char,
    conditional_fp32_op_names: *mut *const c_char,
    excluded_symbols: *mut *const c_char,
    conditional_param_names: *mut *const c_char,
    conditional_param_vals: *mut *const c_char,
    model_param_names: *mut *const c_char,
    arg_names: *mut *const c_char,
) -> c_int {
    guard("MXReducePrecisionSymbol", || {
        let bounds = list!(ind_ptr, num_ind_ptr);
        let values = texts!(conditional_param_vals, bounds.last().copied().unwrap_or(0));
        let ops = texts!(conditional_fp32_op_names, num_conditional_fp32_op_names);
        let keys = texts!(conditional_param_names, num_conditional_fp32_op_names);
        let mut conditional_float32_ops = Vec::new();
        for ((op, key), ends) in ops.into_iter().zip(keys).zip(bounds.windows(2)) {
            let own = values.get(ends[0] as usize..ends[1] as usize);
            let own = own.ok_or_else(|| error!("ind_ptr is not in ascending order"))?;
            conditional_float32_ops.extend(own.iter().map(|&value| [op, key, value]));
        }
        let dtypes = list!(arg_type_data, num_args).iter().map(|&code| DType::from_code(code));
        let data = texts!(arg_names, num_args).into_iter().zip(dtypes);
        let policy = Policy {
            target: DType::from_code(list!(target_dtype, 1)[0])?,
            target_ops: texts!(target_dtype_op_names, num_target_dtype_op_names),
            float32_ops: texts!(fp32_op_names, num_fp32_op_names),
            widest_ops: texts!(widest_dtype_op_names, num_widest_dtype_op_names),
            conditional_float32_ops,
            excluded: texts!(excluded_symbols, num_excluded_symbols).into_iter().collect(),
            data: data.map(|(name, dtype)| Ok((name, dtype?))).collect::<Result<_>>()?,
            parameters: texts!(model_param_names, num_model_params).into_iter().collect(),
            casts_parameters: cast_optional_params != 0,
        };
        symbol::derive(sym_handle, ret_sym_handle, |symbol| symbol.with_reduced_precision(&policy))
    })
}

/// Puts quantized operators into a float32 graph, for any device. It also gives the names of the
/// float graph's values whose ranges `MXSetCalibTableToQuantizedSymbol` can use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXQuantizeSymbol(
    sym_handle: SymbolHandle,
    ret_sym_handle: *mut SymbolHandle,
    _dev_type: *const c_int,
    num_excluded_sym_names: u32,
    excluded_sym_names: *mut *const c_char,
    num_excluded_op_names: u32,
    excluded_op_names: *mut *const c_char,
    num_offline: u32,
    offline_params: *mut *const c_char,
    quantized_dtype: *const c_char,
    _calib_quantize: CBool,
    quantize_mode: *const c_char,
    quantize_granularity: *const c_char,
    out_num_calib_names: *mut u32,
    out_calib_names: *mut *mut *const c_char,
) -> c_int {
    guard("MXQuantizeSymbol", || {
        outputs!(out_num_calib_names, out_calib_names);
        let request = Request {
            excluded_nodes: texts!(excluded_sym_names, num_excluded_sym_names)
                .into_iter()
                .collect(),
            excluded_operators: texts!(excluded_op_names, num_excluded_op_names)
                .into_iter()
                .collect(),
            stored: texts!(offline_params, num_offline).into_iter().collect(),
            dtype: text!(quantized_dtype),
            mode: text!(quantize_mode),
            granularity: text!(quantize_granularity),
        };
        symbol::derive(sym_handle, ret_sym_handle, |symbol| {
            let (quantized, names) = symbol.quantized(&request)?;
            *out_num_calib_names = names.len() as u32;
            *out_calib_names = keep_texts("calibration names", names);
            Ok(quantized)
        })
    })
}

/// Gives a quantized graph the range of each named value. A range of zero is measured on each call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetCalibTableToQuantizedSymbol(
    qsym_handle: SymbolHandle,
    num_layers: u32,
    layer_names: *mut *const c_char,
    low_quantiles: *const f32,
    high_quantiles: *const f32,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    guard("MXSetCalibTableToQuantizedSymbol", || {
        let ends = list!(low_quantiles, num_layers).iter().zip(list!(high_quantiles, num_layers));
        let ranges = texts!(layer_names, num_layers)
            .into_iter()
            .zip(ends.map(|(&low, &high)| [low, high]))
            .collect();
        symbol::derive(qsym_handle, ret_sym_handle, |symbol| symbol.calibrated(&ranges))
    })
}
