//! The graph compiler. A graph and the signatures of its inputs give a plan, which is a forward
//! program and perhaps a backward one. `docs/compiler.md` describes the passes.

mod bands;
mod fragment;
mod gradients;
mod ir;
mod lower;
mod passes;
mod plan;
mod print;
mod rewrite;
mod run;
pub mod segments;
#[cfg(test)]
mod tests;
mod tiled;
mod validate;

pub use fragment::CompiledFragment;
pub use plan::{Frame, Mode, Plan};
pub use run::RunOptions;

use crate::base::checks::Checks;
use crate::base::sync::Mutex;
use crate::base::{Result, settings, thread_state};
use crate::graph::{Graph, Symbol, ValueId, roles};
use crate::tensor::Tensor;
use once_cell::sync::Lazy;
use passes::repeats;
use std::sync::{Arc, OnceLock};

static OPTIMIZE: Lazy<bool> = Lazy::new(|| settings::get::<u8>("REMX_OPTIMIZE") != Some(0));

/// What the environment asks of the compiler.
#[derive(Clone, Copy)]
struct Options {
    /// Otherwise each operator runs by itself, on plain arrays.
    optimizes: bool,
    merges_repeats: bool,
    /// A backward pass computes cheap values again, so that the forward pass need not keep them.
    recomputes: bool,
}

impl Options {
    fn from_environment() -> Self {
        let flag = |name| settings::get::<u8>(name).map(|value| value != 0);
        Self {
            optimizes: *OPTIMIZE && !Checks::are_on(),
            merges_repeats: *OPTIMIZE && flag("MXNET_ELIMINATE_COMMON_EXPR") != Some(false),
            recomputes: flag("MXNET_BACKWARD_DO_MIRROR") == Some(true),
        }
    }
}

/// A graph and its most recently used plans.
pub struct Compiler {
    pub graph: Graph,
    options: Options,
    /// For each value, the one that is computed in its place.
    first_equal: Vec<ValueId>,
    weights: OnceLock<Vec<bool>>,
    /// With the NumPy-shape mode that each was made in. The newest is last.
    plans: Mutex<Vec<(bool, Arc<Plan>)>>,
}

impl Compiler {
    const PLANS_KEPT: usize = 32;

    pub fn new(graph: Graph) -> Self {
        Self::with_options(graph, Options::from_environment())
    }

    fn with_options(graph: Graph, options: Options) -> Self {
        let first_equal = match options.merges_repeats {
            true => repeats::first_equal_values(&graph),
            false => (0..graph.value_count).collect(),
        };
        Self { graph, options, first_equal, weights: OnceLock::new(), plans: Mutex::default() }
    }

    /// For each input, whether it is a weight.
    pub fn weights(&self) -> &[bool] {
        self.weights.get_or_init(|| roles::weights(&self.graph))
    }

    /// The graph with its repeated nodes merged. No other pass shows in a symbol.
    pub fn merged_symbol(&self) -> Symbol {
        repeats::merged(&self.graph, &self.first_equal)
    }

    pub fn plan(&self, inputs: &[&Tensor], mode: Mode) -> Result<Arc<Plan>> {
        let numpy_mode = thread_state::is_numpy_shape();
        let fits = |(its_numpy_mode, plan): &(bool, Arc<Plan>)| {
            *its_numpy_mode == numpy_mode && plan.mode == mode && plan.takes(inputs)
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
        let signatures: Vec<_> = inputs.iter().map(|input| input.signature()).collect();
        let mut check = |pass: &str, _: usize, program: &ir::Program| {
            debug_assert_eq!(
                program.validate().err().map(|error| error.to_string()),
                None,
                "{pass}"
            );
        };
        let compiled = Arc::new(Plan::compile(self, &signatures, mode.clone(), &mut check)?);
        let mut plans = self.plans.lock();
        if let Some(plan) = make_newest(&mut plans) {
            return Ok(plan);
        }
        let evicted = (plans.len() == Self::PLANS_KEPT).then(|| plans.remove(0));
        plans.push((numpy_mode, compiled.clone()));
        drop(plans);
        drop(evicted);
        Ok(compiled)
    }
}
