//! The graph objects of `nnvm/c_api.h`: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphApplyPasses(
    _src: GraphHandle,
    _num_pass: c_uint,
    _pass_names: *mut *const c_char,
    _dst: *mut GraphHandle,
) -> c_int {
    unwritten("NNGraphApplyPasses")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphCreate(_symbol: SymbolHandle, _graph: *mut GraphHandle) -> c_int {
    unwritten("NNGraphCreate")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphFree(_handle: GraphHandle) -> c_int {
    unwritten("NNGraphFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphGetJSONAttr(
    _handle: GraphHandle,
    _key: *const c_char,
    _json_out: *mut *const c_char,
    _success: *mut c_int,
) -> c_int {
    unwritten("NNGraphGetJSONAttr")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphGetSymbol(
    _graph: GraphHandle,
    _symbol: *mut SymbolHandle,
) -> c_int {
    unwritten("NNGraphGetSymbol")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphSetJSONAttr(
    _handle: GraphHandle,
    _key: *const c_char,
    _json_value: *const c_char,
) -> c_int {
    unwritten("NNGraphSetJSONAttr")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphSetNodeEntryListAttr_(
    _handle: GraphHandle,
    _key: *const c_char,
    _list: SymbolHandle,
) -> c_int {
    unwritten("NNGraphSetNodeEntryListAttr_")
}
