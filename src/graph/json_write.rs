//! A graph as text: symbol JSON in the original's layout, and the description for people.

use super::Graph;
use crate::base::{MXNET_VERSION, thread_state};
use std::collections::HashMap;

fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Short lists take one line.
fn number_list(numbers: impl Iterator<Item = usize>) -> String {
    let items: Vec<_> = numbers.map(|number| number.to_string()).collect();
    if items.len() > 10 {
        format!("[\n    {}\n  ]", items.join(", \n    "))
    } else {
        format!("[{}]", items.join(", "))
    }
}

impl Graph {
    /// For each node, the version of each input: how often that variable has been written so far.
    fn input_versions(&self) -> Vec<Vec<usize>> {
        let mut writes = HashMap::new();
        let versions = |indexed: &super::indexed::IndexedNode| {
            let version = |(i, value): (usize, &usize)| {
                let count = writes.entry(*value).or_insert(0);
                *count += usize::from(indexed.node.op.as_ref().is_some_and(|op| op.mutates(i)));
                *count
            };
            indexed.inputs.iter().enumerate().map(version).collect()
        };
        self.nodes.iter().map(versions).collect()
    }

    pub fn to_json(&self) -> String {
        let references = |entries: &[super::Entry], versions: &[usize]| {
            let reference = |(i, entry): (usize, &super::Entry)| {
                format!(
                    "[{}, {}, {}]",
                    self.position(&entry.node),
                    entry.index,
                    versions.get(i).unwrap_or(&0)
                )
            };
            format!(
                "[{}]",
                entries.iter().enumerate().map(reference).collect::<Vec<_>>().join(", ")
            )
        };
        let mut nodes = Vec::new();
        for (indexed, versions) in self.nodes.iter().zip(self.input_versions()) {
            let node = &indexed.node;
            let op = node.op.as_ref().map_or("null", |op| op.def.name);
            let mut fields =
                vec![format!("\"op\": \"{op}\""), format!("\"name\": {}", quote(&node.name))];
            let pair =
                |(key, value): (&String, &String)| format!("{}: {}", quote(key), quote(value));
            match &node.attributes.lock().iter().map(pair).collect::<Vec<_>>()[..] {
                [] => {}
                [only] => fields.push(format!("\"attrs\": {{{only}}}")),
                pairs => fields.push(format!(
                    "\"attrs\": {{\n        {}\n      }}",
                    pairs.join(", \n        ")
                )),
            }
            fields.push(format!("\"inputs\": {}", references(&node.inputs, &versions)));
            if !node.control_deps.is_empty() {
                let positions = node.control_deps.iter().map(|dep| self.position(dep));
                fields.push(format!("\"control_deps\": {}", number_list(positions)));
            }
            nodes.push(format!("\n    {{\n      {}\n    }}", fields.join(", \n      ")));
        }
        let mode =
            if thread_state::is_numpy_shape() { "\"is_np_shape\": [\"int\", 1], " } else { "" };
        format!(
            "{{\n  \"nodes\": [{}\n  ], \n  \"arg_nodes\": {}, \n  \"node_row_ptr\": {}, \n  \"heads\": {}, \n  \
             \"attrs\": {{{mode}\"mxnet_version\": [\"int\", {MXNET_VERSION}]}}\n}}",
            nodes.join(", "),
            number_list(self.inputs.iter().map(|input| self.position(&input.node))),
            number_list(
                self.nodes.iter().map(|indexed| indexed.outputs.start).chain([self.value_count])
            ),
            references(&self.symbol.outputs, &[]),
        )
    }

    pub fn describe(&self) -> String {
        let mut text = String::from("Symbol Outputs:\n");
        for (i, output) in self.symbol.outputs.iter().enumerate() {
            text += &format!("\toutput[{i}]={}({})\n", output.node.name, output.index);
        }
        for (indexed, versions) in self.nodes.iter().zip(self.input_versions()) {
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
