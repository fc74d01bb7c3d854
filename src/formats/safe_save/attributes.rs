//! What a file has besides its contents, and would lose to a rename.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;
use std::{fs, io};

/// Access control lists and security labels are among these.
fn extended(path: &Path) -> io::Result<BTreeMap<OsString, Option<Vec<u8>>>> {
    match xattr::list(path) {
        Err(cause) if cause.kind() == io::ErrorKind::Unsupported => Ok(BTreeMap::new()),
        names => names?.map(|name| xattr::get(path, &name).map(|value| (name, value))).collect(),
    }
}

/// Gives `new` the owner, group, mode and extended attributes of `old`, or fails. It changes only
/// what differs, because some mounts refuse any change.
pub fn carry_over(old: &Path, new: &Path) -> io::Result<()> {
    let (wanted, found) = (fs::metadata(old)?, fs::metadata(new)?);
    // Only some users may give a file away. The rest still matters to a copy that only stands in.
    let mut ownership = Ok(());
    if wanted.gid() != found.gid() {
        ownership = chown(new, None, Some(wanted.gid()));
    }
    if wanted.uid() != found.uid() {
        ownership = ownership.and(chown(new, Some(wanted.uid()), None));
    }
    if wanted.mode() != found.mode() {
        fs::set_permissions(new, wanted.permissions())?;
    }
    let (wanted, found) = (extended(old)?, extended(new)?);
    for name in found.keys().filter(|name| !wanted.contains_key(*name)) {
        xattr::remove(new, name)?;
    }
    for (name, value) in wanted.iter().filter(|&(name, value)| found.get(name) != Some(value)) {
        xattr::set(new, name, value.as_deref().unwrap_or_default())?;
    }
    ownership
}
