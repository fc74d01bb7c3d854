//! Works out how long each value lives, and lets values that never meet share memory.

use crate::compiler::ir::{Kind, Place, Program, ValueId, Values};
use std::collections::{BTreeMap, BTreeSet};

const ALIGNMENT: usize = 64;

/// Returns how many values are given up before the end.
pub fn mark_last_uses(program: &mut Program) -> usize {
    let (mut is_needed, mut count) = (vec![false; program.values.len()], 0);
    program.results().for_each(|value| is_needed[value] = true);
    for instruction in program.instructions.iter_mut().rev() {
        let touched = instruction.reads().chain(instruction.outputs.iter().copied());
        let last_uses: Values =
            touched.filter(|&value| !std::mem::replace(&mut is_needed[value], true)).collect();
        count += last_uses.len();
        instruction.last_uses = last_uses;
    }
    count
}

/// The instructions during which the memory of a value is in use, through its views and parts too.
pub struct Lifetime {
    pub value: ValueId,
    pub first: usize,
    /// It is the number of instructions for a result.
    pub last: usize,
}

/// For each value that an instruction needs memory for, in the order of their first instructions.
pub fn lifetimes(program: &Program) -> Vec<Lifetime> {
    // For each value, the entry of the memory that it lies in.
    let (mut entries, mut lifetimes) =
        (vec![None::<usize>; program.values.len()], Vec::<Lifetime>::new());
    for (at, instruction) in program.instructions.iter().enumerate() {
        for &output in &instruction.outputs {
            let value = if let Place::Inside(whole) = program.values[output].place {
                whole
            } else {
                output
            };
            entries[output] = match instruction.kind {
                Kind::View(_) => entries[instruction.inputs[0]],
                Kind::Prologue(_) => None,
                _ => Some(*entries[value].get_or_insert_with(|| {
                    lifetimes.push(Lifetime { value, first: at, last: at });
                    lifetimes.len() - 1
                })),
            };
        }
        let touched = instruction.reads().chain(instruction.outputs.iter().copied());
        touched.filter_map(|value| entries[value]).for_each(|entry| lifetimes[entry].last = at);
    }
    let results = program.results().filter_map(|value| entries[value]);
    results.for_each(|entry| lifetimes[entry].last = program.instructions.len());
    lifetimes
}

/// The gaps in a block that grows at its end.
#[derive(Default)]
struct Gaps {
    /// The length of the gap that starts at each offset.
    by_offset: BTreeMap<usize, usize>,
    /// The length and the offset of each.
    by_len: BTreeSet<(usize, usize)>,
    end: usize,
}

impl Gaps {
    fn remove(&mut self, offset: usize) -> Option<usize> {
        self.by_offset.remove(&offset).inspect(|&len| _ = self.by_len.remove(&(len, offset)))
    }

    /// The gap that ends at `end`, which is then no gap any more. Returns where it starts, or `end`.
    fn remove_before(&mut self, end: usize) -> usize {
        let before =
            self.by_offset.range(..end).next_back().filter(|(offset, len)| *offset + *len == end);
        before.map(|(&offset, _)| offset).inspect(|&offset| _ = self.remove(offset)).unwrap_or(end)
    }

    /// The offset of the smallest gap that is large enough.
    fn take(&mut self, len: usize) -> Option<usize> {
        let Some(&(size, offset)) = self.by_len.range((len, 0)..).next() else {
            let offset = self.remove_before(self.end);
            self.end = offset.checked_add(len)?;
            return Some(offset);
        };
        self.remove(offset);
        if size > len {
            self.give_back(offset + len, size - len);
        }
        Some(offset)
    }

    fn give_back(&mut self, offset: usize, len: usize) {
        let end = offset + len + self.remove(offset + len).unwrap_or(0);
        let start = self.remove_before(offset);
        self.by_offset.insert(start, end - start);
        self.by_len.insert((end - start, start));
    }
}

/// Places every value but the outputs in one block, so that a run goes to the pool once. A program
/// that keeps values is left alone: those grow as it runs, and the block would lie beside them all.
pub fn share_one_block(program: &mut Program) -> usize {
    if !program.kept.is_empty() {
        return 0;
    }
    let mut is_output = vec![false; program.values.len()];
    program.outputs.iter().for_each(|&value| is_output[value] = true);
    let (mut gaps, mut in_use, mut count) = (Gaps::default(), BTreeSet::new(), 0);
    for Lifetime { value, first, last } in lifetimes(program) {
        while let Some(&(until, offset, len)) = in_use.first()
            && until < first
        {
            in_use.pop_first();
            gaps.give_back(offset, len);
        }
        let len = program.values[value].byte_len().checked_next_multiple_of(ALIGNMENT);
        if let Some(len) = len.filter(|&len| len > 0 && !is_output[value])
            && let Some(offset) = gaps.take(len)
        {
            in_use.insert((last, offset, len));
            program.values[value].place = Place::Scratch(offset);
            count += 1;
        }
    }
    program.scratch_bytes = gaps.end;
    count
}

/// The most memory that the values of the two programs take at once, when they run in turn.
pub fn peak_bytes(forward: &Program, backward: Option<&Program>) -> usize {
    let (mut live, mut peak) = (0usize, 0);
    for program in [forward].into_iter().chain(backward) {
        let count = program.instructions.len();
        let (mut taken, mut freed) = (vec![0usize; count + 1], vec![0usize; count + 1]);
        for Lifetime { value, first, last } in lifetimes(program) {
            let bytes = program.values[value].byte_len();
            (taken[first], freed[last]) =
                (taken[first].saturating_add(bytes), freed[last].saturating_add(bytes));
        }
        // What the forward pass has kept is counted until the end.
        for (taken, freed) in taken.into_iter().zip(freed).take(count) {
            live = live.saturating_add(taken);
            peak = peak.max(live);
            live = live.saturating_sub(freed);
        }
    }
    peak
}
