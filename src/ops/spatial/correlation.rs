//! Comparing the patches of one image with the nearby patches of another, as in FlowNet.

use super::real::{Real, for_real};
use super::sampling::{Image, add_up_images, sum_of_pairs};
use super::{extents, shape_of};
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;

params! {
    struct CorrelationParams {
        /// The side of a patch, which must be odd.
        kernel_size: u32 = "1",
        /// How far a patch of data2 may lie from that of data1, along each axis.
        max_displacement: u32 = "1",
        /// The distance between the patches of data1.
        stride1: u32 = "1",
        /// The distance between the patches of data2 that one is compared with.
        stride2: u32 = "1",
        /// The zeros on each side of the images.
        pad_size: u32 = "0",
        /// Take the mean product of two patches, not their mean absolute difference.
        is_multiply: bool = "1",
    }
}

impl CorrelationParams {
    /// The number of displacements along each axis.
    fn side(&self) -> usize {
        (self.max_displacement / self.stride2) as usize * 2 + 1
    }

    /// For each channel of a pixel of the result, the top left corners of its two patches.
    fn patches(&self, pixel: [usize; 2]) -> impl Iterator<Item = [[usize; 2]; 2]> {
        let first = pixel.map(|at| at * self.stride1 as usize + self.max_displacement as usize);
        let (side, step) = (self.side(), self.stride2 as usize);
        let nearby = move |at: usize| (0..side).map(move |i| at - side / 2 * step + i * step);
        nearby(first[0]).flat_map(move |y| nearby(first[1]).map(move |x| [first, [y, x]]))
    }
}

fn shapes(
    p: &CorrelationParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    ensure!(p.kernel_size % 2 == 1, "kernel_size must be odd, not {}", p.kernel_size);
    ensure!(p.stride1 > 0 && p.stride2 > 0, "stride1 and stride2 must be positive");
    infer::unify(inputs, &mut [])?;
    let [batch, channels, height, width] = extents(&inputs[0], "data1")?;
    let (mut padded, mut size) = ([height, width], [UNKNOWN; 2]);
    for (padded, size) in padded.iter_mut().zip(&mut size).filter(|(n, _)| **n != UNKNOWN) {
        *padded = padded.saturating_add(2 * i64::from(p.pad_size));
        let reach = 2 * i64::from(p.max_displacement) + i64::from(p.kernel_size);
        ensure!(reach <= *padded, "the patches cover {reach} pixels of a padded side of {padded}");
        *size = (*padded - reach) / i64::from(p.stride1) + 1;
    }
    outputs[0].merge(&[batch, product(&[p.side() as i64; 2]), size[0], size[1]])?;
    outputs[1..].iter_mut().try_for_each(|out| out.merge(&[batch, padded[0], padded[1], channels]))
}

/// An input with its border, as `N H W C`. It is a hidden output, if that is wanted.
fn padded(p: &CorrelationParams, call: &Call, input: usize) -> Result<Tensor> {
    let (data, border) = (&call.inputs[input], p.pad_size as usize);
    let [batch, channels, height, width] = shape_of(data);
    let padded = match call.outputs.get(1 + input) {
        Some(wanted) => wanted.clone(),
        None => {
            data.scratch(&[batch, height + 2 * border, width + 2 * border, channels], data.dtype())?
        }
    };
    padded.fill(0.0)?;
    padded.narrow(1, border, height).narrow(2, border, width).assign(&data.move_axis(1, 3))?;
    Ok(padded)
}

fn correlate<T: Real>(p: &CorrelationParams, call: &Call) -> Result<()> {
    let (first, second) = (padded(p, call, 0)?, padded(p, call, 1)?);
    let (shape, [_, count, rows, columns]) =
        (shape_of(&first.move_axis(3, 1)), shape_of(&call.outputs[0]));
    let (values, side) = ([&*first.read::<T>()?, &*second.read::<T>()?], p.kernel_size as usize);
    let patch_len = side * side * shape[1];
    call.outputs[0].move_axis(1, 3).write::<T>(|out| {
        parallel_chunks(out, count, count.saturating_mul(patch_len), |pixel, out| {
            let images = values.map(|batch| Image::new(batch, shape, pixel / (rows * columns)));
            let patches = p.patches([pixel / columns % rows, pixel % columns]);
            for (out, corners) in out.iter_mut().zip(patches) {
                let of_row = |dy| {
                    let [a, b] =
                        [0, 1].map(|i| images[i].pixels(corners[i][0] + dy, corners[i][1], side));
                    match p.is_multiply {
                        true => sum_of_pairs(a, b, |a, b| a * b),
                        false => sum_of_pairs(a, b, |a, b| (a - b).at_least(b - a)),
                    }
                };
                *out =
                    (0..side).fold(T::ZERO, |sum, dy| sum + of_row(dy)) / T::from_count(patch_len);
            }
        });
        Ok(())
    })
}

/// The gradient of padded input `own`, as `N C H W`, from the head and both padded inputs.
fn padded_gradient<T: Real>(p: &CorrelationParams, own: usize, call: &Call) -> Result<()> {
    let ([_, count, rows, columns], shape) =
        (shape_of(&call.inputs[0]), shape_of(&call.outputs[0]));
    let heads = &*call.inputs[0].move_axis(1, 3).read::<T>()?;
    let values = [&*call.inputs[1].read::<T>()?, &*call.inputs[2].read::<T>()?];
    let side = p.kernel_size as usize;
    let patch_len = side * side * shape[1];
    add_up_images::<T>(&call.outputs[0], heads.len().saturating_mul(patch_len), |sums| {
        let (images, channels) =
            (values.map(|batch| Image::new(batch, shape, sums.image)), sums.channels.clone());
        let heads = heads.chunks_exact(count).skip(sums.image * rows * columns);
        for (pixel, heads) in (0..rows * columns).zip(heads) {
            for (&head, corners) in heads.iter().zip(p.patches([pixel / columns, pixel % columns]))
            {
                let head = head / T::from_count(patch_len);
                let if_ahead = if own == 0 { head } else { T::ZERO - head };
                for (dy, dx) in (0..side).flat_map(|dy| (0..side).map(move |dx| (dy, dx))) {
                    let at = corners.map(|[y, x]| [y + dy, x + dx]);
                    let pixels =
                        [0, 1].map(|i| &images[i].pixels(at[i][0], at[i][1], 1)[channels.clone()]);
                    let sums = sums.pixel(at[own][0], at[own][1]).iter_mut();
                    if p.is_multiply {
                        sums.zip(pixels[1 - own])
                            .for_each(|(sum, &other)| *sum = *sum + head * other);
                    } else {
                        for (sum, (a, b)) in sums.zip(pixels[0].iter().zip(pixels[1])) {
                            *sum = if a >= b { *sum + if_ahead } else { *sum - if_ahead };
                        }
                    }
                }
            }
        }
    })
}

fn gradient(p: &CorrelationParams, b: &Backward) -> Result<()> {
    let (shape, border) = (b.input(0).shape(), p.pad_size as usize);
    let padded = b.output(1).move_axis(3, 1).signature();
    for input in 0..2 {
        let p = p.clone();
        let kernel = Kernel::new("_backward_Correlation", move |call| {
            for_real!(call.inputs[0].dtype(), padded_gradient(&p, input, call))
        });
        let kernel = kernel.output_order(OutputOrder::ChannelsLast);
        let whole = b.run(kernel, &[b.head(0), b.output(1), b.output(2)], padded.clone());
        b.set(input, whole.slice(2, border, shape[2], 1).slice(3, border, shape[3], 1));
    }
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<CorrelationParams>::new(
            "Correlation",
            "Compares each patch of data1 with those of data2 around it, one in each channel.",
        )
        .inputs(&["data1", "data2"])
        .outputs(&["output", "tmp1", "tmp2"], |_| 1)
        .shapes(shapes)
        .types(infer::same_float_type)
        .cost(|inputs, outputs| outputs[0].len().saturating_mul(inputs[0].shape()[1]))
        .gradient(gradient)
        .compute(|p, call| for_real!(call.inputs[0].dtype(), correlate(p, call))),
    ]
}
