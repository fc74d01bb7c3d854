//! Drops each step that repeats an earlier one.

use super::ValueId;
use super::plan::Step;
use crate::base::Signature;
use crate::base::params::is_annotation;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

/// Returns, for each value, the one to use in its place. `written` tells which values change
/// during a run, and `outputs` keep their own steps, which write them in place.
pub fn eliminate(
    steps: &mut Vec<Step>,
    values: &[Signature],
    written: &[bool],
    outputs: &[ValueId],
) -> Vec<ValueId> {
    let (mut replacement, mut earlier) = (Vec::from_iter(0..values.len()), HashMap::new());
    steps.retain_mut(|step| {
        step.inputs.iter_mut().for_each(|value| *value = replacement[*value]);
        if step.op.is_random() || step.inputs.iter().any(|&value| written[value]) {
            return true;
        }
        let mut parameters = step.node.attributes.lock().clone();
        parameters.retain(|key, _| !is_annotation(key));
        // An operator with no inputs may have its shape from its users.
        let made: Vec<_> = step.outputs.iter().map(|&value| values[value].clone()).collect();
        match earlier.entry((step.op.name, parameters, step.inputs.clone(), made)) {
            Entry::Vacant(vacant) => drop(vacant.insert(step.outputs.clone())),
            Entry::Occupied(_) if step.outputs.iter().any(|value| outputs.contains(value)) => {}
            Entry::Occupied(first) => {
                step.outputs
                    .iter()
                    .zip(first.get())
                    .for_each(|(&own, &same)| replacement[own] = same);
                return false;
            }
        }
        true
    });
    replacement
}
