//! Graphs that are called like operators. Any number of threads may share one, with any flags.

use super::ndarray::{array, array_handle};
use super::operators::call_on_arrays;
use super::prelude::*;
use super::results::{keep_text, to_c_string};
use super::symbol;
use crate::base::fork_gate::step_outside;
use crate::runtime::cached_op::CachedOp;
use crate::runtime::interpreter::{Monitor, Sighting};
use std::sync::Arc;

unsafe fn create(
    handle: SymbolHandle,
    flags: &[(&str, &str)],
    out: *mut CachedOpHandle,
) -> Result<()> {
    outputs!(out);
    *out = new_handle(CachedOp::new(&symbol::read(handle, "handle")?, flags)?);
    Ok(())
}

/// Makes a CachedOp from a symbol.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOp(handle: SymbolHandle, out: *mut CachedOpHandle) -> c_int {
    guard("MXCreateCachedOp", || create(handle, &[], out))
}

/// `MXCreateCachedOp` with flags, which are checked but change nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOpEx(
    handle: SymbolHandle,
    num_flags: c_int,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut CachedOpHandle,
) -> c_int {
    guard("MXCreateCachedOpEx", || create(handle, &pairs(keys, vals, num_flags)?, out))
}

/// The same as `MXCreateCachedOpEx`: every CachedOp is thread-safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCreateCachedOpEX(
    handle: SymbolHandle,
    num_flags: c_int,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut CachedOpHandle,
    _thread_safe: CBool,
) -> c_int {
    guard("MXCreateCachedOpEX", || create(handle, &pairs(keys, vals, num_flags)?, out))
}

/// Frees the handle. Calls that are queued still finish.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXFreeCachedOp(handle: CachedOpHandle) -> c_int {
    freeing_guard("MXFreeCachedOp", || free::<CachedOp>(handle))
}

/// Calls the graph on all its variables, in the order of `NNSymbolListInputNames`. Outputs are as
/// for `MXImperativeInvoke`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInvokeCachedOp(
    handle: CachedOpHandle,
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: *mut c_int,
    outputs: *mut *mut NDArrayHandle,
) -> c_int {
    guard("MXInvokeCachedOp", || {
        let op = object::<CachedOp>(handle, "handle")?;
        call_on_arrays(
            (num_inputs, inputs),
            (num_outputs, outputs),
            None,
            "CachedOp",
            |inputs, targets| op.call(inputs, targets),
        )
    })
}

/// `MXInvokeCachedOp`, which also gives the storage type of each output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXInvokeCachedOpEx(
    handle: CachedOpHandle,
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    num_outputs: *mut c_int,
    outputs: *mut *mut NDArrayHandle,
    out_stypes: *mut *const c_int,
) -> c_int {
    guard("MXInvokeCachedOpEx", || {
        let op = object::<CachedOp>(handle, "handle")?;
        call_on_arrays(
            (num_inputs, inputs),
            (num_outputs, outputs),
            Some(out_stypes),
            "CachedOp",
            |inputs, targets| op.call(inputs, targets),
        )
    })
}

/// Not in the original. Runs an inference pass on the inputs several times, and gives the compiled
/// program as text for people to read, with the shortest time of each instruction.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn RemxDescribeCachedOp(
    handle: CachedOpHandle,
    num_inputs: c_int,
    inputs: *mut NDArrayHandle,
    out: *mut *const c_char,
) -> c_int {
    guard("RemxDescribeCachedOp", || {
        outputs!(out);
        let op = object::<CachedOp>(handle, "handle")?;
        let input = |&handle| Ok(array(handle, "inputs")?.clone().into());
        let inputs = list!(inputs, num_inputs).iter().map(input).collect::<Result<Vec<_>>>()?;
        *out = keep_text("plan", op.describe(&inputs)?);
        Ok(())
    })
}

/// Has `callback` shown each node's outputs, and its inputs too with `monitor_all`, during every
/// call. The callback frees the array's handle. Null removes it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXCachedOpRegisterOpHook(
    handle: NDArrayHandle,
    callback: CachedOpMonitorCallback,
    monitor_all: CBool,
) -> c_int {
    guard("MXCachedOpRegisterOpHook", || {
        let hook = callback.map(|callback| {
            let show = move |seen: Sighting| {
                if !seen.is_variable {
                    let (name, op_name, array) = (
                        to_c_string(seen.name),
                        to_c_string(seen.op_name),
                        array_handle(seen.array.clone()),
                    );
                    step_outside(|| callback(name.as_ptr(), op_name.as_ptr(), array));
                }
            };
            Monitor { callback: Arc::new(show), sees_inputs: monitor_all != 0 }
        });
        object::<CachedOp>(handle, "handle")?.set_hook(hook);
        Ok(())
    })
}
