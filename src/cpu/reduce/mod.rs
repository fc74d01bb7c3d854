//! Reductions over any axes. The work is cut into pieces that depend only on the shape and strides,
//! and their results are joined in order, so the number of threads changes nothing.

pub mod fold;
pub mod position;

use super::View;
use super::binary::Arithmetic;
use super::elementwise::{BLOCK, Scratch, Sequence};
use super::simd::vectorized;
use super::view::Ptr;
use crate::base::room;
use crate::base::{DType, Element, Shape};
use crate::engine::{parallel_chunks, parallel_ranges};
use fold::{Fold, with_constant_fold};

/// The blocks in one piece of a long row.
const PIECE_BLOCKS: usize = 16;
/// How many values a column's float32 partial result takes before it joins a float64 total.
const PARTIAL_DEPTH: usize = 128;
/// A run shorter than this is not worth vectors of its own.
const SHORT_RUN: usize = 16;

/// The input as a sequence of shape `outer x count x inner`, of which `count` is reduced.
struct Source {
    values: Sequence,
    outer: usize,
    count: usize,
    inner: usize,
}

/// The axes that `kept_shape` keeps, and those that it reduces.
fn split_axes(x: View, kept_shape: &[usize]) -> (Shape, Shape) {
    let axes = (0..kept_shape.len()).filter(|&axis| x.shape()[axis] != 1);
    axes.partition(|&axis| kept_shape[axis] != 1)
}

impl Source {
    fn new(x: View, kept_shape: &[usize]) -> Self {
        let extent = |axes: &[usize]| axes.iter().map(|&axis| x.shape()[axis]).product::<usize>();
        let (kept, reduced) = split_axes(x, kept_shape);
        let outer_axes = kept.partition_point(|axis| Some(axis) < reduced.last());
        let (count, inner) = (extent(&reduced), extent(&kept[outer_axes..]));
        // With little to do for each outer position, vectors run across all the results instead.
        let is_tiny = count * inner < if inner == 1 { SHORT_RUN } else { 4 * SHORT_RUN };
        let (outer, inner) = kept.split_at(if is_tiny { 0 } else { outer_axes });
        let values = Sequence::new(x, &[outer, &reduced, inner].concat());
        Self { values, outer: extent(outer), count, inner: extent(inner) }
    }
}

/// Folds `x`, which is not empty, into the plain float64 or int64 `totals`. They have its rank, and
/// extent 1 on the reduced axes. `centres`, for `SumOfSquares`, are like `totals`, or else zero.
/// It is fastest with the axes in memory order.
pub fn reduce(fold: Fold, totals: View, x: View, centres: Option<View>) {
    fn run<T: Folded>(fold: Fold, totals: View, source: &Source, centres: Option<View>) {
        let centres = centres.map_or(&[][..], |centres| centres.as_slice());
        totals.with_slice_mut(|totals| match source.inner {
            1 if source.count <= BLOCK => short_rows::<T>(fold, totals, source, centres),
            1 => long_rows::<T>(fold, totals, source, centres),
            _ => columns::<T>(fold, totals, source, centres),
        })
    }
    let source = Source::new(x, totals.shape());
    let is_vectorized = x.dtype().compute_type() == DType::F32 && fold.has_vector_form();
    match totals.dtype() {
        DType::F64 if is_vectorized => run::<f32>(fold, totals, &source, centres),
        DType::F64 => run::<f64>(fold, totals, &source, centres),
        _ => run::<i64>(fold, totals, &source, centres),
    }
}

/// Turns float64 sums of squares of `x` into Euclidean norms. A sum that has overflowed or
/// underflowed is done again, without squaring.
pub fn finish_norms(totals: View, x: View) {
    let (kept, reduced) = split_axes(x, totals.shape());
    let values = Sequence::new(x, &[kept, reduced].concat());
    let count = x.len() / totals.len();
    let least = if x.dtype() == DType::F64 { 1e-290 } else { 1e-30 };
    let careful_norm = |first: usize| {
        let mut scratch = Scratch::<f64>::new();
        (0..count).step_by(BLOCK).fold(0.0, |norm: f64, done| {
            let block = values.block(first + done, BLOCK.min(count - done), &mut scratch);
            block.iter().filter(|&&x| x != 0.0).fold(norm, |norm, &x| norm.hypot(x))
        })
    };
    totals.with_slice_mut(|totals: &mut [f64]| {
        for (index, total) in totals.iter_mut().enumerate() {
            let is_doubtful = *total < least || total.is_infinite();
            *total = if is_doubtful { careful_norm(index * count) } else { total.sqrt() };
        }
    });
}

#[inline(always)]
fn centre_of<Total: Element, T: Element>(centres: &[Total], index: usize) -> T {
    centres.get(index).map_or(T::default(), |centre| centre.cast())
}

/// Several rows to a block.
fn short_rows<T: Folded>(fold: Fold, totals: &mut [T::Total], x: &Source, centres: &[T::Total]) {
    let rows = BLOCK / x.count;
    parallel_chunks(totals, rows, BLOCK / 2, |index, totals| {
        let (first, mut scratch) = (index * rows, Scratch::new());
        let block = x.values.block(first * x.count, totals.len() * x.count, &mut scratch);
        T::fold_rows(fold, block, centres.get(first..).unwrap_or_default(), totals);
    });
}

/// Several pieces to a row.
fn long_rows<T: Folded>(fold: Fold, totals: &mut [T::Total], x: &Source, centres: &[T::Total]) {
    let piece_len = PIECE_BLOCKS * BLOCK;
    let pieces = x.count.div_ceil(piece_len);
    in_pieces(fold, totals, pieces, |partials| {
        parallel_chunks(partials, 1, piece_len.min(x.count) / 2, |index, partial| {
            let (row, first) = (index % x.outer, index / x.outer * piece_len);
            let centre = centres.get(row..).unwrap_or_default();
            let (mut scratch, mut of_block) = (Scratch::new(), [fold.start()]);
            partial[0] = fold.start();
            for start in (first..x.count.min(first + piece_len)).step_by(BLOCK) {
                let len = BLOCK.min(x.count - start);
                let block = x.values.block(row * x.count + start, len, &mut scratch);
                T::fold_rows(fold, block, centre, &mut of_block);
                partial[0] = fold.join(partial[0], of_block[0]);
            }
        })
    });
}

/// Has `fill` write one set of totals for each piece, one after another, and joins the sets.
fn in_pieces<T: Arithmetic>(
    fold: Fold,
    totals: &mut [T],
    pieces: usize,
    fill: impl FnOnce(&mut [T]),
) {
    if pieces == 1 {
        return fill(totals);
    }
    let mut partials = room::filled(T::default(), pieces * totals.len());
    fill(&mut partials);
    let (len, join) = (totals.len(), fold.of_partials());
    parallel_chunks(totals, BLOCK, BLOCK * pieces, |tile, totals| {
        totals.fill(fold.start());
        for piece in partials.chunks(len) {
            for (total, &partial) in totals.iter_mut().zip(&piece[tile * BLOCK..]) {
                *total = join.step(*total, partial, T::default());
            }
        }
    });
}

/// The innermost axis is kept. Each job folds some rows of one tile of columns.
fn columns<T: Folded>(fold: Fold, totals: &mut [T::Total], x: &Source, centres: &[T::Total]) {
    let tile_width = x.inner.min(BLOCK);
    let tiles = x.inner.div_ceil(tile_width);
    // Narrow rows are laid side by side in a stripe, which fills the vectors.
    let stripe_rows = (4 * SHORT_RUN).div_ceil(tile_width).min(x.count.div_ceil(8));
    let block_rows = BLOCK / (stripe_rows * tile_width) * stripe_rows;
    let piece_rows = (PARTIAL_DEPTH * stripe_rows).min(x.count);
    let pieces = x.count.div_ceil(piece_rows);
    in_pieces(fold, totals, pieces, |partials| {
        let partials = Ptr(partials.as_mut_ptr());
        parallel_ranges(pieces * x.outer * tiles, piece_rows * tile_width / 2, &|jobs| {
            let mut scratch = Scratch::new();
            let mut buffers = vec![T::default(); 2 * stripe_rows * tile_width];
            let (stripe, stripe_centres) = buffers.split_at_mut(stripe_rows * tile_width);
            for job in jobs {
                let (slab, column) = (job / tiles, job % tiles * tile_width);
                let (outer, first_row) = (slab % x.outer, slab / x.outer * piece_rows);
                let width = tile_width.min(x.inner - column);
                let stripe = &mut stripe[..stripe_rows * width];
                stripe.fill(fold.start());
                if !centres.is_empty() {
                    let own = centres[outer * x.inner + column..][..width].iter().cycle();
                    stripe_centres.iter_mut().zip(own).for_each(|(to, from)| *to = from.cast());
                }
                let end_row = x.count.min(first_row + piece_rows);
                for row in (first_row..end_row).step_by(block_rows) {
                    let start = (outer * x.count + row) * x.inner + column;
                    let len = block_rows.min(end_row - row) * width;
                    let block = x.values.block(start, len, &mut scratch);
                    T::fold_stripes(fold, block, stripe_centres, stripe);
                }
                // SAFETY: there are `inner` partials for each slab, and this tile is one job's.
                let partials = unsafe { partials.at(slab * x.inner + column).slice_mut(width) };
                partials.iter_mut().zip(&*stripe).for_each(|(to, from)| *to = from.cast());
                for row in stripe.chunks(width).skip(1) {
                    for (partial, value) in partials.iter_mut().zip(row) {
                        *partial = fold.join(*partial, value.cast());
                    }
                }
            }
        });
    });
}

/// A type in which blocks are folded.
trait Folded: Arithmetic {
    type Total: Arithmetic;

    /// Cuts `block` into one row for each total. `centres` may be empty.
    fn fold_rows(fold: Fold, block: &[Self], centres: &[Self::Total], totals: &mut [Self::Total]);

    /// Folds each `partials.len()` values of `block` onto `partials`. The last run may be shorter.
    fn fold_stripes(fold: Fold, block: &[Self], centres: &[Self], partials: &mut [Self]);
}

macro_rules! with_any_fold {
    ($fold:ident => $body:expr) => {
        with_constant_fold!($fold in [Sum, SumOfMagnitudes, SumOfSquares, Max, Min, MaxOfNumbers,
            SumOfNumbers, Product, ProductOfNumbers] => $body)
    };
}

macro_rules! with_vector_fold {
    ($fold:ident => $body:expr) => {
        with_constant_fold!($fold in [Sum, SumOfMagnitudes, SumOfSquares, Max, Min, MaxOfNumbers]
            => $body)
    };
}

macro_rules! folded_by_scalars {
    ($($type:ty),*) => {$(
        impl Folded for $type {
            type Total = Self;

            fn fold_rows(fold: Fold, block: &[Self], centres: &[Self], totals: &mut [Self]) {
                let rows = block.chunks_exact(block.len() / totals.len());
                with_any_fold!(fold => for (index, row) in rows.enumerate() {
                    let (mut total, centre) = (fold.start(), centre_of(centres, index));
                    for &x in row {
                        total = fold.step(total, x, centre);
                    }
                    totals[index] = total;
                })
            }

            fn fold_stripes(fold: Fold, block: &[Self], centres: &[Self], partials: &mut [Self]) {
                with_any_fold!(fold => for stripe in block.chunks(partials.len()) {
                    for ((partial, &x), &centre) in partials.iter_mut().zip(stripe).zip(centres) {
                        *partial = fold.step(*partial, x, centre);
                    }
                })
            }
        }
    )*};
}

folded_by_scalars!(f64, i64);

impl Folded for f32 {
    type Total = f64;

    fn fold_rows(fold: Fold, block: &[f32], centres: &[f64], totals: &mut [f64]) {
        fold_rows_f32(fold, block, centres, totals)
    }

    fn fold_stripes(fold: Fold, block: &[f32], centres: &[f32], partials: &mut [f32]) {
        fold_stripes_f32(fold, block, centres, partials)
    }
}

vectorized! {
    fn fold_rows_f32<V>(fold: Fold, block: &[f32], centres: &[f64], totals: &mut [f64]) {
        let rows = block.chunks_exact(block.len() / totals.len());
        with_vector_fold!(fold => for (index, row) in rows.enumerate() {
            totals[index] = fold.block::<V>(row, centre_of(centres, index)).into();
        })
    }
}

vectorized! {
    fn fold_stripes_f32<V>(fold: Fold, block: &[f32], centres: &[f32], partials: &mut [f32]) {
        assert!(centres.len() >= partials.len());
        with_vector_fold!(fold => for stripe in block.chunks(partials.len()) {
            let whole = stripe.len() / V::LANES * V::LANES;
            let mut at = 0;
            while at < whole {
                // SAFETY: the vector lies inside the stripe, which is the shortest of the three.
                unsafe {
                    let partial = partials.as_mut_ptr().add(at);
                    let x = V::load(stripe.as_ptr().add(at));
                    let centre = V::load(centres.as_ptr().add(at));
                    fold.step_lanes(V::load(partial), x, centre).store(partial);
                }
                at += V::LANES;
            }
            // Scalars, because the next stripe could not read a masked store without a stall.
            for at in whole..stripe.len() {
                partials[at] = fold.step(partials[at], stripe[at], centres[at]);
            }
        })
    }
}
