//! Finds neighbouring convolutions that run faster a band of rows at a time. That pays where they do
//! little arithmetic on large maps, as when a pointwise convolution feeds a depthwise one.

use super::memory;
use crate::base::DType;
use crate::compiler::ir::{Instruction, Kind, Program, ValueId, joined_label};
use crate::compiler::rewrite::{Patch, rewrite};
use crate::compiler::tiled::{Tiled, Tiling};
use std::collections::HashMap;
use std::sync::Arc;

/// Neighbouring bands both compute the rows at their border, so those must be cheap.
const MAX_DEPTH: usize = 48;
/// Every band reads the weights again.
const MAX_WEIGHTS: usize = 1 << 14;

/// Whatever might use Winograd's method cannot be cut.
fn can_be_cut(program: &Program, instruction: &Instruction) -> bool {
    let Kind::Conv(spec) = &instruction.kind else { return false };
    let weights = &program.values[instruction.inputs[1]];
    let &[_, channels, height, width] = weights.shape() else { return false };
    let is_strided_oddly = !height.is_multiple_of(spec.window.stride[0]);
    !spec.is_transposed
        && !spec.channels_last
        && weights.dtype == DType::F32
        && weights.layout.len() <= MAX_WEIGHTS
        && (channels < 16 || height * width == 1 || is_strided_oddly)
        && spec.window.padding[0] <= (height - 1) * spec.window.dilation[0]
}

/// `cache` is the bytes that stay in one core's caches.
pub fn run(program: &mut Program, cache: usize) -> usize {
    let uses = program.use_counts();
    let len_of_one = |value: ValueId| program.shape(value)[1..].iter().product::<usize>();
    let bytes_of_one =
        |instruction: &Instruction| len_of_one(instruction.outputs[0]) * size_of::<f32>();
    let feeds = |first: &Instruction, next: &Instruction| {
        can_be_cut(program, first)
            && can_be_cut(program, next)
            && (next.inputs[0], uses[first.outputs[0]]) == (first.outputs[0], 1)
            && bytes_of_one(first) > cache
            && len_of_one(first.inputs[1]) <= MAX_DEPTH
    };
    let banded = |group: &[Instruction]| {
        let (last, others) = group.split_last().filter(|(_, others)| !others.is_empty())?;
        // A band of the largest map, with the bands that it is made from, fills the cache.
        let count = group.iter().map(bytes_of_one).max()?.div_ceil(cache * 5 / 16);
        let (mut body, inputs) = program.excerpt(group.to_vec(), &last.outputs, &[]);
        memory::mark_last_uses(&mut body);
        let tiled = Kind::Tiled(Arc::new(Tiled { tiling: Tiling::Bands(count), body }));
        let tiled = Instruction::new(tiled, &inputs, &last.outputs, &group[0].origin);
        let absorbs = others.iter().map(|instruction| instruction.outputs[0]).collect();
        Some((last.outputs[0], Patch::fusing(absorbs, tiled.labelled(joined_label(group)))))
    };
    let mut patches: HashMap<_, _> =
        program.instructions.chunk_by(feeds).filter_map(banded).collect();
    if patches.is_empty() {
        return 0;
    }
    rewrite(program, |_, instruction| patches.remove(instruction.outputs.first()?))
}
