// Floating-point operations, conversions and atomics. The approximate ones are computed exactly.
#include <cfenv>
#include <cmath>

#include "lanes.h"

namespace {
// A NaN loses to a number, and -0 is below +0.
template <class T>
T lesser(T x, T y) {
  return x == y ? as<T>(bits_of(x) | bits_of(y)) : x < y || y != y ? x : y;
}

template <class T>
T flush_subnormal(T x) {
  return std::abs(x) < std::numeric_limits<T>::min() ? std::copysign(T(0), x) : x;
}

#define X as<T>(a)
#define Y as<T>(b)
#define REAL(...) LANES(bits_of<T>(__VA_ARGS__))

template <class T>
const Operation* operation_on(std::string_view name) {
  static constexpr Operation table[] = {
      {"add", "ttt", REAL(X + Y)},
      {"sub", "ttt", REAL(X - Y)},
      {"mul", "ttt", REAL(X * Y)},
      {"div", "ttt", REAL(X / Y)},
      {"fma", "tttt", REAL(std::fma(X, Y, as<T>(c)))},
      {"neg", "tt", REAL(-X)},
      {"abs", "tt", REAL(std::abs(X))},
      {"copysign", "ttt", REAL(std::copysign(Y, X))},
      {"min", "ttt", REAL(lesser(X, Y))},
      {"max", "ttt", REAL(-lesser(-X, -Y))},
      {"min.NaN", "ttt", REAL(X != X || Y != Y ? T(NAN) : lesser(X, Y))},
      {"max.NaN", "ttt", REAL(X != X || Y != Y ? T(NAN) : -lesser(-X, -Y))},
      {"rcp", "tt", REAL(1 / X)},
      {"sqrt", "tt", REAL(std::sqrt(X))},
      {"rsqrt", "tt", REAL(1 / std::sqrt(double(X)))},
      {"sin", "tt", REAL(std::sin(X))},
      {"cos", "tt", REAL(std::cos(X))},
      {"tanh", "tt", REAL(std::tanh(X))},
      {"lg2", "tt", REAL(std::log2(X))},
      {"ex2", "tt", REAL(std::exp2(X))},
      {"setp.eq", "ptt", LANES(X == Y)},
      {"setp.ne", "ptt", LANES((X < Y) | (X > Y))},
      {"setp.lt", "ptt", LANES(X < Y)},
      {"setp.le", "ptt", LANES(X <= Y)},
      {"setp.gt", "ptt", LANES(X > Y)},
      {"setp.ge", "ptt", LANES(X >= Y)},
      {"setp.equ", "ptt", LANES(!((X < Y) | (X > Y)))},
      {"setp.neu", "ptt", LANES(X != Y)},
      {"setp.ltu", "ptt", LANES(!(X >= Y))},
      {"setp.leu", "ptt", LANES(!(X > Y))},
      {"setp.gtu", "ptt", LANES(!(X <= Y))},
      {"setp.geu", "ptt", LANES(!(X < Y))},
      {"setp.num", "ptt", LANES(!std::isunordered(X, Y))},
      {"setp.nan", "ptt", LANES(std::isunordered(X, Y))},
      {"testp.finite", "pt", LANES(std::isfinite(X))},
      {"testp.infinite", "pt", LANES(std::isinf(X))},
      {"testp.number", "pt", LANES(X == X)},
      {"testp.notanumber", "pt", LANES(X != X)},
      {"testp.normal", "pt", LANES(std::isnormal(X) || X == 0)},
      {"testp.subnormal", "pt", LANES(std::fpclassify(X) == FP_SUBNORMAL)},
      // Steps that the decoder builds other instructions from. No opcode has a space in it.
      {"flush subnormal", "tt", REAL(flush_subnormal(X))},
      {"clamp to unit", "tt",
       REAL(X > 1   ? 1
            : X > 0 ? X
                    : 0)},
      {"round to whole", "tt", REAL(std::nearbyint(X))},
  };
  return find_named(table, name);
}

// Saturates. A NaN gives 0 if both types are narrow, and otherwise only the top bit.
template <class T>
u64 to_integer(T whole, Type to) {
  u64 top = 1ul << (to.bits - 1);
  if (whole != whole) return sizeof(T) == 8 || to.bits == 64 ? top : 0;
  if (to.sign()) return whole >= T(top) ? top - 1 : whole <= -T(top) ? top : u64(i64(whole));
  return whole >= 2 * T(top) ? to.mask() : whole <= 0 ? 0 : u64(whole);
}

u64 clamp_integer(u64 value, Type from, Type to) {
  u64 most = to.mask() - to.sign();
  if (value & from.sign()) return std::max(extend(value, from.sign()), i64(-to.sign()));
  return std::min(value, most);
}

template <class T>
Compute conversion_to(Type from) {
  if (from.is_half()) return REAL(half_to_double(a, in.type));
  if (from.is_float()) return from.bits == 32 ? REAL(as<float>(a)) : REAL(as<double>(a));
  return from.sign() ? REAL(extend(a, sign)) : REAL(a);
}

template <class T>
Compute conversion_from(Type to) {
  if (to.is_half()) return LANES(half_from_double(X, in.result_type, in.rounding));
  return LANES(to_integer(std::nearbyint(X), in.result_type));
}

int fraction_bits(Type half) { return half.kind == Type::BFLOAT ? 7 : 10; }
int exponent_bias(Type half) { return half.kind == Type::BFLOAT ? 127 : 15; }
u64 infinity_of(Type half) { return 0x7fff & ~low_bits(fraction_bits(half)); }
}  // namespace

const Operation* float_operation(std::string_view name, Type type) {
  return type.bits == 32 ? operation_on<float>(name) : operation_on<double>(name);
}

Compute conversion(Type to, Type from, bool saturates) {
  if (to.is_float() && !to.is_half()) {
    return to.bits == 32 ? conversion_to<float>(from) : conversion_to<double>(from);
  }
  if (from.is_float()) {
    return from.bits == 32 ? conversion_from<float>(to) : conversion_from<double>(to);
  }
  return saturates ? LANES(clamp_integer(a, in.type, in.result_type)) : LANES(extend(a, sign));
}

double half_to_double(u64 bits, Type half) {
  int fraction = fraction_bits(half), exponent = (bits & 0x7fff) >> fraction;
  u64 digits = (bits & low_bits(fraction)) | u64(exponent > 0) << fraction;
  double size = std::ldexp(digits, std::max(exponent, 1) - exponent_bias(half) - fraction);
  if ((bits & 0x7fff) >= infinity_of(half)) size = bits & low_bits(fraction) ? NAN : INFINITY;
  return bits & 0x8000 ? -size : size;
}

u64 half_from_double(double value, Type half, int rounding) {
  if (value != value) return 0x7fff;
  u64 sign = std::signbit(value) ? 0x8000 : 0;
  if (value == 0 || std::isinf(value)) return sign | (value == 0 ? 0 : infinity_of(half));
  int fraction = fraction_bits(half), least = 1 - exponent_bias(half);
  int exponent = std::max(std::ilogb(value), least);
  double scaled = std::ldexp(std::abs(value), fraction - exponent), below = std::floor(scaled);
  bool nearest = rounding == FE_TONEAREST, away = rounding == (sign ? FE_DOWNWARD : FE_UPWARD);
  double rest = scaled - below;
  bool up = nearest ? rest > 0.5 || (rest == 0.5 && u64(below) % 2) : away && rest > 0;
  u64 size = (u64(exponent - least) << fraction) + u64(below) + up;
  return sign | std::min(size, infinity_of(half) - !(nearest || away));
}

#define COMBINE(...)                                                                       \
  +[]([[maybe_unused]] u64 a, u64 b, [[maybe_unused]] u64 c, [[maybe_unused]] Type type) { \
    return u64(__VA_ARGS__);                                                               \
  }

Combine atomic_operation(std::string_view name, Type type) {
  if (type.is_float()) {
    if (name != "add") return nullptr;
    if (type.bits == 64) return COMBINE(bits_of(as<double>(a) + as<double>(b)));
    if (type.bits == 32) return COMBINE(bits_of(as<float>(a) + as<float>(b)));
    return COMBINE(
        half_from_double(half_to_double(a, type) + half_to_double(b, type), type, FE_TONEAREST));
  }
  if (name == "add") return COMBINE(a + b);
  if (name == "min") return COMBINE((a ^ type.sign()) < (b ^ type.sign()) ? a : b);
  if (name == "max") return COMBINE((a ^ type.sign()) < (b ^ type.sign()) ? b : a);
  if (name == "and") return COMBINE(a & b);
  if (name == "or") return COMBINE(a | b);
  if (name == "xor") return COMBINE(a ^ b);
  if (name == "inc") return COMBINE(a >= b ? 0 : a + 1);
  if (name == "dec") return COMBINE(a == 0 || a > b ? b : a - 1);
  if (name == "exch") return COMBINE(b);
  if (name == "cas") return COMBINE(a == b ? c : a);
  return nullptr;
}
