//! A symbol is a list of outputs of shared nodes. Only a node's attributes can change. Where they
//! give it another name or other parameters, those wait in an `Edit` until the node is copied, so a
//! graph that is already bound goes on as it was.

use super::Graph;
use super::attributes::Attributes;
use crate::base::sync::Mutex;
use crate::base::{Result, ensure, error};
use crate::ops::{OpDef, OpInstance};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub struct Node {
    /// `None` for a variable.
    pub op: Option<OpInstance>,
    pub name: String,
    /// Parameters and annotations, spelled as they were sent.
    pub attributes: Mutex<Attributes>,
    pub inputs: Vec<Entry>,
    /// Nodes that must come first, though no value flows from them.
    pub control_deps: Vec<Arc<Node>>,
    pub subgraphs: Vec<Symbol>,
    pub(super) edit: Mutex<Option<Box<Edit>>>,
}

/// What a copy of the node has in place of the node's own name and operator.
#[derive(Clone)]
pub(super) struct Edit {
    pub name: String,
    pub op: Option<OpInstance>,
}

/// One output of a node.
#[derive(Clone)]
pub struct Entry {
    pub node: Arc<Node>,
    pub index: usize,
}

/// Tells entries apart, for as long as their nodes live.
pub(super) type EntryKey = (*const Node, usize);

impl Entry {
    pub(super) fn key(&self) -> EntryKey {
        (Arc::as_ptr(&self.node), self.index)
    }
}

/// The parameter under which an operator is given a subgraph, as JSON.
pub fn subgraph_key(index: usize) -> String {
    format!("__subgraph{index}__")
}

#[derive(Clone, Default)]
pub struct Symbol {
    pub outputs: Vec<Entry>,
}

impl Node {
    pub fn variable(name: String, attributes: Attributes) -> Self {
        Self {
            op: None,
            name,
            attributes: Mutex::new(attributes),
            inputs: Vec::new(),
            control_deps: Vec::new(),
            subgraphs: Vec::new(),
            edit: Mutex::default(),
        }
    }

    /// An operator with no inputs yet.
    pub fn operator(def: &'static OpDef, name: String, attributes: Attributes) -> Result<Self> {
        Self::holding(def, name, attributes, Vec::new())
    }

    /// Like `operator`, for one that has subgraphs.
    pub fn holding(
        def: &'static OpDef,
        name: String,
        attributes: Attributes,
        subgraphs: Vec<Symbol>,
    ) -> Result<Self> {
        // Reading a graph and inferring its shapes each take twice as long for every level.
        const MAX_NESTING: usize = 8;
        let fits = subgraphs.iter().all(|graph| graph.nesting() < MAX_NESTING);
        ensure!(fits, "subgraphs are nested more than {MAX_NESTING} deep");
        let as_pair = |(index, symbol)| (subgraph_key(index), Graph::new(symbol).to_json());
        let texts: Attributes = subgraphs.iter().enumerate().map(as_pair).collect();
        let pairs = attributes.iter().chain(&texts).map(|(key, value)| (&**key, &**value));
        let op = def.instantiate(&pairs.collect::<Vec<_>>())?;
        let mut node = Self::variable(name, attributes);
        (node.op, node.subgraphs) = (Some(op), subgraphs);
        Ok(node)
    }

    pub fn is_edited(&self) -> bool {
        self.edit.lock().is_some()
    }

    pub(super) fn latest(&self) -> Edit {
        let edit = self.edit.lock().as_deref().cloned();
        edit.unwrap_or_else(|| Edit { name: self.name.clone(), op: self.op.clone() })
    }

    pub fn latest_name(&self) -> String {
        self.edit.lock().as_ref().map_or(&self.name, |edit| &edit.name).clone()
    }

    /// A copy that shares the inputs.
    pub fn duplicate(&self) -> Self {
        let Edit { name, op } = self.latest();
        Self {
            op,
            name,
            attributes: Mutex::new(self.attributes.lock().clone()),
            inputs: self.inputs.clone(),
            control_deps: self.control_deps.clone(),
            subgraphs: self.subgraphs.clone(),
            edit: Mutex::default(),
        }
    }

    pub fn attribute(&self, key: &str) -> Option<String> {
        self.attributes.lock().get(key).cloned()
    }

    pub fn output_count(&self) -> usize {
        self.op.as_ref().map_or(1, |op| op.output_count)
    }

    pub fn output_name(&self, index: usize) -> String {
        self.op
            .as_ref()
            .map_or_else(|| self.latest_name(), |op| self.qualify(&op.output_name(index)))
    }

    /// The name of one of this node's inputs or outputs.
    pub fn qualify(&self, part: &str) -> String {
        let name = self.latest_name();
        if name.is_empty() { part.into() } else { format!("{name}_{part}") }
    }

    pub fn visible_outputs(self: &Arc<Self>) -> impl Iterator<Item = Entry> + '_ {
        let count = self.op.as_ref().map_or(1, |op| op.visible_output_count);
        (0..count).map(|index| Entry { node: self.clone(), index })
    }

    /// Hidden outputs included.
    pub fn all_outputs(self: &Arc<Self>) -> impl Iterator<Item = Entry> + use<> {
        let node = self.clone();
        (0..self.output_count()).map(move |index| Entry { node: node.clone(), index })
    }

    /// Names this node in an error.
    pub fn blame(&self, error: crate::base::Error) -> crate::base::Error {
        match &self.op {
            Some(op) => error.in_operator(format_args!("{} ({})", self.name, op.def.name)),
            None => error.within(format_args!("Error in variable {}", self.name)),
        }
    }

    fn predecessor(&self, index: usize) -> Option<&Arc<Self>> {
        let input = self.inputs.get(index).map(|input| &input.node);
        input.or_else(|| self.control_deps.get(index - self.inputs.len()))
    }
}

impl Drop for Node {
    /// Without recursion, since a chain may be a million nodes long.
    fn drop(&mut self) {
        let mut orphans = Vec::new();
        let release = |node: &mut Self, orphans: &mut Vec<Arc<Self>>| {
            orphans.extend(
                node.inputs.drain(..).map(|input| input.node).chain(node.control_deps.drain(..)),
            );
        };
        release(self, &mut orphans);
        while let Some(orphan) = orphans.pop() {
            if let Some(mut last_owner) = Arc::into_inner(orphan) {
                release(&mut last_owner, &mut orphans);
            }
        }
    }
}

impl From<Node> for Symbol {
    fn from(node: Node) -> Self {
        Self { outputs: Arc::new(node).visible_outputs().collect() }
    }
}

impl Symbol {
    /// How many levels of subgraphs it holds.
    fn nesting(&self) -> usize {
        let deepest = |node: &Node| node.subgraphs.iter().map(|graph| 1 + graph.nesting()).max();
        self.nodes().iter().filter_map(|node| deepest(node)).max().unwrap_or(0)
    }

    /// Every node, each after its inputs, in the depth-first order that the ABI's lists follow.
    pub fn nodes(&self) -> Vec<Arc<Node>> {
        self.nodes_within(|_| true)
    }

    /// Like `nodes`, but the search goes neither to nor past a node that is not inside.
    pub(super) fn nodes_within(&self, is_inside: impl Fn(&Node) -> bool) -> Vec<Arc<Node>> {
        let (mut order, mut seen, mut path) = (Vec::new(), HashSet::new(), Vec::new());
        for output in &self.outputs {
            if seen.insert(Arc::as_ptr(&output.node)) && is_inside(&output.node) {
                path.push((&output.node, 0));
            }
            while let Some((node, visited)) = path.pop() {
                let Some(next) = node.predecessor(visited) else {
                    order.push(node.clone());
                    continue;
                };
                path.push((node, visited + 1));
                if seen.insert(Arc::as_ptr(next)) && is_inside(next) {
                    path.push((next, 0));
                }
            }
        }
        order
    }

    /// The node, unless this is a group of several.
    pub fn single_node(&self) -> Option<&Arc<Node>> {
        let first = &self.outputs.first()?.node;
        self.outputs.iter().all(|output| Arc::ptr_eq(&output.node, first)).then_some(first)
    }

    pub fn output(&self, index: usize) -> Result<Self> {
        let count = self.outputs.len();
        let output = self
            .outputs
            .get(index)
            .ok_or_else(|| error!("output {index} of a symbol that has {count}"))?;
        Ok(Self { outputs: vec![output.clone()] })
    }

    pub fn output_names(&self) -> Vec<String> {
        self.outputs.iter().map(|output| output.node.output_name(output.index)).collect()
    }

    pub fn internals(&self) -> Self {
        Self { outputs: self.nodes().iter().flat_map(Node::visible_outputs).collect() }
    }

    pub fn children(&self) -> Self {
        let mut seen = HashSet::new();
        let heads = self.outputs.iter().filter(|output| seen.insert(Arc::as_ptr(&output.node)));
        Self { outputs: heads.flat_map(|output| output.node.inputs.iter().cloned()).collect() }
    }

    /// Rebuilds the graph from its inputs up. `change` gets each old node and its copy over the new
    /// inputs, and may give an entry to use in place of each of the node's outputs.
    pub fn rewrite_outputs(
        &self,
        mut change: impl FnMut(&Arc<Node>, &Node) -> Option<Vec<Entry>>,
    ) -> Self {
        let mut rebuilt: HashMap<*const Node, Vec<Entry>> = HashMap::new();
        let follow = |rebuilt: &HashMap<_, Vec<Entry>>, old: &Entry| {
            rebuilt[&Arc::as_ptr(&old.node)][old.index].clone()
        };
        for old in self.nodes() {
            let mut copy = old.duplicate();
            copy.inputs = old.inputs.iter().map(|input| follow(&rebuilt, input)).collect();
            let deps = old.control_deps.iter().filter_map(|dep| rebuilt[&Arc::as_ptr(dep)].first());
            copy.control_deps = deps.map(|output| output.node.clone()).collect();
            let new = change(&old, &copy).unwrap_or_else(|| Arc::new(copy).all_outputs().collect());
            rebuilt.insert(Arc::as_ptr(&old), new);
        }
        Self { outputs: self.outputs.iter().map(|output| follow(&rebuilt, output)).collect() }
    }

    /// `rewrite_outputs` for changes to nodes that have one output.
    pub fn rewrite(&self, mut change: impl FnMut(&Arc<Node>, &Node) -> Option<Entry>) -> Self {
        self.rewrite_outputs(|old, copy| change(old, copy).map(|output| vec![output]))
    }

    /// A copy that shares no node.
    pub fn deep_copy(&self) -> Self {
        self.rewrite(|_, _| None)
    }

    /// A copy in which no node reads a cast that mixed precision has put in. A cast that is an
    /// output stays, since it gives that output its dtype.
    pub fn without_amp_casts(&self) -> Self {
        let is_cast = |op: &OpInstance| matches!(op.def.name, "amp_cast" | "amp_multicast");
        let uncast = |entry: &Entry| {
            let source = entry.node.inputs.get(entry.index);
            source.filter(|_| entry.node.op.as_ref().is_some_and(is_cast)).unwrap_or(entry).clone()
        };
        self.rewrite_outputs(|_, copy| {
            let mut node = copy.duplicate();
            node.inputs = copy.inputs.iter().map(uncast).collect();
            Some(Arc::new(node).all_outputs().collect())
        })
    }

    /// The same outputs, of `node` in place of this symbol's single node.
    pub(super) fn with_node(&self, node: Node) -> Self {
        let node = Arc::new(node);
        Self {
            outputs: self
                .outputs
                .iter()
                .map(|old| Entry { node: node.clone(), index: old.index })
                .collect(),
        }
    }
}
