//! Saves that are whole or absent.
//!
//! The contents first go into a hidden copy beside the file. Where nobody could tell, that copy is
//! renamed over the file. Otherwise the file itself is overwritten, while the copy stands in under
//! its name, so that the name holds a whole save whenever the process dies.

mod attributes;
mod in_place;
mod readers;

pub use readers::read_saved;

use super::paths::local_path;
use crate::base::{Error, Result};
use in_place::{Failure, overwrite};
use rustix::fs::{Access, AtFlags, CWD, RenameFlags, accessat, renameat_with};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::{NamedTempFile, TempPath};

/// It may be called more than once.
pub type Contents<'a> = &'a dyn Fn(&mut dyn Write) -> Result<()>;

pub fn save(uri: &Path, contents: Contents) -> Result<()> {
    let path = local_path(uri)?;
    let outcome = match fs::metadata(path) {
        Ok(old) if old.is_file() => replace(path, contents),
        // A pipe or a device.
        Ok(_) => File::create(path).map_err(Error::from).and_then(|file| fill(file, contents)),
        Err(cause) if cause.kind() == ErrorKind::NotFound => create(path, contents),
        Err(cause) => Err(cause.into()),
    };
    outcome.map_err(|error| cannot_save(path, error))
}

/// Keeps the first `start` bytes of a regular file, and costs only what is written behind them.
pub fn save_from(uri: &Path, start: u64, contents: Contents) -> Result<()> {
    let path = local_path(uri)?;
    overwrite(path, start, contents).map_err(|failure| cannot_save(path, failure.error))
}

fn cannot_save(path: &Path, error: Error) -> Error {
    error.within(format_args!("cannot save {}", path.display()))
}

/// Unlike dropping the file, this tells of an error. Network mounts report a full disk only here.
pub fn close(file: File) -> io::Result<()> {
    match nix::unistd::close(file) {
        // Linux has closed the file all the same.
        Ok(()) | Err(nix::Error::EINTR) => Ok(()),
        Err(cause) => Err(cause.into()),
    }
}

/// Whether the system does not allow or offer a step, so that another way is worth trying. A full
/// disk is not among these, since any other way would fail too, and less safely.
fn is_refusal(cause: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        cause.kind(),
        PermissionDenied
            | ReadOnlyFilesystem
            | ResourceBusy
            | CrossesDevices
            | Unsupported
            | InvalidInput
            | NotSeekable
    )
}

fn unless_refused<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|cause| if is_refusal(&cause) { Ok(None) } else { Err(cause) })
}

fn write_buffered(out: impl Write, contents: Contents) -> Result<()> {
    let mut out = BufWriter::new(out);
    // Running out of memory unwinds, and the caller must still put things back.
    crate::base::error::catch_panic(|| contents(&mut out))?;
    Ok(out.flush()?)
}

fn finish(file: File) -> Result<()> {
    unless_refused(file.sync_data())?;
    Ok(close(file)?)
}

fn fill(file: File, contents: Contents) -> Result<()> {
    write_buffered(&file, contents).and_then(|()| finish(file))
}

/// Follows symbolic links, the last of which may lead to nothing yet.
fn link_target(path: &Path) -> PathBuf {
    const MOST_LINKS: usize = 40;
    let follow = |path: &PathBuf| Some(path.with_file_name(fs::read_link(path).ok()?));
    std::iter::successors(Some(path.into()), follow).take(MOST_LINKS).last().unwrap_or_default()
}

/// Writes the contents beside `target`. Gives `None` if the folder is no place for such a copy.
fn stage(target: &Path, mode: u32, contents: Contents) -> Result<Option<TempPath>> {
    // A mount that deletes nothing would keep every copy. It keeps this one empty file instead.
    let probe = target.with_file_name(".remx-probe");
    drop(File::create_new(&probe));
    if fs::remove_file(&probe).is_err_and(|cause| is_refusal(&cause)) {
        return Ok(None);
    }
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    let prefix = format!(".remx-{}-", name.chars().take(50).collect::<String>());
    let created = tempfile::Builder::new()
        .prefix(&prefix)
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(probe.with_file_name("."));
    let Some((file, copy)) = unless_refused(created)?.map(NamedTempFile::into_parts) else {
        return Ok(None);
    };
    fill(file, contents).map(|()| Some(copy))
}

/// Whether the mount allowed it.
fn rename(copy: &mut TempPath, target: &Path) -> io::Result<bool> {
    let is_renamed = unless_refused(fs::rename(&copy, target))?.is_some();
    copy.disable_cleanup(is_renamed);
    Ok(is_renamed)
}

fn create(path: &Path, contents: Contents) -> Result<()> {
    let target = link_target(path);
    if let Some(mut copy) = stage(&target, 0o666, contents)?
        && rename(&mut copy, &target)?
    {
        return Ok(());
    }
    fill(File::create(&target)?, contents).inspect_err(|_| drop(fs::remove_file(&target)))
}

fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

fn replace(path: &Path, contents: Contents) -> Result<()> {
    // A rename would get around the protection of a read-only file.
    accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS).map_err(io::Error::from)?;
    // A file that is reached through its descriptor may have no name.
    let target = link_target(path);
    let copy = if target.is_file() { stage(&target, 0o600, contents)? } else { None };
    let Some(mut copy) = copy else {
        return overwrite(path, 0, contents).map_err(|failure| failure.error);
    };
    // The file may have been replaced or deleted meanwhile.
    let Ok(old) = fs::metadata(&target) else { return create(path, contents) };
    let looks_the_same = attributes::carry_over(&target, &copy).is_ok();
    // An empty file was made to be filled, perhaps by a process that this one cannot see.
    let can_be_told = !looks_the_same
        || old.nlink() > 1
        || old.len() == 0
        || readers::is_held_open(&target, &old);
    if !can_be_told && rename(&mut copy, &target)? {
        return Ok(());
    }
    overwrite_behind(copy, &target, &old, contents)
}

fn overwrite_behind(
    mut copy: TempPath,
    target: &Path,
    old: &Metadata,
    contents: Contents,
) -> Result<()> {
    let swap = |copy: &Path| renameat_with(CWD, copy, CWD, target, RenameFlags::EXCHANGE);
    if swap(&copy).is_err() {
        return overwrite(target, 0, contents).map_err(|Failure { error, is_old_whole }| {
            copy.disable_cleanup(!is_old_whole);
            match is_old_whole {
                true => error,
                false => error.within(format_args!("the new save is whole in {}", copy.display())),
            }
        });
    }
    if !is_same_file(&fs::metadata(&copy)?, old) {
        // Another save came in between, and has the file in hand.
        return Ok(());
    }
    let outcome = overwrite(&copy, 0, contents);
    if outcome.as_ref().err().is_none_or(|failure| failure.is_old_whole) {
        swap(&copy).map_err(io::Error::from)?;
    }
    outcome.map_err(|failure| failure.error)
}
