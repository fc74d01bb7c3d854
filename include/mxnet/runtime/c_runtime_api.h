/* The packed functions of MXNet 1.9.1, as remx exports it. Made from src/c_api; do not edit.
 * A call returns 0, or -1 with the reason in the calling thread's last error.
 * Returned strings and arrays stay valid until that thread makes a call of the same kind.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef MXNET_RUNTIME_C_RUNTIME_API_H_
#define MXNET_RUNTIME_C_RUNTIME_API_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <mxnet/c_api.h>

typedef void *MXNetFunctionHandle;

typedef union MXNetValue {
  int64_t v_int64;
  double v_float64;
  void *v_handle;
  const char *v_str;
} MXNetValue;

typedef void *MXNetObjectHandle;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Lists the packed functions.
 */
int MXNetFuncListGlobalNames(int *out_size, const char ***out_array);

/**
 * Gives a new handle for `MXNetFuncFree`, or null if no function has this name.
 */
int MXNetFuncGetGlobal(const char *name, MXNetFunctionHandle *out);

/**
 * Calls a packed function. An array or an object that it returns is the caller's to free.
 */
int MXNetFuncCall(MXNetFunctionHandle func,
                  union MXNetValue *arg_values,
                  int *type_codes,
                  int num_args,
                  union MXNetValue *ret_val,
                  int *ret_type_code);

/**
 * Frees a handle from `MXNetFuncGetGlobal`.
 */
int MXNetFuncFree(MXNetFunctionHandle func);

/**
 * Frees an object that a packed function has returned.
 */
int MXNetObjectFree(MXNetObjectHandle obj);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MXNET_RUNTIME_C_RUNTIME_API_H_ */
