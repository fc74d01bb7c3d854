//! What programs hold handles to: arrays, and the things that run operators and graphs on them.

pub mod array;
pub mod array_files;
pub mod dlpack;
pub mod imperative;
pub mod ndarray;

pub use array::Array;
pub use ndarray::NDArray;
