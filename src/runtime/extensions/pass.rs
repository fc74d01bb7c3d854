//! A library's graph pass: it rewrites a graph's JSON, and may make arrays for new inputs.

use super::arrays::address_of;
use super::backend::{NamedArrays, Optimized, Request};
use super::library::{Library, Opaque, c_string, copy_list, copy_text, words};
use crate::base::error::catch_panic;
use crate::base::shape::shape_from;
use crate::base::sync::Mutex;
use crate::base::{Context, DType, Error, Result, ensure};
use crate::graph::Symbol;
use crate::runtime::Array;
use std::ffi::{c_char, c_int};
use std::ptr::null;

#[derive(Clone)]
pub struct Pass {
    library: &'static Library,
    name: String,
    body: Opaque,
}

pub fn read_all(library: &'static Library) -> Result<Vec<(String, Pass)>> {
    let read = |index| {
        let (mut body, mut name) = (0, null::<c_char>());
        // SAFETY: it writes a function and a name.
        let name = unsafe {
            library.call("_passRegGet", words![index as usize, &raw mut body, &raw mut name])?;
            copy_text(name)?
        };
        ensure!(body != 0, "its graph pass {name} has no body");
        Ok((name.clone(), Pass { library, name, body }))
    };
    // SAFETY: it takes nothing.
    (0..unsafe { library.call("_passRegSize", &[]) }?).map(read).collect()
}

#[derive(Default)]
struct Made {
    arrays: NamedArrays,
    first_error: Option<Error>,
}

/// The protocol has no way to refuse, so a failure gives a null pointer and fails the pass later.
unsafe extern "C" fn make_array(
    made: &Mutex<Made>,
    extents: *const i64,
    rank: c_int,
    device: *const c_char,
    device_id: c_int,
    dtype: c_int,
    name: *const c_char,
    is_argument: c_int,
    data: *mut usize,
) {
    let make = || {
        // SAFETY: the library passes two C strings, and as many extents as it says.
        let (device, name, extents) =
            unsafe { (copy_text(device)?, copy_text(name)?, copy_list(extents, rank)) };
        let context = if device == "cpu" { Context::CPU } else { Context::gpu(device_id) };
        let array = Array::zeros(&shape_from(&extents)?, DType::from_code(dtype)?, context)?;
        array.tensor().synchronize()?;
        let address = address_of(array.tensor(), true);
        made.lock().arrays[usize::from(is_argument == 0)].push((name, array));
        Ok(address)
    };
    let address = catch_panic(make).unwrap_or_else(|error| {
        made.lock().first_error.get_or_insert(error);
        0
    });
    // SAFETY: it is the library's room for the address.
    unsafe { data.write(address) };
}

impl Pass {
    pub(super) fn apply(&self, symbol: &Symbol, request: &Request) -> Result<Optimized> {
        let (json, name) =
            (c_string(request.annotate(symbol)?.graph.to_json())?, c_string(&self.name)?);
        let (made, mut rewritten) = (Mutex::<Made>::default(), null::<c_char>());
        let outcome = request.lend_arrays(|options, arrays| {
            let first =
                words![self.body, json.as_ptr(), &raw mut rewritten, options, name.as_ptr()];
            let words = [first, arrays, words![make_array as *const (), &raw const made]].concat();
            // SAFETY: those are its arguments, and it allocates the text.
            unsafe {
                self.library.run("graph pass", "_passCallGraphPass", &words)?;
                self.library.take_text(rewritten)
            }
        });
        let Made { arrays, first_error } = std::mem::take(&mut *made.lock());
        let symbol = Symbol::from_json(first_error.map_or(outcome, Err)?.as_bytes())?;
        Ok(Optimized { symbol, new_arrays: arrays })
    }
}
