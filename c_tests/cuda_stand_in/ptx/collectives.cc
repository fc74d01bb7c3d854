// Instructions that the lanes of a warp run together.
#include "execute.h"
#include "lanes.h"

namespace {
// Gives each lane what `answer` makes of it and of its fellow members.
template <class Answer>
void answer_each(Warp& warp, const Instruction& in, Mask lanes, Answer answer) {
  u64 answers[WARP_SIZE];
  const u64* members = warp[in.sources[0]];
  for_each_lane(lanes, [&](int i) {
    warp.blamed = i;
    if (!(members[i] >> i & 1)) {
      fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the lane is not in its own mask, %#lx", members[i]);
    }
    answers[i] = answer(i, Mask(members[i]) & lanes);
  });
  for_each_lane(lanes, [&](int i) { warp[in.results[0]][i] = answers[i]; });
}

enum Shuffle { UP, DOWN, BUTTERFLY, INDEX };

template <Shuffle mode>
void shuffle(Warp& warp, const Instruction& in, Mask lanes) {
  answer_each(warp, in, lanes, [&](int i, Mask members) -> u64 {
    int step = warp[in.sources[2]][i] & 31, control = warp[in.sources[3]][i];
    int segment = control >> 8 & 31, first = i & segment, limit = first | (control & 31 & ~segment);
    int from = mode == UP          ? i - step
               : mode == DOWN      ? i + step
               : mode == BUTTERFLY ? i ^ step
                                   : first | (step & ~segment);
    bool in_range = mode == UP ? from >= limit : from <= limit;
    warp[in.results[1]][i] = in_range;
    if (!in_range) from = i;
    // What an absent lane gives is undefined.
    return members >> from & 1 ? warp[in.sources[1]][from] : POISON * 0x01010101u;
  });
}

enum Vote { ALL, ANY, UNIFORM, BALLOT };

template <Vote mode>
void vote(Warp& warp, const Instruction& in, Mask lanes) {
  Mask holds = lanes_where(warp[in.sources[1]]);
  answer_each(warp, in, lanes, [&](int, Mask members) -> u64 {
    Mask ayes = holds & members;
    if (mode == BALLOT) return ayes;
    return mode == ANY ? ayes != 0 : ayes == members || (mode == UNIFORM && !ayes);
  });
}

void match_any(Warp& warp, const Instruction& in, Mask lanes) {
  const u64* values = warp[in.sources[1]];
  answer_each(warp, in, lanes, [&](int i, Mask members) {
    Mask same = 0;
    for_each_lane(members, [&](int other) { same |= Mask(values[other] == values[i]) << other; });
    return same;
  });
}

void reduce(Warp& warp, const Instruction& in, Mask lanes, const char* name) {
  Combine combine = atomic_operation(name, in.type);
  const u64* values = warp[in.sources[1]];
  answer_each(warp, in, lanes, [&](int, Mask members) {
    u64 total = values[first_lane(members)];
    for_each_lane(members & (members - 1),
                  [&](int other) { total = u32(combine(total, values[other], 0, in.type)); });
    return total;
  });
}

void active_mask(Warp& warp, const Instruction& in, Mask lanes) {
  for_each_lane(lanes, [&](int i) { warp[in.results[0]][i] = lanes; });
}

void warp_barrier(Warp& warp, const Instruction&, Mask) {
  warp.last_warp_barrier = warp.launch->now += 1 << THREAD_BITS;
}
}  // namespace

#define REDUCTION(name) \
  {"redux.sync." name,  \
   [](Warp& warp, const Instruction& in, Mask lanes) { reduce(warp, in, lanes, name); }}

Effect collective_operation(std::string_view name) {
  static constexpr struct {
    const char* name;
    Effect effect;
  } table[] = {
      {"shfl.sync.up", shuffle<UP>},
      {"shfl.sync.down", shuffle<DOWN>},
      {"shfl.sync.bfly", shuffle<BUTTERFLY>},
      {"shfl.sync.idx", shuffle<INDEX>},
      {"vote.sync.all", vote<ALL>},
      {"vote.sync.any", vote<ANY>},
      {"vote.sync.uni", vote<UNIFORM>},
      {"vote.sync.ballot", vote<BALLOT>},
      {"match.any.sync", match_any},
      {"activemask", active_mask},
      {"bar.sync", warp_barrier},
      REDUCTION("add"),
      REDUCTION("min"),
      REDUCTION("max"),
      REDUCTION("and"),
      REDUCTION("or"),
      REDUCTION("xor"),
  };
  for (const auto& entry : table) {
    if (name == entry.name) return entry.effect;
  }
  return nullptr;
}
