//! Small elementwise operators of the `contrib` namespace.

use super::losses::passes_data;
use crate::ops::prelude::*;

params! {
    struct MultiplierParams {
        /// The factor of the gradient.
        scalar: f64 = "1",
        /// Whether the factor was written as an integer.
        is_int: bool = "1",
    }
}

params! {
    struct QuadraticParams {
        /// The factor of the square.
        a: f32 = "0",
        /// The factor of the linear term.
        b: f32 = "0",
        /// The constant term.
        c: f32 = "0",
    }
}

params! {
    struct AllCloseParams {
        /// The tolerance, as a share of abs(b).
        rtol: f32 = "9.99999975e-06",
        /// The tolerance that is added to the relative one.
        atol: f32 = "9.99999994e-09",
        /// Whether NaN is close to NaN.
        equal_nan: bool = "1",
    }
}

fn quadratic(p: &QuadraticParams, call: &Call) -> Result<()> {
    let (x, coefficients) = (&call.inputs[0], [p.a, p.b, p.c]);
    let has_fraction = coefficients.iter().any(|coefficient| coefficient.fract() != 0.0);
    let dtype = match x.dtype().compute_type() {
        DType::I64 if has_fraction => DType::F64,
        dtype => dtype,
    };
    let [a, b, c] = coefficients.map(|coefficient| x.constant_as(coefficient.into(), dtype));
    let partial = x.scratch(x.shape(), dtype)?;
    partial.zip(Binary::Mul, x, &a?)?;
    partial.zip(Binary::Add, &partial, &b?)?;
    partial.zip(Binary::Mul, &partial, x)?;
    call.outputs[0].zip(Binary::Add, &partial, &c?)
}

fn is_close<T: Element>(p: &AllCloseParams, a: T, b: T) -> bool {
    let (x, y) = (a.to_f64(), b.to_f64());
    if !(x.is_finite() && y.is_finite()) {
        return a == b || p.equal_nan && x.is_nan() && y.is_nan();
    }
    let distance = match T::DTYPE.is_float() {
        true => (x - y).abs(),
        false => a.to_i64().abs_diff(b.to_i64()) as f64,
    };
    a == b || distance <= f64::from(p.atol) + f64::from(p.rtol) * y.abs()
}

fn all_close(p: &AllCloseParams, call: &Call) -> Result<()> {
    let (a, b) = (&call.inputs[0], &call.inputs[1]);
    let common = if a.dtype() == b.dtype() { a.dtype() } else { DType::F64 };
    let all = with_compute_type!(common, T => {
        a.read::<T>()?.iter().zip(b.read::<T>()?.iter()).all(|(&a, &b)| is_close(p, a, b))
    });
    call.outputs[0].fill(i64::from(all))
}

/// An elementwise function that the backward pass takes for the identity.
fn straight_through(op: Op, function: Unary) -> OpDef {
    op.elementwise()
        .gradient(|_, b| {
            b.set(0, b.head(0));
            Ok(())
        })
        .compute(move |_, call| call.outputs[0].map(function, &call.inputs[0]))
}

pub fn ops() -> Vec<OpDef> {
    let round = Op::<()>::new("_contrib_round_ste", "Rounds, but lets the gradient pass as it is.")
        .aliases(&["_sparse__contrib_round_ste"]);
    let sign = Op::<()>::new("_contrib_sign_ste", "The sign, but the gradient passes as it is.")
        .aliases(&["_sparse__contrib_sign_ste"]);
    vec![
        straight_through(round, Unary::Round),
        straight_through(sign, Unary::Sign),
        passes_data(
            Op::<MultiplierParams>::new(
                "_contrib_gradientmultiplier",
                "A copy that scales the gradient which flows through it.",
            )
            .gradient(|p, b| {
                let head = b.head(0);
                b.set(
                    0,
                    if head.dtype().is_float() { head } else { head.cast(DType::F64) } * p.scalar,
                );
                Ok(())
            }),
        ),
        Op::<QuadraticParams>::new("_contrib_quadratic", "a * x^2 + b * x + c.")
            .elementwise()
            .gradient(|p, b| {
                b.set(0, b.head(0) * (b.input(0) * (2.0 * f64::from(p.a)) + f64::from(p.b)));
                Ok(())
            })
            .compute(quadratic),
        Op::<AllCloseParams>::new(
            "_contrib_allclose",
            "1 if abs(a - b) <= atol + rtol * abs(b) everywhere, else 0.",
        )
        .inputs(&["a", "b"])
        .shapes(|_, inputs, outputs| {
            infer::unify(inputs, &mut [])?;
            outputs[0].merge(&[])
        })
        .types(|_, inputs, outputs| {
            (inputs[0], inputs[1]) = (inputs[0].or(inputs[1]), inputs[1].or(inputs[0]));
            infer::set_type(&mut outputs[0], DType::U8)
        })
        .compute(all_close),
    ]
}
