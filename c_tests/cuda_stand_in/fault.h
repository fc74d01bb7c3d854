// How the stand-in fails: a Fault is thrown, and the exported call turns it into a status.
#pragma once

#include <string>

#include "cuda_api.h"

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i64 = std::int64_t;

// Fresh memory reads as a huge negative number in every type, and as a wild address.
constexpr u8 POISON = 0xF7;

struct Fault {
  CUresult code;
  std::string message;
  bool sticky;
};

[[gnu::format(printf, 1, 2)]] std::string format(const char* pattern, ...);
// Fails this call and every later one.
[[noreturn, gnu::format(printf, 2, 3)]] void fault(CUresult code, const char* pattern, ...);
// Fails this call only.
[[noreturn, gnu::format(printf, 2, 3)]] void refuse(CUresult code, const char* pattern, ...);
