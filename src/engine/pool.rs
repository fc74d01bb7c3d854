//! The threads that run tasks and the loops inside them.
//!
//! There is one worker fewer than the thread count, because the program's own thread needs a core.
//! A caller that waits for a result works meanwhile. It runs its own tasks while fewer are running
//! than there are threads, and it helps with the loops of others if a core is spare.

use super::failure::{self, Asker, Failure};
use super::reservation::Exemption;
use super::scheduler::{Access, Job, SCHEDULER, Scheduler, TaskId};
use super::signal::Signal;
use super::waiting::spin_until;
use super::{Work, disorder, early_release, loops};
use crate::base::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use crate::base::sync::thread::ThreadId;
use crate::base::sync::{MutexGuard, thread};
use crate::base::{Result, ensure, settings};
use once_cell::sync::Lazy;
use std::borrow::Borrow;
use std::ops::Deref;

/// A job became ready or a loop opened. Workers sleep on it.
static WORK: Signal = Signal::new();
/// A task finished. Waiting callers sleep on it.
static PROGRESS: Signal = Signal::new();

/// A number on cache lines of its own, so that changing one does not slow the readers of another.
#[repr(align(128))]
struct Counter(AtomicUsize);

impl Counter {
    const fn new(value: usize) -> Self {
        Self(AtomicUsize::new(value))
    }
}

impl Deref for Counter {
    type Target = AtomicUsize;

    fn deref(&self) -> &AtomicUsize {
        &self.0
    }
}

static WORKERS: Counter = Counter::new(0);
/// The scheduler's count of ready jobs, so that a thread between two loops need not take its lock.
static READY_JOBS: Counter = Counter::new(0);
static SPARE_CORES_TAKEN: Counter = Counter::new(0);
/// The callers that have a spare core, and sleep.
static SLEEPING_HELPERS: Counter = Counter::new(0);
static THREAD_LIMIT: Counter = Counter::new(usize::MAX);
/// The limit that a forked child starts with. No caller can set it.
const FORKED: usize = 0;

struct Size {
    threads: usize,
    /// `REMX_NUM_THREADS` has set the count, so it holds in a forked child too.
    is_chosen: bool,
    workers: usize,
    /// The cores that the workers leave for callers.
    spare_cores: usize,
}

static SIZE: Lazy<Size> = Lazy::new(|| {
    // This honours the affinity mask and the CPU quota.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let count = |name| settings::get::<usize>(name).filter(|&count| count > 0);
    let limits = ["OMP_NUM_THREADS", "MXNET_OMP_MAX_THREADS"].into_iter().filter_map(count);
    let chosen = count("REMX_NUM_THREADS");
    let threads = chosen.unwrap_or_else(|| limits.fold(cores, usize::min));
    let workers = (threads - 1).clamp(1, 1024);
    Size {
        threads,
        is_chosen: chosen.is_some(),
        workers,
        spare_cores: cores.saturating_sub(workers).max(1),
    }
});

/// How many threads one loop is shared between.
pub fn thread_count() -> usize {
    match THREAD_LIMIT.load(SeqCst) {
        FORKED if SIZE.is_chosen => SIZE.threads,
        limit => SIZE.threads.min(limit.max(1)),
    }
}

/// Whether this is a forked child that computes on its own thread alone. Such a child is mostly one
/// of many data workers, which would swamp the machine with a pool each.
pub fn works_alone() -> bool {
    THREAD_LIMIT.load(SeqCst) == FORKED && !SIZE.is_chosen
}

pub fn set_thread_limit(threads: usize) {
    THREAD_LIMIT.store(threads.max(1), SeqCst);
}

/// Starts the workers that are missing. Returns how many run.
fn start_workers() -> usize {
    if WORKERS.load(SeqCst) < SIZE.workers {
        let _one_starter = SCHEDULER.lock();
        for index in WORKERS.load(SeqCst)..SIZE.workers {
            let builder = thread::Builder::new().name(format!("remx-{index}"));
            if builder.spawn(work_for_ever).is_err() {
                break;
            }
            WORKERS.fetch_add(1, SeqCst);
        }
    }
    WORKERS.load(SeqCst)
}

fn work_for_ever() {
    loop {
        let seen = WORK.epoch();
        if loops::help() {
            continue;
        }
        let next =
            (READY_JOBS.load(SeqCst) > 0).then(|| take_job(&mut SCHEDULER.lock(), None)).flatten();
        match next {
            Some((id, job)) => run_job(id, job),
            None if spin_until(|| WORK.epoch() != seen) => {}
            None => WORK.sleep(seen),
        }
    }
}

fn take_job(scheduler: &mut Scheduler, pushed_by: Option<ThreadId>) -> Option<(TaskId, Job)> {
    scheduler.take_job(pushed_by).inspect(|_| READY_JOBS.store(scheduler.ready_count(), SeqCst))
}

fn run_job(id: TaskId, Job { access, mut work }: Job) {
    let (inherited, delay) = {
        let mut scheduler = SCHEDULER.lock();
        (scheduler.failure_for(id, &access, Asker::Task), disorder::delay())
    };
    if !delay.is_zero() {
        thread::sleep(delay);
    }
    let (access, outcome) =
        early_release::holding(access, || failure::attempt(&mut *work, inherited));
    // Its memory must be free before it leaves the queue's budget, and before a fork can happen.
    drop(work);
    finish(Some(id), access, outcome);
}

/// An owned `access` is dropped under the lock, so that a wait-all sees which arrays are gone.
pub fn finish(id: Option<TaskId>, access: impl Borrow<Access>, outcome: Option<Failure>) {
    let mut scheduler = SCHEDULER.lock();
    let has_changed = scheduler.release(id, access.borrow(), outcome);
    drop(access);
    if has_changed {
        wake_for_ready_jobs(scheduler);
        PROGRESS.notify(usize::MAX);
    }
}

fn wake_for_ready_jobs(scheduler: MutexGuard<Scheduler>) {
    let ready = scheduler.ready_count();
    if ready > 0 {
        READY_JOBS.store(ready, SeqCst);
        drop(scheduler);
        WORK.notify(ready);
    }
}

/// Calls idle threads to a loop that has just opened.
pub fn announce_loop(helpers_wanted: usize) {
    start_workers();
    WORK.notify(helpers_wanted);
    if SLEEPING_HELPERS.load(SeqCst) > 0 {
        PROGRESS.notify(usize::MAX);
    }
}

pub fn enqueue(access: Access, bytes: usize, work: Box<dyn Work>) -> Result<()> {
    ensure!(start_workers() > 0, "cannot start a worker thread: out of memory, or of threads");
    let producer = thread::current().id();
    let mut scheduler =
        wait_until(|scheduler| scheduler.has_room(producer, bytes) || Exemption::applies());
    scheduler.add_job(Job { access, work }, producer, bytes);
    wake_for_ready_jobs(scheduler);
    Ok(())
}

/// Waits until this thread holds the variables. Returns what `finish` needs, and their error.
pub fn claim(access: &Access) -> (Option<TaskId>, Option<Failure>) {
    let mut scheduler = SCHEDULER.lock();
    if let Some(inherited) = scheduler.try_claim(access, Asker::Caller) {
        return (None, inherited);
    }
    let ticket = scheduler.add_ticket(access);
    drop(scheduler);
    (Some(ticket), wait_for_ticket(ticket).failure_for(ticket, access, Asker::Caller))
}

pub fn wait_for_ticket(ticket: TaskId) -> MutexGuard<'static, Scheduler> {
    wait_until(|scheduler| scheduler.is_granted(ticket))
}

/// Waits for the tasks pushed so far. Later ones do not count, or a busy thread could starve us.
pub fn drain() {
    let next = SCHEDULER.lock().next_id();
    drop(wait_until(|scheduler| scheduler.all_done_before(next)));
}

/// The right of a waiting caller to keep a core busy with the loops of others.
struct SpareCore;

impl SpareCore {
    fn take() -> Option<Self> {
        let one_more = |taken| (taken < SIZE.spare_cores).then_some(taken + 1);
        SPARE_CORES_TAKEN.fetch_update(SeqCst, SeqCst, one_more).ok().map(|_| Self)
    }
}

impl Drop for SpareCore {
    fn drop(&mut self) {
        SPARE_CORES_TAKEN.fetch_sub(1, SeqCst);
        // Another waiter may want it.
        PROGRESS.notify(1);
    }
}

fn wait_until(done: impl Fn(&Scheduler) -> bool) -> MutexGuard<'static, Scheduler> {
    let mut core = None;
    loop {
        let seen = PROGRESS.epoch();
        let mut scheduler = SCHEDULER.lock();
        if done(&scheduler) {
            return scheduler;
        }
        let is_crowded = scheduler.running_count() >= SIZE.workers + SIZE.spare_cores;
        // Only its own jobs: a stranger's could keep it long after its wait is over.
        let own_job =
            (!is_crowded).then(|| take_job(&mut scheduler, Some(thread::current().id()))).flatten();
        drop(scheduler);
        core = core.or_else(|| (!is_crowded).then(SpareCore::take).flatten());
        match own_job {
            Some((id, job)) => {
                if core.is_none() {
                    // A caller that has the core must see that this one is using it.
                    PROGRESS.notify(usize::MAX);
                }
                run_job(id, job)
            }
            None if core.is_some() && !is_crowded => help_until_progress(seen),
            None => PROGRESS.sleep(seen),
        }
    }
}

/// Takes no lock, since whatever a caller waits for is announced as progress.
fn help_until_progress(seen: u32) {
    while PROGRESS.epoch() == seen {
        let work_seen = WORK.epoch();
        let stirred = || WORK.epoch() != work_seen || PROGRESS.epoch() != seen;
        if !loops::help() && !spin_until(stirred) {
            SLEEPING_HELPERS.fetch_add(1, SeqCst);
            if !stirred() {
                PROGRESS.sleep(seen);
            }
            SLEEPING_HELPERS.fetch_sub(1, SeqCst);
            return;
        }
    }
}

/// In a forked child, which has no workers until it needs them.
pub fn forget_threads() {
    for counter in [&WORKERS, &SPARE_CORES_TAKEN, &SLEEPING_HELPERS] {
        counter.store(0, SeqCst);
    }
    THREAD_LIMIT.store(FORKED, SeqCst);
    WORK.forget_sleepers();
    PROGRESS.forget_sleepers();
}
