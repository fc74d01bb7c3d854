//! Reads symbol JSON of any version since 0.8, upgrading old files as it goes.

use super::attributes::{Attributes, BARE_KEYS, split_input_key, wrap};
use super::{Entry, Node, Symbol};
use crate::base::param_types::Tuple;
use crate::base::params::ParamType;
use crate::base::shape::{UNKNOWN, show};
use crate::base::{Error, Result, bail, ensure, error, thread_state};
use crate::ops::registry;
use serde_json::Value;
use std::sync::Arc;

/// Files with no version are from 0.8.0.
const OLDEST_VERSION: i64 = 800;
const LISTS_AUXILIARY_INPUTS: i64 = 900;
const STORES_DEFAULT_INITIALIZERS: i64 = 904;
const HAS_NEGATIVE_ARGMAX_AXIS: i64 = 905;

struct Reader {
    version: i64,
    /// The file spells an unknown extent 0, and this thread reads 0 as a real extent.
    converts_shapes: bool,
    nodes: Vec<Arc<Node>>,
}

impl Symbol {
    pub fn from_json(text: &[u8]) -> Result<Self> {
        read(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))
            .map_err(|error| error.within("cannot load the symbol JSON"))
    }
}

fn read(text: &[u8]) -> Result<Symbol> {
    let file: Value = serde_json::from_slice(text).map_err(|cause| error!("{cause}"))?;
    let number = |key| file.get("attrs")?.get(key)?.get(1)?.as_i64();
    Reader {
        version: number("mxnet_version").unwrap_or(OLDEST_VERSION),
        converts_shapes: thread_state::is_numpy_shape() && number("is_np_shape").unwrap_or(0) == 0,
        nodes: Vec::new(),
    }
    .graph(&file)
}

fn list<'a>(object: &'a Value, key: &str) -> Result<&'a [Value]> {
    Ok(object
        .get(key)
        .and_then(Value::as_array)
        .ok_or_else(|| error!("\"{key}\" is missing or is not a list"))?)
}

fn text<'a>(object: &'a Value, key: &str) -> Result<&'a str> {
    object
        .get(key)
        .and_then(Value::as_str)
        .ok_or_else(|| error!("\"{key}\" is missing or is not a string"))
}

/// Turns a legacy shape into one of NumPy-shape mode, where `()` and 0 do not mean unknown.
fn respell_unknowns(shape: &mut String) {
    let Some(dims) = Tuple::parse(shape) else { return };
    if dims.is_empty() {
        *shape = "None".into();
    } else if dims.contains(&0) {
        let respell = |&dim: &i64| if dim == 0 { UNKNOWN } else { dim };
        *shape = show(&dims.iter().map(respell).collect::<Vec<_>>());
    }
}

impl Reader {
    fn graph(mut self, json: &Value) -> Result<Symbol> {
        for (position, node) in list(json, "nodes")?.iter().enumerate() {
            let blame =
                |error: Error| error.within(format_args!("node {position} ({})", node["name"]));
            self.nodes.push(Arc::new(self.node(node).map_err(blame)?));
        }
        let heads = list(json, "heads")?
            .iter()
            .map(|head| self.entry(head).map_err(|error| error.within("heads")));
        Ok(Symbol { outputs: heads.collect::<Result<_>>()? })
    }

    /// They have the version of the file.
    fn subgraphs(&self, node: &Value) -> Result<Vec<Symbol>> {
        let graphs = node.get("subgraphs").map_or(Ok(&[][..]), |_| list(node, "subgraphs"))?;
        graphs.iter().map(|graph| Self { nodes: Vec::new(), ..*self }.graph(graph)).collect()
    }

    /// Only earlier nodes can be named, so a file cannot hold a cycle.
    fn earlier_node(&self, position: &Value) -> Result<&Arc<Node>> {
        let node = position.as_u64().and_then(|position| self.nodes.get(position as usize));
        node.ok_or_else(|| error!("{position} is not the number of an earlier node"))
    }

    fn entry(&self, reference: &Value) -> Result<Entry> {
        let Some([node, index] | [node, index, _]) = reference.as_array().map(Vec::as_slice) else {
            bail!("{reference} is not a reference to an output");
        };
        let node = self.earlier_node(node)?.clone();
        let found =
            index.as_u64().map(|index| index as usize).filter(|&index| index < node.output_count());
        Ok(Entry {
            index: found.ok_or_else(|| error!("{} has no output {index}", node.name))?,
            node,
        })
    }

    fn attributes(node: &Value) -> Result<Attributes> {
        let mut attributes = Attributes::new();
        for (field, value) in node.as_object().into_iter().flatten() {
            match field.as_str() {
                "attrs" | "attr" | "param" => {
                    for key in value
                        .as_object()
                        .ok_or_else(|| error!("\"{field}\" is not an object"))?
                        .keys()
                    {
                        let stored =
                            if BARE_KEYS.contains(&key.as_str()) { wrap(key) } else { key.clone() };
                        attributes.insert(stored, text(value, key)?.into());
                    }
                }
                "op" | "name" | "inputs" | "control_deps" | "subgraphs" | "backward_source_id" => {}
                _ => bail!("unknown field \"{field}\""),
            }
        }
        Ok(attributes)
    }

    fn node(&self, json: &Value) -> Result<Node> {
        let (op, name, mut attributes) =
            (text(json, "op")?, text(json, "name")?.into(), Self::attributes(json)?);
        let inputs = list(json, "inputs")?
            .iter()
            .map(|input| self.entry(input))
            .collect::<Result<Vec<_>>>()?;
        let mut node = if op == "null" {
            ensure!(inputs.is_empty(), "a variable cannot have inputs");
            if let Some(text) = attributes.get_mut("__shape__").filter(|_| self.converts_shapes) {
                respell_unknowns(text);
            }
            Node::variable(name, attributes)
        } else {
            self.operator(op, name, attributes, inputs, self.subgraphs(json)?)?
        };
        if json.get("control_deps").is_some() {
            let deps =
                list(json, "control_deps")?.iter().map(|dep| self.earlier_node(dep).cloned());
            node.control_deps = deps.collect::<Result<_>>()?;
        }
        Ok(node)
    }

    fn operator(
        &self,
        op: &str,
        name: String,
        attributes: Attributes,
        inputs: Vec<Entry>,
        subgraphs: Vec<Symbol>,
    ) -> Result<Node> {
        let (for_inputs, mut own): (Attributes, Attributes) =
            attributes.into_iter().partition(|(key, _)| split_input_key(key).is_some());
        if self.version < HAS_NEGATIVE_ARGMAX_AXIS && matches!(op, "argmax" | "argmin") {
            own.retain(|key, value| key != "axis" || value != "-1");
        }
        let def = registry::find(op)?;
        ensure!(!def.holds_an_address, "{op} points into the process that saved it");
        let mut node = Node::holding(def, name, own, subgraphs)?;
        let names = node.op.as_ref().map(|op| op.input_names()).unwrap_or_default();
        let may_lack_some = self.version < LISTS_AUXILIARY_INPUTS && inputs.len() < names.len();
        ensure!(
            inputs.len() == names.len() || may_lack_some,
            "{op} expects {} inputs, but has {}",
            names.len(),
            inputs.len()
        );
        let listed = inputs.len();
        node.attach_inputs(inputs.into_iter().map(Some).collect());
        if self.version < STORES_DEFAULT_INITIALIZERS {
            node.set_default_initializers();
        }
        for (key, value) in for_inputs {
            let Some((input, bare)) = split_input_key(&key) else { continue };
            let target =
                names[..listed].iter().position(|name| name == input).map(|i| &node.inputs[i].node);
            match target.filter(|target| target.op.is_none()) {
                Some(variable) => variable.attributes.lock().insert(wrap(bare), value),
                None => node.attributes.lock().insert(key, value),
            };
        }
        Ok(node)
    }
}
