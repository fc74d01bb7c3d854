//! Has the instruction that makes a part of a concatenation store it straight into its slice of the
//! whole. The concatenation then copies only the parts that lie elsewhere.

use crate::base::Layout;
use crate::compiler::ir::{Kind, Place, Program};

/// Whether the axes that have more than one position lie in the same order in memory.
fn have_one_order(a: &Layout, b: &Layout) -> bool {
    let axes = || (0..a.shape.len()).filter(|&axis| a.shape[axis] > 1);
    axes().all(|i| axes().all(|j| (a.strides[i] < a.strides[j]) == (b.strides[i] < b.strides[j])))
}

pub fn run(program: &mut Program) -> usize {
    if !program.has(|kind| matches!(kind, Kind::Concat(_))) {
        return 0;
    }
    // For each value that can be placed, whether its instruction writes memory of any strides.
    let mut takes_strides = vec![None; program.values.len()];
    for instruction in &program.instructions {
        let answer = match instruction.kind {
            Kind::View(_) | Kind::Prologue(_) | Kind::Tiled(_) => None,
            Kind::Map(_) | Kind::Conv(_) | Kind::Norm(_) | Kind::Concat(_) => Some(true),
            _ => Some(false),
        };
        instruction.outputs.iter().for_each(|&value| takes_strides[value] = answer);
    }
    program.results().for_each(|value| takes_strides[value] = None);
    let mut changes = 0;
    // From the end, so that a concatenation that is itself a part has its place before its own parts.
    for instruction in program.instructions.iter().rev() {
        let (Kind::Concat(axis), mut start) = (&instruction.kind, 0) else { continue };
        let whole = program.values[instruction.outputs[0]].clone();
        let root =
            if let Place::Inside(root) = whole.place { root } else { instruction.outputs[0] };
        for &input in &instruction.inputs {
            let part = &mut program.values[input];
            let slice = whole.layout.slice(*axis, start, part.shape()[*axis], 1);
            start += part.shape()[*axis];
            let suits = |takes_strides| {
                have_one_order(&part.layout, &slice)
                    && (takes_strides || slice.has_arrangement_of(&part.layout))
            };
            if part.place == Place::Own && takes_strides[input].is_some_and(suits) {
                (part.place, part.layout) = (Place::Inside(root), slice);
                changes += 1;
            }
        }
    }
    changes
}
