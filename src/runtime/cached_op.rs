//! A graph that is called like an operator. Any number of threads may share one.

use super::Array;
use super::autograd::Tracked;
use super::graph_call::Callable;
use super::imperative::{Env, NodeState, into_targets};
use super::interpreter::{Extras, Monitor};
use crate::base::params::{Pairs, Params, params};
use crate::base::sync::Mutex;
use crate::base::{Context, Result, ensure};
use crate::graph::{Graph, Symbol};
use crate::profiler::Category;
use std::cell::RefCell;

params! {
    /// All are checked, but only the first three matter.
    struct Flags {
        /// Keep memory between calls.
        static_alloc: bool = "0",
        /// The input shapes do not change.
        static_shape: bool = "0",
        /// The size of graph below which it is inlined.
        inline_limit: u32 = "2",
        /// The number of operators per task, forward.
        forward_bulk_size: u32 = "15",
        /// The number of operators per task, backward.
        backward_bulk_size: u32 = "15",
        /// Which inputs are data.
        data_indices: Vec<u32> = "[]",
        /// Which inputs are parameters.
        param_indices: Vec<u32> = "[]",
        /// The JSON of a subgraph.
        subgraph: String = "",
        /// Some shape depends on data.
        is_dynamic: bool = "0",
    }
}

pub struct CachedOp {
    callable: Callable,
    /// It is so small that a recorded call goes onto the tape node by node, as in the original.
    is_inlined: bool,
    keeps_memory: bool,
    /// One for each node if the shapes are static, as in the original.
    states: Vec<NodeState>,
    hook: Mutex<Option<Monitor>>,
}

impl CachedOp {
    pub fn new(symbol: &Symbol, flags: &Pairs) -> Result<Self> {
        let flags = Flags::parse(flags).map_err(|error| error.within("CachedOp"))?;
        ensure!(
            flags.static_alloc || !flags.static_shape,
            "static_alloc must be True when static_shape is True"
        );
        ensure!(!symbol.outputs.is_empty(), "a CachedOp needs a symbol with at least one output");
        let graph = Graph::new(symbol);
        let is_inlined =
            !flags.static_alloc && graph.operators().count() <= flags.inline_limit as usize;
        let states =
            graph.nodes.iter().filter(|_| flags.static_shape).map(|_| NodeState::default());
        Ok(Self {
            states: states.collect(),
            callable: Callable::new(graph),
            is_inlined,
            keeps_memory: flags.static_alloc,
            hook: Mutex::default(),
        })
    }

    pub fn set_hook(&self, hook: Option<Monitor>) {
        *self.hook.lock() = hook;
    }

    /// `inputs` follow the symbol's list of all inputs. `targets` are as for an operator.
    pub fn call(&self, inputs: &[Tracked], targets: &[Option<&Array>]) -> Result<Vec<Tracked>> {
        let (count, expected) = (targets.len(), self.callable.graph().outputs.len());
        ensure!(
            count == 0 || count == expected,
            "the graph has {expected} outputs, but got {count}"
        );
        let hook = self.hook.lock().clone();
        let env = Env { context: self.common_context(inputs)?, ..Env::current(Category::Symbolic) };
        let run =
            if env.recording && self.is_inlined { Callable::interpret } else { Callable::call };
        into_targets(
            run(
                &self.callable,
                inputs,
                &[],
                env,
                Extras {
                    monitor: hook.as_ref(),
                    keeps_memory: self.keeps_memory,
                    states: &self.states,
                    ..Extras::default()
                },
            )?,
            targets,
        )
    }

    /// Runs an inference pass several times, and describes its instructions with their times.
    pub fn describe(&self, inputs: &[Tracked]) -> Result<String> {
        let context = self.common_context(inputs)?;
        let env =
            Env { context, training: false, recording: false, ..Env::current(Category::Symbolic) };
        let listing = RefCell::default();
        // The first pass is for the nodes between segments, which are timed only once.
        self.callable.call(inputs, &[], env, Extras::default())?;
        self.callable.call(
            inputs,
            &[],
            env,
            Extras { listing: Some(&listing), ..Extras::default() },
        )?;
        Ok(listing.into_inner())
    }

    fn common_context(&self, inputs: &[Tracked]) -> Result<Context> {
        let context = inputs.first().map_or(Context::CPU, |first| first.array.context());
        let names = &self.callable.graph().inputs;
        for (input, name) in inputs.iter().zip(names) {
            let (first, name, other) =
                (&names[0].node.name, &name.node.name, input.array.context());
            ensure!(
                other == context,
                "CachedOp requires all inputs to live on the same context, but {first} is on {context} and {name} is on {other}"
            );
        }
        Ok(context.for_results())
    }
}
