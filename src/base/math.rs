//! The names of the scalar functions that every device implements.

use super::DType;

/// The most terms that a kernel adds up in float32 alone. Each can lose half a unit in the last place
/// of the total, and terms of one sign tend to lose it in the same direction.
pub const LONG_SUM: usize = 8192;
/// A longer sum is taken in stretches of so many terms, which are added up in float64.
pub const SUM_STRETCH: usize = 1024;

pub const SELU_ALPHA: f64 = 1.673_263_242_354_377_3;
pub const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unary {
    Abs,
    Arccos,
    Arccosh,
    Arcsin,
    Arcsinh,
    Arctan,
    Arctanh,
    /// To the nearest bfloat16.
    AsBrainFloat,
    /// To the nearest float16.
    AsHalf,
    /// Of an integer.
    BitwiseNot,
    Cbrt,
    Ceil,
    /// Into `[min, max]`. NaN stays NaN.
    Clip(f32, f32),
    Cos,
    Cosh,
    Degrees,
    Digamma,
    /// `x` if positive, else `alpha * (exp(x) - 1)`.
    Elu(f32),
    Erf,
    Erfinv,
    Exp,
    Expm1,
    Floor,
    Gamma,
    Gammaln,
    Gelu,
    /// The derivative of `Gelu`.
    GeluSlope,
    /// `alpha * x + beta`, clipped into `[0, 1]`.
    HardSigmoid(f32, f32),
    IsFinite,
    IsInfinite,
    /// `x` if positive, else `slope * x`.
    LeakyRelu(f32),
    Log,
    Log10,
    Log1p,
    Log2,
    LogicalNot,
    Negative,
    Radians,
    Rcbrt,
    Reciprocal,
    Relu,
    /// To the nearest integer, halves downward.
    Rint,
    /// To the nearest integer, halves away from zero.
    Round,
    /// To the nearest integer, halves to the even one.
    RoundEven,
    Rsqrt,
    Selu,
    Sigmoid,
    Sign,
    Sin,
    Sinh,
    /// The Huber loss with this sigma.
    SmoothL1(f32),
    Softrelu,
    Softsign,
    Sqrt,
    Square,
    Tan,
    Tanh,
    Trunc,
}

impl Unary {
    /// What storing a float32 in this dtype does to it, if that is a narrower float.
    pub fn rounding_to(dtype: DType) -> Option<Self> {
        match dtype {
            DType::F16 => Some(Self::AsHalf),
            DType::BF16 => Some(Self::AsBrainFloat),
            _ => None,
        }
    }

    /// The numbers that it holds.
    pub fn parameters(self) -> impl Iterator<Item = f32> {
        let both = match self {
            Self::Clip(p, q) | Self::HardSigmoid(p, q) => [Some(p), Some(q)],
            Self::Elu(p) | Self::LeakyRelu(p) | Self::SmoothL1(p) => [Some(p), None],
            _ => [None; 2],
        };
        both.into_iter().flatten()
    }
}

/// Comparisons and logical functions give 1 or 0. Integer arithmetic wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers truncate toward zero, and give 0 for a zero divisor.
    Div,
    /// Takes the sign of the divisor, and gives 0 for a zero divisor.
    Mod,
    Power,
    /// NaN if either is.
    Maximum,
    /// NaN if either is.
    Minimum,
    Hypot,
    /// The angle of the point `(b, a)`.
    Arctan2,
    /// The magnitude of `a` with the sign of `b`.
    Copysign,
    /// `a` times 2 to the power of `b`.
    Ldexp,
    /// The least common multiple. Like the bitwise functions, it is meant for integers.
    Lcm,
    BitwiseAnd,
    BitwiseOr,
    BitwiseXor,
    Equal,
    NotEqual,
    Greater,
    GreaterEqual,
    Lesser,
    LesserEqual,
    LogicalAnd,
    LogicalOr,
    LogicalXor,
    /// `a` if positive, else `a * b`.
    Prelu,
    /// `a` if `b` is positive, else 0.
    WherePositive,
}
