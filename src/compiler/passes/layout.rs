//! Chooses the order of each value's axes in memory. Convolutions work with the channels last where
//! that is faster, and whatever can work in any order follows its inputs. What the user sees stays plain.

use super::views::{is_reshape, layout_without_copy};
use crate::base::{DType, Layout};
use crate::compiler::ir::{Instruction, Kind, Program};
use crate::ops::OutputOrder;
use crate::ops::gradient::Kernel;
use crate::tensor::backend::Target;

fn order_of(kind: &Kind) -> OutputOrder {
    match kind {
        Kind::Opaque(op) | Kind::Pool(op) => op.output_order,
        Kind::Conv(spec) if !spec.channels_last => OutputOrder::ChannelsLast,
        Kind::Map(_) | Kind::Norm(_) | Kind::Softmax(..) | Kind::Concat(_) => {
            OutputOrder::LikeInputs
        }
        _ => OutputOrder::Plain,
    }
}

/// For each value, whether something that reads it, or a view of it, can work with the channels last.
fn welcomes_channels_last(program: &Program) -> Vec<bool> {
    let mut welcomes = vec![false; program.values.len()];
    for instruction in program.instructions.iter().rev() {
        let does = match instruction.kind {
            Kind::View(_) => instruction.outputs.iter().any(|&view| {
                welcomes[view]
                    && program.shape(view).len() == program.shape(instruction.inputs[0]).len()
            }),
            _ => order_of(&instruction.kind) != OutputOrder::Plain,
        };
        instruction.reads().for_each(|value| welcomes[value] |= does);
    }
    welcomes
}

/// A reshape that must copy, as that of a shuffle of channels or pixels does, would make a plain
/// array. This takes its place and keeps the channels last, if the reshape only joins axes.
fn copy_for(program: &Program, view: &Instruction) -> Option<Kind> {
    let (input, shape) =
        (&program.values[*view.inputs.first()?].layout, program.shape(*view.outputs.first()?));
    let suits = (3..input.shape.len()).contains(&shape.len())
        // Long runs along the last axis, as the heads of attention have, are best kept as they are.
        && !matches!((&input.shape[..], &input.strides[..]), ([.., (8..)], [.., 1]))
        && is_reshape(program, view)
        && layout_without_copy(program, view, 0, input).is_none()
        && Layout::channels_last(shape).reshape(&input.shape).is_some();
    suits.then(|| {
        let copy = Kernel::new(view.origin.name, |call| {
            call.outputs[0].reshape(call.inputs[0].shape())?.assign(&call.inputs[0])
        });
        Kind::Opaque(copy.output_order(OutputOrder::ChannelsLast).instance(1, 1))
    })
}

pub fn run(program: &mut Program, target: Target) -> usize {
    let (mut is_output, mut changes) = (vec![false; program.values.len()], 0);
    program.outputs.iter().for_each(|&value| is_output[value] = true);
    let welcomes = welcomes_channels_last(program);
    for at in 0..program.instructions.len() {
        let instruction = &program.instructions[at];
        if let (Kind::View(_), &[output]) = (&instruction.kind, &instruction.outputs[..])
            && welcomes[output]
            && let Some(copy) = copy_for(program, instruction)
        {
            program.instructions[at].kind = copy;
        }
        let instruction = &program.instructions[at];
        for (index, &output) in instruction.outputs.iter().enumerate() {
            let shape = program.shape(output);
            let is_channels_last = |&input: &usize| {
                let layout = &program.values[input].layout;
                layout.shape.len() == shape.len()
                    && layout.strides[1] == 1
                    && layout.shape[1] > 1
                    && !layout.is_plain()
            };
            let chosen = match order_of(&instruction.kind) {
                _ if matches!(instruction.kind, Kind::View(_)) => layout_without_copy(
                    program,
                    instruction,
                    index,
                    &program.values[instruction.inputs[0]].layout,
                ),
                _ if shape.len() < 3 || is_output[output] => None,
                _ if program.values[output].dtype.size() > target.widest_for_channels_last => None,
                OutputOrder::Plain => None,
                OutputOrder::ChannelsLast
                    if shape[1] < target.fewest_for_channels_last
                        && program.values[output].dtype == DType::F32 =>
                {
                    None
                }
                OutputOrder::LikeInputs if !instruction.inputs.iter().any(is_channels_last) => None,
                OutputOrder::LikeInputs | OutputOrder::ChannelsLast => {
                    Some(Layout::channels_last(shape))
                }
            };
            if let Some(layout) = chosen {
                changes += usize::from(!layout.is_plain());
                program.values[output].layout = layout;
            }
        }
    }
    changes
}
