//! Streams the rows of CSV files.

use super::csv_dialect::{Dialect, Options};
use super::data_uri::DataUri;
use super::input_files::InputFile;
use super::numbers::{Number, is_comment, number};
use super::text_lines::{Place, TextRows, open_text};
use crate::base::Result;
use crate::base::room::{self, CollectLarge};
use csv_core::ReadRecordResult;
use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

const BLOCK_LEN: usize = 1 << 16;

/// Spaces, quotes behind a space, a byte order mark where files were joined, and DOS's end mark.
fn is_padding(character: char) -> bool {
    character.is_whitespace() || matches!(character, '"' | '\u{FEFF}' | '\x1A')
}

/// A field without its padding, or a comment that ends the line.
pub(super) fn tidy(field: &str) -> &str {
    let field = field.trim_start_matches(is_padding);
    field.split_once(" #").map_or(field, |halves| halves.0).trim_end_matches(is_padding)
}

#[derive(Clone)]
pub(super) struct Record {
    bytes: Vec<u8>,
    /// Where each field ends in `bytes`.
    ends: Vec<usize>,
    offset: u64,
}

impl Record {
    pub fn fields(&self) -> impl Iterator<Item = &[u8]> {
        self.ends
            .iter()
            .scan(0, |start, &end| Some(&self.bytes[std::mem::replace(start, end)..end]))
    }

    /// Each field as text, if it is that. One check of the record is faster than one of each field.
    pub fn texts(&self) -> impl Iterator<Item = Result<&str, &[u8]>> {
        let all = str::from_utf8(&self.bytes).unwrap_or_default();
        self.ends.iter().scan(0, move |start, &end| {
            let place = std::mem::replace(start, end)..end;
            let field = || &self.bytes[place.clone()];
            Some(
                all.get(place.clone())
                    .map_or_else(|| str::from_utf8(field()).map_err(|_| field()), Ok),
            )
        })
    }

    fn is_comment(&self) -> bool {
        let Some(first) = self.fields().next().filter(|field| is_comment(field)) else {
            return false;
        };
        // `#rain,1,2` is a row with a name.
        let is_named_row = first.get(1).is_some_and(u8::is_ascii_alphabetic)
            && !first.contains(&b' ')
            && self.fields().any(|field| number::<f64>(field.trim_ascii()).is_ok());
        // A stray quote in a comment takes in the rows below, which must not go with it.
        !is_named_row && memchr::memchr2(b'\n', b'\r', &self.bytes).is_none()
    }

    fn is_empty(&self) -> bool {
        self.fields()
            .all(|field| str::from_utf8(field).is_ok_and(|text| text.chars().all(is_padding)))
    }
}

/// The records of one file, less blank lines and comments.
pub(super) struct Records {
    file: InputFile,
    parser: csv_core::Reader,
    block: Vec<u8>,
    /// What the parser has not taken of `block`.
    unread: Range<usize>,
    /// How much it has taken of the file.
    position: u64,
    /// Room for the longest record so far.
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// Spaces line up columns, so a run of them is one delimiter.
    joins_delimiters: bool,
}

fn double<T: Clone + Default>(list: &mut Vec<T>) {
    let more = list.len().max(64);
    room::reserve(list, more);
    list.resize(list.len() + more, T::default());
}

impl Records {
    pub fn open(path: Arc<Path>, delimiter: u8) -> Result<Self> {
        Ok(Self {
            file: open_text(path)?,
            parser: csv_core::ReaderBuilder::new().delimiter(delimiter).build(),
            block: room::filled(0, BLOCK_LEN),
            unread: 0..0,
            position: 0,
            bytes: Vec::new(),
            ends: Vec::new(),
            joins_delimiters: delimiter == b' ',
        })
    }

    fn next_of_any_kind(&mut self) -> Result<Option<Record>> {
        let (offset, mut len, mut count) = (self.position, 0, 0);
        loop {
            if self.unread.is_empty() {
                self.unread = 0..self.file.read_at(self.position, &mut self.block)?;
            }
            let input = &self.block[self.unread.clone()];
            let (state, taken, bytes, ends) =
                self.parser.read_record(input, &mut self.bytes[len..], &mut self.ends[count..]);
            self.unread.start += taken;
            self.position += taken as u64;
            (len, count) = (len + bytes, count + ends);
            match state {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => double(&mut self.bytes),
                ReadRecordResult::OutputEndsFull => double(&mut self.ends),
                ReadRecordResult::End => return Ok(None),
                ReadRecordResult::Record => break,
            }
        }
        let (bytes, ends) = (room::copy_of(&self.bytes[..len]), room::copy_of(&self.ends[..count]));
        Ok(Some(Record { bytes, ends, offset }))
    }

    pub fn next(&mut self) -> Result<Option<Record>> {
        while let Some(mut record) = self.next_of_any_kind()? {
            if self.joins_delimiters {
                record.ends.dedup();
                record.ends.retain(|&end| end > 0);
            }
            // The parser skips empty lines, so one empty field was `""`: pandas' missing value.
            let is_blank = record.ends.len() <= 1 && record.ends != [0] && record.is_empty();
            if !(is_blank || record.is_comment()) {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }
}

#[derive(Clone)]
pub struct CsvRow {
    record: Record,
    dialect: Arc<Dialect>,
}

impl CsvRow {
    pub fn byte_len(&self) -> usize {
        self.record.bytes.len()
    }

    /// Reads exactly as many values as `row` has room for.
    pub fn parse<T: Number>(&self, row: &mut [T]) -> Result<()> {
        self.dialect.parse(&self.record, row)
    }
}

/// The rows of several files, each of which has its own dialect.
pub struct CsvRows {
    files: Vec<Arc<Dialect>>,
    opened: usize,
    current: Option<Records>,
    /// Rows of empty fields, up to and with the row that showed they do not end the file.
    ahead: VecDeque<Record>,
}

impl CsvRows {
    /// `width` is the number of values in a row.
    pub fn open(uri: &str, width: usize) -> Result<Self> {
        let uri = DataUri::open(uri)?;
        let options = Options::new(&uri, width)?;
        let files = uri.files.iter().map(|file| Dialect::of(&file.path, &options).map(Arc::new));
        let files = files.try_collect_large()?;
        Ok(Self { files, opened: 0, current: None, ahead: VecDeque::new() })
    }

    /// Spreadsheets pad the end of a table with empty rows. Any other is a row with no values.
    fn next_in_file(&mut self) -> Result<Option<Record>> {
        let Some(records) = &mut self.current else { return Ok(None) };
        while self.ahead.back().is_none_or(Record::is_empty) {
            let Some(record) = records.next()? else { return Ok(None) };
            room::require(self.ahead.len() + 1, || self.ahead.try_reserve(1));
            self.ahead.push_back(record);
        }
        Ok(self.ahead.pop_front())
    }
}

impl TextRows for CsvRows {
    type Row = CsvRow;

    fn rewind(&mut self) {
        (self.opened, self.current) = (0, None);
    }

    fn next(&mut self) -> Result<Option<CsvRow>> {
        loop {
            if let Some(record) = self.next_in_file().inspect_err(|_| self.current = None)? {
                return Ok(Some(CsvRow { record, dialect: self.files[self.opened - 1].clone() }));
            }
            self.current = None;
            self.ahead.clear();
            let Some(dialect) = self.files.get(self.opened) else { return Ok(None) };
            self.opened += 1;
            self.current = Some(dialect.rows()?);
        }
    }

    fn place(row: &CsvRow) -> Place {
        Place { path: row.dialect.path.clone(), offset: row.record.offset }
    }
}
