//! The numbers of every text format. Whatever is not a number is an error.

use crate::base::{Element, Error, Result, error};

pub trait Number: Element {
    const KIND: &'static str;

    fn parse(text: &str) -> Option<Self>;
}

impl Number for f32 {
    const KIND: &'static str = "a number";

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl Number for f64 {
    const KIND: &'static str = "a number";

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

impl Number for i64 {
    const KIND: &'static str = "a whole number";

    /// It may be spelled `3.0` or `3e2`, as long as a float64 holds it exactly.
    fn parse(text: &str) -> Option<Self> {
        let is_exact = |value: &f64| {
            value.fract() == 0.0 && value.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64
        };
        text.parse().ok().or_else(|| f64::parse(text).filter(is_exact).map(|value| value as i64))
    }
}

pub fn number<T: Number>(field: &[u8]) -> Result<T> {
    str::from_utf8(field).ok().and_then(T::parse).ok_or_else(|| not_a_number::<T>(field))
}

#[cold]
pub fn not_a_number<T: Number>(field: &[u8]) -> Error {
    error!("{} is not {}", quoted(field), T::KIND)
}

/// A field as an error message shows it.
pub fn quoted(field: &[u8]) -> String {
    const LONGEST: usize = 40;
    let text = String::from_utf8_lossy(&field[..field.len().min(LONGEST)]);
    format!("'{}{}'", text.escape_debug(), if field.len() > LONGEST { "..." } else { "" })
}

/// What a spreadsheet leaves of a failed formula, such as `#DIV/0!` or `#N/A`.
fn is_spreadsheet_error(word: &str) -> bool {
    let is_shouted = word.starts_with('#') && !word.contains(char::is_lowercase);
    is_shouted && (word.starts_with("#N") || word.ends_with(['!', '?']))
}

pub fn is_comment(text: &[u8]) -> bool {
    let first_word = text.split(|byte| b" \t,;|".contains(byte)).next().unwrap_or_default();
    text.starts_with(b"#") && !is_spreadsheet_error(&String::from_utf8_lossy(first_word))
}

/// Whether a field is a name, and not a number, a mistyped one or a mark for a missing one. Only
/// a line of names is taken for a header, so that a bad first row is reported and not dropped.
pub fn is_name(field: &str) -> bool {
    const VALUES: [&str; 11] =
        ["nan", "inf", "infinity", "na", "n/a", "null", "none", "nil", "missing", "true", "false"];
    let word = field.trim_matches(|character: char| !character.is_alphanumeric());
    word.starts_with(char::is_alphabetic)
        && !VALUES.iter().any(|value| word.eq_ignore_ascii_case(value))
        && !is_spreadsheet_error(field)
}
