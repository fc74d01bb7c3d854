//! This process's place in the job, from the start of MPI to the exit.

use super::collectives::Collectives;
use super::dmlc::{self, Attendance};
use super::launcher::Launch;
use super::mpi::{self, Communicator, Library, Link};
use super::patience::Patience;
use super::request::Request;
use super::rounds::{Message, Rounds, Stage};
use crate::base::fork_gate::{self, step_outside};
use crate::base::sync::Mutex;
use crate::base::{Result, bail, ensure, error, settings};
use once_cell::sync::OnceCell;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

/// MPICH 4.0 over TCP deadlocks if one rank finalizes while another is still in its last exchange.
const PAUSE_BEFORE_FINALIZE: Duration = Duration::from_millis(200);
/// All the work is done by then, so a rank that waits longer just leaves.
const FINALIZE_LIMIT: Duration = Duration::from_secs(30);

/// MPI can be started only once, so a failure is kept too.
static WORLD: OnceCell<Result<World>> = OnceCell::new();
/// The process that started MPI, or 0.
static OWNER: AtomicU32 = AtomicU32::new(0);

pub struct World {
    pub rank: usize,
    pub rank_count: usize,
    pub link: Link,
    library: &'static Library,
    /// Whether the program started MPI by itself, and so will end it.
    is_borrowed: bool,
    inbox: Mutex<Sender<Message>>,
    /// Gets a message when the last exchange is over, and another when MPI has ended.
    ending: Mutex<Receiver<Result<()>>>,
    /// An error came to light too late for the program to raise it.
    has_late_error: AtomicBool,
}

/// A forked child has neither the communication thread nor a rank of its own.
pub fn check_process() -> Result<()> {
    let is_owner = [0, std::process::id()].contains(&OWNER.load(SeqCst));
    ensure!(is_owner, "a forked process cannot talk to the other ranks of a dist store");
    Ok(())
}

fn current() -> Option<&'static World> {
    check_process().ok()?;
    WORLD.get()?.as_ref().ok()
}

/// Everything that comes before MPI starts. It gives the settings that MPI then needs.
fn prepare(launch: &Launch) -> Result<(&'static Library, Vec<(&'static str, String)>)> {
    let Some(job) = &launch.job else {
        return Ok((Library::for_launcher(launch.family)?, Vec::new()));
    };
    let library =
        Library::of_mpich_family().inspect_err(|error| dmlc::report_failure(job, error))?;
    Ok((library, Attendance::get(job)?.environment()))
}

fn connect(launch: &Launch, library: &'static Library) -> Result<Communicator> {
    let communicator = Communicator::start(library)?;
    let (found, name) = (communicator.rank_count, &communicator.library.name);
    if let Some(started) = launch.rank_count.filter(|&started| started != found) {
        bail!(
            "the launcher started {started} ranks, but the MPI in {name} sees {found}: set \
             REMX_MPI_LIBRARY to the launcher's own library, or give srun an --mpi option"
        );
    }
    Ok(communicator)
}

/// The life of the communication thread, which starts MPI, makes every collective call and ends it.
fn communicate(connect: impl FnOnce() -> Result<Communicator>, started: Sender<Result<World>>) {
    let communicator = match connect() {
        Ok(communicator) => communicator,
        Err(error) => return drop(started.send(Err(error))),
    };
    let Communicator { rank, rank_count, library, is_borrowed, .. } = communicator;
    let ((inbox, messages), (ended, ending)) = (channel(), channel());
    let (inbox, ending, has_late_error) = (Mutex::new(inbox), Mutex::new(ending), false.into());
    let link = communicator.link();
    let world =
        World { rank, rank_count, link, library, is_borrowed, inbox, ending, has_late_error };
    if started.send(Ok(world)).is_err() {
        return;
    }
    let mut rounds = Rounds::new(Collectives::new(communicator), messages);
    let mut outcome = rounds.run();
    let _ = ended.send(outcome.clone());
    if outcome.is_ok() && !is_borrowed {
        std::thread::sleep(PAUSE_BEFORE_FINALIZE);
        outcome = library.finalize();
    }
    let _ = ended.send(outcome.clone());
    rounds.refuse_for_ever(outcome.err().unwrap_or_else(|| error!("the job has ended")));
}

impl World {
    pub fn get(launch: Launch) -> Result<&'static Self> {
        check_process()?;
        OWNER.store(std::process::id(), SeqCst);
        // MPI may fork as it starts, and a fork waits for every call that is inside the gate.
        step_outside(|| WORLD.get_or_init(|| Self::start(launch))).as_ref().map_err(Clone::clone)
    }

    fn start(launch: Launch) -> Result<Self> {
        let ((library, settings), (started, start)) = (prepare(&launch)?, channel());
        let connect = move || mpi::with_environment(&settings, || connect(&launch, library));
        let thread = std::thread::Builder::new().name("remx-mpi".into());
        thread.spawn(move || communicate(connect, started))?;
        let mut patience = Patience::new("the creation of its first dist store");
        let world = loop {
            match start.recv_timeout(Duration::from_millis(100)) {
                Ok(world) => break world?,
                Err(RecvTimeoutError::Timeout) => patience.check()?,
                Err(RecvTimeoutError::Disconnected) => bail!(Internal: "MPI's thread has died"),
            }
        };
        // After MPI's own exit handlers, so that it runs before them.
        mpi::call_at_exit(at_exit);
        Ok(world)
    }

    /// The request is made under the lock, so that the engine and the thread see one order.
    pub fn submit(&self, request: impl FnOnce() -> Request) {
        let inbox = self.inbox.lock();
        let _ = inbox.send(Message::Request(request()));
    }

    fn announce(&self, stage: Stage) {
        let _ = self.inbox.lock().send(Message::Become(stage));
    }

    /// Waits until every rank has come this far. A second call returns at once.
    fn say_farewell(&self) -> Result<()> {
        static OUTCOME: OnceCell<Result<()>> = OnceCell::new();
        let wait = || {
            self.announce(Stage::Exiting);
            let ending = self.ending.lock();
            ending.recv().unwrap_or_else(|_| bail!(Internal: "MPI's thread has died"))?;
            ending.recv_timeout(FINALIZE_LIMIT).unwrap_or_else(|_| {
                settings::warn(&format!(
                    "rank {} leaves, as MPI_Finalize does not return",
                    self.rank
                ));
                Ok(())
            })
        };
        OUTCOME.get_or_init(wait).clone()
    }
}

/// Runs the last wait of a program. If the program has raised, its requests and those of the other
/// ranks may never match, and knowing that it is leaving lets them fail instead of hang.
pub fn while_leaving(wait: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some(world) = current() else { return wait() };
    world.announce(Stage::Leaving);
    super::asynchronous::close_all();
    let mut outcome = wait();
    if world.is_borrowed && world.library.is_running() {
        // The program ends MPI before the exit handlers run.
        outcome = outcome.and(world.say_farewell());
    }
    world.announce(Stage::Running);
    world.has_late_error.fetch_or(outcome.is_err(), SeqCst);
    outcome
}

/// A rank that fails takes the job with it. One that succeeds waits for the others.
fn at_exit(status: i32) {
    let Some(world) = current().filter(|world| world.library.is_running()) else { return };
    let status = if status == 0 { world.has_late_error.load(SeqCst).into() } else { status };
    if status != 0 {
        settings::warn(&format!("rank {} has failed, and ends the job", world.rank));
        return world.library.abort(status);
    }
    let inside = fork_gate::enter();
    super::asynchronous::close_all();
    drop(inside);
    if let Err(error) = world.say_farewell() {
        settings::warn(&format!("rank {} ends the job: {}", world.rank, error.message()));
        world.library.abort(1);
    }
}
