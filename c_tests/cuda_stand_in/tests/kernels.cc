// Whole kernels: memory spaces, calls, barriers, warp instructions and atomics.
#include <cmath>
#include <numeric>

#include "harness.h"

namespace {
constexpr char SOURCE[] = R"(
KERNEL positions(u32* out) {
  u32 block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  u32 thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  u32 i = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out[i] = i;
}

KERNEL __launch_bounds__(256, 2) product(float* c, const float* __restrict__ a,
                                         const float* __restrict__ b, int n) {
  __shared__ float left[16][17], right[16][17];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0;
  #pragma unroll 1
  for (int k = 0; k < n; k += 16) {
    left[y][x] = row < n && k + x < n ? a[row * n + k + x] : 0;
    right[y][x] = column < n && k + y < n ? b[(k + y) * n + column] : 0;
    __syncthreads();
    for (int j = 0; j < 16; j++) sum += left[y][j] * right[j][x];
    __syncthreads();
  }
  if (row < n && column < n) c[row * n + column] = sum;
}

KERNEL total(double* out, const int* in, int n) {
  extern __shared__ double partial[];
  double sum = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    sum += in[i];
  }
  for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
  if (threadIdx.x % warpSize == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x >= blockDim.x / 32) return;
  atomicAdd(out, partial[threadIdx.x]);
}

KERNEL warps(int* out) {
  __shared__ int passed[64];
  int t = threadIdx.x, *mine = out + t * 10;
  mine[0] = __shfl_up_sync(~0u, t, 3, 8);
  mine[1] = __shfl_xor_sync(~0u, t, 5);
  mine[2] = __shfl_sync(~0u, t, 18, 16);
  mine[3] = __ballot_sync(~0u, t % 4 == 1);
  mine[4] = __all_sync(~0u, t < 40) + 2 * __any_sync(~0u, t == 40);
  mine[5] = __syncthreads_count(t % 3 == 0) + 100 * !__syncthreads_and(t) +
            1000 * !__syncthreads_or(t > 64);
  mine[6] = __match_any_sync(~0u, t % 2);
  if (t % 2) mine[7] = __shfl_xor_sync(0xAAAAAAAA, t, 2);
  else mine[7] = __ballot_sync(0x55555555, t % 4);
  passed[t] = t;
  __syncwarp();
  mine[8] = passed[t ^ 1];
#if __CUDA_ARCH__ >= 800
  mine[9] = __reduce_max_sync(~0u, 8 - t);
#else
  mine[9] = __shfl_sync(~0u, 8 - t, 0);
#endif
}

struct Totals {
  float real; u32 count; u64 wide; int least, most; u32 swapped, bits, locked, wrapped;
};
KERNEL atomics(Totals* out) {
  __shared__ u32 count;
  int t = blockIdx.x * blockDim.x + threadIdx.x;
  if (!threadIdx.x) count = 0;
  __syncthreads();
  atomicAdd(&count, 1);
  __threadfence();
  __syncthreads();
  if (!threadIdx.x) atomicAdd(&out->count, count);
  atomicAdd(&out->real, 0.5f);
  atomicAdd(&out->wide, 1ull << 33);
  atomicMin(&out->least, 5 - t);
  atomicMax(&out->most, t - 5);
  atomicExch(&out->swapped, 9);
  atomicOr(&out->bits, 1 << t % 7);
  atomicInc(&out->wrapped, 6);
  for (u32 seen = 0, old; (old = atomicCAS(&out->locked, seen, seen + t)) != seen;) seen = old;
}

struct Layout { i8 rank; i64 strides[6]; i16 sizes[6]; };
KERNEL by_value(i8 shift, Layout layout, i64* out) {
  i64 offset = shift;
  for (int rest = threadIdx.x, axis = layout.rank; axis--; rest /= layout.sizes[axis]) {
    offset += rest % layout.sizes[axis] * layout.strides[axis];
  }
  out[threadIdx.x] = offset;
}

__constant__ int primes[4] = {2, 3, 5, 7};
__device__ i16 signs[3] = {-1, 1};
struct Pair { double half; int whole; };
__device__ __noinline__ Pair gather(const int* from, int i) { return {from[i] / 2., from[i]}; }
__device__ __noinline__ int synchronized(int* tile) {
  tile[threadIdx.x] = threadIdx.x * 10;
  __syncthreads();
  return tile[49 - threadIdx.x];
}
KERNEL spaces(double* out, const int* in) {
  __shared__ int tile[50];
  int t = threadIdx.x, own[9];
  for (int i = 0; i < 9; i++) own[(i + t) % 9] = i;
  int mirrored = synchronized(tile);
  const int* choices[] = {in, tile, own, primes};
  Pair pair = gather(choices[t % 4], t / 4 % 4);
  out[t] = (pair.half + pair.whole) * signs[t % 3] + mirrored;
}

KERNEL vectors(float4* out, const char4* bytes, const double2* __restrict__ pairs) {
  char4 four = bytes[threadIdx.x];
  double2 two = pairs[threadIdx.x];
  out[threadIdx.x] = {float(four.x + two.y), float(four.y + two.x), float(four.z), float(four.w)};
}

KERNEL diverging(int* out) {
  int value = threadIdx.x + 1, steps = 0;
  for (; value != 1; steps++) value = value % 2 ? 3 * value + 1 : value / 2;
  switch (threadIdx.x % 7) {
    case 0: out[threadIdx.x] = steps; break;
    case 1: atomicExch(out + threadIdx.x, steps + 1); break;
    case 2: for (int i = 0; i < 2; i++) steps++; out[threadIdx.x] = steps; return;
    case 3: out[threadIdx.x] = 3; atomicAdd(out + threadIdx.x, steps); break;
    case 4: out[threadIdx.x] = steps; atomicSub(out + threadIdx.x, -4); break;
    default: out[threadIdx.x] = steps + threadIdx.x % 7;
  }
}

KERNEL sigmoid(float* out) { out[threadIdx.x] = 1 / (1 + expf(2 - sqrtf(threadIdx.x))); }
)";

template <class T>
std::vector<T> counting(size_t count, T first = 0) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

// Launches with fresh memory as the first argument, and gives what that holds afterwards.
template <class T, class... Arguments>
std::vector<T> run(CUfunction function, Shape shape, size_t count, Arguments... arguments) {
  CUdeviceptr output = allocate(count * sizeof(T));
  OK(launch(function, shape, output, arguments...));
  return download<T>(output, count);
}

void test_product(CUfunction function) {
  const int n = 37;
  std::vector<float> a(n * n), b(n * n), wanted(n * n);
  for (int i = 0; i < n * n; i++) a[i] = i % 11 - 5, b[i] = i % 7;
  for (int i = 0; i < n * n; i++) {
    for (int k = 0; k < n; k++) wanted[i] += a[i / n * n + k] * b[k * n + i % n];
  }
  CHECK(run<float>(function, {{3, 3}, {16, 16}}, n * n, upload(a), upload(b), n) == wanted);
}

void test_total(CUfunction function) {
  CUdeviceptr sum = upload<double>({0});
  OK(launch(function, {3, 128, 4 * 8}, sum, upload(counting<int>(10007)), 10007));
  CHECK(download<double>(sum, 1)[0] == 10007 * 10006 / 2);
}

void test_warps(CUfunction function) {
  std::vector<int> wanted;
  for (int t = 0; t < 64; t++) {
    wanted.insert(wanted.end(),
                  {t % 8 < 3 ? t : t - 3, t ^ 5, t / 16 * 16 + 2, 0x22222222, t < 32 ? 1 : 2, 1122,
                   int(0x55555555u << t % 2), t % 2 ? t ^ 2 : 0x44444444, t ^ 1, 8 - t / 32 * 32});
  }
  CHECK(run<int>(function, {1, 64}, 640) == wanted);
}

void test_atomics(CUfunction function) {
  CUdeviceptr totals = upload(std::vector<int>(10));
  OK(launch(function, {2, 50}, totals));
  CHECK(download<float>(totals, 1)[0] == 50);
  CHECK(download<int>(totals + 4, 9) == std::vector<int>{100, 0, 200, -94, 94, 9, 127, 4950, 2});
}

void test_by_value(CUfunction function) {
  struct {
    i8 rank = 3;
    i64 strides[6] = {-(1l << 40), 100, 1};
    i16 sizes[6] = {4, 3, 5};
  } layout;
  CUdeviceptr output = allocate(60 * 8);
  OK(launch(function, {1, 60}, i8(-3), layout, output));
  std::vector<i64> wanted;
  for (i64 t = 0; t < 60; t++) wanted.push_back(-3 - (t / 15 << 40) + t / 5 % 3 * 100 + t % 5);
  CHECK(download<i64>(output, 60) == wanted);
}

void test_spaces(CUfunction function) {
  std::vector<double> wanted;
  for (int t = 0; t < 50; t++) {
    const int i = t / 4 % 4, primes[] = {2, 3, 5, 7}, signs[] = {-1, 1, 0};
    const int choices[] = {100 + i, i * 10, (i + 90 - t) % 9, primes[i]};
    wanted.push_back(choices[t % 4] * 1.5 * signs[t % 3] + (49 - t) * 10);
  }
  CHECK(run<double>(function, {1, 50}, 50, upload(counting<int>(4, 100))) == wanted);
}

void test_vectors(CUfunction function) {
  CUdeviceptr bytes = upload(counting<i8>(8, -4)), pairs = upload<double>({10, 20, 30, 40});
  CHECK(run<float>(function, {1, 2}, 8, bytes, pairs) ==
        std::vector<float>{16, 7, -2, -1, 40, 31, 2, 3});
}

void test_diverging(CUfunction function) {
  std::vector<int> wanted(70);
  for (int t = 0; t < 70; t++) {
    wanted[t] = t % 7;
    for (int value = t + 1; value != 1; wanted[t]++) value = value % 2 ? 3 * value + 1 : value / 2;
  }
  CHECK(run<int>(function, {1, 70}, 70) == wanted);
}

void test_sigmoid(CUfunction function) {
  std::vector<float> got = run<float>(function, {1, 40}, 40);
  int close = 0;
  for (int t = 0; t < 40; t++) close += std::abs(got[t] - 1 / (1 + exp(2 - sqrt(t)))) < 1e-6;
  CHECK(close == 40);
}
}  // namespace

void test_kernels(const char* target, const char* option) {
  CUmodule module = load(compile(SOURCE, target, option));
  CHECK(run<u32>(kernel(module, "positions"), {{2, 3, 4}, {5, 3, 7}}, 2520) == counting<u32>(2520));
  test_product(kernel(module, "product"));
  test_total(kernel(module, "total"));
  test_warps(kernel(module, "warps"));
  test_atomics(kernel(module, "atomics"));
  test_by_value(kernel(module, "by_value"));
  test_spaces(kernel(module, "spaces"));
  test_vectors(kernel(module, "vectors"));
  test_diverging(kernel(module, "diverging"));
  test_sigmoid(kernel(module, "sigmoid"));
  OK(cuModuleUnload(module));
}
