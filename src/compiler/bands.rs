//! Runs a chain of convolutions a few rows at a time.
//!
//! Each thread takes a *stripe* of an image, and goes down it in *bands*. A layer keeps the rows that
//! the next band needs again, so only those at the border of two stripes are computed twice.

use super::ir::{Instruction, Kind, Program};
use crate::base::{DType, Result};
use crate::engine::{threads_at_hand, try_parallel_for};
use crate::tensor::{PostOp, PostOps, Tensor, Window};
use smallvec::SmallVec;
use std::ops::Range;

/// A stripe has at least so many rows of the last map.
const MIN_ROWS: usize = 3;

#[derive(Clone, Copy)]
pub struct Bands {
    /// So many make up an image.
    pub count: usize,
    /// The share of the chain's work that each border between stripes adds.
    pub overlap: f32,
}

impl Bands {
    /// How many stripes each image of a result of this shape is cut into, if they keep all threads busy.
    pub fn stripes_for(self, shape: &[usize]) -> Option<usize> {
        /// More stripes let a fast thread help a slow one, which is worth so much more work.
        const SPARE_WORK: f32 = 0.04;
        let (threads, samples) = (threads_at_hand(), shape[0]);
        let goes_round = |stripes: &usize| {
            (stripes * samples).is_multiple_of(threads) || stripes * samples >= 8 * threads
        };
        let least = (1..=(shape[2] / MIN_ROWS).max(1)).find(goes_round)?;
        let cheap = ((SPARE_WORK / self.overlap) as usize).min(shape[2] / MIN_ROWS).min(self.count);
        Some(least * (cheap.min(4 * (threads - 1) / samples) / least).max(1))
    }

    pub fn run(
        self,
        chain: &Program,
        inputs: &[Tensor],
        out: &Tensor,
        stripes: usize,
    ) -> Result<()> {
        let input =
            |value: usize| &inputs[chain.inputs.binary_search(&value).expect("it is an input")];
        let layer = |convolution: &Instruction| {
            let Kind::Conv(spec) = &convolution.kind else { unreachable!("only these are banded") };
            let shape = chain.shape(convolution.outputs[0]);
            let post =
                convolution.post.iter().map(|op| op.with_operands(|value| input(*value).clone()));
            Layer {
                window: spec.window.clone(),
                weights: input(convolution.inputs[1]),
                post: post.collect(),
                shape: [out.shape()[0], shape[1], shape[2], shape[3]],
            }
        };
        let layers: Vec<_> = chain.instructions.iter().map(layer).collect();
        let x = input(chain.instructions[0].inputs[0]);
        try_parallel_for(out.shape()[0] * stripes, &|item| {
            let stripe = Stripe { x, sample: item / stripes };
            let rows = part_of(&(0..out.shape()[2]), item % stripes, stripes);
            let mut kept: SmallVec<[_; 4]> =
                layers[1..].iter().map(|_| KeptRows::default()).collect();
            let bands = self.count.div_ceil(stripes).min(rows.len());
            (0..bands).map(|band| part_of(&rows, band, bands)).try_for_each(|rows| {
                stripe.compute(&layers, &mut kept, &rows, &stripe.cut(out, &rows))
            })
        })
    }
}

fn part_of(all: &Range<usize>, index: usize, count: usize) -> Range<usize> {
    all.start + index * all.len() / count..all.start + (index + 1) * all.len() / count
}

/// One convolution of the chain.
struct Layer<'a> {
    window: Window,
    weights: &'a Tensor,
    post: PostOps,
    /// That of its whole result.
    shape: [usize; 4],
}

impl Layer<'_> {
    /// The rows of an input of this height that some output rows read, and the zeros above them.
    fn reach(&self, rows: &Range<usize>, height: usize) -> (Range<usize>, usize) {
        let Window { stride, dilation, padding, .. } = &self.window;
        let (top, span) = (rows.start * stride[0], (self.weights.shape()[2] - 1) * dilation[0] + 1);
        let end = (rows.end - 1) * stride[0] + span - padding[0];
        (top.saturating_sub(padding[0])..end.min(height), padding[0].saturating_sub(top))
    }
}

/// The rows of a layer's result that the last band has read.
#[derive(Default)]
struct KeptRows {
    room: Option<Tensor>,
    rows: Range<usize>,
}

impl KeptRows {
    /// Moves on to these rows of a result of this shape. Returns them, and how many are there already.
    fn advance(
        &mut self,
        rows: Range<usize>,
        shape: [usize; 4],
        like: &Tensor,
    ) -> Result<(Tensor, usize)> {
        let (known, shift) =
            (self.rows.end.saturating_sub(rows.start), rows.start - self.rows.start);
        let room = match &self.room {
            Some(room) if room.shape()[2] >= rows.len() => room.clone(),
            _ => like.scratch(&[1, rows.len(), shape[3], shape[1]], DType::F32)?.move_axis(3, 1),
        };
        if let Some(old) = self.room.replace(room.clone()) {
            // No more at a time than they move, since a copy must not overlap its source.
            let step = if shift == 0 { known } else { shift };
            for first in (0..known).step_by(step.max(1)) {
                let count = step.min(known - first);
                room.narrow(2, first, count).assign(&old.narrow(2, shift + first, count))?;
            }
        }
        self.rows = rows;
        Ok((room.narrow(2, 0, self.rows.len()), known))
    }
}

struct Stripe<'a> {
    x: &'a Tensor,
    sample: usize,
}

impl Stripe<'_> {
    fn cut(&self, all: &Tensor, rows: &Range<usize>) -> Tensor {
        all.with_layout(all.layout().slice(0, self.sample, 1, 1).slice(
            2,
            rows.start,
            rows.len(),
            1,
        ))
    }

    /// Writes these rows of the last layer. Each of the others has an entry in `kept`.
    fn compute(
        &self,
        layers: &[Layer],
        kept: &mut [KeptRows],
        rows: &Range<usize>,
        out: &Tensor,
    ) -> Result<()> {
        let (layer, earlier) = layers.split_last().expect("a chain has a layer");
        let shape = earlier.last().map(|before| before.shape);
        let (needed, padding) =
            layer.reach(rows, shape.map_or(self.x.shape()[2], |shape| shape[2]));
        let input = match shape.zip(kept.split_last_mut()) {
            None => self.cut(self.x, &needed),
            Some((shape, (own, others))) => {
                let (input, known) = own.advance(needed.clone(), shape, out)?;
                let new = needed.start + known..needed.end;
                if !new.is_empty() {
                    self.compute(earlier, others, &new, &input.narrow(2, known, new.len()))?;
                }
                input
            }
        };
        let mut window = layer.window.clone();
        window.padding[0] = padding;
        let post = PostOp::rearrange(&layer.post, &layer.shape, |all| Ok(self.cut(&all, rows)))?;
        out.convolve(&input, layer.weights, &window, &post)
    }
}
