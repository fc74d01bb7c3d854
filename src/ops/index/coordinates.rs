//! Operators whose results are positions.

use crate::ops::prelude::*;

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

fn ravel(p: &RavelParams, call: &Call) -> Result<()> {
    let coordinates = call.inputs[0].read::<i64>()?;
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
    let flat = call.inputs[0].read::<i64>()?;
    let flat = &*flat;
    call.outputs[0].write::<i64>(|coordinates| {
        let (first, others) = coordinates.split_at_mut(flat.len());
        first.copy_from_slice(flat);
        for (coordinates, &extent) in others.chunks_mut(flat.len()).zip(&p.shape[1..]).rev() {
            for (coordinate, rest) in coordinates.iter_mut().zip(&mut *first) {
                (*coordinate, *rest) = (*rest % extent, *rest / extent);
            }
        }
        Ok(())
    })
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
        let coordinates = out.scratch(&along_axis, DType::I64)?;
        coordinates.tabulate(|i| i as i64)?;
        out.select(shape.len(), column).assign(&coordinates)?;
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
