//! The kernels that compute one row of the output.

use super::filters::Order;
use super::{Finish, Row, Windows};
use crate::cpu::conv::Slide;
use crate::cpu::simd::{Vector, opaque, prefetch, vectorized};
use crate::cpu::view::Ptr;

/// It is unsafe as `convolve_row` is.
type Kernel<F> = unsafe fn(&Row<F>);

/// The kernel for rows of so many inputs and outputs, which it is given `at_once` or more at a time.
pub(super) fn kernel_for<F: Finish>(
    order: Order,
    across: Slide,
    widths: [usize; 2],
    at_once: usize,
) -> Kernel<F> {
    let kernels: &[(usize, Kernel<F>)] = match (across.kernel, across.stride, order.group > 1) {
        _ if across.dilation > 1 || !has_thin_margins(across, widths) => &[],
        (3, 1, false) if !order.fills_vectors() => &[(8, narrow_three)],
        (3, 2, false) if !order.fills_vectors() => &[(8, narrow_three_strided)],
        _ if !order.fills_vectors() => &[],
        // These two are phases of a transposed convolution.
        (1, 1, false) => &[(7, one_by_7)],
        (2, 1, false) => &[(7, two_by_7)],
        (3, 1, false) => &[(8, three_by_8), (7, three_by_7), (5, three_by_5), (4, three_by_4)],
        (3, 2, false) => {
            &[(8, three_strided_by_8), (7, three_strided_by_7), (4, three_strided_by_4)]
        }
        (5, 1, false) => &[(8, five_by_8), (7, five_by_7), (5, five_by_5)],
        (5, 2, false) => &[(7, five_strided)],
        (7, 1, false) => &[(5, seven_by_5)],
        (7, 2, false) => &[(5, seven_strided)],
        (1, 1, true) => &[(7, grouped_one_by_7)],
        (2, 1, true) => &[(7, grouped_two_by_7)],
        (3, 1, true) => &[(8, grouped_by_8), (7, grouped_by_7), (5, grouped_by_5)],
        (3, 2, true) => &[(7, grouped_strided)],
        _ => &[],
    };
    cheapest(kernels, at_once).unwrap_or(any_window)
}

/// Whether the padding on each side of a row is at most half the kernel.
pub(super) fn has_thin_margins(across: Slide, [width, out_width]: [usize; 2]) -> bool {
    let overhang = across.reach(out_width.max(1)) as isize - across.padding - width as isize;
    across.padding.max(overhang) <= (across.kernel / 2) as isize
}

/// Each kernel comes with the pixels that it takes at a time, which may not be more than `at_once`.
pub(super) fn cheapest<K: Copy>(kernels: &[(usize, K)], at_once: usize) -> Option<K> {
    // Loading the weights and the margins costs as much as two more pixels.
    let cost = |&&(pixels, _): &&(usize, _)| at_once.div_ceil(pixels) * (pixels + 2);
    let fitting = kernels.iter().filter(|(pixels, _)| *pixels <= at_once);
    fitting.min_by_key(cost).map(|&(_, kernel)| kernel)
}

/// The channels that a kernel takes. A plain one needs groups of one, and enough for a whole vector.
const PLAIN: u8 = 0;
const GROUPED: u8 = 1;
const NARROW: u8 = 2;
const ANY: u8 = GROUPED | NARROW;

macro_rules! kernels {
    ($($name:ident: $pixels:literal, $kernel:literal, $stride:literal, $channels:ident;)*) => {$(
        vectorized! {
            /// # Safety
            /// As for `convolve_row`.
            unsafe fn $name<V, F: Finish>(row: &Row<F>) {
                // SAFETY: by the contract above.
                unsafe {
                    // Unrolling gains nothing without vector registers.
                    match V::IS_NATIVE || $kernel == 0 {
                        true => convolve_row::<V, F, $pixels, $kernel, $stride, $channels>(row),
                        false => any_window(row),
                    }
                }
            }
        }
    )*};
}

kernels! {
    any_window: 8, 0, 0, ANY;
    narrow_three: 8, 3, 1, NARROW;
    narrow_three_strided: 8, 3, 2, NARROW;
    one_by_7: 7, 1, 1, PLAIN;
    two_by_7: 7, 2, 1, PLAIN;
    three_by_4: 4, 3, 1, PLAIN;
    three_by_5: 5, 3, 1, PLAIN;
    three_by_7: 7, 3, 1, PLAIN;
    three_by_8: 8, 3, 1, PLAIN;
    three_strided_by_4: 4, 3, 2, PLAIN;
    three_strided_by_7: 7, 3, 2, PLAIN;
    three_strided_by_8: 8, 3, 2, PLAIN;
    five_by_5: 5, 5, 1, PLAIN;
    five_by_7: 7, 5, 1, PLAIN;
    five_by_8: 8, 5, 1, PLAIN;
    five_strided: 7, 5, 2, PLAIN;
    seven_by_5: 5, 7, 1, PLAIN;
    seven_strided: 5, 7, 2, PLAIN;
    grouped_one_by_7: 7, 1, 1, GROUPED;
    grouped_two_by_7: 7, 2, 1, GROUPED;
    grouped_by_5: 5, 3, 1, GROUPED;
    grouped_by_7: 7, 3, 1, GROUPED;
    grouped_by_8: 8, 3, 1, GROUPED;
    grouped_strided: 7, 3, 2, GROUPED;
}

/// Takes `N` pixels at a time through all the channels, so that memory is read in order. A `KERNEL`
/// that is not zero is the width of a kernel with that `STRIDE`, under the terms of `kernel_for`.
///
/// # Safety
/// The row must lie inside its views, and its output be this thread's alone.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // Constant bounds are what keeps the sums in registers.
unsafe fn convolve_row<
    V: Vector,
    F: Finish,
    const N: usize,
    const KERNEL: usize,
    const STRIDE: usize,
    const CHANNELS: u8,
>(
    row: &Row<F>,
) {
    let (windows, order, finisher) = (&row.windows, row.filters.order, *row.finisher);
    let count = if CHANNELS & NARROW != 0 { order.channels.min(V::LANES) } else { V::LANES };
    let (line_len, step, lines) = (
        if KERNEL == 0 { order.kernel[1] } else { KERNEL } * V::LANES,
        windows.pixel_stride,
        windows.kernel_rows.len(),
    );
    for x in (0..windows.out_width).step_by(N) {
        // The last group overlaps the one before it, if there is one.
        let x = x.min(windows.out_width.saturating_sub(N));
        let used = if KERNEL == 0 { N.min(windows.out_width) } else { N };
        let first = windows.across.origin(x);
        let overhang = first + ((N - 1) * STRIDE + KERNEL) as isize - windows.width as isize;
        let mut weights = row.filters.start().at(windows.kernel_rows.start * line_len);
        for block in 0..order.channels.div_ceil(V::LANES) {
            let (channel, mut totals) = (order.first_channel(block, V::LANES), [V::zero(); N]);
            let corner = windows.image.offset(first * step).at(channel);
            if row.fetches_ahead && (block * V::LANES * size_of::<F::Element>()).is_multiple_of(64)
            {
                // The next output row is the first to read the input rows below.
                for below in lines..lines + STRIDE {
                    let mut at = corner.offset(below as isize * windows.tap_row_stride);
                    for _ in 0..N * STRIDE {
                        prefetch(at.get().cast());
                        at = opaque(at.offset(step));
                    }
                }
            }
            for pattern in 0..if CHANNELS & GROUPED != 0 { order.group } else { 1 } {
                let (mut sums, mut line) = ([V::zero(); N], corner);
                for taps in (0..lines).map(|y| weights.at(y * line_len)) {
                    // SAFETY: only columns inside the image are read.
                    unsafe {
                        match KERNEL {
                            0 => add_any_line::<V, F, N>(
                                &mut sums,
                                windows,
                                (line, first),
                                taps,
                                count,
                            ),
                            _ => add_line::<V, F, N, KERNEL, STRIDE>(
                                &mut sums,
                                (line, step),
                                [-first, overhang],
                                taps,
                                count,
                            ),
                        }
                    }
                    line = line.offset(windows.tap_row_stride);
                }
                for i in 0..N {
                    totals[i] =
                        if pattern == 0 { sums[i] } else { totals[i] + sums[i].swapped(pattern) };
                }
                weights = weights.at(order.kernel[0] * line_len);
            }
            let (mut places, corner) =
                ([std::ptr::null_mut(); N], opaque(row.out.at(x * row.out_stride + channel)));
            for i in 0..N {
                places[i] = corner.at(i.min(used - 1) * row.out_stride).get();
            }
            // SAFETY: the places are pixels of this row, and have so many more channels.
            unsafe { finisher.store(totals, places, used, channel, count) };
        }
    }
}

/// One row of the kernel. Neighbours share each load of an input.
///
/// # Safety
/// The columns from `line` must lie in the image, but for so many on the left and on the right. Each
/// margin is at most half the kernel. Each column must have `count` more channels.
#[inline(always)]
#[allow(clippy::needless_range_loop)] // As above.
unsafe fn add_line<
    V: Vector,
    F: Finish,
    const N: usize,
    const KERNEL: usize,
    const STRIDE: usize,
>(
    sums: &mut [V; N],
    (mut line, step): (Ptr<F::Element>, isize),
    [left, right]: [isize; 2],
    taps: Ptr<f32>,
    count: usize,
) {
    let (mut weights, last) = ([V::zero(); KERNEL], ((N - 1) * STRIDE + KERNEL) as isize - 1);
    let is_inside =
        |from_edge: isize, margin: isize| from_edge >= (KERNEL / 2) as isize || from_edge >= margin;
    // SAFETY: by the contract above.
    unsafe {
        for tap in 0..KERNEL {
            weights[tap] = V::load(taps.at(tap * V::LANES).get());
        }
        macro_rules! columns {
            ($($column:literal)*) => {$(
                if last >= $column && is_inside($column, left) && is_inside(last - $column, right) {
                    let value = F::load::<V>(line, count);
                    for i in 0..N {
                        if let Some(&weight) = weights.get(usize::wrapping_sub($column, i * STRIDE)) {
                            sums[i] = value.mul_add(weight, sums[i]);
                        }
                    }
                }
                line = opaque(line.offset(step));
            )*};
        }
        columns!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
    }
    let _ = line;
}

/// # Safety
/// `line` must be column `first` of a row of the image, and have `count` more channels.
#[inline(always)]
unsafe fn add_any_line<V: Vector, F: Finish, const N: usize>(
    sums: &mut [V; N],
    windows: &Windows<F::Element>,
    (line, first): (Ptr<F::Element>, isize),
    taps: Ptr<f32>,
    count: usize,
) {
    let Slide { kernel, stride, dilation, .. } = windows.across;
    let (step, span) = (stride as isize * windows.pixel_stride, (N - 1) * stride);
    for tap in 0..kernel {
        let column = first + (tap * dilation) as isize;
        if count == V::LANES && column >= 0 && column as usize + span < windows.width {
            let mut at = line.offset((tap * dilation) as isize * windows.pixel_stride);
            // SAFETY: the filters have whole vectors, and all these columns are inside the image.
            unsafe {
                let weight = V::load(taps.at(tap * V::LANES).get());
                for sum in sums.iter_mut() {
                    (*sum, at) =
                        (F::load::<V>(at, V::LANES).mul_add(weight, *sum), opaque(at.offset(step)));
                }
            }
            continue;
        }
        // SAFETY: the filters have whole vectors, and only columns inside the image are read.
        unsafe {
            let weight = V::load(taps.at(tap * V::LANES).get());
            for (i, sum) in sums.iter_mut().enumerate() {
                let column = (tap * dilation + i * stride) as isize;
                if ((first + column) as usize) < windows.width {
                    let value = F::load::<V>(line.offset(column * windows.pixel_stride), count);
                    *sum = value.mul_add(weight, *sum);
                }
            }
        }
    }
}
