/* The NNVM graph API of MXNet 1.9.1, as remx exports it. Made from src/c_api; do not edit.
 * A call returns 0, or -1 with the reason in the calling thread's last error.
 * Returned strings and arrays stay valid until that thread makes a call of the same kind.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NNVM_C_API_H_
#define NNVM_C_API_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>


typedef void *OpHandle;

typedef void *SymbolHandle;

typedef void *GraphHandle;

typedef unsigned int nn_uint;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Sets the calling thread's last error.
 */
void NNAPISetLastError(const char *msg);

/**
 * The same as `MXGetLastError`.
 */
const char *NNGetLastError(void);

/**
 * The same as `MXListAllOpNames`.
 */
int NNListAllOpNames(unsigned int *out_size, const char ***out_array);

/**
 * The same as `MXSymbolListAtomicSymbolCreators`.
 */
int NNListUniqueOps(unsigned int *out_size, OpHandle **out_array);

/**
 * Finds an operator by name or alias. The handle is valid for the life of the process.
 */
int NNGetOpHandle(const char *op_name, OpHandle *op_out);

/**
 * `MXSymbolGetAtomicSymbolInfo` without the count parameter.
 */
int NNGetOpInfo(OpHandle op,
                const char **real_name,
                const char **description,
                unsigned int *num_doc_args,
                const char ***arg_names,
                const char ***arg_type_infos,
                const char ***arg_descriptions,
                const char **return_type);

/**
 * The same as `MXSymbolCreateAtomicSymbol`.
 */
int NNSymbolCreateAtomicSymbol(OpHandle op,
                               unsigned int num_param,
                               const char **keys,
                               const char **vals,
                               SymbolHandle *out);

/**
 * The same as `MXSymbolCreateVariable`.
 */
int NNSymbolCreateVariable(const char *name, SymbolHandle *out);

/**
 * The same as `MXSymbolCreateGroup`.
 */
int NNSymbolCreateGroup(unsigned int num_symbols, SymbolHandle *symbols, SymbolHandle *out);

/**
 * Makes the symbol's last node come after the outputs of `src_dep`.
 */
int NNAddControlDeps(SymbolHandle handle, SymbolHandle src_dep);

/**
 * The same as `MXSymbolFree`.
 */
int NNSymbolFree(SymbolHandle symbol);

/**
 * The same as `MXSymbolCopy`.
 */
int NNSymbolCopy(SymbolHandle symbol, SymbolHandle *out);

/**
 * The same as `MXSymbolPrint`.
 */
int NNSymbolPrint(SymbolHandle symbol, const char **out_str);

/**
 * The same as `MXSymbolGetAttr`.
 */
int NNSymbolGetAttr(SymbolHandle symbol, const char *key, const char **out, int *success);

/**
 * Sets several attributes.
 */
int NNSymbolSetAttrs(SymbolHandle symbol,
                     unsigned int num_param,
                     const char **keys,
                     const char **values);

/**
 * Lists attributes as `out_size` pairs: of every node with option 0, and the symbol's own with 1.
 */
int NNSymbolListAttrs(SymbolHandle symbol,
                      int recursive_option,
                      unsigned int *out_size,
                      const char ***out);

/**
 * Gives new handles to the variables: all with option 0, arguments with 1, auxiliary ones with 2.
 */
int NNSymbolListInputVariables(SymbolHandle symbol,
                               int option,
                               unsigned int *out_size,
                               SymbolHandle **out_sym_array);

/**
 * Lists the variables: all with option 0, arguments with 1, auxiliary ones with 2.
 */
int NNSymbolListInputNames(SymbolHandle symbol,
                           int option,
                           unsigned int *out_size,
                           const char ***out_str_array);

/**
 * The same as `MXSymbolListOutputs`.
 */
int NNSymbolListOutputNames(SymbolHandle symbol,
                            unsigned int *out_size,
                            const char ***out_str_array);

/**
 * The same as `MXSymbolGetNumOutputs`.
 */
int NNSymbolGetNumOutputs(SymbolHandle symbol, unsigned int *output_count);

/**
 * The same as `MXSymbolGetInternals`.
 */
int NNSymbolGetInternals(SymbolHandle symbol, SymbolHandle *out);

/**
 * The same as `MXSymbolGetChildren`.
 */
int NNSymbolGetChildren(SymbolHandle symbol, SymbolHandle *out);

/**
 * The same as `MXSymbolGetOutput`.
 */
int NNSymbolGetOutput(SymbolHandle symbol, unsigned int index, SymbolHandle *out);

/**
 * The same as `MXSymbolCompose`.
 */
int NNSymbolCompose(SymbolHandle sym,
                    const char *name,
                    unsigned int num_args,
                    const char **keys,
                    SymbolHandle *args);

/**
 * Makes a graph with no attributes.
 */
int NNGraphCreate(SymbolHandle symbol, GraphHandle *graph);

/**
 * Frees the handle.
 */
int NNGraphFree(GraphHandle handle);

/**
 * Gives the graph's outputs as a symbol.
 */
int NNGraphGetSymbol(GraphHandle graph, SymbolHandle *symbol);

/**
 * Sets an attribute from JSON of the form `["str", "text"]`: a type's name, then the value.
 */
int NNGraphSetJSONAttr(GraphHandle handle, const char *key, const char *json_value);

/**
 * Gives an attribute as JSON. `success` is 0 if there is none.
 */
int NNGraphGetJSONAttr(GraphHandle handle, const char *key, const char **json_out, int *success);

/**
 * Sets an attribute to the outputs of a symbol.
 */
int NNGraphSetNodeEntryListAttr_(GraphHandle handle, const char *key, SymbolHandle list);

/**
 * Gives the graph that the passes make: `SaveJSON`, `LoadJSON`, `LoadLegacyJSON`, `RemoveAmpCast`.
 */
int NNGraphApplyPasses(GraphHandle src,
                       unsigned int num_pass,
                       const char **pass_names,
                       GraphHandle *dst);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* NNVM_C_API_H_ */
