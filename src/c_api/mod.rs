//! The C ABI: one file per family. An export converts its arguments, calls one safe function and
//! writes the results, all inside `guard`.
//!
//! Every export has the same safety contract, which its whole body relies on: a pointer is null or
//! valid for what the header says, and a handle is null or one that the library gave out and that
//! has not been freed. Null pointers and handles of the wrong kind are errors.

#![allow(unsafe_op_in_unsafe_fn, non_camel_case_types, clippy::too_many_arguments)]

mod arguments;
mod guard;
mod handles;
mod old_frontends;
mod results;
mod types;

mod array_files;
mod autograd;
mod cached_op;
mod custom;
mod engine;
mod environment;
mod executor;
mod extensions;
mod graph_passes;
mod import;
mod inference;
mod iterators;
mod kvstore;
mod legacy_functions;
mod library;
mod ndarray;
mod nnvm;
mod nnvm_graph;
mod operators;
mod packed;
mod predict;
mod profiler;
mod record_io;
mod rtc;
mod shared_memory;
mod simple_bind;
mod sparse;
mod subgraph_tests;
mod symbol;

mod prelude {
    pub(crate) use super::arguments::{list, outputs, text, texts};
    pub use super::arguments::{operator_pairs, optional_text, pairs, path, set_if_wanted};
    pub use super::guard::{freeing_guard, guard, unprofiled_guard};
    pub use super::handles::{free, new_handle, object, objects, optional_object};
    pub use super::results::{keep, keep_list, keep_text, keep_texts};
    pub use super::types::*;
    pub use crate::base::{Context, DType, Error, Result};
    pub(crate) use crate::base::{bail, ensure, error};
    pub use crate::runtime::{Array, NDArray};
    pub use std::ffi::{c_char, c_int, c_uint, c_void};
}
