//! One line of a CSV, LibSVM, image list or index file. Whatever is not a number is an error.

use super::text_lines::quoted;
use crate::base::room::{self, CollectLarge};
use crate::base::{Element, Result, bail, ensure, error};

pub trait Number: Element {
    const KIND: &'static str;

    /// The number at the start of `text`, and how many bytes it takes.
    fn parse_start(text: &[u8]) -> Option<(Self, usize)>;

    fn parse_all(text: &[u8]) -> Option<Self> {
        Self::parse_start(text).filter(|&(_, len)| len == text.len()).map(|(value, _)| value)
    }
}

/// The common case, such as `-12.5`: its digits as one number, what to divide them by, and its
/// length. A float32 holds both exactly, so their quotient is correctly rounded.
/// Signs and lengths come in no order, so it takes 16 bytes at once and does not branch on them.
#[inline(always)]
fn short_decimal(text: &[u8]) -> Option<(u32, f32, usize)> {
    const POWERS: [f32; 8] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];
    const EACH_BYTE: u128 = u128::MAX / 255;
    let sign_len = usize::from(*text.first()? == b'-');
    let bytes: &[u8; 16] = text[sign_len..].first_chunk()?;
    // A digit becomes its value, and any other byte sets its top bit in `others`.
    let values = u128::from_le_bytes(*bytes) ^ (EACH_BYTE * u128::from(b'0'));
    let others = (values.wrapping_add(EACH_BYTE * 0x76) | values) & (EACH_BYTE * 0x80);
    let point = others.trailing_zeros() as usize / 8;
    let has_point = *bytes.get(point)? == b'.';
    let end = (others & (others - u128::from(has_point))).trailing_zeros() as usize / 8;
    let count = end - usize::from(has_point);
    if point == 0 || count > 8 || bytes[end].eq_ignore_ascii_case(&b'e') {
        return None;
    }
    let whole_part = u64::MAX >> (64 - 8 * point);
    let joined = values as u64 & whole_part | (values >> 8) as u64 & !whole_part;
    // Neighbours are joined into pairs of digits, then fours, then all eight.
    let steps =
        [(8, 10, 0x00ff_00ff_00ff_00ff), (16, 100, 0xffff_0000_ffff), (32, 10_000, 0xffff_ffff)];
    let digits = steps.iter().fold(joined << (64 - 8 * count), |parts, &(bits, factor, kept)| {
        parts.wrapping_mul(factor).wrapping_add(parts >> bits) & kept
    });
    let scale = POWERS[count - point] * [1.0, -1.0][sign_len];
    (digits < 1 << f32::MANTISSA_DIGITS).then_some((digits as u32, scale, sign_len + end))
}

macro_rules! float {
    ($($type:ty),*) => {$(
        impl Number for $type {
            const KIND: &'static str = "a number";

            #[inline(always)]
            fn parse_start(text: &[u8]) -> Option<(Self, usize)> {
                match short_decimal(text) {
                    Some((digits, scale, len)) => Some((digits as Self / scale as Self, len)),
                    None => fast_float2::parse_partial(text).ok(),
                }
            }
        }
    )*};
}

float!(f32, f64);

impl Number for i64 {
    const KIND: &'static str = "a whole number";

    /// It may be spelled `3.0` or `3e2`, as long as a float64 holds it exactly.
    fn parse_start(text: &[u8]) -> Option<(Self, usize)> {
        let (value, len) = f64::parse_start(text)?;
        if value.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64 {
            return (value as i64 as f64 == value).then_some((value as i64, len));
        }
        Some((str::from_utf8(&text[..len]).ok()?.parse().ok()?, len))
    }
}

fn number<T: Number>(field: &[u8]) -> Result<T> {
    T::parse_all(field).ok_or_else(|| error!("{} is not {}", quoted(field), T::KIND))
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

/// Reads exactly as many values as `row` has room for.
pub fn parse_csv<T: Number>(line: &[u8], row: &mut [T]) -> Result<()> {
    if parse_plain_csv(line, row).is_some() { Ok(()) } else { parse_any_csv(line, row) }
}

/// The fast path: bare numbers with one and the same byte between them.
fn parse_plain_csv<T: Number>(mut rest: &[u8], row: &mut [T]) -> Option<()> {
    let (last, others) = row.split_last_mut()?;
    let first_len = T::parse_start(rest)?.1;
    let separator = if others.is_empty() { b',' } else { *rest.get(first_len)? };
    for slot in others {
        // Found apart from the number, so that the processor can work on several fields at once.
        let end = memchr::memchr(separator, rest)?;
        let (value, _) = T::parse_start(rest).filter(|&(_, len)| len == end)?;
        let after = &rest[end + 1..];
        (*slot, rest) = (value, after.strip_prefix(b" ").unwrap_or(after));
    }
    *last = T::parse_all(rest.trim_ascii_end())?;
    matches!(separator, b',' | b';' | b'\t').then_some(())
}

fn parse_any_csv<T: Number>(line: &[u8], row: &mut [T]) -> Result<()> {
    let split = |separator: u8| {
        let fields = line.split(|&byte| byte == separator).map(<[u8]>::trim_ascii);
        let mut fields = fields.collect_large();
        while fields.len() > row.len() && fields.pop_if(|field| field.is_empty()).is_some() {}
        fields
    };
    // A comma comes last, since beside another separator it is a decimal mark.
    let has = |separator: &u8| line.trim_ascii().contains(separator);
    let mut readings: Vec<_> =
        b";|\t,".iter().filter(|byte| has(byte)).map(|&byte| split(byte)).collect();
    if readings.is_empty() {
        readings.push(words(line).collect_large());
    }
    let fields = readings.iter().find(|fields| fields.len() == row.len()).unwrap_or(&readings[0]);
    let (found, wanted) = (fields.len(), row.len());
    ensure!(found == wanted, "it has {found} values, but the shape of a row needs {wanted}");
    let uses = |mark: u8| fields.iter().any(|field| field.contains(&mark));
    ensure!(
        !(uses(b',') && uses(b'.')),
        "its numbers hold both commas and points, so one may mark thousands: write a point only"
    );
    for (column, (slot, field)) in (1..).zip(row.iter_mut().zip(fields)) {
        *slot =
            parse_field(field).map_err(|error| error.within(format_args!("column {column}")))?;
    }
    Ok(())
}

fn parse_field<T: Number>(field: &[u8]) -> Result<T> {
    let inside = field.strip_prefix(b"\"").and_then(|field| field.strip_suffix(b"\""));
    let field = inside.unwrap_or(field).trim_ascii();
    ensure!(!field.is_empty(), "the value is missing: write a number, or nan");
    let Some(comma) = memchr::memchr(b',', field) else { return number(field) };
    let (whole, fraction) = (&field[..comma], &field[comma + 1..]);
    let digits = whole.strip_prefix(b"-").unwrap_or(whole);
    ensure!(
        fraction.len() != 3 || digits.len() > 3 || digits == b"0",
        "the comma in {} may mark decimals or thousands: write numbers with a point only",
        quoted(field)
    );
    T::parse_all(&[whole, b".", fraction].concat()).map_or_else(|| number(field), Ok)
}

#[derive(Clone, Default)]
pub struct SparseRow {
    pub label: f32,
    /// Columns, in ascending order, and their values.
    pub entries: Vec<(i64, f32)>,
}

/// Reads `label[:weight] [qid:n] column:value ... [# comment]`. Columns count from 0.
pub fn parse_libsvm(line: &[u8], width: usize) -> Result<SparseRow> {
    let mut words = words(&line[..memchr::memchr(b'#', line).unwrap_or(line.len())]);
    let first = words.next().unwrap_or_default();
    let label = first.split(|&byte| byte == b':').next().unwrap_or_default();
    let label = number(label).map_err(|error| error.within("the label"))?;
    let mut entries = Vec::new();
    for word in words.filter(|word| !word.starts_with(b"qid:")) {
        let Some(colon) = word.iter().position(|&byte| byte == b':') else {
            bail!("{} is not of the form column:value", quoted(word));
        };
        let column: i64 = number(&word[..colon])?;
        ensure!(
            (0..width as i64).contains(&column),
            "column {column} is outside a row of {width}: columns count from 0"
        );
        room::push(&mut entries, (column, number(&word[colon + 1..])?));
    }
    entries.sort_unstable_by_key(|&(column, _)| column);
    if let Some(pair) = entries.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        bail!("column {} is given twice", pair[0].0);
    }
    Ok(SparseRow { label, entries })
}

/// Reads `id label... path`. With no `width`, the labels are all the numbers before the path.
pub fn parse_image_list(line: &[u8], width: Option<usize>) -> Result<(u64, Vec<f32>)> {
    // A path may hold spaces, and words that are numbers.
    let line = line.trim_ascii();
    let path_start = memchr::memrchr(b'\t', line).filter(|_| width.is_none());
    let words: Vec<_> = words(&line[..path_start.unwrap_or(line.len())]).collect();
    let Some((id, rest)) = words.split_first() else { bail!("it has no id") };
    let count = width.unwrap_or(rest.len().saturating_sub(path_start.is_none().into()));
    ensure!(count <= rest.len(), "it has fewer than {count} labels");
    let labels = rest[..count].iter().map(|word| number(word)).collect::<Result<_>>()?;
    Ok((number::<i64>(id)? as u64, labels))
}

/// Reads the offset from `key offset`.
pub fn parse_index(line: &[u8]) -> Result<u64> {
    let Some(offset) = words(line).skip(1).last() else { bail!("it needs a key and an offset") };
    u64::try_from(number::<i64>(offset)?).map_err(|_| error!("the offset is negative"))
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn short_decimals_are_rounded_like_any_other(text in "-?[0-9]{0,9}(\\.[0-9]{0,12})?(e-?[0-9])?") {
            let bytes = text.as_bytes();
            assert_eq!(f32::parse_all(bytes).map(f32::to_bits), text.parse().ok().map(f32::to_bits));
            assert_eq!(f64::parse_all(bytes).map(f64::to_bits), text.parse().ok().map(f64::to_bits));
        }

        #[test]
        fn so_are_those_with_more_of_the_line_behind_them(
            text in "-?[0-9]{1,6}(\\.[0-9]{0,7})?(e-?[0-9])?",
            rest in "[,;é][0-9.,-]{0,20}",
        ) {
            let line = format!("{text}{rest}");
            let (single, len) = f32::parse_start(line.as_bytes()).unwrap();
            assert_eq!((single.to_bits(), len), (text.parse::<f32>().unwrap().to_bits(), text.len()));
            assert_eq!(f64::parse_start(line.as_bytes()), Some((text.parse().unwrap(), text.len())));
        }
    }
}
