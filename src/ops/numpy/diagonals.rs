//! Diagonals and triangles of matrices.

use super::once_known;
use crate::base::Layout;
use crate::ops::index::diagonal;
use crate::ops::prelude::*;
use crate::ops::shape::distinct_axes;
use crate::tensor::reduce::Fold;

params! {
    struct OffsetParams {
        /// The diagonal. Positive ones lie above the main one.
        k: i32 = "0",
    }
}

params! {
    struct DiagonalParams {
        /// The diagonal. Positive ones lie above the main one.
        offset: i32 = "0",
        /// The axis of the rows.
        axis1: i32 = "0",
        /// The axis of the columns.
        axis2: i32 = "1",
    }
}

impl DiagonalParams {
    /// The view of the diagonal in an array of this rank.
    fn part(&self, rank: usize) -> Result<impl Fn(&Layout) -> Layout + Send + Sync + use<>> {
        let (axes, k) =
            (distinct_axes(&[self.axis1.into(), self.axis2.into()], rank)?, self.offset);
        Ok(move |layout: &Layout| diagonal(layout, [axes[0], axes[1]], k.into()))
    }

    fn shape_in(&self, shape: &[usize]) -> Result<Shape> {
        Ok(self.part(shape.len())?(&Layout::plain(shape)).shape)
    }

    fn of(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.with_layout(self.part(x.rank())?(x.layout())))
    }

    /// Sets the input's gradient to `values` on the diagonal.
    fn set_gradient(&self, b: &Backward, values: Term) -> Result<()> {
        let shape = b.input(0).shape();
        b.set(
            0,
            values.broadcast_to(&self.shape_in(&shape)?).placed_in(&shape, self.part(shape.len())?),
        );
        Ok(())
    }
}

impl OffsetParams {
    fn of_matrix(&self) -> DiagonalParams {
        DiagonalParams { offset: self.k, axis1: 0, axis2: 1 }
    }
}

/// `builds` tells from the input's rank whether it becomes a diagonal, or has its own extracted.
fn diag(op: Op<OffsetParams>, builds: fn(usize) -> Result<bool>) -> OpDef {
    op.shapes(once_known(move |p: &OffsetParams, shapes| match builds(shapes[0].len())? {
        true => Ok(Shape::from_elem(
            shapes[0].iter().product::<usize>() + p.k.unsigned_abs() as usize,
            2,
        )),
        false => p.of_matrix().shape_in(&shapes[0]),
    }))
    .gradient(move |p, b| {
        let shape = b.input(0).shape();
        if !builds(shape.len())? {
            return p.of_matrix().set_gradient(b, b.head(0));
        }
        b.set(0, b.head(0).part(p.of_matrix().part(2)?).reshape(&shape));
        Ok(())
    })
    .compute(move |p, call| {
        let (x, out) = (&call.inputs[0], &call.outputs[0]);
        if !builds(x.rank())? {
            return out.assign(&p.of_matrix().of(x)?);
        }
        out.fill(0.0)?;
        p.of_matrix().of(out)?.assign(&x.reshape(&[x.len()])?)
    })
}

fn triangle_shape(_: &OffsetParams, shapes: &[Shape]) -> Result<Shape> {
    match shapes[0][..] {
        [] => bail!("a scalar has no triangle"),
        [len] => Ok(Shape::from_elem(len, 2)),
        _ => Ok(shapes[0].clone()),
    }
}

fn lower_triangle(p: &OffsetParams, call: &Call) -> Result<()> {
    let out = &call.outputs[0];
    let matrix = &out.shape()[out.rank() - 2..];
    let last_kept = out.counting(matrix[0])?.insert_axis(1);
    last_kept.zip(Binary::Add, &last_kept, &last_kept.constant(i64::from(p.k))?)?;
    let columns = out.counting(matrix[1])?;
    let is_kept = out.scratch(matrix, DType::Bool)?;
    is_kept.zip(Binary::LesserEqual, &columns, &last_kept)?;
    out.choose(&is_kept, &call.inputs[0], &out.constant(0.0)?)
}

pub fn ops() -> Vec<OpDef> {
    vec![
        diag(
            Op::new(
                "_np_diag",
                "The diagonal of a matrix, or the matrix with a vector as its diagonal.",
            ),
            |rank| {
                ensure!(matches!(rank, 1 | 2), "the input must have 1 or 2 dimensions, not {rank}");
                Ok(rank == 1)
            },
        ),
        diag(
            Op::new("_np_diagflat", "The matrix that has all the elements on one diagonal."),
            |_| Ok(true),
        ),
        Op::<DiagonalParams>::new(
            "_np_diagonal",
            "Replaces two axes with a last one, their diagonal.",
        )
        .shapes(once_known(|p: &DiagonalParams, shapes| p.shape_in(&shapes[0])))
        .gradient(|p, b| p.set_gradient(b, b.head(0)))
        .view(|p, input, _, _| p.of(input)),
        Op::<DiagonalParams>::new("_np_trace", "The sum along the diagonal of two axes.")
            .shapes(once_known(|p: &DiagonalParams, shapes| {
                Ok(p.shape_in(&shapes[0])?[..shapes[0].len() - 2].into())
            }))
            .gradient(|p, b| {
                p.set_gradient(b, b.head(0).reshape(&[&b.head(0).shape()[..], &[1]].concat()))
            })
            .compute(|p, call| {
                let out = &call.outputs[0];
                out.insert_axis(out.rank()).reduce(Fold::Sum, &p.of(&call.inputs[0])?)
            }),
        Op::<OffsetParams>::new(
            "_npi_tril",
            "Zeroes what lies above a diagonal. A vector is every row.",
        )
        .in_place(&[0])
        .shapes(once_known(triangle_shape))
        .gradient(|p, b| {
            b.set(0, b.op("_npi_tril", &[b.head(0)], &[("k", &p.k.to_string())])?);
            Ok(())
        })
        .compute(lower_triangle),
    ]
}
