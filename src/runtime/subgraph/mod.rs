//! Operators that hold graphs. They call those graphs like any program would, so the tape gives
//! their gradients.

mod control_flow;
mod loops;
mod wrappers;

use super::autograd::Tracked;
use super::graph_call::Callable;
use super::imperative::{Application, Env};
use super::interpreter::Extras;
use crate::base::params::{Pairs, ParamRow, Params};
use crate::base::{Result, ensure, error};
use crate::graph::{Graph, Symbol, subgraph_key};
use crate::ops::OpDef;

pub fn ops() -> Vec<OpDef> {
    control_flow::ops().into_iter().chain(wrappers::ops()).collect()
}

/// Parameters that say where the inputs and outputs of subgraphs go.
trait Wiring: Params {
    const GRAPH_COUNT: usize;

    /// After this the positions can be used as indices.
    fn check(&self, graphs: &[&Graph]) -> Result<()>;
}

/// An operator's parameters, and its subgraphs once it has been composed.
struct WithGraphs<P> {
    own: P,
    graphs: Vec<Callable>,
}

fn callable(json: &str) -> Result<Callable> {
    Ok(Callable::new(Graph::new(&Symbol::from_json(json.as_bytes())?)))
}

fn value_of<'a>(pairs: &Pairs<'a>, key: &str) -> Option<&'a str> {
    pairs.iter().rev().find(|(given, _)| *given == key).map(|(_, value)| *value)
}

impl<P: Wiring> Params for WithGraphs<P> {
    const TABLE: &'static [ParamRow] = P::TABLE;

    fn read(pairs: &Pairs) -> Result<Self> {
        let texts = (0..).map_while(|index| value_of(pairs, &subgraph_key(index)));
        let (own, graphs) = (P::read(pairs)?, texts.map(callable).collect::<Result<Vec<_>>>()?);
        if !graphs.is_empty() {
            let (count, expected) = (graphs.len(), P::GRAPH_COUNT);
            ensure!(count == expected, "expects {expected} subgraphs, but has {count}");
            own.check(&graphs.iter().map(Callable::graph).collect::<Vec<_>>())?;
        }
        Ok(Self { own, graphs })
    }
}

impl<P: Wiring> WithGraphs<P> {
    fn of<'a>(call: &Application<'a>) -> &'a Self {
        call.op.params().expect("these are the operator's own parameters")
    }

    fn graphs<const N: usize>(&self) -> Result<&[Callable; N]> {
        let graphs = self.graphs[..].try_into();
        graphs.map_err(|_| error!("it has no subgraph: it can only be used in a symbol"))
    }
}

fn run(graph: &Callable, inputs: &[Tracked], call: &Application) -> Result<Vec<Tracked>> {
    graph.call(inputs, &[], Env { context: call.context(), ..call.env }, Extras::default())
}
