//! Runs a program, inside one engine task. Values are strided views, so rearranging one costs
//! nothing, and feature maps stay channels-last between convolutions.

use super::ir::{Instruction, Kind, Place, Program, Value, ValueId};
use crate::base::error::catch_panic;
use crate::base::{Context, DType, Layout, Result};
use crate::ops::Call;
use crate::profiler::Span;
use crate::tensor::random::RandomStream;
use crate::tensor::{PostOps, Tensor, Weights, backend};
use smallvec::SmallVec;
use std::borrow::Cow;
use std::time::{Duration, Instant};

type Tensors = SmallVec<[Tensor; 4]>;

#[derive(Clone, Copy)]
pub struct RunOptions {
    pub context: Context,
    pub random: RandomStream,
    pub profiled: bool,
}

pub struct Run<'a> {
    program: &'a Program,
    options: RunOptions,
    values: Vec<Option<Cow<'a, Tensor>>>,
    /// For each output, the tensor that it must end up in, if it is wanted.
    targets: SmallVec<[Option<&'a Tensor>; 4]>,
    scratch: Option<Tensor>,
    /// In a slice of a batch, the extent of axis 0 of every value that is made.
    pub samples: Option<usize>,
}

impl Program {
    /// Returns the values that it keeps.
    pub fn run<'a>(
        &'a self,
        inputs: impl IntoIterator<Item = &'a Tensor>,
        outputs: &'a [Tensor],
        options: RunOptions,
    ) -> Result<Vec<Tensor>> {
        Run::new(self, inputs.into_iter().map(Cow::Borrowed), outputs.iter().map(Some), options)?
            .finish()
    }
}

impl<'a> Run<'a> {
    pub fn new(
        program: &'a Program,
        inputs: impl Iterator<Item = Cow<'a, Tensor>>,
        targets: impl Iterator<Item = Option<&'a Tensor>>,
        options: RunOptions,
    ) -> Result<Self> {
        let (mut values, targets) = (Vec::new(), SmallVec::from_iter(targets));
        values.resize_with(program.values.len(), || None);
        program.inputs.iter().zip(inputs).for_each(|(&value, input)| values[value] = Some(input));
        // An instruction writes straight into a target that is waiting for it on this device.
        for (&value, target) in program.outputs.iter().zip(&targets) {
            let is_here = |target: &&Tensor| target.context().shares_memory_with(options.context);
            if let Some(target) = Option::<&Tensor>::filter(*target, is_here) {
                values[value].get_or_insert(Cow::Borrowed(target));
            }
        }
        let bytes = Some(program.scratch_bytes).filter(|&bytes| bytes > 0);
        let scratch = bytes.map(|bytes| Tensor::empty(&[bytes], DType::U8, options.context));
        Ok(Self { program, options, values, targets, scratch: scratch.transpose()?, samples: None })
    }

    /// Runs every instruction, and returns the values that the program keeps.
    pub fn finish(mut self) -> Result<Vec<Tensor>> {
        self.program.instructions.iter().try_for_each(|instruction| self.step(instruction))?;
        (0..self.targets.len()).try_for_each(|output| self.deliver(output))?;
        Ok(self.program.kept.iter().map(|&value| self.value(value).clone()).collect())
    }

    /// Runs every instruction, and lowers its entry in `times` if it was faster than that.
    pub fn timed(mut self, times: &mut [Duration]) -> Result<()> {
        let device = Tensor::empty(&[1], DType::U8, self.options.context)?;
        for (instruction, time) in self.program.instructions.iter().zip(times) {
            let start = Instant::now();
            self.step(instruction).and_then(|()| device.synchronize())?;
            *time = start.elapsed().min(*time);
        }
        (0..self.targets.len()).try_for_each(|output| self.deliver(output))
    }

    /// Runs every instruction, and tells `on_final` of each output that is done before the end.
    pub fn releasing(mut self, on_final: &mut dyn FnMut(usize)) -> Result<()> {
        // An output waits for the end if an instruction reads it, or if it is also another output.
        let (uses, mut early) = (self.program.use_counts(), vec![None; self.values.len()]);
        for (output, &value) in self.program.outputs.iter().enumerate() {
            early[value] = (uses[value] == 1).then_some(output);
        }
        for instruction in &self.program.instructions {
            self.step(instruction)?;
            for output in instruction.outputs.iter().filter_map(|&value| early[value]) {
                self.deliver(output)?;
                on_final(output);
            }
        }
        (0..self.targets.len()).try_for_each(|output| self.deliver(output))
    }

    fn deliver(&mut self, output: usize) -> Result<()> {
        let target = self.targets[output].take();
        target.map_or(Ok(()), |target| target.assign(self.value(self.program.outputs[output])))
    }

    fn value(&self, value: ValueId) -> &Tensor {
        self.values[value].as_deref().expect("a value is made before it is used")
    }

    fn step(&mut self, instruction: &Instruction) -> Result<()> {
        // A program inside an instruction has spans of its own, and names its own nodes in errors.
        if let Kind::Tiled(_) | Kind::Prologue(_) = instruction.kind {
            self.execute(instruction)?;
        } else {
            let _span = self.options.profiled.then(|| Span::operator(instruction.label.clone()));
            let outcome = catch_panic(|| self.execute(instruction));
            outcome.map_err(|error| instruction.origin.blame(error))?;
        }
        instruction.last_uses.iter().for_each(|&value| self.values[value] = None);
        Ok(())
    }

    fn execute(&mut self, instruction: &Instruction) -> Result<()> {
        let Instruction { kind, inputs, outputs, .. } = instruction;
        match kind {
            Kind::View(op) => {
                for (index, &value) in outputs.iter().enumerate() {
                    let view = op.view(self.value(inputs[0]), self.program.shape(value), index)?;
                    self.values[value] = Some(Cow::Owned(view));
                }
                Ok(())
            }
            Kind::Prologue(prologue) => {
                let sources: SmallVec<[_; 8]> =
                    inputs.iter().map(|&value| self.value(value)).collect();
                let compute = || prologue.program.run(sources.iter().copied(), &[], self.options);
                let results = Tensor::derive(&sources, (prologue.fingerprint, prologue), compute)?;
                drop(sources);
                outputs
                    .iter()
                    .zip(results)
                    .for_each(|(&value, result)| self.values[value] = Some(Cow::Owned(result)));
                Ok(())
            }
            _ => {
                outputs.iter().try_for_each(|&value| self.allocate(value))?;
                self.compute(instruction)
            }
        }
    }

    fn allocate(&mut self, id: ValueId) -> Result<()> {
        if self.values[id].is_some() {
            return Ok(());
        }
        let Value { dtype, layout, place, .. } = &self.program.values[id];
        let mut layout = layout.clone();
        self.samples.into_iter().for_each(|samples| layout.shape[0] = samples);
        let tensor = match *place {
            Place::Own => {
                Tensor::empty(&layout.shape, *dtype, self.options.context)?.with_layout(layout)
            }
            Place::Scratch(offset) => {
                self.scratch.as_ref().expect("the block has a size").carve(offset, *dtype, &layout)
            }
            Place::Inside(whole) => {
                self.allocate(whole)?;
                let whole = self.value(whole);
                whole
                    .with_layout(Layout { offset: whole.layout().offset + layout.offset, ..layout })
            }
        };
        self.values[id] = Some(Cow::Owned(tensor));
        Ok(())
    }

    fn tensors(&self, values: &[ValueId]) -> Tensors {
        values.iter().map(|&value| self.value(value).clone()).collect()
    }

    /// Its outputs have their memory.
    fn compute(&self, instruction: &Instruction) -> Result<()> {
        let Instruction { kind, inputs, outputs, origin, .. } = instruction;
        match kind {
            Kind::Opaque(op) | Kind::Pool(op) => op.compute(&Call {
                inputs: &self.tensors(inputs),
                outputs: &self.tensors(outputs),
                training: self.program.training,
                random: self.options.random.for_node(origin.position),
            }),
            Kind::Tiled(tiled) => {
                tiled.run(&self.tensors(inputs), &self.tensors(outputs), self.options)
            }
            _ => backend::run_beside(self.value(outputs[0]), origin.name, || {
                self.primitive(instruction)
            }),
        }
    }

    fn primitive(&self, instruction: &Instruction) -> Result<()> {
        let Instruction { kind, inputs, outputs, .. } = instruction;
        let (out, input) = (self.value(outputs[0]), |position: usize| self.value(inputs[position]));
        let tensor = |&value: &ValueId| self.value(value).clone();
        let post: PostOps = instruction.post.iter().map(|op| op.with_operands(tensor)).collect();
        match kind {
            Kind::Map(formula) => out.evaluate(formula, &self.tensors(inputs)),
            Kind::Conv(spec) => out.conv(spec, [0, 1].map(input), &post),
            Kind::Linear => {
                out.linear(input(0), input(1), Weights::when(self.program.training), &post)
            }
            Kind::MatMul(spec) => out.multiply(spec, [0, 1].map(input), &post),
            Kind::Attention(spec) => out.attend(&spec.with_operands(tensor), [0, 1, 2].map(input)),
            &Kind::Moments(axis) => {
                let [mean, variance] =
                    [0, 1].map(|i| self.value(outputs[i]).along_axis(axis, input(0).rank()));
                mean.moments(&variance, input(0))
            }
            &Kind::Norm(axis) => out.rescale_then(input(0), [1, 2, 3].map(input), (&post, axis)),
            &Kind::Softmax(form, axis) => {
                let lengths = inputs.get(1).map(|&lengths| self.value(lengths).insert_axis(axis));
                out.softmax(form, input(0), axis, lengths.as_ref())
            }
            &Kind::Concat(axis) => out.concatenate(axis, &self.tensors(inputs)),
            Kind::Opaque(_)
            | Kind::Pool(_)
            | Kind::View(_)
            | Kind::Tiled(_)
            | Kind::Prologue(_) => {
                unreachable!("it is no primitive of a tensor")
            }
        }
    }
}
