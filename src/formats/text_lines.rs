//! Streams the lines of text files, however they were saved: with any line ends, a byte order
//! mark, blank lines, `#` comments, or a title and a header above the numbers.

use super::input_files::{InputFile, Piece};
use crate::base::room;
use crate::base::{Error, Result, ensure};
use std::path::Path;
use std::sync::Arc;

const BLOCK_LEN: usize = 1 << 18;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Clone)]
pub struct Line {
    pub text: Vec<u8>,
    path: Arc<Path>,
    offset: u64,
}

impl Line {
    /// Says which line an error is about.
    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        match self.number() {
            Ok(number) => error.within(format_args!("{}: line {number}", self.path.display())),
            Err(_) => error.within(format_args!("{}: offset {}", self.path.display(), self.offset)),
        }
    }

    /// Counted only on demand, because a reader may have started in the middle of the file.
    fn number(&self) -> Result<u64> {
        let file = InputFile::open(self.path.clone())?;
        let (mut block, mut number, mut previous) = (vec![0; BLOCK_LEN], 1, 0);
        for start in (0..self.offset).step_by(BLOCK_LEN) {
            let wanted = BLOCK_LEN.min((self.offset - start) as usize);
            let count = file.read_at(start, &mut block[..wanted])?;
            for &byte in &block[..count] {
                number += u64::from(byte == b'\r' || (byte == b'\n' && previous != b'\r'));
                previous = byte;
            }
        }
        Ok(number)
    }
}

/// A field as an error message shows it.
pub fn quoted(field: &[u8]) -> String {
    const LONGEST: usize = 40;
    let text = String::from_utf8_lossy(&field[..field.len().min(LONGEST)]);
    format!("'{}{}'", text.escape_debug(), if field.len() > LONGEST { "..." } else { "" })
}

/// Whether a line is words alone. One with a field that looks like a value is not taken for a
/// header, so that a first row with a mistake in it is reported and not dropped.
fn is_heading(line: &[u8]) -> bool {
    const VALUES: [&str; 9] =
        ["nan", "inf", "infinity", "na", "n/a", "null", "none", "true", "false"];
    let is_value = |word: &[u8]| {
        let start = word.iter().position(|byte| byte.is_ascii_alphanumeric());
        let word = start.map_or(&[][..], |start| word[start..].trim_ascii_end());
        let word = word.strip_suffix(b"\"").unwrap_or(word);
        word.first().is_some_and(u8::is_ascii_digit)
            || VALUES.iter().any(|value| word.eq_ignore_ascii_case(value.as_bytes()))
    };
    // Spaces part the words of a title, but also the values of `nan 1 2`.
    let looks_like_value = |field: &[u8]| {
        let mut words = field.split(|&byte| byte == b' ').filter(|word| !word.is_empty());
        is_value(field) || words.next().is_some_and(is_value) && words.next().is_some_and(is_value)
    };
    let has_letters = line.iter().any(|byte| byte.is_ascii_alphabetic() || !byte.is_ascii());
    has_letters && !line.split(|byte| b",;\t|".contains(byte)).any(looks_like_value)
}

/// The lines of one piece: those that start after its first byte and no later than its end.
struct PieceLines {
    file: InputFile,
    end: u64,
    buffer: Vec<u8>,
    /// The position in the file of `buffer[0]`.
    buffer_start: u64,
    taken: usize,
    is_above_data: bool,
}

impl PieceLines {
    fn open(piece: &Piece) -> Result<Self> {
        let file = InputFile::open(piece.path.clone())?;
        let mut first = [1; 4];
        file.read_at(0, &mut first)?;
        let name = piece.path.display();
        ensure!(!first.starts_with(b"\x1F\x8B"), "{name} is compressed with gzip: unpack it");
        let is_wide = matches!(first, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) || first.contains(&0);
        ensure!(!is_wide, "{name}: line 1: the file is UTF-16 or not text: save it as UTF-8");
        let (buffer_start, end) = (piece.bytes.start, piece.bytes.end);
        // The cut may fall inside the title or the header.
        let before = Piece { path: piece.path.clone(), bytes: 0..buffer_start };
        let is_above_data = buffer_start == 0 || Self::open(&before)?.next()?.is_none();
        let mut lines =
            Self { file, end, buffer: Vec::new(), buffer_start, taken: 0, is_above_data };
        if buffer_start > 0 {
            lines.next_raw()?;
        }
        Ok(lines)
    }

    /// The offset of the next line, and its text.
    fn next_raw(&mut self) -> Result<Option<(u64, &[u8])>> {
        let offset = self.buffer_start + self.taken as u64;
        if offset > self.end {
            return Ok(None);
        }
        let mut len = 0;
        loop {
            if let Some(more) = memchr::memchr2(b'\n', b'\r', &self.buffer[self.taken + len..]) {
                len += more;
                break;
            }
            self.buffer.drain(..self.taken);
            (self.buffer_start, self.taken, len) = (offset, 0, self.buffer.len());
            room::reserve(&mut self.buffer, BLOCK_LEN);
            self.buffer.resize(len + BLOCK_LEN, 0);
            let count = self.file.read_at(offset + len as u64, &mut self.buffer[len..])?;
            self.buffer.truncate(len + count);
            match (count, len) {
                (0, 0) => return Ok(None),
                (0, _) => self.buffer.push(b'\n'),
                _ => {}
            }
        }
        let start = self.taken;
        self.taken += len + 1;
        Ok(Some((offset, &self.buffer[start..start + len])))
    }

    fn next(&mut self) -> Result<Option<Line>> {
        let is_above_data = self.is_above_data;
        while let Some((offset, text)) = self.next_raw()? {
            let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
            // A spreadsheet saves an empty row as its separators, and DOS ends a file with 0x1A.
            let is_blank = text.iter().all(|byte| b" \t,;\x1A".contains(byte));
            let is_comment = text.starts_with(b"#") && is_remark(text);
            if !(is_blank || is_comment || is_above_data && is_heading(text)) {
                let text = room::copy_of(text);
                self.is_above_data = false;
                return Ok(Some(Line { text, path: self.file.path.clone(), offset }));
            }
        }
        Ok(None)
    }
}

/// Whether text that starts with `#` is a comment, and not a spreadsheet's `#DIV/0!` or `#NAME?`.
fn is_remark(text: &[u8]) -> bool {
    let word = text.split(|byte| b" \t,;".contains(byte)).next().unwrap_or_default();
    !matches!(word, [b'#', b'A'..=b'Z', .., b'!' | b'?'] | b"#N/A")
}

/// The lines that hold data, over several pieces.
pub struct Lines {
    pieces: Vec<Piece>,
    opened: usize,
    current: Option<PieceLines>,
}

impl Lines {
    pub fn new(pieces: Vec<Piece>) -> Self {
        Self { pieces, opened: 0, current: None }
    }

    pub fn rewind(&mut self) {
        (self.opened, self.current) = (0, None);
    }

    /// After an error it goes on with the next piece.
    pub fn next(&mut self) -> Result<Option<Line>> {
        loop {
            if let Some(current) = &mut self.current {
                match current.next() {
                    Ok(None) => self.current = None,
                    other => return other.inspect_err(|_| self.current = None),
                }
            }
            let Some(piece) = self.pieces.get(self.opened) else { return Ok(None) };
            self.opened += 1;
            self.current = Some(PieceLines::open(piece)?);
        }
    }
}
