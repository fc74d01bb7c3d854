//! Shared libraries that are loaded at run time.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

/// It stays loaded for good.
pub struct SharedLibrary(*mut c_void);

impl SharedLibrary {
    /// The program, with every library whose symbols are global.
    pub const EVERYTHING: Self = Self(libc::RTLD_DEFAULT);

    /// A name with no folder is looked for on the loader's path. An error is the loader's message.
    pub fn open(name: &CStr, is_global: bool) -> Result<Self, String> {
        let flags = if is_global { libc::RTLD_NOW | libc::RTLD_GLOBAL } else { libc::RTLD_LAZY };
        // SAFETY: the name ends in a zero, and so does the loader's message, which is copied at once.
        unsafe {
            let handle = libc::dlopen(name.as_ptr(), flags);
            if !handle.is_null() {
                return Ok(Self(handle));
            }
            let message = libc::dlerror();
            Err(if message.is_null() { name } else { CStr::from_ptr(message) }
                .to_string_lossy()
                .into())
        }
    }

    pub fn symbol(&self, name: &CStr) -> Option<NonNull<c_void>> {
        // SAFETY: the library is loaded, and the name ends in a zero.
        NonNull::new(unsafe { libc::dlsym(self.0, name.as_ptr()) })
    }
}
