//! Convolutions in all three directions on cuDNN.

use super::trust::{self, Use};
use crate::base::{Context, Layout, Result, Shape};
use crate::cuda::{Convolution, Device, Direction};
use crate::tensor::{Tensor, Weights, Window};

/// Computes one of the image, the weights and the result of a convolution from the two others.
/// Returns false if that is left to our own kernels.
pub fn convolve_by_library(
    direction: Direction,
    arrays: [&Tensor; 3],
    window: &Window,
) -> Result<bool> {
    let out = arrays[direction.roles()[2]];
    let Some(case) = out.is_on_gpu().then(|| describe(direction, arrays, window)).flatten() else {
        return Ok(false);
    };
    let (context, its_use) = (out.context(), Use::Convolution(direction, case.channels_last));
    if !trust::is_trusted((context, case.dtype, its_use), || check(&case, context)) {
        return Ok(false);
    }
    run(
        &case,
        arrays.map(|array| if array.rank() == 3 { array.insert_axis(2) } else { array.clone() }),
    )
}

fn describe(direction: Direction, arrays: [&Tensor; 3], window: &Window) -> Option<Convolution> {
    let ([image, weights, result], dtype) = (arrays, arrays[0].dtype);
    let suits = |array: &&Tensor| array.dtype == dtype && (1..1 << 31).contains(&array.len());
    // cuDNN pads both ends alike.
    let is_even = |axis: usize| {
        let reach = (weights.shape()[2 + axis] - 1) * window.dilation[axis] + 1;
        let room = (image.shape()[2 + axis] + 2 * window.padding[axis]).checked_sub(reach);
        room.map(|room| room / window.stride[axis] + 1) == Some(result.shape()[2 + axis])
    };
    if !dtype.is_float() || !arrays.iter().all(suits) || !(0..image.rank() - 2).all(is_even) {
        return None;
    }
    // A one-dimensional convolution is a two-dimensional one of a single row.
    let widened = |list: &[usize], at: usize, entry: usize| {
        let mut list = Shape::from(list);
        list.insert_many(at, (image.rank() == 3).then_some(entry));
        list
    };
    let has_channels_last = |image: &Tensor| !image.is_plain() && image.layout.strides[1] == 1;
    Some(Convolution {
        direction,
        dtype,
        shapes: arrays.map(|array| widened(array.shape(), 2, 1)),
        channels_last: has_channels_last(image) || has_channels_last(result),
        padding: widened(&window.padding, 0, 0),
        stride: widened(&window.stride, 0, 1),
        dilation: widened(&window.dilation, 0, 1),
        groups: window.groups,
    })
}

fn run(case: &Convolution, arrays: [Tensor; 3]) -> Result<bool> {
    let written = case.direction.roles()[2];
    let out = &arrays[written];
    // An array that cuDNN cannot take as it lies is replaced by one that it can.
    let prepare = |role: usize| -> Result<Tensor> {
        let (array, shape) = (&arrays[role], &case.shapes[role]);
        let layout =
            if case.channels_last { Layout::channels_last(shape) } else { Layout::plain(shape) };
        let is_here = array.is_on_gpu() && array.context() == out.context();
        if is_here
            && array.layout.has_arrangement_of(&layout)
            && array.first_address().is_multiple_of(16)
        {
            return Ok(array.clone());
        }
        let copy = out.scratch(shape, case.dtype)?.with_layout(layout);
        if role == written { Ok(copy) } else { copy.assign(array).map(|()| copy) }
    };
    let prepared = [prepare(0)?, prepare(1)?, prepare(2)?];
    let is_done =
        out.device()?.convolve_by_dnn(case, prepared.each_ref().map(Tensor::first_address))?;
    if is_done { out.assign(&prepared[written]).map(|()| true) } else { Ok(false) }
}

/// A small convolution of the same direction, dtype and memory order.
fn check(like: &Convolution, context: Context) -> Result<bool> {
    if !Device::get(context.id)?.has_dnn()? {
        return Ok(false);
    }
    let (direction, dtype, [first, _, written]) =
        (like.direction, like.dtype, like.direction.roles());
    let shapes = [[2, 8, 7, 6], [16, 8, 3, 2], [2, 16, 4, 4]];
    let [stride, dilation, padding] = [[2, 1], [1, 2], [1, 0]].map(|list| Shape::from(&list[..]));
    let window = Window { stride, dilation, padding, groups: 1, weights: Weights::Changing };
    let sample = |role: usize| trust::sample(&shapes[role], dtype, role == first);
    let own @ [image, weights, result] = &[sample(0)?, sample(1)?, sample(2)?];
    let last = if like.channels_last { 3 } else { 1 };
    let place = |role: usize| trust::placed(&own[role].move_axis(1, last), dtype, context);
    let stored = [place(0)?, place(1)?, place(2)?];
    let arrays = stored.each_ref().map(|array| array.move_axis(last, 1));
    let case = describe(direction, arrays.each_ref(), &window).expect("the shapes fit");
    if !run(&case, arrays)? {
        return Ok(false);
    }
    match direction {
        Direction::Result => result.convolve(image, weights, &window, &[]),
        Direction::Image => image.deconvolve(result, weights, &window, &[]),
        Direction::Weights => weights.convolution_weight_gradient(image, result, &window),
    }?;
    trust::confirm(&stored[written], &own[written].move_axis(1, last))
}
