//! Pooling with vectors across the channels. A window's totals stay in registers.

use super::{Geometry, Pool, RowWindow};
use crate::cpu::reduce::fold::{Fold, with_constant_fold};
use crate::cpu::simd::{Vector, vectorized};
use std::ops::Range;

/// One output pixel's window.
struct Window<'a> {
    geometry: &'a Geometry,
    rows: &'a RowWindow,
    columns: Range<usize>,
    fold: Fold,
    factor: f32,
}

impl Window<'_> {
    /// Writes `N` vectors of channels, each of `lanes` lanes, from `channel` on.
    #[inline(always)]
    fn pool<V: Vector, const N: usize>(
        &self,
        out: &mut [f32],
        x: &[f32],
        channel: usize,
        lanes: usize,
    ) {
        let ([_, height, width], channels) = (&self.geometry.axes, self.geometry.channels);
        let out = &mut out[channel..channel + N * lanes];
        let mut totals = [V::splat(self.fold.start()); N];
        for z in self.rows.depths.clone() {
            for y in self.rows.heights.clone() {
                let row = (self.rows.image_start + z * height.extent + y) * width.extent;
                for column in self.columns.clone() {
                    for (i, total) in totals.iter_mut().enumerate() {
                        let at = (row + column) * channels + channel + i * lanes;
                        // SAFETY: windows are clipped to the input, whose length `pool` has
                        // checked, and slicing `out` has shown that a pixel has these channels.
                        let value = unsafe { V::load_up_to(x.as_ptr().add(at), lanes) };
                        *total = self.fold.step_lanes(*total, value, V::zero());
                    }
                }
            }
        }
        for (i, &total) in totals.iter().enumerate() {
            let result = if self.fold == Fold::Sum { total * V::splat(self.factor) } else { total };
            result.write(&mut out[i * lanes..][..lanes]);
        }
    }
}

vectorized! {
    pub(super) fn pool_row<V>(geometry: &Geometry, out_row: usize, out: &mut [f32], x: &[f32]) {
        let rows = &geometry.row_window(out_row);
        let (channels, fold) = (geometry.channels, geometry.fold());
        let pixels = out.chunks_exact_mut(channels).enumerate();
        with_constant_fold!(fold in [MaxOfNumbers, Sum] => for (index, out) in pixels {
            let (columns, wide) = geometry.axes[2].window(index);
            let is_mean = geometry.pool == Pool::Mean;
            let factor = if is_mean { 1.0 / (rows.divisor * wide as f64) as f32 } else { 1.0 };
            let window = Window { geometry, rows, columns, fold, factor };
            let mut channel = 0;
            while channels - channel >= 8 * V::LANES {
                window.pool::<V, 8>(out, x, channel, V::LANES);
                channel += 8 * V::LANES;
            }
            if channels - channel >= 4 * V::LANES {
                window.pool::<V, 4>(out, x, channel, V::LANES);
                channel += 4 * V::LANES;
            }
            if channels - channel >= 2 * V::LANES {
                window.pool::<V, 2>(out, x, channel, V::LANES);
                channel += 2 * V::LANES;
            }
            if channels < V::LANES {
                window.pool::<V, 1>(out, x, 0, channels);
                continue;
            }
            // The last vector overlaps the one before it.
            while channel < channels {
                window.pool::<V, 1>(out, x, channel.min(channels - V::LANES), V::LANES);
                channel += V::LANES;
            }
        })
    }
}
