//! Those who have a file open while it is saved.

use super::is_same_file;
use crate::base::{Result, bail};
use std::fs::{self, DirEntry, File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

/// Marks the handles of loads, which want the save that they began with and not the latest.
const LOADING: i32 = crate::os::descriptors::IDLE_FLAG;

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn flags_of(process: &Path, descriptor: &DirEntry) -> Option<i32> {
    let text = fs::read_to_string(process.join("fdinfo").join(descriptor.file_name())).ok()?;
    i32::from_str_radix(text.lines().find_map(|line| line.strip_prefix("flags:"))?.trim(), 8).ok()
}

/// Whether a process that this one may look into has the file open, other than to load it.
pub fn is_held_open(path: &Path, file: &Metadata) -> bool {
    let holds = |process: &Path, descriptor: DirEntry| {
        let link = descriptor.path();
        // The name comes first, since a look at a file on a dead mount would never return.
        fs::read_link(&link).is_ok_and(|open| open.file_name() == path.file_name())
            && fs::metadata(&link).is_ok_and(|open| is_same_file(&open, file))
            && flags_of(process, &descriptor).is_some_and(|flags| flags & LOADING == 0)
    };
    let is_process = |entry: &DirEntry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit();
    let mut processes = entries("/proc").filter(is_process).map(|entry| entry.path());
    processes.any(|process| entries(process.join("fd")).any(|entry| holds(&process, entry)))
}

/// Reads a file, and again if a save overwrote it meanwhile, so that no result mixes two saves.
pub fn read_saved<T>(path: &Path, read: impl Fn(&File, &Metadata) -> Result<T>) -> Result<T> {
    const ATTEMPTS: usize = 16;
    let written = |file: &Metadata| (file.len(), file.mtime(), file.mtime_nsec());
    let changed = |file: &Metadata| (file.ino(), file.ctime(), file.ctime_nsec());
    for _ in 0..ATTEMPTS {
        let file = File::options().read(true).custom_flags(LOADING).open(path)?;
        let before = file.metadata()?;
        let outcome = read(&file, &before);
        let was_disturbed = match outcome {
            Ok(_) => file.metadata().is_ok_and(|after| written(&after) != written(&before)),
            Err(_) => fs::metadata(path).is_ok_and(|after| changed(&after) != changed(&before)),
        };
        if !(was_disturbed && before.is_file()) {
            return outcome;
        }
    }
    bail!("it is overwritten faster than it can be read")
}
