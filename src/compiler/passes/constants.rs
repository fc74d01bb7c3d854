//! Writes a constant into the formulas that read it, so that no array is filled with it.

use crate::base::{Context, DType, Result};
use crate::compiler::ir::{Instruction, Kind, Program, Value, Values};
use crate::compiler::rewrite::{Patch, rewrite};
use crate::tensor::{Formula, Operand, Tensor};
use std::sync::Arc;

pub fn run(program: &mut Program) -> usize {
    if !program.has(|kind| matches!(kind, Kind::Map(formula) if formula.as_constant().is_some())) {
        return 0;
    }
    rewrite(program, |rewriter, instruction| {
        let Kind::Map(formula) = &instruction.kind else { return None };
        let constant = |&input: &usize| match &rewriter.producer(input)?.kind {
            Kind::Map(formula) => formula.as_constant(),
            _ => None,
        };
        if let ([input], [output]) = (&instruction.inputs[..], &instruction.outputs[..])
            && keeps_codes(formula, rewriter.value(*input), rewriter.value(*output))
            && !rewriter.program.outputs.contains(output)
        {
            return Some(Patch { replaces: vec![(*output, *input)], ..Patch::default() });
        }
        instruction.inputs.iter().find_map(constant)?;
        let mut inputs = Values::new();
        let operand = |input| {
            constant(input).map(Operand::Number).unwrap_or_else(|| {
                inputs.push(*input);
                Operand::Input(inputs.len() - 1)
            })
        };
        let (operands, mut folded): (Vec<_>, _) =
            (instruction.inputs.iter().map(operand).collect(), Formula::default());
        folded.append(formula, |input| operands[input]);
        if inputs.is_empty() {
            let dtype = rewriter.value(instruction.outputs[0]).dtype;
            folded = Formula::constant(value_of(&folded).ok()?.into()).with_numbers_of(dtype);
        }
        Some(Patch::fusing(
            Vec::new(),
            Instruction { kind: Kind::Map(Arc::new(folded)), inputs, ..instruction.clone() },
        ))
    })
}

/// Whether it puts bytes into the very range that they have.
fn keeps_codes(formula: &Formula, input: &Value, output: &Value) -> bool {
    let all = if input.dtype == DType::U8 { [0.0, 255.0] } else { [-128.0, 127.0] };
    input.dtype.is_byte()
        && input.signature() == output.signature()
        && formula.as_rounding() == Some((Operand::Number(1.0), all))
}

/// That of a formula with no inputs.
fn value_of(formula: &Formula) -> Result<f32> {
    let number = Tensor::empty(&[], DType::F32, Context::CPU)?;
    number.evaluate(formula, &[])?;
    Ok(number.read::<f32>()?[0])
}
