//! What an operator can tell the compiler about itself. One that tells nothing runs as it is, and
//! one that does can be fused with its neighbours.

use super::OpInstance;
use super::normalization::gradient::Standardizing;
use crate::base::{Shape, Signature};
use crate::tensor::softmax::Softmax;
use crate::tensor::{ConvSpec, Formula, MatMulSpec};
use std::sync::Arc;

/// The run of an operator that is being compiled.
pub struct Site<'a> {
    pub inputs: &'a [Signature],
    pub training: bool,
}

impl Site<'_> {
    /// That of the first input.
    pub fn shape(&self) -> &[usize] {
        &self.inputs[0].shape
    }
}

/// What an operator's first output is, in terms of its inputs.
#[derive(Clone)]
pub enum Primitive {
    /// The first input itself.
    Identity,
    /// A formula of the inputs, which broadcast.
    Map(Formula),
    /// The same, once the last input has been given this shape.
    MapWithLastAs(Formula, Shape),
    /// A formula that is computed in float32, though its operands or its result may be integers.
    Mixed(Formula),
    /// The input times a mask of this shape, which is any second output. The operator draws it.
    Masked(OpInstance, Shape),
    /// Of the data and the weights. A bias may follow, or a scale and a shift.
    Conv(ConvSpec),
    /// `Tensor::linear`, of the same inputs as a convolution.
    Linear,
    /// Of the inputs at these positions.
    MatMul(MatMulSpec, [usize; 2]),
    BatchNorm(BatchNorm),
    /// All results of this layer's gradient, from the head, the data, the mean and more.
    NormGradient(Arc<Standardizing>),
    /// Of the data, along this axis. A second input has the length of each row.
    Softmax(Softmax, usize),
    /// The inputs side by side along this axis.
    Concat(usize),
    /// The input with a border of zeros, so many of which come before it along each axis.
    Bordered(Shape),
    /// The operator's own kernel, which treats each sample of a batch by itself.
    Pool,
}

/// Its inputs are the data, gamma, beta, and the stored mean and variance. Its further outputs are
/// the mean and the spread that it has used.
#[derive(Clone, Copy)]
pub struct BatchNorm {
    pub axis: usize,
    pub epsilon: f64,
    pub fix_gamma: bool,
    /// It uses the statistics of its data, and not the stored ones.
    pub measures: bool,
    /// Whether the spread is the variance, or else `1 / sqrt(variance + epsilon)`.
    pub returns_variance: bool,
    /// Negative results become zero.
    pub rectify: bool,
}
