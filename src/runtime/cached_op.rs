//! A graph that is called like an operator. Any number of threads may share one.

use super::graph_call::{self, Binding, Monitor};
use super::{Array, imperative};
use crate::base::params::{Pairs, Params, params};
use crate::base::shape::show;
use crate::base::sync::Mutex;
use crate::base::{Context, Result, ensure, thread_state};
use crate::graph::plan::{Compiler, Mode};
use crate::graph::{Graph, Symbol};

params! {
    /// All are checked and none changes anything: every call gets the same compiled plan.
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
    compiler: Compiler,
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
        Ok(Self { compiler: Compiler::new(Graph::new(symbol)), hook: Mutex::default() })
    }

    pub fn set_hook(&self, hook: Option<Monitor>) {
        *self.hook.lock() = hook;
    }

    /// `inputs` follow the symbol's list of all inputs. `targets` are as for an operator.
    pub fn call(&self, inputs: &[&Array], targets: &[Option<&Array>]) -> Result<Vec<Array>> {
        let hook = self.hook.lock().clone();
        let mode = Mode { training: thread_state::is_training(), observed: hook.is_some() };
        let plan = self.compiler.plan(&graph_call::tensors(inputs.iter().copied()), mode)?;
        let context = self.common_context(inputs)?;
        let (count, expected) = (targets.len(), plan.outputs.len());
        ensure!(
            count == 0 || count == expected,
            "the graph has {expected} outputs, but got {count}"
        );
        for (i, (target, signature)) in targets.iter().zip(plan.output_signatures()).enumerate() {
            let fits = target.is_none_or(|target| {
                target.shape() == &signature.shape[..] && target.dtype() == signature.dtype
            });
            ensure!(
                fits,
                "output {i} must be a {} array of shape {}",
                signature.dtype,
                show(&signature.shape)
            );
        }
        let outputs = plan
            .output_signatures()
            .map(|output| Array::empty(&output.shape, output.dtype, context));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        graph_call::run(plan, &Binding { inputs, outputs: &outputs, context }, hook.as_ref())?;
        // By way of new arrays, since a target may be an input too, and must outlive a failure.
        for (output, target) in outputs.iter().zip(targets) {
            target.map_or(Ok(()), |target| imperative::copy(output, target))?;
        }
        Ok(outputs)
    }

    fn common_context(&self, inputs: &[&Array]) -> Result<Context> {
        let context = inputs.first().map_or(Context::CPU, |first| first.context());
        let names = &self.compiler.graph.inputs;
        for (input, name) in inputs.iter().zip(names) {
            let (first, name, other) = (&names[0].node.name, &name.node.name, input.context());
            ensure!(
                other == context,
                "CachedOp requires all inputs to live on the same context, but {first} is on {context} and {name} is on {other}"
            );
        }
        Ok(context)
    }
}
