//! Arrays of any floating-point dtype as blocks of `f32` or `f64`. A block that needs converting is
//! converted while it is in the cache, so no array is ever copied whole.

use crate::base::dtype::with_element;
use crate::ops::prelude::*;
use bytemuck::{cast_slice, cast_slice_mut};
use half::f16;
use half::slice::HalfFloatSliceExt;
use std::borrow::Cow;
use std::ops::{Add, Div, Mul, Neg, Sub};

/// Elements per block. It is fixed, so that sums do not depend on the thread count.
pub const BLOCK_LEN: usize = 8192;

/// A number of an update that may come from an array, which only the host reads ahead.
#[derive(Clone, Copy)]
pub enum Given {
    Known(f64),
    /// This input of the traced formula.
    Input(usize),
}

impl From<f32> for Given {
    fn from(value: f32) -> Self {
        Self::Known(value.into())
    }
}

/// What the formula of an update is written in.
pub trait Number:
    Copy
    + From<f32>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    fn precisely(value: f64) -> Self;

    #[inline(always)]
    fn given(number: Given) -> Self {
        Self::precisely(if let Given::Known(value) = number { value } else { f64::NAN })
    }

    fn sqrt(self) -> Self;

    /// Limits the magnitude, unless `limit` is negative. NaN stays NaN.
    fn clip(self, limit: f32) -> Self;

    /// Zero for zero and NaN.
    fn sign(self) -> Self;

    /// Zero where `size` is at most `limit`.
    fn unless_at_most(self, size: Self, limit: Self) -> Self;

    /// The next value of a moving average that keeps the share `decay` of its past.
    #[inline(always)]
    fn blend(self, sample: Self, decay: f32) -> Self {
        Self::from(decay) * self + (Self::from(1.0) - decay.into()) * sample
    }
}

pub trait Float: Number + Element {
    const ZERO: Self;
}

macro_rules! float {
    ($($type:ty),*) => {$(
        impl Float for $type {
            const ZERO: Self = 0.0;
        }

        impl Number for $type {
            #[inline(always)]
            fn precisely(value: f64) -> Self {
                Self::from_f64(value)
            }

            #[inline(always)]
            fn sqrt(self) -> Self {
                <$type>::sqrt(self)
            }

            #[inline(always)]
            fn clip(self, limit: f32) -> Self {
                let limit = Self::from(if limit >= 0.0 { limit } else { f32::INFINITY });
                let below = if self > limit { limit } else { self };
                if below < -limit { -limit } else { below }
            }

            #[inline(always)]
            fn sign(self) -> Self {
                let positive = if self > 0.0 { 1.0 } else { 0.0 };
                if self < 0.0 { -1.0 } else { positive }
            }

            #[inline(always)]
            fn unless_at_most(self, size: Self, limit: Self) -> Self {
                if size <= limit { 0.0 } else { self }
            }
        }
    )*};
}

float!(f32, f64);

/// Block `index` of the memory of a plain tensor.
pub fn block_of<T: Float>(bytes: &[u8], dtype: DType, index: usize) -> Cow<'_, [T]> {
    let block_bytes = BLOCK_LEN * dtype.size();
    let rest = &bytes[index * block_bytes..];
    load(&rest[..rest.len().min(block_bytes)], dtype)
}

pub fn load<T: Float>(bytes: &[u8], dtype: DType) -> Cow<'_, [T]> {
    if dtype == T::DTYPE {
        return Cow::Borrowed(cast_slice(bytes));
    }
    if (dtype, T::DTYPE) == (DType::F16, DType::F32) {
        let mut values = vec![T::ZERO; bytes.len() / dtype.size()];
        cast_slice::<_, f16>(bytes).convert_to_f32_slice(cast_slice_mut(&mut values));
        return Cow::Owned(values);
    }
    with_element!(dtype, E => cast_slice::<_, E>(bytes).iter().map(|x| x.cast::<T>()).collect())
}

pub fn store<T: Float>(values: &[T], bytes: &mut [u8], dtype: DType) {
    if (dtype, T::DTYPE) == (DType::F16, DType::F32) {
        return cast_slice_mut::<_, f16>(bytes).convert_from_f32_slice(cast_slice(values));
    }
    with_element!(dtype, E => {
        let pairs = cast_slice_mut::<_, E>(bytes).iter_mut().zip(values);
        pairs.for_each(|(slot, value)| *slot = value.cast());
    })
}

/// The sum of `term` over a block, in independent lanes so that it vectorises.
#[inline(always)]
pub fn sum_of<T: Float>(values: &[T], term: impl Fn(T) -> T) -> f64 {
    let mut lanes = [T::ZERO; 16];
    let (rows, rest) = values.as_chunks::<16>();
    for row in rows {
        lanes.iter_mut().zip(row).for_each(|(lane, &value)| *lane = *lane + term(value));
    }
    lanes.into_iter().chain(rest.iter().map(|&value| term(value))).map(T::to_f64).sum()
}

pub fn sum_of_squares<T: Float>(values: &[T]) -> f64 {
    sum_of(values, |x| x * x)
}
