//! The gradient builder. An operator's rule describes its backward pass as a few more operators,
//! for the shapes at hand. Autograd runs that description at once; the compiler splices it into a
//! plan. Whatever a rule mentions is kept from the forward pass, and nothing else.
//!
//! A rule written in `Term`s or other operators can be differentiated again. One that uses a
//! `kernel` of its own cannot, unless the kernel is given a rule or a composed form too.

mod derivatives;
mod kernel;
mod linear;
mod term;

pub use kernel::Kernel;
pub use term::Term;

use super::{OpInstance, registry};
use crate::base::error::catch_panic;
use crate::base::params::Pairs;
use crate::base::{DType, Error, PartialShape, Result, Signature, Storage, error};
use smallvec::SmallVec;
use std::cell::RefCell;
use std::ops::Range;

/// A value of a fragment. The operator's inputs come first, then its outputs, then their gradients
/// (the heads), and then the results of the instructions.
pub type Slot = usize;

/// One with no outputs updates a state, and always runs.
#[derive(Clone)]
pub struct Instruction {
    pub op: OpInstance,
    pub inputs: SmallVec<[Slot; 4]>,
    pub outputs: Range<Slot>,
}

impl Instruction {
    fn is_needed(&self, needed: &[bool]) -> bool {
        self.outputs.is_empty() || needed[self.outputs.clone()].contains(&true)
    }
}

/// The backward pass of one operator.
pub struct Fragment {
    pub values: Vec<Signature>,
    pub instructions: Vec<Instruction>,
    /// For each input. `None` is a gradient of zero.
    pub gradients: Vec<Option<Slot>>,
    pub outputs: Range<Slot>,
    pub heads: Range<Slot>,
}

impl Fragment {
    /// Which slots the gradients of the `wanted` inputs depend on.
    pub fn needed(&self, wanted: &[bool]) -> Vec<bool> {
        let mut needed = vec![false; self.values.len()];
        self.wanted_gradients(wanted).for_each(|slot| needed[slot] = true);
        for instruction in self.instructions.iter().rev() {
            if instruction.is_needed(&needed) {
                instruction.inputs.iter().for_each(|&slot| needed[slot] = true);
            }
        }
        needed
    }

    /// Whether it has an effect even if no gradient reaches the operator: it updates a state, or
    /// makes a gradient of its own, as a loss layer does.
    pub fn acts_alone(&self, wanted: &[bool]) -> bool {
        let mut follows_heads = vec![false; self.values.len()];
        follows_heads[self.heads.clone()].fill(true);
        for Instruction { inputs, outputs, .. } in &self.instructions {
            let follows = inputs.iter().any(|&slot| follows_heads[slot]);
            follows_heads[outputs.clone()].fill(follows);
        }
        self.instructions.iter().any(|instruction| instruction.outputs.is_empty())
            || self.wanted_gradients(wanted).any(|slot| !follows_heads[slot])
    }

    /// The slots of those that are not zero.
    pub fn wanted_gradients(&self, wanted: &[bool]) -> impl Iterator<Item = Slot> {
        self.gradients.iter().zip(wanted).filter_map(|(slot, &wanted)| slot.filter(|_| wanted))
    }

    /// The instructions that make a needed slot.
    pub fn instructions_for<'a>(
        &'a self,
        needed: &'a [bool],
    ) -> impl Iterator<Item = &'a Instruction> {
        self.instructions.iter().filter(|instruction| instruction.is_needed(needed))
    }
}

/// What a gradient rule is given. What does not lead to a wanted gradient is dropped afterwards, so
/// a rule need not ask `wants` except to spare a kernel some work.
pub struct Backward {
    fragment: RefCell<Fragment>,
    /// The first error of a `Term`, so that rules read like formulas.
    failure: RefCell<Option<Error>>,
    wanted: Vec<bool>,
    /// Whether the forward pass ran in training mode.
    pub training: bool,
}

impl OpInstance {
    /// `outputs` include the hidden ones. `storage` is that of the inputs, or empty in a plan.
    pub fn differentiate(
        &self,
        (inputs, storage): (Vec<Signature>, &[Storage]),
        outputs: &[Signature],
        wanted: &[bool],
        training: bool,
    ) -> Result<Fragment> {
        let backward = Backward::new(inputs, outputs, wanted, training);
        let outcome = catch_panic(|| {
            self.apply_gradient_rule(&backward)?;
            if storage.is_empty() { Ok(()) } else { self.use_sparse_gradients(storage, &backward) }
        });
        backward.finish(outcome)
    }

    /// The composed form of a kernel that has one. Its `gradients` are the kernel's results.
    pub fn composed(
        &self,
        inputs: Vec<Signature>,
        outputs: &[Signature],
    ) -> Option<Result<Fragment>> {
        let compose = self.params::<Kernel>()?.composition.as_ref()?;
        let wanted = vec![true; inputs.len()];
        let backward = Backward::new(inputs, &[], &wanted, false);
        let results = compose(&Vec::from_iter((0..wanted.len()).map(|i| backward.input(i))));
        let fitted = |(result, like): (Term, &Signature)| {
            Some(result.reshape(&like.shape).cast(like.dtype).slot())
        };
        let slots = results.into_iter().zip(outputs).map(fitted).collect();
        backward.fragment.borrow_mut().gradients = slots;
        Some(backward.finish(Ok(())))
    }
}

impl Backward {
    fn new(
        mut values: Vec<Signature>,
        outputs: &[Signature],
        wanted: &[bool],
        training: bool,
    ) -> Self {
        let (first_output, first_head) = (values.len(), values.len() + outputs.len());
        values.extend(outputs.iter().chain(outputs).cloned());
        let fragment = Fragment {
            gradients: vec![None; first_output],
            outputs: first_output..first_head,
            heads: first_head..values.len(),
            instructions: Vec::new(),
            values,
        };
        Self { fragment: fragment.into(), failure: None.into(), wanted: wanted.into(), training }
    }

    fn finish(self, outcome: Result<()>) -> Result<Fragment> {
        self.failure.into_inner().map_or(outcome, Err)?;
        Ok(self.fragment.into_inner())
    }

    pub fn input_count(&self) -> usize {
        self.wanted.len()
    }

    pub fn input(&self, index: usize) -> Term<'_> {
        assert!(index < self.input_count());
        Term::new(self, index)
    }

    pub fn output(&self, index: usize) -> Term<'_> {
        Term::new(self, self.fragment.borrow().outputs.clone().nth(index).expect("no such output"))
    }

    /// The gradient of an output: zeros if nothing used that output.
    pub fn head(&self, index: usize) -> Term<'_> {
        Term::new(self, self.fragment.borrow().heads.clone().nth(index).expect("no such output"))
    }

    pub fn wants(&self, input: usize) -> bool {
        self.wanted.get(input) == Some(&true)
    }

    /// Sets an input's gradient, summing over the axes that the input was broadcast along and
    /// casting to its dtype. An input that is not set has a gradient of zero.
    pub fn set(&self, input: usize, gradient: Term) {
        let Signature { shape, dtype } = self.input(input).signature();
        let slot = gradient.sum_to(&shape).cast(dtype).slot();
        self.fragment.borrow_mut().gradients[input] = Some(slot);
    }

    /// Multiplies the gradient that has been set for an input.
    pub fn scale(&self, input: usize, factor: Term) {
        let slot = self.fragment.borrow().gradients[input];
        slot.into_iter().for_each(|slot| self.set(input, Term::new(self, slot) * factor));
    }

    pub fn full(&self, signature: Signature, value: f64) -> Term<'_> {
        self.run(Kernel::fill(value).elementwise().gradient(|_| Ok(())), &[], signature)
    }

    /// A number, which broadcasts against any shape.
    pub fn constant(&self, value: f64, dtype: DType) -> Term<'_> {
        self.full(Signature::new(&[], dtype), value)
    }

    /// The one result of a kernel.
    pub fn run(&self, kernel: Kernel, inputs: &[Term], output: Signature) -> Term<'_> {
        self.run_many(kernel, inputs, vec![output])[0]
    }

    pub fn run_many(
        &self,
        kernel: Kernel,
        inputs: &[Term],
        outputs: Vec<Signature>,
    ) -> Vec<Term<'_>> {
        self.emit(kernel.instance(inputs.len(), outputs.len()), inputs, outputs)
    }

    /// Has a kernel write `states`, which are inputs of the operator. It is given them, and then
    /// `operands`. The operator must be declared with `updates_in_backward`.
    pub fn update(&self, kernel: Kernel, states: &[Term], operands: &[Term]) {
        self.run_many(kernel.writing(states.len()), &[states, operands].concat(), Vec::new());
    }

    /// The first output of a registered operator.
    pub fn op(&self, name: &str, inputs: &[Term], pairs: &Pairs) -> Result<Term<'_>> {
        let op = registry::find(name)?.instantiate_for(pairs, inputs.len())?;
        let mut shapes: Vec<_> =
            inputs.iter().map(|input| PartialShape::of(&input.shape())).collect();
        let mut dtypes: Vec<_> = inputs.iter().map(|input| Some(input.dtype())).collect();
        let (mut out_shapes, mut out_dtypes) =
            (vec![PartialShape::default(); op.output_count], vec![None; op.output_count]);
        op.infer_shapes(&mut shapes, &mut out_shapes)?;
        op.infer_types(&mut dtypes, &mut out_dtypes)?;
        let signature = |(shape, dtype): (&PartialShape, Option<DType>)| {
            Some(Signature { shape: shape.to_shape()?, dtype: dtype? })
        };
        let outputs = out_shapes.iter().zip(out_dtypes).map(signature).collect::<Option<_>>();
        Ok(self.emit(
            op,
            inputs,
            outputs.ok_or_else(|| error!("cannot infer the outputs of {name}"))?,
        )[0])
    }

    fn emit(&self, op: OpInstance, inputs: &[Term], outputs: Vec<Signature>) -> Vec<Term<'_>> {
        let mut fragment = self.fragment.borrow_mut();
        let slots = fragment.values.len()..fragment.values.len() + outputs.len();
        fragment.values.extend(outputs);
        let inputs = inputs.iter().map(|input| input.slot()).collect();
        fragment.instructions.push(Instruction { op, inputs, outputs: slots.clone() });
        slots.map(|slot| Term::new(self, slot)).collect()
    }

    fn fail(&self, error: Error) {
        self.failure.borrow_mut().get_or_insert(error);
    }
}
