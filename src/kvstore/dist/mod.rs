//! What makes a store distributed: sums and broadcasts among the ranks of an MPI job.
//!
//! A call only queues a request, which has a place in the engine's order. One thread for each
//! process agrees with the other ranks on which requests are ready everywhere, and carries those out.

pub mod asynchronous;
mod collectives;
pub mod dmlc;
mod launcher;
mod mpi;
mod patience;
mod request;
mod rounds;
mod world;

pub use world::while_leaving;

use super::Key;
use crate::base::Result;
use crate::engine::{self, Access, Var};
use crate::runtime::Array;
use request::{Lane, Request};
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst};
use world::World;

static STORES_ALIVE: AtomicUsize = AtomicUsize::new(0);

pub fn any_store_exists() -> bool {
    STORES_ALIVE.load(SeqCst) > 0
}

/// One store's part in the job.
pub struct Membership {
    /// `None` in a world of one.
    pub peers: Option<Peers>,
}

impl Membership {
    /// The first call waits for the other ranks.
    pub fn join() -> Result<Self> {
        static STORES_MADE: AtomicI64 = AtomicI64::new(0);
        let world = launcher::detect()?.map(World::get).transpose()?;
        let peers = world.map(|world| Peers { world, store: STORES_MADE.fetch_add(1, SeqCst) });
        STORES_ALIVE.fetch_add(1, SeqCst);
        Ok(Self { peers })
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        STORES_ALIVE.fetch_sub(1, SeqCst);
    }
}

/// The same store on the other ranks.
pub struct Peers {
    world: &'static World,
    /// Stores are matched by the order in which each rank made them.
    store: i64,
}

impl Peers {
    pub fn rank(&self) -> usize {
        self.world.rank
    }

    pub fn rank_count(&self) -> usize {
        self.world.rank_count
    }

    /// Call this before any of the methods below.
    pub fn check_process(&self) -> Result<()> {
        world::check_process()
    }

    pub fn barrier(&self) -> Result<()> {
        asynchronous::note_wait();
        let done = Var::default();
        self.world.submit(|| Request::barrier(Lane::of_waits(self.store), &done));
        engine::run_here(Access::new([&done], []), || Ok(()))
    }

    /// Gives each array the contents that it has on rank 0, and waits for that.
    pub fn broadcast<'a>(
        &self,
        values: impl Iterator<Item = (&'a Key, &'a Array)> + Clone,
    ) -> Result<()> {
        asynchronous::note_wait();
        for (key, value) in values.clone() {
            self.world.submit(|| Request::broadcast(Lane::of_waits(self.store), key, value));
        }
        // Every error is collected, so that none is left for a later call.
        let outcomes: Vec<_> = values.map(|(_, value)| value.wait_to_read()).collect();
        outcomes.into_iter().collect()
    }

    /// Queues `total = the sum of every rank's own`. With a threshold, each element of `own` is that,
    /// its negative or zero.
    pub fn sum(&self, key: (&Key, i32), own: &Array, total: &Array, threshold: Option<f32>) {
        let lane = Lane::of_key(self.store, key.1);
        self.world.submit(|| Request::sum(lane, key.0, own, total, threshold));
    }
}
