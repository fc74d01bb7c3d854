//! Deferred errors.

use super::Work;
use super::scheduler::TaskId;
use crate::base::error::catch_panic;
use crate::base::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::base::{Error, Result};
use std::collections::VecDeque;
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

    fn says_the_same_as(&self, error: &Error) -> bool {
        self.0.error.message() == error.message()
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

struct Logged {
    failure: Failure,
    /// A later call has reported an equal error.
    is_repeat: bool,
}

impl Logged {
    /// Once an error has been reported, a wait-all need not repeat it for arrays that are gone.
    fn is_due(&self) -> bool {
        self.failure.is_pending() && (!self.is_repeat || Arc::strong_count(&self.failure.0) > 1)
    }
}

/// The failures that a wait-all has yet to see.
pub struct FailureLog {
    /// Kept alive even when their arrays are gone. Bounded, since only one is ever reported.
    oldest: Vec<Logged>,
    newer: Vec<Weak<Shared>>,
    /// The latest reports, each with the first task pushed after it. Earlier tasks may run later.
    reports: VecDeque<(Error, TaskId)>,
}

impl FailureLog {
    const KEPT: usize = 64;

    pub const fn new() -> Self {
        Self { oldest: Vec::new(), newer: Vec::new(), reports: VecDeque::new() }
    }

    /// `task` is `None` for one that ran as it was pushed.
    pub fn record(&mut self, failure: &Failure, task: Option<TaskId>) {
        self.oldest.retain(Logged::is_due);
        if self.oldest.iter().any(|known| Arc::ptr_eq(&known.failure.0, &failure.0)) {
            return;
        }
        if self.oldest.len() < Self::KEPT {
            let is_repeat = self.reports.iter().any(|(error, next_task)| {
                task.is_some_and(|task| task < *next_task) && failure.says_the_same_as(error)
            });
            return self.oldest.push(Logged { failure: failure.clone(), is_repeat });
        }
        if self.newer.len() == self.newer.capacity() {
            self.newer.retain(|shared| shared.strong_count() > 0);
        }
        let weak = Arc::downgrade(&failure.0);
        if !self.newer.last().is_some_and(|last| last.ptr_eq(&weak)) {
            self.newer.push(weak);
        }
    }

    /// Marks the equal failures of the tasks before `next_task`, whether or not those have run.
    pub fn mark_repeats_of(&mut self, error: &Error, next_task: TaskId) {
        for known in &mut self.oldest {
            known.is_repeat |= known.failure.says_the_same_as(error);
        }
        self.reports.truncate(Self::KEPT - 1);
        self.reports.push_front((error.clone(), next_task));
    }

    pub fn report_all(&mut self) -> Result<()> {
        let oldest = self.oldest.drain(..).filter(Logged::is_due).map(|known| known.failure);
        let newer = self.newer.drain(..).filter_map(|shared| shared.upgrade().map(Failure));
        let mut result = Ok(());
        for failure in oldest.chain(newer).filter(Failure::is_pending) {
            result = result.and(Err(failure.report()));
        }
        result
    }
}
