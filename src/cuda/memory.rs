//! GPU memory. Freed blocks are kept for reuse, because the driver's own free waits for the GPU.

use super::driver::{self, OUT_OF_MEMORY, api, driver};
use super::library::Status;
use super::{Device, fault, graph};
use crate::base::{Result, error, settings};
use once_cell::sync::Lazy;
use std::collections::HashMap;

/// With none, every block has its exact size, so that a checker sees each overrun.
static MAX_IDLE_BYTES: Lazy<usize> = Lazy::new(|| {
    settings::get::<usize>("REMX_GPU_POOL_MB").map_or(usize::MAX, |mb| mb.saturating_mul(1 << 20))
});

/// Free blocks.
#[derive(Default)]
pub struct Pool {
    by_size: HashMap<usize, Vec<u64>>,
    pub bytes: usize,
}

impl Pool {
    pub fn take(&mut self, size: usize) -> Option<u64> {
        self.by_size.get_mut(&size)?.pop().inspect(|_| self.bytes -= size)
    }

    pub fn put(&mut self, address: u64, size: usize) {
        self.bytes += size;
        self.by_size.entry(size).or_default().push(address);
    }

    /// The address and the size of each.
    pub fn into_blocks(self) -> impl Iterator<Item = (u64, usize)> {
        self.by_size.into_iter().flat_map(|(size, all)| all.into_iter().map(move |at| (at, size)))
    }
}

/// One of eight sizes per doubling, so that shapes that differ a little share blocks.
pub fn size_class(len: usize) -> usize {
    len.max(1).next_multiple_of(1 << (len.max(4096).ilog2() - 3))
}

/// Memory of unspecified content.
pub struct Allocation {
    pub(super) device: &'static Device,
    pub(super) address: u64,
    pub(super) size: usize,
}

impl Allocation {
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Device {
    pub fn allocate(&'static self, len: usize) -> Result<Allocation> {
        driver::check_usable()?;
        let size = if *MAX_IDLE_BYTES == 0 { len.max(1) } else { size_class(len) };
        let reused = graph::with_own_pool(self, |own| own.take(size)).flatten();
        let reused = reused.or_else(|| self.pool.lock().take(size));
        let address = reused.map_or_else(|| self.allocate_fresh(size), Ok)?;
        Ok(Allocation { device: self, address, size })
    }

    fn allocate_fresh(&self, size: usize) -> Result<u64> {
        let (_bound, mut address) = (self.bind()?, 0);
        // SAFETY: the driver only writes the address.
        let status = self.making_room(|| unsafe { (api().cuMemAlloc_v2)(&mut address, size) })?;
        if status != OUT_OF_MEMORY {
            return fault::check(status, "cuMemAlloc").map(|()| address);
        }
        let ([free, total], id) = (self.memory()?, self.id);
        Err(error!(
            "out of memory on gpu({id}): cannot allocate {size} bytes, with {free} of {total} free"
        ))
    }

    /// Makes a call of the driver that may need memory, and again if the pool has kept it from that.
    pub(super) fn making_room(&self, mut call: impl FnMut() -> Status) -> Result<Status> {
        match call() {
            OUT_OF_MEMORY => self.release_idle().map(|()| call()),
            status => Ok(status),
        }
    }

    /// The same for a library, whose failures do not all tell a lack of memory from other causes.
    pub(super) fn or_with_room<T>(&self, mut call: impl FnMut() -> Result<T>) -> Result<T> {
        call().or_else(|_| self.release_idle().and_then(|()| call()))
    }

    /// Gives the kept blocks back to the driver.
    pub fn release_idle(&self) -> Result<()> {
        let _bound = self.bind()?;
        graph::forbid("a wait")?;
        let idle = std::mem::take(&mut *self.pool.lock());
        self.free(idle.into_blocks().map(|(address, _)| address))
    }

    fn free(&self, addresses: impl IntoIterator<Item = u64>) -> Result<()> {
        let _bound = self.bind()?;
        self.synchronize()?;
        // SAFETY: nobody holds these blocks, and the work that used them is done.
        addresses.into_iter().try_for_each(|address| unsafe { driver!(cuMemFree_v2(address)) })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Self { device, address, size } = *self;
        if driver::is_forked()
            || graph::with_own_pool(device, |own| own.put(address, size)).is_some()
        {
            return;
        }
        let mut pool = device.pool.lock();
        if pool.bytes + size <= *MAX_IDLE_BYTES {
            return pool.put(address, size);
        }
        drop(pool);
        // After a fault there is nothing to free, and the next call reports why.
        let _ = device.free([address]);
    }
}
