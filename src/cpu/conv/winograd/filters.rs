//! Takes filters to the 36 positions, and their gradients back from there.

use super::{PATCH, POSITIONS, with_size};
use crate::base::Result;
use crate::base::room::{self, CollectLarge};
use crate::cpu::View;
use crate::cpu::gemm::Packed;
use crate::cpu::simd::{self, Vector, vectorized};
use crate::cpu::view::Ptr;
use crate::engine::{parallel_chunks, parallel_ranges};
use std::f32::consts::{FRAC_1_SQRT_2 as NEAR, SQRT_2 as FAR};

/// The input channels that are gathered and transformed together.
const CHANNELS: usize = 16;

/// The share of each tap in each position.
#[inline(always)]
const fn shares<const KERNEL: usize>() -> [[f32; KERNEL]; PATCH] {
    let (mut all, mut tap) = ([[0.0; KERNEL]; PATCH], 0);
    (all[0][0], all[PATCH - 1][KERNEL - 1]) = (1.0, 1.0);
    while tap < KERNEL {
        let power = (1 << (tap / 2)) as f32;
        let (near, far, sign) = if tap % 2 == 0 { (1.0, 1.0, 1.0) } else { (NEAR, FAR, -1.0) };
        let (near, far) = (-2.0 / 3.0 * near / power, 1.0 / 6.0 * far * power);
        (all[1][tap], all[2][tap], all[3][tap], all[4][tap]) = (near, sign * near, far, sign * far);
        tap += 1;
    }
    all
}

/// `weights` is float32 `[O..., C..., kernel, kernel]` with any strides, and has so many axes of `O`.
pub fn transform_filters(weights: View, out_axes: usize) -> Result<Packed> {
    let (layout, rank) = (weights.layout(), weights.shape().len());
    let [filters, channels, taps] = [0..out_axes, out_axes..rank - 2, rank - 2..rank]
        .map(|axes| layout.axes(axes).positions().collect_large());
    let (kernel, from) = (weights.shape()[rank - 1], weights.ptr::<f32>());
    assert!(weights.shape()[rank - 2] == kernel);
    let (packed, full_width) =
        (Packed::unfilled(POSITIONS, filters.len(), channels.len())?, Packed::panel_width());
    let (parts, lanes) = (channels.len().div_ceil(CHANNELS), simd::isa().lanes());
    let position_stride = filters.len().next_multiple_of(lanes) * channels.len();
    parallel_ranges(
        filters.len().div_ceil(full_width) * parts,
        POSITIONS * full_width * CHANNELS,
        &|items| {
            let mut gathered = room::filled(0.0, taps.len() * CHANNELS * full_width);
            for item in items {
                let (column, first) = (item / parts * full_width, item % parts * CHANNELS);
                let filters = &filters[column..filters.len().min(column + full_width)];
                let channels = &channels[first..channels.len().min(first + CHANNELS)];
                let width = filters.len().next_multiple_of(lanes);
                let gathered = &mut gathered[..taps.len() * channels.len() * width];
                for (plane, &tap) in gathered.chunks_exact_mut(channels.len() * width).zip(&taps) {
                    for (row, &channel) in plane.chunks_exact_mut(width).zip(channels) {
                        let from = from.at(tap).at(channel);
                        for (to, &filter) in row.iter_mut().zip(filters) {
                            // SAFETY: the three positions add up to that of a weight.
                            *to = unsafe { *from.at(filter).get() };
                        }
                    }
                }
                // SAFETY: these rows of this panel are this item's alone, in every position.
                unsafe {
                    transform_taps(
                        gathered,
                        kernel,
                        packed.panel(0, column).at(first * width),
                        position_stride,
                    )
                };
            }
        },
    );
    Ok(packed)
}

vectorized! {
    /// From one plane for each tap, of whole vectors, to one for each position.
    ///
    /// # Safety
    /// There must be room for 36 planes at `to`, `stride` apart.
    unsafe fn transform_taps<V>(taps: &[f32], kernel: usize, to: Ptr<f32>, stride: usize) {
        #[inline(always)]
        unsafe fn all<V: Vector, const KERNEL: usize>(taps: &[f32], to: Ptr<f32>, stride: usize) {
            let len = taps.len() / (KERNEL * KERNEL);
            for (y, down) in const { shares::<KERNEL>() }.into_iter().enumerate() {
                for at in (0..len).step_by(V::LANES) {
                    let mut row = [V::zero(); KERNEL];
                    // SAFETY: the vector lies in each plane, on both sides.
                    unsafe {
                        for (x, sum) in row.iter_mut().enumerate() {
                            for (tap, &share) in down.iter().enumerate() {
                                let weights = V::load(taps.as_ptr().add((tap * KERNEL + x) * len + at));
                                *sum = weights.mul_add(V::splat(share), *sum);
                            }
                        }
                        for (x, across) in const { shares::<KERNEL>() }.into_iter().enumerate() {
                            let mut sum = V::zero();
                            for (value, share) in row.into_iter().zip(across) {
                                sum = if share == 0.0 { sum } else { value.mul_add(V::splat(share), sum) };
                            }
                            sum.store(to.at((y * PATCH + x) * stride + at).get());
                        }
                    }
                }
            }
        }
        // SAFETY: by the contract above.
        unsafe { with_size!(kernel, KERNEL => all::<V, KERNEL>(taps, to, stride)) }
    }
}

/// The transpose of `transform_filters`: from `[C, 36, O]` to `[C, kernel, kernel, O]`.
pub fn gather_filters(out: &mut [f32], sums: &[f32], kernel: usize, filters: usize) {
    parallel_chunks(out, kernel * kernel * filters, POSITIONS * filters, |channel, out| {
        gather_channel(out, &sums[channel * POSITIONS * filters..][..POSITIONS * filters], kernel)
    });
}

vectorized! {
    fn gather_channel<V>(out: &mut [f32], sums: &[f32], kernel: usize) {
        #[inline(always)]
        fn all<V: Vector, const KERNEL: usize>(out: &mut [f32], sums: &[f32]) {
            let (len, shares) = (sums.len() / POSITIONS, const { shares::<KERNEL>() });
            for at in (0..len).step_by(V::LANES) {
                let mut taps = [[V::zero(); KERNEL]; KERNEL];
                for (y, down) in shares.into_iter().enumerate() {
                    let mut row = [V::zero(); KERNEL];
                    for (x, across) in shares.into_iter().enumerate() {
                        // SAFETY: no more than the rest of that position's run is read.
                        let value = unsafe { V::load_up_to(sums.as_ptr().add((y * PATCH + x) * len + at), len - at) };
                        for (sum, share) in row.iter_mut().zip(across) {
                            *sum = value.mul_add(V::splat(share), *sum);
                        }
                    }
                    for (sums, share) in taps.iter_mut().zip(down) {
                        for (sum, value) in sums.iter_mut().zip(row) {
                            *sum = value.mul_add(V::splat(share), *sum);
                        }
                    }
                }
                for (index, out) in out.chunks_exact_mut(len).enumerate() {
                    taps[index / KERNEL][index % KERNEL].write(&mut out[at..]);
                }
            }
        }
        with_size!(kernel, KERNEL => all::<V, KERNEL>(out, sums))
    }
}
