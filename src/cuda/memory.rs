//! GPU memory. Freed blocks are kept for reuse, because the driver's own free waits for the GPU.

use super::Device;
use super::fault::{self, driver};
use crate::base::{Result, error, settings};
use cudarc::driver::sys::{self, CUresult};
use once_cell::sync::Lazy;
use std::collections::HashMap;

/// With none, every block has its exact size, so that a checker sees each overrun.
static MAX_IDLE_BYTES: Lazy<usize> = Lazy::new(|| {
    settings::get::<usize>("REMX_GPU_POOL_MB").map_or(usize::MAX, |mb| mb.saturating_mul(1 << 20))
});

#[derive(Default)]
pub struct Pool {
    idle_by_size: HashMap<usize, Vec<u64>>,
    idle_bytes: usize,
}

/// Memory of unspecified content.
pub struct Allocation {
    device: &'static Device,
    address: u64,
    size: usize,
}

impl Allocation {
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Device {
    pub fn allocate(&'static self, len: usize) -> Result<Allocation> {
        self.bind()?;
        let size = match *MAX_IDLE_BYTES {
            0 => len.max(1),
            // Eight sizes per doubling, so that shapes that differ a little share blocks.
            _ => len.max(1).next_multiple_of(1 << (len.max(4096).ilog2() - 3)),
        };
        let reused = {
            let mut pool = self.pool.lock();
            let address = pool.idle_by_size.get_mut(&size).and_then(Vec::pop);
            address.inspect(|_| pool.idle_bytes -= size)
        };
        let address = reused.map_or_else(|| self.allocate_fresh(size), Ok)?;
        Ok(Allocation { device: self, address, size })
    }

    fn allocate_fresh(&self, size: usize) -> Result<u64> {
        let mut address = 0;
        for _ in 0..2 {
            // SAFETY: the driver only writes the address.
            match unsafe { sys::cuMemAlloc_v2(&mut address, size) } {
                CUresult::CUDA_ERROR_OUT_OF_MEMORY => self.release_idle()?,
                status => return fault::check(status, "cuMemAlloc").map(|()| address),
            }
        }
        let ([free, total], id) = (self.memory()?, self.id);
        Err(error!(
            "out of memory on gpu({id}): cannot allocate {size} bytes, with {free} of {total} free"
        ))
    }

    /// Gives the kept blocks back to the driver.
    pub fn release_idle(&self) -> Result<()> {
        let idle = std::mem::take(&mut *self.pool.lock());
        self.free(idle.idle_by_size.into_values().flatten())
    }

    fn free(&self, addresses: impl IntoIterator<Item = u64>) -> Result<()> {
        self.synchronize()?;
        // SAFETY: nobody holds these blocks, and the work that used them is done.
        addresses.into_iter().try_for_each(|address| unsafe { driver!(cuMemFree_v2(address)) })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let mut pool = self.device.pool.lock();
        if pool.idle_bytes + self.size <= *MAX_IDLE_BYTES {
            pool.idle_bytes += self.size;
            return pool.idle_by_size.entry(self.size).or_default().push(self.address);
        }
        drop(pool);
        // After a fault or a fork there is nothing to free, and the next call reports why.
        let _ = self.device.free([self.address]);
    }
}
