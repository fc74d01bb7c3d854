//! Dependency tracking.
//!
//! Invariants, all under the one `SCHEDULER` lock:
//! - A variable is held by one writer or by any number of readers.
//! - Tasks that cannot hold it yet wait in its queue, in push order, and nobody overtakes them.
//! - A task joins the queues of all its variables at once, so waits cannot form a cycle.

use super::failure::{Asker, Failure, FailureLog, Mark};
use super::{Work, disorder};
use crate::base::Error;
use crate::base::sync::Mutex;
use crate::base::sync::thread::ThreadId;
use smallvec::SmallVec;
use std::any::Any;
use std::cell::UnsafeCell;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};

pub static SCHEDULER: Mutex<Scheduler> = Mutex::new(Scheduler {
    tasks: BTreeMap::new(),
    ready: VecDeque::new(),
    next_id: 0,
    queued_bytes: 0,
    unblocked_jobs: 0,
    reservations: 0,
    failures: FailureLog::new(),
});

pub type TaskId = u64;

/// The engine's token for one storage, shared by all its views.
#[derive(Clone, Default)]
pub struct Var(Arc<VarCell>);

impl Var {
    /// Equal for clones, and for no other variable that is alive.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The place where the layer above keeps what concerns all views of the storage.
    pub fn attachment(&self) -> &OnceLock<Box<dyn Any + Send + Sync>> {
        &self.0.attachment
    }
}

#[derive(Default)]
struct VarCell {
    state: UnsafeCell<VarState>,
    attachment: OnceLock<Box<dyn Any + Send + Sync>>,
}

// SAFETY: the state is only reached through `Scheduler::state`, which needs the one lock.
unsafe impl Sync for VarCell {}

#[derive(Default)]
struct VarState {
    readers: usize,
    has_writer: bool,
    waiting: VecDeque<(TaskId, Mode)>,
    mark: Option<Mark>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Write,
    /// Both: the new value is made from the old.
    Update,
    Read,
}

impl VarState {
    fn admits(&self, mode: Mode) -> bool {
        !self.has_writer && (mode == Mode::Read || self.readers == 0)
    }

    fn is_free_for(&self, mode: Mode) -> bool {
        self.waiting.is_empty() && self.admits(mode)
    }

    fn hold(&mut self, mode: Mode) {
        match mode {
            Mode::Read => self.readers += 1,
            Mode::Write | Mode::Update => self.has_writer = true,
        }
    }
}

/// The variables of a task, each named once, in the order of their identities.
#[derive(Clone, Default)]
pub struct Access(SmallVec<[(Var, Mode); 4]>);

impl Access {
    pub fn new<'a>(
        reads: impl IntoIterator<Item = &'a Var>,
        writes: impl IntoIterator<Item = &'a Var>,
    ) -> Self {
        let mut uses = SmallVec::<[_; 4]>::new();
        reads.into_iter().for_each(|var| uses.push((var.clone(), Mode::Read)));
        writes.into_iter().for_each(|var| uses.push((var.clone(), Mode::Write)));
        if uses.len() > 1 {
            uses.sort_unstable_by_key(|(var, mode)| (var.identity(), *mode));
            uses.dedup_by(|(var, mode), (kept_var, kept_mode)| {
                let is_same = var.identity() == kept_var.identity();
                if is_same && mode != kept_mode {
                    *kept_mode = Mode::Update;
                }
                is_same
            });
        }
        Self(uses)
    }

    /// Takes out the use of `var`, if there is one.
    pub(super) fn split_off(&mut self, var: &Var) -> Self {
        let position = self.0.binary_search_by_key(&var.identity(), |(used, _)| used.identity());
        Self(position.map(|position| self.0.remove(position)).into_iter().collect())
    }
}

/// A task that the pool runs.
pub struct Job {
    pub access: Access,
    pub work: Box<dyn Work>,
}

struct Task {
    /// How many of its variables it does not hold yet.
    blockers: usize,
    bytes: usize,
    /// `None` for a ticket, whose owner does the work itself.
    pushed_by: Option<ThreadId>,
    /// `None` once it runs, and for a ticket.
    job: Option<Job>,
}

pub struct Scheduler {
    tasks: BTreeMap<TaskId, Task>,
    ready: VecDeque<TaskId>,
    next_id: TaskId,
    queued_bytes: usize,
    /// Those that are ready or running.
    unblocked_jobs: usize,
    /// The tickets that wait for something outside this process.
    pub reservations: usize,
    pub failures: FailureLog,
}

impl Scheduler {
    const MAX_TASKS: usize = 4096;
    const MAX_BYTES: usize = 32 << 20;

    fn state<'a>(&'a mut self, var: &'a Var) -> &'a mut VarState {
        // SAFETY: the only scheduler is borrowed mutably for as long as the result lives.
        unsafe { &mut *var.0.state.get() }
    }

    /// Takes all the variables if they are all free now, and returns their deferred error.
    pub fn try_claim(&mut self, access: &Access, asker: Asker) -> Option<Option<Failure>> {
        if !access.0.iter().all(|(var, mode)| self.state(var).is_free_for(*mode)) {
            return None;
        }
        access.0.iter().for_each(|(var, mode)| self.state(var).hold(*mode));
        Some(self.failure_for(self.next_id, access, asker))
    }

    /// The deferred error that a task, which holds its variables, gets from them.
    pub fn failure_for(&mut self, task: TaskId, access: &Access, asker: Asker) -> Option<Failure> {
        access.0.iter().find_map(|(var, mode)| {
            let mark = self.state(var).mark.as_ref()?;
            mark.stops(task, *mode, asker).then(|| mark.failure.clone())
        })
    }

    /// For a caller that holds `access`, and is about to return the error.
    pub fn report(&mut self, failure: &Failure, access: &Access) -> Error {
        let next_task = self.next_id;
        for (var, _) in &access.0 {
            self.state(var).mark.iter_mut().for_each(|mark| mark.note_read(next_task));
        }
        let error = failure.report(next_task);
        self.failures.mark_repeats_of(&error, next_task);
        error
    }

    /// The limits hold back only a producer that runs ahead: each may have two tasks of any size, so
    /// that requests to a large model run side by side. Any task is let in while only a reservation
    /// can make room, since that may be waiting for a later call of this very producer.
    pub fn has_room(&self, producer: ThreadId, bytes: usize) -> bool {
        let mut own = self.tasks.values().filter(|task| task.pushed_by == Some(producer));
        self.tasks.len() < Self::MAX_TASKS && self.queued_bytes + bytes <= Self::MAX_BYTES
            || self.reservations > 0 && self.unblocked_jobs == 0
            || own.nth(1).is_none()
    }

    /// Takes the variables that are free and queues for the others.
    fn request(&mut self, access: &Access) -> (TaskId, usize) {
        let id = self.next_id;
        self.next_id += 1;
        let mut blockers = 0;
        for (var, mode) in &access.0 {
            let state = self.state(var);
            if state.is_free_for(*mode) {
                state.hold(*mode);
            } else {
                state.waiting.push_back((id, *mode));
                blockers += 1;
            }
        }
        (id, blockers)
    }

    pub fn add_job(&mut self, job: Job, producer: ThreadId, bytes: usize) {
        let (id, blockers) = self.request(&job.access);
        self.queued_bytes += bytes;
        self.tasks.insert(id, Task { blockers, bytes, pushed_by: Some(producer), job: Some(job) });
        if blockers == 0 {
            self.unblocked_jobs += 1;
            self.ready.push_back(id);
        }
    }

    pub fn add_ticket(&mut self, access: &Access) -> TaskId {
        let (id, blockers) = self.request(access);
        self.tasks.insert(id, Task { blockers, bytes: 0, pushed_by: None, job: None });
        id
    }

    pub fn is_granted(&self, ticket: TaskId) -> bool {
        self.tasks[&ticket].blockers == 0
    }

    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub fn running_count(&self) -> usize {
        self.unblocked_jobs - self.ready.len()
    }

    /// The oldest ready job, or the oldest that `pushed_by` pushed.
    pub fn take_job(&mut self, pushed_by: Option<ThreadId>) -> Option<(TaskId, Job)> {
        self.ready.rotate_left(disorder::roll(self.ready.len()));
        let position = self
            .ready
            .iter()
            .position(|id| pushed_by.is_none() || self.tasks[id].pushed_by == pushed_by)?;
        let id = self.ready.remove(position)?;
        Some((id, self.tasks.get_mut(&id)?.job.take()?))
    }

    pub fn next_id(&self) -> TaskId {
        self.next_id
    }

    pub fn all_done_before(&self, id: TaskId) -> bool {
        self.tasks.first_key_value().is_none_or(|(oldest, _)| *oldest >= id)
    }

    /// Gives back the variables. Returns whether that changed anything for another thread.
    pub fn release(
        &mut self,
        id: Option<TaskId>,
        access: &Access,
        failure: Option<Failure>,
    ) -> bool {
        let finished = id.and_then(|id| self.tasks.remove(&id));
        self.queued_bytes -= finished.as_ref().map_or(0, |task| task.bytes);
        self.unblocked_jobs -=
            usize::from(finished.as_ref().is_some_and(|task| task.pushed_by.is_some()));
        if let Some(failure) = &failure {
            self.failures.record(failure, id);
        }
        let mut changed = finished.is_some();
        for (var, mode) in &access.0 {
            let state = self.state(var);
            match mode {
                Mode::Read => state.readers -= 1,
                Mode::Write | Mode::Update => {
                    let mark = |failure| Mark::new(failure, *mode, state.mark.as_ref());
                    (state.mark, state.has_writer) = (failure.clone().map(mark), false);
                }
            }
            changed |= self.admit_waiters(var);
        }
        changed
    }

    fn admit_waiters(&mut self, var: &Var) -> bool {
        let mut admitted = false;
        loop {
            let state = self.state(var);
            let Some(&(id, mode)) = state.waiting.front().filter(|next| state.admits(next.1))
            else {
                return admitted;
            };
            state.waiting.pop_front();
            state.hold(mode);
            admitted = true;
            let task = self.tasks.get_mut(&id).expect("a waiting task is registered");
            task.blockers -= 1;
            if task.blockers == 0 && task.pushed_by.is_some() {
                self.unblocked_jobs += 1;
                self.ready.push_back(id);
            }
        }
    }
}
