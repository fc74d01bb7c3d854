//! 3x3 convolution of stride 1 by Winograd's F(4x4, 3x3), which needs a quarter of the
//! multiplications.
//!
//! Each 6x6 patch of the image and each filter is transformed, the 36 positions are multiplied as
//! separate matrix products over the channels, and the results are transformed back into a 4x4 tile.
//! The interpolation points are 0, ±√½, ±√2 and infinity, which lose less than the usual ±1 and ±2.

use super::outliers::{Screen, convolve_directly, has_outlier};
use super::{image_extents, pixel_stride};
use crate::base::room::{self, CollectLarge};
use crate::base::{Context, DType, Layout, Result};
use crate::cpu::gemm::{Epilogue, Finisher, Operand, Packed, Product, Run};
use crate::cpu::memory::Block;
use crate::cpu::simd::{Vector, vectorized};
use crate::cpu::view::Ptr;
use crate::cpu::{Buffer, View, copy};
use crate::engine::{parallel_ranges, thread_count, try_parallel_for};
use std::f32::consts::{FRAC_1_SQRT_2 as NEAR, SQRT_2 as FAR};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(super) const TILE: usize = 4;
pub(super) const PATCH: usize = 6;
const POSITIONS: usize = PATCH * PATCH;
/// How many tiles with an outlier are computed together.
const DIRECT_TILES: usize = 12;

/// Where the channels of each pixel start.
pub(super) type Patch = [[*const f32; PATCH]; PATCH];

/// Whether this beats the direct way. With few tiles it does not, because the transformed filters
/// are four times as large and must come from memory; with few channels the transforms dominate.
pub fn pays_off(
    count: usize,
    [height, width]: [usize; 2],
    in_channels: usize,
    out_channels: usize,
    filters_are_kept: bool,
) -> bool {
    let tiles = count * height.div_ceil(TILE) * width.div_ceil(TILE);
    let pairs = in_channels * out_channels;
    let per_tile = POSITIONS * pairs + 700 * (in_channels + out_channels);
    let filter_cost = if filters_are_kept { 0 } else { 40 * POSITIONS * pairs };
    tiles >= 12
        && in_channels.min(out_channels) >= 16
        && tiles * per_tile + filter_cost < count * height * width * 8 * pairs
}

/// `weights` is `[O, C, 3, 3]` with any strides.
pub fn transform_filters(weights: View) -> Result<Packed> {
    let &[out_channels, in_channels, 3, 3] = weights.shape() else { panic!("not 3x3 filters") };
    let (packed, width) =
        (Packed::unfilled(POSITIONS, out_channels, in_channels)?, Packed::panel_width());
    try_parallel_for(out_channels.div_ceil(width), &|panel| {
        let count = width.min(out_channels - panel * width);
        let filters = weights.layout().slice(0, panel * width, count, 1).permute(&[2, 3, 1, 0]);
        let (taps, results) =
            (Layout::plain(&filters.shape), Layout::plain(&[POSITIONS, in_channels, count]));
        let buffers = [
            Buffer::new(taps.len() * 4, Context::CPU)?,
            Buffer::new(results.len() * 4, Context::CPU)?,
        ];
        let taps = View::new(&buffers[0], DType::F32, &taps);
        copy::copy(taps, View::new(weights.buffer(), weights.dtype(), &filters));
        View::new(&buffers[1], DType::F32, &results)
            .with_slice_mut(|results| transform_taps(taps.as_slice(), results));
        packed
            .fill(panel * width, View::new(&buffers[1], DType::F32, &results.permute(&[0, 2, 1])));
        Ok(())
    })?;
    Ok(packed)
}

#[inline(always)]
fn spread_filter<V: Vector>([g0, g1, g2]: [V; 3]) -> [V; PATCH] {
    let of = V::splat;
    let (near_even, near_odd) =
        (g2.mul_add(of(0.5), g0) * of(-2.0 / 3.0), g1 * of(NEAR * -2.0 / 3.0));
    let (far_even, far_odd) = (g2.mul_add(of(2.0), g0) * of(1.0 / 6.0), g1 * of(FAR / 6.0));
    [g0, near_even + near_odd, near_even - near_odd, far_even + far_odd, far_even - far_odd, g2]
}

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

#[inline(always)]
fn gather_tile<V: Vector>([m0, m1, m2, m3, m4, m5]: [V; PATCH]) -> [V; TILE] {
    let of = V::splat;
    let (near_even, near_odd, far_even, far_odd) = (m1 + m2, m1 - m2, m3 + m4, m3 - m4);
    [
        m0 + near_even + far_even,
        near_odd.mul_add(of(NEAR), far_odd * of(FAR)),
        near_even.mul_add(of(0.5), far_even + far_even),
        near_odd.mul_add(of(NEAR * 0.5), far_odd.mul_add(of(FAR * 2.0), m5)),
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

vectorized! {
    /// From nine planes of weights to 36.
    fn transform_taps<V>(taps: &[f32], results: &mut [f32]) {
        let len = taps.len() / 9;
        for at in (0..len).step_by(V::LANES) {
            let mut columns = [[V::zero(); PATCH]; 3];
            for (x, column) in columns.iter_mut().enumerate() {
                *column = spread_filter(vectors!(3, |y| V::read(&taps[(y * 3 + x) * len..][at..len])));
            }
            for y in 0..PATCH {
                for (x, value) in spread_filter(vectors!(3, |x| columns[x][y])).into_iter().enumerate() {
                    value.write(&mut results[(y * PATCH + x) * len..][at..len]);
                }
            }
        }
    }
}

/// The 36 positions of one tile, each a run of channels.
#[derive(Clone, Copy)]
struct Spectrum {
    start: Ptr<f32>,
    /// Room for whole vectors.
    stride: usize,
    channels: usize,
}

impl Spectrum {
    /// An odd number of cache lines between positions, so that they fall into different cache sets.
    fn allocate(tiles: usize, channels: usize) -> Result<(Block, Self)> {
        let stride = (channels.div_ceil(16) | 1) * 16;
        let block = Block::floats(tiles * POSITIONS * stride)?;
        let start = Ptr(block.as_ptr());
        Ok((block, Self { start, stride, channels }))
    }

    fn of_tile(self, tile: usize) -> Self {
        Self { start: self.start.at(tile * POSITIONS * self.stride), ..self }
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
    unsafe fn transform_patch<V>(pixels: &Patch, to: Spectrum) -> bool {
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

/// The part of a tile that lies inside the output.
pub(super) struct Tile<'a> {
    pub corner: Ptr<f32>,
    pub row_stride: usize,
    pub height: usize,
    pub width: usize,
    pub finisher: &'a Finisher<'a>,
}

vectorized! {
    /// # Safety
    /// The spectrum must have been computed, and the tile be this thread's alone.
    unsafe fn transform_back<V>(from: Spectrum, tile: &Tile) {
        #[inline(always)]
        unsafe fn some<V: Vector>(from: Spectrum, tile: &Tile, channel: usize, count: usize) {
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
                        *place = tile.corner.at(y * tile.row_stride + x.min(tile.width - 1) * tile.finisher.pixel_stride + channel).get();
                    }
                    tile.finisher.store(gather_tile(vectors!(PATCH, |x| columns[x][y])), places, tile.width, channel, count);
                }
            }
        }
        let whole = from.channels / V::LANES * V::LANES;
        for channel in (0..whole).step_by(V::LANES) {
            // SAFETY: that many channels remain.
            unsafe { some::<V>(from, tile, channel, V::LANES) };
        }
        if whole < from.channels {
            // SAFETY: that many channels remain.
            unsafe { some::<V>(from, tile, whole, from.channels - whole) };
        }
        for y in 0..tile.height {
            // SAFETY: the row is part of the tile.
            unsafe { tile.finisher.complete(tile.corner.at(y * tile.row_stride), tile.width, from.channels) };
        }
    }
}

/// `padding` is the zeros above and to the left. `plain_filters` is called if a tile has an outlier.
pub fn convolve(
    out: View,
    image: View,
    (filters, plain_filters): (&Packed, &dyn Fn() -> Result<Arc<Packed>>),
    padding: [isize; 2],
    epilogue: Epilogue,
) -> Result<()> {
    let ([count, out_height, out_width, out_channels], [_, height, width, channels]) =
        image_extents(out, image, &epilogue);
    assert_eq!(
        (filters.batches, filters.columns, filters.depth),
        (POSITIONS, out_channels, channels)
    );
    let (target, source) = (out.ptr_mut::<f32>(), image.ptr::<f32>());
    let finisher = epilogue.for_output(target, pixel_stride(out));
    let [image_stride, row_stride, pixel_stride] =
        [0, 1, 2].map(|axis| image.layout().strides[axis]);
    let zeros = room::filled(0.0, channels);
    let (down, across) = (out_height.div_ceil(TILE), out_width.div_ceil(TILE));
    let locate =
        |tile: usize| (tile / (down * across), tile / across % down * TILE, tile % across * TILE);

    let patch = |tile: usize| -> Patch {
        let (n, top, left) = locate(tile);
        let (top, left) = (top as isize - padding[0], left as isize - padding[1]);
        let corner =
            source.offset(n as isize * image_stride + top * row_stride + left * pixel_stride);
        let is_inside = |at: isize, extent: usize| (at as usize) < extent;
        let mut pixels = [[zeros.as_ptr(); PATCH]; PATCH];
        for (y, row) in (0..).zip(&mut pixels) {
            for (x, pixel) in (0..).zip(row) {
                if is_inside(top + y, height) && is_inside(left + x, width) {
                    *pixel = corner.offset(y * row_stride + x * pixel_stride).get();
                }
            }
        }
        pixels
    };
    let tile_of = |tile: usize| {
        let (n, top, left) = locate(tile);
        Tile {
            corner: target.at(((n * out_height + top) * out_width + left) * finisher.pixel_stride),
            row_stride: out_width * finisher.pixel_stride,
            height: TILE.min(out_height - top),
            width: TILE.min(out_width - left),
            finisher: &finisher,
        }
    };

    // Small filters: each thread takes blocks of tiles through all three stages, inside its own
    // cache. Large ones: blocks are longer, to read the filters less often, and threads share a block.
    let tiles = count * down * across;
    let block_len = (filters.byte_len() >> 15).clamp(18, 192).next_multiple_of(6);
    let block_per_thread = tiles >= 2 * block_len * thread_count();
    let blocks = if block_per_thread {
        tiles.div_ceil(block_len).next_multiple_of(thread_count())
    } else {
        tiles.div_ceil(2 * block_len)
    };
    let is_left_out = (0..tiles).map(|_| AtomicBool::new(false)).collect_large();
    let transform = |tile: usize, to: Spectrum| {
        let pixels = patch(tile);
        // SAFETY: the patch lies in the image or the zeros, and each tile has a spectrum of its own.
        if !unsafe { transform_patch(&pixels, to) } {
            let Tile { height, width, .. } = tile_of(tile);
            // SAFETY: as above.
            is_left_out[tile]
                .store(unsafe { has_outlier(&pixels, channels, [height, width]) }, Relaxed);
        }
    };
    let compute_block = |block: usize| {
        let first = block * tiles / blocks;
        let len = (block + 1) * tiles / blocks - first;
        let ((_inputs, inputs), (_sums, sums)) =
            (Spectrum::allocate(len, channels)?, Spectrum::allocate(len, out_channels)?);
        parallel_ranges(len, POSITIONS * channels, &|part| {
            part.for_each(|i| transform(first + i, inputs.of_tile(i)))
        });
        let spaced = |count: usize, stride: usize| Layout::plain(&[count, stride]).select(1, 0);
        let product = Product {
            a: inputs.start,
            a_batches: &spaced(POSITIONS, inputs.stride),
            a_rows: &spaced(len, POSITIONS * inputs.stride),
            a_runs: &[Run { offset: 0, len: channels }],
            b: Operand::Packed(filters),
            c: sums.start,
            c_batch_stride: sums.stride as isize,
            c_row_stride: (POSITIONS * sums.stride) as isize,
            epilogue: Epilogue::default(),
        };
        // SAFETY: the product describes the two spectra, which are this block's own.
        unsafe { product.compute()? };
        parallel_ranges(len, POSITIONS * out_channels, &|part| {
            let even = part.filter(|i| !is_left_out[first + i].load(Relaxed));
            // SAFETY: the sums are there, and each tile is in one part.
            even.for_each(|i| unsafe { transform_back(sums.of_tile(i), &tile_of(first + i)) })
        });
        Ok(())
    };
    if block_per_thread {
        try_parallel_for(blocks, &compute_block)?;
    } else {
        (0..blocks).try_for_each(compute_block)?;
    }

    let left_out = (0..tiles).filter(|&tile| is_left_out[tile].load(Relaxed)).collect_large();
    if left_out.is_empty() {
        return Ok(());
    }
    let filters = plain_filters()?;
    assert_eq!((filters.columns, filters.depth), (out_channels, 9 * channels));
    try_parallel_for(left_out.len().div_ceil(DIRECT_TILES), &|group| {
        let own = left_out[group * DIRECT_TILES..].iter().take(DIRECT_TILES);
        let own: Vec<_> = own.map(|&tile| (patch(tile), tile_of(tile))).collect();
        // SAFETY: the patches and tiles lie in the checked views, and each tile is in one group.
        unsafe { convolve_directly(&own, &filters) }
    })
}
