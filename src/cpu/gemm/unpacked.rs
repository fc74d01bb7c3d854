//! Products of two operands that are used once, such as a layer's input and its head.
//!
//! Each may be contiguous along the depth or across it. A thread packs a block of `B`, and transposes
//! a few rows of `A` if it must, just before it multiplies them, so neither is ever copied whole.
//! How the depth is cut follows from the shapes alone, so the thread count changes no sum.

use super::driver::{BLOCK_LEN, even_part, pieces_for};
use super::micro_kernel::{MR, MacroTile, Prefetcher, UNROLL};
use super::packed::are_finite;
use super::skipping;
use super::streamed::PackBuffer;
use super::{Epilogue, Finisher, Packed, Run};
use crate::base::{Layout, Result};
use crate::cpu::View;
use crate::cpu::memory::Block;
use crate::cpu::simd::{self, vectorized};
use crate::cpu::transpose::Transposition;
use crate::cpu::view::Ptr;
use crate::engine::{parallel_ranges, try_parallel_for};
use std::ops::Range;

/// The rows of `A` that are multiplied in one go.
const ROWS: usize = 8 * MR;
/// The most steps of depth in a block, and the most blocks whose sums are added up in turn.
const MAX_KC: usize = 256;
const MAX_BLOCKS: usize = 256;

/// What becomes of each sum.
#[derive(Clone, Copy)]
pub enum Ending<'a> {
    Store,
    /// It is added to what the output holds. The depth must not be long.
    Add,
    /// The output must be `[batch, M, N]`, and the depth not long.
    With(Epilogue<'a>),
}

/// An operand. Its lines are the rows of `A`, or the columns of `B`.
struct Factor {
    start: Ptr<f32>,
    batches: Layout,
    line_stride: isize,
    depth: Layout,
    is_along_depth: bool,
}

impl Factor {
    fn new(view: View, batch_rank: usize) -> Self {
        let layout = view.layout();
        let depth = layout.axes(batch_rank + 1..layout.shape.len());
        let is_across = layout.shape[batch_rank] == 1 || layout.strides[batch_rank] == 1;
        assert!(depth.is_plain() || is_across, "an operand is contiguous along no axis");
        Self {
            start: view.ptr(),
            batches: layout.axes(0..batch_rank),
            line_stride: layout.strides[batch_rank],
            is_along_depth: depth.is_plain() && (depth.len() > 1 || !is_across),
            depth: depth.reshape(&[depth.len()]).unwrap_or(depth),
        }
    }

    fn line(&self, batch: usize, line: usize) -> Ptr<f32> {
        self.start.at(self.batches.position(batch)).offset(line as isize * self.line_stride)
    }

    fn step_stride(&self) -> isize {
        self.depth.strides[self.depth.strides.len() - 1]
    }

    /// Calls `visit(steps before it, its position, its length)` for each evenly spaced part of `steps`.
    fn for_each_stretch(&self, steps: &Range<usize>, mut visit: impl FnMut(usize, usize, usize)) {
        let (even, mut at) = (self.depth.shape[self.depth.shape.len() - 1], steps.start);
        while at < steps.end {
            let len = (even - at % even).min(steps.end - at);
            visit(at - steps.start, self.depth.position(at), len);
            at += len;
        }
    }

    /// So many lines from `first`, during so many steps from `step`.
    fn ahead(&self, first: Ptr<f32>, [lines, step, steps]: [usize; 3], turns: usize) -> Prefetcher {
        let runs = match self.is_along_depth {
            true => [lines, steps, self.line_stride.unsigned_abs()],
            false => [steps, lines, self.step_stride().unsigned_abs()],
        };
        Prefetcher::new(first.at(self.depth.position(step)).get(), runs, turns)
    }

    /// Writes so many lines from `first` as panels.
    ///
    /// # Safety
    /// The lines and steps must exist, and fit the room at `to`.
    unsafe fn pack(&self, to: Ptr<f32>, first: Ptr<f32>, lines: usize, steps: &Range<usize>) {
        if !self.is_along_depth {
            return self.for_each_stretch(steps, |done, position, len| {
                // SAFETY: by the contract above.
                unsafe {
                    pack_rows(
                        to,
                        first.at(position),
                        self.step_stride(),
                        [done, len, steps.len()],
                        lines,
                    )
                }
            });
        }
        for column in (0..lines).step_by(Packed::panel_width()) {
            let columns = Packed::panel_width().min(lines - column);
            let (to, width) =
                (to.at(column * steps.len()), columns.next_multiple_of(simd::isa().lanes()));
            let from = first.offset(column as isize * self.line_stride).at(steps.start);
            let (to_stride, from_stride, rows) = (width as isize, self.line_stride, steps.len());
            // SAFETY: by the contract above.
            unsafe {
                if columns < width {
                    to.slice_mut(width * rows).fill(0.0);
                }
                Transposition { to, to_stride, from, from_stride, rows, columns }.run();
            }
        }
    }

    /// Writes so many lines from `first` as rows that lie `pitch` apart.
    ///
    /// # Safety
    /// As for `pack`.
    unsafe fn transpose(
        &self,
        (to, pitch): (Ptr<f32>, usize),
        first: Ptr<f32>,
        rows: usize,
        steps: &Range<usize>,
    ) {
        self.for_each_stretch(steps, |done, position, columns| {
            let (to, to_stride) = (to.at(done), pitch as isize);
            let (from, from_stride) = (first.at(position), self.step_stride());
            // SAFETY: by the contract above.
            unsafe { Transposition { to, to_stride, from, from_stride, rows, columns }.run() }
        })
    }
}

vectorized! {
    /// `steps` are the first one in the panels, their number, and the depth of the panels.
    ///
    /// # Safety
    /// As for `Factor::pack`.
    unsafe fn pack_rows<V>(to: Ptr<f32>, from: Ptr<f32>, stride: isize, steps: [usize; 3], columns: usize) {
        let ([first, count, depth], width) = (steps, super::packed::panel_vectors(V::LANES) * V::LANES);
        let whole = columns / width * width;
        let last_width = (columns - whole).next_multiple_of(V::LANES);
        // A few rows at a time, because the panels may all fall into one set of the cache.
        for few in (0..count).step_by(4) {
            for column in (0..whole).step_by(width) {
                for i in few..count.min(few + 4) {
                    let (to, from) = (to.at(column * depth + (first + i) * width), from.offset(i as isize * stride).at(column));
                    for at in (0..width).step_by(V::LANES) {
                        // SAFETY: by the contract above.
                        unsafe { V::load(from.at(at).get()).store(to.at(at).get()) };
                    }
                }
            }
        }
        for (step, from) in (0..count).map(|i| (first + i, from.offset(i as isize * stride))) {
            // SAFETY: by the contract above.
            unsafe {
                for at in (0..last_width).step_by(V::LANES) {
                    let values = V::load_up_to(from.at(whole + at).get(), columns - whole - at);
                    values.store(to.at(whole * depth + step * last_width + at).get());
                }
            }
        }
    }
}

struct Product<'a> {
    a: Factor,
    b: Factor,
    kc: usize,
    adds: bool,
    finisher: Finisher<'a>,
}

/// What one thread computes at a time.
struct Piece {
    batch: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    steps: Range<usize>,
    /// Its first result.
    c: Ptr<f32>,
    c_row_stride: isize,
}

/// `out` is `[batch..., M, N]` and contiguous along `N`. `a` is `[batch..., M, K...]`, and `b` is
/// `[batch..., N, K...]`. Each is contiguous along all of `K`, or else along `M` or `N`. None is empty.
pub fn multiply(out: View, a: View, b: View, ending: Ending) -> Result<()> {
    let rank = out.shape().len() - 2;
    let (rows, columns, row_stride) =
        (out.shape()[rank], out.shape()[rank + 1], out.layout().strides[rank]);
    assert!(a.shape()[..=rank] == out.shape()[..=rank] && b.shape()[..rank] == out.shape()[..rank]);
    assert!(b.shape()[rank] == columns && a.shape()[rank + 1..] == b.shape()[rank + 1..]);
    assert!(super::is_contiguous_along(out, rank + 1));
    let (target, out_batches) = (out.ptr_mut::<f32>(), out.layout().axes(0..rank));
    let finisher = match ending {
        Ending::With(epilogue) => {
            assert!(epilogue.fits(out, columns));
            epilogue.for_output(target, if rows == 1 { columns } else { row_stride as usize })
        }
        _ => Finisher::default(),
    };
    let (a, b) = (Factor::new(a, rank), Factor::new(b, rank));
    let (batches, depth, width) = (out_batches.len(), a.depth.len(), Packed::panel_width());

    // A few rows only stream `B` from memory, which goes fastest in long runs.
    let max_kc = match (a.is_along_depth, b.is_along_depth) {
        (_, false) if rows <= 2 * MR && columns >= 512 => 8,
        (_, true) if rows <= 2 * MR => 4 * MAX_KC,
        (true, _) => 2 * MAX_KC,
        _ => MAX_KC,
    };
    let kc = even_part(depth, max_kc, 8).min(depth);
    let blocks = depth.div_ceil(kc);
    // A small output cannot keep the threads busy, so its depth is shared out too.
    let parts = match ending {
        Ending::Store => {
            let of_output = rows.div_ceil(96) * columns.div_ceil(128);
            (32 / of_output).min(depth / 512).min(blocks).max(blocks.div_ceil(MAX_BLOCKS))
        }
        _ => 1,
    };
    let block_len = if a.is_along_depth { *BLOCK_LEN } else { *BLOCK_LEN * 3 / 2 };
    let (mut mc, mut nc) = (rows, even_part(columns, (block_len / kc).min(2048), width));
    let wanted = pieces_for((batches * rows.max(4) * columns).saturating_mul(depth + 8));
    let count = |mc, nc| parts * batches * rows.div_ceil(mc) * columns.div_ceil(nc);
    // Each piece packs its operands again, so small pieces are only for threads that would idle.
    while count(mc, nc) < if mc.max(nc) > 256 { wanted } else { wanted.div_ceil(4) } {
        match (mc > ROWS / 2, nc > width) {
            (true, can_narrow) if mc >= nc || !can_narrow => {
                mc = mc.div_ceil(2).next_multiple_of(MR)
            }
            (_, true) => nc = nc.div_ceil(2).next_multiple_of(width),
            _ => break,
        }
    }

    let partials = (parts > 1).then(|| Block::floats(parts * out.len())).transpose()?;
    let product = Product { a, b, kc, adds: matches!(ending, Ending::Add), finisher };
    let (pieces, down, across) = (count(mc, nc), rows.div_ceil(mc), columns.div_ceil(nc));
    let per_item = (pieces / (2 * wanted)).max(1);
    try_parallel_for(pieces.div_ceil(per_item), &|item| {
        let room = PackBuffer::take(nc * kc + ROWS * (kc + 16))?;
        for index in item * per_item..pieces.min((item + 1) * per_item) {
            let (matrix, cell) = (index / (down * across), index % (down * across));
            let (part, batch) = (matrix / batches, matrix % batches);
            let (row, column) = (cell / across * mc, cell % across * nc);
            let (c, c_row_stride) = match &partials {
                Some(all) => (Ptr(all.as_ptr()).at(matrix * rows * columns), columns as isize),
                None => (target.at(out_batches.position(batch)), row_stride),
            };
            let piece = Piece {
                batch,
                rows: row..rows.min(row + mc),
                columns: column..columns.min(column + nc),
                steps: part * blocks / parts * kc..depth.min((part + 1) * blocks / parts * kc),
                c: c.offset(row as isize * c_row_stride).at(column),
                c_row_stride,
            };
            // SAFETY: the piece lies in the checked views, pieces do not overlap, and the room suffices.
            unsafe { product.compute(&piece, [room.start(), room.start().at(nc * kc)])? };
        }
        room.put_back();
        Ok(())
    })?;
    if let Some(partials) = partials {
        let (partials, len) = (Ptr(partials.as_ptr::<f32>()), out.len());
        parallel_ranges(batches * rows, parts * columns / 2, &|lines| {
            for line in lines {
                let to = target.at(out_batches.position(line / rows));
                // SAFETY: every part has written this line, which is this thread's alone in the output.
                unsafe {
                    let sums = to.offset((line % rows) as isize * row_stride).slice_mut(columns);
                    sums.copy_from_slice(partials.at(line * columns).slice(columns));
                    for part in 1..parts {
                        let terms = partials.at(part * len + line * columns).slice(columns);
                        sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
                    }
                }
            }
        });
    }
    Ok(())
}

impl Product<'_> {
    /// # Safety
    /// The piece must lie in the operands. The rooms must hold its block of `B`, and `ROWS` of `A`.
    unsafe fn compute(&self, piece: &Piece, [panels, transposed]: [Ptr<f32>; 2]) -> Result<()> {
        let Self { a, b, kc, .. } = self;
        let (columns, pitch, unfinished) = (piece.columns.len(), kc + 16, Finisher::default());
        let (first_row, first_column) =
            (a.line(piece.batch, 0), b.line(piece.batch, piece.columns.start));
        let mut starts = [std::ptr::null(); ROWS];
        for step in piece.steps.clone().step_by(*kc) {
            let steps = step..piece.steps.end.min(step + kc);
            let is_last = steps.end == piece.steps.end;
            // SAFETY: by the contract above.
            unsafe { b.pack(panels, first_column, columns, &steps) };
            let (whole, mut is_finite) = (columns - columns % Packed::panel_width(), None);
            for row in piece.rows.clone().step_by(ROWS) {
                let (rows, first) = (
                    ROWS.min(piece.rows.end - row),
                    first_row.offset(row as isize * a.line_stride),
                );
                let (start, stride) = match a.is_along_depth {
                    true => (first.at(step), a.line_stride),
                    false => {
                        // SAFETY: by the contract above.
                        unsafe { a.transpose((transposed, pitch), first, rows, &steps) };
                        (transposed, pitch as isize)
                    }
                };
                (0..)
                    .zip(&mut starts[..rows])
                    .for_each(|(i, slot)| *slot = start.offset(i * stride).get());
                let extents = [rows, columns, steps.len()];
                // SAFETY: those rows and panels have just been made ready.
                let skips_zeros = unsafe {
                    skipping::pays_off(extents, |row, _| {
                        start.offset(row as isize * stride).slice(steps.len())
                    }) && *is_finite
                        .get_or_insert_with(|| are_finite(panels.slice(whole * steps.len())))
                };
                let turns = match skips_zeros {
                    true => skipping::turns(extents),
                    false => {
                        rows.div_ceil(MR)
                            * columns.div_ceil(Packed::panel_width())
                            * (steps.len() / UNROLL)
                    }
                };
                let ahead = if row + rows < piece.rows.end {
                    a.ahead(
                        first.offset(ROWS as isize * a.line_stride),
                        [ROWS, step, steps.len()],
                        turns,
                    )
                } else if is_last {
                    Prefetcher::idle(panels.get())
                } else {
                    b.ahead(first_column, [columns, steps.end, *kc], turns)
                };
                let c = piece.c.offset((row - piece.rows.start) as isize * piece.c_row_stride);
                let tile = MacroTile {
                    a: &starts[..rows],
                    runs: &[Run { offset: 0, len: steps.len() }],
                    b: panels.get(),
                    panel_depth: steps.len(),
                    skipped: 0,
                    c: c.get(),
                    c_row_stride: piece.c_row_stride,
                    columns,
                    channel: piece.columns.start,
                    adds: self.adds || step > piece.steps.start,
                    finisher: if is_last { &self.finisher } else { &unfinished },
                    ahead,
                    follows_a: false,
                };
                // SAFETY: the tile is part of the piece.
                unsafe {
                    match skips_zeros {
                        true => tile.compute_skipping_zeros(true)?,
                        false => tile.compute(),
                    }
                    tile.finisher.complete(c, rows, columns);
                }
            }
        }
        Ok(())
    }
}
