// Runs a launch: block after block, and within a block each warp up to the next barrier.
#pragma once

#include "../memory.h"
#include "program.h"

struct LaunchShape {
  u32 grid[3], block[3];
  u32 dynamic_shared_bytes;
  // How many branches a warp may take before the launch times out.
  u64 branch_limit;
};

void execute(const Program& program, const LaunchShape& shape, const std::vector<u8>& parameters,
             Memory& memory, const Actor& actor);

// The bytes of an allocation that a launch has read, or written.
struct Footprint {
  Allocation* allocation = nullptr;
  u64 begin = 0, end = 0;
  bool writes = false;
};

// When a place in shared memory was last read and written, and by whom: the time, then the thread.
struct Stamps {
  u64 read, write;
};
constexpr int THREAD_BITS = 10;

struct Launch {
  const Program& program;
  const LaunchShape& shape;
  Memory& memory;
  const Actor& actor;
  std::vector<Variable> variables;
  std::vector<u8> parameters, shared;
  // The footprint that each memory instruction added to last, as an index.
  std::vector<u32> caches;
  std::vector<Footprint> footprints;
  Stamps* stamps;
  // A stamp with no thread. Each barrier, of the block or of a warp, advances it.
  u64& now;
  u64 last_barrier;
  u32 block_index[3];
};

struct Warp {
  Launch* launch;
  Register* registers;
  u8* local;
  u32 first_thread;
  // Lanes that have not exited. The next two masks are those of them that cannot run.
  Mask alive, at_barrier, at_collective;
  // Where each lane goes on. It is stale while the lane runs.
  u32 resume[WARP_SIZE];
  u64 last_warp_barrier, branches;
  // The lane that a fault is blamed on.
  int blamed;

  u64* operator[](Slot slot) const { return registers[slot].lane; }
  // Whether lanes outside `lanes` have nothing to lose in the instruction's results.
  bool may_overwrite(const Instruction& in, Mask lanes) const {
    return in.results_are_scratch || lanes == alive;
  }
};

inline int first_lane(Mask lanes) { return __builtin_ctz(lanes); }

template <class Visit>
void for_each_lane(Mask lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(first_lane(lanes));
}

inline Mask lanes_where(const u64* predicate) {
  u64 lanes = 0;
  for (u64 i = 0; i < WARP_SIZE; i++) lanes |= (predicate[i] & 1) << i;
  return lanes;
}
