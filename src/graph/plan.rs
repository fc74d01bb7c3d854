//! The compiler: a graph and the signatures of its inputs give a plan. A plan never changes, and
//! each run takes its own scratch memory, so any number of threads can share one.

use super::bands;
use super::batch_slices::{self, Slicing};
use super::{BackwardPass, Graph, Node, ValueId, backward, chains, fusion};
use crate::base::checks::Checks;
use crate::base::sync::Mutex;
use crate::base::{PartialShape, Result, Signature, ensure, settings, thread_state};
use crate::ops::OpInstance;
use crate::tensor::{Tensor, Unary, Window};
use once_cell::sync::Lazy;
use std::collections::HashSet;
use std::sync::Arc;

/// A normalisation that was folded into the step before it.
pub struct FusedNorm {
    /// Gamma, beta, mean and variance.
    pub operands: [ValueId; 4],
    pub epsilon: f64,
    pub fix_gamma: bool,
}

pub struct Step {
    pub node: Arc<Node>,
    pub op: OpInstance,
    /// What the profiler calls it.
    pub label: String,
    pub inputs: Vec<ValueId>,
    /// Hidden outputs are left out where nothing uses them.
    pub outputs: Vec<ValueId>,
    pub norm: Option<FusedNorm>,
    pub residual: Option<ValueId>,
    pub activation: Option<Unary>,
    /// It is several elementwise operators in one.
    pub is_chain: bool,
    /// If it starts a group of convolutions that run in bands, the window of each.
    pub banded: Vec<Window>,
    /// The values that no later step needs.
    pub last_uses: Vec<ValueId>,
    /// The node's position in the graph, which picks its random numbers.
    pub position: usize,
}

impl Step {
    pub fn new(
        node: Arc<Node>,
        op: OpInstance,
        inputs: Vec<ValueId>,
        outputs: Vec<ValueId>,
        position: usize,
    ) -> Self {
        let (label, (norm, residual, activation, is_chain, banded, last_uses)) =
            (op.name.into(), Default::default());
        Self {
            node,
            op,
            label,
            inputs,
            outputs,
            norm,
            residual,
            activation,
            is_chain,
            banded,
            last_uses,
            position,
        }
    }

    pub fn reads(&self) -> impl Iterator<Item = ValueId> + '_ {
        let norm = self.norm.iter().flat_map(|norm| norm.operands);
        self.inputs.iter().copied().chain(norm).chain(self.residual)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Mode {
    pub training: bool,
    pub moves_statistics: bool,
    /// For each input, whether its gradient is wanted. It may be empty if none is.
    pub wanted: Vec<bool>,
}

pub struct Plan {
    pub mode: Mode,
    pub steps: Vec<Step>,
    pub(super) slicings: Vec<Slicing>,
    pub values: Vec<Signature>,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    /// The positions in `inputs` that the forward pass writes.
    pub written_inputs: Vec<usize>,
    /// Those that the backward pass writes.
    pub updated_inputs: Vec<usize>,
    pub is_random: bool,
    /// There if any gradient is wanted. An operator with no gradient fails only the backward pass.
    pub backward: Option<Result<BackwardPass>>,
    /// Roughly the number of simple element operations.
    pub cost: usize,
    /// Whether to pass views on and keep feature maps channels-last.
    pub(super) free_strides: bool,
}

static OPTIMIZE: Lazy<bool> = Lazy::new(|| settings::get::<u8>("REMX_OPTIMIZE") != Some(0));

impl Plan {
    fn compile(compiler: &Compiler, inputs: &[Signature], mode: Mode) -> Result<Self> {
        let Compiler { graph, first_equal, .. } = compiler;
        let (count, expected) = (inputs.len(), graph.inputs.len());
        ensure!(count == expected, "the graph has {expected} inputs, but got {count}");
        let shapes = inputs.iter().map(|input| PartialShape::of(&input.shape)).collect();
        let mut values = graph
            .infer_signatures(shapes, inputs.iter().map(|input| Some(input.dtype)).collect())?;
        let mut steps = one_step_per_node(graph);
        let input_values: Vec<_> = graph.inputs.iter().map(|input| input.value).collect();
        let mut backward = mode.wanted.contains(&true).then(|| {
            let nodes = graph.symbol.outputs.iter().map(|output| output.node.clone());
            let outputs: Vec<_> = graph.outputs.iter().copied().zip(nodes).collect();
            backward::derive(
                &steps,
                &mut values,
                (&input_values, &mode.wanted),
                &outputs,
                mode.training,
            )
        });
        let written_by = |steps: &[Step]| -> HashSet<_> {
            steps.iter().flat_map(|step| step.op.written_inputs().map(|i| step.inputs[i])).collect()
        };
        let mut last_steps =
            if mode.moves_statistics { statistics_updates(&steps, &values) } else { Vec::new() };
        let (written, moved) = (written_by(&steps), written_by(&last_steps));
        let updated: HashSet<_> =
            backward.iter().flatten().flat_map(|pass| written_by(&pass.steps)).collect();
        // This follows the gradients, since a loss layer that is used twice also counts twice.
        steps.retain(|step| step.outputs.first().is_none_or(|&value| first_equal[value] == value));
        let replace = |value: &mut ValueId| *value = *first_equal.get(*value).unwrap_or(value);
        steps.iter_mut().chain(&mut last_steps).flat_map(|step| &mut step.inputs).for_each(replace);
        let mut kept = graph.outputs.clone();
        kept.extend(last_steps.iter().flat_map(Step::reads));
        if let Some(Ok(pass)) = &mut backward {
            let reads = pass.steps.iter_mut().flat_map(|step| &mut step.inputs);
            reads.chain(pass.gradients.iter_mut().flatten()).for_each(replace);
            let results: Vec<_> = pass.gradients.iter().flatten().copied().collect();
            mark_last_uses(&mut pass.steps, &results, values.len());
            kept.extend(pass.steps.iter().flat_map(Step::reads).chain(results));
        }
        drop_unused_hidden_outputs(&mut steps, &kept, values.len());

        let mut reads = vec![0; values.len()];
        steps.iter().flat_map(|step| &step.inputs).for_each(|&value| reads[value] += 1);
        // Fusing moves reads later, and a view is read later too, so nothing may write in between.
        // A state that is not an input could be a view of one.
        let is_input: HashSet<_> = input_values.iter().collect();
        let optimize = *OPTIMIZE
            && !Checks::are_on()
            && written.iter().all(|&value| reads[value] == 1)
            && written.iter().chain(&moved).chain(&updated).all(|value| is_input.contains(value));
        let positions = |values: &HashSet<_>| {
            (0..count).filter(|&i| values.contains(&input_values[i])).collect()
        };
        let (written_inputs, updated_inputs) =
            (positions(&(&written | &moved)), positions(&updated));
        if optimize {
            steps = fusion::fuse_epilogues(steps, &values, &kept, mode.training);
            steps = chains::join(steps, &values, &kept);
        }
        steps.append(&mut last_steps);
        mark_last_uses(&mut steps, &kept, values.len());
        let only_infers = optimize && !mode.training && backward.is_none();
        if only_infers {
            bands::mark(&mut steps, &values);
        }
        let slicings = if only_infers { batch_slices::find(&steps, &values) } else { Vec::new() };

        let elements = |value: &Signature| value.shape.iter().product::<usize>();
        Ok(Self {
            is_random: steps.iter().any(|step| step.op.is_random(mode.training)),
            mode,
            inputs: input_values,
            backward,
            outputs: graph.outputs.clone(),
            written_inputs,
            updated_inputs,
            cost: values.iter().map(elements).fold(0, usize::saturating_add),
            free_strides: optimize,
            steps,
            slicings,
            values,
        })
    }

    /// The most memory that the values of a forward and a backward pass take at once.
    pub fn peak_bytes(&self) -> usize {
        let backward = self.backward.iter().flatten().flat_map(|pass| &pass.steps);
        let (mut held, mut live, mut peak) = (vec![0; self.values.len()], 0usize, 0);
        for step in self.steps.iter().chain(backward) {
            for &value in step.outputs.iter().filter(|_| !step.op.is_view()) {
                let Signature { shape, dtype } = &self.values[value];
                held[value] = shape.iter().product::<usize>() * dtype.size();
                live = live.saturating_add(held[value]);
            }
            peak = peak.max(live);
            step.last_uses.iter().for_each(|&value| live = live.saturating_sub(held[value]));
        }
        peak
    }

    pub fn output_signatures(&self) -> impl Iterator<Item = &Signature> {
        self.outputs.iter().map(|&value| &self.values[value])
    }
}

fn one_step_per_node(graph: &Graph) -> Vec<Step> {
    let step = |(position, indexed): (usize, &super::IndexedNode)| {
        let (op, outputs) = (indexed.node.op.clone()?, indexed.outputs.clone().collect());
        Some(Step::new(indexed.node.clone(), op, indexed.inputs.clone(), outputs, position))
    };
    graph.nodes.iter().enumerate().filter_map(step).collect()
}

/// They go after all other steps, so that no pass can move a read of the statistics past its update.
fn statistics_updates(steps: &[Step], values: &[Signature]) -> Vec<Step> {
    let update = |step: &Step| {
        let data_shape = &values[*step.inputs.first()?].shape;
        let (inputs, outputs) = (step.inputs.iter().copied(), step.outputs.iter().copied());
        let (op, operands) = step.op.statistics_update(data_shape, inputs, outputs)?;
        Some(Step::new(step.node.clone(), op, operands, Vec::new(), step.position))
    };
    steps.iter().filter_map(update).collect()
}

fn drop_unused_hidden_outputs(steps: &mut [Step], kept: &[ValueId], value_count: usize) {
    let mut used = vec![false; value_count];
    steps.iter().flat_map(|step| &step.inputs).chain(kept).for_each(|&value| used[value] = true);
    for step in steps {
        let visible = step.op.visible_output_count;
        if !step.outputs[visible..].iter().any(|&value| used[value]) {
            step.outputs.truncate(visible);
        }
    }
}

fn mark_last_uses(steps: &mut [Step], outputs: &[ValueId], value_count: usize) {
    let mut needed = vec![false; value_count];
    outputs.iter().for_each(|&value| needed[value] = true);
    for step in steps.iter_mut().rev() {
        let touched = step.reads().chain(step.outputs.iter().copied());
        step.last_uses =
            touched.filter(|&value| !std::mem::replace(&mut needed[value], true)).collect();
    }
}

/// A graph and its most recently used plans.
pub struct Compiler {
    pub graph: Graph,
    /// For each value, the one that is computed in its place.
    pub first_equal: Vec<ValueId>,
    /// With the NumPy-shape mode that each was made in. The newest is last.
    plans: Mutex<Vec<(bool, Arc<Plan>)>>,
}

impl Compiler {
    const PLANS_KEPT: usize = 32;

    pub fn new(graph: Graph) -> Self {
        let first_equal =
            if *OPTIMIZE { graph.first_equal_values() } else { (0..graph.value_count).collect() };
        Self { graph, first_equal, plans: Mutex::default() }
    }

    pub fn plan(&self, inputs: &[Tensor], mode: Mode) -> Result<Arc<Plan>> {
        let numpy_mode = thread_state::is_numpy_shape();
        let fits = |(its_numpy_mode, plan): &(bool, Arc<Plan>)| {
            let same = |(input, &value): (&Tensor, &ValueId)| {
                input.shape() == &plan.values[value].shape[..]
                    && input.dtype() == plan.values[value].dtype
            };
            (*its_numpy_mode, &plan.mode, plan.inputs.len()) == (numpy_mode, &mode, inputs.len())
                && inputs.iter().zip(&plan.inputs).all(same)
        };
        let make_newest = |plans: &mut Vec<_>| {
            let entry: (bool, Arc<Plan>) = plans.remove(plans.iter().rposition(fits)?);
            plans.push(entry.clone());
            Some(entry.1)
        };
        if let Some(plan) = make_newest(&mut self.plans.lock()) {
            return Ok(plan);
        }
        // With no lock held, so that a new shape does not hold up the requests of other threads.
        let signatures: Vec<_> = inputs.iter().map(Tensor::signature).collect();
        let compiled = Arc::new(Plan::compile(self, &signatures, mode.clone())?);
        let mut plans = self.plans.lock();
        if let Some(plan) = make_newest(&mut plans) {
            return Ok(plan);
        }
        if plans.len() == Self::PLANS_KEPT {
            plans.remove(0);
        }
        plans.push((numpy_mode, compiled.clone()));
        Ok(compiled)
    }
}
