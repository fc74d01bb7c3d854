//! Operators and gradients that the program supplies as callbacks. They run on the thread whose call
//! needs them, before it returns. They own the handles that they are given, and return nonzero for
//! success.

use super::ndarray::{array_handle, tracked_list};
use super::prelude::*;
use crate::runtime::callbacks::property::{self, Creator};
use crate::runtime::callbacks::{NEW_HANDLE, RawList, function};

/// Registers a Custom operator. A second registration of a name replaces the first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCustomOpRegister(
    op_type: *const c_char,
    creator: CustomOpPropCreator,
) -> c_int {
    guard("MXCustomOpRegister", || {
        let op_type = text!(op_type);
        // The two types differ only in the name of the list's struct.
        let creator = std::mem::transmute::<CustomOpPropCreator, Option<Creator>>(creator);
        NEW_HANDLE.get_or_init(|| array_handle);
        property::register(
            op_type,
            creator.ok_or_else(|| error!("the creator of {op_type} is null"))?,
        );
        Ok(())
    })
}

/// Records that `outputs` were computed from `inputs`, with the given backward pass.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCustomFunctionRecord(
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: c_int,
    outputs: *mut NDArrayHandle,
    callbacks: *mut MXCallbackList,
) -> c_int {
    guard("MXCustomFunctionRecord", || {
        let (inputs, targets) = (
            tracked_list(inputs, num_inputs, "inputs")?,
            objects::<NDArray>(outputs, num_outputs, "outputs")?,
        );
        let list = callbacks
            .cast::<RawList>()
            .as_ref()
            .ok_or_else(|| error!("the argument callbacks is null"))?;
        targets.iter().try_for_each(|target| target.check_recordable(&[]))?;
        let arrays = targets.iter().map(|target| target.array().cloned()).collect::<Result<_>>()?;
        NEW_HANDLE.get_or_init(|| array_handle);
        targets
            .iter()
            .zip(function::record_function(&inputs, arrays, list)?)
            .for_each(|(target, result)| target.adopt(result));
        Ok(())
    })
}
