//! `autograd.Function`: a call that has already run, recorded with a backward pass of the caller's.

use super::{Callbacks, RawList, handle_for, with_modes};
use crate::base::{Result, Signature, ensure};
use crate::runtime::Array;
use crate::runtime::autograd::{Pull, Pullback, Saved, Source, Tracked, record};
use std::ffi::{c_int, c_void};

const BACKWARD: usize = 0;
const DELETE: usize = 1;

type Backward =
    unsafe extern "C" fn(c_int, c_int, *mut *mut c_void, *const c_int, c_int, *mut c_void) -> c_int;

struct FunctionPullback {
    callbacks: Callbacks,
    inputs: Vec<Signature>,
    /// The callback may have kept these for itself.
    _constants: Vec<Saved>,
}

/// # Safety
/// `list` must hold the callbacks of `CustomFunctionCallbacks`.
pub unsafe fn record_function(
    inputs: &[Tracked],
    outputs: Vec<Array>,
    list: &RawList,
) -> Result<Vec<Tracked>> {
    // SAFETY: by the contract above.
    let callbacks = unsafe { Callbacks::copy(list, DELETE) }?;
    let signatures = inputs.iter().map(|input| input.array.signature()).collect();
    Ok(record(inputs, outputs, Source::Opaque, |_, _| {
        let constants = inputs.iter().filter(|input| !input.needs_gradient());
        let _constants = constants.map(|input| Saved::by_foreign_code(&input.array)).collect();
        Box::new(FunctionPullback { callbacks, inputs: signatures, _constants })
    }))
}

impl Pullback for FunctionPullback {
    /// A callback may make a gradient of its own, or have any other effect.
    fn acts_alone(&self, _wanted: &[bool]) -> bool {
        true
    }

    fn pull(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        ensure!(!request.env.recording, "an autograd.Function has no higher-order gradient");
        let heads = request.head_arrays()?;
        let zeros =
            |input: &Signature| Array::zeros(&input.shape, input.dtype, request.env.context);
        let gradients = self.inputs.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        let mut handles: Vec<_> = heads.iter().chain(&gradients).map(handle_for).collect();
        // The frontend stops at the first null request, so every gradient is asked for.
        let (requests, training) = (vec![1; gradients.len()], request.env.training);
        // SAFETY: that is the type of this entry, and the lists have the lengths that it is told.
        with_modes(training, false, || unsafe {
            self.callbacks.call(
                BACKWARD,
                "autograd.Function backward",
                |backward: Backward, context| {
                    backward(
                        heads.len() as c_int,
                        gradients.len() as c_int,
                        handles.as_mut_ptr(),
                        requests.as_ptr(),
                        training.into(),
                        context,
                    )
                },
            )
        })?;
        Ok(request.keep_wanted(gradients))
    }
}
