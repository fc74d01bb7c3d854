//! An operator with its parameters parsed: what a call or a graph node holds.

use super::declare::{AnyParams, Inputs, Outputs};
use super::gradient::Backward;
use super::{Call, OpDef, OutputOrder, Primitive, Recipe, Site};
use crate::base::checks::Checks;
use crate::base::params::Pairs;
use crate::base::shape::check_rank;
use crate::base::{DType, Error, PartialShape, Result, Shape, Signature, bail, ensure};
use crate::tensor::Tensor;
use crate::tensor::backend::{self, Operation};
use std::sync::Arc;

/// No real graph comes near this. It keeps a corrupt count from sizing an allocation.
pub const MAX_ARITY: usize = 1 << 20;

#[derive(Clone)]
pub struct OpInstance {
    pub def: &'static OpDef,
    /// The operator's, or that of a gradient's kernel.
    pub name: &'static str,
    pub output_order: OutputOrder,
    pub(super) params: Arc<AnyParams>,
    pub input_count: usize,
    /// Hidden outputs included.
    pub output_count: usize,
    pub visible_output_count: usize,
}

impl OpDef {
    /// Names this operator in an error.
    pub fn blame(&self, error: Error) -> Error {
        error.in_operator(self.name)
    }

    pub fn instantiate(&'static self, pairs: &Pairs) -> Result<OpInstance> {
        if let Some(variant) = self.variant.and_then(|variant| variant(pairs)) {
            return variant.instantiate(pairs);
        }
        let params = (self.parse)(pairs).map_err(|error| self.blame(error))?;
        let input_count = match &self.inputs {
            Inputs::Named(count) | Inputs::Numbered(_, count) => count(&*params),
            Inputs::Listed(names) => names(&*params).len(),
        };
        let (output_count, visible_output_count) = match &self.outputs {
            Outputs::Named(names, visible) => {
                let count = self.output_count.as_ref().map_or(names.len(), |count| count(&*params));
                (count, visible(&*params))
            }
            Outputs::Numbered(count) => (count(&*params), count(&*params)),
            Outputs::Listed(names) => (names(&*params).len(), names(&*params).len()),
        };
        let no_inputs = input_count == 0 && matches!(self.inputs, Inputs::Numbered(..));
        let no_outputs = output_count == 0 && matches!(self.outputs, Outputs::Numbered(_));
        ensure!(
            !no_inputs && !no_outputs && input_count.max(output_count) <= MAX_ARITY,
            "Error in operator {}: the number of inputs or outputs must be from 1 to {MAX_ARITY}",
            self.name
        );
        let (name, output_order) = (self.name, self.output_order);
        Ok(OpInstance {
            def: self,
            name,
            output_order,
            params,
            input_count,
            output_count,
            visible_output_count,
        })
    }

    /// Like `instantiate`, filling in the count parameter.
    pub fn instantiate_for(&'static self, pairs: &Pairs, input_count: usize) -> Result<OpInstance> {
        match self.count_parameter {
            "" => self.instantiate(pairs),
            key => self.instantiate(&[&[(key, input_count.to_string().as_str())], pairs].concat()),
        }
    }
}

impl OpInstance {
    pub fn input_names(&self) -> Vec<String> {
        let indices = 0..self.input_count;
        match &self.def.inputs {
            Inputs::Named(_) => indices.map(|i| self.def.input_names[i].into()).collect(),
            Inputs::Numbered(prefix, _) => indices.map(|i| format!("{prefix}{i}")).collect(),
            Inputs::Listed(names) => names(&*self.params),
        }
    }

    pub fn output_name(&self, index: usize) -> String {
        match &self.def.outputs {
            // The original numbers outputs only where there are several.
            Outputs::Named(["output0", ..], _) if self.output_count == 1 => "output".into(),
            Outputs::Named(names, _) => names[index].into(),
            Outputs::Numbered(_) => format!("output{index}"),
            Outputs::Listed(names) => names(&*self.params).swap_remove(index),
        }
    }

    pub fn mutates(&self, input: usize) -> bool {
        self.def.mutates.as_ref().is_some_and(|mutates| mutates(&*self.params, input))
    }

    /// The inputs that a forward run writes.
    pub fn written_inputs(&self) -> impl Iterator<Item = usize> + '_ {
        let only_reads = self.def.only_reads_states;
        let count = if only_reads || self.def.mutates.is_none() { 0 } else { self.input_count };
        (0..count).filter(|&input| self.mutates(input))
    }

    pub fn input_init(&self, input: usize) -> Option<&'static str> {
        self.def.input_init.as_ref()?(&*self.params, input)
    }

    pub fn is_random(&self, training: bool) -> bool {
        self.def.is_random.as_ref().is_some_and(|is_random| is_random(&*self.params, training))
    }

    pub fn keeps_statistics(&self) -> bool {
        self.def.state_update.is_some()
    }

    /// The step that moves the running statistics after a training run on data of this shape, and
    /// which of the run's inputs and outputs it takes. An empty batch has no statistics.
    pub fn statistics_update<T>(
        &self,
        data_shape: &[usize],
        inputs: impl IntoIterator<Item = T>,
        outputs: impl IntoIterator<Item = T>,
    ) -> Option<(Self, Vec<T>)> {
        let update = self.def.state_update.as_ref().filter(|_| !data_shape.contains(&0))?;
        let kernel = update(&*self.params)?;
        let states = inputs.into_iter().enumerate().filter(|(input, _)| self.mutates(*input));
        let mut operands: Vec<_> = states.map(|(_, state)| state).collect();
        let kernel = kernel.writing(operands.len());
        operands.extend(outputs.into_iter().skip(1));
        Some((kernel.instance(operands.len(), 0), operands))
    }

    pub fn lower(&self, site: &Site) -> Option<Primitive> {
        self.def.lower.as_ref()?(&*self.params, site)
    }

    pub fn has_recipe(&self) -> bool {
        self.def.recipe.is_some()
    }

    /// The steps that it is made of, for inputs and outputs of these signatures.
    pub fn recipe(&self, signatures: [Vec<Signature>; 2], training: bool) -> Option<Recipe> {
        let rule = self.def.recipe.as_ref()?;
        Recipe::new(self.name, signatures, training, |recipe| rule(&*self.params, recipe)).ok()
    }

    /// Equal for clones, and for no other instance that is alive.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.params).addr()
    }

    pub fn infer_shapes(
        &self,
        inputs: &mut [PartialShape],
        outputs: &mut [PartialShape],
    ) -> Result<()> {
        (self.def.infer_shapes)(&*self.params, inputs, outputs)?;
        outputs.iter().filter_map(PartialShape::rank).try_for_each(check_rank)
    }

    pub fn infer_types(
        &self,
        inputs: &mut [Option<DType>],
        outputs: &mut [Option<DType>],
    ) -> Result<()> {
        (self.def.infer_types)(&*self.params, inputs, outputs)
    }

    /// Roughly the number of simple element operations.
    pub fn cost(&self, inputs: &[Tensor], outputs: &[Tensor]) -> usize {
        let extra = self.def.cost.map_or(0, |cost| cost(inputs, outputs));
        inputs.iter().chain(outputs).map(Tensor::len).fold(extra, usize::saturating_add)
    }

    pub fn params<P: 'static>(&self) -> Option<&P> {
        self.params.downcast_ref()
    }

    /// Whether it can be a step of a plan: it needs neither a callback nor a look at the data.
    pub fn is_static(&self) -> bool {
        self.def.driver.is_none() && self.def.sizes.is_none()
    }

    /// The output shapes of an operator that is `sized_by_data`.
    pub fn sizes(&self, inputs: &[Tensor]) -> Result<Vec<Shape>> {
        let sizes = self.def.sizes.as_ref().expect("the operator is sized by data");
        backend::blaming(self.name, || sizes(&*self.params, inputs))
    }

    pub(super) fn apply_gradient_rule(&self, backward: &Backward) -> Result<()> {
        match &self.def.gradient {
            Some(rule) => rule(&*self.params, backward),
            None => bail!("Operator {} is non-differentiable: it has no gradient", self.name),
        }
    }

    pub fn is_view(&self) -> bool {
        self.def.view.is_some()
    }

    /// Output `index` of an operator that `is_view`.
    pub fn view(&self, input: &Tensor, shape: &[usize], index: usize) -> Result<Tensor> {
        self.def.view.as_ref().expect("the operator is a view")(&*self.params, input, shape, index)
    }

    pub fn compute(&self, call: &Call) -> Result<()> {
        if !call.outputs.is_empty() && call.outputs.iter().all(|output| output.len() == 0) {
            return Ok(());
        }
        if Checks::are_on() {
            self.compute_with_checks(call)
        } else {
            self.compute_on_its_device(call)
        }
    }

    pub(super) fn compute_on_its_device(&self, call: &Call) -> Result<()> {
        let compute = self.def.compute.as_ref().expect("it has no driver");
        let (Call { inputs, outputs, .. }, crosses_devices) = (*call, self.def.crosses_devices);
        Operation { name: self.name, inputs, outputs, crosses_devices }
            .run(self.written_inputs(), |inputs, outputs| {
                compute(&*self.params, &Call { inputs, outputs, ..*call })
            })
    }
}
