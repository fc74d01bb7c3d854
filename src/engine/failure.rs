//! Deferred errors.

use super::Work;
use crate::base::error::catch_panic;
use crate::base::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::base::{Error, Result};
use std::sync::{Arc, Weak};

/// One error, shared by every variable that it reached, so that one report clears them all.
#[derive(Clone)]
pub struct Failure(Arc<Shared>);

struct Shared {
    error: Error,
    reported: AtomicBool,
}

impl Failure {
    pub fn is_pending(&self) -> bool {
        !self.0.reported.load(Relaxed)
    }

    pub fn report(&self) -> Error {
        self.0.reported.store(true, Relaxed);
        self.0.error.clone()
    }
}

/// Runs `work` unless an input has failed. Returns the failure that its outputs must carry.
pub fn attempt(work: &mut dyn Work, inherited: Option<Failure>) -> Option<Failure> {
    let failure = inherited.or_else(|| {
        let error = catch_panic(|| work.run()).err()?;
        Some(Failure(Arc::new(Shared { error, reported: AtomicBool::new(false) })))
    })?;
    // A panic here would leave the task's variables claimed for ever.
    let _ = catch_panic(|| {
        work.abandon();
        Ok(())
    });
    Some(failure)
}

/// The failures that a wait-all has yet to see.
pub struct FailureLog {
    /// Kept alive even when their arrays are gone. Bounded, since only one is ever reported.
    oldest: Vec<Failure>,
    newer: Vec<Weak<Shared>>,
}

impl FailureLog {
    const KEPT: usize = 64;

    pub const fn new() -> Self {
        Self { oldest: Vec::new(), newer: Vec::new() }
    }

    pub fn record(&mut self, failure: &Failure) {
        self.oldest.retain(Failure::is_pending);
        if self.oldest.iter().any(|known| Arc::ptr_eq(&known.0, &failure.0)) {
            return;
        }
        if self.oldest.len() < Self::KEPT {
            return self.oldest.push(failure.clone());
        }
        if self.newer.len() == self.newer.capacity() {
            self.newer.retain(|shared| shared.strong_count() > 0);
        }
        let weak = Arc::downgrade(&failure.0);
        if !self.newer.last().is_some_and(|last| last.ptr_eq(&weak)) {
            self.newer.push(weak);
        }
    }

    /// Once an error has been reported, a wait-all need not repeat it for arrays that are gone.
    pub fn forget_repeats_of(&mut self, error: &Error) {
        let is_repeat = |known: &Failure| known.0.error.message() == error.message();
        self.oldest.retain(|known| Arc::strong_count(&known.0) > 1 || !is_repeat(known));
    }

    pub fn report_all(&mut self) -> Result<()> {
        let newer = self.newer.drain(..).filter_map(|shared| shared.upgrade().map(Failure));
        let mut result = Ok(());
        for failure in self.oldest.drain(..).chain(newer).filter(Failure::is_pending) {
            result = result.and(Err(failure.report()));
        }
        result
    }
}
