//! Products with packed weights that are so small that cutting them into pieces would cost as much
//! as computing them.

use super::driver::BLOCK_LEN;
use super::micro_kernel::{MR, MacroTile, Prefetcher, ROW_VECTORS, UNROLL};
use super::{Finisher, Packed, Run};
use crate::base::math::LONG_SUM;
use crate::cpu::simd;
use crate::cpu::view::Ptr;
use crate::engine::{parallel_for, threads_at_hand};
use smallvec::SmallVec;

/// A product never cuts a depth of at most this, so it gives the same sums as `multiply_each`.
const MIN_KC: usize = 512;

/// Matrices whose rows are contiguous. The strides count floats.
#[derive(Clone, Copy)]
pub struct Spaced {
    pub start: Ptr<f32>,
    pub batch_stride: usize,
    pub row_stride: usize,
}

impl Packed {
    /// Whether one of its matrices stays in the second-level cache beside the other operands.
    pub fn fits_a_block(&self) -> bool {
        self.columns * self.depth <= *BLOCK_LEN && self.depth <= MIN_KC
    }
}

/// So many rows of each matrix of `a` times that of `b`, on this thread.
///
/// # Safety
/// Those rows must be valid in `a` and in `c`, which is this thread's alone.
pub unsafe fn multiply_each(c: Spaced, a: Spaced, b: &Packed, rows: usize) {
    let row = |index: usize| a.start.at(index * a.row_stride).get().cast_const();
    let starts: SmallVec<[_; 64]> = (0..rows).map(row).collect();
    let len = b.columns.next_multiple_of(simd::isa().lanes()) * b.depth;
    let turns = rows.div_ceil(MR) * b.columns.div_ceil(Packed::panel_width()) * (b.depth / UNROLL);
    let (finisher, first) = (Finisher::default(), b.panel(0, 0));
    for batch in 0..b.batches {
        let tile = MacroTile {
            a: &starts,
            runs: &[Run { offset: (batch * a.batch_stride) as isize, len: b.depth }],
            b: first.at(batch * len).get(),
            panel_depth: b.depth,
            skipped: 0,
            c: c.start.at(batch * c.batch_stride).get(),
            c_row_stride: c.row_stride as isize,
            columns: b.columns,
            channel: 0,
            adds: false,
            finisher: &finisher,
            ahead: Prefetcher::new(first.at((batch + 1) * len).get(), [1, len, len], turns),
            follows_a: false,
        };
        // SAFETY: by the contract above.
        unsafe { tile.compute() };
    }
}

/// For a row that is multiplied by one matrix again and again. If every other call goes `backwards`,
/// each starts with the columns that the one before has left in the cache.
pub fn multiply_one_row(out: &mut [f32], row: &[f32], b: &Packed, backwards: bool) {
    const WORTH_A_THREAD: usize = 1 << 15;
    assert!([1, out.len(), row.len()] == [b.batches, b.columns, b.depth] && b.depth <= LONG_SUM);
    let (width, out) = (ROW_VECTORS * simd::isa().lanes(), Ptr(out.as_mut_ptr()));
    let groups = b.columns.div_ceil(width);
    let parts = (b.columns * b.depth / WORTH_A_THREAD).clamp(1, threads_at_hand());
    parallel_for(parts, &|part| {
        let own = part * groups / parts..(part + 1) * groups / parts;
        for step in 0..own.len() {
            let column = if backwards { own.end - 1 - step } else { own.start + step } * width;
            let tile = MacroTile {
                a: &[row.as_ptr()],
                runs: &[Run { offset: 0, len: b.depth }],
                b: b.panel(0, column).get(),
                panel_depth: b.depth,
                skipped: 0,
                c: out.at(column).get(),
                c_row_stride: 0,
                columns: width.min(b.columns - column),
                channel: 0,
                adds: false,
                finisher: &Finisher::default(),
                ahead: Prefetcher::idle(row.as_ptr()),
                follows_a: false,
            };
            // SAFETY: the extents were checked, and these columns are in one part.
            unsafe { tile.compute() };
        }
    });
}
