// Instructions that compute. Modifiers such as .ftz and .sat become steps of their own, and
// 16-bit floats are worked on as doubles.
#include <cfenv>

#include "decoder.h"

namespace {
Type operand_type(char letter, Type type) {
  if (letter == 'w') return {type.kind, u8(type.bits * 2)};
  return letter == 'p' ? PRED : letter == 'u' ? U32 : type;
}

bool is_f32(Type type) { return type.is_float() && type.bits == 32; }
Type working_type(Type type) { return type.is_half() ? F64 : type; }
}  // namespace

Slot Decoder::emit_compute(Compute compute, Type to, Type from, Slot result,
                           const Slots& operands) {
  Instruction& in = emit(Instruction::COMPUTE);
  in.compute = compute;
  in.type = from;
  in.result_type = to;
  std::copy(operands.begin(), operands.end(), in.sources);
  return in.results[0] = result;
}

const Operation& Decoder::operation(Text name, Type type) const {
  const Operation* found = type.is_float() ? float_operation(name, type) : integer_operation(name);
  if (!found) unknown();
  return *found;
}

Slot Decoder::emit_operation(Text name, Type type, Slot result, const Slots& operands) {
  const Operation& found = operation(name, type);
  Type to = operand_type(found.signature[0], type);
  return emit_compute(found.compute, to, type, result, operands);
}

Slot Decoder::emit_conversion(Type to, Type from, Slot result, Slot operand) {
  return emit_compute(conversion(to, from, false), to, from, result, {operand});
}

// The operand in its working type.
Slot Decoder::prepared(Slot operand, Type type, bool flushes) {
  if (type.is_half()) return emit_conversion(F64, type, temporary(), operand);
  if (!flushes || !type.is_float()) return operand;
  return emit_operation("flush subnormal", type, temporary(), {operand});
}

int Decoder::take_rounding() {
  static_assert(FE_TONEAREST == 0);
  Text mode = modifiers.take_any({"rn", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi"}).substr(0, 2);
  return mode == "rz" ? FE_TOWARDZERO : mode == "rm" ? FE_DOWNWARD : mode == "rp" ? FE_UPWARD : 0;
}

void Decoder::arithmetic() {
  Text opcode = modifiers.opcode;
  bool carries = opcode == "addc" || opcode == "subc" || opcode == "madc";
  if (carries || modifiers.mnemonic.find(".cc.") != Text::npos) return with_carry();
  Type type = required_type();
  if (opcode == "selp") type.kind = Type::BITS;
  bool flushes = false, saturates = false;
  int rounding = 0;
  if (type.is_float()) {
    flushes = !type.is_half() && modifiers.take("ftz");
    saturates = modifiers.take("sat");
    rounding = take_rounding();
    modifiers.ignore({"approx", "full"});
    if (opcode == "mad") modifiers.opcode = "fma";
  }
  Type working = working_type(type);
  std::string name = modifiers.take_rest();
  Text signature = operation(name, working).signature;
  Slot result = destination().slot;
  Slots operands;
  for (char letter : signature.substr(1)) {
    operands.push_back(prepared(source(operand_type(letter, type)), type, flushes));
  }
  Slot value = emit_operation(name, working, type.is_half() ? temporary() : result, operands);
  program.code.back().rounding = rounding;
  if (flushes) emit_operation("flush subnormal", working, value, {value});
  if (saturates) emit_operation("clamp to unit", working, value, {value});
  if (type.is_half()) emit_conversion(type, working, result, value);
}

void Decoder::with_carry() {
  Type type = required_type();
  std::string base(modifiers.opcode.substr(0, 3));
  Slot carry_in = modifiers.opcode == base ? ZERO : carry;
  Slot result = destination().slot, a = source(type), b = source(type);
  if (base == "mad") {
    std::string half(modifiers.take_any({"lo", "hi"}));
    a = emit_operation("mul." + half, type, temporary(), {a, b});
    b = source(type);
    base = "add";
  }
  Slot sum = emit_operation(base + " with carry", type, temporary(), {a, b, carry_in});
  if (modifiers.take("cc")) emit_operation("carry of " + base, type, carry, {a, b, carry_in});
  emit_operation("mov", type, result, {sum});
}

void Decoder::compare() {
  bool gives_number = modifiers.opcode == "set";
  Type to = gives_number ? required_type() : PRED, type = required_type();
  bool flushes = modifiers.take("ftz");
  Text logic = modifiers.take_any({"and", "or", "xor"});
  Slot result = destination().slot, opposite = cursor.accept("|") ? destination().slot : SINK;
  Slots operands{prepared(source(type), type, flushes), prepared(source(type), type, flushes)};
  modifiers.opcode = "setp";
  bool plain = !gives_number && logic.empty() && opposite == SINK;
  Slot holds = plain ? result : temporary();
  emit_operation(modifiers.take_rest(), working_type(type), holds, operands);
  if (plain) return;

  Slot other = logic.empty() ? ZERO : source(PRED);
  if (logic.empty()) logic = "or";
  Slot fails = emit_operation("not", PRED, temporary(), {holds});
  emit_operation(logic, PRED, holds, {holds, other});
  emit_operation(logic, PRED, opposite, {fails, other});
  u64 truth = to.is_half() ? half_from_double(1, to, 0) : to.is_float() ? bits_of(1.f) : to.mask();
  emit_operation("selp", U64, result, {constant(truth), ZERO, holds});
}

void Decoder::select_by_sign() {
  Type type = required_type(), tested = required_type();
  Slot result = destination().slot, a = source(type), b = source(type);
  Slot c = prepared(source(tested), tested, modifiers.take("ftz"));
  Slot positive = emit_operation("setp.ge", tested, temporary(), {c, ZERO});
  emit_operation("selp", U64, result, {a, b, positive});
}

void Decoder::convert() {
  if (Text pair = modifiers.take_any({"f16x2", "bf16x2"}); !pair.empty()) {
    Type half = *type_named(pair.substr(0, pair.size() - 2)), from = required_type();
    Slot result = destination().slot, high = temporary(), low = temporary();
    Modifiers for_each_half = modifiers;
    for (Slot part : {high, low}) {
      modifiers = for_each_half;
      convert_one(half, from, part, source(from));
    }
    emit_operation("join parts", {Type::BITS, 16}, result, {low, high});
    return;
  }
  Type to = required_type(), from = required_type();
  Symbol result = destination();
  convert_one(to, from, result.slot, source(from));
  if (to.sign() && result.bits > to.bits) {
    emit_conversion({Type::SIGNED, result.bits}, to, result.slot, result.slot);
  }
}

void Decoder::convert_one(Type to, Type from, Slot result, Slot operand) {
  bool flushes = modifiers.take("ftz"), saturates = modifiers.take("sat");
  bool to_whole = false;
  for (Text mode : {".rni", ".rzi", ".rmi", ".rpi"}) {
    to_whole |= modifiers.mnemonic.find(mode) != Text::npos;
  }
  int rounding = take_rounding();
  auto step = [&](Type type) {
    operand = emit_conversion(type, from, temporary(), operand);
    from = type;
  };
  if (from.is_half()) step(F32);
  else if (to.is_half() && !from.is_float()) step(F64);
  else if (is_f32(from)) operand = prepared(operand, from, flushes);

  if (to.is_float() && to_whole) {
    operand = emit_operation("round to whole", from, temporary(), {operand});
    program.code.back().rounding = rounding;
    rounding = 0;
  }
  if (to.is_half() && saturates) {
    operand = emit_operation("clamp to unit", from, temporary(), {operand});
  }
  emit_compute(conversion(to, from, saturates), to, from, result, {operand});
  program.code.back().rounding = rounding;
  if (!to.is_float() || to.is_half()) return;
  if (flushes && is_f32(to)) emit_operation("flush subnormal", to, result, {result});
  if (saturates) emit_operation("clamp to unit", to, result, {result});
}

void Decoder::move() {
  Type type = required_type(), whole{Type::BITS, type.bits};
  std::vector<Symbol> results = destinations();
  if (cursor.peek() == "{") {
    Cursor ahead = cursor;
    size_t count = 1;
    for (Text word; (word = ahead.next()) != "}";) count += word == ",";
    if (count > 4 || results.size() != 1) unknown();
    Type part{Type::BITS, u8(type.bits / count)};
    emit_compute(operation("join parts", part).compute, whole, part, results[0].slot,
                 sources(part));
  } else if (results.size() == 1) {
    emit_operation("mov", whole, results[0].slot, {source(type)});
  } else {
    Slot packed = source(type);
    for (size_t i = 0; i < results.size(); i++) {
      Type part{Type::BITS, u8(type.bits / results.size())};
      emit_compute(operation("shr", whole).compute, part, whole, results[i].slot,
                   {packed, constant(i * part.bits)});
    }
  }
}
