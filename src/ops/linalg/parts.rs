//! Diagonals and triangles of square matrices.

use super::terms::per_matrix;
use super::{Shapes, merge_batch, merge_one_each, squares};
use crate::base::Layout;
use crate::ops::prelude::*;
use crate::tensor::reduce::Fold;

params! {
    struct DiagonalParams {
        /// Which diagonal: 0 is the main one, and positive ones lie above it.
        offset: i32 = "0",
    }
}

params! {
    struct TriangleParams {
        /// The diagonal that bounds the triangle, which lies on its far side from the main one.
        offset: i32 = "0",
        /// With an offset of 0, whether it is the lower triangle.
        lower: bool = "1",
    }
}

pub fn diagonal(layout: &Layout, offset: i32) -> Layout {
    let (last, skipped) = (layout.shape.len() - 1, offset.unsigned_abs() as usize);
    let len = layout.shape[last] - skipped;
    let (row, column) = if offset < 0 { (skipped, 0) } else { (0, skipped) };
    let mut part = layout.slice(last - 1, row, len, 1).slice(last, column, len, 1);
    part.shape.pop();
    part.strides[last - 1] += part.strides[last];
    part.strides.pop();
    part
}

fn diagonal_of(x: &Tensor, offset: i32) -> Tensor {
    x.with_layout(diagonal(x.layout(), offset))
}

/// What `by_side` takes to make the mask of a triangle.
pub fn triangle_sides(lower: bool) -> [f64; 3] {
    [lower.into(), 1.0, (!lower).into()]
}

/// A matrix of `n` rows and columns with one value below its diagonal, one on it, and one above. Its
/// rows are windows on one line, of the dtype and the device of `like`.
pub fn by_side(like: &Tensor, n: usize, [below, on, above]: [f64; 3]) -> Result<Tensor> {
    let line = like.scratch(&[2 * n + 1], like.dtype())?;
    for (start, len, value) in [(0, n, below), (n, 1, on), (n + 1, n, above)] {
        line.narrow(0, start, len).fill(value)?;
    }
    Ok(line.with_layout(Layout {
        offset: n,
        shape: [n, n][..].into(),
        strides: [-1, 1][..].into(),
    }))
}

impl TriangleParams {
    /// Pairs each line of the triangle with its place in the packed vector. An upper triangle is
    /// packed by columns.
    fn lines(&self, matrices: &Tensor, packed: &Tensor) -> impl Iterator<Item = [Tensor; 2]> {
        let is_upper = self.offset > 0 || self.offset == 0 && !self.lower;
        let matrices = super::batch::transposed_if(is_upper, matrices);
        let (axis, skipped) = (packed.rank() - 1, self.offset.unsigned_abs() as usize);
        (0..matrices.shape()[axis] - skipped).map(move |i| {
            let line = matrices.select(axis, i + skipped).narrow(axis, 0, i + 1);
            [line, packed.narrow(axis, i * (i + 1) / 2, i + 1)]
        })
    }

    fn extract(&self, packed: &Tensor, matrices: &Tensor) -> Result<()> {
        self.lines(matrices, packed).try_for_each(|[line, place]| place.assign(&line))
    }

    fn make(&self, matrices: &Tensor, packed: &Tensor) -> Result<()> {
        matrices.fill(0.0)?;
        self.lines(matrices, packed).try_for_each(|[line, place]| line.assign(&place))
    }

    /// Extracting and making are each other's gradients.
    fn gradient_by(&self, opposite: &str, b: &Backward) -> Result<()> {
        let offset = self.offset.to_string();
        let pairs = [("offset", &*offset), ("lower", super::terms::flag(self.lower))];
        b.set(0, b.op(opposite, &[b.head(0)], &pairs)?);
        Ok(())
    }
}

/// `len` gives the length of the result from that of the diagonal.
fn extracted_shape(
    offset: i32,
    len: fn(i64) -> Option<i64>,
    inputs: &Shapes,
    outputs: &mut Shapes,
) -> Result<()> {
    let Some((batch, n)) = squares(&inputs[0])?.filter(|&(_, n)| n != UNKNOWN) else {
        return Ok(());
    };
    let side = n - i64::from(offset).abs();
    ensure!(side > 0, "a matrix of {n} rows has no diagonal at offset {offset}");
    let len = len(side).ok_or_else(|| error!("a matrix of {n} rows is too large"))?;
    merge_batch(&mut outputs[0], &batch, &[len])
}

/// `side` gives the length of the diagonal from that of the input.
fn made_shape(
    offset: i32,
    side: fn(i64) -> Option<i64>,
    inputs: &Shapes,
    outputs: &mut Shapes,
) -> Result<()> {
    let Some(dims) = inputs[0].dims() else { return Ok(()) };
    let Some((&len, batch)) = dims.split_last() else { bail!("the input must not be a scalar") };
    if len == UNKNOWN {
        return Ok(());
    }
    let side = side(len).ok_or_else(|| error!("{len} elements do not form a triangle"))?;
    merge_batch(&mut outputs[0], batch, &[side.saturating_add(i64::from(offset).abs()); 2])
}

fn triangle_len(side: i64) -> Option<i64> {
    Some(side.checked_mul(side.checked_add(1)?)? / 2)
}

fn triangle_side(len: i64) -> Option<i64> {
    Some(len.checked_mul(2)?.isqrt()).filter(|&side| triangle_len(side) == Some(len))
}

fn sum_log_diagonal(_: &(), call: &Call) -> Result<()> {
    let (x, out) = (&call.inputs[0], &call.outputs[0]);
    if x.len() == 0 {
        return out.fill(0.0);
    }
    let logs = diagonal_of(x, 0).copy_as(x.dtype().compute_type())?;
    logs.map(Unary::Log, &logs)?;
    out.reshape(&[super::batch::batch_of(x), &[1]].concat())?.reduce(Fold::Sum, &logs)
}

fn sum_log_diagonal_gradient(_: &(), b: &Backward) -> Result<()> {
    let x = b.input(0);
    let heads = per_matrix(b.head(0), x).part(|layout| diagonal(layout, 0));
    let slopes = heads / x.part(|layout| diagonal(layout, 0));
    b.set(0, super::terms::diagonal_matrices(slopes));
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<DiagonalParams>::new("_linalg_extractdiag", "A diagonal of each matrix.")
            .aliases(&["linalg_extractdiag"])
            .inputs(&["A"])
            .shapes(|p, inputs, outputs| extracted_shape(p.offset, Some, inputs, outputs))
            .gradient(|&DiagonalParams { offset }, b| {
                let part = move |layout: &Layout| diagonal(layout, offset);
                b.set(0, b.head(0).placed_in(&b.input(0).shape(), part));
                Ok(())
            })
            .view(|p, input, _, _| Ok(diagonal_of(input, p.offset))),
        Op::<DiagonalParams>::new("_linalg_makediag", "Matrices with the vectors on a diagonal.")
            .aliases(&["linalg_makediag"])
            .inputs(&["A"])
            .shapes(|p, inputs, outputs| made_shape(p.offset, Some, inputs, outputs))
            .gradient(|&DiagonalParams { offset }, b| {
                b.set(0, b.head(0).part(move |layout| diagonal(layout, offset)));
                Ok(())
            })
            .compute(|p, call| {
                call.outputs[0].fill(0.0)?;
                diagonal_of(&call.outputs[0], p.offset).assign(&call.inputs[0])
            }),
        Op::<TriangleParams>::new("_linalg_extracttrian", "A triangle of each matrix, packed.")
            .aliases(&["linalg_extracttrian"])
            .inputs(&["A"])
            .shapes(|p, inputs, outputs| extracted_shape(p.offset, triangle_len, inputs, outputs))
            .gradient(|p, b| p.gradient_by("_linalg_maketrian", b))
            .compute(|p, call| p.extract(&call.outputs[0], &call.inputs[0])),
        Op::<TriangleParams>::new("_linalg_maketrian", "Triangular matrices from packed vectors.")
            .aliases(&["linalg_maketrian"])
            .inputs(&["A"])
            .shapes(|p, inputs, outputs| made_shape(p.offset, triangle_side, inputs, outputs))
            .gradient(|p, b| p.gradient_by("_linalg_extracttrian", b))
            .compute(|p, call| p.make(&call.outputs[0], &call.inputs[0])),
        Op::<()>::new("_linalg_sumlogdiag", "The sum of the logarithms of each diagonal.")
            .aliases(&["linalg_sumlogdiag"])
            .inputs(&["A"])
            .shapes(|_, inputs, outputs| {
                let Some((batch, _)) = squares(&inputs[0])? else { return Ok(()) };
                merge_one_each(&mut outputs[0], &batch, &[1])
            })
            .types(infer::same_float_type)
            .gradient(sum_log_diagonal_gradient)
            .compute(sum_log_diagonal),
    ]
}
