//! Moves nodes into subgraphs and out again.

use super::attributes::Attributes;
use super::symbol::EntryKey;
use super::{Entry, Graph, Node, Symbol};
use crate::base::Result;
use crate::ops::registry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// A copy of some nodes, whose inputs from other nodes have become variables.
struct Excerpt {
    symbol: Symbol,
    /// What each of those variables stands for, by its address.
    replaced: HashMap<*const Node, Entry>,
}

impl Excerpt {
    /// `nodes` are in order, and make `outputs`.
    fn new(nodes: &[Arc<Node>], outputs: &[Entry], name_suffix: &str) -> Self {
        let (mut copies, mut replaced) = (HashMap::<EntryKey, Entry>::new(), HashMap::new());
        let mut follow = |copies: &mut HashMap<_, Entry>, old: &Entry| {
            let stand_in = || {
                let name = old.node.output_name(old.index) + name_suffix;
                let node = Arc::new(Node::variable(name, Attributes::new()));
                replaced.insert(Arc::as_ptr(&node), old.clone());
                Entry { node, index: 0 }
            };
            copies.entry(old.key()).or_insert_with(stand_in).clone()
        };
        for old in nodes {
            let mut copy = old.duplicate();
            copy.inputs = old.inputs.iter().map(|input| follow(&mut copies, input)).collect();
            copy.control_deps.clear();
            copies.extend(old.all_outputs().map(|old| old.key()).zip(Arc::new(copy).all_outputs()));
        }
        let outputs = outputs.iter().map(|output| follow(&mut copies, output)).collect();
        Self { symbol: Symbol { outputs }, replaced }
    }

    /// What the new variables stand for, in the order of the inputs.
    fn sources(&self) -> Vec<Entry> {
        let source = |node: &Arc<Node>| self.replaced.get(&Arc::as_ptr(node)).cloned();
        self.symbol.nodes().iter().filter_map(source).collect()
    }
}

fn is_wrapper(node: &Node) -> bool {
    node.subgraphs.len() == 1 && node.op.as_ref().is_some_and(|op| op.def.wraps_a_subgraph)
}

impl Symbol {
    /// A copy of `nodes`, which are in order and make `outputs`, and the outer value that each of its
    /// variables stands for.
    pub fn excerpt(nodes: &[Arc<Node>], outputs: &[Entry]) -> (Self, Vec<Entry>) {
        let excerpt = Excerpt::new(nodes, outputs, "");
        let sources = excerpt.sources();
        (excerpt.symbol, sources)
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
        let group_of = graph.groups(|node| {
            node.op.as_ref().is_some_and(|op| op_names.contains(op.def.name))
                && node.control_deps.is_empty()
        });
        let group = |entry: &Entry| group_of[graph.position(&entry.node)];
        // For each group: its nodes, and those of their outputs that are used outside it.
        let mut groups = HashMap::<usize, (Vec<Arc<Node>>, Vec<Entry>)>::new();
        let mut uses = Vec::new();
        for (indexed, &own) in graph.nodes.iter().zip(&group_of) {
            if let Some(own) = own {
                groups.entry(own).or_default().0.push(indexed.node.clone());
            }
            uses.extend(indexed.node.inputs.iter().filter(|input| group(input) != own));
        }
        let mut seen = HashSet::new();
        for entry in uses.into_iter().chain(&self.outputs).filter(|used| seen.insert(used.key())) {
            if let Some(own) = group(entry) {
                groups.entry(own).or_default().1.push(entry.clone());
            }
        }

        // A group is built when it is first needed, after whatever any of its nodes needs.
        let (mut rebuilt, mut count) = (HashMap::<EntryKey, Entry>::new(), 0);
        let mut pending: Vec<_> = self.outputs.iter().rev().cloned().collect();
        while let Some(entry) = pending.last().cloned() {
            if rebuilt.contains_key(&entry.key()) {
                pending.pop();
                continue;
            }
            let members = group(&entry).map(|own| &groups[&own]);
            let excerpt = members.map(|(nodes, outputs)| Excerpt::new(nodes, outputs, "0"));
            let inputs =
                excerpt.as_ref().map_or_else(|| entry.node.inputs.clone(), Excerpt::sources);
            let waiting = pending.len();
            pending
                .extend(inputs.iter().rev().filter(|x| !rebuilt.contains_key(&x.key())).cloned());
            if pending.len() > waiting {
                continue;
            }
            let (mut node, replaces) = match excerpt.zip(members) {
                Some((excerpt, (_, outputs))) => {
                    let (def, name) = (registry::find("_CachedOp")?, format!("_CachedOp{count}"));
                    count += 1;
                    let node = Node::holding(def, name, Attributes::new(), vec![excerpt.symbol])?;
                    (node, outputs.clone())
                }
                None => (entry.node.duplicate(), entry.node.all_outputs().collect()),
            };
            node.inputs = inputs.iter().map(|input| rebuilt[&input.key()].clone()).collect();
            rebuilt.extend(replaces.iter().map(Entry::key).zip(Arc::new(node).all_outputs()));
        }
        Ok(Self { outputs: self.outputs.iter().map(|old| rebuilt[&old.key()].clone()).collect() })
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

    /// For each chosen node, a number that it shares with the rest of its group.
    ///
    /// A node's depth is the most times that a path to it leaves the chosen nodes. Only neighbours
    /// of one depth are joined, so no path leaves a group and comes back to it.
    fn groups(&self, is_chosen: impl Fn(&Node) -> bool) -> Vec<Option<usize>> {
        let chosen: Vec<_> = self.nodes.iter().map(|indexed| is_chosen(&indexed.node)).collect();
        let (mut depth, mut parent) = (vec![0; chosen.len()], Vec::from_iter(0..chosen.len()));
        let root = |parent: &mut [usize], mut at: usize| {
            while parent[at] != at {
                parent[at] = parent[parent[at]];
                at = parent[at];
            }
            at
        };
        for (at, indexed) in self.nodes.iter().enumerate() {
            let inputs = || indexed.node.inputs.iter().map(|input| self.position(&input.node));
            let through = |input: usize| depth[input] + usize::from(chosen[input] && !chosen[at]);
            depth[at] = inputs().map(through).max().unwrap_or(0);
            for input in inputs().filter(|&i| chosen[at] && chosen[i] && depth[i] == depth[at]) {
                let joined = root(&mut parent, input);
                parent[joined] = at;
            }
        }
        (0..chosen.len()).map(|at| chosen[at].then(|| root(&mut parent, at))).collect()
    }
}
