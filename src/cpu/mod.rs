//! The memory and kernels of the CPU. They know nothing of operators.
//!
//! A kernel may assume that the view it writes overlaps none that it reads, unless it says
//! otherwise, and that the engine keeps other tasks away from both.

pub mod binary;
pub mod buffer;
pub mod conv;
pub mod copy;
pub mod elementwise;
pub mod elimination;
pub mod formula;
pub mod gate;
pub mod gemm;
pub mod heap;
mod loans;
mod lookup;
pub mod low_precision;
pub mod memory;
pub mod moments;
pub mod normalize;
pub mod normalize_gradient;
pub mod per_thread;
pub mod pool;
mod powers;
pub mod raster;
pub mod recurrent;
pub mod reduce;
pub mod rounding;
pub mod shared_memory;
pub mod simd;
pub mod slabs;
pub mod softmax;
pub mod softmax_gradient;
pub mod sparse;
mod transpose;
pub mod unary;
pub mod vector_math;
pub mod view;

pub use buffer::Buffer;
pub use view::{Lent, View};
