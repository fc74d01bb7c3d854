//! Chooses the order of each value's axes in memory. Convolutions work with the channels last where
//! that is faster, and whatever can work in any order follows its inputs. What the user sees stays plain.

use super::views::layout_without_copy;
use crate::base::{DType, Layout};
use crate::compiler::ir::{Kind, Program};
use crate::ops::OutputOrder;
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

pub fn run(program: &mut Program, target: Target) -> usize {
    let (mut is_output, mut changes) = (vec![false; program.values.len()], 0);
    program.outputs.iter().for_each(|&value| is_output[value] = true);
    for instruction in &program.instructions {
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
