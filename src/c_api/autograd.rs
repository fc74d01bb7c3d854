//! The calling thread's recording and training modes, and the gradients attached to arrays.

use super::prelude::*;
use crate::base::thread_state;
use crate::runtime::ndarray::GradRequest;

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
        list!(reqs_array, num_var)
            .iter()
            .try_for_each(|&code| GradRequest::from_code(code).map(drop))?;
        variables
            .iter()
            .zip(gradients)
            .try_for_each(|(variable, gradient)| variable.mark_variable(gradient.get()))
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
