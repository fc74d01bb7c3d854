//! Finds the nodes that only repeat an earlier one.

use super::{Graph, InputKind, Symbol, ValueId};
use crate::base::params::is_annotation;
use crate::base::settings;
use std::collections::{HashMap, HashSet};

impl Graph {
    /// For each value, the first that is sure to equal it. An output keeps its own node, which
    /// writes it in place. `MXNET_ELIMINATE_COMMON_EXPR=0` turns the search off.
    pub fn first_equal_values(&self) -> Vec<ValueId> {
        let (mut first, mut earlier) = (Vec::from_iter(0..self.value_count), HashMap::new());
        if settings::get::<u8>("MXNET_ELIMINATE_COMMON_EXPR") == Some(0) {
            return first;
        }
        let changing: HashSet<_> =
            self.inputs_of_kind(InputKind::Auxiliary).map(|input| input.value).collect();
        let outputs: HashSet<_> = self.outputs.iter().collect();
        for indexed in &self.nodes {
            let inputs: Vec<_> = indexed.inputs.iter().map(|&value| first[value]).collect();
            // An operator with no inputs may have its shape from its users.
            let is_fixed =
                !inputs.is_empty() && !inputs.iter().any(|value| changing.contains(value));
            let op = indexed.node.op.as_ref();
            let Some(op) = op.filter(|op| is_fixed && op.is_static() && !op.is_random(true)) else {
                continue;
            };
            let mut parameters = indexed.node.attributes.lock().clone();
            parameters.retain(|key, _| !is_annotation(key));
            let same = earlier.entry((op.name, parameters, inputs)).or_insert(&indexed.outputs);
            if !indexed.outputs.clone().any(|value| outputs.contains(&value)) {
                indexed.outputs.clone().zip(same.clone()).for_each(|(own, same)| first[own] = same);
            }
        }
        first
    }

    /// A copy of the symbol in which each value is replaced by the one that `first` gives for it.
    pub fn merged(&self, first: &[ValueId]) -> Symbol {
        let mut entries = Vec::new();
        self.symbol.rewrite_outputs(|old, copy| {
            let values = self.nodes[self.position(old)].outputs.clone();
            entries.extend(std::sync::Arc::new(copy.duplicate()).all_outputs());
            Some(values.map(|value| entries[first[value]].clone()).collect())
        })
    }
}
