//! Stands in for `engine::waiting`, with a futex that never wakes spuriously. So a lost wake-up
//! leaves its sleeper asleep, which loom reports as a deadlock.
//!
//! Threads only switch just before an operation on one of loom's objects. The load of the word and
//! the change of the queue after it are therefore one step, as they are in the kernel.

use crate::base::sync::atomic::{AtomicU32, Ordering::SeqCst};
use crate::execution;
use std::cell::Cell;

thread_local!(static HAS_SPUN: Cell<bool> = const { Cell::new(false) });

pub fn sleep_on(word: &AtomicU32, seen: u32) {
    HAS_SPUN.set(false);
    if word.load(SeqCst) == seen {
        execution::sleep(std::ptr::from_ref(word).addr());
    }
}

pub fn wake(word: &AtomicU32, sleepers: usize) {
    word.load(SeqCst);
    execution::wake(std::ptr::from_ref(word).addr(), sleepers);
}

/// A yield hides schedules from loom, so only a thread that keeps spinning does it.
pub fn spin_until(happened: impl Fn() -> bool) -> bool {
    let has_happened = happened();
    if HAS_SPUN.replace(!has_happened) && !has_happened {
        loom::thread::yield_now();
    }
    has_happened
}
