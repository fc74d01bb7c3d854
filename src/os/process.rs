//! Handlers for loading, forking and exit. The library is never unloaded, so they all stay valid.

use std::ffi::{c_int, c_void};

/// Runs a function when the library is loaded.
macro_rules! call_at_load {
    ($function:path) => {
        #[used]
        #[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
        #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
        static AT_LOAD: extern "C" fn() = $function;
    };
}

pub(crate) use call_at_load;

type Handler = Option<unsafe extern "C" fn()>;

/// # Safety
/// The handlers must be fit to run in any thread that forks.
pub unsafe fn call_around_fork(before: Handler, in_parent: Handler, in_child: Handler) {
    // SAFETY: by the contract above.
    unsafe { libc::pthread_atfork(before, in_parent, in_child) };
}

pub fn call_at_exit(handler: extern "C" fn()) {
    // SAFETY: it is a safe function.
    unsafe { libc::atexit(handler) };
}

/// `handler` gets the exit status and `argument`. Only glibc can do this: elsewhere it never runs.
///
/// # Safety
/// The handler must be able to take that argument.
pub unsafe fn call_with_exit_status(
    handler: unsafe extern "C" fn(c_int, *mut c_void),
    argument: *mut c_void,
) {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn on_exit(
                handler: unsafe extern "C" fn(c_int, *mut c_void),
                argument: *mut c_void,
            ) -> c_int;
        }
        // SAFETY: by the contract above.
        unsafe { on_exit(handler, argument) };
    }
    let _ = (handler, argument);
}

/// Writes out what the C library has buffered.
pub fn flush_streams() {
    // SAFETY: null means every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}
