//! Functions of one element.

use super::simd::{Vector, vectorized};
use super::{View, elementwise, vector_math};
use crate::base::math::{SELU_ALPHA, SELU_SCALE, Unary};
use crate::base::{DType, Element};

/// An integer input stays exact where the function allows it.
pub fn compute_type(function: Unary, input: DType) -> DType {
    match input.compute_type() {
        DType::I64 if exact_on_integers(function).is_none() => DType::F64,
        other => other,
    }
}

/// `out` may be `x` itself.
pub fn map(function: Unary, out: View, x: View) {
    match (compute_type(function, x.dtype()), exact_on_integers(function)) {
        (DType::F32, _) => {
            elementwise::run(out, &[x], cost(function), &|x, out| map_run(function, x[0], out))
        }
        (DType::I64, Some(exact)) => elementwise::run::<i64>(out, &[x], 4, &|x, out| {
            out.iter_mut().zip(x[0]).for_each(|(out, &x)| *out = exact(function, x));
        }),
        _ => elementwise::run::<f64>(out, &[x], 16, &|x, out| map_by_f64(function, x[0], out)),
    }
}

pub fn cost(function: Unary) -> usize {
    use Unary::*;
    match function {
        Abs | Clip(..) | LeakyRelu(_) | Negative | Relu | Square => 1,
        Elu(_) | Erf | Exp | Gelu | Reciprocal | Rsqrt | Selu | Sigmoid | Sqrt | Tanh => 4,
        _ => 16,
    }
}

fn exact_on_integers(function: Unary) -> Option<fn(Unary, i64) -> i64> {
    use Unary::*;
    Some(match function {
        Abs => |_, x| x.wrapping_abs(),
        BitwiseNot => |_, x| !x,
        Ceil | Floor | Rint | Round | RoundEven | Trunc => |_, x| x,
        Clip(..) => |function, x| match function {
            Clip(_, max) if x as f64 > max.into() => max as i64,
            Clip(min, _) if (x as f64) < min.into() => min as i64,
            _ => x,
        },
        Negative => |_, x| x.wrapping_neg(),
        Relu => |_, x| x.max(0),
        Square => |_, x| x.wrapping_mul(x),
        _ => return None,
    })
}

pub fn map_run(function: Unary, x: &[f32], out: &mut [f32]) {
    assert_eq!(x.len(), out.len());
    // SAFETY: the runs are the two slices.
    unsafe { map_f32(function, x.as_ptr(), out.as_mut_ptr(), out.len()) }
}

/// Applies `function` to a run of floats where it lies.
pub fn map_in_place(function: Unary, values: &mut [f32]) {
    let start = values.as_mut_ptr();
    // SAFETY: both runs are the slice.
    unsafe { map_f32(function, start, start, values.len()) }
}

/// # Safety
/// `len` floats must be valid at both pointers, which are equal or do not overlap.
unsafe fn map_f32(function: Unary, from: *const f32, to: *mut f32, len: usize) {
    // SAFETY: by the contract above.
    if !unsafe { map_vectors(function, Run { from, to, len }) } {
        let scalar = on_f64(function);
        // SAFETY: by the contract above.
        (0..len)
            .for_each(|i| unsafe { *to.add(i) = scalar(function, (*from.add(i)).into()) as f32 });
    }
}

fn map_by_f64<T: Element>(function: Unary, x: &[T], out: &mut [T]) {
    let scalar = on_f64(function);
    out.iter_mut().zip(x).for_each(|(out, x)| *out = T::from_f64(scalar(function, x.to_f64())));
}

/// Made only by `map_f32`, under its contract.
#[derive(Clone, Copy)]
struct Run {
    from: *const f32,
    to: *mut f32,
    len: usize,
}

impl Run {
    #[inline(always)]
    fn by_vector<V: Vector>(self, function: impl Fn(V) -> V) {
        for i in (0..self.len).step_by(V::LANES) {
            // SAFETY: no more than the rest of the run is touched.
            unsafe {
                function(V::load_up_to(self.from.add(i), self.len - i))
                    .store_up_to(self.to.add(i), self.len - i)
            }
        }
    }

    #[inline(always)]
    fn by_element(self, function: impl Fn(f32) -> f32) {
        for i in 0..self.len {
            // SAFETY: the index is inside the run.
            unsafe { *self.to.add(i) = function(*self.from.add(i)) }
        }
    }
}

vectorized! {
    /// Returns false for a function that has no vector form.
    ///
    /// # Safety
    /// As for `map_f32`.
    unsafe fn map_vectors<V>(function: Unary, run: Run) -> bool {
        use Unary::*;
        macro_rules! vectors {
            (|$x:ident| $value:expr) => { run.by_vector(#[inline(always)] |$x: V| $value) };
        }
        let (zero, one) = (V::zero(), V::splat(1.0));
        match function {
            Abs => vectors!(|x| x.abs()),
            Ceil => run.by_element(f32::ceil),
            Clip(min, max) => vectors!(|x| V::splat(max).if_less(x, V::splat(max), V::splat(min).max(x))),
            Elu(alpha) => vectors!(|x| x.if_less(zero, V::splat(alpha) * vector_math::expm1_of_negative(x), x)),
            Erf => vectors!(|x| vector_math::erf(x)),
            Exp => vectors!(|x| vector_math::exp(x)),
            Floor => run.by_element(f32::floor),
            Gelu => vectors!(|x| vector_math::gelu(x)),
            HardSigmoid(alpha, beta) => vectors!(|x| zero.max(one.min(x.mul_add(V::splat(alpha), V::splat(beta))))),
            IsFinite => run.by_element(|x| x.is_finite().into()),
            LeakyRelu(slope) => vectors!(|x| zero.if_less(x, x, x * V::splat(slope))),
            Log => run.by_element(f32::ln),
            LogicalNot => run.by_element(|x| (x == 0.0).into()),
            Negative => run.by_element(|x| -x),
            Reciprocal => vectors!(|x| one / x),
            Relu => vectors!(|x| zero.max(x)),
            Rsqrt => run.by_element(|x| 1.0 / x.sqrt()),
            Selu => vectors!(|x| {
                let negative = V::splat(SELU_ALPHA as f32) * vector_math::expm1_of_negative(x);
                V::splat(SELU_SCALE as f32) * x.if_less(zero, negative, x)
            }),
            Sigmoid => vectors!(|x| vector_math::sigmoid(x)),
            Sign => run.by_element(|x| f32::from(x > 0.0) - f32::from(x < 0.0)),
            Softsign => vectors!(|x| x / (one + x.abs())),
            Sqrt => run.by_element(f32::sqrt),
            Square => vectors!(|x| x * x),
            Tanh => vectors!(|x| vector_math::tanh(x)),
            _ => return false,
        }
        true
    }
}

/// The definition of each function. The second form is for those with parameters.
fn on_f64(function: Unary) -> fn(Unary, f64) -> f64 {
    use Unary::*;
    match function {
        Abs => |_, x| x.abs(),
        Arccos => |_, x| x.acos(),
        Arccosh => |_, x| libm::acosh(x),
        Arcsin => |_, x| x.asin(),
        Arcsinh => |_, x| libm::asinh(x),
        Arctan => |_, x| x.atan(),
        Arctanh => |_, x| libm::atanh(x),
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
        Gelu => |_, x| 0.5 * x * libm::erfc(-x * std::f64::consts::FRAC_1_SQRT_2),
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
    use std::f64::consts::PI;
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
fn erfinv(y: f64) -> f64 {
    if y.abs() == 1.0 {
        return y * f64::INFINITY;
    }
    let (target, log) = (y.abs(), (-y * y).ln_1p());
    let middle = 2.0 / (std::f64::consts::PI * 0.147) + log / 2.0;
    let mut x = ((middle * middle - log / 0.147).sqrt() - middle).abs().sqrt();
    for _ in 0..3 {
        // Near 1 only the complement has the digits.
        let miss =
            if target < 0.5 { libm::erf(x) - target } else { (1.0 - target) - libm::erfc(x) };
        let step = miss / (std::f64::consts::FRAC_2_SQRT_PI * (-x * x).exp());
        x -= step / (1.0 + x * step);
    }
    x.copysign(y)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_forms_agree_with_the_definitions() {
        use Unary::*;
        let magnitudes = (-3000..=700).map(|i| (i as f32 / 100.0).exp2());
        let mut x: Vec<f32> = magnitudes.flat_map(|x| [x, -x]).collect();
        x.extend([0.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN, f32::MAX, 88.7, -103.0]);
        let simple =
            [Abs, Ceil, Floor, Log, Negative, Reciprocal, Relu, Rsqrt, Softsign, Sqrt, Square];
        let curved = [Elu(0.5), Erf, Exp, Gelu, Selu, Sigmoid, Tanh];
        let tuned = [Clip(-1.0, 6.0), HardSigmoid(0.2, 0.5), LeakyRelu(0.1)];
        let testing = [IsFinite, LogicalNot, Sign];
        for function in simple.into_iter().chain(testing).chain(curved).chain(tuned) {
            let mut results = x.clone();
            map_in_place(function, &mut results);
            for (&x, got) in x.iter().zip(results) {
                let want = on_f64(function)(function, x.into()) as f32;
                let scale = if matches!(function, Gelu | HardSigmoid(..)) {
                    x.abs().max(want.abs())
                } else {
                    want.abs()
                };
                let close =
                    (got - want).abs() <= 4.0 * f32::EPSILON * scale + 2.0 * f32::MIN_POSITIVE;
                let same = got == want || got.is_nan() && want.is_nan();
                assert!(same || close && want.is_finite(), "{function:?}({x}) = {got}, not {want}");
            }
        }
    }

    #[test]
    fn erfinv_inverts_erf() {
        for x in [0.0, 1e-12, -1e-4, 0.3, -1.0, 2.5, 3.5] {
            assert!((erfinv(libm::erf(x)) - x).abs() <= 1e-10 * x.abs(), "{x}");
        }
        assert!(erfinv(1.5).is_nan() && erfinv(-1.0) == f64::NEG_INFINITY);
    }
}
