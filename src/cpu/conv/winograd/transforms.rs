//! Takes patches, tiles and heads to and from the 36 positions.

use super::outliers::Screen;
use super::{PATCH, POSITIONS, Patch, Tile, with_size};
use crate::cpu::gemm::Spaced;
use crate::cpu::simd::{Vector, vectorized};
use crate::cpu::view::Ptr;
use std::f32::consts::{FRAC_1_SQRT_2 as NEAR, SQRT_2 as FAR};

#[inline(always)]
fn spread_patch<V: Vector>([d0, d1, d2, d3, d4, d5]: [V; PATCH]) -> [V; PATCH] {
    let of = V::splat;
    let (near_even, near_odd) = (d2.mul_add(of(-2.0), d4), d1.mul_add(of(-2.0), d3));
    let (far_even, far_odd) = (d2.mul_add(of(-0.5), d4), d1.mul_add(of(-0.5), d3));
    [
        d2.mul_add(of(-2.5), d0 + d4),
        near_odd.mul_add(of(NEAR), near_even),
        near_odd.mul_add(of(-NEAR), near_even),
        far_odd.mul_add(of(FAR), far_even),
        far_odd.mul_add(of(-FAR), far_even),
        d3.mul_add(of(-2.5), d1 + d5),
    ]
}

/// The array whose element `$i` is `$value`, with no closure that could lose the instruction set.
macro_rules! vectors {
    ($len:expr, |$i:ident| $value:expr) => {{
        let mut values = [V::zero(); $len];
        for ($i, value) in values.iter_mut().enumerate() {
            *value = $value;
        }
        values
    }};
}

/// `TILE` is 2 to 5. Output `j` has each position times its point to the power of `j`, and the last
/// output has the position at infinity too.
#[inline(always)]
fn gather_tile<V: Vector, const TILE: usize>([m0, m1, m2, m3, m4, m5]: [V; PATCH]) -> [V; TILE] {
    let of = V::splat;
    let (near_even, near_odd, far_even, far_odd) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
    macro_rules! output {
        ($j:literal, $near:ident * $near_power:expr, $far:ident * $far_power:expr) => {{
            let power = of($far_power);
            let of_far = if TILE == $j + 1 { $far.mul_add(power, m5) } else { $far * power };
            $near.mul_add(of($near_power), of_far)
        }};
    }
    let all = [
        m0 + near_even + far_even,
        output!(1, near_odd * NEAR, far_odd * FAR),
        output!(2, near_even * 0.5, far_even * 2.0),
        output!(3, near_odd * NEAR * 0.5, far_odd * FAR * 2.0),
        output!(4, near_even * 0.25, far_even * 4.0),
    ];
    vectors!(TILE, |j| all[j])
}

/// The transpose of `gather_tile`.
#[inline(always)]
fn spread_heads<V: Vector, const TILE: usize>(h: [V; TILE]) -> [V; PATCH] {
    // The sums of the even and of the odd heads, without the factor that the odd ones share.
    let (of, mut near, mut far) = (V::splat, [h[0], h[1]], [h[0], h[1]]);
    for (j, &head) in h.iter().enumerate().skip(2) {
        let power = (1 << (j / 2)) as f32;
        near[j % 2] = head.mul_add(of(power.recip()), near[j % 2]);
        far[j % 2] = head.mul_add(of(power), far[j % 2]);
    }
    [
        h[0],
        near[1].mul_add(of(NEAR), near[0]),
        near[1].mul_add(of(-NEAR), near[0]),
        far[1].mul_add(of(FAR), far[0]),
        far[1].mul_add(of(-FAR), far[0]),
        h[TILE - 1],
    ]
}

/// The 36 positions of one tile, each a run of channels. Those of the next tile follow.
#[derive(Clone, Copy)]
pub struct Spectrum {
    pub start: Ptr<f32>,
    /// Room for whole vectors.
    pub stride: usize,
    pub channels: usize,
}

impl Spectrum {
    /// An odd number of cache lines between positions, so that they fall into different cache sets.
    pub fn stride_for(channels: usize) -> usize {
        (channels.div_ceil(16) | 1) * 16
    }

    pub fn new(start: Ptr<f32>, channels: usize) -> Self {
        Self { start, stride: Self::stride_for(channels), channels }
    }

    pub fn of_tile(self, tile: usize) -> Self {
        Self { start: self.start.at(tile * POSITIONS * self.stride), ..self }
    }

    /// One matrix for each position, with a row for each tile.
    pub fn matrices(self) -> Spaced {
        Spaced { start: self.start, batch_stride: self.stride, row_stride: POSITIONS * self.stride }
    }

    #[inline(always)]
    fn at(self, y: usize, x: usize, channel: usize) -> *mut f32 {
        self.start.at((y * PATCH + x) * self.stride + channel).get()
    }
}

vectorized! {
    /// Tells whether the patch has passed the screen for outliers.
    ///
    /// # Safety
    /// The patch must point to whole pixels, and the spectrum be this thread's alone.
    pub unsafe fn transform_patch<V>(pixels: &Patch, to: Spectrum) -> bool {
        #[inline(always)]
        unsafe fn some<V: Vector>(pixels: &Patch, to: Spectrum, channel: usize, count: usize, screen: &mut Screen<V>) {
            let mut rows = [[V::zero(); PATCH]; PATCH];
            // SAFETY: each pixel has `count` more channels, and the spectrum has room for a vector.
            unsafe {
                macro_rules! rows {
                    ($($y:literal)*) => {$(
                        let row = vectors!(PATCH, |x| V::load_up_to(pixels[$y][x].add(channel), count));
                        screen.add_pixels($y, &row);
                        rows[$y] = spread_patch(row);
                    )*};
                }
                rows!(0 1 2 3 4 5);
                macro_rules! columns {
                    ($($x:literal)*) => {$(
                        let column = spread_patch(vectors!(PATCH, |y| rows[y][$x]));
                        screen.add_transformed($x, &column);
                        for (y, value) in column.into_iter().enumerate() {
                            value.store(to.at(y, $x, channel));
                        }
                    )*};
                }
                columns!(0 1 2 3 4 5);
            }
        }
        let (whole, mut screen) = (to.channels / V::LANES * V::LANES, Screen::new());
        for channel in (0..whole).step_by(V::LANES) {
            // SAFETY: that many channels remain.
            unsafe { some::<V>(pixels, to, channel, V::LANES, &mut screen) };
        }
        if whole < to.channels {
            // SAFETY: that many channels remain.
            unsafe { some::<V>(pixels, to, whole, to.channels - whole, &mut screen) };
        }
        screen.is_clear()
    }
}

/// Evaluates `$body` for each vector of so many channels. It gets the first, and how many there are.
macro_rules! for_each_vector {
    ($channels:expr, |$channel:ident, $count:ident| $body:expr) => {{
        let whole = $channels / V::LANES * V::LANES;
        for $channel in (0..whole).step_by(V::LANES) {
            let $count = V::LANES;
            $body;
        }
        if whole < $channels {
            let ($channel, $count) = (whole, $channels - whole);
            $body;
        }
    }};
}

vectorized! {
    /// # Safety
    /// The spectrum must have been computed, and the tile be this thread's alone.
    pub(super) unsafe fn transform_back<V>(from: Spectrum, tile: &Tile) {
        #[inline(always)]
        unsafe fn some<V: Vector, const TILE: usize>(from: Spectrum, tile: &Tile, channel: usize, count: usize) {
            let mut columns = [[V::zero(); TILE]; PATCH];
            // SAFETY: `count` more channels exist on both sides, and places stay inside the tile.
            unsafe {
                for (x, column) in columns.iter_mut().enumerate() {
                    *column = gather_tile(vectors!(PATCH, |y| V::load_up_to(from.at(y, x, channel), count)));
                }
                #[allow(clippy::needless_range_loop)] // The index is also the inner one of a matrix.
                for y in 0..tile.height.min(TILE) {
                    let mut places = [std::ptr::null_mut(); TILE];
                    for (x, place) in places.iter_mut().enumerate() {
                        *place = tile.pixel(y, x.min(tile.width - 1)).at(channel).get();
                    }
                    tile.finisher.store(gather_tile(vectors!(PATCH, |x| columns[x][y])), places, tile.width, channel, count);
                }
            }
        }
        // SAFETY: that many channels remain, and the tile is then stored.
        unsafe {
            with_size!(tile.size, TILE => for_each_vector!(from.channels, |channel, count| some::<V, TILE>(from, tile, channel, count)));
            tile.complete(from.channels);
        }
    }
}

vectorized! {
    /// # Safety
    /// The tile must lie in the heads, and the spectrum be this thread's alone.
    pub(super) unsafe fn transform_heads<V>(tile: &Tile, to: Spectrum) {
        #[inline(always)]
        unsafe fn all<V: Vector, const TILE: usize>(tile: &Tile, to: Spectrum) {
            for channel in (0..to.channels).step_by(V::LANES) {
                let mut rows = [[V::zero(); PATCH]; TILE];
                // SAFETY: only pixels of the tile are read, and the spectrum has room for whole vectors.
                unsafe {
                    for (y, row) in rows.iter_mut().enumerate() {
                        *row = spread_heads(vectors!(TILE, |x| match y < tile.height && x < tile.width {
                            true => V::load_up_to(tile.pixel(y, x).at(channel).get(), to.channels - channel),
                            false => V::zero(),
                        }));
                    }
                    #[allow(clippy::needless_range_loop)] // The index is the inner one of a matrix.
                    for x in 0..PATCH {
                        for (y, value) in spread_heads(vectors!(TILE, |y| rows[y][x])).into_iter().enumerate() {
                            value.store(to.at(y, x, channel));
                        }
                    }
                }
            }
        }
        // SAFETY: by the contract above.
        unsafe { with_size!(tile.size, TILE => all::<V, TILE>(tile, to)) }
    }
}
