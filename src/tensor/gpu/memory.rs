//! Buffers on a GPU, with guard zones under `REMX_CHECK`, and pinned ones on the host.

use crate::base::checks::{self, Checks, GUARD};
use crate::base::{Context, Result};
use crate::cpu::buffer::{Buffer, GpuMemory};
use crate::cuda::{Allocation, Device, Pinned};

impl GpuMemory for Allocation {}

struct Guarded {
    device: &'static Device,
    zones: [u64; 2],
    _allocation: Allocation,
}

impl GpuMemory for Guarded {
    /// A GPU that can no longer be read reports its own fault.
    fn has_whole_guards(&self) -> bool {
        let mut found = GUARD;
        self.zones
            .iter()
            .all(|&zone| self.device.download(&mut found, zone, false).is_err() || found == GUARD)
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        if !self.has_whole_guards() {
            checks::note_broken_guard();
        }
    }
}

pub fn allocate(len: usize, context: Context) -> Result<Buffer> {
    let device = Device::get(context.id)?;
    if !Checks::are_on() {
        let allocation = device.allocate(len)?;
        return Ok(Buffer::on_gpu(allocation.address(), len, context, allocation));
    }
    let allocation = device.allocate(len + 2 * GUARD.len())?;
    let start = allocation.address() + GUARD.len() as u64;
    let zones = [allocation.address(), start + len as u64];
    zones.iter().try_for_each(|&zone| device.upload(zone, &GUARD, false))?;
    Ok(Buffer::on_gpu(start, len, context, Guarded { device, zones, _allocation: allocation }))
}

/// It is ordinary memory where pinning is of no use.
pub fn allocate_pinned(len: usize, context: Context) -> Result<Buffer> {
    match Some(len).filter(|_| !Checks::are_on()).and_then(Pinned::if_of_use) {
        Some(memory) => Ok(memory.into_buffer(len, context)),
        None => Buffer::new(len, context),
    }
}
