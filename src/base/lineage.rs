//! Which forked child this process is, so that each can draw random numbers of its own.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

static CHILDREN: AtomicU64 = AtomicU64::new(0);
/// A hash of this process's place among its siblings, and of its ancestors' that none has taken.
static BIRTH: AtomicU64 = AtomicU64::new(0);

/// In the parent, before a fork.
pub fn count_child() {
    CHILDREN.fetch_add(1, SeqCst);
}

/// In the child, after a fork.
pub fn become_child() {
    let place = BIRTH.load(SeqCst).rotate_left(23) ^ CHILDREN.swap(0, SeqCst);
    BIRTH.store(place.wrapping_mul(0x9e37_79b9_7f4a_7c15), SeqCst);
}

/// Gives, once in each forked child, a number that tells it from its relatives.
pub fn take_birth() -> Option<u64> {
    Some(BIRTH.swap(0, SeqCst)).filter(|&birth| birth != 0)
}

/// The next child counts as the first again.
pub fn restart_count() {
    CHILDREN.store(0, SeqCst);
}
