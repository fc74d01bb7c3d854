// Declarations, operands and control flow.
#include "decoder.h"

namespace {
constexpr Text END_OF_FUNCTION = "end of function";
constexpr int MAX_CALL_DEPTH = 32;

// In the order of `Special`.
constexpr Text SPECIAL_NAMES[] = {
    "%tid.x",    "%tid.y",    "%tid.z",  "%ctaid.x", "%ctaid.y",
    "%ctaid.z",  "%ntid.x",   "%ntid.y", "%ntid.z",  "%nctaid.x",
    "%nctaid.y", "%nctaid.z", "%laneid", "%warpid",  "%dynamic_smem_size"};

bool is_one_of(Text word, std::initializer_list<Text> choices) {
  return std::find(choices.begin(), choices.end(), word) != choices.end();
}
}  // namespace

Modifiers::Modifiers(Text mnemonic) : mnemonic(mnemonic) {
  size_t dot = mnemonic.find('.');
  opcode = mnemonic.substr(0, dot);
  while (dot != Text::npos) {
    size_t start = dot + 1;
    dot = mnemonic.find('.', start);
    words.push_back(mnemonic.substr(start, dot - start));
  }
}

bool Modifiers::take(Text word) {
  auto found = std::find(words.begin(), words.end(), word);
  if (found == words.end()) return false;
  words.erase(found);
  return true;
}

Text Modifiers::take_any(std::initializer_list<Text> choices) {
  for (Text choice : choices) {
    if (take(choice)) return choice;
  }
  return "";
}

void Modifiers::ignore(std::initializer_list<Text> choices) {
  for (Text choice : choices) take(choice);
}

std::optional<Type> Modifiers::take_type() {
  for (Text word : words) {
    if (auto type = type_named(word)) {
      take(word);
      return type;
    }
  }
  return {};
}

std::string Modifiers::take_rest() {
  std::string name(opcode);
  for (Text word : words) name.append(".").append(word);
  words.clear();
  return name;
}

Program decode(const Module& module, const Module::Function& kernel) {
  return Decoder(module).decode_kernel(kernel);
}

Program Decoder::decode_kernel(const Module::Function& kernel) {
  program.variables.push_back({"dynamic shared memory", Space::SHARED, 0, 0});
  constants[0] = ZERO;
  program.constants.push_back({ZERO, 0});
  carry = temporary();
  scope = &scopes.emplace_back();
  cursor = kernel.header;
  cursor.next();
  for (bool listed = cursor.accept("("); listed && !cursor.accept(")"); cursor.accept(",")) {
    Declaration declared = cursor.declaration();
    scope->symbols[declared.name] = place(declared, Space::PARAM);
    program.parameters.push_back(program.variables.back());
  }
  function_body();
  guard = ZERO;
  emit(Instruction::EXIT);
  resolve_jumps();
  share_registers(program);
  return std::move(program);
}

void Decoder::function_body() {
  while (!cursor.accept("{")) {
    if (!is_one_of(cursor.next(), {".maxntid", ".reqntid"})) continue;
    program.max_threads = cursor.literal();
    while (cursor.accept(",")) program.max_threads *= cursor.literal();
  }
  block();
  scope->labels[END_OF_FUNCTION] = program.code.size();
}

void Decoder::block() {
  Scope* outer = scope;
  scope = &scopes.emplace_back();
  scope->outer = outer;
  while (!cursor.accept("}")) {
    if (cursor.accept(";")) continue;
    if (cursor.accept("{")) {
      block();
    } else if (cursor.peek()[0] == '.') {
      directive();
    } else if (cursor.at[1].text != ":") {
      instruction();
    } else {
      Text label = cursor.next();
      cursor.next();
      scope->labels[label] = program.code.size();
      for (bool more = cursor.accept(".branchtargets"); more; more = cursor.accept(",")) {
        scope->branch_tables[label].push_back(cursor.next());
      }
    }
  }
  scope = outer;
}

void Decoder::directive() {
  Text word = cursor.peek();
  if (word == ".loc") return cursor.skip_line();
  if (word == ".pragma") return cursor.skip_past(";");
  if (word.substr(0, 4) == ".reg") return declare_registers();
  if (!is_one_of(word, {".shared", ".local", ".param"})) cursor.reject("unknown directive", word);
  Declaration declared = cursor.declaration();
  // The arguments of a call live in local memory.
  scope->symbols[declared.name] = place(declared, word == ".shared" ? Space::SHARED : Space::LOCAL);
}

void Decoder::declare_registers() {
  Declaration declared = cursor.declaration();
  // Inline assembly may write `.reg.b32`.
  u8 bits = Modifiers(declared.space).take_type().value_or(declared.type).bits;
  for (Text name = declared.name;; name = cursor.next()) {
    if (cursor.accept("<")) {
      scope->families[name] = bits;
      cursor.skip_past(">");
    } else {
      scope->symbols[name] = {true, temporary(), bits, 0};
    }
    if (!cursor.accept(",")) return;
  }
}

Decoder::Symbol Decoder::place(const Declaration& declared, Space space) {
  bool shared = space == Space::SHARED;
  if (shared && kernel_wide.count(declared.name)) return kernel_wide[declared.name];
  if (declared.size > VARIABLE_START) cursor.reject("too large a variable", declared.name);
  u64 index = DYNAMIC_SHARED;
  if (!declared.unsized) {
    u32& used = shared                  ? program.shared_bytes
                : space == Space::LOCAL ? program.local_bytes
                                        : program.parameter_bytes;
    u32 offset = (used + declared.alignment - 1) / declared.alignment * declared.alignment;
    used = offset + declared.size;
    index = program.variables.size();
    program.variables.push_back({declared.name, space, offset, u32(declared.size)});
  }
  Symbol placed{false, ZERO, 0, variable_address(space, index) - (shared ? window(space) : 0)};
  if (shared) kernel_wide[declared.name] = placed;
  return placed;
}

Decoder::Symbol Decoder::symbol(Text name) {
  Text family = name.substr(0, name.find_last_not_of("0123456789") + 1);
  for (Scope* at = scope; at; at = at->outer) {
    if (auto found = at->symbols.find(name); found != at->symbols.end()) return found->second;
    if (auto found = at->families.find(family); found != at->families.end() && family != name) {
      return at->symbols[name] = {true, temporary(), found->second, 0};
    }
  }
  if (auto found = kernel_wide.find(name); found != kernel_wide.end()) return found->second;
  if (auto found = module.tables.find(name); found != module.tables.end()) {
    return {false, ZERO, 0, found->second->base};
  }
  if (auto found = module.shared_variables.find(name); found != module.shared_variables.end()) {
    return place(found->second, Space::SHARED);
  }
  if (name == "_") return {true, SINK, 0, 0};
  if (name == "WARP_SZ") return {true, constant(WARP_SIZE), 32, 0};
  const Text* special = std::find(std::begin(SPECIAL_NAMES), std::end(SPECIAL_NAMES), name);
  if (special == std::end(SPECIAL_NAMES)) cursor.reject("unknown name", name);
  program.specials.push_back({temporary(), special - SPECIAL_NAMES});
  return kernel_wide[name] = {true, program.specials.back().first, 32, 0};
}

Slot Decoder::constant(u64 value) {
  auto [entry, added] = constants.insert({value, program.slots});
  if (added) program.constants.push_back({temporary(), value});
  return entry->second;
}

Slot Decoder::source(Type type) {
  if (cursor.accept("!")) return emit_operation("not", PRED, temporary(), {source(PRED)});
  Slot slot;
  if (cursor.at_number()) {
    slot = constant(cursor.literal(type));
  } else if (Symbol named = symbol(cursor.next()); !named.is_register) {
    slot = constant(named.address + (cursor.accept("+") ? cursor.literal() : 0));
  } else if (named.bits > type.bits) {
    slot = emit_operation("mov", {Type::BITS, type.bits}, temporary(), {named.slot});
  } else {
    slot = named.slot;
  }
  cursor.accept(",");
  return slot;
}

Decoder::Symbol Decoder::destination() {
  Text name = cursor.next();
  Symbol named = symbol(name);
  if (!named.is_register) cursor.reject("expected a register, not", name);
  cursor.accept(",");
  return named;
}

std::vector<Slot> Decoder::sources(Type type) {
  if (!cursor.accept("{")) return {source(type)};
  std::vector<Slot> list;
  while (!cursor.accept("}")) list.push_back(source(type));
  return list;
}

std::vector<Decoder::Symbol> Decoder::destinations() {
  if (!cursor.accept("{")) return {destination()};
  std::vector<Symbol> list;
  while (!cursor.accept("}")) list.push_back(destination());
  cursor.accept(",");
  return list;
}

Instruction& Decoder::emit(Instruction::Kind kind) {
  Instruction& in = program.code.emplace_back();
  in.kind = kind;
  in.guard = guard;
  in.guard_negated = guard_negated;
  in.line = cursor.at->line;
  return in;
}

Type Decoder::required_type() {
  std::optional<Type> type = modifiers.take_type();
  if (!type) unknown();
  return *type;
}

void Decoder::unknown() const { cursor.reject("unknown instruction", modifiers.mnemonic); }

void Decoder::instruction() {
  guard = ZERO;
  if (cursor.accept("@")) {
    guard_negated = cursor.accept("!");
    guard = symbol(cursor.next()).slot;
  }
  modifiers = Modifiers(cursor.next());
  Text opcode = modifiers.opcode;
  if (is_one_of(opcode, {"bra", "brx", "ret", "call"})) modifiers.take("uni");

  if (opcode == "mov") move();
  else if (is_one_of(opcode, {"ld", "ldu", "st"})) load_or_store();
  else if (is_one_of(opcode, {"setp", "set"})) compare();
  else if (opcode == "cvt") convert();
  else if (is_one_of(opcode, {"cvta", "isspacep"})) convert_address();
  else if (opcode == "slct") select_by_sign();
  else if (is_one_of(opcode, {"atom", "red"})) atomic();
  else if (is_one_of(opcode, {"bar", "barrier"})) barrier();
  else if (is_one_of(opcode, {"shfl", "vote", "match", "redux", "activemask"})) collective();
  else if (opcode == "bra") jump_to(cursor.next());
  else if (opcode == "brx" && modifiers.take("idx")) branch_table();
  else if (opcode == "ret" && call_depth) jump_to(END_OF_FUNCTION);
  else if (opcode == "ret" || opcode == "exit") emit(Instruction::EXIT);
  else if (opcode == "trap") emit(Instruction::TRAP).immediate = CUDA_ERROR_LAUNCH_FAILED;
  else if (opcode == "call") call();
  // Memory is sequentially consistent here.
  else if (is_one_of(opcode, {"membar", "fence"})) modifiers.take_rest();
  else if (opcode == "nanosleep") source(required_type());
  else arithmetic();

  if (!modifiers.empty() || !cursor.accept(";")) unknown();
}

void Decoder::jump_to(Text label) {
  jumps.push_back({program.code.size(), scope, label});
  emit(Instruction::BRANCH);
}

void Decoder::branch_table() {
  if (guard != ZERO) unknown();
  Slot index = source(U32);
  Text name = cursor.next();
  Scope* owner = scope;
  while (owner && !owner->branch_tables.count(name)) owner = owner->outer;
  if (!owner) cursor.reject("unknown branch table", name);
  u64 position = 0;
  guard_negated = false;
  for (Text label : owner->branch_tables[name]) {
    guard = emit_operation("setp.eq", U32, temporary(), {index, constant(position++)});
    jump_to(label);
    guard = ZERO;
  }
  emit(Instruction::TRAP).immediate = CUDA_ERROR_ILLEGAL_INSTRUCTION;
}

void Decoder::call() {
  if (!modifiers.empty()) unknown();
  std::vector<Symbol> arguments;
  auto read_arguments = [&] {
    for (bool listed = cursor.accept("("); listed && !cursor.accept(")"); cursor.accept(",")) {
      arguments.push_back(symbol(cursor.next()));
    }
    cursor.accept(",");
  };
  read_arguments();
  Text name = cursor.next();
  cursor.accept(",");
  read_arguments();
  if (name == "__assertfail") {
    emit(Instruction::TRAP).immediate = CUDA_ERROR_ASSERT;
    return;
  }
  auto callee = module.functions.find(name);
  if (callee == module.functions.end()) cursor.reject("call of an unknown function", name);
  if (++call_depth > MAX_CALL_DEPTH) cursor.reject("recursion is not supported:", name);

  Scope* caller = scope;
  Cursor after_call = cursor;
  scope = &scopes.emplace_back();
  if (guard != ZERO) {
    guard_negated = !guard_negated;
    jump_to(END_OF_FUNCTION);
  }
  cursor = callee->second.header;
  size_t bound = 0;
  auto bind_parameters = [&] {
    for (bool listed = cursor.accept("("); listed && !cursor.accept(")"); cursor.accept(",")) {
      if (bound == arguments.size()) cursor.reject("too few arguments for", name);
      scope->symbols[cursor.declaration().name] = arguments[bound++];
    }
  };
  bind_parameters();
  cursor.next();
  bind_parameters();
  function_body();
  scope = caller;
  cursor = after_call;
  call_depth--;
}

void Decoder::resolve_jumps() {
  for (const Jump& jump : jumps) {
    Scope* owner = jump.scope;
    while (owner && !owner->labels.count(jump.label)) owner = owner->outer;
    if (!owner) cursor.reject("unknown label", jump.label);
    program.code[jump.instruction].immediate = owner->labels[jump.label];
  }
}
