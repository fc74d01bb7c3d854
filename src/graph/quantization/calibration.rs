//! Gives the nodes of a quantized graph the ranges that were seen in the float graph.

use super::range_attributes;
use crate::base::{Result, ensure, settings};
use crate::graph::{Node, Symbol};
use std::collections::HashMap;

/// The names that the value whose range this node wants may have in the float graph.
fn names_of_its_value(node: &Node) -> Option<[String; 2]> {
    let name = match node.op_name() {
        "_contrib_quantize_v2" | "_contrib_quantize_asym" | "_contrib_requantize" => {
            let input = node.inputs.first()?;
            input.node.output_name(input.index)
        }
        "_contrib_quantized_batch_norm" => node.output_name(0),
        _ => return None,
    };
    let before =
        name.strip_prefix("quantized_").unwrap_or(&name).replace("_dequantize_output", "_output");
    Some([name, before])
}

impl Symbol {
    pub fn calibrated(&self, ranges: &HashMap<&str, [f32; 2]>) -> Result<Self> {
        self.try_rewrite(|_, node| {
            let names = names_of_its_value(node);
            let Some((name, &range @ [min, max])) = names.iter().flatten().find_map(|name| ranges.get_key_value(&**name)) else {
                return Ok(None);
            };
            ensure!(min.is_finite() && max.is_finite(), "in calibration {name} ranged from {min} to {max}: look for NaN or infinity in the data and the weights");
            // A constant says nothing of real data. Left alone, the node measures on each call.
            if min == max && node.op_name() != "_contrib_requantize" {
                return Ok(None);
            }
            if min < 0.0 && node.has("out_type", "uint8") {
                settings::warn(&format!("uint8 turns the negative values of {name} into zeros: use quantized_dtype='auto'"));
            }
            Ok(Some(node.with(range_attributes(range))?.all_outputs().collect()))
        })
    }
}
