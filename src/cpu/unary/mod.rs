//! Functions of one element.

mod definitions;
mod vectors;

use super::{View, elementwise};
use crate::base::math::Unary;
use crate::base::{DType, Element};
use definitions::on_f64;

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
        Digamma | Gamma | Gammaln | Log10 => 16,
        _ => 4,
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
    if !unsafe { vectors::map(function, vectors::Run { from, to, len }) } {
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

#[cfg(test)]
mod tests {
    use super::definitions::erfinv;
    use super::*;

    #[test]
    fn vector_forms_agree_with_the_definitions() {
        use Unary::*;
        let magnitudes = (-14_900..12_800).map(|i| (f64::from(i) / 100.0).exp2() as f32);
        let near_turns = (1..700).map(|i| (f64::from(i) * std::f64::consts::FRAC_PI_2) as f32);
        let near_one = (1..24).flat_map(|i| [1.0 - 0.5f32.powi(i), 1.0 + 0.5f32.powi(i)]);
        let others = [0.0, 2.5, 88.7, 103.0, 8_388_609.0, f32::MAX, f32::INFINITY, f32::NAN];
        let all = magnitudes.chain(near_turns).chain(near_one).chain(others);
        let x: Vec<f32> = all.flat_map(|x| [x, -x]).collect();
        let simple =
            [Abs, Degrees, Negative, Radians, Reciprocal, Relu, Rsqrt, Softsign, Sqrt, Square];
        let rounding = [Ceil, Floor, Rint, Round, RoundEven, Trunc];
        let curved =
            [Cbrt, Elu(0.5), Erf, Erfinv, Gamma, Gelu, GeluSlope, Rcbrt, Selu, Sigmoid, Softrelu];
        let powers = [Exp, Expm1, Log, Log1p, Log2, Sinh, Cosh, Tanh, Arcsinh, Arccosh, Arctanh];
        let angles = [Sin, Cos, Tan, Arcsin, Arccos, Arctan];
        let tuned = [Clip(-1.0, 6.0), HardSigmoid(0.2, 0.5), LeakyRelu(0.1), SmoothL1(3.0)];
        let testing = [IsFinite, IsInfinite, LogicalNot, Sign];
        for function in
            [&simple[..], &rounding, &curved, &powers, &angles, &tuned, &testing].concat()
        {
            let mut results = x.clone();
            map_in_place(function, &mut results);
            for (&x, got) in x.iter().zip(results) {
                let want = on_f64(function)(function, x.into()) as f32;
                let scale = match function {
                    Gelu | HardSigmoid(..) => x.abs().max(want.abs()),
                    GeluSlope => 1.0,
                    _ => want.abs(),
                };
                let close =
                    (got - want).abs() <= 4.0 * f32::EPSILON * scale + 2.0 * f32::MIN_POSITIVE;
                let same = got == want || got.is_nan() && want.is_nan();
                assert!(same || close && want.is_finite(), "{function:?}({x}) = {got}, not {want}");
            }
        }
    }

    #[test]
    fn results_that_are_whole_numbers_come_out_whole() {
        use Unary::*;
        let of = |function, x: f32| {
            let mut value = [x];
            map_in_place(function, &mut value);
            value[0]
        };
        (-149..128).for_each(|n| assert_eq!(of(Log2, f64::from(n).exp2() as f32), n as f32));
        (0..10).for_each(|n| assert_eq!(of(Log10, 10f32.powi(n)), n as f32));
        (1..14).for_each(|n: u32| assert_eq!(of(Gamma, n as f32), (1..n).product::<u32>() as f32));
        (-250..250).for_each(|n: i32| assert_eq!(of(Cbrt, n.pow(3) as f32), n as f32));
        assert_eq!([of(Log, 1.0), of(Sin, 0.0), of(Arccos, 1.0), of(Arccosh, 1.0)], [0.0; 4]);
        let quarter_turn = std::f32::consts::FRAC_PI_2;
        assert_eq!([of(Cos, 0.0), of(Cosh, 0.0), of(Exp, 0.0), of(Sin, quarter_turn)], [1.0; 4]);
        let mut sines: Vec<_> = (0..1 << 20).map(|i| i as f32 / 16_384.0).collect();
        let mut cosines = sines.clone();
        map_in_place(Sin, &mut sines);
        map_in_place(Cos, &mut cosines);
        assert!(sines.iter().chain(&cosines).all(|value| value.abs() <= 1.0));
    }

    #[test]
    fn rounding_to_sixteen_bits_is_what_storing_does() {
        let x: Vec<_> = (0..u32::MAX)
            .step_by(1 << 11)
            .flat_map(|at| [at, at + 1])
            .map(f32::from_bits)
            .collect();
        for function in [Unary::AsHalf, Unary::AsBrainFloat] {
            let mut results = x.clone();
            map_in_place(function, &mut results);
            for (&x, got) in x.iter().zip(results) {
                let want = on_f64(function)(function, x.into()) as f32;
                assert!(
                    got.to_bits() == want.to_bits() || got.is_nan() && x.is_nan(),
                    "{x}: {got}"
                );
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
