//! The two ways in which a thread waits: on a futex, and by spinning.

use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

/// Long enough to bridge the gap between two loops of a plan, or two calls from Python.
const SPIN: Duration = Duration::from_micros(300);

fn futex(word: &AtomicU32, operation: libc::c_int, value: u32) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    let no_timeout = std::ptr::null::<libc::timespec>();
    // SAFETY: the address is that of a live atomic, and these operations take no other pointer.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, no_timeout) };
}

/// Returns at once if `word` is not `seen`, and else after a `wake`, or spuriously.
pub fn sleep_on(word: &AtomicU32, seen: u32) {
    futex(word, libc::FUTEX_WAIT, seen);
}

pub fn wake(word: &AtomicU32, sleepers: usize) {
    futex(word, libc::FUTEX_WAKE, sleepers.min(i32::MAX as usize) as u32);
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
