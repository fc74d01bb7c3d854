//! Vectorised float32 functions. Each is within a few units in the last place, and keeps NaN.

use super::simd::Math;
use std::f32::consts::{
    FRAC_1_PI, FRAC_1_SQRT_2, FRAC_2_SQRT_PI, FRAC_PI_2, FRAC_PI_4, LN_2, LOG2_E,
};

/// The largest magnitude that `sin`, `cos` and `tan` take.
pub const MAX_ANGLE: f32 = 1024.0;
/// The same for `expm1`, `sinh` and `cosh`.
pub const MAX_EXPONENT: f32 = 80.0;
/// The same for the functions that square their input.
pub const MAX_ROOT: f32 = 1e18;
/// Beyond this, the normal distribution has less than 1e-9.
const NORMAL_REACH: f32 = 6.0;

/// The polynomial with these coefficients, highest power first.
#[inline(always)]
fn polynomial<V: Math, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[0]);
    for coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, V::splat(*coefficient));
    }
    sum
}

/// To the nearest whole number, for magnitudes below 2^22.
#[inline(always)]
fn round<V: Math>(x: V) -> V {
    let shift = V::splat(12_582_912.0);
    (x + shift) - shift
}

/// Splits `x` into `n ln 2 + r`, and returns `n` and `exp(r) - 1`.
#[inline(always)]
fn exp_parts<V: Math>(x: V) -> (V, V) {
    let shift = V::splat(12_582_912.0);
    let n = x.mul_add(V::splat(LOG2_E), shift) - shift;
    // ln 2 in two parts, the first with few enough bits that its product is exact.
    let r = n.mul_add(V::splat(-355.0 / 512.0), x);
    let r = n.mul_add(V::splat(2.121_944_4e-4), r);
    let taylor = [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5];
    (n, (polynomial(r, taylor) * r).mul_add(r, r))
}

#[inline(always)]
pub fn exp<V: Math>(x: V) -> V {
    // Far below the range the result is zero. Computing it would take the slow path of subnormals.
    let floor = V::splat(-104.0);
    let (n, excess) = exp_parts(V::splat(89.0).min(x.if_less(floor, V::zero(), x)));
    // Scaling in two steps reaches both the subnormals and infinity.
    let half = round(n * V::splat(0.5));
    let result = (excess + V::splat(1.0)) * half.exp2_of_whole() * (n - half).exp2_of_whole();
    x.if_less(floor, V::zero(), result)
}

/// `exp(x)` for `x <= 0`.
#[inline(always)]
pub fn exp_of_negative<V: Math>(x: V) -> V {
    let floor = V::splat(-104.0);
    let (n, excess) = exp_parts(floor.max(x));
    // Scaling up and then down reaches the subnormals.
    let scale = x.if_less(floor, V::zero(), (n + V::splat(32.0)).exp2_of_whole());
    excess.mul_add(scale, scale) * V::splat(1.0 / 4_294_967_296.0)
}

#[inline(always)]
pub fn expm1<V: Math>(x: V) -> V {
    let (n, excess) = exp_parts(V::splat(-30.0).max(x));
    let scale = n.exp2_of_whole();
    excess.mul_add(scale, scale - V::splat(1.0))
}

#[inline(always)]
pub fn sigmoid<V: Math>(x: V) -> V {
    // Beyond these bounds the power is lost beside 1, or is infinite.
    let (n, excess) = exp_parts(V::splat(89.0).min(V::splat(-30.0).max(V::zero() - x)));
    let one = V::splat(1.0);
    one / (excess + one).mul_add(n.exp2_of_whole(), one)
}

/// `2^x` for `x` from -126 to 128, within 2e-7.
#[inline(always)]
fn exp2_in_range<V: Math>(x: V) -> V {
    let whole = round(x);
    let fit = [1.326_474_1e-3, 9.671_522e-3, 5.550_734e-2, 0.240_222_42, LN_2 - 1.8e-7, 1.0];
    polynomial(x - whole, fit) * whole.exp2_of_whole()
}

/// `numerator * sigmoid(x * slope + offset)`, in fewer steps than its parts take. The error is a few
/// units in the last place of the numerator.
#[inline(always)]
pub fn times_sigmoid<V: Math>(numerator: V, x: V, [slope, offset]: [f32; 2]) -> V {
    let exponent = x.mul_add(V::splat(-LOG2_E * slope), V::splat(-LOG2_E * offset));
    // At 128 the power is infinite.
    numerator / (exp2_in_range(V::splat(128.0).min(V::splat(-40.0).max(exponent))) + V::splat(1.0))
}

/// `tanh(softrelu(x))`, the share that Mish passes.
#[inline(always)]
pub fn tanh_of_softrelu<V: Math>(x: V) -> V {
    let (floor, exponent) = (V::splat(-120.0), x * V::splat(LOG2_E));
    let power = exp2_in_range(V::splat(30.0).min(floor.max(exponent)));
    let excess = exponent.if_less(floor, V::zero(), power * (power + V::splat(2.0)));
    excess / (excess + V::splat(2.0))
}

#[inline(always)]
pub fn tanh<V: Math>(x: V) -> V {
    let t = expm1(x.abs() * V::splat(-2.0));
    ((V::zero() - t) / (t + V::splat(2.0))).times_sign_of(x)
}

#[inline(always)]
pub fn sinh<V: Math>(x: V) -> V {
    let t = expm1(x.abs());
    ((t + t / (t + V::splat(1.0))) * V::splat(0.5)).times_sign_of(x)
}

#[inline(always)]
pub fn cosh<V: Math>(x: V) -> V {
    let power = expm1(x.abs()) + V::splat(1.0);
    power.mul_add(V::splat(0.5), V::splat(0.5) / power)
}

/// `erfc(x) * exp(x * x)` for `x >= 0`: formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn scaled_erfc<V: Math>(x: V) -> V {
    let t = V::splat(1.0) / x.mul_add(V::splat(0.327_591_1), V::splat(1.0));
    polynomial(t, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6]) * t
}

/// `erfc(x)` for `x >= 0`, within 1.5e-7.
#[inline(always)]
fn erfc_of_positive<V: Math>(x: V) -> V {
    let exponent = V::splat(-60.0).max(V::zero() - x * x);
    let (n, excess) = exp_parts(exponent);
    let scale = V::splat(-60.0).if_less(exponent, n.exp2_of_whole(), V::zero());
    scaled_erfc(x) * excess.mul_add(scale, scale)
}

#[inline(always)]
pub fn erf<V: Math>(x: V) -> V {
    // Near zero only the Taylor series keeps the relative error small.
    let taylor = [1.0 / 9360.0, -1.0 / 1320.0, 1.0 / 216.0, -1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0];
    let near = polynomial(x * x, taylor) * x * V::splat(FRAC_2_SQRT_PI);
    let far = (V::splat(1.0) - erfc_of_positive(x.abs())).times_sign_of(x);
    x.abs().if_less(V::splat(0.7), near, far)
}

/// The error is absolute: about 1e-7 of `|x|`.
#[inline(always)]
pub fn gelu<V: Math>(x: V) -> V {
    let (limit, a) = (V::splat(NORMAL_REACH), V::splat(NORMAL_REACH).min(x.abs()));
    // Fitted so that `2^(a * fit(a) - 1)` is the share of the normal distribution beyond `a`.
    let fit = [
        -1.429_007_4e-6,
        2.356_932_4e-5,
        -1.172_606_9e-4,
        -2.858_915_8e-4,
        7.232_416e-3,
        -5.259_392_4e-2,
        -0.459_182_7,
        -1.151_107_3,
    ];
    let exponent = polynomial(a, fit).mul_add(a, V::splat(-1.0));
    let tail = exp2_in_range(exponent);
    V::zero().max(x) - x.abs().if_less(limit, a * tail, V::zero().min(x) * V::zero())
}

/// The error is absolute: about 2e-7.
#[inline(always)]
pub fn gelu_slope<V: Math>(x: V) -> V {
    let (limit, a) = (V::splat(NORMAL_REACH), V::splat(NORMAL_REACH).min(x.abs()));
    let (n, excess) = exp_parts(a * a * V::splat(-0.5));
    let half = (n - V::splat(1.0)).exp2_of_whole();
    let factor = a.mul_add(
        V::splat(-FRAC_2_SQRT_PI * FRAC_1_SQRT_2),
        scaled_erfc(a * V::splat(FRAC_1_SQRT_2)),
    );
    let of_negative = x.abs().if_less(limit, excess.mul_add(half, half) * factor, x * V::zero());
    x.if_less(V::zero(), of_negative, V::splat(1.0) - of_negative)
}

#[inline(always)]
pub fn elu<V: Math>(x: V, alpha: f32) -> V {
    x.if_less(V::zero(), V::splat(alpha) * expm1(x), x)
}

/// `ln((1 + s) / (1 - s))` by the first `N` terms of its series.
#[inline(always)]
fn log_of_ratio<V: Math, const N: usize>(s: V) -> V {
    let coefficients: [f32; N] = std::array::from_fn(|i| 2.0 / (2 * (N - i) - 1) as f32);
    polynomial(s * s, coefficients) * s
}

/// `n * per_doubling + ln(m) * factor`, where `x` is `2^n * m`.
#[inline(always)]
pub fn log_in_base<V: Math>(x: V, [per_doubling, factor]: [f32; 2]) -> V {
    let (one, least) = (V::splat(1.0), V::splat(f32::MIN_POSITIVE));
    let [n, m] = x.if_less(least, x * V::splat(16_777_216.0), x).exponent_and_mantissa();
    let n = n - x.if_less(least, V::splat(24.0), V::zero());
    let of_mantissa = log_of_ratio::<V, 5>((m - one) / (m + one)) * V::splat(factor);
    let result = n.mul_add(V::splat(per_doubling), of_mantissa);
    let of_others = x.if_less(V::zero(), V::splat(f32::NAN), V::splat(f32::NEG_INFINITY));
    x.if_less(V::splat(f32::INFINITY), V::zero().if_less(x, result, of_others), x)
}

#[inline(always)]
pub fn log<V: Math>(x: V) -> V {
    log_in_base(x, [LN_2, 1.0])
}

#[inline(always)]
pub fn log1p<V: Math>(x: V) -> V {
    let near = log_of_ratio::<V, 7>(x / (x + V::splat(2.0)));
    (x - V::splat(0.25)).abs().if_less(V::splat(0.75), near, log(x + V::splat(1.0)))
}

#[inline(always)]
pub fn softrelu<V: Math>(x: V) -> V {
    let t = exp_of_negative(V::zero() - x.abs());
    V::zero().max(x) + log_of_ratio::<V, 7>(t / (t + V::splat(2.0)))
}

#[inline(always)]
pub fn arcsinh<V: Math>(x: V) -> V {
    let (one, a) = (V::splat(1.0), x.abs());
    log1p(a.mul_add(a / (one + a.mul_add(a, one).sqrt()), a)).times_sign_of(x)
}

#[inline(always)]
pub fn arccosh<V: Math>(x: V) -> V {
    let t = x - V::splat(1.0);
    log1p(t + t.sqrt() * (x + V::splat(1.0)).sqrt())
}

#[inline(always)]
pub fn arctanh<V: Math>(x: V) -> V {
    let a = x.abs();
    (log1p((a + a) / (V::splat(1.0) - a)) * V::splat(0.5)).times_sign_of(x)
}

#[inline(always)]
pub fn cbrt<V: Math>(x: V) -> V {
    let (a, third) = (x.abs(), V::splat(1.0 / 3.0));
    let estimate = exp(log(a) * third);
    let root = (a / (estimate * estimate) - estimate).mul_add(third, estimate);
    a.if_less(V::splat(f32::INFINITY), V::zero().if_less(a, root, a), a).times_sign_of(x)
}

/// `sin(x - turns * π)`, where that angle is within a quarter turn of zero.
#[inline(always)]
fn sine_near<V: Math>(x: V, turns: V) -> V {
    // π in four parts. All but the last have few enough bits that their products are exact.
    let mut r = x;
    for part in [201.0 / 64.0, 507.0 / 524_288.0, 337.0 / 536_870_912.0, 1.215_420_1e-10] {
        r = turns.mul_add(V::splat(-part), r);
    }
    // The first is more than its 1 / 13!, so that the peak is never rounded to less than 1.
    let taylor =
        [1.0 / 3.2e9, -1.0 / 39_916_800.0, 1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0];
    let sine = (polynomial(r * r, taylor) * (r * r)).mul_add(r, r);
    V::splat(1.0).min(V::splat(-1.0).max(sine))
}

/// `(-1)^n` for a whole number.
#[inline(always)]
fn alternating<V: Math>(n: V) -> V {
    let is_odd = round(n * V::splat(0.5)).mul_add(V::splat(-2.0), n).abs();
    is_odd.mul_add(V::splat(-2.0), V::splat(1.0))
}

#[inline(always)]
pub fn sin<V: Math>(x: V) -> V {
    let n = round(x.abs() * V::splat(FRAC_1_PI));
    (sine_near(x.abs(), n) * alternating(n)).times_sign_of(x)
}

#[inline(always)]
pub fn cos<V: Math>(x: V) -> V {
    let n = round(x.abs().mul_add(V::splat(FRAC_1_PI), V::splat(0.5 + 1e-6)));
    let far = sine_near(x.abs(), n - V::splat(0.5)) * alternating(n);
    // Near zero the series itself is exact where a shifted sine is not.
    let near = polynomial(x * x, [1.0 / 40_320.0, -1.0 / 720.0, 1.0 / 24.0, -0.5, 1.0]);
    x.abs().if_less(V::splat(0.6), near, far)
}

#[inline(always)]
pub fn arctan<V: Math>(x: V) -> V {
    let (one, a) = (V::splat(1.0), x.abs());
    // Around the nearest of 0, π/4 and π/2.
    let (low, high) = (V::splat(0.414_213_57), V::splat(2.414_213_7));
    let above = high.if_less(a, V::splat(-1.0), a.if_less(low, a, a - one));
    let t = above / high.if_less(a, a, a.if_less(low, one, a + one));
    let base = high.if_less(a, V::splat(FRAC_PI_2), a.if_less(low, V::zero(), V::splat(FRAC_PI_4)));
    let taylor =
        [1.0 / 17.0, -1.0 / 15.0, 1.0 / 13.0, -1.0 / 11.0, 1.0 / 9.0, -1.0 / 7.0, 0.2, -1.0 / 3.0];
    ((polynomial(t * t, taylor) * (t * t)).mul_add(t, t) + base).times_sign_of(x)
}

#[inline(always)]
pub fn arcsin<V: Math>(x: V) -> V {
    arctan(x / ((V::splat(1.0) - x) * (V::splat(1.0) + x)).sqrt())
}

#[inline(always)]
pub fn arccos<V: Math>(x: V) -> V {
    arctan(((V::splat(1.0) - x) / (V::splat(1.0) + x)).sqrt()) * V::splat(2.0)
}

/// For magnitudes below 1. As Giles does, it fits two polynomials in `-ln(1 - x * x)` and its root.
#[inline(always)]
pub fn erfinv<V: Math>(x: V) -> V {
    let w = V::zero() - log((V::splat(1.0) - x) * (V::splat(1.0) + x));
    let middle = [
        2.798_955_6e-8,
        3.430_734_2e-7,
        -3.522_236_5e-6,
        -4.389_634_3e-6,
        2.185_773_8e-4,
        -1.253_729_8e-3,
        -4.177_679e-3,
        0.246_640_74,
        1.501_409_4,
    ];
    let tails = [
        -1.996_561e-4,
        1.007_448e-4,
        1.348_571_6e-3,
        -3.673_246_8e-3,
        5.739_847_7e-3,
        -7.622_500_4e-3,
        9.438_822e-3,
        1.001_674,
        2.832_976_8,
    ];
    let near = polynomial(w - V::splat(2.5), middle);
    x * w.if_less(V::splat(5.0), near, polynomial(w.sqrt() - V::splat(3.0), tails))
}
