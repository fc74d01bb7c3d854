//! The gradient of the weights. At each position it is the product of the transformed patches and
//! the transformed heads, summed over the tiles.

use super::filters::gather_filters;
use super::transforms::{Spectrum, transform_heads};
use super::{Grid, POSITIONS, Square};
use crate::base::math::LONG_SUM;
use crate::base::{Context, DType, Layout, Result};
use crate::cpu::gemm::Epilogue;
use crate::cpu::gemm::unpacked::{self, Ending};
use crate::cpu::{Buffer, View};
use crate::engine::parallel_ranges;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The most tiles that are transformed at once.
const MAX_TILES: usize = 256;

/// `out` is plain `[C, kernel, kernel, O]`. Returns false, and leaves it unwritten, if the image has
/// an outlier or the sums are too long for this method.
pub fn weight_gradient(out: View, image: View, head: View, square: Square) -> Result<bool> {
    let grid = Grid::new(head, image, square, &Epilogue::default(), head.ptr());
    let (channels, filters, kernel) = (image.shape()[3], head.shape()[3], square.size);
    assert!(out.shape() == [channels, kernel, kernel, filters]);
    let (tiles, chunks) = (grid.tile_count(), grid.tile_count().div_ceil(MAX_TILES));
    if chunks > LONG_SUM / 8 {
        return Ok(false);
    }
    let floats = |count: usize| Buffer::new(count * size_of::<f32>(), Context::CPU);
    let spaced = |count: usize, channels: usize| {
        Layout::plain(&[count, POSITIONS, Spectrum::stride_for(channels)])
    };
    let room_for = |channels| floats(spaced(tiles.div_ceil(chunks), channels).len());
    let (patches, heads) = (room_for(channels)?, room_for(filters)?);
    let by_channel = Layout::plain(&[channels, POSITIONS, filters]);
    let (sums, has_outlier) = (floats(by_channel.len())?, AtomicBool::new(false));
    for chunk in 0..chunks {
        let first = chunk * tiles / chunks;
        let len = (chunk + 1) * tiles / chunks - first;
        let [of_patches, of_heads] = [channels, filters]
            .map(|count| spaced(len, count).slice(2, 0, count, 1).move_axis(0, 2));
        let (a, b) = (
            View::new(&patches, DType::F32, &of_patches),
            View::new(&heads, DType::F32, &of_heads),
        );
        let spectra = [Spectrum::new(a.ptr_mut(), channels), Spectrum::new(b.ptr_mut(), filters)];
        parallel_ranges(len, POSITIONS * (channels + filters), &|part| {
            for i in part {
                // SAFETY: each tile has spectra of its own, and lies in the heads.
                unsafe {
                    if !grid.transform_patch(first + i, spectra[0].of_tile(i)) {
                        has_outlier.store(true, Relaxed);
                    }
                    transform_heads(&grid.tile(first + i), spectra[1].of_tile(i));
                }
            }
        });
        if has_outlier.load(Relaxed) {
            return Ok(false);
        }
        let ending = if chunk == 0 { Ending::Store } else { Ending::Add };
        unpacked::multiply(
            View::new(&sums, DType::F32, &by_channel.move_axis(1, 0)),
            a,
            b,
            ending,
        )?;
    }
    let sums = View::new(&sums, DType::F32, &by_channel);
    out.with_slice_mut(|out| gather_filters(out, sums.as_slice(), kernel, filters));
    Ok(true)
}
