//! Converts a float32 graph for inference in float16 or bfloat16, by putting casts into it.

use super::attributes::Attributes;
use super::symbol::EntryKey;
use super::{Entry, Graph, Node, Symbol};
use crate::base::{DType, Result, ensure};
use crate::ops::registry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// Which operators run in which precision. Any other takes its inputs as they come.
pub struct Policy<'a> {
    pub target: DType,
    pub target_ops: Vec<&'a str>,
    pub float32_ops: Vec<&'a str>,
    /// These run in the widest dtype among their inputs.
    pub widest_ops: Vec<&'a str>,
    /// An operator, a parameter and a value with which it runs in float32.
    pub conditional_float32_ops: Vec<[&'a str; 3]>,
    /// The names of nodes that stay in float32.
    pub excluded: HashSet<&'a str>,
    /// The variables that the caller feeds.
    pub data: HashMap<&'a str, DType>,
    /// The variables that are stored. If none is named, those that declare a dtype.
    pub parameters: HashSet<&'a str>,
    /// Store a parameter in the target dtype if it is only used in it.
    pub casts_parameters: bool,
}

const DTYPE_KEY: &str = "__dtype__";

/// Builds the new graph. Every entry here is one of that graph.
struct Converter<'a> {
    policy: &'a Policy<'a>,
    dtypes: HashMap<EntryKey, DType>,
    casts: HashMap<(EntryKey, DType), Entry>,
}

impl Policy<'_> {
    fn wants_float32(&self, node: &Node, op: &str) -> bool {
        let applies = |&[name, key, value]: &[&str; 3]| {
            name == op && node.attribute(key).is_some_and(|given| given == value)
        };
        self.float32_ops.contains(&op)
            || self.excluded.contains(&*node.name)
            || self.conditional_float32_ops.iter().any(applies)
    }

    fn is_parameter(&self, variable: &Node) -> bool {
        if self.parameters.is_empty() {
            variable.attribute(DTYPE_KEY).is_some() && !self.data.contains_key(&*variable.name)
        } else {
            self.parameters.contains(&*variable.name)
        }
    }
}

/// The dtypes of a node's inputs and outputs, as far as they follow from those `given`.
fn implied(node: &Node, mut given: Vec<Option<DType>>) -> [Vec<Option<DType>>; 2] {
    let mut outputs = vec![None; node.output_count()];
    if node.op.as_ref().is_some_and(|op| op.infer_types(&mut given, &mut outputs).is_err()) {
        outputs.fill(None);
    }
    [given, outputs]
}

impl Converter<'_> {
    fn dtype(&self, entry: &Entry) -> Option<DType> {
        self.dtypes.get(&entry.key()).copied()
    }

    fn add(&mut self, node: Node) -> Vec<Entry> {
        let [_, dtypes] = implied(&node, node.inputs.iter().map(|x| self.dtype(x)).collect());
        let outputs: Vec<_> = Arc::new(node).all_outputs().collect();
        let known = outputs.iter().zip(dtypes).filter_map(|(x, dtype)| Some((x.key(), dtype?)));
        self.dtypes.extend(known);
        outputs
    }

    fn add_operator(
        &mut self,
        op: &str,
        name: String,
        (key, value): (&str, String),
        inputs: Vec<Entry>,
    ) -> Result<Vec<Entry>> {
        let mut node =
            Node::operator(registry::find(op)?, name, Attributes::from([(key.into(), value)]))?;
        node.inputs = inputs;
        Ok(self.add(node))
    }

    fn cast(&mut self, entry: &Entry, dtype: DType) -> Result<Entry> {
        if self.dtype(entry).is_some_and(|own| own == dtype || !own.is_float()) {
            return Ok(entry.clone());
        }
        if !self.casts.contains_key(&(entry.key(), dtype)) {
            let name = format!("{}_amp_cast_{dtype}", entry.node.output_name(entry.index));
            let parameter = ("dtype", dtype.name().into());
            let cast =
                self.add_operator("amp_cast", name, parameter, vec![entry.clone()])?.remove(0);
            self.casts.insert((entry.key(), dtype), cast);
        }
        Ok(self.casts[&(entry.key(), dtype)].clone())
    }

    /// Casts the inputs that must change if the first one does. States are written, so never cast.
    fn cast_inputs(&mut self, node: &mut Node, dtype: DType) -> Result<()> {
        let first_only = (0..node.inputs.len()).map(|i| (i == 0).then_some(dtype)).collect();
        let [wanted, _] = implied(node, first_only);
        for (i, wanted) in wanted.into_iter().enumerate() {
            let input = &node.inputs[i];
            let is_state = node.op.as_ref().is_some_and(|op| op.mutates(i));
            let wanted = wanted.unwrap_or(dtype);
            let stored_so = wanted == DType::F32 && input.node.op.is_none();
            if !is_state && !stored_so && wanted.is_float() {
                node.inputs[i] = self.cast(input, wanted)?;
            }
        }
        Ok(())
    }

    fn convert(&mut self, mut node: Node) -> Result<Vec<Entry>> {
        let policy = self.policy;
        let Some(op) = node.op.as_ref().map(|op| op.def.name) else {
            let fed = policy.data.get(&*node.name).copied();
            let outputs = self.add(node);
            self.dtypes.extend(fed.map(|dtype| (outputs[0].key(), dtype)));
            return Ok(outputs);
        };
        if policy.wants_float32(&node, op) {
            self.cast_inputs(&mut node, DType::F32)?;
        } else if policy.target_ops.contains(&op) {
            self.cast_inputs(&mut node, policy.target)?;
        } else if policy.widest_ops.contains(&op) && node.inputs.len() > 1 {
            let known: Option<Vec<_>> = node.inputs.iter().map(|x| self.dtype(x)).collect();
            match known {
                Some(dtypes) if dtypes.iter().all(|&dtype| dtype == dtypes[0]) => {}
                Some(_) => self.cast_inputs(&mut node, DType::F32)?,
                None => {
                    let count = ("num_outputs", node.inputs.len().to_string());
                    let (name, inputs) = (node.qualify("amp_multicast"), node.inputs.clone());
                    node.inputs = self.add_operator("amp_multicast", name, count, inputs)?;
                }
            }
        }
        Ok(self.add(node))
    }
}

impl Symbol {
    /// The outputs stay float32. Each parameter is annotated with the dtype to store it in.
    pub fn with_reduced_precision(&self, policy: &Policy) -> Result<Self> {
        let target = policy.target;
        ensure!(matches!(target, DType::F16 | DType::BF16), "cannot reduce precision to {target}");
        let mut converter = Converter { policy, dtypes: HashMap::new(), casts: HashMap::new() };
        let mut outcome = Ok(());
        let converted = self.rewrite_outputs(|_, copy| {
            converter.convert(copy.duplicate()).map_err(|error| outcome = Err(error)).ok()
        });
        outcome?;
        let outputs = converted.outputs.iter().map(|output| converter.cast(output, DType::F32));
        let mut converted = Self { outputs: outputs.collect::<Result<_>>()? };
        let mut narrowed = HashSet::new();
        if policy.casts_parameters {
            converted = converted.without_parameter_casts(policy, &mut narrowed);
        }
        converted.annotate_parameters(policy, &narrowed)?;
        Ok(converted)
    }

    /// Removes the casts from each parameter that has no other use, and notes its name.
    fn without_parameter_casts(&self, policy: &Policy, names: &mut HashSet<String>) -> Self {
        let is_cast = |node: &Node| {
            node.op.as_ref().is_some_and(|op| op.def.name == "amp_cast")
                && node.attribute("dtype").is_some_and(|dtype| dtype == policy.target.name())
        };
        let nodes = self.nodes();
        let other_reads = nodes.iter().filter(|node| !is_cast(node)).flat_map(|node| &node.inputs);
        let needed: HashSet<_> = other_reads.chain(&self.outputs).map(Entry::key).collect();
        self.rewrite(|old, copy| {
            let source = old.inputs.first().filter(|_| is_cast(old))?;
            let is_spare = source.node.op.is_none()
                && policy.is_parameter(&source.node)
                && !needed.contains(&source.key());
            names.extend(is_spare.then(|| source.node.name.to_string()));
            is_spare.then(|| copy.inputs[0].clone())
        })
    }

    fn annotate_parameters(&self, policy: &Policy, narrowed: &HashSet<String>) -> Result<()> {
        let graph = Graph::new(self);
        let stored: Vec<_> =
            graph.inputs.iter().filter(|input| policy.is_parameter(&input.node)).collect();
        let declared: Vec<_> =
            stored.iter().map(|input| input.node.attributes.lock().remove(DTYPE_KEY)).collect();
        let fed = graph.inputs.iter().map(|input| {
            let name = &*input.node.name;
            narrowed.contains(name).then_some(policy.target).or(policy.data.get(name).copied())
        });
        let dtypes = graph.infer_types(fed.collect())?;
        for (input, declared) in stored.into_iter().zip(declared) {
            let inferred = dtypes[input.value].map(|dtype| (dtype as i32).to_string());
            let code = inferred.or(declared).unwrap_or_else(|| (DType::F32 as i32).to_string());
            input.node.attributes.lock().insert(DTYPE_KEY.into(), code);
        }
        Ok(())
    }
}
