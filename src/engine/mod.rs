//! The engine orders tasks by the variables they read and write, and runs them on one pool.
//!
//! Results equal those of running the tasks in push order. An error inside a task is deferred: it
//! marks the task's outputs, passes to their dependants, and is raised by the first read of each.

mod disorder;
mod early_release;
mod failure;
#[cfg(not(loom))]
mod fork;
mod loops;
mod pool;
pub mod reservation;
mod scheduler;
mod signal;
#[cfg(test)]
mod tests;
#[cfg_attr(loom, path = "../../loom_tests/src/swapped/waiting.rs")]
mod waiting;

pub use early_release::release_early;
pub use loops::{
    parallel_chunks, parallel_for, parallel_ranges, threads_at_hand, try_parallel_each,
    try_parallel_for,
};
pub use pool::{drain, set_thread_limit, thread_count};
pub use scheduler::{Access, Var};

use crate::base::checks::Checks;
use crate::base::{Result, settings};
use failure::Asker;
use once_cell::sync::Lazy;
use scheduler::SCHEDULER;

/// A task of at most this cost runs on the caller's thread if its inputs are ready: handing it to
/// another thread would take longer than doing it.
const INLINE_COST: usize = 1 << 17;

static NAIVE: Lazy<bool> = Lazy::new(|| {
    settings::get::<String>("MXNET_ENGINE_TYPE").is_some_and(|name| name == "NaiveEngine")
        || Checks::are_on()
});

/// Whether each task is waited for, so that its error comes from its own call.
pub fn is_naive() -> bool {
    *NAIVE
}

/// Whether no task is running or ready to.
pub fn is_idle() -> bool {
    let scheduler = SCHEDULER.lock();
    scheduler.ready_count() + scheduler.running_count() == 0
}

/// The body of a task. It owns everything that it touches, and never waits on the engine.
pub trait Work: Send + 'static {
    fn run(&mut self) -> Result<()>;

    /// Called after `run` failed, or in its place if an input carries an error.
    fn abandon(&mut self) {}
}

/// What a task asks of the machine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    /// Roughly the number of simple element operations.
    pub cost: usize,
    /// The memory that was allocated for the task and stays alive while it is queued.
    pub bytes: usize,
}

/// Runs `work` after every earlier task that conflicts with `access`. Waits if the queue is full.
pub fn push(access: Access, demand: Demand, mut work: impl Work) -> Result<()> {
    if *NAIVE {
        return run_and_wait(access, work);
    }
    if try_inline(&access, demand.cost, &mut work) {
        return Ok(());
    }
    pool::enqueue(access, demand.bytes, Box::new(work))
}

/// The short cut of `push`, for a caller that would rather not move its task. Tells whether it ran.
pub fn try_inline(access: &Access, cost: usize, work: &mut dyn Work) -> bool {
    if cost > INLINE_COST && !pool::works_alone() || *NAIVE {
        return false;
    }
    let claim = |scheduler: &mut scheduler::Scheduler| {
        (disorder::roll(2) == 0).then(|| scheduler.try_claim(access, Asker::Task))?
    };
    let Some(inherited) = claim(&mut SCHEDULER.lock()) else { return false };
    pool::finish(None, access, failure::attempt(work, inherited));
    true
}

fn run_and_wait(access: Access, mut work: impl Work) -> Result<()> {
    run_here(access, || work.run()).inspect_err(|_| work.abandon())
}

/// Waits for `access`, then runs `body` on this thread. A deferred error of one of the variables
/// is returned in its place.
pub fn run_here<T>(access: Access, body: impl FnOnce() -> Result<T>) -> Result<T> {
    let (ticket, inherited) = pool::claim(&access);
    let result = match inherited {
        Some(failure) => Err(SCHEDULER.lock().report(&failure, &access)),
        None => crate::base::error::catch_panic(body),
    };
    pool::finish(ticket, &access, None);
    result
}

/// Waits for every task pushed so far. Returns the oldest deferred error that no call has reported.
pub fn wait_all() -> Result<()> {
    pool::drain();
    let mut scheduler = SCHEDULER.lock();
    let next_task = scheduler.next_id();
    scheduler.failures.report_all(next_task)
}
