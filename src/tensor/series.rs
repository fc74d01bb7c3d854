//! Ranges, tables of a function, and running sums.

use super::Tensor;
use crate::base::dtype::with_element;
use crate::base::{DType, Element, Result};
use crate::engine::parallel_chunks;

impl Tensor {
    /// Sets each element to a function of its number.
    pub fn tabulate<T: Element>(&self, value: impl Fn(usize) -> T + Sync) -> Result<()> {
        const CHUNK_LEN: usize = 4096;
        self.write(|out| {
            parallel_chunks(out, CHUNK_LEN, CHUNK_LEN, |chunk, out| {
                out.iter_mut()
                    .enumerate()
                    .for_each(|(i, slot)| *slot = value(chunk * CHUNK_LEN + i));
            });
            Ok(())
        })
    }

    /// Element `i` becomes `start + i / repeat * step`. The start and the step take this tensor's type
    /// first, so integers have whole steps.
    pub fn fill_range(&self, start: f64, step: f64, repeat: i32) -> Result<()> {
        if self.is_on_gpu() && self.is_plain() {
            return self.fill_range_on_gpu(start, step, repeat.into());
        }
        let steps = |i: usize| if repeat == 1 { i as i64 } else { i as i64 / i64::from(repeat) };
        match self.dtype.compute_type() {
            DType::F32 => self.tabulate(|i| start as f32 + steps(i) as f32 * step as f32),
            DType::F64 => self.tabulate(|i| start + steps(i) as f64 * step),
            _ => self.tabulate(|i| (start as i64).wrapping_add(steps(i).wrapping_mul(step as i64))),
        }
    }

    /// Running sums along an axis of this plain tensor, in place.
    pub fn accumulate(&self, axis: usize) -> Result<()> {
        if self.is_on_gpu() {
            return self.accumulate_on_gpu(axis);
        }
        let (extent, stride) = (self.shape()[axis], self.shape()[axis + 1..].iter().product());
        with_element!(self.dtype, T => self.update::<T>(|values| {
            accumulate(values, extent, stride);
            Ok(())
        }))
    }
}

/// Each sum of a line up to this long is rounded before the next element is added, which gives NumPy's
/// very numbers. A longer line would drift that way, so its running total is kept wider.
pub(super) const SHORT_LINE: usize = 32;

fn accumulate<T: Element>(values: &mut [T], extent: usize, stride: usize) {
    /// How many neighbouring lines are summed side by side.
    const LINES: usize = 256;
    parallel_chunks(values, extent * stride, extent * stride, |_, slab| {
        if !T::DTYPE.is_float() || extent <= SHORT_LINE {
            let add = |a: T, b: T| match T::DTYPE.is_float() {
                true => T::from_f64(a.to_f64() + b.to_f64()),
                false => T::from_i64(a.to_i64().wrapping_add(b.to_i64())),
            };
            return (stride..slab.len()).for_each(|i| slab[i] = add(slab[i - stride], slab[i]));
        }
        let add = |total: &mut f64, value: &mut T| {
            *total += value.to_f64();
            *value = T::from_f64(*total);
        };
        if stride == 1 {
            let mut total = -0.0;
            return slab.iter_mut().for_each(|value| add(&mut total, value));
        }
        for first in (0..stride).step_by(LINES) {
            let mut totals = [-0.0; LINES];
            for row in slab.chunks_mut(stride) {
                totals.iter_mut().zip(&mut row[first..]).for_each(|(total, x)| add(total, x));
            }
        }
    });
}
