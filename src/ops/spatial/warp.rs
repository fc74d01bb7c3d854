//! Sampling images at a grid of points. A grid has shape `N 2 H W` and holds x, then y, with -1 and
//! 1 at the centres of the outermost pixels.

use super::real::{Real, for_real};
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

/// The two pixels around a grid coordinate with their weights, where they are inside the image.
#[inline(always)]
fn neighbours<T: Real>(coordinate: T, extent: usize) -> [Option<(usize, T)>; 2] {
    let position = (coordinate + T::ONE) * (T::from_count(extent) - T::ONE) * T::HALF;
    if !(position > T::from(-1.0) && position < T::from_count(extent)) {
        return [None, None];
    }
    let low = if position < T::ZERO { -1 } else { position.to_i64() };
    let share = position - T::from_i64(low);
    let inside = |at: i64, weight| ((at as usize) < extent).then_some((at as usize, weight));
    [inside(low, T::ONE - share), inside(low + 1, share)]
}

fn sample<T: Real>(out: &Tensor, data: &Tensor, grid: &Tensor) -> Result<()> {
    let ([_, channels, height, width], [_, _, rows, columns]) = (shape_of(data), shape_of(grid));
    // With the channels innermost, the neighbours of a point are found once for all of them.
    let (pixels, points) = (data.move_axis(1, 3).read::<T>()?, grid.read::<T>()?);
    let (pixels, points) = (&*pixels, &*points);
    out.move_axis(1, 3).write::<T>(|out| {
        parallel_chunks(out, columns * channels, columns * (channels * 4 + 20), |index, out| {
            let (image, row) = (index / rows, index % rows);
            let [xs, ys] =
                [0, 1].map(|axis| &points[((image * 2 + axis) * rows + row) * columns..]);
            out.fill(T::ZERO);
            for (out, (&x, &y)) in out.chunks_exact_mut(channels).zip(xs.iter().zip(ys)) {
                let across = neighbours(x, width);
                for &(y, y_weight) in neighbours(y, height).iter().flatten() {
                    for &(x, x_weight) in across.iter().flatten() {
                        let pixel = &pixels[((image * height + y) * width + x) * channels..];
                        let weight = y_weight * x_weight;
                        out.iter_mut().zip(pixel).for_each(|(sum, &v)| *sum = *sum + weight * v);
                    }
                }
            }
        });
        Ok(())
    })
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
        .compute(transformer),
    ]
}
