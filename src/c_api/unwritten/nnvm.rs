//! The graph objects of `nnvm/c_api.h`: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNAddControlDeps(_handle: SymbolHandle, _src_dep: SymbolHandle) -> c_int {
    unwritten("NNAddControlDeps")
}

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

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCompose(
    _sym: SymbolHandle,
    _name: *const c_char,
    _num_args: c_uint,
    _keys: *mut *const c_char,
    _args: *mut SymbolHandle,
) -> c_int {
    unwritten("NNSymbolCompose")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCopy(_symbol: SymbolHandle, _out: *mut SymbolHandle) -> c_int {
    unwritten("NNSymbolCopy")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateAtomicSymbol(
    _op: OpHandle,
    _num_param: c_uint,
    _keys: *mut *const c_char,
    _vals: *mut *const c_char,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("NNSymbolCreateAtomicSymbol")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateGroup(
    _num_symbols: c_uint,
    _symbols: *mut SymbolHandle,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("NNSymbolCreateGroup")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateVariable(
    _name: *const c_char,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("NNSymbolCreateVariable")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolFree(_symbol: SymbolHandle) -> c_int {
    unwritten("NNSymbolFree")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetAttr(
    _symbol: SymbolHandle,
    _key: *const c_char,
    _out: *mut *const c_char,
    _success: *mut c_int,
) -> c_int {
    unwritten("NNSymbolGetAttr")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetChildren(
    _symbol: SymbolHandle,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("NNSymbolGetChildren")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetInternals(
    _symbol: SymbolHandle,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("NNSymbolGetInternals")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetNumOutputs(
    _symbol: SymbolHandle,
    _output_count: *mut c_uint,
) -> c_int {
    unwritten("NNSymbolGetNumOutputs")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetOutput(
    _symbol: SymbolHandle,
    _index: c_uint,
    _out: *mut SymbolHandle,
) -> c_int {
    unwritten("NNSymbolGetOutput")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListAttrs(
    _symbol: SymbolHandle,
    _recursive_option: c_int,
    _out_size: *mut c_uint,
    _out: *mut *mut *const c_char,
) -> c_int {
    unwritten("NNSymbolListAttrs")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListInputNames(
    _symbol: SymbolHandle,
    _option: c_int,
    _out_size: *mut c_uint,
    _out_str_array: *mut *mut *const c_char,
) -> c_int {
    unwritten("NNSymbolListInputNames")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListInputVariables(
    _symbol: SymbolHandle,
    _option: c_int,
    _out_size: *mut c_uint,
    _out_sym_array: *mut *mut SymbolHandle,
) -> c_int {
    unwritten("NNSymbolListInputVariables")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListOutputNames(
    _symbol: SymbolHandle,
    _out_size: *mut c_uint,
    _out_str_array: *mut *mut *const c_char,
) -> c_int {
    unwritten("NNSymbolListOutputNames")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolPrint(
    _symbol: SymbolHandle,
    _out_str: *mut *const c_char,
) -> c_int {
    unwritten("NNSymbolPrint")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolSetAttrs(
    _symbol: SymbolHandle,
    _num_param: c_uint,
    _keys: *mut *const c_char,
    _values: *mut *const c_char,
) -> c_int {
    unwritten("NNSymbolSetAttrs")
}
