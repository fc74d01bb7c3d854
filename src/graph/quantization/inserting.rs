//! Puts quantized operators in place of the chosen ones, with conversions at their borders.

use super::choosing::{Form, Request, Role};
use super::{attribute, new_node, variable};
use crate::base::Result;
use crate::graph::attributes::Attributes;
use crate::graph::symbol::EntryKey;
use crate::graph::{Entry, Graph, Node, Symbol};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// Codes, and the two ends of their range.
type Coded = [Entry; 3];

fn coded_by(node: &Arc<Node>) -> Coded {
    [0, 1, 2].map(|index| Entry { node: node.clone(), index })
}

struct Insertion<'a> {
    request: &'a Request<'a>,
    /// The codes that exist for each float value of the new graph.
    codes: HashMap<(EntryKey, Role), Coded>,
    names: HashSet<String>,
    /// The values of the float graph whose ranges the new nodes want.
    to_calibrate: Vec<String>,
}

impl Insertion<'_> {
    /// `old` and `new` are one value, in the two graphs.
    fn codes_of(&mut self, old: &Entry, new: &Entry, role: Role) -> Result<Coded> {
        if let Some(known) = self.codes.get(&(new.key(), role)) {
            return Ok(known.clone());
        }
        let source = old.node.output_name(old.index);
        let mut name = format!("{source}_quantize");
        while !self.names.insert(name.clone()) {
            name += "_";
        }
        // The frontend makes the codes only of parameters that are named so.
        let can_be_stored =
            ["weight_quantize", "bias_quantize"].iter().any(|end| name.ends_with(end));
        let coded = if role == Role::Weight
            && old.node.op.is_none()
            && can_be_stored
            && self.request.stored.contains(&*source)
        {
            ["", "_min", "_max"].map(|end| variable(format!("{name}{end}")))
        } else {
            let (op, attributes) = match role {
                Role::Shifted => ("_contrib_quantize_asym", Attributes::new()),
                Role::Weight => ("_contrib_quantize_v2", attribute("out_type", "int8")),
                Role::Probabilities => ("_contrib_quantize_v2", attribute("out_type", "uint8")),
                _ => ("_contrib_quantize_v2", attribute("out_type", self.request.dtype)),
            };
            // Calibration could clip weights. Their exact range is measured once, when they are loaded.
            self.to_calibrate.extend((role != Role::Weight).then_some(source));
            coded_by(&new_node(op, name, attributes, vec![new.clone()], Vec::new())?)
        };
        self.codes.insert((new.key(), role), coded.clone());
        Ok(coded)
    }

    /// The float values that take the place of the node's outputs. `copy` has the new inputs.
    fn replace(&mut self, old: &Node, copy: &Node, form: &Form) -> Result<Vec<Entry>> {
        let (mut inputs, mut ranges) = (Vec::new(), Vec::new());
        for ((old, new), &role) in old.inputs.iter().zip(&copy.inputs).zip(&form.roles) {
            if role == Role::Float {
                inputs.push(new.clone());
                continue;
            }
            let [codes, range @ ..] = self.codes_of(old, new, role)?;
            inputs.push(codes);
            ranges.extend(range);
        }
        let (name, mut attributes) = (&copy.name, copy.attributes.lock().clone());
        if form.op == old.op_name() {
            attributes.extend(attribute("quantized", "True"));
        }
        if self.request.scales_channels_of(old) {
            attributes.extend(attribute("channel_wise_quantize", "True"));
        }
        let mut node = new_node(
            form.op,
            format!("quantized_{name}"),
            attributes,
            [inputs, ranges].concat(),
            copy.subgraphs.clone(),
        )?;
        if old.op_name() == "RNN" {
            // Its results are floats. Nothing reads the hidden ones, which it lacks.
            let output =
                |index: usize| Entry { node: node.clone(), index: index % node.output_count() };
            return Ok((0..old.output_count()).map(output).collect());
        }
        if form.gives_int32 || old.op_name() == "BatchNorm" {
            self.to_calibrate.push(old.output_name(0));
        }
        if form.gives_int32 {
            // Sums have either sign, whatever their inputs have.
            let attributes =
                attribute("out_type", if self.request.dtype == "int8" { "int8" } else { "auto" });
            node = new_node(
                "_contrib_requantize",
                format!("requantize_{name}"),
                attributes,
                coded_by(&node).into(),
                Vec::new(),
            )?;
        }
        // It stays in the graph only if something reads the floats.
        let floats = new_node(
            "_contrib_dequantize",
            format!("{name}_dequantize"),
            Attributes::new(),
            coded_by(&node).into(),
            Vec::new(),
        )?;
        let floats = Entry { node: floats, index: 0 };
        self.codes.insert((floats.key(), Role::Data), coded_by(&node));
        Ok(vec![floats; old.output_count()])
    }
}

impl Symbol {
    /// Also returns the names of this graph's values whose ranges `calibrated` can use.
    pub fn quantized(&self, request: &Request) -> Result<(Self, Vec<String>)> {
        request.check()?;
        let graph = Graph::new(self);
        let forms = request.forms(&graph);
        let mut insertion = Insertion {
            request,
            codes: HashMap::new(),
            names: HashSet::new(),
            to_calibrate: Vec::new(),
        };
        let symbol = self.try_rewrite(|old, copy| {
            forms[graph.position(old)]
                .as_ref()
                .map(|form| insertion.replace(old, copy, form))
                .transpose()
        })?;
        Ok((symbol, insertion.to_calibrate))
    }
}
