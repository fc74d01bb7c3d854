//! Calls that make one graph from another: subgraphs, back ends, mixed precision, quantization.

use super::ndarray::array_handle;
use super::prelude::*;
use super::symbol::{self, SymbolCell};
use crate::base::{PartialShape, thread_state};
use crate::graph::mixed_precision::Policy;
use crate::graph::quantization::Request;
use crate::graph::{InputKind, Symbol, backends};
use crate::runtime::extensions::{self, Optimized};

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
        if let Some(backend) = extensions::find_backend(name) {
            let apply = |symbol: &Symbol| Ok(backend.apply(symbol, &Default::default())?.symbol);
            return symbol::derive(sym_handle, ret_sym_handle, apply);
        }
        let backend = backends::find(name).ok_or_else(|| backends::unknown(name))?;
        symbol::derive(sym_handle, ret_sym_handle, |symbol| backend.apply(symbol))
    })
}

/// The arrays that were given for a graph's inputs of one kind, which may be fewer or null.
unsafe fn named_arrays(
    graph: &crate::graph::Graph,
    kind: InputKind,
    handles: &[NDArrayHandle],
) -> Result<Vec<(String, Array)>> {
    let mut named = Vec::new();
    for (input, &handle) in graph.inputs_of_kind(kind).zip(handles) {
        let array = optional_object::<NDArray>(handle, &input.node.name)?.and_then(NDArray::get);
        named.extend(array.map(|array| (input.node.name.clone(), array.clone())));
    }
    Ok(named)
}

/// Like `MXGenBackendSubgraph`, but an unknown back end only gives a warning. Only those of
/// `MXLoadLib` read the arrays, shapes and options, and write the last six arguments, with a handle to
/// each array that they made. Callers built for MXNet 1.6 and 1.7 do not pass those.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXOptimizeForBackend(
    sym_handle: SymbolHandle,
    backend_name: *const c_char,
    _dev_type: c_int,
    ret_sym_handle: *mut SymbolHandle,
    args_len: u32,
    in_args_handle: *mut NDArrayHandle,
    aux_len: u32,
    in_aux_handle: *mut NDArrayHandle,
    num_options: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    num_input_shapes: u32,
    input_shape_names: *mut *const c_char,
    input_shape_data: *const i64,
    input_shape_idx: *const u32,
    num_input_dtypes: u32,
    input_dtype_names: *mut *const c_char,
    input_dtypes: *const c_int,
    _num_input_stypes: u32,
    _input_stype_names: *mut *const c_char,
    _input_stypes: *const c_int,
    skip_infer: CBool,
    new_args_cnt: *mut c_int,
    new_args_handle: *mut *mut NDArrayHandle,
    new_arg_names_handle: *mut *mut *mut c_char,
    new_aux_cnt: *mut c_int,
    new_aux_handle: *mut *mut NDArrayHandle,
    new_aux_names_handle: *mut *mut *mut c_char,
) -> c_int {
    guard("MXOptimizeForBackend", || {
        let name = text!(backend_name);
        let Some(backend) = extensions::find_backend(name) else {
            return symbol::derive(sym_handle, ret_sym_handle, |symbol| {
                match backends::find(name) {
                    Some(backend) => backend.apply(symbol),
                    None => {
                        crate::base::settings::warn(backends::unknown(name).message());
                        Ok(symbol.deep_copy())
                    }
                }
            });
        };
        outputs!(ret_sym_handle, new_args_cnt, new_args_handle, new_arg_names_handle);
        outputs!(new_aux_cnt, new_aux_handle, new_aux_names_handle);
        let graph = symbol::graph(sym_handle)?;
        let mut shapes = Vec::new();
        for (i, name) in texts!(input_shape_names, num_input_shapes).into_iter().enumerate() {
            let ends = list!(input_shape_idx, i + 2);
            let dims = list!(input_shape_data, ends[i + 1]).get(ends[i] as usize..);
            let dims = dims.ok_or_else(|| error!("input_shape_idx is not in ascending order"))?;
            shapes.push((name, PartialShape::from_caller(dims, thread_state::is_numpy_shape())?));
        }
        let dtypes = list!(input_dtypes, num_input_dtypes)
            .iter()
            .map(|&code| DType::from_optional_code(code));
        let dtypes = dtypes.collect::<Result<Vec<_>>>()?;
        let request = extensions::Request {
            options: &pairs(keys, vals, num_options)?,
            arrays: [
                named_arrays(&graph, InputKind::Argument, list!(in_args_handle, args_len))?,
                named_arrays(&graph, InputKind::Auxiliary, list!(in_aux_handle, aux_len))?,
            ],
            shapes,
            dtypes: texts!(input_dtype_names, num_input_dtypes).into_iter().zip(dtypes).collect(),
            infers: skip_infer == 0 && (args_len > 0 || aux_len > 0),
        };
        let outcome = backend.apply(&graph.symbol, &request);
        let Optimized { symbol, new_arrays: [arguments, states] } =
            outcome.map_err(|error| error.within(format_args!("backend {name}")))?;
        let give = |[names_slot, handles_slot]: [&'static str; 2], made: Vec<(String, Array)>| {
            let names = keep_texts(names_slot, made.iter().map(|(name, _)| name)).cast();
            (
                made.len() as c_int,
                names,
                keep_list(handles_slot, made.into_iter().map(|(_, array)| array_handle(array))),
            )
        };
        (*new_args_cnt, *new_arg_names_handle, *new_args_handle) =
            give(["new argument names", "new arguments"], arguments);
        (*new_aux_cnt, *new_aux_names_handle, *new_aux_handle) =
            give(["new state names", "new states"], states);
        *ret_sym_handle = symbol::symbol_handle(symbol);
        Ok(())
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
