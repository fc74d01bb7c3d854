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
}

impl Real for f32 {}
impl Real for f64 {}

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
