//! Replaces each operator that is made of simpler ones by those.

use crate::compiler::ir::{Instruction, Kind, Program, ValueId, Values};
use crate::compiler::rewrite::{Patch, rewrite};

pub fn run(program: &mut Program) -> usize {
    if !program.has(|kind| matches!(kind, Kind::Opaque(op) if op.has_recipe())) {
        return 0;
    }
    rewrite(program, |rewriter, whole| {
        let Instruction { kind: Kind::Opaque(op), inputs, outputs, origin, .. } = whole else {
            return None;
        };
        let signature = |&value: &ValueId| rewriter.value(value).signature();
        // A recipe that fails is left to report that when it runs.
        let recipe = op.recipe(
            [inputs, outputs].map(|all| all.iter().map(signature).collect()),
            rewriter.program.training,
        )?;
        let mut values = inputs.to_vec();
        for (slot, made) in recipe.values.iter().enumerate().skip(inputs.len()) {
            let output = recipe.outputs.iter().position(|&output| output == slot);
            values.push(
                output
                    .map_or_else(|| rewriter.add_value(&made.shape, made.dtype), |at| outputs[at]),
            );
        }
        let steps = recipe.steps.into_iter().map(|step| {
            let inputs: Values = step.inputs.iter().map(|&slot| values[slot]).collect();
            Instruction::new(Kind::Opaque(step.op), &inputs, &values[step.outputs], origin)
        });
        Some(Patch { with: steps.collect(), ..Patch::default() })
    })
}
