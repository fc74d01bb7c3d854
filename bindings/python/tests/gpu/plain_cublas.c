/* The four cuBLAS calls that remx uses, computed on the host as NVIDIA's manual defines them.
 * With -DERROR=1 every result is off by one. */
#include <stdint.h>
#include <stdlib.h>

enum { INVALID_VALUE = 7, EXECUTION_FAILED = 13 };

int cuMemcpyDtoHAsync_v2(void *host, uint64_t device, size_t bytes, void *stream);
int cuMemcpyHtoDAsync_v2(uint64_t device, const void *host, size_t bytes, void *stream);

int cublasCreate_v2(void ***handle) { return !(*handle = calloc(1, sizeof **handle)); }
int cublasSetStream_v2(void **handle, void *stream) { return *handle = stream, 0; }

#define GEMM(name, T)                                                                              \
    int name(void **handle, int flips_a, int flips_b, int m, int n, int k, const T *alpha,         \
             uint64_t a, int lda, long long a_stride, uint64_t b, int ldb, long long b_stride,     \
             const T *beta, uint64_t c, int ldc, long long c_stride, int batches) {                \
        int a_rows = flips_a ? k : m, b_rows = flips_b ? n : k, failed = 0;                        \
        if (lda < a_rows || ldb < b_rows || ldc < m || *beta != 0) return INVALID_VALUE;           \
        size_t a_len = (size_t)lda * (m + k - a_rows - 1) + a_rows;                                \
        size_t b_len = (size_t)ldb * (n + k - b_rows - 1) + b_rows;                                \
        T *x = malloc((a_len + b_len + m) * sizeof(T)), *y = x + a_len, *column = y + b_len;       \
        for (long long at = 0; at < batches * (long long)sizeof(T); at += sizeof(T)) {             \
            failed |= cuMemcpyDtoHAsync_v2(x, a + at * a_stride, a_len * sizeof(T), *handle);      \
            failed |= cuMemcpyDtoHAsync_v2(y, b + at * b_stride, b_len * sizeof(T), *handle);      \
            for (int j = 0; j < n; j++) {                                                          \
                for (int i = 0; i < m; i++) {                                                      \
                    column[i] = ERROR;                                                             \
                    for (int p = 0; p < k; p++)                                                    \
                        column[i] += *alpha * x[flips_a ? p + i * lda : i + p * lda] *             \
                                     y[flips_b ? j + p * ldb : p + j * ldb];                       \
                }                                                                                  \
                uint64_t to = c + at * c_stride + (size_t)j * ldc * sizeof(T);                     \
                failed |= cuMemcpyHtoDAsync_v2(to, column, m * sizeof(T), *handle);                \
            }                                                                                      \
        }                                                                                          \
        free(x);                                                                                   \
        return failed ? EXECUTION_FAILED : 0;                                                      \
    }

GEMM(cublasSgemmStridedBatched, float)
GEMM(cublasDgemmStridedBatched, double)
