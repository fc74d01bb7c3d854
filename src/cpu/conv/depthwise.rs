//! Two-dimensional convolution with one filter per channel, vectorised over the channels.

use super::{Slide, image_extents};
use crate::cpu::View;
use crate::cpu::gemm::{Finish, Finisher};
use crate::cpu::simd::{Vector, vectorized};
use crate::cpu::view::Ptr;
use crate::engine::{parallel_chunks, parallel_ranges};
use std::ops::Range;

/// Pixels that share each load of a weight.
const GROUP: usize = 8;

/// One row of the output. Made only by `convolve`, inside the views that it has checked.
struct Row<'a> {
    out: Ptr<f32>,
    out_width: usize,
    /// Column 0 of the first input row that the kernel reaches.
    image: Ptr<f32>,
    width: usize,
    pixel_stride: isize,
    /// From the input row of one kernel row to that of the next.
    tap_row_stride: isize,
    /// The kernel rows that fall inside the image.
    weights: Ptr<f32>,
    kernel_rows: usize,
    across: Slide,
    /// The outputs whose window needs no padding on either side.
    interior: Range<usize>,
    channels: usize,
    finisher: &'a Finisher,
}

/// `weights` is plain `[kernel rows, kernel columns, C]`.
pub fn convolve(out: View, image: View, weights: View, [down, across]: [Slide; 2], finish: Finish) {
    let ([count, out_height, out_width, channels], [_, height, width, in_channels]) =
        image_extents(out, image, &finish);
    assert!(
        weights.layout().is_plain()
            && weights.shape() == [down.kernel, across.kernel, channels]
            && channels == in_channels
    );
    let (target, source, strides) =
        (out.ptr_mut::<f32>(), image.ptr::<f32>(), &image.layout().strides);
    let (weights, finisher) = (weights.ptr::<f32>(), finish.for_output(target));
    let is_whole = |x: &usize| across.taps_inside(*x, width).len() == across.kernel;
    let interior = (0..out_width).find(is_whole).unwrap_or(0)
        ..(0..out_width).rfind(is_whole).map_or(0, |x| x + 1);
    let row_len = out_width * channels;
    parallel_ranges(count * out_height, row_len * (down.kernel * across.kernel + 8) / 8, &|rows| {
        for row in rows {
            let (n, y) = (row / out_height, row % out_height);
            let taps = down.taps_inside(y, height);
            let first_row = down.origin(y) + (taps.start * down.dilation) as isize;
            convolve_row(&Row {
                out: target.at(row * row_len),
                out_width,
                image: source.offset(n as isize * strides[0] + first_row * strides[1]),
                width,
                pixel_stride: strides[2],
                tap_row_stride: down.dilation as isize * strides[1],
                weights: weights.at(taps.start * across.kernel * channels),
                kernel_rows: taps.len(),
                across,
                interior: interior.clone(),
                channels,
                finisher: &finisher,
            });
            // SAFETY: the row is this thread's alone.
            unsafe { finisher.activate(target.at(row * row_len), row_len) };
        }
    });
}

vectorized! {
    fn convolve_row<V>(row: &Row) {
        let mut x = 0;
        while x < row.out_width {
            let whole = if row.interior.contains(&x) { row.interior.end - x } else { 0 };
            // SAFETY: a group is taken only from the interior, and a lone pixel only uses taps inside.
            x += unsafe {
                match whole {
                    GROUP.. => pixels::<V, GROUP>(row, x, 0..row.across.kernel),
                    4.. => pixels::<V, 4>(row, x, 0..row.across.kernel),
                    _ => pixels::<V, 1>(row, x, row.across.taps_inside(x, row.width)),
                }
            };
        }
    }
}

/// Computes `N` pixels from `x` on, and returns `N`.
///
/// # Safety
/// `taps` must fall inside the image for each of them.
#[inline(always)]
unsafe fn pixels<V: Vector, const N: usize>(row: &Row, x: usize, taps: Range<usize>) -> usize {
    let whole_vectors = row.channels / V::LANES * V::LANES;
    // SAFETY: by the contract above.
    unsafe {
        for channel in (0..whole_vectors).step_by(V::LANES) {
            channels::<V, N>(row, x, &taps, channel, V::LANES);
        }
        if whole_vectors < row.channels {
            channels::<V, N>(row, x, &taps, whole_vectors, row.channels - whole_vectors);
        }
    }
    N
}

#[inline(always)]
unsafe fn channels<V: Vector, const N: usize>(
    row: &Row,
    x: usize,
    taps: &Range<usize>,
    channel: usize,
    count: usize,
) {
    let Row { across, pixel_stride, channels, .. } = *row;
    let (step, tap_step) =
        (across.stride as isize * pixel_stride, across.dilation as isize * pixel_stride);
    let mut line = row
        .image
        .offset(across.origin(x) * pixel_stride + taps.start as isize * tap_step)
        .at(channel);
    let mut line_weights = row.weights.at(taps.start * channels + channel);
    let mut sums = [V::zero(); N];
    // SAFETY: as for `pixels`; `count` channels remain from `channel`.
    unsafe {
        for _ in 0..row.kernel_rows {
            let (mut input, mut weights) = (line, line_weights);
            for _ in taps.clone() {
                let weight = V::load_up_to(weights.get(), count);
                for (i, sum) in sums.iter_mut().enumerate() {
                    *sum = V::load_up_to(input.offset(i as isize * step).get(), count)
                        .mul_add(weight, *sum);
                }
                (input, weights) = (input.offset(tap_step), weights.at(channels));
            }
            (line, line_weights) =
                (line.offset(row.tap_row_stride), line_weights.at(across.kernel * channels));
        }
        let mut places = [std::ptr::null_mut(); N];
        for (i, place) in places.iter_mut().enumerate() {
            *place = row.out.at((x + i) * channels + channel).get();
        }
        row.finisher.store(sums, places, N, channel, count);
    }
}

/// The gradient of the weights, image by image. `out` is plain `[N, kernel..., C]`, `head` is plain
/// `[N, output..., C]`, and `windows` is `[N, output..., kernel..., C]`, contiguous along `C`.
pub fn weight_gradients(out: View, windows: View, head: View) {
    let (last, channels) = (head.shape().len() - 1, head.shape()[head.shape().len() - 1]);
    assert!(
        windows.shape() == [&head.shape()[..last], &out.shape()[1..]].concat()
            && out.shape()[0] == head.shape()[0]
    );
    assert!(out.shape().last() == Some(&channels) && windows.layout().strides.last() == Some(&1));
    let (pixels, taps) =
        (windows.layout().axes(0..last), windows.layout().axes(last..2 * last - 1));
    let (taps, start, head): (Vec<_>, _, &[f32]) =
        (taps.positions().collect(), windows.ptr::<f32>(), head.as_slice());
    let per_image = pixels.len() / out.shape()[0];
    out.with_slice_mut(|out: &mut [f32]| {
        parallel_chunks(
            out,
            taps.len() * channels,
            per_image * taps.len() * channels / 4,
            |n, sums| {
                sums.fill(0.0);
                for pixel in n * per_image..(n + 1) * per_image {
                    add_products(
                        sums,
                        start.at(pixels.position(pixel)),
                        &taps,
                        &head[pixel * channels..][..channels],
                    );
                }
            },
        );
    });
}

vectorized! {
    /// Only for `weight_gradients`, whose windows have a run of channels at each tap.
    fn add_products<V>(sums: &mut [f32], window: Ptr<f32>, taps: &[usize], head: &[f32]) {
        for (sums, &tap) in sums.chunks_exact_mut(head.len()).zip(taps) {
            // SAFETY: the run lies inside the view.
            let values = unsafe { window.at(tap).slice(head.len()) };
            for ((sum, value), head) in sums.iter_mut().zip(values).zip(head) {
                *sum += value * head;
            }
        }
    }
}
