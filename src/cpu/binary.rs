//! Functions of two elements, and the choice between two by a third.

use super::simd::vectorized;
use super::{View, elementwise};
use crate::base::dtype::with_compute_type;
use crate::base::math::Binary;
use crate::base::{DType, Element};

/// The type that holds the values of both dtypes.
pub fn common_compute_type(a: DType, b: DType) -> DType {
    match (a.compute_type(), b.compute_type()) {
        (a, b) if a == b => a,
        (DType::F32, _) if b.size() == 1 => DType::F32,
        (_, DType::F32) if a.size() == 1 => DType::F32,
        _ => DType::F64,
    }
}

/// All three have one shape. `out` may be `a` or `b` itself.
pub fn zip(function: Binary, out: View, a: View, b: View) {
    use Binary::*;
    let cost = if matches!(function, Arctan2 | Hypot | Lcm | Ldexp | Mod | Power) { 16 } else { 1 };
    match common_compute_type(a.dtype(), b.dtype()) {
        DType::F32 => {
            elementwise::run(out, &[a, b], cost, &|x, out| zip_f32(function, x[0], x[1], out))
        }
        DType::F64 => elementwise::run::<f64>(out, &[a, b], cost, &|x, out| {
            zip_slices(function, x[0], x[1], out)
        }),
        _ => elementwise::run::<i64>(out, &[a, b], cost, &|x, out| {
            zip_slices(function, x[0], x[1], out)
        }),
    }
}

/// `a` where the bool `condition` holds, else `b`. All four have one shape.
pub fn choose(out: View, condition: View, a: View, b: View) {
    assert_eq!(condition.dtype(), DType::Bool);
    with_compute_type!(out.dtype(), T => elementwise::run::<T>(out, &[condition, a, b], 2, &|x, out| {
        for (((out, &condition), &a), &b) in out.iter_mut().zip(x[0]).zip(x[1]).zip(x[2]) {
            *out = std::hint::select_unpredictable(condition != T::default(), a, b);
        }
    }));
}

vectorized! {
    pub fn zip_f32<V>(function: Binary, a: &[f32], b: &[f32], out: &mut [f32]) {
        match function {
            Binary::Power => super::powers::raise(a, b, out),
            _ => zip_slices(function, a, b, out),
        }
    }
}

#[inline(always)]
#[allow(clippy::eq_op)] // `a != a` is the test for NaN that integers pass too.
fn zip_slices<T: Arithmetic>(function: Binary, a: &[T], b: &[T], out: &mut [T]) {
    macro_rules! each {
        (|$a:ident, $b:ident| $value:expr) => {
            for ((out, &$a), &$b) in out.iter_mut().zip(a).zip(b) {
                *out = $value;
            }
        };
    }
    let (zero, one) = (T::default(), T::from_i64(1));
    let truth = |holds: bool| if holds { one } else { zero };
    match function {
        Binary::Add => each!(|a, b| a.plus(b)),
        Binary::Sub => each!(|a, b| a.minus(b)),
        Binary::Mul => each!(|a, b| a.times(b)),
        Binary::Div => each!(|a, b| a.over(b)),
        Binary::Mod => each!(|a, b| match a.remainder(b) {
            _ if b == zero => zero,
            rest if rest != zero && (rest < zero) != (b < zero) => rest.plus(b),
            rest => rest,
        }),
        Binary::Power => each!(|a, b| a.power(b)),
        Binary::Maximum => each!(|a, b| if a > b || a != a { a } else { b }),
        Binary::Minimum => each!(|a, b| if a < b || a != a { a } else { b }),
        // Float64 holds the square of any float32.
        Binary::Hypot if T::DTYPE == DType::F32 => each!(|a, b| {
            let (a, b) = (a.to_f64(), b.to_f64());
            let is_infinite = a.is_infinite() | b.is_infinite();
            T::from_f64(if is_infinite { f64::INFINITY } else { (a * a + b * b).sqrt() })
        }),
        Binary::Hypot => each!(|a, b| T::from_f64(a.to_f64().hypot(b.to_f64()))),
        Binary::Arctan2 => each!(|a, b| T::from_f64(a.to_f64().atan2(b.to_f64()))),
        Binary::Copysign => each!(|a, b| a.with_sign_of(b)),
        Binary::Ldexp => each!(|a, b| a.doubled(b)),
        Binary::Lcm => each!(|a, b| T::from_i64(least_common_multiple(a.to_i64(), b.to_i64()))),
        Binary::BitwiseAnd => each!(|a, b| T::from_i64(a.to_i64() & b.to_i64())),
        Binary::BitwiseOr => each!(|a, b| T::from_i64(a.to_i64() | b.to_i64())),
        Binary::BitwiseXor => each!(|a, b| T::from_i64(a.to_i64() ^ b.to_i64())),
        Binary::Equal => each!(|a, b| truth(a == b)),
        Binary::NotEqual => each!(|a, b| truth(a != b)),
        Binary::Greater => each!(|a, b| truth(a > b)),
        Binary::GreaterEqual => each!(|a, b| truth(a >= b)),
        Binary::Lesser => each!(|a, b| truth(a < b)),
        Binary::LesserEqual => each!(|a, b| truth(a <= b)),
        Binary::LogicalAnd => each!(|a, b| truth((a != zero) & (b != zero))),
        Binary::LogicalOr => each!(|a, b| truth((a != zero) | (b != zero))),
        Binary::LogicalXor => each!(|a, b| truth((a != zero) ^ (b != zero))),
        Binary::WherePositive => each!(|a, b| if b > zero {
            a
        } else if b <= zero {
            zero
        } else {
            b
        }),
        Binary::Prelu => each!(|a, b| if a > zero { a } else { a.times(b) }),
    }
}

/// Arithmetic on a compute type that never traps.
pub trait Arithmetic: Element {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, other: Self) -> Self;
    /// With the sign of `self`.
    fn remainder(self, other: Self) -> Self;
    fn power(self, other: Self) -> Self;
    fn with_sign_of(self, other: Self) -> Self;
    fn doubled(self, times: Self) -> Self;
}

macro_rules! arithmetic {
    ($type:ty, |$a:ident, $b:ident| $($method:ident: $value:expr),* $(,)?) => {
        impl Arithmetic for $type {$(
            #[inline(always)]
            fn $method(self, $b: Self) -> Self {
                let $a = self;
                $value
            }
        )*}
    };
    ($($float:ty),*) => {$(
        arithmetic!($float, |a, b| plus: a + b, minus: a - b, times: a * b, over: a / b,
            remainder: a % b, power: if b == 2.0 { a * a } else { a.powf(b) },
            with_sign_of: a.copysign(b), doubled: doubled_float(a.into(), b.into()) as _);
    )*};
}

arithmetic!(f32, f64);
arithmetic!(i64, |a, b|
    plus: a.wrapping_add(b),
    minus: a.wrapping_sub(b),
    times: a.wrapping_mul(b),
    over: if b == 0 { 0 } else { a.wrapping_div(b) },
    remainder: if b == 0 { 0 } else { a.wrapping_rem(b) },
    power: integer_power(a, b),
    with_sign_of: if (a < 0) == (b < 0) { a } else { a.wrapping_neg() },
    doubled: match b {
        0..64 => a << b,
        -63..0 => (i128::from(a) / (1 << -b)) as i64,
        _ => 0,
    },
);

/// The whole part of the exponent is applied exactly, so it alone cannot overflow.
fn doubled_float(value: f64, times: f64) -> f64 {
    let whole = if times.is_finite() { times.trunc() } else { 0.0 };
    libm::scalbn(value, whole as i32) * (times - whole).exp2()
}

fn least_common_multiple(a: i64, b: i64) -> i64 {
    let (a, b) = (a.unsigned_abs(), b.unsigned_abs());
    let (mut divisor, mut rest) = (a, b);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    a.checked_div(divisor).map_or(0, |factor| factor.wrapping_mul(b) as i64)
}

/// A negative exponent gives the true value truncated toward zero, and 0 for a zero base.
fn integer_power(mut base: i64, exponent: i64) -> i64 {
    if exponent < 0 && base != 1 && base != -1 {
        return 0;
    }
    let (mut result, mut bits) = (1i64, exponent.unsigned_abs());
    while bits > 0 {
        if bits & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        (base, bits) = (base.wrapping_mul(base), bits >> 1);
    }
    result
}
