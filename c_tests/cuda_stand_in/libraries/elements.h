// The floating-point elements that the stand-ins of NVIDIA's libraries read and write.
#pragma once

#include <cmath>
#include <cstdlib>
#include <cstring>

#include "../cuda_api.h"

#define EXPORT extern "C" __attribute__((visibility("default"))) int

enum class Element { F16, BF16, F32, F64 };

inline size_t size_of(Element kind) { return kind == Element::F64 ? 8 : kind == Element::F32 ? 4 : 2; }

// To the nearest number of so many binary digits, whose last is worth at least 2^least.
inline double rounded(double value, int digits, int least) {
  if (!std::isfinite(value) || value == 0) return value;
  int last = std::max(std::ilogb(value) - digits + 1, least);
  return std::ldexp(std::nearbyint(std::ldexp(value, -last)), last);
}

// With `as_tf32` a float32 has only the digits that the tensor cores take.
inline double load(Element kind, const void* array, size_t at, bool as_tf32) {
  if (kind == Element::F64) return static_cast<const double*>(array)[at];
  float value;
  if (kind == Element::F32) {
    value = static_cast<const float*>(array)[at];
    return as_tf32 ? rounded(value, 11, -136) : value;
  }
  std::uint32_t half = static_cast<const std::uint16_t*>(array)[at], bits = half << 16;
  if (kind == Element::F16) bits = (bits & 1u << 31) | (half & 0x7fff) << 13;
  if (kind == Element::F16 && (half & 0x7c00) == 0x7c00) bits |= 0xffu << 23;
  memcpy(&value, &bits, sizeof value);
  return kind == Element::F16 ? value * 0x1p112 : value;
}

// With CUDA_STAND_IN_WRONG_LIBRARY every result is off by one.
inline void store(Element kind, void* array, size_t at, double value) {
  static const bool is_wrong = getenv("CUDA_STAND_IN_WRONG_LIBRARY");
  value += is_wrong;
  if (kind == Element::F64) return void(static_cast<double*>(array)[at] = value);
  if (kind == Element::F32) return void(static_cast<float*>(array)[at] = value);
  float narrow = kind == Element::F16 ? rounded(value, 11, -24) * 0x1p-112 : rounded(value, 8, -133);
  std::uint32_t bits;
  memcpy(&bits, &narrow, sizeof bits);
  std::uint32_t size = std::isnan(value) ? 0x7fff : std::min((bits & ~(1u << 31)) >> 13, 0x7c00u);
  static_cast<std::uint16_t*>(array)[at] = kind == Element::F16 ? (bits >> 16 & 0x8000) | size : bits >> 16;
}

// The factors of a call are float64 for that type, and float32 for the others.
inline double factor(Element kind, const void* number) {
  return load(kind == Element::F64 ? kind : Element::F32, number, 0, false);
}
