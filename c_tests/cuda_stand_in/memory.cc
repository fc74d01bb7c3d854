#include "memory.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace {
constexpr u64 ALIGNMENT = 512, LARGE = 1 << 20;
// Allocations lie this far apart, so that a stray access misses the neighbours.
constexpr u64 GAP = 1 << 24;
// Above any address of the host, so that the host crashes on a device pointer.
constexpr u64 first_address(int device) { return u64(device + 2) << 52; }
constexpr u64 round_up(u64 value, u64 step) { return (value + step - 1) / step * step; }
}  // namespace

void Clock::raise(u32 stream, u64 tick) {
  if (stream >= ticks.size()) ticks.resize(stream + 1);
  ticks[stream] = std::max(ticks[stream], tick);
}

void Clock::join(const Clock& other) {
  for (u32 stream = other.ticks.size(); stream--;) raise(stream, other.ticks[stream]);
}

void Clock::meet(const Clock& other) {
  for (u32 stream = 0; stream < ticks.size(); stream++) {
    ticks[stream] = std::min(ticks[stream], other.at(stream));
  }
}

Allocation& Memory::allocate(int device, u64 size) {
  void* bytes = nullptr;
  bool fits = device == HOST || size <= capacity - used[device];
  if (!fits || posix_memalign(&bytes, ALIGNMENT, size)) {
    refuse(CUDA_ERROR_OUT_OF_MEMORY, "no room for %lu bytes", size);
  }
  if (poisons_large_blocks || size < LARGE) memset(bytes, POISON, size);
  u64 base = reinterpret_cast<u64>(bytes);
  if (device != HOST) {
    // Aligned as the driver promises, and no better.
    base = first_address(device) + next_offset[device] + GAP + ALIGNMENT / 2;
    next_offset[device] += round_up(size, GAP) + GAP;
    peak_used = std::max(peak_used, used[device] += size);
  }
  return live[base] = {base, size, device, static_cast<u8*>(bytes), {}};
}

void Memory::adopt(u8* bytes, u64 size) {
  u64 base = reinterpret_cast<u64>(bytes);
  if (find(base) || find(base + size - 1)) fault(CUDA_ERROR_INVALID_VALUE, "it is pinned already");
  live[base] = {base, size, HOST, bytes, {}, true};
}

void Memory::release(Allocation& allocation) {
  if (allocation.device != HOST) used[allocation.device] -= allocation.size;
  if (!allocation.is_adopted) free(allocation.bytes);
  live.erase(u64(allocation.base));
}

Allocation* Memory::find(u64 address) {
  auto after = live.upper_bound(address);
  if (after == live.begin()) return nullptr;
  Allocation& allocation = (--after)->second;
  return allocation.holds(address, 1) ? &allocation : nullptr;
}

Allocation& Memory::require(u64 address, u64 length, int device) {
  Allocation* found = find(address);
  if (found && found->device != device && found->device != HOST) {
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "another device's pointer: %#lx is of device %d, not %d",
          address, found->device, device);
  }
  if (found && found->holds(address, length)) return *found;
  auto near = live.upper_bound(address + GAP / 2);
  if (near != live.begin() && address < (--near)->first + near->second.size + GAP / 2) {
    fault(CUDA_ERROR_ILLEGAL_ADDRESS,
          "out of bounds: %lu bytes at offset %ld of a global allocation of %lu bytes", length,
          i64(address - near->first), near->second.size);
  }
  for (int owner = 0; owner < DEVICE_COUNT; owner++) {
    if (address - first_address(owner) < next_offset[owner] + GAP) {
      fault(CUDA_ERROR_ILLEGAL_ADDRESS, "use after free (or far out of bounds) at %#lx", address);
    }
  }
  fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%#lx is not a device address", address);
}

void Memory::note_use(Allocation& allocation, u64 begin, u64 end, bool writes, const Actor& actor) {
  std::vector<Allocation::Use>& uses = allocation.uses;
  size_t kept = 0;
  for (const Allocation::Use& use : uses) {
    bool ordered = use.tick <= actor.clock.at(use.stream);
    if (!ordered && (writes || use.writes) && begin < use.end && use.begin < end) {
      fault(CUDA_ERROR_LAUNCH_FAILED,
            "race between streams: %s on stream %u %s bytes %lu to %lu of %#lx, which %s on "
            "stream %u %s, and no event orders them",
            actor.name, actor.stream, writes ? "writes" : "reads",
            std::max(begin, use.begin) - allocation.base, std::min(end, use.end) - allocation.base,
            allocation.base, use.name, use.stream, use.writes ? "writes" : "reads");
    }
    bool replaced = ordered && begin <= use.begin && use.end <= end && (writes || !use.writes);
    if (!replaced && use.tick > settled.at(use.stream)) uses[kept++] = use;
  }
  uses.resize(kept);
  uses.push_back({actor.name, actor.stream, actor.clock.at(actor.stream), begin, end, writes});
}
