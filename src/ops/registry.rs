//! Every forward operator name of MXNet 1.9.1, and those that extension libraries have brought.

use super::{FAMILIES, OpDef};
use crate::base::sync::Mutex;
use crate::base::{Result, error};
use once_cell::sync::Lazy;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

struct Registry {
    /// Sorted by name.
    ops: Vec<OpDef>,
    /// Aliases included.
    index_by_name: BTreeMap<&'static str, usize>,
}

static REGISTRY: Lazy<Registry> = Lazy::new(|| {
    let mut ops: Vec<_> = declared().collect();
    ops.sort_by_key(|op| op.name);
    let mut index_by_name = BTreeMap::new();
    for (index, op) in ops.iter().enumerate() {
        index_by_name.extend(op.aliases.iter().chain([&op.name]).map(|name| (*name, index)));
    }
    Registry { ops, index_by_name }
});

/// Oldest first. One takes its name from any earlier operator, as in the original.
static LOADED: Mutex<Vec<&'static OpDef>> = Mutex::new(Vec::new());
static LOADED_COUNT: AtomicUsize = AtomicUsize::new(0);

fn declared() -> impl Iterator<Item = OpDef> {
    let families = FAMILIES.iter().chain(crate::RUNTIME_OPERATORS);
    families.flat_map(|family| family())
}

/// The declaration of a family's operator `like`, under a name of its own.
pub(super) fn respelled(family: fn() -> Vec<OpDef>, like: &str, name: &'static str) -> OpDef {
    let def = family().into_iter().find(|def| def.name == like);
    OpDef { name, aliases: Vec::new(), ..def.expect("the family has the operator") }
}

/// The names that the original's wheel lacks. The frontend calls two of them, and the others are in
/// builds of MXNet that have intgemm.
#[cfg(test)]
pub fn is_added(name: &str) -> bool {
    ["_npi_deg2rad", "_npi_rad2deg"].contains(&name) || name.contains("_intgemm_")
}

/// Adds an operator of an extension library, for good.
pub fn add(def: OpDef) {
    let mut loaded = LOADED.lock();
    loaded.push(Box::leak(Box::new(def)));
    LOADED_COUNT.store(loaded.len(), SeqCst);
}

/// How many operators have been added. The lists below change only with this.
pub fn loaded_count() -> usize {
    LOADED_COUNT.load(SeqCst)
}

fn newest_loaded(is_it: impl Fn(&OpDef) -> bool) -> Option<&'static OpDef> {
    if loaded_count() == 0 { None } else { LOADED.lock().iter().copied().rfind(|op| is_it(op)) }
}

/// Each operator once, sorted by name. The addresses never change.
pub fn all() -> Vec<&'static OpDef> {
    let every = REGISTRY.ops.iter().chain(LOADED.lock().clone());
    BTreeMap::from_iter(every.map(|op| (op.name, op))).into_values().collect()
}

/// Every name and alias.
pub fn names() -> BTreeSet<&'static str> {
    REGISTRY.index_by_name.keys().copied().chain(LOADED.lock().iter().map(|op| op.name)).collect()
}

pub fn find(name: &str) -> Result<&'static OpDef> {
    let built_in = || REGISTRY.index_by_name.get(name).map(|&index| &REGISTRY.ops[index]);
    newest_loaded(|op| op.name == name)
        .or_else(built_in)
        .ok_or_else(|| error!("Operator {name} is not registered"))
}

/// The operator that lies at an address, which may be any number.
pub fn at_address(address: usize) -> Option<&'static OpDef> {
    let is_it = |op: &OpDef| std::ptr::from_ref(op).addr() == address;
    let index = address.wrapping_sub(REGISTRY.ops.as_ptr().addr()) / size_of::<OpDef>();
    REGISTRY.ops.get(index).filter(|op| is_it(op)).or_else(|| newest_loaded(is_it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_of_the_original_is_declared_exactly_once() {
        let mut seen = BTreeSet::new();
        for name in declared().flat_map(|op| op.aliases.into_iter().chain([op.name])) {
            assert!(seen.insert(name), "{name} is declared twice");
        }
        assert_eq!(seen.into_iter().filter(|name| !is_added(name)).count(), 892);
    }

    #[test]
    fn descriptions_fit_in_a_python_docstring() {
        for op in all() {
            let texts = op.arguments.iter().map(|argument| argument.help).chain([op.about]);
            assert!(!op.about.is_empty() && texts.into_iter().all(|text| !text.contains("\"\"\"")));
        }
    }
}
