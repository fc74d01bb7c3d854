//! The Chrome trace. It is valid JSON after every dump: the next one writes over the closing lines.

use super::event::{Detail, Event, SpanKind, quote};
use crate::base::{Error, Result};
use std::borrow::Cow;
use std::fs::OpenOptions;
use std::io::{BufWriter, Seek, SeekFrom, Write};

const CLOSING: &str = "\n],\n\"displayTimeUnit\": \"ms\"\n}\n";

pub struct TraceFile {
    path: Cow<'static, str>,
    /// Where the closing lines begin, once the file has been written.
    events_end: Option<u64>,
}

impl TraceFile {
    pub const DEFAULT: Self = Self { path: Cow::Borrowed("profile.json"), events_end: None };

    pub fn replacing(path: &str) -> Self {
        if std::fs::symlink_metadata(path).is_ok_and(|found| found.is_file()) {
            // If this fails, the first dump truncates the file or reports why it cannot.
            let _ = std::fs::remove_file(path);
        }
        Self { path: path.to_owned().into(), events_end: None }
    }

    pub fn rename_for_child(&mut self) {
        let path = format!("{}.{}", self.path, std::process::id());
        *self = Self { path: path.into(), events_end: None };
    }

    pub fn append(&mut self, events: &[Event]) -> Result<()> {
        let end = self.write(events).map_err(|cause| {
            // Takes back the part that was written, and closes the earlier events again.
            if self.events_end.is_some() {
                let _ = self.write(&[]);
            }
            Error::from(cause).within(format_args!("cannot write the trace {}", self.path))
        })?;
        self.events_end = end;
        Ok(())
    }

    fn write(&self, events: &[Event]) -> std::io::Result<Option<u64>> {
        let file = OpenOptions::new().write(true).create(true).truncate(false).open(&*self.path)?;
        let (found, pid) = (file.metadata()?, std::process::id());
        // The program may have moved or emptied the file since the last dump.
        let resume_at = self.events_end.filter(|&end| found.len() >= end);
        let mut out = BufWriter::new(file);
        if found.is_file() {
            out.get_ref().set_len(resume_at.unwrap_or(0))?;
            out.seek(SeekFrom::End(0))?;
        }
        if resume_at.is_none() {
            write!(out, "{{\n\"traceEvents\": [\n")?;
            let naming = r#""name": "process_name", "ph": "M", "args": {"name": "remx"}"#;
            write!(out, r#"{{{naming}, "pid": {pid}}}"#)?;
        }
        for event in events {
            write_event(&mut out, event, pid)?;
        }
        let end = found.is_file().then(|| out.stream_position()).transpose()?;
        out.write_all(CLOSING.as_bytes())?;
        out.flush()?;
        Ok(end)
    }
}

fn write_event(out: &mut impl Write, event: &Event, pid: u32) -> std::io::Result<()> {
    let (name, category, thread) = (quote(&event.name), quote(&event.category), event.thread);
    let mut line = |phase: char, time: u64, extra: &str| {
        write!(out, ",\n{{\"name\": {name}, \"cat\": {category}, \"ph\": \"{phase}\", ")?;
        write!(out, "\"ts\": {time}, {extra}\"pid\": {pid}, \"tid\": {thread}}}")
    };
    let value = |value: &dyn std::fmt::Display| format!("\"args\": {{{name}: {value}}}, ");
    match event.detail {
        Detail::Span { kind, start } => {
            let (begin, end, extra) = match kind {
                SpanKind::Nested => ('B', 'E', String::new()),
                SpanKind::Async => ('b', 'e', format!("\"id\": {thread}, ")),
                SpanKind::Frame => ('(', ')', String::new()),
            };
            line(begin, start, &extra)?;
            line(end, event.time, &extra)
        }
        Detail::Counter(count) => line('C', event.time, &value(&count)),
        Detail::Memory(bytes) => line('C', event.time, &value(&bytes)),
        Detail::Marker(scope) => line('n', event.time, &format!("\"s\": \"{scope}\", ")),
    }
}
