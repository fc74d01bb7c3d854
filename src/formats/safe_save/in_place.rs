//! Overwrites a file, and puts the old bytes back if that fails.

use super::{Contents, fill, finish, is_refusal, unless_refused, write_buffered};
use crate::base::{Error, Result, ensure, room};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

pub struct Failure {
    pub error: Error,
    pub is_old_whole: bool,
}

fn untouched(error: Error) -> Failure {
    Failure { error, is_old_whole: true }
}

fn lost(error: Error) -> Failure {
    Failure { error: error.within("the old bytes are lost"), is_old_whole: false }
}

/// Replaces all from `start` on.
pub fn overwrite(path: &Path, start: u64, contents: Contents) -> Result<(), Failure> {
    // Some files can be written and not read. Nothing can be put back into those.
    if start == 0 && File::open(path).is_err_and(|cause| is_refusal(&cause)) {
        let file = File::create(path).map_err(|cause| untouched(cause.into()))?;
        return fill(file, contents).map_err(lost);
    }
    let old = read_from(path, start).map_err(untouched)?;
    let (outcome, is_restored);
    if let Some(file) = open_for_patching(path, start, &old).map_err(untouched)? {
        outcome = patch(file, start, contents);
        is_restored = outcome.is_ok() || put_back(path, start, &old);
    } else {
        // This mount takes a file only as one stream from its start.
        let whole = if start == 0 { old } else { read_from(path, 0).map_err(untouched)? };
        let file = File::create(path).map_err(|cause| untouched(cause.into()))?;
        outcome = fill(file, &|out| {
            out.write_all(&whole[..start as usize])?;
            contents(out)
        });
        let rewrite = || fill(File::create(path)?, &|out| Ok(out.write_all(&whole)?));
        is_restored = outcome.is_ok() || rewrite().is_ok() || holds(path, 0, &whole);
    }
    outcome.map_err(if is_restored { untouched } else { lost })
}

fn read_from(path: &Path, start: u64) -> Result<Vec<u8>> {
    let len = path.metadata()?.len();
    ensure!(start <= len, "it was cut short meanwhile");
    let mut bytes = room::filled(0, (len - start) as usize);
    if len > start {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut bytes)?;
    }
    Ok(bytes)
}

fn holds(path: &Path, start: u64, bytes: &[u8]) -> bool {
    read_from(path, start).is_ok_and(|found| found == bytes)
}

/// Emptying the file would give up its room on the disk, and the old bytes might not fit again.
/// So that is left for mounts that refuse to reopen a file, or to write in the middle of one.
fn open_for_patching(path: &Path, start: u64, old: &[u8]) -> Result<Option<File>> {
    let Some(last) = old.len().checked_sub(1) else { return Ok(None) };
    let open = || {
        let file = File::options().write(true).open(path)?;
        file.write_all_at(&old[last..], start + last as u64).map(|()| file)
    };
    match open() {
        // Past the process's limit on file sizes, which the new contents may be within.
        Err(cause) if cause.kind() == io::ErrorKind::FileTooLarge => {
            Ok(Some(File::options().write(true).open(path)?))
        }
        outcome => Ok(unless_refused(outcome)?),
    }
}

/// Writes a space in place of the first byte. If the process dies, the file is then refused, and
/// does not load as a mix of two saves.
struct FirstByteWithheld<'a> {
    file: &'a File,
    first: Option<u8>,
}

impl Write for FirstByteWithheld<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.first.is_some() || bytes.is_empty() {
            return self.file.write(bytes);
        }
        self.file.write_all(b" ")?;
        self.first = Some(bytes[0]);
        Ok(1)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn patch(mut file: File, start: u64, contents: Contents) -> Result<()> {
    file.seek(SeekFrom::Start(start))?;
    let mut out = FirstByteWithheld { file: &file, first: None };
    write_buffered(&mut out, contents)?;
    let (first, end) = (out.first, file.stream_position()?);
    file.set_len(end)?;
    file.write_all_at(first.as_slice(), start)?;
    finish(file)
}

/// Whether the file holds the old bytes again. A write may fail where the new bytes never got to.
fn put_back(path: &Path, start: u64, old: &[u8]) -> bool {
    let write = || {
        let file = File::options().write(true).open(path)?;
        file.set_len(start + old.len() as u64)?;
        file.write_all_at(old, start)?;
        finish(file)
    };
    write().is_ok() || holds(path, start, old)
}
