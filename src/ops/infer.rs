//! Inference rules that many operators share. Rules work in both directions: a graph may know an
//! output, or only part of a shape, before it knows the inputs.

use crate::base::shape::{self, Dims, UNKNOWN};
use crate::base::{DType, PartialShape, Result, ensure, thread_state};

/// All inputs and outputs have one shape.
pub fn same_shape<P>(
    _: &P,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    unify(inputs, outputs)
}

/// Gives all these shapes what any of them knows.
pub fn unify(inputs: &mut [PartialShape], outputs: &mut [PartialShape]) -> Result<()> {
    let mut common = PartialShape::default();
    inputs.iter().chain(&*outputs).try_for_each(|shape| common.merge_from(shape))?;
    inputs.iter_mut().chain(outputs).for_each(|shape| shape.clone_from(&common));
    Ok(())
}

/// The output is the broadcast of the two inputs.
pub fn broadcast<P>(
    _: &P,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (Some(a), Some(b)) = (inputs[0].dims(), inputs[1].dims()) else { return Ok(()) };
    outputs[0].merge(&shape::broadcast(&a, &b)?)
}

/// The extents of a shape that must have this rank, unknown where they are unknown.
pub fn with_rank(shape: &PartialShape, rank: usize, what: &str) -> Result<Dims> {
    let dims = shape.dims().unwrap_or_else(|| Dims::from_elem(UNKNOWN, rank));
    ensure!(dims.len() == rank, "{what} must have {rank} dimensions, but has shape {shape}");
    Ok(dims)
}

/// The shape of one number: `()` in NumPy mode and `(1,)` otherwise.
pub fn scalar_dims() -> Dims {
    if thread_state::is_numpy_shape() { Dims::new() } else { Dims::from_elem(1, 1) }
}

/// All inputs and outputs have one dtype.
pub fn same_type<P>(
    _: &P,
    inputs: &mut [Option<DType>],
    outputs: &mut [Option<DType>],
) -> Result<()> {
    unify_types(inputs, outputs)
}

pub fn unify_types(inputs: &mut [Option<DType>], outputs: &mut [Option<DType>]) -> Result<()> {
    let Some(common) = inputs.iter().chain(&*outputs).find_map(|dtype| *dtype) else {
        return Ok(());
    };
    inputs.iter_mut().chain(outputs).try_for_each(|slot| set_type(slot, common))
}

/// Like `same_type`, for an operator that has no meaning on integers.
pub fn same_float_type<P>(
    _: &P,
    inputs: &mut [Option<DType>],
    outputs: &mut [Option<DType>],
) -> Result<()> {
    unify_types(inputs, outputs)?;
    require_float(outputs[0])
}

pub fn require_float(dtype: Option<DType>) -> Result<()> {
    if let Some(dtype) = dtype {
        ensure!(dtype.is_float(), "only floating-point types are supported, not {dtype}");
    }
    Ok(())
}

/// Fails if the slot already holds another dtype.
pub fn set_type(slot: &mut Option<DType>, dtype: DType) -> Result<()> {
    let provided = *slot.get_or_insert(dtype);
    ensure!(provided == dtype, "Type inconsistent, provided {provided}, inferred {dtype}");
    Ok(())
}
