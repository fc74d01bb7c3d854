//! Softmax along the middle axis of plain views of shape `outer x count x inner`.

use super::View;
use super::elementwise::BLOCK;
use super::reduce::fold::{Fold, first_lanes};
use super::simd::{Vector, vectorized};
use super::vector_math::exp;
use super::view::Ptr;
use crate::base::DType;
use crate::engine::{parallel_chunks, parallel_ranges};

/// The work for one element, in simple operations.
const COST: usize = 6;
/// Columns that are done together: a multiple of every vector width.
const TILE: usize = 128;

#[derive(Clone, Copy, Debug)]
pub struct Softmax {
    /// Multiplies the input first. It may be negative.
    pub scale: f64,
    /// Whether the result is the logarithm of the softmax.
    pub log: bool,
}

/// `x` is not empty, and `out` has its dtype. `inner` must be 1 for float64, and with `lengths`:
/// one int64 for each row, from which on the row is ignored and its results are zero.
pub fn softmax(form: Softmax, out: View, x: View, lengths: Option<View>) {
    let (count, inner) = (x.shape()[1], x.shape()[2]);
    if inner > 1 {
        assert!(lengths.is_none());
        return columns(form, out, x);
    }
    let lengths = lengths.map_or(&[][..], |lengths| lengths.as_slice::<i64>());
    let rows = BLOCK.div_ceil(count);
    let (chunk_len, cost) = (rows * count, rows * (count + 8) * COST);
    let lengths_of = |chunk: usize| lengths.get(chunk * rows..).unwrap_or_default();
    match x.dtype() {
        DType::F32 => out.with_slice_mut(|out| {
            let x = x.as_slice();
            parallel_chunks(out, chunk_len, cost, |chunk, out| {
                rows_f32(form, out, &x[chunk * chunk_len..], count, lengths_of(chunk))
            })
        }),
        _ => out.with_slice_mut(|out| {
            let x = x.as_slice();
            parallel_chunks(out, chunk_len, 4 * cost, |chunk, out| {
                rows_f64(form, out, &x[chunk * chunk_len..], count, lengths_of(chunk))
            })
        }),
    }
}

/// Zeroes a row from its length on, and returns the part before that.
#[inline(always)]
fn cut_row<'a, T: Copy + Default>(row: &'a mut [T], length: Option<&i64>) -> &'a mut [T] {
    let Some(&length) = length else { return row };
    let (used, ignored) = row.split_at_mut(length.clamp(0, row.len() as i64) as usize);
    ignored.fill(T::default());
    used
}

fn rows_f64(form: Softmax, out: &mut [f64], x: &[f64], count: usize, lengths: &[i64]) {
    let extreme = if form.scale < 0.0 { Fold::Min } else { Fold::Max };
    for (row, (out, x)) in out.chunks_mut(count).zip(x.chunks(count)).enumerate() {
        let out = cut_row(out, lengths.get(row));
        let peak = x[..out.len()].iter().fold(extreme.start(), |peak, &x| extreme.join(peak, x));
        let mut sum = 0.0;
        for (out, x) in out.iter_mut().zip(x) {
            let exponent = (x - peak) * form.scale;
            let power = exponent.exp();
            sum += power;
            *out = if form.log { exponent } else { power };
        }
        let log_sum = sum.ln();
        out.iter_mut().for_each(|out| *out = if form.log { *out - log_sum } else { *out / sum });
    }
}

vectorized! {
    fn rows_f32<V>(form: Softmax, out: &mut [f32], x: &[f32], count: usize, lengths: &[i64]) {
        for (row, (out, x)) in out.chunks_mut(count).zip(x.chunks(count)).enumerate() {
            let out = cut_row(out, lengths.get(row));
            let x = &x[..out.len()];
            match form.log {
                true => row_f32::<V, true>(form.scale as f32, out, x),
                false => row_f32::<V, false>(form.scale as f32, out, x),
            }
        }
    }
}

#[inline(always)]
fn row_f32<V: Vector, const LOG: bool>(scale: f32, out: &mut [f32], x: &[f32]) {
    // A NaN that the maximum passes over still reaches every result through the sum.
    let peak = match scale < 0.0 {
        true => Fold::Min.block::<V>(x, 0.0),
        false => Fold::MaxOfNumbers.block::<V>(x, 0.0),
    };
    let (peak, scale) = (V::splat(peak), V::splat(scale));
    let whole = x.len() / V::LANES * V::LANES;
    let ((out, out_tail), (x, x_tail)) = (out.split_at_mut(whole), x.split_at(whole));
    // The tail stays in a register, as a masked store is slow to read back.
    let (mut tail, mut sums, mut sum) = (V::zero(), V::zero(), 0.0);
    if !x_tail.is_empty() {
        let exponent = first_lanes(x_tail.len(), (V::read(x_tail) - peak) * scale, V::zero());
        sums = first_lanes(x_tail.len(), exp(exponent), V::zero());
        tail = if LOG { exponent } else { sums };
    }
    for (index, (out, x)) in out.chunks_mut(BLOCK).zip(x.chunks(BLOCK)).enumerate() {
        if index > 0 {
            sum += f64::from(Fold::Sum.join_lanes(sums));
            sums = V::zero();
        }
        for (out, x) in out.chunks_exact_mut(V::LANES).zip(x.chunks_exact(V::LANES)) {
            let exponent = (V::read(x) - peak) * scale;
            let power = exp(exponent);
            sums = sums + power;
            (if LOG { exponent } else { power }).write(out);
        }
    }
    let sum = (sum + f64::from(Fold::Sum.join_lanes(sums))) as f32;
    let correction = V::splat(correction_for(sum, LOG));
    for out in out.chunks_exact_mut(V::LANES) {
        correct(V::read(out), correction, LOG).write(out);
    }
    if !out_tail.is_empty() {
        correct(tail, correction, LOG).write(out_tail);
    }
}

#[inline(always)]
fn correction_for(sum: f32, log: bool) -> f32 {
    if log { sum.ln() } else { 1.0 / sum }
}

#[inline(always)]
fn correct<V: Vector>(value: V, correction: V, log: bool) -> V {
    if log { value - correction } else { value * correction }
}

/// `count` rows of at most `TILE` columns, `pitch` apart.
struct Tile<'a> {
    out: Ptr<f32>,
    x: &'a [f32],
    count: usize,
    width: usize,
    pitch: usize,
}

fn columns(form: Softmax, out: View, x: View) {
    assert!(out.len() == x.len() && out.layout().is_plain());
    let &[outer, count, inner] = x.shape() else { unreachable!("the view has three axes") };
    let (out, x, tiles) = (out.ptr_mut::<f32>(), x.as_slice::<f32>(), inner.div_ceil(TILE));
    parallel_ranges(outer * tiles, count * inner.min(TILE) * COST, &|jobs| {
        for job in jobs {
            let column = job % tiles * TILE;
            let (start, width) = (job / tiles * count * inner + column, TILE.min(inner - column));
            let tile = Tile { out: out.at(start), x: &x[start..], count, width, pitch: inner };
            // SAFETY: the tile lies inside the output, and each is in one job.
            unsafe { tile_f32(form, tile) };
        }
    });
}

vectorized! {
    /// # Safety
    /// The tile must lie inside the output, and be this thread's alone.
    unsafe fn tile_f32<V>(form: Softmax, tile: Tile) {
        let Tile { out, x, count, width, pitch } = tile;
        let sign = V::splat(form.scale.signum() as f32);
        let scale = V::splat(form.scale.abs() as f32);
        let mut peaks = [f32::NEG_INFINITY; TILE];
        for row in 0..count {
            let x = x[row * pitch..][..width].chunks(V::LANES);
            for (x, peak) in x.zip(peaks.chunks_exact_mut(V::LANES)) {
                (V::read(x) * sign).max(V::read(peak)).write(peak);
            }
        }
        // The sums are compensated, because one lane may add up a very long axis.
        let (mut sums, mut errors) = ([0.0; TILE], [0.0; TILE]);
        for row in 0..count {
            // SAFETY: `out` is laid out like `x`, and this tile is one job's.
            let out = unsafe { out.at(row * pitch).slice_mut(width) };
            let values = out.chunks_mut(V::LANES).zip(x[row * pitch..][..width].chunks(V::LANES));
            let totals = sums.chunks_exact_mut(V::LANES).zip(errors.chunks_exact_mut(V::LANES));
            let peaks = peaks.chunks_exact(V::LANES);
            for (((out, x), peak), (sum, error)) in values.zip(peaks).zip(totals) {
                let exponent = (V::read(x) * sign - V::read(peak)) * scale;
                let power = exp(exponent);
                (if form.log { exponent } else { power }).write(out);
                let (before, term) = (V::read(sum), power - V::read(error));
                let after = before + term;
                ((after - before) - term).write(error);
                after.write(sum);
            }
        }
        for sum in &mut sums[..width] {
            *sum = correction_for(*sum, form.log);
        }
        for row in 0..count {
            // SAFETY: as above.
            let out = unsafe { out.at(row * pitch).slice_mut(width) };
            for (out, correction) in out.chunks_mut(V::LANES).zip(sums.chunks_exact(V::LANES)) {
                correct(V::read(out), V::read(correction), form.log).write(out);
            }
        }
    }
}
