//! The subgraph calls of `c_api_test.h`: exported, but not written.

use super::unwritten;
use crate::c_api::prelude::*;

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXBuildSubgraphByOpNames(
    _sym_handle: SymbolHandle,
    _prop_name: *const c_char,
    _num_ops: u32,
    _op_names: *mut *const c_char,
    _ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    unwritten("MXBuildSubgraphByOpNames")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRemoveSubgraphPropertyOpNames(_prop_name: *const c_char) -> c_int {
    unwritten("MXRemoveSubgraphPropertyOpNames")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRemoveSubgraphPropertyOpNamesV2(_prop_name: *const c_char) -> c_int {
    unwritten("MXRemoveSubgraphPropertyOpNamesV2")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetSubgraphPropertyOpNames(
    _prop_name: *const c_char,
    _num_ops: u32,
    _op_names: *mut *const c_char,
) -> c_int {
    unwritten("MXSetSubgraphPropertyOpNames")
}

/// Not implemented: fails with `NotImplementedError`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetSubgraphPropertyOpNamesV2(
    _prop_name: *const c_char,
    _num_ops: u32,
    _op_names: *mut *const c_char,
) -> c_int {
    unwritten("MXSetSubgraphPropertyOpNamesV2")
}
