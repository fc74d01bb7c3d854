//! The key-value store, through which devices and ranks sum gradients and share weights.
//!
//! Each call checks all its arguments and gets all its memory before it changes anything.

pub mod dist;
mod merge;
mod push;
mod table;

use crate::base::params::{Pairs, Params, params};
use crate::base::{Result, ensure};
use crate::engine::Access;
use crate::engine::reservation::{self, Exemption};
use crate::runtime::{Array, imperative};
use dist::Peers;
use dist::asynchronous::{self, Client, Side};
use std::fmt;
use std::sync::Arc;
use table::Table;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Number(i32),
    Name(String),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "key {number}"),
            Self::Name(name) => write!(f, "key '{name}'"),
        }
    }
}

/// Arrays with their keys. A key appears once for each device.
pub type Keyed<'a> = [(Key, &'a Array)];

/// What an updater is asked to do: fold `pushed` into `stored`.
pub struct Update {
    pub key: Key,
    /// The key if it is a number. Names are numbered from zero, in the order of their `init`.
    pub number: i32,
    pub pushed: Array,
    pub stored: Array,
}

#[derive(Clone)]
pub struct Updater {
    pub apply: Arc<dyn Fn(Update) + Send + Sync>,
    /// Otherwise it serves only a store whose keys are names.
    pub takes_numbers: bool,
}

params! {
    struct CompressionParams {
        /// The magnitude of what is sent for an element.
        threshold: f32 = "0.5",
    }
}

pub struct KvStore {
    kind: String,
    /// Of a `dist` store, even if it has only one rank.
    membership: Option<dist::Membership>,
    /// Of a `dist_async` store that has other ranks.
    side: Option<Side>,
    table: Arc<Table>,
}

impl Drop for KvStore {
    fn drop(&mut self) {
        self.peers().into_iter().for_each(asynchronous::close);
    }
}

impl KvStore {
    pub fn new(kind: &str) -> Result<Self> {
        let kind = kind.to_ascii_lowercase();
        let membership = kind.contains("dist").then(dist::Membership::join).transpose()?;
        let mut store = Self { table: Arc::new(Table::new(&kind)), kind, membership, side: None };
        let peers = store.peers().filter(|_| store.is_asynchronous());
        store.side = peers.map(|peers| Side::open(peers, &store.table)).transpose()?;
        Ok(store)
    }

    fn is_asynchronous(&self) -> bool {
        self.is_distributed() && self.kind.contains("async")
    }

    pub fn kind(&self) -> &str {
        &self.kind
    }

    pub fn is_distributed(&self) -> bool {
        self.membership.is_some()
    }

    fn peers(&self) -> Option<&Peers> {
        self.membership.as_ref()?.peers.as_ref()
    }

    /// Like `peers`, for a call that will talk to them.
    fn reachable_peers(&self) -> Result<Option<&Peers>> {
        self.peers().map(|peers| peers.check_process().map(|()| peers)).transpose()
    }

    pub fn rank(&self) -> usize {
        self.peers().map_or(0, Peers::rank)
    }

    pub fn rank_count(&self) -> usize {
        self.peers().map_or(1, Peers::rank_count)
    }

    pub fn barrier(&self) -> Result<()> {
        self.reachable_peers()?.map_or(Ok(()), Peers::barrier)
    }

    /// Without an updater, a push replaces the stored value.
    pub fn set_updater(&self, updater: Option<Updater>) {
        self.in_turn(|| self.table.set_updater(updater));
    }

    /// Keeps the threads that serve other ranks off the store meanwhile. A forked child has none.
    fn in_turn<T>(&self, body: impl FnOnce() -> T) -> T {
        match &self.side {
            Some(Side::Server(server)) if self.reachable_peers().is_ok() => server.in_turn(body),
            _ => body(),
        }
    }

    /// If the values are on another rank.
    fn client(&self) -> Result<Option<&Client>> {
        let Some(Side::Client(client)) = &self.side else { return Ok(None) };
        self.reachable_peers().map(|_| Some(&**client))
    }

    fn numbered<'a>(&self, key: &'a Key) -> Result<(&'a Key, i32)> {
        self.table.with_entry(key, |entry| (key, entry.number))
    }

    /// As in the original, a `local` store does not compress, and unknown keys are ignored.
    pub fn set_compression(&self, pairs: &Pairs) -> Result<()> {
        let kind = pairs.iter().rev().find(|(key, _)| *key == "type").map_or("", |(_, kind)| kind);
        ensure!(kind == "2bit", "Unknown type for gradient compression '{kind}': expected 2bit");
        let threshold = CompressionParams::read(pairs)?.threshold;
        ensure!(threshold > 0.0, "threshold must be greater than 0, not {threshold}");
        let compresses = ["device", "nccl", "dist"].iter().any(|name| self.kind.contains(name));
        self.table.set_compression(compresses.then_some(threshold));
        Ok(())
    }

    /// Stores a copy of each of rank 0's `values` under a new key, then pulls into `targets`.
    pub fn init_and_pull(&self, values: &Keyed, targets: &Keyed) -> Result<()> {
        let peers = self.reachable_peers()?;
        let copies = self.table.add(values, targets)?;
        if let Some(peers) = peers {
            let outcome = peers.broadcast(values.iter().map(|(key, _)| key).zip(&copies));
            outcome.inspect_err(|_| self.table.remove(values))?;
        }
        self.push_and_pull(&[], targets)
    }

    /// Sums `values` by key and stores the sums, or hands them to the updater. Then pulls into `targets`.
    pub fn push_and_pull(&self, values: &Keyed, targets: &Keyed) -> Result<()> {
        [values, targets].into_iter().try_for_each(|arrays| self.table.check_shapes(arrays))?;
        if let Some(client) = self.client()? {
            for (key, sum) in self.table.sum(values, None)? {
                client.push(self.numbered(&key)?, sum)?;
            }
            return targets.chunk_by(|a, b| a.0 == b.0).try_for_each(|targets| {
                let value = client.pull(self.numbered(&targets[0].0)?, None)?;
                targets.iter().try_for_each(|(_, target)| imperative::copy(&value, target))
            });
        }
        let peers = if values.is_empty() { None } else { self.reachable_peers()? };
        let peers = peers.filter(|_| !self.is_asynchronous());
        let _exemption = peers.map(|_| self.make_room_to_exchange(values)).transpose()?;
        self.in_turn(|| {
            let is_ready = values.is_empty() || !self.is_asynchronous() || self.table.has_updater();
            ensure!(is_ready, "a push to a dist_async store needs an optimizer or an updater");
            self.table.store(self.table.sum(values, peers)?)?;
            self.table.pull(targets)
        })
    }

    /// A full queue must not hold a push back: the gradients that come first out of a backward pass
    /// are pushed last, and the queued updates may need a key that another rank has yet to push.
    /// The bound is instead one push at a time for each key.
    fn make_room_to_exchange(&self, values: &Keyed) -> Result<Exemption> {
        for (key, _) in values {
            let last_total = self.table.with_entry(key, |entry| entry.last_total.clone())?;
            reservation::wait_quietly(Access::new([], [&last_total]));
        }
        Ok(Exemption::begin())
    }

    /// With `ignores_sparse`, it leaves sparse targets as they are.
    pub fn pull(&self, targets: &Keyed, ignores_sparse: bool) -> Result<()> {
        let mut targets = targets.to_vec();
        targets.retain(|(_, target)| !(ignores_sparse && target.is_sparse()));
        self.push_and_pull(&[], &targets)
    }

    /// Gives each target just the rows that its list names, in any order and with any repeats.
    pub fn pull_rows(&self, targets: &Keyed, rows: &[&Array]) -> Result<()> {
        self.table.check_row_targets(targets)?;
        let Some(client) = self.client()? else {
            return self.in_turn(|| self.table.pull_rows(targets, rows));
        };
        targets.iter().zip(rows).try_for_each(|((key, target), &rows)| {
            imperative::copy(&client.pull(self.numbered(key)?, Some(rows.clone()))?, target)
        })
    }
}
