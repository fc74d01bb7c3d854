//! Gradients: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradBackward(
    _num_output: u32,
    _output_handles: *mut NDArrayHandle,
    _ograd_handles: *mut NDArrayHandle,
    _retain_graph: c_int,
) -> c_int {
    unwritten("MXAutogradBackward")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradBackwardEx(
    _num_output: u32,
    _output_handles: *mut NDArrayHandle,
    _ograd_handles: *mut NDArrayHandle,
    _num_variables: u32,
    _var_handles: *mut NDArrayHandle,
    _retain_graph: c_int,
    _create_graph: c_int,
    _is_train: c_int,
    _grad_handles: *mut *mut NDArrayHandle,
    _grad_stypes: *mut *mut c_int,
) -> c_int {
    unwritten("MXAutogradBackwardEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradComputeGradient(
    _num_output: u32,
    _output_handles: *mut NDArrayHandle,
) -> c_int {
    unwritten("MXAutogradComputeGradient")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradGetSymbol(
    _handle: NDArrayHandle,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("MXAutogradGetSymbol")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCachedOpRegisterOpHook(
    _handle: NDArrayHandle,
    _callback: CachedOpMonitorCallback,
    _monitor_all: CBool,
) -> c_int {
    unwritten("MXCachedOpRegisterOpHook")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOp(
    _handle: SymbolHandle,
    _out: *mut CachedOpHandle,
) -> c_int {
    unwritten("MXCreateCachedOp")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOpEX(
    _handle: SymbolHandle,
    _num_flags: c_int,
    _keys: *mut *const c_char,
    _vals: *mut *const c_char,
    _out: *mut CachedOpHandle,
    _thread_safe: CBool,
) -> c_int {
    unwritten("MXCreateCachedOpEX")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOpEx(
    _handle: SymbolHandle,
    _num_flags: c_int,
    _keys: *mut *const c_char,
    _vals: *mut *const c_char,
    _out: *mut CachedOpHandle,
) -> c_int {
    unwritten("MXCreateCachedOpEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCustomFunctionRecord(
    _num_inputs: c_int,
    _inputs: *mut NDArrayHandle,
    _num_outputs: c_int,
    _outputs: *mut NDArrayHandle,
    _callbacks: *mut MXCallbackList,
) -> c_int {
    unwritten("MXCustomFunctionRecord")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBackward(
    _handle: ExecutorHandle,
    _len: u32,
    _head_grads: *mut NDArrayHandle,
) -> c_int {
    unwritten("MXExecutorBackward")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBackwardEx(
    _handle: ExecutorHandle,
    _len: u32,
    _head_grads: *mut NDArrayHandle,
    _is_train: c_int,
) -> c_int {
    unwritten("MXExecutorBackwardEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBind(
    _symbol_handle: SymbolHandle,
    _dev_type: c_int,
    _dev_id: c_int,
    _len: u32,
    _in_args: *mut NDArrayHandle,
    _arg_grad_store: *mut NDArrayHandle,
    _grad_req_type: *mut u32,
    _aux_states_len: u32,
    _aux_states: *mut NDArrayHandle,
    _out: *mut ExecutorHandle,
) -> c_int {
    unwritten("MXExecutorBind")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBindEX(
    _symbol_handle: SymbolHandle,
    _dev_type: c_int,
    _dev_id: c_int,
    _num_map_keys: u32,
    _map_keys: *mut *const c_char,
    _map_dev_types: *const c_int,
    _map_dev_ids: *const c_int,
    _len: u32,
    _in_args: *mut NDArrayHandle,
    _arg_grad_store: *mut NDArrayHandle,
    _grad_req_type: *mut u32,
    _aux_states_len: u32,
    _aux_states: *mut NDArrayHandle,
    _shared_exec: ExecutorHandle,
    _out: *mut ExecutorHandle,
) -> c_int {
    unwritten("MXExecutorBindEX")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBindX(
    _symbol_handle: SymbolHandle,
    _dev_type: c_int,
    _dev_id: c_int,
    _num_map_keys: u32,
    _map_keys: *mut *const c_char,
    _map_dev_types: *const c_int,
    _map_dev_ids: *const c_int,
    _len: u32,
    _in_args: *mut NDArrayHandle,
    _arg_grad_store: *mut NDArrayHandle,
    _grad_req_type: *mut u32,
    _aux_states_len: u32,
    _aux_states: *mut NDArrayHandle,
    _out: *mut ExecutorHandle,
) -> c_int {
    unwritten("MXExecutorBindX")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorForward(_handle: ExecutorHandle, _is_train: c_int) -> c_int {
    unwritten("MXExecutorForward")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorFree(_handle: ExecutorHandle) -> c_int {
    unwritten("MXExecutorFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorGetOptimizedSymbol(
    _handle: ExecutorHandle,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("MXExecutorGetOptimizedSymbol")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorOutputs(
    _handle: ExecutorHandle,
    _out_size: *mut u32,
    _out: *mut *mut NDArrayHandle,
) -> c_int {
    unwritten("MXExecutorOutputs")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorPrint(
    _handle: ExecutorHandle,
    _out_str: *mut *const c_char,
) -> c_int {
    unwritten("MXExecutorPrint")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorReshape(
    _partial_shaping: c_int,
    _allow_up_sizing: c_int,
    _dev_type: c_int,
    _dev_id: c_int,
    _num_map_keys: u32,
    _map_keys: *mut *const c_char,
    _map_dev_types: *const c_int,
    _map_dev_ids: *const c_int,
    _num_provided_arg_shapes: u32,
    _provided_arg_shape_names: *mut *const c_char,
    _provided_arg_shape_data: *const u32,
    _provided_arg_shape_idx: *const u32,
    _num_in_args: *mut u32,
    _in_args: *mut *mut NDArrayHandle,
    _arg_grads: *mut *mut NDArrayHandle,
    _num_aux_states: *mut u32,
    _aux_states: *mut *mut NDArrayHandle,
    _shared_exec: ExecutorHandle,
    _out: *mut ExecutorHandle,
) -> c_int {
    unwritten("MXExecutorReshape")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorReshapeEx(
    _partial_shaping: c_int,
    _allow_up_sizing: c_int,
    _dev_type: c_int,
    _dev_id: c_int,
    _num_map_keys: u32,
    _map_keys: *mut *const c_char,
    _map_dev_types: *const c_int,
    _map_dev_ids: *const c_int,
    _num_provided_arg_shapes: u32,
    _provided_arg_shape_names: *mut *const c_char,
    _provided_arg_shape_data: *const c_int,
    _provided_arg_shape_idx: *const u32,
    _num_in_args: *mut u32,
    _in_args: *mut *mut NDArrayHandle,
    _arg_grads: *mut *mut NDArrayHandle,
    _num_aux_states: *mut u32,
    _aux_states: *mut *mut NDArrayHandle,
    _shared_exec: ExecutorHandle,
    _out: *mut ExecutorHandle,
) -> c_int {
    unwritten("MXExecutorReshapeEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSetMonitorCallback(
    _handle: ExecutorHandle,
    _callback: ExecutorMonitorCallback,
    _callback_handle: *mut c_void,
) -> c_int {
    unwritten("MXExecutorSetMonitorCallback")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSetMonitorCallbackEX(
    _handle: ExecutorHandle,
    _callback: ExecutorMonitorCallback,
    _callback_handle: *mut c_void,
    _monitor_all: CBool,
) -> c_int {
    unwritten("MXExecutorSetMonitorCallbackEX")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSimpleBind(
    _symbol_handle: SymbolHandle,
    _dev_type: c_int,
    _dev_id: c_int,
    _num_g2c_keys: u32,
    _g2c_keys: *mut *const c_char,
    _g2c_dev_types: *const c_int,
    _g2c_dev_ids: *const c_int,
    _provided_grad_req_list_len: u32,
    _provided_grad_req_names: *mut *const c_char,
    _provided_grad_req_types: *mut *const c_char,
    _num_provided_arg_shapes: u32,
    _provided_arg_shape_names: *mut *const c_char,
    _provided_arg_shape_data: *const u32,
    _provided_arg_shape_idx: *const u32,
    _num_provided_arg_dtypes: u32,
    _provided_arg_dtype_names: *mut *const c_char,
    _provided_arg_dtypes: *const c_int,
    _num_provided_arg_stypes: u32,
    _provided_arg_stype_names: *mut *const c_char,
    _provided_arg_stypes: *const c_int,
    _num_shared_arg_names: u32,
    _shared_arg_name_list: *mut *const c_char,
    _shared_buffer_len: *mut c_int,
    _shared_buffer_name_list: *mut *const c_char,
    _shared_buffer_handle_list: *mut NDArrayHandle,
    _updated_shared_buffer_name_list: *mut *mut *const c_char,
    _updated_shared_buffer_handle_list: *mut *mut NDArrayHandle,
    _num_in_args: *mut u32,
    _in_args: *mut *mut NDArrayHandle,
    _arg_grads: *mut *mut NDArrayHandle,
    _num_aux_states: *mut u32,
    _aux_states: *mut *mut NDArrayHandle,
    _shared_exec_handle: ExecutorHandle,
    _out: *mut ExecutorHandle,
) -> c_int {
    unwritten("MXExecutorSimpleBind")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSimpleBindEx(
    _symbol_handle: SymbolHandle,
    _dev_type: c_int,
    _dev_id: c_int,
    _num_g2c_keys: u32,
    _g2c_keys: *mut *const c_char,
    _g2c_dev_types: *const c_int,
    _g2c_dev_ids: *const c_int,
    _provided_grad_req_list_len: u32,
    _provided_grad_req_names: *mut *const c_char,
    _provided_grad_req_types: *mut *const c_char,
    _num_provided_arg_shapes: u32,
    _provided_arg_shape_names: *mut *const c_char,
    _provided_arg_shape_data: *const c_int,
    _provided_arg_shape_idx: *const u32,
    _num_provided_arg_dtypes: u32,
    _provided_arg_dtype_names: *mut *const c_char,
    _provided_arg_dtypes: *const c_int,
    _num_provided_arg_stypes: u32,
    _provided_arg_stype_names: *mut *const c_char,
    _provided_arg_stypes: *const c_int,
    _num_shared_arg_names: u32,
    _shared_arg_name_list: *mut *const c_char,
    _shared_buffer_len: *mut c_int,
    _shared_buffer_name_list: *mut *const c_char,
    _shared_buffer_handle_list: *mut NDArrayHandle,
    _updated_shared_buffer_name_list: *mut *mut *const c_char,
    _updated_shared_buffer_handle_list: *mut *mut NDArrayHandle,
    _num_in_args: *mut u32,
    _in_args: *mut *mut NDArrayHandle,
    _arg_grads: *mut *mut NDArrayHandle,
    _num_aux_states: *mut u32,
    _aux_states: *mut *mut NDArrayHandle,
    _shared_exec_handle: ExecutorHandle,
    _out: *mut ExecutorHandle,
) -> c_int {
    unwritten("MXExecutorSimpleBindEx")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSimpleBindEx64(
    _symbol_handle: SymbolHandle,
    _dev_type: c_int,
    _dev_id: c_int,
    _num_g2c_keys: u32,
    _g2c_keys: *mut *const c_char,
    _g2c_dev_types: *const c_int,
    _g2c_dev_ids: *const c_int,
    _provided_grad_req_list_len: u32,
    _provided_grad_req_names: *mut *const c_char,
    _provided_grad_req_types: *mut *const c_char,
    _num_provided_arg_shapes: u32,
    _provided_arg_shape_names: *mut *const c_char,
    _provided_arg_shape_data: *const i64,
    _provided_arg_shape_idx: *const u32,
    _num_provided_arg_dtypes: u32,
    _provided_arg_dtype_names: *mut *const c_char,
    _provided_arg_dtypes: *const c_int,
    _num_provided_arg_stypes: u32,
    _provided_arg_stype_names: *mut *const c_char,
    _provided_arg_stypes: *const c_int,
    _num_shared_arg_names: u32,
    _shared_arg_name_list: *mut *const c_char,
    _shared_buffer_len: *mut c_int,
    _shared_buffer_name_list: *mut *const c_char,
    _shared_buffer_handle_list: *mut NDArrayHandle,
    _updated_shared_buffer_name_list: *mut *mut *const c_char,
    _updated_shared_buffer_handle_list: *mut *mut NDArrayHandle,
    _num_in_args: *mut u32,
    _in_args: *mut *mut NDArrayHandle,
    _arg_grads: *mut *mut NDArrayHandle,
    _num_aux_states: *mut u32,
    _aux_states: *mut *mut NDArrayHandle,
    _shared_exec_handle: ExecutorHandle,
    _out: *mut ExecutorHandle,
) -> c_int {
    unwritten("MXExecutorSimpleBindEx64")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFreeCachedOp(_handle: CachedOpHandle) -> c_int {
    unwritten("MXFreeCachedOp")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInvokeCachedOp(
    _handle: CachedOpHandle,
    _num_inputs: c_int,
    _inputs: *mut NDArrayHandle,
    _num_outputs: *mut c_int,
    _outputs: *mut *mut NDArrayHandle,
) -> c_int {
    unwritten("MXInvokeCachedOp")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInvokeCachedOpEx(
    _handle: CachedOpHandle,
    _num_inputs: c_int,
    _inputs: *mut NDArrayHandle,
    _num_outputs: *mut c_int,
    _outputs: *mut *mut NDArrayHandle,
    _out_stypes: *mut *const c_int,
) -> c_int {
    unwritten("MXInvokeCachedOpEx")
}
