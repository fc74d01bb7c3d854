//! A graph bound to fixed arrays. Every forward pass writes the same output arrays.

use super::Array;
use super::graph_call::{self, Binding, Monitor, Stepper};
use crate::base::shape::show;
use crate::base::sync::Mutex;
use crate::base::{Context, PartialShape, Result, ensure};
use crate::graph::plan::{Compiler, Mode, Plan};
use crate::graph::{Graph, InputKind, Node};
use std::collections::HashMap;
use std::sync::Arc;

/// Which device each part of a graph belongs to.
#[derive(Clone)]
pub struct Placement {
    pub default: Context,
    /// By the `ctx_group` annotation.
    pub groups: HashMap<String, Context>,
}

impl Placement {
    pub fn of(&self, node: &Node) -> Context {
        node.attribute("__ctx_group__")
            .and_then(|group| self.groups.get(&group).copied())
            .unwrap_or(self.default)
    }
}

/// The arrays of one of a graph's inputs.
#[derive(Clone)]
pub struct BoundInput {
    pub value: Array,
    pub gradient: Option<Array>,
}

pub struct Executor {
    /// Shared with reshaped executors, which so reuse the plans of shapes seen before.
    compiler: Arc<Compiler>,
    context: Context,
    /// In the order of the graph's inputs.
    pub inputs: Vec<BoundInput>,
    pub outputs: Vec<Array>,
    /// For inference and for training. They are made at bind, under that moment's NumPy-shape mode.
    plans: [Arc<Plan>; 2],
    monitor: Mutex<Option<Monitor>>,
    unfinished_pass: Mutex<Option<Stepper>>,
}

impl Executor {
    pub fn new(
        compiler: Arc<Compiler>,
        placement: &Placement,
        inputs: Vec<BoundInput>,
    ) -> Result<Self> {
        placement.default.check_available()?;
        for (bound, input) in inputs.iter().zip(&compiler.graph.inputs) {
            if let Some(gradient) = &bound.gradient {
                let (name, shape, expected) =
                    (&input.node.name, gradient.shape(), bound.value.shape());
                ensure!(
                    shape == expected,
                    "the gradient of {name} has shape {}, not {}",
                    show(shape),
                    show(expected)
                );
            }
        }
        let tensors = graph_call::tensors(inputs.iter().map(|input| &input.value));
        let plan = |training| compiler.plan(&tensors, Mode { training, observed: false });
        let plans = [plan(false)?, plan(true)?];
        let outputs = plans[0].output_signatures().zip(&compiler.graph.symbol.outputs);
        let outputs = outputs.map(|(output, entry)| {
            Array::zeros(&output.shape, output.dtype, placement.of(&entry.node))
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let (monitor, unfinished_pass) = Default::default();
        Ok(Self {
            compiler,
            context: placement.default,
            inputs,
            outputs,
            plans,
            monitor,
            unfinished_pass,
        })
    }

    /// Binds the caller's arrays, which come as two lists.
    pub fn bind(
        graph: Graph,
        placement: &Placement,
        arguments: Vec<BoundInput>,
        auxiliaries: Vec<Array>,
    ) -> Result<Self> {
        for (kind, name, count) in [
            (InputKind::Argument, "arguments", arguments.len()),
            (InputKind::Auxiliary, "auxiliary states", auxiliaries.len()),
        ] {
            let expected = graph.inputs_of_kind(kind).count();
            ensure!(count == expected, "the symbol has {expected} {name}, but got {count}");
        }
        let mut arguments = arguments.into_iter();
        let mut auxiliaries =
            auxiliaries.into_iter().map(|value| BoundInput { value, gradient: None });
        let inputs = graph.inputs.iter().filter_map(|input| match input.kind {
            InputKind::Argument => arguments.next(),
            InputKind::Auxiliary => auxiliaries.next(),
        });
        let inputs = inputs.collect();
        Self::new(Arc::new(Compiler::new(graph)), placement, inputs)
    }

    pub fn graph(&self) -> &Graph {
        &self.compiler.graph
    }

    pub fn input(&self, name: &str) -> Result<&BoundInput> {
        let position = self.graph().inputs.iter().position(|input| input.node.name == name);
        position
            .map(|position| &self.inputs[position])
            .ok_or_else(|| self.graph().no_such_input(name))
    }

    pub fn set_monitor(&self, monitor: Option<Monitor>) {
        *self.monitor.lock() = monitor;
    }

    fn with_binding<T>(&self, body: impl FnOnce(&Binding) -> Result<T>) -> Result<T> {
        let inputs: Vec<_> = self.inputs.iter().map(|input| &input.value).collect();
        body(&Binding { inputs: &inputs, outputs: &self.outputs, context: self.context })
    }

    fn observed_plan(&self, training: bool) -> Result<Arc<Plan>> {
        let tensors = graph_call::tensors(self.inputs.iter().map(|input| &input.value));
        self.compiler.plan(&tensors, Mode { training, observed: true })
    }

    pub fn forward(&self, training: bool) -> Result<()> {
        let monitor = self.monitor.lock().clone();
        let plan = if monitor.is_some() {
            self.observed_plan(training)?
        } else {
            self.plans[usize::from(training)].clone()
        };
        self.with_binding(|binding| graph_call::run(plan, binding, monitor.as_ref()))
    }

    /// Runs an inference pass up to and including operator `step`. Returns how many are left.
    pub fn forward_through(&self, step: usize) -> Result<usize> {
        let resumed = self.unfinished_pass.lock().take().filter(|pass| pass.steps_done() <= step);
        let fresh =
            || self.with_binding(|binding| Ok(Stepper::new(self.observed_plan(false)?, binding)));
        let (mut pass, monitor) = (resumed.map_or_else(fresh, Ok)?, self.monitor.lock().clone());
        pass.run_until(step + 1, monitor.as_ref())?;
        let left = pass.steps_left();
        *self.unfinished_pass.lock() = (left > 0).then_some(pass);
        Ok(left)
    }

    /// A new executor for other input shapes. It shares every array that is large enough.
    pub fn reshape(
        &self,
        placement: &Placement,
        shapes: Vec<PartialShape>,
        others_may_change: bool,
        may_grow: bool,
    ) -> Result<Self> {
        let named: Vec<_> = shapes.iter().map(|shape| shape.rank().is_some()).collect();
        let dtypes = self.inputs.iter().map(|input| Some(input.value.dtype())).collect();
        let values = self.graph().infer_signatures(shapes, dtypes)?;
        let rebind = |((old, input), named): ((&BoundInput, &crate::graph::Input), bool)| {
            let (name, shape) = (&input.node.name, &values[input.value].shape[..]);
            let may_change = named || others_may_change || shape == old.value.shape();
            ensure!(
                may_change,
                "the shape of {name} would change to {}: set partial_shaping if that is intended",
                show(shape)
            );
            let grows = shape.iter().product::<usize>() > old.value.tensor().len();
            ensure!(
                may_grow || !grows,
                "{name} would grow to shape {}: set allow_up_sizing to allocate anew",
                show(shape)
            );
            let resize = |old: &Array| {
                if grows {
                    Array::zeros(shape, old.dtype(), old.context())
                } else {
                    old.reshape(shape)
                }
            };
            Ok(BoundInput {
                value: resize(&old.value)?,
                gradient: old.gradient.as_ref().map(resize).transpose()?,
            })
        };
        let inputs = self.inputs.iter().zip(&self.graph().inputs).zip(named).map(rebind);
        Self::new(self.compiler.clone(), placement, inputs.collect::<Result<_>>()?)
    }

    /// `Module.bind` parses the last two lines.
    pub fn describe(&self) -> String {
        let plan = &self.plans[0];
        let bytes = |value: &usize| {
            plan.values[*value].shape.iter().product::<usize>() * plan.values[*value].dtype.size()
        };
        let made = |value: &&usize| !plan.inputs.contains(value);
        let (mut live, mut peak) = (0usize, 0);
        for step in &plan.steps {
            live = step.outputs.iter().map(bytes).fold(live, usize::saturating_add);
            peak = peak.max(live);
            live = step.last_uses.iter().filter(made).map(bytes).fold(live, usize::saturating_sub);
        }
        format!(
            "{}Total {} MB allocated\nTotal 0 TempSpace resource requested\n",
            self.graph().describe(),
            peak >> 20
        )
    }
}
