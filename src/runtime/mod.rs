//! What programs hold handles to: arrays, and the things that run operators and graphs on them.

pub mod array;
pub mod array_files;
pub mod cached_op;
pub mod dlpack;
pub mod executor;
pub mod graph_call;
pub mod imperative;
pub mod ndarray;
pub mod predictor;
pub mod simple_bind;

pub use array::Array;
pub use ndarray::NDArray;
