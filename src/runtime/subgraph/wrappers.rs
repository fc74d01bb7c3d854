//! Operators that are nothing but their subgraph: the parts of a partitioned graph, and the nodes
//! that the original's MKLDNN passes save. The compiler inlines them.

use super::{callable, run, value_of};
use crate::base::params::{Pairs, ParamRow, ParamType, Params};
use crate::base::{Result, error};
use crate::graph::{Entry, InputKind, Symbol, subgraph_key};
use crate::ops::quantized::fused::{self, Fused};
use crate::ops::{Op, OpDef};
use crate::runtime::autograd::Tracked;
use crate::runtime::graph_call::Callable;
use crate::runtime::imperative::{Application, Driver};
use once_cell::sync::Lazy;

struct Wrapped(Callable);

impl Params for Wrapped {
    /// The other attributes only repeat what the subgraph says, or tune the original.
    const TABLE: &'static [ParamRow] = &[];

    fn read(pairs: &Pairs) -> Result<Self> {
        callable(subgraph_of(pairs)?).map(Self)
    }
}

fn subgraph_of<'a>(pairs: &Pairs<'a>) -> Result<&'a str> {
    let json = value_of(pairs, &subgraph_key(0)).or_else(|| value_of(pairs, "subgraph"));
    json.ok_or_else(|| error!("it has no subgraph"))
}

/// A fused node that computes on codes. It is not inlined, as its subgraph is that of the floats.
struct Quantized(Fused);

impl Params for Quantized {
    const TABLE: &'static [ParamRow] = &[];

    fn read(pairs: &Pairs) -> Result<Self> {
        let nodes = Symbol::from_json(subgraph_of(pairs)?.as_bytes())?.nodes();
        Fused::new(nodes.iter().filter_map(|node| node.op.clone()), pairs).map(Self)
    }
}

impl AsRef<Fused> for Quantized {
    fn as_ref(&self) -> &Fused {
        &self.0
    }
}

const FUSED: [&str; 2] = ["_sg_mkldnn_conv", "_sg_mkldnn_fully_connected"];

fn quantized_variant<const INDEX: usize>(pairs: &Pairs) -> Option<&'static OpDef> {
    static BOTH: Lazy<[OpDef; 2]> = Lazy::new(|| FUSED.map(fused::declare::<Quantized>));
    value_of(pairs, "quantized").and_then(bool::parse)?.then(|| &BOTH[INDEX])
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
    let mut all =
        [cached("_CachedOp"), cached("_CachedOpThreadSafe"), fused(FUSED[0]), fused(FUSED[1])]
            .map(|op| op.listed_inputs(input_names).driven_by(call_subgraph as Driver));
    all[2].variant = Some(quantized_variant::<0>);
    all[3].variant = Some(quantized_variant::<1>);
    all.into()
}
