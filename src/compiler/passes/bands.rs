//! Finds neighbouring convolutions that run faster a band of rows at a time. That pays where they do
//! little arithmetic on large maps, as when a pointwise convolution feeds a depthwise one.

use super::memory;
use crate::base::DType;
use crate::compiler::bands::Bands;
use crate::compiler::ir::{Instruction, Kind, Program, joined_label};
use crate::compiler::rewrite::{Patch, rewrite};
use crate::compiler::tiled::{Tiled, Tiling};
use crate::engine::thread_count;
use std::collections::HashMap;
use std::sync::Arc;

/// A layer with more arithmetic for each result hides the time of storing that.
const MAX_DEPTH: usize = 48;
/// With more, a band that fits the cache has too few rows.
const MAX_LAYERS: usize = 4;
/// The share of a chain's work that may be done twice, where two threads' stripes meet.
const MAX_OVERLAP: f32 = 0.1;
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

/// The share of a chain's work that lies in the rows that both sides of a cut need.
fn overlap(program: &Program, chain: &[Instruction]) -> f32 {
    let (mut shared_rows, mut shared, mut total) = (0, 0.0, 0.0);
    for instruction in chain.iter().rev() {
        let Kind::Conv(spec) = &instruction.kind else { unreachable!("only these can be cut") };
        let [weights, out] =
            [instruction.inputs[1], instruction.outputs[0]].map(|value| program.shape(value));
        // Storing a result costs as much as a few more steps of depth.
        let row =
            out[1] as f32 * out[3] as f32 * (weights[1..].iter().product::<usize>() + 8) as f32;
        (shared, total) = (shared + row * shared_rows as f32, total + row * out[2] as f32);
        let (stride, span) =
            (spec.window.stride[0], (weights[2] - 1) * spec.window.dilation[0] + 1);
        shared_rows = (shared_rows * stride + span)
            .saturating_sub(stride)
            .min(program.shape(instruction.inputs[0])[2]);
    }
    shared / total
}

/// Cuts a chain into the longest ones whose overlap is small.
fn cheap_chains<'a>(
    program: &Program,
    mut rest: &'a [Instruction],
) -> impl Iterator<Item = &'a [Instruction]> {
    let borders = (thread_count() - 1) as f32;
    std::iter::from_fn(move || {
        let is_cheap = |&len: &usize| overlap(program, &rest[..len]) * borders <= MAX_OVERLAP;
        let len = (2..=rest.len().min(MAX_LAYERS)).take_while(is_cheap).last().unwrap_or(1);
        rest.split_off(..len)
    })
}

/// `cache` is the bytes that stay in one core's caches.
pub fn run(program: &mut Program, cache: usize) -> usize {
    let uses = program.use_counts();
    let bytes_of_one = |instruction: &Instruction| {
        program.shape(instruction.outputs[0])[1..].iter().product::<usize>() * size_of::<f32>()
    };
    let feeds = |first: &Instruction, next: &Instruction| {
        can_be_cut(program, first)
            && can_be_cut(program, next)
            && (next.inputs[0], uses[first.outputs[0]]) == (first.outputs[0], 1)
            && bytes_of_one(first) > cache / 4
            && program.shape(first.inputs[1])[1..].iter().product::<usize>() <= MAX_DEPTH
    };
    let banded = |group: &[Instruction]| {
        let (last, others) = group.split_last().filter(|(_, others)| !others.is_empty())?;
        // A band of each map fills the cache.
        let count = others.iter().map(bytes_of_one).sum::<usize>().div_ceil(cache * 3 / 4);
        let bands = Bands { count, overlap: overlap(program, group) };
        let (mut body, inputs) = program.excerpt(group.to_vec(), &last.outputs, &[]);
        memory::mark_last_uses(&mut body);
        let tiled = Kind::Tiled(Arc::new(Tiled { tiling: Tiling::Bands(bands), body }));
        let tiled = Instruction::new(tiled, &inputs, &last.outputs, &group[0].origin);
        let absorbs = others.iter().map(|instruction| instruction.outputs[0]).collect();
        Some((last.outputs[0], Patch::fusing(absorbs, tiled.labelled(joined_label(group)))))
    };
    let mut patches: HashMap<_, _> = program
        .instructions
        .chunk_by(feeds)
        .flat_map(|all| cheap_chains(program, all))
        .filter_map(banded)
        .collect();
    if patches.is_empty() {
        return 0;
    }
    rewrite(program, |_, instruction| patches.remove(instruction.outputs.first()?))
}
