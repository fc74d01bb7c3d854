//! The operators. Each is declared once, as an `Op` in its family's file, and that one declaration
//! parses its parameters, answers the introspection calls, infers and computes.

pub mod gradient;
pub mod infer;
pub mod random_stream;
pub mod registry;

mod declare;
mod instance;

mod activation;
mod cast;
mod convolution;
mod creation;
mod detection;
mod elementwise;
mod index;
mod layers;
mod matmul;
mod normalization;
mod numpy;
mod optimizer;
mod ordering;
mod pooling;
mod random;
mod reduce;
mod shape;
mod softmax;
mod spatial;

pub use declare::{Call, Op, OpDef, OutputOrder, Role};
pub use instance::{MAX_ARITY, OpInstance};

/// Every family's declarations.
const FAMILIES: &[fn() -> Vec<OpDef>] = &[
    activation::ops,
    cast::ops,
    convolution::ops,
    creation::ops,
    detection::ops,
    elementwise::ops,
    index::ops,
    layers::ops,
    matmul::ops,
    normalization::ops,
    numpy::ops,
    optimizer::ops,
    ordering::ops,
    pooling::ops,
    random::ops,
    reduce::ops,
    shape::ops,
    softmax::ops,
    spatial::ops,
];

/// What a family's file needs.
#[allow(unused_imports)]
mod prelude {
    pub use super::gradient::{Backward, Kernel, Term};
    pub use super::{Call, Op, OpDef, OutputOrder, Role, infer};
    pub use crate::base::param_types::{ALL_DTYPES, DTypeIn, FLOAT_DTYPES, NUMERIC_DTYPES, Tuple};
    pub(crate) use crate::base::params::{choices, params};
    pub use crate::base::shape::{Dims, UNKNOWN, product, resolve_axis, show};
    pub use crate::base::{DType, Element, PartialShape, Result, Shape, Signature};
    pub(crate) use crate::base::{bail, dtype::with_compute_type, ensure, error};
    pub use crate::tensor::{Binary, Tensor, Unary};
}
