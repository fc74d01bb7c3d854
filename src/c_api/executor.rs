//! Executors: binding to the caller's arrays, running, reshaping and monitoring.

use super::inference::caller_shapes;
use super::ndarray::{array, array_handle};
use super::prelude::*;
use super::results::to_c_string;
use super::symbol;
use crate::base::PartialShape;
use crate::base::fork_gate::step_outside;
use crate::graph::InputKind;
use crate::runtime::autograd::GradRequest;
use crate::runtime::autograd::Tracked;
use crate::runtime::executor::{BoundInput, Executor, Placement};
use crate::runtime::interpreter::{Monitor, Sighting};
use std::ptr::{null, null_mut};
use std::sync::Arc;

pub unsafe fn placement(
    (dev_type, dev_id): (c_int, c_int),
    count: u32,
    group_names: *const *const c_char,
    group_dev_types: *const c_int,
    group_dev_ids: *const c_int,
) -> Result<Placement> {
    let devices = list!(group_dev_types, count).iter().zip(list!(group_dev_ids, count));
    let group = |(name, (&kind, &id)): (&str, _)| Ok((name.into(), Context::from_codes(kind, id)?));
    let groups =
        texts!(group_names, count).into_iter().zip(devices).map(group).collect::<Result<_>>()?;
    Ok(Placement { default: Context::from_codes(dev_type, dev_id)?, groups })
}

unsafe fn bind(
    symbol_handle: SymbolHandle,
    placement: &Placement,
    len: u32,
    in_args: *mut NDArrayHandle,
    arg_grad_store: *mut NDArrayHandle,
    grad_req_type: *mut u32,
    (aux_states, shared_exec): (&[NDArrayHandle], ExecutorHandle),
    out: *mut ExecutorHandle,
) -> Result<()> {
    outputs!(out);
    let relative = optional_object::<Executor>(shared_exec, "shared_exec")?;
    let graph = symbol::graph(symbol_handle)?;
    // The original ignores arrays past those that the symbol takes.
    let wanted = |kind| graph.inputs_of_kind(kind).count();
    let arrays = list!(in_args, len).iter().zip(list!(arg_grad_store, len));
    let mut arguments = Vec::new();
    for (i, (&value, &gradient)) in arrays.enumerate().take(wanted(InputKind::Argument)) {
        let gradient =
            optional_object::<NDArray>(gradient, "arg_grad_store")?.and_then(NDArray::get);
        // The requests need not be there unless a gradient is.
        let request = match gradient {
            Some(_) => GradRequest::from_code(list!(grad_req_type, len)[i])?,
            None => GradRequest::Null,
        };
        let gradient = gradient.filter(|_| request != GradRequest::Null).cloned();
        arguments.push(BoundInput { value: array(value, "in_args")?.clone(), gradient, request });
    }
    let auxiliaries = aux_states
        .iter()
        .take(wanted(InputKind::Auxiliary))
        .map(|&state| array(state, "aux_states").cloned())
        .collect::<Result<_>>()?;
    *out = new_handle(
        Executor::bind(graph, placement, arguments, auxiliaries)?.sharing_with(relative),
    );
    Ok(())
}

/// Where a new executor, and new handles to the arrays that were made for it, are returned.
pub struct BindResults {
    pub num_in_args: *mut u32,
    pub in_args: *mut *mut NDArrayHandle,
    pub arg_grads: *mut *mut NDArrayHandle,
    pub num_aux_states: *mut u32,
    pub aux_states: *mut *mut NDArrayHandle,
    pub out: *mut ExecutorHandle,
}

impl BindResults {
    pub unsafe fn give(self, executor: Executor) -> Result<()> {
        let Self { num_in_args, in_args, arg_grads, num_aux_states, aux_states, out } = self;
        outputs!(num_in_args, in_args, arg_grads, num_aux_states, aux_states, out);
        let of_kind = |kind| -> Vec<_> {
            let inputs = executor.inputs.iter().zip(&executor.graph().inputs);
            inputs.filter(|(_, input)| input.kind == kind).map(|(bound, _)| bound).collect()
        };
        let (arguments, states) = (of_kind(InputKind::Argument), of_kind(InputKind::Auxiliary));
        let value = |bound: &&BoundInput| array_handle(bound.value.clone());
        (*num_in_args, *in_args) =
            (arguments.len() as u32, keep_list("bound arguments", arguments.iter().map(value)));
        *arg_grads = keep_list(
            "bound gradients",
            arguments.iter().map(|bound| bound.gradient.clone().map_or(null_mut(), array_handle)),
        );
        (*num_aux_states, *aux_states) =
            (states.len() as u32, keep_list("bound states", states.iter().map(value)));
        *out = new_handle(executor);
        Ok(())
    }
}

unsafe fn reshape(
    shared_exec: ExecutorHandle,
    placement: &Placement,
    names: *mut *const c_char,
    shapes: Vec<PartialShape>,
    partial_shaping: c_int,
    allow_up_sizing: c_int,
) -> Result<Executor> {
    let old = object::<Executor>(shared_exec, "shared_exec")?;
    let shapes = old.graph().pick_by_name(&texts!(names, shapes.len()), &shapes);
    old.reshape(placement, shapes, partial_shaping != 0, allow_up_sizing != 0)
}

pub unsafe fn monitor(
    callback: ExecutorMonitorCallback,
    callback_handle: *mut c_void,
    sees_inputs: bool,
) -> Option<Monitor> {
    let (callback, state) = (callback?, callback_handle.expose_provenance());
    let show = move |seen: Sighting| {
        let (name, array) = (to_c_string(seen.name), array_handle(seen.array.clone()));
        step_outside(|| {
            callback(name.as_ptr(), array, std::ptr::with_exposed_provenance_mut(state))
        });
    };
    Some(Monitor { callback: Arc::new(show), sees_inputs })
}

/// Binds a symbol to arrays, in the order of its lists. A gradient's handle may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBind(
    symbol_handle: SymbolHandle,
    dev_type: c_int,
    dev_id: c_int,
    len: u32,
    in_args: *mut NDArrayHandle,
    arg_grad_store: *mut NDArrayHandle,
    grad_req_type: *mut u32,
    aux_states_len: u32,
    aux_states: *mut NDArrayHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    guard("MXExecutorBind", || {
        let placement = placement((dev_type, dev_id), 0, null(), null(), null())?;
        bind(
            symbol_handle,
            &placement,
            len,
            in_args,
            arg_grad_store,
            grad_req_type,
            (list!(aux_states, aux_states_len), null_mut()),
            out,
        )
    })
}

/// `MXExecutorBind` with a device for each `ctx_group`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBindX(
    symbol_handle: SymbolHandle,
    dev_type: c_int,
    dev_id: c_int,
    num_map_keys: u32,
    map_keys: *mut *const c_char,
    map_dev_types: *const c_int,
    map_dev_ids: *const c_int,
    len: u32,
    in_args: *mut NDArrayHandle,
    arg_grad_store: *mut NDArrayHandle,
    grad_req_type: *mut u32,
    aux_states_len: u32,
    aux_states: *mut NDArrayHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    guard("MXExecutorBindX", || {
        let placement =
            placement((dev_type, dev_id), num_map_keys, map_keys, map_dev_types, map_dev_ids)?;
        bind(
            symbol_handle,
            &placement,
            len,
            in_args,
            arg_grad_store,
            grad_req_type,
            (list!(aux_states, aux_states_len), null_mut()),
            out,
        )
    })
}

/// `MXExecutorBindX` for an executor that takes turns with `shared_exec`, if that is not null, for the
/// memory of its activations.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBindEX(
    symbol_handle: SymbolHandle,
    dev_type: c_int,
    dev_id: c_int,
    num_map_keys: u32,
    map_keys: *mut *const c_char,
    map_dev_types: *const c_int,
    map_dev_ids: *const c_int,
    len: u32,
    in_args: *mut NDArrayHandle,
    arg_grad_store: *mut NDArrayHandle,
    grad_req_type: *mut u32,
    aux_states_len: u32,
    aux_states: *mut NDArrayHandle,
    shared_exec: ExecutorHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    guard("MXExecutorBindEX", || {
        let placement =
            placement((dev_type, dev_id), num_map_keys, map_keys, map_dev_types, map_dev_ids)?;
        bind(
            symbol_handle,
            &placement,
            len,
            in_args,
            arg_grad_store,
            grad_req_type,
            (list!(aux_states, aux_states_len), shared_exec),
            out,
        )
    })
}

/// Makes an executor for other input shapes, sharing each array that is large enough.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorReshape(
    partial_shaping: c_int,
    allow_up_sizing: c_int,
    dev_type: c_int,
    dev_id: c_int,
    num_map_keys: u32,
    map_keys: *mut *const c_char,
    map_dev_types: *const c_int,
    map_dev_ids: *const c_int,
    num_provided_arg_shapes: u32,
    provided_arg_shape_names: *mut *const c_char,
    provided_arg_shape_data: *const u32,
    provided_arg_shape_idx: *const u32,
    num_in_args: *mut u32,
    in_args: *mut *mut NDArrayHandle,
    arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32,
    aux_states: *mut *mut NDArrayHandle,
    shared_exec: ExecutorHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    guard("MXExecutorReshape", || {
        let placement =
            placement((dev_type, dev_id), num_map_keys, map_keys, map_dev_types, map_dev_ids)?;
        let shapes = caller_shapes(
            num_provided_arg_shapes,
            provided_arg_shape_idx,
            provided_arg_shape_data,
        )?;
        let executor = reshape(
            shared_exec,
            &placement,
            provided_arg_shape_names,
            shapes,
            partial_shaping,
            allow_up_sizing,
        )?;
        BindResults { num_in_args, in_args, arg_grads, num_aux_states, aux_states, out }
            .give(executor)
    })
}

/// `MXExecutorReshape` with signed extents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorReshapeEx(
    partial_shaping: c_int,
    allow_up_sizing: c_int,
    dev_type: c_int,
    dev_id: c_int,
    num_map_keys: u32,
    map_keys: *mut *const c_char,
    map_dev_types: *const c_int,
    map_dev_ids: *const c_int,
    num_provided_arg_shapes: u32,
    provided_arg_shape_names: *mut *const c_char,
    provided_arg_shape_data: *const c_int,
    provided_arg_shape_idx: *const u32,
    num_in_args: *mut u32,
    in_args: *mut *mut NDArrayHandle,
    arg_grads: *mut *mut NDArrayHandle,
    num_aux_states: *mut u32,
    aux_states: *mut *mut NDArrayHandle,
    shared_exec: ExecutorHandle,
    out: *mut ExecutorHandle,
) -> c_int {
    guard("MXExecutorReshapeEx", || {
        let placement =
            placement((dev_type, dev_id), num_map_keys, map_keys, map_dev_types, map_dev_ids)?;
        let shapes = caller_shapes(
            num_provided_arg_shapes,
            provided_arg_shape_idx,
            provided_arg_shape_data,
        )?;
        let executor = reshape(
            shared_exec,
            &placement,
            provided_arg_shape_names,
            shapes,
            partial_shaping,
            allow_up_sizing,
        )?;
        BindResults { num_in_args, in_args, arg_grads, num_aux_states, aux_states, out }
            .give(executor)
    })
}

/// Frees the handle. A pass that is queued still finishes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorFree(handle: ExecutorHandle) -> c_int {
    freeing_guard("MXExecutorFree", || free::<Executor>(handle))
}

/// Describes the graph and the memory that a pass needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorPrint(
    handle: ExecutorHandle,
    out_str: *mut *const c_char,
) -> c_int {
    guard("MXExecutorPrint", || {
        outputs!(out_str);
        *out_str = keep_text("executor text", object::<Executor>(handle, "handle")?.describe());
        Ok(())
    })
}

/// Queues a forward pass.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorForward(handle: ExecutorHandle, is_train: c_int) -> c_int {
    guard("MXExecutorForward", || object::<Executor>(handle, "handle")?.forward(is_train != 0))
}

/// Gives new handles to the arrays that every pass writes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorOutputs(
    handle: ExecutorHandle,
    out_size: *mut u32,
    out: *mut *mut NDArrayHandle,
) -> c_int {
    guard("MXExecutorOutputs", || {
        outputs!(out_size, out);
        let arrays = object::<Executor>(handle, "handle")?.current_outputs()?;
        (*out_size, *out) = (
            arrays.len() as u32,
            keep_list("executor outputs", arrays.into_iter().map(array_handle)),
        );
        Ok(())
    })
}

/// Gives the bound symbol without its repeated nodes. Fusion lives in plans, and does not show.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorGetOptimizedSymbol(
    handle: ExecutorHandle,
    out: *mut SymbolHandle,
) -> c_int {
    guard("MXExecutorGetOptimizedSymbol", || {
        symbol::give(out, object::<Executor>(handle, "handle")?.optimized_symbol())
    })
}

/// Has `callback` shown each node's outputs during every pass. It frees the array's handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSetMonitorCallback(
    handle: ExecutorHandle,
    callback: ExecutorMonitorCallback,
    callback_handle: *mut c_void,
) -> c_int {
    guard("MXExecutorSetMonitorCallback", || {
        object::<Executor>(handle, "handle")?.set_monitor(monitor(
            callback,
            callback_handle,
            false,
        ));
        Ok(())
    })
}

/// `MXExecutorSetMonitorCallback`. With `monitor_all` the callback is shown the inputs too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorSetMonitorCallbackEX(
    handle: ExecutorHandle,
    callback: ExecutorMonitorCallback,
    callback_handle: *mut c_void,
    monitor_all: CBool,
) -> c_int {
    guard("MXExecutorSetMonitorCallbackEX", || {
        object::<Executor>(handle, "handle")?.set_monitor(monitor(
            callback,
            callback_handle,
            monitor_all != 0,
        ));
        Ok(())
    })
}

/// With no list its length says nothing, and must not size an allocation.
unsafe fn heads(list: *mut NDArrayHandle, len: u32) -> Result<Vec<Option<Tracked>>> {
    super::autograd::heads(list, if list.is_null() { 0 } else { len })
}

/// `MXExecutorBackwardEx` in training mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBackward(
    handle: ExecutorHandle,
    len: u32,
    head_grads: *mut NDArrayHandle,
) -> c_int {
    guard("MXExecutorBackward", || {
        object::<Executor>(handle, "handle")?.backward(heads(head_grads, len)?, true)
    })
}

/// Queues the backward pass of the last forward pass. Head gradients that are not given are ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXExecutorBackwardEx(
    handle: ExecutorHandle,
    len: u32,
    head_grads: *mut NDArrayHandle,
    is_train: c_int,
) -> c_int {
    guard("MXExecutorBackwardEx", || {
        object::<Executor>(handle, "handle")?.backward(heads(head_grads, len)?, is_train != 0)
    })
}
