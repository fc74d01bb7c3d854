//! Runs neighbouring convolutions a band of rows at a time, so that the maps between them stay in
//! one core's cache. That pays where they do little arithmetic on large maps, as when a pointwise
//! convolution feeds a depthwise one. Each sum keeps its order, so the cuts never change a result.

use super::plan::Step;
use crate::base::{DType, Result, Shape, Signature};
use crate::engine::{thread_count, try_parallel_for};
use crate::tensor::{Epilogue, Tensor, Weights, Window};
use smallvec::SmallVec;
use std::ops::Range;

/// A map of one sample that is larger than this overflows the second-level caches.
const LARGE_BYTES: usize = 1 << 20;
/// A band of the largest map.
const BAND_BYTES: usize = 320 << 10;
/// Neighbouring bands both compute the rows at their border, so those must be cheap.
const MAX_DEPTH: usize = 48;
/// Every band reads the weights again.
const MAX_WEIGHTS: usize = 1 << 14;
const MIN_ROWS: usize = 3;

/// Gives nothing for a step that cannot be cut, which includes whatever might use Winograd's method.
fn window_of(step: &Step, values: &[Signature]) -> Option<Window> {
    let (window, weights) = (step.op.window()?, &values[step.inputs[1]]);
    let &[_, channels, height, width] = &weights.shape[..] else { return None };
    let has_elements = |&value: &usize| !values[value].shape.contains(&0);
    let suits = weights.dtype == DType::F32
        && step.inputs.iter().all(has_elements)
        && weights.shape.iter().product::<usize>() <= MAX_WEIGHTS
        && (channels < 16 || height * width == 1)
        && window.padding[0] <= (height - 1) * window.dilation[0];
    suits.then_some(Window { weights: Weights::Lasting, ..window })
}

/// Gives the first step of each group the windows of all its steps. The steps must have their last
/// uses marked, and be those of a plan that does not train.
pub fn mark(steps: &mut [Step], values: &[Signature]) {
    let len_of_one = |value: usize| values[value].shape[1..].iter().product::<usize>();
    let feeds = |step: &Step, next: &Step| {
        let map = step.outputs[0];
        len_of_one(map) * size_of::<f32>() > LARGE_BYTES
            && len_of_one(step.inputs[1]) <= MAX_DEPTH
            && next.inputs[0] == map
            && next.last_uses.contains(&map)
            && next.reads().filter(|&value| value == map).count() == 1
    };
    let mut first = 0;
    while first < steps.len() {
        let mut windows = Vec::new();
        for (at, step) in steps.iter().enumerate().skip(first) {
            match window_of(step, values) {
                Some(window) if at == first || feeds(&steps[at - 1], step) => windows.push(window),
                _ => break,
            }
        }
        let len = windows.len();
        if len > 1 {
            steps[first].banded = windows;
        }
        first += len.max(1);
    }
}

/// One convolution of a group.
pub struct Layer<'a> {
    pub window: &'a Window,
    pub weights: &'a Tensor,
    pub epilogue: Epilogue<'a>,
    pub shape: &'a [usize],
}

impl Layer<'_> {
    /// The rows of an input of this height that some output rows read, and the zeros above them.
    fn reach(&self, rows: &Range<usize>, height: usize) -> (Range<usize>, usize) {
        let Window { stride, dilation, padding, .. } = self.window;
        let (top, span) = (rows.start * stride[0], (self.weights.shape()[2] - 1) * dilation[0] + 1);
        let end = (rows.end - 1) * stride[0] + span - padding[0];
        (top.saturating_sub(padding[0])..end.min(height), padding[0].saturating_sub(top))
    }
}

/// The bands of one sample, or nothing if they would be too thin. `samples` share the threads.
pub fn count(layers: &[Layer], samples: usize) -> Option<usize> {
    let bytes = |layer: &Layer| layer.shape[1..].iter().product::<usize>() * size_of::<f32>();
    let needed = layers.iter().map(bytes).max()?.div_ceil(BAND_BYTES);
    let most = layers.last()?.shape[2] / MIN_ROWS;
    let count = needed.next_multiple_of(thread_count()).min(most);
    (count > 1 && count * samples >= thread_count()).then_some(count)
}

pub fn run(out: &Tensor, x: &Tensor, layers: &[Layer], count: usize) -> Result<()> {
    try_parallel_for(out.shape()[0] * count, &|item| {
        let (sample, band, height) = (item / count, item % count, out.shape()[2]);
        let cut = |all: &Tensor, rows: &Range<usize>| {
            all.narrow(0, sample, 1).narrow(2, rows.start, rows.len())
        };
        // From the last layer to the first: the rows that each gives, and its padding.
        let mut rows = band * height / count..(band + 1) * height / count;
        let mut parts = SmallVec::<[_; 4]>::new();
        for (index, layer) in layers.iter().enumerate().rev() {
            let input = index.checked_sub(1).map_or(x.shape(), |before| layers[before].shape);
            let (needed, padding) = layer.reach(&rows, input[2]);
            parts.push((std::mem::replace(&mut rows, needed), padding));
        }
        let mut map = cut(x, &rows);
        for layer in layers {
            let (rows, padding) = parts.pop().expect("each layer has a part");
            let result = if parts.is_empty() {
                cut(out, &rows)
            } else {
                let channels_last = [1, rows.len(), layer.shape[3], layer.shape[1]];
                out.scratch(&channels_last, DType::F32)?.move_axis(3, 1)
            };
            let padding = Shape::from_slice(&[padding, layer.window.padding[1]]);
            let residual = layer.epilogue.residual.map(|all| cut(all, &rows));
            let epilogue = Epilogue { residual: residual.as_ref(), ..layer.epilogue };
            let window = Window { padding, ..layer.window.clone() };
            result.convolve(&map, layer.weights, &window, epilogue)?;
            map = result;
        }
        Ok(())
    })
}
