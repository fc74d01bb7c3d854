//! Joins an elementwise instruction with those that feed it, so that they pass over memory once.

use crate::compiler::ir::{Instruction, Kind, Program, ValueId, Values, joined_label};
use crate::compiler::rewrite::{Patch, rewrite};
use crate::tensor::{Formula, Operand, Part, Unary};
use std::sync::Arc;

pub fn run(program: &mut Program) -> usize {
    rewrite(program, |rewriter, last| {
        let Kind::Map(outer) = &last.kind else { return None };
        last.inputs.iter().rev().find_map(|&value| {
            let first = rewriter.sole_feeder(value, last)?;
            let Kind::Map(inner) = &first.kind else { return None };
            // A smaller value would be computed again for each place that it is broadcast to.
            if rewriter.shape(value) != rewriter.shape(last.outputs[0]) {
                return None;
            }
            let (mut formula, mut inputs) = (Formula::default(), Values::new());
            let mut result = formula.append(inner, |i| as_input(&mut inputs, first.inputs[i]));
            // A 16-bit value is still rounded, since the next step may compare it or take its floor.
            if let Some(rounding) = Unary::rounding_to(rewriter.value(value).dtype) {
                result = formula.push(Part::Map(rounding, result));
            }
            formula.append(outer, |i| match last.inputs[i] {
                input if input == value => result,
                input => as_input(&mut inputs, input),
            });
            let fits = inputs.len() <= Formula::MAX_INPUTS && formula.0.len() <= Formula::MAX_PARTS;
            let joined = Instruction::new(
                Kind::Map(Arc::new(formula)),
                &inputs,
                &last.outputs,
                &last.origin,
            );
            fits.then(|| Patch::fusing(vec![value], joined.labelled(joined_label([first, last]))))
        })
    })
}

/// The operand for `value`, which is added to `inputs` unless it is there.
pub fn as_input(inputs: &mut Values, value: ValueId) -> Operand {
    Operand::Input(inputs.iter().position(|&known| known == value).unwrap_or_else(|| {
        inputs.push(value);
        inputs.len() - 1
    }))
}
