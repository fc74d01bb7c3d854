//! A symbol with its nodes and values numbered, for passes to work on.

use super::{Entry, Node, Symbol};
use crate::base::{Result, ensure, error};
use crate::ops::OpInstance;
use smallvec::SmallVec;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// One output of one node, hidden ones included.
pub type ValueId = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InputKind {
    Argument,
    /// A variable that some operator may write.
    Auxiliary,
}

pub struct Input {
    pub node: Arc<Node>,
    pub value: ValueId,
    pub kind: InputKind,
}

pub struct IndexedNode {
    pub node: Arc<Node>,
    pub inputs: Vec<ValueId>,
    pub outputs: Range<ValueId>,
}

pub struct Graph {
    pub symbol: Symbol,
    /// Each comes after its inputs.
    pub nodes: Vec<IndexedNode>,
    /// The variables, in the order of `nodes`.
    pub inputs: Vec<Input>,
    pub outputs: Vec<ValueId>,
    pub value_count: usize,
    /// For each value, the positions of the operators that make or read it.
    pub(super) neighbours: Vec<SmallVec<[usize; 2]>>,
    positions: HashMap<usize, usize>,
    inputs_by_name: OnceLock<HashMap<String, usize>>,
}

impl Graph {
    pub fn new(symbol: &Symbol) -> Self {
        let (nodes, inputs, outputs, value_count, neighbours, positions, inputs_by_name) =
            Default::default();
        let mut graph = Self {
            symbol: symbol.clone(),
            nodes,
            inputs,
            outputs,
            value_count,
            neighbours,
            positions,
            inputs_by_name,
        };
        let mut mutated = HashSet::new();
        for node in symbol.nodes() {
            let inputs: Vec<_> = node.inputs.iter().map(|input| graph.value_of(input)).collect();
            let outputs = graph.value_count..graph.value_count + node.output_count();
            match &node.op {
                Some(op) => {
                    mutated.extend((0..inputs.len()).filter(|&i| op.mutates(i)).map(|i| inputs[i]))
                }
                None => graph.inputs.push(Input {
                    node: node.clone(),
                    value: outputs.start,
                    kind: InputKind::Argument,
                }),
            }
            graph.value_count = outputs.end;
            graph.neighbours.resize(outputs.end, SmallVec::new());
            for value in inputs.iter().copied().chain(outputs.clone()).filter(|_| node.op.is_some())
            {
                graph.neighbours[value].push(graph.nodes.len());
            }
            graph.positions.insert(Arc::as_ptr(&node).addr(), graph.nodes.len());
            graph.nodes.push(IndexedNode { node, inputs, outputs });
        }
        for input in graph.inputs.iter_mut().filter(|input| mutated.contains(&input.value)) {
            input.kind = InputKind::Auxiliary;
        }
        graph.outputs = symbol.outputs.iter().map(|output| graph.value_of(output)).collect();
        graph
    }

    /// The position in `nodes` of one of this graph's nodes.
    pub fn position(&self, node: &Arc<Node>) -> usize {
        self.positions[&Arc::as_ptr(node).addr()]
    }

    pub fn value_of(&self, entry: &Entry) -> ValueId {
        self.nodes[self.position(&entry.node)].outputs.start + entry.index
    }

    pub fn operators(&self) -> impl Iterator<Item = &OpInstance> {
        self.nodes.iter().filter_map(|indexed| indexed.node.op.as_ref())
    }

    pub fn inputs_of_kind(&self, kind: InputKind) -> impl Iterator<Item = &Input> {
        self.inputs.iter().filter(move |input| input.kind == kind)
    }

    /// One slot per input, filled from named values. A name that the graph lacks is ignored.
    pub fn pick_by_name<T: Clone + Default>(&self, names: &[&str], values: &[T]) -> Vec<T> {
        let by_name: HashMap<_, _> = names.iter().copied().zip(values).collect();
        let pick = |input: &Input| {
            by_name.get(input.node.name.as_str()).copied().cloned().unwrap_or_default()
        };
        self.inputs.iter().map(pick).collect()
    }

    /// One slot per input, filled from values that are named by `keys`, which must all exist, or
    /// else are for the arguments in order.
    pub fn spread_over_inputs<T: Clone + Default>(
        &self,
        keys: Option<&[&str]>,
        values: Vec<T>,
    ) -> Result<Vec<T>> {
        if let Some(keys) = keys {
            keys.iter().try_for_each(|key| self.input_named(key).map(drop))?;
            return Ok(self.pick_by_name(keys, &values));
        }
        let count = self.inputs_of_kind(InputKind::Argument).count();
        ensure!(values.len() <= count, "got {} values for {count} arguments", values.len());
        let mut values = values.into_iter();
        let next = |input: &Input| {
            (input.kind == InputKind::Argument).then(|| values.next()).flatten().unwrap_or_default()
        };
        Ok(self.inputs.iter().map(next).collect())
    }

    /// The position in `inputs` of the first of that name.
    pub fn input_named(&self, name: &str) -> Result<usize> {
        let last_first = self.inputs.iter().enumerate().rev();
        let names = || last_first.map(|(i, input)| (input.node.name.clone(), i)).collect();
        self.inputs_by_name
            .get_or_init(names)
            .get(name)
            .copied()
            .ok_or_else(|| self.no_such_input(name))
    }

    pub fn no_such_input(&self, name: &str) -> crate::base::Error {
        let names: Vec<_> = self.inputs.iter().map(|input| input.node.name.as_str()).collect();
        error!("Keyword argument name {name} not found. Candidate arguments: {}", names.join(", "))
    }
}
