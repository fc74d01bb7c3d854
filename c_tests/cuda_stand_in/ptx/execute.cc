#include "execute.h"

#include <cfenv>

#include "lanes.h"

namespace {
// The calling thread may flush subnormals or round otherwise, and wants that back.
struct DefaultFloatingPoint {
  fenv_t saved;
  DefaultFloatingPoint() {
    fegetenv(&saved);
    fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatingPoint() { fesetenv(&saved); }
};

// Kept between launches, which never overlap.
struct Workspace {
  std::vector<Register> registers;
  std::vector<Stamps> stamps;
  u64 now = 0;
};

void compute(Warp& warp, const Instruction& in, Mask lanes) {
  u64* result = warp[in.results[0]];
  bool in_place = warp.may_overwrite(in, lanes);
  const Slot* from = in.sources;
  if (in.rounding) fesetround(in.rounding);
  in.compute(in, in_place ? result : warp[SINK], warp[from[0]], warp[from[1]], warp[from[2]],
             warp[from[3]]);
  if (in.rounding) fesetround(FE_TONEAREST);
  if (in_place) return;
  const u64* computed = warp[SINK];
#pragma GCC ivdep
  for (u64 i = 0; i < WARP_SIZE; i++) {
    u64 chosen = -(u64(lanes) >> i & 1);
    result[i] = (computed[i] & chosen) | (result[i] & ~chosen);
  }
}

void suspend(Warp& warp, Mask lanes, u32 at) {
  for (u32 i = 0; i < WARP_SIZE; i++) warp.resume[i] = lanes >> i & 1 ? at : warp.resume[i];
}

Mask lanes_at(const Warp& warp, Mask among, u32 at) {
  Mask lanes = 0;
  for (u32 i = 0; i < WARP_SIZE; i++) lanes |= Mask(warp.resume[i] == at) << i;
  return lanes & among;
}

u32 earliest(const Warp& warp, Mask among) {
  u32 least = ~0u;
  for (u32 i = 0; i < WARP_SIZE; i++)
    least = std::min(least, warp.resume[i] | ((among >> i & 1) - 1));
  return least;
}

// Runs the collective at `at` for the lanes that wait there, if no member is missing.
bool try_collective(Warp& warp, u32 at) {
  const Instruction& in = warp.launch->program.code[at];
  Mask waiting = lanes_at(warp, warp.at_collective, at), ready = 0;
  const u64* members = warp[in.sources[0]];
  for_each_lane(waiting, [&](int i) { ready |= Mask(!(members[i] & warp.alive & ~waiting)) << i; });
  if (!ready) return false;
  in.effect(warp, in, ready);
  warp.at_collective &= ~ready;
  suspend(warp, ready, at + 1);
  return true;
}

// Runs lanes that stand at the same instruction until they part, wait, or catch up with the
// lanes at `others`.
void run_group(Warp& warp, Mask group, u32& at, u32 others) {
  const Instruction* code = warp.launch->program.code.data();
  while (at < others) {
    const Instruction& in = code[at];
    Mask lanes = group;
    if (in.guard != ZERO) {
      Mask holds = lanes_where(warp[in.guard]);
      lanes &= in.guard_negated ? ~holds : holds;
    }
    if (!lanes) {
      at++;
    } else if (in.kind == Instruction::COMPUTE) {
      compute(warp, in, lanes);
      at++;
    } else if (in.kind == Instruction::MEMORY) {
      in.effect(warp, in, lanes);
      at++;
    } else if (in.kind == Instruction::BRANCH) {
      if (++warp.branches > warp.launch->shape.branch_limit) {
        warp.blamed = first_lane(lanes);
        fault(CUDA_ERROR_LAUNCH_TIMEOUT, "endless loop: a warp took %lu branches", warp.branches);
      }
      if (lanes != group) {
        suspend(warp, lanes, in.immediate);
        return suspend(warp, group & ~lanes, at + 1);
      }
      at = in.immediate;
    } else {
      warp.blamed = first_lane(lanes);
      if (in.kind == Instruction::TRAP) {
        fault(CUresult(in.immediate), in.immediate == CUDA_ERROR_ASSERT ? "failed assert" : "trap");
      }
      suspend(warp, group & ~lanes, at + 1);
      suspend(warp, lanes, at);
      if (in.kind == Instruction::EXIT) warp.alive &= ~lanes;
      if (in.kind == Instruction::BARRIER) warp.at_barrier |= lanes;
      if (in.kind == Instruction::COLLECTIVE) {
        warp.at_collective |= lanes;
        try_collective(warp, at);
      }
      return;
    }
  }
  suspend(warp, group, at);
}

// Lanes that have exited are no longer waited for, which may free the rest.
void release_collectives(Warp& warp, u32& at) {
  for (Mask left = warp.at_collective; left; left &= left - 1) {
    warp.blamed = first_lane(left);
    if (try_collective(warp, at = warp.resume[warp.blamed])) return;
  }
  fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "a lane named in the mask never reaches this instruction");
}

// Runs until every lane has exited or waits at a barrier. The lanes that are furthest behind go
// first, which brings diverged lanes together again.
void run_warp(Warp& warp) {
  u32 at = 0;
  try {
    while (warp.alive & ~warp.at_barrier) {
      Mask runnable = warp.alive & ~warp.at_barrier & ~warp.at_collective;
      if (!runnable) {
        release_collectives(warp, at);
        continue;
      }
      at = earliest(warp, runnable);
      Mask group = lanes_at(warp, runnable, at);
      run_group(warp, group, at, earliest(warp, runnable & ~group));
    }
    if (!warp.at_barrier) return;
    at = earliest(warp, warp.at_barrier);
    if (lanes_at(warp, warp.at_barrier, at) != warp.at_barrier) {
      fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the lanes of a warp wait at different barriers");
    }
  } catch (Fault& error) {
    const Launch& launch = *warp.launch;
    const u32* block = launch.block_index;
    error.message += format(", in thread %u of block (%u, %u, %u), at line %u of the PTX",
                            warp.first_thread + warp.blamed, block[0], block[1], block[2],
                            launch.program.code[at].line);
    throw;
  }
}

void advance_time(Launch& launch) { launch.last_barrier = launch.now += 1 << THREAD_BITS; }

// False if every thread has exited.
bool release_barrier(Launch& launch, std::vector<Warp>& warps) {
  auto barrier_of = [&](const Warp& warp) { return warp.resume[first_lane(warp.alive)]; };
  u64 threads = 0, votes = 0;
  for (Warp& warp : warps) {
    if (!warp.alive) continue;
    const Instruction& in = launch.program.code[barrier_of(warp)];
    threads += __builtin_popcount(warp.alive);
    votes += __builtin_popcount(warp.alive & lanes_where(warp[in.sources[0]]));
  }
  for (Warp& warp : warps) {
    if (!warp.alive) continue;
    u32 at = barrier_of(warp);
    const Instruction& in = launch.program.code[at];
    u64 result = in.immediate == Instruction::COUNT ? votes
                 : in.immediate == Instruction::ALL ? votes == threads
                                                    : votes > 0;
    std::fill_n(warp[in.results[0]], WARP_SIZE, result);
    suspend(warp, warp.alive, at + 1);
    warp.at_barrier = 0;
  }
  advance_time(launch);
  return threads > 0;
}

void start_warp(Warp& warp, u32 threads, const Register* thread_index) {
  const Launch& launch = *warp.launch;
  warp.alive = low_bits(threads - warp.first_thread);
  warp.branches = 0;
  std::fill_n(warp.resume, WARP_SIZE, 0);
  std::fill_n(warp.local, launch.program.local_bytes * WARP_SIZE, POISON);
  for (auto [slot, special] : launch.program.specials) {
    if (special < CTAID) {
      warp.registers[slot] = thread_index[special - TID];
    } else if (special == LANE_ID) {
      for (int i = 0; i < WARP_SIZE; i++) warp[slot][i] = i;
    } else {
      u64 value = special < NTID       ? launch.block_index[special - CTAID]
                  : special < NCTAID   ? launch.shape.block[special - NTID]
                  : special < LANE_ID  ? launch.shape.grid[special - NCTAID]
                  : special == WARP_ID ? warp.first_thread / WARP_SIZE
                                       : launch.shape.dynamic_shared_bytes;
      std::fill_n(warp[slot], WARP_SIZE, value);
    }
  }
}

// The x, y and z of each warp's threads.
std::vector<Register> thread_indices(const u32* block, u32 warps) {
  std::vector<Register> indices(3 * warps);
  u32 position[3] = {};
  for (u32 thread = 0; thread < warps * WARP_SIZE; thread++) {
    for (int axis = 0; axis < 3; axis++) {
      indices[thread / WARP_SIZE * 3 + axis].lane[thread % WARP_SIZE] = position[axis];
    }
    for (int axis = 0; axis < 3 && ++position[axis] == block[axis]; axis++) position[axis] = 0;
  }
  return indices;
}

void run_grid(Launch& launch, Workspace& workspace) {
  const Program& program = launch.program;
  const u32 *grid = launch.shape.grid, *block = launch.shape.block;
  u32 threads = block[0] * block[1] * block[2];
  std::vector<Warp> warps((threads + WARP_SIZE - 1) / WARP_SIZE);
  // With no barrier each warp runs to its end, and so all can use the same storage.
  size_t stores = program.has_barrier ? warps.size() : 1;
  workspace.registers.resize(std::max(workspace.registers.size(), stores * program.slots));
  std::vector<u8> local(stores * program.local_bytes * WARP_SIZE);
  for (size_t i = 0; i < warps.size(); i++) {
    Warp& warp = warps[i];
    warp.launch = &launch;
    warp.first_thread = i * WARP_SIZE;
    warp.registers = &workspace.registers[i % stores * program.slots];
    warp.local = local.data() + i % stores * program.local_bytes * WARP_SIZE;
    if (i >= stores) continue;
    for (auto [slot, value] : program.constants) std::fill_n(warp[slot], WARP_SIZE, value);
    for (auto [slot, offset, size] : program.preloads) {
      u64 value = 0;
      memcpy(&value, &launch.parameters[offset], size);
      std::fill_n(warp[slot], WARP_SIZE, value);
    }
  }
  std::vector<Register> indices = thread_indices(block, warps.size());

  // Backwards, so that a kernel which counts on the order of its blocks goes wrong.
  for (u64 number = u64(grid[0]) * grid[1] * grid[2]; number--;) {
    launch.block_index[0] = number % grid[0];
    launch.block_index[1] = number / grid[0] % grid[1];
    launch.block_index[2] = number / grid[0] / grid[1];
    std::fill(launch.shared.begin(), launch.shared.end(), POISON);
    advance_time(launch);
    for (size_t i = 0; i < warps.size(); i++) {
      start_warp(warps[i], threads, &indices[3 * i]);
      run_warp(warps[i]);
    }
    while (release_barrier(launch, warps)) {
      for (Warp& warp : warps) run_warp(warp);
    }
  }
}
}  // namespace

void execute(const Program& program, const LaunchShape& shape, const std::vector<u8>& parameters,
             Memory& memory, const Actor& actor) {
  // Never destroyed: other threads may launch while the process exits.
  static Workspace& workspace = *new Workspace;
  DefaultFloatingPoint environment;
  u32 dynamic_start = (program.shared_bytes + 15) / 16 * 16;
  std::vector<u8> shared((dynamic_start + shape.dynamic_shared_bytes + 3) / 4 * 4);
  workspace.stamps.resize(std::max(workspace.stamps.size(), shared.size()));
  Launch launch{program,
                shape,
                memory,
                actor,
                program.variables,
                parameters,
                std::move(shared),
                std::vector<u32>(program.caches),
                {},
                workspace.stamps.data(),
                workspace.now,
                0,
                {}};
  launch.variables[DYNAMIC_SHARED].offset = dynamic_start;
  launch.variables[DYNAMIC_SHARED].size = shape.dynamic_shared_bytes;
  run_grid(launch, workspace);
  for (const Footprint& used : launch.footprints) {
    memory.note_use(*used.allocation, used.begin, used.end, used.writes, actor);
  }
}
