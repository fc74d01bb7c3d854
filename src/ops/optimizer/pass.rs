//! One parallel pass over a weight, its gradient and its states.

use super::blocks::{BLOCK_LEN, Float, Given, Number, block_of, load, store, sum_of_squares};
use super::traced;
use crate::base::room::CollectLarge;
use crate::engine;
use crate::ops::prelude::*;
use crate::tensor::{Evaluation, Operand, Part as Step};
use smallvec::SmallVec;
use std::cell::RefCell;

/// The update of one element that has `N` states.
pub trait Formula<const N: usize>: Sync {
    /// Whether it is for `Pass::measure`.
    const MEASURES: bool = false;

    fn step<T: Number>(&self, weight: T, grad: T, states: &mut [T; N]) -> T;
}

/// Tensors of one shape and of any floating-point dtypes, which may overlap.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    /// Arithmetic is done in its compute type.
    pub weight: &'a Tensor,
    pub grad: &'a Tensor,
    pub states: &'a [Tensor],
    /// Each of these gets the result.
    pub results: [Option<&'a Tensor>; 2],
    /// Arrays of one element, for `given`.
    pub numbers: &'a [Tensor],
    /// Where it may wait to run together with the passes of other weights.
    pub batch: Option<&'a RefCell<Vec<Evaluation>>>,
}

/// Replaces a block of weights by the results. Returns the sums of their squares, if it measures.
type Kernel<'a, T> = dyn Fn(&mut [T], &[T], &mut [&mut [T]]) -> [f64; 2] + Sync + 'a;

/// The same block of every written tensor.
type Blocks<'a> = SmallVec<[(&'a mut [u8], DType); 4]>;

impl Pass<'_> {
    /// One of its numbers, for a formula.
    pub fn given(&self, index: usize) -> Result<Given> {
        let read = || Ok(Given::Known(self.numbers[index].read::<f64>()?[0]));
        loop_or_compose(self.weight, read, || Ok(Given::Input(2 + self.states.len() + index)))
    }

    pub fn apply<const N: usize>(&self, formula: &impl Formula<N>) -> Result<()> {
        let traced = || self.submit(self.traced(formula)?.0);
        loop_or_compose(self.weight, || self.run_by_blocks(formula).map(drop), traced)
    }

    /// `apply`, unless the first number is zero or not finite. Then the last of the results becomes
    /// `unchanged`, and all else stays as it is.
    pub fn apply_if_scaled<const N: usize>(
        &self,
        formula: &impl Formula<N>,
        unchanged: &Tensor,
    ) -> Result<()> {
        let out = self.results[1].expect("an update has an output");
        let scale = match self.given(0)? {
            Given::Known(scale) if scale.is_finite() && scale != 0.0 => return self.apply(formula),
            Given::Known(_) => return out.assign(unchanged),
            Given::Input(index) => Operand::Input(index),
        };
        let (Evaluation { mut results, mut formula, mut inputs, compute_type }, _) =
            self.traced(formula)?;
        let is_finite = formula.push(Step::Map(Unary::IsFinite, scale));
        let applies = formula.push(Step::Zip(Binary::LogicalAnd, is_finite, scale));
        for (target, value) in &mut results {
            inputs.push(if target.is_same_view(out) {
                self.readable(unchanged)?
            } else {
                target.clone()
            });
            *value = formula.push(Step::Choose(applies, *value, Operand::Input(inputs.len() - 1)));
        }
        self.submit(Evaluation { results, formula, inputs, compute_type })
    }

    /// Updates the states, and gives the float64 norms of the weight and of the result.
    pub fn measure<const N: usize>(&self, formula: &impl Formula<N>) -> Result<[Tensor; 2]> {
        let (weight, pass) = (self.weight, Pass { results: [None; 2], ..*self });
        let by_blocks = || {
            let [a, b] = pass
                .run_by_blocks(formula)?
                .map(|norm| weight.constant_as(norm.into(), DType::F64));
            Ok([a?, b?])
        };
        loop_or_compose(weight, by_blocks, || {
            let (mut evaluation, value) = pass.traced(formula)?;
            let result = weight.scratch(weight.shape(), evaluation.compute_type)?;
            evaluation.results.push((result.clone(), value));
            evaluation.run()?;
            let [a, b] = [weight, &result].map(|array| {
                let norm = array.scratch(&Shape::from_elem(1, array.rank()), DType::F64)?;
                norm.euclidean_norm(array).and_then(|()| norm.reshape(&[]))
            });
            Ok([a?, b?])
        })
    }

    fn run_by_blocks<const N: usize>(&self, formula: &impl Formula<N>) -> Result<[f64; 2]> {
        match self.weight.dtype() {
            DType::F64 => self.run_as::<f64>(&|w, g, states| step_block(formula, w, g, states)),
            _ => self.run_as::<f32>(&|w, g, states| step_block(formula, w, g, states)),
        }
    }

    fn submit(&self, evaluation: Evaluation) -> Result<()> {
        let Some(batch) = self.batch else { return evaluation.run() };
        batch.borrow_mut().push(evaluation);
        Ok(())
    }

    /// The results and then the states, with the number of results.
    fn written(&self) -> Result<(SmallVec<[&Tensor; 4]>, usize)> {
        let mut written: SmallVec<[&Tensor; 4]> = self.results.into_iter().flatten().collect();
        written.dedup_by(|a, b| a.is_same_view(b));
        let result_count = written.len();
        written.extend(self.states);
        for (i, tensor) in written.iter().enumerate() {
            let is_apart = !written[..i].iter().any(|earlier| earlier.overlaps(tensor));
            ensure!(is_apart, "the output and the states must not share memory");
        }
        Ok((written, result_count))
    }

    /// The input, or a copy if it would be read through one view while it is written through another.
    fn readable(&self, input: &Tensor) -> Result<Tensor> {
        let mut written = self.results.into_iter().flatten().chain(self.states);
        let collides = written.any(|out| out.overlaps(input) && !out.is_same_view(input));
        if collides { input.copy_as(input.dtype()) } else { Ok(input.clone()) }
    }

    /// Also gives the value that is the result.
    fn traced<const N: usize>(&self, formula: &impl Formula<N>) -> Result<(Evaluation, Operand)> {
        let ((written, result_count), (formula, result, states)) =
            (self.written()?, traced::trace(formula));
        let values = std::iter::repeat_n(result, result_count).chain(states);
        let mut inputs = vec![self.readable(self.weight)?, self.readable(self.grad)?];
        inputs.extend_from_slice(self.states);
        for number in self.numbers {
            inputs.push(self.readable(&number.reshape(&[])?)?);
        }
        let results = written.into_iter().cloned().zip(values).collect();
        Ok((
            Evaluation {
                results,
                formula,
                inputs,
                compute_type: self.weight.dtype().compute_type(),
            },
            result,
        ))
    }

    fn run_as<T: Float>(&self, kernel: &Kernel<T>) -> Result<[f64; 2]> {
        let (written, result_count) = self.written()?;
        // Nothing is read through one view while it is written through another.
        let readable = |input: &Tensor| match written.iter().any(|other| other.overlaps(input)) {
            true => input.copy_as(input.dtype()),
            false => input.to_plain(input.dtype()),
        };
        let in_place = result_count > 0 && written[0].is_same_view(self.weight);
        let weight = (!in_place).then(|| readable(self.weight)).transpose()?;
        let grad = readable(self.grad)?;
        let plain = written.iter().map(|tensor| tensor.to_plain(tensor.dtype()));
        let plain = plain.collect::<Result<SmallVec<[Tensor; 4]>>>()?;

        let mut squares = [0.0; 2];
        let block_count = grad.len().div_ceil(BLOCK_LEN);
        let parts = (0..block_count).map(|_| (Blocks::new(), [0.0; 2])).collect_large();
        let (weight, grad_bytes) =
            (weight.as_ref().map(|all| (all.bytes(), all.dtype())), grad.bytes());
        lend_blocks(&plain, parts, &mut |parts| {
            engine::parallel_chunks(parts, 1, BLOCK_LEN * (2 + plain.len()), |index, part| {
                let (blocks, sums) = &mut part[0];
                let (results, states) = blocks.split_at_mut(result_count);
                let weight = weight.as_ref().map(|(bytes, dtype)| block_of(bytes, *dtype, index));
                *sums = run_block(
                    kernel,
                    weight.as_deref(),
                    &block_of(&grad_bytes, grad.dtype(), index),
                    results,
                    states,
                );
            });
            squares = [0, 1].map(|i| parts.iter().map(|(_, sums)| sums[i]).sum());
        });
        written.iter().zip(&plain).try_for_each(|(tensor, plain)| tensor.assign(plain))?;
        Ok(squares.map(f64::sqrt))
    }
}

type Part<'a> = (Blocks<'a>, [f64; 2]);

/// Deals out the memory of plain tensors among `parts`, then runs `body` on them.
fn lend_blocks(tensors: &[Tensor], mut parts: Vec<Part>, body: &mut dyn FnMut(&mut [Part])) {
    let Some((first, rest)) = tensors.split_first() else { return body(&mut parts) };
    first.with_bytes_mut(|bytes| {
        let blocks = bytes.chunks_mut(BLOCK_LEN * first.dtype().size());
        let extended = parts.iter_mut().zip(blocks).map(|((earlier, sums), block)| {
            let earlier = earlier.iter_mut().map(|(bytes, dtype)| (&mut **bytes, *dtype));
            (earlier.chain([(block, first.dtype())]).collect(), *sums)
        });
        lend_blocks(rest, extended.collect_large(), body);
    });
}

/// With no `weight`, the first of the results holds it.
fn run_block<T: Float>(
    kernel: &Kernel<T>,
    weight: Option<&[T]>,
    grad: &[T],
    results: &mut [(&mut [u8], DType)],
    states: &mut [(&mut [u8], DType)],
) -> [f64; 2] {
    let (first, copies) = results.split_at_mut(results.len().min(1));
    let mut first = first
        .first_mut()
        .map_or_else(|| Open { home: None, converted: vec![T::ZERO; grad.len()] }, Open::new);
    if let Some(weight) = weight {
        first.values().copy_from_slice(weight);
    }
    let mut states: SmallVec<[Open<T>; 3]> = states.iter_mut().map(Open::new).collect();
    let mut values: SmallVec<[&mut [T]; 3]> = states.iter_mut().map(Open::values).collect();
    let sums = kernel(first.values(), grad, &mut values);
    copies.iter_mut().for_each(|(bytes, dtype)| store(first.values(), bytes, *dtype));
    sums
}

/// A block that is being changed as `T`. If that took a conversion, dropping it stores it back.
struct Open<'a, T: Float> {
    home: Option<(&'a mut [u8], DType)>,
    converted: Vec<T>,
}

impl<'a, T: Float> Open<'a, T> {
    fn new((bytes, dtype): &'a mut (&mut [u8], DType)) -> Self {
        let converted = if *dtype == T::DTYPE { Vec::new() } else { load(bytes, *dtype).into() };
        Self { home: Some((bytes, *dtype)), converted }
    }

    fn values(&mut self) -> &mut [T] {
        match &mut self.home {
            Some((bytes, dtype)) if *dtype == T::DTYPE => bytemuck::cast_slice_mut(bytes),
            _ => &mut self.converted,
        }
    }
}

impl<T: Float> Drop for Open<'_, T> {
    fn drop(&mut self) {
        if let Some((bytes, dtype)) = self.home.take().filter(|(_, dtype)| *dtype != T::DTYPE) {
            store(&self.converted, bytes, dtype);
        }
    }
}

fn step_block<T: Float, const N: usize, F: Formula<N>>(
    formula: &F,
    weights: &mut [T],
    grads: &[T],
    states: &mut [&mut [T]],
) -> [f64; 2] {
    let measure = |values: &[T]| if F::MEASURES { sum_of_squares(values) } else { 0.0 };
    let before = measure(weights);
    let mut states = states.iter_mut().map(|state| &mut **state);
    let [a, b, c] = std::array::from_fn(|_| states.next().unwrap_or_default());
    step_elements(formula, weights, grads, a, b, c);
    [before, measure(weights)]
}

/// Each state is an argument of its own, which tells the compiler that none aliases another.
#[inline(never)]
fn step_elements<T: Float, const N: usize>(
    formula: &impl Formula<N>,
    weights: &mut [T],
    grads: &[T],
    a: &mut [T],
    b: &mut [T],
    c: &mut [T],
) {
    let len = weights.len();
    let used = |state: usize| if state < N { len } else { 0 };
    let (grads, states) =
        (&grads[..len], [&mut a[..used(0)], &mut b[..used(1)], &mut c[..used(2)]]);
    for i in 0..len {
        let mut values = [T::ZERO; N];
        (0..N).for_each(|state| values[state] = states[state][i]);
        weights[i] = formula.step(weights[i], grads[i], &mut values);
        (0..N).for_each(|state| states[state][i] = values[state]);
    }
}
