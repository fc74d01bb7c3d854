//! The tiles that Winograd's method must leave alone.
//!
//! It mixes all the pixels of a patch, so the rounding error of one huge pixel, such as a no-data
//! value, reaches outputs whose window does not hold it. Such a tile is computed directly.

use super::{PATCH, Patch, Tile};
use crate::base::{Layout, Result};
use crate::cpu::gemm::{Finisher, Operand, Packed, Product, Run};
use crate::cpu::memory::Block;
use crate::cpu::reduce::fold::Fold;
use crate::cpu::simd::{Vector, vectorized};
use crate::cpu::view::Ptr;

/// The most that a patch's sum of squares may be, over that of any of its windows. Evenly spread
/// values give 4, so an error is at most 16 times the usual one.
const MAX_ENERGY_RATIO: f32 = 1024.0;

/// Sums of squares over the channels, lane by lane, that clear most patches at almost no cost.
pub struct Screen<V> {
    /// Of nine positions of the transformed patch. Every pixel reaches one of them with a factor of
    /// at least 1, and two outliers cannot cancel in all. Noise gives 576 times a pixel's sum.
    spectrum: V,
    /// Of the four central pixels, of which every window holds one.
    centre: [V; 4],
}

impl<V: Vector> Screen<V> {
    const MAX_RATIO: f32 = 8.0 * MAX_ENERGY_RATIO;

    #[inline(always)]
    pub fn new() -> Self {
        Self { spectrum: V::zero(), centre: [V::zero(); 4] }
    }

    #[inline(always)]
    pub fn add_pixels(&mut self, y: usize, row: &[V; PATCH]) {
        if let 2 | 3 = y {
            for (sum, &value) in self.centre[2 * (y - 2)..].iter_mut().zip(&row[2..4]) {
                *sum = value.mul_add(value, *sum);
            }
        }
    }

    #[inline(always)]
    pub fn add_transformed(&mut self, x: usize, &[a, b, .., c]: &[V; PATCH]) {
        if let 0 | 1 | 5 = x {
            self.spectrum = self.spectrum + c.mul_add(c, b.mul_add(b, a * a));
        }
    }

    /// An infinity or a NaN is in the spectrum, and so makes each margin -inf or NaN.
    #[inline(always)]
    fn clears(&self, pixel: V) -> bool {
        Fold::Sum.join_lanes(pixel * V::splat(Self::MAX_RATIO) - self.spectrum) >= 0.0
    }

    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        let [a, b, c, d] = self.centre;
        self.clears(a.min(b).min(c.min(d)))
            || self.clears(a) && self.clears(b) && self.clears(c) && self.clears(d)
    }
}

vectorized! {
    /// # Safety
    /// The patch must point to whole pixels.
    pub(super) unsafe fn has_outlier<V>(patch: &Patch, channels: usize, tile: &Tile) -> bool {
        let mut energies = [[0.0; PATCH]; PATCH];
        for (energy, &pixel) in energies.as_flattened_mut().iter_mut().zip(patch.as_flattened()) {
            // SAFETY: each pixel has that many channels.
            let values = unsafe { std::slice::from_raw_parts(pixel, channels) };
            *energy = Fold::SumOfSquares.block::<V>(values, 0.0);
        }
        let total: f32 = energies.as_flattened().iter().sum();
        let kernel = PATCH + 1 - tile.size;
        let window = |y: usize, x: usize| -> f32 {
            energies[y..y + kernel].iter().flat_map(|row| &row[x..x + kernel]).sum()
        };
        let is_dwarfed = |y| (0..tile.width).any(|x| total > MAX_ENERGY_RATIO * window(y, x));
        !total.is_finite() || (0..tile.height).any(is_dwarfed)
    }
}

/// Computes these tiles as an ordinary convolution of their patches. `filters` run by tap and then
/// by channel.
///
/// # Safety
/// Each patch must point to whole pixels, and each tile must be this thread's alone.
pub(super) unsafe fn convolve_directly(tiles: &[(Patch, Tile)], filters: &Packed) -> Result<()> {
    let (size, kernel) = (tiles[0].1.size, PATCH + 1 - tiles[0].1.size);
    let (channels, out_channels) = (filters.depth / (kernel * kernel), filters.columns);
    let (patch_len, tile_len) = (PATCH * PATCH * channels, size * size * out_channels);
    let blocks = [Block::floats(tiles.len() * patch_len)?, Block::floats(tiles.len() * tile_len)?];
    let [patches, sums] = blocks.each_ref().map(|block| Ptr::<f32>(block.as_ptr()));
    for (index, &pixel) in tiles.iter().flat_map(|(patch, _)| patch.as_flattened()).enumerate() {
        // SAFETY: the pixel is whole, and there is room for every pixel.
        unsafe { pixel.copy_to_nonoverlapping(patches.at(index * channels).get(), channels) };
    }
    let pixels = Layout::plain(&[tiles.len(), PATCH, PATCH, channels]).select(3, 0);
    let row_of_taps = |y| Run { offset: (y * PATCH * channels) as isize, len: kernel * channels };
    let product = Product {
        a: patches,
        a_batches: &Layout::plain(&[1]),
        a_rows: &pixels.slice(1, 0, size, 1).slice(2, 0, size, 1),
        a_runs: &[0, 1, 2, 3, 4].map(row_of_taps)[..kernel],
        b: Operand::Packed(filters),
        c: sums,
        c_batch_stride: 0,
        c_row_stride: out_channels as isize,
        finisher: Finisher::default(),
    };
    // SAFETY: the product describes the two blocks above.
    unsafe { product.compute()? };
    for (index, (_, tile)) in tiles.iter().enumerate() {
        // SAFETY: by the contract above.
        unsafe { store_tile(sums.at(index * tile_len), tile, out_channels) };
    }
    Ok(())
}

vectorized! {
    /// # Safety
    /// `sums` must be a whole tile, and `tile` this thread's alone.
    unsafe fn store_tile<V>(sums: Ptr<f32>, tile: &Tile, channels: usize) {
        // SAFETY: the pixels lie inside the sums and the tile, and have these channels.
        unsafe {
            for (y, x) in (0..tile.height).flat_map(|y| (0..tile.width).map(move |x| (y, x))) {
                for channel in (0..channels).step_by(V::LANES) {
                    let (count, from) = (channels - channel, (y * tile.size + x) * channels + channel);
                    let value = V::load_up_to(sums.at(from).get(), count);
                    tile.finisher.store([value], [tile.pixel(y, x).at(channel).get()], 1, channel, count);
                }
            }
            tile.complete(channels);
        }
    }
}
