//! The product for rows with many zeros, as a ReLU leaves them. It does no work for a zero.
//!
//! The micro-kernel's rows share each load of `B`, so they cannot skip different steps. Here a tile is
//! one long row, and each multiplication loads its own weights. That is as fast only from the
//! first-level cache, so all rows pass over one short *chunk* of the depth before the next.
//!
//! Each sum has the same terms in the same order as in the micro-kernel, less those that are zero. So
//! with finite weights the results have the same bits, and the choice between the two is free.

use super::micro_kernel::{MR, MacroTile, Prefetcher};
use super::packed::panel_vectors;
use super::{Finisher, Packed, Run};
use crate::base::Result;
use crate::cpu::memory::Block;
use crate::cpu::simd::{self, Vector, prefetch, vectorized};
use once_cell::sync::Lazy;
use smallvec::SmallVec;
use std::time::{Duration, Instant};

/// The vectors of sums that keep the multipliers busy.
const BUSY_VECTORS: usize = 8;

/// The most vectors in a tile, and the steps in a chunk. Together they make 24 KB of weights at most.
const fn limits(lanes: usize) -> [usize; 2] {
    if lanes == 16 { [8, 48] } else { [12, 64] }
}

/// With fewer columns than this, a tile waits for its own sums.
pub fn busy_columns() -> usize {
    BUSY_VECTORS * simd::isa().lanes()
}

/// How many chunks a run makes.
fn chunks_in(len: usize) -> usize {
    len.div_ceil(limits(simd::isa().lanes())[1])
}

/// About how many turns a macro-tile of streamed weights gives its prefetcher.
pub fn turns([rows, columns, depth]: [usize; 3]) -> usize {
    let lanes = simd::isa().lanes();
    rows * columns.div_ceil(limits(lanes)[0] * lanes) * chunks_in(depth)
}

/// Whether skipping beats the micro-kernel, going by a few samples of `A`. `run(row, number)` gives
/// some run of a row, and another for another number.
pub fn pays_off<'a>(
    [rows, columns, depth]: [usize; 3],
    run: impl Fn(usize, usize) -> &'a [f32],
) -> bool {
    const SAMPLES: usize = 8;
    if rows < 2 * MR
        || depth < 32
        || 2 * columns <= busy_columns()
        || rows * columns * depth < 1 << 17
    {
        return false;
    }
    let (mut seen, mut used, mut run_len) = (0, 0, 0);
    for sample in 0..SAMPLES {
        // The odd offset keeps the samples of an image out of one column.
        let all = run((sample * rows / SAMPLES + 3 * sample + 5) % rows, 5 * sample + 4);
        let some =
            &all[all.len().saturating_sub(64) * sample / (SAMPLES - 1)..][..all.len().min(64)];
        (seen, used, run_len) =
            (seen + some.len(), used + some.iter().filter(|&&x| x != 0.0).count(), all.len());
        if used == seen {
            return false;
        }
    }
    is_sparse_enough(used as f32 / seen as f32, columns, run_len)
}

/// `density` is the share of `A` that is not zero.
fn is_sparse_enough(density: f32, columns: usize, run_len: usize) -> bool {
    /// Starting on a chunk costs as much as this share of its steps.
    const START: f32 = 0.2;
    /// No processor gains above this, so there is nothing to measure.
    const MOST_DENSITY: f32 = 0.75;
    let shortness = (chunks_in(run_len) * limits(simd::isa().lanes())[1]) as f32 / run_len as f32;
    let narrowness = (busy_columns() as f32 / columns as f32).max(1.0);
    let cost = (density + START * (shortness - 1.0)) * narrowness;
    cost < MOST_DENSITY && cost < *BREAK_EVEN
}

/// The density up to which skipping is faster. It depends on the loads that a processor can make for
/// each multiplication, so it is measured, once. Seven tenths of the time at a density of
/// one half grow with the density.
static BREAK_EVEN: Lazy<f32> =
    Lazy::new(|| gain_at_half_density().map_or(0.0, |gain| 0.47 + 0.7 * (gain - 1.0)));

fn gain_at_half_density() -> Result<f32> {
    const ROWS: usize = 24;
    /// A core can take 0.2 ms to reach its full rate of loads.
    const DURATION: Duration = Duration::from_micros(600);
    let depth = 2 * limits(simd::isa().lanes())[1];
    let (columns, finisher) = (2 * busy_columns(), Finisher::default());
    // The top bit of a multiplicative hash is set for half the numbers.
    let a: Vec<_> = (0..(ROWS * depth) as u32)
        .map(|i| ((i * i).wrapping_mul(0x9E37_79B1) >> 31) as f32)
        .collect();
    let starts: Vec<_> = a.chunks(depth).map(<[f32]>::as_ptr).collect();
    let room = Block::floats((depth + ROWS) * columns)?;
    let b = room.as_ptr::<f32>();
    let mut times = [Duration::MAX; 2];
    // SAFETY: the room holds `B` and then `C`.
    unsafe {
        b.write_bytes(0, depth * columns);
        let tile = MacroTile {
            a: &starts,
            runs: &[Run { offset: 0, len: depth }],
            b,
            panel_depth: depth,
            skipped: 0,
            c: b.add(depth * columns),
            c_row_stride: columns as isize,
            columns,
            channel: 0,
            adds: false,
            finisher: &finisher,
            ahead: Prefetcher::idle(b),
            follows_a: false,
        };
        let beginning = Instant::now();
        while times[0] == Duration::MAX || beginning.elapsed() < DURATION {
            let start = Instant::now();
            tile.compute();
            let middle = Instant::now();
            tile.compute_skipping_zeros(true)?;
            times = [times[0].min(middle - start), times[1].min(middle.elapsed())];
        }
    }
    Ok(times[0].div_duration_f32(times[1]))
}

/// What the tiles of one macro-tile share.
struct Shared<'a> {
    chunks: &'a [Run],
    /// For each row, the sums of one tile so far.
    sums: *mut f32,
    /// For each chunk and row, a bit for each element that is not zero.
    masks: *mut u64,
    /// The first tile finds the masks, while it waits for `A` anyway.
    has_masks: bool,
    is_streamed: bool,
}

impl MacroTile<'_> {
    /// Like `compute`. Streamed weights have just been packed, so `ahead` takes a turn for each row
    /// and chunk. With others it fetches the next chunk.
    ///
    /// # Safety
    /// As for `compute`. The runs must not be empty.
    pub unsafe fn compute_skipping_zeros(mut self, is_streamed: bool) -> Result<()> {
        let (lanes, width, rows) = (simd::isa().lanes(), Packed::panel_width(), self.a.len());
        let [most_vectors, depth] = limits(lanes);
        let chunks_of = |run: &Run| {
            let Run { offset, len } = *run;
            let chunk = move |at| Run { offset: offset + at as isize, len: depth.min(len - at) };
            (0..len).step_by(depth).map(chunk)
        };
        let chunks: SmallVec<[_; 48]> = self.runs.iter().flat_map(chunks_of).collect();
        let sums_len = rows * most_vectors * lanes;
        let room = Block::floats(sums_len + 2 * rows * chunks.len())?;
        let sums = room.as_ptr::<f32>();
        let masks = sums.wrapping_add(sums_len).cast();
        let mut shared = Shared { chunks: &chunks, sums, masks, has_masks: false, is_streamed };
        let panels = self.columns / width;
        let tiles = panels.div_ceil(most_vectors / panel_vectors(lanes));
        for index in 0..tiles {
            let columns = ((index + 1) * panels / tiles - index * panels / tiles) * width;
            let kernel = match columns / lanes {
                4 => row_by_4,
                6 => row_by_6,
                8 => row_by_8,
                10 => row_by_10,
                12 => row_by_12,
                _ => break,
            };
            let mut tile = self.take_columns(columns);
            // SAFETY: it is a part of this macro-tile, and the room has those sums and masks.
            unsafe { kernel(&mut tile, &shared) };
            (self.ahead, shared.has_masks) = (tile.ahead, true);
        }
        // SAFETY: these are the columns that make no whole tile.
        unsafe { self.compute() };
        Ok(())
    }
}

/// # Safety
/// So many floats, at most 64, must be readable at `from`.
#[inline(always)]
unsafe fn nonzero_among<V: Vector>(from: *const f32, len: usize) -> u64 {
    let (mut mask, whole) = (0, limits(V::LANES)[1]);
    // SAFETY: by the contract above.
    unsafe {
        if len == whole {
            for vector in 0..whole / V::LANES {
                let lanes = V::load(from.add(vector * V::LANES)).nonzero_lanes();
                mask |= u64::from(lanes) << (vector * V::LANES);
            }
            return mask;
        }
        for at in (0..len).step_by(V::LANES) {
            mask |= u64::from(V::load_up_to(from.add(at), len - at).nonzero_lanes()) << at;
        }
    }
    mask
}

/// # Safety
/// As for `MacroTile::compute`. The tile is `VECTORS` wide, in whole panels.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds are what keeps the sums in registers.
unsafe fn multiply<V: Vector, const VECTORS: usize>(tile: &mut MacroTile, shared: &Shared) {
    let (per_panel, [most_vectors, depth]) = (panel_vectors(V::LANES), limits(V::LANES));
    if VECTORS > most_vectors || !VECTORS.is_multiple_of(per_panel) {
        unreachable!("no tile of this instruction set is so wide");
    }
    let (width, panels, rows) = (per_panel * V::LANES, VECTORS / per_panel, tile.a.len());
    let (panel_len, tile_len) = (tile.panel_depth * width, VECTORS * V::LANES);
    let steps_per_row = depth.div_ceil(rows);
    let row_of_c = |row: usize| tile.c.wrapping_offset(row as isize * tile.c_row_stride);
    let (starts, finisher, mut ahead) = (tile.a.as_ptr(), *tile.finisher, tile.ahead);
    // SAFETY: by the contract above.
    unsafe {
        let first = tile.b.add(tile.skipped * width);
        let mut b = first;
        for (index, &Run { offset, len }) in shared.chunks.iter().enumerate() {
            let (is_last, masks) =
                (index + 1 == shared.chunks.len(), shared.masks.add(index * rows));
            let next =
                if is_last { first.wrapping_add(panels * panel_len) } else { b.add(len * width) };
            let mut fetched = if shared.is_streamed { depth } else { 0 };
            let chunk_of = |row: usize| (*starts.add(row)).offset(offset);
            if !shared.has_masks {
                *masks = nonzero_among::<V>(chunk_of(0), len);
            }
            for row in 0..rows {
                // A mask is found one row early, so that the loop below never waits for it.
                if !shared.has_masks && row + 1 < rows {
                    *masks.add(row + 1) = nonzero_among::<V>(chunk_of(row + 1), len);
                }
                if is_last {
                    finisher.fetch([row_of_c(row + 1)], 0, tile_len);
                }
                if fetched < depth {
                    for step in fetched..fetched + steps_per_row {
                        for line in 0..tile_len / 16 {
                            let (panel, within) = (16 * line / width, 16 * line % width);
                            prefetch(next.wrapping_add(panel * panel_len + step * width + within));
                        }
                    }
                    fetched += steps_per_row;
                } else if shared.is_streamed {
                    ahead.turn();
                }

                let (a, kept) = (chunk_of(row), shared.sums.add(row * tile_len));
                let (mut sums, mut mask) = ([V::zero(); VECTORS], *masks.add(row));
                if index > 0 {
                    for v in 0..VECTORS {
                        sums[v] = V::load(kept.add(v * V::LANES));
                    }
                }
                while mask != 0 {
                    let k = mask.trailing_zeros() as usize;
                    mask &= mask - 1;
                    let (x, weights) = (*a.add(k), b.add(k * width));
                    for v in 0..VECTORS {
                        let at = v / per_panel * panel_len + v % per_panel * V::LANES;
                        sums[v] = sums[v].add_multiple(V::load(weights.add(at)), x);
                    }
                }
                if is_last {
                    let c = row_of_c(row);
                    if tile.adds {
                        for v in 0..VECTORS {
                            sums[v] = sums[v] + V::load(c.add(v * V::LANES));
                        }
                    }
                    finisher.store_row(sums, c, tile.channel);
                } else {
                    for v in 0..VECTORS {
                        sums[v].store(kept.add(v * V::LANES));
                    }
                }
            }
            b = b.add(len * width);
        }
    }
    tile.ahead = ahead;
}

macro_rules! widths {
    ($($name:ident: $vectors:literal),*) => {$(
        vectorized! {
            /// # Safety
            /// As for `multiply`.
            unsafe fn $name<V>(tile: &mut MacroTile, shared: &Shared) {
                // SAFETY: by the contract above.
                unsafe { multiply::<V, $vectors>(tile, shared) }
            }
        }
    )*};
}

widths!(row_by_4: 4, row_by_6: 6, row_by_8: 8, row_by_10: 10, row_by_12: 12);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{Context, DType, Layout};
    use crate::cpu::{Buffer, View};
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]
        #[test]
        fn skipping_gives_the_bits_of_the_micro_kernel(
            rows in 1..9usize,
            columns in 1..280usize,
            lens in prop::collection::vec(1..110usize, 1..3),
            numbers in prop::collection::vec(prop_oneof![Just(0.0), Just(-0.0), -2f32..2.0], 97),
            skipped in 0..3usize,
            adds: bool,
        ) {
            let (depth, numbers) = (skipped + lens.iter().sum::<usize>(), || numbers.iter().copied().cycle());
            let layout = Layout::plain(&[1, columns, depth]);
            let buffer = Buffer::new(4 * layout.len(), Context::CPU).unwrap();
            let weights = View::new(&buffer, DType::F32, &layout);
            weights.with_slice_mut(|all: &mut [f32]| all.iter_mut().zip(numbers()).for_each(|(to, x)| *to = x + 0.3));
            let (b, a) = (Packed::new(weights).unwrap(), Vec::from_iter(numbers().take(rows * 300)));
            let runs: Vec<_> = (0..).step_by(150).zip(lens).map(|(offset, len)| Run { offset, len }).collect();
            let [dense, skipping] = [false, true].map(|skips| {
                let mut c = Vec::from_iter(numbers().take(rows * columns));
                let tile = MacroTile {
                    a: &Vec::from_iter(a.chunks(300).map(<[f32]>::as_ptr)),
                    runs: &runs,
                    b: b.panel(0, 0).get(),
                    panel_depth: depth,
                    skipped,
                    c: c.as_mut_ptr(),
                    c_row_stride: columns as isize,
                    columns,
                    channel: 0,
                    adds,
                    finisher: &Finisher::default(),
                    ahead: Prefetcher::idle(a.as_ptr()),
                    follows_a: false,
                };
                // SAFETY: the tile covers those operands.
                unsafe { if skips { tile.compute_skipping_zeros(false).unwrap() } else { tile.compute() } };
                Vec::from_iter(c.into_iter().map(f32::to_bits))
            });
            prop_assert_eq!(dense, skipping);
        }
    }
}
