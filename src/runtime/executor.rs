//! A graph bound to fixed arrays. Every forward pass writes the same output arrays, unless the
//! data decides their shapes.

use super::Array;
use super::autograd::{self, GradRequest, Origin, Tracked};
use super::graph_call::Callable;
use super::imperative::{Env, NodeState, into_targets};
use super::interpreter::{Extras, Interpreter, Monitor};
use crate::base::shape::show;
use crate::base::sync::Mutex;
use crate::base::{Context, DType, PartialShape, Result, Signature, bail, ensure, error};
use crate::graph::{Graph, InputKind, Node};
use crate::profiler::Category;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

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
    pub request: GradRequest,
}

impl From<Array> for BoundInput {
    fn from(value: Array) -> Self {
        Self { value, gradient: None, request: GradRequest::Null }
    }
}

/// What an executor has of its last forward pass.
#[derive(Clone, Default)]
enum LastPass {
    #[default]
    NotRecorded,
    /// Its outputs, with their history.
    Recorded(Vec<Tracked>),
    /// Its backward pass has run, and then a relative has needed the memory.
    GivenUp,
}

/// Executors that were bound to share memory. This holds the pass of the one that last went
/// backward. It is kept for a second backward pass only until any of them goes on.
type Family = Mutex<Weak<Mutex<LastPass>>>;

pub struct Executor {
    /// Shared with reshaped executors, which so reuse the plans of shapes seen before.
    callable: Arc<Callable>,
    context: Context,
    /// In the order of the graph's inputs.
    pub inputs: Vec<BoundInput>,
    /// Empty if the data decides their shapes.
    pub outputs: Vec<Array>,
    /// In that case, what the last pass gave.
    latest_outputs: Mutex<Vec<Array>>,
    /// The inputs, marked as variables where they have a gradient.
    tracked: Vec<Tracked>,
    states: Vec<NodeState>,
    monitor: Mutex<Option<Monitor>>,
    last_pass: Arc<Mutex<LastPass>>,
    family: Arc<Family>,
    unfinished_pass: Mutex<Option<Interpreter>>,
}

impl Executor {
    pub fn new(
        callable: Arc<Callable>,
        placement: &Placement,
        inputs: Vec<BoundInput>,
    ) -> Result<Self> {
        Self::reusing(callable, placement, inputs, &[])
    }

    /// Each output is a view of the one in `old_outputs`, if that is large enough.
    fn reusing(
        callable: Arc<Callable>,
        placement: &Placement,
        inputs: Vec<BoundInput>,
        old_outputs: &[Array],
    ) -> Result<Self> {
        crate::tensor::gpu::check_available(placement.default)?;
        let graph = callable.graph();
        let mut tracked = Vec::new();
        for (BoundInput { value, gradient, request }, input) in inputs.iter().zip(&graph.inputs) {
            let (name, shape) =
                (&input.node.name, gradient.as_ref().map_or(value.shape(), Array::shape));
            ensure!(
                shape == value.shape(),
                "the gradient of {name} has shape {}, not {}",
                show(shape),
                show(value.shape())
            );
            let origin = gradient.is_some().then(|| Origin::variable(gradient.clone(), *request));
            tracked.push(Tracked { array: value.clone(), origin });
        }
        let shapes = graph.infer_shapes(
            inputs.iter().map(|input| PartialShape::of(input.value.shape())).collect(),
        )?;
        let dtypes = graph.infer_types_or_float32(
            inputs.iter().map(|input| Some(input.value.dtype())).collect(),
        )?;
        let given: Vec<_> = inputs.iter().map(|input| Some(input.value.storage())).collect();
        let storage = graph.infer_storage(&given)?;
        let output = |(i, (&value, entry)): (usize, (&usize, &crate::graph::Entry))| {
            let unknown = || {
                error!(
                    "cannot infer the shape of {}: {}",
                    entry.node.output_name(entry.index),
                    shapes[value]
                )
            };
            let shape = shapes[value].to_shape().ok_or_else(unknown)?;
            let signature = Signature { shape, dtype: dtypes[value] };
            match old_outputs.get(i).and_then(|old| old.reshape(&signature.shape).ok()) {
                Some(view) => Ok(view),
                None => Array::zeros_of(storage[value], &signature, placement.of(&entry.node)),
            }
        };
        let is_fixed =
            callable.is_static() || graph.outputs.iter().all(|&value| shapes[value].is_known());
        let outputs = graph.outputs.iter().zip(&graph.symbol.outputs).filter(|_| is_fixed);
        let outputs = outputs.enumerate().map(output).collect::<Result<_>>()?;
        let states = graph.nodes.iter().map(|_| NodeState::default()).collect();
        let (context, (monitor, last_pass, family, unfinished_pass, latest_outputs)) =
            (placement.default, Default::default());
        Ok(Self {
            callable,
            context,
            inputs,
            outputs,
            latest_outputs,
            tracked,
            states,
            monitor,
            last_pass,
            family,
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
        let mut auxiliaries = auxiliaries.into_iter().map(BoundInput::from);
        let inputs = graph.inputs.iter().filter_map(|input| match input.kind {
            InputKind::Argument => arguments.next(),
            InputKind::Auxiliary => auxiliaries.next(),
        });
        let inputs = inputs.collect();
        Self::new(Arc::new(Callable::new(graph)), placement, inputs)
    }

    /// Has it take turns with `relative` for the memory of its activations.
    pub fn sharing_with(self, relative: Option<&Self>) -> Self {
        Self { family: relative.map_or(self.family, |relative| relative.family.clone()), ..self }
    }

    /// Frees the pass that went backward last in the family, unless it is this executor's.
    fn take_turn(&self, next: Weak<Mutex<LastPass>>) {
        let finished = std::mem::replace(&mut *self.family.lock(), next).upgrade();
        if let Some(other) = finished.filter(|other| !Arc::ptr_eq(other, &self.last_pass)) {
            let _freed = std::mem::replace(&mut *other.lock(), LastPass::GivenUp);
        }
    }

    pub fn graph(&self) -> &Graph {
        self.callable.graph()
    }

    pub fn optimized_symbol(&self) -> crate::graph::Symbol {
        self.callable.optimized_symbol()
    }

    pub fn input(&self, name: &str) -> Result<&BoundInput> {
        Ok(&self.inputs[self.graph().input_named(name)?])
    }

    /// Outputs whose shapes depend on the data are empty until a pass has run.
    pub fn current_outputs(&self) -> Result<Vec<Array>> {
        let latest = self.latest_outputs.lock();
        let empty = || Array::empty(&[0], DType::F32, self.context);
        let output = |i| self.outputs.get(i).or(latest.get(i)).cloned().map_or_else(empty, Ok);
        (0..self.graph().outputs.len()).map(output).collect()
    }

    pub fn set_monitor(&self, monitor: Option<Monitor>) {
        *self.monitor.lock() = monitor;
    }

    fn env(&self, training: bool, recording: bool) -> Env {
        let (context, in_executor) = (self.context, true);
        Env { training, recording, in_executor, context, ..Env::current(Category::Symbolic) }
    }

    fn has_gradients(&self) -> bool {
        self.tracked.iter().any(Tracked::needs_gradient)
    }

    fn run(&self, training: bool, recording: bool) -> Result<Vec<Tracked>> {
        let monitor = self.monitor.lock().clone();
        let extras = Extras {
            monitor: monitor.as_ref(),
            states: &self.states,
            shows_everything: true,
            ..Extras::default()
        };
        let env = self.env(training, recording);
        let outputs = self.callable.call(&self.tracked, &self.outputs, env, extras)?;
        if self.outputs.is_empty() {
            *self.latest_outputs.lock() =
                outputs.iter().map(|output| output.array.clone()).collect();
        }
        Ok(outputs)
    }

    /// An inference pass keeps nothing for a backward pass where it can simply be run again.
    pub fn forward(&self, training: bool) -> Result<()> {
        self.take_turn(Weak::new());
        *self.last_pass.lock() = LastPass::NotRecorded;
        let is_repeatable = || {
            self.graph().operators().all(|op| {
                op.is_static() && !op.is_random(false) && op.written_inputs().next().is_none()
            })
        };
        let recording = self.has_gradients() && (training || !is_repeatable());
        let outputs = self.run(training, recording)?;
        if recording {
            *self.last_pass.lock() = LastPass::Recorded(outputs);
        }
        Ok(())
    }

    /// With no `heads`, each is ones: a loss layer ignores its head anyway.
    pub fn backward(&self, mut heads: Vec<Option<Tracked>>, training: bool) -> Result<()> {
        // The original ignores extra heads, and programs pass them.
        heads.resize(self.graph().outputs.len(), None);
        if !self.has_gradients() {
            return Ok(());
        }
        let last_pass = self.last_pass.lock().clone();
        let outputs = match last_pass {
            LastPass::NotRecorded => self.run(false, true)?,
            LastPass::Recorded(outputs) => {
                self.take_turn(Arc::downgrade(&self.last_pass));
                outputs
            }
            LastPass::GivenUp => bail!(
                "an executor that shares memory with this one has run since its last backward pass: call forward again"
            ),
        };
        autograd::backward(
            &outputs,
            &heads,
            autograd::Options { retain_graph: true, env: self.env(training, false) },
        )
    }

    /// Runs an inference pass up to and including operator `step`. Returns how many are left.
    pub fn forward_through(&self, step: usize) -> Result<usize> {
        let resumed = self.unfinished_pass.lock().take().filter(|pass| pass.steps_done() <= step);
        let fresh = || Interpreter::new(self.graph(), &self.tracked, self.env(false, false));
        let (mut pass, monitor) = (resumed.map_or_else(fresh, Ok)?, self.monitor.lock().clone());
        pass.run_until(
            self.graph(),
            step + 1,
            Extras {
                monitor: monitor.as_ref(),
                states: &self.states,
                shows_everything: true,
                ..Extras::default()
            },
        )?;
        let left = pass.steps_left();
        if left == 0 {
            into_targets(
                pass.outputs(self.graph())?,
                &self.outputs.iter().map(Some).collect::<Vec<_>>(),
            )?;
        } else {
            *self.unfinished_pass.lock() = Some(pass);
        }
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
        let signatures = self.graph().infer_inputs(shapes, dtypes)?;
        let rebind = |(i, (old, named)): (usize, (&BoundInput, bool))| {
            let (name, shape) = (&self.graph().inputs[i].node.name, &signatures[i].shape[..]);
            let may_change = named || others_may_change || shape == old.value.shape();
            ensure!(
                may_change,
                "the shape of {name} would change to {}: set partial_shaping if that is intended",
                show(shape)
            );
            let grows = shape.iter().product::<usize>() > old.value.shape().iter().product();
            ensure!(
                may_grow || !grows,
                "{name} would grow to shape {}: set allow_up_sizing to allocate anew",
                show(shape)
            );
            let resize = |old: &Array| match () {
                _ if shape == old.shape() => Ok(old.clone()),
                _ if !grows && !old.is_sparse() => old.reshape(shape),
                _ => Array::zeros_of(
                    old.storage(),
                    &Signature::new(shape, old.dtype()),
                    old.context(),
                ),
            };
            Ok(BoundInput {
                value: resize(&old.value)?,
                gradient: old.gradient.as_ref().map(resize).transpose()?,
                request: old.request,
            })
        };
        let inputs = self.inputs.iter().zip(named).enumerate().map(rebind);
        Self::reusing(
            self.callable.clone(),
            placement,
            inputs.collect::<Result<_>>()?,
            &self.outputs,
        )
        .map(|reshaped| reshaped.sharing_with(Some(self)))
    }

    /// `Module.bind` parses the last two lines.
    pub fn describe(&self) -> String {
        let trains = self.has_gradients();
        let plan = self.callable.plan(&self.tracked, self.env(trains, trains)).ok().flatten();
        let (graph, megabytes) =
            (self.graph().describe(), plan.map_or(0, |plan| plan.peak_bytes() >> 20));
        format!("{graph}Total {megabytes} MB allocated\nTotal 0 TempSpace resource requested\n")
    }
}
