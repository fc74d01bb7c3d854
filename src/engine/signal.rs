//! An event counter to spin or sleep on. It is a bare futex, so a fork leaves nothing to repair.

use super::waiting;
use crate::base::sync::atomic::{AtomicU32, Ordering::SeqCst};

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
            waiting::wake(&self.epoch, sleepers_to_wake);
        }
    }

    /// Returns after a `notify` later than `seen`, or spuriously.
    pub fn sleep(&self, seen: u32) {
        self.sleepers.fetch_add(1, SeqCst);
        waiting::sleep_on(&self.epoch, seen);
        self.sleepers.fetch_sub(1, SeqCst);
    }

    /// In a forked child, whose sleepers did not come along.
    pub fn forget_sleepers(&self) {
        self.sleepers.store(0, SeqCst);
    }
}
