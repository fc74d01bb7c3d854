//! Plain writes in place of the library's saves, which would wait for the disk in every schedule.

use crate::base::Result;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

type Contents<'a> = &'a dyn Fn(&mut dyn Write) -> Result<()>;

pub fn local_path(path: &(impl AsRef<Path> + ?Sized)) -> Result<&Path> {
    Ok(path.as_ref())
}

pub fn save(path: &Path, contents: Contents) -> Result<()> {
    save_from(path, 0, contents)
}

pub fn save_from(path: &Path, start: u64, contents: Contents) -> Result<()> {
    let file = File::options().append(true).create(true).open(path)?;
    file.set_len(start)?;
    let mut out = BufWriter::new(file);
    contents(&mut out)?;
    Ok(out.flush()?)
}
