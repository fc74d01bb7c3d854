//! Binds a graph from the shapes of some inputs, making or borrowing all the arrays.

use super::Array;
use super::autograd::GradRequest;
use super::executor::{BoundInput, Executor, Placement};
use super::graph_call::Callable;
use crate::base::shape::show;
use crate::base::{Context, DType, PartialShape, Result, Signature, Storage, ensure};
use crate::graph::{Graph, InputKind};
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

/// Each list has one entry per input of the graph.
pub struct Wishes {
    pub shapes: Vec<PartialShape>,
    pub dtypes: Vec<Option<DType>>,
    pub storage: Vec<Option<Storage>>,
    pub requests: Vec<GradRequest>,
}

/// What the executors of several buckets have in common.
pub struct Sharing<'a> {
    /// Lends its auxiliary states, and the arguments named in `parameters`.
    pub executor: Option<&'a Executor>,
    pub parameters: HashSet<&'a str>,
    /// The other dense arrays by name. One is reused if it is large enough, and replaced otherwise.
    pub buffers: Option<BTreeMap<String, Array>>,
}

impl Sharing<'_> {
    fn buffer(
        &mut self,
        name: String,
        storage: Storage,
        signature: &Signature,
        context: Context,
    ) -> Result<Array> {
        let zeros = || Array::zeros_of(storage, signature, context);
        // The frontend refuses buffers that hold a sparse array.
        let Some(buffers) = self.buffers.as_mut().filter(|_| storage == Storage::Dense) else {
            return zeros();
        };
        let reuse = |old: &Array| match () {
            _ if (old.dtype(), old.storage()) != (signature.dtype, storage) => None,
            _ if old.shape() == &signature.shape[..] => Some(old.clone()),
            _ => old.reshape(&signature.shape).ok(),
        };
        if let Some(old) = buffers.get(&name).and_then(reuse) {
            return Ok(old);
        }
        let array = zeros()?;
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
    let storage = graph.infer_storage(&wishes.storage)?;
    let gradient_storage = graph.gradient_storage(&storage)?;
    let mut inputs = Vec::new();
    for ((input, signature), request) in graph.inputs.iter().zip(&signatures).zip(wishes.requests) {
        let (name, context) = (&input.node.name, placement.of(&input.node));
        let is_state = input.kind == InputKind::Auxiliary;
        let wants_gradient = request != GradRequest::Null && !is_state;
        let (storage, gradient_storage) = (storage[input.value], gradient_storage[input.value]);
        let zeros = |storage| Array::zeros_of(storage, signature, context);
        inputs.push(if is_state || sharing.parameters.contains(&name.as_str()) {
            let lent = sharing.executor.map(|executor| executor.input(name)).transpose()?;
            let value = lent.map_or_else(|| zeros(storage), |lent| Ok(lent.value.clone()))?;
            let fits = value.shape() == &signature.shape[..] && value.dtype() == signature.dtype;
            ensure!(
                fits,
                "the shared {name} is not a {} array of shape {}",
                signature.dtype,
                show(&signature.shape)
            );
            let gradient = || {
                lent.and_then(|lent| lent.gradient.clone())
                    .map_or_else(|| zeros(gradient_storage), Ok)
            };
            BoundInput { value, gradient: wants_gradient.then(gradient).transpose()?, request }
        } else {
            let value = sharing.buffer(name.clone(), storage, signature, context)?;
            let gradient =
                || sharing.buffer(format!("grad of {name}"), gradient_storage, signature, context);
            BoundInput { value, gradient: wants_gradient.then(gradient).transpose()?, request }
        });
    }
    Ok(Executor::new(Arc::new(Callable::new(graph)), placement, inputs)?
        .sharing_with(sharing.executor))
}
