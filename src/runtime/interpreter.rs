//! Runs a graph that one plan cannot hold, as calls of its segments and of the nodes between them.
//! With a monitor or a sparse input, each node is a call. The tape gives the gradients.

use super::Array;
use super::autograd::{Pull, Pullback, Source, Tracked, record};
use super::graph_call::Callable;
use super::imperative::{self, Application, Env, NodeState};
use crate::base::{DType, PartialShape, Result, ensure};
use crate::compiler::segments::{Segment, Stage};
use crate::graph::{Graph, IndexedNode, Node, ValueId};
use std::cell::RefCell;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Instant;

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

/// What a run may be given besides its inputs.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    pub monitor: Option<&'a Monitor>,
    /// One for each node, or none.
    pub states: &'a [NodeState],
    /// Show the monitor hidden outputs too, and later the gradient of each node's inputs.
    pub shows_everything: bool,
    /// Gets a description of what runs, with times. Each part is then waited for.
    pub listing: Option<&'a RefCell<String>>,
    /// The caller has allowed memory to be kept between calls.
    pub keeps_memory: bool,
}

/// Passes the gradients of a node's inputs on, and shows them.
struct GradientTap {
    monitor: Monitor,
    node: Arc<Node>,
}

impl Pullback for GradientTap {
    fn pull(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        let op = self.node.op.as_ref().expect("only operators are run");
        for (i, name) in op.input_names().iter().enumerate().filter(|(i, _)| !op.mutates(*i)) {
            let (name, array) =
                (self.node.qualify(&format!("backward_{name}")), &request.head_or_zeros(i)?.array);
            (self.monitor.callback)(Sighting { name, op_name: op.name, is_variable: false, array });
        }
        Ok(request.pass_heads_on())
    }
}

/// A graph in the middle of its run.
pub struct Interpreter {
    env: Env,
    values: Vec<Option<Tracked>>,
    uses_left: Vec<usize>,
    /// For each value, or empty if every operator has an input to go by.
    hints: Vec<(PartialShape, Option<DType>)>,
    /// The positions of the operators still to run, the next one last.
    remaining: Vec<usize>,
    operator_count: usize,
}

impl Interpreter {
    pub fn new(graph: &Graph, inputs: &[Tracked], env: Env) -> Result<Self> {
        let (count, expected) = (inputs.len(), graph.inputs.len());
        ensure!(count == expected, "the graph has {expected} inputs, but got {count}");
        let (mut values, mut uses_left) =
            (vec![None; graph.value_count], vec![0; graph.value_count]);
        graph
            .inputs
            .iter()
            .zip(inputs)
            .for_each(|(input, given)| values[input.value] = Some(given.clone()));
        graph
            .nodes
            .iter()
            .flat_map(|indexed| &indexed.inputs)
            .chain(&graph.outputs)
            .for_each(|&value| uses_left[value] += 1);
        let remaining: Vec<_> =
            (0..graph.nodes.len()).rev().filter(|&at| graph.nodes[at].node.op.is_some()).collect();
        let mut hints = Vec::new();
        if remaining.iter().any(|&at| graph.nodes[at].inputs.is_empty()) {
            let shapes = graph.infer_shapes(
                inputs.iter().map(|input| PartialShape::of(input.array.shape())).collect(),
            )?;
            let dtypes = graph
                .infer_types(inputs.iter().map(|input| Some(input.array.dtype())).collect())?;
            hints = shapes.into_iter().zip(dtypes).collect();
        }
        Ok(Self { env, values, uses_left, hints, operator_count: remaining.len(), remaining })
    }

    pub fn steps_done(&self) -> usize {
        self.operator_count - self.remaining.len()
    }

    pub fn steps_left(&self) -> usize {
        self.remaining.len()
    }

    /// Runs until so many operators are done, or all.
    pub fn run_until(&mut self, graph: &Graph, steps: usize, extras: Extras) -> Result<()> {
        while self.steps_done() < steps
            && let Some(position) = self.remaining.pop()
        {
            self.run_node(graph, position, extras)?;
        }
        Ok(())
    }

    /// The stages of a graph, in their order, are an alternative to `run_until`.
    pub fn run_stage(
        &mut self,
        graph: &Graph,
        stage: &Stage<Callable>,
        extras: Extras,
    ) -> Result<()> {
        let Segment { graph: segment, inputs, outputs, nodes } = match stage {
            Stage::Node(position) => return self.run_node(graph, *position, extras),
            Stage::Segment(segment) => segment,
        };
        let inputs: Vec<_> = inputs.iter().map(|&value| self.value(value).clone()).collect();
        let results = segment.call(
            &inputs,
            &[],
            self.env,
            Extras { listing: extras.listing, ..Extras::default() },
        )?;
        outputs.iter().zip(results).for_each(|(&value, result)| self.values[value] = Some(result));
        nodes.iter().for_each(|&position| self.note_reads(&graph.nodes[position].inputs));
        Ok(())
    }

    fn run_node(&mut self, graph: &Graph, position: usize, extras: Extras) -> Result<()> {
        let indexed = &graph.nodes[position];
        let mut step =
            || self.step(indexed, position, extras).map_err(|error| indexed.node.blame(error));
        let (Some(listing), Some(op)) = (extras.listing, &indexed.node.op) else { return step() };
        let start = super::wait_all().map(|()| Instant::now())?;
        step().and_then(|()| super::wait_all())?;
        let (time, name) = (start.elapsed().as_secs_f64() * 1e3, &indexed.node.name);
        let _ = writeln!(listing.borrow_mut(), "{time:7.3} ms  call[{}]  # {name}", op.name);
        Ok(())
    }

    /// Gives up the values that nothing later reads.
    fn note_reads(&mut self, values: &[ValueId]) {
        for &value in values {
            self.uses_left[value] -= 1;
            if self.uses_left[value] == 0 {
                self.values[value] = None;
            }
        }
    }

    /// The outputs of a finished run. None of them shares memory with an input or with another.
    pub fn outputs(&self, graph: &Graph) -> Result<Vec<Tracked>> {
        let mut taken: std::collections::HashSet<_> =
            graph.inputs.iter().map(|input| input.value).collect();
        let output = |&value: &usize| match taken.insert(value) {
            true => Ok(self.value(value).clone()),
            false => imperative::call("_copy", std::slice::from_ref(self.value(value)), self.env),
        };
        graph.outputs.iter().map(output).collect()
    }

    fn value(&self, value: usize) -> &Tracked {
        self.values[value].as_ref().expect("a value is made before it is used")
    }

    fn step(
        &mut self,
        indexed: &IndexedNode,
        position: usize,
        Extras { monitor, shows_everything, states, .. }: Extras,
    ) -> Result<()> {
        let node = &indexed.node;
        let op = node.op.as_ref().expect("only operators are run");
        let show = |name: &dyn Fn() -> String, is_variable, value: &Tracked| {
            if let Some(monitor) = monitor {
                (monitor.callback)(Sighting {
                    name: name(),
                    op_name: op.name,
                    is_variable,
                    array: &value.array,
                });
            }
        };
        let mut inputs: Vec<_> =
            indexed.inputs.iter().map(|&value| self.value(value).clone()).collect();
        if monitor.is_some_and(|monitor| monitor.sees_inputs) {
            for ((entry, name), input) in node.inputs.iter().zip(op.input_names()).zip(&inputs) {
                if entry.node.op.is_none() {
                    show(&|| entry.node.name.clone(), true, input);
                }
                let name = if op.def.names_its_inputs { &name } else { "input0" };
                show(&|| node.qualify(name), false, input);
            }
        }
        if let Some(monitor) = monitor.filter(|_| shows_everything && self.env.recording) {
            let arrays = inputs.iter().map(|input| input.array.clone());
            let tap = GradientTap { monitor: monitor.clone(), node: node.clone() };
            inputs = record(&inputs, arrays, Source::Opaque, |_, _| Box::new(tap));
        }
        let uses_hidden = indexed
            .outputs
            .clone()
            .skip(op.visible_output_count)
            .any(|value| self.uses_left[value] > 0);
        let application = Application {
            op,
            inputs: &inputs,
            targets: &[],
            hints: self.hints.get(indexed.outputs.clone()).unwrap_or_default(),
            all_outputs: uses_hidden || monitor.is_some() && shows_everything,
            source: &|| Source::Operator(op.def, node.attributes.lock().clone()),
            state: states.get(position),
            env: Env { repeats: self.env.repeats.map(|all| all.for_node(position)), ..self.env },
        };
        for (index, (value, output)) in indexed.outputs.clone().zip(application.run()?).enumerate()
        {
            show(&|| node.output_name(index), false, &output);
            self.values[value] = (self.uses_left[value] > 0).then_some(output);
        }
        self.note_reads(&indexed.inputs);
        Ok(())
    }
}
