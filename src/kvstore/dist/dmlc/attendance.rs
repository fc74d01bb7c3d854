//! A worker's or a server's connection to the scheduler.

use super::{DONE, FAILED, FORMED, GREETING, Job, pmi, read_line, send_line, setting};
use crate::base::{Error, Result, error};
use crate::kvstore::dist::mpi;
use crate::kvstore::dist::patience::{Patience, note_job_failure};
use crate::os::network::{interface_with, keep_from_children, probe_when_idle};
use once_cell::sync::OnceCell;
use std::io::BufReader;
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

const RETRY: Duration = Duration::from_millis(50);
const CONNECT_LIMIT: Duration = Duration::from_secs(2);
/// How long a worker that cannot start looks for a scheduler to tell.
const REPORT_LIMIT: Duration = Duration::from_secs(3);
/// The variables that hold MPICH's transports to one network interface.
const INTERFACE_VARIABLES: [&str; 4] =
    ["UCX_NET_DEVICES", "FI_TCP_IFACE", "FI_SOCKETS_IFACE", "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE"];

/// A worker's place in a job that has formed.
pub struct Attendance {
    rank: usize,
    workers: usize,
    connection: &'static TcpStream,
    /// MPI takes this for its launcher.
    mpi_end: UnixStream,
    process: u32,
}

static ATTENDANCE: OnceCell<Result<Attendance>> = OnceCell::new();

/// Tries until the scheduler is up, or until `keeps_trying` fails.
fn connect(
    job: &Job,
    role: &str,
    mut keeps_trying: impl FnMut() -> Result<()>,
) -> Result<TcpStream> {
    loop {
        let addresses = job.address.to_socket_addrs().into_iter().flatten();
        let mut connections =
            addresses.flat_map(|address| TcpStream::connect_timeout(&address, CONNECT_LIMIT));
        if let Some(connection) = connections.next() {
            connection.set_nodelay(true)?;
            probe_when_idle(&connection);
            let task = setting("DMLC_TASK_ID").and_then(|text| text.parse::<usize>().ok());
            send_line(&connection, &format!("{GREETING} {role} {}", task.unwrap_or(0)));
            return Ok(connection);
        }
        keeps_trying().map_err(|error| {
            error.within(format_args!("{} does not answer", job.describe_scheduler()))
        })?;
        std::thread::sleep(RETRY);
    }
}

/// The error for a line that was not expected, or for the end of the connection.
fn failure(job: &Job, line: Option<&str>) -> Error {
    match line.and_then(|line| line.strip_prefix(FAILED)) {
        Some(reason) => error!("the job has failed:{reason}"),
        None => error!("{} has gone, or is not remx's", job.describe_scheduler()),
    }
}

/// Waits for the job to form, and gives the rank. The connection lasts as long as the process.
fn enrol(job: &Job, role: &str) -> Result<(usize, BufReader<&'static TcpStream>)> {
    let mut patience = Patience::new("the start of the job");
    let connection = &*Box::leak(Box::new(connect(job, role, || patience.check())?));
    keep_from_children(connection);
    let mut source = BufReader::new(connection);
    // A little longer than the scheduler's own wait, whose error says who is missing.
    connection.set_read_timeout(Patience::limit().checked_add(CONNECT_LIMIT))?;
    let line = read_line(&mut source);
    connection.set_read_timeout(None)?;
    let rank = line.as_deref().and_then(|line| line.strip_prefix(FORMED)?.trim().parse().ok());
    Ok((rank.ok_or_else(|| failure(job, line.as_deref()))?, source))
}

pub fn wait_as_server(job: &Job) -> Result<()> {
    match read_line(&mut enrol(job, "server")?.1).as_deref() {
        Some(DONE) => Ok(()),
        line => Err(failure(job, line)),
    }
}

/// For a worker that cannot start, so that the others need not wait for it.
pub fn report_failure(job: &Job, error: &Error) {
    let start = Instant::now();
    let in_time = || if start.elapsed() < REPORT_LIMIT { Ok(()) } else { Err(error.clone()) };
    if let Ok(connection) = connect(job, "worker", in_time) {
        send_line(&connection, &format!("{FAILED} {}", error.message()));
    }
}

fn at_exit(status: i32) {
    if let Some(Ok(own)) = ATTENDANCE.get()
        && own.process == std::process::id()
    {
        let line = if status == 0 {
            DONE.into()
        } else {
            format!("{FAILED} it exits with status {status}")
        };
        send_line(own.connection, &line);
    }
}

impl Attendance {
    /// The first call waits for the job to form.
    pub fn get(job: &Job) -> Result<&'static Self> {
        ATTENDANCE.get_or_init(|| Self::begin(job.clone())).as_ref().map_err(Clone::clone)
    }

    fn begin(job: Job) -> Result<Self> {
        let ((rank, mut from_scheduler), workers) = (enrol(&job, "worker")?, job.workers);
        let (connection, (mpi_end, own_end)) = (*from_scheduler.get_ref(), UnixStream::pair()?);
        let mut from_mpi = BufReader::new(own_end.try_clone()?);
        let thread = || std::thread::Builder::new().name("remx-scheduler".into());
        thread().spawn(move || {
            while let Some(line) = read_line(&mut from_mpi) {
                send_line(connection, &line);
                if line.starts_with(pmi::ABORT) {
                    // MPI would wait for its launcher to kill the process.
                    let _ = from_mpi.get_ref().shutdown(Shutdown::Both);
                }
            }
        })?;
        thread().spawn(move || {
            loop {
                match read_line(&mut from_scheduler).as_deref() {
                    Some(line) if line.starts_with(pmi::PREFIX) => send_line(&own_end, line),
                    line => return note_job_failure(failure(&job, line)),
                }
            }
        })?;
        mpi::call_at_exit(at_exit);
        Ok(Self { rank, workers, connection, mpi_end, process: std::process::id() })
    }

    /// What MPI must find in the environment as it starts. Like the original's, its data takes the
    /// interface of `DMLC_INTERFACE`, or else the one that leads to the scheduler.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        let numbers = [
            ("PMI_FD", self.mpi_end.as_raw_fd() as usize),
            ("PMI_RANK", self.rank),
            ("PMI_SIZE", self.workers),
        ];
        let interface = setting("DMLC_INTERFACE")
            .or_else(|| interface_with(self.connection.local_addr().ok()?.ip()));
        let unset = INTERFACE_VARIABLES.into_iter().filter(|name| std::env::var_os(name).is_none());
        let interfaces = unset.filter_map(|name| Some((name, interface.clone()?)));
        numbers
            .map(|(name, number)| (name, number.to_string()))
            .into_iter()
            .chain(interfaces)
            .collect()
    }
}
