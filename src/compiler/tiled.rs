//! Runs a program on one part of its inputs at a time, so that the values between its instructions
//! stay in one core's cache. Each sum keeps its order, so the cuts never change a result.

use super::ir::{Instruction, Kind, Program, joined_label};
use super::run::{Run, RunOptions};
use crate::base::error::catch_panic;
use crate::base::{DType, Result};
use crate::engine::{thread_count, try_parallel_for};
use crate::profiler::Span;
use crate::tensor::{PostOp, PostOps, Tensor, Window};
use smallvec::SmallVec;
use std::ops::Range;

/// A band has at least so many rows of the last map.
const MIN_ROWS: usize = 3;

#[derive(Clone)]
pub struct Tiled {
    pub tiling: Tiling,
    pub body: Program,
}

#[derive(Clone)]
pub enum Tiling {
    /// A few samples at a time. The body's values have the shapes of a whole slice.
    Slices {
        /// It never depends on the thread count, and so neither do results.
        samples: usize,
        /// For each input, whether it is cut along axis 0, as every output is.
        is_cut: Vec<bool>,
    },
    /// At least so many bands of rows of each sample. The body is a chain of convolutions.
    Bands(usize),
}

impl Tiled {
    pub fn run(&self, inputs: &[Tensor], outputs: &[Tensor], options: RunOptions) -> Result<()> {
        match &self.tiling {
            Tiling::Slices { samples, is_cut } => {
                let batch = outputs[0].shape()[0];
                let slice = |index: usize| {
                    let count = (batch - index * samples).min(*samples);
                    let cut = |all: &Tensor| all.narrow(0, index * samples, count);
                    let input = |(all, &is_cut): (&Tensor, &bool)| {
                        if is_cut { cut(all) } else { all.clone() }
                    };
                    let (inputs, outputs) =
                        (inputs.iter().zip(is_cut).map(input), outputs.iter().map(cut));
                    let outputs: Vec<_> = outputs.collect();
                    let mut run = Run::new(&self.body, inputs, outputs.iter().map(Some), options)?;
                    run.samples = Some(count);
                    run.finish().map(drop)
                };
                // Threads with slices of their own share nothing and never wait, if the slices go round.
                let count = batch.div_ceil(*samples);
                if count.is_multiple_of(thread_count()) || count >= 8 * thread_count() {
                    try_parallel_for(count, &slice)
                } else {
                    (0..count).try_for_each(slice)
                }
            }
            Tiling::Bands(needed) => {
                let (out, last) =
                    (&outputs[0], &self.body.instructions[self.body.instructions.len() - 1]);
                let count = needed.next_multiple_of(thread_count()).min(out.shape()[2] / MIN_ROWS);
                if count < 2 || count * out.shape()[0] < thread_count() {
                    let mut run = Run::new(
                        &self.body,
                        inputs.iter().cloned(),
                        [Some(out)].into_iter(),
                        options,
                    )?;
                    run.samples = Some(out.shape()[0]);
                    return run.finish().map(drop);
                }
                let _span =
                    options.profiled.then(|| Span::operator(joined_label(&self.body.instructions)));
                catch_panic(|| self.in_bands(inputs, out, count))
                    .map_err(|error| last.origin.blame(error))
            }
        }
    }

    fn in_bands(&self, inputs: &[Tensor], out: &Tensor, count: usize) -> Result<()> {
        let input =
            |value: usize| &inputs[self.body.inputs.binary_search(&value).expect("it is an input")];
        let layer = |convolution: &Instruction| {
            let Kind::Conv(spec) = &convolution.kind else { unreachable!("only these are banded") };
            let shape = self.body.shape(convolution.outputs[0]);
            let post =
                convolution.post.iter().map(|op| op.with_operands(|value| input(*value).clone()));
            Layer {
                window: spec.window.clone(),
                weights: input(convolution.inputs[1]).clone(),
                post: post.collect(),
                shape: [out.shape()[0], shape[1], shape[2], shape[3]],
            }
        };
        let layers: Vec<_> = self.body.instructions.iter().map(layer).collect();
        let x = input(self.body.instructions[0].inputs[0]);
        try_parallel_for(out.shape()[0] * count, &|item| {
            let (sample, band, height) = (item / count, item % count, out.shape()[2]);
            let cut = |all: &Tensor, rows: &Range<usize>| {
                all.narrow(0, sample, 1).narrow(2, rows.start, rows.len())
            };
            // From the last layer to the first: the rows that each gives, and its padding.
            let mut rows = band * height / count..(band + 1) * height / count;
            let mut parts = SmallVec::<[_; 4]>::new();
            for (index, layer) in layers.iter().enumerate().rev() {
                let input = index.checked_sub(1).map_or(x.shape(), |before| &layers[before].shape);
                let (needed, padding) = layer.reach(&rows, input[2]);
                parts.push((std::mem::replace(&mut rows, needed), padding));
            }
            let mut map = cut(x, &rows);
            for layer in &layers {
                let (rows, padding) = parts.pop().expect("each layer has a part");
                let result = if parts.is_empty() {
                    cut(out, &rows)
                } else {
                    let channels_last = [1, rows.len(), layer.shape[3], layer.shape[1]];
                    out.scratch(&channels_last, DType::F32)?.move_axis(3, 1)
                };
                let mut window = layer.window.clone();
                window.padding[0] = padding;
                let post =
                    PostOp::rearrange(&layer.post, &layer.shape, |all| Ok(cut(&all, &rows)))?;
                result.convolve(&map, &layer.weights, &window, &post)?;
                map = result;
            }
            Ok(())
        })
    }
}

/// One convolution of a chain that runs in bands.
struct Layer {
    window: Window,
    weights: Tensor,
    post: PostOps,
    /// That of its whole result.
    shape: [usize; 4],
}

impl Layer {
    /// The rows of an input of this height that some output rows read, and the zeros above them.
    fn reach(&self, rows: &Range<usize>, height: usize) -> (Range<usize>, usize) {
        let Window { stride, dilation, padding, .. } = &self.window;
        let (top, span) = (rows.start * stride[0], (self.weights.shape()[2] - 1) * dilation[0] + 1);
        let end = (rows.end - 1) * stride[0] + span - padding[0];
        (top.saturating_sub(padding[0])..end.min(height), padding[0].saturating_sub(top))
    }
}
