//! Symbols: making, composing, inspecting, saving and loading.

use super::operators::op;
use super::prelude::*;
use crate::base::sync::Mutex;
use crate::formats::paths::local_path;
use crate::formats::safe_save;
use crate::graph::{Graph, InputKind, Node, Symbol, attributes};
use std::sync::Arc;

/// What a `SymbolHandle` points at. Composing replaces the symbol inside. Reading only shares it,
/// since frontends go through a group of many outputs with a call for each.
pub type SymbolCell = Mutex<Arc<Symbol>>;

pub fn symbol_handle(symbol: Symbol) -> SymbolHandle {
    new_handle(SymbolCell::new(Arc::new(symbol)))
}

pub unsafe fn shared(handle: SymbolHandle, name: &str) -> Result<Arc<Symbol>> {
    Ok(object::<SymbolCell>(handle, name)?.lock().clone())
}

/// The symbol with every edit in effect, for a call that goes through all its nodes anyway.
pub unsafe fn read(handle: SymbolHandle, name: &str) -> Result<Symbol> {
    let symbol = shared(handle, name)?;
    let is_edited = symbol.nodes().iter().any(|node| node.is_edited());
    Ok(if is_edited { symbol.deep_copy() } else { Arc::unwrap_or_clone(symbol) })
}

/// Likewise as a graph.
pub unsafe fn graph(handle: SymbolHandle) -> Result<Graph> {
    let graph = Graph::new(&*shared(handle, "symbol")?);
    let is_edited = graph.nodes.iter().any(|indexed| indexed.node.is_edited());
    Ok(if is_edited { Graph::new(&graph.symbol.deep_copy()) } else { graph })
}

pub unsafe fn give(out: *mut SymbolHandle, symbol: Symbol) -> Result<()> {
    outputs!(out);
    *out = symbol_handle(symbol);
    Ok(())
}

pub unsafe fn derive(
    symbol: SymbolHandle,
    out: *mut SymbolHandle,
    make: impl FnOnce(&Symbol) -> Result<Symbol>,
) -> Result<()> {
    give(out, make(&*shared(symbol, "symbol")?)?)
}

unsafe fn give_text(out_str: *mut *const c_char, text: String) -> Result<()> {
    outputs!(out_str);
    *out_str = keep_text("symbol text", text);
    Ok(())
}

unsafe fn give_optional_text(
    out: *mut *const c_char,
    success: *mut c_int,
    text: Option<String>,
) -> Result<()> {
    outputs!(out, success);
    *success = text.is_some().into();
    *out = text.map_or(std::ptr::null(), |text| keep_text("symbol attribute", text));
    Ok(())
}

unsafe fn give_names(
    slot: &'static str,
    out_size: *mut u32,
    out: *mut *mut *const c_char,
    names: Vec<String>,
) -> Result<()> {
    outputs!(out_size, out);
    (*out_size, *out) = (names.len() as u32, keep_texts(slot, names));
    Ok(())
}

pub unsafe fn create_atomic(
    creator: OpHandle,
    num_param: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut SymbolHandle,
) -> Result<()> {
    let attributes = attributes::from_caller(&operator_pairs(keys, vals, num_param)?)?;
    give(out, Node::operator(op(creator)?, String::new(), attributes)?.into())
}

pub unsafe fn create_variable(name: *const c_char, out: *mut SymbolHandle) -> Result<()> {
    give(out, Node::variable(text!(name).into(), Default::default()).into())
}

unsafe fn read_all(symbols: *mut SymbolHandle, count: u32, name: &str) -> Result<Vec<Symbol>> {
    Ok(objects::<SymbolCell>(symbols, count, name)?
        .into_iter()
        .map(|cell| Symbol::clone(&cell.lock()))
        .collect())
}

pub unsafe fn create_group(
    num_symbols: u32,
    symbols: *mut SymbolHandle,
    out: *mut SymbolHandle,
) -> Result<()> {
    let outputs =
        read_all(symbols, num_symbols, "symbols")?.into_iter().flat_map(|symbol| symbol.outputs);
    give(out, Symbol { outputs: outputs.collect() })
}

pub unsafe fn compose(
    sym: SymbolHandle,
    name: *const c_char,
    num_args: u32,
    keys: *mut *const c_char,
    args: *mut SymbolHandle,
) -> Result<()> {
    let keys = if keys.is_null() { None } else { Some(texts!(keys, num_args)) };
    let (name, arguments) =
        (optional_text(name, "name")?.unwrap_or_default(), read_all(args, num_args, "args")?);
    let mut symbol = object::<SymbolCell>(sym, "sym")?.lock();
    *symbol = Arc::new(symbol.compose(name, keys.as_deref(), &arguments)?);
    Ok(())
}

pub unsafe fn print(symbol: SymbolHandle, out_str: *mut *const c_char) -> Result<()> {
    give_text(out_str, graph(symbol)?.describe())
}

pub unsafe fn get_attribute(
    symbol: SymbolHandle,
    key: *const c_char,
    out: *mut *const c_char,
    success: *mut c_int,
) -> Result<()> {
    give_optional_text(out, success, shared(symbol, "symbol")?.attribute(text!(key)))
}

pub unsafe fn set_attributes(symbol: SymbolHandle, pairs: &[(&str, &str)]) -> Result<()> {
    shared(symbol, "symbol")?.set_attributes(attributes::from_caller(pairs)?)
}

/// `out_size` counts pairs.
pub unsafe fn list_attributes(
    symbol: SymbolHandle,
    recursive: bool,
    out_size: *mut u32,
    out: *mut *mut *const c_char,
) -> Result<()> {
    let symbol = shared(symbol, "symbol")?;
    let pairs = if recursive { symbol.all_attributes() } else { symbol.own_attributes() };
    give_names(
        "attributes",
        out_size,
        out,
        pairs.into_iter().flat_map(<[String; 2]>::from).collect(),
    )?;
    *out_size /= 2;
    Ok(())
}

/// The variables of one kind, or all of them. They are the symbol's own nodes, and never copies.
unsafe fn variables(symbol: SymbolHandle, kind: Option<InputKind>) -> Result<Vec<Symbol>> {
    let inputs = Graph::new(&*shared(symbol, "symbol")?)
        .inputs
        .into_iter()
        .filter(|input| kind.is_none_or(|kind| input.kind == kind));
    Ok(inputs.map(|input| Symbol { outputs: input.node.visible_outputs().collect() }).collect())
}

pub unsafe fn list_input_names(
    symbol: SymbolHandle,
    kind: Option<InputKind>,
    out_size: *mut u32,
    out: *mut *mut *const c_char,
) -> Result<()> {
    let slot = if kind == Some(InputKind::Auxiliary) { "auxiliary names" } else { "input names" };
    give_names(
        slot,
        out_size,
        out,
        variables(symbol, kind)?.iter().flat_map(Symbol::output_names).collect(),
    )
}

pub unsafe fn list_input_symbols(
    symbol: SymbolHandle,
    kind: Option<InputKind>,
    out_size: *mut u32,
    out: *mut *mut SymbolHandle,
) -> Result<()> {
    outputs!(out_size, out);
    let variables = variables(symbol, kind)?;
    *out_size = variables.len() as u32;
    *out = keep_list("input symbols", variables.into_iter().map(symbol_handle));
    Ok(())
}

pub unsafe fn list_outputs(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out: *mut *mut *const c_char,
) -> Result<()> {
    give_names("output names", out_size, out, shared(symbol, "symbol")?.output_names())
}

pub unsafe fn count_outputs(symbol: SymbolHandle, output_count: *mut u32) -> Result<()> {
    outputs!(output_count);
    *output_count = shared(symbol, "symbol")?.outputs.len() as u32;
    Ok(())
}

/// Makes an operator with its parameters, for `MXSymbolCompose` to give inputs to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateAtomicSymbol(
    creator: AtomicSymbolCreator,
    num_param: u32,
    keys: *mut *const c_char,
    vals: *mut *const c_char,
    out: *mut SymbolHandle,
) -> c_int {
    guard("MXSymbolCreateAtomicSymbol", || create_atomic(creator, num_param, keys, vals, out))
}

/// Makes a variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateVariable(
    name: *const c_char,
    out: *mut SymbolHandle,
) -> c_int {
    guard("MXSymbolCreateVariable", || create_variable(name, out))
}

/// Makes a symbol with the outputs of all the given ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateGroup(
    num_symbols: u32,
    symbols: *mut SymbolHandle,
    out: *mut SymbolHandle,
) -> c_int {
    guard("MXSymbolCreateGroup", || create_group(num_symbols, symbols, out))
}

/// Loads symbol JSON of any version from a file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateFromFile(
    fname: *const c_char,
    out: *mut SymbolHandle,
) -> c_int {
    guard("MXSymbolCreateFromFile", || {
        let path = local_path(path(fname, "fname")?)?;
        let symbol = safe_save::read_saved(path, |mut file, _| {
            let mut text = Vec::new();
            std::io::Read::read_to_end(&mut file, &mut text)?;
            Symbol::from_json(&text)
        });
        give(out, symbol.map_err(|error| error.within(path.display()))?)
    })
}

/// Loads symbol JSON of any version.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCreateFromJSON(
    json: *const c_char,
    out: *mut SymbolHandle,
) -> c_int {
    guard("MXSymbolCreateFromJSON", || {
        give(out, Symbol::from_json(super::arguments::bytes(json, "json")?)?)
    })
}

/// Saves as JSON. A failure leaves an old file whole, as with `MXNDArraySave`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSaveToFile(symbol: SymbolHandle, fname: *const c_char) -> c_int {
    guard("MXSymbolSaveToFile", || {
        let json = graph(symbol)?.to_json();
        safe_save::save(path(fname, "fname")?, &|out| Ok(out.write_all(json.as_bytes())?))
    })
}

/// Gives the JSON.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSaveToJSON(
    symbol: SymbolHandle,
    out_json: *mut *const c_char,
) -> c_int {
    guard("MXSymbolSaveToJSON", || give_text(out_json, graph(symbol)?.to_json()))
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolFree(symbol: SymbolHandle) -> c_int {
    freeing_guard("MXSymbolFree", || free::<SymbolCell>(symbol))
}

/// Gives a copy that shares no node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCopy(symbol: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    guard("MXSymbolCopy", || derive(symbol, out, |symbol| Ok(symbol.deep_copy())))
}

/// Gives another handle to the same nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXShallowCopySymbol(src: SymbolHandle, out: *mut SymbolHandle) -> c_int {
    guard("MXShallowCopySymbol", || {
        outputs!(out);
        *out = new_handle(SymbolCell::new(shared(src, "src")?));
        Ok(())
    })
}

/// Gives a copy without the casts of mixed precision, except those that are outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolRemoveAmpCast(
    sym_handle: SymbolHandle,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    guard("MXSymbolRemoveAmpCast", || {
        derive(sym_handle, ret_sym_handle, |symbol| Ok(symbol.without_amp_casts()))
    })
}

/// Gives the symbol's last operator, with no inputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXGenAtomicSymbolFromSymbol(
    sym_handle: SymbolHandle,
    ret_sym_handle: *mut SymbolHandle,
) -> c_int {
    guard("MXGenAtomicSymbolFromSymbol", || derive(sym_handle, ret_sym_handle, Symbol::uncomposed))
}

/// Describes the graph for people.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolPrint(symbol: SymbolHandle, out_str: *mut *const c_char) -> c_int {
    guard("MXSymbolPrint", || print(symbol, out_str))
}

/// Gives the name. A group has none, and `success` is then 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetName(
    symbol: SymbolHandle,
    out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    guard("MXSymbolGetName", || {
        give_optional_text(
            out,
            success,
            shared(symbol, "symbol")?.single_node().map(|node| node.latest_name()),
        )
    })
}

/// Gives an attribute. `success` is 0 if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetAttr(
    symbol: SymbolHandle,
    key: *const c_char,
    out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    guard("MXSymbolGetAttr", || get_attribute(symbol, key, out, success))
}

/// Sets an attribute of a symbol that is not a group. The key `name` renames it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolSetAttr(
    symbol: SymbolHandle,
    key: *const c_char,
    value: *const c_char,
) -> c_int {
    guard("MXSymbolSetAttr", || set_attributes(symbol, &[(text!(key), text!(value))]))
}

/// Lists the attributes of every node as `out_size` pairs, under keys of the form `node$key`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAttr(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out: *mut *mut *const c_char,
) -> c_int {
    guard("MXSymbolListAttr", || list_attributes(symbol, true, out_size, out))
}

/// Lists the symbol's own attributes as `out_size` pairs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAttrShallow(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out: *mut *mut *const c_char,
) -> c_int {
    guard("MXSymbolListAttrShallow", || list_attributes(symbol, false, out_size, out))
}

/// Lists the variables that no operator writes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListArguments(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    guard("MXSymbolListArguments", || {
        list_input_names(symbol, Some(InputKind::Argument), out_size, out_str_array)
    })
}

/// Lists the variables that an operator may write.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListAuxiliaryStates(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    guard("MXSymbolListAuxiliaryStates", || {
        list_input_names(symbol, Some(InputKind::Auxiliary), out_size, out_str_array)
    })
}

/// Gives a new handle to each variable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetInputSymbols(
    sym: SymbolHandle,
    inputs: *mut *mut SymbolHandle,
    input_size: *mut c_int,
) -> c_int {
    guard("MXSymbolGetInputSymbols", || list_input_symbols(sym, None, input_size.cast(), inputs))
}

/// Lists the names of the outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolListOutputs(
    symbol: SymbolHandle,
    out_size: *mut u32,
    out_str_array: *mut *mut *const c_char,
) -> c_int {
    guard("MXSymbolListOutputs", || list_outputs(symbol, out_size, out_str_array))
}

/// Gives the number of outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetNumOutputs(
    symbol: SymbolHandle,
    output_count: *mut u32,
) -> c_int {
    guard("MXSymbolGetNumOutputs", || count_outputs(symbol, output_count))
}

/// Gives a symbol with the outputs of every node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetInternals(
    symbol: SymbolHandle,
    out: *mut SymbolHandle,
) -> c_int {
    guard("MXSymbolGetInternals", || derive(symbol, out, |symbol| Ok(symbol.internals())))
}

/// Gives a symbol with the inputs of the last nodes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetChildren(
    symbol: SymbolHandle,
    out: *mut SymbolHandle,
) -> c_int {
    guard("MXSymbolGetChildren", || derive(symbol, out, |symbol| Ok(symbol.children())))
}

/// Gives one output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGetOutput(
    symbol: SymbolHandle,
    index: u32,
    out: *mut SymbolHandle,
) -> c_int {
    guard("MXSymbolGetOutput", || derive(symbol, out, |symbol| symbol.output(index as usize)))
}

/// Gives an operator its inputs, or puts symbols in place of variables. With null `keys` they are
/// taken in order. `name` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolCompose(
    sym: SymbolHandle,
    name: *const c_char,
    num_args: u32,
    keys: *mut *const c_char,
    args: *mut SymbolHandle,
) -> c_int {
    guard("MXSymbolCompose", || compose(sym, name, num_args, keys, args))
}

/// Always fails, as in the original.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MXSymbolGrad(
    _sym: SymbolHandle,
    _num_wrt: u32,
    _wrt: *mut *const c_char,
    _out: *mut SymbolHandle,
) -> c_int {
    guard(
        "MXSymbolGrad",
        || bail!(NotImplemented: "MXNet 1.9.1 has no symbolic gradient: use an executor or autograd"),
    )
}
