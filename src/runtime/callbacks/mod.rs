//! Foreign code that the library calls: Custom operators, `autograd.Function`, and deleters.
//!
//! A callback runs on the thread whose call needs it, before that call returns, with no lock and no
//! engine variable held. It is given the real arrays, so the work that it queues is ordered like any
//! other. It may therefore block, call back in or fork, its failure reaches exactly its caller, and
//! no callback is ever pending when the process forks or exits.

pub mod custom_op;
pub mod deleters;
pub mod function;
pub mod legacy_ops;
pub mod property;

use super::Array;
use crate::base::thread_state;
use crate::base::{Result, ensure, error, fork_gate};
use once_cell::sync::OnceCell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

type Generic = unsafe extern "C" fn() -> c_int;

/// The layout of `MXCallbackList`.
#[repr(C)]
pub struct RawList {
    count: c_int,
    callbacks: *const Option<Generic>,
    contexts: *const *mut c_void,
}

impl RawList {
    const EMPTY: Self = Self { count: 0, callbacks: std::ptr::null(), contexts: std::ptr::null() };
}

/// Makes a handle, which the callback then owns. The C API provides it.
pub static NEW_HANDLE: OnceCell<fn(Array) -> *mut c_void> = OnceCell::new();

fn handle_for(array: &Array) -> *mut c_void {
    NEW_HANDLE.get().expect("set before any callback is accepted")(array.clone())
}

fn zeros_like(arrays: &[Array]) -> Result<Vec<Array>> {
    arrays.iter().map(|array| Array::zeros(array.shape(), array.dtype(), array.context())).collect()
}

static SHUT_DOWN: AtomicBool = AtomicBool::new(false);

/// From now on callback lists are not deleted: the interpreter that they lead into is going away.
pub fn note_shutdown() {
    SHUT_DOWN.store(true, Relaxed);
}

/// A copy of a callback list. Dropping it has its delete callback called.
struct Callbacks {
    /// Each function, and the address of its context.
    entries: Vec<(Option<Generic>, usize)>,
    delete_index: usize,
}

impl Callbacks {
    /// # Safety
    /// The list must be valid, and its functions stay so until the one at `delete_index` is called.
    unsafe fn copy(list: &RawList, delete_index: usize) -> Result<Self> {
        ensure!(
            list.count > 0 && !list.callbacks.is_null() && !list.contexts.is_null(),
            "the list of callbacks is empty"
        );
        // SAFETY: by the contract above.
        let entry = |i| unsafe {
            (list.callbacks.add(i).read(), list.contexts.add(i).read().expose_provenance())
        };
        Ok(Self { entries: (0..list.count as usize).map(entry).collect(), delete_index })
    }

    fn has(&self, index: usize) -> bool {
        self.entries.get(index).is_some_and(|entry| entry.0.is_some())
    }

    /// Has `invoke` call entry `index` with its context. Callbacks return nonzero for success.
    ///
    /// # Safety
    /// `F` must be that entry's function pointer type.
    unsafe fn call<F>(
        &self,
        index: usize,
        what: &str,
        invoke: impl FnOnce(F, *mut c_void) -> c_int,
    ) -> Result<()> {
        let entry =
            self.entries.get(index).and_then(|&(function, context)| Some((function?, context)));
        let (function, context) = entry.ok_or_else(|| error!("there is no {what} callback"))?;
        // SAFETY: by the contract above.
        let function: F = unsafe { std::mem::transmute_copy(&function) };
        let status = fork_gate::step_outside(|| {
            invoke(function, std::ptr::with_exposed_provenance_mut(context))
        });
        ensure!(status != 0, "the {what} callback failed");
        Ok(())
    }
}

impl Drop for Callbacks {
    fn drop(&mut self) {
        if self.has(self.delete_index) && !SHUT_DOWN.load(Relaxed) {
            let last =
                Self { entries: vec![self.entries[self.delete_index]], delete_index: usize::MAX };
            deleters::defer(move || {
                type Delete = unsafe extern "C" fn(*mut c_void) -> c_int;
                // SAFETY: that is the type of every delete callback. Nobody is left to hear of a failure.
                let _ =
                    unsafe { last.call(0, "delete", |delete: Delete, context| delete(context)) };
            });
        }
    }
}

/// Runs a forward or backward callback in the modes that it expects, and restores the caller's.
fn with_modes<T>(training: bool, recording: bool, body: impl FnOnce() -> T) -> T {
    let before = (thread_state::set_training(training), thread_state::set_recording(recording));
    let result = body();
    thread_state::set_training(before.0);
    thread_state::set_recording(before.1);
    result
}
