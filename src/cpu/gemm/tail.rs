//! The tail of an epilogue: any formula, applied to stored results while they are still in cache.

use crate::base::DType;
use crate::base::formula::Formula;
use crate::cpu::formula::{RUN, Runs, evaluate_run, fill};
use crate::cpu::gate::Gate;
use crate::cpu::view::Ptr;
use crate::cpu::{View, unary};

/// Input 0 of the formula is the result so far, and the operands follow. Each operand is
/// `[samples, pixels, channels]`, with a stride of 0 or 1 along the channels.
#[derive(Clone, Copy)]
pub struct Tail<'a> {
    formula: &'a Formula,
    operands: &'a [View<'a>],
    /// The same formula, if it is of that kind.
    gate: Option<Gate>,
}

/// Some consecutive channels of some consecutive pixels, counted over all samples.
#[derive(Clone, Copy)]
struct Patch {
    pixel: usize,
    pixels: usize,
    channel: usize,
    channels: usize,
}

impl<'a> Tail<'a> {
    pub fn new(formula: &'a Formula, operands: &'a [View<'a>]) -> Self {
        Self { formula, operands, gate: Gate::of(formula) }
    }

    pub fn fits(&self, out: View, channels: usize) -> bool {
        let fits = |operand: &View| {
            (operand.dtype(), operand.len()) == (DType::F32, out.len())
                && matches!(operand.shape(), &[_, _, own] if own == channels)
                && (channels == 1 || matches!(operand.layout().strides[2], 0 | 1))
        };
        self.operands.len() < Formula::MAX_INPUTS && self.operands.iter().all(fits)
    }

    /// `start` lies `position` floats into the output.
    ///
    /// # Safety
    /// The pixels and channels must lie in the output that `fits`, and be this thread's alone.
    pub(super) unsafe fn apply(
        &self,
        start: Ptr<f32>,
        position: usize,
        [pixels, channels]: [usize; 2],
        pixel_stride: usize,
    ) {
        let is_one_run = channels == pixel_stride;
        let [count, len] = if is_one_run { [1, pixels * channels] } else { [pixels, channels] };
        if let Some(gate) = self.gate {
            // SAFETY: by the contract above.
            return unsafe { gate.apply([start; 2], [count, len], pixel_stride) };
        }
        if let Some(function) = self.formula.as_unary().filter(|_| is_one_run || channels >= 32) {
            for run in 0..count {
                // SAFETY: by the contract above.
                unary::map_in_place(function, unsafe {
                    start.at(run * pixel_stride).slice_mut(len)
                });
            }
            return;
        }
        let pixels_per_run = (RUN / channels).max(1);
        let (first_pixel, first_channel) = (position / pixel_stride, position % pixel_stride);
        for pixel in (0..pixels).step_by(pixels_per_run) {
            for channel in (0..channels).step_by(RUN) {
                let patch = Patch {
                    pixel: first_pixel + pixel,
                    pixels: pixels_per_run.min(pixels - pixel),
                    channel: first_channel + channel,
                    channels: RUN.min(channels - channel),
                };
                // SAFETY: the patch is part of what the caller has given.
                unsafe {
                    self.apply_to(start.at(pixel * pixel_stride + channel), patch, pixel_stride)
                };
            }
        }
    }

    /// # Safety
    /// As for `apply`. The patch must have at most `RUN` elements.
    unsafe fn apply_to(&self, out: Ptr<f32>, patch: Patch, pixel_stride: usize) {
        let mut room = Runs::<{ Formula::MAX_INPUTS + 1 }>::new();
        let [results, sums, gathered @ ..] = room.starts();
        let len = patch.pixels * patch.channels;
        let is_one_run = patch.pixels == 1 || patch.channels == pixel_stride;
        let [count, run] = if is_one_run { [1, len] } else { [patch.pixels, patch.channels] };
        let mut inputs = [&[][..]; Formula::MAX_INPUTS];
        // SAFETY: the patch lies inside the output and each operand, and fits a run.
        unsafe {
            for i in 0..count {
                sums.at(i * run)
                    .slice_mut(run)
                    .copy_from_slice(out.at(i * pixel_stride).slice(run));
            }
            inputs[0] = sums.slice(len);
            for ((input, operand), room) in inputs[1..].iter_mut().zip(self.operands).zip(gathered)
            {
                *input = patch.of(operand, room).slice(len);
            }
            let to = if is_one_run { out } else { results };
            evaluate_run(self.formula, &inputs, 0, to.slice_mut(len));
            for i in (0..count).filter(|_| !is_one_run) {
                out.at(i * pixel_stride).slice_mut(run).copy_from_slice(to.at(i * run).slice(run));
            }
        }
    }
}

impl Patch {
    /// Where these elements of `operand` lie in one run: in place if they do, and else in `room`.
    ///
    /// # Safety
    /// The patch must lie inside the operand, and fit `room`.
    unsafe fn of(self, operand: &View, room: Ptr<f32>) -> Ptr<f32> {
        let (per_sample, strides) = (operand.shape()[1], &operand.layout().strides);
        let first = operand.ptr::<f32>().offset(self.channel as isize * strides[2]);
        let start_of = |sample: usize, pixel: usize| {
            first.offset(sample as isize * strides[0] + pixel as isize * strides[1])
        };
        let (mut sample, mut pixel) = (self.pixel / per_sample, self.pixel % per_sample);
        let pixels_touch =
            pixel + self.pixels <= per_sample && strides[1] == self.channels as isize;
        if strides[2] == 1 && (self.pixels == 1 || pixels_touch) {
            return start_of(sample, pixel);
        }
        for i in 0..self.pixels {
            // SAFETY: by the contract above.
            unsafe {
                let (from, to) = (start_of(sample, pixel), room.at(i * self.channels));
                match strides[2] {
                    1 => to.slice_mut(self.channels).copy_from_slice(from.slice(self.channels)),
                    _ => fill(to.slice_mut(self.channels), from.get().read()),
                }
            }
            (sample, pixel) =
                if pixel + 1 == per_sample { (sample + 1, 0) } else { (sample, pixel + 1) };
        }
        room
    }
}
