//! What each function means, in float64.

use crate::base::math::{SELU_ALPHA, SELU_SCALE, Unary};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, PI};

/// The definition of each function. The second form is for those with parameters.
pub fn on_f64(function: Unary) -> fn(Unary, f64) -> f64 {
    use Unary::*;
    match function {
        Abs => |_, x| x.abs(),
        Arccos => |_, x| x.acos(),
        // `libm` gives a number for large negative values.
        Arccosh => |_, x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        Arcsin => |_, x| x.asin(),
        Arcsinh => |_, x| libm::asinh(x),
        Arctan => |_, x| x.atan(),
        Arctanh => |_, x| libm::atanh(x),
        AsBrainFloat => |_, x| half::bf16::from_f32(x as f32).into(),
        AsHalf => |_, x| half::f16::from_f32(x as f32).into(),
        BitwiseNot => |_, x| -1.0 - x,
        Cbrt => |_, x| x.cbrt(),
        Ceil => |_, x| x.ceil(),
        Cos => |_, x| x.cos(),
        Cosh => |_, x| x.cosh(),
        Degrees => |_, x| x.to_degrees(),
        Digamma => |_, x| digamma(x),
        Erf => |_, x| libm::erf(x),
        Erfinv => |_, x| erfinv(x),
        Exp => |_, x| x.exp(),
        Expm1 => |_, x| x.exp_m1(),
        Floor => |_, x| x.floor(),
        Gamma => |_, x| libm::tgamma(x),
        Gammaln => |_, x| libm::lgamma(x),
        Gelu => |_, x| 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        GeluSlope => |_, x| {
            0.5 * libm::erfc(-x * FRAC_1_SQRT_2) + x * (-0.5 * x * x).exp() / (2.0 * PI).sqrt()
        },
        IsFinite => |_, x| x.is_finite().into(),
        IsInfinite => |_, x| x.is_infinite().into(),
        Log => |_, x| x.ln(),
        Log10 => |_, x| x.log10(),
        Log1p => |_, x| x.ln_1p(),
        Log2 => |_, x| x.log2(),
        LogicalNot => |_, x| f64::from(x == 0.0),
        Negative => |_, x| -x,
        Radians => |_, x| x.to_radians(),
        Rcbrt => |_, x| 1.0 / x.cbrt(),
        Reciprocal => |_, x| 1.0 / x,
        Relu => |_, x| if x < 0.0 { 0.0 } else { x },
        Rint => |_, x| if x - x.floor() <= 0.5 { x.floor() } else { x.ceil() },
        Round => |_, x| x.round(),
        RoundEven => |_, x| x.round_ties_even(),
        Rsqrt => |_, x| 1.0 / x.sqrt(),
        Selu => |_, x| SELU_SCALE * if x > 0.0 { x } else { SELU_ALPHA * x.exp_m1() },
        Sigmoid => |_, x| 1.0 / (1.0 + (-x).exp()),
        Sign => |_, x| f64::from(x > 0.0) - f64::from(x < 0.0),
        Sin => |_, x| x.sin(),
        Sinh => |_, x| x.sinh(),
        Softrelu => |_, x| x.max(0.0) + (-x.abs()).exp().ln_1p(),
        Softsign => |_, x| x / (1.0 + x.abs()),
        Sqrt => |_, x| x.sqrt(),
        Square => |_, x| x * x,
        Tan => |_, x| x.tan(),
        Tanh => |_, x| x.tanh(),
        Trunc => |_, x| x.trunc(),
        Clip(..) | Elu(_) | HardSigmoid(..) | LeakyRelu(_) | SmoothL1(_) => with_parameters,
    }
}

fn with_parameters(function: Unary, x: f64) -> f64 {
    use Unary::*;
    match function {
        Clip(_, max) if x > max.into() => max.into(),
        Clip(min, _) if x < min.into() => min.into(),
        Elu(alpha) if x < 0.0 => f64::from(alpha) * x.exp_m1(),
        HardSigmoid(alpha, beta) => (f64::from(alpha) * x + f64::from(beta)).clamp(0.0, 1.0),
        LeakyRelu(slope) if x <= 0.0 => f64::from(slope) * x,
        SmoothL1(sigma) => match f64::from(sigma).powi(2) {
            squared if x.abs() > 1.0 / squared => x.abs() - 0.5 / squared,
            squared => 0.5 * squared * x * x,
        },
        _ => x,
    }
}

/// Reflected to the positive side, raised by the recurrence, then the asymptotic series.
fn digamma(x: f64) -> f64 {
    if x <= 0.0 {
        return if x == x.floor() { f64::INFINITY } else { digamma(1.0 - x) - PI / (PI * x).tan() };
    }
    if x < 12.0 {
        return digamma(x + 1.0) - 1.0 / x;
    }
    let coefficients = [1.0 / 132.0, -1.0 / 240.0, 1.0 / 252.0, -1.0 / 120.0, 1.0 / 12.0];
    x.ln() - 0.5 / x - coefficients.iter().fold(0.0, |sum, c| (sum + c) / (x * x))
}

/// Winitzki's estimate, refined by Halley's method.
pub fn erfinv(y: f64) -> f64 {
    if y.abs() == 1.0 {
        return y * f64::INFINITY;
    }
    let (target, log) = (y.abs(), (-y * y).ln_1p());
    let middle = 2.0 / (PI * 0.147) + log / 2.0;
    let mut x = ((middle * middle - log / 0.147).sqrt() - middle).abs().sqrt();
    for _ in 0..3 {
        // Near 1 only the complement has the digits.
        let miss =
            if target < 0.5 { libm::erf(x) - target } else { (1.0 - target) - libm::erfc(x) };
        let step = miss / (FRAC_2_SQRT_PI * (-x * x).exp());
        x -= step / (1.0 + x * step);
    }
    x.copysign(y)
}
