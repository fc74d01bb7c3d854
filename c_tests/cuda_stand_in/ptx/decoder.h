// Turns a kernel's tokens into a Program. Calls are inlined, so there is no recursion.
#pragma once

#include <deque>

#include "lanes.h"
#include "module.h"

// The dotted words after an opcode. One that nothing takes makes the instruction unknown.
class Modifiers {
 public:
  Modifiers() = default;
  explicit Modifiers(Text mnemonic);
  bool take(Text word);
  // The first of these that is present, or "".
  Text take_any(std::initializer_list<Text> choices);
  void ignore(std::initializer_list<Text> choices);
  std::optional<Type> take_type();
  // The opcode with all words that are left, which this takes.
  std::string take_rest();
  bool empty() const { return words.empty(); }

  Text mnemonic, opcode;

 private:
  std::vector<Text> words;
};

class Decoder {
 public:
  explicit Decoder(const Module& module) : module(module) {}
  Program decode_kernel(const Module::Function& kernel);

 private:
  struct Symbol {
    bool is_register;
    Slot slot;
    u8 bits;
    // Generic, but for a shared variable, whose address has to fit 32 bits.
    u64 address;
  };
  struct Scope {
    Scope* outer;
    std::map<Text, Symbol> symbols;
    // Declarations like `%r<9>`, whose registers get their slots on first use.
    std::map<Text, u8> families;
    std::map<Text, u32> labels;
    std::map<Text, std::vector<Text>> branch_tables;
  };
  struct Jump {
    size_t instruction;
    Scope* scope;
    Text label;
  };

  // decoder.cc: declarations, operands and control flow.
  void function_body();
  void block();
  void directive();
  void declare_registers();
  Symbol place(const Declaration& declared, Space space);
  void instruction();
  void jump_to(Text label);
  void branch_table();
  void call();
  void resolve_jumps();
  Symbol symbol(Text name);
  Slot constant(u64 value);
  Slot temporary() { return program.slots++; }
  // These read an operand and the comma after it.
  Slot source(Type type);
  Symbol destination();
  std::vector<Slot> sources(Type type);
  std::vector<Symbol> destinations();
  Instruction& emit(Instruction::Kind kind);
  Type required_type();
  [[noreturn]] void unknown() const;

  // decode_arithmetic.cc
  using Slots = std::vector<Slot>;
  Slot emit_compute(Compute compute, Type to, Type from, Slot result, const Slots& operands);
  Slot emit_operation(Text name, Type type, Slot result, const Slots& operands);
  Slot emit_conversion(Type to, Type from, Slot result, Slot operand);
  const Operation& operation(Text name, Type type) const;
  Slot prepared(Slot operand, Type type, bool flushes);
  int take_rounding();
  void arithmetic();
  void with_carry();
  void compare();
  void select_by_sign();
  void convert();
  void convert_one(Type to, Type from, Slot result, Slot operand);
  void move();

  // decode_memory.cc
  Space take_space();
  Instruction memory_instruction(Space space, Type type);
  bool preload(const Instruction& load);
  void load_or_store();
  void atomic();
  void convert_address();
  void barrier();
  void collective();

  const Module& module;
  Program program;
  Cursor cursor{};
  Modifiers modifiers;
  Slot guard = ZERO, carry = ZERO;
  bool guard_negated = false;
  std::deque<Scope> scopes;
  Scope* scope = nullptr;
  std::vector<Jump> jumps;
  std::map<u64, Slot> constants;
  // Shared variables and special registers, which are the same at every call site.
  std::map<Text, Symbol> kernel_wide;
  int call_depth = 0;
};
