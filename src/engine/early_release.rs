//! Lets a long task give up an output that is final, so that whoever waits for it can start.

use super::pool;
use super::scheduler::{Access, Var};
use std::cell::RefCell;
use std::mem::ManuallyDrop;

thread_local! {
    // Empty between tasks, so it can do without a destructor: see `cpu::per_thread`.
    static HELD: RefCell<ManuallyDrop<Option<Access>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

/// Runs the body of a queued task, which must not unwind. Returns what the task still holds.
pub(super) fn holding<T>(access: Access, body: impl FnOnce() -> T) -> (Access, T) {
    let outer = HELD.replace(ManuallyDrop::new(Some(access)));
    let result = body();
    (HELD.replace(outer).take().expect("it was set above"), result)
}

/// For the body of a task that will not touch this output again, not even if it fails. The output
/// then carries no error of the task's. A task that runs inline is short, and keeps what it holds.
pub fn release_early(output: &Var) {
    if let Some(part) = HELD.with_borrow_mut(|held| Some(held.as_mut()?.split_off(output))) {
        pool::finish(None, &part, None);
    }
}
