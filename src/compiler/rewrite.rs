//! How a pass changes instructions. A rule is shown each in turn, may look at the earlier ones that
//! feed it, and answers with a patch. The rewriter keeps the bookkeeping right.

use super::ir::{Dependence, Instruction, Program, Value, ValueId};
use crate::base::DType;
use std::cell::RefCell;

/// A change at the instruction that a rule was shown. The default removes that instruction.
#[derive(Default)]
pub struct Patch {
    /// The instructions that make these values go too.
    pub absorbs: Vec<ValueId>,
    /// What takes its place. The rule is then shown the last of these, and must at some point pass.
    pub with: Vec<Instruction>,
    /// Whatever uses the first of a pair later uses the second.
    pub replaces: Vec<(ValueId, ValueId)>,
}

impl Patch {
    pub fn fusing(absorbs: Vec<ValueId>, into: Instruction) -> Self {
        Self { absorbs, with: vec![into], ..Self::default() }
    }
}

/// A program in the middle of a rewrite. Instructions stay where they are until the end, since a
/// first call at a new shape waits for every pass.
pub struct Rewriter<'a> {
    pub program: &'a mut Program,
    /// The positions of the instructions so far, in their new order.
    order: Vec<usize>,
    is_gone: Vec<bool>,
    facts: Vec<Facts>,
    /// Those that a rule has asked for, and that the program does not have yet.
    new_values: RefCell<Vec<Value>>,
}

/// What is known of one value.
#[derive(Clone, Copy, Default)]
struct Facts {
    producer: Option<u32>,
    replacement: Option<u32>,
    uses: u32,
}

impl Rewriter<'_> {
    pub fn value(&self, value: ValueId) -> &Value {
        &self.program.values[value]
    }

    pub fn shape(&self, value: ValueId) -> &[usize] {
        self.program.shape(value)
    }

    /// The value is for the rule's patch, and cannot be looked at before that is applied.
    pub fn add_value(&self, shape: &[usize], dtype: DType) -> ValueId {
        let mut new_values = self.new_values.borrow_mut();
        new_values.push(Value::new(shape, dtype));
        self.program.values.len() + new_values.len() - 1
    }

    pub fn producer(&self, value: ValueId) -> Option<&Instruction> {
        let at = self.facts[value].producer? as usize;
        (!self.is_gone[at]).then(|| &self.program.instructions[at])
    }

    /// The instruction that makes `value` and nothing else, if it can be fused into `reader`: nothing
    /// else uses the value, and work on weights would not become work on each call.
    pub fn sole_feeder(&self, value: ValueId, reader: &Instruction) -> Option<&Instruction> {
        let producer = self.producer(value).filter(|producer| producer.outputs.len() == 1)?;
        let is_only_use =
            self.facts[value].uses as usize == reader.reads().filter(|&read| read == value).count();
        let delays = self.value(value).depends_on == Dependence::Weights
            && self.program.dependence_of(reader) == Dependence::Data;
        (is_only_use && !delays).then_some(producer)
    }

    fn keep(&mut self, at: usize) {
        for &output in &self.program.instructions[at].outputs {
            self.facts[output].producer = Some(at as u32);
        }
        self.order.push(at);
    }

    /// Returns whether an instruction has taken the place at `at`. That one is not kept yet.
    fn apply(&mut self, Patch { absorbs, mut with, replaces }: Patch, at: usize) -> bool {
        self.program.values.append(self.new_values.get_mut());
        self.facts.resize(self.program.values.len(), Facts::default());
        for value in absorbs {
            let gone = self.facts[value].producer.expect("an instruction makes it") as usize;
            self.is_gone[gone] = true;
            self.program.instructions[gone].reads().for_each(|value| self.facts[value].uses -= 1);
        }
        self.program.instructions[at].reads().for_each(|value| self.facts[value].uses -= 1);
        for instruction in &with {
            instruction.reads().for_each(|value| self.facts[value].uses += 1);
            let dependence = self.program.dependence_of(instruction);
            instruction
                .outputs
                .iter()
                .for_each(|&value| self.program.values[value].depends_on = dependence);
        }
        for (old, new) in replaces {
            self.facts[old].replacement = Some(new as u32);
            self.facts[new].uses += std::mem::take(&mut self.facts[old].uses);
        }
        match with.pop() {
            Some(last) => self.program.instructions[at] = last,
            None => self.is_gone[at] = true,
        }
        for earlier in with {
            self.program.instructions.push(earlier);
            self.is_gone.push(false);
            self.keep(self.is_gone.len() - 1);
        }
        !self.is_gone[at]
    }

    fn finish(self) {
        let Self { program, order, is_gone, facts, .. } = self;
        let results = program.outputs.iter_mut().chain(&mut program.kept);
        results.for_each(|value| {
            *value = facts[*value].replacement.map_or(*value, |new| new as usize)
        });
        if order.is_sorted() {
            let mut is_gone = is_gone.into_iter();
            return program.instructions.retain(|_| is_gone.next() == Some(false));
        }
        let mut all: Vec<_> =
            std::mem::take(&mut program.instructions).into_iter().map(Some).collect();
        program.instructions.reserve(all.len());
        program
            .instructions
            .extend(order.into_iter().filter(|&at| !is_gone[at]).filter_map(|at| all[at].take()));
    }
}

/// Returns the number of patches.
pub fn rewrite(
    program: &mut Program,
    mut rule: impl FnMut(&Rewriter, &Instruction) -> Option<Patch>,
) -> usize {
    let (count, mut facts) =
        (program.instructions.len(), vec![Facts::default(); program.values.len()]);
    program.for_each_use(|value| facts[value].uses += 1);
    let (order, is_gone, new_values) =
        (Vec::with_capacity(count), vec![false; count], RefCell::default());
    let mut rewriter = Rewriter { program, order, is_gone, facts, new_values };
    let (mut patches, mut has_replacements) = (0, false);
    'instructions: for at in 0..count {
        if has_replacements {
            let replace = |value: ValueId| {
                rewriter.facts[value].replacement.map_or(value, |new| new as usize)
            };
            rewriter.program.instructions[at].change_reads(replace);
        }
        while let Some(patch) = rule(&rewriter, &rewriter.program.instructions[at]) {
            patches += 1;
            has_replacements |= !patch.replaces.is_empty();
            if !rewriter.apply(patch, at) {
                continue 'instructions;
            }
        }
        rewriter.keep(at);
    }
    if patches > 0 {
        rewriter.finish();
    }
    patches
}
