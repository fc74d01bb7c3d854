//! Position-sensitive pooling over regions whose bins are moved by learnt offsets.

use super::bins::{
    Bin, Bins, MAX_SAMPLE_RATIO, Span, Taps, check_image_indices, pool_bins, region_op, spread_bins,
};
use super::regions::{sensitive_channels, sensitive_shape};
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::ops::spatial::real::{Real, for_real};
use crate::ops::spatial::sampling::{Channels, Image, Neighbours, Stencil};
use crate::ops::spatial::{extents, shape_of};
use std::ops::Range;

params! {
    struct DeformableParams {
        /// The size of the feature map as a share of the image's.
        spatial_scale: f32,
        /// The number of channels of the result.
        output_dim: i32,
        /// The number of groups of channels along each side.
        group_size: i32,
        /// The height and width of the result.
        pooled_size: i32,
        /// The height and width of the offsets. 0 means pooled_size.
        part_size: i32 = "0",
        /// The number of samples along each side of a bin.
        sample_per_part: i32 = "1",
        /// The share of a region's size by which an offset of 1 moves a bin.
        trans_std: f32 = "0",
        /// Take no offsets.
        no_trans: bool = "0",
    }
}

impl DeformableParams {
    fn parts(&self) -> i32 {
        if self.part_size == 0 { self.pooled_size } else { self.part_size }
    }
}

fn shapes(
    p: &DeformableParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let dims =
        sensitive_shape([p.output_dim, p.pooled_size, p.group_size], p.spatial_scale, inputs)?;
    ensure!(p.parts() > 0, "part_size cannot be negative, but is {}", p.part_size);
    let is_valid = (1..=MAX_SAMPLE_RATIO).contains(&p.sample_per_part);
    ensure!(is_valid, "sample_per_part must be from 1 to {MAX_SAMPLE_RATIO}");
    if let Some(offsets) = inputs.get_mut(2) {
        let parts = p.parts().into();
        offsets.merge(&[dims[0], UNKNOWN, parts, parts]).map_err(|error| error.within("trans"))?;
        let [_, planes, _, _] = extents(offsets, "trans")?;
        ensure!(
            planes == UNKNOWN || planes > 0 && planes % 2 == 0 && dims[1] % (planes / 2) == 0,
            "trans must hold an x and a y for each of some equal groups of the {} channels, but has {planes} channels",
            dims[1]
        );
    }
    outputs.iter_mut().try_for_each(|out| out.merge(&dims))
}

/// One axis of a bin that has been moved.
struct Moved<T> {
    /// The mean of the samples inside the image. Slopes are with respect to the offset.
    taps: Taps<T>,
    samples: usize,
}

fn moved<T: Real>(p: &DeformableParams, span: Span<T>, offset: T) -> Moved<T> {
    let [from, to] = [span.from.round(), span.to.round() + T::ONE]
        .map(|at| at * p.spatial_scale.into() - T::HALF);
    let length = (to - from).at_least(T::from_f64(0.1));
    let (size, reach) = (length / T::from_count(span.count), T::from(p.trans_std));
    let start = T::from_count(span.index) * size + from + offset * reach * length;
    let spacing = size / T::from_i64(p.sample_per_part.into());
    let positions = (0..p.sample_per_part as usize).map(|i| start + T::from_count(i) * spacing);
    let inside = T::from(-0.5)..=T::from_count(span.extent) - T::HALF;
    let (mut taps, mut samples) = (Taps::new(), 0);
    for position in positions.filter(|position| inside.contains(position)) {
        taps.extend_from_slice(&Neighbours::clamped(position, span.extent));
        samples += 1;
    }
    for tap in &mut taps {
        *tap = tap.times(T::ONE / T::from_count(samples));
        tap.slope = tap.slope * reach * length;
    }
    Moved { taps, samples }
}

/// What a bin gives to the channels of one class, which share their offsets.
struct Piece<T> {
    /// Down, then across.
    axes: [Moved<T>; 2],
    outputs: Range<usize>,
    sources: Channels,
    /// The places of the offsets down and across, among those of the region.
    offsets: [usize; 2],
}

impl<T> Piece<T> {
    fn stencil(&self) -> Stencil<'_, T> {
        [&self.axes[0].taps, &self.axes[1].taps]
    }
}

/// The offsets of a call, which are empty if it takes none.
struct Offsets<'a, T> {
    p: &'a DeformableParams,
    values: &'a [T],
    classes: usize,
}

impl<T: Real> Offsets<'_, T> {
    fn with(
        p: &DeformableParams,
        offsets: Option<&Tensor>,
        body: impl FnOnce(&Offsets<T>) -> Result<()>,
    ) -> Result<()> {
        let values = offsets.map(Tensor::read::<T>).transpose()?;
        let classes = offsets.map_or(1, |offsets| offsets.shape()[1] / 2);
        body(&Offsets { p, values: values.as_deref().unwrap_or_default(), classes })
    }

    fn per_region(&self) -> usize {
        self.classes * 2 * (self.p.parts() as usize).pow(2)
    }

    fn pieces(&self, bin: Bin<T>) -> impl Iterator<Item = Piece<T>> {
        let (parts, depth) = (self.p.parts() as usize, self.p.output_dim as usize / self.classes);
        let [row, column] = bin.spans.map(|span| span.index * parts / span.count);
        let Channels { first, step } = sensitive_channels(bin.spans, self.p.group_size as usize);
        let own = self.values.get(bin.region * self.per_region()..).unwrap_or_default();
        (0..self.classes).map(move |class| {
            let offsets = [1, 0].map(|plane| ((class * 2 + plane) * parts + row) * parts + column);
            let offset = |axis: usize| own.get(offsets[axis]).copied().unwrap_or(T::ZERO);
            Piece {
                axes: [0, 1].map(|axis| moved(self.p, bin.spans[axis], offset(axis))),
                outputs: class * depth..(class + 1) * depth,
                sources: Channels { first: first + class * depth * step, step },
                offsets,
            }
        })
    }
}

fn pool<T: Real>(p: &DeformableParams, call: &Call) -> Result<()> {
    check_image_indices(call)?;
    Offsets::<T>::with(p, call.inputs.get(2), |offsets| {
        pool_bins(call, &call.outputs[0], T::ZERO, |image, bin, out| {
            for piece in offsets.pieces(bin) {
                image.accumulate(&mut out[piece.outputs.clone()], piece.stencil(), piece.sources);
            }
        })?;
        let Some(counts) = call.outputs.get(1) else { return Ok(()) };
        pool_bins(call, counts, T::ZERO, |_, bin, out| {
            for Piece { axes: [down, across], outputs, .. } in offsets.pieces(bin) {
                out[outputs].fill(T::from_count(down.samples * across.samples));
            }
        })
    })
}

/// From the head, the regions and perhaps the offsets.
fn data_gradient<T: Real>(p: &DeformableParams, call: &Call) -> Result<()> {
    Offsets::<T>::with(p, call.inputs.get(2), |offsets| {
        spread_bins(call, |sums, bin, head| {
            for piece in offsets.pieces(bin) {
                sums.spread(&head[piece.outputs.clone()], piece.stencil(), piece.sources);
            }
        })
    })
}

/// From the head, the regions, the offsets and the data.
fn offset_gradient<T: Real>(p: &DeformableParams, call: &Call) -> Result<()> {
    let (head, data) = (&call.inputs[0], &call.inputs[3]);
    let (heads, pixels) =
        (&*head.move_axis(1, 3).read::<T>()?, &*data.move_axis(1, 3).read::<T>()?);
    let regions = &*call.inputs[1].read::<T>()?;
    let (bins, region_len) = (Bins::new(regions, data, head), head.len() / head.shape()[0]);
    Offsets::<T>::with(p, call.inputs.get(2), |offsets| {
        call.outputs[0].write::<T>(|out| {
            parallel_chunks(out, offsets.per_region(), region_len * 50, |region, out| {
                out.fill(T::ZERO);
                let heads = heads[region * region_len..].chunks_exact(p.output_dim as usize);
                for (bin, head) in bins.of(region).zip(heads) {
                    let image = Image::new(pixels, shape_of(data), bin.image);
                    for piece in offsets.pieces(bin) {
                        let slopes = image.slopes(
                            &head[piece.outputs.clone()],
                            piece.stencil(),
                            piece.sources,
                        );
                        for (place, &slope) in piece.offsets.into_iter().zip(&slopes[1..]) {
                            out[place] = out[place] + slope;
                        }
                    }
                }
            });
            Ok(())
        })
    })
}

fn gradient(p: &DeformableParams, b: &Backward) -> Result<()> {
    let mut operands = vec![b.head(0)];
    operands.extend((1..b.input_count()).map(|input| b.input(input)));
    let params = p.clone();
    let of_data = Kernel::new("_backward_DeformablePSROIPooling_data", move |call| {
        for_real!(call.inputs[0].dtype(), data_gradient(&params, call))
    });
    b.set(
        0,
        b.run(of_data.output_order(OutputOrder::ChannelsLast), &operands, b.input(0).signature()),
    );
    if b.wants(2) {
        let params = p.clone();
        let of_offsets = Kernel::new("_backward_DeformablePSROIPooling_trans", move |call| {
            for_real!(call.inputs[0].dtype(), offset_gradient(&params, call))
        });
        operands.push(b.input(0));
        b.set(2, b.run(of_offsets, &operands, b.input(2).signature()));
    }
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        region_op::<DeformableParams>(
            "_contrib_DeformablePSROIPooling",
            "Position-sensitive pooling of interpolated samples, in bins that trans moves.",
        )
        .inputs(&["data", "rois", "trans"])
        .input_count(|p| 3 - usize::from(p.no_trans))
        .advertise("data", Some("Symbol"))
        .advertise("rois", Some("Symbol"))
        .advertise("trans", Some("Symbol"))
        .outputs(&["output", "top_count"], |_| 1)
        .shapes(shapes)
        .gradient(gradient)
        .compute(|p, call| for_real!(call.inputs[0].dtype(), pool(p, call))),
    ]
}
