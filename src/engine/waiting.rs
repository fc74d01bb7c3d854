//! The two ways in which a thread waits: on a futex, and by spinning.

pub use crate::os::threads::{sleep_on, wake};
use std::time::{Duration, Instant};

/// Long enough to bridge the gap between two loops of a plan, or two calls from Python.
const SPIN: Duration = Duration::from_micros(300);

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
