//! Linear algebra on the matrices in the last two axes of an array.

mod batch;
mod decompositions;
mod factor;
mod inverses;
mod parts;
mod products;
pub mod singular;
mod terms;
mod triangular;

use super::prelude::*;
use crate::base::params::Params;

type Shapes = [PartialShape];

/// The extents of a batch, and the rows and columns of its matrices, once the rank is known.
fn matrices(shape: &PartialShape) -> Result<Option<(Dims, i64, i64)>> {
    let Some(dims) = shape.dims() else { return Ok(None) };
    let [batch @ .., rows, columns] = &dims[..] else {
        bail!("an array of shape {shape} holds no matrix: it must be at least two-dimensional")
    };
    Ok(Some((batch.into(), *rows, *columns)))
}

/// Like `matrices`, for square ones.
fn squares(shape: &PartialShape) -> Result<Option<(Dims, i64)>> {
    let Some((batch, rows, columns)) = matrices(shape)? else { return Ok(None) };
    let is_square = rows == columns || rows.min(columns) == UNKNOWN;
    ensure!(is_square, "the matrices must be square, but the shape is {shape}");
    Ok(Some((batch, rows.max(columns))))
}

fn merge_batch(shape: &mut PartialShape, batch: &[i64], each: &[i64]) -> Result<()> {
    shape.merge(&[batch, each].concat())
}

fn same_squares<P>(_: &P, inputs: &mut Shapes, outputs: &mut Shapes) -> Result<()> {
    infer::unify(inputs, outputs)?;
    squares(&inputs[0]).map(drop)
}

/// The shape of one number per matrix.
fn merge_one_each(shape: &mut PartialShape, batch: &[i64], alone: &[i64]) -> Result<()> {
    shape.merge(if batch.is_empty() { alone } else { batch })
}

/// NumPy's rule: the results are float32 if all inputs are, and otherwise float64.
fn promoted_types<P>(
    _: &P,
    inputs: &mut [Option<DType>],
    outputs: &mut [Option<DType>],
) -> Result<()> {
    if inputs.contains(&None) {
        infer::unify_types(inputs, &mut [])?;
    }
    if inputs[0].is_none() {
        return Ok(());
    }
    ensure!(!inputs.contains(&Some(DType::F16)), "float16 is not supported in linalg");
    let is_single = inputs.iter().all(|&input| input == Some(DType::F32));
    let dtype = if is_single { DType::F32 } else { DType::F64 };
    outputs.iter_mut().try_for_each(|output| infer::set_type(output, dtype))
}

/// An operator on the float matrices `A`, whose work grows with the cube of their size.
fn on_matrices<P: Params>(name: &'static str, about: &'static str) -> Op<P> {
    Op::new(name, about).inputs(&["A"]).types(infer::same_float_type).cost(|inputs, _| {
        let elements: usize = inputs.iter().map(Tensor::len).sum();
        elements.saturating_mul(inputs[0].shape().last().copied().unwrap_or(1))
    })
}

pub fn ops() -> Vec<OpDef> {
    [decompositions::ops, inverses::ops, parts::ops, products::ops, triangular::ops]
        .iter()
        .flat_map(|ops| ops())
        .collect()
}
