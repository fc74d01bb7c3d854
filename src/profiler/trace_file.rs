//! The Chrome trace. It is valid JSON after every dump: the next one writes over the closing lines.

use super::event::{Detail, Event, SpanKind};
use crate::base::Result;
#[cfg(not(loom))]
use crate::formats::{paths::local_path, safe_save};
use serde_json::{Value, json};
use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

#[cfg(loom)]
#[path = "../../loom_tests/src/swapped/safe_save.rs"]
mod safe_save;
#[cfg(loom)]
use safe_save::local_path;

/// The events lie between these two, since they are written a few at a time.
const OPENING: &str = "{\n\"traceEvents\": [\n";
const CLOSING: &str = "\n],\n\"displayTimeUnit\": \"ms\"\n}\n";

pub struct TraceFile {
    path: Cow<'static, str>,
    /// Where the closing lines begin, once the file has been written.
    events_end: Option<u64>,
}

impl TraceFile {
    pub const DEFAULT: Self = Self { path: Cow::Borrowed("profile.json"), events_end: None };

    pub fn replacing(path: &str) -> Self {
        if let Ok(old) = local_path(path)
            && old.symlink_metadata().is_ok_and(|found| found.is_file())
        {
            // If this fails, the first dump replaces the file or reports why it cannot.
            let _ = std::fs::remove_file(old);
        }
        Self { path: path.to_owned().into(), events_end: None }
    }

    pub fn rename_for_child(&mut self) {
        let path = format!("{}.{}", self.path, std::process::id());
        *self = Self { path: path.into(), events_end: None };
    }

    pub fn append(&mut self, events: &[Event]) -> Result<()> {
        self.write(events).map_err(|error| error.within("cannot write the trace"))
    }

    fn write(&mut self, events: &[Event]) -> Result<()> {
        let (path, pid) = (local_path(&*self.path)?, std::process::id());
        let rest = |out: &mut dyn Write| -> Result<()> {
            events.iter().try_for_each(|event| write_event(out, event, pid))?;
            Ok(out.write_all(CLOSING.as_bytes())?)
        };
        // The program may have moved or emptied the file since the last dump.
        match self.events_end.filter(|&end| events_end_in(path) >= Some(end)) {
            Some(end) => safe_save::save_from(path, end, &rest)?,
            None => safe_save::save(path, &|out| {
                let naming = json!({"name": "process_name", "ph": "M", "args": {"name": "remx"}, "pid": pid});
                write!(out, "{OPENING}{naming}")?;
                rest(out)
            })?,
        }
        self.events_end = events_end_in(path);
        Ok(())
    }
}

/// A pipe or a device has no such place, and gets a trace of its own from each dump.
fn events_end_in(path: &Path) -> Option<u64> {
    path.metadata().ok().filter(|found| found.is_file())?.len().checked_sub(CLOSING.len() as u64)
}

fn write_event(out: &mut dyn Write, event: &Event, pid: u32) -> std::io::Result<()> {
    let Event { name, category, thread, .. } = event;
    let mut line = |phase: char, time: u64, extra: Option<(&str, Value)>| {
        let mut fields = json!({"name": name, "cat": category, "ph": phase, "ts": time, "pid": pid, "tid": thread});
        extra.into_iter().for_each(|(key, value)| fields[key] = value);
        write!(out, ",\n{fields}")
    };
    let value = |value: Value| Some(("args", json!({&**name: value})));
    match event.detail {
        Detail::Span { kind, start } => {
            let (begin, end, extra) = match kind {
                SpanKind::Nested => ('B', 'E', None),
                SpanKind::Async => ('b', 'e', Some(("id", json!(thread)))),
                SpanKind::Frame => ('(', ')', None),
            };
            line(begin, start, extra.clone())?;
            line(end, event.time, extra)
        }
        Detail::Counter(count) => line('C', event.time, value(count.into())),
        Detail::Memory(bytes) => line('C', event.time, value(bytes.into())),
        Detail::Marker(scope) => line('n', event.time, Some(("s", json!(scope)))),
    }
}
