//! The micro-kernel: a few rows of `A` times panels of `B`, summed in registers. It is written once,
//! over the vector type and the tile's shape.

use super::Run;
use super::finish::Finisher;
use super::packed::panel_vectors;
use crate::cpu::simd::{Vector, prefetch, vectorized};

pub const MAX_ROWS: usize = 6;
/// The steps of depth between two prefetches.
pub const UNROLL: usize = 4;

/// A row of tiles. All its panels have one width.
pub struct Strip<'a> {
    /// Rows beyond `rows` repeat the last.
    pub a: [*const f32; MAX_ROWS],
    pub c: [*mut f32; MAX_ROWS],
    pub rows: usize,
    pub runs: &'a [Run],
    pub b: *const f32,
    pub panel_stride: usize,
    pub columns: usize,
    /// The first column's channel.
    pub channel: usize,
    /// `c` holds the sums over an earlier part of the depth.
    pub resumes: bool,
    pub finisher: &'a Finisher,
    /// What will be needed next is fetched at this pace, in bytes per `UNROLL` steps.
    pub upcoming: *const f32,
    pub pace: usize,
}

/// # Safety
/// The strip must lie inside `A`, `B` and `C`, and its part of `C` must be this thread's alone.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds are what keeps the sums in registers.
unsafe fn multiply<V: Vector, const ROWS: usize, const VECTORS: usize>(strip: &mut Strip) {
    if VECTORS > panel_vectors(V::LANES) {
        unreachable!("no panel of this instruction set is so wide");
    }
    let width = VECTORS * V::LANES;
    let (mut upcoming, pace) = (strip.upcoming, strip.pace);
    // SAFETY: by the contract above.
    unsafe {
        for panel in 0..strip.columns.div_ceil(width) {
            let column = panel * width;
            let mut sums = [[V::zero(); ROWS]; VECTORS];
            if strip.resumes {
                for v in 0..VECTORS {
                    let column = column + v * V::LANES;
                    for r in 0..ROWS {
                        sums[v][r] = V::load_up_to(strip.c[r].add(column), strip.columns - column);
                    }
                }
            }
            let mut b = strip.b.add(panel * strip.panel_stride);
            for run in strip.runs {
                let mut a = [std::ptr::null::<f32>(); ROWS];
                for r in 0..ROWS {
                    a[r] = strip.a[r].offset(run.offset);
                }
                macro_rules! step {
                    ($k:expr) => {{
                        let mut weights = [V::zero(); VECTORS];
                        for v in 0..VECTORS {
                            weights[v] = V::load(b.add(v * V::LANES));
                        }
                        for r in 0..ROWS {
                            let x = V::splat(*a[r].add($k));
                            for v in 0..VECTORS {
                                sums[v][r] = x.mul_add(weights[v], sums[v][r]);
                            }
                        }
                        b = b.add(width);
                    }};
                }
                let mut k = 0;
                while V::IS_NATIVE && k + UNROLL <= run.len {
                    prefetch(upcoming);
                    upcoming = upcoming.wrapping_byte_add(pace);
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
                    if let Some(&sums) = sums.get($v) {
                        let column = column + $v * V::LANES;
                        let mut places = [std::ptr::null_mut(); ROWS];
                        for r in 0..ROWS {
                            places[r] = strip.c[r].add(column);
                        }
                        // Only the last vector can be short.
                        let count = if $v + 1 < VECTORS { V::LANES } else { strip.columns - column };
                        strip.finisher.store(sums, places, strip.rows, strip.channel + column, count);
                    }
                )*};
            }
            store!(0 1 2 3);
        }
    }
    strip.upcoming = upcoming;
}

macro_rules! shapes {
    ($($name:ident: $rows:literal x $vectors:literal),*) => {$(
        vectorized! {
            fn $name<V>(strip: &mut Strip) {
                // SAFETY: only `compute` calls this, under the same contract.
                unsafe { multiply::<V, $rows, $vectors>(strip) }
            }
        }
    )*};
}

shapes!(one_by_1: 1 x 1, one_by_2: 1 x 2, one_by_3: 1 x 3, one_by_4: 1 x 4);
shapes!(four_by_1: 4 x 1, four_by_2: 4 x 2, four_by_3: 4 x 3, four_by_4: 4 x 4);
shapes!(six_by_1: 6 x 1, six_by_2: 6 x 2, six_by_3: 6 x 3, six_by_4: 6 x 4);

/// How many of the `remaining` rows the next strip takes, so that the last is not nearly empty.
pub fn next_height(remaining: usize) -> usize {
    if matches!(remaining, 7 | 8) { 4 } else { remaining.min(MAX_ROWS) }
}

/// # Safety
/// As for `multiply`. Each panel must be `vectors` wide.
pub unsafe fn compute(strip: &mut Strip, vectors: usize) {
    let kernels: [fn(&mut Strip); 4] = match strip.rows {
        1 => [one_by_1, one_by_2, one_by_3, one_by_4],
        2..=4 => [four_by_1, four_by_2, four_by_3, four_by_4],
        _ => [six_by_1, six_by_2, six_by_3, six_by_4],
    };
    kernels[vectors - 1](strip);
}
