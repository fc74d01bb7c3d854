//! Makes the gradient of a ReLU or a `clip` part of that of the BatchNorm before it. That reads the
//! data anyway, and so can tell again which results were cut off. It saves a pass over memory, and the
//! results before the cut need not be kept.

use crate::base::DType;
use crate::compiler::ir::{Instruction, Kind, Program, ValueId, joined_label};
use crate::compiler::rewrite::{Patch, Rewriter, rewrite};
use crate::ops::Primitive;
use crate::ops::gradient::Kernel;
use crate::tensor::{Binary, Formula, Tensor, Unary};
use std::collections::HashMap;

pub fn run(program: &mut Program) -> usize {
    // For the result of a BatchNorm, the forward instructions that are to follow it.
    let mut sequels = HashMap::<ValueId, Vec<Instruction>>::new();
    let changes = rewrite(program, |rewriter, gradient| {
        gradient.origin.is_backward.then_some(())?;
        let Primitive::NormGradient(layer) = rewriter.program.primitive(gradient)? else {
            return None;
        };
        let (masked, mean) = (gradient.inputs[0], gradient.inputs[2]);
        let (mask, norm) = (rewriter.sole_feeder(masked, gradient)?, rewriter.producer(mean)?);
        let Primitive::BatchNorm(settings) = rewriter.program.primitive(norm)? else { return None };
        if !(settings.measures && is_zip(rewriter, mask, Binary::WherePositive)) {
            return None;
        }
        let (result, condition) = (norm.outputs[0], mask.inputs[1]);
        let (range, comparison) = match settings.rectify {
            true => (condition == result).then_some((POSITIVE, None))?,
            false => passing_range(rewriter, mask, result)?,
        };
        // The gate works in float32. A 16-bit result may have been rounded onto a bound, unless that is 0.
        let dtype = rewriter.value(masked).dtype;
        if dtype != DType::F32 && (dtype.size() != 2 || range != POSITIVE) {
            return None;
        }
        let channels = rewriter.shape(result)[settings.axis];
        let copies = rewriter.add_value(&[2, channels], DType::F32);
        let copy = Kind::Opaque(copy_vectors(settings.fix_gamma).instance(2, 1));
        let copy = Instruction::new(copy, &norm.inputs[1..3], &[copies], &norm.origin);
        sequels.entry(result).or_default().push(copy.labelled("BatchNorm_vectors"));

        let mut fused = gradient.clone().labelled(joined_label([mask, gradient]));
        fused.inputs[0] = mask.inputs[0];
        fused.inputs.push(copies);
        fused.kind =
            Kind::Opaque(layer.gated(range).instance(fused.inputs.len(), fused.outputs.len()));
        Some(Patch::fusing([masked].into_iter().chain(comparison).collect(), fused))
    });
    if changes > 0 {
        let with_sequels = |instruction: Instruction| {
            let own = instruction.outputs.first().and_then(|result| sequels.remove(result));
            [instruction].into_iter().chain(own.into_iter().flatten())
        };
        let instructions = std::mem::take(&mut program.instructions);
        program.instructions = instructions.into_iter().flat_map(with_sequels).collect();
    }
    changes
}

/// A range holds what is above its first number, and not above its second.
const POSITIVE: [f32; 2] = [0.0, f32::INFINITY];

/// The range of `result` in which `mask` lets the head through, and any comparison that only serves it.
fn passing_range(
    rewriter: &Rewriter,
    mask: &Instruction,
    result: ValueId,
) -> Option<([f32; 2], Option<ValueId>)> {
    let function_of_result = |value: ValueId| {
        let activation = rewriter.producer(value).filter(|one| one.inputs[..] == [result])?;
        formula(rewriter, activation)?.as_unary()
    };
    let condition = mask.inputs[1];
    if function_of_result(condition) == Some(Unary::Relu) {
        return Some((POSITIVE, None));
    }
    let comparison = rewriter.sole_feeder(condition, mask)?;
    let &[before, after] = &comparison.inputs[..] else { return None };
    let Unary::Clip(min, max) = function_of_result(after)? else { return None };
    let is_uncut = before == result && is_zip(rewriter, comparison, Binary::Equal);
    (is_uncut && min.is_finite() && min <= max).then_some(([min.next_down(), max], Some(condition)))
}

/// The weights may have been updated by the time of the backward pass, which must not move the gate.
fn copy_vectors(fix_gamma: bool) -> Kernel {
    Kernel::new("BatchNorm_vectors", move |call| {
        let rows = [0, 1].map(|row| call.outputs[0].select(0, row));
        let vectors = [&call.inputs[0], &call.inputs[1]];
        Tensor::compose(rows.each_ref(), vectors, DType::F32, |[gamma, beta]| {
            [if fix_gamma { gamma.number(1.0) } else { gamma }, beta]
        })
    })
}

fn formula(rewriter: &Rewriter, instruction: &Instruction) -> Option<Formula> {
    if let Primitive::Map(formula) = rewriter.program.primitive(instruction)? {
        Some(formula)
    } else {
        None
    }
}

fn is_zip(rewriter: &Rewriter, instruction: &Instruction, function: Binary) -> bool {
    formula(rewriter, instruction).is_some_and(|own| own.0 == Formula::binary(function).0)
}
