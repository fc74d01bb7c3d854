//! Swishes, hard swishes and hard sigmoids, in any spelling, as one pass in place of up to five.

use super::simd::several::Several;
use super::simd::{Math, vectorized};
use super::vector_math::sigmoid;
use super::view::Ptr;
use crate::base::formula::{Formula, Operand, Part};
use crate::base::math::{Binary, Unary};

/// `curve(x * slope + offset) * factor`, and perhaps times `x` again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gate {
    slope: f32,
    offset: f32,
    curve: Curve,
    /// Those of a clamp.
    bounds: [f32; 2],
    factor: f32,
    pub(super) passes_input: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Curve {
    /// Only a part of a formula has this one.
    Line,
    Clamp,
    Sigmoid,
}

impl Gate {
    const INPUT: Self = Self {
        slope: 1.0,
        offset: 0.0,
        curve: Curve::Line,
        bounds: [0.0, 1.0],
        factor: 1.0,
        passes_input: false,
    };

    /// The gate that a formula of several parts amounts to, if it is one of input 0 alone.
    pub fn of(formula: &Formula) -> Option<Self> {
        let mut parts = [Self::INPUT; 6];
        if !(2..=parts.len()).contains(&formula.0.len()) {
            return None;
        }
        for (index, &part) in formula.0.iter().enumerate() {
            parts[index] = Self::of_part(part, &parts)?;
        }
        Some(parts[formula.0.len() - 1]).filter(|gate| gate.curve != Curve::Line)
    }

    fn of_part(part: Part, earlier: &[Self]) -> Option<Self> {
        use Operand::Number;
        let value = |operand| match operand {
            Operand::Input(0) => Some(Self::INPUT),
            Operand::Part(index) => Some(earlier[index]),
            _ => None,
        };
        let input = |operand| value(operand).filter(|gate| *gate == Self::INPUT);
        let line = |operand| value(operand).filter(|gate| gate.curve == Curve::Line);
        let curved = |operand| value(operand).filter(|gate| gate.curve != Curve::Line);
        let scaled = |gate: Self, factor: f64| {
            let factor = (f64::from(gate.factor) * factor) as f32;
            (1e-4..1e4).contains(&factor.abs()).then_some(Self { factor, ..gate })
        };
        match part {
            Part::Zip(Binary::Add, x, Number(n)) | Part::Zip(Binary::Add, Number(n), x) => {
                Some(Self { offset: n as f32, ..input(x)? })
            }
            Part::Map(Unary::Clip(min, max), x) if min <= max => {
                Some(Self { curve: Curve::Clamp, bounds: [min, max], ..line(x)? })
            }
            Part::Map(Unary::HardSigmoid(slope, offset), x) => {
                Some(Self { slope, offset, curve: Curve::Clamp, ..input(x)? })
            }
            Part::Map(Unary::Sigmoid, x) => Some(Self { curve: Curve::Sigmoid, ..line(x)? }),
            Part::Zip(Binary::Mul, x, Number(n)) | Part::Zip(Binary::Mul, Number(n), x) => {
                input(x).map(|x| Self { slope: n as f32, ..x }).or_else(|| scaled(curved(x)?, n))
            }
            Part::Zip(Binary::Div, x, Number(n)) => {
                // The largest result must stay what a division gives: 6 / 6 is exactly 1.
                let [_, max] = curved(x)?.bounds;
                scaled(curved(x)?, n.recip()).filter(|_| max * n.recip() as f32 == max / n as f32)
            }
            Part::Zip(Binary::Mul, a, b) => {
                let gate = input(a).and(curved(b)).or(input(b).and(curved(a)))?;
                (!gate.passes_input).then_some(Self { passes_input: true, ..gate })
            }
            _ => None,
        }
    }

    /// Whether its curve is a clamp.
    pub fn is_hard(&self) -> bool {
        self.curve == Curve::Clamp
    }

    /// The result of a hard gate, before any multiplication by `x`.
    #[inline(always)]
    pub(super) fn hard_share<V: Math>(&self, x: V) -> V {
        let (line, [min, max]) =
            (x.mul_add(V::splat(self.slope), V::splat(self.offset)), self.bounds);
        V::splat(max).min(V::splat(min).max(line)) * V::splat(self.factor)
    }

    /// Applies it to so many rows of so many floats, which start `stride` apart.
    ///
    /// # Safety
    /// Those must be valid at both pointers, which are equal or do not overlap.
    pub unsafe fn apply(self, [to, from]: [Ptr<f32>; 2], extents: [usize; 2], stride: usize) {
        // SAFETY: by the contract above.
        unsafe { apply_to_rows(self, to, from, extents, stride) }
    }
}

vectorized! {
    /// # Safety
    /// As for `Gate::apply`.
    unsafe fn apply_to_rows<V>(gate: Gate, to: Ptr<f32>, from: Ptr<f32>, extents: [usize; 2], stride: usize) {
        let [rows, len] = extents;
        for start in (0..rows).map(|row| row * stride) {
            for at in (0..len).step_by(Several::<V>::LANES) {
                // SAFETY: by the contract above.
                unsafe {
                    let x = Several::<V>::load_up_to(from.at(start + at).get(), len - at);
                    let share = match gate.is_hard() {
                        true => gate.hard_share(x),
                        false => sigmoid(x.mul_add(Several::splat(gate.slope), Several::splat(gate.offset))) * Several::splat(gate.factor),
                    };
                    let result = if gate.passes_input { share * x } else { share };
                    result.store_up_to(to.at(start + at).get(), len - at);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::formula::evaluate_run;
    use Operand::{Input, Number, Part as Earlier};

    #[test]
    fn each_spelling_gives_what_its_parts_give() {
        let shifted = Part::Zip(Binary::Add, Input(0), Number(3.0));
        let clipped = Part::Map(Unary::Clip(0.0, 6.0), Earlier(0));
        let times = |a, b| Part::Zip(Binary::Mul, a, b);
        let sixth = |x| Part::Zip(Binary::Div, x, Number(6.0));
        let sigmoid = |x| Part::Map(Unary::Sigmoid, x);
        let gates = [
            vec![shifted, clipped, sixth(Earlier(1))],
            vec![shifted, clipped, sixth(Earlier(1)), times(Input(0), Earlier(2))],
            vec![shifted, clipped, times(Earlier(1), Input(0)), sixth(Earlier(2))],
            vec![Part::Map(Unary::HardSigmoid(0.2, 0.5), Input(0)), times(Input(0), Earlier(0))],
            vec![sigmoid(Input(0)), times(Input(0), Earlier(0))],
            vec![times(Number(1.702), Input(0)), sigmoid(Earlier(0)), times(Earlier(1), Input(0))],
        ];
        let mut x: Vec<_> = (-50..50).map(|i| i as f32 / 7.0).chain([f32::NAN]).collect();
        for formula in gates.map(Formula) {
            let (mut got, mut want) = (x.clone(), x.clone());
            evaluate_run(&formula, &[&x], 0, &mut want);
            let pointers = [Ptr(got.as_mut_ptr()), Ptr(x.as_mut_ptr())];
            // SAFETY: both are that long.
            unsafe { Gate::of(&formula).unwrap().apply(pointers, [1, x.len()], 0) };
            let agree = |(a, b): (&f32, &f32)| (a - b).abs() < 1e-6 || a.is_nan() && b.is_nan();
            assert!(got.iter().zip(&want).all(agree), "{formula}");
        }
        let others = [
            vec![shifted, clipped, times(Earlier(1), Input(1))],
            vec![shifted, clipped, times(Earlier(1), Earlier(0))],
            vec![shifted, clipped, Part::Map(Unary::Clip(1.0, 2.0), Earlier(1))],
            vec![shifted, sixth(Earlier(0))],
            vec![sigmoid(Input(0)), sigmoid(Earlier(0))],
            vec![times(Input(0), Number(2.0)), times(Earlier(0), Input(0))],
        ];
        others.map(Formula).iter().for_each(|formula| assert_eq!(Gate::of(formula), None));
    }
}
