//! Locks, atomics and threads. The engine and the profiler take them from here alone, so that
//! `loom_tests/` can put loom's in their place.
//!
//! Locks are `std::sync`, because a contended `parking_lot` lock can hang a forked child.
//! Poisoning is ignored: a caught panic must leave the library usable.

pub use std::sync::{MutexGuard, atomic};
pub use std::thread;

use std::sync::{PoisonError, TryLockError};

#[derive(Debug, Default)]
pub struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}
