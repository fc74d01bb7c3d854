//! Gives an operator its inputs, or puts symbols in place of a graph's variables.

use super::{Entry, Node, Symbol};
use crate::base::{Result, ensure, error};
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
    let mut slots = vec![None; slot_names.len()];
    for (position, argument) in arguments.iter().enumerate() {
        let key = keys.map(|keys| keys[position]);
        let [entry] = &argument.outputs[..] else {
            let name = key.map_or(position.to_string(), String::from);
            return Err(error!(
                "argument {name} has {} outputs, and must have one",
                argument.outputs.len()
            ));
        };
        let fits = |&slot: &usize| key.map_or(slot == position, |key| slot_names[slot] == key);
        let candidates =
            if key.is_some() { 0..slots.len() } else { position..slots.len().min(position + 1) };
        let matching: Vec<_> = candidates.filter(fits).collect();
        match key {
            Some(key) => ensure!(
                !matching.is_empty(),
                "Keyword argument name {key} not found. Candidate arguments: {}",
                slot_names.join(", ")
            ),
            None => ensure!(
                !matching.is_empty(),
                "expects {} inputs, but got {}",
                slots.len(),
                arguments.len()
            ),
        }
        matching.into_iter().for_each(|slot| slots[slot] = Some(entry.clone()));
    }
    Ok(slots)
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
            let op = head
                .op
                .as_ref()
                .ok_or_else(|| error!("the variable {} cannot be composed", head.name))?;
            let mut node = renamed(head);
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
            let arguments = if ignores_them { &[] } else { arguments };
            node.attach_inputs(
                assign(&op.input_names(), keys, arguments).map_err(|error| node.blame(error))?,
            );
            node.set_default_initializers();
            return Ok(self.with_node(node));
        }
        let variables: Vec<_> = self.nodes().into_iter().filter(|node| node.op.is_none()).collect();
        let names: Vec<_> = variables.iter().map(|node| node.name.clone()).collect();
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
