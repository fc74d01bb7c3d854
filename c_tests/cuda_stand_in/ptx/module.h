// PTX text split into tokens, with its functions found and its tables put in device memory.
#pragma once

#include <optional>

#include "../memory.h"
#include "program.h"

using Text = std::string_view;

struct Token {
  Text text;
  u32 line;
};

std::optional<Type> type_named(Text name);

// A variable or a register, such as `.shared .align 4 .b8 tile[1024]`.
struct Declaration {
  Text space, name;
  Type type;
  u64 alignment = 1, size = 0;
  bool unsized = false;
};

// Reads tokens. The last one is empty, and reading it is an error.
struct Cursor {
  const Token* at;

  Text peek() const { return at->text; }
  Text next();
  bool accept(Text text);
  void expect(Text text);
  bool at_number() const;
  // A number, with its sign, as the bits of `type`.
  u64 literal(Type type = U64);
  Declaration declaration();
  void skip_past(Text text);
  void skip_line();
  [[noreturn]] void reject(const char* problem, Text what) const;
};

class Module {
 public:
  struct Function {
    bool is_kernel;
    // At the list of results, or at the name if there is none.
    Cursor header;
  };

  Module(const char* ptx, int device, Memory& memory);
  Module(const Module&) = delete;
  void release_tables();

  const int device;
  std::map<Text, Function> functions;
  std::map<Text, Declaration> shared_variables;
  std::map<Text, Allocation*> tables;

 private:
  void read_function(Cursor& cursor, bool is_kernel);
  void read_variable(Cursor& cursor);

  Memory& memory;
  const std::string source;
  std::vector<Token> tokens;
};

// Faults on an instruction that the interpreter does not know.
Program decode(const Module& module, const Module::Function& kernel);
