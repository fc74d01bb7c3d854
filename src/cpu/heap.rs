//! The allocator of Rust's own values. Rust aborts when one of those cannot be allocated, so when the
//! system refuses, a reserve that was set aside at load takes over. Calls are refused before it
//! runs out. Whatever grows with the data must be allocated fallibly: see `base::room`.

use super::memory;
use crate::base::sync::Mutex;
use crate::base::{Result, ensure, room};
use linked_list_allocator::Heap;
use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Address space only, until it is used.
const RESERVE_LEN: usize = 16 << 20;

static mut RESERVE_BYTES: [u8; RESERVE_LEN] = [0; RESERVE_LEN];
static RESERVE: Mutex<Heap> = Mutex::new(Heap::empty());
static IS_HALF_SPENT: AtomicBool = AtomicBool::new(false);

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve;

struct WithReserve;

fn is_in_reserve(start: *mut u8) -> bool {
    start.addr().wrapping_sub((&raw const RESERVE_BYTES).addr()) < RESERVE_LEN
}

#[cold]
fn with_reserve<T>(body: impl FnOnce(&mut Heap) -> T) -> T {
    let mut reserve = RESERVE.lock();
    if reserve.size() == 0 {
        // SAFETY: this happens once, and nothing else touches those bytes.
        unsafe { reserve.init((&raw mut RESERVE_BYTES).cast(), RESERVE_LEN) };
    }
    let result = body(&mut reserve);
    IS_HALF_SPENT.store(reserve.used() > RESERVE_LEN / 2, Relaxed);
    result
}

#[cold]
unsafe fn rescue(layout: Layout) -> *mut u8 {
    memory::try_release_idle();
    // SAFETY: the caller's layout is not empty.
    let start = NonNull::new(unsafe { System.alloc(layout) });
    let from_reserve = || with_reserve(|reserve| reserve.allocate_first_fit(layout).ok());
    start.or_else(|| (!room::may_fail()).then(from_reserve)?).map_or(null_mut(), NonNull::as_ptr)
}

// SAFETY: every block goes back to the allocator that gave it, which its address tells.
#[allow(unsafe_op_in_unsafe_fn)]
unsafe impl GlobalAlloc for WithReserve {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let start = System.alloc(layout);
        if start.is_null() { rescue(layout) } else { start }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let start = System.alloc_zeroed(layout);
        if !start.is_null() {
            return start;
        }
        let start = rescue(layout);
        if !start.is_null() {
            start.write_bytes(0, layout.size());
        }
        start
    }

    #[inline]
    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        if is_in_reserve(start) {
            with_reserve(|reserve| reserve.deallocate(NonNull::new_unchecked(start), layout));
        } else {
            System.dealloc(start, layout);
        }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let grown = if is_in_reserve(old) { null_mut() } else { System.realloc(old, layout, size) };
        if !grown.is_null() {
            return grown;
        }
        let new = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
        if !new.is_null() {
            new.copy_from_nonoverlapping(old, size.min(layout.size()));
            self.dealloc(old, layout);
        }
        new
    }
}

/// Whether a call should first ask `check_room`.
#[inline]
pub fn is_short() -> bool {
    IS_HALF_SPENT.load(Relaxed)
}

/// Fails unless the system gives memory again.
#[cold]
pub fn check_room() -> Result<()> {
    let probe = Layout::new::<[u8; 64 << 10]>();
    // SAFETY: the layout is not empty, and the block is freed as it was allocated.
    unsafe {
        let start = std::hint::black_box(System.alloc(probe));
        ensure!(!start.is_null(), "out of memory: free some arrays or other objects");
        System.dealloc(start, probe);
    }
    Ok(())
}
