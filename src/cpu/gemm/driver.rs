//! Cuts a product into pieces for the caches and the threads.
//!
//! A block of `B` stays in the second-level cache while rows of `A` pass over it, and the next block
//! is prefetched meanwhile: at batch size 1 the weights come from main memory. However it is cut,
//! each result is summed in one order, so the thread count never changes an answer.

use super::finish::Finisher;
use super::tile::{self, MAX_ROWS, Strip, UNROLL};
use super::{Finish, Packed};
use crate::base::Layout;
use crate::cpu::simd;
use crate::cpu::view::Ptr;
use crate::engine::{parallel_for, thread_count};
use once_cell::sync::Lazy;
use smallvec::SmallVec;

const MAX_CHUNK_ROWS: usize = 32 * MAX_ROWS;
/// A piece with fewer multiplications than this is not worth a hand-over.
const MIN_PIECE_WORK: usize = 1 << 18;

/// The floats in a block of `B`: a quarter of the second-level cache.
static BLOCK_LEN: Lazy<usize> = Lazy::new(|| {
    // SAFETY: it only reads a constant of the system.
    let cache = unsafe { libc::sysconf(libc::_SC_LEVEL2_CACHE_SIZE) };
    usize::try_from(cache).unwrap_or(0).clamp(512 << 10, 2 << 20) / 4 / size_of::<f32>()
});

/// Consecutive elements of a row of `A`, from its base address.
#[derive(Clone, Copy)]
pub struct Run {
    pub offset: isize,
    pub len: usize,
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
    pub b: &'a Packed,
    pub c: Ptr<f32>,
    pub c_batch_stride: isize,
    pub c_row_stride: isize,
    pub finish: Finish<'a>,
}

/// A part of the depth that one pass covers.
struct Slab {
    start: usize,
    depth: usize,
    runs: SmallVec<[Run; 9]>,
}

/// Cuts the depth into slabs of `limit`, joining runs that touch.
fn slabs(runs: &[Run], limit: usize) -> Vec<Slab> {
    let mut slabs = vec![Slab { start: 0, depth: 0, runs: SmallVec::new() }];
    for &Run { mut offset, mut len } in runs {
        while len > 0 {
            let count = slabs.len();
            let slab = &mut slabs[count - 1];
            let taken = len.min(limit - slab.depth);
            match slab.runs.last_mut() {
                _ if taken == 0 => {
                    slabs.push(Slab { start: count * limit, depth: 0, runs: SmallVec::new() });
                    continue;
                }
                Some(last) if last.offset + last.len as isize == offset => last.len += taken,
                _ => slab.runs.push(Run { offset, len: taken }),
            }
            (slab.depth, offset, len) = (slab.depth + taken, offset + taken as isize, len - taken);
        }
    }
    slabs
}

/// The size of each of the fewest equal parts of `total` that are at most `limit`, in whole `unit`s.
fn even_part(total: usize, limit: usize, unit: usize) -> usize {
    let units = total.div_ceil(unit).max(1);
    units.div_ceil(units.div_ceil((limit / unit).max(1))) * unit
}

struct Cuts {
    slabs: Vec<Slab>,
    block_columns: usize,
    chunk_rows: usize,
    finisher: Finisher,
}

impl Product<'_> {
    /// # Safety
    /// Every row described must lie inside `A` and `C`, `finish` must fit `C`, and nothing else may
    /// use `C` meanwhile.
    pub unsafe fn compute(&self) {
        let Packed { batches, columns, depth, .. } = *self.b;
        let (rows, width) = (self.a_rows.len(), Packed::panel_width());
        if batches * rows * columns == 0 {
            return;
        }
        let work = (batches * rows * columns).saturating_mul(depth + 8);
        let pieces_wanted = (work / MIN_PIECE_WORK).clamp(1, 8 * thread_count());
        let mut block_columns = even_part(columns, *BLOCK_LEN / depth.max(1), width);
        // Threads share out the larger operand, so that each reads only its own part of it.
        let by_columns = columns > rows;
        if by_columns {
            block_columns = block_columns.min(even_part(
                columns,
                columns / pieces_wanted.div_ceil(batches),
                width,
            ));
        }
        let blocks = columns.div_ceil(block_columns);
        let chunks_wanted = pieces_wanted.div_ceil(batches * blocks);
        let chunk_rows = even_part(
            rows,
            rows.div_ceil(chunks_wanted)
                .next_multiple_of(MAX_ROWS)
                .clamp(4 * MAX_ROWS, MAX_CHUNK_ROWS),
            MAX_ROWS,
        );
        let chunks = rows.div_ceil(chunk_rows);
        let slabs = slabs(self.a_runs, even_part(depth, *BLOCK_LEN * 5 / 4 / width, 16));
        let cuts =
            Cuts { slabs, block_columns, chunk_rows, finisher: self.finish.for_output(self.c) };

        let pieces = batches * blocks * chunks;
        let per_item = (pieces / (work / MIN_PIECE_WORK).max(1)).max(1);
        parallel_for(pieces.div_ceil(per_item), &|item| {
            for piece in item * per_item..pieces.min((item + 1) * per_item) {
                let (batch, rest) = (piece / (blocks * chunks), piece % (blocks * chunks));
                let (block, chunk) = if by_columns {
                    (rest / chunks, rest % chunks)
                } else {
                    (rest % blocks, rest / blocks)
                };
                let moves_on = if by_columns {
                    chunk + 1 == chunks
                } else {
                    block + 1 < blocks || chunk + 1 == chunks
                };
                // SAFETY: by the contract above, and pieces do not overlap.
                unsafe {
                    self.piece(&cuts, batch, block * block_columns, chunk * chunk_rows, moves_on)
                };
            }
        });
    }

    fn row_starts(&self, batch: usize, first: usize, starts: &mut [*const f32]) {
        let a = self.a.at(self.a_batches.position(batch));
        let (shape, strides) = (&self.a_rows.shape, &self.a_rows.strides);
        let (line, stride) = (shape[shape.len() - 1], strides[shape.len() - 1]);
        let mut done = 0;
        while done < starts.len() {
            let (start, count) =
                (a.at(self.a_rows.position(first + done)), line - (first + done) % line);
            for (i, slot) in starts[done..].iter_mut().take(count).enumerate() {
                *slot = start.offset(i as isize * stride).get();
            }
            done += count;
        }
    }

    /// `moves_on` tells that the piece after this one uses the block that follows in memory.
    unsafe fn piece(
        &self,
        cuts: &Cuts,
        batch: usize,
        column: usize,
        first_row: usize,
        moves_on: bool,
    ) {
        let (rows, columns) = (
            cuts.chunk_rows.min(self.a_rows.len() - first_row),
            cuts.block_columns.min(self.b.columns - column),
        );
        let mut starts = [std::ptr::null(); MAX_CHUNK_ROWS];
        self.row_starts(batch, first_row, &mut starts[..rows]);
        let c = self
            .c
            .offset(batch as isize * self.c_batch_stride + first_row as isize * self.c_row_stride)
            .at(column);
        let c_row = |row: usize| c.offset(row as isize * self.c_row_stride);
        let (width, lanes, unfinished) =
            (Packed::panel_width(), simd::isa().lanes(), Finisher::default());
        // The last panel goes with the others if it has as many vectors.
        let wide = if columns % width > width - lanes { columns } else { columns / width * width };
        let groups =
            [(0, wide, width / lanes), (wide, columns - wide, (columns - wide).div_ceil(lanes))];
        for (index, slab) in cuts.slabs.iter().enumerate() {
            let is_last = index + 1 == cuts.slabs.len();
            let block_end = if is_last {
                columns.next_multiple_of(lanes) * self.b.depth
            } else {
                (slab.start + slab.depth) * width
            };
            let mut upcoming = self.b.panel(batch, column).at(block_end).get().cast_const();
            let pace = if moves_on || !is_last {
                (UNROLL * width * size_of::<f32>() / rows.div_ceil(MAX_ROWS)).min(64)
            } else {
                0
            };
            if pace == 0 {
                upcoming = starts[0];
            }
            let mut row = 0;
            while row < rows {
                let height = tile::next_height(rows - row);
                let row_of = |r: usize| row + r.min(height - 1);
                for (first, count, vectors) in groups.into_iter().filter(|group| group.1 > 0) {
                    let mut strip = Strip {
                        a: std::array::from_fn(|r| starts[row_of(r)]),
                        c: std::array::from_fn(|r| c_row(row_of(r)).at(first).get()),
                        rows: height,
                        runs: &slab.runs,
                        b: self
                            .b
                            .panel(batch, column + first)
                            .at(slab.start * vectors * lanes)
                            .get(),
                        panel_stride: width * self.b.depth,
                        columns: count,
                        channel: batch * self.b.columns + column + first,
                        resumes: index > 0,
                        finisher: if is_last { &cuts.finisher } else { &unfinished },
                        upcoming,
                        pace,
                    };
                    // SAFETY: the strip is part of this piece.
                    unsafe { tile::compute(&mut strip, vectors) };
                    upcoming = strip.upcoming;
                }
                if is_last {
                    // SAFETY: these rows are part of this piece.
                    (row..row + height)
                        .for_each(|row| unsafe { cuts.finisher.activate(c_row(row), columns) });
                }
                row += height;
            }
        }
    }
}
