//! The attributes of nodes: operator parameters, and annotations such as `__lr_mult__`.

use super::{Node, Symbol};
use crate::base::params::{Pairs, is_annotation};
use crate::base::{Result, bail, ensure, error};
use std::collections::BTreeMap;

pub type Attributes = BTreeMap<String, String>;

/// Annotations from before the underscores. They are stored wrapped, and listed both ways.
pub const BARE_KEYS: [&str; 5] =
    ["ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage"];

pub fn wrap(key: &str) -> String {
    format!("__{key}__")
}

/// Splits a key such as `weight_lr_mult`, the old way to annotate an operator's input.
pub fn split_input_key(key: &str) -> Option<(&str, &'static str)> {
    BARE_KEYS.into_iter().find_map(|bare| Some((key.strip_suffix(bare)?.strip_suffix('_')?, bare)))
}

/// The attributes to store for what a caller sent.
pub fn from_caller(pairs: &Pairs) -> Result<Attributes> {
    let stored = |&(key, value): &(&str, &str)| {
        if let Some((input, bare)) = split_input_key(key) {
            bail!("the attribute {key} is deprecated: pass Variable({bare}={value}) as {input}");
        }
        Ok((if BARE_KEYS.contains(&key) { wrap(key) } else { key.into() }, value.into()))
    };
    pairs.iter().map(stored).collect()
}

fn listed(node: &Node) -> Vec<(String, String)> {
    let mut attributes = node.attributes.lock().clone();
    for bare in BARE_KEYS {
        if let Some(value) = attributes.get(&wrap(bare)).cloned() {
            attributes.insert(bare.into(), value);
        }
    }
    attributes.into_iter().collect()
}

impl Symbol {
    pub fn attribute(&self, key: &str) -> Option<String> {
        let node = self.single_node()?;
        let indices = || self.outputs.iter().map(|output| output.index.to_string());
        match key {
            "name" => return Some(node.name.clone()),
            "op_name" => return Some(node.op.as_ref().map_or("null", |op| op.def.name).into()),
            "_value_index" => return Some(indices().collect::<Vec<_>>().join(", ")),
            _ => {}
        }
        node.attribute(key)
            .or_else(|| node.attribute(&wrap(key)).filter(|_| BARE_KEYS.contains(&key)))
    }

    /// An annotation shows in every symbol that shares the node. A parameter changes only this one.
    pub fn set_attributes(&mut self, changes: Attributes) -> Result<()> {
        let node = self
            .single_node()
            .ok_or_else(|| error!("a group of symbols has no attributes to set"))?;
        if let Some(op) = &node.op
            && !changes.keys().all(|key| is_annotation(key))
        {
            let mut attributes = node.attributes.lock().clone();
            attributes.extend(changes.clone());
            let mut changed =
                Node::holding(op.def, node.name.clone(), attributes, node.subgraphs.clone())?;
            let arity = |node: &Node| node.op.as_ref().map(|op| (op.input_count, op.output_count));
            ensure!(
                arity(&changed) == arity(node),
                "the attribute would change the inputs or outputs of {}",
                node.name
            );
            (changed.inputs, changed.control_deps) =
                (node.inputs.clone(), node.control_deps.clone());
            *self = self.with_node(changed);
        } else {
            node.attributes.lock().extend(changes);
        }
        Ok(())
    }

    /// The attributes of the first output's node.
    pub fn own_attributes(&self) -> Vec<(String, String)> {
        self.outputs.first().map_or_else(Vec::new, |output| listed(&output.node))
    }

    /// The attributes of every node, under keys of the form `node$key`.
    pub fn all_attributes(&self) -> Vec<(String, String)> {
        let qualified = |node: std::sync::Arc<Node>| {
            listed(&node)
                .into_iter()
                .map(move |(key, value)| (format!("{}${key}", node.name), value))
        };
        self.nodes().into_iter().flat_map(qualified).collect()
    }
}
