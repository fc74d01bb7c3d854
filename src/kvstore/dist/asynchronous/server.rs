//! The side of a `dist_async` store on rank 0.

use super::WAITS_BEGUN;
use super::message::{Kind, Message, Packed};
use crate::base::error::catch_panic;
use crate::base::fork_gate::{self, step_outside};
use crate::base::sync::Mutex;
use crate::base::{Context, Result, bail, ensure};
use crate::kvstore::dist::collectives::vector_of;
use crate::kvstore::dist::mpi::Link;
use crate::kvstore::dist::patience::Patience;
use crate::kvstore::table::Table;
use crate::runtime::Array;
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(1);
const HAS_LEFT: i64 = i64::MAX;

thread_local!(static HAS_TURN: Cell<bool> = const { Cell::new(false) });

pub struct Server {
    table: Arc<Table>,
    /// An update may take several calls, and nothing may read or change the value between them.
    turn: Mutex<()>,
    /// For each other rank, the waits that it has begun.
    waits_begun: Vec<AtomicI64>,
    is_closed: AtomicBool,
}

struct Turn;

impl Drop for Turn {
    fn drop(&mut self) {
        HAS_TURN.set(false);
    }
}

fn pause() {
    step_outside(|| std::thread::sleep(POLL));
}

impl Server {
    pub(super) fn start(table: Arc<Table>, links: Vec<Link>) -> Result<Arc<Self>> {
        let waits_begun = links.iter().map(|_| AtomicI64::new(0)).collect();
        let server =
            Arc::new(Self { table, turn: Mutex::default(), waits_begun, is_closed: false.into() });
        for (client, link) in links.into_iter().enumerate() {
            let server = server.clone();
            std::thread::Builder::new().name("remx-server".into()).spawn(move || {
                let _inside = fork_gate::enter();
                // If the link fails, the client or the job has an error of its own to show.
                let _ = catch_panic(|| server.serve(client, &link));
                server.waits_begun[client].store(HAS_LEFT, SeqCst);
                drop(server);
            })?;
        }
        Ok(server)
    }

    /// Runs `body` while no other thread uses the store. An updater may call back in.
    pub fn in_turn<T>(&self, body: impl FnOnce() -> T) -> T {
        if HAS_TURN.get() {
            return body();
        }
        // The thread whose turn it is may be waiting at the gate.
        let _held = (step_outside(|| self.turn.lock()), Turn);
        HAS_TURN.set(true);
        body()
    }

    fn serve(&self, client: usize, link: &Link) -> Result<()> {
        loop {
            let message = Message::receive(link, None)?;
            match message.kind {
                Kind::Leaving => return Ok(()),
                Kind::Waiting => self.waits_begun[client].store(message.number, SeqCst),
                _ => {
                    let answer = catch_panic(|| self.answer(message)).or_else(|error| {
                        let array = Some(Array::new(vector_of(error.message().as_bytes())?));
                        Message { kind: Kind::Refusal, number: 0, array }.pack()
                    })?;
                    answer.send(link, &mut Patience::new("the end of an exchange"))?;
                }
            }
        }
    }

    fn answer(&self, Message { kind, number, array }: Message) -> Result<Packed> {
        let (key, value) = self.table.numbered(number as i32)?;
        let array = match (kind, array) {
            (Kind::Push, Some(gradient)) => {
                // A faster rank may push before this one has set its optimizer.
                let mut patience = Patience::new("set_optimizer, which rank 0 must call,");
                while !self.table.has_updater() && !self.is_closed.load(SeqCst) {
                    patience.check()?;
                    pause();
                }
                self.in_turn(|| {
                    ensure!(self.table.has_updater(), "it has freed the store, or is exiting");
                    self.table.store(vec![(key, gradient)])
                })?;
                None
            }
            (Kind::Pull | Kind::PullRows, rows) => {
                let copy =
                    Array::of_storage(value.storage(), value.shape(), value.dtype(), Context::CPU)?;
                self.in_turn(|| match &rows {
                    Some(rows) => self.table.pull_rows(&[(key, &copy)], &[rows]),
                    None => self.table.pull(&[(key, &copy)]),
                })?;
                Some(copy)
            }
            _ => bail!(Internal: "a rank sent an answer that nobody asked for"),
        };
        Message { kind: Kind::Answer, number, array }.pack()
    }

    /// The program may free its updater after this. So it waits until each other rank has left, or
    /// cannot go on without this one.
    pub(super) fn close(&self) {
        let is_working = |begun: &AtomicI64| begun.load(SeqCst) <= WAITS_BEGUN.load(SeqCst);
        while !HAS_TURN.get() && self.waits_begun.iter().any(is_working) {
            pause();
        }
        self.is_closed.store(true, SeqCst);
        self.in_turn(|| self.table.set_updater(None));
    }
}
