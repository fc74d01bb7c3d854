//! Saving so that a failure leaves the old file whole.

use crate::base::{Error, Result};
use std::fs::{self, File, Metadata};
use std::io::{BufWriter, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

type Contents<'a> = &'a dyn Fn(&mut dyn Write) -> Result<()>;

/// Replaces a non-empty regular file by renaming a temporary one over it, following symbolic links
/// and keeping the mode. Anything else is written in place: the caller may hold an empty file open,
/// a rename would part a file from its other links, and some targets cannot be renamed over.
pub fn save(path: &Path, contents: Contents) -> Result<()> {
    let replaceable = |old: &Metadata| old.is_file() && old.len() > 0 && old.nlink() == 1;
    let attempt = || match fs::metadata(path).ok().filter(replaceable) {
        Some(old) if replace(path, &old, contents)? => Ok(()),
        _ => write_to(&File::create(path)?, contents),
    };
    attempt().map_err(|error: Error| error.within(format_args!("cannot save {}", path.display())))
}

fn write_to(file: &File, contents: Contents) -> Result<()> {
    let mut out = BufWriter::new(file);
    contents(&mut out)?;
    Ok(out.flush()?)
}

/// Returns false, with nothing changed, if this target cannot be replaced by a rename.
fn replace(path: &Path, old: &Metadata, contents: Contents) -> Result<bool> {
    // A rename would get around the protection of a read-only file.
    File::options().write(true).open(path)?;
    let Ok(target) = fs::canonicalize(path) else { return Ok(false) };
    let Some(folder) = target.parent() else { return Ok(false) };
    let temporary = match tempfile::Builder::new().prefix(".remx-").tempfile_in(folder) {
        Ok(temporary) => temporary,
        Err(cause) if forbids_rename(&cause) => return Ok(false),
        Err(cause) => return Err(cause.into()),
    };
    let file = temporary.as_file();
    write_to(file, contents)?;
    // Only some users may give a file away, and some file systems have no modes.
    let _ = std::os::unix::fs::fchown(file, Some(old.uid()), Some(old.gid()));
    let _ = file.set_permissions(old.permissions());
    file.sync_data()?;
    match temporary.persist(&target) {
        Ok(_) => Ok(true),
        Err(failed) if forbids_rename(&failed.error) => Ok(false),
        Err(failed) => Err(failed.error.into()),
    }
}

/// A closed folder, or a file that is a mount point. A full disk is not among these: writing in
/// place would then destroy the old file.
fn forbids_rename(cause: &std::io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        cause.kind(),
        PermissionDenied | ReadOnlyFilesystem | ResourceBusy | CrossesDevices | Unsupported
    )
}
