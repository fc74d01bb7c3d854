//! Pooling over upright regions of interest.

use super::bins::{
    MAX_SAMPLE_RATIO, Span, Taps, check_image_indices, pool_bins, region_op, regions_and_channels,
    spread_bins,
};
use super::gradient_from_sources;
use crate::base::params::Params;
use crate::base::room;
use crate::ops::prelude::*;
use crate::ops::spatial::real::{Real, for_real};
use crate::ops::spatial::sampling::{Channels, Neighbours, Tap};
use crate::ops::spatial::{pair, shape_of};
use crate::tensor::Alignment;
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
    pool_bins(call, &call.outputs[0], T::ZERO, |image, bin, out| {
        let [rows, columns] = windows(bin.spans);
        if !rows.is_empty() && !columns.is_empty() {
            out.fill(lowest);
        }
        for y in rows {
            for pixel in columns.clone().map(|x| image.pixels(y, x, 1)) {
                out.iter_mut().zip(pixel).for_each(|(max, &value)| *max = max.at_least(value));
            }
        }
    })?;
    let Some(positions) = call.outputs.get(1) else { return Ok(()) };
    let [_, channels, height, width] = shape_of(&call.inputs[0]);
    pool_bins(call, positions, -1i64, |image, bin, out| {
        let [rows, columns] = windows(bin.spans);
        let mut maxima = room::filled(lowest, channels);
        for (y, x) in rows.flat_map(|y| columns.clone().map(move |x| (y, x))) {
            let pixel = maxima.iter_mut().zip(image.pixels(y, x, 1));
            for (place, (max, &value)) in out.iter_mut().zip(pixel) {
                *place = if value > *max { (y * width + x) as i64 } else { *place };
                *max = max.at_least(value);
            }
        }
        for (plane, place) in (bin.image * channels..).zip(out).filter(|(_, place)| **place >= 0) {
            *place += (plane * height * width) as i64;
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
    let positions = visited.map(|i| start + (T::from_f64(i as f64) + T::HALF) * size / samples);
    let mut taps = Taps::<T>::new();
    for position in positions.filter(|&at| at >= T::from(-1.0) && at <= T::from_count(span.extent))
    {
        for &tap in Neighbours::clamped(position, span.extent).times(T::ONE / samples).iter() {
            // Neighbouring samples share pixels, which are then read only once.
            match taps.iter_mut().rev().take(2).find(|known| known.at == tap.at) {
                Some(known) => known.weight = known.weight + tap.weight,
                None => taps.push(tap),
            }
        }
    }
    taps
}

/// The parameters of an operator whose bins are weighted sums of pixels.
trait Weighted: Params + Clone {
    fn taps<T: Real>(&self, span: Span<T>) -> Taps<T>;
    fn channels<T>(&self, spans: [Span<T>; 2]) -> Channels;

    /// The same as a primitive takes it, if there is one.
    fn alignment(&self) -> Option<Alignment> {
        None
    }
}

impl Weighted for AlignParams {
    fn alignment(&self) -> Option<Alignment> {
        let &Self { spatial_scale: scale, sample_ratio, aligned, position_sensitive, .. } = self;
        Some(Alignment {
            scale,
            sample_ratio,
            is_aligned: aligned,
            is_position_sensitive: position_sensitive,
        })
    }

    fn taps<T: Real>(&self, span: Span<T>) -> Taps<T> {
        interpolated_taps(self, span)
    }

    fn channels<T>(&self, [down, across]: [Span<T>; 2]) -> Channels {
        let (first, step) = (down.index * across.count + across.index, down.count * across.count);
        if self.position_sensitive { Channels { first, step } } else { Channels::ALL }
    }
}

impl Weighted for SensitiveParams {
    fn taps<T: Real>(&self, span: Span<T>) -> Taps<T> {
        averaging_taps(span, self.spatial_scale.into())
    }

    fn channels<T>(&self, spans: [Span<T>; 2]) -> Channels {
        sensitive_channels(spans, self.groups() as usize)
    }
}

fn weighted_pool<T: Real>(p: &impl Weighted, call: &Call) -> Result<()> {
    check_image_indices(call)?;
    let by_primitive = |form| call.outputs[0].align_regions(&call.inputs[0], &call.inputs[1], form);
    if let Some(outcome) = p.alignment().and_then(by_primitive) {
        return outcome;
    }
    pool_bins(call, &call.outputs[0], T::ZERO, |image, bin, out| {
        let (rows, columns) = (p.taps(bin.spans[0]), p.taps(bin.spans[1]));
        image.accumulate(out, [&rows, &columns], p.channels(bin.spans));
    })
}

fn weighted_spread<T: Real>(p: &impl Weighted, call: &Call) -> Result<()> {
    let by_primitive =
        |form| call.outputs[0].spread_over_regions(&call.inputs[0], &call.inputs[1], form);
    if let Some(outcome) = p.alignment().and_then(by_primitive) {
        return outcome;
    }
    spread_bins::<T>(call, |sums, bin, head| {
        let (rows, columns) = (p.taps(bin.spans[0]), p.taps(bin.spans[1]));
        sums.spread(head, [&rows, &columns], p.channels(bin.spans));
    })
}

fn weighing<P: Weighted>(op: Op<P>) -> OpDef {
    op.gradient(|p, b| {
        let p = p.clone();
        let kernel = Kernel::new("_backward_regions", move |call| {
            for_real!(call.inputs[0].dtype(), weighted_spread(&p, call))
        });
        let kernel = kernel.output_order(OutputOrder::ChannelsLast);
        b.set(0, b.run(kernel, &[b.head(0), b.input(1)], b.input(0).signature()));
        Ok(())
    })
    .compute(|p, call| for_real!(call.inputs[0].dtype(), weighted_pool(p, call)))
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
    let mut taps = Taps::new();
    window.for_each(|at| taps.push(Tap { at, weight, slope: T::ZERO }));
    taps
}

/// The channels of a bin, where the region has so many groups of them along each side.
pub fn sensitive_channels<T>(spans: [Span<T>; 2], groups: usize) -> Channels {
    let [row, column] = spans.map(|span| span.index * groups / span.count);
    Channels { first: row * groups + column, step: groups * groups }
}

fn pooling_shapes(
    p: &PoolingParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let [height, width] = pair(&p.pooled_size, 1, "pooled_size")?;
    ensure!(p.spatial_scale >= 0.0, "spatial_scale must not be negative");
    let (regions, channels) = regions_and_channels(inputs, 5)?;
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
    let (regions, mut channels) = regions_and_channels(inputs, 5)?;
    if p.position_sensitive && channels != UNKNOWN {
        let bins = product(&[height, width]);
        ensure!(channels % bins == 0, "{channels} channels cannot be shared among {bins} bins");
        channels /= bins;
    }
    outputs[0].merge(&[regions, channels, height, width])
}

/// The shape of the result, from its channels, its side and the groups along a side.
pub fn sensitive_shape(
    sizes: [i32; 3],
    scale: f32,
    inputs: &mut [PartialShape],
) -> Result<[i64; 4]> {
    let [depth, side, groups] = sizes.map(i64::from);
    ensure!(depth.min(side).min(groups) >= 1, "output_dim and both sizes must be at least 1");
    ensure!(scale >= 0.0, "spatial_scale must not be negative");
    let (regions, channels) = regions_and_channels(inputs, 5)?;
    let needed = product(&[depth, groups, groups]);
    ensure!(
        channels == UNKNOWN || channels >= needed,
        "data needs {needed} channels, not {channels}"
    );
    Ok([regions, depth, side, side])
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
            .gradient(|_, b| gradient_from_sources(b, b.head(0), b.output(1), 1))
            .compute(|p, call| for_real!(call.inputs[0].dtype(), max_pool(p, call))),
        weighing(region_op(
            "_contrib_ROIAlign",
            "The mean of interpolated samples in each bin of each region.",
        )
        .shapes(align_shapes)),
        weighing(region_op::<SensitiveParams>(
            "_contrib_PSROIPooling",
            "The mean of each bin of each region, over channels that depend on the bin's position.",
        )
        .advertise("data", Some("Symbol"))
        .advertise("rois", Some("Symbol"))
        .shapes(|p, inputs, outputs| {
            let sizes = [p.output_dim, p.pooled_size, p.groups()];
            outputs[0].merge(&sensitive_shape(sizes, p.spatial_scale, inputs)?)
        })),
    ]
}
