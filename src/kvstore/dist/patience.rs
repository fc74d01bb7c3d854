//! How a rank waits for the others: without holding a core, and not for ever.

use crate::base::{Error, Result, ensure, settings};
use once_cell::sync::{Lazy, OnceCell};
use std::time::{Duration, Instant};

const WARN_AFTER: Duration = Duration::from_secs(60);

static LIMIT: Lazy<Duration> = Lazy::new(|| match settings::get("REMX_DIST_TIMEOUT") {
    Some(0) => Duration::MAX,
    seconds => Duration::from_secs(seconds.unwrap_or(1800)),
});

static JOB_FAILURE: OnceCell<Error> = OnceCell::new();

/// Ends every wait for the other ranks, present or future.
pub fn note_job_failure(error: Error) {
    let _ = JOB_FAILURE.set(error);
}

pub fn check_job() -> Result<()> {
    JOB_FAILURE.get().cloned().map_or(Ok(()), Err)
}

/// How long to sleep between two looks at something that has not moved for `quiet`.
pub fn pause_after(quiet: Duration) -> Duration {
    (quiet / 16).clamp(Duration::from_micros(10), Duration::from_millis(1))
}

/// One wait for the other ranks.
#[derive(Clone)]
pub struct Patience {
    subject: String,
    since: Instant,
    has_warned: bool,
}

impl Patience {
    pub fn new(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), since: Instant::now(), has_warned: false }
    }

    pub fn limit() -> Duration {
        *LIMIT
    }

    pub fn since(&self) -> Instant {
        self.since
    }

    /// Warns once if the wait is long, and fails if it is too long.
    pub fn check(&mut self) -> Result<()> {
        check_job()?;
        let (waited, subject) = (self.since.elapsed(), &self.subject);
        let complaint =
            || format!("not every rank has come to {subject} after {} s", waited.as_secs());
        ensure!(waited < *LIMIT, "{}. REMX_DIST_TIMEOUT sets this limit", complaint());
        if waited > WARN_AFTER && !self.has_warned {
            self.has_warned = true;
            settings::warn(&format!("{}: still waiting", complaint()));
        }
        Ok(())
    }
}
