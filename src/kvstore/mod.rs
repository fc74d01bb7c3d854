//! The key-value store, through which devices and ranks sum gradients and share weights.
//!
//! Each call checks all its arguments and gets all its memory before it changes anything.

pub mod dist;
mod merge;
mod push;

use crate::base::params::{Pairs, Params, params};
use crate::base::shape::show;
use crate::base::sync::Mutex;
use crate::base::{Context, Result, Storage, ensure, error};
use crate::engine::reservation::{self, Exemption};
use crate::engine::{Access, Var};
use crate::runtime::{Array, imperative};
use dist::Peers;
use push::{Push, Rules, brought_to};
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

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

struct Entry {
    number: i32,
    value: Array,
    /// What compression has kept back of each device's gradients.
    residuals: Vec<Array>,
    /// The variable of the latest sum over the ranks.
    last_total: Var,
}

#[derive(Default)]
struct State {
    entries: HashMap<Key, Entry>,
    updater: Option<Updater>,
    compression_threshold: Option<f32>,
}

pub struct KvStore {
    kind: String,
    /// Of a `dist` store, even if it has only one rank.
    membership: Option<dist::Membership>,
    state: Mutex<State>,
}

impl KvStore {
    pub fn new(kind: &str) -> Result<Self> {
        let kind = kind.to_ascii_lowercase();
        let is_distributed = kind.contains("dist");
        ensure!(
            !(is_distributed && kind.contains("async")),
            NotImplemented: "the kvstore type '{kind}' needs parameter servers, which remx does not \
            have: use 'dist_sync'"
        );
        let membership = is_distributed.then(dist::Membership::join).transpose()?;
        Ok(Self { kind, membership, state: Mutex::default() })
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
        self.state.lock().updater = updater;
    }

    /// As in the original, a `local` store does not compress, and unknown keys are ignored.
    pub fn set_compression(&self, pairs: &Pairs) -> Result<()> {
        let kind = pairs.iter().rev().find(|(key, _)| *key == "type").map_or("", |(_, kind)| kind);
        ensure!(kind == "2bit", "Unknown type for gradient compression '{kind}': expected 2bit");
        let threshold = CompressionParams::read(pairs)?.threshold;
        ensure!(threshold > 0.0, "threshold must be greater than 0, not {threshold}");
        let compresses = ["device", "nccl", "dist"].iter().any(|name| self.kind.contains(name));
        self.state.lock().compression_threshold = compresses.then_some(threshold);
        Ok(())
    }

    /// Stores a copy of each of rank 0's `values` under a new key, then pulls into `targets`.
    pub fn init_and_pull(&self, values: &Keyed, targets: &Keyed) -> Result<()> {
        let peers = self.reachable_peers()?;
        let mut state = self.state.lock();
        let mut added = HashMap::new();
        for (key, value) in values {
            check_same_kind(key, state.entries.keys().chain(added.keys()).next())?;
            let is_new = !state.entries.contains_key(key) && !added.contains_key(key);
            ensure!(is_new, "duplicate init of {key}: init or broadcast each key once");
            let number = match key {
                Key::Number(number) => *number,
                Key::Name(_) => (state.entries.len() + added.len()) as i32,
            };
            let value =
                Array::of_storage(value.storage(), value.shape(), value.dtype(), Context::CPU)?;
            let (residuals, last_total) = Default::default();
            added.insert(key.clone(), Entry { number, value, residuals, last_total });
        }
        for (key, target) in targets {
            added.get(key).map_or_else(|| state.entry(key), Ok)?.check_shape(key, target)?;
        }
        values.iter().try_for_each(|(key, value)| imperative::copy(value, &added[key].value))?;
        if let Some(peers) = peers {
            peers.broadcast(values.iter().map(|(key, _)| (key, &added[key].value)))?;
        }
        state.entries.extend(added);
        state.pull(targets)
    }

    /// Sums `values` by key and stores the sums, or hands them to the updater on this thread. Then
    /// pulls into `targets`.
    pub fn push_and_pull(&self, values: &Keyed, targets: &Keyed) -> Result<()> {
        let _exemption = self.make_room_to_exchange(values)?;
        let mut state = self.state.lock();
        for (key, array) in values.iter().chain(targets) {
            state.entry(key)?.check_shape(key, array)?;
        }
        let updates = state.push(values, self)?;
        if let Some(updater) = state.updater.clone().filter(|_| !updates.is_empty()) {
            // The updater may call back into this store.
            drop(state);
            updates.into_iter().for_each(&*updater.apply);
            state = self.state.lock();
        }
        state.pull(targets)
    }

    /// A full queue must not hold a push back: the gradients that come first out of a backward pass
    /// are pushed last, and the queued updates may need a key that another rank has yet to push.
    /// The bound is instead one push at a time for each key.
    fn make_room_to_exchange(&self, values: &Keyed) -> Result<Option<Exemption>> {
        if values.is_empty() || self.reachable_peers()?.is_none() {
            return Ok(None);
        }
        for (key, _) in values {
            let last_total = self.state.lock().entry(key)?.last_total.clone();
            reservation::wait_quietly(Access::new([], [&last_total]));
        }
        Ok(Some(Exemption::begin()))
    }

    /// With `ignores_sparse`, it leaves sparse targets as they are.
    pub fn pull(&self, targets: &Keyed, ignores_sparse: bool) -> Result<()> {
        let mut targets = targets.to_vec();
        targets.retain(|(_, target)| !(ignores_sparse && target.is_sparse()));
        self.push_and_pull(&[], &targets)
    }

    /// Gives each target just the rows that its list names, in any order and with any repeats.
    pub fn pull_rows(&self, targets: &Keyed, rows: &[&Array]) -> Result<()> {
        let state = self.state.lock();
        for (key, target) in targets {
            let entry = state.entry(key)?;
            entry.check_shape(key, target)?;
            let fits = [target, &entry.value].iter().all(|x| x.storage() == Storage::RowSparse);
            ensure!(fits, "row_sparse_pull of {key} needs a row_sparse value and target");
            ensure!(
                target.dtype() == entry.value.dtype(),
                "{key} has another dtype than its target"
            );
        }
        targets.iter().zip(rows).try_for_each(|((key, target), rows)| {
            let (value, rows) = (&state.entries[key].value, brought_to(Context::CPU, rows)?);
            if !target.context().is_gpu() {
                return imperative::write("_sparse_retain", &[value, &rows], target);
            }
            let kept =
                Array::of_storage(value.storage(), value.shape(), value.dtype(), Context::CPU)?;
            imperative::write("_sparse_retain", &[value, &rows], &kept)?;
            imperative::copy(&kept, target)
        })
    }
}

fn check_same_kind(key: &Key, other: Option<&Key>) -> Result<()> {
    let is_name = |key: &Key| matches!(key, Key::Name(_));
    ensure!(
        other.is_none_or(|other| is_name(other) == is_name(key)),
        "Mixed key types are not allowed, and {key} is not of the type of the others"
    );
    Ok(())
}

impl Entry {
    fn check_shape(&self, key: &Key, array: &Array) -> Result<()> {
        let (stored, given) = (self.value.shape(), array.shape());
        ensure!(
            stored == given,
            "{key} has shape {}, but the array has shape {}",
            show(stored),
            show(given)
        );
        Ok(())
    }
}

impl State {
    fn entry(&self, key: &Key) -> Result<&Entry> {
        check_same_kind(key, self.entries.keys().next())?;
        self.entries.get(key).ok_or_else(|| error!("{key} has not been inited"))
    }

    /// Returns what is left for the updater, in the order of the keys' numbers.
    fn push(&mut self, values: &Keyed, store: &KvStore) -> Result<Vec<Update>> {
        if let (Some(updater), Some((key @ Key::Number(_), _))) = (&self.updater, values.first()) {
            ensure!(
                updater.takes_numbers,
                "{key} is an integer, but the updater for those is null"
            );
        }
        let rules = Rules {
            compression_threshold: self.compression_threshold,
            compresses_each_device: !store.is_distributed(),
            is_kept: self.updater.is_none(),
            sums_on_gpus: ["device", "nccl"].iter().any(|word| store.kind.contains(word)),
            peers: store.peers(),
        };
        let mut groups = BTreeMap::new();
        for (key, value) in values {
            groups.entry(self.entries[key].number).or_insert((key, Vec::new())).1.push(*value);
        }
        let prepare = |(key, sources): (_, Vec<_>)| {
            Ok((key, Push::prepare(key, &self.entries[key], &sources, &rules)?))
        };
        let prepared = groups.into_values().map(prepare).collect::<Result<Vec<_>>>()?;

        let mut updates = Vec::new();
        for (key, push) in prepared {
            let entry = self.entries.get_mut(key).expect("the keys have been checked");
            let pushed = push.start(key, entry, &rules)?;
            if self.updater.is_some() {
                // The updater needs both on one device. Its state follows the value, which moves once.
                if !entry.value.context().is_gpu() && !entry.value.is_sparse() {
                    entry.value = brought_to(pushed.context(), &entry.value)?;
                }
                let pushed = brought_to(entry.value.context(), &pushed)?;
                let (number, stored) = (entry.number, entry.value.clone());
                updates.push(Update { key: key.clone(), number, pushed, stored });
            } else {
                entry.value = pushed;
            }
        }
        Ok(updates)
    }

    fn pull(&self, targets: &Keyed) -> Result<()> {
        targets
            .iter()
            .try_for_each(|(key, target)| imperative::copy(&self.entries[key].value, target))
    }
}
