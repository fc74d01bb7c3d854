//! Operators that read elements at given positions.

use super::{Selection, TakeMode, selection_shape};
use crate::base::params::Params;
use crate::ops::prelude::*;
use crate::ops::shape::type_of_first;
use crate::tensor::{Operand, Part};

choices! {
    enum PickMode { Clip = "clip", Wrap = "wrap" }
}

params! {
    pub struct TakeParams {
        /// The axis that the indices refer to.
        axis: i32 = "0",
        /// What an index outside the axis does: take the nearest end, fail, or wrap around.
        mode: TakeMode = "clip",
    }
}

params! {
    struct PickParams {
        /// The axis that the indices refer to. It cannot be None.
        axis: Option<i32> = "-1",
        /// Keep that axis, with size 1.
        keepdims: bool = "0",
        /// What an index outside the axis does: take the nearest end, or wrap around.
        mode: PickMode = "clip",
    }
}

params! {
    pub struct EmbeddingParams {
        /// The number of rows in the table.
        input_dim: i32,
        /// The length of a row.
        output_dim: i32,
        /// The dtype of the table, where nothing else decides it.
        dtype: DTypeIn<NUMERIC_DTYPES> = "float32",
        /// Whether the gradient of the table is row-sparse. It does not change the result.
        sparse_grad: bool = "0",
    }
}

params! {
    struct MaskParams {
        /// The axis that the mask refers to.
        axis: i32 = "0",
    }
}

/// `selection(params, rank)` is how input `1 - array` selects from input `array`, of that rank.
fn selecting<P: Params>(
    op: Op<P>,
    array: usize,
    selection: fn(&P, usize) -> Result<Selection>,
) -> OpDef {
    op.gradient(move |p, b| {
        selection(p, b.input(array).shape().len())?.gradient(b, array, 1 - array)
    })
    .compute(move |p, call| {
        let (source, indices) = (&call.inputs[array], &call.inputs[1 - array]);
        selection(p, source.rank())?.gather(&call.outputs[0], source, indices)
    })
}

fn take_shapes(
    p: &TakeParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (Some(dims), Some(indices)) = (inputs[0].dims(), inputs[1].dims()) else { return Ok(()) };
    let axis = resolve_axis(p.axis, dims.len())?;
    outputs[0].merge(&[&dims[..axis], &indices, &dims[axis + 1..]].concat())
}

impl PickParams {
    fn axis(&self, rank: usize) -> Result<usize> {
        resolve_axis(self.axis.ok_or_else(|| error!("axis cannot be None"))?, rank)
    }
}

fn pick_shapes(
    p: &PickParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let Some(dims) = inputs[0].dims() else { return Ok(()) };
    let axis = p.axis(dims.len())?;
    let reduced = |keep: bool| {
        let kept: &[i64] = if keep { &[1] } else { &[] };
        [&dims[..axis], kept, &dims[axis + 1..]].concat()
    };
    // As in the original, a vector keeps its axis even in NumPy mode.
    outputs[0].merge(&reduced(p.keepdims || dims.len() == 1))?;
    let index_keeps = inputs[1].rank().map_or(dims.len() == 1, |rank| rank == dims.len());
    inputs[1].merge(&reduced(index_keeps))
}

fn batch_take_shapes(
    _: &(),
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    infer::unify(&mut inputs[1..], outputs)?;
    let Some(dims) = inputs[0].dims() else { return Ok(()) };
    ensure!(dims.len() >= 2, "a must have 2 or more dimensions, but has shape {}", inputs[0]);
    let rows = product(&dims[..dims.len() - 1]);
    let count = inputs[1].dims().map_or(UNKNOWN, |dims| product(&dims));
    let fits = rows == count || rows == UNKNOWN || count == UNKNOWN;
    ensure!(fits, "{rows} rows need as many indices, not {count}");
    Ok(())
}

fn embedding_shapes(
    p: &EmbeddingParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    ensure!(p.input_dim > 0 && p.output_dim > 0, "input_dim and output_dim must be positive");
    let width = i64::from(p.output_dim);
    inputs[1].merge(&[p.input_dim.into(), width])?;
    inputs[0].dims().map_or(Ok(()), |dims| outputs[0].merge(&[&dims[..], &[width]].concat()))
}

fn mask_shapes(
    p: &MaskParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let Some(mut dims) = inputs[0].dims() else { return Ok(()) };
    let axis = resolve_axis(p.axis, dims.len())?;
    inputs[1].merge(&[std::mem::replace(&mut dims[axis], UNKNOWN)])?;
    outputs[0].merge(&dims)
}

fn masked_sizes(p: &MaskParams, inputs: &[Tensor]) -> Result<Vec<Shape>> {
    let (mut shape, axis) =
        (Shape::from(inputs[0].shape()), resolve_axis(p.axis, inputs[0].rank())?);
    shape[axis] = inputs[1].count_marked()?;
    Ok(vec![shape])
}

/// The condition has the shape of the others, or one element for each of their rows.
fn where_shapes(_: &(), inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
    // Like the original, it says nothing while the condition has an unknown extent.
    if inputs[0].rank().is_some() && !inputs[0].is_known() {
        return Ok(());
    }
    infer::unify(&mut inputs[1..], outputs)?;
    match (inputs[0].dims().as_deref(), outputs[0].dims().as_deref()) {
        (None, _) | (Some([_]), None) => Ok(()),
        (Some([_]), Some([rows, _, ..])) => inputs[0].merge(&[*rows]),
        _ => infer::unify(inputs, outputs),
    }
}

fn where_gradient(_: &(), b: &Backward) -> Result<()> {
    let (head, mut shape) = (b.head(0), b.input(0).shape());
    shape.resize(head.shape().len(), 1);
    let takes_y = b.input(0).reshape(&shape).map(Unary::LogicalNot).cast(head.dtype());
    b.set(1, head.where_positive(takes_y.map(Unary::LogicalNot)));
    b.set(2, head.where_positive(takes_y));
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        selecting(
            Op::new("take", "The slices at the given indices of one axis.")
                .aliases(&["_npi_take"])
                .inputs(&["a", "indices"])
                .shapes(take_shapes)
                .types(type_of_first),
            0,
            |p, rank| Ok(Selection::Slices(resolve_axis(p.axis, rank)?, p.mode)),
        ),
        selecting(
            Op::new(
                "Embedding",
                "Looks up rows of a table. An index outside it takes the nearest.",
            )
            .aliases(&["_npx_embedding", "_sparse_Embedding"])
            .inputs(&["data", "weight"])
            .shapes(embedding_shapes)
            .types(|p, inputs, outputs| {
                inputs[1] = inputs[1].or(outputs[0]).or(Some(p.dtype.0));
                infer::unify_types(&mut inputs[1..], outputs)
            }),
            1,
            |_, _| Ok(Selection::Slices(0, TakeMode::Clip)),
        ),
        selecting(
            Op::new("pick", "One element from each line along an axis.")
                .aliases(&["choose_element_0index", "_npx_pick"])
                .inputs(&["data", "index"])
                .shapes(pick_shapes)
                .types(type_of_first),
            0,
            |p, rank| {
                let mode = if p.mode == PickMode::Wrap { TakeMode::Wrap } else { TakeMode::Clip };
                Ok(Selection::WithinLines(p.axis(rank)?, mode))
            },
        ),
        selecting(
            Op::new(
                "batch_take",
                "One element from each row. An index outside it takes the nearest.",
            )
            .inputs(&["a", "indices"])
            .shapes(batch_take_shapes)
            .types(|p, inputs, outputs| {
                infer::set_type(&mut inputs[1], DType::I32)?;
                type_of_first(p, inputs, outputs)
            }),
            0,
            |_, rank| Ok(Selection::WithinLines(rank - 1, TakeMode::Clip)),
        ),
        selecting(
            Op::<()>::new(
                "gather_nd",
                "The slices at coordinates along the first axis of indices.",
            )
            .aliases(&["_npi_gather_nd", "_npx_gather_nd"])
            .inputs(&["data", "indices"])
            .shapes(|_, inputs, outputs| {
                outputs[0].merge_from(&selection_shape(&inputs[0], &inputs[1])?)
            })
            .types(type_of_first),
            0,
            |_, _| Ok(Selection::Coordinates),
        ),
        selecting(
            Op::new("_contrib_boolean_mask", "The slices of one axis at which index is not zero.")
                .aliases(&["_npi_boolean_mask"])
                .inputs(&["data", "index"])
                .shapes(mask_shapes)
                .types(type_of_first)
                .sized_by_data(masked_sizes),
            0,
            |p, rank| Ok(Selection::Mask(resolve_axis(p.axis, rank)?)),
        ),
        Op::new("where", "x where the condition is not zero, and y elsewhere.")
            .aliases(&["_sparse_where"])
            .inputs(&["condition", "x", "y"])
            .elementwise()
            .shapes(where_shapes)
            .lower(|_, site| {
                let [condition, x, y] = [0, 1, 2].map(Operand::Input);
                let is_elementwise = site.shape() == &site.inputs[1].shape[..];
                is_elementwise.then(|| Primitive::Map(Formula(vec![Part::Choose(condition, x, y)])))
            })
            .gradient(where_gradient)
            .types(|_, inputs, outputs| infer::unify_types(&mut inputs[1..], outputs))
            .compute(|_, call| {
                let (condition, out) = (&call.inputs[0], &call.outputs[0]);
                let missing_axes = condition.rank()..out.rank();
                let condition = missing_axes.fold(condition.clone(), |c, axis| c.insert_axis(axis));
                out.choose(&condition, &call.inputs[1], &call.inputs[2])
            }),
    ]
}
