//! Operators that are steered by conditions.

use super::along_axis::check_count;
use super::{giving, once_known};
use crate::base::params::Params;
use crate::base::shape::broadcast;
use crate::ops::index::scatter_runs;
use crate::ops::prelude::*;
use crate::ops::shape::type_of_first;

params! {
    struct ScalarParams {
        /// The choice that is not an array.
        scalar: f64 = "0",
    }
}

params! {
    struct TwoScalarsParams {
        /// The value where the condition holds.
        x: f64 = "0",
        /// The value elsewhere.
        y: f64 = "0",
    }
}

params! {
    struct AssignScalarParams {
        /// The number to write.
        value: f64,
        /// The first axis that the mask covers.
        start_axis: u32 = "0",
    }
}

params! {
    struct AssignArrayParams {
        /// The first axis that the mask covers.
        start_axis: u32 = "0",
    }
}

params! {
    struct CheckParams {
        /// The text of the error.
        msg: String = "Constraint violated.",
    }
}

/// `sides` tells for each array after the condition whether it is taken where that holds.
fn choosing<P: Params>(op: Op<P>, sides: &'static [bool]) -> Op<P> {
    op.elementwise()
        .shapes(|_, inputs, outputs| {
            let all: Option<Vec<_>> = inputs.iter().map(PartialShape::dims).collect();
            let Some(all) = all else { return Ok(()) };
            outputs[0]
                .merge(&all.iter().try_fold(Dims::new(), |common, dims| broadcast(&common, dims))?)
        })
        .types(|_, inputs, outputs| infer::unify_types(&mut inputs[1..], outputs))
        .gradient(move |_, b| {
            let (head, condition) = (b.head(0), b.input(0));
            for (input, &holds) in (1..).zip(sides) {
                let gate = if holds {
                    condition.cast(DType::Bool)
                } else {
                    condition.map(Unary::LogicalNot)
                };
                b.set(input, head.where_positive(gate.cast(head.dtype())));
            }
            Ok(())
        })
}

fn assigning<P: Params>(op: Op<P>, start_axis: fn(&P) -> u32) -> Op<P> {
    op.advertise("start_axis", Some("int"))
        .in_place(&[0])
        .shapes(once_known(move |p, shapes| {
            let (data, mask) = (&shapes[0], &shapes[1]);
            let fits =
                data.get(start_axis(p) as usize..).is_some_and(|rest| rest.starts_with(mask));
            ensure!(
                fits,
                "a mask of shape {} does not fit an array of shape {}",
                show(mask),
                show(data)
            );
            Ok(data.clone())
        }))
        .types(type_of_first)
        .zero_gradient()
}

fn assign_scalar(p: &AssignScalarParams, call: &Call) -> Result<()> {
    let (out, mask) = (&call.outputs[0], &call.inputs[1]);
    let mut shape = Shape::from(mask.shape());
    shape.resize(out.rank() - p.start_axis as usize, 1);
    out.choose(&mask.reshape(&shape)?, &out.constant(p.value)?, &call.inputs[0])
}

fn assign_array(p: &AssignArrayParams, call: &Call) -> Result<()> {
    let (out, mask, values) = (&call.outputs[0], &call.inputs[1], &call.inputs[2]);
    let (before, rest) = out.shape().split_at(p.start_axis as usize);
    let (after, positions) = (&rest[mask.rank()..], mask.marked_positions()?);
    out.assign(&call.inputs[0])?;
    if positions.is_empty() {
        return Ok(());
    }
    let values = if values.len() == 1 { values.reshape(&[])? } else { values.clone() };
    let values = values.broadcast_to(&[before, &[positions.len()], after].concat())?;
    let slabs = 0..before.iter().product();
    let targets =
        slabs.flat_map(|slab| positions.iter().map(move |position| slab * mask.len() + position));
    scatter_runs(out, &values, after.iter().product(), targets.enumerate())
}

fn nonzero(_: &(), call: &Call) -> Result<()> {
    let (x, out) = (&call.inputs[0], &call.outputs[0]);
    let positions = x.marked_positions()?;
    check_count(out.shape()[0], positions.len())?;
    out.write::<i64>(|coordinates| {
        for (row, mut position) in coordinates.chunks_mut(out.shape()[1]).zip(positions) {
            for (axis, coordinate) in row.iter_mut().enumerate().rev() {
                let extent = x.shape().get(axis).unwrap_or(&1);
                (*coordinate, position) = ((position % extent) as i64, position / extent);
            }
        }
        Ok(())
    })
}

/// An operator whose output is one boolean.
fn verdict<P: Params>(op: Op<P>) -> Op<P> {
    op.shapes(|_, _, outputs| outputs[0].merge(&[])).types(giving(DType::Bool))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        choosing(
            Op::<()>::new("_npi_where", "x where the condition holds, and y elsewhere."),
            &[true, false],
        )
        .inputs(&["condition", "x", "y"])
        .compute(|_, call| {
            call.outputs[0].choose(&call.inputs[0], &call.inputs[1], &call.inputs[2])
        }),
        choosing(
            Op::new("_npi_where_lscalar", "The scalar where the condition holds, else x."),
            &[false],
        )
        .inputs(&["condition", "x"])
        .compute(|p: &ScalarParams, Call { inputs, outputs, .. }| {
            outputs[0].choose(&inputs[0], &outputs[0].constant(p.scalar)?, &inputs[1])
        }),
        choosing(
            Op::new("_npi_where_rscalar", "y where the condition holds, else the scalar."),
            &[true],
        )
        .inputs(&["condition", "y"])
        .compute(|p: &ScalarParams, Call { inputs, outputs, .. }| {
            outputs[0].choose(&inputs[0], &inputs[1], &outputs[0].constant(p.scalar)?)
        }),
        choosing(
            Op::new("_npi_where_scalar2", "One number where the condition holds, else another."),
            &[],
        )
        .inputs(&["condition"])
        .types(giving(DType::F32))
        .compute(|p: &TwoScalarsParams, call| {
            let out = &call.outputs[0];
            out.choose(&call.inputs[0], &out.constant(p.x)?, &out.constant(p.y)?)
        }),
        assigning(
            Op::<AssignScalarParams>::new(
                "_npi_boolean_mask_assign_scalar",
                "Writes a number where the mask holds.",
            )
            .inputs(&["data", "mask"])
            .advertise("value", Some("float")),
            |p| p.start_axis,
        )
        .compute(assign_scalar),
        assigning(
            Op::<AssignArrayParams>::new(
                "_npi_boolean_mask_assign_tensor",
                "Writes values in turn where the mask holds.",
            )
            .inputs(&["data", "mask", "value"]),
            |p| p.start_axis,
        )
        .compute(assign_array),
        Op::new("_npx_nonzero", "A row of coordinates for each element that is not zero.")
            .aliases(&["_npi_nonzero"])
            .inputs(&["x"])
            .shapes(|_, _, _| Ok(()))
            .types(giving(DType::I64))
            .sized_by_data(|_, inputs| {
                Ok(vec![Shape::from(&[inputs[0].count_marked()?, inputs[0].rank().max(1)][..])])
            })
            .zero_gradient()
            .compute(nonzero),
        verdict(Op::<CheckParams>::new(
            "_npx_constraint_check",
            "True, or an error if any element is false.",
        ))
        .inputs(&["input"])
        .zero_gradient()
        .compute(|p, call| {
            ensure!(call.inputs[0].count_marked()? == call.inputs[0].len(), Value: "{}", p.msg);
            call.outputs[0].fill(1.0)
        }),
        verdict(Op::<()>::new("_npi_share_memory", "Whether two arrays overlap in memory."))
            .inputs(&["a", "b"])
            .compute(|_, call| {
                call.outputs[0].fill(i64::from(call.inputs[0].overlaps(&call.inputs[1])))
            }),
    ]
}
