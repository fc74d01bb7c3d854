//! Operators that change the shape and keep the order of the elements, or repeat them.

use super::once_known;
use crate::base::Layout;
use crate::base::shape::element_count;
use crate::ops::prelude::*;
use crate::ops::shape::distinct_axes;
use crate::ops::shape::reshape::{keep_count, reshaping};

params! {
    struct ReshapeParams {
        /// The new shape. One extent may be -1, and is then inferred.
        newshape: Tuple,
        /// The order in which elements are read and placed. Only C is supported.
        order: String = "C",
    }
}

params! {
    struct CodedReshapeParams {
        /// The new shape. -1 is inferred, -2 keeps an extent, -3 drops an axis of size 1, -4 keeps
        /// all the rest, -5 joins two axes, and -6 splits one into the two extents that follow.
        newshape: Tuple,
        /// Match the special values to the input from the right.
        reverse: bool = "0",
        /// The order in which elements are read and placed. Only C is supported.
        order: String = "C",
    }
}

params! {
    struct SqueezeParams {
        /// The axes to drop. By default, all of size 1.
        axis: Option<Tuple> = "None",
    }
}

params! {
    struct BroadcastParams {
        /// The shape of the result. -2 keeps an extent.
        shape: Tuple = "[]",
    }
}

/// The extents that the codes stand for, with the one to infer left unknown.
fn decode(source: &[i64], codes: &[i64]) -> Option<Dims> {
    let (mut rest, mut codes, mut result) = (source.iter().copied(), codes.iter(), Dims::new());
    while let Some(&code) = codes.next() {
        match code {
            -1.. => {
                result.push(code);
                rest.next();
            }
            -2 => result.push(rest.next()?),
            -3 => drop(rest.next().filter(|extent| matches!(*extent, 1 | UNKNOWN))?),
            -4 => result.extend(rest.by_ref()),
            -5 => result.push(product(&[rest.next()?, rest.next()?])),
            -6 => {
                let whole = rest.next()?;
                let other = |part: i64| if whole == UNKNOWN { UNKNOWN } else { whole / part };
                let parts = match (*codes.next()?, *codes.next()?) {
                    (-1, second @ 1..) => [other(second), second],
                    (first @ 1.., -1) => [first, other(first)],
                    (first @ 0.., second @ 0..) => [first, second],
                    _ => return None,
                };
                result.extend((whole == UNKNOWN || product(&parts) == whole).then_some(parts)?);
            }
            _ => return None,
        }
    }
    Some(result)
}

/// Infers both ways between an input and a target shape, which has one gap if the input is known.
fn link(
    order: &str,
    mut target: Dims,
    input: &mut PartialShape,
    output: &mut PartialShape,
) -> Result<()> {
    ensure!(matches!(order, "C" | "A"), "order '{order}' is not supported");
    if let (Some(dims), Some(gap)) = (input.known_dims(), target.iter().position(|&n| n == UNKNOWN))
    {
        let (others, count) =
            (product(&[&target[..gap], &target[gap + 1..]].concat()), product(&dims));
        ensure!(others != UNKNOWN, "only one extent can be inferred in {}", show(&target));
        let fits = others > 0 && count % others == 0;
        ensure!(fits, "cannot reshape an array of shape {input} to {}", show(&target));
        target[gap] = count / others;
    }
    output.merge(&target)?;
    output.to_shape().map_or(Ok(0), |shape| element_count(&shape))?;
    keep_count(input, output)
}

fn coded_shapes(
    p: &CodedReshapeParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    let Some(dims) = inputs[0].dims() else { return Ok(()) };
    let ordered = |dims: &[i64]| -> Dims {
        if p.reverse { dims.iter().rev().copied().collect() } else { dims.into() }
    };
    let target = decode(&ordered(&dims), &ordered(&p.newshape)).ok_or_else(|| {
        error!("cannot reshape an array of shape {} to {}", inputs[0], show(&p.newshape))
    })?;
    link(&p.order, ordered(&target), &mut inputs[0], &mut outputs[0])
}

fn squeezed(p: &SqueezeParams, shapes: &[Shape]) -> Result<Shape> {
    let shape = &shapes[0];
    // A scalar allows the axes of a vector.
    let listed = p.axis.as_ref().map(|axes| distinct_axes(axes, shape.len().max(1))).transpose()?;
    let mut kept = Shape::new();
    for (axis, &extent) in shape.iter().enumerate() {
        if listed.as_ref().map_or(extent == 1, |listed| listed.contains(&axis)) {
            ensure!(extent == 1, "cannot squeeze axis {axis}, of size {extent}");
        } else {
            kept.push(extent);
        }
    }
    Ok(kept)
}

fn broadcast_shape(p: &BroadcastParams, shapes: &[Shape]) -> Result<Shape> {
    let own =
        |axis: usize| (axis + shapes[0].len()).checked_sub(p.shape.len()).map(|i| shapes[0][i]);
    let extent =
        |(axis, &code): (usize, &i64)| if code == -2 { own(axis) } else { code.try_into().ok() };
    let shape: Option<Shape> = p.shape.iter().enumerate().map(extent).collect();
    let shape = shape.ok_or_else(|| error!("invalid shape {}", show(&p.shape)))?;
    element_count(&shape)?;
    Ok(Layout::plain(&shapes[0]).broadcast_to(&shape)?.shape)
}

pub fn ops() -> Vec<OpDef> {
    vec![
        reshaping(Op::<()>::new("_np_copy", "A copy of the array.").inputs(&["a"]).in_place(&[0])),
        reshaping(
            Op::<ReshapeParams>::new("_np_reshape", "The same elements in another shape.")
                .inputs(&["a"])
                .shapes(|p, inputs, outputs| {
                    let target = PartialShape::from_caller(&p.newshape, true)?.dims();
                    link(&p.order, target.unwrap_or_default(), &mut inputs[0], &mut outputs[0])
                }),
        ),
        reshaping(
            Op::new("_npx_reshape", "The same elements in a shape that may refer to the old one.")
                .aliases(&["_npi_reshape"])
                .inputs(&["a"])
                .shapes(coded_shapes),
        ),
        reshaping(
            Op::new("_np_squeeze", "Drops axes of size 1.")
                .inputs(&["a"])
                .shapes(once_known(squeezed)),
        ),
        Op::new("_npi_broadcast_to", "Adds axes in front, and stretches those of size 1.")
            .inputs(&["array"])
            .shapes(once_known(broadcast_shape))
            .gradient(|_, b| {
                b.set(0, b.head(0));
                Ok(())
            })
            .view(|_, input, shape, _| input.broadcast_to(shape)),
    ]
}
