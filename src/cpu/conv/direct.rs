//! Any convolution, as a product whose rows are read straight from the image.

use super::{Slide, pixel_stride};
use crate::base::room::CollectLarge;
use crate::base::{Layout, Result};
use crate::cpu::View;
use crate::cpu::gemm::{Epilogue, Operand, Product, Run};
use crate::cpu::memory::Block;
use crate::cpu::transpose::Transposition;
use crate::cpu::view::Ptr;
use crate::engine::{parallel_ranges, threads_at_hand, try_parallel_for};
use std::ops::Range;

/// `windows` is the image seen as `[groups, N, output..., kernel..., C / groups]`, so it must
/// already be padded.
pub fn of_windows(out: View, windows: View, weights: Operand, epilogue: Epilogue) -> Result<()> {
    let [groups, filters, depth] = weights.extents();
    let (shape, strides) = (windows.shape(), &windows.layout().strides);
    let (kernel_axis, channel_axis) = (out.shape().len(), shape.len() - 1);
    let part = |axes| windows.layout().axes(axes);
    let (pixels, taps, channels) =
        (part(1..kernel_axis), part(kernel_axis..channel_axis), groups * filters);
    assert!(
        out.shape() == [&pixels.shape[..], &[channels]].concat() && epilogue.fits(out, channels)
    );
    assert!((groups, depth) == (shape[0], taps.len() * shape[channel_axis]));
    assert!(shape[channel_axis] <= 1 || strides[channel_axis] == 1);
    let product = Product {
        a: windows.ptr(),
        a_batches: &part(0..1),
        a_rows: &pixels.reshape(&[pixels.len()]).unwrap_or(pixels),
        a_runs: &runs_of(&taps, shape[channel_axis]),
        b: weights,
        c: out.ptr_mut(),
        c_batch_stride: filters as isize,
        c_row_stride: pixel_stride(out) as isize,
        finisher: epilogue.for_output(out.ptr_mut(), pixel_stride(out)),
    };
    // SAFETY: the product describes the views that were just checked.
    unsafe { product.compute() }
}

fn runs_of(taps: &Layout, channels: usize) -> Vec<Run> {
    taps.positions().map(|at| Run { offset: at as isize, len: channels }).collect_large()
}

/// Whether `with_padding` takes this image: its rows are contiguous, or those of its planes.
pub fn can_pad(image: &Layout) -> bool {
    matches!(image.strides[..], [_, _, _, 1] | [_, _, 1, _])
}

/// For a two-dimensional image that must first be padded, or have its channels put last. With
/// small weights each thread does that for a band of rows at a time, which stays in its cache.
pub fn with_padding(
    out: View,
    image: View,
    weights: Operand,
    [down, across]: [Slide; 2],
    epilogue: Epilogue,
) -> Result<()> {
    const BAND_LEN: usize = 24 << 10;
    const SMALL_WEIGHTS: usize = 1 << 16;
    const MIN_BAND_WORK: usize = 1 << 17;
    let (&[count, out_height, out_width, out_channels], &[images, _, _, channels]) =
        (out.shape(), image.shape())
    else {
        panic!("an image has four axes")
    };
    let [groups, filters, depth] = weights.extents();
    assert!(
        count == images && groups * filters == out_channels && epilogue.fits(out, out_channels)
    );
    assert!(depth * groups == down.kernel * across.kernel * channels && can_pad(image.layout()));
    let (target, stride) = (out.ptr_mut::<f32>(), pixel_stride(out));
    let (finisher, width) = (epilogue.for_output(target, stride), across.reach(out_width));
    let steps = |[y, x]: [usize; 2]| [(y * width * channels) as isize, (x * channels) as isize];
    let taps = Layout {
        offset: 0,
        shape: [down.kernel, across.kernel][..].into(),
        strides: steps([down.dilation, across.dilation])[..].into(),
    };
    let (runs, groups) = (
        runs_of(&taps, channels / groups),
        Layout::plain(&[groups, channels / groups]).select(1, 0),
    );

    let compute = |samples: Range<usize>, rows: Range<usize>| {
        let (height, row_len) = (down.reach(rows.len()), width.saturating_mul(channels));
        let block = Block::floats(row_len.saturating_mul(height).saturating_mul(samples.len()))?;
        let padded = Ptr(block.as_ptr::<f32>());
        parallel_ranges(samples.len() * height, row_len / 2, &|lines| {
            for line in lines {
                let (sample, y) = (
                    samples.start + line / height,
                    down.origin(rows.start) + (line % height) as isize,
                );
                // SAFETY: the block has room for each line, which is one thread's.
                pad_row(
                    unsafe { padded.at(line * row_len).slice_mut(row_len) },
                    image,
                    sample,
                    [y, across.origin(0)],
                );
            }
        });
        let [row_step, pixel_step] = steps([down.stride, across.stride]);
        let product = Product {
            a: padded,
            a_batches: &groups,
            a_rows: &Layout {
                offset: 0,
                shape: [samples.len(), rows.len(), out_width][..].into(),
                strides: [(height * row_len) as isize, row_step, pixel_step][..].into(),
            },
            a_runs: &runs,
            b: weights,
            c: target.at((samples.start * out_height + rows.start) * out_width * stride),
            c_batch_stride: filters as isize,
            c_row_stride: stride as isize,
            finisher,
        };
        // SAFETY: the windows lie in the block, and these rows of the output are this call's alone.
        unsafe { product.compute() }
    };

    let threads = threads_at_hand().min(out.len().saturating_mul(depth) / MIN_BAND_WORK).max(1);
    let rows_in_cache =
        (BAND_LEN / (down.stride * width * channels)).max(2 * down.reach(1) / down.stride).max(1);
    let bands = out_height.div_ceil(rows_in_cache).next_multiple_of(threads.div_ceil(count));
    let has_small_weights =
        matches!(weights, Operand::Packed(_)) && out_channels * depth <= SMALL_WEIGHTS;
    if !has_small_weights || bands > out_height || out_height * out_width < 24 * bands {
        return compute(0..count, 0..out_height);
    }
    try_parallel_for(count * bands, &|item| {
        let (sample, band) = (item / bands, item % bands);
        compute(sample..sample + 1, band * out_height / bands..(band + 1) * out_height / bands)
    })
}

/// Fills `out` with the pixels of a row from column `x` on, and with zeros outside the image.
fn pad_row(out: &mut [f32], image: View, sample: usize, [y, x]: [isize; 2]) {
    let (&[_, height, width, channels], strides) = (image.shape(), &image.layout().strides) else {
        unreachable!("it was checked")
    };
    let len = (out.len() / channels) as isize;
    let (first, end) = ((-x).clamp(0, len) as usize, (width as isize - x).clamp(0, len) as usize);
    if !(0..height as isize).contains(&y) || first >= end {
        return out.fill(0.0);
    }
    out[..first * channels].fill(0.0);
    out[end * channels..].fill(0.0);
    let out = &mut out[first * channels..end * channels];
    let position =
        sample as isize * strides[0] + y * strides[1] + (x + first as isize) * strides[2];
    let from = image.ptr::<f32>().offset(position);
    // SAFETY: these pixels lie inside the image.
    unsafe {
        if strides[2] == channels as isize && (channels == 1 || strides[3] == 1) {
            out.copy_from_slice(from.slice(out.len()));
        } else if strides[3] == 1 {
            for (index, pixel) in (0..).zip(out.chunks_exact_mut(channels)) {
                pixel.copy_from_slice(from.offset(index * strides[2]).slice(channels));
            }
        } else {
            let (to, to_stride, from_stride) =
                (Ptr(out.as_mut_ptr()), channels as isize, strides[3]);
            Transposition {
                to,
                to_stride,
                from,
                from_stride,
                rows: end - first,
                columns: channels,
            }
            .run();
        }
    }
}
