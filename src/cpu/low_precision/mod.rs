//! Products and convolutions of 8-bit integers and of bfloat16, in the terms of `gemm`.
//!
//! A *word* is the 32 bits of consecutive numbers that one lane multiplies at once, and a *step* is
//! one word of depth. Unlike the float32 product, this one may have to copy `A`, to widen it or to change
//! its sign. Each piece copies its own rows, or for an image the `bands` that they lie in. One
//! micro-kernel serves every shape, and it goes through the whole depth with its sums in registers.

pub mod bands;
mod ending;
mod linear;
mod micro_kernel;
mod panels;
mod product;
mod rows;
mod spills;
#[cfg(test)]
mod tests;
pub mod winograd;

pub(super) use ending::Output;
pub use ending::{Ending, Requantization, Requantizer};
pub use linear::round_if_linear;
pub use panels::Panels;
pub use product::multiply;
pub use spills::word_for;

/// The most products of bytes whose sum always fits 32 bits.
pub const MAX_DEPTH: usize = i32::MAX as usize / (255 * 128);
/// The most whose sum is always exact in float32.
pub const MAX_FLOAT_DEPTH: usize = (1 << 24) / (255 * 128);
