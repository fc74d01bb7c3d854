// A kernel after decoding: instructions that work on all 32 lanes of a warp at once.
#pragma once

#include <string_view>
#include <vector>

#include "../fault.h"

constexpr int WARP_SIZE = 32;
// One bit for each lane.
using Mask = u32;
constexpr Mask ALL_LANES = ~0u;

// A register holds its value zero-extended, whatever its type. A predicate is 0 or 1.
struct alignas(64) Register {
  u64 lane[WARP_SIZE];
};
// An index into a warp's registers. Constants have slots too.
using Slot = u32;
constexpr Slot ZERO = 0;
// Where unwanted results go.
constexpr Slot SINK = 1;

constexpr u64 low_bits(u64 count) { return count >= 64 ? ~0ul : (1ul << count) - 1; }

struct Type {
  enum Kind : u8 { BITS, UNSIGNED, SIGNED, FLOAT, BFLOAT, PREDICATE } kind = BITS;
  u8 bits = 0;

  bool is_float() const { return kind == FLOAT || kind == BFLOAT; }
  bool is_half() const { return is_float() && bits == 16; }
  u64 mask() const { return low_bits(bits); }
  u64 sign() const { return kind == SIGNED ? 1ul << (bits - 1) : 0; }
};
constexpr Type PRED{Type::PREDICATE, 1}, U32{Type::UNSIGNED, 32}, S32{Type::SIGNED, 32},
    U64{Type::UNSIGNED, 64}, F32{Type::FLOAT, 32}, F64{Type::FLOAT, 64};

// The top byte of a generic address names its space. Outside global memory each variable has
// addresses of its own, far from the next one's, so that its bounds can be checked.
enum class Space : u8 { GLOBAL, SHARED, LOCAL, PARAM, GENERIC };
constexpr int SPACE_SHIFT = 56, VARIABLE_SHIFT = 21;
constexpr u64 VARIABLE_START = 1 << (VARIABLE_SHIFT - 1);
constexpr u64 window(Space space) { return u64(space) << SPACE_SHIFT; }

struct Variable {
  std::string_view name;
  Space space;
  // Within a block's shared memory, a thread's local memory, or the parameters.
  u32 offset, size;
};
// The first variable is the dynamic shared memory, which the launch places.
constexpr u32 DYNAMIC_SHARED = 0;

constexpr u64 variable_address(Space space, u64 index) {
  return window(space) + (index << VARIABLE_SHIFT) + VARIABLE_START;
}

struct Instruction;
struct Warp;
using Compute = void (*)(const Instruction&, u64* result, const u64*, const u64*, const u64*,
                         const u64*);
using Effect = void (*)(Warp&, const Instruction&, Mask);
using Combine = u64 (*)(u64 old, u64 operand, u64 second_operand, Type);

struct Instruction {
  // The kinds from BRANCH on end a basic block.
  enum Kind : u8 { COMPUTE, MEMORY, BRANCH, COLLECTIVE, BARRIER, EXIT, TRAP } kind = COMPUTE;
  enum BarrierResult : u8 { NOTHING, COUNT, ALL, ANY };
  bool guard_negated = false;
  // No lane outside the running group holds a value in the results' registers.
  bool results_are_scratch = false;
  // Volatile and atomic accesses do not race.
  bool synchronizes = false;
  Space space = Space::GENERIC;
  u8 elements = 1;
  Type type, result_type;
  // A mode of <cfenv>, or 0 to round to nearest.
  int rounding = 0;
  Slot guard = ZERO;
  Slot results[4] = {SINK, SINK, SINK, SINK};
  // Memory instructions have the address first, collectives the mask of members.
  Slot sources[5] = {};
  Compute compute = nullptr;
  Effect effect = nullptr;
  Combine combine = nullptr;
  // An address's offset, a branch's target, a barrier's result or a trap's status.
  u64 immediate = 0;
  // Which of the launch's cached allocations a memory instruction uses.
  u32 cache = 0;
  u32 line = 0;
};

// Values that a warp is given when it starts.
enum Special { TID, CTAID = 3, NTID = 6, NCTAID = 9, LANE_ID = 12, WARP_ID, DYNAMIC_BYTES };

// A part of the kernel's parameters that is put in a register when the launch starts.
struct Preload {
  Slot slot;
  u32 offset, size;
};

struct Program {
  std::vector<Instruction> code;
  std::vector<std::pair<Slot, u64>> constants;
  std::vector<std::pair<Slot, int>> specials;
  std::vector<Preload> preloads;
  std::vector<Variable> variables;
  std::vector<Variable> parameters;
  u32 slots = 2, caches = 0;
  u32 shared_bytes = 0, local_bytes = 0, parameter_bytes = 0;
  // From the launch bounds.
  u64 max_threads = 1024;
  bool has_barrier = false;
};

// Lets values that live within one basic block share registers, so that a warp's fit in the cache.
void share_registers(Program& program);
