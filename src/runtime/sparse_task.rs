//! One operator with a sparse input or output, as an engine task.

use super::Array;
use super::imperative::Env;
use crate::base::Result;
use crate::base::error::catch_panic;
use crate::engine::{self, Access, Demand, Work};
use crate::ops::OpInstance;
use crate::ops::sparse::{Routine, SparseCall};
use crate::profiler::Label;
use crate::tensor::random::RandomStream;
use crate::tensor::{Stored, Tensor, gpu};

struct SparseTask {
    op: OpInstance,
    routine: Routine,
    inputs: Vec<Stored>,
    outputs: Vec<Stored>,
    is_new: Vec<bool>,
    random: RandomStream,
    training: bool,
    label: Option<Label>,
}

/// The arguments are those of `operator_task::push`, with what that has worked out from them.
pub fn push(
    op: OpInstance,
    (inputs, outputs): (&[&Array], &[Array]),
    is_new: impl Fn(usize) -> bool,
    (access, random): (Access, RandomStream),
    env: Env,
) -> Result<()> {
    let task = SparseTask {
        routine: op.routine(&inputs.iter().map(|input| input.storage()).collect::<Vec<_>>()),
        inputs: inputs.iter().map(|input| input.stored().clone()).collect(),
        outputs: outputs.iter().map(|output| output.stored().clone()).collect(),
        is_new: (0..outputs.len()).map(is_new).collect(),
        label: env.profiled.then(|| Label::new(op.name)),
        training: env.training,
        op,
        random,
    };
    // Earlier tasks may yet change these sizes, so they are only a guess.
    let sizes = task.inputs.iter().chain(&task.outputs).map(|stored| stored.values().byte_len());
    let bytes = sizes.fold(0, usize::saturating_add);
    engine::push(access, Demand { cost: bytes, bytes }, task)
}

impl SparseTask {
    /// Only the host has sparse kernels, so dense arrays on a GPU go there and come back.
    fn compute(&mut self) -> Result<()> {
        let is_on_gpu = |stored: &Stored| stored.values().is_on_gpu();
        if !self.inputs.iter().chain(&self.outputs).any(is_on_gpu) {
            return self.compute_on_host();
        }
        gpu::within_operator(self.op.name, || {
            let mut staged: Vec<(Tensor, Tensor)> = Vec::new();
            let mut stage = |stored: &Stored| {
                let Stored::Dense(tensor) = stored else { return Ok(stored.clone()) };
                let known = staged.iter().find(|(home, _)| home.is_same_view(tensor));
                let host = known.map_or_else(|| tensor.to_host(), |(_, host)| Ok(host.clone()))?;
                staged.push((tensor.clone(), host.clone()));
                Ok(Stored::Dense(host))
            };
            let inputs = self.inputs.iter().map(&mut stage).collect::<Result<_>>()?;
            let outputs = self.outputs.iter().map(stage).collect::<Result<_>>()?;
            let mut on_host = Self {
                op: self.op.clone(),
                inputs,
                outputs,
                is_new: Vec::new(),
                label: None,
                ..*self
            };
            on_host.compute_on_host()?;
            let states = self.op.written_inputs().map(|i| (&self.inputs[i], &on_host.inputs[i]));
            states
                .chain(self.outputs.iter().zip(&on_host.outputs))
                .try_for_each(|(home, host)| home.assign(host))
        })
    }

    fn compute_on_host(&mut self) -> Result<()> {
        for (i, input) in self.inputs.iter_mut().enumerate().filter(|(i, _)| !self.op.mutates(*i)) {
            // A routine builds a sparse output aside, so only a dense one can spoil an input.
            let (values, in_place) = (input.values(), (self.op.def.works_in_place)(i));
            let collides = |output: &Stored| match output {
                Stored::Dense(dense) => {
                    dense.overlaps(&values) && !(in_place && output.is_same(input))
                }
                Stored::Sparse(_) => false,
            };
            if self.outputs.iter().any(collides) {
                let copy = Stored::new(
                    input.storage(),
                    input.shape(),
                    input.dtype(),
                    values.context().for_results(),
                )?;
                copy.assign(input)?;
                *input = copy;
            }
        }
        let Self { op, inputs, outputs, training, random, .. } = &*self;
        (self.routine)(&SparseCall { op, inputs, outputs, training: *training, random: *random })
    }
}

impl Work for SparseTask {
    fn run(&mut self) -> Result<()> {
        let (name, _span) = (self.op.name, self.label.take().map(Label::start));
        catch_panic(|| self.compute()).map_err(|error| error.in_operator(name))
    }

    fn abandon(&mut self) {
        for (values, &is_new) in self.outputs.iter().map(Stored::values).zip(&self.is_new) {
            if is_new || values.is_blank() {
                values.clear_after_failure();
            }
        }
    }
}
