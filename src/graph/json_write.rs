//! A graph as text: symbol JSON in the original's layout, and the description for people.

use super::{Entry, Graph, Node, json_layout};
use crate::base::{MXNET_VERSION, thread_state};
use serde_json::{Value, json};
use std::collections::HashMap;

impl Graph {
    /// For each node, the version of each input: how often that variable has been written so far.
    /// Then the version of each of the graph's outputs.
    fn versions(&self) -> (Vec<Vec<usize>>, Vec<usize>) {
        let mut writes = HashMap::new();
        let versions = |indexed: &super::indexed::IndexedNode| {
            let version = |(i, value): (usize, &usize)| {
                let count = writes.entry(*value).or_insert(0);
                *count += usize::from(indexed.node.op.as_ref().is_some_and(|op| op.mutates(i)));
                *count
            };
            indexed.inputs.iter().enumerate().map(version).collect()
        };
        let of_inputs = self.nodes.iter().map(versions).collect();
        let last = |output: &Entry| {
            let value = self.nodes[self.position(&output.node)].outputs.start + output.index;
            writes.get(&value).copied().unwrap_or(0)
        };
        (of_inputs, self.symbol.outputs.iter().map(last).collect())
    }

    fn references(&self, entries: &[Entry], versions: &[usize]) -> Value {
        let reference = |(entry, version): (&Entry, &usize)| {
            json!([self.position(&entry.node), entry.index, version])
        };
        entries.iter().zip(versions).map(reference).collect()
    }

    fn node_json(&self, node: &Node, versions: &[usize]) -> Value {
        let mut fields =
            json!({"op": node.op.as_ref().map_or("null", |op| op.def.name), "name": node.name});
        let attributes = node.attributes.lock().clone();
        if !attributes.is_empty() {
            fields["attrs"] = attributes.into_iter().collect();
        }
        fields["inputs"] = self.references(&node.inputs, versions);
        if !node.control_deps.is_empty() {
            fields["control_deps"] =
                node.control_deps.iter().map(|dep| self.position(dep)).collect();
        }
        if !node.subgraphs.is_empty() {
            fields["subgraphs"] =
                node.subgraphs.iter().map(|symbol| Self::new(symbol).fields()).collect();
        }
        fields
    }

    /// What a file and a subgraph have in common.
    fn fields(&self) -> Value {
        let (input_versions, output_versions) = self.versions();
        let nodes = self.nodes.iter().zip(input_versions);
        let starts = self.nodes.iter().map(|indexed| indexed.outputs.start);
        Value::from_iter([
            (
                "nodes",
                nodes.map(|(indexed, versions)| self.node_json(&indexed.node, &versions)).collect(),
            ),
            ("arg_nodes", self.inputs.iter().map(|input| self.position(&input.node)).collect()),
            ("node_row_ptr", starts.chain([self.value_count]).collect()),
            ("heads", self.references(&self.symbol.outputs, &output_versions)),
        ])
    }

    pub fn to_json(&self) -> String {
        let mut file = self.fields();
        if thread_state::is_numpy_shape() {
            file["attrs"]["is_np_shape"] = json!(["int", 1]);
        }
        file["attrs"]["mxnet_version"] = json!(["int", MXNET_VERSION]);
        json_layout::to_string(&file)
    }

    pub fn describe(&self) -> String {
        let mut text = String::from("Symbol Outputs:\n");
        for (i, output) in self.symbol.outputs.iter().enumerate() {
            text += &format!("\toutput[{i}]={}({})\n", output.node.name, output.index);
        }
        for (indexed, versions) in self.nodes.iter().zip(self.versions().0) {
            let node = &indexed.node;
            let Some(op) = &node.op else {
                text += &format!("Variable:{}\n", node.name);
                continue;
            };
            text +=
                &format!("--------------------\nOp:{}, Name={}\nInputs:\n", op.def.name, node.name);
            for (i, (input, version)) in node.inputs.iter().zip(versions).enumerate() {
                let version = if input.node.op.is_none() {
                    format!(" version={version}")
                } else {
                    String::new()
                };
                text += &format!("\targ[{i}]={}({}){version}\n", input.node.name, input.index);
            }
            let attributes = node.attributes.lock();
            if !attributes.is_empty() {
                text += "Attrs:\n";
                text.extend(attributes.iter().map(|(key, value)| format!("\t{key}={value}\n")));
            }
        }
        text
    }
}
