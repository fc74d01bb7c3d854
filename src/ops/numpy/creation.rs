//! Operators that make an array from their parameters alone, or from another's shape.

#![allow(non_snake_case)] // Some parameters have NumPy's names.

use super::{giving, once_known, respelled};
use crate::base::params::Params;
use crate::ops::creation::{self, ConstantParams, RangeParams};
use crate::ops::index::diagonal;
use crate::ops::prelude::*;
use std::f64::consts::TAU;

params! {
    struct EyeParams {
        /// The number of rows.
        N: i64,
        /// The number of columns. By default, N.
        M: Option<i64> = "None",
        /// The diagonal. Positive ones lie above the main one.
        k: i64 = "0",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
        /// The dtype of the result.
        dtype: DTypeIn<NUMERIC_DTYPES> = "float32",
    }
}

params! {
    struct GridParams {
        /// The shape of the grid.
        dimensions: Tuple,
        /// The dtype of the result.
        dtype: DTypeIn<NUMERIC_DTYPES> = "int32",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
    }
}

params! {
    struct LogspaceParams {
        /// The first exponent.
        start: f64,
        /// The end of the interval of exponents.
        stop: f64,
        /// The number of values.
        num: i32,
        /// Whether the last exponent is stop.
        endpoint: bool = "1",
        /// The number that is raised to each exponent.
        base: f64 = "10",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
        /// The dtype of the result.
        dtype: DTypeIn<NUMERIC_DTYPES> = "float32",
    }
}

params! {
    struct WindowParams {
        /// The number of points. Below 1 there are none.
        M: Option<i64> = "None",
        /// The context of the result, such as cpu(0). Only imperative calls use it.
        ctx: String = "",
        /// The dtype of the result.
        dtype: DTypeIn<NUMERIC_DTYPES> = "float32",
    }
}

params! {
    struct FullLikeParams {
        /// The value of every element.
        fill_value: f64,
        /// Ignored: the result lies where the input does.
        ctx: String = "",
        /// The dtype of the result. By default, that of the input.
        dtype: Option<DTypeIn<ALL_DTYPES>> = "None",
    }
}

/// The original has no name for the type of an optional 64-bit integer.
const OPTIONAL_LONG: Option<&str> = Some(", optional, default=None");

/// An operator with no inputs, whose parameters give the shape and the dtype of its output.
fn making<P: Params>(op: Op<P>, shape: fn(&P) -> Result<Dims>, dtype: fn(&P) -> DType) -> Op<P> {
    op.inputs(&[])
        .shapes(move |p, _, outputs| {
            let dims = shape(p)?;
            ensure!(dims.iter().all(|&extent| extent >= 0), "invalid shape {}", show(&dims));
            outputs[0].merge(&dims)
        })
        .types(move |p, _, outputs| infer::set_type(&mut outputs[0], dtype(p)))
}

fn vector(len: i64) -> Result<Dims> {
    Ok(Dims::from_elem(len, 1))
}

fn range_shape(p: &RangeParams) -> Result<Dims> {
    ensure!(p.step != 0.0 && p.repeat == 1, "step cannot be 0, and repeat must be 1");
    let (start, Some(stop)) = p.bounds() else { bail!("Required parameter stop is missing") };
    let count = ((stop - start) / p.step).ceil();
    ensure!(!count.is_nan(), "cannot count from {start} to {stop} in steps of {}", p.step);
    vector((count as i64).max(0))
}

fn ones_on_diagonal(out: &Tensor, k: i64) -> Result<()> {
    out.fill(0.0)?;
    out.with_layout(diagonal(out.layout(), [0, 1], k)).fill(1.0)
}

/// Sets each element to its position on `axis`.
fn fill_with_positions(out: &Tensor, axis: usize) -> Result<()> {
    let positions = out.scratch(&[out.shape()[axis]], DType::I64)?;
    positions.tabulate(|i| i as i64)?;
    out.move_axis(axis, out.rank() - 1).assign(&positions)
}

/// A sum of cosines with these weights, over one period.
fn window(name: &'static str, about: &'static str, weights: &'static [f64]) -> OpDef {
    let shape = |p: &WindowParams| {
        vector(p.M.ok_or_else(|| error!("Required parameter M is missing"))?.max(0))
    };
    making(Op::new(name, about).advertise("M", OPTIONAL_LONG), shape, |p| p.dtype.0).compute(
        move |_, call| {
            let out = &call.outputs[0];
            let gaps @ 1.. = out.len() - 1 else { return out.fill(1.0) };
            out.tabulate(|i| {
                let wave = |(k, weight): (usize, &f64)| {
                    weight * (TAU * (k * i) as f64 / gaps as f64).cos()
                };
                weights.iter().enumerate().map(wave).sum::<f64>()
            })
        },
    )
}

fn diagonal_indices_shape(_: &(), shapes: &[Shape]) -> Result<Shape> {
    let shape = &shapes[0];
    let is_cube = shape.len() > 1 && shape.iter().all(|extent| *extent == shape[0]);
    ensure!(is_cube, Value: "the array needs two or more axes of one size, but has shape {}", show(shape));
    Ok(Shape::from(&[shape.len(), shape[0]][..]))
}

pub fn ops() -> Vec<OpDef> {
    vec![
        respelled(creation::ops, "_zeros", "_npi_zeros"),
        respelled(creation::ops, "_ones", "_npi_ones"),
        Op::<FullLikeParams>::new("_npi_full_like", "One value, in the shape of the input.")
            .inputs(&["a"])
            .elementwise()
            .types(|p, inputs, outputs| super::chosen_type(p.dtype, inputs, outputs))
            .zero_gradient()
            .compute(|p, call| call.outputs[0].fill(p.fill_value)),
        making(
            Op::new(
                "_npi_arange",
                "Values a given step apart, within an interval. There may be none.",
            ),
            range_shape,
            |p| p.dtype.0,
        )
        .compute(|p, call| call.outputs[0].fill_range(p.bounds().0, p.step, 1)),
        making(
            Op::<LogspaceParams>::new("_npi_logspace", "Powers with evenly spaced exponents."),
            |p| vector(p.num.into()),
            |p| p.dtype.0,
        )
        .compute(|p, call| {
            let spacing = (p.stop - p.start) / f64::from((p.num - i32::from(p.endpoint)).max(1));
            call.outputs[0].tabulate(|i| p.base.powf(p.start + spacing * i as f64))
        }),
        making(
            Op::<EyeParams>::new("_npi_eye", "A matrix of zeros with ones on one diagonal.")
                .advertise("M", OPTIONAL_LONG),
            |p| Ok(Dims::from(&[p.N, p.M.unwrap_or(p.N)][..])),
            |p| p.dtype.0,
        )
        .compute(|p, call| ones_on_diagonal(&call.outputs[0], p.k)),
        making(
            Op::<ConstantParams>::new("_npi_identity", "The identity matrix."),
            |p| infer::with_rank(&PartialShape::new(&p.shape), 2, "the matrix"),
            |p| p.dtype.0,
        )
        .compute(|_, call| ones_on_diagonal(&call.outputs[0], 0)),
        making(
            Op::<GridParams>::new(
                "_npi_indices",
                "For each axis of a grid, every point's position on it.",
            ),
            |p| Ok([&[p.dimensions.len() as i64], &*p.dimensions].concat().into()),
            |p| p.dtype.0,
        )
        .compute(|p, call| {
            let mut axes = 0..p.dimensions.len();
            axes.try_for_each(|axis| fill_with_positions(&call.outputs[0].select(0, axis), axis))
        }),
        Op::new(
            "_npi_diag_indices_from",
            "The coordinates of the main diagonal, a row for each axis.",
        )
        .shapes(once_known(diagonal_indices_shape))
        .types(giving(DType::I64))
        .zero_gradient()
        .compute(|_, call| fill_with_positions(&call.outputs[0], 1)),
        window("_npi_hanning", "The Hann window.", &[0.5, -0.5]),
        window("_npi_hamming", "The Hamming window.", &[0.54, -0.46]),
        window("_npi_blackman", "The Blackman window.", &[0.42, -0.5, 0.08]),
    ]
}
