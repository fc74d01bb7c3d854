//! Raw memory. Small blocks come from the allocator; large ones are mapped, and kept in one
//! process-wide pool when freed, because a page fault costs more than most kernels spend on a page. Each
//! thread holds on to its last few, so that the kernels of a run do not meet at the pool's lock.

use super::per_thread::PerThread;
use crate::base::checks::{self, Checks, GUARD};
use crate::base::sync::Mutex;
use crate::base::{Result, error, fork_gate, settings};
use crate::os;
use once_cell::sync::Lazy;
use smallvec::SmallVec;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::ptr::NonNull;

const MAPPED_FROM: usize = 64 << 10;
const MAX_IDLE_BLOCKS: usize = 1024;

static CHOSEN_LIMIT: Lazy<Option<usize>> =
    Lazy::new(|| settings::get::<usize>("REMX_POOL_MB").map(|mb| mb.saturating_mul(1 << 20)));
const DEFAULT_LIMIT: usize = 1 << 30;

static POOL: Mutex<Pool> = Mutex::new(Pool::new());

struct Pool {
    /// Oldest first.
    idle: VecDeque<Mapping>,
    idle_bytes: usize,
    used_bytes: usize,
    peak_used_bytes: usize,
    /// The bytes that went back to the system for being over the limit.
    overflow: usize,
    /// Those of them that had to be mapped again, as happens at every step of a large training.
    regretted: usize,
}

impl Pool {
    const fn new() -> Self {
        Self {
            idle: VecDeque::new(),
            idle_bytes: 0,
            used_bytes: 0,
            peak_used_bytes: 0,
            overflow: 0,
            regretted: 0,
        }
    }

    fn limit(&self) -> usize {
        CHOSEN_LIMIT.unwrap_or(DEFAULT_LIMIT + self.regretted)
    }

    fn note_fresh(&mut self, len: usize) {
        let again = len.min(self.overflow);
        (self.overflow, self.regretted) = (self.overflow - again, self.regretted + again);
    }

    /// The most recently freed block that wastes at most half of itself: it may still be in cache.
    fn reuse(&mut self, len: usize) -> Option<Mapping> {
        let fits =
            self.idle.iter().enumerate().rev().filter(|(_, m)| (len..=2 * len).contains(&m.len));
        let (index, _) = fits.min_by_key(|(_, mapping)| mapping.len)?;
        let mapping = self.idle.remove(index)?;
        self.idle_bytes -= mapping.len;
        Some(mapping)
    }

    /// Removes the oldest blocks, for the caller to unmap outside the lock.
    fn shrink_to(&mut self, idle_bytes: usize) -> Vec<Mapping> {
        let mut evicted = Vec::new();
        while (self.idle_bytes > idle_bytes || self.idle.len() > MAX_IDLE_BLOCKS)
            && let Some(oldest) = self.idle.pop_front()
        {
            self.idle_bytes -= oldest.len;
            evicted.push(oldest);
        }
        evicted
    }

    /// The pool never lifts the footprint far above what the program has needed at once. While
    /// that need is still growing, as when weights are first packed, it keeps next to nothing.
    fn note_use(&mut self, len: usize) -> Vec<Mapping> {
        const ALWAYS_KEPT: usize = 16 << 20;
        self.used_bytes += len;
        if self.used_bytes > self.peak_used_bytes {
            self.peak_used_bytes = self.used_bytes;
            return self.shrink_to(ALWAYS_KEPT / 4);
        }
        self.shrink_to(self.peak_used_bytes / 4 * 5 + ALWAYS_KEPT - self.used_bytes)
    }
}

/// The blocks that a thread has freed last, oldest first. To the pool they are still in use.
#[derive(Default)]
struct Recent(RefCell<SmallVec<[Mapping; Recent::MAX_BLOCKS + 1]>>);

static RECENT: PerThread<Recent> = PerThread::new();

impl Recent {
    const MAX_BLOCKS: usize = 7;
    const MAX_BYTES: usize = 4 << 20;

    fn reuse(&self, len: usize) -> Option<Mapping> {
        let mut blocks = self.0.borrow_mut();
        let position = blocks.iter().rposition(|mapping| (len..=2 * len).contains(&mapping.len))?;
        Some(blocks.remove(position))
    }

    /// Hands the oldest blocks on to the pool.
    fn shrink_to(&self, bytes: usize) {
        let mut blocks = self.0.borrow_mut();
        while blocks.len() > Self::MAX_BLOCKS
            || blocks.iter().map(|mapping| mapping.len).sum::<usize>() > bytes
        {
            give_to_pool(blocks.remove(0));
        }
    }
}

impl Drop for Recent {
    fn drop(&mut self) {
        // Its thread is ending, outside any call, and a fork must not copy a held lock.
        let _inside = fork_gate::enter();
        self.shrink_to(0);
    }
}

fn give_to_pool(mapping: Mapping) {
    let mut pool = POOL.lock();
    pool.used_bytes -= mapping.len;
    pool.idle_bytes += mapping.len;
    pool.idle.push_back(mapping);
    let (before, limit) = (pool.idle_bytes, pool.limit());
    let evicted = pool.shrink_to(limit);
    if before > limit {
        pool.overflow += before - pool.idle_bytes;
    }
    drop(pool);
    drop(evicted);
}

/// Gives the idle blocks back to the system, but for the few that other threads hold on to.
pub fn release_idle() {
    RECENT.with(|recent| recent.shrink_to(0));
    let mut pool = POOL.lock();
    (pool.overflow, pool.regretted) = (0, 0);
    let _evicted = pool.shrink_to(0);
    drop(pool);
}

/// `release_idle` for the allocator: it allocates nothing, and its caller may be inside the pool.
pub(super) fn try_release_idle() {
    if let Some(mut pool) = POOL.try_lock() {
        pool.idle.clear();
        pool.idle_bytes = 0;
    }
}

struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping is the only owner of its pages.
unsafe impl Send for Mapping {}

impl Mapping {
    fn new(len: usize) -> Option<Self> {
        Some(Self { start: os::memory::map(len)?, len })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages were mapped by `new`, and nothing points into them any more.
        unsafe { os::memory::unmap(self.start.as_ptr(), self.len) };
    }
}

/// Owned memory of unspecified content, aligned to a cache line unless it is tiny.
pub struct Block {
    start: NonNull<u8>,
    /// Zero for a block from the allocator.
    mapped_len: usize,
    fresh: bool,
    /// The bytes between its guard zones, if it has those.
    guarded_len: Option<usize>,
}

// SAFETY: a block is the only owner of its memory, and hands out only raw pointers when shared.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    pub fn new(len: usize) -> Result<Self> {
        let is_guarded = Checks::are_on();
        let total = len.saturating_add(if is_guarded { 2 * GUARD.len() } else { 0 });
        let attempt = || if total < MAPPED_FROM { Self::small(total) } else { Self::large(total) };
        let block = attempt().or_else(|| {
            release_idle();
            attempt()
        });
        let mut block =
            block.ok_or_else(|| error!("out of memory: cannot allocate {len} bytes"))?;
        block.guarded_len = is_guarded.then_some(len);
        // SAFETY: the zones lie inside the new block.
        block.guards().for_each(|zone| unsafe { zone.write(GUARD) });
        Ok(block)
    }

    fn guards(&self) -> impl Iterator<Item = *mut [u8; GUARD.len()]> {
        let offsets = self.guarded_len.into_iter().flat_map(|len| [0, GUARD.len() + len]);
        offsets.map(|offset| self.start.as_ptr().wrapping_add(offset).cast())
    }

    pub fn has_whole_guards(&self) -> bool {
        // SAFETY: the zones lie inside the block, and nothing may write them.
        self.guards().all(|zone| unsafe { zone.read() } == GUARD)
    }

    fn small(len: usize) -> Option<Self> {
        Some(Self {
            start: os::memory::allocate(len)?,
            mapped_len: 0,
            fresh: false,
            guarded_len: None,
        })
    }

    fn large(len: usize) -> Option<Self> {
        // Eight sizes per doubling, so that shapes that differ a little share blocks.
        let len =
            len.checked_next_multiple_of(1 << (len.ilog2() - 3)).filter(|len| *len < 1 << 60)?;
        let from_pool = || {
            let reused = POOL.lock().reuse(len);
            let fresh = reused.is_none();
            let mapping = reused.or_else(|| Mapping::new(len))?;
            let mut pool = POOL.lock();
            pool.note_fresh(if fresh { len } else { 0 });
            let _evicted = pool.note_use(mapping.len);
            drop(pool);
            Some((mapping, fresh))
        };
        let recent = RECENT.with(|recent| recent.reuse(len)).flatten();
        let (mapping, fresh) = recent.map(|mapping| (mapping, false)).or_else(from_pool)?;
        let mapping = std::mem::ManuallyDrop::new(mapping);
        Some(Self { start: mapping.start, mapped_len: mapping.len, fresh, guarded_len: None })
    }

    pub fn floats(count: usize) -> Result<Self> {
        Self::new(count.saturating_mul(size_of::<f32>()))
    }

    pub fn as_ptr<T>(&self) -> *mut T {
        self.start.as_ptr().wrapping_add(self.guarded_len.map_or(0, |_| GUARD.len())).cast()
    }

    /// Whether it came straight from the system, as zeros that take no memory until written.
    pub fn is_fresh(&self) -> bool {
        self.fresh
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if !self.has_whole_guards() {
            checks::note_broken_guard();
        }
        if self.mapped_len == 0 {
            // SAFETY: `small` got the pointer from the allocator.
            return unsafe { os::memory::free(self.start) };
        }
        let mut mapping = Some(Mapping { start: self.start, len: self.mapped_len });
        let room = Recent::MAX_BYTES.min(CHOSEN_LIMIT.unwrap_or(DEFAULT_LIMIT) / 64);
        if self.mapped_len <= room {
            RECENT.with(|recent| {
                recent.0.borrow_mut().extend(mapping.take());
                recent.shrink_to(room);
            });
        }
        mapping.into_iter().for_each(give_to_pool);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_rises_only_by_what_had_to_be_mapped_again() {
        let mut pool = Pool::new();
        pool.note_fresh(5 << 30);
        assert_eq!(pool.limit(), DEFAULT_LIMIT);
        pool.overflow = 2 << 30;
        pool.note_fresh(3 << 30);
        assert_eq!((pool.limit(), pool.overflow), (DEFAULT_LIMIT + (2 << 30), 0));
    }
}
