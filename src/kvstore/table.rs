//! The values that a store has in this process, and its updater.

use super::dist::Peers;
use super::push::{Push, Rules, brought_to};
use super::{Key, Keyed, Update, Updater};
use crate::base::shape::show;
use crate::base::sync::Mutex;
use crate::base::{Context, Result, Storage, ensure, error};
use crate::engine::Var;
use crate::runtime::{Array, imperative};
use std::collections::{BTreeMap, HashMap};

pub struct Entry {
    pub number: i32,
    pub value: Array,
    /// What compression has kept back of each device's gradients.
    pub residuals: Vec<Array>,
    /// The variable of the latest sum over the ranks.
    pub last_total: Var,
}

#[derive(Default)]
struct State {
    entries: HashMap<Key, Entry>,
    keys_by_number: HashMap<i32, Key>,
    names_added: i32,
    updater: Option<Updater>,
    compression_threshold: Option<f32>,
}

pub struct Table {
    compresses_each_device: bool,
    sums_on_gpus: bool,
    state: Mutex<State>,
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
}

impl Table {
    pub fn new(kind: &str) -> Self {
        let sums_on_gpus = ["device", "nccl"].iter().any(|word| kind.contains(word));
        Self {
            compresses_each_device: !kind.contains("dist"),
            sums_on_gpus,
            state: Mutex::default(),
        }
    }

    pub fn set_updater(&self, updater: Option<Updater>) {
        self.state.lock().updater = updater;
    }

    pub fn has_updater(&self) -> bool {
        self.state.lock().updater.is_some()
    }

    pub fn set_compression(&self, threshold: Option<f32>) {
        self.state.lock().compression_threshold = threshold;
    }

    pub fn with_entry<T>(&self, key: &Key, read: impl FnOnce(&Entry) -> T) -> Result<T> {
        self.state.lock().entry(key).map(read)
    }

    /// The key that has this number, and its value.
    pub fn numbered(&self, number: i32) -> Result<(Key, Array)> {
        let state = self.state.lock();
        let key = state
            .keys_by_number
            .get(&number)
            .ok_or_else(|| error!("the key has not been inited"))?;
        Ok((key.clone(), state.entry(key)?.value.clone()))
    }

    pub fn check_shapes(&self, arrays: &Keyed) -> Result<()> {
        let state = self.state.lock();
        arrays.iter().try_for_each(|(key, array)| state.entry(key)?.check_shape(key, array))
    }

    /// Stores a copy of each value under a new key, if the `targets` of a pull then fit. Gives the copies.
    pub fn add(&self, values: &Keyed, targets: &Keyed) -> Result<Vec<Array>> {
        let (mut state, mut added) = (self.state.lock(), HashMap::new());
        for (key, value) in values {
            check_same_kind(key, state.entries.keys().chain(added.keys()).next())?;
            let is_new = !state.entries.contains_key(key) && !added.contains_key(key);
            ensure!(is_new, "duplicate init of {key}: init or broadcast each key once");
            let number = match key {
                Key::Number(number) => *number,
                Key::Name(_) => state.names_added + added.len() as i32,
            };
            let value =
                Array::of_storage(value.storage(), value.shape(), value.dtype(), Context::CPU)?;
            let (residuals, last_total) = Default::default();
            added.insert(key.clone(), Entry { number, value, residuals, last_total });
        }
        for (key, target) in targets {
            added.get(key).map_or_else(|| state.entry(key), Ok)?.check_shape(key, target)?;
        }
        let copy = |(key, value): &(Key, &Array)| {
            imperative::copy(value, &added[key].value).map(|()| added[key].value.clone())
        };
        let copies = values.iter().map(copy).collect::<Result<_>>()?;
        state.names_added += added.len() as i32;
        state.keys_by_number.extend(added.iter().map(|(key, entry)| (entry.number, key.clone())));
        state.entries.extend(added);
        Ok(copies)
    }

    /// Undoes `add`.
    pub fn remove(&self, values: &Keyed) {
        let mut state = self.state.lock();
        for (key, _) in values {
            if let Some(entry) = state.entries.remove(key) {
                state.keys_by_number.remove(&entry.number);
            }
        }
        while state.names_added > 0 && !state.keys_by_number.contains_key(&(state.names_added - 1))
        {
            state.names_added -= 1;
        }
    }

    /// Queues the sum of each key's arrays, whose shapes were checked, over the devices and `peers`.
    /// The sums come in the order of the keys' numbers.
    pub fn sum(&self, values: &Keyed, peers: Option<&Peers>) -> Result<Vec<(Key, Array)>> {
        let mut state = self.state.lock();
        if let (Some(updater), Some((key @ Key::Number(_), _))) = (&state.updater, values.first()) {
            ensure!(
                updater.takes_numbers,
                "{key} is an integer, but the updater for those is null"
            );
        }
        let rules = Rules {
            compression_threshold: state.compression_threshold,
            compresses_each_device: self.compresses_each_device,
            is_kept: state.updater.is_none(),
            sums_on_gpus: self.sums_on_gpus,
            peers,
        };
        let mut groups = BTreeMap::new();
        for (key, value) in values {
            groups.entry(state.entry(key)?.number).or_insert((key, Vec::new())).1.push(*value);
        }
        let prepare = |(key, sources): (_, Vec<_>)| {
            Ok((key, Push::prepare(key, state.entry(key)?, &sources, &rules)?))
        };
        let prepared = groups.into_values().map(prepare).collect::<Result<Vec<_>>>()?;
        let start = |(key, push): (&Key, Push)| {
            let entry = state.entries.get_mut(key).expect("the keys have been checked");
            Ok((key.clone(), push.start(key, entry, &rules)?))
        };
        prepared.into_iter().map(start).collect()
    }

    /// Hands each sum to the updater on this thread, or with no updater makes it the value.
    pub fn store(&self, sums: Vec<(Key, Array)>) -> Result<()> {
        let (mut state, mut updates) = (self.state.lock(), Vec::new());
        let updater = state.updater.clone();
        for (key, pushed) in sums {
            let entry =
                state.entries.get_mut(&key).ok_or_else(|| error!("{key} has not been inited"))?;
            if updater.is_none() {
                entry.value = pushed;
                continue;
            }
            // The updater needs both on one device. Its state follows the value, which moves once.
            if !entry.value.context().is_gpu() && !entry.value.is_sparse() {
                entry.value = brought_to(pushed.context(), &entry.value)?;
            }
            let pushed = brought_to(entry.value.context(), &pushed)?;
            updates.push(Update { key, number: entry.number, pushed, stored: entry.value.clone() });
        }
        // The updater may call back into this store.
        drop(state);
        if let Some(updater) = updater {
            updates.into_iter().for_each(&*updater.apply);
        }
        Ok(())
    }

    /// For targets whose shapes were checked.
    pub fn pull(&self, targets: &Keyed) -> Result<()> {
        let state = self.state.lock();
        targets
            .iter()
            .try_for_each(|(key, target)| imperative::copy(&state.entry(key)?.value, target))
    }

    pub fn check_row_targets(&self, targets: &Keyed) -> Result<()> {
        let state = self.state.lock();
        targets.iter().try_for_each(|(key, target)| {
            let entry = state.entry(key)?;
            entry.check_shape(key, target)?;
            let fits = [target, &entry.value].iter().all(|x| x.storage() == Storage::RowSparse);
            ensure!(fits, "row_sparse_pull of {key} needs a row_sparse value and target");
            ensure!(
                target.dtype() == entry.value.dtype(),
                "{key} has another dtype than its target"
            );
            Ok(())
        })
    }

    /// For targets that were checked.
    pub fn pull_rows(&self, targets: &Keyed, rows: &[&Array]) -> Result<()> {
        let state = self.state.lock();
        targets.iter().zip(rows).try_for_each(|((key, target), rows)| {
            let (value, rows) = (&state.entry(key)?.value, brought_to(Context::CPU, rows)?);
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
