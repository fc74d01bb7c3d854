// Expressions of `a`, `b` and `c`, compiled by NVRTC and by the host's compiler, must agree on
// every pair of awkward values and on random ones.
#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <random>

#include "harness.h"

using namespace std;

namespace {
constexpr size_t COUNT = 2000;
// Holds every value of every type exactly.
using Exact = long double;
using i128 = __int128;
using u128 = unsigned __int128;

template <class To, class From>
To cast_bits(From from) {
  To to{};
  memcpy(&to, &from, min(sizeof to, sizeof from));
  return to;
}

struct Kind {
  const char* name;
  size_t bytes;
  bool real;
  Exact (*value)(u64 bits);
};
#define KIND(T)                                                                               \
  Kind {                                                                                      \
    #T, sizeof(T), is_floating_point_v<T>, [](u64 bits) { return Exact(cast_bits<T>(bits)); } \
  }
const Kind KIND_float = KIND(float), KIND_double = KIND(double), KIND_i8 = KIND(i8),
           KIND_u8 = KIND(u8), KIND_i16 = KIND(i16), KIND_u16 = KIND(u16), KIND_i32 = KIND(i32),
           KIND_u32 = KIND(u32), KIND_i64 = KIND(i64), KIND_u64 = KIND(u64);

struct Case {
  Kind result, operand;
  // Statements that set `r`.
  string device;
  // Takes the operands' bits.
  Exact (*host)(u64, u64, u64);
  // In units of the last place, of the result or of `floor` if that is larger.
  int tolerance = 0;
  Exact floor = 0;
};
vector<Case> cases;

#define HOST(R, T, ...)                                                               \
  [](u64 x, u64 y, u64 z) {                                                           \
    [[maybe_unused]] T a = cast_bits<T>(x), b = cast_bits<T>(y), c = cast_bits<T>(z); \
    return Exact(R(__VA_ARGS__));                                                     \
  }
#define CASE(R, T, device, host, ...) \
  cases.push_back({KIND_##R, KIND_##T, device, HOST(R, T, host), __VA_ARGS__})
#define GIVES(R, T, device, host) CASE(R, T, "r = " #device, host)
#define SAME(T, both) CASE(T, T, "r = " #both, both)
#define ASM(R, T, text, host) CASE(R, T, assembly(text, KIND_##R, KIND_##T), host)
#define CLOSE(both, ...)                               \
  CASE(float, float, "r = " #both, both, __VA_ARGS__); \
  CASE(double, double, "r = " #both, both, __VA_ARGS__)

string assembly(const string& text, Kind result, Kind operand) {
  auto letter = [](Kind kind) { return (kind.real ? "  fd" : " hrl")[__builtin_ctz(kind.bytes)]; };
  string in = string("\"") + letter(operand) + "\"";
  return "asm(\"{" + text + ";}\" : \"=" + letter(result) + "\"(r) : " + in + "(a), " + in +
         "(b), " + in + "(c))";
}

template <class T>
T saturated(Exact whole) {
  return clamp<Exact>(whole, numeric_limits<T>::min(), numeric_limits<T>::max());
}

#define ROUNDED(mode, ...)             \
  [&] {                                \
    fesetround(mode);                  \
    volatile auto value = __VA_ARGS__; \
    fesetround(FE_TONEAREST);          \
    return value;                      \
  }()

u32 float_bits(float value) { return cast_bits<u32>(value); }
float from_half(u16 bits) { return cast_bits<_Float16>(bits); }
float bfloat_nearest(float a) {
  u32 bits = float_bits(a);
  return isnan(a) ? a : cast_bits<float>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
}
// The greatest half that is not above `a`.
float half_below(float a) {
  u16 nearest = cast_bits<u16>(_Float16(a));
  return from_half(from_half(nearest) > a ? nearest + (signbit(a) ? 1 : -1) : nearest);
}
u64 reversed(u64 a, int bits) {
  return bits ? (a & 1) << (bits - 1) | reversed(a >> 1, bits - 1) : 0;
}
u32 byte_of(u64 pair, u32 selector) { return u8(pair >> (selector & 7) * 8); }

#define INTEGER_CASES(T)                                                      \
  SAME(T, u64(a) * u64(b) - u64(c) + (a < b ? a : c) + ((a | b) ^ (~c & a))); \
  SAME(T, b == 0 || b == T(-1) ? c : T(a / b) ^ T(a % b));                    \
  SAME(T, (a / 7) ^ (b % 10) ^ (c / 4));                                      \
  SAME(T, (a >> (b & (sizeof a * 8 - 1))) ^ (u64(c) << (b & 7)));             \
  SAME(T, (a <= b) + 2 * (a > c) + 4 * (a != b && b >= c) + 8 * (a == c));    \
  GIVES(T, T, max(min(a, b), c), max(min(a, b), c));                          \
  GIVES(float, T, a, a);                                                      \
  GIVES(double, T, a, a);                                                     \
  GIVES(i64, T, a, a)

void add_integer_cases() {
  INTEGER_CASES(i8);
  INTEGER_CASES(u8);
  INTEGER_CASES(i16);
  INTEGER_CASES(u16);
  INTEGER_CASES(i32);
  INTEGER_CASES(u32);
  INTEGER_CASES(i64);
  INTEGER_CASES(u64);
  GIVES(i32, i32, __mulhi(a, b), i64(a) * b >> 32);
  GIVES(u32, u32, __umulhi(a, b), u64(a) * b >> 32);
  GIVES(i64, i64, __mul64hi(a, b), i128(a) * b >> 64);
  GIVES(u64, u64, __umul64hi(a, b), u128(a) * b >> 64);
  GIVES(i64, i32, i64(a) * b + c, i64(a) * b + c);
  GIVES(i32, i32, __mul24(a, b), i64(i32(u32(a) << 8) >> 8) * (i32(u32(b) << 8) >> 8));
  GIVES(u32, i32, __sad(a, b, c), abs(i64(a) - b) + c);
  GIVES(u32, i32, abs(a), abs(i64(a)));
  GIVES(i32, u32, __clz(a) + 64 * __popc(b),
        (a ? __builtin_clz(a) : 32) + 64 * __builtin_popcount(b));
  GIVES(i32, u64, __clzll(a) + 128 * __ffsll(b),
        (a ? __builtin_clzl(a) : 64) + 128 * __builtin_ffsl(b));
  GIVES(u64, u64, __brevll(a) ^ __brev(b), reversed(a, 64) ^ reversed(b, 32));
  GIVES(u16, u32, __byte_perm(a, b, c),
        byte_of(u64(b) << 32 | a, c) | byte_of(u64(b) << 32 | a, c >> 4) << 8);
  GIVES(u32, u32, __funnelshift_l(a, b, c), (u64(b) << 32 | a) << c % 32 >> 32);
  GIVES(u32, u32, __funnelshift_rc(a, b, c), (u64(b) << 32 | a) >> min(c, 32u));
  SAME(u64, (a << 13 | a >> 51) + (b >> 9 & 0x3ff));
  ASM(i32, i32, "bfe.s32 %0, %1, 5, 9", i32(u32(a) << 18) >> 23);
  ASM(i32, i32, "bfe.s32 %0, %1, 28, 9", a >> 28);
  ASM(u32, u32, "bfi.b32 %0, %1, %2, 4, 8", (b & ~0xff0) | (a & 255) << 4);
  ASM(u32, u32, "lop3.b32 %0, %1, %2, %3, 0xCA", (a & b) | (~a & c));
  ASM(i32, i32, "bfind.s32 %0, %1", 30 - __builtin_clrsb(a));
  ASM(i32, i32, "shr.s32 %0, %1, %2", a >> min<u32>(b, 31));
  ASM(u32, u32, "shl.b32 %0, %1, %2", b > 31 ? 0 : a << b);
  ASM(i32, i32, "add.sat.s32 %0, %1, %2", saturated<i32>(i64(a) + b));
  ASM(i32, i32, "cvt.sat.s8.s32 %0, %1", saturated<i8>(a));
  ASM(u16, i64, "cvt.sat.u16.s64 %0, %1", saturated<u16>(a));
  ASM(i32, i32, "slct.s32.s32 %0, %1, %2, %3", c >= 0 ? a : b);
  ASM(i32, i32, "set.lt.s32.s32 %0, %1, %2", -(a < b));
  ASM(i32, i32,
      ".reg .pred p, q; setp.gt.s32 p, %3, 0; setp.lt.and.s32 p|q, %1, %2, !p; selp.s32 %0, 1, 0, "
      "q",
      a >= b && c <= 0);
  ASM(u32, u32, ".reg .u32 t; mad.lo.cc.u32 t, %1, %2, %3; madc.hi.u32 %0, %1, %2, 0",
      (u64(a) * b + c) >> 32);
  ASM(u64, u64, ".reg .u64 t; sub.cc.u64 t, %1, %2; subc.u64 %0, %3, 0", c - (a < b));
  ASM(u64, u64, ".reg .b16 w, x, y, z; mov.b64 {w, x, y, z}, %1; mov.b64 %0, {x, y, z, w}",
      a >> 16 | a << 48);
  ASM(u32, u32, ".reg .b8 w, x, y, z; mov.b32 {w, x, y, z}, %1; mov.b32 %0, {z, y, x, w}",
      __builtin_bswap32(a));
  ASM(u32, u32,
      ".reg .u32 i; and.b32 i, %1, 1; table: .branchtargets even, odd; brx.idx i, table; "
      "even: mov.u32 %0, %2; bra done; odd: mov.u32 %0, %3; done: mov.u32 i, 0",
      a & 1 ? c : b);
}

#define ROUNDING_CASES(mode, suffix, whole)                                                     \
  GIVES(float, float, __fadd_##suffix(a, b), ROUNDED(mode, a + b));                             \
  GIVES(float, float, __fmaf_##suffix(a, b, c), ROUNDED(mode, fma(a, b, c)));                   \
  GIVES(double, double, __ddiv_##suffix(a, b), ROUNDED(mode, a / b));                           \
  GIVES(float, double, __double2float_##suffix(a), ROUNDED(mode, float(a)));                    \
  GIVES(float, i64, __ll2float_##suffix(a), ROUNDED(mode, float(a)));                           \
  GIVES(double, u64, __ull2double_##suffix(a), ROUNDED(mode, double(Exact(a))));                \
  GIVES(i32, float, __float2int_##suffix(a), isnan(a) ? 0 : saturated<i32>(whole(a)));          \
  GIVES(u32, float, __float2uint_##suffix(a), isnan(a) ? 0 : saturated<u32>(whole(a)));         \
  GIVES(i64, double, __double2ll_##suffix(a), saturated<i64>(isnan(a) ? -INFINITY : whole(a))); \
  CLOSE(whole(a), 0)

void add_conversion_cases() {
  ROUNDING_CASES(FE_TONEAREST, rn, rint);
  ROUNDING_CASES(FE_TOWARDZERO, rz, trunc);
  ROUNDING_CASES(FE_DOWNWARD, rd, floor);
  ROUNDING_CASES(FE_UPWARD, ru, ceil);
  GIVES(u64, float, a, isnan(a) ? 1ul << 63 : saturated<u64>(trunc(a)));
  GIVES(float, float, __saturatef(a), a > 0 ? min(a, 1.f) : 0);
  ASM(i32, float, "cvt.rzi.s8.f32 %0, %1", isnan(a) ? 0 : saturated<i8>(trunc(a)));
  ASM(float, float, "mul.ftz.f32 %0, %1, 0f40000000", isnormal(a) ? 2 * a : a * (isinf(a) != 0));
  ASM(float, float, "set.geu.f32.f32 %0, %1, %2", !(a < b));
  ASM(float, u16, "cvt.f32.f16 %0, %1", from_half(a));
  ASM(float, u16, "cvt.f32.bf16 %0, %1", cast_bits<float>(u32(a) << 16));
#define THROUGH(half, steps) ".reg .b16 h; " steps "; cvt.f32." half " %0, h"
  ASM(float, float, THROUGH("f16", "cvt.rn.f16.f32 h, %1"), _Float16(a));
  ASM(float, double, THROUGH("f16", "cvt.rn.f16.f64 h, %1"), _Float16(a));
  ASM(float, i32, THROUGH("f16", "cvt.rn.f16.s32 h, %1"), _Float16(a));
  ASM(float, float, THROUGH("f16", "cvt.rm.f16.f32 h, %1"), half_below(a));
  ASM(float, float, THROUGH("f16", "cvt.rp.f16.f32 h, %1"), -half_below(-a));
  ASM(float, float, THROUGH("bf16", "cvt.rn.bf16.f32 h, %1"), bfloat_nearest(a));
  ASM(float, float, THROUGH("bf16", "cvt.rz.bf16.f32 h, %1"),
      isnan(a) ? a : cast_bits<float>(float_bits(a) & 0xffff0000));
  ASM(float, u16, THROUGH("f16", "mul.f16 h, %1, %2"), _Float16(from_half(a) * from_half(b)));
  ASM(float, float, THROUGH("f16", ".reg .b32 p; cvt.rn.f16x2.f32 p, %1, %2; mov.b32 {_, h}, p"),
      _Float16(a));
}

void add_math_cases() {
  CLOSE(a * b, 0);
  CLOSE(a / b - c, 0);
  CLOSE(1 / a, 0);
  CLOSE(sqrt(a), 0);
  CLOSE(-fabs(a), 0);
  CLOSE(copysign(a, b), 0);
  CLOSE(round(a), 0);
  CLOSE(fdim(a, b), 0);
  CLOSE(nextafter(a, b), 0);
  CLOSE(fmin(a, b) + 1, 0);
  CLOSE(fmax(a, b) + 1, 0);
  CLOSE(fmod(a, b), 0);
  CLOSE(remainder(a, b), 0);
  CLOSE(ldexp(a, 5), 0);
  CLOSE(logb(a), 0);
  CLOSE((a < b) + 2 * !(a <= c) + 4 * (a != b) + 8 * !(b > c) + 16 * (a == c) + 32 * (a >= b), 0);
  CLOSE(!isnan(a) + 2 * !isinf(b) + 4 * !isfinite(c) + 8 * !signbit(a), 0);
  CLOSE(exp(a), 3);
  CLOSE(exp2(a), 3);
  CLOSE(expm1(a), 3);
  CLOSE(pow(a, b), 5);
  CLOSE(log(a), 3);
  CLOSE(log2(a), 3);
  CLOSE(log10(a), 3);
  CLOSE(log1p(a), 3);
  CLOSE(sin(a), 3);
  CLOSE(cos(a), 3);
  CLOSE(tan(a), 5);
  CLOSE(atan2(a, b), 4);
  CLOSE(asin(a), 4);
  CLOSE(acos(a), 4);
  CLOSE(atan(a), 3);
  CLOSE(cbrt(a), 4);
  CLOSE(sinh(a), 4);
  CLOSE(cosh(a), 4);
  CLOSE(tanh(a), 4);
  CLOSE(hypot(a, b), 4);
  CLOSE(asinh(a), 4);
  CLOSE(acosh(a), 5);
  CLOSE(atanh(a), 4);
  CLOSE(erf(a), 3);
  CLOSE(erfc(a), 6);
  CLOSE(tgamma(a), 12);
  CLOSE(lgamma(a), 32, 1);
  // The host has no inverse of erf.
  CASE(float, float, "r = erf(erfinv(a))", abs(a) <= 1 ? a : NAN, 6);
  CASE(double, double, "r = erf(erfinv(a))", abs(a) <= 1 ? a : NAN, 8);
  CASE(float, float, "r = rsqrt(a)", 1 / sqrt(a), 2);
  CASE(double, double, "r = rsqrt(a)", 1 / sqrt(a), 2);
  CASE(float, float, "r = __sinf(a) * __cosf(b)", sin(a) * cos(b), 4);
  CASE(float, float, "r = __log2f(a)", log2(a), 2);
  CASE(float, float, assembly("tanh.approx.f32 %0, %1", KIND_float, KIND_float), tanh(a), 2);
}

// Three columns of operands, as bits.
vector<u64> operands(const Kind& kind) {
  auto real = [&](double value) {
    return kind.bytes == 4 ? float_bits(value) : cast_bits<u64>(value);
  };
  u64 top = 1ul << (kind.bytes * 8 - 1);
  vector<u64> awkward{0, 1, top, top - 1};
  if (!kind.real)
    awkward.insert(awkward.end(), {~0ul, top + 1, 2, 31, 32, 33, 64, 255, 65520, -7ul});
  for (double value : {1., .5, 2.5, 3., 65520., 6e-8, 0x1p31, 0x1p63, 1e30, 1e-40, HUGE_VAL}) {
    if (kind.real) awkward.insert(awkward.end(), {real(value), real(-value)});
  }
  mt19937_64 random(kind.bytes);
  vector<u64> columns(3 * COUNT);
  for (size_t i = 0; i < columns.size(); i++) {
    double spread = ldexp(double(i64(random())), int(random() % 10) - 66);
    columns[i] = i % 4 == 0 ? random() : kind.real ? real(spread) : i64(random()) >> random() % 64;
    if (kind.real && isnan(kind.value(columns[i]))) columns[i] = real(NAN);
  }
  for (size_t i = 0, count = awkward.size(); i < count * count; i++) {
    columns[i] = awkward[i % count];
    columns[COUNT + i] = awkward[i / count];
  }
  return columns;
}

bool agrees(const Case& test, Exact got, Exact wanted) {
  if (isnan(got) || isnan(wanted)) return isnan(got) && isnan(wanted);
  if (!test.tolerance) return got == wanted && signbit(got) == signbit(wanted);
  bool single = test.result.bytes == 4;
  Exact scale = max({abs(wanted), test.floor, single ? 0x1p-126L : 0x1p-1022L});
  if (isinf(wanted)) return got == wanted;
  return abs(got - wanted) <= test.tolerance * ldexp(scale, single ? -23 : -52);
}

void run_case(const Case& test, CUfunction function, const vector<u64>& columns) {
  CUdeviceptr input = upload(columns), output = allocate(COUNT * 8);
  OK(launch(function, {COUNT / 100, 100}, output, input));
  vector<u64> results = download<u64>(output, COUNT);
  char problem[300] = "";
  for (size_t i = 0; i < COUNT && !*problem; i++) {
    u64 a = columns[i], b = columns[COUNT + i], c = columns[2 * COUNT + i];
    Exact got = test.result.value(results[i]), wanted = test.host(a, b, c);
    if (agrees(test, got, wanted)) continue;
    auto value = test.operand.value;
    snprintf(problem, sizeof problem, " gives %.20Lg, not %.20Lg, on %s %.20Lg, %.20Lg, %.20Lg",
             got, wanted, test.operand.name, value(a), value(b), value(c));
  }
  check(!*problem, test.device + problem);
  OK(cuMemFree_v2(input));
  OK(cuMemFree_v2(output));
}
}  // namespace

void test_expressions() {
  add_integer_cases();
  add_conversion_cases();
  add_math_cases();
  string source = "const int COUNT = " + to_string(COUNT) + R"(;
    #define CASE(name, R, T, ...) KERNEL name(u64* out, const u64* in) { \
      int i = blockIdx.x * blockDim.x + threadIdx.x; \
      T a = *(T*)&in[i], b = *(T*)&in[COUNT + i], c = *(T*)&in[2 * COUNT + i]; \
      R r; __VA_ARGS__; *(R*)&out[i] = r; }
  )";
  for (size_t i = 0; i < cases.size(); i++) {
    source += "CASE(case" + to_string(i) + ", " + cases[i].result.name + ", " +
              cases[i].operand.name + ", " + cases[i].device + ")\n";
  }
  CUmodule module = load(compile(source));
  for (size_t i = 0; i < cases.size(); i++) {
    run_case(cases[i], kernel(module, "case" + to_string(i)), operands(cases[i].operand));
  }
  OK(cuModuleUnload(module));
}
