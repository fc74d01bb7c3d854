//! `REMX_CHECK`, which trades speed for finding a fault at the operator that causes it.

use super::settings;
use once_cell::sync::Lazy;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Lies before and after each buffer.
pub const GUARD: [u8; 256] = [0xa5; 256];

static BROKEN_GUARDS: AtomicUsize = AtomicUsize::new(0);

pub fn note_broken_guard() {
    BROKEN_GUARDS.fetch_add(1, Relaxed);
}

/// How many buffers have been freed with a guard zone overwritten.
pub fn broken_guard_count() -> usize {
    BROKEN_GUARDS.load(Relaxed)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checks {
    Off,
    /// Each task runs at once and unfused, and buffers have guard zones.
    Faults,
    /// An operator must not make a NaN or an infinity from finite inputs either.
    Numbers,
}

impl std::str::FromStr for Checks {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text {
            "0" => Ok(Self::Off),
            "1" => Ok(Self::Faults),
            "nan" => Ok(Self::Numbers),
            _ => Err(()),
        }
    }
}

impl Checks {
    pub fn level() -> Self {
        static LEVEL: Lazy<Checks> =
            Lazy::new(|| settings::get("REMX_CHECK").unwrap_or(Checks::Off));
        *LEVEL
    }

    pub fn are_on() -> bool {
        Self::level() > Self::Off
    }
}
