//! Weighted sums of pixels, and their gradients. The channels are innermost, so that the pixels of
//! a sample are found once for all of them.

use super::real::Real;
use super::shape_of;
use crate::base::math::{LONG_SUM, SUM_STRETCH};
use crate::base::room;
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::tensor::row_sums::RowSums;
use std::ops::{Deref, Range};

/// A row or column that a sample takes. `slope` is how fast the weight grows as the sample moves.
#[derive(Clone, Copy, Default)]
pub struct Tap<T> {
    pub at: usize,
    pub weight: T,
    pub slope: T,
}

/// The rows and the columns of a sample. A pixel has the product of their weights.
pub type Stencil<'a, T> = [&'a [Tap<T>]; 2];

/// The taps of linear interpolation along one axis, with whole positions at the centres of pixels.
#[derive(Clone, Copy, Default)]
pub struct Neighbours<T> {
    taps: [Tap<T>; 2],
    count: usize,
}

impl<T> Deref for Neighbours<T> {
    type Target = [Tap<T>];

    fn deref(&self) -> &[Tap<T>] {
        &self.taps[..self.count]
    }
}

impl<T: Real> Neighbours<T> {
    /// Outside the image lie zeros.
    #[inline(always)]
    pub fn among_zeros(position: T, extent: usize) -> Self {
        let mut result = Self::default();
        if position > T::from(-1.0) && position < T::from_count(extent) {
            let low = if position < T::ZERO { -1 } else { position.to_i64() };
            let share = position - T::from_i64(low);
            for (at, weight, slope) in [(low, T::ONE - share, -1.0), (low + 1, share, 1.0)] {
                if (at as usize) < extent {
                    result.taps[result.count] =
                        Tap { at: at as usize, weight, slope: slope.into() };
                    result.count += 1;
                }
            }
        }
        result
    }

    /// Outside the image lies its nearest pixel.
    #[inline(always)]
    pub fn clamped(position: T, extent: usize) -> Self {
        let Some(last) = extent.checked_sub(1) else { return Self::default() };
        if position >= T::ZERO && position < T::from_count(last) {
            return Self::among_zeros(position, extent);
        }
        let at = if position < T::ZERO { 0 } else { last };
        Self { taps: [Tap { at, weight: T::ONE, slope: T::ZERO }; 2], count: 1 }
    }

    pub fn times(self, factor: T) -> Self {
        Self { taps: self.taps.map(|tap| tap.times(factor)), ..self }
    }
}

impl<T: Real> Tap<T> {
    pub fn times(self, factor: T) -> Self {
        Self { weight: self.weight * factor, slope: self.slope * factor, ..self }
    }
}

/// Every `step`th channel from `first`, as many as are asked for.
#[derive(Clone, Copy)]
pub struct Channels {
    pub first: usize,
    pub step: usize,
}

impl Channels {
    pub const ALL: Self = Self::starting_at(0);

    pub const fn starting_at(first: usize) -> Self {
        Self { first, step: 1 }
    }
}

/// The sum of `term` over pairs.
#[inline(always)]
pub fn sum_of_pairs<T: Real>(a: &[T], b: &[T], term: impl Fn(T, T) -> T) -> T {
    let parts = a.chunks(LONG_SUM).zip(b.chunks(LONG_SUM));
    T::from_f64(parts.fold(0.0, |total, (a, b)| total + short_sum(a, b, &term).to_f64()))
}

/// In partial sums that the compiler can keep in one vector.
#[inline(always)]
fn short_sum<T: Real>(a: &[T], b: &[T], term: impl Fn(T, T) -> T) -> T {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b[..a.len()].as_chunks::<8>());
    let mut sums = [T::ZERO; 8];
    for (a, b) in a.iter().zip(b) {
        sums = std::array::from_fn(|lane| sums[lane] + term(a[lane], b[lane]));
    }
    let rest = a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b));
    sums.into_iter().chain(rest).fold(T::ZERO, |sum, part| sum + part)
}

pub struct Image<'a, T> {
    pixels: &'a [T],
    width: usize,
    channels: usize,
}

impl<'a, T: Real> Image<'a, T> {
    /// Image `index` of a batch of shape `N C H W` whose elements are in the order `N H W C`.
    pub fn new(batch: &'a [T], [_, channels, height, width]: [usize; 4], index: usize) -> Self {
        Self { pixels: &batch[index * height * width * channels..], width, channels }
    }

    /// The channels of `count` pixels of a row.
    pub fn pixels(&self, y: usize, x: usize, count: usize) -> &'a [T] {
        &self.pixels[(y * self.width + x) * self.channels..][..count * self.channels]
    }

    /// Adds the sample to `sums`.
    #[inline(always)]
    pub fn accumulate(&self, sums: &mut [T], [rows, columns]: Stencil<T>, channels: Channels) {
        if rows.len() * columns.len() <= LONG_SUM {
            return self.accumulate_few(sums, [rows, columns], channels);
        }
        let mut totals = room::filled(0.0, sums.len());
        let mut move_to_totals = |sums: &mut [T]| {
            totals.iter_mut().zip(sums).for_each(|(total, x)| *total += std::mem::take(x).to_f64())
        };
        for row in rows.chunks(1) {
            for stretch in columns.chunks(SUM_STRETCH) {
                self.accumulate_few(sums, [row, stretch], channels);
                move_to_totals(sums);
            }
        }
        sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = T::from_f64(total));
    }

    #[inline(always)]
    fn accumulate_few(&self, sums: &mut [T], [rows, columns]: Stencil<T>, channels: Channels) {
        for row in rows {
            for column in columns {
                let pixel = &self.pixels(row.at, column.at, 1)[channels.first..];
                let weight = row.weight * column.weight;
                let add = |(sum, &value): (&mut T, &T)| *sum = *sum + weight * value;
                match channels.step {
                    1 => sums.iter_mut().zip(pixel).for_each(add),
                    step => sums.iter_mut().zip(pixel.iter().step_by(step)).for_each(add),
                }
            }
        }
    }

    /// The dot product of the sample with `head`, and how fast it grows downward and to the right.
    pub fn slopes(&self, head: &[T], [rows, columns]: Stencil<T>, channels: Channels) -> [T; 3] {
        let mut totals = [T::ZERO; 3];
        for row in rows {
            for column in columns {
                let pixel = &self.pixels(row.at, column.at, 1)[channels.first..];
                let dot = match channels.step {
                    1 => sum_of_pairs(head, pixel, |a, b| a * b),
                    step => {
                        let pairs = head.iter().zip(pixel.iter().step_by(step));
                        pairs.fold(T::ZERO, |sum, (&a, &b)| sum + a * b)
                    }
                };
                let (down, across) = (row.slope * column.weight, row.weight * column.slope);
                let factors = [row.weight * column.weight, down, across];
                totals = std::array::from_fn(|i| totals[i] + factors[i] * dot);
            }
        }
        totals
    }
}

/// Some channels of the gradient of one image, while it is added up.
pub struct Sums<'a, T> {
    pub image: usize,
    pub channels: Range<usize>,
    pixels: RowSums<'a, T>,
    width: usize,
}

impl<T: Real> Sums<'_, T> {
    /// For one term to be added.
    #[inline(always)]
    pub fn pixel(&mut self, y: usize, x: usize) -> &mut [T] {
        self.pixels.row(y * self.width + x)
    }

    /// The transpose of `Image::accumulate`, for those of the channels that are held here.
    #[inline(always)]
    pub fn spread(&mut self, head: &[T], [rows, columns]: Stencil<T>, channels: Channels) {
        let skipped = self.channels.start.saturating_sub(channels.first).div_ceil(channels.step);
        let first = channels.first + skipped * channels.step - self.channels.start;
        if skipped >= head.len() || first >= self.channels.len() {
            return;
        }
        for row in rows {
            for column in columns {
                let sums = self.pixel(row.at, column.at)[first..].iter_mut();
                let weight = row.weight * column.weight;
                let add = |(sum, &value): (&mut T, &T)| *sum = *sum + weight * value;
                match channels.step {
                    1 => sums.zip(&head[skipped..]).for_each(add),
                    step => sums.step_by(step).zip(&head[skipped..]).for_each(add),
                }
            }
        }
    }
}

/// Has `add` add up the images `out`, which are not empty, from zero. Threads take blocks of
/// channels, so no sum depends on their number. `cost` is that of the whole.
pub fn add_up_images<T: Real>(
    out: &Tensor,
    cost: usize,
    add: impl Fn(&mut Sums<T>) + Sync,
) -> Result<()> {
    let [batch, channels, height, width] = shape_of(out);
    let depth = (32..=128).rev().find(|&depth| channels.is_multiple_of(depth)).unwrap_or(channels);
    let blocks = channels / depth;
    out.reshape(&[batch, blocks, depth, height, width])?.move_axis(2, 4).write::<T>(|out| {
        parallel_chunks(out, height * width * depth, cost / (batch * blocks), |block, values| {
            let (image, first) = (block / blocks, block % blocks * depth);
            values.fill(T::ZERO);
            let pixels = RowSums::new(values, depth, cost);
            let mut sums = Sums { image, channels: first..first + depth, pixels, width };
            add(&mut sums);
            sums.pixels.finish();
        });
        Ok(())
    })
}
