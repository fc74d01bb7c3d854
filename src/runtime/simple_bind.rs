//! Binds a graph from the shapes of some inputs, making or borrowing all the arrays.

use super::Array;
use super::autograd::GradRequest;
use super::executor::{BoundInput, Executor, Placement};
use super::graph_call::Callable;
use crate::base::shape::show;
use crate::base::{Context, DType, PartialShape, Result, Signature, ensure};
use crate::graph::{Graph, InputKind};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Each list has one entry per input of the graph.
pub struct Wishes {
    pub shapes: Vec<PartialShape>,
    pub dtypes: Vec<Option<DType>>,
    pub requests: Vec<GradRequest>,
}

/// What the executors of several buckets have in common.
pub struct Sharing<'a> {
    /// Lends its auxiliary states, and the arguments named in `parameters`.
    pub executor: Option<&'a Executor>,
    pub parameters: Vec<&'a str>,
    /// The other arrays by name. One is reused if it is large enough, and replaced otherwise.
    pub buffers: Option<BTreeMap<String, Array>>,
}

impl Sharing<'_> {
    fn buffer(&mut self, name: String, signature: &Signature, context: Context) -> Result<Array> {
        let Signature { shape, dtype } = signature;
        let Some(buffers) = &mut self.buffers else { return Array::zeros(shape, *dtype, context) };
        let fits =
            |old: &&Array| old.dtype() == *dtype && old.tensor().len() >= shape.iter().product();
        if let Some(old) = buffers.get(&name).filter(fits) {
            return old.reshape(shape);
        }
        let array = Array::zeros(shape, *dtype, context)?;
        buffers.insert(name, array.clone());
        Ok(array)
    }
}

pub fn simple_bind(
    graph: Graph,
    placement: &Placement,
    wishes: Wishes,
    sharing: &mut Sharing,
) -> Result<Executor> {
    let signatures = graph.infer_inputs(wishes.shapes, wishes.dtypes)?;
    let mut inputs = Vec::new();
    for ((input, signature), request) in graph.inputs.iter().zip(&signatures).zip(wishes.requests) {
        let (name, context) = (&input.node.name, placement.of(&input.node));
        let is_state = input.kind == InputKind::Auxiliary;
        let wants_gradient = request != GradRequest::Null && !is_state;
        let zeros = || Array::zeros(&signature.shape, signature.dtype, context);
        inputs.push(if is_state || sharing.parameters.contains(&name.as_str()) {
            let lent = sharing.executor.map(|executor| executor.input(name)).transpose()?;
            let value = lent.map_or_else(zeros, |lent| Ok(lent.value.clone()))?;
            let fits = value.shape() == &signature.shape[..] && value.dtype() == signature.dtype;
            ensure!(
                fits,
                "the shared {name} is not a {} array of shape {}",
                signature.dtype,
                show(&signature.shape)
            );
            let gradient = || lent.and_then(|lent| lent.gradient.clone()).map_or_else(zeros, Ok);
            BoundInput { value, gradient: wants_gradient.then(gradient).transpose()?, request }
        } else {
            let value = sharing.buffer(name.clone(), signature, context)?;
            let gradient = || sharing.buffer(format!("grad of {name}"), signature, context);
            BoundInput { value, gradient: wants_gradient.then(gradient).transpose()?, request }
        });
    }
    Executor::new(Arc::new(Callable::new(graph)), placement, inputs)
}
