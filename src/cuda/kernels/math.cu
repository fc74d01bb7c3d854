// The functions of base/math.rs, under the same names. The templates serve floats, and the
// overloads for I64 are exact.

#define UNARY(name, value) template <class T> DEVICE T name(T x) { return value; }
#define WITH_PARAMETERS(name, value) \
    template <class T> DEVICE T name(T x, F64 first, F64 second = 0) { \
        [[maybe_unused]] const T p = first, q = second; \
        return value; \
    }
#define ON_INTEGERS(name, value) DEVICE I64 name(I64 x) { return value; }
#define BINARY(name, value) template <class T> DEVICE T name(T a, T b) { return value; }
#define ON_TWO_INTEGERS(name, value) DEVICE I64 name(I64 a, I64 b) { return value; }

constexpr F64 PI = 3.141592653589793;

// Reflected to the positive side, raised by the recurrence, then the asymptotic series.
DEVICE F64 digamma(F64 x) {
    if (x <= 0 && x == floor(x)) return INFINITE;
    F64 sum = x <= 0 ? -PI * cospi(x) / sinpi(x) : 0;
    for (x = x <= 0 ? 1 - x : x; x < 12; x += 1) sum -= 1 / x;
    const F64 r = 1 / (x * x);
    return sum + log(x) - 0.5 / x - r * (1. / 12 - r * (1. / 120 - r * (1. / 252 - r * (1. / 240 - r / 132))));
}

UNARY(Abs, fabs(x))
UNARY(Arccos, acos(x))
UNARY(Arccosh, acosh(x))
UNARY(Arcsin, asin(x))
UNARY(Arcsinh, asinh(x))
UNARY(Arctan, atan(x))
UNARY(Arctanh, atanh(x))
UNARY(AsBrainFloat, widen(To<BF16>::from(x)))
UNARY(AsHalf, widen(To<F16>::from(x)))
UNARY(BitwiseNot, -1 - x)
UNARY(Cbrt, cbrt(x))
UNARY(Ceil, ceil(x))
UNARY(Cos, cos(x))
UNARY(Cosh, cosh(x))
UNARY(Degrees, x * T(180 / PI))
UNARY(Digamma, digamma(x))
UNARY(Erf, erf(x))
UNARY(Erfinv, erfinv(x))
UNARY(Exp, exp(x))
UNARY(Expm1, expm1(x))
UNARY(Floor, floor(x))
UNARY(Gamma, tgamma(x))
UNARY(Gammaln, lgamma(x))
UNARY(Gelu, T(0.5) * x * erfc(x * T(-0.7071067811865476)))
UNARY(GeluSlope, T(0.5) * erfc(x * T(-0.7071067811865476)) + x * exp(x * x * T(-0.5)) * T(0.3989422804014327))
UNARY(IsFinite, fabs(x) < INFINITE)
UNARY(IsInfinite, fabs(x) == INFINITE)
UNARY(Log, log(x))
UNARY(Log10, log10(x))
UNARY(Log1p, log1p(x))
UNARY(Log2, log2(x))
UNARY(LogicalNot, x == 0)
UNARY(Negative, -x)
UNARY(Radians, x * T(PI / 180))
UNARY(Rcbrt, 1 / cbrt(x))
UNARY(Reciprocal, 1 / x)
UNARY(Relu, x < 0 ? 0 : x)
UNARY(Rint, x - floor(x) <= T(0.5) ? floor(x) : ceil(x))
UNARY(Round, round(x))
UNARY(RoundEven, rint(x))
UNARY(Rsqrt, 1 / sqrt(x))
UNARY(Selu, T(1.0507009873554805) * (x > 0 ? x : T(1.6732632423543773) * expm1(x)))
UNARY(Sigmoid, 1 / (1 + exp(-x)))
UNARY(Sign, (x > 0) - (x < 0))
UNARY(Sin, sin(x))
UNARY(Sinh, sinh(x))
UNARY(Softrelu, (x > 0 ? x : 0) + log1p(exp(-fabs(x))))
UNARY(Softsign, x / (1 + fabs(x)))
UNARY(Sqrt, sqrt(x))
UNARY(Square, x * x)
UNARY(Tan, tan(x))
UNARY(Tanh, tanh(x))
UNARY(Trunc, trunc(x))
WITH_PARAMETERS(Clip, x > q ? q : x < p ? p : x)
WITH_PARAMETERS(Elu, x < 0 ? p * expm1(x) : x)
WITH_PARAMETERS(HardSigmoid, Clip(p * x + q, 0, 1))
WITH_PARAMETERS(LeakyRelu, x > 0 ? x : p * x)
WITH_PARAMETERS(SmoothL1, fabs(x) > 1 / (p * p) ? fabs(x) - T(0.5) / (p * p) : T(0.5) * p * p * x * x)

ON_INTEGERS(Negative, -(U64)x)
ON_INTEGERS(Abs, x < 0 ? Negative(x) : x)
ON_INTEGERS(BitwiseNot, ~x)
ON_INTEGERS(Ceil, x)
ON_INTEGERS(Floor, x)
ON_INTEGERS(Rint, x)
ON_INTEGERS(Round, x)
ON_INTEGERS(RoundEven, x)
ON_INTEGERS(Square, (U64)x * x)
ON_INTEGERS(Trunc, x)
DEVICE I64 Clip(I64 x, F64 low, F64 high) { return x > high ? (I64)high : x < low ? (I64)low : x; }

DEVICE I64 least_common_multiple(U64 a, U64 b) {
    U64 divisor = a;
    for (U64 rest = b; rest != 0;) {
        const U64 next = divisor % rest;
        divisor = rest;
        rest = next;
    }
    return divisor == 0 ? 0 : a / divisor * b;
}

// A negative exponent gives the true value truncated toward zero, and 0 for a zero base.
DEVICE I64 integer_power(I64 base, I64 exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    U64 result = 1, factor = base;
    for (U64 bits = Abs(exponent); bits > 0; bits >>= 1, factor *= factor) result *= bits & 1 ? factor : 1;
    return result;
}

// The whole part of the exponent is applied exactly, so it alone cannot overflow.
DEVICE F64 doubled(F64 value, F64 times) {
    const F64 whole = IsFinite(times) ? trunc(times) : 0;
    return scalbn(value, (int)whole) * exp2(times - whole);
}

template <class T> DEVICE T with_divisors_sign(T rest, T b) { return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest; }

BINARY(Add, a + b)
BINARY(Sub, a - b)
BINARY(Mul, a * b)
BINARY(Div, a / b)
BINARY(Mod, b == 0 ? 0 : with_divisors_sign(fmod(a, b), b))
BINARY(Power, b == 2 ? a * a : pow(a, b))
BINARY(Maximum, a > b || a != a ? a : b)
BINARY(Minimum, a < b || a != a ? a : b)
BINARY(Hypot, hypot(a, b))
BINARY(Arctan2, atan2(a, b))
BINARY(Copysign, copysign(a, b))
BINARY(Ldexp, doubled(a, b))
BINARY(Lcm, least_common_multiple(Abs(To<I64>::from(a)), Abs(To<I64>::from(b))))
BINARY(BitwiseAnd, To<I64>::from(a) & To<I64>::from(b))
BINARY(BitwiseOr, To<I64>::from(a) | To<I64>::from(b))
BINARY(BitwiseXor, To<I64>::from(a) ^ To<I64>::from(b))
BINARY(Equal, a == b)
BINARY(NotEqual, a != b)
BINARY(Greater, a > b)
BINARY(GreaterEqual, a >= b)
BINARY(Lesser, a < b)
BINARY(LesserEqual, a <= b)
BINARY(LogicalAnd, a != 0 && b != 0)
BINARY(LogicalOr, a != 0 || b != 0)
BINARY(LogicalXor, (a != 0) != (b != 0))
BINARY(WherePositive, b > 0 ? a : b <= 0 ? 0 : b)

ON_TWO_INTEGERS(Add, (U64)a + b)
ON_TWO_INTEGERS(Sub, (U64)a - b)
ON_TWO_INTEGERS(Mul, (U64)a * b)
ON_TWO_INTEGERS(Div, b == 0 ? 0 : b == -1 ? Negative(a) : a / b)
ON_TWO_INTEGERS(Mod, b == 0 || b == -1 ? 0 : with_divisors_sign(a % b, b))
ON_TWO_INTEGERS(Power, integer_power(a, b))
ON_TWO_INTEGERS(Hypot, hypot((F64)a, (F64)b))
ON_TWO_INTEGERS(Arctan2, atan2((F64)a, (F64)b))
ON_TWO_INTEGERS(Copysign, (a < 0) == (b < 0) ? a : Negative(a))
ON_TWO_INTEGERS(Ldexp, b >= 64 || b <= -64 ? 0 : b >= 0 ? (I64)((U64)a << b) : Copysign((I64)((U64)Abs(a) >> -b), a))
BINARY(Prelu, a > 0 ? a : Mul(a, b))

// The ways to put terms together.
struct Largest {
    template <class T> static DEVICE T start() { return To<T>::from(-INFINITE); }
    template <class T> static DEVICE T join(T a, T b) { return Maximum(a, b); }
};
struct Smallest {
    template <class T> static DEVICE T start() { return To<T>::from(INFINITE); }
    template <class T> static DEVICE T join(T a, T b) { return Minimum(a, b); }
};
struct LargestNumber : Largest {
    template <class T> static DEVICE T join(T a, T b) { return b > a ? b : a; }
};
struct Total {
    template <class T> static DEVICE T start() { return 0; }
    template <class T> static DEVICE T join(T a, T b) { return Add(a, b); }
};
struct Product {
    template <class T> static DEVICE T start() { return 1; }
    template <class T> static DEVICE T join(T a, T b) { return Mul(a, b); }
};

DEVICE void add_atomically(F32* sum, F32 value) { atomicAdd(sum, value); }
DEVICE void add_atomically(I64* sum, I64 value) { atomicAdd((U64*)sum, (U64)value); }
#if __CUDA_ARCH__ >= 600
DEVICE void add_atomically(F64* sum, F64 value) { atomicAdd(sum, value); }
#endif
