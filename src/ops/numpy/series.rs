//! Running sums, differences and polynomials.

use super::along_axis::{along, resized, shape_along};
use super::reduce::{SIGNED_DTYPES, total_type};
use super::{once_known, workspace};
use crate::ops::prelude::*;
use crate::ops::shape::axes::flip;
use crate::tensor::reduce::Fold;

params! {
    struct CumsumParams {
        /// The axis. With None the array is flattened first.
        axis: Option<i32> = "None",
        /// The dtype of the sums. By default that of the input, or int64 for booleans.
        dtype: Option<DTypeIn<SIGNED_DTYPES>> = "None",
    }
}

params! {
    struct DiffParams {
        /// How many times to take differences.
        n: i32 = "1",
        /// The axis.
        axis: i32 = "-1",
    }
}

params! {
    struct FramedDiffParams {
        /// The second input goes before the differences.
        to_begin_arr_given: bool = "0",
        /// The last input goes after the differences.
        to_end_arr_given: bool = "0",
        /// A number to put before the differences, if no array is.
        to_begin_scalar: Option<f64> = "None",
        /// A number to put after the differences, if no array is.
        to_end_scalar: Option<f64> = "None",
    }
}

/// `out` is plain, and has the shape of `x`.
fn running_sums(out: &Tensor, x: &Tensor, axis: usize) -> Result<()> {
    out.assign(x)?;
    out.accumulate(axis)
}

fn cumsum_gradient(p: &CumsumParams, b: &Backward) -> Result<()> {
    let x = b.input(0);
    let (shape, axis) = shape_along(&x.shape(), p.axis)?;
    let backwards = move |layout: &_| flip(layout, &[axis]);
    let head = b.head(0).reshape(&shape).part(backwards);
    let sums = b.op("_np_cumsum", &[head], &[("axis", &axis.to_string())])?;
    b.set(0, sums.part(backwards).reshape(&x.shape()));
    Ok(())
}

/// Writes the differences between neighbours along `axis`, of which there is at least one.
fn differences(out: &Tensor, x: &Tensor, axis: usize) -> Result<()> {
    let count = out.shape()[axis];
    out.zip(Binary::Sub, &x.narrow(axis, 1, count), &x.narrow(axis, 0, count))
}

/// The transpose of `differences`.
fn undo_differences(head: Term, axis: usize) -> Term {
    let extent = head.shape()[axis] + 1;
    head.unslice(axis, 1, extent, 1) - head.unslice(axis, 0, extent, 1)
}

fn diff_shape(p: &DiffParams, shapes: &[Shape]) -> Result<Shape> {
    ensure!(p.n >= 0, "n cannot be negative, but is {}", p.n);
    let axis = resolve_axis(p.axis, shapes[0].len())?;
    Ok(resized(&shapes[0], axis, shapes[0][axis].saturating_sub(p.n as usize)))
}

fn diff(p: &DiffParams, call: &Call) -> Result<()> {
    let (mut x, out) = (call.inputs[0].clone(), &call.outputs[0]);
    let axis = resolve_axis(p.axis, x.rank())?;
    for _ in 1..p.n {
        let next = x.scratch(&resized(x.shape(), axis, x.shape()[axis] - 1), x.dtype())?;
        differences(&next, &x, axis)?;
        x = next;
    }
    if p.n == 0 { out.assign(&x) } else { differences(out, &x, axis) }
}

fn diff_gradient(p: &DiffParams, b: &Backward) -> Result<()> {
    let (head, axis) = (b.head(0), resolve_axis(p.axis, b.head(0).shape().len())?);
    if !head.shape().contains(&0) {
        b.set(0, (0..p.n).fold(head, |head, _| undo_differences(head, axis)));
    }
    Ok(())
}

/// A stretch of the output of `_npi_ediff1d`.
enum Stretch {
    Number(f64),
    Input(usize),
    Differences,
}

impl FramedDiffParams {
    fn input_count(&self) -> usize {
        1 + usize::from(self.to_begin_arr_given) + usize::from(self.to_end_arr_given)
    }

    /// Each stretch with its start and its length, given the number of elements of each input.
    fn stretches(&self, len_of: impl Fn(usize) -> usize) -> Vec<(Stretch, usize, usize)> {
        let frame = |is_array: bool, input, number: Option<f64>| match is_array {
            true => Some((Stretch::Input(input), len_of(input))),
            false => number.map(|number| (Stretch::Number(number), 1)),
        };
        let all = [
            frame(self.to_begin_arr_given, 1, self.to_begin_scalar),
            Some((Stretch::Differences, len_of(0).saturating_sub(1))),
            frame(self.to_end_arr_given, self.input_count() - 1, self.to_end_scalar),
        ];
        let mut end = 0;
        let placed = |(stretch, len)| {
            end += len;
            (stretch, end - len, len)
        };
        all.into_iter().flatten().filter(|(_, len)| *len > 0).map(placed).collect()
    }
}

fn framed_diff(p: &FramedDiffParams, call: &Call) -> Result<()> {
    let flat = |input: usize| call.inputs[input].reshape(&[call.inputs[input].len()]);
    p.stretches(|input| call.inputs[input].len()).into_iter().try_for_each(
        |(stretch, start, len)| {
            let part = call.outputs[0].narrow(0, start, len);
            match stretch {
                Stretch::Number(number) => part.fill(number),
                Stretch::Input(input) => part.assign(&flat(input)?),
                Stretch::Differences => differences(&part, &flat(0)?, 0),
            }
        },
    )
}

fn framed_diff_gradient(p: &FramedDiffParams, b: &Backward) -> Result<()> {
    for (stretch, start, len) in p.stretches(|input| b.input(input).shape().iter().product()) {
        let part = b.head(0).slice(0, start, len, 1);
        match stretch {
            Stretch::Number(_) => {}
            Stretch::Input(input) => b.set(input, part.reshape(&b.input(input).shape())),
            Stretch::Differences => {
                b.set(0, undo_differences(part, 0).reshape(&b.input(0).shape()))
            }
        }
    }
    Ok(())
}

/// By Horner's rule.
fn polynomial(_: &(), call: &Call) -> Result<()> {
    let (coefficients, x, out) = (&call.inputs[0], &call.inputs[1], &call.outputs[0]);
    out.write_through_plain(x.dtype().compute_type(), |value| {
        value.fill(0.0)?;
        for i in 0..coefficients.len() {
            if i > 0 {
                value.zip(Binary::Mul, value, x)?;
            }
            value.zip(Binary::Add, value, &coefficients.select(0, i))?;
        }
        Ok(())
    })
}

fn polynomial_gradient(_: &(), b: &Backward) -> Result<()> {
    let (coefficients, x, head) = (b.input(0), b.input(1), b.head(0));
    let Some(degree) = coefficients.shape()[0].checked_sub(1) else { return Ok(()) };
    let weighted_powers = Kernel::new("_backward_polyval", |call| {
        let (head, x, out) = (&call.inputs[0], &call.inputs[1], &call.outputs[0]);
        let terms = workspace(x)?;
        terms.assign(head)?;
        (0..out.len()).rev().try_for_each(|i| {
            out.narrow(0, i, 1).reduce(Fold::Sum, &terms.reshape(&[x.len()])?)?;
            terms.zip(Binary::Mul, &terms, x)
        })
    });
    b.set(0, b.run(weighted_powers, &[head, x], coefficients.signature()));
    let pairs =
        [("start", &*degree.to_string()), ("stop", "0"), ("step", "-1"), ("dtype", "float64")];
    let derivative = coefficients.slice(0, 0, degree, 1) * b.op("_npi_arange", &[], &pairs)?;
    b.set(1, head * b.op("_npi_polyval", &[derivative, x], &[])?);
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        Op::<CumsumParams>::new("_np_cumsum", "The running sums along an axis.")
            .aliases(&["cumsum"])
            .inputs(&["a"])
            .in_place(&[0])
            .shapes(once_known(|p: &CumsumParams, shapes| {
                let (shape, _) = shape_along(&shapes[0], p.axis)?;
                Ok(if p.axis.is_some() { shapes[0].clone() } else { shape })
            }))
            .types(|p, inputs, outputs| total_type(p.dtype, inputs, outputs))
            .gradient(cumsum_gradient)
            .compute(|p, call| {
                let (x, axis) = along(&call.inputs[0], p.axis)?;
                running_sums(&call.outputs[0].reshape(x.shape())?, &x, axis)
            }),
        Op::new("_npi_diff", "The differences between neighbours along an axis, taken n times.")
            .inputs(&["a"])
            .shapes(once_known(diff_shape))
            .gradient(diff_gradient)
            .compute(diff),
        Op::new(
            "_npi_ediff1d",
            "The differences along the flattened array, between optional ends.",
        )
        .inputs(&["input1", "input2", "input3"])
        .input_count(FramedDiffParams::input_count)
        .shapes(once_known(|p: &FramedDiffParams, shapes| {
            let stretches = p.stretches(|input| shapes[input].iter().product());
            Ok(Shape::from_elem(stretches.iter().map(|(_, _, len)| len).sum(), 1))
        }))
        .gradient(framed_diff_gradient)
        .compute(framed_diff),
        Op::new("_npi_polyval", "The polynomial with coefficients p, highest first, at each x.")
            .inputs(&["p", "x"])
            .shapes(|_, inputs, outputs| {
                ensure!(inputs[0].rank().is_none_or(|rank| rank == 1), Value: "p must be a vector");
                infer::unify(&mut inputs[1..], outputs)
            })
            .gradient(polynomial_gradient)
            .compute(polynomial),
    ]
}
