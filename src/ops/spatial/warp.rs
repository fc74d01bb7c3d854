//! Sampling images at a grid of points. A grid has shape `N 2 H W` and holds x, then y, with -1 and
//! 1 at the centres of the outermost pixels.

use super::real::{Real, for_real};
use super::sampling::{Channels, Image, Neighbours, Stencil, add_up_images};
use super::{extents, pair, shape_of};
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;

params! {
    struct SamplerParams {
        /// Has no effect.
        cudnn_off: Option<bool> = "None",
    }
}

choices! {
    enum Transform { Affine = "affine", Warp = "warp" }
}

params! {
    struct GridParams {
        /// Whether the data holds 2 x 3 matrices (affine) or offsets in pixels (warp).
        transform_type: Transform,
        /// The height and width of the grid, for affine.
        target_shape: Tuple = "[0,0]",
    }
}

choices! {
    enum OnlyAffine { Affine = "affine" }
}

choices! {
    enum OnlyBilinear { Bilinear = "bilinear" }
}

params! {
    struct TransformerParams {
        /// The height and width of the result.
        target_shape: Tuple = "[0,0]",
        /// The kind of transform that loc holds.
        transform_type: OnlyAffine,
        /// How values between pixels are found.
        sampler_type: OnlyBilinear,
        /// Has no effect.
        cudnn_off: Option<bool> = "None",
    }
}

fn sampler_shapes(
    _: &SamplerParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let [batch, channels, _, _] = extents(&inputs[0], "data")?;
    inputs[1].merge(&[batch, 2, UNKNOWN, UNKNOWN])?;
    let [batch, _, height, width] = extents(&inputs[1], "grid")?;
    outputs[0].merge(&[batch, channels, height, width])?;
    outputs[1].merge(&[batch, height, width, 2])
}

fn grid_shapes(
    p: &GridParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    if p.transform_type == Transform::Warp {
        inputs[0].merge(&[UNKNOWN, 2, UNKNOWN, UNKNOWN])?;
        infer::unify(inputs, &mut outputs[..1])?;
        return outputs[1].merge(&extents::<4>(&inputs[0], "data")?[1..]);
    }
    let [height, width] = pair(&p.target_shape, 1, "target_shape")?;
    inputs[0].merge(&[UNKNOWN, 6])?;
    let [batch, _] = extents(&inputs[0], "data")?;
    outputs[0].merge(&[batch, 2, height, width])?;
    outputs[1].merge(&[3, product(&[height, width])])
}

fn transformer_shapes(
    p: &TransformerParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let [height, width] = pair(&p.target_shape, 1, "target_shape")?;
    let [batch, channels, _, _] = extents(&inputs[0], "data")?;
    inputs[1].merge(&[batch, 6])?;
    let points = product(&[height, width]);
    outputs[0].merge(&[batch, channels, height, width])?;
    outputs[1].merge(&[3, points])?;
    outputs[2].merge(&[batch, 2, points])
}

/// The points of a grid, over images of some shape.
struct Points<'a, T> {
    coordinates: &'a [T],
    per_image: usize,
    /// The height and width of the images.
    size: [usize; 2],
}

impl<'a, T: Real> Points<'a, T> {
    fn new(coordinates: &'a [T], grid: &Tensor, images: &Tensor) -> Self {
        let ([_, _, rows, columns], [_, _, height, width]) = (shape_of(grid), shape_of(images));
        Self { coordinates, per_image: rows * columns, size: [height, width] }
    }

    /// The number of pixels that one unit of a coordinate spans, down or across.
    fn scale(&self, axis: usize) -> T {
        (T::from_count(self.size[axis]) - T::ONE) * T::HALF
    }

    /// The rows and the columns around a point.
    #[inline(always)]
    fn neighbours(&self, image: usize, point: usize) -> [Neighbours<T>; 2] {
        let along = |axis: usize| {
            let coordinate = self.coordinates[(image * 2 + 1 - axis) * self.per_image + point];
            Neighbours::among_zeros((coordinate + T::ONE) * self.scale(axis), self.size[axis])
        };
        [along(0), along(1)]
    }
}

/// Calls `visit(image, points, number, stencil, out)` for each point of the grid, with its
/// channels of `out`.
fn for_each_point<T: Real>(
    out: &Tensor,
    [data, grid]: [&Tensor; 2],
    visit: impl Fn(&Image<T>, &Points<T>, usize, Stencil<T>, &mut [T]) + Sync,
) -> Result<()> {
    let (shape, [_, depth, rows, columns]) = (shape_of(data), shape_of(out));
    let (pixels, coordinates) = (&*data.move_axis(1, 3).read::<T>()?, &*grid.read::<T>()?);
    let points = Points::new(coordinates, grid, data);
    out.move_axis(1, 3).write::<T>(|out| {
        parallel_chunks(out, columns * depth, columns * (shape[1] * 4 + 20), |row, out| {
            let (image, first) = (Image::new(pixels, shape, row / rows), row % rows * columns);
            for (column, out) in out.chunks_exact_mut(depth).enumerate() {
                let [down, across] = points.neighbours(row / rows, first + column);
                visit(&image, &points, row * columns + column, [&down, &across], out);
            }
        });
        Ok(())
    })
}

fn sample<T: Real>(out: &Tensor, data: &Tensor, grid: &Tensor) -> Result<()> {
    for_each_point(out, [data, grid], |image, _, _, stencil, out| {
        out.fill(T::ZERO);
        image.accumulate(out, stencil, Channels::ALL);
    })
}

fn data_gradient<T: Real>(out: &Tensor, head: &Tensor, grid: &Tensor) -> Result<()> {
    let (heads, coordinates) = (&*head.move_axis(1, 3).read::<T>()?, &*grid.read::<T>()?);
    let points = Points::new(coordinates, grid, out);
    add_up_images::<T>(out, heads.len().saturating_mul(8), |sums| {
        let heads = heads.chunks_exact(head.shape()[1]).skip(sums.image * points.per_image);
        for (point, head) in (0..points.per_image).zip(heads) {
            let [down, across] = points.neighbours(sums.image, point);
            sums.spread(head, [&down, &across], Channels::ALL);
        }
    })
}

fn grid_gradient<T: Real>(out: &Tensor, head: &Tensor, data: &Tensor, grid: &Tensor) -> Result<()> {
    let (heads, depth) = (&*head.move_axis(1, 3).read::<T>()?, head.shape()[1]);
    for_each_point(out, [data, grid], |image, points, number, stencil, out| {
        let [_, down, across] =
            image.slopes(&heads[number * depth..][..depth], stencil, Channels::ALL);
        out.copy_from_slice(&[across * points.scale(1), down * points.scale(0)]);
    })
}

/// Sets the gradient of the data, which is the first input, and returns that of the grid.
fn sampler_gradient<'a>(b: &'a Backward, grid: Term<'a>) -> Term<'a> {
    let (head, data) = (b.head(0), b.input(0));
    let of_data =
        Kernel::new("_backward_BilinearSampler_data", |Call { inputs, outputs, .. }| {
            for_real!(inputs[0].dtype(), data_gradient(&outputs[0], &inputs[0], &inputs[1]))
        });
    b.set(0, b.run(of_data.output_order(OutputOrder::LikeInputs), &[head, grid], data.signature()));
    let of_grid =
        Kernel::new("_backward_BilinearSampler_grid", |Call { inputs, outputs, .. }| {
            for_real!(
                inputs[0].dtype(),
                grid_gradient(&outputs[0], &inputs[0], &inputs[1], &inputs[2])
            )
        });
    b.run(of_grid, &[head, data, grid], grid.signature())
}

/// That of the matrices, from that of their grid. The untransformed points are the second output.
fn affine_gradient(head: Term) -> Term {
    let (batch, points) = (head.shape()[0], head.backward().output(1));
    head.reshape(&[batch * 2, points.shape()[1]]).matmul(points.transposed()).reshape(&[batch, 6])
}

fn generator_gradient(p: &GridParams, b: &Backward) -> Result<()> {
    let (head, shape) = (b.head(0), b.head(0).shape());
    let in_pixels = |plane| head.slice(1, plane, 1, 1) * (2.0 / (shape[3 - plane] as f64 - 1.0));
    match p.transform_type {
        Transform::Affine => b.set(0, affine_gradient(head)),
        Transform::Warp => b.set(0, b.op("Concat", &[in_pixels(0), in_pixels(1)], &[])?),
    }
    Ok(())
}

/// The grid coordinate of a pixel. A lone pixel lies in the middle.
fn normalised(index: usize, extent: usize) -> f64 {
    if extent == 1 { 0.0 } else { 2.0 * index as f64 / (extent - 1) as f64 - 1.0 }
}

/// Fills a tensor that consists of planes of this height and width with `value(plane, y, x)`.
fn tabulate(
    out: &Tensor,
    [height, width]: [usize; 2],
    value: impl Fn(usize, usize, usize) -> f64 + Sync,
) -> Result<()> {
    with_compute_type!(out.dtype(), T => out.write::<T>(|out| {
        parallel_chunks(out, width, width * 4, |row, out| {
            let (plane, y) = (row / height, row % height);
            out.iter_mut().enumerate().for_each(|(x, out)| *out = T::from_f64(value(plane, y, x)));
        });
        Ok(())
    }))
}

/// `untransformed` receives the points before the transform, as rows of x, y and 1.
fn affine_grid(grid: &Tensor, untransformed: Option<&Tensor>, matrices: &Tensor) -> Result<()> {
    let [_, _, height, width] = shape_of(grid);
    let point = |y, x| [normalised(x, width), normalised(y, height), 1.0];
    if let Some(points) = untransformed {
        tabulate(points, [height, width], |axis, y, x| point(y, x)[axis])?;
    }
    let matrices = matrices.read::<f64>()?;
    let (rows, _) = matrices.as_chunks::<3>();
    tabulate(grid, [height, width], |plane, y, x| {
        rows[plane].iter().zip(point(y, x)).map(|(factor, coordinate)| factor * coordinate).sum()
    })
}

/// `unmoved` receives the column and the row of each pixel.
fn flow_grid(grid: &Tensor, unmoved: Option<&Tensor>, flow: &Tensor) -> Result<()> {
    let [_, _, height, width] = shape_of(grid);
    if let Some(pixels) = unmoved {
        tabulate(pixels, [height, width], |axis, y, x| [x, y][axis] as f64)?;
    }
    let flow = flow.read::<f64>()?;
    let flow = &*flow;
    tabulate(grid, [height, width], |plane, y, x| {
        let (index, extent) = [(x, width), (y, height)][plane % 2];
        let moved = index as f64 + flow[(plane * height + y) * width + x];
        2.0 * moved / (extent - 1) as f64 - 1.0
    })
}

fn transformer(_: &TransformerParams, call: &Call) -> Result<()> {
    let (data, out) = (&call.inputs[0], &call.outputs[0]);
    let [batch, _, height, width] = shape_of(out);
    let grid = data.scratch(&[batch, 2, height, width], data.dtype().compute_type())?;
    affine_grid(&grid, call.outputs.get(1), &call.inputs[1])?;
    if let Some(wanted) = call.outputs.get(2) {
        wanted.assign(&grid.reshape(wanted.shape())?)?;
    }
    for_real!(data.dtype(), sample(out, data, &grid))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<SamplerParams>::new(
            "BilinearSampler",
            "Interpolates images at the points of a grid. Outside them lie zeros.",
        )
        .inputs(&["data", "grid"])
        .outputs(&["output", "tmp"], |_| 1)
        .output_order(OutputOrder::LikeInputs)
        .shapes(sampler_shapes)
        .types(infer::same_float_type)
        .gradient(|_, b| {
            b.set(1, sampler_gradient(b, b.input(1)));
            Ok(())
        })
        .compute(|_, call| {
            let (data, grid) = (&call.inputs[0], &call.inputs[1]);
            if let Some(points) = call.outputs.get(1) {
                points.assign(&grid.move_axis(1, 3))?;
            }
            for_real!(data.dtype(), sample(&call.outputs[0], data, grid))
        }),
        Op::<GridParams>::new("GridGenerator", "Makes a grid for BilinearSampler.")
            .outputs(&["output", "grid_dst"], |_| 1)
            .shapes(grid_shapes)
            .types(infer::same_float_type)
            .gradient(generator_gradient)
            .compute(|p, call| {
                let make = match p.transform_type {
                    Transform::Affine => affine_grid,
                    Transform::Warp => flow_grid,
                };
                make(&call.outputs[0], call.outputs.get(1), &call.inputs[0])
            }),
        Op::<TransformerParams>::new(
            "SpatialTransformer",
            "Resamples each image under its own affine transform.",
        )
        .inputs(&["data", "loc"])
        .outputs(&["output", "grid_dst", "grid_src"], |_| 1)
        .output_order(OutputOrder::LikeInputs)
        .shapes(transformer_shapes)
        .types(infer::same_float_type)
        .gradient(|_, b| {
            let mut shape = b.head(0).shape();
            shape[1] = 2;
            b.set(1, affine_gradient(sampler_gradient(b, b.output(2).reshape(&shape))));
            Ok(())
        })
        .compute(transformer),
    ]
}
