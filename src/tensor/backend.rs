//! What the layers above may know of a device, and how they run an operator on it. They never ask
//! which kind it is: each primitive picks its own kernel.

use super::{Tensor, gpu};
use crate::base::{Context, Result};
use crate::engine;
use crate::profiler::Span;

pub use gpu::Replays;

/// The facts about a device that a compiler plans by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The bytes that stay in one core's caches, if it pays to cut work into pieces of that size.
    pub cache_bytes: Option<usize>,
    /// Each write to its memory changes a version, so what is derived from a weight can be kept.
    pub sees_writes: bool,
    /// Convolutions are faster with the channels last for elements of up to so many bytes.
    pub widest_for_channels_last: usize,
    /// Float32 images of fewer channels are faster as planes.
    pub fewest_for_channels_last: usize,
}

impl Target {
    pub fn of(context: Context) -> Self {
        match context.is_gpu() {
            // Only cuDNN's kernels for the tensor cores want the channels last.
            true => Self {
                cache_bytes: None,
                sees_writes: false,
                widest_for_channels_last: if gpu::rounds_float32() { 4 } else { 2 },
                fewest_for_channels_last: 0,
            },
            false => Self {
                cache_bytes: Some(1 << 20),
                sees_writes: true,
                widest_for_channels_last: 8,
                fewest_for_channels_last: 5,
            },
        }
    }
}

/// For work that has no primitive of its own. `composed` does it with primitives, which every device
/// has. `host_loop` does the same over the elements, which is faster where those of `data` can be
/// reached without a copy and a wait.
pub fn loop_or_compose<T>(
    data: &Tensor,
    host_loop: impl FnOnce() -> Result<T>,
    composed: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if data.is_on_gpu() { composed() } else { host_loop() }
}

/// Runs `body` so that a device's faults, which come late, name this operator.
pub fn blaming<T>(name: &'static str, body: impl FnOnce() -> Result<T>) -> Result<T> {
    gpu::within_operator(name, body)
}

/// Runs the kernels of an operator whose arrays are all on the device of `out`.
pub fn run_beside(
    out: &Tensor,
    name: &'static str,
    body: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if !out.is_on_gpu() {
        return body();
    }
    let span = Span::on_gpu(name, out.context());
    blaming(name, body)?;
    if span.is_some() || engine::is_naive() { out.synchronize() } else { Ok(()) }
}

/// One run of an operator whose arrays may be on any devices.
pub struct Operation<'a> {
    pub name: &'static str,
    pub inputs: &'a [Tensor],
    pub outputs: &'a [Tensor],
    /// Its kernel takes its arrays wherever they are.
    pub crosses_devices: bool,
}

impl Operation<'_> {
    /// Calls `kernel(inputs, outputs)` where the first output is. Arrays that are elsewhere are
    /// brought there and back, so that no kernel sees another device's memory. `written` are the
    /// positions of the inputs that it changes.
    #[inline]
    pub fn run(
        &self,
        written: impl Iterator<Item = usize>,
        kernel: impl Fn(&[Tensor], &[Tensor]) -> Result<()>,
    ) -> Result<()> {
        let Self { name, inputs, outputs, crosses_devices } = *self;
        if !inputs.iter().chain(outputs).any(Tensor::is_on_gpu) {
            return kernel(inputs, outputs);
        }
        let first = outputs.first().unwrap_or_else(|| &inputs[0]);
        let context = first.context().for_results();
        let run = || {
            let is_here = |tensor: &Tensor| tensor.context().shares_memory_with(context);
            if crosses_devices || inputs.iter().chain(outputs).all(is_here) {
                return kernel(inputs, outputs);
            }
            let bring = |tensors: &[Tensor]| {
                tensors.iter().map(|tensor| tensor.to_device(context)).collect::<Result<Vec<_>>>()
            };
            let (moved_inputs, moved_outputs) = (bring(inputs)?, bring(outputs)?);
            kernel(&moved_inputs, &moved_outputs)?;
            let states = written.map(|i| (&inputs[i], &moved_inputs[i]));
            states
                .chain(outputs.iter().zip(&moved_outputs))
                .try_for_each(|(home, moved)| home.assign(moved))
        };
        if first.is_on_gpu() { run_beside(first, name, run) } else { blaming(name, run) }
    }
}
