//! Copies to and from the host, and between GPUs.
//!
//! Large ones go through a ring of pinned chunks on the copy stream, so they overlap with kernels.
//! An upload lands in a chunk of its own on the GPU, because kernels may still use its target.

use super::fault::{self, driver};
use super::stream::Event;
use super::{Allocation, Device};
use crate::base::Result;
use std::collections::VecDeque;

const CHUNK_BYTES: usize = 4 << 20;
const MAX_CHUNKS: usize = 8;
/// Up to this size the driver's own staging is faster.
const SMALL_BYTES: usize = 64 << 10;

struct Chunk {
    /// Pinned, and never freed.
    host: *mut u8,
    landing: Option<Allocation>,
    /// Happens when the chunk is free again.
    released: Option<Event>,
}

/// Least recently used first.
#[derive(Default)]
pub struct Staging(VecDeque<Chunk>);

impl Staging {
    fn next(&mut self, limit: usize) -> Result<&mut Chunk> {
        if self.0.len() < limit {
            let mut host = std::ptr::null_mut();
            // SAFETY: the driver only writes the address.
            unsafe { driver!(cuMemHostAlloc(&mut host, CHUNK_BYTES, 0))? };
            self.0.push_front(Chunk { host: host.cast(), landing: None, released: None });
        }
        self.0.rotate_left(1);
        let chunk = self.0.back_mut().expect("the ring has a chunk");
        chunk.released.take().map_or(Ok(()), |released| released.wait())?;
        Ok(chunk)
    }
}

/// Each address is that of a run of the given length, in memory that the caller holds. The work is
/// in order with the kernels of the GPUs.
impl Device {
    pub fn upload(&'static self, address: u64, bytes: &[u8]) -> Result<()> {
        self.bind()?;
        if bytes.len() <= SMALL_BYTES {
            // SAFETY: the driver has read ordinary memory by the time that it returns.
            return fault::noted(self.id, || unsafe {
                driver!(cuMemcpyHtoDAsync_v2(
                    address,
                    bytes.as_ptr().cast(),
                    bytes.len(),
                    self.compute.0
                ))
            });
        }
        let mut ring = self.uploads.lock();
        for (address, part) in (address..).step_by(CHUNK_BYTES).zip(bytes.chunks(CHUNK_BYTES)) {
            let chunk = ring.next(MAX_CHUNKS)?;
            let landing = match &chunk.landing {
                Some(landing) => landing.address(),
                None => {
                    let landing = chunk.landing.insert(self.allocate(CHUNK_BYTES)?);
                    // It may be a block that queued kernels still use.
                    self.copy.wait_for(&self.compute.mark()?)?;
                    landing.address()
                }
            };
            // SAFETY: the chunk is free, and has room for the part on both sides.
            fault::noted(self.id, || unsafe {
                chunk.host.copy_from_nonoverlapping(part.as_ptr(), part.len());
                driver!(cuMemcpyHtoDAsync_v2(landing, chunk.host.cast(), part.len(), self.copy.0))?;
                self.compute.wait_for(&self.copy.mark()?)?;
                driver!(cuMemcpyDtoDAsync_v2(address, landing, part.len(), self.compute.0))
            })?;
            chunk.released = Some(self.compute.mark()?);
        }
        Ok(())
    }

    /// Returns when the bytes are there.
    pub fn download(&self, bytes: &mut [u8], address: u64) -> Result<()> {
        self.synchronize()?;
        let fetch = |host: *mut u8, offset: usize, len: usize| {
            // SAFETY: the host has room for the run, and is not touched before the event.
            unsafe {
                driver!(cuMemcpyDtoHAsync_v2(
                    host.cast(),
                    address + offset as u64,
                    len,
                    self.copy.0
                ))?
            };
            self.copy.mark()
        };
        let len = bytes.len();
        if len <= SMALL_BYTES {
            return fetch(bytes.as_mut_ptr(), 0, len)?.wait();
        }
        // One chunk is on its way while the one before it is copied out.
        let mut ring = self.downloads.lock();
        let mut start = |offset: usize| -> Result<_> {
            let host = ring.next(2)?.host;
            Ok((host, fetch(host, offset, CHUNK_BYTES.min(len - offset))?))
        };
        let mut coming = Some(start(0)?);
        for (offset, part) in
            (CHUNK_BYTES..).step_by(CHUNK_BYTES).zip(bytes.chunks_mut(CHUNK_BYTES))
        {
            let next = (offset < len).then(|| start(offset)).transpose()?;
            let (host, arrived) =
                std::mem::replace(&mut coming, next).expect("each part was started");
            arrived.wait()?;
            // SAFETY: the chunk holds this part.
            unsafe { part.as_mut_ptr().copy_from_nonoverlapping(host, part.len()) };
        }
        Ok(())
    }

    /// The runs must not overlap.
    pub fn copy_from(&self, address: u64, (source, from): (&Self, u64), len: usize) -> Result<()> {
        if source.id == self.id {
            self.bind()?;
            // SAFETY: by the contract above.
            return fault::noted(self.id, || unsafe {
                driver!(cuMemcpyDtoDAsync_v2(address, from, len, self.compute.0))
            });
        }
        source.bind()?;
        let written = source.compute.mark()?;
        self.bind()?;
        self.compute.wait_for(&written)?;
        // SAFETY: by the contract above.
        fault::noted(self.id, || unsafe {
            driver!(cuMemcpyPeerAsync(
                address,
                self.context,
                from,
                source.context,
                len,
                self.compute.0
            ))
        })?;
        // The source may be written or reused as soon as this returns.
        let copied = self.compute.mark()?;
        source.bind()?;
        source.compute.wait_for(&copied)
    }
}
