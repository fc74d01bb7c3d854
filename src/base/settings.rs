//! Environment variables. Callers read each once, at first use.

use std::io::Write;
use std::str::FromStr;

/// The parsed value of a variable. One that does not parse is ignored, with a warning.
pub fn get<T: FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok().filter(|text| !text.trim().is_empty())?;
    let value = text.trim().parse().ok();
    if value.is_none() {
        warn(&format!("ignoring {name}={text}, which is not a valid value"));
    }
    value
}

/// Unlike `eprintln!`, does not panic when standard error is closed.
pub fn warn(message: &str) {
    let _ = writeln!(std::io::stderr(), "remx: {message}");
}
