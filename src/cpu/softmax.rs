//! Softmax along the middle axis of plain views of shape `outer x count x inner`.

use super::View;
use super::elementwise::BLOCK;
use super::reduce::fold::{Fold, first_lanes};
use super::simd::several::Several;
use super::simd::{Vector, vectorized};
use super::transpose::Transposition;
use super::vector_math::{exp_of_negative as exp, log};
use super::view::Ptr;
use crate::base::DType;
use crate::engine::{parallel_chunks, parallel_ranges};

/// The work for one element, in simple operations.
const COST: usize = 6;
/// Columns that are done together: a multiple of every vector width.
const TILE: usize = 128;
/// Rows of at most this length run faster as the columns of a tile.
const SHORT_ROW: usize = 31;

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
    let rows = if count <= SHORT_ROW { TILE } else { BLOCK.div_ceil(count) };
    let (chunk_len, cost) = (rows * count, rows * (count + 8) * COST);
    let lengths_of = |chunk: usize| lengths.get(chunk * rows..).unwrap_or_default();
    match x.dtype() {
        DType::F32 => out.with_slice_mut(|out| {
            let x = x.as_slice();
            parallel_chunks(out, chunk_len, cost, |chunk, out| match &x[chunk * chunk_len..] {
                x if count <= SHORT_ROW && lengths.is_empty() => short_rows(form, out, x, count),
                x => rows_f32(form, out, x, count, lengths_of(chunk)),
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
        // Each step is taken for several rows, since one row's next step has to wait for a total.
        const TOGETHER: usize = 8;
        let scale = form.scale as f32;
        for (group, out) in out.chunks_mut(TOGETHER * count).enumerate() {
            let (first, mut peaks, mut sums) = (group * TOGETHER, [0.0; TOGETHER], [0.0; TOGETHER]);
            macro_rules! each_row {
                (|$row:ident, $out:ident, $x:ident| $body:expr) => {
                    for ($row, $out) in out.chunks_exact_mut(count).enumerate() {
                        let $out = cut_row($out, lengths.get(first + $row));
                        let $x = &x[(first + $row) * count..][..$out.len()];
                        $body
                    }
                };
            }
            // A NaN that the maximum passes over still reaches every result through the sum.
            each_row!(|row, _out, x| peaks[row] = match scale < 0.0 {
                true => Fold::Min.block::<V>(x, 0.0),
                false => Fold::MaxOfNumbers.block::<V>(x, 0.0),
            });
            each_row!(|row, out, x| sums[row] = powers::<V>(form.log, out, x, [peaks[row], scale]));
            each_row!(|row, out, _x| {
                let correction = V::splat(if form.log { sums[row].ln() } else { 1.0 / sums[row] });
                let mut vectors = out.chunks_exact_mut(V::LANES);
                for out in &mut vectors {
                    correct(V::read(out), correction, form.log).write(out);
                }
                let rest = vectors.into_remainder();
                correct(V::read(rest), correction, form.log).write(rest);
            });
        }
    }
}

/// Writes `exp((x - peak) * scale)`, or for a logarithm just the exponent. Returns the powers' sum.
#[inline(always)]
fn powers<V: Vector>(log: bool, out: &mut [f32], x: &[f32], [peak, scale]: [f32; 2]) -> f32 {
    let (peak, scale, mut total) = (V::splat(peak), V::splat(scale), 0.0);
    for (out, x) in out.chunks_mut(BLOCK).zip(x.chunks(BLOCK)) {
        let (mut sums, several) = (V::zero(), x.len() / Several::<V>::LANES * Several::<V>::LANES);
        for at in (0..several).step_by(Several::<V>::LANES) {
            // SAFETY: both slices have so many more.
            unsafe {
                let x = Several::<V>::load_up_to(x.as_ptr().add(at), usize::MAX);
                let exponents = (x - Several([peak; 3])) * Several([scale; 3]);
                let powers @ Several([a, b, c]) = exp(exponents);
                sums = sums + (a + b + c);
                (if log { exponents } else { powers })
                    .store_up_to(out[at..].as_mut_ptr(), usize::MAX);
            }
        }
        let (out, x) = (&mut out[several..], &x[several..]);
        let whole = x.len() / V::LANES * V::LANES;
        for (out, x) in out.chunks_exact_mut(V::LANES).zip(x.chunks_exact(V::LANES)) {
            let exponent = (V::read(x) - peak) * scale;
            let power = exp(exponent);
            sums = sums + power;
            (if log { exponent } else { power }).write(out);
        }
        if whole < x.len() {
            let rest = x.len() - whole;
            let exponent = first_lanes(rest, (V::read(&x[whole..]) - peak) * scale, V::zero());
            let power = first_lanes(rest, exp(exponent), V::zero());
            sums = sums + power;
            (if log { exponent } else { power }).write(&mut out[whole..]);
        }
        total += f64::from(Fold::Sum.join_lanes(sums));
    }
    total as f32
}

fn short_rows(form: Softmax, out: &mut [f32], x: &[f32], count: usize) {
    let (mut columns, mut results) = ([0.0; SHORT_ROW * TILE], [0.0; SHORT_ROW * TILE]);
    for (out, x) in out.chunks_mut(TILE * count).zip(x.chunks(TILE * count)) {
        let (width, pitch, results) = (out.len() / count, TILE, Ptr(results.as_mut_ptr()));
        let transposed = |[to, from]: [Ptr<f32>; 2],
                          [to_stride, from_stride]: [usize; 2],
                          [rows, columns]: [usize; 2]| {
            Transposition {
                to,
                to_stride: to_stride as isize,
                from,
                from_stride: from_stride as isize,
                rows,
                columns,
            }
        };
        let given = Ptr(x[..out.len()].as_ptr().cast_mut());
        // SAFETY: each of the four arrays has `width` rows or columns of `count` elements.
        unsafe {
            transposed([Ptr(columns.as_mut_ptr()), given], [pitch, count], [count, width]).run();
            tile_f32(form, Tile { out: results, x: &columns, count, width, pitch });
            transposed([Ptr(out.as_mut_ptr()), results], [count, pitch], [width, count]).run();
        }
    }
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
        for sums in sums[..width.next_multiple_of(V::LANES)].chunks_exact_mut(V::LANES) {
            (if form.log { log(V::read(sums)) } else { V::splat(1.0) / V::read(sums) }).write(sums);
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
