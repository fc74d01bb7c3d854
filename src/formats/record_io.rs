//! RecordIO files.
//!
//! A record is one or more parts. A part is the magic number, a word with a 3-bit kind above a
//! 29-bit length, the payload, and zeros up to a multiple of 4. A payload is split wherever it has
//! the magic number at a multiple of 4, so a reader can find the next record from any position.

use super::input_files::InputFile;
use super::paths::{about, local_path};
use super::safe_save;
use crate::base::room::{self, CollectLarge};
use crate::base::{Error, Result, bail, ensure, error};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MAGIC: [u8; 4] = 0xCED7_230A_u32.to_le_bytes();
const LENGTH_BITS: u32 = 29;
const HEADER_LEN: u64 = 8;
const CACHE_LEN: usize = 8192;

/// Bits of a part's kind: whole is 0, first 1, middle 2 and last 3.
fn kind_of(is_first: bool, is_last: bool) -> u32 {
    u32::from(!is_first) * 2 + u32::from(is_first != is_last)
}

/// It keeps no buffer, so that a forked child that closes it writes nothing twice.
pub struct Writer {
    file: File,
    path: PathBuf,
    position: u64,
    /// Whether part of a record was written and could not be taken back.
    is_torn: bool,
}

impl Writer {
    pub fn create(uri: &Path) -> Result<Self> {
        let path = local_path(uri)?;
        let file = File::create(path).map_err(|cause| about(path, cause))?;
        Ok(Self { file, path: path.into(), position: 0, is_torn: false })
    }

    pub fn close(self) -> Result<()> {
        safe_save::close(self.file).map_err(|cause| about(&self.path, cause))
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn write(&mut self, record: &[u8]) -> Result<()> {
        let len = record.len();
        ensure!(!self.is_torn, "{} ends in a record that failed", self.path.display());
        ensure!(len < 1 << LENGTH_BITS, "a record must be under 2^29 bytes, but has {len}");
        let words = record.as_chunks::<4>().0.iter().enumerate();
        let cuts = words.filter(|(_, word)| **word == MAGIC).map(|(index, _)| 4 * index);
        let (mut bytes, mut start) = (Vec::new(), 0);
        for end in cuts.chain([len]) {
            let kind = kind_of(start == 0, end == len);
            room::reserve(&mut bytes, end - start + 12);
            bytes.extend(MAGIC);
            bytes.extend((kind << LENGTH_BITS | (end - start) as u32).to_le_bytes());
            bytes.extend(&record[start..end]);
            start = end + MAGIC.len();
        }
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        if let Err(cause) = self.file.write_all(&bytes) {
            // Half a record would hide those written after it. A pipe cannot take it back.
            let start = SeekFrom::Start(self.position);
            self.is_torn = self.file.set_len(self.position).and(self.file.seek(start)).is_err();
            return Err(about(&self.path, cause));
        }
        self.position += bytes.len() as u64;
        Ok(())
    }
}

/// Says which record an error is about.
pub fn in_record(error: Error, path: &Path, offset: u64) -> Error {
    error.within(format_args!("{}: the record at offset {offset}", path.display()))
}

const CUT_SHORT: &str = "the file ends inside it";

/// What records are read from.
trait Bytes {
    fn fill(&mut self, position: u64, bytes: &mut [u8]) -> Result<()>;

    /// Refuses a length that is known to be wrong, before room is made for it.
    fn check_claim(&mut self, position: u64, len: u64) -> Result<()>;

    /// The kind and the length of the part at `position`, if one starts there.
    fn header(&mut self, position: u64) -> Result<Option<(u32, u64)>> {
        let mut words = [[0; 4]; 2];
        self.fill(position, words.as_flattened_mut())?;
        let word = u32::from_le_bytes(words[1]);
        Ok((words[0] == MAGIC)
            .then_some((word >> LENGTH_BITS, u64::from(word) % (1 << LENGTH_BITS))))
    }

    /// Goes over the record at `start`, adding it to `record` if that is given. Returns its end.
    fn pass(&mut self, start: u64, mut record: Option<&mut Vec<u8>>) -> Result<u64> {
        let mut position = start;
        loop {
            let Some((kind, len)) = self.header(position)? else {
                bail!("no magic number at offset {position}: the file is damaged, or not RecordIO");
            };
            let is_last = kind == kind_of(position == start, true);
            let in_order = is_last || kind == kind_of(position == start, false);
            ensure!(in_order, "the part at offset {position} is out of order");
            position += HEADER_LEN;
            self.check_claim(position, len)?;
            if let Some(record) = &mut record {
                let filled = record.len();
                room::reserve(record, len as usize + 4);
                record.resize(filled + len as usize, 0);
                self.fill(position, &mut record[filled..])?;
                record.extend(if is_last { &[][..] } else { &MAGIC });
            }
            position += len.next_multiple_of(4);
            if is_last {
                return Ok(position);
            }
        }
    }
}

/// Reads a pipe or a device, where no byte can be read twice.
pub struct PipeReader {
    pipe: BufReader<File>,
    path: PathBuf,
    taken: u64,
    /// Where `read` starts.
    pub position: u64,
}

impl PipeReader {
    /// Waits for a writer.
    pub fn open(path: &Path) -> Result<Self> {
        let pipe = BufReader::new(File::open(path).map_err(|cause| about(path, cause))?);
        Ok(Self { pipe, path: path.into(), taken: 0, position: 0 })
    }

    fn skip_to(&mut self, position: u64) -> Result<()> {
        ensure!(position >= self.taken, "a pipe cannot go back from offset {}", self.taken);
        self.taken += io::copy(&mut (&mut self.pipe).take(position - self.taken), &mut io::sink())?;
        Ok(())
    }

    /// The next record, or `None` once the writer has closed the pipe.
    pub fn read(&mut self) -> Result<Option<Vec<u8>>> {
        let (start, mut record) = (self.position, Vec::new());
        let mut attempt = || {
            self.skip_to(start)?;
            while let Err(cause) = self.pipe.fill_buf() {
                ensure!(cause.kind() == io::ErrorKind::Interrupted, "{cause}");
            }
            if self.pipe.buffer().is_empty() {
                return Ok(false);
            }
            self.position = self.pass(start, Some(&mut record))?;
            Ok(true)
        };
        let is_read = attempt().map_err(|error| in_record(error, &self.path, start))?;
        Ok(is_read.then_some(record))
    }
}

impl Bytes for PipeReader {
    fn fill(&mut self, position: u64, mut bytes: &mut [u8]) -> Result<()> {
        self.skip_to(position)?;
        self.taken += io::copy(&mut (&mut self.pipe).take(bytes.len() as u64), &mut bytes)?;
        ensure!(bytes.is_empty(), "{CUT_SHORT}");
        Ok(())
    }

    fn check_claim(&mut self, _: u64, _: u64) -> Result<()> {
        Ok(())
    }
}

pub struct Reader {
    file: InputFile,
    len: u64,
    cache: Vec<u8>,
    cache_start: u64,
    /// Where `read` starts.
    pub position: u64,
}

impl Reader {
    pub fn open(path: Arc<Path>) -> Result<Self> {
        let file = InputFile::open(path)?;
        Ok(Self { len: file.len()?, file, cache: Vec::new(), cache_start: 0, position: 0 })
    }

    pub fn path(&self) -> &Arc<Path> {
        &self.file.path
    }

    /// Whether the file is at least so long. It may have grown since it was opened.
    fn reaches(&mut self, end: u64) -> Result<bool> {
        if end > self.len {
            self.len = self.file.len()?;
        }
        Ok(end <= self.len)
    }

    /// The next record, or `None` at the end of the file.
    pub fn read(&mut self) -> Result<Option<Vec<u8>>> {
        let start = self.position;
        if !self.reaches(start.saturating_add(1))? {
            return Ok(None);
        }
        let mut record = Vec::new();
        let end = self.pass(start, Some(&mut record));
        self.position = end.map_err(|error| in_record(error, self.path(), start))?;
        Ok(Some(record))
    }

    fn starts_record(&mut self, position: u64) -> bool {
        matches!(self.header(position), Ok(Some((kind, _))) if kind < kind_of(false, false))
    }

    /// The offsets of the records that start in `range`. Damaged ones are among them, so that each
    /// fails when it is read and none is passed over in silence.
    pub fn offsets_in(&mut self, range: Range<u64>) -> Vec<u64> {
        let end = range.end;
        let search = |reader: &mut Self, from: u64| {
            (from.next_multiple_of(4)..end).step_by(4).find(|&at| reader.starts_record(at))
        };
        let mut next = if range.start == 0 { Some(0) } else { search(self, range.start) };
        let mut offsets = Vec::new();
        while let Some(start) = next {
            room::push(&mut offsets, start);
            next = match self.pass(start, None) {
                // The search of the following range would not find a damaged record.
                Ok(after) => (after < self.len && (after < end || !self.starts_record(after)))
                    .then_some(after),
                Err(_) => search(self, start + 4),
            };
        }
        offsets
    }
}

impl Bytes for Reader {
    fn fill(&mut self, position: u64, bytes: &mut [u8]) -> Result<()> {
        if bytes.len() > CACHE_LEN / 2 {
            ensure!(self.file.read_at(position, bytes)? == bytes.len(), "{CUT_SHORT}");
            return Ok(());
        }
        let cache_end = self.cache_start + self.cache.len() as u64;
        if position < self.cache_start || position + bytes.len() as u64 > cache_end {
            let mut cache = std::mem::take(&mut self.cache);
            cache.resize(CACHE_LEN, 0);
            let count = self.file.read_at(position, &mut cache)?;
            cache.truncate(count);
            (self.cache, self.cache_start) = (cache, position);
        }
        let cached = self.cache[(position - self.cache_start) as usize..].get(..bytes.len());
        bytes.copy_from_slice(cached.ok_or_else(|| error!("{CUT_SHORT}"))?);
        Ok(())
    }

    fn check_claim(&mut self, position: u64, len: u64) -> Result<()> {
        let fits = self.reaches(position + len)?;
        ensure!(fits, "it claims {len} bytes, but the file ends at offset {}", self.len);
        Ok(())
    }
}

/// The payload of a record that holds an image.
pub struct ImageRecord<'a> {
    pub id: u64,
    pub labels: Vec<f32>,
    pub image: &'a [u8],
}

impl<'a> ImageRecord<'a> {
    /// It starts with a count of labels, one label that stands in if that is 0, and two ids.
    pub fn parse(record: &'a [u8]) -> Result<Self> {
        let Some((header, rest)) = record.split_first_chunk::<24>() else {
            bail!("its {} bytes are too few for the header of an image", record.len());
        };
        let count = u32::from_le_bytes(bytemuck::pod_read_unaligned(&header[..4])) as usize;
        let id = u64::from_le_bytes(bytemuck::pod_read_unaligned(&header[8..16]));
        let Some((labels, image)) = rest.split_at_checked(4 * count) else {
            bail!("it claims {count} labels, but has only {} bytes", record.len());
        };
        let labels = if count == 0 { &header[4..8] } else { labels };
        let labels =
            labels.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect_large();
        Ok(Self { id, labels, image })
    }
}
