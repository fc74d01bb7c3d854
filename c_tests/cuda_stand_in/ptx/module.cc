#include "module.h"

#include <cstring>

#include "lanes.h"

namespace {
bool in_word(char letter) {
  return isalnum(u8(letter)) || letter == '_' || letter == '.' || letter == '%' || letter == '$';
}

std::vector<Token> tokenize(const char* at) {
  std::vector<Token> tokens;
  u32 line = 1;
  while (*at) {
    const char* start = at++;
    if (isspace(u8(*start))) {
      line += *start == '\n';
    } else if (*start == '/' && *at == '/') {
      at += strcspn(at, "\n");
    } else if (*start == '/' && *at == '*') {
      for (at++; *at && strncmp(at, "*/", 2); at++) line += *at == '\n';
      if (*at) at += 2;
    } else {
      if (*start == '"') {
        at += strcspn(at, "\"");
        if (*at) at++;
      } else if (in_word(*start)) {
        while (in_word(*at) || (at[0] == ':' && at[1] == ':')) at += *at == ':' ? 2 : 1;
      }
      tokens.push_back({Text(start, at - start), line});
    }
  }
  tokens.push_back({"", line});
  return tokens;
}
}  // namespace

std::optional<Type> type_named(Text name) {
  if (name == "pred") return PRED;
  if (name == "bf16") return Type{Type::BFLOAT, 16};
  size_t kind = name.empty() ? Text::npos : Text("busf").find(name[0]);
  if (kind == Text::npos) return {};
  u8 bits = 8;
  for (Text width : {"8", "16", "32", "64"}) {
    if (name.substr(1) == width) return Type{Type::Kind(kind), bits};
    bits *= 2;
  }
  return {};
}

void Cursor::reject(const char* problem, Text what) const {
  fault(CUDA_ERROR_INVALID_PTX, "%s `%s` near line %u of the PTX", problem,
        std::string(what).c_str(), at->line);
}

Text Cursor::next() {
  if (peek().empty()) reject("unexpected", "end of text");
  return at++->text;
}

bool Cursor::accept(Text text) {
  if (peek() != text) return false;
  at++;
  return true;
}

void Cursor::expect(Text text) {
  if (!accept(text)) reject("unexpected", peek());
}

void Cursor::skip_past(Text text) {
  while (next() != text) continue;
}

void Cursor::skip_line() {
  for (u32 line = at->line; at->line == line && !peek().empty();) at++;
}

bool Cursor::at_number() const { return peek() == "-" || (!peek().empty() && isdigit(peek()[0])); }

u64 Cursor::literal(Type type) {
  bool negative = accept("-");
  if (!at_number()) reject("expected a number, not", peek());
  Text text = next();
  char form = text.size() > 2 && text[0] == '0' ? tolower(text[1]) : 0;
  double real;
  if (form == 'f' || form == 'd') {
    u64 bits = strtoull(text.data() + 2, nullptr, 16);
    if (!negative && type.bits == (form == 'f' ? 32 : 64)) return bits;
    real = form == 'f' ? as<float>(bits) : as<double>(bits);
  } else if (text.find('.') != Text::npos) {
    real = strtod(text.data(), nullptr);
  } else {
    u64 value = strtoull(text.data(), nullptr, 0);
    return (negative ? -value : value) & type.mask();
  }
  if (negative) real = -real;
  return type.bits == 64 ? bits_of(real) : bits_of(float(real));
}

Declaration Cursor::declaration() {
  Declaration declared;
  declared.space = next();
  u64 elements = 1;
  bool of_pointee = false;
  while (peek().substr(0, 1) == ".") {
    Text word = next().substr(1);
    if (word.substr(0, 3) == "ptr") {
      of_pointee = true;
      if (at_number()) literal();
    } else if (word == "align") {
      u64 alignment = literal();
      if (!of_pointee) declared.alignment = alignment;
    } else if (auto type = type_named(word)) {
      declared.type = *type;
    } else if (word == "f16x2") {
      declared.type = U32;
    } else if (!of_pointee) {
      reject("unknown type", word);
    }
  }
  declared.name = next();
  while (accept("[")) {
    declared.unsized = peek() == "]";
    elements *= declared.unsized ? 0 : literal();
    expect("]");
  }
  declared.size = elements * declared.type.bits / 8;
  declared.alignment = std::max<u64>({declared.alignment, declared.type.bits / 8u, 1});
  return declared;
}

Module::Module(const char* ptx, int device, Memory& memory)
    : device(device), memory(memory), source(ptx), tokens(tokenize(source.c_str())) {
  Cursor cursor{tokens.data()};
  try {
    if (cursor.peek() != ".version") cursor.reject("expected .version, not", cursor.peek());
    for (Text word; !(word = cursor.peek()).empty();) {
      if (word == ".version" || word == ".target" || word == ".address_size" || word == ".file") {
        cursor.skip_line();
      } else if (word == ".visible" || word == ".extern" || word == ".weak" || word == ".common") {
        cursor.next();
      } else if (word == ".entry" || word == ".func") {
        read_function(cursor, cursor.next() == ".entry");
      } else if (word == ".global" || word == ".const" || word == ".shared") {
        read_variable(cursor);
      } else if (word == ".pragma" || word == ".section") {
        cursor.skip_past(word == ".pragma" ? ";" : "}");
      } else {
        cursor.reject("unknown directive", word);
      }
    }
  } catch (Fault& error) {
    release_tables();
    error.sticky = false;
    throw;
  }
}

void Module::release_tables() {
  for (auto& [name, table] : tables) memory.release(*table);
  tables.clear();
}

void Module::read_function(Cursor& cursor, bool is_kernel) {
  Cursor header = cursor;
  if (cursor.accept("(")) cursor.skip_past(")");
  Text name = cursor.next();
  while (!cursor.accept("{")) {
    Text word = cursor.next();
    if (word == ".pragma") cursor.skip_past(";");
    if (word == ";") return;
  }
  for (int depth = 1; depth;) {
    Text word = cursor.next();
    depth += (word == "{") - (word == "}");
  }
  functions.insert({name, {is_kernel, header}});
}

void Module::read_variable(Cursor& cursor) {
  Declaration declared = cursor.declaration();
  if (declared.space == ".shared") {
    shared_variables[declared.name] = declared;
    return cursor.expect(";");
  }
  std::string contents;
  bool initialized = cursor.accept("=");
  while (initialized && cursor.peek() != ";") {
    if (cursor.accept("{") || cursor.accept("}") || cursor.accept(",")) continue;
    u64 value;
    if (cursor.at_number()) {
      value = cursor.literal(declared.type);
    } else {
      bool generic = cursor.accept("generic") && cursor.accept("(");
      auto other = tables.find(cursor.peek());
      if (other == tables.end()) cursor.reject("unknown initial value", cursor.peek());
      cursor.next();
      if (generic) cursor.expect(")");
      value = other->second->base + (cursor.accept("+") ? cursor.literal() : 0);
    }
    contents.append(reinterpret_cast<char*>(&value), declared.type.bits / 8);
  }
  cursor.expect(";");
  if (!declared.unsized) contents.resize(declared.size);
  Allocation& table = memory.allocate(device, contents.size());
  memcpy(table.bytes, contents.data(), contents.size());
  tables[declared.name] = &table;
}
