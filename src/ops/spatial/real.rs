//! Arithmetic for host kernels that are written once for `f32` and `f64`.

use crate::base::Element;
use std::ops::{Add, Div, Mul, Sub};

pub trait Real:
    Element
    + From<f32>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    const ZERO: Self;
    const HALF: Self;
    const ONE: Self;

    fn exp(self) -> Self;
    fn ln(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn round(self) -> Self;

    fn from_count(count: usize) -> Self {
        Self::from_i64(count as i64)
    }

    /// NaN stays NaN.
    #[inline(always)]
    fn at_least(self, bound: Self) -> Self {
        if self < bound { bound } else { self }
    }

    /// NaN stays NaN.
    #[inline(always)]
    fn at_most(self, bound: Self) -> Self {
        if self > bound { bound } else { self }
    }
}

macro_rules! real {
    ($type:ty: $($function:ident)*) => {
        impl Real for $type {
            const ZERO: Self = 0.0;
            const HALF: Self = 0.5;
            const ONE: Self = 1.0;

            $(fn $function(self) -> Self {
                <$type>::$function(self)
            })*
        }
    };
}

real!(f32: exp ln floor ceil round);
real!(f64: exp ln floor ceil round);

/// Calls `kernel::<T>(arguments)` with `T` as the compute type of a floating-point dtype.
macro_rules! for_real {
    ($dtype:expr, $kernel:ident($($argument:expr),*)) => {
        match $dtype {
            $crate::base::DType::F64 => $kernel::<f64>($($argument),*),
            _ => $kernel::<f32>($($argument),*),
        }
    };
}

pub(crate) use for_real;
