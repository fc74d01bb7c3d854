//! Cuts a product into pieces for the caches and the threads.
//!
//! A block of `B` stays in the second-level cache while rows of `A` pass over it, and the next block
//! is prefetched meanwhile: at batch size 1 the weights come from main memory. However it is cut,
//! each result is summed in one order, so the thread count never changes an answer.
//!
//! A long depth is cut into stretches that each start from zero, and are added up in float64.

use super::Packed;
use super::epilogue::Finisher;
use super::micro_kernel::{MR, MacroTile, Prefetcher, ROW_VECTORS, UNROLL};
use super::packed::are_finite;
use super::skipping;
use super::streamed::{self, PackBuffer, Streamed};
use crate::base::math::{LONG_SUM, SUM_STRETCH};
use crate::base::{Layout, Result, room};
use crate::cpu::simd::{self, vectorized};
use crate::cpu::view::Ptr;
use crate::engine::{threads_at_hand, try_parallel_for};
use once_cell::sync::Lazy;
use smallvec::SmallVec;
use std::ops::Range;

const ROWS_PER_THREAD: usize = 8 * MR;
const MAX_MC: usize = 32 * MR;
/// A piece with fewer multiplications than this is not worth a hand-over.
const MIN_PIECE_WORK: usize = 1 << 18;

/// The floats in a block of `B`: a quarter of the second-level cache.
pub static BLOCK_LEN: Lazy<usize> = Lazy::new(|| {
    crate::os::memory::second_level_cache().unwrap_or(0).clamp(512 << 10, 2 << 20)
        / 4
        / size_of::<f32>()
});

/// How many pieces so many multiplications are best cut into.
pub fn pieces_for(work: usize) -> usize {
    match threads_at_hand() {
        1 => 1,
        threads => (work / MIN_PIECE_WORK).clamp(1, 8 * threads),
    }
}

/// Consecutive elements of a row of `A`, from its base address.
#[derive(Clone, Copy)]
pub struct Run {
    pub offset: isize,
    pub len: usize,
}

/// The matrices `B`.
#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Packed(&'a Packed),
    /// One matrix. `A` must have a run of all the channels for each tap.
    Streamed(Streamed<'a>),
}

impl Operand<'_> {
    /// The batches, the columns and the depth.
    pub fn extents(&self) -> [usize; 3] {
        match self {
            Self::Packed(b) => [b.batches, b.columns, b.depth],
            Self::Streamed(b) => [1, b.columns, b.channels * b.taps],
        }
    }
}

/// Offsets and strides count floats. Batch `i` has the channels from `i * b.columns`.
pub struct Product<'a> {
    pub a: Ptr<f32>,
    /// Where each batch of `A` starts.
    pub a_batches: &'a Layout,
    /// Where each row of a batch starts.
    pub a_rows: &'a Layout,
    /// What a row is made of. The lengths add up to the depth of `B`.
    pub a_runs: &'a [Run],
    pub b: Operand<'a>,
    pub c: Ptr<f32>,
    pub c_batch_stride: isize,
    pub c_row_stride: isize,
    pub finisher: Finisher<'a>,
}

/// A part of the depth that one pass covers.
struct DepthBlock {
    /// The first step of depth, or for streamed weights the first channel.
    start: usize,
    depth: usize,
    runs: SmallVec<[Run; 9]>,
}

/// Cuts the depth into depth blocks of `limit`, joining runs that touch.
fn depth_blocks(runs: &[Run], limit: usize) -> Vec<DepthBlock> {
    let mut depth_blocks = vec![DepthBlock { start: 0, depth: 0, runs: SmallVec::new() }];
    for &Run { mut offset, mut len } in runs {
        while len > 0 {
            let count = depth_blocks.len();
            let depth_block = &mut depth_blocks[count - 1];
            let taken = len.min(limit - depth_block.depth);
            match depth_block.runs.last_mut() {
                _ if taken == 0 => {
                    depth_blocks.push(DepthBlock {
                        start: count * limit,
                        depth: 0,
                        runs: SmallVec::new(),
                    });
                    continue;
                }
                Some(last) if last.offset + last.len as isize == offset => last.len += taken,
                _ => depth_block.runs.push(Run { offset, len: taken }),
            }
            (depth_block.depth, offset, len) =
                (depth_block.depth + taken, offset + taken as isize, len - taken);
        }
    }
    depth_blocks
}

/// Cuts the depth between channels, as streamed weights lie.
fn depth_blocks_of_channels(runs: &[Run], channels: usize, limit: usize) -> Vec<DepthBlock> {
    assert!(runs.iter().all(|run| run.len == channels));
    let step = even_part(channels, limit / runs.len(), 16);
    let depth_block = |start: usize| {
        let len = step.min(channels - start);
        let runs = runs.iter().map(|run| Run { offset: run.offset + start as isize, len });
        DepthBlock { start, depth: len * runs.len(), runs: runs.collect() }
    };
    (0..channels).step_by(step).map(depth_block).collect()
}

/// The size of each of the fewest equal parts of `total` that are at most `limit`, in whole `unit`s.
pub(super) fn even_part(total: usize, limit: usize, unit: usize) -> usize {
    let units = total.div_ceil(unit).max(1);
    units.div_ceil(units.div_ceil((limit / unit).max(1))) * unit
}

/// A block of `B` need not stay in the cache then, but its tiles must be wide. `shares` is how many
/// blocks the threads would like, if they share out the columns.
fn columns_when_skipping(columns: usize, shares: Option<usize>, is_streamed: bool) -> usize {
    let (least, threads) = (skipping::busy_columns(), threads_at_hand());
    let mut blocks = columns.div_ceil(if is_streamed { least } else { 4 * least });
    if let Some(shares) = shares {
        let wanted = blocks.max(shares.min(columns / least));
        blocks = (wanted - wanted % threads).max(threads.min(columns / least)).max(1);
    }
    columns.div_ceil(blocks).next_multiple_of(Packed::panel_width())
}

vectorized! {
    /// With `gives_back`, the sums then become the totals.
    fn add_stretch<V>(totals: &mut [f64], sums: &mut [f32], gives_back: bool) {
        totals.iter_mut().zip(&*sums).for_each(|(total, &sum)| *total += f64::from(sum));
        if gives_back {
            sums.iter_mut().zip(totals).for_each(|(sum, total)| *sum = *total as f32);
        }
    }
}

/// The part of `C` that one thread computes at a time.
struct Piece {
    batch: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    /// The piece after this one uses the block of `B` that follows in memory.
    moves_on: bool,
    /// No piece before this one has read its rows of `A`.
    has_new_rows: bool,
    skips_zeros: bool,
}

impl Product<'_> {
    /// # Safety
    /// Every row described must lie inside `A` and `C`, the epilogue must fit `C`, and nothing else may
    /// use `C` meanwhile.
    pub unsafe fn compute(&self) -> Result<()> {
        let [batches, columns, depth] = self.b.extents();
        let (rows, width) = (self.a_rows.len(), Packed::panel_width());
        if batches * rows * columns == 0 {
            return Ok(());
        }
        // With fewer rows it is reading `B` that takes the time.
        let work = (batches * rows.max(4) * columns).saturating_mul(depth + 8);
        let pieces_wanted = pieces_for(work);
        // A streamed block is in the cache twice: as it lies, and packed.
        let is_streamed = matches!(self.b, Operand::Streamed(_));
        let block_len = *BLOCK_LEN >> usize::from(is_streamed);
        let mut nc = even_part(columns, block_len / depth.max(1), width);
        // Threads share out the larger operand, so that each reads only its own part of it.
        // But a thread that has enough rows keeps them, as they are in its cache from the layer before.
        let has_rows = rows >= ROWS_PER_THREAD * threads_at_hand();
        let by_columns = columns > rows && !(has_rows && batches == 1) || is_streamed;
        if by_columns {
            let share = even_part(columns, columns / pieces_wanted.div_ceil(batches), width);
            nc = nc.min(share);
        }
        // SAFETY: by the contract above.
        let skips_zeros = unsafe { self.is_worth_skipping() };
        if skips_zeros {
            let shares = by_columns.then(|| pieces_wanted.div_ceil(batches));
            nc = columns_when_skipping(columns, shares, is_streamed);
        }
        if rows == 1 && !is_streamed {
            nc = nc.next_multiple_of(ROW_VECTORS * simd::isa().lanes());
        }
        let blocks = columns.div_ceil(nc);
        let max_kc = if depth > LONG_SUM { SUM_STRETCH } else { LONG_SUM };
        let (mc, mut depth_blocks) = match self.b {
            Operand::Packed(_) => {
                let share = rows.div_ceil(pieces_wanted.div_ceil(batches * blocks));
                // When skipping, the rows of a piece are all that share a chunk of the weights.
                let has_many = skips_zeros && blocks * rows >= 16 * MR * threads_at_hand();
                let least = if has_many { 10 * MR } else { 4 * MR };
                let limit = share.next_multiple_of(MR).clamp(least, MAX_MC);
                let kc = even_part(depth, max_kc.min(*BLOCK_LEN * 5 / 4 / width), 16);
                (even_part(rows, limit, MR), depth_blocks(self.a_runs, kc))
            }
            // Each chunk packs its block again, so there are only as many as idle threads need.
            Operand::Streamed(b) => (
                even_part(rows, rows.div_ceil(threads_at_hand().div_ceil(blocks)).max(24) + 5, MR),
                depth_blocks_of_channels(
                    self.a_runs,
                    b.channels,
                    max_kc.min(block_len * 5 / 4 / width),
                ),
            ),
        };
        if depth > LONG_SUM {
            depth_blocks.push(DepthBlock { start: 0, depth: 0, runs: SmallVec::new() });
        }
        let chunks = rows.div_ceil(mc);
        let pieces = batches * blocks * chunks;
        let per_item = (pieces / (work / MIN_PIECE_WORK).max(1)).max(1);
        try_parallel_for(pieces.div_ceil(per_item), &|item| {
            (item * per_item..pieces.min((item + 1) * per_item)).try_for_each(|piece| {
                let (batch, rest) = (piece / (blocks * chunks), piece % (blocks * chunks));
                let (block, chunk) = if by_columns {
                    (rest / chunks, rest % chunks)
                } else {
                    (rest % blocks, rest / blocks)
                };
                let piece = Piece {
                    batch,
                    rows: chunk * mc..rows.min((chunk + 1) * mc),
                    columns: block * nc..columns.min((block + 1) * nc),
                    moves_on: chunk + 1 == chunks || !by_columns && block + 1 < blocks,
                    has_new_rows: !by_columns && block == 0 && batches == 1,
                    skips_zeros,
                };
                // SAFETY: by the contract above, and pieces do not overlap.
                unsafe { self.piece(&depth_blocks, &piece) }
            })
        })
    }

    /// # Safety
    /// As for `compute`.
    unsafe fn is_worth_skipping(&self) -> bool {
        let [_, columns, depth] = self.b.extents();
        let run = |row: usize, number: usize| {
            let Run { offset, len } = self.a_runs[number % self.a_runs.len()];
            // SAFETY: it is a run of a row of the first batch.
            unsafe { self.a.at(self.a_rows.position(row)).offset(offset).slice(len) }
        };
        depth <= LONG_SUM
            && skipping::pays_off([self.a_rows.len(), columns, depth], run)
            && match self.b {
                Operand::Packed(b) => b.is_finite(),
                // They are checked as they are packed.
                Operand::Streamed(_) => true,
            }
    }

    fn row_starts(&self, batch: usize, first: usize, starts: &mut [*const f32]) {
        let a = self.a.at(self.a_batches.position(batch));
        self.a_rows.visit(first..first + starts.len(), |row, at| starts[row] = a.offset(at).get());
    }

    /// The part of `B` that the pass after depth block `index` reads, to be fetched over so many turns.
    fn next_of_b(
        &self,
        depth_blocks: &[DepthBlock],
        index: usize,
        piece: &Piece,
        turns: usize,
    ) -> Prefetcher {
        let (next, is_last) =
            (&depth_blocks[(index + 1) % depth_blocks.len()], index + 1 == depth_blocks.len());
        let (first, count) = (piece.columns.start, piece.columns.len());
        let turns = if is_last && !piece.moves_on { usize::MAX } else { turns };
        match self.b {
            Operand::Packed(b) => {
                let at = match is_last {
                    true => count.next_multiple_of(simd::isa().lanes()) * b.depth,
                    false => next.start * Packed::panel_width(),
                };
                let len = count * next.depth;
                Prefetcher::new(b.panel(piece.batch, first).at(at).get(), [1, len, len], turns)
            }
            Operand::Streamed(b) => {
                let first = if is_last { first + count } else { first };
                b.ahead(first..first + count, next.start..next.start + next.depth / b.taps, turns)
            }
        }
    }

    unsafe fn piece(&self, depth_blocks: &[DepthBlock], piece: &Piece) -> Result<()> {
        let (rows, column, columns) = (piece.rows.len(), piece.columns.start, piece.columns.len());
        let mut starts = [std::ptr::null(); streamed::MAX_ROWS];
        self.row_starts(piece.batch, piece.rows.start, &mut starts[..rows]);
        let first_row = piece.batch as isize * self.c_batch_stride
            + piece.rows.start as isize * self.c_row_stride;
        let c = self.c.offset(first_row).at(column);
        let (width, unfinished) = (Packed::panel_width(), Finisher::default());
        let follows_a = piece.has_new_rows
            && !piece.skips_zeros
            && depth_blocks.len() == 1
            && self.a_runs.len() == 1;
        // SAFETY: the row is part of this piece.
        let row_of_c =
            |row: usize| unsafe { c.offset(row as isize * self.c_row_stride).slice_mut(columns) };
        let is_long = self.b.extents()[2] > LONG_SUM;
        let mut totals = if is_long { room::filled(0.0, rows * columns) } else { Vec::new() };
        for (index, depth_block) in depth_blocks.iter().enumerate() {
            let is_last = index + 1 == depth_blocks.len();
            // The last depth block of a long depth is empty. It only applies the epilogue to the total.
            if is_long && index > 0 {
                for (row, totals) in totals.chunks_mut(columns).enumerate() {
                    add_stretch(totals, row_of_c(row), is_last);
                }
            }
            let turns_per_strip = columns.div_ceil(width) * (depth_block.depth / UNROLL);
            let ahead = if follows_a {
                let stride = self.a_rows.strides.last().map_or(0, |stride| stride.unsigned_abs());
                Prefetcher::new(starts[0], [MR, depth_block.depth, stride], turns_per_strip)
            } else if !piece.skips_zeros {
                self.next_of_b(depth_blocks, index, piece, turns_per_strip * rows.div_ceil(MR))
            } else {
                let turns = skipping::turns([rows, columns, depth_block.depth]);
                self.next_of_b(depth_blocks, index, piece, turns)
            };
            let (room, panels, panel_depth, skipped) = match self.b {
                Operand::Packed(b) => {
                    (None, b.panel(piece.batch, column), b.depth, depth_block.start)
                }
                Operand::Streamed(b) => {
                    let room =
                        PackBuffer::take(columns.next_multiple_of(width) * depth_block.depth)?;
                    b.pack(
                        &room,
                        piece.columns.clone(),
                        depth_block.start..depth_block.start + depth_block.depth / b.taps,
                    );
                    let panels = room.start();
                    (Some(room), panels, depth_block.depth, 0)
                }
            };
            let tile = MacroTile {
                a: &starts[..rows],
                runs: &depth_block.runs,
                b: panels.get(),
                panel_depth,
                skipped,
                c: c.get(),
                c_row_stride: self.c_row_stride,
                columns,
                channel: piece.batch * self.b.extents()[1] + column,
                adds: index > 0 && (is_last || !is_long),
                finisher: if is_last { &self.finisher } else { &unfinished },
                ahead,
                follows_a,
            };
            // SAFETY: the tile is part of this piece.
            unsafe {
                let whole = columns / width * width * panel_depth;
                match piece.skips_zeros && (room.is_none() || are_finite(panels.slice(whole))) {
                    true => tile.compute_skipping_zeros(room.is_some())?,
                    false => tile.compute(),
                }
            }
            room.into_iter().for_each(PackBuffer::put_back);
        }
        // SAFETY: these are the rows and columns of this piece.
        unsafe { self.finisher.complete(c, rows, columns) };
        Ok(())
    }
}
