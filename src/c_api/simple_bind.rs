//! Binding from shapes. The three forms differ only in the type of an extent.

use super::executor::{BindResults, placement};
use super::inference::caller_shapes;
use super::ndarray::{array, array_handle};
use super::prelude::*;
use super::symbol;
use crate::base::Storage;
use crate::graph::{Graph, InputKind};
use crate::runtime::autograd::GradRequest;
use crate::runtime::executor::Executor;
use crate::runtime::simple_bind::{Sharing, Wishes, simple_bind};

/// With no length there is one request for all; with no names there is one for each argument.
unsafe fn requests(
    graph: &Graph,
    len: u32,
    names: *mut *const c_char,
    requests: *mut *const c_char,
) -> Result<Vec<GradRequest>> {
    let parse = |count: u32| {
        texts!(requests, count).into_iter().map(GradRequest::from_name).collect::<Result<Vec<_>>>()
    };
    if len == 0 {
        let for_all = if requests.is_null() { GradRequest::Null } else { parse(1)?[0] };
        return Ok(vec![for_all; graph.inputs.len()]);
    }
    if !names.is_null() {
        return Ok(graph.pick_by_name(&texts!(names, len), &parse(len)?));
    }
    let expected = graph.inputs_of_kind(InputKind::Argument).count();
    ensure!(
        len as usize == expected,
        "the symbol has {expected} arguments, but got {len} gradient requests"
    );
    graph.spread_over_inputs(None, parse(len)?)
}

unsafe fn bind<Extent: Copy + Into<i64>>(
    symbol_handle: SymbolHandle,
    dev_type: c_int,
    dev_id: c_int,
    group_count: u32,
    group_names: *mut *const c_char,
    group_dev_types: *const c_int,
    group_dev_ids: *const c_int,
    request_count: u32,
    request_names: *mut *const c_char,
    request_types: *mut *const c_char,
    shape_count: u32,
    shape_names: *mut *const c_char,
    shape_data: *const Extent,
    shape_index: *const u32,
    dtype_count: u32,
    dtype_names: *mut *const c_char,
    dtypes: *const c_int,
    stype_count: u32,
    stype_names: *mut *const c_char,
    stypes: *const c_int,
    shared_count: u32,
    shared_names: *mut *const c_char,
    buffer_count: *mut c_int,
    buffer_names: *mut *const c_char,
    buffers: *mut NDArrayHandle,
    updated_buffer_names: *mut *mut *const c_char,
    updated_buffers: *mut *mut NDArrayHandle,
    num_in_args: *mut u32,
    in_args: *mut *mut NDArrayHandle,
    arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32,
    aux_states: *mut *mut NDArrayHandle,
    shared_exec: ExecutorHandle,
    out: *mut ExecutorHandle,
) -> Result<()> {
    let graph = symbol::graph(symbol_handle)?;
    let placement =
        placement((dev_type, dev_id), group_count, group_names, group_dev_types, group_dev_ids)?;
    let storage = list!(stypes, stype_count).iter().map(|&code| Storage::from_code(code).map(Some));
    let storage = storage.collect::<Result<Vec<_>>>()?;
    let dtypes = list!(dtypes, dtype_count)
        .iter()
        .map(|&code| DType::from_optional_code(code))
        .collect::<Result<Vec<_>>>()?;
    let wishes = Wishes {
        shapes: graph.pick_by_name(
            &texts!(shape_names, shape_count),
            &caller_shapes(shape_count, shape_index, shape_data)?,
        ),
        dtypes: graph.pick_by_name(&texts!(dtype_names, dtype_count), &dtypes),
        storage: graph.pick_by_name(&texts!(stype_names, stype_count), &storage),
        requests: requests(&graph, request_count, request_names, request_types)?,
    };
    let mut sharing = Sharing {
        executor: optional_object::<Executor>(shared_exec, "shared_exec_handle")?,
        parameters: texts!(shared_names, shared_count).into_iter().collect(),
        buffers: None,
    };
    // A negative count means that no buffers are shared.
    if let Some(&count) = buffer_count.as_ref().filter(|count| **count >= 0) {
        ensure!(
            !updated_buffer_names.is_null() && !updated_buffers.is_null(),
            "an updated_shared_buffer argument is null"
        );
        let named = texts!(buffer_names, count).into_iter().zip(list!(buffers, count));
        let buffer = |(name, &handle): (&str, _)| {
            Ok((name.into(), array(handle, "shared_buffer_handle_list")?.clone()))
        };
        sharing.buffers = Some(named.map(buffer).collect::<Result<_>>()?);
    }
    let executor = simple_bind(graph, &placement, wishes, &mut sharing)?;
    BindResults { num_in_args, in_args, arg_grads, num_aux_states, aux_states, out }
        .give(executor)?;
    if let Some(buffers) = sharing.buffers {
        (*buffer_count, *updated_buffer_names) =
            (buffers.len() as c_int, keep_texts("buffer names", buffers.keys()));
        *updated_buffers = keep_list("buffers", buffers.into_values().map(array_handle));
    }
    Ok(())
}

/// Binds a symbol from the shapes of some inputs, and gives new handles to the arrays made for it.
/// They hold zeros, unless they come from the shared executor or the shared buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSimpleBind(
    symbol_handle: SymbolHandle,
    dev_type: c_int,
    dev_id: c_int,
    num_g2c_keys: u32,
    g2c_keys: *mut *const c_char,
    g2c_dev_types: *const c_int,
    g2c_dev_ids: *const c_int,
    provided_grad_req_list_len: u32,
    provided_grad_req_names: *mut *const c_char,
    provided_grad_req_types: *mut *const c_char,
    num_provided_arg_shapes: u32,
    provided_arg_shape_names: *mut *const c_char,
    provided_arg_shape_data: *const u32,
    provided_arg_shape_idx: *const u32,
    num_provided_arg_dtypes: u32,
    provided_arg_dtype_names: *mut *const c_char,
    provided_arg_dtypes: *const c_int,
    num_provided_arg_stypes: u32,
    provided_arg_stype_names: *mut *const c_char,
    provided_arg_stypes: *const c_int,
    num_shared_arg_names: u32,
    shared_arg_name_list: *mut *const c_char,
    shared_buffer_len: *mut c_int,
    shared_buffer_name_list: *mut *const c_char,
    shared_buffer_handle_list: *mut NDArrayHandle,
    updated_shared_buffer_name_list: *mut *mut *const c_char,
    updated_shared_buffer_handle_list: *mut *mut NDArrayHandle,
    num_in_args: *mut u32,
    in_args: *mut *mut NDArrayHandle,
    arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32,
    aux_states: *mut *mut NDArrayHandle,
    shared_exec_handle: ExecutorHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    guard("MXExecutorSimpleBind", || {
        bind(
            symbol_handle,
            dev_type,
            dev_id,
            num_g2c_keys,
            g2c_keys,
            g2c_dev_types,
            g2c_dev_ids,
            provided_grad_req_list_len,
            provided_grad_req_names,
            provided_grad_req_types,
            num_provided_arg_shapes,
            provided_arg_shape_names,
            provided_arg_shape_data,
            provided_arg_shape_idx,
            num_provided_arg_dtypes,
            provided_arg_dtype_names,
            provided_arg_dtypes,
            num_provided_arg_stypes,
            provided_arg_stype_names,
            provided_arg_stypes,
            num_shared_arg_names,
            shared_arg_name_list,
            shared_buffer_len,
            shared_buffer_name_list,
            shared_buffer_handle_list,
            updated_shared_buffer_name_list,
            updated_shared_buffer_handle_list,
            num_in_args,
            in_args,
            arg_grads,
            num_aux_states,
            aux_states,
            shared_exec_handle,
            out,
        )
    })
}

/// `MXExecutorSimpleBind` with signed extents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSimpleBindEx(
    symbol_handle: SymbolHandle,
    dev_type: c_int,
    dev_id: c_int,
    num_g2c_keys: u32,
    g2c_keys: *mut *const c_char,
    g2c_dev_types: *const c_int,
    g2c_dev_ids: *const c_int,
    provided_grad_req_list_len: u32,
    provided_grad_req_names: *mut *const c_char,
    provided_grad_req_types: *mut *const c_char,
    num_provided_arg_shapes: u32,
    provided_arg_shape_names: *mut *const c_char,
    provided_arg_shape_data: *const c_int,
    provided_arg_shape_idx: *const u32,
    num_provided_arg_dtypes: u32,
    provided_arg_dtype_names: *mut *const c_char,
    provided_arg_dtypes: *const c_int,
    num_provided_arg_stypes: u32,
    provided_arg_stype_names: *mut *const c_char,
    provided_arg_stypes: *const c_int,
    num_shared_arg_names: u32,
    shared_arg_name_list: *mut *const c_char,
    shared_buffer_len: *mut c_int,
    shared_buffer_name_list: *mut *const c_char,
    shared_buffer_handle_list: *mut NDArrayHandle,
    updated_shared_buffer_name_list: *mut *mut *const c_char,
    updated_shared_buffer_handle_list: *mut *mut NDArrayHandle,
    num_in_args: *mut u32,
    in_args: *mut *mut NDArrayHandle,
    arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32,
    aux_states: *mut *mut NDArrayHandle,
    shared_exec_handle: ExecutorHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    guard("MXExecutorSimpleBindEx", || {
        bind(
            symbol_handle,
            dev_type,
            dev_id,
            num_g2c_keys,
            g2c_keys,
            g2c_dev_types,
            g2c_dev_ids,
            provided_grad_req_list_len,
            provided_grad_req_names,
            provided_grad_req_types,
            num_provided_arg_shapes,
            provided_arg_shape_names,
            provided_arg_shape_data,
            provided_arg_shape_idx,
            num_provided_arg_dtypes,
            provided_arg_dtype_names,
            provided_arg_dtypes,
            num_provided_arg_stypes,
            provided_arg_stype_names,
            provided_arg_stypes,
            num_shared_arg_names,
            shared_arg_name_list,
            shared_buffer_len,
            shared_buffer_name_list,
            shared_buffer_handle_list,
            updated_shared_buffer_name_list,
            updated_shared_buffer_handle_list,
            num_in_args,
            in_args,
            arg_grads,
            num_aux_states,
            aux_states,
            shared_exec_handle,
            out,
        )
    })
}

/// `MXExecutorSimpleBind` with 64-bit extents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSimpleBindEx64(
    symbol_handle: SymbolHandle,
    dev_type: c_int,
    dev_id: c_int,
    num_g2c_keys: u32,
    g2c_keys: *mut *const c_char,
    g2c_dev_types: *const c_int,
    g2c_dev_ids: *const c_int,
    provided_grad_req_list_len: u32,
    provided_grad_req_names: *mut *const c_char,
    provided_grad_req_types: *mut *const c_char,
    num_provided_arg_shapes: u32,
    provided_arg_shape_names: *mut *const c_char,
    provided_arg_shape_data: *const i64,
    provided_arg_shape_idx: *const u32,
    num_provided_arg_dtypes: u32,
    provided_arg_dtype_names: *mut *const c_char,
    provided_arg_dtypes: *const c_int,
    num_provided_arg_stypes: u32,
    provided_arg_stype_names: *mut *const c_char,
    provided_arg_stypes: *const c_int,
    num_shared_arg_names: u32,
    shared_arg_name_list: *mut *const c_char,
    shared_buffer_len: *mut c_int,
    shared_buffer_name_list: *mut *const c_char,
    shared_buffer_handle_list: *mut NDArrayHandle,
    updated_shared_buffer_name_list: *mut *mut *const c_char,
    updated_shared_buffer_handle_list: *mut *mut NDArrayHandle,
    num_in_args: *mut u32,
    in_args: *mut *mut NDArrayHandle,
    arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32,
    aux_states: *mut *mut NDArrayHandle,
    shared_exec_handle: ExecutorHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    guard("MXExecutorSimpleBindEx64", || {
        bind(
            symbol_handle,
            dev_type,
            dev_id,
            num_g2c_keys,
            g2c_keys,
            g2c_dev_types,
            g2c_dev_ids,
            provided_grad_req_list_len,
            provided_grad_req_names,
            provided_grad_req_types,
            num_provided_arg_shapes,
            provided_arg_shape_names,
            provided_arg_shape_data,
            provided_arg_shape_idx,
            num_provided_arg_dtypes,
            provided_arg_dtype_names,
            provided_arg_dtypes,
            num_provided_arg_stypes,
            provided_arg_stype_names,
            provided_arg_stypes,
            num_shared_arg_names,
            shared_arg_name_list,
            shared_buffer_len,
            shared_buffer_name_list,
            shared_buffer_handle_list,
            updated_shared_buffer_name_list,
            updated_shared_buffer_handle_list,
            num_in_args,
            in_args,
            arg_grads,
            num_aux_states,
            aux_states,
            shared_exec_handle,
            out,
        )
    })
}
