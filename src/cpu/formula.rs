//! Evaluates a formula a short run at a time, so that its parts never leave the first-level cache.

use super::gate::Gate;
use super::low_precision::round_if_linear;
use super::rounding::Rounding;
use super::simd::vectorized;
use super::view::Ptr;
use super::{View, binary, elementwise, lookup, unary};
use crate::base::formula::{Formula, Operand, Part};
use crate::base::math::Binary::{self, Add, Div, Mul, Sub};
use std::mem::MaybeUninit;

/// The most elements in one run.
pub const RUN: usize = 512;

/// Room for `N` runs.
#[repr(align(64))]
pub struct Runs<const N: usize>(MaybeUninit<[[f32; RUN]; N]>);

impl<const N: usize> Runs<N> {
    #[inline(always)]
    pub fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub fn first(&mut self) -> Ptr<f32> {
        Ptr(self.0.as_mut_ptr().cast())
    }

    pub fn starts(&mut self) -> [Ptr<f32>; N] {
        let first = self.first();
        std::array::from_fn(|index| first.at(index * RUN))
    }
}

/// All views have one shape. An input may be the very same view as the output.
pub fn evaluate(formula: &Formula, out: View, inputs: &[View]) {
    let rounding = Rounding::ending(formula).filter(|_| out.dtype().is_byte());
    let before_rounding = rounding.map(|(value, _)| formula.up_to(value));
    let (whole, formula) = (formula, before_rounding.as_ref().unwrap_or(formula));
    let cost =
        |part: &Part| if let Part::Map(function, _) = part { unary::cost(*function) } else { 1 };
    let cost = formula.0.iter().map(cost).sum();
    if lookup::pays_off(out, inputs, cost) {
        return lookup::evaluate(whole, out, inputs[0]);
    }
    if rounding.and_then(|ending| round_if_linear(out, ending, whole, inputs)).is_some() {
        return;
    }
    let gate = Gate::of(formula);
    let kernel = |inputs: &[&[f32]], out: &mut [f32]| {
        if let Some(gate) = gate {
            let pointers = [Ptr(out.as_mut_ptr()), Ptr(inputs[0][..out.len()].as_ptr().cast_mut())];
            // SAFETY: they are two slices of that length.
            return unsafe { gate.apply(pointers, [1, out.len()], 0) };
        }
        for (start, out) in (0..).step_by(RUN).zip(out.chunks_mut(RUN)) {
            evaluate_run(formula, inputs, start, out);
        }
    };
    let out = (out, rounding.map(|(_, rounding)| rounding));
    elementwise::run_up_to::<f32, { Formula::MAX_INPUTS }>(out, inputs, cost, &kernel);
}

/// Reads each input from `start` on.
pub fn evaluate_run(formula: &Formula, inputs: &[&[f32]], start: usize, out: &mut [f32]) {
    let (parts, len) = (&formula.0, out.len());
    assert!(len <= RUN && parts.len() <= Formula::MAX_PARTS);
    let (mut results, mut numbers) = (Runs::<{ Formula::MAX_PARTS }>::new(), Runs::<3>::new());
    let (results, numbers) = (results.first(), numbers.first());
    for (index, &part) in parts.iter().enumerate() {
        // SAFETY: an earlier part has been written, and each operand has a run of numbers to itself.
        let values = |operand, position: usize| unsafe {
            match operand {
                Operand::Input(i) => &inputs[i][start..start + len],
                Operand::Part(i) => {
                    assert!(i < index);
                    results.at(i * RUN).slice(len)
                }
                Operand::Number(value) => {
                    fill(numbers.at(position * RUN).slice_mut(len), value as f32);
                    numbers.at(position * RUN).slice(len)
                }
            }
        };
        let to = if index + 1 == parts.len() {
            &mut *out
        } else {
            // SAFETY: no operand is this part.
            unsafe { results.at(index * RUN).slice_mut(len) }
        };
        match part {
            Part::Copy(x) => to.copy_from_slice(values(x, 0)),
            Part::Map(function, x) => unary::map_run(function, values(x, 0), to),
            Part::Zip(function @ (Add | Sub | Mul | Div), x, Operand::Number(number))
            | Part::Zip(function @ (Add | Mul), Operand::Number(number), x) => {
                with_number(function, values(x, 0), number as f32, to)
            }
            Part::Zip(function, a, b) => binary::zip_f32(function, values(a, 0), values(b, 1), to),
            Part::Choose(condition, a, b) => {
                choose([values(condition, 0), values(a, 1), values(b, 2)], to)
            }
        }
    }
}

vectorized! {
    pub fn fill<V>(out: &mut [f32], value: f32) {
        out.fill(value)
    }
}

vectorized! {
    fn with_number<V>(function: Binary, x: &[f32], number: f32, out: &mut [f32]) {
        let pairs = out.iter_mut().zip(x);
        match function {
            Add => pairs.for_each(|(out, x)| *out = x + number),
            Sub => pairs.for_each(|(out, x)| *out = x - number),
            Mul => pairs.for_each(|(out, x)| *out = x * number),
            _ => pairs.for_each(|(out, x)| *out = x / number),
        }
    }
}

vectorized! {
    fn choose<V>(operands: [&[f32]; 3], out: &mut [f32]) {
        let [conditions, a, b] = operands;
        for (((out, &condition), &a), &b) in out.iter_mut().zip(conditions).zip(a).zip(b) {
            // With no branch, which the compiler would otherwise take to spare a load.
            let mask = u32::from(condition != 0.0).wrapping_neg();
            *out = f32::from_bits(a.to_bits() & mask | b.to_bits() & !mask);
        }
    }
}
