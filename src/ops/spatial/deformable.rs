//! Convolutions whose taps are moved by offsets, and perhaps scaled by a mask.
//!
//! The taps of each window are sampled side by side into a wider image, over which an ordinary
//! convolution then takes one step per window.

use super::columns::Sliding;
use super::real::{Real, for_real};
use super::sampling::{Channels, Image, Neighbours, add_up_images};
use super::{extents, shape_of};
use crate::base::Layout;
use crate::base::params::Params;
use crate::engine::parallel_chunks;
use crate::ops::convolution::{bias_gradient, operand_gradients};
use crate::ops::prelude::*;
use crate::tensor::{PostOp, Weights, Window};

choices! {
    enum DataLayout { Ncw = "NCW", Nchw = "NCHW", Ncdhw = "NCDHW" }
}

/// The two operators differ in the types of their counts, and in one parameter without effect.
macro_rules! deformable_params {
    ($name:ident, $count:ty, $($extra:tt)*) => {
        params! {
            struct $name {
                /// The height and width of a filter.
                kernel: Tuple,
                /// The step along each spatial axis. The default is 1.
                stride: Tuple = "[]",
                /// The spacing of a filter's taps before they are moved. The default is 1.
                dilate: Tuple = "[]",
                /// The zeros on both sides of each spatial axis. The default is 0.
                pad: Tuple = "[]",
                /// The number of output channels.
                num_filter: $count,
                /// The number of independent groups of channels.
                num_group: $count = "1",
                /// The number of groups of input channels that have offsets of their own.
                num_deformable_group: $count = "1",
                /// Has no effect.
                workspace: u64 = "1024",
                /// Take no bias.
                no_bias: bool = "0",
                $($extra)*
                /// The order of the axes, which must be NCHW.
                layout: Option<DataLayout> = "None",
            }
        }

        impl $name {
            fn geometry(&self, is_modulated: bool) -> Result<Geometry> {
                Geometry::new(
                    Sliding::new([&self.kernel, &self.stride, &self.dilate, &self.pad])?,
                    [self.num_filter, self.num_group, self.num_deformable_group].map(i64::from),
                    self.layout,
                    is_modulated,
                )
            }
        }
    };
}

deformable_params!(DeformableParams, i32,);
deformable_params!(ModulatedParams, u32,
    /// Has no effect.
    im2col_step: u32 = "64",
);

#[derive(Clone)]
struct Geometry {
    sliding: Sliding,
    filters: i64,
    groups: usize,
    offset_groups: usize,
    is_modulated: bool,
}

/// The offsets and the mask of a batch, with the channels innermost. Samples are numbered through
/// the images, rows, columns, taps and offset groups, which is their order in the wide image.
struct Moves<'a, T> {
    geometry: &'a Geometry,
    /// The shape of the data.
    shape: [usize; 4],
    /// The rows and columns of windows.
    windows: [usize; 2],
    offsets: &'a [T],
    mask: Option<&'a [T]>,
}

struct Sample<T> {
    image: usize,
    rows: Neighbours<T>,
    columns: Neighbours<T>,
    channels: Channels,
    scale: T,
}

impl<T: Real> Moves<'_, T> {
    /// The number of channels in a sample.
    fn depth(&self) -> usize {
        self.shape[1] / self.geometry.offset_groups
    }

    fn sample(&self, number: usize) -> Sample<T> {
        let Geometry { sliding, offset_groups: groups, is_modulated, .. } = self.geometry;
        let ([rows, columns], width) = (self.windows, sliding.kernel[1]);
        let taps = sliding.kernel[0] * width;
        let (window, tap, group) =
            (number / groups / taps, number / groups % taps, number % groups);
        let entry = (window * groups + group) * taps + tap;
        let along = |axis: usize, window, tap| {
            let position =
                T::from_i64(sliding.position(axis, window, tap)) + self.offsets[2 * entry + axis];
            let extent = self.shape[2 + axis];
            match position >= T::ZERO && position < T::from_count(extent) {
                _ if *is_modulated => Neighbours::among_zeros(position, extent),
                true => Neighbours::clamped(position, extent),
                false => Neighbours::default(),
            }
        };
        Sample {
            image: window / (rows * columns),
            rows: along(0, window / columns % rows, tap / width),
            columns: along(1, window % columns, tap % width),
            channels: Channels::starting_at(group * self.depth()),
            scale: self.mask.map_or(T::ONE, |mask| mask[entry]),
        }
    }
}

impl Geometry {
    fn new(
        sliding: Sliding,
        [filters, groups, offset_groups]: [i64; 3],
        layout: Option<DataLayout>,
        is_modulated: bool,
    ) -> Result<Self> {
        let is_planar =
            sliding.kernel.len() == 2 && matches!(layout, None | Some(DataLayout::Nchw));
        ensure!(is_planar, "only a kernel of 2 dimensions and the layout NCHW are supported");
        ensure!(
            groups > 0 && filters > 0 && filters % groups == 0,
            "num_filter {filters} must be a positive multiple of num_group {groups}"
        );
        ensure!(offset_groups > 0, "num_deformable_group must be positive, not {offset_groups}");
        let (groups, offset_groups) = (groups as usize, offset_groups as usize);
        Ok(Self { sliding, filters, groups, offset_groups, is_modulated })
    }

    /// The number of the input that holds the weights. Those before it decide the samples.
    fn weights_input(&self) -> usize {
        2 + usize::from(self.is_modulated)
    }

    fn shapes(&self, inputs: &mut [PartialShape], out: &mut PartialShape) -> Result<()> {
        let [batch, channels, height, width] = extents(&inputs[0], "data")?;
        let [groups, offset_groups] = [self.groups, self.offset_groups].map(|count| count as i64);
        let divides =
            channels == UNKNOWN || channels % groups == 0 && channels % offset_groups == 0;
        ensure!(
            divides,
            "{channels} channels do not divide into {groups} and {offset_groups} groups"
        );
        let (size, kernel) = (self.sliding.counts(&[height, width])?, &self.sliding.kernel);
        let per_window = |count| vec![batch, count, size[0], size[1]];
        let moves = |numbers| per_window(product(&[offset_groups, self.sliding.taps(), numbers]));
        let depth = if channels == UNKNOWN { UNKNOWN } else { channels / groups };
        let expected = [
            ("offset", moves(2)),
            ("mask", moves(1)),
            ("weight", vec![self.filters, depth, kernel[0] as i64, kernel[1] as i64]),
            ("bias", vec![self.filters]),
        ];
        let expected = expected.iter().filter(|(name, _)| self.is_modulated || *name != "mask");
        for (input, (name, dims)) in inputs[1..].iter_mut().zip(expected) {
            input.merge(dims).map_err(|error| error.within(name))?;
        }
        out.merge(&per_window(self.filters))
    }

    /// `sources` are the offsets and perhaps the mask, for data of `shape`.
    fn with_moves<T: Real>(
        &self,
        shape: [usize; 4],
        sources: &[Tensor],
        body: impl FnOnce(&Moves<T>) -> Result<()>,
    ) -> Result<()> {
        let read = |source: &Tensor| source.move_axis(1, 3).read::<T>();
        let (offsets, mask) = (read(&sources[0])?, sources.get(1).map(read).transpose()?);
        let [_, _, rows, columns] = shape_of(&sources[0]);
        let (windows, mask) = ([rows, columns], mask.as_deref());
        body(&Moves { geometry: self, shape, windows, offsets: &offsets, mask })
    }

    /// The shape of the wide image, and that of the weights for it.
    fn wide_shapes(&self, data: &[usize], out: &[usize]) -> [[usize; 4]; 2] {
        let taps = self.sliding.taps() as usize;
        [[data[0], data[1], out[2], out[3] * taps], [out[1], data[1] / self.groups, 1, taps]]
    }

    fn window(&self, weights: Weights) -> Window {
        let [stride, dilation, padding] =
            [[1, self.sliding.taps() as usize], [1, 1], [0, 0]].map(|pair| Shape::from(&pair[..]));
        Window { stride, dilation, padding, groups: self.groups, weights }
    }

    /// One image at a time, since the wide image is large.
    fn compute(&self, call: &Call) -> Result<()> {
        let ((sources, filters), out) =
            (call.inputs.split_at(self.weights_input()), &call.outputs[0]);
        let [mut wide_shape, weights_shape] = self.wide_shapes(sources[0].shape(), out.shape());
        wide_shape[0] = 1;
        let wide =
            out.scratch(&wide_shape, out.dtype())?.with_layout(Layout::channels_last(&wide_shape));
        let (weights, window) =
            (filters[0].reshape(&weights_shape)?, self.window(Weights::when(call.training)));
        (0..out.shape()[0]).try_for_each(|image| {
            let sources: Vec<_> = sources.iter().map(|source| source.narrow(0, image, 1)).collect();
            for_real!(out.dtype(), sample_taps(self, &wide, &sources))?;
            let bias = filters.get(1).cloned().map(PostOp::Bias);
            out.narrow(0, image, 1).convolve(&wide, &weights, &window, bias.as_slice())
        })
    }

    fn gradient(&self, b: &Backward) -> Result<()> {
        let (head, count) = (b.head(0), self.weights_input());
        let (sources, weights): (Vec<_>, _) =
            ((0..count).map(|i| b.input(i)).collect(), b.input(count));
        let [wide_shape, weights_shape] = self.wide_shapes(&sources[0].shape(), &head.shape());
        let kernel = |name, compute: fn(&Self, &Call) -> Result<()>| {
            let geometry = self.clone();
            Kernel::new(name, move |call| compute(&geometry, call))
                .output_order(OutputOrder::ChannelsLast)
        };
        let wide = kernel("_backward_Deformable_samples", |geometry, call| {
            for_real!(call.inputs[0].dtype(), sample_taps(geometry, &call.outputs[0], call.inputs))
        });
        let wide = b.run(wide, &sources, Signature::new(&wide_shape, head.dtype()));
        let window = self.window(Weights::Changing);
        let [of_wide, of_weights] =
            operand_gradients(head, [wide, weights.reshape(&weights_shape)], &window, false);
        b.set(count, of_weights.reshape(&weights.shape()));
        if b.wants(count + 1) {
            b.set(count + 1, bias_gradient(head));
        }
        let of_data = kernel("_backward_Deformable_data", |geometry, call| {
            for_real!(call.inputs[0].dtype(), data_gradient(geometry, call))
        });
        b.set(0, b.run(of_data, &[&[of_wide], &sources[1..]].concat(), sources[0].signature()));
        let of_moves = kernel("_backward_Deformable_offset", |geometry, call| {
            for_real!(call.inputs[0].dtype(), move_gradients(geometry, call))
        });
        let signatures = sources[1..].iter().map(|source| source.signature()).collect();
        let of_moves = b.run_many(of_moves, &[&[of_wide], &sources[..]].concat(), signatures);
        (1..).zip(of_moves).for_each(|(input, gradient)| b.set(input, gradient));
        Ok(())
    }
}

/// `sources` are the data, the offsets and perhaps the mask.
fn sample_taps<T: Real>(geometry: &Geometry, wide: &Tensor, sources: &[Tensor]) -> Result<()> {
    let pixels = &*sources[0].move_axis(1, 3).read::<T>()?;
    geometry.with_moves::<T>(shape_of(&sources[0]), &sources[1..], |moves| {
        wide.move_axis(1, 3).write::<T>(|wide| {
            parallel_chunks(wide, moves.depth(), moves.depth() * 4 + 50, |number, out| {
                let Sample { image, rows, columns, channels, scale } = moves.sample(number);
                out.fill(T::ZERO);
                Image::new(pixels, moves.shape, image).accumulate(
                    out,
                    [&rows.times(scale), &columns],
                    channels,
                );
            });
            Ok(())
        })
    })
}

/// From the gradient of the wide image, the offsets and perhaps the mask.
fn data_gradient<T: Real>(geometry: &Geometry, call: &Call) -> Result<()> {
    let (heads, out) = (&*call.inputs[0].move_axis(1, 3).read::<T>()?, &call.outputs[0]);
    geometry.with_moves::<T>(shape_of(out), &call.inputs[1..], |moves| {
        let per_image = heads.len() / moves.depth() / moves.shape[0];
        add_up_images::<T>(out, heads.len().saturating_mul(4), |sums| {
            let heads = heads.chunks_exact(moves.depth()).enumerate();
            for (number, head) in heads.skip(sums.image * per_image).take(per_image) {
                let Sample { rows, columns, channels, scale, .. } = moves.sample(number);
                sums.spread(head, [&rows.times(scale), &columns], channels);
            }
        })
    })
}

/// Those of the offsets and perhaps the mask, from that of the wide image and from its sources.
fn move_gradients<T: Real>(geometry: &Geometry, call: &Call) -> Result<()> {
    let (data, [batch, _, rows, columns]) = (&call.inputs[1], shape_of(&call.inputs[2]));
    let (heads, pixels) =
        (&*call.inputs[0].move_axis(1, 3).read::<T>()?, &*data.move_axis(1, 3).read::<T>()?);
    let (groups, taps) = (geometry.offset_groups, geometry.sliding.taps() as usize);
    let slopes = data.scratch(&[batch, rows, columns, taps, groups, 3], T::DTYPE)?;
    geometry.with_moves::<T>(shape_of(data), &call.inputs[2..], |moves| {
        let depth = moves.depth();
        slopes.write::<T>(|slopes| {
            parallel_chunks(slopes, 3, depth * 4 + 50, |number, out| {
                let Sample { image, rows, columns, channels, scale } = moves.sample(number);
                let (image, head) =
                    (Image::new(pixels, moves.shape, image), &heads[number * depth..][..depth]);
                let [value, down, across] = image.slopes(head, [&rows, &columns], channels);
                out.copy_from_slice(&[down * scale, across * scale, value]);
            });
            Ok(())
        })
    })?;
    let slopes = slopes.permute(&[0, 4, 3, 5, 1, 2]);
    let parts = [slopes.narrow(3, 0, 2), slopes.narrow(3, 2, 1)];
    call.outputs
        .iter()
        .zip(parts)
        .try_for_each(|(out, part)| out.reshape(part.shape())?.assign(&part))
}

fn deforming<P: Params>(op: Op<P>, geometry: fn(&P) -> Result<Geometry>) -> OpDef {
    op.shapes(move |p, inputs, outputs| geometry(p)?.shapes(inputs, &mut outputs[0]))
        .types(infer::same_float_type)
        .output_order(OutputOrder::ChannelsLast)
        .cost(|inputs, outputs| outputs[0].len().saturating_mul(inputs[0].shape()[1]))
        .gradient(move |p, b| geometry(p)?.gradient(b))
        .compute(move |p, call| geometry(p)?.compute(call))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        deforming(
            Op::<DeformableParams>::new(
                "_contrib_DeformableConvolution",
                "A convolution in which each tap of each window is moved by an offset in y and x.",
            )
            .inputs(&["data", "offset", "weight", "bias"])
            .input_count(|p| 4 - usize::from(p.no_bias)),
            |p| p.geometry(false),
        ),
        deforming(
            Op::<ModulatedParams>::new(
                "_contrib_ModulatedDeformableConvolution",
                "A deformable convolution in which each tap of each window is also scaled.",
            )
            .inputs(&["data", "offset", "mask", "weight", "bias"])
            .input_count(|p| 5 - usize::from(p.no_bias)),
            |p| p.geometry(true),
        ),
    ]
}
