//! Has the backward pass compute cheap values again, so that the forward pass need not keep them.
//!
//! Under `MXNET_BACKWARD_DO_MIRROR` that is every cheap value whose inputs are at hand anyway, so
//! nothing more is kept for it. A node with `force_mirroring` is computed again whatever it costs.

use crate::base::params::ParamType;
use crate::compiler::ir::{Instruction, Kind, Origin, Program, ValueId};
use crate::compiler::rewrite::{Patch, rewrite};
use crate::ops::{BatchNorm, OutputOrder, Primitive};
use std::collections::{BTreeSet, HashMap, HashSet};

pub fn run(program: &mut Program, all_cheap_ones: bool) -> usize {
    let (recipes, makers) = recipes(program, all_cheap_ones);
    if recipes.is_empty() {
        return 0;
    }
    let mut copies = HashMap::<ValueId, ValueId>::new();
    rewrite(program, |rewriter, reader| {
        reader.reads().find(|value| reader.origin.is_backward && makers.contains_key(value))?;
        let (mut needed, mut pending) = (BTreeSet::new(), Vec::from_iter(reader.reads()));
        while let Some(value) = pending.pop() {
            if let Some(&recipe) = makers.get(&value).filter(|_| !copies.contains_key(&value))
                && needed.insert(recipe)
            {
                pending.extend(recipes[recipe].reads());
            }
        }
        let mut with = Vec::new();
        for mut again in needed.into_iter().map(|recipe| recipes[recipe].clone()) {
            again.origin = Origin { is_backward: true, ..again.origin };
            again.change_reads(|value| copies.get(&value).copied().unwrap_or(value));
            for output in &mut again.outputs {
                let signature = rewriter.value(*output).signature();
                let old = std::mem::replace(
                    output,
                    rewriter.add_value(&signature.shape, signature.dtype),
                );
                copies.extend(makers.contains_key(&old).then_some((old, *output)));
            }
            with.push(again);
        }
        let mut reader = reader.clone();
        reader.change_reads(|value| copies.get(&value).copied().unwrap_or(value));
        with.push(reader);
        Some(Patch { with, ..Patch::default() })
    })
}

/// The forward instructions that can run again, and which of them makes each value.
fn recipes(program: &Program, all_cheap_ones: bool) -> (Vec<Instruction>, HashMap<ValueId, usize>) {
    let (forward, backward) = program
        .instructions
        .split_at(program.instructions.partition_point(|one| !one.origin.is_backward));
    let is_forced = |instruction: &Instruction| {
        let attribute =
            instruction.origin.node.as_ref().and_then(|node| node.attribute("__force_mirroring__"));
        attribute.and_then(|text| bool::parse(&text)) == Some(true)
    };
    let (mut recipes, mut makers) = (Vec::new(), HashMap::new());
    if backward.is_empty() || !all_cheap_ones && !forward.iter().any(is_forced) {
        return (recipes, makers);
    }
    let states: HashSet<_> = program.instructions.iter().flat_map(Instruction::writes).collect();
    let outputs: HashSet<_> = program.outputs.iter().copied().collect();
    let mut at_hand: HashSet<_> = backward.iter().flat_map(Instruction::reads).collect();
    at_hand.extend(program.inputs.iter().chain(&outputs));
    for instruction in forward.iter().filter(|instruction| instruction.is_pure(program.training)) {
        let Kind::Opaque(op) = &instruction.kind else { continue };
        let is_cheap = op.is_view() || op.output_order == OutputOrder::LikeInputs;
        let pays =
            all_cheap_ones && is_cheap && instruction.reads().all(|value| at_hand.contains(&value));
        // A state has moved on by then, but a normalisation that measures its data only names it.
        let measures = || {
            let primitive = program.primitive(instruction);
            matches!(primitive, Some(Primitive::BatchNorm(BatchNorm { measures: true, .. })))
        };
        if (pays || is_forced(instruction))
            && (!instruction.reads().any(|value| states.contains(&value)) || measures())
        {
            // The hidden outputs are statistics, which are small.
            let visible = &instruction.outputs[..op.visible_output_count];
            at_hand.extend(visible.iter().chain(&instruction.inputs));
            makers.extend(
                visible
                    .iter()
                    .filter(|value| !outputs.contains(value))
                    .map(|&value| (value, recipes.len())),
            );
            recipes.push(instruction.clone());
        }
    }
    (recipes, makers)
}
