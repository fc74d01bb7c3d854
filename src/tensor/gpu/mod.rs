//! The primitives for tensors on a GPU. Each takes the place of the host's where its output is there.
//!
//! A constant keeps its one element in host memory even on a GPU, and reaches a kernel as a number.

mod convolution;
mod indexing;
mod launch;
mod layers;
mod memory;
mod product;
mod random;
mod replay;
mod transfer;
mod trust;
mod vision;

pub(super) use crate::cuda::{Direction, is_deterministic, rounds_float32};
pub(super) use convolution::convolve_by_library;
pub(super) use launch::Argument;
pub(super) use layers::recurrent_step;
pub(super) use memory::{allocate, allocate_pinned};
pub use replay::Replays;
pub use vision::Alignment;

pub use crate::cuda::{Device, Geometry, UserModule, count, synchronize_all, within_operator};

use super::Tensor;
use crate::base::{Context, Result};

/// Fails unless arrays can be made on this device.
pub fn check_available(context: Context) -> Result<()> {
    if context.is_gpu() { Device::get(context.id).map(drop) } else { Ok(()) }
}

impl Tensor {
    /// Whether its memory is out of the host's reach.
    pub fn is_on_gpu(&self) -> bool {
        !self.buffer.is_on_host()
    }

    fn device(&self) -> Result<&'static Device> {
        Device::get(self.context().id)
    }

    /// Waits for the work that its GPU has queued, if it is on one.
    pub fn synchronize(&self) -> Result<()> {
        if self.is_on_gpu() { self.device()?.synchronize() } else { Ok(()) }
    }

    /// Where a plain tensor starts, for a kernel that is not ours.
    pub fn gpu_address(&self) -> u64 {
        assert!(self.is_plain());
        self.first_address()
    }

    fn first_address(&self) -> u64 {
        assert!(self.is_on_gpu());
        self.check_inside_buffer();
        (self.buffer.address() + self.layout.offset * self.dtype.size()) as u64
    }
}
