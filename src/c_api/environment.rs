//! The environment calls of `c_api_test.h`.

use super::prelude::*;
use std::os::unix::ffi::OsStrExt;

/// Gives the variable's value, or null if it is not set.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGetEnv(name: *const c_char, value: *mut *const c_char) -> c_int {
    guard("MXGetEnv", || {
        outputs!(value);
        let found = std::env::var_os(text!(name));
        *value = found.map_or(std::ptr::null(), |found| keep_text("environment", found.as_bytes()));
        Ok(())
    })
}

/// Sets the variable, or removes it if `value` is null. Like `setenv`, it is not thread-safe.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetEnv(name: *const c_char, value: *const c_char) -> c_int {
    guard("MXSetEnv", || {
        let name = text!(name);
        ensure!(!name.is_empty() && !name.contains('='), "invalid variable name '{name}'");
        match optional_text(value, "value")? {
            Some(value) => std::env::set_var(name, value),
            None => std::env::remove_var(name),
        }
        Ok(())
    })
}
