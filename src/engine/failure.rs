//! Deferred errors.
//!
//! What a failure stops is decided by the order of the pushes and reports, and never by the schedule.

use super::Work;
use super::scheduler::{Mode, TaskId};
use crate::base::error::catch_panic;
use crate::base::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use crate::base::{Error, Result};
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

const NEVER: TaskId = usize::MAX as TaskId;

/// One error, shared by every variable that it reached.
#[derive(Clone)]
pub struct Failure(Arc<Shared>);

struct Shared {
    error: Error,
    /// The first task that was pushed after its first report.
    reported_at: AtomicUsize,
    /// A wait-all has reported it, which counts for every variable.
    is_cleared: AtomicBool,
}

impl Failure {
    fn new(error: Error) -> Self {
        let (reported_at, is_cleared) = (AtomicUsize::new(NEVER as usize), AtomicBool::new(false));
        Self(Arc::new(Shared { error, reported_at, is_cleared }))
    }

    fn reported_at(&self) -> TaskId {
        self.0.reported_at.load(Relaxed) as TaskId
    }

    fn is_pending(&self) -> bool {
        self.reported_at() == NEVER
    }

    /// Only under the scheduler's lock.
    pub fn report(&self, next_task: TaskId) -> Error {
        self.0.reported_at.store(self.reported_at().min(next_task) as usize, Relaxed);
        self.0.error.clone()
    }

    fn says_the_same_as(&self, error: &Error) -> bool {
        self.0.error.message() == error.message()
    }
}

/// Who asks for a variable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    Task,
    /// A call that waits, and so can report an error.
    Caller,
}

/// What a variable carries after the task that was to write it failed, or was skipped.
pub struct Mark {
    pub failure: Failure,
    /// It has no value of use. An array that only missed an update, such as a weight, still has.
    is_lost: bool,
    /// The first task that was pushed after a caller read this variable and got the error.
    read_at: TaskId,
}

impl Mark {
    pub fn new(failure: Failure, mode: Mode, earlier: Option<&Self>) -> Self {
        let is_lost = mode == Mode::Write || earlier.is_some_and(|mark| mark.is_lost);
        Self { failure, is_lost, read_at: NEVER }
    }

    pub fn note_read(&mut self, next_task: TaskId) {
        self.read_at = self.read_at.min(next_task);
    }

    /// Whether this use of the variable gets the failure. After the report, overwriting it or
    /// computing with a value that is still of use goes ahead, so a loop can skip a bad batch.
    pub fn stops(&self, task: TaskId, mode: Mode, asker: Asker) -> bool {
        let is_unread = mode != Mode::Write && task < self.read_at;
        !self.failure.0.is_cleared.load(Relaxed)
            && (task < self.failure.reported_at()
                || is_unread && (self.is_lost || asker == Asker::Caller))
    }
}

/// Runs `work` unless an input has failed. Returns the failure that its outputs must carry.
pub fn attempt(work: &mut dyn Work, inherited: Option<Failure>) -> Option<Failure> {
    let failure = inherited.or_else(|| catch_panic(|| work.run()).err().map(Failure::new))?;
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

    /// Gives the oldest error. The arrays of one that says something else still raise when read.
    pub fn report_all(&mut self, next_task: TaskId) -> Result<()> {
        let oldest = self.oldest.drain(..).filter(Logged::is_due).map(|known| known.failure);
        let newer = self.newer.drain(..).filter_map(|shared| shared.upgrade().map(Failure));
        let mut result = Ok(());
        for failure in oldest.chain(newer).filter(Failure::is_pending) {
            result = result.and(Err(failure.report(next_task)));
            let is_shown = result.as_ref().is_err_and(|error| failure.says_the_same_as(error));
            failure.0.is_cleared.store(is_shown, Relaxed);
        }
        result
    }
}
