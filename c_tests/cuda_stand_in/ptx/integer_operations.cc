// Integer, bit and predicate operations. One loop serves every width.
#include "lanes.h"

namespace {
using i128 = __int128;

i128 widen(u64 value, u64 sign) { return sign ? i128(extend(value, sign)) : i128(value); }

u64 high_product(u64 a, u64 b, u64 bits, u64 sign) {
  if (bits < 64) return u64(extend(a, sign)) * u64(extend(b, sign)) >> bits;
  return static_cast<unsigned __int128>(widen(a, sign)) * widen(b, sign) >> 64;
}

// Division by zero is unspecified, and raises nothing.
u64 divide(u64 a, u64 b, u64 sign) {
  if (!b) return ~0ul;
  if (!((a | b) >> 32) && !((a | b) & sign)) return u32(a) / u32(b);
  if (!sign) return a / b;
  return extend(b, sign) == -1 ? -a : extend(a, sign) / extend(b, sign);
}

u64 clamp_to_s32(i64 value) { return std::clamp<i64>(value, INT32_MIN, INT32_MAX); }

u64 shift_right(u64 a, u64 count, u64 sign) {
  u64 fill = a & sign ? ~0ul : 0;
  return (count < 64 ? (extend(a, sign) ^ fill) >> (count & 63) : 0) ^ fill;
}

u64 extract_field(u64 a, u64 start, u64 length, u64 bits, u64 sign) {
  u64 field = shift_right(a, start, sign) & low_bits(length);
  return sign && length && length < bits ? extend(field, 1ul << (length - 1)) : field;
}

u64 insert_field(u64 field, u64 into, u64 start, u64 length) {
  if (start >= 64) return into;
  u64 mask = low_bits(length) << start;
  return (into & ~mask) | (field << start & mask);
}

u64 permute_bytes(u64 bytes, u64 selectors) {
  u64 result = 0;
  for (int i = 0; i < 4; i++, selectors >>= 4) {
    u64 byte = bytes >> (selectors & 7) * 8 & 255;
    result |= (selectors & 8 ? (byte >> 7) * 255 : byte) << i * 8;
  }
  return result;
}

u64 look_up_bits(u64 a, u64 b, u64 c, u64 table) {
  u64 result = 0;
  for (int row = 0; row < 8; row++) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

u64 reverse_bits(u64 a) {
  a = (a & 0x5555555555555555) << 1 | (a >> 1 & 0x5555555555555555);
  a = (a & 0x3333333333333333) << 2 | (a >> 2 & 0x3333333333333333);
  return __builtin_bswap64((a & 0x0f0f0f0f0f0f0f0f) << 4 | (a >> 4 & 0x0f0f0f0f0f0f0f0f));
}

// The highest bit that differs from the sign, or -1.
i64 top_bit(u64 a, u64 sign) {
  if (a & sign) a = ~extend(a, sign);
  return a ? 63 - __builtin_clzl(a) : -1;
}

u64 product24(u64 a, u64 b, u64 sign) {
  return extend(a & 0xffffff, sign >> 8) * extend(b & 0xffffff, sign >> 8);
}
}  // namespace

const Operation* integer_operation(std::string_view name) {
  static constexpr Operation table[] = {
      {"mov", "tt", LANES(a)},
      {"add", "ttt", LANES(a + b)},
      {"sub", "ttt", LANES(a - b)},
      {"add.sat", "ttt", LANES(clamp_to_s32(extend(a, sign) + extend(b, sign)))},
      {"sub.sat", "ttt", LANES(clamp_to_s32(extend(a, sign) - extend(b, sign)))},
      {"mul.lo", "ttt", LANES(a * b)},
      {"mad.lo", "tttt", LANES(a * b + c)},
      {"mul.wide", "wtt", LANES(u64(extend(a, sign)) * extend(b, sign))},
      {"mad.wide", "wttw", LANES(u64(extend(a, sign)) * extend(b, sign) + c)},
      {"mul.hi", "ttt", LANES(high_product(a, b, bits, sign))},
      {"mad.hi", "tttt", LANES(high_product(a, b, bits, sign) + c)},
      {"mul24.lo", "ttt", LANES(product24(a, b, sign))},
      {"mad24.lo", "tttt", LANES(product24(a, b, sign) + c)},
      {"div", "ttt", LANES(divide(a, b, sign))},
      {"rem", "ttt", LANES(b ? a - divide(a, b, sign) * b : ~0ul)},
      {"neg", "tt", LANES(-a)},
      {"abs", "tt", LANES(a & sign ? -a : a)},
      {"sad", "tttt", LANES(c + ((a ^ sign) < (b ^ sign) ? b - a : a - b))},
      {"min", "ttt", LANES((a ^ sign) < (b ^ sign) ? a : b)},
      {"max", "ttt", LANES((a ^ sign) < (b ^ sign) ? b : a)},
      {"and", "ttt", LANES(a & b)},
      {"or", "ttt", LANES(a | b)},
      {"xor", "ttt", LANES(a ^ b)},
      {"not", "tt", LANES(~a)},
      {"cnot", "tt", LANES(a == 0)},
      {"lop3", "ttttu", LANES(look_up_bits(a, b, c, d))},
      {"shl", "ttu", LANES(b < 64 ? a << (b & 63) : 0)},
      {"shr", "ttu", LANES(shift_right(a, b, sign))},
      {"shf.l.wrap", "tttu", LANES((b << 32 | a) << (c & 31) >> 32)},
      {"shf.r.wrap", "tttu", LANES((b << 32 | a) >> (c & 31))},
      {"shf.l.clamp", "tttu", LANES((b << 32 | a) << (c < 32 ? c : 32) >> 32)},
      {"shf.r.clamp", "tttu", LANES((b << 32 | a) >> (c < 32 ? c : 32))},
      {"bfe", "ttuu", LANES(extract_field(a, b & 255, c & 255, bits, sign))},
      {"bfi", "tttuu", LANES(insert_field(a, b, c & 255, d & 255))},
      {"prmt", "tttt", LANES(permute_bytes(b << 32 | a, c))},
      {"popc", "ut", LANES(__builtin_popcountl(a))},
      {"clz", "ut", LANES(bits - 1 - top_bit(a, 0))},
      {"brev", "tt", LANES(reverse_bits(a) >> (64 - bits))},
      {"bfind", "ut", LANES(top_bit(a, sign))},
      {"bfind.shiftamt", "ut", LANES(top_bit(a, sign) < 0 ? ~0ul : bits - 1 - top_bit(a, sign))},
      {"selp", "tttp", LANES(c ? a : b)},
      {"setp.eq", "ptt", LANES(a == b)},
      {"setp.ne", "ptt", LANES(a != b)},
      {"setp.lt", "ptt", LANES((a ^ sign) < (b ^ sign))},
      {"setp.le", "ptt", LANES((a ^ sign) <= (b ^ sign))},
      {"setp.gt", "ptt", LANES((a ^ sign) > (b ^ sign))},
      {"setp.ge", "ptt", LANES((a ^ sign) >= (b ^ sign))},
      {"setp.lo", "ptt", LANES(a < b)},
      {"setp.ls", "ptt", LANES(a <= b)},
      {"setp.hi", "ptt", LANES(a > b)},
      {"setp.hs", "ptt", LANES(a >= b)},
      // Steps that the decoder builds other instructions from. No opcode has a space in it.
      {"join parts", "wtttt", LANES(a | b << bits | (c | d << bits) << (2 * bits & 63))},
      {"add with carry", "tttt", LANES(a + b + c)},
      {"sub with carry", "tttt", LANES(a - b - c)},
      {"carry of add", "pttt", LANES((i128(a) + b + c) >> bits != 0)},
      {"carry of sub", "pttt", LANES(i128(a) - b - c < 0)},
  };
  return find_named(table, name);
}
