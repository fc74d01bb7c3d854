//! Operators whose results are positions.

use crate::ops::prelude::*;
use crate::tensor::backend::loop_or_compose;
use crate::tensor::reduce::Fold;
use crate::tensor::{Operand, Part};

params! {
    struct RavelParams {
        /// The shape of the array that the indices refer to. Its first extent may be -1.
        shape: Tuple = "None",
    }
}

params! {
    struct IndexArrayParams {
        /// The axes whose coordinates are wanted. By default, all.
        axes: Option<Tuple> = "None",
    }
}

impl RavelParams {
    fn rank(&self) -> Result<i64> {
        let valid =
            matches!(*self.shape, [(UNKNOWN..), ref rest @ ..] if rest.iter().all(|&n| n > 0));
        ensure!(valid, "invalid shape {}", show(&self.shape));
        Ok(self.shape.len() as i64)
    }
}

/// Infers both ways between flat indices and their coordinates, which lie along a new first axis.
fn link(p: &RavelParams, flat: &mut PartialShape, coordinates: &mut PartialShape) -> Result<()> {
    let rank = p.rank()?;
    if let Some([_, rest @ ..]) = coordinates.dims().as_deref() {
        flat.merge(rest)?;
    }
    flat.dims().map_or(Ok(()), |dims| coordinates.merge(&[&[rank], &dims[..]].concat()))
}

/// Float32 has vector kernels, and holds every whole number below this.
const EXACT_IN_F32: f64 = (1 << f32::MANTISSA_DIGITS) as f64;

/// The greatest magnitude, if the numbers are float32 and at hand. It is NaN if any is.
fn greatest_float(numbers: &Tensor) -> Result<Option<f64>> {
    if numbers.dtype() != DType::F32 || numbers.len() == 0 {
        return Ok(None);
    }
    let measure = || {
        let extremes =
            numbers.scratch(&[&[2][..], &vec![1; numbers.rank()]].concat(), DType::F32)?;
        extremes.select(0, 0).reduce(Fold::Max, numbers)?;
        extremes.select(0, 1).reduce(Fold::Min, numbers)?;
        let extremes = extremes.read::<f64>()?;
        Ok(Some(if extremes[0] < -extremes[1] { -extremes[1] } else { extremes[0] }))
    };
    loop_or_compose(numbers, measure, || Ok(None))
}

fn ravel(p: &RavelParams, call: &Call) -> Result<()> {
    let (coordinates, rank) = (&call.inputs[0], p.shape.len());
    let bound = |most: f64| p.shape[1..].iter().fold(most, |flat, &n| flat * n as f64 + most);
    if 3 * rank <= Formula::MAX_PARTS
        && greatest_float(coordinates)?.is_some_and(|most| bound(most.max(1.0)) < EXACT_IN_F32)
    {
        let mut formula = Formula::unary(Unary::Trunc);
        (1..rank).fold(Operand::Part(0), |flat, axis| {
            let extent = Operand::Number(p.shape[axis] as f64);
            let scaled = formula.push(Part::Zip(Binary::Mul, flat, extent));
            let whole = formula.push(Part::Map(Unary::Trunc, Operand::Input(axis)));
            formula.push(Part::Zip(Binary::Add, scaled, whole))
        });
        let by_axis: Vec<_> = (0..rank).map(|axis| coordinates.select(0, axis)).collect();
        return call.outputs[0].evaluate(&formula, &by_axis);
    }
    let coordinates = coordinates.read::<i64>()?;
    call.outputs[0].write::<i64>(|flat| {
        flat.fill(0);
        for (axis, coordinates) in coordinates.chunks(flat.len()).enumerate() {
            for (index, &coordinate) in flat.iter_mut().zip(coordinates) {
                let next = index.checked_mul(p.shape[axis]).and_then(|i| i.checked_add(coordinate));
                *index = next.ok_or_else(|| error!("an index does not fit int64"))?;
            }
        }
        Ok(())
    })
}

/// The first axis has no end, as in the original.
fn unravel(p: &RavelParams, call: &Call) -> Result<()> {
    let (out, flat) = (&call.outputs[0], &call.inputs[0]);
    if greatest_float(flat)?.is_some_and(|most| most < EXACT_IN_F32) {
        return (0..p.shape.len()).try_for_each(|axis| {
            let stride =
                p.shape[axis + 1..].iter().fold(1.0, |all, &n| EXACT_IN_F32.min(all * n as f64));
            let extent = if axis == 0 { EXACT_IN_F32 } else { p.shape[axis] as f64 };
            Tensor::compose([&out.select(0, axis)], [flat], DType::F32, |[flat]| {
                let steps = (flat.map(Unary::Trunc) / stride).map(Unary::Trunc);
                [steps - (steps / extent).map(Unary::Trunc) * extent]
            })
        });
    }
    let rest = flat.copy_as(DType::I64)?;
    let (quotient, product) =
        (rest.scratch(rest.shape(), DType::I64)?, rest.scratch(rest.shape(), DType::I64)?);
    for (axis, &extent) in p.shape.iter().enumerate().skip(1).rev() {
        quotient.zip(Binary::Div, &rest, &rest.constant(extent)?)?;
        product.zip(Binary::Mul, &quotient, &rest.constant(extent)?)?;
        out.select(0, axis).zip(Binary::Sub, &rest, &product)?;
        rest.assign(&quotient)?;
    }
    out.select(0, 0).assign(&rest)
}

impl IndexArrayParams {
    fn axes(&self, rank: usize) -> Result<Shape> {
        match &self.axes {
            Some(axes) => resolve_axes(axes, rank),
            None => Ok((0..rank).collect()),
        }
    }
}

fn index_array(p: &IndexArrayParams, call: &Call) -> Result<()> {
    let (shape, out) = (call.inputs[0].shape(), &call.outputs[0]);
    for (column, axis) in p.axes(shape.len())?.into_iter().enumerate() {
        let mut along_axis = Shape::from_elem(1, shape.len());
        along_axis[axis] = shape[axis];
        out.select(shape.len(), column)
            .assign(&out.counting(shape[axis])?.reshape(&along_axis)?)?;
    }
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::new("_ravel_multi_index", "Turns each column of coordinates into a flat index.")
            .aliases(&["ravel_multi_index"])
            .shapes(|p, inputs, outputs| {
                infer::with_rank(&inputs[0], 2, "the coordinates")?;
                link(p, &mut outputs[0], &mut inputs[0])
            })
            .zero_gradient()
            .compute(ravel),
        Op::new("_unravel_index", "Turns each flat index into a column of coordinates.")
            .aliases(&["unravel_index"])
            .shapes(|p, inputs, outputs| link(p, &mut inputs[0], &mut outputs[0]))
            .zero_gradient()
            .compute(unravel),
        Op::<IndexArrayParams>::new("_contrib_index_array", "The coordinates of every element.")
            .shapes(|p, inputs, outputs| {
                let Some(dims) = inputs[0].dims() else { return Ok(()) };
                outputs[0].merge(&[&dims[..], &[p.axes(dims.len())?.len() as i64]].concat())
            })
            .types(|_, _, outputs| infer::set_type(&mut outputs[0], DType::I64))
            .zero_gradient()
            .compute(index_array),
    ]
}
