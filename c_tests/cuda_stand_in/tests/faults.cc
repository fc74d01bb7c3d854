// Each fault must give its status, stay, and be explained on stderr.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "harness.h"

namespace {
constexpr char SOURCE[] = R"(
KERNEL fill(int* out) { out[threadIdx.x] = 1; }
KERNEL read_at(int* out, const int* in, int i) { *out = in[i]; }
KERNEL read_vector(int4* out, const int4* in) { *out = *in; }
KERNEL shared_at(int* out, int byte) {
  __shared__ int tile[8], neighbour[8];
  tile[threadIdx.x] = neighbour[threadIdx.x] = *out;
  __syncthreads();
  *out = *(int*)((char*)tile + byte) + neighbour[byte % 8];
}
KERNEL dynamic_shared(int* out) {
  extern __shared__ int tile[];
  tile[threadIdx.x] = 1;
  __syncthreads();
  *out = tile[0];
}
KERNEL local_at(int* out, int byte) {
  int own[8];
  for (int i = 0; i < 8; i++) own[i] = out[i];
  *out = *(int*)((char*)own + byte);
}
struct Four { int values[4]; };
KERNEL parameter_at(int* out, int i, Four four) { *out = four.values[i]; }
KERNEL reverse(int* out, int barriers) {
  __shared__ int tile[64];
  for (int round = 0; round < 2; round++) {
    tile[threadIdx.x] = threadIdx.x + round;
    if (barriers & 1) __syncthreads();
    out[threadIdx.x] = tile[blockDim.x - 1 - threadIdx.x];
    if (barriers & 2) __syncthreads();
  }
}
KERNEL lonely_shuffle(int* out) {
  if (threadIdx.x) *out = __shfl_down_sync(~0u, *out, 1);
  __syncthreads();
}
KERNEL traps() { __trap(); }
KERNEL asserts(int value) { assert(value); }
KERNEL spins(volatile int* flag) { while (*flag) continue; }
KERNEL odd_opcode() { asm volatile("pmevent 1;"); }
KERNEL odd_modifier(int* out) { asm("min.relu.s32 %0, %0, 1;" : "+r"(*out)); }
KERNEL __launch_bounds__(64) bounded() {}
)";

CUmodule module;
// 64 numbers on device 0.
CUdeviceptr numbers;

// The launch itself must succeed: the fault comes when the stream runs.
template <class... Arguments>
CUresult run(const char* name, Shape shape, Arguments... arguments) {
  OK(launch(kernel(module, name), shape, arguments...));
  return cuCtxSynchronize();
}

// Runs what should work, then what should not.
CUresult read_edge(const char* name, int inside, int outside) {
  OK(run(name, {1, 1}, numbers, inside));
  return run(name, {1, 1}, numbers, outside);
}

CUresult reverse_with(unsigned threads, int barriers) {
  OK(run("reverse", {1, threads}, numbers, 3));
  return run("reverse", {1, threads}, numbers, barriers);
}

CUdeviceptr on_other_device() {
  bind(1);
  CUdeviceptr address = allocate(256);
  bind(0);
  return address;
}

CUresult race(const char* first, const char* second, bool second_runs_first) {
  CUstream streams[] = {new_stream(), new_stream()};
  for (int i : {0, 1}) {
    std::string name = i ? second : first;
    CUdeviceptr output = name == "fill" ? numbers : allocate(4);
    OK(launch(kernel(module, name), {1, 4, 0, streams[i]}, output, numbers, 3));
  }
  OK(cuStreamSynchronize(streams[second_runs_first]));
  return cuStreamSynchronize(streams[!second_runs_first]);
}

CUresult free_during_peer_copy() {
  CUcontext first = bind(0), second = bind(1);
  OK(cuMemcpyPeerAsync(allocate(256), second, numbers, first, 256, new_stream()));
  bind(0);
  return cuMemFree_v2(numbers);
}

CUresult free_during_pinned_copy() {
  void* pinned;
  OK(cuMemHostAlloc(&pinned, 256, 0));
  OK(cuMemcpyHtoDAsync_v2(numbers, pinned, 256, new_stream()));
  return cuMemFreeHost(pinned);
}

CUresult inject() {
  OK(run("fill", {1, 1}, numbers));
  for (int i = 0; i < 2; i++) OK(run("read_at", {1, 1}, numbers, numbers, 0));
  return run("read_at", {1, 1}, numbers, numbers, 0);
}

CUresult exhaust_memory() {
  CUdeviceptr large = allocate(3000), more;
  CUresult status = cuMemAlloc_v2(&more, 3000);
  OK(cuMemFree_v2(large));
  allocate(3000);
  return status;
}

CUresult exceed_shared_limit() {
  CUfunction function = kernel(module, "dynamic_shared");
  CUresult status = launch(function, {1, 1, 50000}, numbers);
  OK(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 50000));
  OK(launch(function, {1, 1, 50000}, numbers));
  return status;
}

CUresult call_in_child() {
  pid_t child = fork();
  if (!child) _exit(cuCtxSynchronize());
  int status;
  waitpid(child, &status, 0);
  return CUresult(WEXITSTATUS(status));
}

CUresult record_on_other_device() {
  CUevent event;
  OK(cuEventCreate(&event, 0));
  bind(1);
  return cuEventRecord(event, new_stream());
}

CUresult load_text(const std::string& text) {
  CUmodule other;
  return cuModuleLoadData(&other, text.c_str());
}

struct Case {
  const char* name;
  CUresult status;
  const char* explanation;
  CUresult (*provoke)();
  bool sticky = true;
  const char* settings = "";
};

constexpr CUresult ILLEGAL = CUDA_ERROR_ILLEGAL_ADDRESS, MISALIGNED = CUDA_ERROR_MISALIGNED_ADDRESS,
                   FAILED = CUDA_ERROR_LAUNCH_FAILED, CONTEXT = CUDA_ERROR_INVALID_CONTEXT,
                   HANDLE = CUDA_ERROR_INVALID_HANDLE, VALUE = CUDA_ERROR_INVALID_VALUE,
                   BAD_PTX = CUDA_ERROR_INVALID_PTX;
#define DO(...) [] { return (__VA_ARGS__); }

const Case CASES[] = {
    {"overrun", ILLEGAL, "offset 256 of a global allocation of 256 bytes, in thread 64",
     DO(OK(run("fill", {1, 64}, numbers)), run("fill", {1, 65}, numbers))},
    {"overrun_within_warp", ILLEGAL, "in thread 63", DO(run("fill", {1, 64}, numbers + 4))},
    {"underrun", ILLEGAL, "offset -4", DO(run("read_at", {1, 1}, numbers, numbers, -1))},
    {"null", ILLEGAL, "not a device address", DO(run("fill", {1, 1}, nullptr))},
    {"host_pointer", ILLEGAL, "not a device address", DO(run("fill", {1, 1}, &numbers))},
    {"copy_overrun", ILLEGAL, "out of bounds", DO(cuMemsetD32Async(numbers, 0, 65, nullptr))},
    {"shared_overrun", ILLEGAL, "offset 32 of a shared", DO(read_edge("shared_at", 28, 32))},
    {"dynamic_shared_overrun", ILLEGAL, "dynamic shared",
     DO(OK(run("dynamic_shared", {1, 8, 32}, numbers)),
        run("dynamic_shared", {1, 9, 32}, numbers))},
    {"local_overrun", ILLEGAL, "offset 32 of a local", DO(read_edge("local_at", 28, 32))},
    {"parameter_overrun", ILLEGAL, "variable of 16 bytes",
     DO(run("parameter_at", {1, 1}, numbers, 4, std::array<int, 4>()))},
    {"misaligned", MISALIGNED, "of global", DO(run("fill", {1, 1}, numbers + 2))},
    {"misaligned_vector", MISALIGNED, "16 bytes",
     DO(run("read_vector", {1, 1}, numbers, numbers + 8))},
    {"misaligned_shared", MISALIGNED, "of shared", DO(read_edge("shared_at", 4, 2))},
    {"misaligned_local", MISALIGNED, "of local", DO(read_edge("local_at", 4, 2))},
    {"use_after_free", ILLEGAL, "use after free",
     DO(OK(cuMemFree_v2(numbers)), allocate(256), run("fill", {1, 1}, numbers))},
    {"double_free", VALUE, "freed already", DO(OK(cuMemFree_v2(numbers)), cuMemFree_v2(numbers))},
    {"free_during_peer_copy", ILLEGAL, "use after free", free_during_peer_copy},
    {"free_during_pinned_copy", ILLEGAL, "use after free", free_during_pinned_copy},
    {"foreign_pointer", ILLEGAL, "another device's", DO(run("fill", {1, 1}, on_other_device()))},
    {"foreign_copy", ILLEGAL, "another device's",
     DO(cuMemcpyDtoDAsync_v2(numbers, on_other_device(), 4, nullptr))},
    {"two_writers", FAILED, "race between streams", DO(race("fill", "fill", false))},
    {"read_after_write", FAILED, "race between streams", DO(race("fill", "read_at", false))},
    {"read_overtakes_write", FAILED, "race between streams", DO(race("fill", "read_at", true))},
    {"write_after_read", FAILED, "race between streams", DO(race("read_at", "fill", false))},
    {"no_barrier_after_write", FAILED, "race in shared memory", DO(reverse_with(64, 2))},
    {"no_barrier_after_read", FAILED, "race in shared memory", DO(reverse_with(64, 1))},
    {"no_barrier_within_warp", FAILED, "race in shared memory", DO(reverse_with(8, 2))},
    {"lonely_shuffle", CUDA_ERROR_ILLEGAL_INSTRUCTION, "never reaches",
     DO(run("lonely_shuffle", {1, 32}, numbers))},
    {"no_context", CONTEXT, "no context",
     DO(OK(cuCtxSetCurrent(nullptr)), cuMemAlloc_v2(&numbers, 4))},
    {"released_context", CONTEXT, "released",
     DO(OK(cuDevicePrimaryCtxRelease_v2(0)), cuCtxSynchronize())},
    {"free_in_wrong_context", CONTEXT, "wrong context", DO(bind(1), cuMemFree_v2(numbers))},
    {"stream_in_wrong_context", CONTEXT, "wrong context",
     [] {
       CUstream stream = new_stream();
       bind(1);
       return launch(kernel(module, "fill"), {1, 1, 0, stream}, numbers);
     }},
    {"kernel_in_wrong_context", HANDLE, "wrong context",
     DO(bind(1), launch(kernel(module, "fill"), {1, 1}, allocate(4)))},
    {"event_in_wrong_context", HANDLE, "wrong context", record_on_other_device},
    {"unloaded_module", HANDLE, "stale", DO(OK(cuModuleUnload(module)), cuModuleUnload(module))},
    {"unknown_opcode", BAD_PTX, "unknown instruction `pmevent`",
     DO(launch(kernel(module, "odd_opcode"), {1, 1}))},
    {"unknown_modifier", BAD_PTX, "unknown instruction `min.relu.s32`",
     DO(launch(kernel(module, "odd_modifier"), {1, 1}, numbers))},
    {"trap", FAILED, "traps on device 0: trap", DO(run("traps", {1, 1}))},
    {"assert", CUDA_ERROR_ASSERT, "failed assert",
     DO(OK(run("asserts", {1, 1}, 1)), run("asserts", {1, 1}, 0))},
    {"endless_loop", CUDA_ERROR_LAUNCH_TIMEOUT, "endless loop", DO(run("spins", {1, 1}, numbers)),
     true, "CUDA_STAND_IN_BRANCH_LIMIT=1000"},
    {"injected", ILLEGAL, "read_at on device 0: an illegal access", inject, true,
     "CUDA_STAND_IN_FAULT_KERNEL=ad_a CUDA_STAND_IN_FAULT_LAUNCH=3"},
    {"out_of_memory", CUDA_ERROR_OUT_OF_MEMORY, "", exhaust_memory, false,
     "CUDA_STAND_IN_MEMORY=5000"},
    {"empty_grid", VALUE, "0 blocks", DO(launch(kernel(module, "bounded"), {0, 1})), false},
    {"tall_grid", VALUE, "along y", DO(launch(kernel(module, "bounded"), {{1, 65536}, 1})), false},
    {"launch_bounds", VALUE, "too many", DO(launch(kernel(module, "bounded"), {1, 65})), false},
    {"shared_limit", VALUE, "limit is 49152", exceed_shared_limit, false},
    {"not_ptx", BAD_PTX, "expected .version", DO(load_text("hello")), false},
    {"cut_off_ptx", BAD_PTX, "end of text", DO(load_text(".version 8.0\n.entry cut() {")), false},
    {"forked", CUDA_ERROR_NOT_INITIALIZED, "forked child", call_in_child, false},
};
constexpr char PTX_VARIABLE[] = "SELF_TEST_PTX";
}  // namespace

void provoke_fault(const std::string& name) {
  for (const Case& test : CASES) {
    if (name != test.name || !getenv(PTX_VARIABLE)) continue;
    bind(0);
    module = load(getenv(PTX_VARIABLE));
    numbers = allocate(256);
    EXPECT(test.status, test.provoke());
    CUresult later = test.sticky ? test.status : CUDA_SUCCESS;
    EXPECT(later, cuCtxSynchronize());
    EXPECT(later, cuMemAlloc_v2(&numbers, 4));
    return;
  }
  check(false, "no such fault, or no PTX: " + name);
}

void test_faults(const char* program) {
  setenv(PTX_VARIABLE, compile(SOURCE).c_str(), 1);
  for (const Case& test : CASES) {
    std::string command =
        test.settings + (" '" + (program + ("' --fault " + std::string(test.name))));
    FILE* child = popen((command + " 2>&1").c_str(), "r");
    char buffer[4096];
    std::string said(buffer, fread(buffer, 1, sizeof buffer, child));
    bool explained = said.find(test.explanation) != std::string::npos;
    check(pclose(child) == 0 && explained, test.name + (": " + said));
  }
}
