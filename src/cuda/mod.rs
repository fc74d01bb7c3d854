//! NVIDIA GPUs: the driver, memory, transfers and kernels. It knows nothing of operators.
//!
//! All the work of one GPU goes to one stream, in the order in which the engine runs its tasks. So a
//! task only queues kernels, and memory can be reused as soon as it is freed.

mod blas;
mod compiler;
mod device;
mod dnn;
mod driver;
mod fault;
mod formula;
mod graph;
mod launch;
mod library;
mod memory;
mod nvrtc;
mod pinned;
mod precision;
mod product;
mod reduce;
mod routines;
mod stream;
mod transfer;
mod user_module;

pub use blas::Matrices;
pub use device::{Device, count, synchronize_all};
pub use dnn::{Convolution, Direction};
pub use fault::{current_operator, within_operator};
pub use formula::Evaluation;
pub use graph::Graph;
pub use launch::{Operand, Source};
pub use memory::Allocation;
pub use pinned::Pinned;
pub use precision::{is_deterministic, rounds_float32};
pub use reduce::Join;
pub use routines::Routine;
pub use user_module::{Geometry, UserModule};
