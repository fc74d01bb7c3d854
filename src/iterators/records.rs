//! The records of one part of a RecordIO data set, in the order of an epoch.

use crate::base::room;
use crate::base::{Error, Result, ensure, error};
use crate::formats::data_uri::DataUri;
use crate::formats::input_files::{Part, Piece, pieces_in, total_len};
use crate::formats::record_io::{Reader, in_record};
use crate::formats::text_lines::{Lines, TextRows};
use crate::formats::text_rows::parse_index;
use crate::ops::image::Draws;
use std::path::Path;
use std::sync::Arc;

/// Without an index, records are shuffled within stretches of so many megabytes.
const SHUFFLED_MEGABYTES: u64 = 64;
/// Otherwise this only bounds how far the search for records runs ahead of their use.
const ORDERED_MEGABYTES: u64 = 1;

#[derive(Clone)]
pub struct Record {
    pub bytes: Vec<u8>,
    /// The number of the epoch, and the record's place in it.
    pub turn: [u64; 2],
    path: Arc<Path>,
    offset: u64,
}

impl Record {
    pub fn blame(&self, error: Error) -> Error {
        in_record(error, &self.path, self.offset)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Shuffle {
    /// The seed that orders the records of a stretch, or of an index.
    pub records: Option<u64>,
    /// The seed that orders the stretches.
    pub stretches: Option<u64>,
    /// The size of a stretch, or 0 for the default.
    pub megabytes: u64,
}

pub struct Records {
    stretches: Vec<Piece>,
    /// The offsets that an index file lists. There is then one stretch.
    listed: Option<Vec<u64>>,
    shuffle: Shuffle,
    turn: [u64; 2],
    /// What is left of the epoch and of the open stretch, last first.
    stretches_left: Vec<usize>,
    offsets_left: Vec<u64>,
    reader: Option<Reader>,
}

fn read_index(path: &str, part: Part) -> Result<Vec<u64>> {
    let (mut lines, mut offsets) = (Lines::new(DataUri::open(path)?.files), Vec::new());
    while let Some(line) = lines.next()? {
        room::push(&mut offsets, parse_index(&line.text).map_err(|error| line.place.blame(error))?);
    }
    offsets.sort_unstable();
    let share = part.share(offsets.len() as u64, 1);
    Ok(room::copy_of(&offsets[share.start as usize..share.end as usize]))
}

impl Records {
    /// `index` is the path of an index file, or empty.
    pub fn open(path: &str, index: &str, part: Part, shuffle: Shuffle) -> Result<Self> {
        ensure!(!path.is_empty(), "path_imgrec must be given");
        let files = DataUri::open(path)?.files;
        let listed = (!index.is_empty()).then(|| read_index(index, part)).transpose()?;
        ensure!(
            listed.is_none() || files.len() == 1,
            "an index goes with one file, not with {path}"
        );
        let step = match shuffle.megabytes {
            0 if shuffle.records.is_some() => SHUFFLED_MEGABYTES,
            0 => ORDERED_MEGABYTES,
            given => given.min(1 << 30),
        } << 20;
        let cut = |Piece { path, bytes }: Piece| {
            let stretch = move |start: u64| Piece {
                path: path.clone(),
                bytes: start..bytes.end.min(start + step),
            };
            (bytes.start..bytes.end).step_by(step as usize).map(stretch)
        };
        let own = pieces_in(&files, part.share(total_len(&files), 4));
        let stretches =
            if listed.is_some() { files } else { own.into_iter().flat_map(cut).collect() };
        let (stretches_left, offsets_left) = (Vec::new(), Vec::new());
        Ok(Self {
            stretches,
            listed,
            shuffle,
            turn: [0; 2],
            stretches_left,
            offsets_left,
            reader: None,
        })
    }

    pub fn start(&mut self, epoch: u64) {
        self.turn = [epoch, 0];
        self.offsets_left.clear();
        self.stretches_left = (0..self.stretches.len()).rev().collect();
        if let Some(seed) = self.shuffle.stretches {
            Draws::from_key([seed, epoch, u64::MAX, 0]).shuffle(&mut self.stretches_left);
        }
    }

    fn open_stretch(&mut self, number: usize) -> Result<()> {
        let Piece { path, bytes } = self.stretches[number].clone();
        let reader = match self.reader.take() {
            Some(reader) if *reader.path() == path => self.reader.insert(reader),
            _ => self.reader.insert(Reader::open(path)?),
        };
        self.offsets_left =
            self.listed.as_deref().map_or_else(|| reader.offsets_in(bytes), room::copy_of);
        self.offsets_left.reverse();
        if let Some(seed) = self.shuffle.records {
            Draws::from_key([seed, self.turn[0], number as u64, 0]).shuffle(&mut self.offsets_left);
        }
        Ok(())
    }

    pub fn next(&mut self) -> Result<Option<Record>> {
        loop {
            if let (Some(offset), Some(reader)) = (self.offsets_left.pop(), &mut self.reader) {
                self.turn[1] += 1;
                reader.position = offset;
                let (bytes, path) = (reader.read()?, reader.path().clone());
                let past_end =
                    || in_record(error!("it is past the end of the file"), &path, offset);
                let bytes = bytes.ok_or_else(past_end)?;
                return Ok(Some(Record { bytes, turn: self.turn, path, offset }));
            }
            let Some(number) = self.stretches_left.pop() else { return Ok(None) };
            self.open_stretch(number)?;
        }
    }
}
