//! A plan: the compiled programs of a graph for one set of input signatures. It never changes, and
//! each run takes its own memory, so any number of threads can share one.

use super::gradients::{self, Derived};
use super::ir::{Dependence, Instruction, Program, ValueId};
use super::passes::{Observer, Pipeline, memory};
use super::run::{Run, RunOptions};
use super::{Compiler, lower};
use crate::base::{Result, Signature};
use crate::tensor::Tensor;
use crate::tensor::backend::{Replays, Target};
use std::borrow::Cow;
use std::collections::HashSet;
use std::time::Duration;

#[derive(Clone, PartialEq, Eq)]
pub struct Mode {
    pub target: Target,
    pub training: bool,
    pub moves_statistics: bool,
    /// For each input, whether its gradient is wanted. It may be empty if none is.
    pub wanted: Vec<bool>,
}

pub struct Plan {
    pub mode: Mode,
    /// It keeps what the backward program needs.
    pub(super) forward: Program,
    /// There if any gradient is wanted. An operator with no gradient fails only the backward pass.
    pub backward: Option<Result<BackwardPass>>,
    /// The positions of the inputs that the forward pass writes.
    pub written_inputs: Vec<usize>,
    /// Those that the backward pass writes.
    pub updated_inputs: Vec<usize>,
    pub is_random: bool,
    /// Roughly the number of simple element operations.
    pub cost: usize,
    replays: Replays,
}

pub struct BackwardPass {
    pub(super) program: Program,
    /// For each of its inputs.
    sources: Vec<Source>,
    /// For each input of the graph, a position in the outputs. `None` is zero, or not wanted.
    pub gradients: Vec<Option<usize>>,
    /// It has an effect even if every head is zero.
    pub acts_alone: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    /// A position in the frame.
    Kept(usize),
    /// The gradient of this output.
    Head(usize),
}

/// What a forward pass leaves for its backward pass.
#[derive(Clone)]
pub struct Frame(Vec<Tensor>);

impl Frame {
    /// Has every view of `source` read `copy` in its place.
    pub fn redirect(&mut self, source: &Tensor, copy: &Tensor) {
        for value in &mut self.0 {
            if let Some(view) = value.in_copy_of(source, copy) {
                *value = view;
            }
        }
    }
}

fn written_by<'a>(instructions: impl IntoIterator<Item = &'a Instruction>) -> HashSet<ValueId> {
    instructions.into_iter().flat_map(Instruction::writes).collect()
}

impl Plan {
    /// `observe` is shown the program after each pass.
    pub(super) fn compile(
        compiler: &Compiler,
        inputs: &[Signature],
        mode: Mode,
        observe: &mut Observer,
    ) -> Result<Self> {
        let graph = &compiler.graph;
        let mut program = lower::program_of(graph, inputs, mode.training)?;
        let updates =
            if mode.moves_statistics { lower::statistics_updates(&program) } else { Vec::new() };
        let mut derived = mode
            .wanted
            .contains(&true)
            .then(|| gradients::derive(graph, &mut program, &mode.wanted));
        let cost =
            program.values.iter().map(|value| value.layout.len()).fold(0, usize::saturating_add);

        let (written, moved) = (written_by(&program.instructions), written_by(&updates));
        let updated = written_by(derived.iter().flatten().flat_map(|pass| &pass.instructions));
        let positions = |is_chosen: &dyn Fn(&ValueId) -> bool| -> Vec<_> {
            (0..inputs.len()).filter(|&i| is_chosen(&program.inputs[i])).collect()
        };
        let written_inputs = positions(&|value| written.contains(value) || moved.contains(value));
        let updated_inputs = positions(&|value| updated.contains(value));
        // Fusing moves reads later, and a view is read later too, so nothing may write in between.
        // A state that is not an input could be a view of one.
        let uses = if written.is_empty() { Vec::new() } else { program.use_counts() };
        let optimizes = compiler.options.optimizes
            && written.iter().all(|&value| uses[value] == 1)
            && (written.union(&moved).count(), updated.len())
                == (written_inputs.len(), updated_inputs.len());
        let only_infers = !mode.training && derived.is_none();
        if optimizes && only_infers && mode.target.sees_writes {
            let weights = graph.inputs.iter().zip(compiler.weights());
            for (input, _) in weights.filter(|(input, is)| **is && !written.contains(&input.value))
            {
                program.values[input.value].depends_on = Dependence::Weights;
            }
        }

        // Until they are split, one program holds both passes.
        program.instructions.extend(updates);
        if let Some(Ok(pass)) = &mut derived {
            program.instructions.append(&mut pass.instructions);
            program.inputs.extend(&pass.heads);
            program.outputs.extend(pass.gradients.iter().flatten());
        }
        let mut pipeline = Pipeline { target: mode.target, optimizes, observe };
        pipeline.share_work(&mut program, compiler, only_infers);
        let mut backward =
            derived.map(|pass| pass.map(|pass| BackwardPass::split_off(&mut program, pass)));
        pipeline.compile_forward(&mut program, only_infers);
        if let Some(Ok(pass)) = &mut backward {
            pass.expect_layouts_of(&program);
            pipeline.compile_backward(&mut pass.program, updated.is_empty());
        }
        let is_random = program.instructions.iter().any(|one| one.is_random(mode.training));
        Ok(Self {
            mode,
            forward: program,
            backward,
            written_inputs,
            updated_inputs,
            is_random,
            cost,
            replays: Replays::default(),
        })
    }

    pub(super) fn takes(&self, inputs: &[&Tensor]) -> bool {
        let is_same = |(input, &value): (&&Tensor, &ValueId)| {
            let value = &self.forward.values[value];
            input.shape() == value.shape() && input.dtype() == value.dtype
        };
        inputs.len() == self.forward.inputs.len()
            && inputs.iter().zip(&self.forward.inputs).all(is_same)
    }

    pub fn output_signatures(&self) -> impl Iterator<Item = Signature> {
        self.forward.outputs.iter().map(|&value| self.forward.values[value].signature())
    }

    /// The most memory that the values of a forward and a backward pass take at once.
    pub fn peak_bytes(&self) -> usize {
        let mut backward = self.backward.iter().flatten().map(|pass| &pass.program);
        memory::peak_bytes(&self.forward, backward.next())
    }

    /// The tensors have the signatures that the plan was made for, and no output overlaps an input.
    pub fn run(&self, inputs: &[Tensor], outputs: &[Tensor], options: RunOptions) -> Result<Frame> {
        self.forward.run(inputs, outputs, options).map(Frame)
    }

    /// Like `run`, but a device may keep the memory of the pass, and replay its launches.
    pub fn run_statically(
        &self,
        inputs: &[Tensor],
        outputs: &[Tensor],
        options: RunOptions,
    ) -> Result<Frame> {
        let is_always_alike =
            self.backward.is_none() && self.written_inputs.is_empty() && !self.is_random;
        if !is_always_alike || options.profiled {
            return self.run(inputs, outputs, options);
        }
        let work =
            |inputs: &[Tensor], outputs: &[Tensor]| self.run(inputs, outputs, options).map(drop);
        self.replays.run(inputs, outputs, work).map(|()| Frame(Vec::new()))
    }

    /// Runs several times, and prints the forward program with each instruction's shortest time.
    pub fn describe(
        &self,
        inputs: &[Tensor],
        outputs: &[Tensor],
        options: RunOptions,
    ) -> Result<String> {
        const ROUNDS: usize = 10;
        self.forward.validate()?;
        let mut times = vec![Duration::MAX; self.forward.instructions.len()];
        for _ in 0..ROUNDS {
            let run = Run::new(
                &self.forward,
                inputs.iter().map(Cow::Borrowed),
                outputs.iter().map(Some),
                options,
            )?;
            run.timed(&mut times)?;
        }
        Ok(self.forward.listing(&times))
    }
}

impl BackwardPass {
    /// Takes the backward instructions out of `program`, and has that keep what they read.
    fn split_off(program: &mut Program, derived: Derived) -> Self {
        let Derived { heads, gradients, acts_alone, .. } = derived;
        let first = program.instructions.partition_point(|one| !one.origin.is_backward);
        let instructions = program.instructions.split_off(first);
        let outputs = program.outputs.split_off(heads.len());
        program.inputs.truncate(gradients.len());
        let (backward, reads) = program.excerpt(instructions, &outputs, &[]);
        let source = |value| match heads.binary_search(&value) {
            Ok(output) => Source::Head(output),
            Err(_) => {
                program.kept.push(value);
                Source::Kept(program.kept.len() - 1)
            }
        };
        let (sources, mut positions) = (reads.into_iter().map(source).collect(), 0..);
        let gradients =
            gradients.iter().map(|value| value.and_then(|_| positions.next())).collect();
        Self { program: backward, sources, gradients, acts_alone }
    }

    fn expect_layouts_of(&mut self, forward: &Program) {
        for (&input, source) in self.program.inputs.iter().zip(&self.sources) {
            let value = &mut self.program.values[input];
            value.depends_on = Dependence::Data;
            if let Source::Kept(position) = *source {
                value.layout = forward.values[forward.kept[position]].layout.clone();
            }
        }
    }

    pub fn reads_head(&self, output: usize) -> bool {
        self.sources.contains(&Source::Head(output))
    }

    pub fn output_signature(&self, position: usize) -> Signature {
        self.program.values[self.program.outputs[position]].signature()
    }

    /// There is a target for each output that is wanted. `on_final` is told the position of one as
    /// soon as the pass has no more use for it.
    pub fn run(
        &self,
        frame: Frame,
        heads: &[Tensor],
        targets: &[Option<Tensor>],
        options: RunOptions,
        on_final: &mut dyn FnMut(usize),
    ) -> Result<()> {
        // They are moved, so that each goes back to the pool after its last use.
        let mut kept: Vec<_> = frame.0.into_iter().map(Some).collect();
        let inputs = self.sources.iter().map(|source| match *source {
            Source::Kept(position) => Cow::Owned(kept[position].take().expect("each is kept once")),
            Source::Head(output) => Cow::Borrowed(&heads[output]),
        });
        Run::new(&self.program, inputs, targets.iter().map(Option::as_ref), options)?
            .releasing(on_final)
    }
}
