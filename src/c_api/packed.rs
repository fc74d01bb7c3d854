//! The packed functions of `runtime/c_runtime_api.h`.

use super::prelude::*;

/// Lists the packed functions. There are none yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncListGlobalNames(
    out_size: *mut c_int,
    out_array: *mut *mut *const c_char,
) -> c_int {
    guard("MXNetFuncListGlobalNames", || {
        outputs!(out_size, out_array);
        (*out_size, *out_array) = (0, keep_list("packed functions", []));
        Ok(())
    })
}
