//! Tensors whose memory other processes can map.

use super::{Buffer, Tensor};
use crate::base::shape::byte_count;
use crate::base::{DType, Result};
pub use crate::cpu::shared_memory::SharedBlock;
use std::os::fd::RawFd;

impl Tensor {
    /// A plain tensor in the block that `open` gives for its size in bytes.
    pub fn in_shared_block(
        shape: &[usize],
        dtype: DType,
        open: impl FnOnce(usize) -> Result<SharedBlock>,
    ) -> Result<Self> {
        let block = open(byte_count(shape, dtype)?)?;
        Ok(Self::from_buffer(Buffer::shared(block), shape, dtype))
    }

    /// The descriptor of a shared file whose data starts with this tensor, if there is one.
    pub fn share(&self) -> Option<RawFd> {
        let block = self.buffer.shared_block()?;
        (self.is_plain() && self.layout.offset == 0).then(|| block.share())
    }
}
