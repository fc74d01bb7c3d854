//! Keeps `fork` from copying the library in the middle of a change.
//!
//! Every C call is inside the gate, except while it runs a foreign callback. A fork closes the gate
//! and waits until nobody is inside, so the child inherits no held lock and no half-made value.

use super::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use super::sync::thread;
use std::time::Duration;

static INSIDE: AtomicUsize = AtomicUsize::new(0);
static FORKS_WAITING: AtomicUsize = AtomicUsize::new(0);

const POLL: Duration = Duration::from_micros(100);

/// The calling thread is inside the gate while this lives.
pub struct Inside(());

pub fn enter() -> Inside {
    loop {
        INSIDE.fetch_add(1, SeqCst);
        if FORKS_WAITING.load(SeqCst) == 0 {
            return Inside(());
        }
        INSIDE.fetch_sub(1, SeqCst);
        while FORKS_WAITING.load(SeqCst) != 0 {
            thread::sleep(POLL);
        }
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        INSIDE.fetch_sub(1, SeqCst);
    }
}

/// Runs foreign code from inside the gate. The code may need an interpreter lock that a forking
/// thread holds, or may fork itself. The caller must hold no lock and no engine variable.
pub fn step_outside<T>(foreign: impl FnOnce() -> T) -> T {
    drop(Inside(()));
    let result = foreign();
    std::mem::forget(enter());
    result
}

pub fn close_and_wait() {
    FORKS_WAITING.fetch_add(1, SeqCst);
    while INSIDE.load(SeqCst) != 0 {
        thread::sleep(POLL);
    }
}

pub fn reopen_in_parent() {
    FORKS_WAITING.fetch_sub(1, SeqCst);
}

pub fn reopen_in_child() {
    INSIDE.store(0, SeqCst);
    FORKS_WAITING.store(0, SeqCst);
}
