//! One line of a LibSVM, image list or index file.

use super::numbers::{number, quoted};
use crate::base::room;
use crate::base::{Result, bail, ensure, error};

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

#[derive(Clone, Default)]
pub struct SparseRow {
    pub label: f32,
    /// Columns, in ascending order, and their values.
    pub entries: Vec<(i64, f32)>,
}

/// Splits `label[:weight] [qid:n] column:value ... [# comment]` into its label and its entries.
fn libsvm_words(line: &[u8]) -> (&[u8], impl Iterator<Item = Result<(i64, &[u8])>>) {
    let mut words = words(&line[..memchr::memchr(b'#', line).unwrap_or(line.len())]);
    let label = words.next().and_then(|first| first.split(|&byte| byte == b':').next());
    let entries = words.filter(|word| !word.starts_with(b"qid:")).map(|word| {
        let Some(colon) = word.iter().position(|&byte| byte == b':') else {
            bail!("{} is not of the form column:value", quoted(word));
        };
        Ok((number(&word[..colon])?, &word[colon + 1..]))
    });
    (label.unwrap_or(line), entries)
}

pub fn has_column_zero(libsvm_line: &[u8]) -> bool {
    libsvm_words(libsvm_line).1.any(|entry| matches!(entry, Ok((0, _))))
}

/// The file counts its columns from `first_column`, and the result from 0.
pub fn parse_libsvm(line: &[u8], width: usize, first_column: i64) -> Result<SparseRow> {
    let (label, given) = libsvm_words(line);
    let label = number(label).map_err(|error| error.within("the label"))?;
    let mut entries: Vec<(i64, f32)> = Vec::new();
    for entry in given {
        let (column, value) = entry?;
        ensure!(
            (0..width as i64).contains(&column.saturating_sub(first_column)),
            "column {column} is outside a row of {width}: columns count from {first_column}, \
             which the option ?indexing_mode=0 or 1 sets"
        );
        room::push(&mut entries, (column - first_column, number(value)?));
    }
    entries.sort_unstable_by_key(|&(column, _)| column);
    // Hashed features may share a column. The original's `dot` takes them as their sum.
    entries.dedup_by(|later, kept| {
        let is_repeated = later.0 == kept.0;
        if is_repeated {
            kept.1 += later.1;
        }
        is_repeated
    });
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
