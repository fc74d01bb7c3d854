//! What a graph's inputs are to an inference pass: which need a value, and which are weights.

use super::{Graph, Input, InputKind, Node, ValueId};
use crate::base::params::ParamType;

/// The names that operators give to their learned inputs, and that variables for them end in.
const WEIGHT_NAMES: [&str; 5] = ["weight", "bias", "gamma", "beta", "parameters"];
/// Only something that is trained has one of these.
const WEIGHT_ANNOTATIONS: [&str; 3] = ["__init__", "__lr_mult__", "__wd_mult__"];

/// Whether zeros serve as the input `slot` of this operator.
fn does_without(node: &Node, slot: &str) -> bool {
    let Some(op) = &node.op else { return false };
    match slot {
        "label" => true,
        "gamma" => {
            let given = node.attribute("fix_gamma").and_then(|text| bool::parse(&text));
            let has_switch = op.def.arguments.iter().any(|argument| argument.name == "fix_gamma");
            has_switch && given.unwrap_or(true)
        }
        "state" | "state_cell" => op.def.name == "RNN",
        "moving_avg" => op.def.name == "IdentityAttachKLSparseReg",
        _ => false,
    }
}

/// The values that a node reads, each with the name of its slot.
fn slots(node: &Node, inputs: &[ValueId]) -> impl Iterator<Item = (String, ValueId)> {
    node.op.iter().flat_map(|op| op.input_names()).zip(inputs.iter().copied())
}

/// The positions of the inputs without whose values `outputs` are wrong. Labels are not among them.
pub fn needed_inputs(graph: &Graph, outputs: &[ValueId]) -> Vec<usize> {
    let mut is_needed = vec![false; graph.value_count];
    outputs.iter().for_each(|&value| is_needed[value] = true);
    for indexed in graph.nodes.iter().rev() {
        if is_needed[indexed.outputs.clone()].contains(&true) {
            for (slot, value) in slots(&indexed.node, &indexed.inputs) {
                is_needed[value] |= !does_without(&indexed.node, &slot);
            }
        }
    }
    let needs = |input: &Input| is_needed[input.value] && !input.node.name.ends_with("label");
    (0..graph.inputs.len()).filter(|&i| needs(&graph.inputs[i])).collect()
}

/// For each input, whether the graph shows it to be something that training has made.
pub fn weights(graph: &Graph) -> Vec<bool> {
    let mut fills_weight_slot = vec![false; graph.value_count];
    for (slot, value) in graph.nodes.iter().flat_map(|x| slots(&x.node, &x.inputs)) {
        fills_weight_slot[value] |= WEIGHT_NAMES.iter().any(|name| slot.ends_with(name));
    }
    let is_weight = |input: &Input| {
        input.kind == InputKind::Auxiliary
            || fills_weight_slot[input.value]
            || WEIGHT_NAMES.iter().any(|ending| input.node.name.ends_with(ending))
            || WEIGHT_ANNOTATIONS.iter().any(|key| input.node.attribute(key).is_some())
    };
    graph.inputs.iter().map(is_weight).collect()
}
