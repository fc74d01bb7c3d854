//! Calls a graph on arrays: as one engine task where a plan can hold it, and else stage by stage.
//! CachedOps, executors, predictors and subgraphs all go through here.

use super::Array;
use super::autograd::{Saved, Source, Tracked, preserve_before_writing, record};
use super::imperative::{Env, into_targets};
use super::interpreter::{Extras, Interpreter};
use super::plan_tasks::{ForwardTask, PlanPullback, SavedFrame, tensors};
use crate::base::{Result, ensure};
use crate::compiler::segments::{self, Stage};
use crate::compiler::{Compiler, Mode, Plan, RunOptions};
use crate::engine::{self, Access, Demand};
use crate::graph::{Graph, Symbol};
use crate::tensor::Tensor;
use crate::tensor::backend::Target;
use crate::tensor::random::RandomStream;
use std::sync::Arc;

pub struct Callable {
    compiler: Compiler,
    /// The graph as it was given, if the compiler has it with its subgraphs inlined.
    outer: Option<Graph>,
    /// Empty if one plan holds the whole graph.
    stages: Vec<Stage<Callable>>,
    /// Empty if training needs no other stages.
    training_stages: Vec<Stage<Callable>>,
    /// It is a part of a larger graph, so some of its outputs may never get a gradient.
    is_segment: bool,
    has_sparse_gradient: bool,
}

impl Callable {
    pub fn new(graph: Graph) -> Self {
        let (compiled, outer) = match graph.inlined() {
            Some(inlined) => (inlined, Some(graph)),
            None => (graph, None),
        };
        let segment = |graph| Self { is_segment: true, ..Self::new(graph) };
        let split_if = |is_needed: bool, fits| match is_needed {
            true => segments::split(outer.as_ref().unwrap_or(&compiled), fits, segment),
            false => Vec::new(),
        };
        let stages =
            split_if(!compiled.operators().all(segments::fits_a_plan), segments::fits_a_plan);
        let shares_a_batch = compiled.operators().any(|op| op.shared_batch().is_some());
        let training_stages = split_if(shares_a_batch, segments::fits_a_training_plan);
        let has_sparse_gradient = compiled.operators().any(|op| op.has_sparse_gradient());
        Self {
            compiler: Compiler::new(compiled),
            outer,
            stages,
            training_stages,
            is_segment: false,
            has_sparse_gradient,
        }
    }

    pub fn graph(&self) -> &Graph {
        self.outer.as_ref().unwrap_or(&self.compiler.graph)
    }

    /// The graph as it runs, though still without the fused steps of a plan.
    pub fn optimized_symbol(&self) -> Symbol {
        self.compiler.merged_symbol()
    }

    /// The plan that a call on these inputs runs, unless it goes node by node.
    pub fn plan(&self, inputs: &[Tracked], env: Env) -> Result<Option<Arc<Plan>>> {
        let arrays = || inputs.iter().map(|input| &input.array);
        if !self.stages(env).is_empty()
            || arrays()
                .any(|array| array.is_sparse() || !array.context().shares_memory_with(env.context))
            || env.recording && self.has_sparse_gradient
        {
            return Ok(None);
        }
        let wanted = inputs.iter().filter(|_| env.recording).map(Tracked::needs_gradient).collect();
        let (target, moves_statistics) = (Target::of(env.context), env.moves_statistics());
        let mode = Mode { target, training: env.training, moves_statistics, wanted };
        let plan = self.compiler.plan(&Vec::from_iter(arrays().map(Array::tensor)), mode)?;
        // The tape asks for no gradient of an operator that none reaches, and a plan cannot know.
        Ok((!self.is_segment || !matches!(plan.backward, Some(Err(_)))).then_some(plan))
    }

    fn stages(&self, env: Env) -> &[Stage<Self>] {
        if env.training && !self.training_stages.is_empty() {
            &self.training_stages
        } else {
            &self.stages
        }
    }

    /// Whether every shape follows from those of the inputs.
    pub fn is_static(&self) -> bool {
        self.stages.is_empty()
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
            let stages =
                Some(self.stages(env)).filter(|all| !all.is_empty() && extras.monitor.is_none());
            return self.run_in_stages(stages, inputs, outputs, env, extras);
        };
        let arrays = || inputs.iter().map(|input| &input.array);
        let outputs = match outputs {
            [] => plan
                .output_signatures()
                .map(|output| Array::like(&output, env.context))
                .collect::<Result<_>>()?,
            given => given.to_vec(),
        };
        let fits = plan
            .output_signatures()
            .zip(&outputs)
            .all(|(expected, output)| expected == output.signature());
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
            keeps_memory: extras.keeps_memory,
        };
        if let Some(listing) = extras.listing {
            let text = engine::run_here(access, || {
                plan.describe(&task.inputs, &task.outputs, task.options)
            })?;
            listing.borrow_mut().push_str(&text);
        } else {
            // The weights are the caller's whether the task is queued or not.
            let own = task
                .inputs
                .iter()
                .zip(self.compiler.weights())
                .filter(|(_, is_weight)| !**is_weight);
            let bytes =
                own.map(|(input, _)| input).chain(&task.outputs).map(Tensor::byte_len).sum();
            engine::push(access, Demand { cost: plan.cost, bytes }, task)?;
        }
        if !env.recording {
            return Ok(outputs.into_iter().map(Tracked::from).collect());
        }
        Ok(record(inputs, outputs, Source::Graph(self.graph().symbol.clone()), |_, outputs| {
            let states = [&plan.written_inputs, &plan.updated_inputs];
            let is_state = |i| states.iter().any(|list| list.binary_search(&i).is_ok());
            let inputs = inputs.iter().enumerate().map(|(i, x)| Saved::input(x, is_state(i), env));
            let shared = inputs.chain(outputs.iter().map(|x| Saved::output(x, env))).collect();
            let forward =
                (self.compiler.graph.symbol.clone(), Env { repeats: Some(random), ..env });
            Box::new(PlanPullback { plan, saved: saved.unwrap_or_default(), shared, forward })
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
        self.run_in_stages(None, inputs, outputs, env, extras)
    }

    /// With no `stages`, each node is one.
    fn run_in_stages(
        &self,
        stages: Option<&[Stage<Self>]>,
        inputs: &[Tracked],
        outputs: &[Array],
        env: Env,
        extras: Extras,
    ) -> Result<Vec<Tracked>> {
        let mut run = Interpreter::new(self.graph(), inputs, env)?;
        match stages {
            Some(stages) => {
                stages.iter().try_for_each(|stage| run.run_stage(self.graph(), stage, extras))?
            }
            None => run.run_until(self.graph(), usize::MAX, extras)?,
        }
        into_targets(run.outputs(self.graph())?, &outputs.iter().map(Some).collect::<Vec<_>>())
    }
}
