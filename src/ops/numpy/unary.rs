//! Functions of one array.

use super::{Types, giving, respelled, workspace};
use crate::ops::activation::of_one_array;
use crate::ops::elementwise::{self, Names, named};
use crate::ops::prelude::*;

/// The names here, and the classic operator that does the same.
#[rustfmt::skip]
const AS_CLASSIC: &[(Names, &str)] = &[
    (&["_npi_absolute", "_npi_abs"], "abs"), (&["_npi_negative"], "negative"),
    (&["_npi_sign"], "sign"), (&["_npi_reciprocal"], "reciprocal"),
    (&["_npi_square"], "square"), (&["_npi_sqrt"], "sqrt"), (&["_npi_cbrt"], "cbrt"),
    (&["_npi_ceil"], "ceil"), (&["_npi_floor"], "floor"), (&["_npi_rint"], "rint"),
    (&["_npi_fix"], "fix"), (&["_npi_trunc"], "trunc"),
    (&["_npi_exp"], "exp"), (&["_npi_expm1"], "expm1"),
    (&["_npi_log"], "log"), (&["_npi_log10"], "log10"),
    (&["_npi_log1p"], "log1p"), (&["_npi_log2"], "log2"),
    (&["_npi_sin"], "sin"), (&["_npi_cos"], "cos"), (&["_npi_tan"], "tan"),
    (&["_npi_arcsin"], "arcsin"), (&["_npi_arccos"], "arccos"), (&["_npi_arctan"], "arctan"),
    (&["_npi_sinh"], "sinh"), (&["_npi_cosh"], "cosh"), (&["_npi_tanh"], "tanh"),
    (&["_npi_arcsinh"], "arcsinh"), (&["_npi_arccosh"], "arccosh"), (&["_npi_arctanh"], "arctanh"),
    (&["_npi_degrees"], "degrees"), (&["_npi_rad2deg"], "degrees"),
    (&["_npi_radians"], "radians"), (&["_npi_deg2rad"], "radians"),
];

params! {
    struct RoundParams {
        /// The number of decimal places to keep. A negative one rounds to tens, hundreds and so on.
        decimals: i32 = "0",
    }
}

params! {
    struct ReplaceParams {
        /// Ignored: the frontend passes the input as the output to avoid a copy.
        copy: bool = "1",
        /// What replaces NaN.
        nan: f64 = "0",
        /// What replaces positive infinity. By default, the largest number.
        posinf: Option<f64> = "None",
        /// What replaces negative infinity. By default, the lowest number.
        neginf: Option<f64> = "None",
    }
}

fn boolean_result(_: &(), inputs: &mut Types, outputs: &mut Types) -> Result<()> {
    let fits = outputs[0].is_none_or(|dtype| dtype == DType::Bool);
    ensure!(fits, Type: "the array given as out must be boolean");
    giving(DType::Bool)(&(), inputs, outputs)
}

fn predicate(names: Names, about: &'static str, test: fn(&Tensor, &Tensor) -> Result<()>) -> OpDef {
    named(names, about)
        .inputs(&["x"])
        .types(boolean_result)
        .zero_gradient()
        .compute(move |_, call| test(&call.outputs[0], &call.inputs[0]))
}

/// Marks the elements that are this infinity, which no integer is.
fn mark_infinity(out: &Tensor, x: &Tensor, infinity: f64) -> Result<()> {
    if x.dtype().is_float() {
        out.zip(Binary::Equal, x, &x.constant(infinity)?)
    } else {
        out.fill(0.0)
    }
}

fn round_integer(value: i64, unit: i128) -> i64 {
    let (below, rest) = (i128::from(value).div_euclid(unit), i128::from(value).rem_euclid(unit));
    let goes_up = 2 * rest > unit || 2 * rest == unit && below % 2 != 0;
    ((below + i128::from(goes_up)) * unit) as i64
}

fn round(p: &RoundParams, call: &Call) -> Result<()> {
    let (x, out, places) = (&call.inputs[0], &call.outputs[0], p.decimals.unsigned_abs());
    if p.decimals == 0 || p.decimals > 0 && !x.dtype().is_float() {
        return out.map(Unary::RoundEven, x);
    }
    if !x.dtype().is_float() {
        out.assign(x)?;
        // Every integer is nearer to zero than to 10^20.
        let unit = 10i128.pow(places.min(20));
        return out.update::<i64>(|values| {
            values.iter_mut().for_each(|value| *value = round_integer(*value, unit));
            Ok(())
        });
    }
    let (scaled, fits) = (workspace(x)?, x.scratch(x.shape(), DType::Bool)?);
    let scale = scaled.constant(10f64.powf(places.into()))?;
    let (there, back) =
        if p.decimals > 0 { (Binary::Mul, Binary::Div) } else { (Binary::Div, Binary::Mul) };
    scaled.zip(there, x, &scale)?;
    // A number that overflows here has no digits in the places that are dropped.
    fits.map(Unary::IsFinite, &scaled)?;
    scaled.map(Unary::RoundEven, &scaled)?;
    if p.decimals > 0 || scale.read::<f64>()?[0].is_finite() {
        scaled.zip(back, &scaled, &scale)?;
    }
    out.choose(&fits, &scaled, x)
}

fn largest_number(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => half::f16::MAX.into(),
        DType::BF16 => half::bf16::MAX.into(),
        DType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    }
}

fn replace_special_values(p: &ReplaceParams, call: &Call) -> Result<()> {
    let (x, out) = (&call.inputs[0], &call.outputs[0]);
    if !x.dtype().is_float() {
        return out.assign(x);
    }
    let marks = || x.scratch(x.shape(), DType::Bool);
    let (nan, high, low, largest) = (marks()?, marks()?, marks()?, largest_number(x.dtype()));
    nan.zip(Binary::NotEqual, x, x)?;
    mark_infinity(&high, x, f64::INFINITY)?;
    mark_infinity(&low, x, f64::NEG_INFINITY)?;
    out.choose(&nan, &x.constant(p.nan)?, x)?;
    out.choose(&high, &x.constant(p.posinf.unwrap_or(largest))?, out)?;
    out.choose(&low, &x.constant(p.neginf.unwrap_or(-largest))?, out)
}

pub fn ops() -> Vec<OpDef> {
    let mut ops = vec![
        respelled(elementwise::ops, "relu", "_npx_relu"),
        respelled(elementwise::ops, "sigmoid", "_npx_sigmoid"),
        predicate(&["_npi_logical_not"], "Whether each element is zero.", |out, x| {
            out.map(Unary::LogicalNot, x)
        }),
        predicate(&["_npi_isnan"], "Whether each element is NaN.", |out, x| {
            out.zip(Binary::NotEqual, x, x)
        }),
        predicate(&["_npi_isfinite"], "Whether each element is finite.", |out, x| {
            out.map(Unary::IsFinite, x)
        }),
        predicate(&["_npi_isinf"], "Whether each element is infinite.", |out, x| {
            out.map(Unary::IsInfinite, x)
        }),
        predicate(&["_npi_isposinf"], "Whether each element is positive infinity.", |out, x| {
            mark_infinity(out, x, f64::INFINITY)
        }),
        predicate(&["_npi_isneginf"], "Whether each element is negative infinity.", |out, x| {
            mark_infinity(out, x, f64::NEG_INFINITY)
        }),
        named(&["_npi_bitwise_not"], "Inverts the bits of each integer or boolean.")
            .inputs(&["x"])
            .types(super::arithmetic::same_integer_type::<()>)
            .zero_gradient()
            .compute(|_, call| {
                let x = &call.inputs[0];
                let is_boolean = x.dtype() == DType::Bool;
                call.outputs[0]
                    .map(if is_boolean { Unary::LogicalNot } else { Unary::BitwiseNot }, x)
            }),
        named(&["_npi_around"], "Rounds to so many decimal places, halves to the even digit.")
            .inputs(&["x"])
            .zero_gradient()
            .compute(round),
        named(&["_npi_nan_to_num"], "Replaces NaN and the infinities with numbers.")
            .gradient(|_, b| {
                b.set(0, b.head(0).where_positive(b.input(0).map(Unary::IsFinite)));
                Ok(())
            })
            .compute(replace_special_values),
    ];
    for &(names, classic) in AS_CLASSIC {
        let row = elementwise::UNARY.iter().find(|(names, ..)| names[0] == classic);
        let &(_, function, about) = row.expect("the classic table has the function");
        ops.push(of_one_array(named(names, about).inputs(&["x"]), move |()| function));
    }
    ops
}
