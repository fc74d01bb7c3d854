//! The files that a data set is read from, and how they are shared out between readers.

use crate::base::{Error, Result, ensure};
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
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

pub fn about(path: &Path, cause: std::io::Error) -> Error {
    Error::from(cause).within(path.display())
}

/// The original takes `file://` URIs as well as paths.
pub fn local_path(uri: &str) -> &Path {
    Path::new(uri.strip_prefix("file://").unwrap_or(uri))
}

/// A stretch of a file. Its ends may fall inside records.
#[derive(Clone)]
pub struct Piece {
    pub path: Arc<Path>,
    pub bytes: Range<u64>,
}

/// All of a file, of the visible files in a folder, or of several of those joined by `;`.
pub fn whole_files(uri: &str) -> Result<Vec<Piece>> {
    let names = if local_path(uri).exists() { vec![uri] } else { uri.split(';').collect() };
    let mut paths = Vec::new();
    for path in names.into_iter().map(local_path) {
        if !path.is_dir() {
            paths.push(path.to_owned());
            continue;
        }
        let entries = fs::read_dir(path).map_err(|cause| about(path, cause))?.flatten();
        let visible = entries.filter(|entry| entry.file_name().as_encoded_bytes()[0] != b'.');
        let mut inside: Vec<PathBuf> = visible.map(|entry| entry.path()).collect();
        inside.retain(|path| path.is_file());
        inside.sort();
        paths.extend(inside);
    }
    let whole = |path: PathBuf| -> Result<Piece> {
        // Files are opened again for each epoch, perhaps from another working directory.
        let path = std::path::absolute(&path).map_err(|cause| about(&path, cause))?;
        let file = InputFile::open(path.into())?;
        Ok(Piece { bytes: 0..file.len()?, path: file.path })
    };
    let mut pieces = paths.into_iter().map(whole).collect::<Result<Vec<_>>>()?;
    pieces.retain(|piece| !piece.bytes.is_empty());
    ensure!(!pieces.is_empty(), "{uri} is empty");
    Ok(pieces)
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
