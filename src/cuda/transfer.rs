//! Copies to and from the host, and between GPUs.
//!
//! Large ones go through a ring of pinned chunks on the copy stream, so they overlap with kernels.
//! An upload lands in a chunk of its own on the GPU, because kernels may still use its target.

use super::driver::{api, driver};
use super::stream::Event;
use super::{Allocation, Device, Pinned, fault, graph};
use crate::base::{Result, settings};
use once_cell::sync::Lazy;
use std::collections::VecDeque;

const CHUNK_BYTES: usize = 4 << 20;
const MAX_CHUNKS: usize = 8;
/// Up to this size the driver's own staging is faster.
const SMALL_BYTES: usize = 64 << 10;

static MAPS_PEERS: Lazy<bool> =
    Lazy::new(|| settings::get::<u8>("MXNET_ENABLE_GPU_P2P") != Some(0));

struct Chunk {
    host: Pinned,
    landing: Option<Allocation>,
    /// Happens when the chunk is free again.
    released: Option<Event>,
}

/// Least recently used first.
#[derive(Default)]
pub struct Staging(VecDeque<Chunk>);

impl Staging {
    fn next(&mut self, device: &'static Device, limit: usize) -> Result<&mut Chunk> {
        if self.0.len() < limit {
            let host = Pinned::new(device, CHUNK_BYTES)?;
            self.0.push_front(Chunk { host, landing: None, released: None });
        }
        self.0.rotate_left(1);
        let chunk = self.0.back_mut().expect("the ring has a chunk");
        chunk.released.take().map_or(Ok(()), |released| released.wait())?;
        Ok(chunk)
    }
}

/// Each address is that of a run of the given length, in memory that the caller holds. The work is
/// in order with the kernels of the GPUs. Host bytes that are known to be pinned are copied directly.
impl Device {
    /// Returns when the bytes have been read.
    pub fn upload(&'static self, address: u64, bytes: &[u8], are_pinned: bool) -> Result<()> {
        let _bound = self.bind()?;
        graph::forbid("a copy from the host")?;
        if bytes.len() <= SMALL_BYTES {
            // Any library may have pinned the caller's memory, which the driver would read late.
            let own = bytes.to_vec();
            // SAFETY: the driver has read ordinary memory by the time that it returns.
            return fault::noted(self.id, || unsafe {
                driver!(cuMemcpyHtoDAsync_v2(address, own.as_ptr(), own.len(), self.compute.0))
            });
        }
        let mut ring = self.uploads.lock();
        let mut parts = (address..).step_by(CHUNK_BYTES).zip(bytes.chunks(CHUNK_BYTES));
        let outcome = parts.try_for_each(|(address, part)| {
            self.upload_through(ring.next(self, MAX_CHUNKS)?, address, part, are_pinned)
        });
        if are_pinned { self.copy.mark()?.wait().and(outcome) } else { outcome }
    }

    fn upload_through(
        &'static self,
        chunk: &mut Chunk,
        address: u64,
        part: &[u8],
        is_pinned: bool,
    ) -> Result<()> {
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
            let mut source = part.as_ptr();
            if !is_pinned {
                chunk.host.start().copy_from_nonoverlapping(source, part.len());
                source = chunk.host.start();
            }
            driver!(cuMemcpyHtoDAsync_v2(landing, source, part.len(), self.copy.0))?;
            self.compute.wait_for(&self.copy.mark()?)?;
            driver!(cuMemcpyDtoDAsync_v2(address, landing, part.len(), self.compute.0))
        })?;
        chunk.released = Some(self.compute.mark()?);
        Ok(())
    }

    /// Returns when the bytes are there.
    pub fn download(&'static self, bytes: &mut [u8], address: u64, are_pinned: bool) -> Result<()> {
        let _bound = self.bind()?;
        self.synchronize()?;
        let fetch = |host: *mut u8, offset: usize, len: usize| {
            // SAFETY: the host has room for the run, and is not touched before the event.
            unsafe {
                driver!(cuMemcpyDtoHAsync_v2(host, address + offset as u64, len, self.copy.0))?
            };
            self.copy.mark()
        };
        let len = bytes.len();
        if len <= SMALL_BYTES || are_pinned {
            return fetch(bytes.as_mut_ptr(), 0, len)?.wait();
        }
        // One chunk is on its way while the one before it is copied out.
        let mut ring = self.downloads.lock();
        let mut start = |offset: usize| -> Result<_> {
            let host = ring.next(self, 2)?.host.start();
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

    /// Lets copies from that GPU bypass the host, where the machine allows it. They work either way.
    fn map_memory_of(&self, peer: &Self) -> Result<()> {
        let _bound = self.bind()?;
        let (mut tried, mut is_possible) = (self.peers.lock(), 0);
        if *MAPS_PEERS && !tried.contains(&peer.id) {
            tried.push(peer.id);
            // SAFETY: the driver only writes the answer, and both contexts last.
            unsafe {
                driver!(cuDeviceCanAccessPeer(&mut is_possible, self.handle, peer.handle))?;
                if is_possible != 0 {
                    (api().cuCtxEnablePeerAccess)(peer.context, 0);
                }
            }
        }
        Ok(())
    }

    /// The runs must not overlap.
    pub fn copy_from(&self, address: u64, (source, from): (&Self, u64), len: usize) -> Result<()> {
        let _bound = self.bind()?;
        if source.id == self.id {
            // SAFETY: by the contract above.
            return fault::noted(self.id, || unsafe {
                driver!(cuMemcpyDtoDAsync_v2(address, from, len, self.stream()))
            });
        }
        graph::forbid("a copy between GPUs")?;
        self.map_memory_of(source).and_then(|()| source.map_memory_of(self))?;
        self.compute.wait_for(&source.bind().and_then(|_bound| source.compute.mark())?)?;
        let (ours, theirs) = (self.context, source.context);
        // SAFETY: by the contract above.
        fault::noted(self.id, || unsafe {
            driver!(cuMemcpyPeerAsync(address, ours, from, theirs, len, self.compute.0))
        })?;
        // The source may be written or reused as soon as this returns.
        let copied = self.compute.mark()?;
        source.bind().and_then(|_bound| source.compute.wait_for(&copied))
    }
}
