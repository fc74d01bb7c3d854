//! The compiler: a graph and the signatures of its inputs give a plan. A plan never changes, and
//! each run takes its own scratch memory, so any number of threads can share one.

use super::inference::Signature;
use super::{Graph, Node, ValueId, fusion};
use crate::base::sync::Mutex;
use crate::base::{PartialShape, Result, ensure, settings, thread_state};
use crate::ops::OpInstance;
use crate::tensor::{Tensor, Unary};
use once_cell::sync::Lazy;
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
    /// The values that no later step needs.
    pub last_uses: Vec<ValueId>,
    /// The node's position in the graph, which picks its random numbers.
    pub position: usize,
}

impl Step {
    pub fn reads(&self) -> impl Iterator<Item = ValueId> + '_ {
        let norm = self.norm.iter().flat_map(|norm| norm.operands);
        self.inputs.iter().copied().chain(norm).chain(self.residual)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mode {
    pub training: bool,
    /// A monitor is watching, so every node is a step of its own, with all its outputs.
    pub observed: bool,
}

pub struct Plan {
    pub mode: Mode,
    pub steps: Vec<Step>,
    pub values: Vec<Signature>,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
    /// Positions in `inputs`.
    pub written_inputs: Vec<usize>,
    pub is_random: bool,
    /// Roughly the number of simple element operations.
    pub cost: usize,
    /// Whether to pass views on and keep feature maps channels-last.
    pub(super) free_strides: bool,
}

static OPTIMIZE: Lazy<bool> = Lazy::new(|| settings::get::<u8>("REMX_OPTIMIZE") != Some(0));

impl Plan {
    pub fn compile(graph: &Graph, inputs: &[Signature], mode: Mode) -> Result<Self> {
        let (count, expected) = (inputs.len(), graph.inputs.len());
        ensure!(count == expected, "the graph has {expected} inputs, but got {count}");
        let shapes = inputs.iter().map(|input| PartialShape::of(&input.shape)).collect();
        let values = graph
            .infer_signatures(shapes, inputs.iter().map(|input| Some(input.dtype)).collect())?;
        let mut steps = one_step_per_node(graph, mode);

        let mut written = vec![false; values.len()];
        for step in &steps {
            step.op
                .written_inputs(mode.training)
                .for_each(|input| written[step.inputs[input]] = true);
        }
        // Fusing moves reads later, and a view is read later too, so nothing may write in between.
        let optimize = *OPTIMIZE && !mode.observed && !written.contains(&true);
        if optimize {
            steps = fusion::fuse_epilogues(steps, &values, &graph.outputs);
        }
        mark_last_uses(&mut steps, &graph.outputs, values.len());

        let elements = |value: &Signature| value.shape.iter().product::<usize>();
        Ok(Self {
            mode,
            inputs: graph.inputs.iter().map(|input| input.value).collect(),
            outputs: graph.outputs.clone(),
            written_inputs: (0..count).filter(|&i| written[graph.inputs[i].value]).collect(),
            is_random: steps.iter().any(|step| step.op.is_random()),
            cost: values.iter().map(elements).fold(0, usize::saturating_add),
            free_strides: optimize,
            steps,
            values,
        })
    }

    pub fn output_signatures(&self) -> impl Iterator<Item = &Signature> {
        self.outputs.iter().map(|&value| &self.values[value])
    }
}

fn one_step_per_node(graph: &Graph, mode: Mode) -> Vec<Step> {
    let mut used = vec![mode.observed; graph.value_count];
    let uses = graph.nodes.iter().flat_map(|indexed| &indexed.inputs).chain(&graph.outputs);
    uses.for_each(|&value| used[value] = true);
    let step = |(position, indexed): (usize, &super::indexed::IndexedNode)| {
        let op = indexed.node.op.clone()?;
        let mut outputs: Vec<_> = indexed.outputs.clone().collect();
        if !outputs[op.visible_output_count..].iter().any(|&value| used[value]) {
            outputs.truncate(op.visible_output_count);
        }
        let (node, label, inputs) =
            (indexed.node.clone(), op.def.name.into(), indexed.inputs.clone());
        let (norm, residual, activation, last_uses) = Default::default();
        Some(Step {
            node,
            op,
            label,
            inputs,
            outputs,
            norm,
            residual,
            activation,
            last_uses,
            position,
        })
    };
    graph.nodes.iter().enumerate().filter_map(step).collect()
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
    /// With the NumPy-shape mode that each was made in. The newest is last.
    plans: Mutex<Vec<(bool, Arc<Plan>)>>,
}

impl Compiler {
    const PLANS_KEPT: usize = 32;

    pub fn new(graph: Graph) -> Self {
        Self { graph, plans: Mutex::default() }
    }

    pub fn plan(&self, inputs: &[Tensor], mode: Mode) -> Result<Arc<Plan>> {
        let numpy_mode = thread_state::is_numpy_shape();
        let fits = |(its_numpy_mode, plan): &(bool, Arc<Plan>)| {
            let same = |(input, &value): (&Tensor, &ValueId)| {
                input.shape() == &plan.values[value].shape[..]
                    && input.dtype() == plan.values[value].dtype
            };
            (*its_numpy_mode, plan.mode, plan.inputs.len()) == (numpy_mode, mode, inputs.len())
                && inputs.iter().zip(&plan.inputs).all(same)
        };
        let mut plans = self.plans.lock();
        let entry = match plans.iter().rposition(fits) {
            Some(found) => plans.remove(found),
            None => {
                let signature = |input: &Tensor| Signature {
                    shape: input.shape().into(),
                    dtype: input.dtype(),
                };
                let inputs: Vec<_> = inputs.iter().map(signature).collect();
                (numpy_mode, Arc::new(Plan::compile(&self.graph, &inputs, mode)?))
            }
        };
        if plans.len() == Self::PLANS_KEPT {
            plans.remove(0);
        }
        plans.push(entry.clone());
        Ok(entry.1)
    }
}
