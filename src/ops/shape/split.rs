//! Operators that cut one array into several.

use super::join::link_parts;
use super::{equal_part, link_by_new_axis, with_extent};
use crate::ops::prelude::*;
use std::ops::Range;

params! {
    struct EqualSplitParams {
        /// The number of parts. It must divide the axis.
        num_outputs: i32,
        /// The axis to cut.
        axis: i32 = "1",
        /// Drop that axis from the parts, in which it must have size 1.
        squeeze_axis: bool = "0",
    }
}

params! {
    pub struct SplitParams {
        /// The position at which each part starts.
        indices: Tuple,
        /// The axis to cut.
        axis: i32 = "1",
        /// Drop that axis from the parts, in which it must have size 1.
        squeeze_axis: bool = "0",
        /// If positive, the number of parts, and indices is ignored. The first may be longer by one.
        sections: i32 = "0",
    }
}

impl SplitParams {
    pub fn count(&self) -> usize {
        if self.sections > 0 { self.sections as usize } else { self.indices.len() }
    }

    pub fn part(&self, index: usize, extent: i64) -> Result<Range<i64>> {
        if self.sections > 0 {
            let sections = i64::from(self.sections);
            let start = |i: i64| i * (extent / sections) + i.min(extent % sections);
            return Ok(start(index as i64)..start(index as i64 + 1));
        }
        if extent == 0 {
            return Ok(0..0);
        }
        let (start, end) = (self.indices[index], *self.indices.get(index + 1).unwrap_or(&extent));
        ensure!(
            0 <= start && start <= end && end <= extent,
            "indices {} must ascend within an axis of size {extent}",
            show(&self.indices)
        );
        Ok(start..end)
    }
}

/// Infers both ways for parts that lack the axis along which they were cut.
fn link_squeezed(whole: &mut PartialShape, parts: &mut [PartialShape], axis: i32) -> Result<()> {
    let count = parts.len() as i64;
    if whole.rank() == Some(1) {
        resolve_axis(axis, 1)?;
        whole.merge(&[count])?;
        return parts.iter_mut().try_for_each(|part| part.merge(&infer::scalar_dims()));
    }
    infer::unify(parts, &mut [])?;
    link_by_new_axis(&mut parts[0], whole, axis, count)?;
    infer::unify(parts, &mut [])
}

fn equal_split_shapes(
    p: &EqualSplitParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    if p.squeeze_axis {
        return link_squeezed(&mut inputs[0], outputs, p.axis);
    }
    if let Some(dims) = inputs[0].dims() {
        let axis = resolve_axis(p.axis, dims.len())?;
        let extent = equal_part(dims[axis], p.num_outputs.into())?;
        outputs[0].merge(&with_extent(&dims, axis, extent))?;
    }
    infer::unify(outputs, &mut [])?;
    link_parts(outputs, &mut inputs[0], p.axis).map(drop)
}

pub fn split_shapes(
    p: &SplitParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let Some(dims) = inputs[0].dims() else { return Ok(()) };
    let axis = resolve_axis(p.axis, dims.len())?;
    let mut rest = dims.clone();
    rest.remove(axis);
    if rest.is_empty() {
        rest = infer::scalar_dims();
    }
    for (index, output) in outputs.iter_mut().enumerate() {
        let extent = match dims[axis] {
            UNKNOWN => UNKNOWN,
            whole => p.part(index, whole).map(|part| part.end - part.start)?,
        };
        if p.squeeze_axis {
            ensure!(matches!(extent, 1 | UNKNOWN), "cannot squeeze a part of size {extent}");
            output.merge(&rest)?;
        } else {
            output.merge(&with_extent(&dims, axis, extent))?;
        }
    }
    // What lies before the first index belongs to no part, so the parts may not add up.
    match (p.sections > 0 || p.indices[0] == 0, p.squeeze_axis) {
        (true, true) => link_squeezed(&mut inputs[0], outputs, p.axis),
        (true, false) => link_parts(outputs, &mut inputs[0], p.axis).map(drop),
        (false, _) => Ok(()),
    }
}

/// The rule of an operator that cuts its input into `count` consecutive parts, up to the end of
/// `axis`. The parts may be reshaped.
pub fn split_gradient(b: &Backward, axis: i32, count: usize) -> Result<()> {
    let shape = b.input(0).shape();
    let (axis, len) = (resolve_axis(axis, shape.len())?, shape.iter().product::<usize>());
    if len == 0 {
        return Ok(());
    }
    let part = |output| {
        let (head, mut part_shape) = (b.head(output), shape.clone());
        part_shape[axis] = head.shape().iter().product::<usize>() / (len / shape[axis]);
        head.reshape(&part_shape)
    };
    let parts: Vec<_> = (0..count).map(part).collect();
    let joined = b.op("Concat", &parts, &[("dim", &axis.to_string())])?;
    let skipped = shape[axis] - joined.shape()[axis];
    b.set(0, if skipped == 0 { joined } else { joined.unslice(axis, skipped, shape[axis], 1) });
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<EqualSplitParams>::new("SliceChannel", "Cuts an array into equal parts.")
            .aliases(&["split"])
            .numbered_outputs(|p| p.num_outputs as usize)
            .shapes(equal_split_shapes)
            .gradient(|p, b| split_gradient(b, p.axis, p.num_outputs as usize))
            .view(|p, input, shape, index| {
                let axis = resolve_axis(p.axis, input.rank())?;
                let extent = input.shape()[axis] / p.num_outputs as usize;
                input.narrow(axis, index * extent, extent).reshape(shape)
            }),
        Op::<SplitParams>::new("_split_v2", "Cuts an array at given positions, or into sections.")
            .aliases(&["_npi_split"])
            .numbered_outputs(SplitParams::count)
            .shapes(split_shapes)
            .gradient(|p, b| split_gradient(b, p.axis, p.count()))
            .view(|p, input, shape, index| {
                let axis = resolve_axis(p.axis, input.rank())?;
                let Range { start, end } = p.part(index, input.shape()[axis] as i64)?;
                input.narrow(axis, start as usize, (end - start) as usize).reshape(shape)
            }),
    ]
}
