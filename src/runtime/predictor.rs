//! The predictor: an executor made from the contents of a checkpoint's two files.

use super::Array;
use super::array_files;
use super::executor::{BoundInput, Executor, Placement};
use super::graph_call::Callable;
use crate::base::{Context, DType, PartialShape, Result, ensure, error, settings};
use crate::graph::{Graph, Symbol};
use std::collections::HashMap;
use std::sync::Arc;

/// The names and shapes of the inputs that the caller will set.
pub type InputShapes<'a> = (Vec<&'a str>, Vec<PartialShape>);

/// What predictors of one model share: the graph, its plans and the weights.
pub struct Model {
    callable: Arc<Callable>,
    context: Context,
    /// One entry per input of the graph.
    weights: Vec<Option<Array>>,
    dtypes: Vec<Option<DType>>,
}

impl Model {
    /// `outputs` names internal nodes to use as the outputs, if any.
    pub fn load(
        json: &[u8],
        params: &[u8],
        context: Context,
        outputs: &[&str],
        dtypes: &[(&str, DType)],
    ) -> Result<Self> {
        crate::tensor::gpu::check_available(context)?;
        let graph = Graph::new(&select_outputs(Symbol::from_json(json)?, outputs)?);
        let loaded = array_files::load_from_bytes(params)?;
        ensure!(
            loaded.names.len() == loaded.arrays.len(),
            "the arrays of the parameter file have no names"
        );
        // Gluon's `save_parameters` writes no prefix.
        let names = loaded
            .names
            .iter()
            .map(|name| name.strip_prefix(b"arg:").or(name.strip_prefix(b"aux:")).unwrap_or(name));
        let by_name: HashMap<_, _> = names.zip(loaded.arrays).collect();
        let weights: Vec<_> = graph
            .inputs
            .iter()
            .map(|input| by_name.get(input.node.name.as_bytes())?.clone())
            .collect();
        let dtype = |(input, weight): (&crate::graph::Input, &Option<Array>)| {
            let asked =
                dtypes.iter().find(|(name, _)| *name == input.node.name).map(|(_, dtype)| *dtype);
            weight.as_ref().map(Array::dtype).or(asked)
        };
        let dtypes = graph.inputs.iter().zip(&weights).map(dtype).collect();
        Ok(Self { callable: Arc::new(Callable::new(graph)), context, weights, dtypes })
    }

    /// Warns of inputs that will be zeros because neither the caller nor the file has them.
    pub fn warn_of_missing_weights(&self, (given, _): &InputShapes) {
        let inputs = self.callable.graph().inputs.iter().zip(&self.weights);
        let absent = inputs
            .filter(|(_, weight)| weight.is_none())
            .map(|(input, _)| input.node.name.as_str());
        let missing: Vec<_> =
            absent.filter(|name| !given.contains(name) && !name.ends_with("label")).collect();
        if !missing.is_empty() {
            settings::warn(&format!(
                "zeros until set, as the parameter file lacks them: {}",
                missing.join(", ")
            ));
        }
    }
}

fn select_outputs(symbol: Symbol, names: &[&str]) -> Result<Symbol> {
    if names.is_empty() {
        return Ok(symbol);
    }
    let internals = symbol.internals();
    let known = internals.output_names();
    let find = |name: &&str| {
        let position = known.iter().position(|known| known.strip_suffix("_output") == Some(name));
        position
            .map(|position| internals.outputs[position].clone())
            .ok_or_else(|| error!("the symbol has no node named {name}"))
    };
    Ok(Symbol { outputs: names.iter().map(find).collect::<Result<_>>()? })
}

pub struct Predictor {
    pub model: Arc<Model>,
    pub executor: Executor,
    /// The caller keeps pointers into these for as long as the predictor lives.
    pub output_shapes: Vec<Vec<u32>>,
}

impl Predictor {
    /// Shares the model's weights, and has inputs and outputs of its own.
    pub fn new(model: Arc<Model>, (names, shapes): &InputShapes) -> Result<Self> {
        let graph = model.callable.graph();
        // A name that the graph lacks is ignored, as it may feed a part that was cut away.
        let given = |input: &crate::graph::Input| {
            Some(shapes[names.iter().position(|name| *name == input.node.name)?].clone())
        };
        let given: Vec<_> = graph.inputs.iter().map(given).collect();
        let weight = |i: usize| model.weights[i].as_ref().filter(|_| given[i].is_none());
        let shape = |i: usize| {
            given[i]
                .clone()
                .or_else(|| Some(PartialShape::of(weight(i)?.shape())))
                .unwrap_or_default()
        };
        // The caller passes floats unless it has asked for something else.
        let dtype = |i: usize| model.dtypes[i].or(given[i].as_ref().map(|_| DType::F32));
        let all = || 0..graph.inputs.len();
        let values =
            graph.infer_signatures(all().map(shape).collect(), all().map(dtype).collect())?;
        let bind = |i: usize| {
            let signature = &values[graph.inputs[i].value];
            let zeros = || Array::zeros(&signature.shape, signature.dtype, model.context);
            Ok(BoundInput::from(weight(i).cloned().map_or_else(zeros, Ok)?))
        };
        let placement = Placement { default: model.context, groups: HashMap::new() };
        let executor = Executor::new(
            model.callable.clone(),
            &placement,
            all().map(bind).collect::<Result<_>>()?,
        )?;
        let output_shapes = executor.outputs.iter().map(narrow_shape).collect::<Result<_>>()?;
        Ok(Self { model, executor, output_shapes })
    }

    pub fn output(&self, index: u32) -> Result<&Array> {
        let outputs = &self.executor.outputs;
        outputs.get(index as usize).ok_or_else(|| {
            error!("output index {index} is out of range: there are {}", outputs.len())
        })
    }
}

/// The shape in the 32 bits of this API.
pub fn narrow_shape(array: &Array) -> Result<Vec<u32>> {
    array
        .shape()
        .iter()
        .map(|&extent| {
            u32::try_from(extent).map_err(|_| error!("the extent {extent} does not fit 32 bits"))
        })
        .collect()
}
