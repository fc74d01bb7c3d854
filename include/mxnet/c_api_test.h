/* The calls for tests of MXNet 1.9.1, as remx exports it. Made from src/c_api; do not edit.
 * A call returns 0, or -1 with the reason in the calling thread's last error.
 * Returned strings and arrays stay valid until that thread makes a call of the same kind.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef MXNET_C_API_TEST_H_
#define MXNET_C_API_TEST_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <mxnet/c_api.h>

typedef void *SymbolHandle;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Gives the variable's value, or null if it is not set.
 */
int MXGetEnv(const char *name, const char **value);

/**
 * Sets the variable, or removes it if `value` is null. Like `setenv`, it is not thread-safe.
 */
int MXSetEnv(const char *name, const char *value);

/**
 * Puts each connected group of the named operators into a subgraph.
 */
int MXBuildSubgraphByOpNames(SymbolHandle sym_handle,
                             const char *prop_name,
                             uint32_t num_ops,
                             const char **op_names,
                             SymbolHandle *ret_sym_handle);

/**
 * Sets the operators that the back end `default` partitions by.
 */
int MXSetSubgraphPropertyOpNames(const char *prop_name, uint32_t num_ops, const char **op_names);

/**
 * Forgets those operators.
 */
int MXRemoveSubgraphPropertyOpNames(const char *prop_name);

/**
 * The same as `MXSetSubgraphPropertyOpNames`.
 */
int MXSetSubgraphPropertyOpNamesV2(const char *prop_name, uint32_t num_ops, const char **op_names);

/**
 * The same as `MXRemoveSubgraphPropertyOpNames`.
 */
int MXRemoveSubgraphPropertyOpNamesV2(const char *prop_name);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MXNET_C_API_TEST_H_ */
