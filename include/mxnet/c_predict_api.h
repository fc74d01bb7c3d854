/* The predictor of MXNet 1.9.1, as remx exports it. Made from src/c_api; do not edit.
 * A call returns 0, or -1 with the reason in the calling thread's last error.
 * Returned strings and arrays stay valid until that thread makes a call of the same kind.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef MXNET_C_PREDICT_API_H_
#define MXNET_C_PREDICT_API_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>


typedef void *PredictorHandle;

typedef void *NDArrayHandle;

typedef void (*PredMonitorCallback)(const char*, NDArrayHandle, void*);

typedef void *NDListHandle;

typedef uint32_t mx_uint;

typedef float mx_float;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Makes a predictor from the contents of a checkpoint's two files and the shapes of its inputs.
 * Input `i` has the extents from `input_shape_indptr[i]` to `input_shape_indptr[i + 1]`.
 * Fails if a weight is neither in the file nor among the inputs. Labels may be absent.
 */
int MXPredCreate(const char *symbol_json_str,
                 const void *param_bytes,
                 int param_size,
                 int dev_type,
                 int dev_id,
                 uint32_t num_input_nodes,
                 const char **input_keys,
                 const uint32_t *input_shape_indptr,
                 const uint32_t *input_shape_data,
                 PredictorHandle *out);

/**
 * `MXPredCreate` with the dtypes of inputs that are not float32.
 */
int MXPredCreateEx(const char *symbol_json_str,
                   const void *param_bytes,
                   int param_size,
                   int dev_type,
                   int dev_id,
                   uint32_t num_input_nodes,
                   const char **input_keys,
                   const uint32_t *input_shape_indptr,
                   const uint32_t *input_shape_data,
                   uint32_t num_provided_arg_dtypes,
                   const char **provided_arg_dtype_names,
                   const int *provided_arg_dtypes,
                   PredictorHandle *out);

/**
 * `MXPredCreate` with the named nodes as the outputs.
 */
int MXPredCreatePartialOut(const char *symbol_json_str,
                           const void *param_bytes,
                           int param_size,
                           int dev_type,
                           int dev_id,
                           uint32_t num_input_nodes,
                           const char **input_keys,
                           const uint32_t *input_shape_indptr,
                           const uint32_t *input_shape_data,
                           uint32_t num_output_nodes,
                           const char **output_keys,
                           PredictorHandle *out);

/**
 * Makes `num_threads` predictors that share the weights. Each has its own inputs and outputs.
 */
int MXPredCreateMultiThread(const char *symbol_json_str,
                            const void *param_bytes,
                            int param_size,
                            int dev_type,
                            int dev_id,
                            uint32_t num_input_nodes,
                            const char **input_keys,
                            const uint32_t *input_shape_indptr,
                            const uint32_t *input_shape_data,
                            int num_threads,
                            PredictorHandle *out);

/**
 * Makes a predictor for other input shapes. It shares the weights, and the old one stays usable.
 * An input whose shape stays starts with the value that it had.
 */
int MXPredReshape(uint32_t num_input_nodes,
                  const char **input_keys,
                  const uint32_t *input_shape_indptr,
                  const uint32_t *input_shape_data,
                  PredictorHandle handle,
                  PredictorHandle *out);

/**
 * Gives an output's shape, which is valid for as long as the predictor.
 */
int MXPredGetOutputShape(PredictorHandle handle,
                         uint32_t index,
                         uint32_t **shape_data,
                         uint32_t *shape_ndim);

/**
 * Gives the code of an output's dtype.
 */
int MXPredGetOutputType(PredictorHandle handle, uint32_t out_index, int *out_dtype);

/**
 * Copies in all `size` elements of an input. They are of the input's dtype.
 */
int MXPredSetInput(PredictorHandle handle, const char *key, const float *data, uint32_t size);

/**
 * Queues a forward pass.
 */
int MXPredForward(PredictorHandle handle);

/**
 * Runs a pass one operator at a time: call it with `step` from 0 up, until `step_left` is 0.
 */
int MXPredPartialForward(PredictorHandle handle, int step, int *step_left);

/**
 * Waits for the pass, and copies out all `size` elements of an output. Fails if it depends on an
 * input that is not in the file, was not named at creation and has not been set.
 */
int MXPredGetOutput(PredictorHandle handle, uint32_t index, float *data, uint32_t size);

/**
 * Has `callback` shown each node's outputs, and its inputs too with `monitor_all`.
 */
int MXPredSetMonitorCallback(PredictorHandle handle,
                             PredMonitorCallback callback,
                             void *callback_handle,
                             bool monitor_all);

/**
 * Frees the predictor.
 */
int MXPredFree(PredictorHandle handle);

/**
 * Loads the contents of a `.params` file, such as a mean image. Other dtypes become float32.
 */
int MXNDListCreate(const char *nd_file_bytes,
                   int nd_file_size,
                   NDListHandle *out,
                   uint32_t *out_length);

/**
 * Gives one array. The pointers are valid for as long as the list.
 */
int MXNDListGet(NDListHandle handle,
                uint32_t index,
                const char **out_key,
                const float **out_data,
                const uint32_t **out_shape,
                uint32_t *out_ndim);

/**
 * Frees the list.
 */
int MXNDListFree(NDListHandle handle);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MXNET_C_PREDICT_API_H_ */
