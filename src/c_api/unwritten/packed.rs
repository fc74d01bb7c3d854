//! Packed functions: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncCall(
    _func: MXNetFunctionHandle,
    _arg_values: *mut MXNetValue,
    _type_codes: *mut c_int,
    _num_args: c_int,
    _ret_val: *mut MXNetValue,
    _ret_type_code: *mut c_int,
) -> c_int {
    unwritten("MXNetFuncCall")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncFree(_func: MXNetFunctionHandle) -> c_int {
    unwritten("MXNetFuncFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetFuncGetGlobal(
    _name: *const c_char,
    _out: *mut MXNetFunctionHandle,
) -> c_int {
    unwritten("MXNetFuncGetGlobal")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXNetObjectFree(_obj: MXNetObjectHandle) -> c_int {
    unwritten("MXNetObjectFree")
}
