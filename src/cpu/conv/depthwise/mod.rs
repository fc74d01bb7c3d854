//! Two-dimensional convolution whose groups are no wider than a vector, vectorised over the channels.
//!
//! With one channel in each group, a vector of outputs is a sum of inputs times weights, lane by
//! lane. A group of `n` channels is `n` such sums: in the one with pattern `p`, lane `i` holds what
//! input `i` adds to output `i ^ p`. So the inner loop never moves a value between lanes.

mod filters;
mod gradient;
mod rows;

pub use filters::Filters;
pub use gradient::weight_gradient;

use super::{Slide, image_extents, pixel_stride};
use crate::cpu::View;
use crate::cpu::gemm::{Epilogue, Finisher};
use crate::cpu::view::Ptr;
use crate::engine::parallel_ranges;
use std::ops::Range;

/// What one row of the output reads.
struct Windows {
    /// Column 0 of the first input row that the kernel reaches.
    image: Ptr<f32>,
    width: usize,
    pixel_stride: isize,
    /// From the input row of one kernel row to that of the next.
    tap_row_stride: isize,
    /// Those that fall inside the image.
    kernel_rows: Range<usize>,
    across: Slide,
    out_width: usize,
}

impl Windows {
    fn new(
        image: View,
        [down, across]: [Slide; 2],
        [sample, y]: [usize; 2],
        out_width: usize,
    ) -> Self {
        let (strides, kernel_rows) =
            (&image.layout().strides, down.taps_inside(y, image.shape()[1]));
        let first_row = down.origin(y) + (kernel_rows.start * down.dilation) as isize;
        Self {
            image: image.ptr::<f32>().offset(sample as isize * strides[0] + first_row * strides[1]),
            width: image.shape()[2],
            pixel_stride: strides[2],
            tap_row_stride: down.dilation as isize * strides[1],
            kernel_rows,
            across,
            out_width,
        }
    }
}

struct Row<'a> {
    windows: Windows,
    out: Ptr<f32>,
    filters: &'a Filters,
    finisher: &'a Finisher<'a>,
    fetches_ahead: bool,
}

pub fn convolve(out: View, image: View, filters: &Filters, slides: [Slide; 2], epilogue: Epilogue) {
    let ([count, out_height, out_width, channels], [.., in_channels]) =
        image_extents(out, image, &epilogue);
    let ([down, across], order) = (slides, filters.order);
    assert!(
        [channels, in_channels] == [order.channels; 2]
            && order.kernel == [down.kernel, across.kernel]
    );
    let target = out.ptr_mut::<f32>();
    let finisher = epilogue.for_output(target, pixel_stride(out));
    let kernel = rows::kernel_for(order, across, [image.shape()[2], out_width]);
    // A smaller image is still in the cache from the layer before.
    let fetches_ahead = image.len() > 1 << 17;
    let cost = out_width * channels * (order.group * down.kernel * across.kernel + 8) / 4;
    parallel_ranges(count * out_height, cost, &|rows| {
        for row in rows {
            let windows =
                Windows::new(image, slides, [row / out_height, row % out_height], out_width);
            let out = target.at(row * out_width * finisher.pixel_stride);
            // SAFETY: the row lies inside the views that were checked, and is this thread's alone.
            unsafe {
                kernel(&Row { windows, out, filters, finisher: &finisher, fetches_ahead });
                finisher.complete(out, out_width, channels);
            }
        }
    });
}
