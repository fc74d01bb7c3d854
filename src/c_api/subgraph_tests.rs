//! The subgraph calls of `c_api_test.h`: partitioning by operator names.

use super::prelude::*;
use super::symbol;
use crate::graph::backends;
use std::collections::HashSet;

unsafe fn names(
    prop_name: *const c_char,
    num_ops: u32,
    op_names: *mut *const c_char,
) -> Result<HashSet<String>> {
    let backend = text!(prop_name);
    backends::find(backend).ok_or_else(|| backends::unknown(backend))?;
    Ok(texts!(op_names, num_ops).into_iter().map(String::from).collect())
}

/// Puts each connected group of the named operators into a subgraph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXBuildSubgraphByOpNames(
    sym_handle: SymbolHandle,
    prop_name: *const c_char,
    num_ops: u32,
    op_names: *mut *const c_char,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    guard("MXBuildSubgraphByOpNames", || {
        let names = names(prop_name, num_ops, op_names)?;
        symbol::derive(sym_handle, ret_sym_handle, |symbol| symbol.partition(&names))
    })
}

/// Sets the operators that the back end `default` partitions by.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetSubgraphPropertyOpNames(
    prop_name: *const c_char,
    num_ops: u32,
    op_names: *mut *const c_char,
) -> c_int {
    guard("MXSetSubgraphPropertyOpNames", || {
        names(prop_name, num_ops, op_names).map(|names| backends::set_op_names(Some(names)))
    })
}

/// Forgets those operators.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRemoveSubgraphPropertyOpNames(prop_name: *const c_char) -> c_int {
    guard("MXRemoveSubgraphPropertyOpNames", || {
        names(prop_name, 0, std::ptr::null_mut()).map(|_| backends::set_op_names(None))
    })
}

/// The same as `MXSetSubgraphPropertyOpNames`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSetSubgraphPropertyOpNamesV2(
    prop_name: *const c_char,
    num_ops: u32,
    op_names: *mut *const c_char,
) -> c_int {
    guard("MXSetSubgraphPropertyOpNamesV2", || {
        names(prop_name, num_ops, op_names).map(|names| backends::set_op_names(Some(names)))
    })
}

/// The same as `MXRemoveSubgraphPropertyOpNames`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXRemoveSubgraphPropertyOpNamesV2(prop_name: *const c_char) -> c_int {
    guard("MXRemoveSubgraphPropertyOpNamesV2", || {
        names(prop_name, 0, std::ptr::null_mut()).map(|_| backends::set_op_names(None))
    })
}
