//! The operators. Each is declared once, as an `Op` in its family's file, and that one declaration
//! parses its parameters, answers the introspection calls, infers and computes.

pub mod gradient;
pub mod image;
pub mod infer;
pub mod quantized;
pub mod registry;
pub mod sparse;

mod checked;
mod declare;
mod instance;
mod primitive;
mod recipe;

mod activation;
mod cast;
mod convolution;
mod creation;
mod detection;
mod elementwise;
mod hawkes;
mod index;
mod layers;
mod linalg;
mod matmul;
mod normalization;
mod numpy;
mod optimizer;
mod ordering;
mod pooling;
mod random;
mod recurrent;
mod reduce;
mod shape;
mod softmax;
mod spatial;
mod transforms;

pub use declare::{Argument, Call, Op, OpDef, OutputOrder};
pub use instance::{MAX_ARITY, OpInstance};
pub use normalization::shared_batch::SharedBatch;
pub use primitive::{BatchNorm, Primitive, Site};
pub use recipe::Recipe;

/// Every family's declarations.
const FAMILIES: &[fn() -> Vec<OpDef>] = &[
    activation::ops,
    cast::ops,
    convolution::ops,
    creation::ops,
    detection::ops,
    elementwise::ops,
    hawkes::ops,
    image::ops,
    index::ops,
    layers::ops,
    linalg::ops,
    matmul::ops,
    normalization::ops,
    numpy::ops,
    optimizer::ops,
    ordering::ops,
    pooling::ops,
    quantized::ops,
    random::ops,
    recurrent::ops,
    reduce::ops,
    shape::ops,
    softmax::ops,
    sparse::ops,
    spatial::ops,
    transforms::ops,
];

/// What a family's file needs.
#[allow(unused_imports)]
mod prelude {
    pub use super::gradient::{Backward, Kernel, Term};
    pub use super::{Call, Op, OpDef, OutputOrder, Primitive, Site, infer};
    pub use crate::base::param_types::{ALL_DTYPES, DTypeIn, FLOAT_DTYPES, NUMERIC_DTYPES, Tuple};
    pub(crate) use crate::base::params::{choices, params};
    pub use crate::base::shape::{Dims, UNKNOWN, product, resolve_axes, resolve_axis, show};
    pub use crate::base::{DType, Element, PartialShape, Result, Shape, Signature};
    pub(crate) use crate::base::{bail, dtype::with_compute_type, ensure, error};
    pub use crate::tensor::backend::loop_or_compose;
    pub use crate::tensor::{Binary, Formula, Tensor, Unary};
}
