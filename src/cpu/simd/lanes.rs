//! Kernels that are written once for both compute types: float32 runs in vectors, and float64 one
//! number at a time.

use super::portable::Portable;
use super::several::Several;
use super::{Isa, Math, Vector, isa};
use crate::base::Element;
use crate::cpu::reduce::fold::Fold;
use crate::cpu::vector_math;
use std::ops::{Add, Div, Mul, Sub};

/// `COUNT` numbers of type `T`. The methods mean what those of `Vector` do.
pub trait Lanes<T>:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    const COUNT: usize;

    fn splat(value: T) -> Self;
    fn of(value: f64) -> Self;
    /// The slice must not be empty.
    fn read(from: &[T]) -> Self;
    /// The slice must not be empty.
    fn write(self, to: &mut [T]);
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    fn max(self, other: Self) -> Self;
    fn min(self, other: Self) -> Self;
    fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self;
    fn exp(self) -> Self;
    fn sigmoids(values: [Self; 3]) -> [Self; 3];
    fn sigmoid(self) -> Self;
    fn tanh(self) -> Self;
    /// The sum of the lanes.
    fn total(self) -> f64;

    #[inline(always)]
    fn add_to(self, to: &mut [T]) {
        (Self::read(to) + self).write(to)
    }

    /// Where each vector of a run of `len` numbers starts.
    #[inline(always)]
    fn starts(len: usize) -> impl Iterator<Item = usize> {
        (0..len.div_ceil(Self::COUNT)).map(|index| index * Self::COUNT)
    }
}

macro_rules! inlined {
    ($(fn $name:ident($($arguments:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        fn $name($($arguments)*) $(-> $result)? $body
    )*};
}

impl<V: Vector> Lanes<f32> for V {
    const COUNT: usize = V::LANES;

    inlined! {
        fn splat(value: f32) -> Self { Math::splat(value) }
        fn of(value: f64) -> Self { Math::splat(value as f32) }
        fn read(from: &[f32]) -> Self { Vector::read(from) }
        fn write(self, to: &mut [f32]) { Vector::write(self, to) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Math::mul_add(self, factor, addend) }
        fn max(self, other: Self) -> Self { Math::max(self, other) }
        fn min(self, other: Self) -> Self { Math::min(self, other) }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            Math::if_less(self, other, then, otherwise)
        }
        fn exp(self) -> Self { vector_math::exp(self) }
        fn sigmoids(values: [Self; 3]) -> [Self; 3] { vector_math::sigmoid(Several(values)).0 }
        fn sigmoid(self) -> Self { vector_math::sigmoid(self) }
        fn tanh(self) -> Self { vector_math::tanh(self) }
        fn total(self) -> f64 { Fold::Sum.join_lanes(self).into() }
    }
}

impl Lanes<f64> for f64 {
    const COUNT: usize = 1;

    inlined! {
        fn splat(value: f64) -> Self { value }
        fn of(value: f64) -> Self { value }
        fn read(from: &[f64]) -> Self { from[0] }
        fn write(self, to: &mut [f64]) { to[0] = self }
        fn mul_add(self, factor: Self, addend: Self) -> Self { self * factor + addend }
        fn max(self, other: Self) -> Self { if self > other { self } else { other } }
        fn min(self, other: Self) -> Self { if self < other { self } else { other } }
        fn if_less(self, other: Self, then: Self, otherwise: Self) -> Self {
            if self < other { then } else { otherwise }
        }
        fn exp(self) -> Self { f64::exp(self) }
        fn sigmoids(values: [Self; 3]) -> [Self; 3] { values.map(Lanes::sigmoid) }
        fn sigmoid(self) -> Self { 1.0 / (1.0 + f64::exp(-self)) }
        fn tanh(self) -> Self { f64::tanh(self) }
        fn total(self) -> f64 { self }
    }
}

/// The body of a kernel of `in_lanes!`.
pub trait Body<T, Arguments> {
    fn run<L: Lanes<T>>(arguments: Arguments);
}

/// `f32` or `f64`.
pub trait Real: Element + Add<Output = Self> + Mul<Output = Self> {
    fn run<B: Body<Self, A>, A>(arguments: A);
}

impl Real for f64 {
    fn run<B: Body<Self, A>, A>(arguments: A) {
        B::run::<f64>(arguments)
    }
}

impl Real for f32 {
    fn run<B: Body<Self, A>, A>(arguments: A) {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx2,fma")]
        fn avx512<B: Body<f32, A>, A>(arguments: A) {
            B::run::<super::x86::Avx512>(arguments)
        }

        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma")]
        fn avx2<B: Body<f32, A>, A>(arguments: A) {
            B::run::<super::x86::Avx2>(arguments)
        }

        #[inline(never)]
        fn portable<B: Body<f32, A>, A, const LANES: usize>(arguments: A) {
            B::run::<Portable<LANES>>(arguments)
        }

        match isa() {
            // SAFETY: `isa` only names what the processor supports.
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => unsafe { avx512::<B, A>(arguments) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => unsafe { avx2::<B, A>(arguments) },
            #[cfg(target_arch = "aarch64")]
            Isa::Neon => B::run::<super::neon::Neon>(arguments),
            Isa::Portable16 => portable::<B, A, 16>(arguments),
            _ => portable::<B, A, 4>(arguments),
        }
    }
}

/// Like `vectorized!`: defines `fn $name<T: Real>(args)`, whose body has `$L` as its lanes.
macro_rules! in_lanes {
    ($(#[$meta:meta])* $vis:vis fn $name:ident<$T:ident, $L:ident>($($arg:ident: $type:ty),* $(,)?)
        $body:block
    ) => {
        $(#[$meta])*
        $vis fn $name<$T: $crate::cpu::simd::lanes::Real>($($arg: $type),*) {
            use $crate::cpu::simd::lanes;

            struct Kernel;

            impl<$T: lanes::Real> lanes::Body<$T, ($($type,)*)> for Kernel {
                #[inline(always)]
                fn run<$L: lanes::Lanes<$T>>(($($arg,)*): ($($type,)*)) $body
            }

            $T::run::<Kernel, _>(($($arg,)*))
        }
    };
}

/// Evaluates `$body` with `$T` as `f64` if that is `$dtype`, and otherwise as `f32`.
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        if $dtype == $crate::base::DType::F64 {
            type $T = f64;
            $body
        } else {
            type $T = f32;
            $body
        }
    };
}

pub(crate) use {in_lanes, with_real};
