//! Two-dimensional convolution whose groups are no wider than a vector, vectorised over the channels.
//!
//! With one channel in each group, a vector of outputs is a sum of inputs times weights, lane by
//! lane. A group of `n` channels is `n` such sums: in the one with pattern `p`, lane `i` holds what
//! input `i` adds to output `i ^ p`. So the inner loop never moves a value between lanes.

mod filters;
mod gradient;
mod rows;
pub mod words;

pub use filters::Filters;
pub use gradient::weight_gradient;

use super::{Slide, image_extents, pixel_stride};
use crate::base::DType;
use crate::cpu::View;
use crate::cpu::gemm::{Epilogue, Finisher};
use crate::cpu::low_precision::{Requantization, Requantizer};
use crate::cpu::simd::Vector;
use crate::cpu::view::Ptr;
use crate::engine::parallel_ranges;
use std::ops::Range;

/// The fewest pixels in a segment of a row.
const MIN_SEGMENT: usize = 32;

/// What one row of the output reads.
struct Windows<T = f32> {
    /// Column 0 of the first input row that the kernel reaches.
    image: Ptr<T>,
    width: usize,
    pixel_stride: isize,
    /// From the input row of one kernel row to that of the next.
    tap_row_stride: isize,
    /// Those that fall inside the image.
    kernel_rows: Range<usize>,
    across: Slide,
    out_width: usize,
}

impl<T> Windows<T> {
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
            image: image.ptr::<T>().offset(sample as isize * strides[0] + first_row * strides[1]),
            width: image.shape()[2],
            pixel_stride: strides[2],
            tap_row_stride: down.dilation as isize * strides[1],
            kernel_rows,
            across,
            out_width,
        }
    }
}

/// The kind of number that the kernels read and write, and what they do to each sum. Whatever the
/// kind, they compute in float32.
trait Finish: Copy + Sync {
    type Element;

    /// # Safety
    /// As for `Vector::load_up_to`.
    unsafe fn load<V: Vector>(from: Ptr<Self::Element>, count: usize) -> V;

    /// # Safety
    /// As for `Finisher::store`.
    unsafe fn store<V: Vector, const N: usize>(
        &self,
        sums: [V; N],
        places: [*mut Self::Element; N],
        used: usize,
        channel: usize,
        count: usize,
    );

    /// # Safety
    /// As for `Finisher::complete`.
    unsafe fn complete(&self, _start: Ptr<Self::Element>, _pixels: usize, _channels: usize) {}
}

impl Finish for Finisher<'_> {
    type Element = f32;

    #[inline(always)]
    unsafe fn load<V: Vector>(from: Ptr<f32>, count: usize) -> V {
        // SAFETY: by the trait's contract.
        unsafe { V::load_up_to(from.get(), count) }
    }

    #[inline(always)]
    unsafe fn store<V: Vector, const N: usize>(
        &self,
        sums: [V; N],
        places: [*mut f32; N],
        used: usize,
        channel: usize,
        count: usize,
    ) {
        // SAFETY: by the trait's contract.
        unsafe { Finisher::store(self, sums, places, used, channel, count) }
    }

    unsafe fn complete(&self, start: Ptr<f32>, pixels: usize, channels: usize) {
        // SAFETY: by the trait's contract.
        unsafe { Finisher::complete(self, start, pixels, channels) }
    }
}

/// For an image of int8, or else of uint8.
#[derive(Clone, Copy)]
struct Bytes<const ARE_SIGNED: bool>(Requantizer);

impl<const ARE_SIGNED: bool> Finish for Bytes<ARE_SIGNED> {
    type Element = u8;

    #[inline(always)]
    unsafe fn load<V: Vector>(from: Ptr<u8>, count: usize) -> V {
        // SAFETY: by the trait's contract.
        unsafe { V::load_bytes_up_to(from.get(), count, ARE_SIGNED) }
    }

    #[inline(always)]
    unsafe fn store<V: Vector, const N: usize>(
        &self,
        sums: [V; N],
        places: [*mut u8; N],
        used: usize,
        channel: usize,
        count: usize,
    ) {
        // SAFETY: by the trait's contract.
        unsafe { self.0.store(sums, places, used, channel, count) }
    }
}

struct Row<'a, F: Finish> {
    windows: Windows<F::Element>,
    out: Ptr<F::Element>,
    out_stride: usize,
    filters: &'a Filters,
    finisher: &'a F,
    fetches_ahead: bool,
}

pub fn convolve(out: View, image: View, filters: &Filters, slides: [Slide; 2], epilogue: Epilogue) {
    assert!(epilogue.fits(out, out.shape()[3]));
    convolve_rows(
        out,
        image,
        filters,
        slides,
        epilogue.for_output(out.ptr_mut(), pixel_stride(out)),
    );
}

/// From bytes to bytes, each of either kind. The filters hold whole numbers.
pub fn convolve_bytes(
    out: View,
    image: View,
    filters: &Filters,
    slides: [Slide; 2],
    ending: Requantization,
) {
    assert!(image.dtype().is_byte());
    let ending = ending.for_output(out);
    match image.dtype() {
        DType::I8 => convolve_rows(out, image, filters, slides, Bytes::<true>(ending)),
        _ => convolve_rows(out, image, filters, slides, Bytes::<false>(ending)),
    }
}

fn convolve_rows<F: Finish>(
    out: View,
    image: View,
    filters: &Filters,
    slides: [Slide; 2],
    finisher: F,
) {
    let ([count, out_height, out_width, channels], [.., in_channels]) =
        image_extents(out, image, &Epilogue::default());
    let ([down, across], order) = (slides, filters.order);
    assert!(
        [channels, in_channels] == [order.channels; 2]
            && order.kernel == [down.kernel, across.kernel]
    );
    let (target, out_stride) = (out.ptr_mut::<F::Element>(), pixel_stride(out));
    // A few long rows, as those of sound are, go in segments.
    let segments = (8 / (count * out_height)).clamp(1, (out_width / MIN_SEGMENT).max(1));
    let kernel =
        rows::kernel_for::<F>(order, across, [image.shape()[2], out_width], out_width / segments);
    // A smaller image is still in the cache from the layer before.
    let fetches_ahead = image.len() * size_of::<F::Element>() > 1 << 19 && out_height > 1;
    let cost = out_width * channels * (order.group * down.kernel * across.kernel + 8) / 4;
    parallel_ranges(count * out_height * segments, cost / segments, &|items| {
        for (row, segment) in items.map(|item| (item / segments, item % segments)) {
            let [first, end] = [segment, segment + 1].map(|edge| edge * out_width / segments);
            let slides = [down, Slide { padding: -across.origin(first), ..across }];
            let windows =
                Windows::new(image, slides, [row / out_height, row % out_height], end - first);
            let out = target.at((row * out_width + first) * out_stride);
            // SAFETY: the segment lies inside the views that were checked, and is this thread's alone.
            unsafe {
                kernel(&Row {
                    windows,
                    out,
                    out_stride,
                    filters,
                    finisher: &finisher,
                    fetches_ahead,
                });
                finisher.complete(out, end - first, channels);
            }
        }
    });
}
