//! The names that callers give to single files.

use crate::base::{Error, Result, ensure};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub fn about(path: &Path, cause: std::io::Error) -> Error {
    Error::from(cause).within(path.display())
}

/// The path in a `file://` URI, or the path itself. Any other scheme is refused: `s3://bucket/x`
/// is a valid local path too, and a checkpoint saved there would be lost with the machine.
pub fn local_path(uri: &(impl AsRef<Path> + ?Sized)) -> Result<&Path> {
    let uri = uri.as_ref();
    let bytes = uri.as_os_str().as_bytes();
    let Some(scheme_len) = memchr::memmem::find(bytes, b"://") else { return Ok(uri) };
    let (scheme, rest) = (&bytes[..scheme_len], &bytes[scheme_len + 3..]);
    ensure!(
        scheme.eq_ignore_ascii_case(b"file"),
        "remx lacks the scheme {}:// of {}: use a local file, or mount the store",
        scheme.escape_ascii(),
        uri.display()
    );
    let after_host = rest.strip_prefix(b"localhost").filter(|path| path.starts_with(b"/"));
    Ok(Path::new(OsStr::from_bytes(after_host.unwrap_or(rest))))
}

/// For a file that is read once from its start, where `stdin` names the standard input.
pub fn stream_path(uri: &Path) -> Result<&Path> {
    if uri == Path::new("stdin") && !uri.exists() {
        return Ok(Path::new("/dev/stdin"));
    }
    local_path(uri)
}
