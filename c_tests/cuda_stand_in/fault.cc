#include "fault.h"

#include <cstdarg>
#include <cstdio>

static std::string format_list(const char* pattern, va_list arguments) {
  char text[1024];
  vsnprintf(text, sizeof text, pattern, arguments);
  return text;
}

std::string format(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text = format_list(pattern, arguments);
  va_end(arguments);
  return text;
}

void fault(CUresult code, const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  Fault error{code, format_list(pattern, arguments), true};
  va_end(arguments);
  throw error;
}

void refuse(CUresult code, const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  Fault error{code, format_list(pattern, arguments), false};
  va_end(arguments);
  throw error;
}
