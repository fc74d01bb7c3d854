//! Operators that change the shape and keep the order of the elements, and those that report it.

use super::{distinct_axes, link_by_new_axis, type_of_first_by_default};
use crate::base::params::Params;
use crate::base::shape::resolve_reshape;
use crate::base::thread_state::is_numpy_shape;
use crate::ops::prelude::*;

params! {
    struct ReshapeParams {
        /// The new shape. 0 keeps an extent, -1 is inferred, -2 keeps all the rest, -3 joins two
        /// axes, and -4 splits one into the two extents that follow.
        shape: Tuple = "[]",
        /// Match the special values to the input from the right.
        reverse: bool = "0",
        /// An older form of shape, in which 0 is the extent to infer.
        target_shape: Tuple = "[]",
        /// With target_shape, keep the first extent of the input.
        keep_highest: bool = "0",
    }
}

params! {
    struct ReshapeLikeParams {
        /// The first axis of lhs to replace.
        lhs_begin: Option<i32> = "None",
        /// The axis of lhs at which to stop replacing.
        lhs_end: Option<i32> = "None",
        /// The first axis of rhs to use.
        rhs_begin: Option<i32> = "None",
        /// The axis of rhs at which to stop.
        rhs_end: Option<i32> = "None",
    }
}

params! {
    struct ExpandParams {
        /// The position of the new axis in the result.
        axis: i32,
    }
}

params! {
    struct SqueezeParams {
        /// The axes to drop. By default, all of size 1.
        axis: Option<Tuple> = "None",
    }
}

impl ReshapeParams {
    /// `None` where the parameters leave the shape to the graph or to `out`.
    fn codes(&self) -> Option<(Dims, bool)> {
        if !self.shape.is_empty() {
            return Some((Dims::from(&*self.shape), self.reverse));
        }
        let code = |(axis, &extent): (usize, &i64)| match extent {
            _ if axis == 0 && self.keep_highest => 0,
            0 => -1,
            _ => extent,
        };
        let codes: Dims = self.target_shape.iter().enumerate().map(code).collect();
        (!codes.is_empty() || is_numpy_shape()).then_some((codes, false))
    }
}

/// Checks that both shapes hold as many elements, which settles an input's only unknown extent.
pub fn keep_count(input: &mut PartialShape, output: &PartialShape) -> Result<()> {
    let (Some(mut dims), Some(target)) = (input.dims(), output.known_dims()) else {
        return Ok(());
    };
    let count = product(&target);
    if let Some(gap) = dims.iter().position(|&extent| extent == UNKNOWN) {
        dims[gap] = 1;
        let others @ 1.. = product(&dims) else { return Ok(()) };
        dims[gap] = count / others;
    }
    ensure!(product(&dims) == count, "cannot reshape an array of shape {input} to {output}");
    input.merge(&dims)
}

fn reshape_shapes(
    p: &ReshapeParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    // The second round carries forward what the first has found out about the input.
    for _ in 0..1 + usize::from(!inputs[0].is_known()) {
        if let (Some(dims), Some((codes, reverse))) = (inputs[0].dims(), p.codes()) {
            outputs[0].merge(&resolve_reshape(&dims, &codes, reverse)?)?;
        }
        let counts = [&inputs[0], &outputs[0]].map(|shape| Some(product(&shape.known_dims()?)));
        if !matches!(counts, [Some(all), Some(kept @ 1..)] if kept < all) {
            keep_count(&mut inputs[0], &outputs[0])?;
        }
    }
    Ok(())
}

fn axis_range(begin: Option<i32>, end: Option<i32>, rank: usize) -> Result<[usize; 2]> {
    let rank = rank as i64;
    let resolve = |axis: i32| i64::from(axis) + if axis < 0 { rank } else { 0 };
    let (begin, end) = (begin.map_or(0, resolve), end.map_or(rank, resolve));
    let valid = 0 <= begin && end <= rank && (begin < end || begin == 0 && end == 0 && rank == 0);
    ensure!(valid, "axes {begin} to {end} are no range within {rank} dimensions");
    Ok([begin as usize, end as usize])
}

fn reshape_like_shapes(
    p: &ReshapeLikeParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let (Some(lhs), Some(rhs)) = (inputs[0].dims(), inputs[1].dims()) else { return Ok(()) };
    let [begin, end] = axis_range(p.lhs_begin, p.lhs_end, lhs.len())?;
    let [rhs_begin, rhs_end] = axis_range(p.rhs_begin, p.rhs_end, rhs.len())?;
    outputs[0].merge(&[&lhs[..begin], &rhs[rhs_begin..rhs_end], &lhs[end..]].concat())?;
    keep_count(&mut inputs[0], &outputs[0])
}

fn squeeze_shapes(
    p: &SqueezeParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let Some(dims) = inputs[0].dims() else { return Ok(()) };
    let dropped = match &p.axis {
        Some(axes) => distinct_axes(axes, dims.len())?,
        None if dims.contains(&UNKNOWN) => return Ok(()),
        None => (0..dims.len()).filter(|&axis| dims[axis] == 1).collect(),
    };
    for &axis in &dropped {
        let extent = dims[axis];
        ensure!(matches!(extent, 1 | UNKNOWN), "cannot squeeze axis {axis}, of size {extent}");
    }
    let kept = (0..dims.len()).filter(|axis| !dropped.contains(axis));
    let kept: Dims = kept.map(|axis| dims[axis]).collect();
    // The original keeps one axis even in NumPy mode.
    outputs[0].merge(if kept.is_empty() { &[1] } else { &kept })
}

/// The rule of an operator that reshapes its first input.
pub fn reshape_gradient<P>(_: &P, b: &Backward) -> Result<()> {
    b.set(0, b.head(0).among_first_elements_of(&b.input(0).shape()));
    Ok(())
}

/// A smaller shape takes the first elements, which is how programs cut a corpus into batches.
pub fn reshaping<P: Params>(op: Op<P>) -> OpDef {
    op.gradient(reshape_gradient).view(|_, input, shape, _| input.first_elements(shape))
}

/// An operator whose output is a few integers that describe the shape of its input.
fn describing(op: Op, describe: fn(&[i64]) -> Dims) -> OpDef {
    op.shapes(move |_, inputs, outputs| match inputs[0].dims() {
        Some(dims) => outputs[0].merge(&[describe(&dims).len() as i64]),
        None => Ok(()),
    })
    .types(|_, _, outputs| infer::set_type(&mut outputs[0], DType::I64))
    .zero_gradient()
    .compute(move |_, call| {
        let dims: Dims = call.inputs[0].shape().iter().map(|&extent| extent as i64).collect();
        let (out, numbers) = (&call.outputs[0], describe(&dims));
        (0..out.len()).try_for_each(|at| out.narrow(0, at, 1).fill(numbers[at]))
    })
}

pub fn ops() -> Vec<OpDef> {
    vec![
        reshaping(
            Op::new("Reshape", "The same elements in another shape.")
                .aliases(&["reshape"])
                .shapes(reshape_shapes),
        ),
        reshaping(
            Op::new("reshape_like", "Reshapes lhs, or a range of its axes, to the shape of rhs.")
                .aliases(&["_npx_reshape_like"])
                .inputs(&["lhs", "rhs"])
                .shapes(reshape_like_shapes)
                .types(type_of_first_by_default),
        ),
        reshaping(
            Op::<()>::new("Flatten", "Joins all axes but the first into one.")
                .aliases(&["flatten", "_npx_batch_flatten"])
                .shapes(|_, inputs, outputs| match inputs[0].dims().as_deref() {
                    Some([first, rest @ ..]) => outputs[0].merge(&[*first, product(rest)]),
                    Some([]) => outputs[0].merge(&[1, 1]),
                    None => Ok(()),
                }),
        ),
        reshaping(
            Op::<ExpandParams>::new("expand_dims", "Inserts an axis of size 1.")
                .aliases(&["_npi_expand_dims"])
                .shapes(|p, inputs, outputs| {
                    link_by_new_axis(&mut inputs[0], &mut outputs[0], p.axis, 1)
                }),
        ),
        reshaping(Op::new("squeeze", "Drops axes of size 1.").shapes(squeeze_shapes)),
        describing(
            Op::new("shape_array", "The shape of the input, as int64.")
                .aliases(&["_npx_shape_array"]),
            |dims| dims.into(),
        ),
        describing(Op::new("size_array", "The number of elements, as int64."), |dims| {
            Dims::from_elem(product(dims), 1)
        }),
    ]
}
