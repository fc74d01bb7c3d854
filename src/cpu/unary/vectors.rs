//! The float32 forms that work on whole vectors.

use super::definitions::on_f64;
use crate::base::math::{SELU_ALPHA, SELU_SCALE, Unary};
use crate::cpu::reduce::fold::Fold;
use crate::cpu::simd::several::Several;
use crate::cpu::simd::{MAX_LANES, Math, Vector, vectorized};
use crate::cpu::vector_math::{self as math, MAX_ANGLE, MAX_EXPONENT, MAX_ROOT};
use std::f32::consts::{LOG2_E, PI};
use std::mem::MaybeUninit;

/// `len` floats at both pointers, which are equal or do not overlap.
#[derive(Clone, Copy)]
pub struct Run {
    pub from: *const f32,
    pub to: *mut f32,
    pub len: usize,
}

impl Run {
    /// A function of one cheap step gains nothing by `Several`.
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

    /// For a function that the compiler turns into vector instructions by itself.
    #[inline(always)]
    fn by_element<V: Vector>(self, function: impl Fn(f32) -> f32) {
        self.by_vector(
            #[inline(always)]
            |x: V| {
                let mut lanes = [0.0; MAX_LANES];
                x.write(&mut lanes);
                for lane in &mut lanes[..V::LANES] {
                    *lane = function(*lane);
                }
                V::read(&lanes)
            },
        )
    }

    /// For a vector form that holds up to a magnitude of `limit`. The definition gives the rest.
    #[inline(always)]
    fn by_several<V: Vector>(
        self,
        limit: f32,
        definition: Unary,
        function: impl Fn(Several<V>) -> Several<V>,
    ) {
        const PART: usize = 384;
        let mut room = MaybeUninit::<[f32; PART]>::uninit();
        let (given, is_limited) = (room.as_mut_ptr().cast::<f32>(), limit.is_finite());
        for start in (0..self.len).step_by(PART) {
            let (len, mut largest) = (PART.min(self.len - start), V::zero());
            // SAFETY: the part lies inside the run, and fits the room, where it is written first.
            unsafe {
                let to = self.to.add(start);
                for i in (0..len).step_by(Several::<V>::LANES) {
                    let x = Several::<V>::load_up_to(self.from.add(start + i), len - i);
                    if is_limited {
                        x.store_up_to(given.add(i), PART);
                        for x in x.0 {
                            largest = x.abs().max(largest);
                        }
                    }
                    function(x).store_up_to(to.add(i), len - i);
                }
                if is_limited && Fold::MaxOfNumbers.join_lanes(largest) > limit {
                    for i in (0..len).filter(|&i| given.add(i).read().abs() > limit) {
                        *to.add(i) =
                            on_f64(definition)(definition, given.add(i).read().into()) as f32;
                    }
                }
            }
        }
    }
}

vectorized! {
    /// Returns false for a function that has no vector form.
    ///
    /// # Safety
    /// The run must be as its type says.
    pub unsafe fn map<V>(function: Unary, run: Run) -> bool {
        use Unary::*;
        macro_rules! vectors {
            (|$x:ident| $value:expr) => { run.by_vector(#[inline(always)] |$x: V| $value) };
        }
        macro_rules! several {
            (|$x:ident| $value:expr) => { several!(up to f32::INFINITY, |$x| $value) };
            (up to $limit:expr, |$x:ident| $value:expr) => {
                run.by_several($limit, function, #[inline(always)] |$x: Several<V>| $value)
            };
        }
        macro_rules! elements {
            (|$x:ident| $value:expr) => { run.by_element::<V>(#[inline(always)] |$x: f32| $value) };
        }
        let (zero, one) = (V::zero(), V::splat(1.0));
        match function {
            Abs => vectors!(|x| x.abs()),
            Arccos => several!(|x| math::arccos(x)),
            Arccosh => several!(up to MAX_ROOT, |x| math::arccosh(x)),
            Arcsin => several!(|x| math::arcsin(x)),
            Arcsinh => several!(up to MAX_ROOT, |x| math::arcsinh(x)),
            Arctan => several!(|x| math::arctan(x)),
            Arctanh => several!(|x| math::arctanh(x)),
            AsBrainFloat => elements!(|x| half::bf16::from_f32(x).to_f32()),
            AsHalf => elements!(|x| {
                // Beside a number 2^13 times as large, a float32 keeps the digits of a float16.
                let large = f32::from_bits(x.to_bits() & 0x7f80_0000).max(1.0 / 16_384.0) * 8192.0;
                (if x.abs() >= 65_520.0 { f32::INFINITY } else { x.abs() + large - large }).copysign(x)
            }),
            Cbrt => several!(|x| math::cbrt(x)),
            Ceil => elements!(|x| x.ceil()),
            Clip(min, max) => vectors!(|x| V::splat(max).if_less(x, V::splat(max), V::splat(min).max(x))),
            Cos => several!(up to MAX_ANGLE, |x| math::cos(x)),
            Cosh => several!(up to MAX_EXPONENT, |x| math::cosh(x)),
            Degrees => elements!(|x| x.to_degrees()),
            Elu(alpha) => several!(|x| math::elu(x, alpha)),
            Erf => several!(|x| math::erf(x)),
            Erfinv => several!(up to 1f32.next_down(), |x| math::erfinv(x)),
            Exp => several!(|x| math::exp(x)),
            Expm1 => several!(up to MAX_EXPONENT, |x| math::expm1(x).abs().times_sign_of(x)),
            Floor => elements!(|x| x.floor()),
            // The logarithm is several times as fast, and float64 has digits to spare.
            Gamma => elements!(|x| match f64::from(x) {
                x @ 1e-30..40.0 => libm::lgamma(x).exp() as f32,
                x => libm::tgamma(x) as f32,
            }),
            Gelu => several!(|x| math::gelu(x)),
            GeluSlope => several!(|x| math::gelu_slope(x)),
            HardSigmoid(alpha, beta) => vectors!(|x| zero.max(one.min(x.mul_add(V::splat(alpha), V::splat(beta))))),
            IsFinite => vectors!(|x| x.abs().if_less(V::splat(f32::INFINITY), one, zero)),
            IsInfinite => vectors!(|x| V::splat(f32::MAX).if_less(x.abs(), one, zero)),
            LeakyRelu(slope) => vectors!(|x| zero.if_less(x, x, x * V::splat(slope))),
            Log => several!(|x| math::log(x)),
            Log1p => several!(|x| math::log1p(x)),
            Log2 => several!(|x| math::log_in_base(x, [1.0, LOG2_E])),
            LogicalNot => elements!(|x| if x == 0.0 { 1.0 } else { 0.0 }),
            Negative => vectors!(|x| x.times_sign_of(V::splat(-1.0))),
            Radians => vectors!(|x| x * V::splat(PI / 180.0)),
            Rcbrt => several!(|x| Several::splat(1.0) / math::cbrt(x)),
            Reciprocal => vectors!(|x| one / x),
            Relu => vectors!(|x| zero.max(x)),
            Rint => elements!(|x| if x <= x.floor() + 0.5 { x.floor() } else { x.ceil() }),
            Round => elements!(|x| x.round()),
            RoundEven => elements!(|x| x.round_ties_even()),
            Rsqrt => vectors!(|x| one / x.sqrt()),
            Selu => several!(|x| math::elu(x, SELU_ALPHA as f32) * Several::splat(SELU_SCALE as f32)),
            Sigmoid => several!(|x| math::sigmoid(x)),
            Sign => vectors!(|x| zero.if_less(x.abs(), one.times_sign_of(x), zero)),
            Sin => several!(up to MAX_ANGLE, |x| math::sin(x)),
            Sinh => several!(up to MAX_EXPONENT, |x| math::sinh(x)),
            SmoothL1(sigma) if (sigma * sigma).is_normal() => vectors!(|x| {
                let (squared, half) = (V::splat(sigma * sigma), V::splat(0.5));
                (one / squared).if_less(x.abs(), x.abs() - half / squared, half * squared * x * x)
            }),
            Softrelu => several!(|x| math::softrelu(x)),
            Softsign => vectors!(|x| x / (one + x.abs())),
            Sqrt => vectors!(|x| x.sqrt()),
            Square => vectors!(|x| x * x),
            Tan => several!(up to MAX_ANGLE, |x| math::sin(x) / math::cos(x)),
            Tanh => several!(|x| math::tanh(x)),
            Trunc => elements!(|x| x.trunc()),
            // Programs floor the logarithm of a power of ten, so that must come out whole.
            Log10 => return false,
            BitwiseNot | Digamma | Gammaln | SmoothL1(_) => return false,
        }
        true
    }
}
