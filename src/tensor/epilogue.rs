//! Work that a convolution or matrix product does on each result while it is still in registers.

use super::{Tensor, Unary};

/// Normalisation by stored statistics, one value per channel.
#[derive(Clone, Copy)]
pub struct ChannelNorm<'a> {
    /// `None` stands for ones.
    pub gamma: Option<&'a Tensor>,
    pub beta: &'a Tensor,
    pub mean: &'a Tensor,
    pub variance: &'a Tensor,
    pub epsilon: f64,
}

/// The steps apply in the order of the fields.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    pub bias: Option<&'a Tensor>,
    pub norm: Option<ChannelNorm<'a>>,
    /// Added to the result, whose shape it has.
    pub residual: Option<&'a Tensor>,
    pub activation: Option<Unary>,
}
