//! Every forward operator name of MXNet 1.9.1.
//!
//! The Python frontend turns an unlisted operator into a function that silently returns `(0,)`. So
//! those that are not written yet are listed too, from `unwritten.tsv`, and raise when called.

use super::declare::Argument;
use super::{FAMILIES, Op, OpDef};
use crate::base::{Result, error};
use once_cell::sync::Lazy;
use std::collections::BTreeMap;

struct Registry {
    /// Sorted by name.
    ops: Vec<OpDef>,
    /// Aliases included.
    index_by_name: BTreeMap<&'static str, usize>,
}

static REGISTRY: Lazy<Registry> = Lazy::new(|| {
    let mut ops: Vec<_> = declared().collect();
    ops.sort_by_key(|op| op.name);
    ops.dedup_by_key(|op| op.name);
    let mut index_by_name = BTreeMap::new();
    for (index, op) in ops.iter().enumerate() {
        index_by_name.extend(op.aliases.iter().chain([&op.name]).map(|name| (*name, index)));
    }
    Registry { ops, index_by_name }
});

fn declared() -> impl Iterator<Item = OpDef> {
    let families = FAMILIES.iter().chain(crate::RUNTIME_OPERATORS);
    families.flat_map(|family| family()).chain(unwritten())
}

fn unwritten() -> impl Iterator<Item = OpDef> {
    include_str!("unwritten.tsv").lines().skip(1).map(|line| {
        let mut columns = line.split('\t');
        let mut words = || {
            columns.next().unwrap_or("-").split(' ').filter(|word| *word != "-").collect::<Vec<_>>()
        };
        let (name, aliases, inputs, parameters, count) =
            (words()[0], words(), words(), words(), words());
        let op =
            Op::<()>::new(name, "Not implemented in remx yet.").aliases(&aliases).inputs(&inputs);
        let mut def = if count.is_empty() { op } else { op.counts_its_inputs() }.unwritten();
        let parameter =
            |name| Argument { name, type_info: "string, optional, default=''".into(), help: "" };
        def.arguments.extend(parameters.into_iter().map(parameter));
        def
    })
}

/// The declaration of a family's operator `like`, under a name of its own.
pub(super) fn respelled(family: fn() -> Vec<OpDef>, like: &str, name: &'static str) -> OpDef {
    let def = family().into_iter().find(|def| def.name == like);
    OpDef { name, aliases: Vec::new(), ..def.expect("the family has the operator") }
}

/// The frontend calls these, though the original lacks them.
#[cfg(test)]
pub const ADDED: [&str; 2] = ["_npi_deg2rad", "_npi_rad2deg"];

/// Each operator once, sorted by name. The addresses never change.
pub fn all() -> &'static [OpDef] {
    &REGISTRY.ops
}

/// Every name and alias, sorted.
pub fn names() -> impl Iterator<Item = &'static str> {
    REGISTRY.index_by_name.keys().copied()
}

pub fn find(name: &str) -> Result<&'static OpDef> {
    let index = REGISTRY.index_by_name.get(name);
    index
        .map(|&index| &REGISTRY.ops[index])
        .ok_or_else(|| error!("Operator {name} is not registered"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_of_the_original_is_declared_exactly_once() {
        let mut seen = std::collections::BTreeSet::new();
        for name in declared().flat_map(|op| op.aliases.into_iter().chain([op.name])) {
            assert!(seen.insert(name), "{name} is declared twice: run `make generated`");
        }
        assert!(ADDED.iter().all(|name| seen.remove(name)));
        assert_eq!(seen.len(), 892);
    }

    #[test]
    fn descriptions_fit_in_a_python_docstring() {
        for op in all() {
            let texts = op.arguments.iter().map(|argument| argument.help).chain([op.about]);
            assert!(!op.about.is_empty() && texts.into_iter().all(|text| !text.contains("\"\"\"")));
        }
    }
}
