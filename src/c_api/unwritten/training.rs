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
