//! Operators that write elements at given positions. All indices are checked before any is used.

use super::{Selection, position_on, selection_shape};
use crate::base::room::CollectLarge;
use crate::ops::creation::merge_shape_parameter;
use crate::ops::prelude::*;
use crate::ops::shape::type_of_first;
use crate::tensor::runs::scatter_runs;

params! {
    struct ScatterParams {
        /// The shape of the result.
        shape: Tuple,
    }
}

params! {
    struct OneHotParams {
        /// The size of the new last axis.
        depth: i32,
        /// The value at each index.
        on_value: f64 = "1",
        /// The value everywhere else.
        off_value: f64 = "0",
        /// The dtype of the result.
        dtype: DTypeIn<NUMERIC_DTYPES> = "float32",
    }
}

/// The inputs are the values and their indices.
fn scatter_shapes(
    p: &ScatterParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    merge_shape_parameter(&p.shape, &mut outputs[0])?;
    let selected = selection_shape(&outputs[0], &inputs[1])?;
    inputs[0].merge_from(&selected)
}

/// The rule of an operator that writes input `values` over its first input, at `coordinates`.
fn replacement_gradient(b: &Backward, values: usize, coordinates: Term) -> Result<()> {
    let (head, replaced) = (b.head(0), b.input(values).signature());
    b.set(values, Selection::Coordinates.gathered(head, coordinates, &replaced.shape));
    let writes =
        Selection::Coordinates.scattered(b.full(replaced, 1.0), coordinates, &head.shape());
    b.set(0, head.where_positive(writes.map(Unary::LogicalNot)));
    Ok(())
}

fn index_copy_shapes(
    _: &(),
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    infer::unify(&mut inputs[..1], outputs)?;
    let count = infer::with_rank(&inputs[1], 1, "index_vector")?[0];
    let Some(mut dims) = inputs[0].dims() else { return Ok(()) };
    ensure!(!dims.is_empty(), "old_tensor must have an axis");
    dims[0] = count;
    inputs[2].merge(&dims)
}

fn index_copy(_: &(), call: &Call) -> Result<()> {
    let out = &call.outputs[0];
    let (rows, indices) = (out.shape()[0], call.inputs[1].read::<i64>()?);
    let targets = indices.iter().map(|&index| position_on(0, rows, index));
    let targets = targets.try_collect_large()?;
    out.assign(&call.inputs[0])?;
    scatter_runs(out, &call.inputs[2], out.len() / rows, targets.into_iter().enumerate())
}

/// Sets one element in each line along the last axis, to `values` or to its only element.
/// An index that names no column leaves its line as it is.
fn mark_columns(out: &Tensor, indices: &Tensor, values: &Tensor) -> Result<()> {
    let (width, is_shared) = (out.shape()[out.rank() - 1], values.len() == 1);
    let columns = indices.read::<i64>()?;
    let moves = columns.iter().enumerate().filter_map(|(line, &column)| {
        let column = usize::try_from(column).ok().filter(|&column| column < width)?;
        Some((if is_shared { 0 } else { line }, line * width + column))
    });
    scatter_runs(out, values, 1, moves)
}

fn one_hot(out: &Tensor, indices: &Tensor, on_value: f64, off_value: f64) -> Result<()> {
    let mark = || {
        out.fill(off_value)?;
        mark_columns(out, indices, &out.constant(on_value)?)
    };
    loop_or_compose(out, mark, || {
        let (columns, is_on) = (
            out.scratch(&out.shape()[out.rank() - 1..], DType::I64)?,
            out.scratch(out.shape(), DType::Bool)?,
        );
        columns.fill_range(0.0, 1.0, 1)?;
        is_on.zip(
            Binary::Equal,
            &indices.to_dtype(DType::I64)?.insert_axis(indices.rank()),
            &columns,
        )?;
        out.choose(&is_on, &out.constant(on_value)?, &out.constant(off_value)?)
    })
}

/// The output is like the matrix, and each other input has one element for each of its rows.
fn matrix_and_vectors(
    matrix: usize,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    infer::unify(&mut inputs[matrix..=matrix], outputs)?;
    let rows = infer::with_rank(&outputs[0], 2, "the matrix")?[0];
    let mut vectors = inputs.iter_mut().enumerate().filter(|(i, _)| *i != matrix);
    vectors.try_for_each(|(_, vector)| vector.merge(&[rows]))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::new("scatter_nd", "Zeros, with the data placed where gather_nd would read it.")
            .inputs(&["data", "indices"])
            .shapes(scatter_shapes)
            .types(type_of_first)
            .gradient(|_, b| {
                b.set(
                    0,
                    Selection::Coordinates.gathered(b.head(0), b.input(1), &b.input(0).shape()),
                );
                Ok(())
            })
            .compute(|_, call| {
                let out = &call.outputs[0];
                out.scatter(&out.constant(0.0)?, &call.inputs[0], &call.inputs[1])
            }),
        Op::new("_scatter_set_nd", "lhs, with rhs placed where gather_nd would read it.")
            .aliases(&["_npi_scatter_set_nd"])
            .inputs(&["lhs", "rhs", "indices"])
            .in_place(&[0])
            .shapes(|p, inputs, outputs| {
                outputs[0].merge_from(&inputs[0])?;
                scatter_shapes(p, &mut inputs[1..], outputs)?;
                inputs[0].merge_from(&outputs[0])
            })
            .types(|_, inputs, outputs| infer::unify_types(&mut inputs[..2], outputs))
            .gradient(|_, b| replacement_gradient(b, 1, b.input(2)))
            .compute(|_, call| {
                call.outputs[0].scatter(&call.inputs[0], &call.inputs[1], &call.inputs[2])
            }),
        Op::new("_contrib_index_copy", "old_tensor, with some rows replaced by new_tensor.")
            .inputs(&["old_tensor", "index_vector", "new_tensor"])
            .in_place(&[0])
            .shapes(index_copy_shapes)
            .types(|p, inputs, outputs| {
                type_of_first(p, inputs, outputs)?;
                infer::unify_types(&mut inputs[2..], outputs)
            })
            .gradient(|_, b| {
                replacement_gradient(b, 2, b.input(1).reshape(&[1, b.input(1).shape()[0]]))
            })
            .compute(index_copy),
        Op::<OneHotParams>::new(
            "one_hot",
            "Marks each index on a new last axis, if it lies on it.",
        )
        .aliases(&["_npx_one_hot"])
        .inputs(&["indices"])
        .shapes(|p, inputs, outputs| {
            ensure!(p.depth >= 0, "depth cannot be negative, but is {}", p.depth);
            let Some(dims) = inputs[0].dims() else { return Ok(()) };
            outputs[0].merge(&[&dims[..], &[p.depth.into()]].concat())
        })
        .types(|p, _, outputs| infer::set_type(&mut outputs[0], p.dtype.0))
        .zero_gradient()
        .compute(|p, call| one_hot(&call.outputs[0], &call.inputs[0], p.on_value, p.off_value)),
        Op::<()>::new("_onehot_encode", "A matrix like rhs, whose rows mark the indices in lhs.")
            .inputs(&["lhs", "rhs"])
            .advertise("lhs", Some("NDArray"))
            .advertise("rhs", Some("NDArray"))
            .in_place(&[1])
            .shapes(|_, inputs, outputs| matrix_and_vectors(1, inputs, outputs))
            .types(|_, inputs, outputs| infer::unify_types(&mut inputs[1..], outputs))
            .compute(|_, call| one_hot(&call.outputs[0], &call.inputs[0], 1.0, 0.0)),
        Op::<()>::new("fill_element_0index", "lhs, with mhs[i] put at column rhs[i] of each row.")
            .inputs(&["lhs", "mhs", "rhs"])
            .advertise("lhs", Some("NDArray"))
            .advertise("mhs", Some("NDArray"))
            .advertise("rhs", Some("NDArray"))
            .in_place(&[0])
            .shapes(|_, inputs, outputs| matrix_and_vectors(0, inputs, outputs))
            .types(|_, inputs, outputs| infer::unify_types(&mut inputs[..2], outputs))
            .compute(|_, call| {
                call.outputs[0].assign(&call.inputs[0])?;
                mark_columns(&call.outputs[0], &call.inputs[2], &call.inputs[1])
            }),
    ]
}
