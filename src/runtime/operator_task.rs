//! One operator as an engine task.

use super::Array;
use super::autograd::preserve_before_writing;
use super::imperative::Env;
use crate::base::Result;
use crate::base::error::catch_panic;
use crate::engine::{self, Access, Demand, Work};
use crate::ops::{Call, OpInstance};
use crate::profiler::Label;
use crate::tensor::random::RandomStream;
use crate::tensor::{Footprints, Tensor};
use smallvec::SmallVec;

struct OperatorTask {
    op: OpInstance,
    /// The inputs, then the outputs.
    tensors: SmallVec<[Tensor; 3]>,
    /// Which outputs the call made, and so hold nothing of the caller's.
    is_new: SmallVec<[bool; 8]>,
    random: RandomStream,
    training: bool,
    label: Option<Label>,
}

/// Queues a run whose arrays have passed inference. `is_new` tells which outputs were made for it.
pub fn push<'a>(
    op: &OpInstance,
    inputs: impl Iterator<Item = &'a Array>,
    outputs: &[Array],
    is_new: impl Fn(usize) -> bool,
    env: Env,
) -> Result<()> {
    let inputs: SmallVec<[_; 4]> = inputs.collect();
    let states = || op.written_inputs().map(|i| inputs[i]);
    let targets = outputs.iter().enumerate().filter_map(|(i, x)| (!is_new(i)).then_some(x));
    targets.chain(states()).try_for_each(preserve_before_writing)?;
    let written = outputs.iter().chain(states()).map(Array::var);
    let access = Access::new(inputs.iter().map(|input| input.var()), written);
    let random = if op.is_random(env.training) {
        env.repeats.unwrap_or_else(|| RandomStream::next(outputs[0].context()))
    } else {
        RandomStream::default()
    };
    if inputs.iter().copied().chain(outputs).any(Array::is_sparse) || op.makes_sparse() {
        let op = op.clone();
        return super::sparse_task::push(op, (&inputs, outputs), is_new, (access, random), env);
    }
    let mut task = OperatorTask {
        op: op.clone(),
        tensors: SmallVec::new(),
        is_new: SmallVec::new(),
        label: env.profiled.then(|| Label::new(op.name)),
        training: env.training,
        random,
    };
    inputs.iter().for_each(|input| task.tensors.push(input.tensor().clone()));
    for (i, output) in outputs.iter().enumerate() {
        task.tensors.push(output.tensor().clone());
        task.is_new.push(is_new(i));
    }
    let cost = op.cost(&task.tensors[..inputs.len()], &task.tensors[inputs.len()..]);
    if engine::try_inline(&access, cost, &mut task) {
        return Ok(());
    }
    let bytes = task.tensors.iter().map(Tensor::byte_len).sum();
    engine::push(access, Demand { cost, bytes }, task)
}

impl OperatorTask {
    /// The one place where overlap is dealt with: the result is that of copying the input first.
    fn separate_inputs_from_outputs(&mut self) -> Result<()> {
        let (inputs, outputs) = self.tensors.split_at_mut(self.op.input_count);
        let outputs = Footprints::of(&*outputs);
        for (i, input) in inputs.iter_mut().enumerate().filter(|(i, _)| !self.op.mutates(*i)) {
            let in_place = (self.op.def.works_in_place)(i);
            let collides = |output: &Tensor| !(in_place && output.is_same_view(input));
            if outputs.overlapping(input).any(collides) {
                *input = input.copy_as(input.dtype())?;
            }
        }
        Ok(())
    }

    fn compute(&mut self) -> Result<()> {
        if self.is_new.contains(&false) {
            self.separate_inputs_from_outputs()?;
        }
        let (inputs, outputs) = self.tensors.split_at(self.op.input_count);
        self.op.compute(&Call { inputs, outputs, training: self.training, random: self.random })
    }
}

impl Work for OperatorTask {
    fn run(&mut self) -> Result<()> {
        let name = self.op.name;
        let _span = self.label.take().map(Label::start);
        catch_panic(|| self.compute()).map_err(|error| error.in_operator(name))
    }

    fn abandon(&mut self) {
        let outputs = &self.tensors[self.op.input_count..];
        for (output, &is_new) in outputs.iter().zip(&self.is_new) {
            // The frontend's `astype` and `copyto` make their own output, and leave it blank.
            if is_new || output.is_blank() {
                output.clear_after_failure();
            }
        }
    }
}
