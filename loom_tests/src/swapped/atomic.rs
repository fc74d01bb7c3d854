//! Atomics that can be statics.
//!
//! loom takes a `SeqCst` load or store as only acquire or release, and would find faults that no
//! machine has. Both are therefore made as read-modify-writes, which always see the latest value.

use crate::execution::Loan;
pub use std::sync::atomic::Ordering;

pub trait Word: Copy {
    fn to_bits(self) -> usize;
    fn from_bits(bits: usize) -> Self;
}

macro_rules! words {
    ($([$($generic:ident)?] $word:ty, $from_bits:expr;)*) => {$(
        impl<$($generic)?> Word for $word {
            fn to_bits(self) -> usize {
                self as usize
            }

            fn from_bits(bits: usize) -> Self {
                $from_bits(bits)
            }
        }
    )*};
}

words! {
    [] bool, |bits| bits != 0;
    [] u8, |bits| bits as u8;
    [] u32, |bits| bits as u32;
    [] usize, |bits| bits;
    [T] *mut T, std::ptr::with_exposed_provenance_mut;
}

pub type AtomicBool = Atomic<bool>;
pub type AtomicU8 = Atomic<u8>;
pub type AtomicU32 = Atomic<u32>;
pub type AtomicUsize = Atomic<usize>;
pub type AtomicPtr<T> = Atomic<*mut T>;

/// loom's word starts at zero, and holds the distance from `initial`.
#[derive(Default)]
pub struct Atomic<T> {
    initial: T,
    loan: Loan,
}

// SAFETY: loom runs all its threads on one of the system's.
unsafe impl<T> Sync for Atomic<T> {}

impl<T: Word> Atomic<T> {
    pub const fn new(initial: T) -> Self {
        Self { initial, loan: Loan::new() }
    }

    fn encode(&self, value: T) -> usize {
        value.to_bits().wrapping_sub(self.initial.to_bits())
    }

    fn decode(&self, bits: usize) -> T {
        T::from_bits(bits.wrapping_add(self.initial.to_bits()))
    }

    pub fn load(&self, order: Ordering) -> T {
        let word = self.loan.word();
        self.decode(if order == Ordering::SeqCst {
            word.fetch_add(0, order)
        } else {
            word.load(order)
        })
    }

    pub fn store(&self, value: T, order: Ordering) {
        self.swap(value, order);
    }

    pub fn swap(&self, value: T, order: Ordering) -> T {
        self.decode(self.loan.word().swap(self.encode(value), order))
    }

    pub fn fetch_add(&self, step: T, order: Ordering) -> T {
        self.decode(self.loan.word().fetch_add(step.to_bits(), order))
    }

    pub fn fetch_sub(&self, step: T, order: Ordering) -> T {
        self.decode(self.loan.word().fetch_sub(step.to_bits(), order))
    }

    pub fn fetch_update(
        &self,
        set_order: Ordering,
        fetch_order: Ordering,
        change: impl Fn(T) -> Option<T>,
    ) -> Result<T, T> {
        let mut seen = self.load(fetch_order);
        loop {
            let (old, new) = (self.encode(seen), self.encode(change(seen).ok_or(seen)?));
            match self.loan.word().compare_exchange(old, new, set_order, fetch_order) {
                Ok(_) => return Ok(seen),
                Err(found) => seen = self.decode(found),
            }
        }
    }
}
