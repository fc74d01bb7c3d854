// Instructions that reach memory or other threads.
#include "decoder.h"

Space Decoder::take_space() {
  if (!modifiers.take_any({"global", "const"}).empty()) return Space::GLOBAL;
  if (!modifiers.take_any({"shared", "shared::cta"}).empty()) return Space::SHARED;
  if (modifiers.take("local")) return Space::LOCAL;
  // A kernel's parameters and a function's lie in different spaces, which the address tells apart.
  modifiers.ignore({"param", "param::entry", "param::func"});
  return Space::GENERIC;
}

// Reads an address operand. The caller adds the instruction once it has all its operands.
Instruction Decoder::memory_instruction(Space space, Type type) {
  Instruction in = emit(Instruction::MEMORY);
  program.code.pop_back();
  in.space = space;
  in.type = type;
  in.cache = program.caches++;
  cursor.expect("[");
  if (cursor.at_number()) {
    in.immediate = cursor.literal();
  } else {
    Symbol base = symbol(cursor.next());
    in.sources[0] = base.slot;
    in.immediate = base.address;
  }
  if (cursor.accept("+") || cursor.peek() == "-") in.immediate += cursor.literal();
  cursor.expect("]");
  cursor.accept(",");
  return in;
}

// Replaces a load of a kernel parameter at a fixed and valid address with moves.
bool Decoder::preload(const Instruction& load) {
  if (load.sources[0] != ZERO || Space(load.immediate >> SPACE_SHIFT) != Space::PARAM) return false;
  u64 index = (load.immediate - window(Space::PARAM)) >> VARIABLE_SHIFT;
  if (index >= program.variables.size()) return false;
  const Variable& variable = program.variables[index];
  u64 offset = load.immediate - variable_address(Space::PARAM, index);
  u32 size = load.type.bits / 8, length = size * load.elements;
  if (offset > variable.size || offset + length > variable.size || offset % length) return false;
  for (u32 i = 0; i < load.elements; i++) {
    program.preloads.push_back({temporary(), u32(variable.offset + offset + i * size), size});
    emit_operation("mov", U64, load.results[i], {program.preloads.back().slot});
  }
  return true;
}

void Decoder::load_or_store() {
  Type type = required_type();
  Space space = take_space();
  bool synchronizes = !modifiers.take_any({"volatile", "relaxed", "acquire", "release"}).empty();
  modifiers.ignore({"nc", "weak", "cta", "gpu", "sys", "ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  size_t elements = modifiers.take("v4") ? 4 : modifiers.take("v2") ? 2 : 1;
  bool stores = modifiers.opcode == "st";
  std::vector<Symbol> results = stores ? std::vector<Symbol>() : destinations();
  Instruction in = memory_instruction(space, type);
  Slots values = stores ? sources(type) : Slots();
  if (results.size() + values.size() != elements || type.bits < 8) unknown();
  in.elements = elements;
  in.synchronizes = synchronizes;
  in.effect = stores ? store_effect(type) : load_effect(type);
  std::copy(values.begin(), values.end(), in.sources + 1);
  for (size_t i = 0; i < results.size(); i++) in.results[i] = results[i].slot;
  if (stores || !preload(in)) program.code.push_back(in);
  for (const Symbol& result : results) {
    if (!type.sign() || result.bits <= type.bits) continue;
    emit_conversion({Type::SIGNED, result.bits}, type, result.slot, result.slot);
  }
}

void Decoder::atomic() {
  Type type = required_type();
  Space space = take_space();
  modifiers.ignore({"relaxed", "acquire", "release", "acq_rel", "cta", "gpu", "sys", "noftz"});
  Text name =
      modifiers.take_any({"add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas"});
  Slot result = modifiers.opcode == "atom" ? destination().slot : SINK;
  Instruction in = memory_instruction(space, type);
  in.effect = atomic_effect;
  in.combine = atomic_operation(name, type);
  if (!in.combine) unknown();
  in.synchronizes = true;
  in.results[0] = result;
  in.sources[1] = source(type);
  if (name == "cas") in.sources[2] = source(type);
  program.code.push_back(in);
}

void Decoder::convert_address() {
  Space space = take_space();
  Slot result = destination().slot, address = source(U64);
  if (modifiers.opcode == "isspacep") {
    Slot top = emit_operation("shr", U64, temporary(), {address, constant(SPACE_SHIFT)});
    emit_operation("setp.eq", U64, result, {top, constant(u64(space))});
    return;
  }
  // Only shared addresses differ from their generic form.
  Slot offset = constant(space == Space::SHARED ? window(space) : 0);
  emit_operation(modifiers.take("to") ? "sub" : "add", required_type(), result, {address, offset});
}

void Decoder::barrier() {
  if (modifiers.take("warp")) return collective();
  modifiers.ignore({"cta", "aligned"});
  Slot result = SINK, predicate = ZERO;
  u64 kind = Instruction::NOTHING;
  if (modifiers.take("red")) {
    required_type();
    kind = modifiers.take("popc")  ? Instruction::COUNT
           : modifiers.take("and") ? Instruction::ALL
                                   : Instruction::ANY;
    modifiers.take("or");
    result = destination().slot;
  } else if (!modifiers.take("sync")) {
    unknown();
  }
  // The barrier's number is of no account while every thread takes part.
  source(U32);
  if (kind != Instruction::NOTHING) predicate = source(PRED);
  Instruction& in = emit(Instruction::BARRIER);
  in.immediate = kind;
  in.results[0] = result;
  in.sources[0] = predicate;
  program.has_barrier = true;
}

void Decoder::collective() {
  Type type = modifiers.take_type().value_or(U32);
  Effect effect = collective_operation(modifiers.take_rest());
  if (!effect) unknown();
  Slot result = modifiers.opcode == "bar" ? SINK : destination().slot;
  Slot in_range = cursor.accept("|") ? destination().slot : SINK;
  Slots operands;
  while (cursor.peek() != ";") operands.push_back(source(type.bits == 64 ? U64 : U32));
  if (operands.size() > 4) unknown();
  Instruction& in = emit(Instruction::COLLECTIVE);
  in.effect = effect;
  in.type = type;
  in.results[0] = result;
  in.results[1] = in_range;
  if (operands.empty()) return;
  in.sources[0] = operands.back();
  std::copy(operands.begin(), operands.end() - 1, in.sources + 1);
}
