//! Sleeping on a word of memory, and values that belong to a thread.

use std::ffi::c_void;
use std::sync::atomic::AtomicU32;

#[cfg(target_os = "linux")]
fn futex(word: &AtomicU32, operation: i32, value: u32) {
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    let no_timeout = std::ptr::null::<libc::timespec>();
    // SAFETY: the address is that of a live atomic, and these operations take no other pointer.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, no_timeout) };
}

/// Returns at once if `word` is not `seen`, and else after a `wake`, or spuriously.
pub fn sleep_on(word: &AtomicU32, seen: u32) {
    #[cfg(target_os = "linux")]
    futex(word, libc::FUTEX_WAIT, seen);
    #[cfg(target_os = "macos")]
    // SAFETY: the address is that of a live atomic of this size.
    let _ = unsafe { libc::os_sync_wait_on_address(word.as_ptr().cast(), seen.into(), 4, 0) };
}

/// Wakes at least so many, if so many sleep.
pub fn wake(word: &AtomicU32, sleepers: usize) {
    #[cfg(target_os = "linux")]
    futex(word, libc::FUTEX_WAKE, sleepers.min(i32::MAX as usize) as u32);
    #[cfg(target_os = "macos")]
    if sleepers > 0 {
        // SAFETY: the address is that of a live atomic of this size.
        unsafe { libc::os_sync_wake_by_address_all(word.as_ptr().cast(), 4, 0) };
    }
}

/// Each thread has a pointer under it, which starts as null.
#[derive(Clone, Copy)]
pub struct Key(libc::pthread_key_t);

impl Key {
    /// `free` gets each pointer that is not null when its thread ends.
    pub fn new(free: unsafe extern "C" fn(*mut c_void)) -> Option<Self> {
        let mut key = 0;
        // SAFETY: the library is never unloaded, so the destructor stays.
        (unsafe { libc::pthread_key_create(&mut key, Some(free)) } == 0).then_some(Self(key))
    }

    #[inline]
    pub fn get(self) -> *mut c_void {
        // SAFETY: keys are never deleted.
        unsafe { libc::pthread_getspecific(self.0) }
    }

    /// Returns false if the system has no room for it.
    ///
    /// # Safety
    /// The key's `free` must be able to take it.
    pub unsafe fn set(self, value: *mut c_void) -> bool {
        // SAFETY: by the contract above.
        unsafe { libc::pthread_setspecific(self.0, value) == 0 }
    }
}
