//! Sorting and selection. NaN is larger than every number.

use super::index::{Selection, TakeMode};
use super::prelude::*;
use super::shape::type_of_first;
use crate::base::param_types::dtype_set;
use crate::tensor::order::line_cost;

const INDEX_DTYPES: u16 = FLOAT_DTYPES | dtype_set(&[DType::U8, DType::I32, DType::I64]);

choices! {
    enum Returns { Both = "both", Indices = "indices", Mask = "mask", Value = "value" }
}

params! {
    struct SortParams {
        /// The axis to sort along. With None the array is flattened first.
        axis: Option<i32> = "-1",
        /// Put the smallest first.
        is_ascend: bool = "1",
    }
}

params! {
    struct ArgsortParams {
        /// The axis to sort along. With None the array is flattened first.
        axis: Option<i32> = "-1",
        /// Put the smallest first.
        is_ascend: bool = "1",
        /// The dtype of the indices.
        dtype: DTypeIn<INDEX_DTYPES> = "float32",
    }
}

params! {
    struct TopkParams {
        /// The axis to select along. With None the array is flattened first.
        axis: Option<i32> = "-1",
        /// The number of elements to select. Below 1 it means all.
        k: i32 = "1",
        /// The result: values, their indices, both, or an array like the input that marks them.
        ret_typ: Returns = "indices",
        /// Select the smallest, not the largest.
        is_ascend: bool = "0",
        /// The dtype of the indices.
        dtype: DTypeIn<INDEX_DTYPES> = "float32",
    }
}

/// The first elements of each line of an array, in order.
struct Ranking {
    /// `None` if the whole array is one line.
    axis: Option<usize>,
    /// The array, plain, with its lines along the last axis.
    lines: Tensor,
    /// Positions within the lines.
    order: Tensor,
}

impl Ranking {
    /// A `count` below 1 means all.
    fn new(array: &Tensor, axis: Option<i32>, count: i32, ascending: bool) -> Result<Self> {
        let axis = axis.map(|axis| resolve_axis(axis, array.rank())).transpose()?;
        let lines = Self::as_lines(array, axis)?.to_plain(array.dtype())?;
        let count = if count > 0 { count as usize } else { lines.shape()[lines.rank() - 1] };
        let order = lines.order(count, ascending)?;
        Ok(Self { axis, lines, order })
    }

    /// Outputs are plain, so for them this is always a view.
    fn as_lines(array: &Tensor, axis: Option<usize>) -> Result<Tensor> {
        match axis {
            Some(axis) => Ok(array.move_axis(axis, array.rank() - 1)),
            None => array.reshape(&[array.len()]),
        }
    }

    fn line_len(&self) -> usize {
        self.lines.shape()[self.lines.rank() - 1]
    }

    fn write_indices(&self, out: &Tensor) -> Result<()> {
        let largest_exact = match out.dtype() {
            DType::U8 => u8::MAX.into(),
            DType::F16 => 1 << 11,
            DType::F32 => 1 << 24,
            DType::I32 => i32::MAX as usize,
            _ => usize::MAX,
        };
        let (len, dtype) = (self.line_len(), out.dtype());
        ensure!(len - 1 <= largest_exact, "{dtype} cannot hold the indices of {len} elements");
        Self::as_lines(out, self.axis)?.assign(&self.order)
    }

    /// Writes the values, and their indices if there is a second output.
    fn write_values(&self, outputs: &[Tensor]) -> Result<()> {
        outputs.get(1).map_or(Ok(()), |indices| self.write_indices(indices))?;
        let selection = Selection::WithinLines(self.lines.rank() - 1, TakeMode::Clip);
        selection.gather(&Self::as_lines(&outputs[0], self.axis)?, &self.lines, &self.order)
    }

    fn write_mask(&self, out: &Tensor) -> Result<()> {
        let (selection, ones) = (
            Selection::WithinLines(self.lines.rank() - 1, TakeMode::Clip),
            self.order.scratch(self.order.shape(), out.dtype())?,
        );
        ones.fill(1.0)?;
        selection.add_up(&Self::as_lines(out, self.axis)?, &ones, &self.order)
    }
}

/// The shape of the first `count` elements of each line, or of all if it is below 1.
fn ranked_shape(input: &PartialShape, axis: Option<i32>, count: i32) -> Result<PartialShape> {
    let Some(mut dims) = input.dims() else { return Ok(PartialShape::default()) };
    if axis.is_none() {
        dims = Dims::from_elem(product(&dims), 1);
    }
    let axis = resolve_axis(axis.unwrap_or(0), dims.len())?;
    if count > 0 {
        let len = std::mem::replace(&mut dims[axis], count.into());
        ensure!(len == UNKNOWN || len >= count.into(), "cannot select {count} of {len} elements");
    }
    Ok(PartialShape::new(&dims))
}

fn merge_into_all(outputs: &mut [PartialShape], shape: &PartialShape) -> Result<()> {
    outputs.iter_mut().try_for_each(|output| output.merge_from(shape))
}

fn topk_types(
    p: &TopkParams,
    inputs: &mut [Option<DType>],
    outputs: &mut [Option<DType>],
) -> Result<()> {
    match p.ret_typ {
        Returns::Indices => return infer::set_type(&mut outputs[0], p.dtype.0),
        Returns::Both => infer::set_type(&mut outputs[1], p.dtype.0)?,
        Returns::Value => infer::set_type(&mut outputs[1], DType::I64)?,
        Returns::Mask => {}
    }
    type_of_first(p, inputs, &mut outputs[..1])
}

/// The rule of values whose positions along `axis` are the second output.
fn values_gradient(b: &Backward, axis: Option<i32>) -> Result<()> {
    let shape = b.input(0).shape();
    let (lines, axis) = match axis {
        Some(axis) => (shape.clone(), resolve_axis(axis, shape.len())?),
        None => (Shape::from_elem(shape.iter().product(), 1), 0),
    };
    let selection = Selection::WithinLines(axis, TakeMode::Clip);
    b.set(0, selection.scattered(b.head(0), b.output(1), &lines).reshape(&shape));
    Ok(())
}

fn cost(inputs: &[Tensor], _: &[Tensor]) -> usize {
    line_cost(inputs[0].len())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<SortParams>::new("sort", "The elements in order along an axis.")
            .aliases(&["_npi_sort"])
            .outputs(&["output0", "output1"], |_| 1)
            .shapes(|p, inputs, outputs| {
                merge_into_all(outputs, &ranked_shape(&inputs[0], p.axis, 0)?)
            })
            .types(|p, inputs, outputs| {
                infer::set_type(&mut outputs[1], DType::I64)?;
                type_of_first(p, inputs, &mut outputs[..1])
            })
            .cost(cost)
            .gradient(|p, b| values_gradient(b, p.axis))
            .compute(|p, call| {
                Ranking::new(&call.inputs[0], p.axis, 0, p.is_ascend)?.write_values(call.outputs)
            }),
        Op::<ArgsortParams>::new("argsort", "The indices that put an axis in order.")
            .aliases(&["_npi_argsort"])
            .shapes(|p, inputs, outputs| {
                outputs[0].merge_from(&ranked_shape(&inputs[0], p.axis, 0)?)
            })
            .types(|p, _, outputs| infer::set_type(&mut outputs[0], p.dtype.0))
            .cost(cost)
            .zero_gradient()
            .compute(|p, call| {
                Ranking::new(&call.inputs[0], p.axis, 0, p.is_ascend)?
                    .write_indices(&call.outputs[0])
            }),
        Op::<TopkParams>::new(
            "topk",
            "The k largest or smallest elements along an axis, in order.",
        )
        .aliases(&["_npx_topk"])
        .outputs(&["output0", "output1"], |p| 1 + usize::from(p.ret_typ == Returns::Both))
        .output_count(|p| 1 + usize::from(matches!(p.ret_typ, Returns::Both | Returns::Value)))
        .shapes(|p, inputs, outputs| {
            let ranked = ranked_shape(&inputs[0], p.axis, p.k)?;
            merge_into_all(outputs, if p.ret_typ == Returns::Mask { &inputs[0] } else { &ranked })
        })
        .types(topk_types)
        .gradient(|p, b| match p.ret_typ {
            Returns::Both | Returns::Value => values_gradient(b, p.axis),
            Returns::Indices | Returns::Mask => Ok(()),
        })
        .cost(cost)
        .compute(|p, call| {
            let ranking = Ranking::new(&call.inputs[0], p.axis, p.k, p.is_ascend)?;
            match p.ret_typ {
                Returns::Both | Returns::Value => ranking.write_values(call.outputs),
                Returns::Indices => ranking.write_indices(&call.outputs[0]),
                Returns::Mask => ranking.write_mask(&call.outputs[0]),
            }
        }),
    ]
}
