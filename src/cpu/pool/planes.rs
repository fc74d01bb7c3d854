//! Pooling of one channel at a time, with vectors along the width. The rows under each output row
//! are first folded into one line, and the lines are then folded along their length.

use super::{Axis, Geometry, Pool, Windows};
use crate::base::room::{self, CollectLarge};
use crate::cpu::reduce::fold::{Fold, first_lanes, with_constant_fold};
use crate::cpu::simd::{MAX_LANES, Vector, vectorized};
use crate::engine::parallel_chunks;

/// Elements in the lines that are made before any is read, so that reads need not wait for stores.
const BATCH: usize = 2048;

/// Windows so close together that it pays to fold one at every position, and then pick.
#[derive(Clone, Copy)]
struct Dense {
    size: usize,
    stride: usize,
}

/// How the lines lie in their buffer.
struct Lines {
    dense: Option<Dense>,
    /// The padding before a line's data.
    margin: usize,
    pitch: usize,
    /// With `dense`, what the width of each window multiplies its result by.
    factors: Vec<f32>,
}

impl Lines {
    fn new(geometry: &Geometry) -> Self {
        let width @ Axis { extent, out_extent, windows } = geometry.axes[2];
        match windows {
            Windows::Sliding { size, stride, pad, .. }
                if stride <= 4 && pad < size && size <= 64 =>
            {
                let is_mean = geometry.pool == Pool::Mean;
                let factor = |index| if is_mean { 1.0 / width.window(index).1 as f32 } else { 1.0 };
                Self {
                    dense: Some(Dense { size, stride }),
                    margin: pad,
                    pitch: (pad + extent).max((out_extent - 1) * stride + size),
                    factors: (0..out_extent).map(factor).collect_large(),
                }
            }
            _ => Self { dense: None, margin: 0, pitch: extent, factors: Vec::new() },
        }
    }

    fn per_batch(&self) -> usize {
        BATCH.div_ceil(self.pitch)
    }
}

pub(super) fn pool(geometry: &Geometry, out: &mut [f32], x: &[f32], row_cost: usize) {
    let lines = Lines::new(geometry);
    let rows = 4 * lines.per_batch();
    let chunk_len = rows * geometry.axes[2].out_extent;
    parallel_chunks(out, chunk_len, rows.saturating_mul(row_cost), |chunk, out| {
        pool_rows(geometry, &lines, chunk * rows, out, x)
    });
}

vectorized! {
    fn pool_rows<V>(
        geometry: &Geometry,
        lines: &Lines,
        first_row: usize,
        out: &mut [f32],
        x: &[f32],
    ) {
        let (fold, width) = (geometry.fold(), &geometry.axes[2]);
        let batch_rows = lines.per_batch().min(out.len() / width.out_extent);
        // Whole vectors run past the last line, and the windows at their positions further still.
        let len = batch_rows * lines.pitch + MAX_LANES + lines.dense.map_or(0, |dense| dense.size);
        let mut buffer = room::filled(fold.start::<f32>(), 2 * len + batch_rows);
        let (folded, rest) = buffer.split_at_mut(len);
        let (slid, row_factors) = rest.split_at_mut(len);
        let batches = out.chunks_mut(batch_rows * width.out_extent).enumerate();
        with_constant_fold!(fold in [MaxOfNumbers, Sum] => for (batch, out) in batches {
            let rows = out.len() / width.out_extent;
            for (row, factor) in row_factors[..rows].iter_mut().enumerate() {
                let line = &mut folded[row * lines.pitch + lines.margin..];
                let out_row = first_row + batch * batch_rows + row;
                let divisor = fold_rows::<V>(fold, geometry, out_row, line, x);
                *factor = if geometry.pool == Pool::Mean { 1.0 / divisor } else { 1.0 };
            }
            if let Some(Dense { size, .. }) = lines.dense {
                let used = (rows * lines.pitch).next_multiple_of(V::LANES);
                slide::<V>(fold, size, &mut slid[..used], folded);
            }
            for (row, out) in out.chunks_exact_mut(width.out_extent).enumerate() {
                let (start, factor) = (row * lines.pitch, row_factors[row]);
                match lines.dense.map(|dense| dense.stride) {
                    Some(1) => pick(fold, out, &slid[start..], 1, &lines.factors, factor),
                    Some(2) => pick(fold, out, &slid[start..], 2, &lines.factors, factor),
                    Some(stride) => pick(fold, out, &slid[start..], stride, &lines.factors, factor),
                    None => for (index, out) in out.iter_mut().enumerate() {
                        let (columns, wide) = width.window(index);
                        let total = fold.block::<V>(&folded[start..][columns], 0.0);
                        let is_mean = geometry.pool == Pool::Mean;
                        *out = if is_mean { total * factor / wide as f32 } else { total };
                    },
                }
            }
        })
    }
}

/// Folds the input rows under `out_row` into `line`, and returns their share of a mean's divisor.
/// The last vector fills its spare lanes with the fold's start, which is also what padding holds.
#[inline(always)]
fn fold_rows<V: Vector>(
    fold: Fold,
    geometry: &Geometry,
    out_row: usize,
    line: &mut [f32],
    x: &[f32],
) -> f32 {
    let (rows, [_, height, width]) = (geometry.row_window(out_row), &geometry.axes);
    let start = V::splat(fold.start());
    let line = &mut line[..width.extent.next_multiple_of(V::LANES)];
    for (index, line) in line.chunks_exact_mut(V::LANES).enumerate() {
        let (column, mut total) = (index * V::LANES, start);
        let left = width.extent - column;
        for z in rows.depths.clone() {
            for y in rows.heights.clone() {
                let at = (rows.image_start + z * height.extent + y) * width.extent + column;
                // SAFETY: windows are clipped to the input, whose length `pool` has checked.
                let value = unsafe { V::load_up_to(x.as_ptr().add(at), left) };
                total = fold.step_lanes(total, value, start);
            }
        }
        (if left < V::LANES { first_lanes(left, total, start) } else { total }).write(line);
    }
    rows.divisor as f32
}

/// Folds the `size` values from each position on. `out` is a whole number of vectors.
#[inline(always)]
fn slide<V: Vector>(fold: Fold, size: usize, out: &mut [f32], values: &[f32]) {
    assert!(out.len() + size <= values.len());
    for (index, out) in out.chunks_exact_mut(V::LANES).enumerate() {
        // SAFETY: the last load ends before `out.len() + size`.
        unsafe {
            let first = values.as_ptr().add(index * V::LANES);
            let mut total = V::load(first);
            for offset in 1..size {
                total = fold.step_lanes(total, V::load(first.add(offset)), V::zero());
            }
            total.write(out);
        }
    }
}

#[inline(always)]
fn pick(fold: Fold, out: &mut [f32], totals: &[f32], stride: usize, factors: &[f32], factor: f32) {
    let totals = totals[..out.len() * stride].chunks_exact(stride);
    for ((out, totals), of_column) in out.iter_mut().zip(totals).zip(factors) {
        *out = if fold == Fold::Sum { totals[0] * (of_column * factor) } else { totals[0] };
    }
}
