//! The primitives for tensors on a GPU. Each takes the place of the host's where its output is there.
//!
//! A constant keeps its one element in host memory even on a GPU, and reaches a kernel as a number.

mod indexing;
mod launch;
mod layers;
mod memory;
mod product;
mod transfer;

pub(super) use launch::Argument;
pub(super) use layers::{project, recurrent_step, three_sums};
pub(super) use memory::allocate;

pub use crate::cuda::{Device, Geometry, UserModule, count, synchronize_all, within_operator};

use super::Tensor;
use crate::base::{Context, Result};

/// Fails unless arrays can be made on this device.
pub fn check_available(context: Context) -> Result<()> {
    if context.is_gpu() { Device::get(context.id)?.bind() } else { Ok(()) }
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
        assert!(self.is_on_gpu() && self.is_plain());
        self.check_inside_buffer();
        (self.buffer.address() + self.layout.offset * self.dtype.size()) as u64
    }
}
