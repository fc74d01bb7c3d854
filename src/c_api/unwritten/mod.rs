//! Exports that are not written yet. `docs/compatibility.md` lists them from these files.

mod extensions;
mod graph;

use super::prelude::*;

fn unwritten(name: &'static str) -> c_int {
    guard(name, || Err(Error::not_implemented(name)))
}
