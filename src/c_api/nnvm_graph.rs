//! The graph objects of `nnvm/c_api.h`: a symbol, and attributes that passes read and write.

use super::prelude::*;
use super::symbol;
use crate::base::sync::Mutex;
use crate::graph::{Graph, Symbol};
use serde_json::{Value, json};
use std::collections::HashMap;

#[derive(Clone)]
enum Attribute {
    /// A type's name and a value, such as `["str", "text"]`.
    Json(Value),
    Entries(#[allow(dead_code)] Symbol), // Kept alive, though no pass here reads one.
}

#[derive(Clone)]
pub struct Contents {
    symbol: Symbol,
    attributes: HashMap<String, Attribute>,
}

/// What a `GraphHandle` points at.
pub type GraphCell = Mutex<Contents>;

impl Contents {
    fn apply(&mut self, pass: &str) -> Result<()> {
        match pass {
            "SaveJSON" => {
                let text = Graph::new(&self.symbol).to_json();
                self.attributes.insert("json".into(), Attribute::Json(json!(["str", text])));
            }
            "LoadJSON" | "LoadLegacyJSON" => {
                let text = match self.attributes.get("json") {
                    Some(Attribute::Json(value)) => value[1].as_str(),
                    _ => None,
                };
                let text = text.ok_or_else(|| error!("{pass} needs the string attribute json"))?;
                self.symbol = Symbol::from_json(text.as_bytes())?;
            }
            "RemoveAmpCast" => self.symbol = self.symbol.without_amp_casts(),
            _ => bail!(
                "Cannot find pass {pass}: expected SaveJSON, LoadJSON, LoadLegacyJSON or RemoveAmpCast"
            ),
        }
        Ok(())
    }
}

unsafe fn set(handle: GraphHandle, key: *const c_char, attribute: Attribute) -> Result<()> {
    object::<GraphCell>(handle, "handle")?.lock().attributes.insert(text!(key).into(), attribute);
    Ok(())
}

/// Makes a graph with no attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphCreate(symbol: SymbolHandle, graph: *mut GraphHandle) -> c_int {
    guard("NNGraphCreate", || {
        outputs!(graph);
        let symbol = symbol::read(symbol, "symbol")?;
        *graph = new_handle(GraphCell::new(Contents { symbol, attributes: HashMap::new() }));
        Ok(())
    })
}

/// Frees the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphFree(handle: GraphHandle) -> c_int {
    freeing_guard("NNGraphFree", || free::<GraphCell>(handle))
}

/// Gives the graph's outputs as a symbol.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphGetSymbol(graph: GraphHandle, symbol: *mut SymbolHandle) -> c_int {
    guard("NNGraphGetSymbol", || {
        symbol::give(symbol, object::<GraphCell>(graph, "graph")?.lock().symbol.clone())
    })
}

/// Sets an attribute from JSON of the form `["str", "text"]`: a type's name, then the value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphSetJSONAttr(
    handle: GraphHandle,
    key: *const c_char,
    json_value: *const c_char,
) -> c_int {
    guard("NNGraphSetJSONAttr", || {
        let (kind, value): (String, Value) = serde_json::from_str(text!(json_value))
            .map_err(|cause| error!("json_value must be a type's name and a value: {cause}"))?;
        set(handle, key, Attribute::Json(json!([kind, value])))
    })
}

/// Gives an attribute as JSON. `success` is 0 if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphGetJSONAttr(
    handle: GraphHandle,
    key: *const c_char,
    json_out: *mut *const c_char,
    success: *mut c_int,
) -> c_int {
    guard("NNGraphGetJSONAttr", || {
        outputs!(json_out, success);
        let (key, graph) = (text!(key), object::<GraphCell>(handle, "handle")?.lock());
        match graph.attributes.get(key) {
            Some(Attribute::Json(value)) => {
                (*json_out, *success) = (keep_text("graph attribute", value.to_string()), 1)
            }
            Some(Attribute::Entries(_)) => bail!("the attribute {key} has no JSON form"),
            None => *success = 0,
        }
        Ok(())
    })
}

/// Sets an attribute to the outputs of a symbol.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphSetNodeEntryListAttr_(
    handle: GraphHandle,
    key: *const c_char,
    list: SymbolHandle,
) -> c_int {
    guard("NNGraphSetNodeEntryListAttr_", || {
        set(handle, key, Attribute::Entries(symbol::read(list, "list")?))
    })
}

/// Gives the graph that the passes make: `SaveJSON`, `LoadJSON`, `LoadLegacyJSON`, `RemoveAmpCast`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn NNGraphApplyPasses(
    src: GraphHandle,
    num_pass: c_uint,
    pass_names: *mut *const c_char,
    dst: *mut GraphHandle,
) -> c_int {
    guard("NNGraphApplyPasses", || {
        outputs!(dst);
        let mut contents = object::<GraphCell>(src, "src")?.lock().clone();
        texts!(pass_names, num_pass).into_iter().try_for_each(|pass| contents.apply(pass))?;
        *dst = new_handle(GraphCell::new(contents));
        Ok(())
    })
}
