//! An event counter to spin or sleep on. It is a bare futex, so a fork leaves nothing to repair.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// Long enough to bridge the gap between two loops of a plan, or two calls from Python.
const SPIN: Duration = Duration::from_micros(300);

#[repr(align(128))]
pub struct Signal {
    epoch: AtomicU32,
    sleepers: AtomicU32,
}

impl Signal {
    pub const fn new() -> Self {
        Self { epoch: AtomicU32::new(0), sleepers: AtomicU32::new(0) }
    }

    /// Read this before checking the condition to wait for, so that no event is missed.
    pub fn epoch(&self) -> u32 {
        self.epoch.load(SeqCst)
    }

    pub fn notify(&self, sleepers_to_wake: usize) {
        self.epoch.fetch_add(1, SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            self.futex(libc::FUTEX_WAKE, sleepers_to_wake.min(i32::MAX as usize) as u32);
        }
    }

    /// Returns after a `notify` later than `seen`, or spuriously.
    pub fn sleep(&self, seen: u32) {
        self.sleepers.fetch_add(1, SeqCst);
        self.futex(libc::FUTEX_WAIT, seen);
        self.sleepers.fetch_sub(1, SeqCst);
    }

    /// In a forked child, whose sleepers did not come along.
    pub fn forget_sleepers(&self) {
        self.sleepers.store(0, SeqCst);
    }

    fn futex(&self, operation: libc::c_int, value: u32) {
        let operation = operation | libc::FUTEX_PRIVATE_FLAG;
        let no_timeout = std::ptr::null::<libc::timespec>();
        // SAFETY: the address is that of a live atomic, and these operations take no other pointer.
        unsafe {
            libc::syscall(libc::SYS_futex, self.epoch.as_ptr(), operation, value, no_timeout)
        };
    }
}

/// Spins briefly. Returns whether `happened` came true.
pub fn spin_until(happened: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..256 {
            if happened() {
                return true;
            }
            std::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN {
            return false;
        }
        // The thread that we wait for may need this very core.
        std::thread::yield_now();
    }
}
