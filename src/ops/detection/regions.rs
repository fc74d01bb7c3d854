//! Pooling over regions of interest. A region is a row of an image's index and four corners, and is
//! cut into a grid of bins, each of which gives one pixel of the result.

use super::geometry::{Corners, box_at};
use crate::base::params::Params;
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::ops::spatial::real::{Real, for_real};
use crate::ops::spatial::{extents, pair, shape_of};
use smallvec::SmallVec;
use std::ops::Range;

params! {
    struct PoolingParams {
        /// The height and width of the result.
        pooled_size: Tuple,
        /// The size of the feature map as a share of the image's.
        spatial_scale: f32,
    }
}

params! {
    struct AlignParams {
        /// The height and width of the result.
        pooled_size: Tuple,
        /// The size of the feature map as a share of the image's.
        spatial_scale: f32,
        /// The number of samples along each side of a bin. Unless positive, about one per pixel.
        sample_ratio: i32 = "-1",
        /// Give each bin its own share of the channels.
        position_sensitive: bool = "0",
        /// Take whole coordinates to be the corners of pixels, not their centres.
        aligned: bool = "0",
    }
}

params! {
    struct SensitiveParams {
        /// The size of the feature map as a share of the image's.
        spatial_scale: f32,
        /// The number of channels of the result.
        output_dim: i32,
        /// The height and width of the result.
        pooled_size: i32,
        /// The number of groups of channels along each side. 0 means pooled_size.
        group_size: i32 = "0",
    }
}

/// Far beyond any use. It keeps a corrupt parameter from making a call last for hours.
const MAX_SAMPLE_RATIO: i32 = 1 << 12;

/// One axis of a bin: it is number `index` of `count` between two coordinates of a region, in an
/// image of `extent` pixels.
#[derive(Clone, Copy)]
struct Span<T> {
    from: T,
    to: T,
    index: usize,
    count: usize,
    extent: usize,
}

/// The pixels that a bin takes along one axis, with their weights.
type Taps<T> = SmallVec<[(usize, T); 8]>;

/// One image, with the channels innermost so that all of them are pooled together.
struct Image<'a, T> {
    index: usize,
    pixels: &'a [T],
    width: usize,
    channels: usize,
}

impl<T: Real> Image<'_, T> {
    fn pixel(&self, y: usize, x: usize) -> &[T] {
        &self.pixels[(y * self.width + x) * self.channels..][..self.channels]
    }

    /// Adds the weighted pixels to `sums`, taking every `step`th channel from `first`.
    fn accumulate(&self, sums: &mut [T], [rows, columns]: [Taps<T>; 2], first: usize, step: usize) {
        for &(y, y_weight) in &rows {
            for &(x, x_weight) in &columns {
                let (pixel, weight) = (&self.pixel(y, x)[first..], y_weight * x_weight);
                let add = |(sum, &value): (&mut T, &T)| *sum = *sum + weight * value;
                match step {
                    1 => sums.iter_mut().zip(pixel).for_each(add),
                    _ => sums.iter_mut().zip(pixel.iter().step_by(step)).for_each(add),
                }
            }
        }
    }
}

/// Calls `pool(image, [rows, columns], channels)` for each bin of each region that names an image.
/// Every channel starts as `blank`.
fn pool_bins<T: Real, Out: Element>(
    call: &Call,
    out: &Tensor,
    blank: Out,
    pool: impl Fn(&Image<T>, [Span<T>; 2], &mut [Out]) + Sync,
) -> Result<()> {
    let [batch, channels, height, width] = shape_of(&call.inputs[0]);
    let [_, out_channels, rows, columns] = shape_of(out);
    let (pixels, regions) = (call.inputs[0].move_axis(1, 3).read()?, call.inputs[1].read()?);
    let (pixels, regions): (&[T], &[[T; 5]]) = (&pixels, regions.as_chunks().0);
    out.move_axis(1, 3).write::<Out>(|out| {
        parallel_chunks(out, out_channels, out_channels * 8 + 100, |bin, out| {
            out.fill(blank);
            let region = &regions[bin / (rows * columns)];
            let index = region[0].to_f64();
            if !(index > -1.0 && (index as usize) < batch) {
                return;
            }
            let index = index as usize;
            let pixels = &pixels[index * height * width * channels..];
            let [left, top, right, bottom]: Corners<T> = box_at(region, 1);
            let (row, column) = (bin / columns % rows, bin % columns);
            let down = Span { from: top, to: bottom, index: row, count: rows, extent: height };
            let across =
                Span { from: left, to: right, index: column, count: columns, extent: width };
            pool(&Image { index, pixels, width, channels }, [down, across], out);
        });
        Ok(())
    })
}

/// A negative index marks padding, but one beyond the batch is a mistake.
fn check_image_indices(call: &Call) -> Result<()> {
    let batch = call.inputs[0].shape()[0];
    for &index in call.inputs[1].select(1, 0).read::<f64>()?.iter() {
        ensure!(index < batch as f64, "a region names image {index} of a batch of {batch}");
    }
    Ok(())
}

/// The pixels between two whole coordinates that lie inside the image.
fn inside<T: Real>(start: T, end: T, extent: usize) -> Range<usize> {
    let [start, end] = [start, end].map(|at| (at.to_f64() as usize).min(extent));
    start..end.max(start)
}

/// The pixels of a bin, after the region has been rounded to those of the feature map.
fn rounded_window<T: Real>(span: Span<T>, scale: T) -> Range<usize> {
    let [from, to] = [span.from, span.to].map(|at| (at * scale).round());
    let size = (to - from + T::ONE).at_least(T::ONE) / T::from_count(span.count);
    let [start, end] = [span.index, span.index + 1].map(|i| T::from_count(i) * size);
    inside(from + start.floor(), from + end.ceil(), span.extent)
}

fn max_pool<T: Real>(p: &PoolingParams, call: &Call) -> Result<()> {
    let windows = |spans: [Span<T>; 2]| spans.map(|s| rounded_window(s, p.spatial_scale.into()));
    let lowest = T::from(f32::NEG_INFINITY);
    pool_bins(call, &call.outputs[0], T::ZERO, |image, spans, out| {
        let [rows, columns] = windows(spans);
        if !rows.is_empty() && !columns.is_empty() {
            out.fill(lowest);
        }
        for y in rows {
            for pixel in columns.clone().map(|x| image.pixel(y, x)) {
                out.iter_mut().zip(pixel).for_each(|(max, &value)| *max = max.at_least(value));
            }
        }
    })?;
    let Some(positions) = call.outputs.get(1) else { return Ok(()) };
    let [_, channels, height, width] = shape_of(&call.inputs[0]);
    pool_bins(call, positions, -1i64, |image, spans, out| {
        let [rows, columns] = windows(spans);
        for (channel, position) in out.iter_mut().enumerate() {
            let (plane, mut max) = (image.index * channels + channel, lowest);
            for (y, x) in rows.clone().flat_map(|y| columns.clone().map(move |x| (y, x))) {
                if image.pixel(y, x)[channel] > max {
                    max = image.pixel(y, x)[channel];
                    *position = ((plane * height + y) * width + x) as i64;
                }
            }
        }
    })
}

/// The mean of evenly spaced, linearly interpolated samples. Those outside the image count as zero.
fn interpolated_taps<T: Real>(p: &AlignParams, span: Span<T>) -> Taps<T> {
    let shift = if p.aligned { T::HALF } else { T::ZERO };
    let [from, to] = [span.from, span.to].map(|at| at * p.spatial_scale.into() - shift);
    let length = if p.aligned { to - from } else { (to - from).at_least(T::ONE) };
    let size = length / T::from_count(span.count);
    let start = from + T::from_count(span.index) * size;
    let (samples, visited) = if p.sample_ratio > 0 {
        (T::from_i64(p.sample_ratio.into()), 0..p.sample_ratio as usize)
    } else {
        // The region may be huge, so skip to the image. Samples are over half a pixel apart.
        let samples = size.ceil();
        let first = ((T::from(-2.0) - start) / (size / samples)).to_f64() as usize;
        let end = first.saturating_add(2 * span.extent + 10).min(samples.to_f64() as usize);
        (samples, first..end)
    };
    let mut taps = Taps::new();
    let Some(last) = span.extent.checked_sub(1) else { return taps };
    let positions = visited.map(|i| start + (T::from_f64(i as f64) + T::HALF) * size / samples);
    for position in positions.filter(|&at| at >= T::from(-1.0) && at <= T::from_count(span.extent))
    {
        let position = position.at_least(T::ZERO).at_most(T::from_count(last));
        let low = (position.to_i64() as usize).min(last);
        let share = position - T::from_count(low);
        for (pixel, weight) in [(low, T::ONE - share), (last.min(low + 1), share)] {
            // Neighbouring samples share pixels, which are then read only once.
            match taps.iter_mut().rev().take(2).find(|(known, _)| *known == pixel) {
                Some((_, total)) => *total = *total + weight / samples,
                None => taps.push((pixel, weight / samples)),
            }
        }
    }
    taps
}

fn align<T: Real>(p: &AlignParams, call: &Call) -> Result<()> {
    check_image_indices(call)?;
    pool_bins(call, &call.outputs[0], T::ZERO, |image, [down, across], out| {
        let (first, step) = match p.position_sensitive {
            true => (down.index * across.count + across.index, down.count * across.count),
            false => (0, 1),
        };
        image.accumulate(out, [down, across].map(|span| interpolated_taps(p, span)), first, step);
    })
}

impl SensitiveParams {
    fn groups(&self) -> i32 {
        if self.group_size == 0 { self.pooled_size } else { self.group_size }
    }
}

/// The mean of the pixels that a bin touches, after the region has been rounded to those of the image.
fn averaging_taps<T: Real>(span: Span<T>, scale: T) -> Taps<T> {
    let (from, to) = (span.from.round() * scale, (span.to.round() + T::ONE) * scale);
    let size = (to - from).at_least(T::from_f64(0.1)) / T::from_count(span.count);
    let [start, end] = [span.index, span.index + 1].map(|i| T::from_count(i) * size + from);
    let window = inside(start.floor(), end.ceil(), span.extent);
    let weight = T::ONE / T::from_count(window.len());
    window.map(|pixel| (pixel, weight)).collect()
}

fn sensitive_pool<T: Real>(p: &SensitiveParams, call: &Call) -> Result<()> {
    check_image_indices(call)?;
    let groups = p.groups() as usize;
    pool_bins(call, &call.outputs[0], T::ZERO, |image, spans, out| {
        let [row, column] = spans.map(|span| span.index * groups / span.count);
        let taps = spans.map(|span| averaging_taps(span, p.spatial_scale.into()));
        image.accumulate(out, taps, row * groups + column, groups * groups);
    })
}

/// The number of regions and the number of channels.
fn regions_and_channels(inputs: &mut [PartialShape]) -> Result<(i64, i64)> {
    let [_, channels, _, _] = extents(&inputs[0], "data")?;
    inputs[1].merge(&[UNKNOWN, 5]).map_err(|error| error.within("rois"))?;
    let [regions, _] = extents(&inputs[1], "rois")?;
    Ok((regions, channels))
}

fn pooling_shapes(
    p: &PoolingParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let [height, width] = pair(&p.pooled_size, 1, "pooled_size")?;
    ensure!(p.spatial_scale >= 0.0, "spatial_scale must not be negative");
    let (regions, channels) = regions_and_channels(inputs)?;
    outputs.iter_mut().try_for_each(|out| out.merge(&[regions, channels, height, width]))
}

fn align_shapes(
    p: &AlignParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let [height, width] = pair(&p.pooled_size, 1, "pooled_size")?;
    ensure!(p.spatial_scale >= 0.0, "spatial_scale must not be negative");
    ensure!(p.sample_ratio <= MAX_SAMPLE_RATIO, "sample_ratio must not exceed {MAX_SAMPLE_RATIO}");
    let (regions, mut channels) = regions_and_channels(inputs)?;
    if p.position_sensitive && channels != UNKNOWN {
        let bins = product(&[height, width]);
        ensure!(channels % bins == 0, "{channels} channels cannot be shared among {bins} bins");
        channels /= bins;
    }
    outputs[0].merge(&[regions, channels, height, width])
}

fn sensitive_shapes(
    p: &SensitiveParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let [depth, side, groups] = [p.output_dim, p.pooled_size, p.groups()].map(i64::from);
    ensure!(depth.min(side).min(groups) >= 1, "output_dim and both sizes must be at least 1");
    ensure!(p.spatial_scale >= 0.0, "spatial_scale must not be negative");
    let (regions, channels) = regions_and_channels(inputs)?;
    let needed = product(&[depth, groups, groups]);
    ensure!(
        channels == UNKNOWN || channels >= needed,
        "data needs {needed} channels, not {channels}"
    );
    outputs[0].merge(&[regions, depth, side, side])
}

fn region_op<P: Params>(name: &'static str, about: &'static str) -> Op<P> {
    Op::new(name, about)
        .inputs(&["data", "rois"])
        .output_order(OutputOrder::LikeInputs)
        .types(infer::same_float_type)
        .cost(|_, outputs| outputs[0].len().saturating_mul(8))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        region_op("ROIPooling", "The maximum of each bin of each region.")
            .aliases(&["_npx_roi_pooling"])
            .outputs(&["output", "maxidx"], |_| 1)
            .shapes(pooling_shapes)
            .types(|p, inputs, outputs| {
                infer::same_float_type(p, inputs, &mut outputs[..1])?;
                infer::set_type(&mut outputs[1], DType::I64)
            })
            .compute(|p, call| for_real!(call.inputs[0].dtype(), max_pool(p, call))),
        region_op(
            "_contrib_ROIAlign",
            "The mean of interpolated samples in each bin of each region.",
        )
        .shapes(align_shapes)
        .compute(|p, call| for_real!(call.inputs[0].dtype(), align(p, call))),
        region_op(
            "_contrib_PSROIPooling",
            "The mean of each bin of each region, over channels that depend on the bin's position.",
        )
        .advertise("data", Some("Symbol"))
        .advertise("rois", Some("Symbol"))
        .shapes(sensitive_shapes)
        .compute(|p, call| for_real!(call.inputs[0].dtype(), sensitive_pool(p, call))),
    ]
}
