//! Spreads what is known of shapes and dtypes through a graph, in both directions.

use super::{Graph, IndexedNode, Node};
use crate::base::param_types::Tuple;
use crate::base::params::ParamType;
use crate::base::thread_state::is_numpy_shape;
use crate::base::{DType, PartialShape, Result, Signature, Storage, ensure, error};
use crate::ops::{OpInstance, infer};
use std::collections::BTreeSet;

/// A kind of knowledge about values. The default is to know nothing.
pub trait Fact: Clone + Default + PartialEq {
    /// What a variable's annotation says.
    fn declared(variable: &Node) -> Result<Self>;
    fn apply_rule(op: &OpInstance, inputs: &mut [Self], outputs: &mut [Self]) -> Result<()>;
    fn learn(&mut self, other: &Self) -> Result<()>;
    fn is_complete(&self) -> bool;
}

impl Fact for PartialShape {
    fn declared(variable: &Node) -> Result<Self> {
        let Some(text) = variable.attribute("__shape__") else { return Ok(Self::default()) };
        let dims = Tuple::parse(&text).ok_or_else(|| error!("invalid __shape__ '{text}'"))?;
        if dims.is_none() {
            Ok(Self::default())
        } else {
            Self::from_caller(&dims, is_numpy_shape())
        }
    }

    fn apply_rule(op: &OpInstance, inputs: &mut [Self], outputs: &mut [Self]) -> Result<()> {
        op.infer_shapes(inputs, outputs)
    }

    fn learn(&mut self, other: &Self) -> Result<()> {
        self.merge_from(other)
    }

    fn is_complete(&self) -> bool {
        self.is_known()
    }
}

impl Fact for Option<DType> {
    fn declared(variable: &Node) -> Result<Self> {
        let Some(text) = variable.attribute("__dtype__") else { return Ok(None) };
        DType::from_optional_code(
            i32::parse(&text).ok_or_else(|| error!("invalid __dtype__ '{text}'"))?,
        )
    }

    fn apply_rule(op: &OpInstance, inputs: &mut [Self], outputs: &mut [Self]) -> Result<()> {
        op.infer_types(inputs, outputs)
    }

    fn learn(&mut self, other: &Self) -> Result<()> {
        other.map_or(Ok(()), |dtype| infer::set_type(self, dtype))
    }

    fn is_complete(&self) -> bool {
        self.is_some()
    }
}

impl Graph {
    /// The shape of every value, from those `given` for the inputs.
    pub fn infer_shapes(&self, given: Vec<PartialShape>) -> Result<Vec<PartialShape>> {
        self.infer(given)
    }

    pub fn infer_types(&self, given: Vec<Option<DType>>) -> Result<Vec<Option<DType>>> {
        self.infer(given)
    }

    /// A dtype that nothing settles is float32.
    pub fn infer_types_or_float32(&self, given: Vec<Option<DType>>) -> Result<Vec<DType>> {
        let mut dtypes = self.infer(given)?;
        // One at a time, since the first may settle others as something else.
        for value in 0..dtypes.len() {
            if dtypes[value].is_none() {
                dtypes[value] = Some(DType::F32);
                self.spread(0, &mut dtypes, self.neighbours[value].iter().copied().collect())?;
            }
        }
        Ok(dtypes.into_iter().flatten().collect())
    }

    /// Fails unless every shape follows.
    pub fn infer_signatures(
        &self,
        shapes: Vec<PartialShape>,
        dtypes: Vec<Option<DType>>,
    ) -> Result<Vec<Signature>> {
        self.signatures_of(self.nodes.iter(), shapes, dtypes)
    }

    /// The signature of each input. Other shapes may stay unknown, since data may decide them.
    pub fn infer_inputs(
        &self,
        shapes: Vec<PartialShape>,
        dtypes: Vec<Option<DType>>,
    ) -> Result<Vec<Signature>> {
        let variables = self.inputs.iter().map(|input| &self.nodes[self.position(&input.node)]);
        self.signatures_of(variables, shapes, dtypes)
    }

    fn signatures_of<'a>(
        &self,
        nodes: impl Iterator<Item = &'a IndexedNode>,
        shapes: Vec<PartialShape>,
        dtypes: Vec<Option<DType>>,
    ) -> Result<Vec<Signature>> {
        let (shapes, dtypes) = (self.infer(shapes)?, self.infer_types_or_float32(dtypes)?);
        let values =
            nodes.flat_map(|indexed| indexed.outputs.clone().map(move |value| (indexed, value)));
        let signature = |(indexed, value): (&IndexedNode, usize)| {
            let name = || indexed.node.output_name(value - indexed.outputs.start);
            let shape = shapes[value].to_shape();
            let shape = shape
                .ok_or_else(|| error!("cannot infer the shape of {}: {}", name(), shapes[value]))?;
            crate::base::shape::element_count(&shape).map_err(|error| error.within(name()))?;
            Ok(Signature { shape, dtype: dtypes[value] })
        };
        values.map(signature).collect()
    }

    /// The storage type of every value. An input that is not `given` has the one that it declares.
    pub fn infer_storage(&self, given: &[Option<Storage>]) -> Result<Vec<Storage>> {
        let mut storage = vec![Storage::Dense; self.value_count];
        for (input, given) in self.inputs.iter().zip(given) {
            let code = input.node.attribute("__storage_type__").and_then(|text| i32::parse(&text));
            storage[input.value] =
                given.map_or_else(|| Storage::from_code(code.unwrap_or(0)), Ok)?;
        }
        for IndexedNode { node, inputs, outputs } in &self.nodes {
            let Some(op) = &node.op else { continue };
            let made =
                op.output_storage(&inputs.iter().map(|&value| storage[value]).collect::<Vec<_>>());
            storage[outputs.clone()].copy_from_slice(&made.map_err(|error| node.blame(error))?);
        }
        Ok(storage)
    }

    /// For each value, the storage type that all its uses give its gradient, or else dense.
    pub fn gradient_storage(&self, storage: &[Storage]) -> Result<Vec<Storage>> {
        let mut agreed = vec![None; self.value_count];
        for IndexedNode { node, inputs, .. } in &self.nodes {
            let Some(op) = &node.op else { continue };
            let own: Vec<_> = inputs.iter().map(|&value| storage[value]).collect();
            let is_all_dense =
                !own.iter().any(|input| input.is_sparse()) && !op.has_sparse_gradient();
            for (i, &value) in inputs.iter().enumerate() {
                let this =
                    if is_all_dense { Storage::Dense } else { op.gradient_storage(&own, i)? };
                agreed[value] = Some(if agreed[value].is_none_or(|all| all == this) {
                    this
                } else {
                    Storage::Dense
                });
            }
        }
        Ok(agreed.into_iter().map(|agreed| agreed.unwrap_or(Storage::Dense)).collect())
    }

    /// The inference rule of an operator that runs this graph.
    pub fn refine<T: Fact>(&self, inputs: &mut [T], outputs: &mut [T]) -> Result<()> {
        let (count, expected) = (self.outputs.len(), outputs.len());
        ensure!(count == expected, "its subgraph has {count} outputs, not {expected}");
        let mut facts = self.first_facts(inputs.to_vec())?;
        self.outputs
            .iter()
            .zip(&*outputs)
            .try_for_each(|(&value, fact)| facts[value].learn(fact))?;
        self.propagate(&mut facts)?;
        let ends = self.inputs.iter().map(|input| &input.value).chain(&self.outputs);
        inputs
            .iter_mut()
            .chain(outputs)
            .zip(ends)
            .try_for_each(|(end, &value)| end.learn(&facts[value]))
    }

    fn infer<T: Fact>(&self, given: Vec<T>) -> Result<Vec<T>> {
        let mut facts = self.first_facts(given)?;
        self.propagate(&mut facts)?;
        Ok(facts)
    }

    fn first_facts<T: Fact>(&self, given: Vec<T>) -> Result<Vec<T>> {
        let mut facts = vec![T::default(); self.value_count];
        for (input, given) in self.inputs.iter().zip(given) {
            let declared = || T::declared(&input.node).map_err(|error| input.node.blame(error));
            facts[input.value] = if given == T::default() { declared()? } else { given };
        }
        Ok(facts)
    }

    fn propagate<T: Fact>(&self, facts: &mut [T]) -> Result<()> {
        // The first sweep comes to every node, so it notes only those that it has passed.
        let (mut due, mut operands) = (BTreeSet::new(), Vec::new());
        for position in 0..self.nodes.len() {
            let mut note = |other: usize| _ = (other <= position).then(|| due.insert(other));
            self.apply_rule_at(position, facts, &mut operands, &mut note)?;
        }
        self.spread(self.nodes.len(), facts, due)
    }

    /// Sweeps back and forth over the nodes that are `due`, to which each new fact adds its
    /// neighbours. Ends because rules only ever add knowledge. The sweep has come as far as the gap
    /// before the node at `gap`.
    fn spread<T: Fact>(
        &self,
        mut gap: usize,
        facts: &mut [T],
        mut due: BTreeSet<usize>,
    ) -> Result<()> {
        let (mut is_forward, mut operands) = (true, Vec::new());
        while !due.is_empty() {
            let next =
                if is_forward { due.range(gap..).next() } else { due.range(..gap).next_back() };
            let Some(&position) = next else {
                is_forward = !is_forward;
                continue;
            };
            due.remove(&position);
            gap = position + usize::from(is_forward);
            self.apply_rule_at(position, facts, &mut operands, &mut |other| _ = due.insert(other))?;
        }
        Ok(())
    }

    /// Tells `note` of each node that may now learn more. `operands` is only room to work in.
    fn apply_rule_at<T: Fact>(
        &self,
        position: usize,
        facts: &mut [T],
        operands: &mut Vec<T>,
        note: &mut impl FnMut(usize),
    ) -> Result<()> {
        let indexed = &self.nodes[position];
        let Some(op) = &indexed.node.op else { return Ok(()) };
        let values = || indexed.inputs.iter().copied().chain(indexed.outputs.clone());
        operands.clear();
        operands.extend(values().map(|value| facts[value].clone()));
        let (inputs, outputs) = operands.split_at_mut(indexed.inputs.len());
        // A rule that knew all its inputs has no more to learn from its own answer.
        let is_done = inputs.iter().all(T::is_complete);
        let mut apply = || {
            ensure!(inputs.len() == op.input_count, "it has not been given its inputs");
            T::apply_rule(op, inputs, outputs)?;
            for (value, new) in values().zip(inputs.iter().chain(&*outputs)) {
                if facts[value] != *new {
                    let old = facts[value].clone();
                    facts[value].learn(new)?;
                    let others = self.neighbours[value]
                        .iter()
                        .filter(|&&other| other != position || !is_done);
                    others.filter(|_| facts[value] != old).for_each(|&other| note(other));
                }
            }
            Ok(())
        };
        apply().map_err(|error| indexed.node.blame(error))
    }
}
