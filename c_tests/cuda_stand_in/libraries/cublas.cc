// The cuBLAS calls that remx uses, computed on the host as NVIDIA's manual defines them.
#include "elements.h"

namespace {
enum { INVALID_VALUE = 7, EXECUTION_FAILED = 13, NOT_SUPPORTED = 15 };
enum { COMPUTE_32F = 68, COMPUTE_32F_PEDANTIC = 69, COMPUTE_64F = 70, COMPUTE_32F_FAST_TF32 = 77 };

struct Handle {
  CUstream stream = nullptr;
};

// Column-major matrices.
struct Matrices {
  CUdeviceptr address;
  long rows, columns, leading, stride;

  StandInRange range(long count, Element kind) const {
    return {address, ((count - 1) * stride + (columns - 1) * leading + rows) * size_of(kind)};
  }
  long at(long matrix, long row, long column, bool flips) const {
    return matrix * stride + (flips ? column + row * leading : row + column * leading);
  }
};
}  // namespace

EXPORT cublasCreate_v2(Handle** handle) { return *handle = new Handle, 0; }
EXPORT cublasSetStream_v2(Handle* handle, CUstream stream) { return handle->stream = stream, 0; }
EXPORT cublasSetWorkspace_v2(Handle*, CUdeviceptr at, size_t) { return at % 256 ? INVALID_VALUE : 0; }
EXPORT cublasSetMathMode(Handle*, int) { return 0; }

EXPORT cublasGemmStridedBatchedEx(Handle* handle, int flips_a, int flips_b, int m, int n, int k,
                                  const void* alpha, CUdeviceptr a_at, int a_type, int lda,
                                  long a_stride, CUdeviceptr b_at, int b_type, int ldb,
                                  long b_stride, const void* beta, CUdeviceptr c_at, int c_type,
                                  int ldc, long c_stride, int count, int compute, int) {
  Element kind = a_type == 0 ? Element::F32 : a_type == 1 ? Element::F64 : a_type == 2 ? Element::F16 : Element::BF16;
  bool as_tf32 = compute == COMPUTE_32F_FAST_TF32 && kind == Element::F32;
  bool is_full = kind == Element::F64 ? compute == COMPUTE_64F : compute == COMPUTE_32F || compute == COMPUTE_32F_PEDANTIC;
  if (a_type != b_type || a_type != c_type || !(is_full || as_tf32)) return NOT_SUPPORTED;
  Matrices a{a_at, flips_a ? k : m, flips_a ? m : k, lda, a_stride};
  Matrices b{b_at, flips_b ? n : k, flips_b ? k : n, ldb, b_stride}, c{c_at, m, n, ldc, c_stride};
  if (lda < a.rows || ldb < b.rows || ldc < m || factor(kind, beta) != 0) return INVALID_VALUE;
  auto run = [=, scale = factor(kind, alpha)](const void* x, const void* y, void* out) {
    for (long matrix = 0; matrix < count; matrix++) {
      for (long cell = 0; cell < long(m) * n; cell++) {
        double sum = 0;
        for (long i = 0; i < k; i++) {
          sum += load(kind, x, a.at(matrix, cell % m, i, flips_a), as_tf32) *
                 load(kind, y, b.at(matrix, i, cell / m, flips_b), as_tf32);
        }
        store(kind, out, c.at(matrix, cell % m, cell / m, false), scale * sum);
      }
    }
  };
  StandInRange ranges[] = {a.range(count, kind), b.range(count, kind), c.range(count, kind)};
  return standInEnqueue(handle->stream, "a product of cuBLAS", ranges, run) ? EXECUTION_FAILED : 0;
}
