//! remx: `libmxnet.so`, written again in Rust. The contract is the C ABI of MXNet 1.9.1.
//!
//! The layers, lowest first, are `os`, `base`, `formats`, `profiler`, `engine`, `cpu`, `cuda`,
//! `tensor`, `ops`, `graph`, `compiler`, `runtime`, `iterators`, `kvstore`, `c_api` and `fuzz_targets`.
//! Each imports only from those before it.

mod base;
mod c_api;
mod compiler;
mod cpu;
mod cuda;
mod engine;
mod formats;
#[cfg(any(test, feature = "fuzz-targets"))]
pub mod fuzz_targets;
mod graph;
mod iterators;
mod kvstore;
mod ops;
mod os;
mod profiler;
#[cfg(test)]
mod project_tests;
mod runtime;
mod tensor;

/// Operators that hold a callback or a subgraph are declared above the registry, and join it here.
const RUNTIME_OPERATORS: &[fn() -> Vec<ops::OpDef>] = &[
    runtime::callbacks::custom_op::ops,
    runtime::callbacks::legacy_ops::ops,
    runtime::subgraph::ops,
];
