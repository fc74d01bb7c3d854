//! The two loops that all elimination is made of. Each works on one strip.

use super::strips::{Entry, Line};
use crate::cpu::simd::{Vector, vectorized};
use std::ops::Range;

/// The strips of some steps, whose lower triangle holds the multipliers.
#[derive(Clone, Copy)]
pub(super) struct Multipliers<'a, T: Entry> {
    pub lines: &'a [Line<T>],
    pub pitch: usize,
    /// The diagonal counts as ones, whatever it holds.
    pub is_unit: bool,
}

#[inline(always)]
fn subtract<V: Vector, T: Entry>(line: &mut Line<T>, factor: T, other: &Line<T>) {
    for lane in 0..T::WIDTH {
        line[lane] = match V::IS_NATIVE {
            true => line[lane].less_product(factor, other[lane]),
            false => line[lane] - factor * other[lane],
        };
    }
}

vectorized! {
    /// Forward substitution: each of the `rows` loses its multiples of those rows of `steps` that lie
    /// above it, in order. `steps` begins where a strip does.
    pub(super) fn substitute<V, T: Entry>(x: &mut [Line<T>], by: Multipliers<T>, steps: Range<usize>, rows: Range<usize>) {
        let mut first = rows.start;
        while first < rows.end {
            first += match rows.end - first {
                6.. => substitute_rows::<V, T, 6>(x, by, &steps, first),
                3.. => substitute_rows::<V, T, 3>(x, by, &steps, first),
                _ => substitute_rows::<V, T, 1>(x, by, &steps, first),
            };
        }
    }
}

/// Returns `ROWS`.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds are what keeps the lines in registers.
fn substitute_rows<V: Vector, T: Entry, const ROWS: usize>(
    x: &mut [Line<T>],
    by: Multipliers<T>,
    steps: &Range<usize>,
    first: usize,
) -> usize {
    let (above, own) = x.split_at_mut(first);
    let own: &mut [_; ROWS] = own.first_chunk_mut().expect("the rows exist");
    let beside =
        |step: usize| &by.lines[(step - steps.start) / T::WIDTH * by.pitch + first..][..ROWS];
    let (mut lines, mut step, end) = (*own, steps.start, steps.end.min(first));
    while step < end {
        let (factors, count) = (beside(step), T::WIDTH.min(end - step));
        for (lane, known) in (0..T::WIDTH).zip(&above[step..step + count]) {
            for r in 0..ROWS {
                subtract::<V, T>(&mut lines[r], factors[r][lane], known);
            }
        }
        step += T::WIDTH;
    }
    *own = lines;
    for step in first..steps.end.min(first + ROWS) {
        let (factors, lane, r) = (beside(step), step % T::WIDTH, step - first);
        if !by.is_unit {
            own[r].iter_mut().for_each(|value| *value = *value / factors[r][lane]);
        }
        let known = own[r];
        for later in r + 1..ROWS {
            subtract::<V, T>(&mut own[later], factors[later][lane], &known);
        }
    }
    ROWS
}

vectorized! {
    /// Factors so many columns of a strip whose first line is on the diagonal. With `swaps`, it notes
    /// there the line that it takes each pivot from. Without, the factor is Cholesky's. Returns false
    /// at a pivot that will not do.
    pub(super) fn factor<V, T: Entry>(x: &mut [Line<T>], count: usize, swaps: Option<&mut [usize]>) -> bool {
        let mut swaps = swaps;
        for lane in 0..count.min(T::WIDTH) {
            if let Some(swaps) = &mut swaps {
                swaps[lane] = lane + largest(&x[lane..], lane);
                x.swap(lane, swaps[lane]);
            }
            let (mut line, mut pivot) = (x[lane], x[lane][lane]);
            if swaps.is_none() && pivot > T::ZERO {
                pivot = pivot.sqrt();
                line.iter_mut().for_each(|value| *value = *value / pivot);
                x[lane][lane] = pivot;
            } else if swaps.is_none() || pivot == T::ZERO {
                return false;
            }
            for i in 0..T::WIDTH {
                line[i] = if i > lane { line[i] } else { T::ZERO };
            }
            for below in &mut x[lane + 1..] {
                let multiplier = below[lane] / pivot;
                let mut rest = *below;
                subtract::<V, T>(&mut rest, multiplier, &line);
                // As one store, which the next pivot can read without waiting.
                for i in 0..T::WIDTH {
                    rest[i] = if i == lane { multiplier } else { rest[i] };
                }
                *below = rest;
            }
        }
        true
    }
}

/// The first line with the greatest magnitude in this lane.
#[inline(always)]
fn largest<T: Entry>(lines: &[Line<T>], lane: usize) -> usize {
    let (mut best, mut most) = (0, T::ZERO);
    while let Some(later) = lines[best..].iter().position(|line| line[lane].abs() > most) {
        best += later;
        most = lines[best][lane].abs();
    }
    best
}
