//! Operators that read or write an evenly spaced region.

use super::{type_of_first_by_default, with_extent};
use crate::base::Layout;
use crate::ops::prelude::*;
use smallvec::SmallVec;

type Bounds = Vec<Option<i64>>;

params! {
    pub struct SliceParams {
        /// The first position on each of the leading axes.
        begin: Bounds,
        /// The position at which to stop on each of those axes.
        end: Bounds,
        /// The distance between positions on each of those axes. It may be negative.
        step: Bounds = "[]",
    }
}

params! {
    struct FillParams {
        /// The value to write.
        scalar: f64 = "0",
        /// The first position on each of the leading axes.
        begin: Bounds,
        /// The position at which to stop on each of those axes.
        end: Bounds,
        /// The distance between positions on each of those axes. It may be negative.
        step: Bounds = "[]",
    }
}

params! {
    struct SliceAxisParams {
        /// The axis.
        axis: i32,
        /// The first position.
        begin: i32,
        /// The position at which to stop. None is the end of the axis.
        end: Option<i32>,
    }
}

params! {
    struct SliceLikeParams {
        /// The axes to shorten. By default, all.
        axes: Tuple = "[]",
    }
}

/// One Python slice for each of the leading axes.
struct Region<'a> {
    begin: &'a [Option<i64>],
    end: &'a [Option<i64>],
    step: &'a [Option<i64>],
}

impl SliceParams {
    pub fn has_unit_steps(&self) -> bool {
        self.step.iter().all(|step| step.unwrap_or(1) == 1)
    }

    /// The positions on one axis, if the steps are 1.
    pub fn range(&self, axis: usize, extent: usize) -> std::ops::Range<i64> {
        let listed =
            (axis < self.begin.len()).then(|| self.region().positions(axis, extent as i64));
        listed.map_or(0..extent as i64, |(first, count)| first..first + count)
    }

    fn region(&self) -> Region<'_> {
        Region { begin: &self.begin, end: &self.end, step: &self.step }
    }
}

impl FillParams {
    fn region(&self) -> Region<'_> {
        Region { begin: &self.begin, end: &self.end, step: &self.step }
    }
}

impl Region<'_> {
    fn step(&self, axis: usize) -> i64 {
        self.step.get(axis).copied().flatten().unwrap_or(1)
    }

    /// The first position, and the number of positions.
    fn positions(&self, axis: usize, extent: i64) -> (i64, i64) {
        let step = self.step(axis);
        let (low, high) = if step > 0 { (0, extent) } else { (-1, extent - 1) };
        let resolve = |bound: i64| (bound + if bound < 0 { extent } else { 0 }).clamp(low, high);
        let (first, last) = if step > 0 { (low, high) } else { (high, low) };
        let begin = self.begin[axis].map_or(first, resolve);
        let distance = (self.end[axis].map_or(last, resolve) - begin) * step.signum();
        (begin, (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as i64)
    }

    /// The shape of this region of an array, after checking that it describes one.
    fn shape_in(&self, array: &PartialShape) -> Result<PartialShape> {
        let count = self.begin.len();
        let steps_fit = self.step.len() == count || matches!(self.step, [] | [None]);
        ensure!(self.end.len() == count && steps_fit, "begin, end and step must be equally long");
        ensure!(!self.step.contains(&Some(0)), "a step cannot be 0");
        let Some(mut dims) = array.dims() else { return Ok(PartialShape::default()) };
        ensure!(count <= dims.len(), "cannot slice {count} axes of an array of shape {array}");
        for (axis, extent) in dims[..count].iter_mut().enumerate() {
            if *extent != UNKNOWN {
                *extent = self.positions(axis, *extent).1;
            }
        }
        Ok(PartialShape::new(&dims))
    }

    /// What cuts this region out of any layout of `shape`.
    fn cutter(&self, shape: &[usize]) -> impl Fn(&Layout) -> Layout + Clone + use<> {
        let cut = |axis| (self.positions(axis, shape[axis] as i64), self.step(axis));
        let cuts: SmallVec<[_; 5]> = (0..self.begin.len()).map(cut).collect();
        move |layout| {
            cuts.iter().enumerate().fold(
                layout.clone(),
                |layout, (axis, &((start, count), step))| {
                    layout.slice(axis, start as usize, count as usize, step as isize)
                },
            )
        }
    }

    fn of(&self, array: &Tensor) -> Tensor {
        array.with_layout(self.cutter(array.shape())(array.layout()))
    }

    /// The rule of an operator that replaces this region of its first input, by its second if any.
    fn replacement_gradient(&self, b: &Backward) -> Result<()> {
        let (head, shape) = (b.head(0), b.head(0).shape());
        let region = head.part(self.cutter(&shape));
        let is_replaced = b.full(region.signature(), 1.0).placed_in(&shape, self.cutter(&shape));
        b.set(0, head.where_positive(is_replaced.map(Unary::LogicalNot)));
        if b.wants(1) {
            b.set(1, region);
        }
        Ok(())
    }
}

/// The leading corner of this shape.
fn corner(layout: &Layout, shape: &[usize]) -> Layout {
    Layout { shape: shape.into(), ..layout.clone() }
}

impl SliceAxisParams {
    /// The first position, and the number of positions.
    fn positions(&self, extent: i64) -> Result<(i64, i64)> {
        if extent <= 0 {
            return Ok((0, extent));
        }
        let resolve = |bound: i32| i64::from(bound) + if bound < 0 { extent } else { 0 };
        let (begin, end) = (resolve(self.begin), self.end.map_or(extent, resolve));
        let valid = 0 <= begin && begin < end && end <= extent;
        ensure!(valid, "{begin} to {end} is no range within an axis of size {extent}");
        Ok((begin, end - begin))
    }
}

fn slice_like_shapes(
    p: &SliceLikeParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (Some(dims), Some(like)) = (inputs[0].dims(), inputs[1].dims()) else { return Ok(()) };
    let misfit = || error!("cannot slice an array of shape {} like {}", inputs[0], inputs[1]);
    let axes: Dims = match *p.axes {
        [] if dims.len() != like.len() => return Err(misfit()),
        [] => (0..dims.len() as i64).collect(),
        ref axes => axes.into(),
    };
    let mut result = dims.clone();
    for axis in axes {
        let axis = resolve_axis(axis, dims.len())?;
        let extent = like.get(axis).filter(|&&like| dims[axis] == UNKNOWN || like <= dims[axis]);
        result[axis] = *extent.ok_or_else(misfit)?;
    }
    outputs[0].merge(&result)
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<SliceParams>::new("slice", "A region of the array, as Python's slices select it.")
            .aliases(&["crop", "_npi_slice", "_npx_slice", "_sparse_slice"])
            .shapes(|p, inputs, outputs| outputs[0].merge_from(&p.region().shape_in(&inputs[0])?))
            .gradient(|p, b| {
                let shape = b.input(0).shape();
                b.set(0, b.head(0).placed_in(&shape, p.region().cutter(&shape)));
                Ok(())
            })
            .view(|p, input, _, _| Ok(p.region().of(input))),
        Op::<SliceAxisParams>::new("slice_axis", "A range of positions along one axis.")
            .shapes(|p, inputs, outputs| {
                let Some(dims) = inputs[0].dims() else { return Ok(()) };
                let axis = resolve_axis(p.axis, dims.len())?;
                outputs[0].merge(&with_extent(&dims, axis, p.positions(dims[axis])?.1))
            })
            .gradient(|p, b| {
                let shape = b.input(0).shape();
                let axis = resolve_axis(p.axis, shape.len())?;
                let start = p.positions(shape[axis] as i64)?.0;
                b.set(0, b.head(0).unslice(axis, start as usize, shape[axis], 1));
                Ok(())
            })
            .view(|p, input, _, _| {
                let axis = resolve_axis(p.axis, input.rank())?;
                let (start, count) = p.positions(input.shape()[axis] as i64)?;
                Ok(input.narrow(axis, start as usize, count as usize))
            }),
        Op::<SliceLikeParams>::new("slice_like", "The leading corner, as large as another array.")
            .inputs(&["data", "shape_like"])
            .shapes(slice_like_shapes)
            .types(type_of_first_by_default)
            .gradient(|_, b| {
                let (whole, part) = (b.input(0).shape(), b.head(0).shape());
                b.set(0, b.head(0).placed_in(&whole, move |layout| corner(layout, &part)));
                Ok(())
            })
            .view(|_, input, shape, _| Ok(input.with_layout(corner(input.layout(), shape)))),
        Op::<SliceParams>::new("_slice_assign", "lhs, with a region replaced by rhs.")
            .aliases(&["_crop_assign", "_npi_slice_assign"])
            .inputs(&["lhs", "rhs"])
            .in_place(&[0])
            .shapes(|p, inputs, outputs| {
                infer::unify(&mut inputs[..1], outputs)?;
                inputs[1].merge_from(&p.region().shape_in(&outputs[0])?)
            })
            .gradient(|p, b| p.region().replacement_gradient(b))
            .compute(|p, call| {
                call.outputs[0].assign(&call.inputs[0])?;
                p.region().of(&call.outputs[0]).assign(&call.inputs[1])
            }),
        Op::<FillParams>::new("_slice_assign_scalar", "The array, with a region set to one value.")
            .aliases(&["_crop_assign_scalar", "_npi_slice_assign_scalar"])
            .in_place(&[0])
            .shapes(|p, inputs, outputs| {
                infer::unify(inputs, outputs)?;
                p.region().shape_in(&inputs[0]).map(drop)
            })
            .gradient(|p, b| p.region().replacement_gradient(b))
            .compute(|p, call| {
                call.outputs[0].assign(&call.inputs[0])?;
                p.region().of(&call.outputs[0]).fill(p.scalar)
            }),
    ]
}
