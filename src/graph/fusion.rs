//! Folds the normalisation, sum and activation that follow a convolution or matrix product into it,
//! and the activation that follows any other normalisation into that.

use super::ValueId;
use super::plan::{FusedNorm, Step};
use crate::base::shape::resolve_axis;
use crate::base::{DType, Signature};
use crate::ops::Role;
use crate::tensor::Binary;

/// `kept` are the values that something after these steps uses.
pub fn fuse_epilogues(
    steps: Vec<Step>,
    values: &[Signature],
    kept: &[ValueId],
    training: bool,
) -> Vec<Step> {
    let mut reads = vec![0; values.len()];
    steps.iter().flat_map(|step| &step.inputs).for_each(|&value| reads[value] += 1);
    let mut uses = reads.clone();
    kept.iter().for_each(|&value| uses[value] += 1);
    // For each value that only one input uses: the position of the producer that could take more.
    let mut open_producer: Vec<Option<usize>> = vec![None; values.len()];
    let mut result: Vec<Option<Step>> = Vec::with_capacity(steps.len());
    for step in steps {
        // A fused step takes the place of its last part, where all its operands exist.
        let mut candidates = step.inputs.iter().rev().filter_map(|&value| open_producer[value]);
        let absorbed_by = candidates.find(|&at| {
            result[at].as_mut().is_some_and(|producer| absorb(producer, &step, values, training))
        });
        let step = absorbed_by.and_then(|at| result[at].take()).unwrap_or(step);
        if let (Role::Producer { .. } | Role::ChannelNorm { .. }, &[output, ..]) =
            (step.op.role(), &step.outputs[..])
            && step.outputs[1..].iter().all(|&hidden| reads[hidden] == 0)
            && uses[output] == 1
            && values[output].dtype == DType::F32
        {
            open_producer[output] = Some(result.len());
        }
        result.push(Some(step));
    }
    result.into_iter().flatten().collect()
}

/// Makes `next` part of `producer`, if the epilogue's fixed order of steps has room for it.
fn absorb(producer: &mut Step, next: &Step, values: &[Signature], training: bool) -> bool {
    let &[output] = &next.outputs[..] else { return false };
    let channel_axis = match producer.op.role() {
        Role::Producer { channel_axis } => Some(channel_axis),
        _ => None,
    };
    let value = producer.outputs[0];
    if producer.activation.is_some() || values[output] != values[value] {
        return false;
    }
    let position = |axis| resolve_axis(axis, values[value].shape.len()).ok();
    let has_one_per_position = |vector: ValueId, axis| {
        position(axis).is_some_and(|at| values[vector].shape[..] == [values[value].shape[at]])
    };
    match (next.op.role(), &next.inputs[..]) {
        (Role::ChannelNorm { axis, epsilon, fix_gamma }, &[data, gamma, beta, mean, variance])
            if data == value
                && !training
                && producer.norm.is_none()
                && producer.residual.is_none()
                && channel_axis.is_some_and(|own| position(own) == position(axis))
                && next.inputs[1..].iter().all(|&vector| has_one_per_position(vector, axis)) =>
        {
            producer.norm =
                Some(FusedNorm { operands: [gamma, beta, mean, variance], epsilon, fix_gamma });
        }
        (Role::Binary(Binary::Add), &[a, b])
            if channel_axis.is_some() && producer.residual.is_none() && values[a] == values[b] =>
        {
            producer.residual = Some(if a == value { b } else { a });
        }
        (Role::Activation(function), [_]) => producer.activation = Some(function),
        _ => return false,
    }
    producer.outputs[0] = output;
    producer.label = format!("{}+{}", producer.label, next.label);
    true
}
