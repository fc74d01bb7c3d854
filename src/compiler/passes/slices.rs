//! Finds the instructions that run faster a few samples at a time.
//!
//! The early feature maps of a large batch overflow every cache, while those of one sample stay in
//! them from layer to layer. Later layers have larger weights than maps, and want the whole batch.

use crate::compiler::ir::{Instruction, Kind, Program, ValueId, Values, joined_label};
use crate::compiler::rewrite::{Patch, rewrite};
use crate::compiler::tiled::{Tiled, Tiling};
use crate::tensor::PostOp;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// An instruction whose maps are this many times one core's caches runs from main memory.
const LARGE: usize = 8;

/// The operands that are cut like the output, and those that every slice takes whole.
fn operands(program: &Program, instruction: &Instruction) -> Option<(Values, Values)> {
    let Instruction { kind, inputs, post, outputs, .. } = instruction;
    let &[output] = &outputs[..] else { return None };
    let shape = program.shape(output);
    let batch = *shape.first().filter(|&&batch| batch > 1 && shape.len() > 2)?;
    let has_batch = |&value: &ValueId| {
        program.shape(value).len() == shape.len() && program.shape(value)[0] == batch
    };
    let (mut cut, mut whole): (Values, Values) = match kind {
        Kind::Conv(_) | Kind::Linear | Kind::Norm(1..) => (inputs[..1].into(), inputs[1..].into()),
        Kind::Map(_) | Kind::Pool(_) | Kind::Concat(1..) => {
            inputs.iter().copied().partition(has_batch)
        }
        _ => return None,
    };
    for op in post {
        for value in op.operands() {
            if matches!(op, PostOp::Map(..)) && has_batch(value) { &mut cut } else { &mut whole }
                .push(*value);
        }
    }
    Some((cut, whole))
}

/// How many of these instructions, from the first, gain by slices, and the samples in one.
fn longest_group(program: &Program, instructions: &[Instruction], cache: usize) -> (usize, usize) {
    let bytes = |list: &[ValueId]| {
        list.iter().map(|&value| program.values[value].byte_len()).fold(0, usize::saturating_add)
    };
    let (mut cut, mut whole) = (HashSet::new(), HashSet::new());
    let (mut batch, mut len, mut largest) = (0, 0, 1);
    for (at, instruction) in instructions.iter().enumerate() {
        let Some((maps, shared)) = operands(program, instruction) else { break };
        let own_batch = program.shape(instruction.outputs[0])[0];
        let size = bytes(&maps).saturating_add(bytes(&instruction.outputs));
        let gains = size > LARGE * cache && bytes(&shared) < size / own_batch / 2;
        cut.extend(maps.iter().chain(&instruction.outputs).copied());
        whole.extend(shared.iter().copied());
        let conflicts =
            shared.iter().any(|v| cut.contains(v)) || maps.iter().any(|v| whole.contains(v));
        if conflicts || if at == 0 { !gains } else { own_batch != batch } {
            break;
        }
        batch = own_batch;
        if gains {
            (len, largest) = (at + 1, largest.max(size / batch));
        }
    }
    (len, (cache / largest).max(1))
}

/// `cache` is the bytes that stay in one core's caches.
pub fn run(program: &mut Program, cache: usize) -> usize {
    let (uses, mut patches, mut start) = (program.use_counts(), HashMap::new(), 0);
    while start < program.instructions.len() {
        let (len, samples) = longest_group(program, &program.instructions[start..], cache);
        let group = &program.instructions[start..start + len];
        if len > 1 && group.iter().any(|instruction| matches!(instruction.kind, Kind::Conv(_))) {
            patches.insert(group[len - 1].outputs[0], sliced(program, group, samples, &uses));
        }
        start += len.max(1);
    }
    if patches.is_empty() {
        return 0;
    }
    rewrite(program, |_, instruction| patches.remove(instruction.outputs.first()?))
}

fn sliced(program: &Program, group: &[Instruction], samples: usize, uses: &[usize]) -> Patch {
    let mut inner_uses = HashMap::<ValueId, usize>::new();
    group
        .iter()
        .flat_map(Instruction::reads)
        .for_each(|value| *inner_uses.entry(value).or_default() += 1);
    let mut made: Vec<_> = group.iter().map(|instruction| instruction.outputs[0]).collect();
    let is_result =
        |value: &ValueId| inner_uses.get(value).is_none_or(|&count| count < uses[*value]);
    let results: Vec<_> = made.iter().copied().filter(is_result).collect();
    let whole: HashSet<_> = group
        .iter()
        .filter_map(|one| operands(program, one))
        .flat_map(|(_, whole)| whole)
        .collect();
    let (mut body, inputs) = program.excerpt(group.to_vec(), &results, &[]);
    let is_cut: Vec<_> = inputs.iter().map(|value| !whole.contains(value)).collect();
    let cut_inputs =
        body.inputs.iter().zip(&is_cut).filter_map(|(value, &is_cut)| is_cut.then_some(value));
    for &value in
        cut_inputs.chain(body.instructions.iter().map(|instruction| &instruction.outputs[0]))
    {
        body.values[value].layout.shape[0] = samples;
    }
    let tiled = Kind::Tiled(Arc::new(Tiled { tiling: Tiling::Slices { samples, is_cut }, body }));
    let tiled =
        Instruction::new(tiled, &inputs, &results, &group[0].origin).labelled(joined_label(group));
    made.pop();
    Patch::fusing(made, tiled)
}
