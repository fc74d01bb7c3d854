//! Moves nodes into subgraphs and out again.

use super::attributes::Attributes;
use super::regions::Selector;
use super::symbol::EntryKey;
use super::{Entry, Graph, Node, Symbol};
use crate::base::{Result, ensure};
use crate::ops::registry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// How the variables of a part stand for the values that it reads from outside.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StandIns {
    /// One for each value, under its name.
    Named,
    /// One for each value, under its name and a zero.
    Numbered,
    /// One for each use of a value, under its name and the number of the use.
    ForEachUse,
}

/// A copy of some nodes, whose inputs from other nodes have become variables.
pub struct Part {
    pub symbol: Symbol,
    /// Those variables in the order of the inputs, each with the outer value that it stands for.
    pub sources: Vec<(Arc<Node>, Entry)>,
    /// The outer value of each output.
    pub outputs: Vec<Entry>,
}

impl Part {
    /// `nodes` are in order, and make `outputs`.
    fn new(nodes: &[Arc<Node>], outputs: &[Entry], stand_ins: StandIns) -> Self {
        let (mut copies, mut replaced, mut uses) = (HashMap::new(), HashMap::new(), HashMap::new());
        let mut follow = |copies: &mut HashMap<EntryKey, Entry>, old: &Entry| {
            if let Some(copy) = copies.get(&old.key()) {
                return copy.clone();
            }
            let mut name = old.node.output_name(old.index);
            if stand_ins != StandIns::Named {
                name +=
                    &uses.entry(old.key()).and_modify(|count| *count += 1).or_insert(0).to_string();
            }
            let stand_in =
                Entry { node: Arc::new(Node::variable(name, Attributes::new())), index: 0 };
            replaced.insert(Arc::as_ptr(&stand_in.node), old.clone());
            if stand_ins != StandIns::ForEachUse {
                copies.insert(old.key(), stand_in.clone());
            }
            stand_in
        };
        for old in nodes {
            let mut copy = old.duplicate();
            copy.inputs = old.inputs.iter().map(|input| follow(&mut copies, input)).collect();
            copy.control_deps.clear();
            copies.extend(old.all_outputs().map(|old| old.key()).zip(Arc::new(copy).all_outputs()));
        }
        let symbol =
            Symbol { outputs: outputs.iter().map(|output| follow(&mut copies, output)).collect() };
        let with_source = |node| replaced.remove(&Arc::as_ptr(&node)).map(|source| (node, source));
        let sources = symbol.nodes().into_iter().filter_map(with_source).collect();
        Self { symbol, sources, outputs: outputs.to_vec() }
    }

    fn inputs(&self) -> Vec<Entry> {
        self.sources.iter().map(|(_, source)| source.clone()).collect()
    }
}

/// Chooses the operators that have one of these names.
struct ByName<'a>(&'a Graph, &'a HashSet<String>);

impl Selector for ByName<'_> {
    fn starts_region(&self, node: usize) -> Result<bool> {
        Ok(self.0.nodes[node].node.op.iter().any(|op| self.1.contains(op.def.name)))
    }

    fn takes_input(&self, _member: usize, input: usize) -> Result<bool> {
        self.starts_region(input)
    }

    fn takes_reader(&self, _member: usize, reader: usize) -> Result<bool> {
        self.starts_region(reader)
    }
}

fn is_wrapper(node: &Node) -> bool {
    node.subgraphs.len() == 1 && node.op.as_ref().is_some_and(|op| op.def.wraps_a_subgraph)
}

impl Symbol {
    /// A copy of `nodes`, which are in order and make `outputs`, and the outer value that each of its
    /// variables stands for.
    pub fn excerpt(nodes: &[Arc<Node>], outputs: &[Entry]) -> (Self, Vec<Entry>) {
        let part = Part::new(nodes, outputs, StandIns::Named);
        let inputs = part.inputs();
        (part.symbol, inputs)
    }

    /// The part that was built in the scope of a control flow operator, and the outer values that
    /// it uses. Each of those has become a variable of the same name.
    pub fn cut_out_scope(&self) -> (Self, Vec<Entry>) {
        let scope_of = |node: &Node| node.attribute("__subgraph_name__");
        let Some(scope) = self.outputs.first().and_then(|first| scope_of(&first.node)) else {
            return (self.clone(), Vec::new());
        };
        let nodes = self.nodes_within(|node| scope_of(node).as_ref() == Some(&scope));
        Self::excerpt(&nodes, &self.outputs)
    }

    /// Puts each connected group of the named operators into a `_CachedOp` node.
    pub fn partition(&self, op_names: &HashSet<String>) -> Result<Self> {
        let graph = Graph::new(self);
        graph.partition(&ByName(&graph, op_names), true, |number, part| {
            let (def, name) = (registry::find("_CachedOp")?, format!("_CachedOp{number}"));
            Node::holding(def, name, Attributes::new(), vec![part.symbol.clone()]).map(Some)
        })
    }

    /// A copy with `inputs` in place of the variables, and no node that only wraps a subgraph.
    fn inlined_over(&self, inputs: impl IntoIterator<Item = Entry>) -> Self {
        let mut inputs = inputs.into_iter();
        self.rewrite_outputs(|old, copy| match &old.op {
            None => inputs.next().map(|input| vec![input]),
            Some(_) if is_wrapper(old) => {
                Some(old.subgraphs[0].inlined_over(copy.inputs.clone()).outputs)
            }
            Some(_) => None,
        })
    }
}

impl Graph {
    /// The same computation, on the same inputs in the same order, if it has wrappers to remove.
    pub fn inlined(&self) -> Option<Self> {
        self.nodes.iter().find(|indexed| is_wrapper(&indexed.node))?;
        let variables = self.inputs.iter().flat_map(|input| input.node.all_outputs());
        let mut inlined = Self::new(&self.symbol.inlined_over(variables));
        inlined.inputs.sort_by_key(|input| self.position(&input.node));
        (inlined.inputs.len() == self.inputs.len()).then_some(inlined)
    }

    /// Offers each of the selector's regions to `wrap`, with its number, and puts the node that it
    /// gives in the region's place. Without `shares_inputs`, a value is an input once for each use.
    pub fn partition(
        &self,
        selector: &dyn Selector,
        shares_inputs: bool,
        mut wrap: impl FnMut(usize, &Part) -> Result<Option<Node>>,
    ) -> Result<Symbol> {
        let stand_ins = if shares_inputs { StandIns::Numbered } else { StandIns::ForEachUse };
        let mut wrapped = Vec::new();
        for (number, part) in
            self.parts(&self.regions(selector)?, stand_ins).into_iter().enumerate()
        {
            let Some(mut node) = wrap(number, &part)? else { continue };
            node.inputs = part.inputs();
            let counts = node.op.as_ref().map(|op| (op.input_count, op.output_count));
            let fits = counts == Some((node.inputs.len(), part.outputs.len()));
            ensure!(
                fits,
                "{} has other numbers of inputs and outputs than its subgraph",
                node.name
            );
            wrapped.push((node, part.outputs));
        }
        Ok(self.with_replacements(&wrapped))
    }

    /// The outputs of each part are the values that are used outside it, in the order of their uses.
    fn parts(&self, regions: &[Vec<usize>], stand_ins: StandIns) -> Vec<Part> {
        let mut region_of = vec![None; self.nodes.len()];
        for (number, region) in regions.iter().enumerate() {
            region.iter().for_each(|&at| region_of[at] = Some(number));
        }
        let maker = |entry: &Entry| region_of[self.position(&entry.node)];
        let uses = self.nodes.iter().zip(&region_of).flat_map(|(indexed, &own)| {
            indexed.node.inputs.iter().filter(move |input| maker(input) != own)
        });
        let (mut outputs, mut seen) = (vec![Vec::new(); regions.len()], HashSet::new());
        for entry in uses.chain(&self.symbol.outputs).filter(|used| seen.insert(used.key())) {
            maker(entry).into_iter().for_each(|number| outputs[number].push(entry.clone()));
        }
        let part = |(region, outputs): (&Vec<usize>, Vec<Entry>)| {
            let nodes: Vec<_> = region.iter().map(|&at| self.nodes[at].node.clone()).collect();
            Part::new(&nodes, &outputs, stand_ins)
        };
        regions.iter().zip(outputs).map(part).collect()
    }

    /// A copy in which each node, whose inputs are values of this graph, makes the values beside it.
    fn with_replacements(&self, replacements: &[(Node, Vec<Entry>)]) -> Symbol {
        let by_output =
            replacements.iter().flat_map(|new| new.1.iter().map(move |old| (old.key(), new)));
        let by_output: HashMap<_, _> = by_output.collect();
        // A node is built when it is first needed, after its inputs.
        let mut rebuilt = HashMap::<EntryKey, Entry>::new();
        let mut pending: Vec<_> = self.symbol.outputs.iter().rev().collect();
        while let Some(&entry) = pending.last() {
            if rebuilt.contains_key(&entry.key()) {
                pending.pop();
                continue;
            }
            let replacement = by_output.get(&entry.key());
            let (node, waiting) = (replacement.map_or(&*entry.node, |new| &new.0), pending.len());
            pending.extend(node.inputs.iter().rev().filter(|x| !rebuilt.contains_key(&x.key())));
            if pending.len() == waiting {
                let mut copy = node.duplicate();
                copy.inputs =
                    node.inputs.iter().map(|input| rebuilt[&input.key()].clone()).collect();
                let replaces = replacement
                    .map_or_else(|| entry.node.all_outputs().collect(), |new| new.1.clone());
                rebuilt.extend(replaces.iter().map(Entry::key).zip(Arc::new(copy).all_outputs()));
            }
        }
        Symbol {
            outputs: self.symbol.outputs.iter().map(|old| rebuilt[&old.key()].clone()).collect(),
        }
    }
}
