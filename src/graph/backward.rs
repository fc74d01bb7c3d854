//! Extends a plan's steps with those of its backward pass, from each operator's gradient rule.

use super::plan::Step;
use super::{Node, ValueId};
use crate::base::{Result, Signature};
use crate::ops::gradient::Kernel;
use crate::ops::{OpInstance, OutputOrder};
use crate::tensor::Binary;
use std::sync::Arc;

pub struct BackwardPass {
    pub steps: Vec<Step>,
    /// The gradient that the caller gives for each output.
    pub heads: Vec<ValueId>,
    /// For each input. `None` is zero, or not wanted.
    pub gradients: Vec<Option<ValueId>>,
    /// It has an effect even if every head is zero.
    pub acts_alone: bool,
}

struct Builder<'a> {
    acts_alone: bool,
    values: &'a mut Vec<Signature>,
    steps: Vec<Step>,
    /// The sum so far, for each forward value.
    gradients: Vec<Option<ValueId>>,
}

/// `forward` has one step per node, with all its outputs.
pub fn derive(
    forward: &[Step],
    values: &mut Vec<Signature>,
    (inputs, wanted): (&[ValueId], &[bool]),
    outputs: &[(ValueId, Arc<Node>)],
    training: bool,
) -> Result<BackwardPass> {
    let mut depends = vec![false; values.len()];
    inputs.iter().zip(wanted).for_each(|(&value, &wanted)| depends[value] = wanted);
    for step in forward {
        let any = step.inputs.iter().any(|&value| depends[value]);
        step.outputs.iter().for_each(|&value| depends[value] = any);
    }
    let gradients = vec![None; values.len()];
    let mut builder = Builder { acts_alone: false, gradients, values, steps: Vec::new() };
    let heads: Vec<_> = outputs.iter().map(|(value, _)| builder.value_like(*value)).collect();
    for ((value, node), &head) in
        outputs.iter().zip(&heads).filter(|((value, _), _)| depends[*value])
    {
        builder.accumulate(*value, head, node);
    }
    for step in forward.iter().rev() {
        let wanted: Vec<_> = step.inputs.iter().map(|&value| depends[value]).collect();
        if wanted.contains(&true) {
            builder.splice(step, &wanted, training).map_err(|error| step.node.blame(error))?;
        }
    }
    let gradients = inputs.iter().map(|&value| builder.gradients[value]).collect();
    Ok(BackwardPass { steps: builder.steps, heads, gradients, acts_alone: builder.acts_alone })
}

impl Builder<'_> {
    fn value(&mut self, signature: Signature) -> ValueId {
        self.values.push(signature);
        self.values.len() - 1
    }

    fn value_like(&mut self, value: ValueId) -> ValueId {
        self.value(self.values[value].clone())
    }

    fn step(
        &mut self,
        node: &Arc<Node>,
        op: OpInstance,
        inputs: Vec<ValueId>,
        outputs: Vec<ValueId>,
    ) {
        self.steps.push(Step::new(node.clone(), op, inputs, outputs, 0));
    }

    fn accumulate(&mut self, value: ValueId, part: ValueId, node: &Arc<Node>) {
        let Some(earlier) = self.gradients[value].replace(part) else { return };
        let add = Kernel::new("_backward_add", |call| {
            call.outputs[0].zip(Binary::Add, &call.inputs[0], &call.inputs[1])
        });
        let sum = self.value_like(value);
        self.step(
            node,
            add.output_order(OutputOrder::LikeInputs).instance(2, 1),
            vec![earlier, part],
            vec![sum],
        );
        self.gradients[value] = Some(sum);
    }

    fn zeros_like(&mut self, value: ValueId, node: &Arc<Node>) -> ValueId {
        let (fill, zeros) =
            (Kernel::new("fill", |call| call.outputs[0].fill(0.0)), self.value_like(value));
        self.step(node, fill.instance(0, 1), Vec::new(), vec![zeros]);
        zeros
    }

    fn splice(&mut self, step: &Step, wanted: &[bool], training: bool) -> Result<()> {
        let signatures = |values: &[ValueId]| {
            values.iter().map(|&value| self.values[value].clone()).collect::<Vec<_>>()
        };
        let fragment = step.op.differentiate(
            (signatures(&step.inputs), &[]),
            &signatures(&step.outputs),
            wanted,
            training,
        );
        let acts_alone = fragment.as_ref().is_ok_and(|fragment| fragment.acts_alone(wanted));
        if !acts_alone && step.outputs.iter().all(|&value| self.gradients[value].is_none()) {
            return Ok(());
        }
        self.acts_alone |= acts_alone;
        let fragment = fragment?;
        let needed = fragment.needed(wanted);
        // The plan's value for each slot. One that is not needed is never looked at.
        let mut placed = [&step.inputs[..], &step.outputs].concat();
        for (&output, slot) in step.outputs.iter().zip(fragment.heads.clone()) {
            let zeros = |builder: &mut Self| {
                if needed[slot] { builder.zeros_like(output, &step.node) } else { output }
            };
            placed.push(self.gradients[output].unwrap_or_else(|| zeros(self)));
        }
        placed.resize(fragment.values.len(), 0);
        for instruction in fragment.instructions_for(&needed) {
            for slot in instruction.outputs.clone() {
                placed[slot] = self.value(fragment.values[slot].clone());
            }
            let inputs = instruction.inputs.iter().map(|&slot| placed[slot]).collect();
            self.step(
                &step.node,
                instruction.op.clone(),
                inputs,
                placed[instruction.outputs.clone()].to_vec(),
            );
        }
        for ((&input, gradient), _) in
            step.inputs.iter().zip(&fragment.gradients).zip(wanted).filter(|(_, wanted)| **wanted)
        {
            if let Some(slot) = gradient {
                self.accumulate(input, placed[*slot], &step.node);
            }
        }
        Ok(())
    }
}
