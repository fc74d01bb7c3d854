//! Swishes, hard swishes, Mish and hard sigmoids, in any spelling, as one pass in place of up to five.

use super::simd::several::Several;
use super::simd::{Math, vectorized};
use super::vector_math::{tanh_of_softrelu, times_sigmoid};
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
    /// Only a part of a formula has this one or the next.
    Line,
    Softrelu,
    TanhOfSoftrelu,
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
        Some(parts[formula.0.len() - 1]).filter(Self::is_whole)
    }

    fn is_whole(&self) -> bool {
        !matches!(self.curve, Curve::Line | Curve::Softrelu)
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
        let curved = |operand| value(operand).filter(Self::is_whole);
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
            Part::Map(Unary::Softrelu, x) => Some(Self { curve: Curve::Softrelu, ..input(x)? }),
            Part::Map(Unary::Tanh, x) => {
                let soft = value(x).filter(|gate| gate.curve == Curve::Softrelu)?;
                Some(Self { curve: Curve::TanhOfSoftrelu, ..soft })
            }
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
        /// Rows that fill no three vectors go three at a time.
        macro_rules! each {
            (|$x:ident| $result:expr) => {{
                let across = len >= 4 * Several::<V>::LANES || rows < 3;
                let (down, step) = if across { (1, Several::<V>::LANES) } else { (3, V::LANES) };
                for row in (0..rows).step_by(down) {
                    for at in (0..len).step_by(step) {
                        let mut places = [(0, 0); 3];
                        for (i, place) in places.iter_mut().enumerate() {
                            let (row, at) = if across { (row, at + i * V::LANES) } else { (row + i, at) };
                            *place = (row * stride + at, if row < rows { len.saturating_sub(at) } else { 0 });
                        }
                        let mut $x = Several([V::zero(); 3]);
                        // SAFETY: by the contract above. A place past the end has no lanes.
                        unsafe {
                            for (x, (at, count)) in $x.0.iter_mut().zip(places) {
                                *x = V::load_up_to(from.at(at).get(), count);
                            }
                            for (result, (at, count)) in $result.0.into_iter().zip(places) {
                                result.store_up_to(to.at(at).get(), count);
                            }
                        }
                    }
                }
            }};
        }
        let (factor, line) = (Several::<V>::splat(gate.factor), [gate.slope, gate.offset]);
        macro_rules! passed {
            ($x:ident) => { if gate.passes_input { $x } else { Several::<V>::splat(1.0) } };
        }
        match gate.curve {
            Curve::Sigmoid if gate.passes_input && gate.factor == 1.0 => each!(|x| times_sigmoid(x, x, line)),
            Curve::Sigmoid => each!(|x| times_sigmoid(passed!(x) * factor, x, line)),
            Curve::TanhOfSoftrelu => each!(|x| (tanh_of_softrelu(x) * factor * passed!(x))),
            _ => each!(|x| (gate.hard_share(x) * passed!(x))),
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
        let softrelu = Part::Map(Unary::Softrelu, Input(0));
        let gates = [
            vec![shifted, clipped, sixth(Earlier(1))],
            vec![shifted, clipped, sixth(Earlier(1)), times(Input(0), Earlier(2))],
            vec![shifted, clipped, times(Earlier(1), Input(0)), sixth(Earlier(2))],
            vec![Part::Map(Unary::HardSigmoid(0.2, 0.5), Input(0)), times(Input(0), Earlier(0))],
            vec![sigmoid(Input(0)), times(Input(0), Earlier(0))],
            vec![times(Number(1.702), Input(0)), sigmoid(Earlier(0)), times(Earlier(1), Input(0))],
            vec![times(Number(2.0), Input(0)), sigmoid(Earlier(0))],
            vec![softrelu, Part::Map(Unary::Tanh, Earlier(0)), times(Input(0), Earlier(1))],
        ];
        let extremes = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, -1e30, 64.0, -90.0];
        let mut x: Vec<_> = (-52..53).map(|i| i as f32 / 7.0).chain(extremes).collect();
        for (formula, rows) in gates.map(Formula).iter().flat_map(|one| [(one, 1), (one, 7)]) {
            let (mut got, mut want, len) = (x.clone(), x.clone(), x.len() / rows);
            evaluate_run(formula, &[&x], 0, &mut want);
            let pointers = [Ptr(got.as_mut_ptr()), Ptr(x.as_mut_ptr())];
            // SAFETY: both are that long.
            unsafe { Gate::of(formula).unwrap().apply(pointers, [rows, len], len) };
            let agree = |(a, b): (&f32, &f32)| {
                let is_huge_neighbour = b.abs() >= 1e30 && a.to_bits().abs_diff(b.to_bits()) <= 1;
                (a - b).abs() < 1e-6 || is_huge_neighbour || a.is_nan() && b.is_nan()
            };
            assert!(got.iter().zip(&want).all(agree), "{formula}");
        }
        let others = [
            vec![shifted, clipped, times(Earlier(1), Input(1))],
            vec![shifted, clipped, times(Earlier(1), Earlier(0))],
            vec![shifted, clipped, Part::Map(Unary::Clip(1.0, 2.0), Earlier(1))],
            vec![shifted, sixth(Earlier(0))],
            vec![softrelu, times(Input(0), Earlier(0))],
            vec![sigmoid(Input(0)), sigmoid(Earlier(0))],
            vec![times(Input(0), Number(2.0)), times(Earlier(0), Input(0))],
        ];
        others.map(Formula).iter().for_each(|formula| assert_eq!(Gate::of(formula), None));
    }
}
