//! Stands in for `base::sync`. The library keeps its locks and atomics in statics, which loom's own
//! types cannot be, so each of these borrows one of loom's for the length of an execution.

use crate::execution::Loan;
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

pub struct Mutex<T> {
    loan: Loan,
    value: UnsafeCell<T>,
    /// The bytes of the value before its first use, from which a static starts every execution.
    pristine: UnsafeCell<MaybeUninit<T>>,
    was_used: Cell<bool>,
}

// SAFETY: loom runs all its threads on one of the system's, and `value` is behind loom's lock.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self {
            loan: Loan::new(),
            value: UnsafeCell::new(value),
            pristine: UnsafeCell::new(MaybeUninit::uninit()),
            was_used: Cell::new(false),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        if !self.loan.is_current() {
            let (value, pristine) = (self.value.get(), self.pristine.get().cast::<T>());
            // SAFETY: nobody holds the lock. Only a static outlives an execution, and its first
            // value is a constant, which may be copied any number of times.
            unsafe {
                match self.was_used.replace(true) {
                    true => *value = pristine.read(),
                    false => pristine.write(value.read()),
                }
            }
        }
        MutexGuard { _held: self.loan.lock().lock().unwrap(), value: &self.value }
    }
}

pub struct MutexGuard<'a, T> {
    _held: loom::sync::MutexGuard<'a, ()>,
    value: &'a UnsafeCell<T>,
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held.
        unsafe { &mut *self.value.get() }
    }
}

#[path = "atomic.rs"]
pub mod atomic;

pub mod thread {
    use crate::execution;
    pub use loom::thread::{ThreadId, current};
    use std::io::Result;
    use std::num::NonZero;

    /// One worker, and one spare core for a thread that waits.
    pub fn available_parallelism() -> Result<NonZero<usize>> {
        Ok(const { NonZero::new(2).unwrap() })
    }

    pub fn sleep(_: std::time::Duration) {
        loom::thread::yield_now();
    }

    pub struct Builder;

    impl Builder {
        pub fn new() -> Self {
            Self
        }

        pub fn name(self, _: String) -> Self {
            self
        }

        pub fn spawn(self, body: impl FnOnce() + 'static) -> Result<()> {
            execution::detach(body);
            Ok(())
        }
    }
}
