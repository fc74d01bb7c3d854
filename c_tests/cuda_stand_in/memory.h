// Device and pinned memory: who owns an address, and which streams have used it.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "fault.h"

constexpr int DEVICE_COUNT = 2;
// The owner of pinned memory.
constexpr int HOST = -1;

// A vector clock: how many operations of each stream are known to have finished.
class Clock {
 public:
  u64 at(u32 stream) const { return stream < ticks.size() ? ticks[stream] : 0; }
  void raise(u32 stream, u64 tick);
  void join(const Clock& other);
  void meet(const Clock& other);

 private:
  std::vector<u64> ticks;
};

// A queued operation, as the checks see it.
struct Actor {
  const char* name;
  int device;
  u32 stream;
  // Its own tick, and all that is ordered before it.
  Clock clock;
};

struct Allocation {
  struct Use {
    const char* name;
    u32 stream;
    u64 tick, begin, end;
    bool writes;
  };

  u64 base, size;
  int device;
  u8* bytes;
  std::vector<Use> uses;
  bool is_adopted = false;

  bool holds(u64 address, u64 length) const {
    return length <= size && address - base <= size - length;
  }
};

class Memory {
 public:
  Allocation& allocate(int device, u64 size);
  // Makes pinned memory of the caller's own.
  void adopt(u8* bytes, u64 size);
  void release(Allocation& allocation);
  // The live allocation that holds this byte, or null.
  Allocation* find(u64 address);
  // Faults unless the range lies in one live allocation, of this device or pinned.
  Allocation& require(u64 address, u64 length, int device);
  // Faults if the use races with one of another stream.
  void note_use(Allocation& allocation, u64 begin, u64 end, bool writes, const Actor& actor);

  u64 capacity = 0;
  // Without it, a large block that nothing writes takes none of the host's memory.
  bool poisons_large_blocks = true;
  u64 used[DEVICE_COUNT] = {}, peak_used = 0;
  // What every queued or future operation comes after. Uses this old cannot race.
  Clock settled;

 private:
  std::map<u64, Allocation> live;
  u64 next_offset[DEVICE_COUNT] = {};
};
