//! The derivative of each scalar function, times the head `g`. `y` is the result, which is used in
//! place of the input where it can be: the next layer keeps it anyway. `None` is zero.

use super::Term;
use crate::base::math::{SELU_ALPHA, SELU_SCALE};
use crate::base::{Result, bail};
use crate::tensor::{Binary, Unary};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LN_2, LN_10};

pub fn of_unary<'a>(
    function: Unary,
    g: Term<'a>,
    x: Term<'a>,
    y: Term<'a>,
) -> Result<Option<Term<'a>>> {
    use Unary::*;
    let compare = |term: Term<'a>, how, value: f32| term.zip(how, term.constant(value.into()));
    // `g` where `x` is positive, and `g * slope` elsewhere.
    let leaking = |slope: Term<'a>| {
        g.where_positive(x) + (g * slope).where_positive(compare(x, Binary::LesserEqual, 0.0))
    };
    Ok(Some(match function {
        Ceil | Floor | Rint | Round | RoundEven | Sign | Trunc => return Ok(None),
        BitwiseNot | IsFinite | IsInfinite | LogicalNot => return Ok(None),
        Abs => g * x.map(Sign),
        Arccos => -g * (1.0 - x * x).map(Rsqrt),
        Arccosh => g * (x * x - 1.0).map(Rsqrt),
        Arcsin => g * (1.0 - x * x).map(Rsqrt),
        Arcsinh => g * (x * x + 1.0).map(Rsqrt),
        Arctan => g / (x * x + 1.0),
        Arctanh => g / (1.0 - x * x),
        AsBrainFloat | AsHalf => g,
        Cbrt => g / (3.0 * y * y),
        Clip(..) => g.where_positive(x.zip(Binary::Equal, y)),
        Cos => -g * x.map(Sin),
        Cosh => g * x.map(Sinh),
        // As in the original, these still mention `x`, so that their second derivative exists.
        Degrees | Radians => g * x.backward().op("ones_like", &[x], &[])?.map(function),
        Digamma => bail!("the gamma functions have no higher-order gradient"),
        Elu(alpha) => leaking(y + f64::from(alpha)),
        Erf => g * FRAC_2_SQRT_PI * (-(x * x)).map(Exp),
        Erfinv => g / FRAC_2_SQRT_PI * (y * y).map(Exp),
        Exp => g * y,
        Expm1 => g * x.map(Exp),
        Gamma => g * y * x.map(Digamma),
        Gammaln => g * x.map(Digamma),
        Gelu => g * x.map(GeluSlope),
        GeluSlope => {
            g * (2.0 - x * x) * (x * x * -0.5).map(Exp) * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0)
        }
        HardSigmoid(alpha, _) => (g * f64::from(alpha)).where_positive(y * (1.0 - y)),
        LeakyRelu(slope) => leaking(g.constant(slope.into())),
        Log => g / x,
        Log10 => g / (x * LN_10),
        Log1p => g / (x + 1.0),
        Log2 => g / (x * LN_2),
        Negative => -g,
        Rcbrt => g * y / (x * -3.0),
        Reciprocal => -g * y * y,
        Relu => g.where_positive(y),
        Rsqrt => g * y / (x * -2.0),
        Selu => leaking(y / SELU_SCALE + SELU_ALPHA) * SELU_SCALE,
        Sigmoid => g * y * (1.0 - y),
        Sin => g * x.map(Cos),
        Sinh => g * x.map(Cosh),
        SmoothL1(sigma) => g * (x * f64::from(sigma).powi(2)).map(Clip(-1.0, 1.0)),
        Softrelu => g * x.map(Sigmoid),
        Softsign => g / (x.map(Abs) + 1.0).map(Square),
        Sqrt => g / (y * 2.0),
        Square => g * x * 2.0,
        Tan => g * (y * y + 1.0),
        Tanh => g * (1.0 - y * y),
    }))
}

/// With respect to `a` if `of_first`, else `b`. At a tie, maximum and minimum favour `a`.
pub fn of_binary<'a>(
    function: Binary,
    of_first: bool,
    g: Term<'a>,
    [a, b]: [Term<'a>; 2],
    y: Term<'a>,
) -> Option<Term<'a>> {
    use Binary::*;
    Some(match (function, of_first) {
        (Mod, _) if !g.dtype().is_float() => return None,
        (Add, _) | (Sub | Mod, true) => g,
        (Sub, false) => -g,
        (Mul, _) => g * if of_first { b } else { a },
        (Div, true) => g / b,
        (Div, false) => -g * y / b,
        (Mod, false) => -g * (a / b).map(Unary::Floor),
        // A zero exponent gives a constant, and a zero result does not move with the exponent.
        (Power, true) => (g * b * a.zip(Power, b - 1.0)).where_positive(b.zip(LogicalOr, a)),
        (Power, false) => (g * y * a.map(Unary::Log)).where_positive(y.zip(LogicalOr, a)),
        (Maximum, _) => g.where_positive(a.zip(if of_first { GreaterEqual } else { Lesser }, b)),
        (Minimum, _) => g.where_positive(a.zip(if of_first { LesserEqual } else { Greater }, b)),
        (Hypot, _) => g * if of_first { a } else { b } / y,
        (Arctan2, _) => g * if of_first { b } else { -a } / (a * a + b * b),
        (Copysign, true) => g * g.constant(1.0).zip(Copysign, a) * g.constant(1.0).zip(Copysign, b),
        (Ldexp, true) => g.zip(Ldexp, b),
        (Ldexp, false) => g * y * LN_2,
        (Copysign, false) | (Lcm | BitwiseAnd | BitwiseOr | BitwiseXor, _) => return None,
        (Prelu, true) => {
            g.where_positive(a) + (g * b).where_positive(a.zip(LesserEqual, a.constant(0.0)))
        }
        (Prelu, false) => (g * a).where_positive(-a),
        (WherePositive, true) => g.where_positive(b),
        (WherePositive, false)
        | (Equal | NotEqual | Greater | GreaterEqual | Lesser | LesserEqual, _) => return None,
        (LogicalAnd | LogicalOr | LogicalXor, _) => return None,
    })
}
