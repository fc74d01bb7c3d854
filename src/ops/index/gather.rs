//! Operators that read elements at given positions.

use super::{gather_runs, selected_runs, selection_shape};
use crate::ops::prelude::*;
use crate::ops::shape::type_of_first;

choices! {
    enum TakeMode { Clip = "clip", Raise = "raise", Wrap = "wrap" }
}

choices! {
    enum PickMode { Clip = "clip", Wrap = "wrap" }
}

params! {
    struct TakeParams {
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
    struct EmbeddingParams {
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

/// The position that each index stands for on an axis of this extent.
fn positions(indices: &Tensor, extent: usize, mode: TakeMode) -> Result<Vec<usize>> {
    ensure!(extent > 0, "cannot take elements from an empty axis");
    let (indices, extent) = (indices.read::<i64>()?, extent as i64);
    let is_inside = |index: i64| (0..extent).contains(&index);
    if mode == TakeMode::Raise
        && let Some(index) = indices.iter().find(|&&index| !is_inside(index))
    {
        bail!("index {index} is out of bounds for an axis of size {extent}");
    }
    let position = |&index: &i64| match mode {
        TakeMode::Wrap if !is_inside(index) => index.rem_euclid(extent) as usize,
        _ => index.clamp(0, extent - 1) as usize,
    };
    Ok(indices.iter().map(position).collect())
}

fn take(out: &Tensor, array: &Tensor, indices: &Tensor, axis: usize, mode: TakeMode) -> Result<()> {
    let run_len = array.shape()[axis + 1..].iter().product();
    gather_runs(out, array, run_len, &positions(indices, array.shape()[axis], mode)?)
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

/// Takes one element from each line of the first input along `axis`.
fn pick(call: &Call, axis: usize, mode: TakeMode) -> Result<()> {
    let shape = call.inputs[0].shape();
    let (extent, stride) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    let mut elements = positions(&call.inputs[1], extent, mode)?;
    for (slab, lines) in elements.chunks_mut(stride).enumerate() {
        for (line, element) in lines.iter_mut().enumerate() {
            *element = (slab * extent + *element) * stride + line;
        }
    }
    gather_runs(&call.outputs[0], &call.inputs[0], 1, &elements)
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

/// The condition has the shape of the others, or one element for each of their rows.
fn where_shapes(_: &(), inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
    infer::unify(&mut inputs[1..], outputs)?;
    match (inputs[0].dims().as_deref(), outputs[0].dims().as_deref()) {
        (None, _) | (Some([_]), None) => Ok(()),
        (Some([_]), Some([rows, _, ..])) => inputs[0].merge(&[*rows]),
        _ => infer::unify(inputs, outputs),
    }
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::new("take", "The slices at the given indices of one axis.")
            .aliases(&["_npi_take"])
            .inputs(&["a", "indices"])
            .shapes(take_shapes)
            .types(type_of_first)
            .compute(|p, call| {
                let axis = resolve_axis(p.axis, call.inputs[0].rank())?;
                take(&call.outputs[0], &call.inputs[0], &call.inputs[1], axis, p.mode)
            }),
        Op::new("Embedding", "Looks up rows of a table. An index outside it takes the nearest.")
            .aliases(&["_npx_embedding", "_sparse_Embedding"])
            .inputs(&["data", "weight"])
            .shapes(embedding_shapes)
            .types(|p, inputs, outputs| {
                inputs[1] = inputs[1].or(outputs[0]).or(Some(p.dtype.0));
                infer::unify_types(&mut inputs[1..], outputs)
            })
            .compute(|_, call| {
                take(&call.outputs[0], &call.inputs[1], &call.inputs[0], 0, TakeMode::Clip)
            }),
        Op::new("pick", "One element from each line along an axis.")
            .aliases(&["choose_element_0index", "_npx_pick"])
            .inputs(&["data", "index"])
            .shapes(pick_shapes)
            .types(type_of_first)
            .compute(|p, call| {
                let mode = if p.mode == PickMode::Wrap { TakeMode::Wrap } else { TakeMode::Clip };
                pick(call, p.axis(call.inputs[0].rank())?, mode)
            }),
        Op::new("batch_take", "One element from each row. An index outside it takes the nearest.")
            .inputs(&["a", "indices"])
            .shapes(batch_take_shapes)
            .types(|p, inputs, outputs| {
                infer::set_type(&mut inputs[1], DType::I32)?;
                type_of_first(p, inputs, outputs)
            })
            .compute(|_, call| pick(call, call.inputs[0].rank() - 1, TakeMode::Clip)),
        Op::<()>::new("gather_nd", "The slices at coordinates along the first axis of indices.")
            .aliases(&["_npi_gather_nd", "_npx_gather_nd"])
            .inputs(&["data", "indices"])
            .shapes(|_, inputs, outputs| {
                outputs[0].merge_from(&selection_shape(&inputs[0], &inputs[1])?)
            })
            .types(type_of_first)
            .compute(|_, call| {
                let (runs, run_len) = selected_runs(call.inputs[0].shape(), &call.inputs[1])?;
                gather_runs(&call.outputs[0], &call.inputs[0], run_len, &runs)
            }),
        Op::new("where", "x where the condition is not zero, and y elsewhere.")
            .aliases(&["_sparse_where"])
            .inputs(&["condition", "x", "y"])
            .elementwise()
            .shapes(where_shapes)
            .types(|_, inputs, outputs| infer::unify_types(&mut inputs[1..], outputs))
            .compute(|_, call| {
                let (condition, out) = (&call.inputs[0], &call.outputs[0]);
                let missing_axes = condition.rank()..out.rank();
                let condition = missing_axes.fold(condition.clone(), |c, axis| c.insert_axis(axis));
                out.choose(&condition, &call.inputs[1], &call.inputs[2])
            }),
    ]
}
