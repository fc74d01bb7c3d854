//! Where along an axis the largest or smallest value lies.

use super::fold::{Fold, is_nan, with_constant_fold};
use crate::base::DType;
use crate::cpu::View;
use crate::cpu::binary::Arithmetic;
use crate::cpu::elementwise::BLOCK;
use crate::cpu::simd::vectorized;
use crate::engine::parallel_chunks;

/// Columns that are searched together.
const TILE: usize = 256;

/// `x` is plain, not empty, of a compute type and of shape `outer x count x inner`. `out` is plain
/// int64, `outer x inner`. `fold` is `Max` or `Min`. The first NaN wins, else the first of equals.
pub fn find_extremes(fold: Fold, out: View, x: View) {
    let (count, inner) = (x.shape()[1], x.shape()[2]);
    out.with_slice_mut(|out: &mut [i64]| {
        let chunk_len = if inner == 1 { (BLOCK / count).max(1) } else { TILE };
        parallel_chunks(out, chunk_len, chunk_len * count, |chunk, out| {
            let search = Search { fold, count, inner, first: chunk * chunk_len };
            match x.dtype() {
                DType::F32 => search_f32(search, x.as_slice(), out),
                DType::F64 => search.run::<f64>(x.as_slice(), out),
                _ => search.run::<i64>(x.as_slice(), out),
            }
        })
    });
}

#[derive(Clone, Copy)]
struct Search {
    fold: Fold,
    count: usize,
    inner: usize,
    /// The number of the first result.
    first: usize,
}

#[inline(always)]
fn beats<T: Arithmetic>(fold: Fold, x: T, best: T) -> bool {
    (if fold == Fold::Max { x > best } else { x < best }) | (is_nan(x) & !is_nan(best))
}

impl Search {
    #[inline(always)]
    fn run<T: Arithmetic>(self, x: &[T], mut out: &mut [i64]) {
        let Self { fold, count, inner, mut first } = self;
        if inner == 1 {
            for (out, row) in out.iter_mut().zip(x[first * count..].chunks_exact(count)) {
                let better = |best, at| if beats(fold, row[at], row[best]) { at } else { best };
                *out = (1..count).fold(0, better) as i64;
            }
            return;
        }
        let mut best = [T::default(); TILE];
        while !out.is_empty() {
            let width = out.len().min(inner - first % inner);
            let (positions, rest) = out.split_at_mut(width);
            let x = &x[first / inner * count * inner + first % inner..];
            best[..width].copy_from_slice(&x[..width]);
            positions.fill(0);
            with_constant_fold!(fold in [Max, Min] => for row in 1..count {
                let places = best.iter_mut().zip(positions.iter_mut());
                for ((best, position), &x) in places.zip(&x[row * inner..]) {
                    let wins = beats(fold, x, *best);
                    *position = if wins { row as i64 } else { *position };
                    *best = if wins { x } else { *best };
                }
            });
            (out, first) = (rest, first + width);
        }
    }
}

vectorized! {
    fn search_f32<V>(search: Search, x: &[f32], out: &mut [i64]) {
        let Search { fold, count, inner, first } = search;
        if inner > 1 || count < 2 * V::LANES {
            return search.run(x, out);
        }
        // Vectors find the part of a row that holds the winner, and only that part is scanned.
        const PART: usize = 256;
        let rows = x[first * count..].chunks_exact(count);
        with_constant_fold!(fold in [Max, Min] => for (out, row) in out.iter_mut().zip(rows) {
            let (mut best, mut start) = (row[0], 0);
            for (index, part) in row.chunks(PART).enumerate() {
                let extreme = fold.block::<V>(part, 0.0);
                if beats(fold, extreme, best) {
                    (best, start) = (extreme, index * PART);
                }
            }
            let offset = row[start..].iter().position(|&x| x == best || x.is_nan());
            *out = (start + offset.unwrap_or(0)) as i64;
        })
    }
}
