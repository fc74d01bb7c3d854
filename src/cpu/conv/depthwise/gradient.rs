//! The gradient of the weights.

use super::Windows;
use super::filters::Order;
use crate::base::{Result, room};
use crate::cpu::View;
use crate::cpu::conv::{Slide, image_extents, pixel_stride};
use crate::cpu::gemm::Epilogue;
use crate::cpu::simd::{Vector, prefetch, vectorized};
use crate::cpu::view::Ptr;
use crate::engine::parallel_chunks;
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
    let mut totals = room::filled(0.0, order.len());
    for part in parts.chunks(order.len()) {
        totals.iter_mut().zip(part).for_each(|(total, &sum)| *total += f64::from(sum));
    }
    let to = out.ptr_mut::<f32>();
    // SAFETY: the offset is that of a weight.
    order.for_each_weight(out.layout(), |index, at| unsafe {
        *to.offset(at).get() = totals[index] as f32
    });
    Ok(())
}

vectorized! {
    /// # Safety
    /// The windows and the row of heads, whose pixels lie so far apart, must have the order's channels.
    unsafe fn add_row<V>(sums: &mut [f32], order: Order, windows: &Windows, heads: (Ptr<f32>, usize), groups: Range<usize>) {
        for x in groups.map(|group| group * GROUP) {
            let (first, reach) = (windows.across.origin(x), windows.across.reach(GROUP));
            let is_whole = first >= 0 && first as usize + reach <= windows.width && x + GROUP <= windows.out_width;
            // SAFETY: by the contract above.
            unsafe {
                match is_whole && order.channels >= V::LANES {
                    true => add_group::<V, true>(sums, order, windows, heads, x),
                    false => add_group::<V, false>(sums, order, windows, heads, x),
                }
            }
        }
    }
}

/// With `IS_WHOLE`, every lane of every pixel and tap lies inside.
#[inline(always)]
unsafe fn add_group<V: Vector, const IS_WHOLE: bool>(
    sums: &mut [f32],
    order: Order,
    windows: &Windows,
    (heads, head_stride): (Ptr<f32>, usize),
    x: usize,
) {
    let Slide { kernel, stride, dilation, .. } = windows.across;
    let count = if IS_WHOLE { V::LANES } else { order.channels.min(V::LANES) };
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
                for (tap, sum) in sums[y * kernel * V::LANES..]
                    .chunks_exact_mut(V::LANES)
                    .take(kernel)
                    .enumerate()
                {
                    let (column, mut halves) = (first + (tap * dilation) as isize, [V::zero(); 2]);
                    let mut at = line.offset(column * windows.pixel_stride);
                    for (i, head) in own.iter().enumerate() {
                        if IS_WHOLE
                            || i < used
                                && ((column + (i * stride) as isize) as usize) < windows.width
                        {
                            // SAFETY: the pixel is in the image, and has so many more channels.
                            halves[i % 2] = unsafe { V::load_up_to(at.get(), count) }
                                .mul_add(*head, halves[i % 2]);
                        }
                        at = at.offset(step);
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
