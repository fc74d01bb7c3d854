//! Regions of interest. A region is a row of an image's index and four corners, and is cut into a
//! grid of bins, each of which gives one pixel of the result.

use crate::base::params::Params;
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;
use crate::ops::spatial::real::Real;
use crate::ops::spatial::sampling::{Image, Sums, Tap, add_up_images};
use crate::ops::spatial::{extents, shape_of};
use smallvec::SmallVec;

/// Far beyond any use. It keeps a corrupt parameter from making a call last for hours.
pub const MAX_SAMPLE_RATIO: i32 = 1 << 12;

/// The pixels that a bin takes along one axis.
pub type Taps<T> = SmallVec<[Tap<T>; 8]>;

/// One axis of a bin: it is number `index` of `count` between two coordinates of a region, in an
/// image of `extent` pixels.
#[derive(Clone, Copy)]
pub struct Span<T> {
    pub from: T,
    pub to: T,
    pub index: usize,
    pub count: usize,
    pub extent: usize,
}

pub struct Bin<'a, T> {
    pub image: usize,
    pub region: usize,
    /// The region's row, after the index of the image.
    pub numbers: &'a [T],
    /// Down, then across.
    pub spans: [Span<T>; 2],
}

/// All the bins of a call.
pub struct Bins<'a, T> {
    regions: &'a [T],
    /// The shape of the data.
    images: [usize; 4],
    /// The shape of the result.
    pooled: [usize; 4],
}

impl<'a, T: Real> Bins<'a, T> {
    pub fn new(regions: &'a [T], images: &Tensor, pooled: &Tensor) -> Self {
        Self { regions, images: shape_of(images), pooled: shape_of(pooled) }
    }

    fn per_region(&self) -> usize {
        self.pooled[2] * self.pooled[3]
    }

    /// The bins of a region row by row, or none if it names no image.
    pub fn of(&self, region: usize) -> impl Iterator<Item = Bin<'a, T>> + '_ {
        (0..self.per_region()).map_while(move |bin| self.get(region, bin))
    }

    fn get(&self, region: usize, bin: usize) -> Option<Bin<'a, T>> {
        let ([batch, _, height, width], [count, _, rows, columns]) = (self.images, self.pooled);
        let row_len = self.regions.len() / count;
        let (image, numbers) = self.regions[region * row_len..][..row_len].split_first()?;
        let image = Some(image.to_f64()).filter(|&at| at > -1.0 && (at as usize) < batch)? as usize;
        let span = |axis: usize, index, count, extent| Span {
            from: numbers[axis],
            to: numbers[axis + 2],
            index,
            count,
            extent,
        };
        let spans = [span(1, bin / columns, rows, height), span(0, bin % columns, columns, width)];
        Some(Bin { image, region, numbers, spans })
    }
}

/// Calls `pool(image, bin, channels)` for each bin of each region that names an image. The inputs
/// are the data and the regions. Every channel starts as `blank`.
pub fn pool_bins<T: Real, Out: Element>(
    call: &Call,
    out: &Tensor,
    blank: Out,
    pool: impl Fn(&Image<T>, Bin<T>, &mut [Out]) + Sync,
) -> Result<()> {
    let (pixels, regions) = (&*call.inputs[0].move_axis(1, 3).read()?, &*call.inputs[1].read()?);
    let (bins, channels) = (Bins::new(regions, &call.inputs[0], out), out.shape()[1]);
    out.move_axis(1, 3).write::<Out>(|out| {
        parallel_chunks(out, channels, channels * 8 + 100, |number, out| {
            out.fill(blank);
            if let Some(bin) = bins.get(number / bins.per_region(), number % bins.per_region()) {
                pool(&Image::new(pixels, bins.images, bin.image), bin, out);
            }
        });
        Ok(())
    })
}

/// The gradient of the data: calls `spread(sums, bin, head)` for each bin, with sums of its image.
/// The inputs are the head and the regions.
pub fn spread_bins<T: Real>(
    call: &Call,
    spread: impl Fn(&mut Sums<T>, Bin<T>, &[T]) + Sync,
) -> Result<()> {
    let (head, out) = (&call.inputs[0], &call.outputs[0]);
    if head.len() == 0 {
        return out.fill(0.0);
    }
    let (heads, regions) = (&*head.move_axis(1, 3).read::<T>()?, &*call.inputs[1].read()?);
    let (bins, channels) = (Bins::new(regions, out, head), head.shape()[1]);
    add_up_images(out, heads.len().saturating_mul(8), |sums| {
        let image = sums.image;
        for (region, heads) in heads.chunks_exact(bins.per_region() * channels).enumerate() {
            let own = bins.of(region).take_while(|bin| bin.image == image);
            own.zip(heads.chunks_exact(channels)).for_each(|(bin, head)| spread(sums, bin, head));
        }
    })
}

/// An index that is negative or NaN marks padding, but one beyond the batch is a mistake.
pub fn check_image_indices(call: &Call) -> Result<()> {
    let batch = call.inputs[0].shape()[0];
    let indices = call.inputs[1].select(1, 0);
    if indices.all(|index| index.zip(Binary::GreaterEqual, batch as f64).map(Unary::LogicalNot))? {
        return Ok(());
    }
    for &index in indices.read::<f64>()?.iter() {
        ensure!(
            index < batch as f64 || index.is_nan(),
            "a region names image {index} of a batch of {batch}"
        );
    }
    Ok(())
}

/// The number of regions, which are rows of this length, and the number of channels.
pub fn regions_and_channels(inputs: &mut [PartialShape], row_len: i64) -> Result<(i64, i64)> {
    let [_, channels, _, _] = extents(&inputs[0], "data")?;
    inputs[1].merge(&[UNKNOWN, row_len]).map_err(|error| error.within("rois"))?;
    let [regions, _] = extents(&inputs[1], "rois")?;
    Ok((regions, channels))
}

pub fn region_op<P: Params>(name: &'static str, about: &'static str) -> Op<P> {
    Op::new(name, about)
        .inputs(&["data", "rois"])
        .output_order(OutputOrder::LikeInputs)
        .types(infer::same_float_type)
        .cost(|_, outputs| outputs[0].len().saturating_mul(8))
}
