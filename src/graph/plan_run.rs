//! Runs a plan inside one engine task.
//!
//! Each value is taken from the memory pool when its step runs and given back after its last use,
//! so the next step tends to get memory that is still in cache. Values are strided views:
//! rearranging one costs nothing, and feature maps stay channels-last between convolutions.

use super::bands::{self, Layer};
use super::batch_slices::Slicing;
use super::plan::{Plan, Step};
use super::{BackwardPass, ValueId};
use crate::base::error::catch_panic;
use crate::base::{Context, Layout, Result, Shape};
use crate::engine::{thread_count, try_parallel_for};
use crate::ops::random_stream::RandomStream;
use crate::ops::{Call, OutputOrder};
use crate::profiler::Span;
use crate::tensor::{ChannelNorm, Epilogue, Tensor};
use smallvec::SmallVec;

#[derive(Clone, Copy)]
pub struct RunOptions {
    pub context: Context,
    pub random: RandomStream,
    pub profiled: bool,
}

struct Run<'a> {
    plan: &'a Plan,
    options: RunOptions,
    values: Vec<Option<Tensor>>,
    /// In a slice of the batch, the extent of axis 0 of every value that is made.
    samples: Option<usize>,
}

/// What a forward pass leaves for its backward pass.
#[derive(Clone)]
pub struct Frame(Vec<Option<Tensor>>);

impl Frame {
    /// Has every view of `source` read `copy` in its place.
    pub fn redirect(&mut self, source: &Tensor, copy: &Tensor) {
        for value in self.0.iter_mut().flatten() {
            if let Some(view) = value.in_copy_of(source, copy) {
                *value = view;
            }
        }
    }
}

impl Plan {
    /// The tensors have the signatures that the plan was made for, and no output overlaps an input.
    pub fn run(&self, inputs: &[Tensor], outputs: &[Tensor], options: RunOptions) -> Result<Frame> {
        let mut run =
            Run { plan: self, options, values: vec![None; self.values.len()], samples: None };
        self.inputs
            .iter()
            .zip(inputs)
            .for_each(|(&value, input)| run.values[value] = Some(input.clone()));
        run.steps_into(&self.steps, &self.slicings, self.outputs.iter().copied().zip(outputs))?;
        Ok(Frame(run.values))
    }

    /// Each target is a value of the pass and the tensor that it must end up in. `on_final` is
    /// told the position of a target as soon as the pass has no more use for it.
    pub fn run_backward(
        &self,
        pass: &BackwardPass,
        frame: Frame,
        heads: &[Tensor],
        targets: &[(ValueId, Tensor)],
        options: RunOptions,
        on_final: &mut dyn FnMut(usize),
    ) -> Result<()> {
        let mut run = Run { plan: self, options, values: frame.0, samples: None };
        pass.heads
            .iter()
            .zip(heads)
            .for_each(|(&value, head)| run.values[value] = Some(head.clone()));
        // A target that another step reads, or that shares its value with another, waits for the end.
        let mut uses = vec![0u32; self.values.len()];
        let reads = pass.steps.iter().flat_map(Step::reads);
        reads.chain(targets.iter().map(|(value, _)| *value)).for_each(|value| uses[value] += 1);
        let mut early = vec![None; self.values.len()];
        for (i, (value, target)) in targets.iter().enumerate() {
            early[*value] = (uses[*value] == 1).then_some(i);
            run.values[*value].get_or_insert_with(|| target.clone());
        }
        let mut is_final = vec![false; targets.len()];
        for step in &pass.steps {
            run.steps(std::slice::from_ref(step))?;
            for i in step.outputs.iter().filter_map(|&value| early[value]) {
                targets[i].1.assign(run.value(targets[i].0))?;
                is_final[i] = true;
                on_final(i);
            }
        }
        let mut rest = targets.iter().zip(is_final).filter(|(_, is_final)| !is_final);
        rest.try_for_each(|((value, target), _)| target.assign(run.value(*value)))
    }
}

impl Run<'_> {
    fn steps_into<'t>(
        &mut self,
        steps: &[Step],
        slicings: &[Slicing],
        results: impl Iterator<Item = (ValueId, &'t Tensor)> + Clone,
    ) -> Result<()> {
        // A step writes straight into a result that is waiting for it.
        for (value, result) in results.clone() {
            self.values[value].get_or_insert_with(|| result.clone());
        }
        let (mut done, on_gpu) = (0, self.options.context.is_gpu());
        for slicing in slicings.iter().filter(|_| !on_gpu) {
            self.steps(&steps[done..slicing.steps.start])?;
            self.slices(&steps[slicing.steps.clone()], slicing)?;
            done = slicing.steps.end;
        }
        self.steps(&steps[done..])?;
        results.into_iter().try_for_each(|(value, result)| result.assign(self.value(value)))
    }

    fn steps(&mut self, mut steps: &[Step]) -> Result<()> {
        while let Some(step) = steps.first() {
            let len =
                catch_panic(|| self.next_of(steps)).map_err(|error| step.node.blame(error))?;
            let done = steps.split_off(..len).expect("it ran no more than there are");
            done.iter()
                .flat_map(|step| &step.last_uses)
                .for_each(|&value| self.values[value] = None);
        }
        Ok(())
    }

    /// Runs the first step, or the group that it starts. Returns how many that were.
    fn next_of(&mut self, steps: &[Step]) -> Result<usize> {
        let group = steps.get(..steps[0].banded.len()).unwrap_or_default();
        if !group.is_empty() && !self.options.context.is_gpu() && self.in_bands(group)? {
            return Ok(group.len());
        }
        let _span = self.options.profiled.then(|| Span::operator(steps[0].label.clone()));
        self.step(&steps[0]).map(|()| 1)
    }

    /// Does nothing, and says so, if the bands would not go round the threads.
    fn in_bands(&mut self, group: &[Step]) -> Result<bool> {
        let (x, result) = (self.value(group[0].inputs[0]), group[group.len() - 1].outputs[0]);
        let layers = group.iter().zip(&group[0].banded).map(|(step, window)| Layer {
            window,
            weights: self.value(step.inputs[1]),
            epilogue: Epilogue {
                bias: step.inputs.get(2).map(|&bias| self.value(bias)),
                ..self.epilogue(step)
            },
            shape: &self.plan.values[step.outputs[0]].shape,
        });
        let layers: Vec<_> = layers.collect();
        let Some(count) = bands::count(&layers, x.shape()[0]) else { return Ok(false) };
        let label = || group.iter().map(|step| &step.label[..]).collect::<Vec<_>>().join("+");
        let _span = self.options.profiled.then(|| Span::operator(label()));
        let out = self.values[result].clone().map_or_else(|| self.allocate(result, true), Ok)?;
        bands::run(&out, x, &layers, count)?;
        self.values[result] = Some(out);
        Ok(true)
    }

    fn slices(&mut self, steps: &[Step], slicing: &Slicing) -> Result<()> {
        for &(value, channels_last) in &slicing.results {
            if self.values[value].is_none() {
                self.values[value] = Some(self.allocate(value, channels_last)?);
            }
        }
        let slice = |index: usize| {
            let first = index * slicing.samples;
            let count = slicing.samples.min(slicing.batch - first);
            let mut run = Run { values: self.values.clone(), samples: Some(count), ..*self };
            for &value in
                slicing.inputs.iter().chain(slicing.results.iter().map(|(value, _)| value))
            {
                run.values[value] = Some(self.value(value).narrow(0, first, count));
            }
            run.steps(steps)
        };
        // Threads with slices of their own share nothing and never wait, if the slices go round.
        let count = slicing.batch.div_ceil(slicing.samples);
        if count.is_multiple_of(thread_count()) || count >= 8 * thread_count() {
            try_parallel_for(count, &slice)?;
        } else {
            (0..count).try_for_each(slice)?;
        }
        steps.iter().flat_map(|step| &step.last_uses).for_each(|&value| self.values[value] = None);
        Ok(())
    }

    fn value(&self, value: ValueId) -> &Tensor {
        self.values[value].as_ref().expect("a value is made before it is used")
    }

    fn step(&mut self, step: &Step) -> Result<()> {
        let inputs: SmallVec<[_; 5]> =
            step.inputs.iter().map(|&value| self.value(value).clone()).collect();
        if step.op.is_view() && self.plan.free_strides {
            for (index, &value) in step.outputs.iter().enumerate() {
                let shape = &self.plan.values[value].shape;
                let view = if shape.contains(&0) {
                    self.allocate(value, false)
                } else {
                    step.op.view(&inputs[0], shape, index)
                };
                self.values[value] = Some(view?);
            }
            return Ok(());
        }
        let mut outputs = SmallVec::<[_; 2]>::new();
        for &value in &step.outputs {
            if self.values[value].is_none() {
                self.values[value] =
                    Some(self.allocate(value, self.wants_channels_last(step, value, &inputs))?);
            }
            outputs.push(self.value(value).clone());
        }
        step.op.compute(&Call {
            inputs: &inputs,
            outputs: &outputs,
            training: self.plan.mode.training,
            random: self.options.random.for_node(step.position),
            epilogue: self.epilogue(step),
        })
    }

    fn epilogue(&self, step: &Step) -> Epilogue<'_> {
        let norm = step.norm.as_ref().map(|norm| {
            let [gamma, beta, mean, variance] = norm.operands.map(|value| self.value(value));
            ChannelNorm {
                gamma: (!norm.fix_gamma).then_some(gamma),
                beta,
                mean,
                variance,
                epsilon: norm.epsilon,
            }
        });
        let residual = step.residual.map(|value| self.value(value));
        Epilogue { bias: None, norm, residual, activation: step.activation }
    }

    fn wants_channels_last(&self, step: &Step, output: ValueId, inputs: &[Tensor]) -> bool {
        let rank = self.plan.values[output].shape.len();
        let is_channels_last = |input: &Tensor| {
            input.rank() == rank
                && input.layout().strides[1] == 1
                && input.shape()[1] > 1
                && !input.is_plain()
        };
        self.plan.free_strides
            && rank > 2
            && match step.op.output_order {
                OutputOrder::Plain => false,
                OutputOrder::LikeInputs => inputs.iter().any(is_channels_last),
                OutputOrder::ChannelsLast => true,
            }
    }

    fn allocate(&self, value: ValueId, channels_last: bool) -> Result<Tensor> {
        let signature = &self.plan.values[value];
        let mut shape = Shape::from_slice(&signature.shape);
        self.samples.into_iter().for_each(|samples| shape[0] = samples);
        let plain = Tensor::empty(&shape, signature.dtype, self.options.context)?;
        Ok(if channels_last { plain.with_layout(Layout::channels_last(&shape)) } else { plain })
    }
}
