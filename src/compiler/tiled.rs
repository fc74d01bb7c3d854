//! Runs a program on one part of its inputs at a time, so that the values between its instructions
//! stay in one core's cache. Each sum keeps its order, so the cuts never change a result.

use super::bands::Bands;
use super::ir::{Program, joined_label};
use super::run::{Run, RunOptions};
use crate::base::Result;
use crate::base::error::catch_panic;
use crate::engine::{thread_count, try_parallel_for};
use crate::profiler::Span;
use crate::tensor::Tensor;
use std::borrow::Cow;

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
    /// A few rows at a time. The body is a chain of convolutions.
    Bands(Bands),
}

impl Tiled {
    pub fn run(&self, inputs: &[Tensor], outputs: &[Tensor], options: RunOptions) -> Result<()> {
        match &self.tiling {
            Tiling::Slices { samples, is_cut } => {
                let batch = outputs[0].shape()[0];
                let slice = |index: usize| {
                    let count = (batch - index * samples).min(*samples);
                    let cut = |all: &Tensor| all.narrow(0, index * samples, count);
                    let input = |(all, &is_cut)| {
                        if is_cut { Cow::Owned(cut(all)) } else { Cow::Borrowed(all) }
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
            Tiling::Bands(bands) => {
                let (out, instructions) = (&outputs[0], &self.body.instructions);
                let Some(stripes) = bands.stripes_for(out.shape()) else {
                    let inputs = inputs.iter().map(Cow::Borrowed);
                    let mut run = Run::new(&self.body, inputs, [Some(out)].into_iter(), options)?;
                    run.samples = Some(out.shape()[0]);
                    return run.finish().map(drop);
                };
                let _span = options.profiled.then(|| Span::operator(joined_label(instructions)));
                catch_panic(|| bands.run(&self.body, inputs, out, stripes))
                    .map_err(|error| instructions[instructions.len() - 1].origin.blame(error))
            }
        }
    }
}
