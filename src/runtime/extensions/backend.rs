//! What partitioners and graph passes share: their names, and the graph and weights that they are shown.

use super::arrays::Columns;
use super::library::{Dictionary, Texts, words};
use super::partitioner::Strategy;
use super::pass::Pass;
use crate::base::params::Pairs;
use crate::base::sync::Mutex;
use crate::base::{DType, PartialShape, Result};
use crate::engine::{self, Access};
use crate::graph::{Graph, Symbol};
use crate::runtime::Array;
use crate::runtime::autograd::preserve_before_writing;
use std::collections::BTreeMap;

/// Attributes of each node: a list with the shape, or the dtype's code, of each of its outputs.
pub const SHAPES: &str = "__ext_shape__";
pub const DTYPES: &str = "__ext_dtype__";

#[derive(Clone)]
pub enum Backend {
    Partitioner(Vec<Strategy>),
    Pass(Pass),
}

static BACKENDS: Mutex<BTreeMap<String, Backend>> = Mutex::new(BTreeMap::new());

pub fn find_backend(name: &str) -> Option<Backend> {
    BACKENDS.lock().get(name).cloned()
}

/// The arguments, and then the auxiliary states, by name.
pub type NamedArrays = [Vec<(String, Array)>; 2];

#[derive(Default)]
pub struct Request<'a> {
    pub options: &'a Pairs<'a>,
    pub arrays: NamedArrays,
    /// What is known of the inputs that have no array.
    pub shapes: Vec<(&'a str, PartialShape)>,
    pub dtypes: Vec<(&'a str, Option<DType>)>,
    /// Whether the library is told the shape and dtype of every value.
    pub infers: bool,
}

pub struct Optimized {
    pub symbol: Symbol,
    pub new_arrays: NamedArrays,
}

/// A copy of the user's graph, whose attributes may be changed.
pub struct Annotated {
    pub graph: Graph,
    /// Each attribute, with its text for every value.
    facts: Vec<(&'static str, Vec<String>)>,
}

impl Annotated {
    /// The attributes of a node whose outputs are these values.
    pub fn describe(&self, values: impl Iterator<Item = usize> + Clone) -> Vec<(String, String)> {
        let list =
            |texts: &[String]| Vec::from_iter(values.clone().map(|value| &*texts[value])).join(",");
        self.facts
            .iter()
            .map(|(key, texts)| (key.to_string(), format!("[{}]", list(texts))))
            .collect()
    }
}

impl Request<'_> {
    /// One slot for each input of the graph.
    fn known<T: Clone + Default>(
        &self,
        graph: &Graph,
        told: &[(&str, T)],
        of: impl Fn(&Array) -> T,
    ) -> Vec<T> {
        let of_arrays = self.arrays.iter().flatten().map(|(name, array)| (&**name, of(array)));
        let (names, facts): (Vec<_>, Vec<_>) = told.iter().cloned().chain(of_arrays).unzip();
        graph.pick_by_name(&names, &facts)
    }

    pub(super) fn annotate(&self, symbol: &Symbol) -> Result<Annotated> {
        let mut annotated = Annotated { graph: Graph::new(&symbol.deep_copy()), facts: Vec::new() };
        let graph = &annotated.graph;
        if self.infers {
            let shapes = graph
                .infer_shapes(self.known(graph, &self.shapes, |x| PartialShape::of(x.shape())))?;
            let dtypes = graph.infer_types(self.known(graph, &self.dtypes, |x| Some(x.dtype())))?;
            let shape = |shape: PartialShape| match shape.dims() {
                Some(dims) => format!("{:?}", &dims[..]).replace(' ', ""),
                None => "[None]".into(),
            };
            let dtype = |dtype: Option<DType>| dtype.map_or(-1, DType::code).to_string();
            annotated.facts = vec![
                (SHAPES, shapes.into_iter().map(shape).collect()),
                (DTYPES, dtypes.into_iter().map(dtype).collect()),
            ];
        }
        for indexed in &annotated.graph.nodes {
            indexed.node.attributes.lock().extend(annotated.describe(indexed.outputs.clone()));
        }
        Ok(annotated)
    }

    /// Gives `call` the options, and the arguments that describe the arrays, which it may write.
    pub(super) fn lend_arrays<T>(
        &self,
        call: impl FnOnce(&Dictionary, &[usize]) -> Result<T>,
    ) -> Result<T> {
        let arrays = || self.arrays.iter().flatten().map(|(_, array)| array);
        arrays().try_for_each(preserve_before_writing)?;
        engine::run_here(Access::new(arrays().map(Array::var), arrays().map(Array::var)), || {
            let mut lists = Vec::new();
            for named in &self.arrays {
                let columns = Columns::of(named.iter().map(|(_, array)| array.stored()), |_| true)?;
                lists.push((Texts::new(named.iter().map(|(name, _)| name))?, columns));
            }
            let mut words = Vec::new();
            for (names, all) in &lists {
                words.extend(words![
                    names,
                    all.data.len(),
                    all.data.as_ptr(),
                    all.shapes.as_ptr(),
                    all.ranks.as_ptr(),
                    all
                ]);
            }
            // The library has no stream to order its reads by.
            arrays().try_for_each(|array| array.stored().values().synchronize())?;
            call(&Dictionary::new(self.options)?, &words)
        })
    }
}

impl Backend {
    pub(super) fn register(self, name: String) {
        BACKENDS.lock().insert(name, self);
    }

    pub fn apply(&self, symbol: &Symbol, request: &Request) -> Result<Optimized> {
        match self {
            Self::Pass(pass) => pass.apply(symbol, request),
            Self::Partitioner(strategies) => {
                let symbol = strategies
                    .iter()
                    .try_fold(symbol.clone(), |symbol, next| next.apply(&symbol, request))?;
                Ok(Optimized { symbol, new_arrays: NamedArrays::default() })
            }
        }
    }
}
