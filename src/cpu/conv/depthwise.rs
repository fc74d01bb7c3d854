//! Two-dimensional convolution with one filter per channel, vectorised over the channels.

use super::{Slide, image_extents, pixel_stride};
use crate::base::room::CollectLarge;
use crate::cpu::View;
use crate::cpu::gemm::{Epilogue, Finisher};
use crate::cpu::simd::{MAX_LANES, Vector, prefetch, vectorized};
use crate::cpu::view::Ptr;
use crate::engine::{parallel_chunks, parallel_ranges};
use std::ops::Range;

/// Pixels that share each load of a weight.
const GROUP: usize = 8;
/// The same with a 3x3 kernel.
const SLID: usize = 4;

/// One row of the output.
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
    first_kernel_row: usize,
    kernel_rows: usize,
    /// From an input of this row to the same one of the next row.
    next_row_distance: isize,
    across: Slide,
    /// The outputs whose window needs no padding on either side.
    interior: Range<usize>,
    channels: usize,
    finisher: &'a Finisher<'a>,
}

/// `weights` is plain `[kernel rows, kernel columns, C]`.
pub fn convolve(
    out: View,
    image: View,
    weights: View,
    [down, across]: [Slide; 2],
    epilogue: Epilogue,
) {
    let ([count, out_height, out_width, channels], [_, height, width, in_channels]) =
        image_extents(out, image, &epilogue);
    assert!(
        weights.layout().is_plain()
            && weights.shape() == [down.kernel, across.kernel, channels]
            && channels == in_channels
    );
    let (target, source, strides) =
        (out.ptr_mut::<f32>(), image.ptr::<f32>(), &image.layout().strides);
    let (weights, finisher) =
        (weights.ptr::<f32>(), epilogue.for_output(target, pixel_stride(out)));
    let is_whole = |x: &usize| across.taps_inside(*x, width).len() == across.kernel;
    let interior = (0..out_width).find(is_whole).unwrap_or(0)
        ..(0..out_width).rfind(is_whole).map_or(0, |x| x + 1);
    let (row_len, row_stride) = (out_width * channels, out_width * finisher.pixel_stride);
    let is_small = |slide: Slide| (slide.kernel, slide.dilation) == (3, 1) && slide.stride <= 2;
    let kernel = if is_small(down) && is_small(across) && out_width >= SLID {
        slide_along_row
    } else {
        convolve_row
    };
    parallel_ranges(count * out_height, row_len * (down.kernel * across.kernel + 8) / 8, &|rows| {
        for row in rows {
            let (n, y) = (row / out_height, row % out_height);
            let taps = down.taps_inside(y, height);
            let first_row = down.origin(y) + (taps.start * down.dilation) as isize;
            let own = Row {
                out: target.at(row * row_stride),
                out_width,
                image: source.offset(n as isize * strides[0] + first_row * strides[1]),
                width,
                pixel_stride: strides[2],
                tap_row_stride: down.dilation as isize * strides[1],
                weights: weights.at(taps.start * across.kernel * channels),
                first_kernel_row: taps.start,
                kernel_rows: taps.len(),
                next_row_distance: down.stride as isize * strides[1],
                across,
                interior: interior.clone(),
                channels,
                finisher: &finisher,
            };
            // SAFETY: the row lies inside the views that were checked, and is this thread's alone.
            unsafe {
                kernel(&own);
                finisher.complete(own.out, out_width, channels);
            }
        }
    });
}

vectorized! {
    /// # Safety
    /// The row must lie inside its views, and its output be this thread's alone.
    unsafe fn convolve_row<V>(row: &Row) {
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

vectorized! {
    /// For 3x3 kernels: the weights stay in registers, and neighbours share each load of an input.
    ///
    /// # Safety
    /// The row must lie inside its views, and its output be this thread's alone.
    unsafe fn slide_along_row<V>(row: &Row) {
        let whole_vectors = row.channels / V::LANES * V::LANES;
        // SAFETY: that many channels remain from each start.
        unsafe {
            for channel in (0..whole_vectors).step_by(V::LANES) {
                match row.across.stride {
                    1 => slide::<V, 1>(row, channel, V::LANES),
                    _ => slide::<V, 2>(row, channel, V::LANES),
                }
            }
            match (row.channels - whole_vectors, row.across.stride) {
                (0, _) => {}
                (rest, 1) => slide::<V, 1>(row, whole_vectors, rest),
                (rest, _) => slide::<V, 2>(row, whole_vectors, rest),
            }
        }
    }
}

/// # Safety
/// `count` channels must remain from `channel`, and the row must have `SLID` pixels.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds are what keeps the sums in registers.
unsafe fn slide<V: Vector, const STRIDE: usize>(row: &Row, channel: usize, count: usize) {
    static ZEROS: [f32; MAX_LANES] = [0.0; MAX_LANES];
    let Row { width, out_width, channels, next_row_distance, .. } = *row;
    let (finisher, out) = (*row.finisher, row.out.at(channel));
    let (mut weights, mut lines, mut steps) = ([[V::zero(); 3]; 3], [ZEROS.as_ptr(); 3], [0; 3]);
    // SAFETY: only rows and columns inside the image are read, and zeros stand in for the others.
    unsafe {
        for y in 0..3 {
            let inside = y - row.first_kernel_row as isize;
            if (0..row.kernel_rows as isize).contains(&inside) {
                let y = y as usize;
                lines[y] = row.image.offset(inside * row.tap_row_stride).at(channel).get();
                steps[y] = row.pixel_stride;
                for x in 0..3 {
                    let at = (3 * inside as usize + x) * channels + channel;
                    weights[x][y] = V::load_up_to(row.weights.at(at).get(), count);
                }
            }
        }
        let mut x = 0;
        while x < out_width {
            // The last group overlaps the one before it.
            x = x.min(out_width - SLID);
            let (first, mut sums) = (row.across.origin(x), [V::zero(); SLID]);
            macro_rules! columns {
                ($($column:literal)*) => {$(
                    if $column < (SLID - 1) * STRIDE + 3 && ((first + $column) as usize) < width {
                        for y in 0..3 {
                            let at = lines[y].offset((first + $column) * steps[y]);
                            let value = V::load_up_to(at, count);
                            if y == 2 && $column < SLID * STRIDE {
                                prefetch(at.wrapping_offset(next_row_distance));
                            }
                            for i in 0..SLID {
                                if let Some(tap) = weights.get(usize::wrapping_sub($column, i * STRIDE)) {
                                    sums[i] = value.mul_add(tap[y], sums[i]);
                                }
                            }
                        }
                    }
                )*};
            }
            columns!(0 1 2 3 4 5 6 7 8);
            let mut places = [std::ptr::null_mut(); SLID];
            for i in 0..SLID {
                places[i] = out.at((x + i) * finisher.pixel_stride).get();
            }
            finisher.store(sums, places, SLID, channel, count);
            x += SLID;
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
            *place = row.out.at((x + i) * row.finisher.pixel_stride + channel).get();
        }
        row.finisher.store(sums, places, N, channel, count);
    }
}

/// The gradient of the weights, in parts that share out the pixels evenly. `out` is plain
/// `[parts, kernel..., C]`, `head` is plain `[N, output..., C]`, and `windows` is
/// `[N, output..., kernel..., C]`, contiguous along `C`.
pub fn weight_gradients(out: View, windows: View, head: View) {
    let (last, channels) = (head.shape().len() - 1, head.shape()[head.shape().len() - 1]);
    assert!(windows.shape() == [&head.shape()[..last], &out.shape()[1..]].concat());
    assert!(out.shape().last() == Some(&channels) && windows.layout().strides.last() == Some(&1));
    let (pixels, taps) =
        (windows.layout().axes(0..last), windows.layout().axes(last..2 * last - 1));
    let (taps, start, head): (Vec<_>, _, &[f32]) =
        (taps.positions().collect_large(), windows.ptr::<f32>(), head.as_slice());
    let per_part = pixels.len().div_ceil(out.shape()[0]);
    out.with_slice_mut(|out: &mut [f32]| {
        parallel_chunks(
            out,
            taps.len() * channels,
            per_part * taps.len() * channels / 4,
            |part, sums| {
                sums.fill(0.0);
                for pixel in part * per_part..pixels.len().min((part + 1) * per_part) {
                    // SAFETY: the windows have a run of channels at each tap.
                    unsafe {
                        add_products(
                            sums,
                            start.at(pixels.position(pixel)),
                            &taps,
                            &head[pixel * channels..][..channels],
                        )
                    };
                }
            },
        );
    });
}

vectorized! {
    /// # Safety
    /// The window must have a run as long as `head` at each tap.
    unsafe fn add_products<V>(sums: &mut [f32], window: Ptr<f32>, taps: &[usize], head: &[f32]) {
        for (sums, &tap) in sums.chunks_exact_mut(head.len()).zip(taps) {
            // SAFETY: the run lies inside the view.
            let values = unsafe { window.at(tap).slice(head.len()) };
            for ((sum, value), head) in sums.iter_mut().zip(values).zip(head) {
                *sum += value * head;
            }
        }
    }
}
