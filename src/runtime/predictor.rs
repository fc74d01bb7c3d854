//! The predictor: an executor made from the contents of a checkpoint's two files.

use super::executor::{BoundInput, Executor, Placement};
use super::graph_call::Callable;
use super::{Array, array_files, imperative};
use crate::base::sync::Mutex;
use crate::base::{Context, DType, PartialShape, Result, ensure, error};
use crate::graph::{Graph, Symbol, roles};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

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
        let (names, asked): (Vec<_>, Vec<_>) =
            dtypes.iter().map(|&(name, dtype)| (name, Some(dtype))).unzip();
        let dtype =
            |(weight, asked): (&Option<Array>, _)| weight.as_ref().map(Array::dtype).or(asked);
        let dtypes = weights.iter().zip(graph.pick_by_name(&names, &asked)).map(dtype).collect();
        Ok(Self { callable: Arc::new(Callable::new(graph)), context, weights, dtypes })
    }

    /// For each input, its shape if the caller has named it. A name that the graph lacks is
    /// ignored, as it may feed a part that was cut away.
    fn spread(&self, (names, shapes): &InputShapes) -> Vec<Option<PartialShape>> {
        let shapes: Vec<_> = shapes.iter().cloned().map(Some).collect();
        self.callable.graph().pick_by_name(names, &shapes)
    }

    fn list_names(&self, inputs: impl Iterator<Item = usize>) -> String {
        let name = |i: usize| self.callable.graph().inputs[i].node.name.as_str();
        inputs.map(name).collect::<Vec<_>>().join(", ")
    }
}

fn select_outputs(symbol: Symbol, names: &[&str]) -> Result<Symbol> {
    if names.is_empty() {
        return Ok(symbol);
    }
    let internals = symbol.internals();
    // In reverse, so that the first of two namesakes is the one that stays.
    let known: HashMap<_, _> =
        internals.output_names().into_iter().zip(&internals.outputs).rev().collect();
    let find = |name: &&str| {
        let found = known.get(&format!("{name}_output")).copied().cloned();
        found.ok_or_else(|| error!("the symbol has no node named {name}"))
    };
    Ok(Symbol { outputs: names.iter().map(find).collect::<Result<_>>()? })
}

pub struct Predictor {
    model: Arc<Model>,
    pub executor: Executor,
    /// The caller keeps pointers into these for as long as the predictor lives.
    pub output_shapes: Vec<Vec<u32>>,
    /// Needed inputs that the file lacks and the caller has neither named nor set. Each may be data
    /// that is yet to be set, or a weight that does not look like one.
    unset: Mutex<HashSet<usize>>,
    /// For each output, the inputs that it needs. Only worked out while some are unset.
    needs: Vec<OnceLock<Vec<usize>>>,
}

impl Predictor {
    /// Shares the model's weights, and has inputs and outputs of its own.
    pub fn new(model: Arc<Model>, inputs: &InputShapes) -> Result<Self> {
        let (graph, given) = (model.callable.graph(), model.spread(inputs));
        let mut absent = roles::needed_inputs(graph, &graph.outputs);
        absent.retain(|&i| given[i].is_none() && model.weights[i].is_none());
        let is_weight = roles::weights(graph);
        let missing = model.list_names(absent.iter().copied().filter(|&i| is_weight[i]));
        ensure!(missing.is_empty(), "the parameter file lacks these weights: {missing}");
        let first_values = model.weights.clone();
        Self::bind(model, &given, &first_values, absent.into_iter().collect())
    }

    /// Another predictor of the same model, whose inputs start as copies of these where they fit.
    pub fn reshaped(&self, inputs: &InputShapes) -> Result<Self> {
        let given = self.model.spread(inputs);
        let values: Vec<_> = self.executor.inputs.iter().map(|x| Some(x.value.clone())).collect();
        let unset = self.unset.lock().iter().copied().filter(|&i| given[i].is_none()).collect();
        Self::bind(self.model.clone(), &given, &values, unset)
    }

    /// An input of its own starts as a copy of its entry in `first_values` if that fits, or as zeros.
    fn bind(
        model: Arc<Model>,
        given: &[Option<PartialShape>],
        first_values: &[Option<Array>],
        unset: HashSet<usize>,
    ) -> Result<Self> {
        let graph = model.callable.graph();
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
            if let Some(weight) = weight(i) {
                return Ok(BoundInput::from(weight.clone()));
            }
            let signature = &values[graph.inputs[i].value];
            let own = Array::zeros(&signature.shape, signature.dtype, model.context)?;
            if let Some(first) = first_values[i].as_ref().filter(|x| x.shape() == own.shape()) {
                imperative::copy(first, &own)?;
            }
            Ok(BoundInput::from(own))
        };
        let placement = Placement { default: model.context, groups: HashMap::new() };
        let executor = Executor::new(
            model.callable.clone(),
            &placement,
            all().map(bind).collect::<Result<_>>()?,
        )?;
        let output_shapes = executor.outputs.iter().map(narrow_shape).collect::<Result<_>>()?;
        let needs = graph.outputs.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { model, executor, output_shapes, unset: Mutex::new(unset), needs })
    }

    pub fn set_input(&self, name: &str, fill: impl FnOnce(&Array) -> Result<()>) -> Result<()> {
        let position = self.executor.graph().input_named(name)?;
        fill(&self.executor.inputs[position].value).map_err(|error| error.within(name))?;
        self.unset.lock().remove(&position);
        Ok(())
    }

    /// An output that is to be read, and so must not rest on an input that has no value.
    pub fn answer(&self, index: u32) -> Result<&Array> {
        let (output, graph, unset) =
            (self.output(index)?, self.executor.graph(), self.unset.lock());
        if !unset.is_empty() {
            let value = graph.outputs[index as usize];
            let needs =
                self.needs[index as usize].get_or_init(|| roles::needed_inputs(graph, &[value]));
            let missing =
                self.model.list_names(needs.iter().copied().filter(|i| unset.contains(i)));
            ensure!(
                missing.is_empty(),
                "output {index} needs inputs that the parameter file lacks and that have not been set: {missing}"
            );
        }
        Ok(output)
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
