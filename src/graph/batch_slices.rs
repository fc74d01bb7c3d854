//! Finds the steps that run faster a few samples at a time.
//!
//! The early feature maps of a large batch overflow every cache, while those of one sample stay in
//! them from layer to layer. Later layers have larger weights than maps, and want the whole batch.

use super::ValueId;
use super::plan::Step;
use crate::base::Signature;
use crate::base::shape::resolve_axis;
use crate::ops::{OutputOrder, Role};
use std::collections::HashSet;
use std::ops::Range;

/// A step whose maps are larger than this runs from main memory.
const LARGE_BYTES: usize = 8 << 20;
/// The maps of one step of a slice, unless one sample's are larger.
const SLICE_BYTES: usize = 1 << 20;

pub struct Slicing {
    pub steps: Range<usize>,
    pub batch: usize,
    /// The samples in a slice. It never depends on the thread count, and so neither do results.
    pub samples: usize,
    /// The values from earlier steps that are cut along axis 0.
    pub inputs: Vec<ValueId>,
    /// The values that outlive these steps, and whether each is kept channels-last.
    pub results: Vec<(ValueId, bool)>,
}

/// The operands of a step that are cut like its output, and those that every slice takes whole.
fn operands(step: &Step, values: &[Signature]) -> Option<(Vec<ValueId>, Vec<ValueId>)> {
    let &[output] = &step.outputs[..] else { return None };
    let shape = &values[output].shape;
    let batch = *shape.first().filter(|&&batch| batch > 1 && shape.len() > 2)?;
    let has_batch = |value: &ValueId| {
        values[*value].shape.len() == shape.len() && values[*value].shape[0] == batch
    };
    match step.op.role() {
        Role::ChannelNorm { axis, .. } if resolve_axis(axis, shape.len()).ok()? == 0 => None,
        Role::Producer { .. } | Role::ChannelNorm { .. } => {
            let norm = step.norm.iter().flat_map(|norm| norm.operands);
            let whole = step.inputs[1..].iter().copied().chain(norm).collect();
            Some(([step.inputs[0]].into_iter().chain(step.residual).collect(), whole))
        }
        Role::Subgraph => None,
        Role::None if !step.is_chain => None,
        _ => Some(step.inputs.iter().copied().partition(has_batch)),
    }
}

/// The steps must have their last uses marked, and be those of a plan that does not train.
pub fn find(steps: &[Step], values: &[Signature]) -> Vec<Slicing> {
    let bytes = |list: &[ValueId]| -> usize {
        let of = |&value: &ValueId| {
            values[value].shape.iter().product::<usize>() * values[value].dtype.size()
        };
        list.iter().map(of).fold(0, usize::saturating_add)
    };
    let (mut found, mut start) = (Vec::new(), 0);
    while start < steps.len() {
        let (mut cut, mut whole) = (HashSet::new(), HashSet::new());
        let (mut batch, mut end, mut largest) = (0, start, 0);
        for (at, step) in steps.iter().enumerate().skip(start) {
            let Some((maps, shared)) = operands(step, values) else { break };
            let (own_batch, size) =
                (values[step.outputs[0]].shape[0], bytes(&maps) + bytes(&step.outputs));
            let gains = size > LARGE_BYTES && bytes(&shared) < size / own_batch / 2;
            cut.extend(maps.iter().chain(&step.outputs).copied());
            whole.extend(shared.iter().copied());
            let conflicts =
                shared.iter().any(|v| cut.contains(v)) || maps.iter().any(|v| whole.contains(v));
            if conflicts || if at == start { !gains } else { own_batch != batch } {
                break;
            }
            batch = own_batch;
            if gains {
                (end, largest) = (at + 1, largest.max(size / batch));
            }
        }
        let part = &steps[start..end];
        if part.len() > 1
            && part.iter().any(|step| step.op.output_order == OutputOrder::ChannelsLast)
        {
            let samples = (SLICE_BYTES / largest).max(1);
            found.push(Slicing::new(part, start..end, (batch, samples), values));
        }
        start = end.max(start + 1);
    }
    found
}

impl Slicing {
    fn new(
        part: &[Step],
        steps: Range<usize>,
        (batch, samples): (usize, usize),
        values: &[Signature],
    ) -> Self {
        let mut seen: HashSet<_> = part.iter().map(|step| step.outputs[0]).collect();
        let maps = part.iter().filter_map(|step| operands(step, values)).flat_map(|(maps, _)| maps);
        let dead: HashSet<_> = part.iter().flat_map(|step| &step.last_uses).collect();
        let result = |step: &Step| (step.outputs[0], step.op.output_order != OutputOrder::Plain);
        Self {
            steps,
            batch,
            samples,
            inputs: maps.filter(|&value| seen.insert(value)).collect(),
            results: part.iter().map(result).filter(|(value, _)| !dead.contains(value)).collect(),
        }
    }
}
