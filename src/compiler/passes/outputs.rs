//! Has the instruction that makes a value store it straight into the caller's tensor, where an output
//! is only that value in another shape. The gradients of biases and of normalisations are such outputs.

use super::views::is_reshape;
use crate::compiler::ir::{Kind, Place, Program};

pub fn run(program: &mut Program) -> usize {
    let uses = program.use_counts();
    // For each value, the output that it becomes by reshapes alone.
    let mut homes = vec![None; program.values.len()];
    program.outputs.iter().for_each(|&output| homes[output] = Some(output));
    let mut changes = 0;
    for instruction in program.instructions.iter().rev() {
        for &value in &instruction.outputs {
            let Some(home) = homes[value].filter(|_| uses[value] == 1) else { continue };
            match instruction.kind {
                Kind::View(_) if is_reshape(program, instruction) => {
                    homes[instruction.inputs[0]].get_or_insert(home);
                }
                Kind::View(_) | Kind::Prologue(_) => {}
                _ if home == value || !program.values[value].layout.is_plain() => {}
                _ => {
                    program.values[value].place = Place::Inside(home);
                    changes += 1;
                }
            }
        }
    }
    changes
}
