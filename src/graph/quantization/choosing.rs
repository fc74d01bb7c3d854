//! Chooses the nodes to quantize, and says what becomes of each.

use super::fusing::{has_usual_layout, is_plain_norm, is_relu};
use crate::base::{Result, ensure};
use crate::graph::{Graph, Node};
use std::collections::HashSet;

/// The arguments of `MXQuantizeSymbol`.
pub struct Request<'a> {
    pub excluded_nodes: HashSet<&'a str>,
    pub excluded_operators: HashSet<&'a str>,
    /// The parameters whose codes the caller will store.
    pub stored: HashSet<&'a str>,
    pub dtype: &'a str,
    pub mode: &'a str,
    pub granularity: &'a str,
}

/// How a quantized operator takes one input of its float twin.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Data,
    /// As data, but it is known to have no negative number.
    Probabilities,
    /// As data with a scale and a shift in place of its range.
    Shifted,
    Weight,
    Float,
}

/// The quantized form of a node.
pub(super) struct Form {
    pub op: &'static str,
    pub roles: Vec<Role>,
    /// It is faster quantized. Other operators only spare their neighbours a conversion.
    pub multiplies: bool,
    pub gives_int32: bool,
}

impl Request<'_> {
    pub(super) fn check(&self) -> Result<()> {
        let choices: [(_, _, &[_]); 3] = [
            ("quantized_dtype", self.dtype, &["auto", "int8", "uint8"]),
            ("quantize_mode", self.mode, &["smart", "full"]),
            ("quantize_granularity", self.granularity, &["tensor-wise", "channel-wise"]),
        ];
        for (name, given, known) in choices {
            ensure!(
                known.contains(&given),
                "{name} must be one of {}, not '{given}'",
                known.join(", ")
            );
        }
        Ok(())
    }

    pub(super) fn scales_channels_of(&self, node: &Node) -> bool {
        self.granularity == "channel-wise" && node.op_name() == "_sg_mkldnn_fully_connected"
    }

    /// A fused node goes by the name of any of its layers, and by the operator of its first.
    fn excludes(&self, node: &Node) -> bool {
        let layers = node
            .subgraphs
            .iter()
            .flat_map(|graph| graph.nodes())
            .filter(|layer| layer.op.is_some());
        let mut names = [(node.latest_name(), node.op_name())]
            .into_iter()
            .chain(layers.map(|layer| (layer.latest_name(), layer.op_name())))
            .enumerate();
        names.any(|(index, (name, op))| {
            self.excluded_nodes.contains(&*name)
                || index < 2 && self.excluded_operators.contains(op)
        })
    }

    /// Nothing is chosen that the original could not load.
    fn form_of(&self, node: &Node) -> Option<Form> {
        use Role::*;
        let (own, count) = (node.op_name(), node.inputs.len());
        let roles = |first: Role, others: Role| {
            (0..count).map(|i| if i == 0 { first } else { others }).collect::<Vec<_>>()
        };
        let (op, roles) = match own {
            _ if node.is_quantized_layer() || !node.control_deps.is_empty() => return None,
            "Convolution"
                if has_usual_layout(node) && node.parameter("num_group").unwrap_or(1) == 1i32 =>
            {
                ("_contrib_quantized_conv", roles(Data, Weight))
            }
            "FullyConnected" => ("_contrib_quantized_fully_connected", roles(Data, Weight)),
            "_sg_mkldnn_conv" => {
                let mut roles = roles(Data, Float);
                *roles.last_mut()? =
                    if node.parameter("with_sum") == Some(true) { Data } else { Float };
                (own, roles)
            }
            "_sg_mkldnn_fully_connected" => {
                (own, roles(Data, if self.scales_channels_of(node) { Float } else { Weight }))
            }
            "_sg_mkldnn_selfatt_qk" | "_sg_mkldnn_selfatt_valatt" => (
                own,
                roles(
                    Data,
                    if node.inputs.last()?.node.op_name() == "softmax" {
                        Probabilities
                    } else {
                        Data
                    },
                ),
            ),
            "RNN" if node.has("mode", "lstm") && count == 4 => {
                ("_contrib_quantized_rnn", roles(Shifted, Float))
            }
            "Activation" if is_relu(node) => ("_contrib_quantized_act", roles(Data, Data)),
            "BatchNorm" if is_plain_norm(node) => {
                ("_contrib_quantized_batch_norm", roles(Data, Float))
            }
            "Concat" if node.parameter("dim").unwrap_or(1) > 0i32 => {
                ("_contrib_quantized_concat", roles(Data, Data))
            }
            "elemwise_add" => ("_contrib_quantized_elemwise_add", roles(Data, Data)),
            "elemwise_mul" => ("_contrib_quantized_elemwise_mul", roles(Data, Data)),
            "Embedding" if node.attribute("dtype").is_none_or(|dtype| dtype == "float32") => {
                ("_contrib_quantized_embedding", roles(Float, Weight))
            }
            "Flatten" => ("_contrib_quantized_flatten", roles(Data, Data)),
            "Pooling"
                if has_usual_layout(node)
                    && !node.has("pool_type", "sum")
                    && !node.has("pool_type", "lp") =>
            {
                ("_contrib_quantized_pooling", roles(Data, Data))
            }
            _ => return None,
        };
        let is_product = op == own || matches!(own, "Convolution" | "FullyConnected");
        let gives_int32 = is_product || own.starts_with("elemwise_");
        (!self.excludes(node)).then_some(Form {
            op,
            roles,
            multiplies: is_product || own == "RNN",
            gives_int32,
        })
    }

    /// For each node of the graph, its form if it is to be quantized.
    ///
    /// An operator that does not multiply is quantized between two that do, and in the mode `full`
    /// also beside one. Elsewhere it may hold positions or masks, which codes would ruin.
    pub(super) fn forms(&self, graph: &Graph) -> Vec<Option<Form>> {
        let mut forms: Vec<_> =
            graph.nodes.iter().map(|indexed| self.form_of(&indexed.node)).collect();
        let is_full = self.mode == "full";
        let is_anchor =
            |form: &Form| form.multiplies || is_full && form.roles.contains(&Role::Weight);
        let mut follows: Vec<_> =
            forms.iter().map(|form| form.as_ref().is_some_and(is_anchor)).collect();
        if is_full && !follows.contains(&true) {
            return forms;
        }
        let (mut precedes, mut links) = (follows.clone(), Vec::new());
        for (at, form) in forms.iter().enumerate() {
            let inputs =
                graph.nodes[at].node.inputs.iter().zip(form.iter().flat_map(|form| &form.roles));
            let data = inputs
                .filter(|(_, role)| **role == Role::Data)
                .map(|(input, _)| graph.position(&input.node));
            links.extend(data.filter(|&from| forms[from].is_some()).map(|from| (from, at)));
        }
        links.iter().for_each(|&(from, to)| follows[to] |= follows[from]);
        links.iter().rev().for_each(|&(from, to)| precedes[from] |= precedes[to]);
        for (at, form) in forms.iter_mut().enumerate() {
            form.take_if(|_| {
                !if is_full { follows[at] || precedes[at] } else { follows[at] && precedes[at] }
            });
        }
        forms
    }
}
