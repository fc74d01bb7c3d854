//! The gradient of the weights.

use super::Windows;
use super::filters::Order;
use crate::base::{Result, room};
use crate::cpu::View;
use crate::cpu::conv::{Slide, image_extents, pixel_stride};
use crate::cpu::gemm::Epilogue;
use crate::cpu::simd::{Vector, opaque, prefetch, vectorized};
use crate::cpu::view::Ptr;
use crate::engine::parallel_chunks;
use smallvec::SmallVec;
use std::ops::Range;

/// The pixels whose heads are held in registers together.
const GROUP: usize = 8;
/// The most groups of pixels that are added up in float32.
const MAX_GROUPS: usize = 256;

/// `out` is `[groups, O / groups, C / groups, kernel...]` with any strides.
pub fn weight_gradient(out: View, image: View, head: View, slides: [Slide; 2]) -> Result<()> {
    let ([count, height, width, channels], [.., in_channels]) =
        image_extents(head, image, &Epilogue::default());
    let order = Order::of(out.shape()).expect("the weights suit the kernels");
    assert!(
        [channels, in_channels] == [order.channels; 2]
            && order.kernel == slides.map(|slide| slide.kernel)
    );
    let (per_row, stride) = (width.div_ceil(GROUP), pixel_stride(head));
    // The parts follow from the shape alone, so the thread count changes no sum.
    let groups = count * height * per_row;
    let per_part = groups.div_ceil(16).clamp(4, MAX_GROUPS);
    let mut parts = room::filled(0.0, groups.div_ceil(per_part) * order.len());
    parallel_chunks(&mut parts, order.len(), per_part * order.len() * 2, |part, sums| {
        let (mut group, end) = (part * per_part, groups.min((part + 1) * per_part));
        while group < end {
            let (row, first) = (group / per_row, group % per_row);
            let own = first..per_row.min(first + end - group);
            let windows = Windows::new(image, slides, [row / height, row % height], width);
            group += own.len();
            // SAFETY: the row lies inside the views that were checked, and the sums are in this order.
            unsafe {
                add_row(
                    sums,
                    order,
                    &windows,
                    (head.ptr::<f32>().at(row * width * stride), stride),
                    own,
                )
            };
        }
    });
    const JOINED_AT_ONCE: usize = 512;
    let mut totals = room::filled(0.0, order.len());
    parallel_chunks(
        &mut totals,
        JOINED_AT_ONCE,
        parts.len() / order.len() * JOINED_AT_ONCE,
        |chunk, totals| {
            let mut exact = [0.0; JOINED_AT_ONCE];
            for part in parts.chunks(order.len()) {
                let sums = &part[chunk * JOINED_AT_ONCE..][..totals.len()];
                exact.iter_mut().zip(sums).for_each(|(total, &sum)| *total += f64::from(sum));
            }
            totals.iter_mut().zip(exact).for_each(|(total, exact)| *total = exact as f32);
        },
    );
    let to = out.ptr_mut::<f32>();
    // SAFETY: the offset is that of a weight.
    order
        .for_each_weight(out.layout(), |index, at| unsafe { *to.offset(at).get() = totals[index] });
    Ok(())
}

vectorized! {
    /// # Safety
    /// The windows and the row of heads, whose pixels lie so far apart, must have the order's channels.
    unsafe fn add_row<V>(sums: &mut [f32], order: Order, windows: &Windows, heads: (Ptr<f32>, usize), groups: Range<usize>) {
        for x in groups.map(|group| group * GROUP) {
            // For each tap, a bit for each pixel of the group that exists and meets the image with it.
            let meets = |tap: usize, i: usize| {
                let column = windows.across.origin(x + i) + (tap * windows.across.dilation) as isize;
                u8::from(x + i < windows.out_width && (column as usize) < windows.width) << i
            };
            let masks: SmallVec<[u8; 16]> =
                (0..windows.across.kernel).map(|tap| (0..GROUP).map(|i| meets(tap, i)).sum()).collect();
            // SAFETY: by the contract above.
            unsafe {
                match (order.channels >= V::LANES, masks.iter().all(|&mask| mask == u8::MAX)) {
                    (true, true) => add_group::<V, true, true>(sums, order, windows, heads, (x, &masks)),
                    (true, false) => add_group::<V, true, false>(sums, order, windows, heads, (x, &masks)),
                    (false, _) => add_group::<V, false, false>(sums, order, windows, heads, (x, &masks)),
                }
            }
        }
    }
}

/// With `FILLS_LANES` there are channels for a whole vector, and with `IS_WHOLE` every mask is full.
#[inline(always)]
unsafe fn add_group<V: Vector, const FILLS_LANES: bool, const IS_WHOLE: bool>(
    sums: &mut [f32],
    order: Order,
    windows: &Windows,
    (heads, head_stride): (Ptr<f32>, usize),
    (x, masks): (usize, &[u8]),
) {
    let Slide { kernel, stride, dilation, .. } = windows.across;
    let count = if FILLS_LANES { V::LANES } else { order.channels.min(V::LANES) };
    let (first, used, step) =
        (windows.across.origin(x), windows.out_width - x, stride as isize * windows.pixel_stride);
    let mut of_patterns = sums.chunks_exact_mut(order.kernel[0] * kernel * V::LANES);
    for channel in
        (0..order.channels.div_ceil(V::LANES)).map(|block| order.first_channel(block, V::LANES))
    {
        for (pattern, sums) in of_patterns.by_ref().take(order.group).enumerate() {
            let mut own = [V::zero(); GROUP];
            for (i, head) in own.iter_mut().enumerate() {
                if IS_WHOLE || i < used {
                    // SAFETY: the pixel is in the row, and has so many more channels.
                    *head = unsafe {
                        V::load_up_to(heads.at((x + i) * head_stride + channel).get(), count)
                    };
                    *head = if pattern > 0 { head.swapped(pattern) } else { *head };
                }
            }
            let mut line = windows.image.at(channel);
            for y in windows.kernel_rows.clone() {
                let (of_taps, mut start) = (
                    sums[y * kernel * V::LANES..].chunks_exact_mut(V::LANES),
                    line.offset(first * windows.pixel_stride),
                );
                for (sum, &mask) in of_taps.zip(masks) {
                    let (mut at, mut halves) = (start, [V::zero(); 2]);
                    start = start.offset(dilation as isize * windows.pixel_stride);
                    for (i, head) in own.iter().enumerate() {
                        if IS_WHOLE || mask & 1 << i != 0 {
                            // SAFETY: the pixel is in the image, and has so many more channels.
                            halves[i % 2] = unsafe { V::load_up_to(at.get(), count) }
                                .mul_add(*head, halves[i % 2]);
                        }
                        at = opaque(at.offset(step));
                    }
                    (V::read(sum) + (halves[0] + halves[1])).write(sum);
                }
                line = line.offset(windows.tap_row_stride);
            }
            // What the next group of heads and the next row of the output are the first to read.
            for i in (0..GROUP).filter(|_| pattern == 0) {
                prefetch(heads.at((x + GROUP + i) * head_stride + channel).get());
                for (below, beside) in (0..stride.min(2) as isize)
                    .flat_map(|y| (0..stride.min(2) as isize).map(move |x| (y, x)))
                {
                    let column = (first + beside) * windows.pixel_stride + i as isize * step;
                    prefetch(line.offset(below * windows.tap_row_stride + column).get());
                }
            }
        }
    }
}
