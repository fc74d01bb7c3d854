//! Operators that are nothing but their subgraph: the parts of a partitioned graph, and the nodes
//! that the original's MKLDNN passes save. The compiler inlines them.

use super::{callable, run, value_of};
use crate::base::params::{Pairs, ParamRow, ParamType, Params};
use crate::base::{Error, Result, error};
use crate::graph::{Entry, InputKind, subgraph_key};
use crate::ops::{Op, OpDef};
use crate::runtime::autograd::Tracked;
use crate::runtime::graph_call::Callable;
use crate::runtime::imperative::{Application, Driver};

struct Wrapped(Callable);

impl Params for Wrapped {
    /// The other attributes only repeat what the subgraph says, or tune the original.
    const TABLE: &'static [ParamRow] = &[];

    fn read(pairs: &Pairs) -> Result<Self> {
        if value_of(pairs, "quantized").and_then(bool::parse) == Some(true) {
            return Err(Error::not_implemented("a quantized subgraph"));
        }
        let json = value_of(pairs, &subgraph_key(0)).or_else(|| value_of(pairs, "subgraph"));
        callable(json.ok_or_else(|| error!("it has no subgraph"))?).map(Self)
    }
}

fn call_subgraph(call: &Application) -> Result<Vec<Tracked>> {
    let Wrapped(graph) = call.op.params().expect("these are the operator's own parameters");
    run(graph, call.inputs, call)
}

fn wrapper(name: &'static str, about: &'static str) -> Op<Wrapped> {
    let output_name = |output: &Entry| output.node.output_name(output.index);
    Op::<Wrapped>::new(name, about)
        .listed_outputs(move |p| p.0.graph().symbol.outputs.iter().map(output_name).collect())
        .mutates_if(|p, input| p.0.graph().inputs[input].kind == InputKind::Auxiliary)
        .shapes(|p, inputs, outputs| p.0.graph().refine(inputs, outputs))
        .types(|p, inputs, outputs| p.0.graph().refine(inputs, outputs))
        .wraps_a_subgraph()
}

pub fn ops() -> Vec<OpDef> {
    let cached = |name| wrapper(name, "Runs a subgraph.").inputs(&["data[]"]);
    let fused = |name| {
        wrapper(name, "Runs the layers that the original has fused into one node.")
            .inputs(&[])
            .counts_its_inputs()
            .outputs(&["output"], |_| 1)
    };
    let input_names =
        |p: &Wrapped| p.0.graph().inputs.iter().map(|input| input.node.name.clone()).collect();
    [
        cached("_CachedOp"),
        cached("_CachedOpThreadSafe"),
        fused("_sg_mkldnn_conv"),
        fused("_sg_mkldnn_fully_connected"),
    ]
    .map(|op| op.listed_inputs(input_names).driven_by(call_subgraph as Driver))
    .into()
}
