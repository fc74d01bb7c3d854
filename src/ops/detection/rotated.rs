//! Pooling over rotated regions: rows of an image's index, the x and y of the centre, the width,
//! the height, and an angle in degrees.

use super::bins::{
    Bin, MAX_SAMPLE_RATIO, check_image_indices, pool_bins, region_op, regions_and_channels,
};
use crate::ops::prelude::*;
use crate::ops::spatial::pair;
use crate::ops::spatial::real::{Real, for_real};
use crate::ops::spatial::sampling::{Channels, Image, Neighbours};

params! {
    struct RotatedParams {
        /// The height and width of the result.
        pooled_size: Tuple,
        /// The size of the feature map as a share of the image's.
        spatial_scale: f32,
        /// The number of samples along each side of a bin. Unless positive, about one per pixel.
        sampling_ratio: i32 = "-1",
    }
}

fn shapes(
    p: &RotatedParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let [height, width] = pair(&p.pooled_size, 1, "pooled_size")?;
    ensure!(p.spatial_scale >= 0.0, "spatial_scale must not be negative");
    ensure!(
        p.sampling_ratio <= MAX_SAMPLE_RATIO,
        "sampling_ratio must not exceed {MAX_SAMPLE_RATIO}"
    );
    let (regions, channels) = regions_and_channels(inputs, 6)?;
    outputs[0].merge(&[regions, channels, height, width])
}

/// The mean of the samples of a bin. Those outside the image count as zero.
fn pool_bin<T: Real>(p: &RotatedParams, image: &Image<T>, bin: Bin<T>, out: &mut [T]) {
    let [x, y, width, height] =
        std::array::from_fn(|i| bin.numbers[i].to_f64() * f64::from(p.spatial_scale));
    let (sin, cos) = bin.numbers[4].to_f64().to_radians().sin_cos();
    let extents = bin.spans.map(|span| span.extent);
    // The region may be huge, so only what lies near the image's corner, along the region's own
    // axes, is visited.
    let (corner, radius) = ([-x * sin - y * cos, y * sin - x * cos], extents[0] + extents[1] + 2);
    let [(down, rows), (across, columns)] = [(0, height), (1, width)].map(|(axis, length)| {
        let (span, length) = (bin.spans[axis], length.max(1.0));
        let size = length / span.count as f64;
        let start = span.index as f64 * size - length / 2.0;
        let (samples, visited) = if p.sampling_ratio > 0 {
            (p.sampling_ratio.into(), 0..p.sampling_ratio as usize)
        } else {
            // These samples are over half a pixel apart.
            let first = ((corner[axis] - radius as f64 - start) / size * size.ceil()) as usize;
            (size.ceil(), first..first.saturating_add(4 * radius + 2).min(size.ceil() as usize))
        };
        (visited.map(move |i| start + (i as f64 + 0.5) * size / samples), samples)
    });
    let share = T::from_f64(1.0 / (rows * columns));
    for (v, u) in down.flat_map(|v| across.clone().map(move |u| (v, u))) {
        let point = [y + v * cos - u * sin, x + u * cos + v * sin];
        if (0..2).all(|axis| (-1.0..=extents[axis] as f64).contains(&point[axis])) {
            let [rows, columns] =
                [0, 1].map(|axis| Neighbours::clamped(T::from_f64(point[axis]), extents[axis]));
            image.accumulate(out, [&rows.times(share), &columns], Channels::ALL);
        }
    }
}

fn align<T: Real>(p: &RotatedParams, call: &Call) -> Result<()> {
    check_image_indices(call)?;
    pool_bins(call, &call.outputs[0], T::ZERO, |image, bin, out| pool_bin(p, image, bin, out))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        region_op(
            "_contrib_RROIAlign",
            "The mean of interpolated samples in each bin of each rotated region.",
        )
        .shapes(shapes)
        .compute(|p, call| for_real!(call.inputs[0].dtype(), align(p, call))),
    ]
}
