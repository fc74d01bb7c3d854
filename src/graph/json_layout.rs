//! The white space of the original's symbol files, so that a saved model has the same bytes.

use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{Formatter, Serializer};
use std::io::{Result, Write};

struct Layout {
    /// For each list and object that is still to come, whether each item has a line of its own.
    coming: std::vec::IntoIter<bool>,
    /// The same for those that are open.
    open: Vec<bool>,
}

fn choose_breaks(value: &Value, breaks: &mut Vec<bool>) {
    match value {
        Value::Array(items) => {
            breaks.push(items.len() > 10 || items.iter().any(Value::is_object));
            items.iter().for_each(|item| choose_breaks(item, breaks));
        }
        Value::Object(fields) => {
            breaks.push(fields.len() > 1);
            fields.values().for_each(|field| choose_breaks(field, breaks));
        }
        _ => {}
    }
}

pub fn to_string(value: &Value) -> String {
    let (mut breaks, mut text) = (Vec::new(), Vec::new());
    choose_breaks(value, &mut breaks);
    let layout = Layout { coming: breaks.into_iter(), open: Vec::new() };
    value
        .serialize(&mut Serializer::with_formatter(&mut text, layout))
        .expect("memory takes any text");
    String::from_utf8(text).expect("JSON is UTF-8")
}

impl Layout {
    fn begin(&mut self, out: &mut (impl Write + ?Sized), bracket: &[u8]) -> Result<()> {
        self.open.extend(self.coming.next());
        out.write_all(bracket)
    }

    fn item(&self, out: &mut (impl Write + ?Sized), is_first: bool) -> Result<()> {
        out.write_all(if is_first { b"" } else { b", " })?;
        self.line_break(out, self.open.last().copied())
    }

    fn end(&mut self, out: &mut (impl Write + ?Sized), bracket: &[u8]) -> Result<()> {
        let breaks = self.open.pop();
        self.line_break(out, breaks).and_then(|()| out.write_all(bracket))
    }

    fn line_break(&self, out: &mut (impl Write + ?Sized), breaks: Option<bool>) -> Result<()> {
        if breaks == Some(true) { write!(out, "\n{:1$}", "", 2 * self.open.len()) } else { Ok(()) }
    }
}

impl Formatter for Layout {
    fn begin_array<W: Write + ?Sized>(&mut self, out: &mut W) -> Result<()> {
        self.begin(out, b"[")
    }

    fn begin_array_value<W: Write + ?Sized>(&mut self, out: &mut W, is_first: bool) -> Result<()> {
        self.item(out, is_first)
    }

    fn end_array<W: Write + ?Sized>(&mut self, out: &mut W) -> Result<()> {
        self.end(out, b"]")
    }

    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> Result<()> {
        self.begin(out, b"{")
    }

    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, is_first: bool) -> Result<()> {
        self.item(out, is_first)
    }

    fn begin_object_value<W: Write + ?Sized>(&mut self, out: &mut W) -> Result<()> {
        out.write_all(b": ")
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> Result<()> {
        self.end(out, b"}")
    }
}
