//! Cuts a graph at the nodes that no plan can hold, so that the rest is still compiled. Those are
//! callbacks, control flow, makers of sparse arrays, and operators whose shapes depend on data.

use crate::graph::{Entry, Graph, IndexedNode, Symbol, ValueId};
use crate::ops::OpInstance;

/// A part of a graph's run. `G` stands for a segment's own graph.
pub enum Stage<G> {
    /// The operator at this position, as an imperative call.
    Node(usize),
    Segment(Segment<G>),
}

pub struct Segment<G> {
    pub graph: G,
    /// The outer graph's value for each input and each output.
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    /// The positions of its operators in the outer graph.
    pub nodes: Vec<usize>,
}

pub fn fits_a_plan(op: &OpInstance) -> bool {
    op.is_static() && !op.makes_sparse()
}

/// A batch that devices share makes each of them wait for the others in the middle of its pass.
pub fn fits_a_training_plan(op: &OpInstance) -> bool {
    fits_a_plan(op) && op.shared_batch().is_none()
}

/// Each operator is in one stage, and the stages are in an order that they can run in. Those
/// that `fits` refuses stand alone.
pub fn split<G>(
    graph: &Graph,
    fits: fn(&OpInstance) -> bool,
    prepare: impl Fn(Graph) -> G,
) -> Vec<Stage<G>> {
    let operators = (0..graph.nodes.len()).filter(|&at| graph.nodes[at].node.op.is_some());
    // An operator with no inputs may have its shape from users that lie in another segment. Those
    // go first, where they cut nothing in two.
    let (sources, rest): (Vec<_>, Vec<_>) =
        operators.partition(|&at| graph.nodes[at].inputs.is_empty());
    let can_join = |&at: &usize| {
        let node = &graph.nodes[at].node;
        // A segment has an order of its own, in which a write could pass a read.
        node.op.iter().all(|op| fits(op) && op.written_inputs().next().is_none())
            && !node.inputs.iter().flat_map(|input| &input.node.op).any(OpInstance::makes_sparse)
    };
    let mut last_reader = vec![0; graph.value_count];
    for (at, IndexedNode { node, inputs, .. }) in graph.nodes.iter().enumerate() {
        inputs.iter().for_each(|&value| last_reader[value] = last_reader[value].max(at));
        for earlier in &node.control_deps {
            last_reader[graph.nodes[graph.position(earlier)].outputs.clone()].fill(usize::MAX);
        }
    }
    graph.outputs.iter().for_each(|&value| last_reader[value] = usize::MAX);
    let stage = |group: &[usize]| {
        let &[_, .., last] = group else { return Stage::Node(group[0]) };
        let nodes: Vec<_> = group.iter().map(|&at| graph.nodes[at].node.clone()).collect();
        let made = nodes.iter().flat_map(|node| node.all_outputs());
        let outputs: Vec<_> =
            made.filter(|entry| last_reader[graph.value_of(entry)] > last).collect();
        let (symbol, inputs) = Symbol::excerpt(&nodes, &outputs);
        let [inputs, outputs] = [inputs, outputs]
            .map(|entries: Vec<Entry>| entries.iter().map(|entry| graph.value_of(entry)).collect());
        Stage::Segment(Segment {
            graph: prepare(Graph::new(&symbol)),
            inputs,
            outputs,
            nodes: group.into(),
        })
    };
    let groups = rest.chunk_by(|a, b| can_join(a) && can_join(b));
    sources.into_iter().map(Stage::Node).chain(groups.map(stage)).collect()
}
