//! Runs a node that only repeats an earlier one just once. The search needs no shapes, so it is done
//! once for each graph.

use crate::base::params::is_annotation;
use crate::compiler::ir::Program;
use crate::compiler::rewrite::{Patch, rewrite};
use crate::graph::{Graph, InputKind, Symbol, ValueId};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// `first_equal` is for the values of the graph, which are the program's first.
pub fn run(program: &mut Program, first_equal: &[ValueId]) -> usize {
    if first_equal.iter().enumerate().all(|(own, &first)| own == first) {
        return 0;
    }
    rewrite(program, |_, instruction| {
        let first = instruction.outputs.first()?;
        first_equal.get(*first).filter(|&earlier| earlier != first)?;
        let replaces = instruction.outputs.iter().map(|&own| (own, first_equal[own])).collect();
        Some(Patch { replaces, ..Patch::default() })
    })
}

/// For each value, the first that is sure to equal it. An output keeps its own node, which writes it
/// in place.
pub fn first_equal_values(graph: &Graph) -> Vec<ValueId> {
    let (mut first, mut earlier) = (Vec::from_iter(0..graph.value_count), HashMap::new());
    let changing: HashSet<_> =
        graph.inputs_of_kind(InputKind::Auxiliary).map(|input| input.value).collect();
    let outputs: HashSet<_> = graph.outputs.iter().collect();
    for indexed in &graph.nodes {
        let inputs: Vec<_> = indexed.inputs.iter().map(|&value| first[value]).collect();
        // An operator with no inputs may have its shape from its users.
        let is_fixed = !inputs.is_empty() && !inputs.iter().any(|value| changing.contains(value));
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
pub fn merged(graph: &Graph, first: &[ValueId]) -> Symbol {
    let mut entries = Vec::new();
    graph.symbol.rewrite_outputs(|old, copy| {
        let values = graph.nodes[graph.position(old)].outputs.clone();
        entries.extend(Arc::new(copy.duplicate()).all_outputs());
        Some(values.map(|value| entries[first[value]].clone()).collect())
    })
}
