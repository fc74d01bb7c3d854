//! Makes the instructions of a backward pass, from each operator's gradient rule.

use super::ir::{Instruction, Kind, Origin, Program, ValueId};
use crate::base::{Result, Signature};
use crate::graph::Graph;
use crate::ops::OpInstance;
use crate::ops::gradient::Kernel;
use crate::tensor::Binary;

pub struct Derived {
    pub instructions: Vec<Instruction>,
    /// The gradient that the caller gives for each output.
    pub heads: Vec<ValueId>,
    /// For each input. `None` is zero, or not wanted.
    pub gradients: Vec<Option<ValueId>>,
    /// It has an effect even if every head is zero.
    pub acts_alone: bool,
}

struct Builder<'a> {
    program: &'a mut Program,
    instructions: Vec<Instruction>,
    /// The sum so far, for each forward value.
    gradients: Vec<Option<ValueId>>,
    acts_alone: bool,
}

/// `program` is the graph's, as it was lowered. It is given the new values, but not the instructions.
pub fn derive(graph: &Graph, program: &mut Program, wanted: &[bool]) -> Result<Derived> {
    let mut depends = vec![false; program.values.len()];
    program.inputs.iter().zip(wanted).for_each(|(&value, &wanted)| depends[value] = wanted);
    for instruction in &program.instructions {
        let any = instruction.inputs.iter().any(|&value| depends[value]);
        instruction.outputs.iter().for_each(|&value| depends[value] = any);
    }
    let (forward, gradients) =
        (std::mem::take(&mut program.instructions), vec![None; depends.len()]);
    let mut builder = Builder { program, instructions: Vec::new(), gradients, acts_alone: false };
    let mut heads = Vec::new();
    for (&output, entry) in graph.outputs.iter().zip(&graph.symbol.outputs) {
        heads.push(builder.value_like(output));
        if depends[output] {
            let origin =
                Origin { node: Some(entry.node.clone()), position: 0, name: "", is_backward: true };
            builder.accumulate(output, heads[heads.len() - 1], &origin);
        }
    }
    let outcome = forward.iter().rev().try_for_each(|instruction| {
        let wanted: Vec<_> = instruction.inputs.iter().map(|&value| depends[value]).collect();
        let Kind::Opaque(op) = &instruction.kind else { unreachable!("no pass has run") };
        let spliced =
            if wanted.contains(&true) { builder.splice(op, instruction, &wanted) } else { Ok(()) };
        spliced.map_err(|error| instruction.origin.blame(error))
    });
    let Builder { program, instructions, gradients, acts_alone } = builder;
    program.instructions = forward;
    let gradients = program.inputs.iter().map(|&value| gradients[value]).collect();
    outcome.map(|()| Derived { instructions, heads, gradients, acts_alone })
}

impl Builder<'_> {
    fn value(&mut self, Signature { shape, dtype }: &Signature) -> ValueId {
        self.program.add_value(shape, *dtype)
    }

    fn value_like(&mut self, value: ValueId) -> ValueId {
        self.value(&self.program.values[value].signature())
    }

    fn emit(&mut self, op: OpInstance, inputs: &[ValueId], outputs: &[ValueId], origin: &Origin) {
        let origin = Origin { name: op.name, is_backward: true, ..origin.clone() };
        self.instructions.push(Instruction::new(Kind::Opaque(op), inputs, outputs, &origin));
    }

    fn accumulate(&mut self, value: ValueId, part: ValueId, origin: &Origin) {
        let Some(earlier) = self.gradients[value].replace(part) else { return };
        let (add, sum) = (Kernel::zip("_backward_add", Binary::Add), self.value_like(value));
        self.emit(add.instance(2, 1), &[earlier, part], &[sum], origin);
        self.gradients[value] = Some(sum);
    }

    fn zeros_like(&mut self, value: ValueId, origin: &Origin) -> ValueId {
        let zeros = self.value_like(value);
        self.emit(Kernel::fill(0.0).instance(0, 1), &[], &[zeros], origin);
        zeros
    }

    fn splice(&mut self, op: &OpInstance, forward: &Instruction, wanted: &[bool]) -> Result<()> {
        let Instruction { inputs, outputs, origin, .. } = forward;
        let signatures = |values: &[ValueId]| {
            values.iter().map(|&value| self.program.values[value].signature()).collect::<Vec<_>>()
        };
        let training = self.program.training;
        let fragment =
            op.differentiate((signatures(inputs), &[]), &signatures(outputs), wanted, training);
        let acts_alone = fragment.as_ref().is_ok_and(|fragment| fragment.acts_alone(wanted));
        if !acts_alone && outputs.iter().all(|&value| self.gradients[value].is_none()) {
            return Ok(());
        }
        self.acts_alone |= acts_alone;
        let fragment = fragment?;
        let needed = fragment.needed(wanted);
        // The program's value for each slot. One that is not needed is never looked at.
        let mut placed = [&inputs[..], outputs].concat();
        for (&output, slot) in outputs.iter().zip(fragment.heads.clone()) {
            let zeros = |builder: &mut Self| {
                if needed[slot] { builder.zeros_like(output, origin) } else { output }
            };
            placed.push(self.gradients[output].unwrap_or_else(|| zeros(self)));
        }
        placed.resize(fragment.values.len(), 0);
        for step in fragment.instructions_for(&needed) {
            for slot in step.outputs.clone() {
                placed[slot] = self.value(&fragment.values[slot]);
            }
            let inputs: Vec<_> = step.inputs.iter().map(|&slot| placed[slot]).collect();
            self.emit(step.op.clone(), &inputs, &placed[step.outputs.clone()], origin);
        }
        for ((&input, gradient), &wanted) in inputs.iter().zip(&fragment.gradients).zip(wanted) {
            if let Some(slot) = gradient.filter(|_| wanted) {
                self.accumulate(input, placed[slot], origin);
            }
        }
        Ok(())
    }
}
