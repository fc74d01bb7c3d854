//! Element types as run-time values, and the bridge to Rust's static types.

use super::{Result, error};
use half::{bf16, f16};
use std::fmt;

/// The discriminants are the codes of the C ABI and of `.params` files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    F32 = 0,
    F64 = 1,
    F16 = 2,
    U8 = 3,
    I32 = 4,
    I8 = 5,
    I64 = 6,
    Bool = 7,
    BF16 = 12,
}

impl DType {
    pub const ALL: [Self; 9] = {
        use DType::*;
        [F32, F64, F16, U8, I32, I8, I64, Bool, BF16]
    };

    pub fn from_code(code: i32) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|dtype| dtype.code() == code);
        found.ok_or_else(|| error!("unknown dtype code {code}"))
    }

    /// Like `from_code`, with -1 for a dtype that is not known.
    pub fn from_optional_code(code: i32) -> Result<Option<Self>> {
        (code != -1).then(|| Self::from_code(code)).transpose()
    }

    pub fn code(self) -> i32 {
        self as i32
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::F16 => "float16",
            Self::U8 => "uint8",
            Self::I32 => "int32",
            Self::I8 => "int8",
            Self::I64 => "int64",
            Self::Bool => "bool",
            Self::BF16 => "bfloat16",
        }
    }

    /// Bytes per element.
    pub fn size(self) -> usize {
        match self {
            Self::F64 | Self::I64 => 8,
            Self::F32 | Self::I32 => 4,
            Self::F16 | Self::BF16 => 2,
            Self::U8 | Self::I8 | Self::Bool => 1,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
    }

    /// Whether it is one of the two types of quantized numbers.
    pub fn is_byte(self) -> bool {
        matches!(self, Self::U8 | Self::I8)
    }

    /// The type that arithmetic on this dtype is done in: `F32`, `F64` or `I64`.
    pub fn compute_type(self) -> Self {
        match self {
            Self::F64 => Self::F64,
            _ if self.is_float() => Self::F32,
            _ => Self::I64,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One number of any dtype. Integers stay integers, because int64 does not fit a float.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Int(i64),
    Float(f64),
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        Self::Float(value)
    }
}

impl From<f32> for Scalar {
    fn from(value: f32) -> Self {
        Self::Float(value.into())
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

/// A bool as it lies in memory. Foreign memory may hold any byte, which Rust's `bool` may not.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct BoolByte(pub u8);

/// The Rust type of a dtype. Casts to an integer type truncate toward zero, then wrap.
pub trait Element: bytemuck::Pod + Default + PartialOrd + Send + Sync {
    const DTYPE: DType;
    fn from_f64(value: f64) -> Self;
    fn from_i64(value: i64) -> Self;
    fn to_f64(self) -> f64;
    fn to_i64(self) -> i64;

    #[inline(always)]
    fn cast<T: Element>(self) -> T {
        if Self::DTYPE.is_float() { T::from_f64(self.to_f64()) } else { T::from_i64(self.to_i64()) }
    }

    fn from_scalar(value: Scalar) -> Self {
        match value {
            Scalar::Int(value) => Self::from_i64(value),
            Scalar::Float(value) => Self::from_f64(value),
        }
    }
}

macro_rules! element {
    ($type:ty, $dtype:ident, |$v:ident| $from_f64:expr, $from_i64:expr, $to_f64:expr, $to_i64:expr) => {
        #[allow(clippy::unnecessary_cast)]
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
            #[inline(always)]
            fn from_f64($v: f64) -> Self {
                $from_f64
            }
            #[inline(always)]
            fn from_i64($v: i64) -> Self {
                $from_i64
            }
            #[inline(always)]
            fn to_f64(self) -> f64 {
                let $v = self;
                $to_f64
            }
            #[inline(always)]
            fn to_i64(self) -> i64 {
                let $v = self;
                $to_i64
            }
        }
    };
}

element!(f32, F32, |v| v as f32, v as f32, v as f64, v as i64);
element!(f64, F64, |v| v, v as f64, v, v as i64);
element!(u8, U8, |v| v as i64 as u8, v as u8, v as f64, v as i64);
element!(i8, I8, |v| v as i64 as i8, v as i8, v as f64, v as i64);
element!(i32, I32, |v| v as i64 as i32, v as i32, v as f64, v as i64);
element!(i64, I64, |v| v as i64, v, v as f64, v);
element!(f16, F16, |v| f16::from_f32(v as f32), f16::from_f32(v as f32), v.to_f32() as f64, {
    v.to_f32() as i64
});
element!(bf16, BF16, |v| bf16::from_f32(v as f32), bf16::from_f32(v as f32), v.to_f32() as f64, {
    v.to_f32() as i64
});
element!(
    BoolByte,
    Bool,
    |v| BoolByte((v != 0.0).into()),
    BoolByte((v != 0).into()),
    f64::from(v.0 != 0),
    (v.0 != 0).into()
);

/// Evaluates `$body` with `$T` as the Rust type of `$dtype`. This compiles the body nine times,
/// so prefer `with_compute_type!` outside casts.
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::base::dtype::with_element!(@arms $dtype, $T, $body;
            F32 f32, F64 f64, F16 half::f16, U8 u8, I32 i32, I8 i8, I64 i64,
            Bool $crate::base::dtype::BoolByte, BF16 half::bf16)
    };
    (@arms $dtype:expr, $T:ident, $body:expr; $($variant:ident $type:ty),*) => {
        match $dtype {
            $($crate::base::DType::$variant => {
                type $T = $type;
                $body
            })*
        }
    };
}

/// Evaluates `$body` with `$T` as `f32`, `f64` or `i64`: the compute type of `$dtype`.
macro_rules! with_compute_type {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype.compute_type() {
            $crate::base::DType::F32 => {
                type $T = f32;
                $body
            }
            $crate::base::DType::F64 => {
                type $T = f64;
                $body
            }
            _ => {
                type $T = i64;
                $body
            }
        }
    };
}

pub(crate) use {with_compute_type, with_element};
