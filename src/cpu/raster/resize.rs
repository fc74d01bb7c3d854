//! Resizing: along each source row that is needed, and then between those rows.

use super::colour::to_byte;
use super::{Interpolation, Raster, Region};
use crate::base::room::{self, CollectLarge};
use crate::base::{Element, Result};
use crate::cpu::simd::with_vector_instructions;
use crate::engine;
use crate::formats::image_file::check_size;
use std::array::from_fn;
use std::ops::{Add, Mul, Range};

/// Rows of the result that one thread takes at a time.
const BAND: usize = 64;

pub trait Sample: Element {
    /// The type of weights and of weighted sums.
    type Sum: Copy + Default + Sync + From<Self> + Add<Output = Self::Sum> + Mul<Output = Self::Sum>;
    /// The type in which areas are averaged.
    type Mean: Element
        + From<Self>
        + From<f32>
        + Add<Output = Self::Mean>
        + Mul<Output = Self::Mean>;

    fn weight(weight: f32) -> Self::Sum;
    fn blend<const TAPS: usize>(sums: [Self::Sum; TAPS], weights: [Self::Sum; TAPS]) -> Self;
    fn from_mean(mean: Self::Mean) -> Self;
}

/// Weights have 11 bits after the point.
impl Sample for u8 {
    type Sum = i32;
    type Mean = f32;

    fn weight(weight: f32) -> i32 {
        (weight * 2048.0).round_ties_even() as i32
    }

    #[inline(always)]
    fn blend<const TAPS: usize>(sums: [i32; TAPS], weights: [i32; TAPS]) -> u8 {
        if TAPS == 2 {
            // OpenCV drops low bits here to work in 16-bit lanes, which shows in the result.
            let high = |tap: usize| {
                let product = i32::from((sums[tap] >> 4) as i16) * i32::from(weights[tap] as i16);
                (product >> 16) as i16
            };
            return ((high(0) + high(TAPS - 1) + 2) >> 2) as u8;
        }
        if TAPS == 4 {
            // Cubic weights overshoot too little to overflow.
            let total: i32 = (0..TAPS).map(|tap| sums[tap] * weights[tap]).sum();
            return ((total + (1 << 21)) >> 22).clamp(0, 255) as u8;
        }
        let total: i64 = (0..TAPS).map(|tap| i64::from(sums[tap]) * i64::from(weights[tap])).sum();
        ((total + (1 << 21)) >> 22).clamp(0, 255) as u8
    }

    fn from_mean(mean: f32) -> u8 {
        to_byte(mean)
    }
}

macro_rules! float {
    ($($type:ty),*) => {$(
        impl Sample for $type {
            type Sum = Self;
            type Mean = Self;

            fn weight(weight: f32) -> Self {
                weight.into()
            }

            #[inline(always)]
            fn blend<const TAPS: usize>(sums: [Self; TAPS], weights: [Self; TAPS]) -> Self {
                (0..TAPS).map(|tap| sums[tap] * weights[tap]).sum()
            }

            fn from_mean(mean: Self) -> Self {
                mean
            }
        }
    )*};
}

float!(f32, f64);

/// One axis of a resize, of which only the positions `wanted` are computed.
struct Axis {
    old: usize,
    new: usize,
    wanted: Range<usize>,
}

impl Axis {
    /// Source pixels per pixel of the result, rounded as OpenCV rounds it.
    fn step(&self) -> f64 {
        1.0 / (self.new as f64 / self.old as f64)
    }

    fn nearest(&self) -> Vec<usize> {
        let source = |at: usize| ((at as f64 * self.step()) as usize).min(self.old - 1);
        self.wanted.clone().map(source).collect_large()
    }

    /// The source pixel at or before the point that `at` samples, and the fraction beyond it.
    fn point(&self, at: usize, how: Interpolation) -> (i64, f32) {
        if how == Interpolation::Area {
            let before = (at as f64 * self.step()).floor();
            let beyond = (at + 1) as f64 - (before + 1.0) * (self.new as f64 / self.old as f64);
            return (before as i64, (beyond as f32).max(0.0).fract());
        }
        let point = ((at as f64 + 0.5) * self.step() - 0.5) as f32;
        (point.floor() as i64, point - point.floor())
    }

    /// For each wanted position, its source positions and their weights. With `snap`, a point
    /// beyond the outermost pixel takes that pixel with a single weight.
    fn taps<T: Sample, const TAPS: usize>(
        &self,
        how: Interpolation,
        snap: bool,
    ) -> Vec<Tap<T, TAPS>> {
        let last = self.old as i64 - 1;
        let taps = |at: usize| {
            let (before, fraction) = self.point(at, how);
            let snaps = snap && !(0..last).contains(&before);
            let weights = how.weights(if snaps { 0.0 } else { fraction });
            let source = |tap: usize| (before - how.lead() + tap as i64).clamp(0, last) as usize;
            (from_fn(source), from_fn(|tap| T::weight(weights[tap])))
        };
        self.wanted.clone().map(taps).collect_large()
    }

    /// For each wanted position, the source pixels that it covers and their shares of it.
    fn coverage(&self) -> Vec<Vec<(usize, f32)>> {
        const NEGLIGIBLE: f64 = 1e-3;
        let covered = |at: usize| {
            let start = at as f64 * self.step();
            let end = (start + self.step()).min(self.old as f64);
            let overlap = |source: usize| end.min(source as f64 + 1.0) - start.max(source as f64);
            let sources =
                (start as usize..end.ceil() as usize).filter(|&i| overlap(i) > NEGLIGIBLE);
            sources.map(|source| (source, (overlap(source) / (end - start)) as f32)).collect_large()
        };
        self.wanted.clone().map(covered).collect_large()
    }
}

/// The source positions of one position, and their weights.
type Tap<T, const TAPS: usize> = ([usize; TAPS], [<T as Sample>::Sum; TAPS]);

/// Writes `region` of what resizing `image` to `size` gives.
pub fn resize<T: Sample>(
    image: Raster<T>,
    size: [usize; 2],
    region: Region,
    how: Interpolation,
    out: &mut [T],
) -> Result<()> {
    check_size(image.height, image.width)?;
    check_size(size[0], size[1])?;
    let Region { top, left, height, width } = region;
    let rows = Axis { old: image.height, new: size[0], wanted: top..top + height };
    let columns = Axis { old: image.width, new: size[1], wanted: left..left + width };
    let halves = image.size() == size.map(|extent| 2 * extent);
    let shrinks = rows.new <= rows.old && columns.new <= columns.old;
    match how {
        _ if image.size() == size => {
            let part = image.crop(region);
            let rows = out.chunks_exact_mut(width * image.channels).enumerate();
            rows.for_each(|(y, row)| row.copy_from_slice(part.row(y)));
        }
        Interpolation::Nearest => pick(image, &rows, &columns, out),
        // In fixed point this rounds the mean of four as OpenCV does.
        Interpolation::Area if halves => {
            interpolate::<T, 2>(image, &rows, &columns, Interpolation::Linear, out)
        }
        Interpolation::Area if shrinks => average(image, &rows, &columns, out),
        Interpolation::Linear | Interpolation::Area => {
            interpolate::<T, 2>(image, &rows, &columns, how, out)
        }
        Interpolation::Cubic => interpolate::<T, 4>(image, &rows, &columns, how, out),
        Interpolation::Lanczos => interpolate::<T, 8>(image, &rows, &columns, how, out),
    }
    Ok(())
}

fn pick<T: Sample>(image: Raster<T>, rows: &Axis, columns: &Axis, out: &mut [T]) {
    #[inline(always)]
    fn pick_pixels<T: Copy>(out: &mut [T], row: &[T], columns: &[usize], len: usize) {
        for (pixel, x) in out.chunks_exact_mut(len).zip(columns) {
            pixel.copy_from_slice(&row[x * len..][..len]);
        }
    }
    let (rows, columns) = (rows.nearest(), columns.nearest());
    let row_len = columns.len() * image.channels;
    engine::parallel_chunks(out, row_len, row_len, |y, out| match image.channels {
        1 => pick_pixels(out, image.row(rows[y]), &columns, 1),
        3 => pick_pixels(out, image.row(rows[y]), &columns, 3),
        4 => pick_pixels(out, image.row(rows[y]), &columns, 4),
        len => pick_pixels(out, image.row(rows[y]), &columns, len),
    });
}

fn average<T: Sample>(image: Raster<T>, rows: &Axis, columns: &Axis, out: &mut [T]) {
    let (rows, columns, channels) = (rows.coverage(), columns.coverage(), image.channels);
    let cost = image.width * channels * rows[0].len();
    engine::parallel_chunks(out, columns.len() * channels, cost, |y, out| {
        let mut sums = room::filled(T::Mean::default(), image.width * channels);
        for &(source, share) in &rows[y] {
            for (sum, &value) in sums.iter_mut().zip(image.row(source)) {
                *sum = *sum + T::Mean::from(value) * share.into();
            }
        }
        for (pixel, covered) in out.chunks_exact_mut(channels).zip(&columns) {
            for (channel, value) in pixel.iter_mut().enumerate() {
                let terms =
                    covered.iter().map(|&(x, share)| sums[x * channels + channel] * share.into());
                *value = T::from_mean(terms.fold(T::Mean::default(), Add::add));
            }
        }
    });
}

#[inline(always)]
fn filter_row<T: Sample, const TAPS: usize>(
    row: &[T],
    channels: usize,
    columns: &[Tap<T, TAPS>],
    sums: &mut [T::Sum],
) {
    for (sums, (sources, weights)) in sums.chunks_exact_mut(channels).zip(columns) {
        let pixels: [&[T]; TAPS] = from_fn(|tap| &row[sources[tap] * channels..][..channels]);
        for (channel, sum) in sums.iter_mut().enumerate() {
            let term = |tap: usize| T::Sum::from(pixels[tap][channel]) * weights[tap];
            *sum = (1..TAPS).map(term).fold(term(0), Add::add);
        }
    }
}

/// `filter_row` for three channels. It takes four at a time, which fill a small vector, and the next
/// pixel writes over the fourth.
#[inline(always)]
fn filter_colour_row<T: Sample, const TAPS: usize>(
    row: &[T],
    columns: &[Tap<T, TAPS>],
    sums: &mut [T::Sum],
) {
    let inner = columns[..columns.len() - 1]
        .partition_point(|(sources, _)| sources[TAPS - 1] * 3 + 4 <= row.len());
    for (at, (sources, weights)) in columns[..inner].iter().enumerate() {
        let mut totals = [T::Sum::default(); 4];
        for (tap, (source, &weight)) in sources.iter().zip(weights).enumerate() {
            let pixel = row[source * 3..].first_chunk::<4>().expect("it is not the last pixel");
            let terms: [_; 4] = from_fn(|channel| T::Sum::from(pixel[channel]) * weight);
            totals =
                if tap == 0 { terms } else { from_fn(|channel| totals[channel] + terms[channel]) };
        }
        sums[at * 3..][..4].copy_from_slice(&totals);
    }
    filter_row(row, 3, &columns[inner..], &mut sums[inner * 3..]);
}

/// Runs of a constant length that are built aside are what the compiler makes vectors of.
#[inline(always)]
fn blend_rows<T: Sample, const TAPS: usize>(
    out: &mut [T],
    rows: [&[T::Sum]; TAPS],
    weights: [T::Sum; TAPS],
) {
    const RUN: usize = 32;
    let (runs, rest) = out.as_chunks_mut::<RUN>();
    for (index, run) in runs.iter_mut().enumerate() {
        let sums: [&[T::Sum; RUN]; TAPS] = from_fn(|tap| &rows[tap].as_chunks().0[index]);
        let mut values = [T::default(); RUN];
        for (x, value) in values.iter_mut().enumerate() {
            let mut column = weights;
            column.iter_mut().zip(sums).for_each(|(sum, sums)| *sum = sums[x]);
            *value = T::blend(column, weights);
        }
        *run = values;
    }
    for (x, value) in (runs.len() * RUN..).zip(rest) {
        *value = T::blend::<TAPS>(from_fn(|tap| rows[tap][x]), weights);
    }
}

fn interpolate<T: Sample, const TAPS: usize>(
    image: Raster<T>,
    rows: &Axis,
    columns: &Axis,
    how: Interpolation,
    out: &mut [T],
) {
    let (rows, columns) =
        (rows.taps::<T, TAPS>(how, false), columns.taps::<T, TAPS>(how, TAPS == 2));
    let len = columns.len() * image.channels;
    engine::parallel_chunks(out, BAND * len, BAND * len * TAPS, |band, out| {
        // Source row `y` is kept in slot `y % TAPS` for as long as it is needed.
        let mut slots: [_; TAPS] = from_fn(|_| (usize::MAX, room::filled(T::Sum::default(), len)));
        for (out, &(sources, weights)) in out.chunks_exact_mut(len).zip(&rows[band * BAND..]) {
            for y in sources {
                let (held, sums) = &mut slots[y % TAPS];
                match image.channels {
                    _ if std::mem::replace(held, y) == y => {}
                    3 => with_vector_instructions(
                        #[inline(always)]
                        || filter_colour_row(image.row(y), &columns, sums),
                    ),
                    channels => filter_row(image.row(y), channels, &columns, sums),
                }
            }
            let sums = sources.map(|y| &slots[y % TAPS].1[..out.len()]);
            with_vector_instructions(
                #[inline(always)]
                || blend_rows(out, sums, weights),
            );
        }
    });
}
