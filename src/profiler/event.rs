//! What the profiler records.

use once_cell::sync::Lazy;
use std::borrow::Cow;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Instant, SystemTime};

pub type Name = Cow<'static, str>;

#[derive(Clone, Copy)]
pub enum SpanKind {
    /// Lies within its thread's other spans.
    Nested,
    /// May overlap others, and end on another thread.
    Async,
    Frame,
}

pub enum Detail {
    Span {
        kind: SpanKind,
        start: u64,
    },
    Counter(u64),
    /// Bytes in use.
    Memory(i64),
    /// The first letter of its scope.
    Marker(char),
}

pub struct Event {
    pub name: Name,
    pub category: Name,
    pub thread: u32,
    /// When it happened or ended.
    pub time: u64,
    pub detail: Detail,
}

impl Event {
    pub fn now(name: Name, category: Name, detail: Detail) -> Self {
        static THREADS_SEEN: AtomicU32 = AtomicU32::new(0);
        thread_local!(static THREAD: u32 = THREADS_SEEN.fetch_add(1, Relaxed));
        Self { name, category, thread: THREAD.with(|id| *id), time: now(), detail }
    }
}

/// Microseconds since 1970, on a clock that never goes back.
pub fn now() -> u64 {
    static ORIGIN: Lazy<(Instant, std::time::Duration)> =
        Lazy::new(|| (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()));
    (ORIGIN.1 + ORIGIN.0.elapsed()).as_micros() as u64
}
