//! Tracks the slices that are lent out of one buffer, as a `RefCell` does for one value.
//!
//! Tensors are handles that can be cloned and sent, so the borrow checker cannot see that two name
//! the same bytes. An access that would break a slice's promise is a panic here, and so an error of
//! its call, where it would otherwise be undefined behaviour.

use crate::base::sync::Mutex;
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
}

type Open = SmallVec<[(Range<usize>, Use); 1]>;

#[derive(Default)]
pub struct Loans {
    open: Mutex<Open>,
    /// How many are open for each use. They spare nearly every access the lock.
    counts: [AtomicU32; 2],
}

fn assert_free(open: &Open, bytes: &Range<usize>, purpose: Use) {
    let collides = |(other, its_purpose): &(Range<usize>, Use)| {
        other.start.max(bytes.start) < other.end.min(bytes.end)
            && [purpose, *its_purpose].contains(&Use::Write)
    };
    assert!(!open.iter().any(collides), "memory is used while a slice of it is lent");
}

impl Loans {
    /// For a kernel that is about to use these bytes through a pointer.
    #[inline]
    pub fn check(&self, bytes: impl FnOnce() -> Range<usize>, purpose: Use) {
        let any = |purpose: Use| self.counts[purpose as usize].load(Ordering::Acquire) > 0;
        if any(Use::Write) || purpose == Use::Write && any(Use::Read) {
            assert_free(&self.open.lock(), &bytes(), purpose);
        }
    }

    /// Each must be matched by a `close` with the same arguments.
    pub fn open(&self, bytes: Range<usize>, purpose: Use) {
        let mut open = self.open.lock();
        assert_free(&open, &bytes, purpose);
        open.push((bytes, purpose));
        self.count(purpose, 1);
    }

    pub fn close(&self, bytes: Range<usize>, purpose: Use) {
        let mut open = self.open.lock();
        if let Some(position) = open.iter().position(|loan| *loan == (bytes.clone(), purpose)) {
            open.swap_remove(position);
            self.count(purpose, -1);
        }
    }

    /// The lock must be held.
    fn count(&self, purpose: Use, change: i32) {
        let count = &self.counts[purpose as usize];
        count.store(count.load(Ordering::Relaxed).wrapping_add_signed(change), Ordering::Release);
    }
}
