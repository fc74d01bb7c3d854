//! The attributes of nodes: operator parameters, and annotations such as `__lr_mult__`.

use super::symbol::Edit;
use super::{Node, Symbol};
use crate::base::params::{Pairs, is_annotation};
use crate::base::{Result, bail, ensure, error};
use crate::ops::OpInstance;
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

impl Node {
    /// The operator with its parameters parsed anew, if `changes` has any for it.
    fn operator_after(&self, changes: &Attributes) -> Result<Option<OpInstance>> {
        let has_parameters = !changes.keys().all(|key| is_annotation(key));
        let Some(old) = self.op.as_ref().filter(|_| has_parameters) else { return Ok(None) };
        let mut attributes = self.attributes.lock().clone();
        attributes.extend(changes.clone());
        let new =
            Self::holding(old.def, String::new(), attributes, self.subgraphs.clone())?.op.take();
        let fits = |new: &OpInstance| {
            let inputs_fit = self.inputs.is_empty() || new.input_count == old.input_count;
            inputs_fit && new.output_count == old.output_count
        };
        let name = self.latest_name();
        ensure!(new.iter().all(fits), "the attribute would change the inputs or outputs of {name}");
        Ok(new)
    }
}

impl Symbol {
    pub fn attribute(&self, key: &str) -> Option<String> {
        let node = self.single_node()?;
        let indices = || self.outputs.iter().map(|output| output.index.to_string());
        match key {
            "name" => return Some(node.latest_name()),
            "op_name" => return Some(node.op.as_ref().map_or("null", |op| op.def.name).into()),
            "_value_index" => return Some(indices().collect::<Vec<_>>().join(", ")),
            _ => {}
        }
        node.attribute(key)
            .or_else(|| node.attribute(&wrap(key)).filter(|_| BARE_KEYS.contains(&key)))
    }

    /// The changes show in every symbol that shares the node. The key `name` renames it.
    pub fn set_attributes(&self, mut changes: Attributes) -> Result<()> {
        let node = self
            .single_node()
            .ok_or_else(|| error!("a group of symbols has no attributes to set"))?;
        let name = changes.remove("name");
        let op = node.operator_after(&changes)?;
        if name.is_some() || op.is_some() {
            let old = node.latest();
            let edit = Edit { name: name.unwrap_or(old.name), op: op.or(old.op) };
            *node.edit.lock() = Some(Box::new(edit));
        }
        node.attributes.lock().extend(changes);
        Ok(())
    }

    /// The attributes of the first output's node.
    pub fn own_attributes(&self) -> Vec<(String, String)> {
        self.outputs.first().map_or_else(Vec::new, |output| listed(&output.node))
    }

    /// The attributes of every node, under keys of the form `node$key`.
    pub fn all_attributes(&self) -> Vec<(String, String)> {
        let qualified = |node: std::sync::Arc<Node>| {
            let name = node.latest_name();
            listed(&node).into_iter().map(move |(key, value)| (format!("{name}${key}"), value))
        };
        self.nodes().into_iter().flat_map(qualified).collect()
    }
}
