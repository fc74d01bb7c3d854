//! Makes the conversions after a quantized layer part of it.

use super::{Readers, attribute, range_attributes};
use crate::base::Result;
use crate::graph::{Node, Symbol};
use std::collections::HashMap;
use std::sync::Arc;

fn can_give_floats(node: &Node) -> bool {
    node.is_quantized_layer() && node.op_name() != "_sg_mkldnn_conv"
        || node.op_name() == "_contrib_quantized_elemwise_mul"
}

fn can_give_bytes(node: &Node) -> bool {
    node.is_quantized_layer() || node.op_name().starts_with("_contrib_quantized_elemwise_")
}

/// The node whose codes and range are all that this conversion reads, and that nothing else reads.
fn source<'a>(conversion: &'a Arc<Node>, op: &str, readers: &Readers) -> Option<&'a Arc<Node>> {
    let source = &conversion.inputs.first().filter(|_| conversion.op_name() == op)?.node;
    let is_whole = conversion
        .inputs
        .iter()
        .enumerate()
        .all(|(index, input)| input.key() == (Arc::as_ptr(source), index));
    (is_whole && readers.sole(source).is_some()).then_some(source)
}

impl Symbol {
    pub fn fold_conversions(&self) -> Result<Self> {
        self.with_float_results()?.with_byte_results()?.with_one_range_for_each_concat()
    }

    fn with_float_results(&self) -> Result<Self> {
        let readers = Readers::of(self);
        self.try_rewrite(|old, copy| {
            let layer = source(old, "_contrib_dequantize", &readers)
                .and_then(|bytes| source(bytes, "_contrib_requantize", &readers));
            if !layer.is_some_and(|layer| can_give_floats(layer)) {
                return Ok(None);
            }
            let layer = copy.inputs[0].node.inputs[0]
                .node
                .with(attribute("enable_float_output", "True"))?;
            Ok(Some(layer.all_outputs().collect()))
        })
    }

    fn with_byte_results(&self) -> Result<Self> {
        let readers = Readers::of(self);
        self.try_rewrite(|old, copy| {
            let folds = source(old, "_contrib_requantize", &readers)
                .is_some_and(|layer| can_give_bytes(layer));
            let Some(range) = old.calibrated_range().filter(|_| folds) else { return Ok(None) };
            Ok(Some(copy.inputs[0].node.with(range_attributes(range))?.all_outputs().collect()))
        })
    }

    /// Parts that have the range of the whole are rounded once, and are stored straight into it.
    fn with_one_range_for_each_concat(&self) -> Result<Self> {
        let (readers, mut ranges) = (Readers::of(self), HashMap::new());
        for concat in
            self.nodes().iter().filter(|node| node.op_name() == "_contrib_quantized_concat")
        {
            let parts = concat.inputs[..concat.inputs.len() / 3].iter().map(|part| &part.node);
            let known = parts.clone().filter_map(|part| part.calibrated_range());
            let whole =
                known.fold([0f32; 2], |[min, max], [low, high]| [min.min(low), max.max(high)]);
            let own = parts
                .filter(|part| part.calibrated_range().is_some() && readers.sole(part).is_some());
            ranges.extend(own.map(|part| (Arc::as_ptr(part), whole)));
        }
        self.try_rewrite(|old, copy| {
            let widened =
                ranges.get(&Arc::as_ptr(old)).map(|&whole| copy.with(range_attributes(whole)));
            Ok(widened.transpose()?.map(|node| node.all_outputs().collect()))
        })
    }
}
