//! Gives an operator its inputs, or puts symbols in place of a graph's variables.

use super::{Entry, Node, Symbol};
use crate::base::{Result, bail, ensure, error};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

impl Node {
    /// Fills the inputs. Each that is missing becomes a variable with this node's attributes.
    pub(super) fn attach_inputs(&mut self, mut given: Vec<Option<Entry>>) {
        let names = self.op.as_ref().map(|op| op.input_names()).unwrap_or_default();
        given.resize(names.len(), None);
        let variable = |name: &String| {
            let node = Node::variable(self.qualify(name), self.attributes.lock().clone());
            Entry { node: Arc::new(node), index: 0 }
        };
        self.inputs = given
            .into_iter()
            .zip(&names)
            .map(|(entry, name)| entry.unwrap_or_else(|| variable(name)))
            .collect();
    }

    /// Gives input variables the initialiser that the operator asks for, unless they have one.
    pub(super) fn set_default_initializers(&self) {
        for (index, input) in
            self.inputs.iter().enumerate().filter(|(_, input)| input.node.op.is_none())
        {
            if let Some(init) = self.op.as_ref().and_then(|op| op.input_init(index)) {
                input
                    .node
                    .attributes
                    .lock()
                    .entry("__init__".into())
                    .or_insert_with(|| init.into());
            }
        }
    }
}

/// Puts each argument in its slot: by name if there are `keys`, and otherwise in order.
fn assign(
    slot_names: &[String],
    keys: Option<&[&str]>,
    arguments: &[Symbol],
) -> Result<Vec<Option<Entry>>> {
    let entries = arguments.iter().enumerate().map(|(position, argument)| {
        let [entry] = &argument.outputs[..] else {
            let name = keys.map_or(position.to_string(), |keys| keys[position].into());
            bail!("argument {name} has {} outputs, and must have one", argument.outputs.len());
        };
        Ok(entry)
    });
    let entries = entries.collect::<Result<Vec<_>>>()?;
    let Some(keys) = keys else {
        let (expected, count) = (slot_names.len(), entries.len());
        ensure!(count <= expected, "expects {expected} inputs, but got {count}");
        return Ok((0..expected).map(|slot| entries.get(slot).copied().cloned()).collect());
    };
    let known: HashSet<_> = slot_names.iter().map(String::as_str).collect();
    if let Some(key) = keys.iter().find(|key| !known.contains(*key)) {
        let candidates = slot_names.join(", ");
        bail!("Keyword argument name {key} not found. Candidate arguments: {candidates}");
    }
    let by_key: HashMap<_, _> = keys.iter().copied().zip(entries).collect();
    Ok(slot_names.iter().map(|name| by_key.get(name.as_str()).copied().cloned()).collect())
}

impl Symbol {
    /// An empty `name` keeps the present one.
    pub fn compose(&self, name: &str, keys: Option<&[&str]>, arguments: &[Symbol]) -> Result<Self> {
        let renamed = |node: &Node| {
            let mut node = node.duplicate();
            if !name.is_empty() {
                node.name = name.into();
            }
            node
        };
        if let Some(head) = self.single_node().filter(|head| head.inputs.is_empty()) {
            let mut node = renamed(head);
            let op = node
                .op
                .clone()
                .ok_or_else(|| error!("the variable {} cannot be composed", head.name))?;
            let count = op.def.subgraph_count - node.subgraphs.len().min(op.def.subgraph_count);
            let fits = count == 0 || (keys.is_none() && arguments.len() >= count);
            ensure!(fits, "{} takes {count} subgraphs first, by position", op.def.name);
            let (subgraphs, arguments) = arguments.split_at(count);
            if count > 0 {
                let attributes = node.attributes.lock().clone();
                node = Node::holding(op.def, node.name.clone(), attributes, subgraphs.into())?;
            }
            // As in the original, an operator with no inputs ignores named ones.
            let ignores_them = keys.is_some() && op.input_names().is_empty();
            let (keys, arguments) = if ignores_them { (None, &[][..]) } else { (keys, arguments) };
            node.attach_inputs(
                assign(&op.input_names(), keys, arguments).map_err(|error| node.blame(error))?,
            );
            node.set_default_initializers();
            return Ok(self.with_node(node));
        }
        let variables: Vec<_> = self.nodes().into_iter().filter(|node| node.op.is_none()).collect();
        let names: Vec<_> = variables.iter().map(|node| node.latest_name()).collect();
        // `rewrite` meets the variables in this same order.
        let mut slots = assign(&names, keys, arguments)?.into_iter();
        let keep = |old: &Arc<Node>| Entry { node: old.clone(), index: 0 };
        let composed = self.rewrite(|old, _| {
            old.op.is_none().then(|| slots.next().flatten().unwrap_or_else(|| keep(old)))
        });
        Ok(composed
            .single_node()
            .filter(|head| head.op.is_some())
            .map_or(composed.clone(), |head| composed.with_node(renamed(head))))
    }

    /// The same operator and parameters, with no name and no inputs.
    pub fn uncomposed(&self) -> Result<Self> {
        let head = self.single_node().filter(|head| head.op.is_some());
        let mut node =
            head.ok_or_else(|| error!("the symbol is not the output of one operator"))?.duplicate();
        (node.name, node.inputs, node.control_deps) = Default::default();
        Ok(node.into())
    }

    pub fn with_control_deps(&self, earlier: &Self) -> Result<Self> {
        let mut node = self
            .single_node()
            .ok_or_else(|| error!("a group cannot have control dependencies"))?
            .duplicate();
        node.control_deps.extend(earlier.outputs.iter().map(|output| output.node.clone()));
        Ok(self.with_node(node))
    }
}
