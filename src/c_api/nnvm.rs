//! The calls of `nnvm/c_api.h`. They share handles and the last error with the `MX` calls.

use super::guard::{last_error, set_last_error};
use super::operators;
use super::prelude::*;
use crate::ops::registry;

/// Sets the calling thread's last error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNAPISetLastError(msg: *const c_char) {
    set_last_error(&String::from_utf8_lossy(
        super::arguments::bytes(msg, "msg").unwrap_or_default(),
    ));
}

/// The same as `MXGetLastError`.
#[unsafe(no_mangle)]
pub extern "C" fn NNGetLastError() -> *const c_char {
    last_error()
}

/// The same as `MXListAllOpNames`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNListAllOpNames(
    out_size: *mut c_uint,
    out_array: *mut *mut *const c_char,
) -> c_int {
    guard("NNListAllOpNames", || operators::list_names(out_size, out_array))
}

/// The same as `MXSymbolListAtomicSymbolCreators`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNListUniqueOps(
    out_size: *mut c_uint,
    out_array: *mut *mut OpHandle,
) -> c_int {
    guard("NNListUniqueOps", || operators::list_handles(out_size, out_array))
}

/// Finds an operator by name or alias. The handle is valid for the life of the process.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGetOpHandle(op_name: *const c_char, op_out: *mut OpHandle) -> c_int {
    guard("NNGetOpHandle", || {
        outputs!(op_out);
        *op_out = operators::op_handle(registry::find(text!(op_name))?);
        Ok(())
    })
}

/// `MXSymbolGetAtomicSymbolInfo` without the count parameter.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGetOpInfo(
    op: OpHandle,
    real_name: *mut *const c_char,
    description: *mut *const c_char,
    num_doc_args: *mut c_uint,
    arg_names: *mut *mut *const c_char,
    arg_type_infos: *mut *mut *const c_char,
    arg_descriptions: *mut *mut *const c_char,
    return_type: *mut *const c_char,
) -> c_int {
    guard("NNGetOpInfo", || {
        let unwanted = std::ptr::null_mut();
        operators::describe(
            op,
            real_name,
            description,
            num_doc_args,
            arg_names,
            arg_type_infos,
            arg_descriptions,
            unwanted,
            return_type,
        )
    })
}
