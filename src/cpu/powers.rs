//! Float32 powers, in plain loops that the compiler turns into vector instructions. They are computed
//! in float64, so that the one rounding at the end is all of the error.

use std::f64::consts::{LN_2, LOG2_E};

#[inline(always)]
pub(super) fn raise(bases: &[f32], exponents: &[f32], out: &mut [f32]) {
    let Some(&first) = exponents.first() else { return };
    let is_one_exponent = exponents.iter().fold(true, |same, &exponent| same & (exponent == first));
    macro_rules! each {
        (|$x:ident| $power:expr) => {
            for (out, &base) in out.iter_mut().zip(bases) {
                let $x = f64::from(base);
                *out = $power as f32;
            }
        };
    }
    match first {
        1.0 if is_one_exponent => out.copy_from_slice(&bases[..out.len()]),
        2.0 if is_one_exponent => each!(|x| x * x),
        3.0 if is_one_exponent => each!(|x| x * x * x),
        4.0 if is_one_exponent => each!(|x| (x * x) * (x * x)),
        _ => {
            let mut are_usual = true;
            for ((out, &base), &exponent) in out.iter_mut().zip(bases).zip(exponents) {
                *out = usual_power(base, exponent);
                are_usual &= is_usual(base, exponent);
            }
            for ((out, &base), &exponent) in
                out.iter_mut().zip(bases).zip(exponents).filter(|_| !are_usual)
            {
                if !is_usual(base, exponent) {
                    *out = base.powf(exponent);
                }
            }
        }
    }
}

#[inline(always)]
fn is_usual(base: f32, exponent: f32) -> bool {
    let is_normal = (f32::MIN_POSITIVE..f32::INFINITY).contains(&base);
    (is_normal | (base.to_bits() == 0) & (exponent > 0.0)) & (exponent.abs() < f32::INFINITY)
}

#[inline(always)]
fn polynomial<const N: usize>(x: f64, coefficients: [f64; N]) -> f64 {
    let mut sum = coefficients[N - 1];
    for i in (0..N - 1).rev() {
        sum = sum * x + coefficients[i];
    }
    sum
}

#[inline(always)]
fn usual_power(base: f32, exponent: f32) -> f32 {
    /// Adding it rounds to a whole number, which is then in the low bits.
    const SHIFT: f64 = (3u64 << 51) as f64;
    let doublings = (base.to_bits() as i32)
        .wrapping_sub(std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32)
        >> 23;
    let mantissa = f64::from(f32::from_bits(base.to_bits().wrapping_sub((doublings << 23) as u32)));
    let s = (mantissa - 1.0) / (mantissa + 1.0);
    let odd_series =
        [1.0, 1.0 / 3.0, 1.0 / 5.0, 1.0 / 7.0, 1.0 / 9.0, 1.0 / 11.0, 1.0 / 13.0, 1.0 / 15.0];
    let log2 = polynomial(s * s, odd_series) * s * (2.0 * LOG2_E) + f64::from(doublings);
    let scaled = (log2 * f64::from(exponent)).clamp(-200.0, 200.0);
    let whole = scaled + SHIFT;
    let taylor = [
        1.0,
        1.0,
        0.5,
        1.0 / 6.0,
        1.0 / 24.0,
        1.0 / 120.0,
        1.0 / 720.0,
        1.0 / 5040.0,
        1.0 / 40_320.0,
        1.0 / 362_880.0,
    ];
    let fraction = polynomial((scaled - (whole - SHIFT)) * LN_2, taylor);
    let power = f64::from_bits(fraction.to_bits().wrapping_add(whole.to_bits() << 52)) as f32;
    if base == 0.0 { 0.0 } else { power }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn agrees(base: f32, exponent: f32) -> bool {
        let (mut got, want) = ([0.0], f64::from(base).powf(exponent.into()) as f32);
        raise(&[base], &[exponent], &mut got);
        let is_short = want.to_bits().trailing_zeros() >= 8;
        got[0].to_bits().abs_diff(want.to_bits()) <= u32::from(!is_short)
            || got[0].is_nan() && want.is_nan()
    }

    #[test]
    fn special_and_whole_numbers_give_exact_powers() {
        let magnitudes = [
            0.0,
            1e-42,
            0.25,
            0.5,
            1.0,
            2.0,
            3.0,
            4.0,
            5.0,
            10.0,
            127.0,
            f32::MAX,
            f32::INFINITY,
            f32::NAN,
        ];
        let all = || magnitudes.into_iter().flat_map(|x| [x, -x]);
        for (base, exponent) in all().flat_map(|base| all().map(move |exponent| (base, exponent))) {
            assert!(agrees(base, exponent), "{base} to the {exponent}");
        }
    }

    proptest! {
        #[test]
        fn any_power_is_within_one_unit_in_the_last_place(log2 in -126.0..128.0f32, share in -1.2..1.2f32) {
            let (base, exponent) = (log2.exp2(), share * 126.0 / log2.abs().max(1e-3));
            let (mut got, want) = ([0.0], f64::from(base).powf(exponent.into()) as f32);
            raise(&[base], &[exponent], &mut got);
            prop_assert!(got[0].to_bits().abs_diff(want.to_bits()) <= 1);
        }
    }
}
