//! Host memory that a GPU copies to and from directly.
//!
//! They are pages of our own, registered with the driver, because a forked child may not get those
//! that the driver allocates. Registering is slow, so freed blocks are kept.

use super::Device;
use super::driver::{self, api, driver};
use super::memory::{Pool, size_class};
use crate::base::{Context, Result, error};
use crate::cpu::Buffer;
use crate::os::memory;
use cudarc::driver::sys::CU_MEMHOSTREGISTER_PORTABLE;
use once_cell::sync::Lazy;
use parking_lot::Mutex;
use std::ptr::with_exposed_provenance_mut;

const MAX_IDLE_BYTES: usize = 1 << 30;

static IDLE: Lazy<Mutex<Pool>> = Lazy::new(Mutex::default);

/// Memory of unspecified content, for every GPU.
pub struct Pinned {
    device: &'static Device,
    address: u64,
    size: usize,
}

impl Pinned {
    /// Nothing unless the process already uses a GPU, since its children could not once CUDA has
    /// started. Nor if the system will not lock so much.
    pub fn if_of_use(len: usize) -> Option<Self> {
        Self::new(Device::in_use().next()?, len).ok()
    }

    pub(super) fn new(device: &'static Device, len: usize) -> Result<Self> {
        let (_bound, size) = (device.bind()?, size_class(len));
        if let Some(address) = IDLE.lock().take(size) {
            return Ok(Self { device, address, size });
        }
        let start = memory::map(size)
            .ok_or_else(|| error!("out of memory: cannot allocate {size} bytes"))?
            .as_ptr();
        // SAFETY: the calls only touch the fresh mapping.
        unsafe {
            driver!(cuMemHostRegister_v2(start.cast(), size, CU_MEMHOSTREGISTER_PORTABLE))
                .inspect_err(|_| memory::unmap(start, size))?;
        }
        Ok(Self { device, address: start.expose_provenance() as u64, size })
    }

    /// `len` is no more than was asked for.
    pub fn into_buffer(self, len: usize, context: Context) -> Buffer {
        assert!(len <= self.size);
        // SAFETY: the pages last as long as this value.
        unsafe { Buffer::pinned(self.start(), len, context, Box::new(self)) }
    }

    pub(super) fn start(&self) -> *mut u8 {
        with_exposed_provenance_mut(self.address as usize)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if !driver::is_forked() {
            let mut idle = IDLE.lock();
            if idle.bytes + self.size <= MAX_IDLE_BYTES {
                return idle.put(self.address, self.size);
            }
        }
        // SAFETY: every copy of the block has ended, and nothing points into it any more.
        unsafe {
            if let Ok(_bound) = self.device.bind() {
                (api().cuMemHostUnregister)(self.start());
            }
            memory::unmap(self.start(), self.size);
        }
    }
}
