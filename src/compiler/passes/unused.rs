//! Drops the hidden outputs that nothing uses, and the instructions that other passes have left
//! without a reader. An operator's own kernel stays, since it may have an error to report.

use crate::compiler::ir::{Instruction, Kind, Program, ValueId};

pub fn run(program: &mut Program) -> usize {
    let (mut is_used, mut changes) = (vec![false; program.values.len()], 0);
    program.results().for_each(|value| is_used[value] = true);
    let has_reader =
        |outputs: &[ValueId], is_used: &[bool]| outputs.iter().any(|&value| is_used[value]);
    let is_needed = |instruction: &Instruction, is_used: &[bool]| {
        matches!(instruction.kind, Kind::Opaque(_)) || has_reader(&instruction.outputs, is_used)
    };
    for instruction in program.instructions.iter_mut().rev() {
        if let Kind::Opaque(op) = &instruction.kind
            && instruction.outputs.len() > op.visible_output_count
            && !has_reader(&instruction.outputs[op.visible_output_count..], &is_used)
        {
            instruction.outputs.truncate(op.visible_output_count);
            changes += 1;
        }
        if is_needed(instruction, &is_used) {
            instruction.reads().for_each(|value| is_used[value] = true);
        }
    }
    let count = program.instructions.len();
    program.instructions.retain(|instruction| is_needed(instruction, &is_used));
    changes + count - program.instructions.len()
}
