#include "harness.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

namespace {
void* nvrtc;
int checks = 0, failures = 0;

constexpr char PRELUDE[] = R"(
  typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
  typedef unsigned long long u64; typedef signed char i8; typedef short i16; typedef int i32;
  typedef long long i64;
  #define KERNEL extern "C" __global__ void
)";

template <class... Arguments>
int call_nvrtc(const std::string& name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(nvrtc, name.c_str()))(arguments...);
}

std::string product(void* program, const std::string& kind) {
  size_t size = 0;
  call_nvrtc("nvrtcGet" + kind + "Size", program, &size);
  std::string text(size, 0);
  call_nvrtc("nvrtcGet" + kind, program, text.data());
  return text;
}
}  // namespace

void check(bool holds, const std::string& what) {
  checks++;
  failures += !holds;
  if (!holds) fprintf(stderr, "FAILED: %s\n", what.c_str());
}

void check_status(CUresult status, CUresult expected, const char* call) {
  check(status == expected,
        call + (" gave " + std::to_string(status) + ", not " + std::to_string(expected)));
  // Most errors are sticky, and would fail all that follows.
  if (status != expected) exit(1);
}

std::string compile(const std::string& source, const char* target, const char* option) {
  void* program;
  std::string text = PRELUDE + source, architecture = std::string("-arch=") + target;
  call_nvrtc("nvrtcCreateProgram", &program, text.c_str(), "test.cu", 0, nullptr, nullptr);
  const char* options[] = {architecture.c_str(), option};
  if (call_nvrtc("nvrtcCompileProgram", program, 2, options)) {
    fprintf(stderr, "%s\n", product(program, "ProgramLog").c_str());
    exit(1);
  }
  std::string image = product(program, target[0] == 's' ? "CUBIN" : "PTX");
  call_nvrtc("nvrtcDestroyProgram", &program);
  return image;
}

CUcontext bind(int device) {
  CUcontext context;
  OK(cuInit(0));
  OK(cuDevicePrimaryCtxRetain(&context, device));
  OK(cuCtxSetCurrent(context));
  return context;
}

CUmodule load(const std::string& ptx) {
  CUmodule module;
  OK(cuModuleLoadData(&module, ptx.c_str()));
  return module;
}

CUfunction kernel(CUmodule module, const std::string& name) {
  CUfunction function;
  OK(cuModuleGetFunction(&function, module, name.c_str()));
  return function;
}

CUstream new_stream() {
  CUstream stream;
  OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

void order(CUstream stream, CUstream waiter) {
  CUevent event;
  OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
  OK(cuEventRecord(event, stream));
  OK(cuStreamWaitEvent(waiter, event, 0));
  OK(cuEventDestroy_v2(event));
}

CUdeviceptr allocate(size_t bytes) {
  CUdeviceptr address;
  OK(cuMemAlloc_v2(&address, bytes));
  return address;
}

int main(int count, char** arguments) {
  if (count == 3 && arguments[1] == std::string("--fault")) {
    provoke_fault(arguments[2]);
    return failures > 0;
  }
  if (count != 2 || !(nvrtc = dlopen(arguments[1], RTLD_NOW))) {
    fprintf(stderr, "%s\n", count == 2 ? dlerror() : "usage: self_test PATH_OF_LIBNVRTC");
    return 2;
  }
  bind(0);
  test_driver_calls();
  test_kernels("compute_90", "--fmad=true");
  test_kernels("compute_75", "--generate-line-info");
  test_kernels("compute_80", "--use_fast_math");
  test_expressions();
  test_faults(arguments[0]);
  printf("CUDA stand-in: %d checks, %d failed\n", checks, failures);
  return failures > 0;
}
