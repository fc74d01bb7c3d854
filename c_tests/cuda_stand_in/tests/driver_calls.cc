// Correct use of the driver, and errors that it recovers from.
#include <algorithm>
#include <thread>

#include "harness.h"

namespace {
using Numbers = std::vector<u32>;
constexpr char SOURCE[] = "KERNEL increment(u32* values) { values[threadIdx.x]++; }";

void test_devices() {
  int count, major, minor;
  OK(cuDeviceGetCount(&count));
  OK(cuDeviceGetAttribute(&major, 75, 1));
  OK(cuDeviceGetAttribute(&minor, 76, 1));
  CHECK(count == 2 && major == 9 && minor == 0);
  const char* name;
  OK(cuGetErrorName(CUDA_ERROR_ILLEGAL_ADDRESS, &name));
  CHECK(name == std::string("CUDA_ERROR_ILLEGAL_ADDRESS"));
}

void test_fresh_memory() {
  size_t before, during, after, total;
  OK(cuMemGetInfo_v2(&before, &total));
  CUdeviceptr first = allocate(8);
  OK(cuMemGetInfo_v2(&during, &total));
  CHECK(download<u32>(first, 2) == Numbers(2, 0xF7F7F7F7));
  // The free waits for this.
  OK(cuMemsetD8Async(first, 0, 8, new_stream()));
  OK(cuMemFree_v2(first));
  OK(cuMemGetInfo_v2(&after, &total));
  CHECK(during == before - 8 && after == before && allocate(8) != first);
}

void test_late_copies() {
  u64 copies_in = standInHostToDeviceCopies(), bytes_in = standInHostToDeviceBytes();
  u64 copies_out = standInDeviceToHostCopies(), bytes_out = standInDeviceToHostBytes();
  CUstream stream = new_stream();
  CUdeviceptr device = allocate(8);
  u32 pageable = 1, *pinned;
  OK(cuMemHostAlloc(reinterpret_cast<void**>(&pinned), 12, 0));
  std::fill_n(pinned, 3, 1);
  OK(cuMemcpyHtoDAsync_v2(device, &pageable, 4, stream));
  OK(cuMemcpyHtoDAsync_v2(device + 4, pinned, 4, stream));
  OK(cuMemcpyDtoHAsync_v2(pinned + 1, device, 8, stream));
  pageable = pinned[0] = 2;
  OK(cuStreamSynchronize(new_stream()));
  CHECK(pinned[2] == 1);
  OK(cuStreamQuery(stream));
  CHECK(pinned[1] == 1 && pinned[2] == 2);
  OK(cuMemFreeHost(pinned));
  CHECK(standInHostToDeviceCopies() == copies_in + 2 && standInHostToDeviceBytes() == bytes_in + 8);
  CHECK(standInDeviceToHostCopies() == copies_out + 1 &&
        standInDeviceToHostBytes() == bytes_out + 8);
}

void test_ordered_streams(CUfunction increment) {
  CUcontext second = bind(1);
  CUstream remote = new_stream();
  CUdeviceptr there = allocate(16);
  CUcontext first = bind(0);
  CUstream one = new_stream(), other = new_stream();
  CUdeviceptr here = allocate(16), copy = allocate(16);
  OK(cuMemsetD32Async(here, 5, 4, one));
  order(one, other);
  // Halves of one allocation do not race, and nor do two readers.
  OK(launch(increment, {1, 2, 0, one}, here));
  OK(launch(increment, {2, 2, 0, other}, here + 8));
  order(other, one);
  order(one, other);
  OK(cuMemcpyDtoDAsync_v2(copy, here, 16, other));
  OK(cuMemcpyPeerAsync(there, second, here, first, 16, one));
  order(one, remote);
  OK(cuStreamDestroy_v2(one));
  bind(1);
  CHECK(download<u32>(there, 4, remote) == Numbers{6, 6, 7, 7});
  bind(0);
  CHECK(download<u32>(copy, 4, other) == Numbers{6, 6, 7, 7});
}

void test_default_stream(CUfunction increment) {
  CUstream blocking;
  OK(cuStreamCreate(&blocking, 0));
  CUdeviceptr value = upload<u32>({1});
  OK(launch(increment, {1, 1, 0, blocking}, value));
  CHECK(download<u32>(value, 1)[0] == 2);
}

void test_timing(CUfunction increment) {
  CUevent start, end;
  OK(cuEventCreate(&start, 0));
  OK(cuEventCreate(&end, 0));
  OK(cuEventRecord(start, nullptr));
  OK(launch(increment, {100, 32}, allocate(128)));
  OK(cuEventRecord(end, nullptr));
  OK(cuEventSynchronize(end));
  float milliseconds = 0;
  OK(cuEventElapsedTime(&milliseconds, start, end));
  CHECK(milliseconds > 0);
}

void test_threads(CUfunction increment) {
  constexpr u32 THREADS = 4, ROUNDS = 500;
  u64 launches = standInLaunches();
  CUcontext context = bind(0), found[THREADS];
  Numbers totals(THREADS);
  auto work = [&](int thread) {
    CUstream stream;
    CUdeviceptr value;
    cuCtxGetCurrent(&found[thread]);
    cuCtxSetCurrent(context);
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    cuMemAlloc_v2(&value, 4);
    cuMemsetD32Async(value, 0, 1, stream);
    for (u32 round = 0; round < ROUNDS; round++) {
      launch(increment, {1, 1, 0, stream}, value);
      cuMemcpyDtoHAsync_v2(&totals[thread], value, 4, stream);
    }
  };
  std::vector<std::thread> threads;
  for (u32 thread = 0; thread < THREADS; thread++) threads.emplace_back(work, thread);
  for (std::thread& thread : threads) thread.join();
  CHECK(totals == Numbers(THREADS, ROUNDS) && standInLaunches() == launches + THREADS * ROUNDS);
  CHECK(std::count(found, found + THREADS, nullptr) == THREADS);
}
}  // namespace

void test_driver_calls() {
  CUmodule module;
  EXPECT(CUDA_ERROR_NO_BINARY_FOR_GPU, cuModuleLoadData(&module, compile(SOURCE, "sm_90").data()));
  module = load(compile(SOURCE));
  CUfunction increment;
  EXPECT(CUDA_ERROR_NOT_FOUND, cuModuleGetFunction(&increment, module, "absent"));
  increment = kernel(module, "increment");
  test_devices();
  test_fresh_memory();
  test_late_copies();
  test_ordered_streams(increment);
  test_default_stream(increment);
  test_timing(increment);
  test_threads(increment);
}
