//! The product of a CSR matrix and a dense one.

use super::simd::lanes::{Real, in_lanes};
use crate::base::math::SUM_STRETCH;
use crate::base::room;
use crate::engine;

/// Row `r` has `weights[i]` in column `columns[i]`, for `i` in `offsets[r]..offsets[r + 1]`.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    pub offsets: &'a [i64],
    pub columns: &'a [i64],
    pub weights: &'a [T],
}

/// `out` and `dense` have rows of `width` numbers. Each sum is taken in the stored order.
pub fn multiply<T: Real>(out: &mut [T], matrix: Rows<T>, dense: &[T], width: usize) {
    let rows = matrix.offsets.len() - 1;
    let row_cost = (matrix.weights.len() / rows.max(1) + 1) * (width + 8);
    let per_chunk = (4096 / row_cost).max(1);
    engine::parallel_chunks(out, per_chunk * width, per_chunk * row_cost, |chunk, out| {
        let offsets = &matrix.offsets[chunk * per_chunk..];
        multiply_rows(out, Rows { offsets, ..matrix }, dense, width);
    });
}

fn multiply_long_row<T: Real>(out: &mut [T], row: Rows<T>, dense: &[T]) {
    let (mut totals, end) = (room::filled(0.0, out.len()), row.offsets[1]);
    for start in (row.offsets[0]..end).step_by(SUM_STRETCH) {
        let offsets = &[start, end.min(start + SUM_STRETCH as i64)];
        multiply_rows(out, Rows { offsets, ..row }, dense, totals.len());
        totals.iter_mut().zip(&*out).for_each(|(total, sum)| *total += sum.to_f64());
    }
    out.iter_mut().zip(totals).for_each(|(out, total)| *out = T::from_f64(total));
}

in_lanes! {
    fn multiply_rows<T, L>(out: &mut [T], matrix: Rows<'_, T>, dense: &[T], width: usize) {
        /// The vectors of a result that are summed in registers at once.
        const HELD: usize = 4;
        for (out, ends) in out.chunks_mut(width).zip(matrix.offsets.windows(2)) {
            let stored = ends[0] as usize..ends[1] as usize;
            if stored.len() > SUM_STRETCH {
                multiply_long_row(out, Rows { offsets: ends, ..matrix }, dense);
                continue;
            }
            let terms = matrix.columns[stored.clone()].iter().zip(&matrix.weights[stored]);
            if width == 1 {
                out[0] = terms.fold(T::default(), |sum, (&at, &weight)| sum + weight * dense[at as usize]);
                continue;
            }
            for (block, out) in out.chunks_mut(HELD * L::COUNT).enumerate() {
                let mut sums = [L::of(0.0); HELD];
                for (&column, &weight) in terms.clone() {
                    let row = &dense[column as usize * width + block * HELD * L::COUNT..][..out.len()];
                    for (i, sum) in sums.iter_mut().enumerate() {
                        if i * L::COUNT < row.len() {
                            *sum = L::read(&row[i * L::COUNT..]).mul_add(L::splat(weight), *sum);
                        }
                    }
                }
                for (sum, out) in sums.into_iter().zip(out.chunks_mut(L::COUNT)) {
                    sum.write(out);
                }
            }
        }
    }
}
