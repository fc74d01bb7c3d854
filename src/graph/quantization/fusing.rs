//! Puts each convolution, dense layer and attention product into a node of its own, with the layers
//! after it that need no range between them. It fuses only what the original can run quantized.

use super::{Readers, attribute, new_node, variable};
use crate::base::Result;
use crate::base::param_types::Tuple;
use crate::graph::attributes::Attributes;
use crate::graph::{Entry, Node, Symbol};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// Nodes that each feed only the next, and the node that takes their place.
struct Chain {
    nodes: Vec<Arc<Node>>,
    op: &'static str,
    /// Without its number.
    name: String,
    attributes: Attributes,
}

/// Whether the original can quantize a convolution or a pooling of this geometry.
pub(super) fn has_usual_layout(node: &Node) -> bool {
    let axes = node.parameter::<Tuple>("kernel").map_or(0, |kernel| kernel.len());
    (2..=3).contains(&axes) && !node.has("layout", "NHWC") && !node.has("layout", "NDHWC")
}

pub(super) fn is_relu(node: &Node) -> bool {
    node.op_name() == "Activation" && node.has("act_type", "relu")
}

pub(super) fn is_plain_norm(node: &Node) -> bool {
    node.op_name() == "BatchNorm" && node.parameter("output_mean_var") != Some(true)
}

/// Whether it is a relu, a clip from zero, or a `LeakyReLU` of one of these kinds.
fn is_activation(node: &Node, kinds: [&str; 2]) -> bool {
    match node.op_name() {
        "LeakyReLU" => kinds.contains(&node.attribute("act_type").as_deref().unwrap_or("leaky")),
        "clip" => node.parameter("a_min") == Some(0f32),
        _ => is_relu(node),
    }
}

impl Chain {
    /// `taken` has the sums that belong to other chains.
    fn from(first: &Arc<Node>, readers: &Readers, taken: &HashSet<*const Node>) -> Option<Self> {
        let op = match first.op_name() {
            "Convolution" if has_usual_layout(first) => "_sg_mkldnn_conv",
            "FullyConnected" => "_sg_mkldnn_fully_connected",
            "_contrib_interleaved_matmul_selfatt_qk" => "_sg_mkldnn_selfatt_qk",
            "_contrib_interleaved_matmul_selfatt_valatt" => "_sg_mkldnn_selfatt_valatt",
            _ => return None,
        };
        let mut chain = Self {
            nodes: vec![first.clone()],
            op,
            name: format!("{}_", &op[1..]),
            attributes: Attributes::new(),
        };
        let mut extend = |(part, flag, value): (&str, &str, &str),
                          suits: &dyn Fn(&Node) -> bool| {
            let last = &chain.nodes[chain.nodes.len() - 1];
            let is_last = |input: &Entry| Arc::ptr_eq(&input.node, last);
            let next = readers.sole(last).filter(|next| {
                let reads_it_once = next.inputs.iter().filter(|input| is_last(input)).count() == 1;
                let is_data = is_last(&next.inputs[0]) || next.op_name() == "elemwise_add";
                suits(next)
                    && reads_it_once
                    && is_data
                    && next.control_deps.is_empty()
                    && !taken.contains(&Arc::as_ptr(next))
            });
            if let Some(next) = next {
                chain.nodes.push(next.clone());
                chain.name += part;
                chain.attributes.extend(attribute(flag, value));
            }
            next.is_some()
        };
        match first.op_name() {
            "Convolution" => {
                extend(("bn_", "with_bn", "true"), &|node| {
                    is_plain_norm(node) && node.parameter("axis").unwrap_or(1) == 1i32
                });
                match extend(("add_", "with_sum", "true"), &|node| node.op_name() == "elemwise_add")
                {
                    true => extend(("act_", "with_postsum_act", "true"), &is_relu),
                    false => extend(("act_", "with_act", "true"), &|node| {
                        is_activation(node, ["leaky", "gelu"])
                    }),
                };
            }
            "FullyConnected" => {
                extend(("eltwise_", "with_eltwise", "True"), &|node| {
                    is_activation(node, ["elu", "gelu"]) || node.op_name() == "abs"
                });
            }
            _ => chain.attributes.extend(attribute("heads", &first.attribute("heads")?)),
        }
        first.control_deps.is_empty().then_some(chain)
    }

    /// `inputs_of` gives a node's inputs in the new graph.
    fn fused(
        self,
        number: usize,
        inputs_of: impl Fn(&Arc<Node>) -> Vec<Entry>,
    ) -> Result<Arc<Node>> {
        let (mut inputs, mut inner) = (Vec::new(), None::<(&Arc<Node>, Entry)>);
        for node in &self.nodes {
            // The chain's own value goes first, so that the other term of a sum is the last input.
            let mut copy = node.duplicate();
            copy.inputs = inner.iter().map(|(_, value)| value.clone()).collect();
            for (old, new) in node.inputs.iter().zip(inputs_of(node)) {
                if inner.as_ref().is_none_or(|(before, _)| !Arc::ptr_eq(before, &old.node)) {
                    copy.inputs.push(variable(format!(
                        "{}{}",
                        new.node.output_name(new.index),
                        inputs.len()
                    )));
                    inputs.push(new);
                }
            }
            inner = Some((node, Entry { node: Arc::new(copy), index: 0 }));
        }
        let subgraph = Symbol { outputs: inner.into_iter().map(|(_, value)| value).collect() };
        new_node(self.op, format!("{}{number}", self.name), self.attributes, inputs, vec![subgraph])
    }
}

impl Symbol {
    /// A copy for inference, with no copies and no Dropout between two layers.
    fn without_identities(&self) -> Self {
        let outputs: HashSet<_> =
            self.outputs.iter().map(|output| Arc::as_ptr(&output.node)).collect();
        self.rewrite_outputs(|old, copy| {
            let is_identity = old.op_name() == "_copy"
                || old.op_name() == "Dropout" && !old.has("mode", "always");
            let goes = is_identity
                && copy.inputs[0].node.op.is_some()
                && !outputs.contains(&Arc::as_ptr(old));
            goes.then(|| vec![copy.inputs[0].clone(); old.output_count()])
        })
    }

    pub fn fuse_layers(&self) -> Result<Self> {
        let symbol = self.without_identities();
        let (readers, mut members, mut chains) =
            (Readers::of(&symbol), HashSet::new(), HashMap::new());
        // The original numbers the nodes of each kind from 0. The attention products are one kind.
        let mut counts = HashMap::<_, usize>::new();
        for node in symbol.nodes() {
            if let Some(chain) = Chain::from(&node, &readers, &members) {
                members.extend(chain.nodes.iter().map(Arc::as_ptr));
                let count = counts.entry(chain.op.split("selfatt").next()).or_default();
                chains.insert(Arc::as_ptr(&chain.nodes[chain.nodes.len() - 1]), (chain, *count));
                *count += 1;
            }
        }
        let mut new_inputs = HashMap::new();
        symbol.try_rewrite(|old, copy| {
            if members.contains(&Arc::as_ptr(old)) {
                new_inputs.insert(Arc::as_ptr(old), copy.inputs.clone());
            }
            let Some((chain, number)) = chains.remove(&Arc::as_ptr(old)) else { return Ok(None) };
            let node = chain.fused(number, |member| new_inputs[&Arc::as_ptr(member)].clone())?;
            Ok(Some(vec![Entry { node, index: 0 }; old.output_count()]))
        })
    }
}
