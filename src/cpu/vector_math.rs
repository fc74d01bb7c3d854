//! Vectorised float32 functions. Each is within a few units in the last place, and keeps NaN.

use super::simd::Vector;

/// The polynomial with these coefficients, highest power first.
#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[0]);
    for coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, V::splat(*coefficient));
    }
    sum
}

/// To the nearest whole number, for magnitudes below 2^22.
#[inline(always)]
fn round<V: Vector>(x: V) -> V {
    let shift = V::splat(12_582_912.0);
    (x + shift) - shift
}

/// Splits `x` into `n ln 2 + r`, and returns `n` and `exp(r) - 1`.
#[inline(always)]
fn exp_parts<V: Vector>(x: V) -> (V, V) {
    let n = round(x * V::splat(std::f32::consts::LOG2_E));
    // ln 2 in two parts, the first with few enough bits that its product is exact.
    let r = n.mul_add(V::splat(-355.0 / 512.0), x);
    let r = n.mul_add(V::splat(2.121_944_4e-4), r);
    let taylor = [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5];
    (n, (polynomial(r, taylor) * r).mul_add(r, r))
}

#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    // Far below the range the result is zero. Computing it would take the slow path of subnormals.
    let floor = V::splat(-104.0);
    let (n, excess) = exp_parts(V::splat(89.0).min(x.if_less(floor, V::zero(), x)));
    // Scaling in two steps reaches both the subnormals and infinity.
    let half = round(n * V::splat(0.5));
    let result = (excess + V::splat(1.0)) * half.exp2_of_whole() * (n - half).exp2_of_whole();
    x.if_less(floor, V::zero(), result)
}

/// `exp(x) - 1` for `x <= 0`.
#[inline(always)]
pub fn expm1_of_negative<V: Vector>(x: V) -> V {
    let (n, excess) = exp_parts(V::splat(-30.0).max(x));
    let scale = n.exp2_of_whole();
    excess.mul_add(scale, scale - V::splat(1.0))
}

#[inline(always)]
pub fn sigmoid<V: Vector>(x: V) -> V {
    V::splat(1.0) / (V::splat(1.0) + exp(V::zero() - x))
}

#[inline(always)]
fn with_sign_of<V: Vector>(magnitude: V, x: V) -> V {
    x.if_less(V::zero(), V::zero() - magnitude, magnitude)
}

#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    let t = expm1_of_negative(x.abs() * V::splat(-2.0));
    with_sign_of((V::zero() - t) / (t + V::splat(2.0)), x)
}

/// `erfc(x)` for `x >= 0`, within 1.5e-7: formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
fn erfc_of_positive<V: Vector>(x: V) -> V {
    let t = V::splat(1.0) / x.mul_add(V::splat(0.327_591_1), V::splat(1.0));
    let series =
        polynomial(t, [1.061_405_4, -1.453_152_1, 1.421_413_8, -0.284_496_72, 0.254_829_6]);
    let exponent = V::splat(-60.0).max(V::zero() - x * x);
    let (n, excess) = exp_parts(exponent);
    let scale = V::splat(-60.0).if_less(exponent, n.exp2_of_whole(), V::zero());
    series * t * excess.mul_add(scale, scale)
}

#[inline(always)]
pub fn erf<V: Vector>(x: V) -> V {
    // Near zero only the Taylor series keeps the relative error small.
    let taylor = [1.0 / 9360.0, -1.0 / 1320.0, 1.0 / 216.0, -1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0];
    let near = polynomial(x * x, taylor) * x * V::splat(std::f32::consts::FRAC_2_SQRT_PI);
    let far = with_sign_of(V::splat(1.0) - erfc_of_positive(x.abs()), x);
    x.abs().if_less(V::splat(0.7), near, far)
}

/// The error is absolute: about 1e-7 of `|x|`.
#[inline(always)]
pub fn gelu<V: Vector>(x: V) -> V {
    let tail =
        erfc_of_positive(x.abs() * V::splat(std::f32::consts::FRAC_1_SQRT_2)) * V::splat(0.5);
    x * x.if_less(V::zero(), tail, V::splat(1.0) - tail)
}
