//! Rounds floats to the bytes of quantized arrays.

use super::View;
use super::simd::{Vector, vectorized};
use crate::base::formula::{Formula, Operand, Part};
use crate::base::math::{Binary, Unary};
use crate::engine::parallel_chunks;

/// From a float to a byte: `round(clamp(x * factor))`, with halves to the even number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rounding {
    pub factor: f32,
    /// They lie within the range of the output's dtype.
    pub bounds: [f32; 2],
}

impl Rounding {
    /// If the formula ends in such a rounding: the value that is rounded, and how.
    pub fn ending(formula: &Formula) -> Option<(Operand, Self)> {
        let part_of =
            |value| if let Operand::Part(at) = value { Some(formula.0[at]) } else { None };
        let (last, floor) = match *formula.0.last()? {
            Part::Map(Unary::Relu, rounded) => (part_of(rounded)?, 0.0),
            last => (last, f32::NEG_INFINITY),
        };
        let Part::Map(Unary::RoundEven, clipped) = last else { return None };
        let Part::Map(Unary::Clip(min, max), scaled) = part_of(clipped)? else { return None };
        let (value, factor) = match part_of(scaled) {
            Some(Part::Zip(Binary::Mul, value, Operand::Number(factor))) => (value, factor as f32),
            _ => (scaled, 1.0),
        };
        let bounds = [min.max(floor), max.max(floor)];
        (-128.0 <= min && min <= max && max <= 255.0).then_some((value, Self { factor, bounds }))
    }

    #[inline(always)]
    pub fn clamp<V: Vector>(&self, x: V) -> V {
        V::splat(self.bounds[1]).min(V::splat(self.bounds[0]).max(x))
    }
}

/// Both are plain: `x` float32, and `out` bytes.
pub fn round(out: View, x: View, rounding: Rounding) {
    const CHUNK: usize = 4096;
    let x = x.as_slice::<f32>();
    assert!(out.dtype().is_byte() && out.len() == x.len());
    out.with_bytes_mut(|out| {
        parallel_chunks(out, CHUNK, CHUNK, |chunk, out| {
            round_run(out, &x[chunk * CHUNK..], rounding)
        })
    });
}

vectorized! {
    pub fn round_run<V>(out: &mut [u8], x: &[f32], rounding: Rounding) {
        for (out, x) in out.chunks_mut(V::LANES).zip(x.chunks(V::LANES)) {
            let scaled = rounding.clamp(V::read(x) * V::splat(rounding.factor));
            // SAFETY: no more than the slice is written.
            unsafe { scaled.store_bytes_up_to(out.as_mut_ptr(), out.len()) };
        }
    }
}
