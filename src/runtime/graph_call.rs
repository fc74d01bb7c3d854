//! Hands a plan to the engine: as one task, or step by step when a monitor is watching.

use super::{Array, imperative};
use crate::base::{Context, Result};
use crate::engine::{self, Access, Demand, Work};
use crate::graph::RunOptions;
use crate::graph::plan::{Plan, Step};
use crate::ops::random_stream::RandomStream;
use crate::profiler::{self, Category};
use crate::tensor::Tensor;
use std::sync::Arc;

/// The arrays of one run of a graph.
pub struct Binding<'a> {
    pub inputs: &'a [&'a Array],
    pub outputs: &'a [Array],
    pub context: Context,
}

impl Binding<'_> {
    fn options(&self, plan: &Plan) -> RunOptions {
        RunOptions {
            context: self.context,
            random: if plan.is_random {
                RandomStream::next(self.context)
            } else {
                RandomStream::default()
            },
            profiled: profiler::is_recording(Category::Symbolic),
        }
    }
}

pub fn tensors<'a>(arrays: impl IntoIterator<Item = &'a Array>) -> Vec<Tensor> {
    arrays.into_iter().map(|array| array.tensor().clone()).collect()
}

struct PlanTask {
    plan: Arc<Plan>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    options: RunOptions,
}

impl Work for PlanTask {
    fn run(&mut self) -> Result<()> {
        self.plan.run(&self.inputs, &self.outputs, self.options)
    }

    fn abandon(&mut self) {
        self.outputs.iter().for_each(|output| output.with_bytes_mut(|bytes| bytes.fill(0)));
    }
}

/// No output may overlap an input.
pub fn push(plan: Arc<Plan>, binding: &Binding) -> Result<()> {
    let written = plan.written_inputs.iter().map(|&i| binding.inputs[i]).chain(binding.outputs);
    let access =
        Access::new(binding.inputs.iter().map(|input| input.var()), written.map(Array::var));
    let (inputs, outputs) = (tensors(binding.inputs.iter().copied()), tensors(binding.outputs));
    let demand = Demand {
        cost: plan.cost,
        bytes: inputs.iter().chain(&outputs).map(Tensor::byte_len).sum(),
    };
    engine::push(
        access,
        demand,
        PlanTask { options: binding.options(&plan), plan, inputs, outputs },
    )
}

/// A value that a monitor is shown.
pub struct Sighting<'a> {
    pub name: String,
    pub op_name: &'static str,
    /// A variable, under its own name.
    pub is_variable: bool,
    pub array: &'a Array,
}

/// Foreign code that is shown each node's outputs, on the caller's thread, with no lock held.
#[derive(Clone)]
pub struct Monitor {
    pub callback: Arc<dyn Fn(Sighting) + Send + Sync>,
    pub sees_inputs: bool,
}

/// An observed plan in the middle of its run. Every value is an array of its own.
pub struct Stepper {
    plan: Arc<Plan>,
    options: RunOptions,
    values: Vec<Option<Array>>,
    outputs: Vec<Array>,
    steps_done: usize,
}

impl Stepper {
    pub fn new(plan: Arc<Plan>, binding: &Binding) -> Self {
        let mut values = vec![None; plan.values.len()];
        plan.inputs
            .iter()
            .zip(binding.inputs)
            .for_each(|(&value, &array)| values[value] = Some(array.clone()));
        Self {
            options: binding.options(&plan),
            plan,
            values,
            outputs: binding.outputs.to_vec(),
            steps_done: 0,
        }
    }

    pub fn steps_done(&self) -> usize {
        self.steps_done
    }

    pub fn steps_left(&self) -> usize {
        self.plan.steps.len() - self.steps_done
    }

    /// Queues the steps before `end`, and the copies into the outputs if those are all of them.
    pub fn run_until(&mut self, end: usize, monitor: Option<&Monitor>) -> Result<()> {
        let plan = self.plan.clone();
        for step in plan.steps.iter().take(end).skip(self.steps_done) {
            self.step(step, monitor).map_err(|error| step.node.blame(error))?;
            self.steps_done += 1;
        }
        let results = plan.outputs.iter().zip(&self.outputs).filter(|_| self.steps_left() == 0);
        results
            .into_iter()
            .try_for_each(|(&value, output)| imperative::copy(self.value(value), output))
    }

    fn value(&self, value: usize) -> &Array {
        self.values[value].as_ref().expect("a value is made before it is used")
    }

    fn step(&mut self, step: &Step, monitor: Option<&Monitor>) -> Result<()> {
        let show = |name, is_variable, array: &Array| {
            monitor.inspect(|monitor| {
                (monitor.callback)(Sighting { name, op_name: step.op.def.name, is_variable, array })
            });
        };
        let inputs: Vec<_> = step.inputs.iter().map(|&value| self.value(value)).collect();
        if monitor.is_some_and(|monitor| monitor.sees_inputs) {
            for ((entry, name), array) in
                step.node.inputs.iter().zip(step.op.input_names()).zip(&inputs)
            {
                if entry.node.op.is_none() {
                    show(entry.node.name.clone(), true, array);
                }
                show(step.node.qualify(&name), false, array);
            }
        }
        let signatures = step.outputs.iter().map(|&value| &self.plan.values[value]);
        let outputs =
            signatures.map(|value| Array::empty(&value.shape, value.dtype, self.options.context));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let mode = imperative::Mode {
            training: self.plan.mode.training,
            random: self.options.random.for_node(step.position),
            profiled: self.options.profiled,
        };
        imperative::push(step.op.clone(), &inputs, &outputs, |_| true, mode)?;
        for (index, (&value, output)) in step.outputs.iter().zip(outputs).enumerate() {
            show(step.node.output_name(index), false, &output);
            self.values[value] = Some(output);
        }
        step.last_uses.iter().for_each(|&value| self.values[value] = None);
        Ok(())
    }
}

/// Queues a whole run. The plan must be an observed one if there is a monitor.
pub fn run(plan: Arc<Plan>, binding: &Binding, monitor: Option<&Monitor>) -> Result<()> {
    match monitor {
        Some(_) => Stepper::new(plan, binding).run_until(usize::MAX, monitor),
        None => push(plan, binding),
    }
}
