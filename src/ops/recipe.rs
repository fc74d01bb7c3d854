//! Operators that are made of simpler ones. A rule lists the steps, for the signatures at hand. A
//! call runs those in turn, and the compiler splices them into a plan, where they fuse.

use super::gradient::{Instruction, Kernel, Slot};
use super::{Call, OpInstance, Primitive};
use crate::base::{DType, Result, Shape, Signature};
use crate::tensor::{Binary, Formula, Operand, Part, Tensor, Unary};
use smallvec::SmallVec;

/// The operator's inputs are the first slots, and the results of the steps follow.
pub struct Recipe {
    pub values: Vec<Signature>,
    pub steps: Vec<Instruction>,
    /// Each is the result of a step, and no two are the same.
    pub outputs: Vec<Slot>,
    pub(super) training: bool,
    name: &'static str,
    input_count: usize,
    wanted: Vec<Signature>,
}

impl Recipe {
    /// `rule` returns the slot of each output.
    pub(super) fn new(
        name: &'static str,
        [inputs, wanted]: [Vec<Signature>; 2],
        training: bool,
        rule: impl FnOnce(&mut Self) -> Result<Vec<Slot>>,
    ) -> Result<Self> {
        let (steps, outputs, input_count) = (Vec::new(), Vec::new(), inputs.len());
        let mut recipe =
            Self { values: inputs, steps, outputs, training, name, input_count, wanted };
        for (slot, wanted) in rule(&mut recipe)?.into_iter().zip(recipe.wanted.clone()) {
            assert_eq!(recipe.dtype(slot), wanted.dtype, "a recipe has made the wrong dtype");
            let is_own = slot >= input_count
                && !recipe.outputs.contains(&slot)
                && recipe.values[slot] == wanted;
            let slot = if is_own { slot } else { recipe.view(slot, &wanted.shape) };
            recipe.outputs.push(slot);
        }
        Ok(recipe)
    }

    pub(super) fn run(&self, call: &Call) -> Result<()> {
        let mut values: Vec<Tensor> = call.inputs.into();
        for Instruction { op, inputs, outputs } in &self.steps {
            for slot in outputs.clone() {
                let Signature { shape, dtype } = &self.values[slot];
                values.push(match self.outputs.iter().position(|&output| output == slot) {
                    Some(output) => call.outputs[output].clone(),
                    None => call.outputs[0].scratch(shape, *dtype)?,
                });
            }
            if values[outputs.clone()].iter().all(|output| output.len() == 0) {
                continue;
            }
            let inputs: SmallVec<[_; 4]> =
                inputs.iter().map(|&slot| values[slot].clone()).collect();
            op.compute_on_its_device(&Call {
                inputs: &inputs,
                outputs: &values[outputs.clone()],
                ..*call
            })?;
        }
        Ok(())
    }

    pub(super) fn input_count(&self) -> usize {
        self.input_count
    }

    /// The signatures of the operator's outputs.
    pub(super) fn wanted(&self) -> &[Signature] {
        &self.wanted
    }

    pub(super) fn shape(&self, slot: Slot) -> Shape {
        self.values[slot].shape.clone()
    }

    pub(super) fn dtype(&self, slot: Slot) -> DType {
        self.values[slot].dtype
    }

    /// Runs an operator, with no regard to its rules of inference. Returns its first result.
    pub(super) fn step(&mut self, op: &OpInstance, inputs: &[Slot], results: &[Signature]) -> Slot {
        let outputs = self.values.len()..self.values.len() + results.len();
        self.values.extend_from_slice(results);
        self.steps.push(Instruction {
            op: op.clone(),
            inputs: inputs.into(),
            outputs: outputs.clone(),
        });
        outputs.start
    }

    /// A step that `compute` runs, and that a plan takes as this primitive.
    pub(super) fn primitive(
        &mut self,
        primitive: Primitive,
        inputs: &[Slot],
        result: Signature,
        compute: impl Fn(&Tensor, &[Tensor]) -> Result<()> + Send + Sync + 'static,
    ) -> Slot {
        let kernel = Kernel::new(self.name, move |call| compute(&call.outputs[0], call.inputs));
        self.step(&kernel.lowering_to(primitive).instance(inputs.len(), 1), inputs, &[result])
    }

    fn view(&mut self, x: Slot, shape: &[usize]) -> Slot {
        let reshape = Kernel::reshape(self.name, shape).instance(1, 1);
        self.step(&reshape, &[x], &[Signature::new(shape, self.dtype(x))])
    }

    pub(super) fn reshape(&mut self, x: Slot, shape: &[usize]) -> Slot {
        if self.values[x].shape[..] == *shape { x } else { self.view(x, shape) }
    }

    /// It is computed in float32, whatever the dtypes. The inputs broadcast to the result.
    pub(super) fn formula(&mut self, formula: Formula, inputs: &[Slot], result: Signature) -> Slot {
        let fit =
            |&input: &Slot| if result.shape.is_empty() { self.reshape(input, &[]) } else { input };
        let (inputs, own): (SmallVec<[_; 4]>, _) =
            (inputs.iter().map(fit).collect(), formula.clone());
        self.primitive(Primitive::Mixed(formula), &inputs, result, move |out, inputs| {
            out.evaluate(&own, inputs)
        })
    }

    /// A float32 formula whose result has the shape of its first input.
    pub(super) fn float(&mut self, formula: Formula, inputs: &[Slot]) -> Slot {
        let result = Signature::new(&self.shape(inputs[0]), DType::F32);
        self.formula(formula, inputs, result)
    }

    pub(super) fn fill(&mut self, shape: &[usize], number: f32) -> Slot {
        self.formula(Formula::constant(number.into()), &[], Signature::new(shape, DType::F32))
    }

    /// An array of one number.
    pub(super) fn number(&mut self, number: f32) -> Slot {
        self.fill(&[1], number)
    }

    pub(super) fn map(&mut self, function: Unary, x: Slot) -> Slot {
        self.float(Formula::unary(function), &[x])
    }

    /// `b` broadcasts to `a`.
    pub(super) fn zip(&mut self, function: Binary, a: Slot, b: Slot) -> Slot {
        self.float(Formula::binary(function), &[a, b])
    }

    pub(super) fn with_number(&mut self, function: Binary, x: Slot, number: f32) -> Slot {
        let part = Part::Zip(function, Operand::Input(0), Operand::Number(number.into()));
        self.float(Formula(vec![part]), &[x])
    }

    /// The same numbers, which the result's dtype must hold.
    pub(super) fn copy(&mut self, x: Slot, result: Signature) -> Slot {
        self.formula(Formula(vec![Part::Copy(Operand::Input(0))]), &[x], result)
    }
}
