//! Resizing to any size by bilinear interpolation.

use super::real::{Real, for_real};
use super::{extents, shape_of};
use crate::base::math::LONG_SUM;
use crate::base::room::{self, CollectLarge};
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;

choices! {
    enum Mode {
        Like = "like", OddScale = "odd_scale", Size = "size", ToEvenDown = "to_even_down",
        ToEvenUp = "to_even_up", ToOddDown = "to_odd_down", ToOddUp = "to_odd_up",
    }
}

params! {
    struct ResizeParams {
        /// The height of the result, in mode size.
        height: i32 = "1",
        /// The width of the result, in mode size.
        width: i32 = "1",
        /// The factor of the height, in modes size and odd_scale. It overrides height.
        scale_height: Option<f32> = "None",
        /// The factor of the width, in modes size and odd_scale. It overrides width.
        scale_width: Option<f32> = "None",
        /// How the size is chosen: from the parameters (size), from a second input (like), by
        /// scaling an odd extent n to (n - 1) * scale + 1 (odd_scale), or as the nearest even or
        /// odd extent in one direction.
        mode: Mode = "size",
        /// Map the centres of the corner pixels onto each other, not their outer corners.
        align_corners: bool = "1",
    }
}

/// One extent of the result. `fixed` is the one that a parameter or the second input asks for.
fn resized(mode: Mode, extent: i64, fixed: i64, scale: Option<f32>) -> Result<i64> {
    let odd = extent % 2;
    let scaled = |extent: i64, scale: f32| (extent as f32 * scale) as i64;
    let result = match (mode, scale) {
        (Mode::Like, _) | (Mode::Size, None) => return Ok(fixed),
        (Mode::OddScale, None) => bail!("mode odd_scale needs scale_height and scale_width"),
        _ if extent == UNKNOWN => return Ok(UNKNOWN),
        (Mode::Size, Some(scale)) => scaled(extent, scale),
        (Mode::OddScale, Some(scale)) => scaled(extent - odd, scale).saturating_add(odd),
        (Mode::ToEvenDown, _) => extent - odd,
        (Mode::ToEvenUp, _) => extent.saturating_add(odd),
        (Mode::ToOddDown, _) => extent - (1 - odd),
        (Mode::ToOddUp, _) => extent + (1 - odd),
    };
    ensure!(result >= 1, "an extent of {extent} would be resized to {result}");
    Ok(result)
}

fn shapes(
    p: &ResizeParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    ensure!(p.height.min(p.width) >= 1, "height and width must be at least 1");
    let [batch, channels, height, width] = extents(&inputs[0], "data")?;
    ensure!(height != 0 && width != 0, "images of shape {} have no pixels", inputs[0]);
    let [_, _, fixed_height, fixed_width] = match inputs.get(1) {
        Some(like) => extents(like, "like")?,
        None => [batch, channels, p.height.into(), p.width.into()],
    };
    // As in the original, scale_width counts only beside scale_height.
    let scale_width = p.scale_height.and(p.scale_width);
    let height = resized(p.mode, height, fixed_height, p.scale_height)?;
    let width = resized(p.mode, width, fixed_width, scale_width)?;
    outputs[0].merge(&[batch, channels, height, width])
}

/// The two source positions that a position of the result lies between, and their weights.
struct Taps<T> {
    at: [usize; 2],
    weights: [T; 2],
}

impl<T: Real> Taps<T> {
    /// Positions are float32 for every dtype, as in the original.
    fn new(index: usize, from: usize, to: usize, align_corners: bool) -> Self {
        let position = match align_corners {
            _ if to == 1 => 0.0,
            true => (from - 1) as f32 / (to - 1) as f32 * index as f32,
            false => (f64::from(from as f32 / to as f32) * (index as f64 + 0.5) - 0.5) as f32,
        };
        let low = (position as usize).min(from - 1);
        let share = T::from(position.max(0.0) - low as f32);
        Self { at: [low, (low + 1).min(from - 1)], weights: [T::ONE - share, share] }
    }

    #[inline(always)]
    fn blend(&self, low: T, high: T) -> T {
        self.weights[0] * low + self.weights[1] * high
    }
}

/// Views images as `[planes, height, width, depth]`, so that one kernel serves both memory orders.
/// A pixel holds all the channels if `channels_last`; otherwise each channel is a plane.
fn as_planes(images: &Tensor, channels_last: bool) -> Result<Tensor> {
    let [batch, channels, height, width] = shape_of(images);
    match channels_last {
        true => Ok(images.move_axis(1, 3)),
        false => images.reshape(&[batch * channels, height, width, 1]),
    }
}

fn interpolate<T: Real>(out: &Tensor, data: &Tensor, align_corners: bool) -> Result<()> {
    const ROWS_TOGETHER: usize = 16;
    let ([_, height, width, depth], [_, out_height, out_width, _]) =
        (shape_of(data), shape_of(out));
    let taps = |x| Taps::<T>::new(x, width, out_width, align_corners);
    let columns = (0..out_width).map(taps).collect_large();
    let values = data.read::<T>()?;
    let (values, row_len) = (&*values, width * depth);
    let out_len = out_width * depth;
    let stretch = |out: &mut [T], row: usize| {
        let row = &values[row * row_len..][..row_len];
        if depth == 1 {
            let pixels = out.iter_mut().zip(&columns);
            return pixels.for_each(|(out, column)| {
                *out = column.blend(row[column.at[0]], row[column.at[1]])
            });
        }
        for (pixel, column) in out.chunks_exact_mut(depth).zip(&columns) {
            let [left, right] = column.at.map(|x| &row[x * depth..][..depth]);
            for (out, (&left, &right)) in pixel.iter_mut().zip(left.iter().zip(right)) {
                *out = column.blend(left, right);
            }
        }
    };
    out.write::<T>(|out| {
        parallel_chunks(out, ROWS_TOGETHER * out_len, ROWS_TOGETHER * out_len * 2, |part, out| {
            // The two rows of the data that were stretched last, with their numbers.
            let mut lines = [(); 2].map(|()| (usize::MAX, room::filled(T::ZERO, out_len)));
            for (index, out) in (part * ROWS_TOGETHER..).zip(out.chunks_exact_mut(out_len)) {
                let rows = Taps::<T>::new(index % out_height, height, out_height, align_corners);
                let wanted = rows.at.map(|y| index / out_height * height + y);
                if lines[0].0 != wanted[0] {
                    lines.swap(0, 1);
                }
                for ((number, line), row) in lines.iter_mut().zip(wanted) {
                    if std::mem::replace(number, row) != row {
                        stretch(line, row);
                    }
                }
                for (out, (&top, &bottom)) in out.iter_mut().zip(lines[0].1.iter().zip(&lines[1].1))
                {
                    *out = rows.blend(top, bottom);
                }
            }
        });
        Ok(())
    })
}

/// The transpose of `interpolate`. Each row of `out` collects its own terms, in a fixed order.
fn collect<T: Real>(out: &Tensor, head: &Tensor, align_corners: bool) -> Result<()> {
    let ([_, height, width, depth], [_, head_height, head_width, _]) =
        (shape_of(out), shape_of(head));
    let taps = |from, to| (0..to).map(move |index| Taps::<T>::new(index, from, to, align_corners));
    let (rows, columns) =
        (taps(height, head_height).collect_large(), taps(width, head_width).collect_large());
    let (heads, row_len) = (&*head.read::<T>()?, head_width * depth);
    let add = |sums: &mut [T], weight: T, values: &[T]| {
        sums.iter_mut().zip(values).for_each(|(sum, &value)| *sum = *sum + weight * value);
    };
    out.write::<T>(|out| {
        parallel_chunks(
            out,
            width * depth,
            row_len * (2 * head_height / height + 4),
            |index, out| {
                let (first_row, y, mut blended) =
                    (index / height * head_height, index % height, room::filled(T::ZERO, row_len));
                let reaching = rows.partition_point(|row| row.at[1] < y)
                    ..rows.partition_point(|row| row.at[0] <= y);
                for row in reaching {
                    for side in (0..2).filter(|&side| rows[row].at[side] == y) {
                        add(
                            &mut blended,
                            rows[row].weights[side],
                            &heads[(first_row + row) * row_len..],
                        );
                    }
                }
                out.fill(T::ZERO);
                for (column, pixel) in columns.iter().zip(blended.chunks_exact(depth)) {
                    (0..2).for_each(|side| {
                        add(&mut out[column.at[side] * depth..], column.weights[side], pixel)
                    });
                }
            },
        );
        Ok(())
    })
}

/// Interpolates the first input, or if `is_transposed` collects it.
fn resize(call: &Call, align_corners: bool, is_transposed: bool) -> Result<()> {
    let (data, out) = (&call.inputs[0], &call.outputs[0]);
    if data.shape() == out.shape() {
        return out.assign(data);
    }
    if let Some(outcome) = out.resize(data, align_corners, is_transposed) {
        return outcome;
    }
    let channels_last = !out.is_plain();
    let (data, out) = (as_planes(data, channels_last)?, as_planes(out, channels_last)?);
    let is_long = data.len() / out.len().max(1) > LONG_SUM;
    match is_transposed {
        true if is_long => collect::<f64>(&out, &data, align_corners),
        true => for_real!(data.dtype(), collect(&out, &data, align_corners)),
        false => for_real!(data.dtype(), interpolate(&out, &data, align_corners)),
    }
}

fn gradient(p: &ResizeParams, b: &Backward) -> Result<()> {
    if !b.head(0).shape().contains(&0) {
        let align_corners = p.align_corners;
        let kernel = Kernel::new("_backward_BilinearResize2D", move |call| {
            resize(call, align_corners, true)
        });
        b.set(
            0,
            b.run(
                kernel.output_order(OutputOrder::LikeInputs),
                &[b.head(0)],
                b.input(0).signature(),
            ),
        );
    }
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<ResizeParams>::new(
            "_contrib_BilinearResize2D",
            "Resizes images by bilinear interpolation.",
        )
        .inputs(&["data", "like"])
        .input_count(|p| 1 + usize::from(p.mode == Mode::Like))
        .output_order(OutputOrder::LikeInputs)
        .shapes(shapes)
        .types(infer::same_float_type)
        .gradient(gradient)
        .compute(|p, call| resize(call, p.align_corners, false)),
    ]
}
