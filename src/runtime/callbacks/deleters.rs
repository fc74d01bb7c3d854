//! Deleters can be Python code, so they never run where the last user happens to let go: on a
//! worker, or under a lock. They wait here for the end of a C call.

use crate::base::error::catch_panic;
use crate::base::settings;
use crate::base::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

static DUE: Mutex<Vec<Box<dyn FnOnce() + Send>>> = Mutex::new(Vec::new());
static ANY_DUE: AtomicBool = AtomicBool::new(false);

pub fn defer(deleter: impl FnOnce() + Send + 'static) {
    DUE.lock().push(Box::new(deleter));
    ANY_DUE.store(true, Release);
}

/// Call from inside the fork gate, with no lock held.
#[inline]
pub fn run_due() {
    if ANY_DUE.load(Relaxed) && ANY_DUE.swap(false, Acquire) {
        let due = std::mem::take(&mut *DUE.lock());
        due.into_iter().for_each(run_guarded);
    }
}

/// A deleter has no caller to report to, and a panic must not reach foreign code.
pub fn run_guarded(deleter: impl FnOnce()) {
    let outcome = catch_panic(|| {
        deleter();
        Ok(())
    });
    if let Err(error) = outcome {
        settings::warn(&format!("a deleter failed: {error}"));
    }
}
