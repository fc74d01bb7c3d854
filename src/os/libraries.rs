//! Shared libraries that are loaded at run time.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

/// It stays loaded for good.
pub struct SharedLibrary(*mut c_void);

// SAFETY: the loader takes its handles from any thread.
unsafe impl Send for SharedLibrary {}
// SAFETY: as above.
unsafe impl Sync for SharedLibrary {}

#[derive(Clone, Copy)]
pub enum Linking {
    /// What it needs from other libraries is looked up at first use.
    Lazy,
    /// That is looked up at once, so that a missing symbol is an error and not an exit.
    Checked,
    /// Checked, and later libraries see its symbols.
    Global,
}

impl SharedLibrary {
    /// The program, with every library whose symbols are global.
    pub const EVERYTHING: Self = Self(libc::RTLD_DEFAULT);

    /// A name with no folder is looked for on the loader's path. An error is the loader's message.
    pub fn open(name: &CStr, linking: Linking) -> Result<Self, String> {
        let flags = match linking {
            Linking::Lazy => libc::RTLD_LAZY,
            Linking::Checked => libc::RTLD_NOW,
            Linking::Global => libc::RTLD_NOW | libc::RTLD_GLOBAL,
        };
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
