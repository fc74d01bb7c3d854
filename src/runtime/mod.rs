//! What programs hold handles to: arrays, and the things that run operators and graphs on them.

pub mod array;
pub mod array_files;
pub mod autograd;
pub mod cached_op;
mod call_cache;
pub mod callbacks;
pub mod dlpack;
pub mod executor;
pub mod extensions;
pub mod graph_call;
pub mod imperative;
pub mod interpreter;
pub mod ndarray;
mod operator_task;
mod plan_tasks;
pub mod predictor;
pub mod pushed_work;
mod shared_batch;
pub mod simple_bind;
mod sparse_task;
pub mod subgraph;
#[cfg(test)]
mod tests;
pub mod user_kernel;

pub use array::Array;
pub use ndarray::NDArray;

/// Waits for every task pushed so far, and for what those queued on GPUs.
pub fn wait_all() -> crate::base::Result<()> {
    crate::engine::wait_all().and(crate::tensor::gpu::synchronize_all())
}
