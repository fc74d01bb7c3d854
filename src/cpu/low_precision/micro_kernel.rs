//! The micro-kernel: a few rows of words times panels of words, summed in registers. It is written
//! once, over the kind of dot product and the tile's shape.

use super::Panels;
use super::ending::Output;
use super::spills::{self, Spill};
use crate::cpu::gemm::{MR, Prefetcher, Run, UNROLL, panel_vectors};
use crate::cpu::simd::dot::{Dot, DotKernel};
use crate::cpu::simd::{self, Math, Vector};
use crate::cpu::view::Ptr;
use std::ops::Range;

/// Some rows of `A`, as words. These need not be aligned.
#[derive(Clone, Copy)]
pub(super) struct Words<'a> {
    /// Where each row starts.
    pub starts: &'a [*const u8],
    /// The parts of a row. Their offsets are in bytes, and their lengths in words.
    pub runs: &'a [Run],
    /// Their rows count from the first here.
    pub spills: &'a [Spill],
    /// If there are any, one for each row, which is added to all its sums.
    pub row_corrections: &'a [i32],
}

impl<'a> Words<'a> {
    pub fn new(starts: &'a [*const u8], runs: &'a [Run]) -> Self {
        Self { starts, runs, spills: &[], row_corrections: &[] }
    }
}

/// The starts of so many rows that are `stride` words apart.
pub(super) fn evenly_spaced(first: Ptr<f32>, count: usize, stride: usize) -> Vec<*const u8> {
    (0..count).map(|row| first.at(row * stride).get().cast_const().cast()).collect()
}

/// Some rows of the output, in some whole panels of one group.
pub(super) struct MacroTile<'a> {
    pub a: Words<'a>,
    pub b: &'a Panels,
    pub group: usize,
    pub columns: Range<usize>,
    /// By channel.
    pub first_sums: Option<&'a [i32]>,
    pub output: &'a Output<'a>,
    pub rows: Range<usize>,
    /// The channel of the output that the first column goes to.
    pub channel: usize,
}

/// A part of a macro-tile whose tiles all have one shape.
struct Part<'a> {
    tile: &'a MacroTile<'a>,
    /// Both count from the macro-tile's first.
    rows: Range<usize>,
    columns: Range<usize>,
    ahead: &'a mut Prefetcher,
}

struct Shaped<'a, const ROWS: usize, const VECTORS: usize>(Part<'a>);

impl<const ROWS: usize, const VECTORS: usize> DotKernel for Shaped<'_, ROWS, VECTORS> {
    /// # Safety
    /// As for `MacroTile::compute`. The part's panels must be `VECTORS` wide.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)] // Constant bounds are what keeps the sums in registers.
    unsafe fn run<D: Dot>(self) {
        let lanes = D::V::LANES;
        if VECTORS > panel_vectors(lanes) {
            unreachable!("no panel of this instruction set is so wide");
        }
        let Part { tile, rows, columns, ahead: prefetcher } = self.0;
        let (width, runs, output, mut ahead) =
            (VECTORS * lanes, tile.a.runs, *tile.output, *prefetcher);
        let panels = tile.b.panel(tile.group, tile.columns.start + columns.start);
        // SAFETY: by the contract above.
        unsafe {
            for first in rows.clone().step_by(ROWS) {
                // Rows past the end repeat the last, and store its results again.
                let (mut a, mut c) = ([std::ptr::null::<u8>(); ROWS], [std::ptr::null_mut(); ROWS]);
                for r in 0..ROWS {
                    let row = (first + r).min(rows.end - 1);
                    (a[r], c[r]) =
                        (*tile.a.starts.get_unchecked(row), output.row(tile.rows.start + row));
                }
                let (mut own_spills, mut has_spills) = ([&[][..]; ROWS], false);
                if D::CAN_SATURATE {
                    let of_strip =
                        spills::of_rows(tile.a.spills, first..rows.end.min(first + ROWS));
                    has_spills = !of_strip.is_empty();
                    for r in 0..if has_spills { ROWS } else { 0 } {
                        let row = (first + r).min(rows.end - 1);
                        own_spills[r] = spills::of_rows(of_strip, row..row + 1);
                    }
                }
                let mut b = panels.get();
                for column in columns.clone().step_by(width) {
                    let (mut sums, channel) =
                        ([[D::V::zero(); ROWS]; VECTORS], tile.channel + column);
                    if let Some(first_sums) = tile.first_sums {
                        for v in 0..VECTORS {
                            sums[v] =
                                [D::V::load(first_sums.as_ptr().add(channel + v * lanes).cast());
                                    ROWS];
                        }
                    }
                    if D::CAN_SATURATE && !tile.a.row_corrections.is_empty() {
                        for r in 0..ROWS {
                            let at =
                                tile.a.row_corrections.as_ptr().add((first + r).min(rows.end - 1));
                            for v in 0..VECTORS {
                                sums[v][r] = sums[v][r].add_as_integers(D::V::splat(*at.cast()));
                            }
                        }
                    }
                    macro_rules! add_spills {
                        ($($r:literal)*) => {$(
                            for spill in own_spills.get($r).copied().unwrap_or_default() {
                                for v in 0..VECTORS {
                                    let weights = D::V::load(b.add(spill.step as usize * width + v * lanes));
                                    sums[v][$r % ROWS] = D::add_products(sums[v][$r % ROWS], spill.word, weights);
                                }
                            }
                        )*};
                    }
                    if has_spills {
                        add_spills!(0 1 2 3 4 5);
                    }
                    macro_rules! step {
                        ($k:expr) => {{
                            let mut weights = [D::V::zero(); VECTORS];
                            for v in 0..VECTORS {
                                weights[v] = D::arrange(D::V::load(b.add(v * lanes)));
                            }
                            for r in 0..ROWS {
                                let x = a[r].offset($k).cast::<f32>().read_unaligned();
                                for v in (0..VECTORS / 2).map(|pair| 2 * pair) {
                                    let (two, weights) = (
                                        [sums[v][r], sums[v + 1][r]],
                                        [weights[v], weights[v + 1]],
                                    );
                                    [sums[v][r], sums[v + 1][r]] =
                                        D::add_products_to_two(two, x, weights);
                                }
                                for v in VECTORS / 2 * 2..VECTORS {
                                    sums[v][r] = D::add_products(sums[v][r], x, weights[v]);
                                }
                            }
                            b = b.add(width);
                        }};
                    }
                    for run in runs {
                        let (mut at, end) = (run.offset, run.offset + 4 * run.len as isize);
                        let unrolled_end = end - 4 * (run.len % UNROLL) as isize;
                        while D::V::IS_NATIVE && at < unrolled_end {
                            ahead.turn_within_run();
                            step!(at);
                            step!(at + 4);
                            step!(at + 8);
                            step!(at + 12);
                            at += 4 * UNROLL as isize;
                        }
                        while at < end {
                            step!(at);
                            at += 4;
                        }
                    }
                    macro_rules! store {
                        ($($v:literal)*) => {$(
                            if let Some(&sums) = sums.get($v) {
                                // Only the last vector can be short.
                                let count = if $v + 1 < VECTORS { lanes } else { columns.end - column - $v * lanes };
                                output.store::<D, ROWS>(sums, c, channel + $v * lanes, count);
                            }
                        )*};
                    }
                    store!(0 1 2 3);
                }
            }
        }
        *prefetcher = ahead;
    }
}

impl Part<'_> {
    /// # Safety
    /// As for `MacroTile::compute`. Its panels must be so many vectors wide.
    unsafe fn compute<const ROWS: usize>(self, vectors: usize) {
        let word = self.tile.b.word;
        // SAFETY: by the contract above, and panels are made only of a word that is supported.
        unsafe {
            match vectors {
                1 => word.run(Shaped::<ROWS, 1>(self)),
                2 => word.run(Shaped::<ROWS, 2>(self)),
                3 => word.run(Shaped::<ROWS, 3>(self)),
                _ => word.run(Shaped::<ROWS, 4>(self)),
            }
        }
    }
}

impl MacroTile<'_> {
    /// Meanwhile it fetches as many weights as it uses, from `next`.
    ///
    /// # Safety
    /// The tile must lie inside `A`, `B` and the output, and its part of that be this thread's alone.
    pub unsafe fn compute(&self, next: Ptr<f32>) {
        let (lanes, rows, columns) = (simd::isa().lanes(), self.rows.len(), self.columns.len());
        let (width, len) = (panel_vectors(lanes) * lanes, columns * self.b.steps());
        let turns_in_row: usize = self.a.runs.iter().map(|run| run.len / UNROLL).sum();
        let turns = rows.div_ceil(MR) * columns.div_ceil(width) * turns_in_row;
        let ahead = &mut Prefetcher::new(next.get(), [1, len, len], turns);
        // The last panel goes with the others if it has as many vectors.
        let wide =
            if columns % width > width - lanes { columns } else { columns - columns % width };
        let tall = if rows % MR > MR / 2 { rows } else { rows - rows % MR };
        for columns in [0..wide, wide..columns].into_iter().filter(|part| !part.is_empty()) {
            let vectors = columns.len().min(width).div_ceil(lanes);
            for rows in [0..tall, tall..rows] {
                let (count, part) =
                    (rows.len(), Part { tile: self, rows, columns: columns.clone(), ahead });
                // SAFETY: each is a part of this tile.
                unsafe {
                    match count {
                        0 => {}
                        1 => part.compute::<1>(vectors),
                        2 | 3 => part.compute::<3>(vectors),
                        _ => part.compute::<MR>(vectors),
                    }
                }
            }
        }
    }
}
