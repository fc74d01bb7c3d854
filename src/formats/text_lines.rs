//! Streams the lines of text files, however they were saved: with any line ends, a byte order
//! mark, blank lines, `#` comments, or a header above the numbers.

use super::input_files::{InputFile, Piece};
use super::numbers::{is_comment, is_name};
use crate::base::room;
use crate::base::{Error, Result, ensure};
use std::path::Path;
use std::sync::Arc;

const BLOCK_LEN: usize = 1 << 18;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// Where a row starts, or the line ends before it do.
#[derive(Clone)]
pub struct Place {
    pub(super) path: Arc<Path>,
    pub(super) offset: u64,
}

impl Place {
    /// Says which line an error is about.
    #[cold]
    pub fn blame(&self, error: Error) -> Error {
        match self.line_number() {
            Ok(number) => error.within(format_args!("{}: line {number}", self.path.display())),
            Err(_) => error.within(format_args!("{}: offset {}", self.path.display(), self.offset)),
        }
    }

    /// Counted only on demand, because a reader may have started in the middle of the file.
    fn line_number(&self) -> Result<u64> {
        let file = InputFile::open(self.path.clone())?;
        let (mut block, mut position, mut number, mut previous) = (vec![0; BLOCK_LEN], 0, 1, 0);
        while let count @ 1.. = file.read_at(position, &mut block)? {
            for &byte in &block[..count] {
                if position >= self.offset && !matches!(byte, b'\r' | b'\n') {
                    return Ok(number);
                }
                number += u64::from(byte == b'\r' || (byte == b'\n' && previous != b'\r'));
                (previous, position) = (byte, position + 1);
            }
        }
        Ok(number)
    }
}

/// The rows of a data set in a text format.
pub trait TextRows {
    type Row: Clone;

    fn rewind(&mut self);

    /// After an error it goes on with the next file.
    fn next(&mut self) -> Result<Option<Self::Row>>;

    fn place(row: &Self::Row) -> Place;
}

pub(super) fn open_text(path: Arc<Path>) -> Result<InputFile> {
    let file = InputFile::open(path)?;
    let mut first = [1; 4];
    file.read_at(0, &mut first)?;
    let name = file.path.display();
    ensure!(!first.starts_with(b"\x1F\x8B"), "{name} is compressed with gzip: unpack it");
    let is_wide = matches!(first, [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) || first.contains(&0);
    ensure!(!is_wide, "{name}: line 1: the file is UTF-16 or not text: save it as UTF-8");
    Ok(file)
}

#[derive(Clone)]
pub struct Line {
    pub text: Vec<u8>,
    pub place: Place,
}

/// The lines of one piece: those that start after its first byte and no later than its end.
struct PieceLines {
    file: InputFile,
    end: u64,
    buffer: Vec<u8>,
    /// The position in the file of `buffer[0]`.
    buffer_start: u64,
    taken: usize,
    /// The offset of the file's header, if it has one.
    header: Option<u64>,
}

impl PieceLines {
    fn open(piece: &Piece) -> Result<Self> {
        let file = open_text(piece.path.clone())?;
        let (buffer, end) = (Vec::new(), u64::MAX);
        let mut lines = Self { file, end, buffer, buffer_start: 0, taken: 0, header: None };
        let is_header = |line: &Line| {
            let text = String::from_utf8_lossy(&line.text);
            text.split_whitespace().all(is_name)
        };
        lines.header = lines.next()?.filter(is_header).map(|line| line.place.offset);
        lines.buffer.clear();
        (lines.buffer_start, lines.taken, lines.end) = (piece.bytes.start, 0, piece.bytes.end);
        if piece.bytes.start > 0 {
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
        let header = self.header;
        while let Some((offset, text)) = self.next_raw()? {
            let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).trim_ascii();
            // DOS ends a file with 0x1A.
            if !(matches!(text, b"" | b"\x1A") || is_comment(text) || Some(offset) == header) {
                let text = room::copy_of(text);
                return Ok(Some(Line {
                    text,
                    place: Place { path: self.file.path.clone(), offset },
                }));
            }
        }
        Ok(None)
    }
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
}

impl TextRows for Lines {
    type Row = Line;

    fn rewind(&mut self) {
        (self.opened, self.current) = (0, None);
    }

    fn next(&mut self) -> Result<Option<Line>> {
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

    fn place(line: &Line) -> Place {
        line.place.clone()
    }
}
