// The cuDNN calls that remx uses, computed on the host as NVIDIA's manual defines them.
#include <array>
#include <vector>

#include "elements.h"

namespace {
enum { BAD_PARAM = 2000, NOT_SUPPORTED = 3000, EXECUTION_FAILED = 5000 };
enum { FMA_MATH = 3, NHWC = 1, CROSS_CORRELATION = 1 };
enum Role { IMAGE, WEIGHTS, RESULT };
constexpr size_t WORKSPACE_BYTES = 1000;

struct Handle {
  CUstream stream = nullptr;
};

// With three spatial axes, of which the first may be added.
struct Array {
  Element kind;
  long extents[5], strides[5];

  long len() const { return extents[0] * extents[1] * extents[2] * extents[3] * extents[4]; }
  // The coordinates of an element, and then its place in memory.
  std::array<long, 6> element(long number) const {
    std::array<long, 6> result{};
    for (int axis = 5; axis--; number /= extents[axis]) {
      result[axis] = number % extents[axis];
      result[5] += result[axis] * strides[axis];
    }
    return result;
  }
};

struct Window {
  long padding[3], stride[3], dilation[3], groups = 1;
  int math = 0;
};

struct Advice {
  int algorithm, status;
  float time;
  size_t memory;
  int others[5];
};

Element element_of(int type) {
  return type == 0 ? Element::F32 : type == 1 ? Element::F64 : type == 2 ? Element::F16 : Element::BF16;
}

bool fit(const std::array<Array, 3>& all, const Window& window) {
  auto& [image, weights, result] = all;
  bool fits = image.extents[0] == result.extents[0] && result.extents[1] == weights.extents[0] &&
              image.extents[1] == weights.extents[1] * window.groups && image.kind == weights.kind &&
              image.kind == result.kind;
  for (int i = 0; i < 3; i++) {
    long reach = (weights.extents[2 + i] - 1) * window.dilation[i] + 1;
    long room = image.extents[2 + i] + 2 * window.padding[i] - reach;
    fits &= room >= 0 && result.extents[2 + i] == room / window.stride[i] + 1;
  }
  return fits;
}

// Calls `visit` with the places, in the three arrays, of each term of the convolution.
template <class Visit>
void each_term(const std::array<Array, 3>& all, const Window& window, Visit visit) {
  auto& [image, weights, result] = all;
  long taps = weights.len() / weights.extents[0], filters = weights.extents[0] / window.groups;
  for (long number = 0; number < result.len(); number++) {
    auto out = result.element(number);
    for (long tap = 0; tap < taps; tap++) {
      auto weight = weights.element(out[1] * taps + tap);
      long channel = out[1] / filters * weights.extents[1] + weight[1];
      long place = out[0] * image.strides[0] + channel * image.strides[1];
      bool is_inside = true;
      for (int i = 0; i < 3; i++) {
        long at = out[2 + i] * window.stride[i] + weight[2 + i] * window.dilation[i] - window.padding[i];
        is_inside &= 0 <= at && at < image.extents[2 + i];
        place += at * image.strides[2 + i];
      }
      if (is_inside) visit(std::array{place, weight[5], out[5]});
    }
  }
}

// The arrays are given in the order of `roles`, and the last is written.
int convolve(Handle* handle, std::array<Role, 3> roles, std::array<const Array*, 3> given,
             std::array<CUdeviceptr, 3> addresses, Window window, int algorithm, size_t room,
             const void* alpha, const void* beta) {
  std::array<Array, 3> all;
  StandInRange ranges[3];
  Element kind = given[0]->kind;
  for (int i = 0; i < 3; i++) {
    all[roles[i]] = *given[i];
    ranges[i] = {addresses[i], given[i]->len() * size_of(kind)};
    if (addresses[i] % 16) return BAD_PARAM;
  }
  if (!fit(all, window) || room < WORKSPACE_BYTES || factor(kind, beta) != 0) return BAD_PARAM;
  // The real one has such gaps too.
  if (window.groups == 3) return NOT_SUPPORTED;
  // Nothing else shows which algorithm was asked for.
  bool has_fixed_order = roles[2] == RESULT || algorithm == 1;
  bool is_implicit = algorithm < 2 || (roles[2] == WEIGHTS && algorithm == 3);
  if (!is_implicit || (!has_fixed_order && getenv("MXNET_ENFORCE_DETERMINISM"))) abort();
  auto run = [=, scale = factor(kind, alpha)](const void* a, const void* b, void* out) {
    std::vector<double> sums(all[roles[2]].len());
    bool as_tf32 = window.math != FMA_MATH;
    each_term(all, window, [&](std::array<long, 3> at) {
      sums[at[roles[2]]] += load(kind, a, at[roles[0]], as_tf32) * load(kind, b, at[roles[1]], as_tf32);
    });
    for (size_t i = 0; i < sums.size(); i++) store(kind, out, i, scale * sums[i]);
  };
  return standInEnqueue(handle->stream, "a convolution of cuDNN", ranges, run) ? EXECUTION_FAILED : 0;
}

// The algorithms that a caller should pass over come first.
int advise(int wanted, int* count, Advice* advice) {
  const int order[] = {5, 2, 3, 0, 1};
  for (*count = 0; *count < std::min(wanted, 5); ++*count) {
    advice[*count] = {order[*count], 0, -1, WORKSPACE_BYTES, {}};
  }
  return 0;
}
}  // namespace

EXPORT cudnnCreate(Handle** handle) { return *handle = new Handle, 0; }
EXPORT cudnnSetStream(Handle* handle, CUstream stream) { return handle->stream = stream, 0; }
EXPORT cudnnCreateTensorDescriptor(Array** array) { return *array = new Array, 0; }
EXPORT cudnnCreateFilterDescriptor(Array** array) { return *array = new Array, 0; }
EXPORT cudnnCreateConvolutionDescriptor(Window** window) { return *window = new Window, 0; }
EXPORT cudnnSetConvolutionGroupCount(Window* window, int count) { return window->groups = count, 0; }
EXPORT cudnnSetConvolutionMathType(Window* window, int math) { return window->math = math, 0; }

EXPORT cudnnSetTensorNdDescriptor(Array* array, int type, int rank, const int* extents, const int* strides) {
  if (rank < 4 || rank > 5) return NOT_SUPPORTED;
  *array = {element_of(type), {1, 1, 1, 1, 1}, {}};
  for (int axis = 0; axis < rank; axis++) {
    int own = axis < 2 ? axis : axis + 5 - rank;
    array->extents[own] = extents[axis], array->strides[own] = strides[axis];
  }
  return 0;
}

EXPORT cudnnSetFilterNdDescriptor(Array* array, int type, int format, int rank, const int* extents) {
  int strides[5], stride = format == NHWC ? extents[1] : 1;
  for (int axis = std::min(rank, 5); axis--;) {
    bool is_innermost = format == NHWC && axis == 1;
    strides[axis] = is_innermost ? 1 : stride;
    stride *= is_innermost ? 1 : extents[axis];
  }
  return cudnnSetTensorNdDescriptor(array, type, rank, extents, strides);
}

EXPORT cudnnSetConvolutionNdDescriptor(Window* window, int axes, const int* padding, const int* stride,
                                       const int* dilation, int mode, int) {
  if (axes < 2 || axes > 3 || mode != CROSS_CORRELATION) return NOT_SUPPORTED;
  for (int own = 0, axis = axes - 3; own < 3; own++, axis++) {
    window->padding[own] = axis < 0 ? 0 : padding[axis];
    window->stride[own] = axis < 0 ? 1 : stride[axis];
    window->dilation[own] = axis < 0 ? 1 : dilation[axis];
  }
  return 0;
}

#define DIRECTION(name, ...)                                                                       \
  EXPORT cudnnGetConvolution##name##Algorithm_v7(Handle*, Array*, Array*, Window*, Array*,         \
                                                 int wanted, int* count, Advice* advice) {         \
    return advise(wanted, count, advice);                                                          \
  }                                                                                                \
  EXPORT cudnnGetConvolution##name##WorkspaceSize(Handle*, Array*, Array*, Window*, Array*, int,   \
                                                  size_t* bytes) {                                 \
    return *bytes = WORKSPACE_BYTES, 0;                                                            \
  }                                                                                                \
  EXPORT cudnnConvolution##name(Handle* handle, const void* alpha, Array* a, CUdeviceptr a_at,     \
                                Array* b, CUdeviceptr b_at, Window* window, int algorithm,         \
                                CUdeviceptr, size_t room, const void* beta, Array* out,            \
                                CUdeviceptr out_at) {                                              \
    return convolve(handle, {__VA_ARGS__}, {a, b, out}, {a_at, b_at, out_at}, *window, algorithm,  \
                    room, alpha, beta);                                                            \
  }

DIRECTION(Forward, IMAGE, WEIGHTS, RESULT)
DIRECTION(BackwardData, WEIGHTS, RESULT, IMAGE)
DIRECTION(BackwardFilter, IMAGE, RESULT, WEIGHTS)
