//! Cuts a product into pieces for the caches and the threads.

use super::Panels;
use super::ending::{Ending, Output};
use super::micro_kernel::{MacroTile, Words, evenly_spaced};
use super::rows::Rows;
use super::spills;
use crate::base::Result;
use crate::cpu::View;
use crate::cpu::gemm::{BLOCK_LEN, MR, Packed, Run, pieces_for};
use crate::cpu::memory::Block;
use crate::cpu::simd::dot::Word;
use crate::cpu::view::Ptr;
use crate::engine::{threads_at_hand, try_parallel_for};
use std::ops::Range;

/// With fewer rows, a piece would spend its time on reading weights.
const MIN_ROWS: usize = 8 * MR;
/// With fewer columns, it would spend it on packing rows.
const MIN_COLUMNS: usize = 128;
/// The columns that a tail takes at a time, while they are still in the cache.
const TAIL_COLUMNS: usize = 256;

/// The words from one packed row to the next. Rows that lie a multiple of 1 KB apart would compete
/// for a few sets of the cache.
pub(super) fn stride_for(words: usize) -> usize {
    if words.is_multiple_of(256) { words + 16 } else { words }
}

/// The most rows for a piece that packs so many words for each. They take up to half of the
/// second-level cache.
pub(super) fn most_packed_rows(row_words: usize) -> usize {
    (*BLOCK_LEN * 2 / row_words / MR).clamp(2, 32) * MR
}

/// Calls `piece(group, rows, columns)` all over a product whose rows have so many words.
pub(super) fn in_pieces(
    [groups, rows, columns]: [usize; 3],
    row_words: usize,
    most_rows: usize,
    piece: &(dyn Fn(usize, Range<usize>, Range<usize>) -> Result<()> + Sync),
) -> Result<()> {
    let (width, threads) = (Packed::panel_width(), threads_at_hand());
    let (strips, panels) = (rows.div_ceil(MR), columns.div_ceil(width));
    let work = (groups * rows.max(4) * columns).saturating_mul(row_words + 8);
    let wanted = pieces_for(work).div_ceil(groups);
    let mut chunks = strips.div_ceil(most_rows.div_ceil(MR)).max(wanted.min(rows / MIN_ROWS));
    // A thread with rows of its own has them in its cache from the layer before.
    let by_rows = rows >= MIN_ROWS * threads;
    if by_rows {
        chunks = chunks.next_multiple_of(wanted.min(threads));
    }
    let mut shares = wanted.div_ceil(chunks).min(columns / MIN_COLUMNS).max(1);
    if !by_rows {
        shares = shares.next_multiple_of(wanted.min(threads)).min(panels);
        chunks = chunks.max(wanted.min(threads) / shares);
    }
    let chunks = chunks.min(strips);
    let part = |index: usize, count: usize, unit: usize, total: usize| {
        let [start, end] = [index, index + 1].map(|i| i * total.div_ceil(unit) / count * unit);
        start..end.min(total)
    };
    try_parallel_for(groups * chunks * shares, &|item| {
        let (group, rest) = (item / (chunks * shares), item % (chunks * shares));
        let (chunk, share) =
            if by_rows { (rest / shares, rest % shares) } else { (rest % chunks, rest / chunks) };
        piece(group, part(chunk, chunks, MR, rows), part(share, shares, width, columns))
    })
}

pub(super) fn parts_of(all: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    all.clone().step_by(len).map(move |start| start..all.end.min(start + len))
}

/// `windows` is `[groups, rows..., taps..., channels]`, with so many axes of taps. The last axis of
/// `out` has the columns of every group, and its other axes are the rows.
pub fn multiply(
    out: View,
    windows: View,
    tap_axes: usize,
    weights: &Panels,
    ending: Ending,
) -> Result<()> {
    let (source, output) = (Rows::new(windows, tap_axes), Output::new(out, ending));
    let extents @ [groups, rows, columns] = [weights.groups, source.starts.len(), weights.columns];
    assert!((groups, weights.depth) == (windows.shape()[0], source.depth()));
    assert!(
        out.shape().last() == Some(&(groups * columns)) && out.len() == rows * groups * columns
    );
    let (steps, word) = (weights.steps(), weights.word);
    let (stride, runs) = (stride_for(steps), [Run { offset: 0, len: steps }]);
    let product = Product { weights, output, first_sums: weights.first_sums(windows.dtype()) };
    in_pieces(extents, stride, most_packed_rows(stride), &|group, rows, columns| {
        // SAFETY: the shapes were checked, the room is this piece's, and pieces do not overlap.
        unsafe {
            if let Some(starts) = source.as_words(word, group, rows.clone()) {
                product.compute(Words::new(&starts, &runs), group, rows, columns);
                return Ok(());
            }
            let room = Block::floats(rows.len() * stride + Rows::SLACK)?;
            let (a, extents) = (Ptr(room.as_ptr()), [rows.len(), steps]);
            source.pack(word, group, rows.clone(), a, stride);
            let row_corrections = &match word {
                Word::SignedPairs => spills::row_corrections(a, extents, stride),
                _ => Vec::new(),
            };
            let spills = &match word.has_pairs() {
                true => spills::take_out(word, a, extents, stride),
                false => Vec::new(),
            };
            let starts = &evenly_spaced(a, rows.len(), stride);
            let words = Words { starts, runs: &runs, spills, row_corrections };
            product.compute(words, group, rows, columns);
        }
        Ok(())
    })
}

/// What the pieces of a product share.
pub(super) struct Product<'a> {
    pub weights: &'a Panels,
    pub output: Output<'a>,
    pub first_sums: Option<&'a [i32]>,
}

impl Product<'_> {
    /// # Safety
    /// `a` must have these rows, as deep as the weights. The piece must lie inside the output, and be
    /// this thread's alone.
    pub unsafe fn compute(&self, a: Words, group: usize, rows: Range<usize>, own: Range<usize>) {
        let (&Self { weights, first_sums, .. }, output) = (self, &self.output);
        let (width, first) = (Packed::panel_width(), group * weights.columns);
        // A block of weights stays in the first-level cache, if one panel can.
        let block = (5 * 1024 / weights.steps() / width).max(1) * width;
        for some in parts_of(own, TAIL_COLUMNS.next_multiple_of(block)) {
            for columns in parts_of(some.clone(), block) {
                let (channel, next) = (first + columns.start, weights.panel(group, columns.end));
                let rows = rows.clone();
                let tile =
                    MacroTile { a, b: weights, group, columns, first_sums, output, rows, channel };
                // SAFETY: by the contract above.
                unsafe { tile.compute(next) };
            }
            // SAFETY: they were just stored.
            unsafe { output.complete(rows.clone(), first + some.start..first + some.end) };
        }
    }
}
