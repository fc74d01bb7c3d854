// Loads, stores and atomics. A warp's addresses are checked together where they share a region.
#include "execute.h"
#include "lanes.h"

namespace {
// An allocation or a variable.
struct Region {
  u64 base, size;
  u8* bytes;
  // Each lane has its own copy of a local variable.
  u64 lane_stride;
  Footprint* footprint;
  bool shared;
};

const char* name_of(Space space) {
  const char* const names[] = {"global", "shared", "local", "parameter"};
  return space < Space::GENERIC ? names[int(space)] : "no";
}

u32 footprint_of(Launch& launch, u64 address, u64 length, bool writes) {
  std::vector<Footprint>& all = launch.footprints;
  for (u32 i = 0; i < all.size(); i++) {
    if (all[i].writes == writes && all[i].allocation->holds(address, length)) return i;
  }
  Allocation& allocation = launch.memory.require(address, length, launch.actor.device);
  all.push_back({&allocation, address, address, writes});
  return all.size() - 1;
}

// Faults unless the region holds all `length` bytes.
Region locate(Warp& warp, const Instruction& in, u64 address, u64 length, bool writes) {
  Launch& launch = *warp.launch;
  Space space = Space(address >> SPACE_SHIFT);
  if (space >= Space::GENERIC || (in.space != Space::GENERIC && in.space != space)) {
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "%#lx is not an address in %s memory", address,
          in.space == Space::GENERIC ? "device" : name_of(in.space));
  }
  if (space == Space::GLOBAL) {
    u32& cached = launch.caches[in.cache];
    if (!cached || !launch.footprints[cached - 1].allocation->holds(address, length)) {
      cached = footprint_of(launch, address, length, writes) + 1;
    }
    Footprint& footprint = launch.footprints[cached - 1];
    const Allocation& allocation = *footprint.allocation;
    return {allocation.base, allocation.size, allocation.bytes, 0, &footprint, false};
  }
  u64 index = (address - window(space)) >> VARIABLE_SHIFT;
  if (index >= launch.variables.size() || launch.variables[index].space != space) {
    fault(CUDA_ERROR_ILLEGAL_ADDRESS, "out of bounds: no %s variable is at %#lx", name_of(space),
          address);
  }
  const Variable& variable = launch.variables[index];
  u64 base = variable_address(space, index);
  if (address < base || address + length > base + variable.size) {
    fault(CUDA_ERROR_ILLEGAL_ADDRESS,
          "out of bounds: %lu bytes at offset %ld of a %s variable of %u bytes (%.*s)", length,
          i64(address - base), name_of(space), variable.size, int(variable.name.size()),
          variable.name.data());
  }
  bool local = space == Space::LOCAL, shared = space == Space::SHARED;
  u8* storage = local ? warp.local : shared ? launch.shared.data() : launch.parameters.data();
  u64 stride = local ? launch.program.local_bytes : 0;
  return {base, variable.size, storage + variable.offset, stride, nullptr, shared};
}

// How a group's addresses lie. But for ONE_LANE, lanes outside the group have valid ones too.
enum Spread { ONE_LANE, SAME, APART };

// Calls `visit(region, addresses, lanes, spread)` for groups of lanes that share a region.
template <class Visit>
void for_each_region(Warp& warp, const Instruction& in, Mask lanes, bool writes, Visit visit) {
  const u64 length = in.type.bits / 8 * in.elements, offset = in.immediate;
  const bool short_address = in.space == Space::SHARED;
  const u64 kept = short_address ? low_bits(32) : ~0ul,
            added = short_address ? window(in.space) : 0;
  const u64* bases = warp[in.sources[0]];
  const u64 first_base = bases[first_lane(lanes)];
  alignas(64) u64 addresses[WARP_SIZE];
  u64 lowest = ~0ul, highest = 0, all_bits = 0;
  for (u64 i = 0; i < WARP_SIZE; i++) {
    u64 chosen = -(u64(lanes) >> i & 1);
    u64 address = ((((bases[i] & chosen) | (first_base & ~chosen)) + offset) & kept) | added;
    addresses[i] = address;
    lowest = std::min(lowest, address);
    highest = std::max(highest, address);
    all_bits |= address;
  }
  while (lanes) {
    u64 address = addresses[warp.blamed = first_lane(lanes)];
    Region region = locate(warp, in, address, length, writes);
    if (address & (length - 1)) {
      fault(CUDA_ERROR_MISALIGNED_ADDRESS,
            "misaligned access: %lu bytes at offset %lu of %s memory", length,
            address - region.base, name_of(Space(address >> SPACE_SHIFT)));
    }
    bool together = lowest >= region.base && highest - region.base <= region.size - length &&
                    !(all_bits & (length - 1));
    if (Footprint* footprint = region.footprint) {
      footprint->begin = std::min(footprint->begin, together ? lowest : address);
      footprint->end = std::max(footprint->end, (together ? highest : address) + length);
    }
    Mask group = together ? lanes : lanes & -lanes;
    visit(region, addresses, group, !together ? ONE_LANE : lowest == highest ? SAME : APART);
    lanes &= ~group;
  }
}

// Finds two threads that use the same place in shared memory with no barrier between them.
class RaceCheck {
 public:
  RaceCheck(Warp& warp, const Region& region)
      : warp(warp),
        stamps(warp.launch->stamps),
        origin(region.base - (region.bytes - warp.launch->shared.data())),
        words(warp.launch->shared.size() / 4),
        last_barrier(warp.launch->last_barrier),
        first_stamp(warp.launch->now + warp.first_thread) {}

  void read(u64 address, int lane) const {
    Stamps& place = at(address);
    if (place.write >= last_barrier) check(place.write, lane, "reads what thread %u wrote");
    place.read = first_stamp + lane;
  }

  void write(u64 address, int lane, bool changes) const {
    Stamps& place = at(address);
    if (place.read >= last_barrier) check(place.read, lane, "overwrites what thread %u read");
    // Threads may all store the same value, as in a flag.
    if (changes && place.write >= last_barrier) {
      check(place.write, lane, "overwrites what thread %u wrote");
    }
    place.write = first_stamp + lane;
  }

 private:
  // Whole words lie next to each other, since most accesses are of those.
  Stamps& at(u64 address) const {
    u64 offset = address - origin;
    return stamps[offset % 4 * words + offset / 4];
  }

  [[gnu::noinline]] void check(u64 stamp, int lane, const char* deed) const {
    u32 other = stamp & low_bits(THREAD_BITS), other_lane = other - warp.first_thread;
    if (other_lane == u32(lane)) return;
    if (other_lane < WARP_SIZE && stamp < warp.last_warp_barrier) return;
    warp.blamed = lane;
    fault(CUDA_ERROR_LAUNCH_FAILED, "race in shared memory: with no barrier between, a thread %s",
          format(deed, other).c_str());
  }

  Warp& warp;
  Stamps* const stamps;
  const u64 origin, words, last_barrier, first_stamp;
};

u8* place_of(const Region& region, u64 address, int lane) {
  return region.bytes + (address - region.base) + lane * region.lane_stride;
}

template <class T>
T read_as(const u8* place) {
  T value;
  memcpy(&value, place, sizeof value);
  return value;
}

template <class T>
void load(Warp& warp, const Instruction& in, Mask all) {
  auto visit = [&](const Region region, const u64* addresses, Mask lanes, Spread spread) {
    for (int element = 0; element < in.elements; element++) {
      u64* result = warp[in.results[element]];
      const u64 skip = element * sizeof(T);
      auto value = [&](int i) { return read_as<T>(place_of(region, addresses[i] + skip, i)); };
      if (region.shared && !in.synchronizes) {
        RaceCheck races(warp, region);
        // Of several readers only one is remembered: the last lane is the least likely to write.
        Mask readers = spread == SAME ? 1u << (31 - __builtin_clz(lanes)) : lanes;
        for_each_lane(readers, [&](int i) { races.read(addresses[i] + skip, i); });
      }
      if (spread == ONE_LANE || region.lane_stride || !warp.may_overwrite(in, lanes)) {
        for_each_lane(lanes, [&](int i) { result[i] = value(i); });
      } else if (spread == SAME) {
        std::fill_n(result, WARP_SIZE, u64(value(0)));
      } else {
        const u8* start = region.bytes + skip;
#pragma GCC unroll 8
        for (int i = 0; i < WARP_SIZE; i++)
          result[i] = read_as<T>(start + (addresses[i] - region.base));
      }
    }
  };
  for_each_region(warp, in, all, false, visit);
}

template <class T>
void store(Warp& warp, const Instruction& in, Mask all) {
  auto visit = [&](const Region region, const u64* addresses, Mask lanes, Spread) {
    for (int element = 0; element < in.elements; element++) {
      const u64* values = warp[in.sources[1 + element]];
      const u64 skip = element * sizeof(T);
      auto place = [&](int i) { return place_of(region, addresses[i] + skip, i); };
      auto write = [&](int i) {
        T value = values[i];
        memcpy(place(i), &value, sizeof value);
      };
      if (!region.shared || in.synchronizes) {
        for_each_lane(lanes, write);
        continue;
      }
      RaceCheck races(warp, region);
      for_each_lane(lanes, [&](int i) {
        races.write(addresses[i] + skip, i, read_as<T>(place(i)) != T(values[i]));
        write(i);
      });
    }
  };
  for_each_region(warp, in, all, true, visit);
}
}  // namespace

Effect load_effect(Type type) {
  u8 bits = type.bits;
  return bits == 8 ? load<u8> : bits == 16 ? load<u16> : bits == 32 ? load<u32> : load<u64>;
}

Effect store_effect(Type type) {
  u8 bits = type.bits;
  return bits == 8 ? store<u8> : bits == 16 ? store<u16> : bits == 32 ? store<u32> : store<u64>;
}

void atomic_effect(Warp& warp, const Instruction& in, Mask all) {
  auto visit = [&](const Region& region, const u64* addresses, Mask lanes, Spread) {
    for_each_lane(lanes, [&](int i) {
      u8* place = place_of(region, addresses[i], i);
      u64 old = 0;
      memcpy(&old, place, in.type.bits / 8);
      u64 updated = in.combine(old, warp[in.sources[1]][i], warp[in.sources[2]][i], in.type);
      memcpy(place, &updated, in.type.bits / 8);
      warp[in.results[0]][i] = old;
    });
  };
  for_each_region(warp, in, all, true, visit);
}
