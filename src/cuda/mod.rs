//! NVIDIA GPUs: the driver, memory, transfers and kernels. It knows nothing of operators.
//!
//! All the work of one GPU goes to one stream, in the order in which the engine runs its tasks. So a
//! task only queues kernels, and memory can be reused as soon as it is freed.

mod blas;
mod compiler;
mod device;
mod fault;
mod formula;
mod launch;
mod libraries;
mod memory;
mod product;
mod stream;
mod transfer;
mod user_module;

pub use blas::Matrices;
pub use device::{Device, count, synchronize_all};
pub use fault::{current_operator, within_operator};
pub use launch::{Join, Operand, Routine, Source};
pub use memory::Allocation;
pub use user_module::{Geometry, UserModule};
