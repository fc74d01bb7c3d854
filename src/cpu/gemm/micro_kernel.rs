//! The micro-kernel: a few rows of `A` times panels of `B`, summed in registers. It is written once,
//! over the vector type and the tile's shape.

use super::Run;
use super::epilogue::Finisher;
use super::packed::panel_vectors;
use crate::cpu::simd::{self, Vector, prefetch, vectorized};

pub const MR: usize = 6;
/// The steps of depth between two turns of fetching ahead.
pub const UNROLL: usize = 4;

/// Memory that is needed next, fetched a little at each turn. It is evenly spaced runs.
#[derive(Clone, Copy)]
pub struct Prefetcher {
    at: *const f32,
    /// This and the others are in bytes.
    pace: isize,
    left: isize,
    run: isize,
    gap: isize,
}

impl Prefetcher {
    /// The most that a turn fetches: two lines.
    pub const FLOATS_PER_TURN: usize = 32;

    /// `count` runs of `len` floats, `stride` apart, over so many turns.
    pub fn new(at: *const f32, [count, len, stride]: [usize; 3], turns: usize) -> Self {
        let pace = (4 * count * len).div_ceil(turns.max(1)).min(4 * Self::FLOATS_PER_TURN) as isize;
        let run = if len == stride { isize::MAX } else { 4 * len as isize };
        Self { at, pace, left: run, run, gap: 4 * (stride as isize - len as isize) }
    }

    /// One that stays at `at`.
    pub fn idle(at: *const f32) -> Self {
        Self::new(at, [0; 3], 1)
    }

    /// It is all that a single run needs, and takes fewer registers than `turn`.
    #[inline(always)]
    pub fn turn_within_run(&mut self) {
        prefetch(self.at);
        prefetch(self.at.wrapping_byte_offset(self.pace >> 1));
        self.at = self.at.wrapping_byte_offset(self.pace);
    }

    #[inline(always)]
    pub fn turn(&mut self) {
        self.turn_within_run();
        self.left -= self.pace;
        if self.left <= 0 {
            (self.at, self.left) = (self.at.wrapping_byte_offset(self.gap + self.left), self.run);
        }
    }
}

/// Some rows of `C`, which are computed in strips of tiles.
#[derive(Clone, Copy)]
pub struct MacroTile<'a> {
    /// Where each row of `A` starts.
    pub a: &'a [*const f32],
    pub runs: &'a [Run],
    /// The first panel.
    pub b: *const f32,
    /// The depth of each panel, and how much of that comes before the runs.
    pub panel_depth: usize,
    pub skipped: usize,
    pub c: *mut f32,
    pub c_row_stride: isize,
    pub columns: usize,
    /// The first column's channel.
    pub channel: usize,
    /// `c` holds the sums over an earlier part of the depth.
    pub adds: bool,
    pub finisher: &'a Finisher<'a>,
    pub ahead: Prefetcher,
    /// `ahead` starts again for each strip, at the rows of the strip after it.
    pub follows_a: bool,
}

/// # Safety
/// The tile must lie inside `A`, `B` and `C`, and its part of `C` must be this thread's alone.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds are what keeps the sums in registers.
unsafe fn multiply<V: Vector, const ROWS: usize, const VECTORS: usize>(tile: &mut MacroTile) {
    if VECTORS > panel_vectors(V::LANES) {
        unreachable!("no panel of this instruction set is so wide");
    }
    let (width, last_row, finisher) = (VECTORS * V::LANES, tile.a.len() - 1, *tile.finisher);
    let (mut ahead, mut row) = (tile.ahead, 0);
    // SAFETY: by the contract above.
    unsafe {
        while row <= last_row {
            // Rows past the end repeat the last, and store its results again.
            let (mut starts, mut c) = ([std::ptr::null(); ROWS], [std::ptr::null_mut(); ROWS]);
            for r in 0..ROWS {
                let row = (row + r).min(last_row);
                (starts[r], c[r]) = (tile.a[row], tile.c.offset(row as isize * tile.c_row_stride));
            }
            row += ROWS;
            if tile.follows_a {
                ahead = Prefetcher { at: tile.a[row.min(last_row)], ..tile.ahead };
            }
            for panel in 0..tile.columns.div_ceil(width) {
                let column = panel * width;
                let mut sums = [[V::zero(); ROWS]; VECTORS];
                if V::IS_NATIVE {
                    finisher.fetch(c, column, width);
                }
                let mut b = tile.b.add((panel * tile.panel_depth + tile.skipped) * width);
                for run in tile.runs {
                    let mut a = [std::ptr::null::<f32>(); ROWS];
                    for r in 0..ROWS {
                        a[r] = starts[r].offset(run.offset);
                    }
                    macro_rules! step {
                        ($k:expr) => {{
                            let mut weights = [V::zero(); VECTORS];
                            for v in 0..VECTORS {
                                weights[v] = V::load(b.add(v * V::LANES));
                            }
                            for r in 0..ROWS {
                                let x = *a[r].add($k);
                                for v in 0..VECTORS {
                                    sums[v][r] = sums[v][r].add_multiple(weights[v], x);
                                }
                            }
                            b = b.add(width);
                        }};
                    }
                    let mut k = 0;
                    while V::IS_NATIVE && k + UNROLL <= run.len {
                        ahead.turn();
                        step!(k);
                        step!(k + 1);
                        step!(k + 2);
                        step!(k + 3);
                        k += UNROLL;
                    }
                    while k < run.len {
                        step!(k);
                        k += 1;
                    }
                }
                macro_rules! store {
                    ($($v:literal)*) => {$(
                        if let Some(mut sums) = sums.get($v).copied() {
                            let column = column + $v * V::LANES;
                            let mut places = [std::ptr::null_mut(); ROWS];
                            for r in 0..ROWS {
                                places[r] = c[r].add(column);
                            }
                            // Only the last vector can be short.
                            let count = if $v + 1 < VECTORS { V::LANES } else { tile.columns - column };
                            if tile.adds {
                                for r in 0..ROWS {
                                    sums[r] = sums[r] + V::load_up_to(places[r], count);
                                }
                            }
                            finisher.store(sums, places, ROWS, tile.channel + column, count);
                        }
                    )*};
                }
                store!(0 1 2 3);
            }
        }
    }
    tile.ahead = ahead;
}

macro_rules! shapes {
    ($($name:ident: $rows:literal x $vectors:literal),*) => {$(
        vectorized! {
            /// # Safety
            /// As for `multiply`.
            unsafe fn $name<V>(tile: &mut MacroTile) {
                // SAFETY: by the contract above.
                unsafe { multiply::<V, $rows, $vectors>(tile) }
            }
        }
    )*};
}

shapes!(one_by_1: 1 x 1, one_by_2: 1 x 2, one_by_3: 1 x 3, one_by_4: 1 x 4);
shapes!(four_by_1: 4 x 1, four_by_2: 4 x 2, four_by_3: 4 x 3, four_by_4: 4 x 4);
shapes!(six_by_1: 6 x 1, six_by_2: 6 x 2, six_by_3: 6 x 3, six_by_4: 6 x 4);
shapes!(eight_by_1: 8 x 1);

/// The vectors of sums that keep the multipliers busy.
pub const ROW_VECTORS: usize = 8;

vectorized! {
    /// A single row has too few sums in one panel, so it takes several at once.
    ///
    /// # Safety
    /// As for `multiply`. The columns must be a multiple of `ROW_VECTORS` vectors.
    unsafe fn one_row<V>(tile: &MacroTile) {
        let (vectors, width) = (panel_vectors(V::LANES), panel_vectors(V::LANES) * V::LANES);
        for column in (0..tile.columns).step_by(ROW_VECTORS * V::LANES) {
            let mut sums = [V::zero(); ROW_VECTORS];
            // SAFETY: by the contract above.
            unsafe {
                let mut b = tile.b.add(column * tile.panel_depth + tile.skipped * width);
                for run in tile.runs {
                    for k in 0..run.len {
                        let x = *tile.a[0].offset(run.offset).add(k);
                        for (v, sum) in sums.iter_mut().enumerate() {
                            let at = v / vectors * width * tile.panel_depth + v % vectors * V::LANES;
                            *sum = sum.add_multiple(V::load(b.add(at)), x);
                        }
                        b = b.add(width);
                    }
                }
                for (v, sum) in sums.into_iter().enumerate() {
                    let (column, place) = (column + v * V::LANES, tile.c.add(column + v * V::LANES));
                    let sum = if tile.adds { sum + V::load(place) } else { sum };
                    tile.finisher.store([sum], [place], 1, tile.channel + column, V::LANES);
                }
            }
        }
    }
}

impl MacroTile<'_> {
    /// # Safety
    /// As for `multiply`.
    pub unsafe fn compute(mut self) {
        let lanes = simd::isa().lanes();
        let (width, group) = (panel_vectors(lanes) * lanes, ROW_VECTORS * lanes);
        // SAFETY: each is a part of this tile, and its panels are so many vectors wide.
        unsafe {
            if self.a.len() == 1 && self.columns >= group {
                one_row(&self.take_columns(self.columns & !(group - 1)));
            }
            // The last panel goes with the others if it has as many vectors.
            let rest = self.columns & (width - 1);
            let wide = if rest > width - lanes { self.columns } else { self.columns - rest };
            if wide > 0 {
                let mut part = self.take_columns(wide);
                in_strips(&mut part, panel_vectors(lanes));
                self.ahead = part.ahead;
            }
            if self.columns > 0 {
                in_strips(&mut self, rest.div_ceil(lanes));
            }
        }
    }

    pub(super) fn take_columns(&mut self, count: usize) -> Self {
        let first = Self { columns: count, ..*self };
        (self.b, self.c) =
            (self.b.wrapping_add(count * self.panel_depth), self.c.wrapping_add(count));
        (self.columns, self.channel) = (self.columns - count, self.channel + count);
        first
    }
}

/// # Safety
/// As for `multiply`. Each panel must be `vectors` wide.
unsafe fn in_strips(tile: &mut MacroTile, vectors: usize) {
    // Six sums alone would wait for each other.
    if vectors == 1 && tile.a.len() >= 3 * ROW_VECTORS {
        let (tall, rest) = tile.a.split_at(tile.a.len() / ROW_VECTORS * ROW_VECTORS);
        tile.a = tall;
        // SAFETY: by the contract above.
        unsafe { eight_by_1(tile) };
        (tile.a, tile.c) = (rest, tile.c.wrapping_offset(tall.len() as isize * tile.c_row_stride));
    }
    // One or two rows left over go better with the strip before them, as two strips of four.
    let (rows, rest) = (tile.a.len(), tile.a.len() % MR);
    let tail = match rest {
        1 | 2 if rows > MR => MR + rest,
        5 => 0,
        _ => rest,
    };
    let (tall, short) = tile.a.split_at(rows - tail);
    if !tall.is_empty() {
        tile.a = tall;
        // SAFETY: by the contract above.
        unsafe { [six_by_1, six_by_2, six_by_3, six_by_4][vectors - 1](tile) };
    }
    tile.a = short;
    tile.c = tile.c.wrapping_offset(tall.len() as isize * tile.c_row_stride);
    match tail {
        0 => {}
        // SAFETY: as above.
        1 => unsafe { [one_by_1, one_by_2, one_by_3, one_by_4][vectors - 1](tile) },
        // SAFETY: as above.
        _ => unsafe { [four_by_1, four_by_2, four_by_3, four_by_4][vectors - 1](tile) },
    }
}
