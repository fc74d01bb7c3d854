// Operations on registers: each is one expression, applied to all lanes in a loop that vectorises.
#pragma once

#include <algorithm>
#include <cstring>

#include "program.h"

template <class T>
T as(u64 bits) {
  std::conditional_t<sizeof(T) == 4, u32, u64> narrow = bits;
  T value;
  memcpy(&value, &narrow, sizeof value);
  return value;
}

template <class T>
u64 bits_of(T value) {
  std::conditional_t<sizeof(T) == 4, u32, u64> bits;
  memcpy(&bits, &value, sizeof value);
  return bits;
}

// The value of a zero-extended integer whose sign bit is `sign`, or 0 if it has none.
inline i64 extend(u64 value, u64 sign) { return (value ^ sign) - sign; }

// The expression sees the sources `a`, `b`, `c` and `d`, and the `bits` and `sign` of their type.
#define LANES(...)                                                                               \
  +[](const Instruction& in, u64* result, const u64* first, const u64* second, const u64* third, \
      const u64* fourth) {                                                                       \
    [[maybe_unused]] const u64 bits = in.type.bits, sign = in.type.sign();                       \
    const u64 result_mask = in.result_type.mask();                                               \
    _Pragma("GCC ivdep") for (int i = 0; i < WARP_SIZE; i++) {                                   \
      [[maybe_unused]] const u64 a = first[i], b = second[i], c = third[i], d = fourth[i];       \
      result[i] = u64(__VA_ARGS__) & result_mask;                                                \
    }                                                                                            \
  }

struct Operation {
  // The opcode, with the modifiers that change its meaning.
  const char* name;
  // The result, then the sources: t the instruction's type, w twice as wide, u .u32, p .pred.
  const char* signature;
  Compute compute;
};

template <size_t N>
const Operation* find_named(const Operation (&table)[N], std::string_view name) {
  for (const Operation& operation : table) {
    if (name == operation.name) return &operation;
  }
  return nullptr;
}

// These give null for a name that they do not know.
const Operation* integer_operation(std::string_view name);
const Operation* float_operation(std::string_view name, Type type);
Combine atomic_operation(std::string_view name, Type type);
Effect collective_operation(std::string_view name);

Compute conversion(Type to, Type from, bool saturates);
// `rounding` is a mode of <cfenv>.
u64 half_from_double(double value, Type half, int rounding);
double half_to_double(u64 bits, Type half);

Effect load_effect(Type type);
Effect store_effect(Type type);
void atomic_effect(Warp& warp, const Instruction& in, Mask lanes);
