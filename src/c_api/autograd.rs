//! Autograd: the calling thread's modes, the gradients attached to arrays, and backward passes.

use super::ndarray::tracked_list;
use super::prelude::*;
use crate::base::thread_state;
use crate::profiler::Category;
use crate::runtime::autograd::{self, GradRequest, Options, Tracked};
use crate::runtime::imperative::Env;

/// Sets the calling thread's recording mode, and gives the previous one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradSetIsRecording(is_recording: c_int, prev: *mut c_int) -> c_int {
    guard("MXAutogradSetIsRecording", || {
        outputs!(prev);
        *prev = thread_state::set_recording(is_recording != 0).into();
        Ok(())
    })
}

/// Sets the calling thread's training mode, and gives the previous one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradSetIsTraining(is_training: c_int, prev: *mut c_int) -> c_int {
    guard("MXAutogradSetIsTraining", || {
        outputs!(prev);
        *prev = thread_state::set_training(is_training != 0).into();
        Ok(())
    })
}

/// Gives the calling thread's recording mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradIsRecording(curr: *mut bool) -> c_int {
    guard("MXAutogradIsRecording", || {
        outputs!(curr);
        *curr = thread_state::is_recording();
        Ok(())
    })
}

/// Gives the calling thread's training mode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradIsTraining(curr: *mut bool) -> c_int {
    guard("MXAutogradIsTraining", || {
        outputs!(curr);
        *curr = thread_state::is_training();
        Ok(())
    })
}

/// Attaches a gradient array to each variable. Requests are 0 for none, 1 to write and 3 to add.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradMarkVariables(
    num_var: u32,
    var_handles: *mut NDArrayHandle,
    reqs_array: *mut u32,
    grad_handles: *mut NDArrayHandle,
) -> c_int {
    guard("MXAutogradMarkVariables", || {
        let variables = objects::<NDArray>(var_handles, num_var, "var_handles")?;
        let gradients = objects::<NDArray>(grad_handles, num_var, "grad_handles")?;
        let requests = list!(reqs_array, num_var)
            .iter()
            .map(|&code| GradRequest::from_code(code))
            .collect::<Result<Vec<_>>>()?;
        let mut marks = variables.iter().zip(gradients).zip(requests);
        marks.try_for_each(|((variable, gradient), request)| {
            variable.mark_variable(gradient.get(), request)
        })
    })
}

/// Gives a new handle to the attached gradient, or null if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetGrad(handle: NDArrayHandle, out: *mut NDArrayHandle) -> c_int {
    guard("MXNDArrayGetGrad", || {
        outputs!(out);
        let gradient = object::<NDArray>(handle, "handle")?.gradient();
        *out =
            gradient.map_or(std::ptr::null_mut(), |gradient| new_handle(NDArray::from(gradient)));
        Ok(())
    })
}

/// Gives a new handle to the same memory, with no gradient attached.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayDetach(handle: NDArrayHandle, out: *mut NDArrayHandle) -> c_int {
    guard("MXNDArrayDetach", || {
        outputs!(out);
        *out = new_handle(NDArray::from(object::<NDArray>(handle, "handle")?.get().cloned()));
        Ok(())
    })
}

/// Notes whether the attached gradient is fresh.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArraySetGradState(handle: NDArrayHandle, state: c_int) -> c_int {
    guard("MXNDArraySetGradState", || {
        object::<NDArray>(handle, "handle")?.set_gradient_fresh(state != 0)
    })
}

/// Gives whether the attached gradient is fresh.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNDArrayGetGradState(handle: NDArrayHandle, out: *mut c_int) -> c_int {
    guard("MXNDArrayGetGradState", || {
        outputs!(out);
        *out = object::<NDArray>(handle, "handle")?.is_gradient_fresh().into();
        Ok(())
    })
}

/// Head gradients. The list, or any handle in it, may be null.
pub unsafe fn heads(handles: *mut NDArrayHandle, count: u32) -> Result<Vec<Option<Tracked>>> {
    if handles.is_null() {
        return Ok(vec![None; count as usize]);
    }
    let head = |&handle| {
        optional_object::<NDArray>(handle, "the head gradients")?
            .filter(|head| head.get().is_some())
            .map(NDArray::tracked)
            .transpose()
    };
    list!(handles, count).iter().map(head).collect()
}

fn options(retain_graph: c_int, create_graph: c_int, is_train: c_int) -> Options {
    let env = Env {
        training: is_train != 0,
        recording: create_graph != 0,
        ..Env::current(Category::Imperative)
    };
    Options { retain_graph: retain_graph != 0, env }
}

/// `MXAutogradBackward` with head gradients of ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradComputeGradient(
    num_output: u32,
    output_handles: *mut NDArrayHandle,
) -> c_int {
    guard("MXAutogradComputeGradient", || {
        let outputs = tracked_list(output_handles, num_output, "output_handles")?;
        autograd::backward(&outputs, &vec![None; outputs.len()], options(0, 0, 1))
    })
}

/// Puts the gradient of each variable that the outputs depend on into its attached array. A head
/// gradient that is null is ones. The history is freed unless `retain_graph` is set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradBackward(
    num_output: u32,
    output_handles: *mut NDArrayHandle,
    ograd_handles: *mut NDArrayHandle,
    retain_graph: c_int,
) -> c_int {
    guard("MXAutogradBackward", || {
        let outputs = tracked_list(output_handles, num_output, "output_handles")?;
        autograd::backward(
            &outputs,
            &heads(ograd_handles, num_output)?,
            options(retain_graph, 0, 1),
        )
    })
}

/// `MXAutogradBackward`, or with variables, gives their gradients as new arrays instead. With
/// `create_graph` the pass is itself recorded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradBackwardEx(
    num_output: u32,
    output_handles: *mut NDArrayHandle,
    ograd_handles: *mut NDArrayHandle,
    num_variables: u32,
    var_handles: *mut NDArrayHandle,
    retain_graph: c_int,
    create_graph: c_int,
    is_train: c_int,
    grad_handles: *mut *mut NDArrayHandle,
    grad_stypes: *mut *mut c_int,
) -> c_int {
    guard("MXAutogradBackwardEx", || {
        let outputs = tracked_list(output_handles, num_output, "output_handles")?;
        let (heads, options) =
            (heads(ograd_handles, num_output)?, options(retain_graph, create_graph, is_train));
        if num_variables == 0 {
            return autograd::backward(&outputs, &heads, options);
        }
        outputs!(grad_handles, grad_stypes);
        let gradients = autograd::gradients(
            &outputs,
            &heads,
            &tracked_list(var_handles, num_variables, "var_handles")?,
            options,
        )?;
        *grad_stypes =
            keep_list("gradient storage types", gradients.iter().map(|x| x.array.storage().code()));
        *grad_handles = keep_list(
            "gradients",
            gradients.into_iter().map(|gradient| new_handle(NDArray::from(gradient))),
        );
        Ok(())
    })
}

/// Gives the recorded history of an array as a symbol.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXAutogradGetSymbol(
    handle: NDArrayHandle,
    out: *mut SymbolHandle,
) -> c_int {
    guard("MXAutogradGetSymbol", || {
        super::symbol::give(
            out,
            autograd::to_symbol(&object::<NDArray>(handle, "handle")?.tracked()?)?,
        )
    })
}
