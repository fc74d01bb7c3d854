//! Turns a float32 graph into a quantized one, in the form that the original saves and loads.
//!
//! The frontend calls the steps in this order: `fuse_layers`, `quantized`, `calibrated` once it has
//! seen the values of the fused graph, and `fold_conversions`.

mod calibration;
mod choosing;
mod folding;
mod fusing;
mod inserting;

pub use choosing::Request;

use super::attributes::Attributes;
use super::{Entry, Node, Symbol};
use crate::base::Result;
use crate::base::params::ParamType;
use crate::ops::registry;
use std::collections::HashMap;
use std::sync::Arc;

const RANGE_KEYS: [&str; 2] = ["min_calib_range", "max_calib_range"];

impl Node {
    fn op_name(&self) -> &'static str {
        self.op.as_ref().map_or("null", |op| op.def.name)
    }

    fn parameter<T: ParamType>(&self, key: &str) -> Option<T> {
        T::parse(&self.attribute(key)?)
    }

    fn has(&self, key: &str, value: &str) -> bool {
        self.attribute(key).is_some_and(|text| text.trim() == value)
    }

    fn is_quantized_layer(&self) -> bool {
        self.op_name().starts_with("_sg_mkldnn_") && self.parameter("quantized") == Some(true)
    }

    fn calibrated_range(&self) -> Option<[f32; 2]> {
        let [min, max] = RANGE_KEYS.map(|key| self.parameter(key));
        Some([min?, max?])
    }

    /// A node like this one, but for these attributes.
    fn with(&self, changes: Attributes) -> Result<Arc<Self>> {
        let mut attributes = self.attributes.lock().clone();
        attributes.extend(changes);
        new_node(
            self.op_name(),
            self.name.clone(),
            attributes,
            self.inputs.clone(),
            self.subgraphs.clone(),
        )
    }
}

fn new_node(
    op: &str,
    name: String,
    attributes: Attributes,
    inputs: Vec<Entry>,
    subgraphs: Vec<Symbol>,
) -> Result<Arc<Node>> {
    let mut node = Node::holding(registry::find(op)?, name, attributes, subgraphs)?;
    node.inputs = inputs;
    Ok(Arc::new(node))
}

fn variable(name: String) -> Entry {
    Entry { node: Arc::new(Node::variable(name, Attributes::new())), index: 0 }
}

fn attribute(key: &str, value: &str) -> Attributes {
    [(key.into(), value.into())].into()
}

/// With every digit, since a fixed number of them would turn a small range into zero.
fn range_attributes(range: [f32; 2]) -> Attributes {
    RANGE_KEYS.into_iter().zip(range).map(|(key, end)| (key.into(), format!("{end:?}"))).collect()
}

/// For each node that is read, the one node that reads it, or `None` if the graph needs it otherwise.
struct Readers(HashMap<*const Node, Option<Arc<Node>>>);

impl Readers {
    fn of(symbol: &Symbol) -> Self {
        let mut readers: HashMap<_, _> =
            symbol.outputs.iter().map(|output| (Arc::as_ptr(&output.node), None)).collect();
        for node in symbol.nodes() {
            for input in &node.inputs {
                let known =
                    readers.entry(Arc::as_ptr(&input.node)).or_insert_with(|| Some(node.clone()));
                known.take_if(|reader| !Arc::ptr_eq(reader, &node));
            }
            readers.extend(node.control_deps.iter().map(|earlier| (Arc::as_ptr(earlier), None)));
        }
        Self(readers)
    }

    fn sole(&self, node: &Arc<Node>) -> Option<&Arc<Node>> {
        self.0.get(&Arc::as_ptr(node))?.as_ref()
    }
}

impl Symbol {
    /// `rewrite_outputs` for a change that can fail. The error names the node.
    fn try_rewrite(
        &self,
        mut change: impl FnMut(&Arc<Node>, &Node) -> Result<Option<Vec<Entry>>>,
    ) -> Result<Self> {
        let mut failure = None;
        let result = self.rewrite_outputs(|old, copy| {
            change(old, copy).unwrap_or_else(|error| {
                failure.get_or_insert_with(|| old.blame(error));
                None
            })
        });
        failure.map_or(Ok(result), Err)
    }
}
