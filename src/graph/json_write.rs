//! A graph as text: symbol JSON in the original's layout, and the description for people.

use super::Graph;
use crate::base::{MXNET_VERSION, thread_state};
use std::collections::HashMap;

fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The items between `brackets`: on one line, or each on its own, indented to `depth`.
fn enclose([open, close]: [char; 2], items: &[String], one_line: bool, depth: usize) -> String {
    if one_line {
        return format!("{open}{}{close}", items.join(", "));
    }
    let outer = format!("\n{}", "  ".repeat(depth - 1));
    format!("{open}{outer}  {}{outer}{close}", items.join(&format!(", {outer}  ")))
}

fn list(items: impl Iterator<Item = impl ToString>, depth: usize) -> String {
    let items: Vec<_> = items.map(|item| item.to_string()).collect();
    enclose(['[', ']'], &items, items.len() <= 10, depth)
}

fn object(fields: &[String], depth: usize) -> String {
    enclose(['{', '}'], fields, fields.len() <= 1, depth)
}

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
        let last = |output: &super::Entry| {
            let value = self.nodes[self.position(&output.node)].outputs.start + output.index;
            writes.get(&value).copied().unwrap_or(0)
        };
        (of_inputs, self.symbol.outputs.iter().map(last).collect())
    }

    fn references(&self, entries: &[super::Entry], versions: &[usize], depth: usize) -> String {
        let reference = |(entry, version): (&super::Entry, &usize)| {
            format!("[{}, {}, {version}]", self.position(&entry.node), entry.index)
        };
        list(entries.iter().zip(versions).map(reference), depth)
    }

    fn node_json(&self, node: &super::Node, versions: &[usize]) -> String {
        let op = node.op.as_ref().map_or("null", |op| op.def.name);
        let mut fields =
            vec![format!("\"op\": \"{op}\""), format!("\"name\": {}", quote(&node.name))];
        let pair = |(key, value): (&String, &String)| format!("{}: {}", quote(key), quote(value));
        let attributes: Vec<_> = node.attributes.lock().iter().map(pair).collect();
        if !attributes.is_empty() {
            fields.push(format!("\"attrs\": {}", object(&attributes, 4)));
        }
        fields.push(format!("\"inputs\": {}", self.references(&node.inputs, versions, 4)));
        if !node.control_deps.is_empty() {
            let positions = node.control_deps.iter().map(|dep| self.position(dep));
            fields.push(format!("\"control_deps\": {}", list(positions, 4)));
        }
        if !node.subgraphs.is_empty() {
            let nested =
                |symbol| object(&Self::new(symbol).fields(), 1).replace('\n', "\n        ");
            let graphs: Vec<_> = node.subgraphs.iter().map(nested).collect();
            fields.push(format!("\"subgraphs\": {}", enclose(['[', ']'], &graphs, false, 4)));
        }
        object(&fields, 3)
    }

    /// What a file and a subgraph have in common.
    fn fields(&self) -> Vec<String> {
        let (input_versions, output_versions) = self.versions();
        let nodes: Vec<_> = (self.nodes.iter().zip(input_versions))
            .map(|(indexed, versions)| self.node_json(&indexed.node, &versions))
            .collect();
        let variables = self.inputs.iter().map(|input| self.position(&input.node));
        let starts = self.nodes.iter().map(|indexed| indexed.outputs.start);
        vec![
            format!("\"nodes\": {}", enclose(['[', ']'], &nodes, nodes.is_empty(), 2)),
            format!("\"arg_nodes\": {}", list(variables, 2)),
            format!("\"node_row_ptr\": {}", list(starts.chain([self.value_count]), 2)),
            format!("\"heads\": {}", self.references(&self.symbol.outputs, &output_versions, 2)),
        ]
    }

    pub fn to_json(&self) -> String {
        let mut attributes = vec![format!("\"mxnet_version\": [\"int\", {MXNET_VERSION}]")];
        if thread_state::is_numpy_shape() {
            attributes.insert(0, "\"is_np_shape\": [\"int\", 1]".into());
        }
        let mut fields = self.fields();
        fields.push(format!("\"attrs\": {}", object(&attributes, 2)));
        object(&fields, 1)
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
