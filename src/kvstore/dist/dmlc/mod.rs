//! Jobs that `tools/launch.py` or SageMaker start, with `DMLC_*` variables and no `mpirun`.
//!
//! The scheduler stands in for MPICH's launcher. Every other process makes one connection to it,
//! over which the workers' MPI libraries find each other and all learn how the job ends. No array
//! travels there.

mod attendance;
mod pmi;
mod scheduler;

pub use attendance::{Attendance, report_failure};

use crate::base::params::Pairs;
use crate::base::sync::Mutex;
use crate::base::{Result, bail, ensure, error, settings};
use std::collections::BTreeMap;
use std::io::{BufRead, Read, Write};
use std::str::FromStr;

/// A connection starts with this, the role and the task's number. Then come the lines below, and
/// between a worker and the scheduler those of `pmi`.
const GREETING: &str = "remx-job-1";
/// From the scheduler, with the rank.
const FORMED: &str = "formed";
/// From a worker that exits with status 0, and from the scheduler when all have.
const DONE: &str = "done";
/// From either side, with the reason.
const FAILED: &str = "failed";

static GIVEN: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// They count before the environment.
pub fn note_settings(pairs: &Pairs) {
    GIVEN.lock().extend(pairs.iter().map(|&(name, value)| (name.into(), value.into())));
}

fn setting(name: &str) -> Option<String> {
    GIVEN.lock().get(name).cloned().or_else(|| settings::get(name))
}

fn required<T: FromStr>(name: &str) -> Result<T> {
    let text = setting(name).ok_or_else(|| {
        error!("DMLC_ROLE is set, but {name} is not: start the job with tools/launch.py and at least one server, or with mpirun")
    })?;
    text.trim().parse().map_err(|_| error!("{name}={text} is not a valid value"))
}

pub fn role() -> Option<String> {
    setting("DMLC_ROLE")
}

/// Whether this is a job's scheduler or one of its servers, which only wait for the workers.
pub fn only_waits() -> bool {
    matches!(role().as_deref(), Some("server" | "scheduler"))
        && setting("DMLC_PS_ROOT_URI").is_some()
}

#[derive(Clone)]
pub struct Job {
    /// The scheduler's.
    address: (String, u16),
    pub workers: usize,
    servers: usize,
}

impl Job {
    pub fn from_settings() -> Result<Self> {
        let role = role().unwrap_or_default();
        let is_known = matches!(&*role, "worker" | "server" | "scheduler");
        ensure!(is_known, "DMLC_ROLE is '{role}': expected worker, server or scheduler");
        let address = (required("DMLC_PS_ROOT_URI")?, required("DMLC_PS_ROOT_PORT")?);
        let (workers, servers) = (required("DMLC_NUM_WORKER")?, required("DMLC_NUM_SERVER")?);
        ensure!(workers > 0, "DMLC_NUM_WORKER must be at least 1");
        Ok(Self { address, workers, servers })
    }

    fn describe_scheduler(&self) -> String {
        format!("the scheduler at {}:{}", self.address.0, self.address.1)
    }
}

/// The life of a scheduler or a server. It returns when the workers have ended.
pub fn serve() -> Result<()> {
    match role().as_deref() {
        Some("scheduler") => scheduler::run(&Job::from_settings()?),
        Some("server") => attendance::wait_as_server(&Job::from_settings()?),
        _ => bail!("only a process whose DMLC_ROLE is server or scheduler can run a server"),
    }
}

/// `None` at the end of the connection, or if the other side sends no text.
fn read_line(source: &mut impl BufRead) -> Option<String> {
    const LONGEST: u64 = 1 << 16;
    let mut line = String::new();
    source.take(LONGEST).read_line(&mut line).ok()?;
    line.strip_suffix('\n').map(String::from)
}

/// A connection that has broken shows where it is read.
fn send_line(mut target: impl Write, line: &str) {
    let _ = target.write_all(format!("{}\n", line.replace('\n', " ")).as_bytes());
}
