// PTX gives each value a register of its own, and here a register takes 256 bytes.
#include "program.h"

namespace {
struct Life {
  u32 block = 0, last_use = 0;
  bool seen = false, scratch = false;
};

// A value is scratch if one basic block first sets it, with no guard, and holds all its uses.
std::vector<Life> find_lives(const Program& program) {
  const std::vector<Instruction>& code = program.code;
  std::vector<bool> starts_block(code.size() + 1);
  for (u32 at = 0; at < code.size(); at++) {
    const Instruction& in = code[at];
    if (in.kind == Instruction::BRANCH) starts_block[in.immediate] = true;
    if (in.kind >= Instruction::BRANCH) starts_block[at + 1] = true;
    // Lanes wait at these while others run.
    if (in.kind == Instruction::COLLECTIVE || in.kind == Instruction::BARRIER) {
      starts_block[at] = true;
    }
  }
  std::vector<Life> lives(program.slots);
  lives[ZERO].seen = lives[SINK].seen = true;
  for (u32 at = 0, block = 0; at < code.size(); at++) {
    block += starts_block[at];
    auto mention = [&](Slot slot, bool sets) {
      Life& life = lives[slot];
      life = {block, at, true, life.seen ? life.scratch && life.block == block : sets};
    };
    const Instruction& in = code[at];
    mention(in.guard, false);
    for (Slot slot : in.sources) mention(slot, false);
    for (Slot slot : in.results) mention(slot, in.guard == ZERO && in.kind < Instruction::BRANCH);
  }
  return lives;
}
}  // namespace

void share_registers(Program& program) {
  std::vector<Life> lives = find_lives(program);
  constexpr Slot UNSET = ~0u;
  std::vector<Slot> renamed(program.slots, UNSET), idle, ending;
  renamed[ZERO] = ZERO;
  renamed[SINK] = SINK;
  program.slots = 2;
  auto rename = [&](Slot& slot, u32 at) {
    Life& life = lives[slot];
    if (renamed[slot] == UNSET && life.scratch && !idle.empty()) {
      renamed[slot] = idle.back();
      idle.pop_back();
    }
    if (renamed[slot] == UNSET) renamed[slot] = program.slots++;
    slot = renamed[slot];
    if (life.scratch && life.last_use == at) {
      ending.push_back(slot);
      life.last_use = UNSET;
    }
  };
  for (u32 at = 0; at < program.code.size(); at++) {
    Instruction& in = program.code[at];
    in.results_are_scratch = in.guard == ZERO;
    rename(in.guard, at);
    for (Slot& slot : in.sources) rename(slot, at);
    for (Slot& slot : in.results) {
      in.results_are_scratch &= slot == SINK || lives[slot].scratch;
      rename(slot, at);
    }
    idle.insert(idle.end(), ending.begin(), ending.end());
    ending.clear();
  }
  for (auto& constant : program.constants) rename(constant.first, 0);
  for (Preload& preload : program.preloads) rename(preload.slot, 0);
  for (auto& special : program.specials) rename(special.first, 0);
}
