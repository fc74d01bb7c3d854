//! Moves the work that depends only on weights into prologues, at the start of the program. Each
//! connected piece of that work is one prologue, so a changed weight redoes only what it feeds.

use super::memory;
use super::views::layout_without_copy;
use crate::base::Layout;
use crate::compiler::ir::{Dependence, Instruction, Kind, Program, Prologue, ValueId, Values};
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It depends on data.
    Body,
    Hoisted,
    /// A constant, or a view of a weight where that lies. It is not worth keeping, so it runs
    /// wherever it is needed.
    Free,
}

pub fn run(program: &mut Program) -> usize {
    let roles = roles(program);
    if roles.iter().all(|&role| role == Role::Body) {
        return 0;
    }
    let instructions = std::mem::take(&mut program.instructions);
    // From the end: which values the body reads, and which piece reads each of the others.
    let (mut body_reads, mut readers) =
        (vec![false; program.values.len()], vec![None; program.values.len()]);
    program.results().for_each(|value| body_reads[value] = true);
    let mut pieces = Pieces((0..instructions.len()).collect());
    let mut is_in_piece = vec![false; instructions.len()];
    let mut is_in_body = is_in_piece.clone();
    let mut is_input = vec![false; program.values.len()];
    program.inputs.iter().for_each(|&value| is_input[value] = true);
    for (at, instruction) in instructions.iter().enumerate().rev() {
        let outputs = || instruction.outputs.iter().copied();
        is_in_piece[at] =
            roles[at] == Role::Hoisted || outputs().any(|value| readers[value].is_some());
        is_in_body[at] = roles[at] == Role::Body
            || roles[at] == Role::Free && outputs().any(|value| body_reads[value]);
        if is_in_body[at] {
            instruction.reads().for_each(|value| body_reads[value] = true);
        }
        if is_in_piece[at] {
            outputs().filter_map(|value| readers[value]).for_each(|reader| pieces.join(at, reader));
            for value in instruction.reads().filter(|&value| !is_input[value]) {
                readers[value].replace(at).into_iter().for_each(|other| pieces.join(at, other));
            }
        }
    }

    let mut groups = BTreeMap::<usize, (Vec<Instruction>, Values)>::new();
    let (mut free, mut body) = (Vec::new(), Vec::with_capacity(instructions.len()));
    for (at, instruction) in instructions.into_iter().enumerate() {
        let is_weight = |&value: &ValueId| program.values[value].depends_on == Dependence::Weights;
        let list = if instruction.outputs.iter().any(is_weight) { &mut free } else { &mut body };
        if !is_in_piece[at] {
            list.extend(is_in_body[at].then_some(instruction));
            continue;
        }
        let (members, results) =
            groups.entry(pieces.root(at)).or_insert_with(|| (Vec::with_capacity(2), Values::new()));
        if roles[at] == Role::Hoisted {
            results.extend(instruction.outputs.iter().copied().filter(|&value| body_reads[value]));
        }
        list.extend(is_in_body[at].then(|| instruction.clone()));
        members.push(instruction);
    }
    let groups = groups.into_values().filter(|(_, results)| !results.is_empty());
    let mut prologues = Vec::with_capacity(roles.len());
    prologues.extend(groups.map(|(members, results)| prologue(program, members, &results)));
    let count = prologues.len();
    // The views go first too, where they do not stand between instructions that could be tiled.
    prologues.append(&mut free);
    prologues.append(&mut body);
    program.instructions = prologues;
    count
}

fn roles(program: &Program) -> Vec<Role> {
    let mut is_in_input = vec![false; program.values.len()];
    program.inputs.iter().for_each(|&value| is_in_input[value] = true);
    let role = |instruction: &Instruction| {
        let dependence = instruction.outputs.first().map(|&value| program.values[value].depends_on);
        match dependence.unwrap_or(Dependence::Data) {
            Dependence::Data => Role::Body,
            Dependence::Nothing => Role::Free,
            Dependence::Weights => {
                let source = instruction.inputs.first().filter(|&&source| is_in_input[source]);
                let stays = source.is_some_and(|&source| {
                    let layout = &program.values[source].layout;
                    (0..instruction.outputs.len())
                        .all(|i| layout_without_copy(program, instruction, i, layout).is_some())
                });
                instruction.outputs.iter().for_each(|&value| is_in_input[value] = stays);
                if stays { Role::Free } else { Role::Hoisted }
            }
        }
    };
    program.instructions.iter().map(role).collect()
}

/// Sets of instructions. Each entry points towards the root of its set.
struct Pieces(Vec<usize>);

impl Pieces {
    fn root(&mut self, mut at: usize) -> usize {
        while self.0[at] != at {
            self.0[at] = self.0[self.0[at]];
            at = self.0[at];
        }
        at
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.0[a] = b;
    }
}

fn prologue(outer: &Program, members: Vec<Instruction>, results: &[ValueId]) -> Instruction {
    let origin = members[members.len() - 1].origin.clone();
    let (mut program, sources) = outer.excerpt(members, &[], results);
    memory::mark_last_uses(&mut program);
    let prologue = Prologue { fingerprint: fingerprint(&program), program };
    Instruction::new(Kind::Prologue(Arc::new(prologue)), &sources, results, &origin)
        .labelled("Prologue")
}

/// It leaves out the names of nodes, so that the plans of several graphs on one set of weights, such
/// as the buckets of a module, share one result.
fn fingerprint(program: &Program) -> u64 {
    let hasher = &mut DefaultHasher::new();
    (&program.inputs, &program.kept).hash(hasher);
    program.values.iter().for_each(|value| (value.dtype, &value.layout).hash(hasher));
    for instruction in &program.instructions {
        let Instruction { kind, inputs, outputs, post, .. } = instruction;
        (std::mem::discriminant(kind), inputs, outputs, post.len()).hash(hasher);
        post.iter().for_each(|op| format!("{op:?}").hash(hasher));
        match kind {
            Kind::Opaque(op) | Kind::Pool(op) => op.identity().hash(hasher),
            Kind::View(op) => {
                let plain = Layout::plain(program.shape(inputs[0]));
                for index in 0..outputs.len() {
                    layout_without_copy(program, instruction, index, &plain)
                        .ok_or(op.identity())
                        .hash(hasher);
                }
            }
            Kind::Map(formula) => formula.hash(hasher),
            Kind::Conv(spec) => format!("{spec:?}").hash(hasher),
            Kind::MatMul(spec) => format!("{spec:?}").hash(hasher),
            Kind::Attention(spec) => format!("{spec:?}").hash(hasher),
            Kind::Softmax(form, axis) => (form.scale.to_bits(), form.log, axis).hash(hasher),
            Kind::Moments(axis) | Kind::Norm(axis) | Kind::Concat(axis) => axis.hash(hasher),
            Kind::Linear => {}
            Kind::Tiled(_) | Kind::Prologue(_) => unreachable!("they are made later"),
        }
    }
    hasher.finish()
}
