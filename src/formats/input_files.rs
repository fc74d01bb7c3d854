//! The files that a data set is read from, and how they are shared out between readers.

use super::paths::about;
use crate::base::{Result, ensure};
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// An open file that is read by position, so that a forked child cannot move the parent's place.
pub struct InputFile {
    pub path: Arc<Path>,
    file: File,
}

impl InputFile {
    pub fn open(path: Arc<Path>) -> Result<Self> {
        // A pipe has no length, and would read as empty.
        let is_file = fs::metadata(&path).map_err(|cause| about(&path, cause))?.is_file();
        ensure!(is_file, "{} is not a regular file", path.display());
        let file = File::open(&path).map_err(|cause| about(&path, cause))?;
        Ok(Self { path, file })
    }

    pub fn len(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(|cause| about(&self.path, cause))?.len())
    }

    /// Fills as much of `bytes` as the file has from `position` on, and returns how much that is.
    pub fn read_at(&self, position: u64, bytes: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        while filled < bytes.len() {
            match self.file.read_at(&mut bytes[filled..], position + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(cause) if cause.kind() == std::io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(about(&self.path, cause)),
            }
        }
        Ok(filled)
    }
}

/// A stretch of a file. Its ends may fall inside records.
#[derive(Clone)]
pub struct Piece {
    pub path: Arc<Path>,
    pub bytes: Range<u64>,
}

/// One of several readers of a data set.
#[derive(Clone, Copy)]
pub struct Part {
    pub index: u64,
    pub count: u64,
}

impl Part {
    pub fn new(part_index: i32, num_parts: i32) -> Result<Self> {
        ensure!(
            (0..num_parts).contains(&part_index),
            "part_index is {part_index}, but must be from 0 to below num_parts, which is {num_parts}"
        );
        Ok(Self { index: part_index as u64, count: num_parts as u64 })
    }

    /// Its share of `total` units. All shares but the last are one multiple of `alignment` long.
    pub fn share(self, total: u64, alignment: u64) -> Range<u64> {
        let step = total.div_ceil(self.count).next_multiple_of(alignment);
        (step * self.index).min(total)..(step * (self.index + 1)).min(total)
    }
}

pub fn total_len(files: &[Piece]) -> u64 {
    files.iter().map(|file| file.bytes.end).sum()
}

/// What a range covers of whole files that are laid end to end.
pub fn pieces_in(files: &[Piece], range: Range<u64>) -> Vec<Piece> {
    let mut start = 0;
    let cut = |file: &Piece| {
        let inside = |position: u64| position.saturating_sub(start).min(file.bytes.end);
        let bytes = inside(range.start)..inside(range.end);
        start += file.bytes.end;
        Piece { path: file.path.clone(), bytes }
    };
    files.iter().map(cut).filter(|piece| !piece.bytes.is_empty()).collect()
}
