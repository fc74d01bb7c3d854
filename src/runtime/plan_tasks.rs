//! The forward and the backward pass of a plan, as engine tasks, and the record that joins them.

use super::Array;
use super::autograd::{self, Pull, Pullback, Saved, Tracked, preserve_before_writing};
use super::imperative::{self, Env};
use super::interpreter::{Extras, Interpreter};
use crate::base::sync::Mutex;
use crate::base::{Result, error};
use crate::compiler::{Frame, Plan, RunOptions};
use crate::engine::{self, Access, Demand, Var, Work};
use crate::graph::{Graph, Symbol};
use crate::tensor::Tensor;
use crate::tensor::random::RandomStream;
use std::collections::HashSet;
use std::sync::Arc;

pub fn tensors<'a>(arrays: impl IntoIterator<Item = &'a Array>) -> Vec<Tensor> {
    arrays.into_iter().map(|array| array.tensor().clone()).collect()
}

/// Carries a frame from the forward task to the backward task, which the variable orders.
#[derive(Clone, Default)]
pub struct SavedFrame {
    frame: Arc<Mutex<Option<Frame>>>,
    pub var: Var,
}

pub struct ForwardTask {
    pub plan: Arc<Plan>,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    pub options: RunOptions,
    pub saved: Option<SavedFrame>,
    pub keeps_memory: bool,
}

impl Work for ForwardTask {
    fn run(&mut self) -> Result<()> {
        let run = if self.keeps_memory { Plan::run_statically } else { Plan::run };
        let frame = run(&self.plan, &self.inputs, &self.outputs, self.options)?;
        if let Some(saved) = &self.saved {
            *saved.frame.lock() = Some(frame);
        }
        Ok(())
    }

    fn abandon(&mut self) {
        self.outputs.iter().for_each(Tensor::clear_after_failure);
    }
}

pub struct PlanPullback {
    pub plan: Arc<Plan>,
    pub saved: SavedFrame,
    /// The inputs and outputs, whose memory the frame may share.
    pub shared: Vec<Saved>,
    /// What it takes to repeat the forward pass.
    pub forward: (Symbol, Env),
}

impl PlanPullback {
    /// A plan's backward pass cannot be differentiated. So this repeats the forward pass node by node,
    /// with the same random numbers and with copies of the states, and goes back through that.
    fn pull_differentiably(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        let (graph, env) = (Graph::new(&self.forward.0), self.forward.1);
        let states = [&self.plan.written_inputs, &self.plan.updated_inputs];
        let input = |(i, (saved, origin)): (usize, (&Saved, &Option<_>))| {
            let is_state = states.iter().any(|list| list.contains(&i));
            let array =
                if is_state { imperative::duplicate(&saved.value())? } else { saved.value() };
            Ok(Tracked { array, origin: origin.clone() })
        };
        let inputs =
            self.shared.iter().zip(request.inputs).enumerate().map(input).collect::<Result<_>>()?;
        autograd::pull_through(request, inputs, |inputs| {
            let mut run = Interpreter::new(&graph, inputs, env)?;
            run.run_until(&graph, usize::MAX, Extras::default())?;
            run.outputs(&graph)
        })
    }
}

impl Pullback for PlanPullback {
    fn reads_head(&self, output: usize) -> bool {
        self.plan.backward.iter().flatten().all(|pass| pass.reads_head(output))
    }

    fn acts_alone(&self, _wanted: &[bool]) -> bool {
        self.plan.backward.iter().flatten().any(|pass| pass.acts_alone)
    }

    fn pull(&self, request: &Pull) -> Result<Vec<Option<Tracked>>> {
        if request.env.recording {
            return self.pull_differentiably(request);
        }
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
        let (mut gradients, mut targets, mut unreleased) = (Vec::new(), Vec::new(), Vec::new());
        for ((output, &wanted), destination) in
            pass.gradients.iter().zip(request.wanted).zip(request.destinations)
        {
            let Some(output) = output.filter(|_| wanted) else {
                gradients.push(None);
                targets.extend(output.map(|_| None));
                unreleased.extend(output.map(|_| None));
                continue;
            };
            let signature = &pass.output_signature(output);
            let direct = destination.filter(|array| {
                array.signature() == *signature && in_use.insert(array.var().identity())
            });
            let array = direct.map_or_else(
                || Array::like(signature, request.env.context),
                |array| preserve_before_writing(array).map(|()| array.clone()),
            )?;
            targets.push(Some(array.tensor().clone()));
            unreleased.push(Some(array.var().clone()));
            gradients.push(Some(Tracked::from(array)));
        }
        let written = gradients.iter().flatten().map(|gradient| gradient.array.var());
        let states = plan.updated_inputs.iter().map(|&input| shared[input].var());
        let access = Access::new(reads(), written.chain(states).chain([&self.saved.var]));
        let bytes = targets.iter().flatten().map(Tensor::byte_len).sum();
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
    /// For each output of the pass, if it is wanted.
    targets: Vec<Option<Tensor>>,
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
        pass.run(frame, &self.heads, &self.targets, self.options, &mut release)
    }

    fn abandon(&mut self) {
        let held = self.targets.iter().zip(&self.unreleased).filter(|(_, var)| var.is_some());
        held.flat_map(|(target, _)| target).for_each(Tensor::clear_after_failure);
    }
}
