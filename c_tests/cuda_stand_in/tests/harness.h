// What the stand-in's tests share: checks, NVRTC, and thin wrappers of the driver.
#pragma once

#include <string>
#include <vector>

#include "../cuda_api.h"

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using i8 = std::int8_t;
using i16 = std::int16_t;
using i32 = std::int32_t;
using i64 = std::int64_t;

void check(bool holds, const std::string& what);
void check_status(CUresult status, CUresult expected, const char* call);
#define CHECK(...) check(__VA_ARGS__, __FILE__ ":" + std::to_string(__LINE__) + ": " #__VA_ARGS__)
#define EXPECT(status, ...) check_status(__VA_ARGS__, status, #__VA_ARGS__)
#define OK(...) EXPECT(CUDA_SUCCESS, __VA_ARGS__)

// Gives PTX, or a cubin for a target such as sm_90. The source may use the type names above, and
// `KERNEL` to declare a kernel.
std::string compile(const std::string& source, const char* target = "compute_90",
                    const char* option = "--fmad=true");
CUcontext bind(int device);
CUmodule load(const std::string& ptx);
CUfunction kernel(CUmodule module, const std::string& name);
CUstream new_stream();
// Makes `waiter` wait for what `stream`, of the current device, holds so far.
void order(CUstream stream, CUstream waiter);
CUdeviceptr allocate(size_t bytes);

template <class T>
CUdeviceptr upload(const std::vector<T>& values) {
  CUdeviceptr address = allocate(values.size() * sizeof(T));
  OK(cuMemcpyHtoDAsync_v2(address, values.data(), values.size() * sizeof(T), nullptr));
  return address;
}

template <class T>
std::vector<T> download(CUdeviceptr address, size_t count, CUstream stream = nullptr) {
  std::vector<T> values(count);
  OK(cuMemcpyDtoHAsync_v2(values.data(), address, count * sizeof(T), stream));
  return values;
}

struct Extent {
  unsigned x, y, z;
  Extent(unsigned x, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

struct Shape {
  Extent grid, block;
  unsigned shared_bytes = 0;
  CUstream stream = nullptr;
};

template <class... Arguments>
CUresult launch(CUfunction function, Shape shape, Arguments... arguments) {
  void* pointers[] = {&arguments..., nullptr};
  auto [grid, block, shared_bytes, stream] = shape;
  return cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared_bytes,
                        stream, pointers, nullptr);
}

void test_expressions();
void test_kernels(const char* target, const char* option);
void test_driver_calls();
// Runs each fault in a process of its own, which calls `provoke_fault`.
void test_faults(const char* program);
void provoke_fault(const std::string& name);
