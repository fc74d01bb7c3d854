//! `dist_async`: rank 0 keeps the values and runs the optimizer, as a parameter server would. A thread
//! there answers each other rank, whatever rank 0's own program is doing.

mod client;
mod message;
mod server;

pub use client::Client;
pub use server::Server;

use super::Peers;
use crate::base::Result;
use crate::base::sync::Mutex;
use crate::kvstore::table::Table;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

/// How many inits and barriers this rank has begun, of any store. One that has begun more than
/// rank 0 is waiting for rank 0.
static WAITS_BEGUN: AtomicI64 = AtomicI64::new(0);
static OPEN: Mutex<Vec<(i64, Side)>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub enum Side {
    Server(Arc<Server>),
    Client(Arc<Client>),
}

impl Side {
    pub fn open(peers: &Peers, table: &Arc<Table>) -> Result<Self> {
        let link = |rank| peers.world.link.to(rank, peers.store);
        let side = match peers.rank() {
            0 => Self::Server(Server::start(
                table.clone(),
                (1..peers.rank_count()).map(link).collect(),
            )?),
            _ => Self::Client(Arc::new(Client::new(link(0)))),
        };
        OPEN.lock().push((peers.store, side.clone()));
        Ok(side)
    }

    fn close(&self) {
        match self {
            Self::Server(server) => server.close(),
            Self::Client(client) => client.close(),
        }
    }
}

/// On rank 0 this waits until the others have no more use for the store.
pub fn close(peers: &Peers) {
    if peers.check_process().is_ok() {
        let own: Vec<_> = OPEN.lock().extract_if(.., |(store, _)| *store == peers.store).collect();
        own.iter().for_each(|(_, side)| side.close());
    }
}

pub(super) fn close_all() {
    let all = std::mem::take(&mut *OPEN.lock());
    all.iter().for_each(|(_, side)| side.close());
}

/// Call this before waiting for every rank.
pub(super) fn note_wait() {
    let (count, all) = (WAITS_BEGUN.fetch_add(1, SeqCst) + 1, OPEN.lock().clone());
    for (_, side) in all {
        if let Side::Client(client) = side {
            client.announce_wait(count);
        }
    }
}
