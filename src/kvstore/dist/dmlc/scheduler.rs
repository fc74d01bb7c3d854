//! Gathers a job's processes, gives the workers their ranks, and tells all of the first failure.

use super::pmi::{Directory, Reply};
use super::{DONE, FAILED, FORMED, GREETING, Job, read_line, send_line};
use crate::base::{Error, Result, ensure, error};
use crate::kvstore::dist::patience::Patience;
use crate::os::network::probe_when_idle;
use std::io::BufReader;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(10);
/// Whatever has connected and not greeted by then is no part of the job.
const GREETING_LIMIT: Duration = Duration::from_secs(30);
/// The launcher returns with the scheduler, so that gives the workers a moment to be gone.
const EXIT_LIMIT: Duration = Duration::from_secs(2);

struct Member {
    address: SocketAddr,
    connection: TcpStream,
    is_worker: bool,
    task: usize,
    is_done: bool,
}

enum Event {
    Arrived(Member),
    /// `None` is the end of the connection.
    Said(SocketAddr, Option<String>),
}

/// Turns what comes over one connection into events.
fn listen_to(connection: TcpStream, address: SocketAddr, events: &Sender<Event>) -> Option<()> {
    let mut source = BufReader::new(connection.try_clone().ok()?);
    connection.set_nonblocking(false).and(connection.set_nodelay(true)).ok()?;
    connection.set_read_timeout(Some(GREETING_LIMIT)).ok()?;
    probe_when_idle(&connection);
    let greeting = read_line(&mut source)?;
    let [GREETING, role, task] = Vec::from_iter(greeting.split(' '))[..] else { return None };
    connection.set_read_timeout(None).ok()?;
    let member = Member {
        address,
        connection,
        is_worker: role == "worker",
        task: task.parse().ok()?,
        is_done: false,
    };
    events.send(Event::Arrived(member)).ok()?;
    while let Some(line) = read_line(&mut source) {
        events.send(Event::Said(address, Some(line))).ok()?;
    }
    events.send(Event::Said(address, None)).ok()
}

struct Scheduler<'a> {
    job: &'a Job,
    events: Receiver<Event>,
    /// Once the job has formed, the workers come first, by rank.
    members: Vec<Member>,
}

pub fn run(job: &Job) -> Result<()> {
    let (sender, events) = channel();
    let mut scheduler = Scheduler { job, events, members: Vec::new() };
    let outcome = scheduler.gather(sender).and_then(|()| scheduler.oversee());
    let last_words = outcome
        .as_ref()
        .map_or_else(|error| format!("{FAILED} {}", error.message()), |()| DONE.into());
    scheduler.members.iter().for_each(|member| send_line(&member.connection, &last_words));
    outcome
}

/// The error for a line that ends the job, or for the end of the connection.
fn departure(line: Option<&str>) -> Error {
    match line.and_then(|line| line.strip_prefix(FAILED)) {
        Some(reason) => error!("{}", reason.trim()),
        None => error!("it has failed or was killed"),
    }
}

impl Scheduler<'_> {
    fn counts(&self) -> (usize, usize) {
        let workers = self.members.iter().filter(|member| member.is_worker).count();
        (workers, self.members.len() - workers)
    }

    /// Listens until all have come, and no longer.
    fn gather(&mut self, sender: Sender<Event>) -> Result<()> {
        let Job { address, workers, servers } = self.job;
        let listener = TcpListener::bind(address.clone())
            .map_err(|cause| error!("{} cannot listen: {cause}", self.job.describe_scheduler()))?;
        listener.set_nonblocking(true)?;
        let mut patience = Patience::new("the scheduler");
        while self.counts() != (*workers, *servers) {
            let (workers_here, servers_here) = self.counts();
            let tally = format!(
                "{workers_here} of {workers} workers and {servers_here} of {servers} servers are there"
            );
            ensure!(
                workers_here <= *workers && servers_here <= *servers,
                "{tally}, which is too many"
            );
            patience.check().map_err(|error| error.within(tally))?;
            while let Ok((connection, address)) = listener.accept() {
                let sender = sender.clone();
                std::thread::Builder::new()
                    .spawn(move || listen_to(connection, address, &sender))?;
            }
            match self.events.recv_timeout(POLL) {
                Ok(Event::Arrived(member)) => self.members.push(member),
                Ok(Event::Said(address, line)) => {
                    return Err(departure(line.as_deref())
                        .within(format_args!("the process on {}", address.ip())));
                }
                Err(_) => {}
            }
        }
        drop(listener);
        self.members.sort_by_key(|member| (!member.is_worker, member.task, member.address));
        for (rank, member) in self.members.iter().enumerate() {
            send_line(&member.connection, &format!("{FORMED} {rank}"));
        }
        Ok(())
    }

    /// Answers the workers until all are done.
    fn oversee(&mut self) -> Result<()> {
        let (mut directory, workers) =
            (Directory::default(), &mut self.members[..self.job.workers]);
        let mut still_there = workers.len();
        while still_there > 0 {
            let are_done = workers.iter().all(|worker| worker.is_done);
            let (address, line) = match self.events.recv_timeout(EXIT_LIMIT) {
                Ok(Event::Said(address, line)) => (address, line),
                Err(_) if are_done => break,
                _ => continue,
            };
            let Some(rank) = workers.iter().position(|worker| worker.address == address) else {
                continue;
            };
            let blame =
                |error: Error| error.within(format_args!("worker {rank} on {}", address.ip()));
            match line.as_deref() {
                Some(DONE) => workers[rank].is_done = true,
                None if workers[rank].is_done => still_there -= 1,
                Some(line) if line.starts_with(super::pmi::PREFIX) => {
                    match directory.answer(line, workers.len()).map_err(blame)? {
                        Reply::Later => {}
                        Reply::ToAsker(text) => send_line(&workers[rank].connection, &text),
                        Reply::ToAll(text) => {
                            workers.iter().for_each(|worker| send_line(&worker.connection, text))
                        }
                    }
                }
                line => return Err(blame(departure(line))),
            }
        }
        Ok(())
    }
}
