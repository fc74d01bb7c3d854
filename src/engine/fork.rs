//! `fork` and exit.
//!
//! Before a fork the gate closes, calls in progress end, and the queue drains, so both processes
//! have every result. At exit nothing is torn down: workers are detached, statics are never
//! dropped, and the library cannot be unloaded, so pending work simply ends with the process.

use super::scheduler::{SCHEDULER, Scheduler};
use super::{loops, pool};
use crate::base::sync::MutexGuard;
use crate::base::{fork_gate, lineage};
use crate::os::process;
use crate::profiler;
use std::cell::Cell;
use std::mem::ManuallyDrop;

thread_local! {
    /// Held across the fork, because idle workers take this lock to look for jobs.
    static HELD: Cell<Option<ManuallyDrop<MutexGuard<'static, Scheduler>>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    // The owner of a reservation may have to pass the gate before it can finish.
    if SCHEDULER.lock().reservations > 0 {
        pool::drain();
    }
    fork_gate::close_and_wait();
    pool::drain();
    HELD.set(Some(ManuallyDrop::new(SCHEDULER.lock())));
    lineage::count_child();
}

fn unlock() {
    drop(HELD.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_parent() {
    unlock();
    fork_gate::reopen_in_parent();
}

extern "C" fn in_child() {
    unlock();
    lineage::become_child();
    pool::forget_threads();
    loops::forget_visitors();
    profiler::detach_in_child();
    fork_gate::reopen_in_child();
}

extern "C" fn at_exit() {
    profiler::dump_at_exit();
}

extern "C" fn at_load() {
    // SAFETY: the handlers are safe functions.
    unsafe { process::call_around_fork(Some(before_fork), Some(in_parent), Some(in_child)) };
    process::call_at_exit(at_exit);
    profiler::start_if_asked_by_environment();
}

// Registering at first use would race with a fork.
process::call_at_load!(at_load);
