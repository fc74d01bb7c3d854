//! Convolution of stride 1 by Winograd's method. F(4x4, 3x3) needs a quarter of the multiplications
//! of a 3x3 kernel. Kernels of 2x2, 4x4 and 5x5 have tiles of 5, 3 and 2, and need about a third.
//!
//! Each 6x6 patch of the image and each filter is transformed, the 36 positions are multiplied as
//! separate matrix products over the channels, and the results are transformed back into a tile.
//! The interpolation points are 0, ±√½, ±√2 and infinity, which lose less than the usual ±1 and ±2.

mod filters;
mod gradient;
mod outliers;
mod transforms;

pub use filters::transform_filters;
pub use gradient::weight_gradient;

use super::{Slide, image_extents, pixel_stride};
use crate::base::room::{self, CollectLarge};
use crate::base::{Layout, Result};
use crate::cpu::View;
use crate::cpu::gemm::{self, Epilogue, Finisher, Operand, Packed, Product, Run};
use crate::cpu::memory::Block;
use crate::cpu::view::Ptr;
use crate::engine::{parallel_ranges, threads_at_hand, try_parallel_for};
use outliers::{convolve_directly, has_outlier};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use transforms::{Spectrum, transform_back};

const PATCH: usize = 6;
const POSITIONS: usize = PATCH * PATCH;
/// How many tiles with an outlier are computed together.
const DIRECT_TILES: usize = 12;

/// Where the channels of each pixel start.
type Patch = [[*const f32; PATCH]; PATCH];

/// Evaluates `$body` with the size of a kernel or of a tile as a constant.
macro_rules! with_size {
    ($size:expr, $name:ident => $body:expr) => {
        with_size!($size, $name => $body, 2 3 4 5)
    };
    ($size:expr, $name:ident => $body:expr, $($value:literal)*) => {
        match $size {
            $($value => {
                const $name: usize = $value;
                $body
            })*
            _ => unreachable!("a patch has no room for this size"),
        }
    };
}

use with_size;

/// A square kernel of 2 to 5 taps that moves one pixel at a time.
#[derive(Clone, Copy)]
pub struct Square {
    pub size: usize,
    /// The pixels of a tile and of its patch lie as far apart as the taps.
    pub dilation: usize,
    /// The zeros above and to the left.
    pub padding: [isize; 2],
}

impl Square {
    pub fn of(slides: &[Slide]) -> Option<Self> {
        let &[down @ Slide { kernel: size @ 2..=5, stride: 1, dilation, .. }, across] = slides
        else {
            return None;
        };
        let is_square = [across.kernel, across.stride, across.dilation] == [size, 1, dilation];
        is_square.then_some(Self { size, dilation, padding: [down.padding, across.padding] })
    }

    fn tile_size(self) -> usize {
        PATCH + 1 - self.size
    }

    fn tiles_along(self, extent: usize) -> usize {
        let span = self.tile_size() * self.dilation;
        extent / span * self.dilation + self.dilation.min(extent % span)
    }

    /// Whether this beats the direct way, for an output of `[N, height, width, O]`. With few tiles it
    /// does not, because the transformed filters are several times as large and must come from
    /// memory. With few channels the transforms dominate.
    pub fn pays_off(
        self,
        [count, height, width, filters]: [usize; 4],
        channels: usize,
        filters_are_kept: bool,
    ) -> bool {
        let (tiles, pairs) =
            (count * self.tiles_along(height) * self.tiles_along(width), channels * filters);
        let per_tile = POSITIONS * pairs + 700 * (channels + filters);
        let filter_cost = if filters_are_kept { 0 } else { 40 * POSITIONS * pairs };
        let direct = count * height * width * self.size.pow(2) * pairs;
        tiles >= 12
            && channels.min(filters) >= 16
            && tiles * per_tile + filter_cost < direct / 9 * 8
    }
}

/// The part of a tile that lies inside the output.
struct Tile<'a> {
    corner: Ptr<f32>,
    /// From one of its rows, and one of its pixels, to the next.
    strides: [usize; 2],
    /// The height and width of a whole one.
    size: usize,
    height: usize,
    width: usize,
    finisher: &'a Finisher<'a>,
}

impl Tile<'_> {
    #[inline(always)]
    fn pixel(&self, y: usize, x: usize) -> Ptr<f32> {
        self.corner.at(y * self.strides[0] + x * self.strides[1])
    }

    /// Applies the tail of the epilogue.
    ///
    /// # Safety
    /// The tile must have been stored, and be this thread's alone.
    #[inline(always)]
    unsafe fn complete(&self, channels: usize) {
        let together = if self.strides[1] == self.finisher.pixel_stride { self.width } else { 1 };
        for y in 0..self.height {
            for x in (0..self.width).step_by(together) {
                // SAFETY: by the contract above.
                unsafe { self.finisher.complete(self.pixel(y, x), together, channels) };
            }
        }
    }
}

/// How an output is cut into tiles, and the image into their patches.
struct Grid<'a> {
    target: Ptr<f32>,
    finisher: Finisher<'a>,
    out: [usize; 4],
    source: Ptr<f32>,
    image: &'a Layout,
    square: Square,
    zeros: Vec<f32>,
    /// The tiles down and across an image.
    counts: [usize; 2],
}

impl<'a> Grid<'a> {
    fn new(
        out: View,
        image: View<'a>,
        square: Square,
        epilogue: &Epilogue<'a>,
        target: Ptr<f32>,
    ) -> Self {
        let (extents, [.., channels]) = image_extents(out, image, epilogue);
        assert!(matches!(square.size, 2..=5));
        Self {
            target,
            finisher: epilogue.for_output(target, pixel_stride(out)),
            out: extents,
            source: image.ptr(),
            image: image.layout(),
            square,
            zeros: room::filled(0.0, channels),
            counts: [1, 2].map(|axis| square.tiles_along(extents[axis])),
        }
    }

    fn tile_count(&self) -> usize {
        self.out[0] * self.counts[0] * self.counts[1]
    }

    /// The sample of a tile, and its first row and column.
    fn locate(&self, tile: usize) -> [usize; 3] {
        let (row, [down, across]) = (tile / self.counts[1], self.counts);
        let (size, dilation) = (self.square.tile_size(), self.square.dilation);
        let start = |index: usize| {
            if dilation == 1 {
                index * size
            } else {
                index / dilation * dilation * size + index % dilation
            }
        };
        [row / down, start(row % down), start(tile % across)]
    }

    fn patch(&self, tile: usize) -> Patch {
        let ([sample, top, left], Square { dilation, padding, .. }) =
            (self.locate(tile), self.square);
        let (top, left) = (top as isize - padding[0], left as isize - padding[1]);
        let [of_sample, of_row, of_pixel] = [0, 1, 2].map(|axis| self.image.strides[axis]);
        let [height, width] = [1, 2].map(|axis| self.image.shape[axis]);
        let corner =
            self.source.offset(sample as isize * of_sample + top * of_row + left * of_pixel);
        let is_inside = |at: isize, extent: usize| (at as usize) < extent;
        let (mut pixels, steps) =
            ([[self.zeros.as_ptr(); PATCH]; PATCH], || (0..).map(|i| i * dilation as isize));
        for (y, row) in steps().zip(&mut pixels) {
            for (x, pixel) in steps().zip(row) {
                if is_inside(top + y, height) && is_inside(left + x, width) {
                    *pixel = corner.offset(y * of_row + x * of_pixel).get();
                }
            }
        }
        pixels
    }

    fn tile(&self, tile: usize) -> Tile<'_> {
        let ([sample, top, left], [_, height, width, _]) = (self.locate(tile), self.out);
        let (size, dilation, stride) =
            (self.square.tile_size(), self.square.dilation, self.finisher.pixel_stride);
        let inside =
            |rest: usize| if rest >= size * dilation { size } else { rest.div_ceil(dilation) };
        Tile {
            corner: self.target.at(((sample * height + top) * width + left) * stride),
            strides: [dilation * width * stride, dilation * stride],
            size,
            height: inside(height - top),
            width: inside(width - left),
            finisher: &self.finisher,
        }
    }

    /// Tells whether the patch is free of outliers.
    ///
    /// # Safety
    /// The spectrum must have the image's channels, and be this thread's alone.
    unsafe fn transform_patch(&self, tile: usize, to: Spectrum) -> bool {
        let pixels = self.patch(tile);
        // SAFETY: the patch lies in the image or the zeros. A 2x2 window can miss what the screen sees.
        unsafe {
            transforms::transform_patch(&pixels, to) && self.square.size > 2
                || !has_outlier(&pixels, to.channels, &self.tile(tile))
        }
    }
}

/// `plain_filters` is called if a tile has an outlier.
pub fn convolve(
    out: View,
    image: View,
    (filters, plain_filters): (&Packed, &dyn Fn() -> Result<Arc<Packed>>),
    square: Square,
    epilogue: Epilogue,
) -> Result<()> {
    let grid = Grid::new(out, image, square, &epilogue, out.ptr_mut());
    let (channels, out_channels) = (image.shape()[3], out.shape()[3]);
    assert_eq!(
        (filters.batches, filters.columns, filters.depth),
        (POSITIONS, out_channels, channels)
    );

    // Small filters: each thread takes blocks of tiles through all three stages, inside its own
    // cache. Large ones: blocks are longer, to read the filters less often, and threads share a block.
    let (tiles, threads) = (grid.tile_count(), threads_at_hand());
    let block_len = (filters.byte_len() >> 15).clamp(18, 192).next_multiple_of(6);
    let least = match filters.byte_len() >> 10 {
        ..=256 => 4,
        257..=1024 => 18,
        _ => 2 * block_len,
    };
    let block_per_thread = tiles >= least * threads;
    let blocks = match block_per_thread {
        true => tiles.div_ceil(block_len).next_multiple_of(threads),
        false => tiles.div_ceil(2 * block_len),
    };
    let is_left_out = (0..tiles).map(|_| AtomicBool::new(false)).collect_large();
    let compute_block = |block: usize| {
        // The micro-kernel takes tiles in sixes, and else in fours.
        let unit = if tiles >= 12 * blocks { 6 } else { 2 };
        let [first, end] =
            [block, block + 1].map(|i| tiles.min(i * tiles.div_ceil(unit) / blocks * unit));
        let (len, input_len) = (end - first, POSITIONS * Spectrum::stride_for(channels));
        let room =
            Block::floats(len * (input_len + POSITIONS * Spectrum::stride_for(out_channels)))?;
        let inputs = Spectrum::new(Ptr(room.as_ptr()), channels);
        let sums = Spectrum::new(inputs.start.at(len * input_len), out_channels);
        parallel_ranges(len, POSITIONS * channels, &|part| {
            // SAFETY: each tile has a spectrum of its own.
            let uneven =
                part.filter(|&i| !unsafe { grid.transform_patch(first + i, inputs.of_tile(i)) });
            uneven.for_each(|i| is_left_out[first + i].store(true, Relaxed))
        });
        // SAFETY: the two spectra are this block's own.
        unsafe { multiply(sums, inputs, filters, len)? };
        parallel_ranges(len, POSITIONS * out_channels, &|part| {
            let even = part.filter(|i| !is_left_out[first + i].load(Relaxed));
            // SAFETY: the sums are there, and each tile is in one part.
            even.for_each(|i| unsafe { transform_back(sums.of_tile(i), &grid.tile(first + i)) })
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
    assert_eq!((filters.columns, filters.depth), (out_channels, square.size.pow(2) * channels));
    try_parallel_for(left_out.len().div_ceil(DIRECT_TILES), &|group| {
        let own = left_out[group * DIRECT_TILES..].iter().take(DIRECT_TILES);
        let own: Vec<_> = own.map(|&tile| (grid.patch(tile), grid.tile(tile))).collect();
        // SAFETY: the patches and tiles lie in the checked views, and each tile is in one group.
        unsafe { convolve_directly(&own, &filters) }
    })
}

/// # Safety
/// Both must have so many tiles, and `sums` be the caller's alone.
unsafe fn multiply(sums: Spectrum, inputs: Spectrum, filters: &Packed, tiles: usize) -> Result<()> {
    if threads_at_hand() == 1 && filters.fits_a_block() && tiles > 0 {
        // SAFETY: by the contract above.
        unsafe { gemm::multiply_each(sums.matrices(), inputs.matrices(), filters, tiles) };
        return Ok(());
    }
    let spaced = |count: usize, stride: usize| Layout::plain(&[count, stride]).select(1, 0);
    let product = Product {
        a: inputs.start,
        a_batches: &spaced(POSITIONS, inputs.stride),
        a_rows: &spaced(tiles, POSITIONS * inputs.stride),
        a_runs: &[Run { offset: 0, len: inputs.channels }],
        b: Operand::Packed(filters),
        c: sums.start,
        c_batch_stride: sums.stride as isize,
        c_row_stride: (POSITIONS * sums.stride) as isize,
        finisher: Finisher::default(),
    };
    // SAFETY: by the contract above.
    unsafe { product.compute() }
}
