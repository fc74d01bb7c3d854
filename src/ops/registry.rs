//! Every forward operator name of MXNet 1.9.1.

use super::{FAMILIES, OpDef};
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
    let mut index_by_name = BTreeMap::new();
    for (index, op) in ops.iter().enumerate() {
        index_by_name.extend(op.aliases.iter().chain([&op.name]).map(|name| (*name, index)));
    }
    Registry { ops, index_by_name }
});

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
