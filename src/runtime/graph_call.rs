//! Calls a graph on arrays: as one engine task where a plan can hold it, and else node by node.
//! CachedOps, executors, predictors and subgraphs all go through here.

use super::Array;
use super::autograd::{Pull, Pullback, Saved, Source, Tracked, preserve_before_writing, record};
use super::imperative::{Env, into_targets};
use super::interpreter::{Extras, Interpreter};
use crate::base::sync::Mutex;
use crate::base::{Result, ensure, error};
use crate::engine::{self, Access, Demand, Var, Work};
use crate::graph::plan::{Compiler, Mode, Plan};
use crate::graph::{Frame, Graph, RunOptions, Symbol, ValueId};
use crate::ops::random_stream::RandomStream;
use crate::tensor::Tensor;
use std::collections::HashSet;
use std::sync::Arc;

pub struct Callable {
    compiler: Compiler,
    /// The graph as it was given, if the compiler has it with its subgraphs inlined.
    outer: Option<Graph>,
    is_static: bool,
    has_sparse_gradient: bool,
}

fn tensors<'a>(arrays: impl IntoIterator<Item = &'a Array>) -> Vec<Tensor> {
    arrays.into_iter().map(|array| array.tensor().clone()).collect()
}

impl Callable {
    pub fn new(graph: Graph) -> Self {
        let (compiled, outer) = match graph.inlined() {
            Some(inlined) => (inlined, Some(graph)),
            None => (graph, None),
        };
        let is_static = compiled.operators().all(|op| op.is_static() && !op.makes_sparse());
        let has_sparse_gradient = compiled.operators().any(|op| op.has_sparse_gradient());
        Self { compiler: Compiler::new(compiled), outer, is_static, has_sparse_gradient }
    }

    pub fn graph(&self) -> &Graph {
        self.outer.as_ref().unwrap_or(&self.compiler.graph)
    }

    /// The graph as it runs, though still without the fused steps of a plan.
    pub fn optimized_symbol(&self) -> Symbol {
        self.compiler.graph.merged(&self.compiler.first_equal)
    }

    /// The plan that a call on these inputs runs, unless it goes node by node.
    pub fn plan(&self, inputs: &[Tracked], env: Env) -> Result<Option<Arc<Plan>>> {
        let arrays = || inputs.iter().map(|input| &input.array);
        if !self.is_static
            || arrays()
                .any(|array| array.is_sparse() || !array.context().shares_memory_with(env.context))
            || env.recording && self.has_sparse_gradient
        {
            return Ok(None);
        }
        let wanted = inputs.iter().filter(|_| env.recording).map(Tracked::needs_gradient).collect();
        let mode =
            Mode { training: env.training, moves_statistics: env.moves_statistics(), wanted };
        self.compiler.plan(&tensors(arrays()), mode).map(Some)
    }

    /// Whether every shape follows from those of the inputs.
    pub fn is_static(&self) -> bool {
        self.is_static
    }

    /// `outputs` are arrays that nothing else overlaps, or there are none and they are made.
    pub fn call(
        &self,
        inputs: &[Tracked],
        outputs: &[Array],
        env: Env,
        extras: Extras,
    ) -> Result<Vec<Tracked>> {
        let may_plan = extras.monitor.is_none() && !outputs.iter().any(Array::is_sparse);
        let Some(plan) = may_plan.then(|| self.plan(inputs, env)).transpose()?.flatten() else {
            return self.interpret(inputs, outputs, env, extras);
        };
        let arrays = || inputs.iter().map(|input| &input.array);
        let outputs = match outputs {
            [] => plan
                .output_signatures()
                .map(|output| Array::like(output, env.context))
                .collect::<Result<_>>()?,
            given => given.to_vec(),
        };
        let fits = plan
            .output_signatures()
            .zip(&outputs)
            .all(|(expected, output)| *expected == output.signature());
        ensure!(fits, "the outputs have other shapes than at bind: has NumPy-shape mode changed?");
        let saved = plan.backward.is_some().then(SavedFrame::default);
        let written = plan.written_inputs.iter().map(|&i| &inputs[i].array).chain(&outputs);
        written.clone().try_for_each(preserve_before_writing)?;
        let access = Access::new(
            arrays().map(Array::var),
            written.map(Array::var).chain(saved.iter().map(|saved| &saved.var)),
        );
        let random =
            if plan.is_random { RandomStream::next(env.context) } else { RandomStream::default() };
        let task = ForwardTask {
            plan: plan.clone(),
            inputs: tensors(arrays()),
            outputs: tensors(&outputs),
            options: RunOptions { context: env.context, random, profiled: env.profiled },
            saved: saved.clone(),
        };
        let bytes = task.inputs.iter().chain(&task.outputs).map(Tensor::byte_len).sum();
        engine::push(access, Demand { cost: plan.cost, bytes }, task)?;
        if !env.recording {
            return Ok(outputs.into_iter().map(Tracked::from).collect());
        }
        Ok(record(inputs, outputs, Source::Graph(self.graph().symbol.clone()), |_, outputs| {
            let states = [&plan.written_inputs, &plan.updated_inputs];
            let is_state = |i| states.iter().any(|list| list.binary_search(&i).is_ok());
            let inputs = inputs.iter().enumerate().map(|(i, x)| Saved::input(x, is_state(i), env));
            let shared = inputs.chain(outputs.iter().map(|x| Saved::output(x, env))).collect();
            Box::new(PlanPullback { plan, saved: saved.unwrap_or_default(), shared })
        }))
    }

    /// Like `call`, but always node by node, so that the gradients can be differentiated again.
    pub fn interpret(
        &self,
        inputs: &[Tracked],
        outputs: &[Array],
        env: Env,
        extras: Extras,
    ) -> Result<Vec<Tracked>> {
        let mut run = Interpreter::new(self.graph(), inputs, env)?;
        run.run_until(self.graph(), usize::MAX, extras)?;
        into_targets(run.outputs(self.graph())?, &outputs.iter().map(Some).collect::<Vec<_>>())
    }
}

/// Carries a frame from the forward task to the backward task, which the variable orders.
#[derive(Clone, Default)]
struct SavedFrame {
    frame: Arc<Mutex<Option<Frame>>>,
    var: Var,
}

struct ForwardTask {
    plan: Arc<Plan>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    options: RunOptions,
    saved: Option<SavedFrame>,
}

impl Work for ForwardTask {
    fn run(&mut self) -> Result<()> {
        let frame = self.plan.run(&self.inputs, &self.outputs, self.options)?;
        if let Some(saved) = &self.saved {
            *saved.frame.lock() = Some(frame);
        }
        Ok(())
    }

    fn abandon(&mut self) {
        self.outputs.iter().for_each(Tensor::clear_after_failure);
    }
}

struct PlanPullback {
    plan: Arc<Plan>,
    saved: SavedFrame,
    /// The inputs and outputs, whose memory the frame may share.
    shared: Vec<Saved>,
}

impl Pullback for PlanPullback {
    fn reads_head(&self, output: usize) -> bool {
        let Some(Ok(pass)) = &self.plan.backward else { return true };
        let reads = pass.steps.iter().flat_map(|step| &step.inputs);
        reads.chain(pass.gradients.iter().flatten()).any(|&value| value == pass.heads[output])
    }

    fn acts_alone(&self, _wanted: &[bool]) -> bool {
        self.plan.backward.iter().flatten().any(|pass| pass.acts_alone)
    }

    fn pull(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        ensure!(
            !request.env.recording,
            "a hybridized block has no higher-order gradient: leave it unhybridized, or raise inline_limit"
        );
        let plan = &self.plan;
        let pass = plan
            .backward
            .as_ref()
            .expect("a gradient was wanted")
            .as_ref()
            .map_err(Clone::clone)?;
        let heads = request.head_arrays()?;
        let shared: Vec<_> = self.shared.iter().map(Saved::value).collect();
        let reads = || shared.iter().chain(&heads).map(Array::var);
        let mut in_use: HashSet<_> = reads().map(Var::identity).collect();
        let (mut gradients, mut targets) = (Vec::new(), Vec::new());
        for ((value, &wanted), destination) in
            pass.gradients.iter().zip(request.wanted).zip(request.destinations)
        {
            let Some(value) = value.filter(|_| wanted) else {
                gradients.push(None);
                continue;
            };
            let signature = &plan.values[value];
            let direct = destination.filter(|array| {
                array.signature() == *signature && in_use.insert(array.var().identity())
            });
            let array = direct.map_or_else(
                || Array::like(signature, request.env.context),
                |array| preserve_before_writing(array).map(|()| array.clone()),
            )?;
            targets.push((value, array.tensor().clone()));
            gradients.push(Some(Tracked::from(array)));
        }
        let written = gradients.iter().flatten().map(|gradient| gradient.array.var());
        let unreleased = written.clone().cloned().map(Some).collect();
        let states = plan.updated_inputs.iter().map(|&input| shared[input].var());
        let access = Access::new(reads(), written.chain(states).chain([&self.saved.var]));
        let bytes = targets.iter().map(|(_, target)| target.byte_len()).sum();
        let options = RunOptions {
            context: request.env.context,
            random: RandomStream::default(),
            profiled: request.env.profiled,
        };
        let with_copy =
            |saved: &Saved| Some([saved.array(), saved.copy()?].map(|x| x.tensor().clone()));
        let task = BackwardTask {
            overwritten: self.shared.iter().filter_map(with_copy).collect(),
            plan: plan.clone(),
            saved: self.saved.clone(),
            retains: request.retains,
            heads: tensors(&heads),
            targets,
            unreleased,
            options,
        };
        engine::push(access, Demand { cost: plan.cost, bytes }, task)?;
        Ok(gradients)
    }
}

struct BackwardTask {
    plan: Arc<Plan>,
    saved: SavedFrame,
    /// Each input or output that was written after the forward pass, and its copy from before.
    overwritten: Vec<[Tensor; 2]>,
    retains: bool,
    heads: Vec<Tensor>,
    targets: Vec<(ValueId, Tensor)>,
    /// The variable of each target. It is given up when the target is final, so that a kvstore can
    /// send that gradient while the pass goes on.
    unreleased: Vec<Option<Var>>,
    options: RunOptions,
}

impl Work for BackwardTask {
    fn run(&mut self) -> Result<()> {
        let frame = if self.retains {
            self.saved.frame.lock().clone()
        } else {
            self.saved.frame.lock().take()
        };
        let mut frame = frame.ok_or_else(|| {
            error!("the graph has no forward pass to go back through: it failed, or was freed")
        })?;
        self.overwritten.iter().for_each(|[source, copy]| frame.redirect(source, copy));
        let Some(Ok(pass)) = &self.plan.backward else { unreachable!("checked before the push") };
        let mut release =
            |i: usize| self.unreleased[i].take().iter().for_each(engine::release_early);
        self.plan.run_backward(pass, frame, &self.heads, &self.targets, self.options, &mut release)
    }

    fn abandon(&mut self) {
        let held = self.targets.iter().zip(&self.unreleased).filter(|(_, var)| var.is_some());
        held.for_each(|((_, target), _)| target.clear_after_failure());
    }
}
