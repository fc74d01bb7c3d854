//! The calls of `nnvm/c_api.h`. They share handles and the last error with the `MX` calls.

use super::guard::{last_error, set_last_error};
use super::old_frontends;
use super::operators;
use super::prelude::*;
use super::symbol::{self, SymbolCell};
use crate::graph::InputKind;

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
        *op_out = operators::op_handle(old_frontends::find_operator(text!(op_name))?);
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

fn input_kind(option: c_int) -> Result<Option<InputKind>> {
    let kind = [None, Some(InputKind::Argument), Some(InputKind::Auxiliary)].get(option as usize);
    kind.copied().ok_or_else(|| error!("option must be 0, 1 or 2, not {option}"))
}

/// The same as `MXSymbolCreateAtomicSymbol`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateAtomicSymbol(
    op: OpHandle,
    num_param: c_uint,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut SymbolHandle,
) -> c_int {
    guard("NNSymbolCreateAtomicSymbol", || symbol::create_atomic(op, num_param, keys, vals, out))
}

/// The same as `MXSymbolCreateVariable`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateVariable(
    name: *const c_char,
    out: *mut SymbolHandle,
) -> c_int {
    guard("NNSymbolCreateVariable", || symbol::create_variable(name, out))
}

/// The same as `MXSymbolCreateGroup`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCreateGroup(
    num_symbols: c_uint,
    symbols: *mut SymbolHandle,
    out: *mut SymbolHandle,
) -> c_int {
    guard("NNSymbolCreateGroup", || symbol::create_group(num_symbols, symbols, out))
}

/// Makes the symbol's last node come after the outputs of `src_dep`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNAddControlDeps(handle: SymbolHandle, src_dep: SymbolHandle) -> c_int {
    guard("NNAddControlDeps", || {
        let earlier = symbol::shared(src_dep, "src_dep")?;
        let mut later = object::<SymbolCell>(handle, "handle")?.lock();
        *later = later.with_control_deps(&earlier)?.into();
        Ok(())
    })
}

/// The same as `MXSymbolFree`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolFree(symbol: SymbolHandle) -> c_int {
    freeing_guard("NNSymbolFree", || free::<SymbolCell>(symbol))
}

/// The same as `MXSymbolCopy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCopy(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    guard("NNSymbolCopy", || symbol::derive(symbol, out, |symbol| Ok(symbol.deep_copy())))
}

/// The same as `MXSymbolPrint`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolPrint(symbol: SymbolHandle, out_str: *mut *const c_char) -> c_int {
    guard("NNSymbolPrint", || symbol::print(symbol, out_str))
}

/// The same as `MXSymbolGetAttr`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetAttr(
    symbol: SymbolHandle,
    key: *const c_char,
    out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    guard("NNSymbolGetAttr", || symbol::get_attribute(symbol, key, out, success))
}

/// Sets several attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolSetAttrs(
    symbol: SymbolHandle,
    num_param: c_uint,
    keys: *mut *const c_char,
    values: *mut *const c_char,
) -> c_int {
    guard("NNSymbolSetAttrs", || symbol::set_attributes(symbol, &pairs(keys, values, num_param)?))
}

/// Lists attributes as `out_size` pairs: of every node with option 0, and the symbol's own with 1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListAttrs(
    symbol: SymbolHandle,
    recursive_option: c_int,
    out_size: *mut c_uint,
    out: *mut *mut *const c_char,
) -> c_int {
    guard("NNSymbolListAttrs", || {
        symbol::list_attributes(symbol, recursive_option == 0, out_size, out)
    })
}

/// Gives new handles to the variables: all with option 0, arguments with 1, auxiliary ones with 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListInputVariables(
    symbol: SymbolHandle,
    option: c_int,
    out_size: *mut c_uint,
    out_sym_array: *mut *mut SymbolHandle,
) -> c_int {
    guard("NNSymbolListInputVariables", || {
        symbol::list_input_symbols(symbol, input_kind(option)?, out_size, out_sym_array)
    })
}

/// Lists the variables: all with option 0, arguments with 1, auxiliary ones with 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListInputNames(
    symbol: SymbolHandle,
    option: c_int,
    out_size: *mut c_uint,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    guard("NNSymbolListInputNames", || {
        symbol::list_input_names(symbol, input_kind(option)?, out_size, out_str_array)
    })
}

/// The same as `MXSymbolListOutputs`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolListOutputNames(
    symbol: SymbolHandle,
    out_size: *mut c_uint,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    guard("NNSymbolListOutputNames", || symbol::list_outputs(symbol, out_size, out_str_array))
}

/// The same as `MXSymbolGetNumOutputs`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetNumOutputs(
    symbol: SymbolHandle,
    output_count: *mut c_uint,
) -> c_int {
    guard("NNSymbolGetNumOutputs", || symbol::count_outputs(symbol, output_count))
}

/// The same as `MXSymbolGetInternals`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetInternals(
    symbol: SymbolHandle,
    out: *mut SymbolHandle,
) -> c_int {
    guard("NNSymbolGetInternals", || symbol::derive(symbol, out, |symbol| Ok(symbol.internals())))
}

/// The same as `MXSymbolGetChildren`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetChildren(
    symbol: SymbolHandle,
    out: *mut SymbolHandle,
) -> c_int {
    guard("NNSymbolGetChildren", || symbol::derive(symbol, out, |symbol| Ok(symbol.children())))
}

/// The same as `MXSymbolGetOutput`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolGetOutput(
    symbol: SymbolHandle,
    index: c_uint,
    out: *mut SymbolHandle,
) -> c_int {
    guard("NNSymbolGetOutput", || {
        symbol::derive(symbol, out, |symbol| symbol.output(index as usize))
    })
}

/// The same as `MXSymbolCompose`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNSymbolCompose(
    sym: SymbolHandle,
    name: *const c_char,
    num_args: c_uint,
    keys: *mut *const c_char,
    args: *mut SymbolHandle,
) -> c_int {
    guard("NNSymbolCompose", || symbol::compose(sym, name, num_args, keys, args))
}
