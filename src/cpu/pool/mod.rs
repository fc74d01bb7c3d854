//! Pooling over three spatial axes, of plain views that are not empty.

mod bytes;
mod channels_last;
pub mod gradient;
mod planes;

use super::View;
use super::reduce::fold::Fold;
use crate::base::DType;
use crate::engine::parallel_chunks;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// Passes over NaN.
    Max,
    Sum,
    Mean,
}

/// How the windows lie along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Windows {
    /// A mean divides by the positions inside the data, and with `counts_padding` also by those
    /// within `pad` of it.
    Sliding { size: usize, stride: usize, pad: usize, counts_padding: bool },
    /// The data is shared out evenly, and a position on a border belongs to both windows.
    Adaptive,
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub windows: Windows,
    pub extent: usize,
    pub out_extent: usize,
}

impl Axis {
    pub const SINGLE: Self = Self {
        windows: Windows::Sliding { size: 1, stride: 1, pad: 0, counts_padding: false },
        extent: 1,
        out_extent: 1,
    };

    pub fn widest_window(&self) -> usize {
        match self.windows {
            Windows::Sliding { size, .. } => size.min(self.extent),
            Windows::Adaptive => self.extent.div_ceil(self.out_extent),
        }
    }

    pub fn most_windows_over_a_position(&self) -> usize {
        match self.windows {
            Windows::Sliding { size, stride, .. } => size.div_ceil(stride).min(self.out_extent),
            Windows::Adaptive => self.out_extent.div_ceil(self.extent.max(1)),
        }
    }

    /// The positions of the data in a window, and what a mean divides by, which is at least 1.
    #[inline(always)]
    pub fn window(&self, index: usize) -> (Range<usize>, usize) {
        let (inside, counted) = match self.windows {
            Windows::Sliding { size, stride, pad, counts_padding } => {
                let (start, end) = (index * stride, index * stride + size);
                let clip = |padded: usize| padded.saturating_sub(pad).min(self.extent);
                let with_padding = end.min(self.extent + 2 * pad).saturating_sub(start);
                let inside = clip(start)..clip(end);
                (inside.clone(), if counts_padding { with_padding } else { inside.len() })
            }
            Windows::Adaptive => {
                let start = index * self.extent / self.out_extent;
                let end = ((index + 1) * self.extent).div_ceil(self.out_extent);
                (start..end, end - start)
            }
        };
        (inside, counted.max(1))
    }
}

/// The input is `images x depth x height x width x channels`.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub pool: Pool,
    pub axes: [Axis; 3],
    pub channels: usize,
}

/// The rows of the input under one row of the output.
struct RowWindow {
    /// The number of the image's first row.
    image_start: usize,
    depths: Range<usize>,
    heights: Range<usize>,
    divisor: f64,
}

impl Geometry {
    fn fold(&self) -> Fold {
        if self.pool == Pool::Max { Fold::MaxOfNumbers } else { Fold::Sum }
    }

    #[inline(always)]
    fn row_window(&self, out_row: usize) -> RowWindow {
        let [depth, height, _] = &self.axes;
        let (slice, y) = (out_row / height.out_extent, out_row % height.out_extent);
        let (image, z) = match depth.out_extent {
            1 => (slice, 0),
            extent => (slice / extent, slice % extent),
        };
        let ((depths, deep), (heights, high)) = (depth.window(z), height.window(y));
        let image_start = image * depth.extent * height.extent;
        RowWindow { image_start, depths, heights, divisor: deep as f64 * high as f64 }
    }
}

/// Both views are float32 or float64. A maximum of nothing is minus infinity, and a mean is zero.
pub fn pool(geometry: &Geometry, out: View, x: View) {
    let [depth, height, width] = geometry.axes;
    let row_len = width.out_extent * geometry.channels;
    let images = out.len() / (depth.out_extent * height.out_extent * row_len);
    assert_eq!(x.len(), images * depth.extent * height.extent * width.extent * geometry.channels);
    let middle_window = |axis: &Axis| axis.window(axis.out_extent / 2).0.len().max(1);
    let row_cost = row_len.saturating_mul(geometry.axes.iter().map(middle_window).product());
    match x.dtype() {
        DType::U8 if geometry.pool == Pool::Max => {
            bytes::max(geometry, out, x, u8::MIN, row_cost / 16)
        }
        DType::I8 if geometry.pool == Pool::Max => {
            bytes::max(geometry, out, x, i8::MIN, row_cost / 16)
        }
        DType::F32 if geometry.channels == 1 => {
            out.with_slice_mut(|out| planes::pool(geometry, out, x.as_slice(), row_cost / 2))
        }
        DType::F32 => out.with_slice_mut(|out| {
            let x = x.as_slice();
            parallel_chunks(out, row_len, row_cost / 4, |row, out| {
                channels_last::pool_row(geometry, row, out, x)
            })
        }),
        _ => out.with_slice_mut(|out| {
            let x = x.as_slice();
            parallel_chunks(out, row_len, row_cost, |row, out| pool_row_f64(geometry, row, out, x))
        }),
    }
}

fn pool_row_f64(geometry: &Geometry, out_row: usize, out: &mut [f64], x: &[f64]) {
    let (rows, fold) = (geometry.row_window(out_row), geometry.fold());
    let ([_, height, width], channels) = (geometry.axes, geometry.channels);
    for (index, totals) in out.chunks_mut(channels).enumerate() {
        let (columns, wide) = width.window(index);
        totals.fill(fold.start());
        for z in rows.depths.clone() {
            for y in rows.heights.clone() {
                let row =
                    &x[(rows.image_start + z * height.extent + y) * width.extent * channels..];
                for pixel in row[columns.start * channels..columns.end * channels].chunks(channels)
                {
                    totals
                        .iter_mut()
                        .zip(pixel)
                        .for_each(|(total, &x)| *total = fold.join(*total, x));
                }
            }
        }
        if geometry.pool == Pool::Mean {
            totals.iter_mut().for_each(|total| *total /= rows.divisor * wide as f64);
        }
    }
}
