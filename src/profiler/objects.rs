//! The objects with which a program marks its own work in the trace.

use super::event::{self, Detail, Event, SpanKind};
use super::{Category, is_recording, record};
use crate::base::params::choices;
use crate::base::sync::Mutex;

choices! {
    pub enum MarkerScope {
        Global = "global", Process = "process", Thread = "thread", Task = "task", Marker = "marker",
    }
}

fn record_own(name: &str, category: &str, detail: Detail) {
    if is_recording(Category::User) {
        record(Event::now(name.to_owned().into(), category.to_owned().into(), detail));
    }
}

/// A category of the program's own.
pub struct Domain(pub String);

impl Domain {
    pub fn task(&self, name: &str) -> Duration {
        Duration::new(name, self.0.clone(), SpanKind::Async)
    }

    pub fn frame(&self, name: &str) -> Duration {
        Duration::new(name, format!("{},frame", self.0), SpanKind::Frame)
    }

    pub fn counter(&self, name: &str) -> Counter {
        Counter { name: name.into(), category: self.0.clone(), value: Mutex::new(0) }
    }

    pub fn mark(&self, name: &str, scope: MarkerScope) {
        let letter = match scope {
            MarkerScope::Global => 'g',
            MarkerScope::Process | MarkerScope::Marker => 'p',
            MarkerScope::Thread | MarkerScope::Task => 't',
        };
        record_own(name, &format!("{},instant_marker", self.0), Detail::Marker(letter));
    }
}

/// A task, frame or event: something that is started and stopped.
pub struct Duration {
    name: String,
    category: String,
    kind: SpanKind,
    started: Mutex<Option<u64>>,
}

impl Duration {
    fn new(name: &str, category: String, kind: SpanKind) -> Self {
        Self { name: name.into(), category, kind, started: Mutex::new(None) }
    }

    pub fn event(name: &str) -> Self {
        Self::new(name, "event".into(), SpanKind::Nested)
    }

    pub fn start(&self) {
        *self.started.lock() = Some(event::now());
    }

    /// Does nothing unless it was started.
    pub fn stop(&self) {
        if let Some(start) = self.started.lock().take() {
            record_own(&self.name, &self.category, Detail::Span { kind: self.kind, start });
        }
    }
}

pub struct Counter {
    name: String,
    category: String,
    value: Mutex<u64>,
}

impl Counter {
    pub fn update(&self, change: impl FnOnce(u64) -> u64) {
        let mut value = self.value.lock();
        *value = change(*value);
        record_own(&self.name, &self.category, Detail::Counter(*value));
    }
}
