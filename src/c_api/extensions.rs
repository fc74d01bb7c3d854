//! Code of other projects that joins the library.

use super::prelude::*;
use super::results::to_c_string;
use crate::runtime::extensions;
use std::os::unix::ffi::OsStrExt;

/// Loads a library that was built with the `lib_api.h` of MXNet 1.9.1, and adds its operators,
/// partitioners and graph passes. With `verbose` it prints their names.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXLoadLib(path: *const c_char, verbose: c_uint) -> c_int {
    guard("MXLoadLib", || {
        let path = super::arguments::path(path, "path")?;
        extensions::load(&to_c_string(path.as_os_str().as_bytes()), verbose != 0)
    })
}

/// Always fails: it would exchange C++ function objects with TVM.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXTVMBridge(_register_function: *mut c_void) -> c_int {
    guard(
        "MXTVMBridge",
        || bail!(NotImplemented: "TVM's bridge passes C++ objects: share arrays through DLPack instead"),
    )
}
