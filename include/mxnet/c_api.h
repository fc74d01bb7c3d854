/* The C API of MXNet 1.9.1, as remx exports it. Made from src/c_api; do not edit.
 * A call returns 0, or -1 with the reason in the calling thread's last error.
 * Returned strings and arrays stay valid until that thread makes a call of the same kind.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef MXNET_C_API_H_
#define MXNET_C_API_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MXNET_DLL
#ifdef __cplusplus
#define DEFAULT(x) = x
#else
#define DEFAULT(x)
#endif

typedef void (MXKVStoreUpdater)(int key, void *recv, void *local, void *handle);
typedef void (MXKVStoreStrUpdater)(const char *key, void *recv, void *local, void *handle);
typedef void (MXKVStoreServerController)(int head, const char *body, void *controller_handle);

/**
 * Positions in an `MXCallbackList`.
 */
typedef enum CustomOpCallbacks {
  kCustomOpDelete,
  kCustomOpForward,
  kCustomOpBackward,
} CustomOpCallbacks;

/**
 * Positions in an `MXCallbackList`.
 */
typedef enum CustomOpPropCallbacks {
  kCustomOpPropDelete,
  kCustomOpPropListArguments,
  kCustomOpPropListOutputs,
  kCustomOpPropListAuxiliaryStates,
  kCustomOpPropInferShape,
  kCustomOpPropDeclareBackwardDependency,
  kCustomOpPropCreateOperator,
  kCustomOpPropInferType,
  kCustomOpPropInferStorageType,
  kCustomOpPropBackwardInferStorageType,
} CustomOpPropCallbacks;

/**
 * Positions in an `MXCallbackList`.
 */
typedef enum CustomFunctionCallbacks {
  kCustomFunctionBackward,
  kCustomFunctionDelete,
} CustomFunctionCallbacks;

typedef void *NDArrayHandle;

typedef void *SymbolHandle;

typedef void *CachedOpHandle;

typedef void (*CachedOpMonitorCallback)(const char*, const char*, NDArrayHandle);

typedef int (*MXGenericCallback)(void);

typedef struct MXCallbackList {
  int num_callbacks;
  MXGenericCallback *callbacks;
  void **contexts;
} MXCallbackList;

typedef int (*CustomOpPropCreator)(const char*,
                                   int,
                                   const char**,
                                   const char**,
                                   struct MXCallbackList*);

typedef void (*EngineSyncFunc)(void*, void*);

typedef void (*EngineFuncParamDeleter)(void*);

typedef const void *ContextHandle;

typedef const void *EngineFnPropertyHandle;

typedef void (*EngineAsyncFunc)(void*, void*, void*);

typedef void *EngineVarHandle;

typedef void *ExecutorHandle;

typedef void (*ExecutorMonitorCallback)(const char*, NDArrayHandle, void*);

typedef void *DataIterCreator;

typedef void *DataIterHandle;

typedef void *KVStoreHandle;

typedef const void *FunctionHandle;

typedef struct LibFeature {
  const char *name;
  bool enabled;
} LibFeature;

typedef int64_t dim_t;

typedef void *DLManagedTensorHandle;

typedef void *AtomicSymbolCreator;

typedef void *ProfileHandle;

typedef void *RecordIOHandle;

typedef void *CudaModuleHandle;

typedef void *CudaKernelHandle;

typedef void *RtcHandle;

typedef uint32_t mx_uint;

typedef float mx_float;

typedef void *AtomicSymbolHandle;

typedef int (*CustomOpFBFunc)(int, void**, int*, const int*, int, void*);

typedef int (*CustomOpDelFunc)(void*);

typedef int (*CustomOpListFunc)(char***, void*);

typedef int (*CustomOpInferShapeFunc)(int, int*, int**, void*);

typedef int (*CustomOpInferStorageTypeFunc)(int, int*, void*);

typedef int (*CustomOpInferTypeFunc)(int, int*, void*);

typedef int (*CustomOpBackwardInferStorageTypeFunc)(int, int*, int*, void*);

typedef int (*CustomOpBwdDepFunc)(const int*, const int*, const int*, int*, int**, void*);

typedef int (*CustomOpCreateFunc)(const char*,
                                  int,
                                  unsigned int**,
                                  const int*,
                                  const int*,
                                  struct MXCallbackList*,
                                  void*);

typedef int (*CustomFunctionBwdFunc)(int, int, void**, const int*, int, void*);

typedef int (*CustomFunctionDelFunc)(void*);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Saves arrays as a `.params` file. `keys` may be null. A failure leaves an old file whole, and
 * no file under a new name.
 */
int MXNDArraySave(const char *fname, uint32_t num_args, NDArrayHandle *args, const char **keys);

/**
 * Loads a `.params` file of any version. There are no names, or one for each array.
 */
int MXNDArrayLoad(const char *fname,
                  uint32_t *out_size,
                  NDArrayHandle **out_arr,
                  uint32_t *out_name_size,
                  const char ***out_names);

/**
 * `MXNDArrayLoad` from memory.
 */
int MXNDArrayLoadFromBuffer(const void *ndarray_buffer,
                            size_t size,
                            uint32_t *out_size,
                            NDArrayHandle **out_arr,
                            uint32_t *out_name_size,
                            const char ***out_names);

/**
 * Gives one array in the form of its record in a `.params` file.
 */
int MXNDArraySaveRawBytes(NDArrayHandle handle, size_t *out_size, const char **out_buf);

/**
 * Loads what `MXNDArraySaveRawBytes` gave.
 */
int MXNDArrayLoadFromRawBytes(const void *buf, size_t size, NDArrayHandle *out);

/**
 * Sets the calling thread's recording mode, and gives the previous one.
 */
int MXAutogradSetIsRecording(int is_recording, int *prev);

/**
 * Sets the calling thread's training mode, and gives the previous one.
 */
int MXAutogradSetIsTraining(int is_training, int *prev);

/**
 * Gives the calling thread's recording mode.
 */
int MXAutogradIsRecording(bool *curr);

/**
 * Gives the calling thread's training mode.
 */
int MXAutogradIsTraining(bool *curr);

/**
 * Attaches a gradient array to each variable. Requests are 0 for none, 1 to write and 3 to add.
 */
int MXAutogradMarkVariables(uint32_t num_var,
                            NDArrayHandle *var_handles,
                            uint32_t *reqs_array,
                            NDArrayHandle *grad_handles);

/**
 * Gives a new handle to the attached gradient, or null if there is none.
 */
int MXNDArrayGetGrad(NDArrayHandle handle, NDArrayHandle *out);

/**
 * Gives a new handle to the same memory, with no gradient attached.
 */
int MXNDArrayDetach(NDArrayHandle handle, NDArrayHandle *out);

/**
 * Notes whether the attached gradient is fresh.
 */
int MXNDArraySetGradState(NDArrayHandle handle, int state);

/**
 * Gives whether the attached gradient is fresh.
 */
int MXNDArrayGetGradState(NDArrayHandle handle, int *out);

/**
 * `MXAutogradBackward` with head gradients of ones.
 */
int MXAutogradComputeGradient(uint32_t num_output, NDArrayHandle *output_handles);

/**
 * Puts the gradient of each variable that the outputs depend on into its attached array. A head
 * gradient that is null is ones. The history is freed unless `retain_graph` is set.
 */
int MXAutogradBackward(uint32_t num_output,
                       NDArrayHandle *output_handles,
                       NDArrayHandle *ograd_handles,
                       int retain_graph);

/**
 * `MXAutogradBackward`, or with variables, gives their gradients as new arrays instead. With
 * `create_graph` the pass is itself recorded.
 */
int MXAutogradBackwardEx(uint32_t num_output,
                         NDArrayHandle *output_handles,
                         NDArrayHandle *ograd_handles,
                         uint32_t num_variables,
                         NDArrayHandle *var_handles,
                         int retain_graph,
                         int create_graph,
                         int is_train,
                         NDArrayHandle **grad_handles,
                         int **grad_stypes);

/**
 * Gives the recorded history of an array as a symbol.
 */
int MXAutogradGetSymbol(NDArrayHandle handle, SymbolHandle *out);

/**
 * Makes a CachedOp from a symbol.
 */
int MXCreateCachedOp(SymbolHandle handle, CachedOpHandle *out);

/**
 * `MXCreateCachedOp` with flags, which are checked but change nothing.
 */
int MXCreateCachedOpEx(SymbolHandle handle,
                       int num_flags,
                       const char **keys,
                       const char **vals,
                       CachedOpHandle *out);

/**
 * The same as `MXCreateCachedOpEx`: every CachedOp is thread-safe.
 */
int MXCreateCachedOpEX(SymbolHandle handle,
                       int num_flags,
                       const char **keys,
                       const char **vals,
                       CachedOpHandle *out,
                       bool thread_safe DEFAULT(false));

/**
 * Frees the handle. Calls that are queued still finish.
 */
int MXFreeCachedOp(CachedOpHandle handle);

/**
 * Calls the graph on all its variables, in the order of `NNSymbolListInputNames`. Outputs are as
 * for `MXImperativeInvoke`.
 */
int MXInvokeCachedOp(CachedOpHandle handle,
                     int num_inputs,
                     NDArrayHandle *inputs,
                     int *num_outputs,
                     NDArrayHandle **outputs);

/**
 * `MXInvokeCachedOp`, which also gives the storage type of each output.
 */
int MXInvokeCachedOpEx(CachedOpHandle handle,
                       int num_inputs,
                       NDArrayHandle *inputs,
                       int *num_outputs,
                       NDArrayHandle **outputs,
                       const int **out_stypes);

/**
 * Not in the original. Runs an inference pass on the inputs several times, and gives the compiled
 * program as text for people to read, with the shortest time of each instruction.
 */
int RemxDescribeCachedOp(CachedOpHandle handle,
                         int num_inputs,
                         NDArrayHandle *inputs,
                         const char **out);

/**
 * Has `callback` shown each node's outputs, and its inputs too with `monitor_all`, during every
 * call. The callback frees the array's handle. Null removes it.
 */
int MXCachedOpRegisterOpHook(NDArrayHandle handle,
                             CachedOpMonitorCallback callback,
                             bool monitor_all);

/**
 * Registers a Custom operator. A second registration of a name replaces the first.
 */
int MXCustomOpRegister(const char *op_type, CustomOpPropCreator creator);

/**
 * Records that `outputs` were computed from `inputs`, with the given backward pass.
 */
int MXCustomFunctionRecord(int num_inputs,
                           NDArrayHandle *inputs,
                           int num_outputs,
                           NDArrayHandle *outputs,
                           struct MXCallbackList *callbacks);

/**
 * Waits for the tasks that conflict with reading the first arrays and writing the others, and then
 * calls `sync_func(run_context, func_param)` on this thread. `ctx_handle` points at two ints: the
 * kind and the number of a device.
 */
int MXEnginePushSyncND(EngineSyncFunc sync_func,
                       void *func_param,
                       EngineFuncParamDeleter deleter,
                       ContextHandle ctx_handle,
                       NDArrayHandle *const_nds_handle,
                       int num_const_nds,
                       NDArrayHandle *mutable_nds_handle,
                       int num_mutable_nds,
                       EngineFnPropertyHandle prop_handle DEFAULT(NULL),
                       int priority DEFAULT(0),
                       const char *opr_name DEFAULT(NULL));

/**
 * Like `MXEnginePushSyncND`, but the arrays stay in use until any thread calls the function's second
 * argument, once. That is three pointers, and the call is `first(second, third, NULL)`. With `wait`
 * this returns only after that.
 */
int MXEnginePushAsyncND(EngineAsyncFunc async_func,
                        void *func_param,
                        EngineFuncParamDeleter deleter,
                        ContextHandle ctx_handle,
                        NDArrayHandle *const_nds_handle,
                        int num_const_nds,
                        NDArrayHandle *mutable_nds_handle,
                        int num_mutable_nds,
                        EngineFnPropertyHandle prop_handle DEFAULT(NULL),
                        int priority DEFAULT(0),
                        const char *opr_name DEFAULT(NULL),
                        bool wait DEFAULT(false));

/**
 * `MXEnginePushSyncND` with no arrays. Both counts must be 0, since no C call gives out a variable.
 */
int MXEnginePushSync(EngineSyncFunc sync_func,
                     void *func_param,
                     EngineFuncParamDeleter deleter,
                     ContextHandle ctx_handle,
                     EngineVarHandle const_vars_handle,
                     int num_const_vars,
                     EngineVarHandle mutable_vars_handle,
                     int num_mutable_vars,
                     EngineFnPropertyHandle prop_handle DEFAULT(NULL),
                     int priority DEFAULT(0),
                     const char *opr_name DEFAULT(NULL));

/**
 * `MXEnginePushAsyncND` with no arrays. Both counts must be 0, since no C call gives out a variable.
 */
int MXEnginePushAsync(EngineAsyncFunc async_func,
                      void *func_param,
                      EngineFuncParamDeleter deleter,
                      ContextHandle ctx_handle,
                      EngineVarHandle const_vars_handle,
                      int num_const_vars,
                      EngineVarHandle mutable_vars_handle,
                      int num_mutable_vars,
                      EngineFnPropertyHandle prop_handle DEFAULT(NULL),
                      int priority DEFAULT(0),
                      const char *opr_name DEFAULT(NULL),
                      bool wait DEFAULT(false));

/**
 * Binds a symbol to arrays, in the order of its lists. A gradient's handle may be null.
 */
int MXExecutorBind(SymbolHandle symbol_handle,
                   int dev_type,
                   int dev_id,
                   uint32_t len,
                   NDArrayHandle *in_args,
                   NDArrayHandle *arg_grad_store,
                   uint32_t *grad_req_type,
                   uint32_t aux_states_len,
                   NDArrayHandle *aux_states,
                   ExecutorHandle *out);

/**
 * `MXExecutorBind` with a device for each `ctx_group`.
 */
int MXExecutorBindX(SymbolHandle symbol_handle,
                    int dev_type,
                    int dev_id,
                    uint32_t num_map_keys,
                    const char **map_keys,
                    const int *map_dev_types,
                    const int *map_dev_ids,
                    uint32_t len,
                    NDArrayHandle *in_args,
                    NDArrayHandle *arg_grad_store,
                    uint32_t *grad_req_type,
                    uint32_t aux_states_len,
                    NDArrayHandle *aux_states,
                    ExecutorHandle *out);

/**
 * `MXExecutorBindX` for an executor that takes turns with `shared_exec`, if that is not null, for the
 * memory of its activations.
 */
int MXExecutorBindEX(SymbolHandle symbol_handle,
                     int dev_type,
                     int dev_id,
                     uint32_t num_map_keys,
                     const char **map_keys,
                     const int *map_dev_types,
                     const int *map_dev_ids,
                     uint32_t len,
                     NDArrayHandle *in_args,
                     NDArrayHandle *arg_grad_store,
                     uint32_t *grad_req_type,
                     uint32_t aux_states_len,
                     NDArrayHandle *aux_states,
                     ExecutorHandle shared_exec,
                     ExecutorHandle *out);

/**
 * Makes an executor for other input shapes, sharing each array that is large enough.
 */
int MXExecutorReshape(int partial_shaping,
                      int allow_up_sizing,
                      int dev_type,
                      int dev_id,
                      uint32_t num_map_keys,
                      const char **map_keys,
                      const int *map_dev_types,
                      const int *map_dev_ids,
                      uint32_t num_provided_arg_shapes,
                      const char **provided_arg_shape_names,
                      const uint32_t *provided_arg_shape_data,
                      const uint32_t *provided_arg_shape_idx,
                      uint32_t *num_in_args,
                      NDArrayHandle **in_args,
                      NDArrayHandle **arg_grads,
                      uint32_t *num_aux_states,
                      NDArrayHandle **aux_states,
                      ExecutorHandle shared_exec,
                      ExecutorHandle *out);

/**
 * `MXExecutorReshape` with signed extents.
 */
int MXExecutorReshapeEx(int partial_shaping,
                        int allow_up_sizing,
                        int dev_type,
                        int dev_id,
                        uint32_t num_map_keys,
                        const char **map_keys,
                        const int *map_dev_types,
                        const int *map_dev_ids,
                        uint32_t num_provided_arg_shapes,
                        const char **provided_arg_shape_names,
                        const int *provided_arg_shape_data,
                        const uint32_t *provided_arg_shape_idx,
                        uint32_t *num_in_args,
                        NDArrayHandle **in_args,
                        NDArrayHandle **arg_grads,
                        uint32_t *num_aux_states,
                        NDArrayHandle **aux_states,
                        ExecutorHandle shared_exec,
                        ExecutorHandle *out);

/**
 * Frees the handle. A pass that is queued still finishes.
 */
int MXExecutorFree(ExecutorHandle handle);

/**
 * Describes the graph and the memory that a pass needs.
 */
int MXExecutorPrint(ExecutorHandle handle, const char **out_str);

/**
 * Queues a forward pass.
 */
int MXExecutorForward(ExecutorHandle handle, int is_train);

/**
 * Gives new handles to the arrays that every pass writes.
 */
int MXExecutorOutputs(ExecutorHandle handle, uint32_t *out_size, NDArrayHandle **out);

/**
 * Gives the bound symbol without its repeated nodes. Fusion lives in plans, and does not show.
 */
int MXExecutorGetOptimizedSymbol(ExecutorHandle handle, SymbolHandle *out);

/**
 * Has `callback` shown each node's outputs during every pass. It frees the array's handle.
 */
int MXExecutorSetMonitorCallback(ExecutorHandle handle,
                                 ExecutorMonitorCallback callback,
                                 void *callback_handle);

/**
 * `MXExecutorSetMonitorCallback`. With `monitor_all` the callback is shown the inputs too.
 */
int MXExecutorSetMonitorCallbackEX(ExecutorHandle handle,
                                   ExecutorMonitorCallback callback,
                                   void *callback_handle,
                                   bool monitor_all);

/**
 * `MXExecutorBackwardEx` in training mode.
 */
int MXExecutorBackward(ExecutorHandle handle, uint32_t len, NDArrayHandle *head_grads);

/**
 * Queues the backward pass of the last forward pass. Head gradients that are not given are ones.
 */
int MXExecutorBackwardEx(ExecutorHandle handle,
                         uint32_t len,
                         NDArrayHandle *head_grads,
                         int is_train);

/**
 * Loads a library that was built with the `lib_api.h` of MXNet 1.9.1, and adds its operators,
 * partitioners and graph passes. With `verbose` it prints their names.
 */
int MXLoadLib(const char *path, unsigned int verbose);

/**
 * Always fails: it would exchange C++ function objects with TVM.
 */
int MXTVMBridge(void *register_function);

/**
 * Cuts a symbol down to what was built in the scope of a control flow operator. Gives a handle to
 * each outer value that it used, and that is now a variable of the same name.
 */
int MXSymbolCutSubgraph(SymbolHandle sym, SymbolHandle **inputs, int *input_size);

/**
 * Prepares a graph for a back end. `MKLDNN` needs no change, since every plan is fused.
 * `MKLDNN_QUANTIZE` comes before `MXQuantizeSymbol`, and again after calibration.
 */
int MXGenBackendSubgraph(SymbolHandle sym_handle,
                         const char *backend,
                         SymbolHandle *ret_sym_handle);

/**
 * Like `MXGenBackendSubgraph`, but an unknown back end only gives a warning. Only those of
 * `MXLoadLib` read the arrays, shapes and options, and write the last six arguments, with a handle to
 * each array that they made. Callers built for MXNet 1.6 and 1.7 do not pass those.
 */
int MXOptimizeForBackend(SymbolHandle sym_handle,
                         const char *backend_name,
                         int dev_type,
                         SymbolHandle *ret_sym_handle,
                         uint32_t args_len,
                         NDArrayHandle *in_args_handle,
                         uint32_t aux_len,
                         NDArrayHandle *in_aux_handle,
                         uint32_t num_options,
                         const char **keys,
                         const char **vals,
                         uint32_t num_input_shapes,
                         const char **input_shape_names,
                         const int64_t *input_shape_data,
                         const uint32_t *input_shape_idx,
                         uint32_t num_input_dtypes,
                         const char **input_dtype_names,
                         const int *input_dtypes,
                         uint32_t num_input_stypes,
                         const char **input_stype_names,
                         const int *input_stypes,
                         bool skip_infer,
                         int *new_args_cnt,
                         NDArrayHandle **new_args_handle,
                         char ***new_arg_names_handle,
                         int *new_aux_cnt,
                         NDArrayHandle **new_aux_handle,
                         char ***new_aux_names_handle);

/**
 * Puts casts into a float32 graph, so that the listed operators run in float16 or bfloat16.
 */
int MXReducePrecisionSymbol(SymbolHandle sym_handle,
                            SymbolHandle *ret_sym_handle,
                            uint32_t num_args,
                            const int *arg_type_data,
                            uint32_t num_ind_ptr,
                            const int *ind_ptr,
                            const int *target_dtype,
                            int cast_optional_params,
                            uint32_t num_target_dtype_op_names,
                            uint32_t num_fp32_op_names,
                            uint32_t num_widest_dtype_op_names,
                            uint32_t num_conditional_fp32_op_names,
                            uint32_t num_excluded_symbols,
                            uint32_t num_model_params,
                            const char **target_dtype_op_names,
                            const char **fp32_op_names,
                            const char **widest_dtype_op_names,
                            const char **conditional_fp32_op_names,
                            const char **excluded_symbols,
                            const char **conditional_param_names,
                            const char **conditional_param_vals,
                            const char **model_param_names,
                            const char **arg_names);

/**
 * Puts quantized operators into a float32 graph, for any device. It also gives the names of the
 * float graph's values whose ranges `MXSetCalibTableToQuantizedSymbol` can use.
 */
int MXQuantizeSymbol(SymbolHandle sym_handle,
                     SymbolHandle *ret_sym_handle,
                     const int *dev_type,
                     uint32_t num_excluded_sym_names,
                     const char **excluded_sym_names,
                     uint32_t num_excluded_op_names,
                     const char **excluded_op_names,
                     uint32_t num_offline,
                     const char **offline_params,
                     const char *quantized_dtype,
                     bool calib_quantize,
                     const char *quantize_mode,
                     const char *quantize_granularity,
                     uint32_t *out_num_calib_names,
                     const char ***out_calib_names);

/**
 * Gives a quantized graph the range of each named value. A range of zero is measured on each call.
 */
int MXSetCalibTableToQuantizedSymbol(SymbolHandle qsym_handle,
                                     uint32_t num_layers,
                                     const char **layer_names,
                                     const float *low_quantiles,
                                     const float *high_quantiles,
                                     SymbolHandle *ret_sym_handle);

/**
 * Gives 0 in a job's scheduler and servers, and in any process while a `dist` store exists. Told so,
 * the Python frontend runs the optimizer in this process instead of sending it to the servers.
 */
int MXKVStoreIsWorkerNode(int *ret);

/**
 * Whether this process is a server, by `DMLC_ROLE`.
 */
int MXKVStoreIsServerNode(int *ret);

/**
 * Whether this process is the scheduler, by `DMLC_ROLE`.
 */
int MXKVStoreIsSchedulerNode(int *ret);

/**
 * Infers shapes from those given, by name or in the order of the arguments if `keys` is null.
 * `complete` is 0 if some stay unknown. The extents of each list lie end to end in one buffer.
 */
int MXSymbolInferShape(SymbolHandle sym,
                       uint32_t num_args,
                       const char **keys,
                       const uint32_t *arg_ind_ptr,
                       const uint32_t *arg_shape_data,
                       uint32_t *in_shape_size,
                       const uint32_t **in_shape_ndim,
                       const uint32_t ***in_shape_data,
                       uint32_t *out_shape_size,
                       const uint32_t **out_shape_ndim,
                       const uint32_t ***out_shape_data,
                       uint32_t *aux_shape_size,
                       const uint32_t **aux_shape_ndim,
                       const uint32_t ***aux_shape_data,
                       int *complete);

/**
 * `MXSymbolInferShape`, but `complete` is always 1.
 */
int MXSymbolInferShapePartial(SymbolHandle sym,
                              uint32_t num_args,
                              const char **keys,
                              const uint32_t *arg_ind_ptr,
                              const uint32_t *arg_shape_data,
                              uint32_t *in_shape_size,
                              const uint32_t **in_shape_ndim,
                              const uint32_t ***in_shape_data,
                              uint32_t *out_shape_size,
                              const uint32_t **out_shape_ndim,
                              const uint32_t ***out_shape_data,
                              uint32_t *aux_shape_size,
                              const uint32_t **aux_shape_ndim,
                              const uint32_t ***aux_shape_data,
                              int *complete);

/**
 * `MXSymbolInferShape` with signed extents, where NumPy-shape mode spells unknown as -1.
 */
int MXSymbolInferShapeEx(SymbolHandle sym,
                         uint32_t num_args,
                         const char **keys,
                         const uint32_t *arg_ind_ptr,
                         const int *arg_shape_data,
                         uint32_t *in_shape_size,
                         const int **in_shape_ndim,
                         const int ***in_shape_data,
                         uint32_t *out_shape_size,
                         const int **out_shape_ndim,
                         const int ***out_shape_data,
                         uint32_t *aux_shape_size,
                         const int **aux_shape_ndim,
                         const int ***aux_shape_data,
                         int *complete);

/**
 * `MXSymbolInferShapeEx`, but `complete` is always 1.
 */
int MXSymbolInferShapePartialEx(SymbolHandle sym,
                                uint32_t num_args,
                                const char **keys,
                                const uint32_t *arg_ind_ptr,
                                const int *arg_shape_data,
                                uint32_t *in_shape_size,
                                const int **in_shape_ndim,
                                const int ***in_shape_data,
                                uint32_t *out_shape_size,
                                const int **out_shape_ndim,
                                const int ***out_shape_data,
                                uint32_t *aux_shape_size,
                                const int **aux_shape_ndim,
                                const int ***aux_shape_data,
                                int *complete);

/**
 * `MXSymbolInferShapeEx` with 64-bit extents.
 */
int MXSymbolInferShapeEx64(SymbolHandle sym,
                           uint32_t num_args,
                           const char **keys,
                           const int64_t *arg_ind_ptr,
                           const int64_t *arg_shape_data,
                           size_t *in_shape_size,
                           const int **in_shape_ndim,
                           const int64_t ***in_shape_data,
                           size_t *out_shape_size,
                           const int **out_shape_ndim,
                           const int64_t ***out_shape_data,
                           size_t *aux_shape_size,
                           const int **aux_shape_ndim,
                           const int64_t ***aux_shape_data,
                           int *complete);

/**
 * `MXSymbolInferShapeEx64`, but `complete` is always 1.
 */
int MXSymbolInferShapePartialEx64(SymbolHandle sym,
                                  uint32_t num_args,
                                  const char **keys,
                                  const int64_t *arg_ind_ptr,
                                  const int64_t *arg_shape_data,
                                  size_t *in_shape_size,
                                  const int **in_shape_ndim,
                                  const int64_t ***in_shape_data,
                                  size_t *out_shape_size,
                                  const int **out_shape_ndim,
                                  const int64_t ***out_shape_data,
                                  size_t *aux_shape_size,
                                  const int **aux_shape_ndim,
                                  const int64_t ***aux_shape_data,
                                  int *complete);

/**
 * Infers dtypes as `MXSymbolInferShape` does shapes. An unknown one is -1.
 */
int MXSymbolInferType(SymbolHandle sym,
                      uint32_t num_args,
                      const char **keys,
                      const int *arg_type_data,
                      uint32_t *in_type_size,
                      const int **in_type_data,
                      uint32_t *out_type_size,
                      const int **out_type_data,
                      uint32_t *aux_type_size,
                      const int **aux_type_data,
                      int *complete);

/**
 * `MXSymbolInferType`, but `complete` is always 1.
 */
int MXSymbolInferTypePartial(SymbolHandle sym,
                             uint32_t num_args,
                             const char **keys,
                             const int *arg_type_data,
                             uint32_t *in_type_size,
                             const int **in_type_data,
                             uint32_t *out_type_size,
                             const int **out_type_data,
                             uint32_t *aux_type_size,
                             const int **aux_type_data,
                             int *complete);

/**
 * Lists the kinds of data iterator. The handles are valid for the life of the process.
 */
int MXListDataIters(uint32_t *out_size, DataIterCreator **out_array);

/**
 * Gives the name and the parameters of a kind of data iterator.
 */
int MXDataIterGetIterInfo(DataIterCreator creator,
                          const char **name,
                          const char **description,
                          uint32_t *num_args,
                          const char ***arg_names,
                          const char ***arg_type_infos,
                          const char ***arg_descriptions);

/**
 * Creates a data iterator, which stands before its first batch. Unknown keys are ignored.
 */
int MXDataIterCreateIter(DataIterCreator handle,
                         uint32_t num_param,
                         const char **keys,
                         const char **vals,
                         DataIterHandle *out);

/**
 * Frees a data iterator. The arrays that it has given stay valid.
 */
int MXDataIterFree(DataIterHandle handle);

/**
 * Moves to the next batch, and gives 0 if the epoch has ended. A batch with a damaged example is
 * an error, after which the following batches can still be read.
 */
int MXDataIterNext(DataIterHandle handle, int *out);

/**
 * Starts the next epoch.
 */
int MXDataIterBeforeFirst(DataIterHandle handle);

/**
 * Gives a new handle to the data of the current batch. Later batches do not overwrite it.
 */
int MXDataIterGetData(DataIterHandle handle, NDArrayHandle *out);

/**
 * Gives a new handle to the labels of the current batch.
 */
int MXDataIterGetLabel(DataIterHandle handle, NDArrayHandle *out);

/**
 * Gives the id or the number of each example of the current batch, valid until the next batch.
 */
int MXDataIterGetIndex(DataIterHandle handle, uint64_t **out_index, uint64_t *out_size);

/**
 * Gives the number of examples at the end of the current batch that only complete it.
 */
int MXDataIterGetPadNum(DataIterHandle handle, int *pad);

/**
 * Makes a store. A kind that contains `dist` spans the ranks of an MPI job, each of which must make
 * it too. With `async` as well, rank 0 applies each push as it comes.
 * `nccl` is another name for `device`.
 */
int MXKVStoreCreate(const char *kind, KVStoreHandle *out);

/**
 * Frees the handle. Work that is queued still finishes. Rank 0 first waits until the other ranks
 * have no more use for a `dist_async` store.
 */
int MXKVStoreFree(KVStoreHandle handle);

/**
 * Stores a copy of each array under a new key. A store has integer keys or string keys, not both.
 * A `dist` store waits for every rank, and keeps the values of rank 0.
 */
int MXKVStoreInit(KVStoreHandle handle, uint32_t num, const int *keys, NDArrayHandle *vals);

/**
 * `MXKVStoreInit` with string keys.
 */
int MXKVStoreInitEx(KVStoreHandle handle, uint32_t num, const char **keys, NDArrayHandle *vals);

/**
 * Sums the arrays of each key, over all ranks. The sum replaces the stored value, or goes to the updater.
 */
int MXKVStorePush(KVStoreHandle handle,
                  uint32_t num,
                  const int *keys,
                  NDArrayHandle *vals,
                  int priority);

/**
 * `MXKVStorePush` with string keys.
 */
int MXKVStorePushEx(KVStoreHandle handle,
                    uint32_t num,
                    const char **keys,
                    NDArrayHandle *vals,
                    int priority);

/**
 * Copies the stored values into the arrays.
 */
int MXKVStorePull(KVStoreHandle handle,
                  uint32_t num,
                  const int *keys,
                  NDArrayHandle *vals,
                  int priority);

/**
 * `MXKVStorePull` with string keys.
 */
int MXKVStorePullEx(KVStoreHandle handle,
                    uint32_t num,
                    const char **keys,
                    NDArrayHandle *vals,
                    int priority);

/**
 * `MXKVStorePull`, which also fills sparse arrays unless `ignore_sparse` is set.
 */
int MXKVStorePullWithSparse(KVStoreHandle handle,
                            uint32_t num,
                            const int *keys,
                            NDArrayHandle *vals,
                            int priority,
                            bool ignore_sparse);

/**
 * `MXKVStorePullWithSparse` with string keys.
 */
int MXKVStorePullWithSparseEx(KVStoreHandle handle,
                              uint32_t num,
                              const char **keys,
                              NDArrayHandle *vals,
                              int priority,
                              bool ignore_sparse);

/**
 * Copies the rows that each of `row_ids` lists into row-sparse arrays.
 */
int MXKVStorePullRowSparse(KVStoreHandle handle,
                           uint32_t num,
                           const int *keys,
                           NDArrayHandle *vals,
                           const NDArrayHandle *row_ids,
                           int priority);

/**
 * `MXKVStorePullRowSparse` with string keys.
 */
int MXKVStorePullRowSparseEx(KVStoreHandle handle,
                             uint32_t num,
                             const char **keys,
                             NDArrayHandle *vals,
                             const NDArrayHandle *row_ids,
                             int priority);

/**
 * An init, then a pull.
 */
int MXKVStoreBroadcast(KVStoreHandle handle,
                       uint32_t vnum,
                       const int *vkeys,
                       uint32_t onum,
                       const int *okeys,
                       NDArrayHandle *vals,
                       NDArrayHandle *outs,
                       int priority);

/**
 * `MXKVStoreBroadcast` with string keys.
 */
int MXKVStoreBroadcastEx(KVStoreHandle handle,
                         uint32_t vnum,
                         const char **vkeys,
                         uint32_t onum,
                         const char **okeys,
                         NDArrayHandle *vals,
                         NDArrayHandle *outs,
                         int priority);

/**
 * A push, then a pull.
 */
int MXKVStorePushPull(KVStoreHandle handle,
                      uint32_t vnum,
                      const int *vkeys,
                      uint32_t onum,
                      const int *okeys,
                      NDArrayHandle *vals,
                      NDArrayHandle *outs,
                      int priority);

/**
 * `MXKVStorePushPull` with string keys.
 */
int MXKVStorePushPullEx(KVStoreHandle handle,
                        uint32_t vnum,
                        const char **vkeys,
                        uint32_t onum,
                        const char **okeys,
                        NDArrayHandle *vals,
                        NDArrayHandle *outs,
                        int priority);

/**
 * Has each push call `updater` on the pushing thread, with the sum and the stored value. It frees
 * both handles. String keys reach it as numbers, counted from 0 in init order. Null removes it.
 * A `dist_async` store uses that of rank 0 alone, and calls it on threads of its own too.
 */
int MXKVStoreSetUpdater(KVStoreHandle handle, MXKVStoreUpdater updater, void *updater_handle);

/**
 * `MXKVStoreSetUpdater` with a second updater for string keys. Either may be null, but a push of
 * integer keys needs the first.
 */
int MXKVStoreSetUpdaterEx(KVStoreHandle handle,
                          MXKVStoreUpdater updater,
                          MXKVStoreStrUpdater str_updater,
                          void *updater_handle);

/**
 * Turns on compression of `type` `2bit` with a `threshold`. A `local` store ignores it.
 */
int MXKVStoreSetGradientCompression(KVStoreHandle handle,
                                    uint32_t num_params,
                                    const char **keys,
                                    const char **vals);

/**
 * Gives the kind that the store was made with, in lower case.
 */
int MXKVStoreGetType(KVStoreHandle handle, const char **kind);

/**
 * Gives the rank of this process, which is 0 unless the store is a `dist` one.
 */
int MXKVStoreGetRank(KVStoreHandle handle, int *ret);

/**
 * Gives the number of ranks, which is 1 unless the store is a `dist` one.
 */
int MXKVStoreGetGroupSize(KVStoreHandle handle, int *ret);

/**
 * Gives 0: the death of a rank ends the job.
 */
int MXKVStoreGetNumDeadNode(KVStoreHandle handle, int node_id, int *number, int timeout_sec DEFAULT(60));

/**
 * Waits until every rank has called it.
 */
int MXKVStoreBarrier(KVStoreHandle handle);

/**
 * Changes nothing: MPI has every rank that exits with status 0 wait for the others.
 */
int MXKVStoreSetBarrierBeforeExit(KVStoreHandle handle, int barrier_before_exit);

/**
 * For the scheduler or a server of a job with `DMLC_ROLE`: returns when the workers have ended, and
 * fails if one of them has. The controller is never called.
 */
int MXKVStoreRunServer(KVStoreHandle handle,
                       MXKVStoreServerController controller,
                       void *controller_handle);

/**
 * Succeeds: no server holds values. Command 0, which sends an optimizer, gets a warning.
 */
int MXKVStoreSendCommmandToServers(KVStoreHandle handle, int cmd_id, const char *cmd_body);

/**
 * Takes `DMLC_*` settings, which then count before those of the environment.
 */
int MXInitPSEnv(uint32_t num_vars, const char **keys, const char **vals);

/**
 * Lists the functions. The handles are valid for the life of the process.
 */
int MXListFunctions(uint32_t *out_size, FunctionHandle **out_array);

/**
 * Finds a function by name, or gives null.
 */
int MXGetFunction(const char *name, FunctionHandle *out);

/**
 * Gives a function's name and arguments. `return_type` may be null.
 */
int MXFuncGetInfo(FunctionHandle fun,
                  const char **name,
                  const char **description,
                  uint32_t *num_args,
                  const char ***arg_names,
                  const char ***arg_type_infos,
                  const char ***arg_descriptions,
                  const char **return_type DEFAULT(NULL));

/**
 * Gives the number of arrays that a function reads, of its scalars, and of arrays that it writes.
 */
int MXFuncDescribe(FunctionHandle fun,
                   uint32_t *num_use_vars,
                   uint32_t *num_scalars,
                   uint32_t *num_mutate_vars,
                   int *type_mask);

/**
 * Calls a function. The lists have the lengths that `MXFuncDescribe` gives.
 */
int MXFuncInvoke(FunctionHandle fun,
                 NDArrayHandle *use_vars,
                 float *scalar_args,
                 NDArrayHandle *mutate_vars);

/**
 * `MXFuncInvoke` with named parameters.
 */
int MXFuncInvokeEx(FunctionHandle fun,
                   NDArrayHandle *use_vars,
                   float *scalar_args,
                   NDArrayHandle *mutate_vars,
                   int num_params,
                   char **param_keys,
                   char **param_vals);

/**
 * The text of the calling thread's last failure. Later successes do not clear it.
 */
const char *MXGetLastError(void);

/**
 * Gives 10901: the version of the ABI.
 */
int MXGetVersion(int *out);

/**
 * Tells remx from the original, which lacks this export. Gives remx's own version, the instruction
 * set in use and the number of threads per loop. Any of the pointers may be null.
 */
int RemxGetInfo(const char **version, const char **instruction_set, int *threads);

/**
 * Lists the features, each with whether it is on. The list is static.
 */
int MXLibInfoFeatures(const struct LibFeature **lib_feature, size_t *size);

/**
 * Seeds every device, each with different numbers.
 */
int MXRandomSeed(int seed);

/**
 * Seeds one device.
 */
int MXRandomSeedContext(int seed, int dev_type, int dev_id);

/**
 * Waits for pending work, writes the trace if one is due, and reports an uncollected error.
 * The library stays usable afterwards.
 */
int MXNotifyShutdown(void);

/**
 * Limits the threads that share one loop. It cannot raise their number above the pool's.
 */
int MXSetNumOMPThreads(int thread_num);

/**
 * Remembers a size for the calling thread, and gives the previous one. It changes nothing else.
 */
int MXEngineSetBulkSize(int bulk_size, int *prev_bulk_size);

/**
 * Gives 0 if NumPy-shape mode is off, 1 if it is on for this thread, and 2 if for all threads.
 */
int MXIsNumpyShape(int *curr);

/**
 * Sets NumPy-shape mode, by the codes of `MXIsNumpyShape`. `prev` is 1 if it was on at all.
 */
int MXSetIsNumpyShape(int is_np_shape, int *prev);

/**
 * Gives 0 where there is no NVIDIA driver.
 */
int MXGetGPUCount(int *out);

/**
 * Gives a GPU's free and total bytes, each capped at the largest `int`.
 */
int MXGetGPUMemoryInformation(int dev, int *free_mem, int *total_mem);

/**
 * Gives a GPU's free and total bytes.
 */
int MXGetGPUMemoryInformation64(int dev, uint64_t *free_mem, uint64_t *total_mem);

/**
 * Gives a device's pooled memory back to the system.
 */
int MXStorageEmptyCache(int dev_type, int dev_id);

/**
 * Makes a placeholder, which becomes an array when it is passed as an operator's output.
 */
int MXNDArrayCreateNone(NDArrayHandle *out);

/**
 * Makes a float32 array of unspecified content.
 */
int MXNDArrayCreate(const uint32_t *shape,
                    uint32_t ndim,
                    int dev_type,
                    int dev_id,
                    int delay_alloc,
                    NDArrayHandle *out);

/**
 * Makes an array of unspecified content.
 */
int MXNDArrayCreateEx(const uint32_t *shape,
                      uint32_t ndim,
                      int dev_type,
                      int dev_id,
                      int delay_alloc,
                      int dtype,
                      NDArrayHandle *out);

/**
 * `MXNDArrayCreateEx` with 64-bit extents.
 */
int MXNDArrayCreateEx64(const int64_t *shape,
                        int ndim,
                        int dev_type,
                        int dev_id,
                        int delay_alloc,
                        int dtype,
                        NDArrayHandle *out);

/**
 * Gives another handle to the same array and gradient.
 */
int MXShallowCopyNDArray(NDArrayHandle src, NDArrayHandle *out);

/**
 * Frees the handle. Pending work keeps the memory for as long as it needs it.
 */
int MXNDArrayFree(NDArrayHandle handle);

/**
 * Waits for pending reads and writes, then copies `size` elements in. That must be all of them.
 */
int MXNDArraySyncCopyFromCPU(NDArrayHandle handle, const void *data, size_t size);

/**
 * Waits for pending writes, then copies `size` elements out. That must be all of them.
 */
int MXNDArraySyncCopyToCPU(NDArrayHandle handle, void *data, size_t size);

/**
 * Waits for pending writes, and reports the array's deferred error.
 */
int MXNDArrayWaitToRead(NDArrayHandle handle);

/**
 * Waits for pending reads and writes, and reports the array's deferred error.
 */
int MXNDArrayWaitToWrite(NDArrayHandle handle);

/**
 * Waits for all work queued so far. Reports the oldest deferred error that no call has reported.
 */
int MXNDArrayWaitAll(void);

/**
 * Gives a view of some rows.
 */
int MXNDArraySlice(NDArrayHandle handle,
                   uint32_t slice_begin,
                   uint32_t slice_end,
                   NDArrayHandle *out);

/**
 * `MXNDArraySlice` with 64-bit bounds.
 */
int MXNDArraySlice64(NDArrayHandle handle,
                     int64_t slice_begin,
                     int64_t slice_end,
                     NDArrayHandle *out);

/**
 * Gives a view of one row.
 */
int MXNDArrayAt(NDArrayHandle handle, uint32_t idx, NDArrayHandle *out);

/**
 * `MXNDArrayAt` with a 64-bit index.
 */
int MXNDArrayAt64(NDArrayHandle handle, int64_t idx, NDArrayHandle *out);

/**
 * Gives a view of another shape. An extent of 0 is kept, and one of -1 is inferred.
 */
int MXNDArrayReshape(NDArrayHandle handle, int ndim, int *dims, NDArrayHandle *out);

/**
 * Gives a view of another shape, by the codes of the `reshape` operator.
 */
int MXNDArrayReshape64(NDArrayHandle handle,
                       int ndim,
                       dim_t *dims,
                       bool reverse,
                       NDArrayHandle *out);

/**
 * Gives 0 for a dense array and -1 for a placeholder.
 */
int MXNDArrayGetStorageType(NDArrayHandle handle, int *out_storage_type);

/**
 * Gives the shape.
 */
int MXNDArrayGetShape(NDArrayHandle handle, uint32_t *out_dim, const uint32_t **out_pdata);

/**
 * Gives the shape. A placeholder has rank 0, or -1 in NumPy-shape mode.
 */
int MXNDArrayGetShapeEx(NDArrayHandle handle, int *out_dim, const int **out_pdata);

/**
 * `MXNDArrayGetShapeEx` with 64-bit extents.
 */
int MXNDArrayGetShapeEx64(NDArrayHandle handle, int *out_dim, const int64_t **out_pdata);

/**
 * Gives the address of the values, with no wait. Writes through it cannot be seen, so weights are
 * then packed anew on every use.
 */
int MXNDArrayGetData(NDArrayHandle handle, void **out_pdata);

/**
 * Gives the dtype's code, or -1 for a placeholder.
 */
int MXNDArrayGetDType(NDArrayHandle handle, int *out_dtype);

/**
 * Gives the device, or zeros for a placeholder.
 */
int MXNDArrayGetContext(NDArrayHandle handle, int *out_dev_type, int *out_dev_id);

/**
 * Shares the array as a DLPack tensor, with no wait.
 */
int MXNDArrayToDLPack(NDArrayHandle handle, DLManagedTensorHandle *out_dlpack);

/**
 * Takes over a contiguous DLPack tensor. Its deleter runs at the end of a later call.
 */
int MXNDArrayFromDLPack(DLManagedTensorHandle dlpack, NDArrayHandle *out_handle);

/**
 * `MXNDArrayFromDLPack`. If `transient_handle` is set, the struct need not outlive this call.
 */
int MXNDArrayFromDLPackEx(DLManagedTensorHandle dlpack,
                          bool transient_handle,
                          NDArrayHandle *out_handle);

/**
 * Deletes a DLPack tensor that nobody took over. Null is accepted.
 */
int MXNDArrayCallDLPackDeleter(DLManagedTensorHandle dlpack);

/**
 * Lists every operator name and alias, sorted.
 */
int MXListAllOpNames(uint32_t *out_size, const char ***out_array);

/**
 * Lists each operator once.
 */
int MXSymbolListAtomicSymbolCreators(uint32_t *out_size, AtomicSymbolCreator **out_array);

/**
 * Gives an operator's canonical name.
 */
int MXSymbolGetAtomicSymbolName(AtomicSymbolCreator creator, const char **name);

/**
 * Describes an operator: its inputs, then its parameters. `return_type` may be null.
 */
int MXSymbolGetAtomicSymbolInfo(AtomicSymbolCreator creator,
                                const char **name,
                                const char **description,
                                uint32_t *num_args,
                                const char ***arg_names,
                                const char ***arg_type_infos,
                                const char ***arg_descriptions,
                                const char **key_var_num_args,
                                const char **return_type DEFAULT(NULL));

/**
 * Calls an operator. If `*outputs` is null, it is pointed at new handles for the caller to free.
 * Otherwise it holds `*num_outputs` arrays to write. An error in the work itself is deferred.
 */
int MXImperativeInvoke(AtomicSymbolCreator creator,
                       int num_inputs,
                       NDArrayHandle *inputs,
                       int *num_outputs,
                       NDArrayHandle **outputs,
                       int num_params,
                       const char **param_keys,
                       const char **param_vals);

/**
 * `MXImperativeInvoke`, which also gives the storage type of each output.
 */
int MXImperativeInvokeEx(AtomicSymbolCreator creator,
                         int num_inputs,
                         NDArrayHandle *inputs,
                         int *num_outputs,
                         NDArrayHandle **outputs,
                         int num_params,
                         const char **param_keys,
                         const char **param_vals,
                         const int **out_stypes);

/**
 * Configures the profiler, and removes an existing trace of the configured name. The keys are
 * filename, profile_all, profile_symbolic, profile_imperative, profile_memory, profile_api,
 * continuous_dump, dump_period, aggregate_stats and profile_process.
 */
int MXSetProfilerConfig(int num_params, const char *const *keys, const char *const *vals);

/**
 * `MXSetProfilerConfig`. The store is not used.
 */
int MXSetProcessProfilerConfig(int num_params,
                               const char *const *keys,
                               const char *const *vals,
                               KVStoreHandle kvstore_handle);

/**
 * Starts the profiler with 1, and stops it with 0.
 */
int MXSetProfilerState(int state);

/**
 * `MXSetProfilerState`. `profile_process` must be 0.
 */
int MXSetProcessProfilerState(int state, int profile_process, KVStoreHandle kv_store_handle);

/**
 * Appends what has been recorded to the trace, and stops the profiler if `finished`.
 */
int MXDumpProfile(int finished);

/**
 * `MXDumpProfile`. `profile_process` must be 0.
 */
int MXDumpProcessProfile(int finished, int profile_process, KVStoreHandle kv_store_handle);

/**
 * Pauses or resumes recording.
 */
int MXProfilePause(int paused);

/**
 * `MXProfilePause`. `profile_process` must be 0.
 */
int MXProcessProfilePause(int paused, int profile_process, KVStoreHandle kv_store_handle);

/**
 * Gives the totals as a table, or an empty string unless aggregate_stats is on.
 */
int MXAggregateProfileStatsPrint(const char **out_str, int reset);

/**
 * Gives the totals. `format` is 0 for a table and 1 for JSON. `sort_by` is 0 for the total, 1 the
 * average, 2 the minimum, 3 the maximum and 4 the count.
 */
int MXAggregateProfileStatsPrintEx(const char **out_str,
                                   int reset,
                                   int format,
                                   int sort_by,
                                   int ascending);

/**
 * Makes a category for the program's own tasks, frames, counters and markers.
 */
int MXProfileCreateDomain(const char *domain, ProfileHandle *out);

/**
 * Makes a duration that may overlap others.
 */
int MXProfileCreateTask(ProfileHandle domain, const char *task_name, ProfileHandle *out);

/**
 * Makes a duration that marks one round of a loop.
 */
int MXProfileCreateFrame(ProfileHandle domain, const char *frame_name, ProfileHandle *out);

/**
 * Makes a duration that has no domain.
 */
int MXProfileCreateEvent(const char *event_name, ProfileHandle *out);

/**
 * Makes a counter, which starts at zero.
 */
int MXProfileCreateCounter(ProfileHandle domain, const char *counter_name, ProfileHandle *out);

/**
 * Frees any profiler object. A domain may be freed before what was made in it.
 */
int MXProfileDestroyHandle(ProfileHandle frame_handle);

/**
 * Starts a task, frame or event.
 */
int MXProfileDurationStart(ProfileHandle duration_handle);

/**
 * Stops a task, frame or event, and records it if it was started.
 */
int MXProfileDurationStop(ProfileHandle duration_handle);

/**
 * Sets a counter.
 */
int MXProfileSetCounter(ProfileHandle counter_handle, uint64_t value);

/**
 * Adds to a counter.
 */
int MXProfileAdjustCounter(ProfileHandle counter_handle, int64_t value);

/**
 * Marks this instant. `scope` is global, process, thread, task or marker; null means process.
 */
int MXProfileSetMarker(ProfileHandle domain, const char *instant_marker_name, const char *scope);

/**
 * Creates a RecordIO file, or empties one, for writing.
 */
int MXRecordIOWriterCreate(const char *uri, RecordIOHandle *out);

/**
 * Closes a writer. If that fails, records may be lost, and the handle stays until the next call.
 */
int MXRecordIOWriterFree(RecordIOHandle handle);

/**
 * Appends a record of fewer than 2^29 bytes.
 */
int MXRecordIOWriterWriteRecord(RecordIOHandle handle, const char *buf, size_t size);

/**
 * Gives the offset at which the next record will be written.
 */
int MXRecordIOWriterTell(RecordIOHandle handle, size_t *pos);

/**
 * Opens a RecordIO file for reading.
 */
int MXRecordIOReaderCreate(const char *uri, RecordIOHandle *out);

/**
 * Closes a reader.
 */
int MXRecordIOReaderFree(RecordIOHandle handle);

/**
 * Gives the next record, which is valid until this reader reads another, or null at the end.
 */
int MXRecordIOReaderReadRecord(RecordIOHandle handle, const char **buf, size_t *size);

/**
 * Moves a reader to the offset of a record.
 */
int MXRecordIOReaderSeek(RecordIOHandle handle, size_t pos);

/**
 * Gives the offset from which the next record will be read.
 */
int MXRecordIOReaderTell(RecordIOHandle handle, size_t *pos);

/**
 * Compiles CUDA source. `exports` names the kernels that are not `extern "C"`.
 */
int MXRtcCudaModuleCreate(const char *source,
                          int num_options,
                          const char **options,
                          int num_exports,
                          const char **exports,
                          CudaModuleHandle *out);

/**
 * Frees the handle. The module's kernels stay usable.
 */
int MXRtcCudaModuleFree(CudaModuleHandle handle);

/**
 * Finds a kernel. The three lists describe its parameters.
 */
int MXRtcCudaKernelCreate(CudaModuleHandle handle,
                          const char *name,
                          int num_args,
                          int *is_ndarray,
                          int *is_const,
                          int *arg_types,
                          CudaKernelHandle *out);

/**
 * Frees the handle. Launches that are pending still run.
 */
int MXRtcCudaKernelFree(CudaKernelHandle handle);

/**
 * Queues a launch. Each of `args` is an array's handle, or points at a number.
 */
int MXRtcCudaKernelCall(CudaKernelHandle handle,
                        int dev_id,
                        void **args,
                        uint32_t grid_dim_x,
                        uint32_t grid_dim_y,
                        uint32_t grid_dim_z,
                        uint32_t block_dim_x,
                        uint32_t block_dim_y,
                        uint32_t block_dim_z,
                        uint32_t shared_mem);

/**
 * Fails, as in the original: the `MXRtcCuda*` calls replace it.
 */
int MXRtcCreate(char *name,
                uint32_t num_input,
                uint32_t num_output,
                char **input_names,
                char **output_names,
                NDArrayHandle *inputs,
                NDArrayHandle *outputs,
                char *kernel,
                RtcHandle *out);

/**
 * Fails, as in the original: the `MXRtcCuda*` calls replace it.
 */
int MXRtcPush(RtcHandle handle,
              uint32_t num_input,
              uint32_t num_output,
              NDArrayHandle *inputs,
              NDArrayHandle *outputs,
              uint32_t grid_dim_x,
              uint32_t grid_dim_y,
              uint32_t grid_dim_z,
              uint32_t block_dim_x,
              uint32_t block_dim_y,
              uint32_t block_dim_z);

/**
 * Fails, as in the original: the `MXRtcCuda*` calls replace it.
 */
int MXRtcFree(RtcHandle handle);

/**
 * Waits for pending writes, then gives a descriptor that stays the array's: duplicate it to keep
 * it. An array that is not at the start of shared memory is copied there, and the descriptor of
 * that copy lasts until this thread's next call of this function.
 */
int MXNDArrayGetSharedMemHandle(NDArrayHandle handle, int *shared_pid, int *shared_id);

/**
 * Makes an array in the shared file `shared_id`, and takes that descriptor over if it succeeds.
 */
int MXNDArrayCreateFromSharedMem(int shared_pid,
                                 int shared_id,
                                 const uint32_t *shape,
                                 uint32_t ndim,
                                 int dtype,
                                 NDArrayHandle *out);

/**
 * `MXNDArrayCreateFromSharedMem` with signed extents.
 */
int MXNDArrayCreateFromSharedMemEx(int shared_pid,
                                   int shared_id,
                                   const int *shape,
                                   int ndim,
                                   int dtype,
                                   NDArrayHandle *out);

/**
 * Binds a symbol from the shapes of some inputs, and gives new handles to the arrays made for it.
 * They hold zeros, unless they come from the shared executor or the shared buffers.
 */
int MXExecutorSimpleBind(SymbolHandle symbol_handle,
                         int dev_type,
                         int dev_id,
                         uint32_t num_g2c_keys,
                         const char **g2c_keys,
                         const int *g2c_dev_types,
                         const int *g2c_dev_ids,
                         uint32_t provided_grad_req_list_len,
                         const char **provided_grad_req_names,
                         const char **provided_grad_req_types,
                         uint32_t num_provided_arg_shapes,
                         const char **provided_arg_shape_names,
                         const uint32_t *provided_arg_shape_data,
                         const uint32_t *provided_arg_shape_idx,
                         uint32_t num_provided_arg_dtypes,
                         const char **provided_arg_dtype_names,
                         const int *provided_arg_dtypes,
                         uint32_t num_provided_arg_stypes,
                         const char **provided_arg_stype_names,
                         const int *provided_arg_stypes,
                         uint32_t num_shared_arg_names,
                         const char **shared_arg_name_list,
                         int *shared_buffer_len,
                         const char **shared_buffer_name_list,
                         NDArrayHandle *shared_buffer_handle_list,
                         const char ***updated_shared_buffer_name_list,
                         NDArrayHandle **updated_shared_buffer_handle_list,
                         uint32_t *num_in_args,
                         NDArrayHandle **in_args,
                         NDArrayHandle **arg_grads,
                         uint32_t *num_aux_states,
                         NDArrayHandle **aux_states,
                         ExecutorHandle shared_exec_handle,
                         ExecutorHandle *out);

/**
 * `MXExecutorSimpleBind` with signed extents.
 */
int MXExecutorSimpleBindEx(SymbolHandle symbol_handle,
                           int dev_type,
                           int dev_id,
                           uint32_t num_g2c_keys,
                           const char **g2c_keys,
                           const int *g2c_dev_types,
                           const int *g2c_dev_ids,
                           uint32_t provided_grad_req_list_len,
                           const char **provided_grad_req_names,
                           const char **provided_grad_req_types,
                           uint32_t num_provided_arg_shapes,
                           const char **provided_arg_shape_names,
                           const int *provided_arg_shape_data,
                           const uint32_t *provided_arg_shape_idx,
                           uint32_t num_provided_arg_dtypes,
                           const char **provided_arg_dtype_names,
                           const int *provided_arg_dtypes,
                           uint32_t num_provided_arg_stypes,
                           const char **provided_arg_stype_names,
                           const int *provided_arg_stypes,
                           uint32_t num_shared_arg_names,
                           const char **shared_arg_name_list,
                           int *shared_buffer_len,
                           const char **shared_buffer_name_list,
                           NDArrayHandle *shared_buffer_handle_list,
                           const char ***updated_shared_buffer_name_list,
                           NDArrayHandle **updated_shared_buffer_handle_list,
                           uint32_t *num_in_args,
                           NDArrayHandle **in_args,
                           NDArrayHandle **arg_grads,
                           uint32_t *num_aux_states,
                           NDArrayHandle **aux_states,
                           ExecutorHandle shared_exec_handle,
                           ExecutorHandle *out);

/**
 * `MXExecutorSimpleBind` with 64-bit extents.
 */
int MXExecutorSimpleBindEx64(SymbolHandle symbol_handle,
                             int dev_type,
                             int dev_id,
                             uint32_t num_g2c_keys,
                             const char **g2c_keys,
                             const int *g2c_dev_types,
                             const int *g2c_dev_ids,
                             uint32_t provided_grad_req_list_len,
                             const char **provided_grad_req_names,
                             const char **provided_grad_req_types,
                             uint32_t num_provided_arg_shapes,
                             const char **provided_arg_shape_names,
                             const int64_t *provided_arg_shape_data,
                             const uint32_t *provided_arg_shape_idx,
                             uint32_t num_provided_arg_dtypes,
                             const char **provided_arg_dtype_names,
                             const int *provided_arg_dtypes,
                             uint32_t num_provided_arg_stypes,
                             const char **provided_arg_stype_names,
                             const int *provided_arg_stypes,
                             uint32_t num_shared_arg_names,
                             const char **shared_arg_name_list,
                             int *shared_buffer_len,
                             const char **shared_buffer_name_list,
                             NDArrayHandle *shared_buffer_handle_list,
                             const char ***updated_shared_buffer_name_list,
                             NDArrayHandle **updated_shared_buffer_handle_list,
                             uint32_t *num_in_args,
                             NDArrayHandle **in_args,
                             NDArrayHandle **arg_grads,
                             uint32_t *num_aux_states,
                             NDArrayHandle **aux_states,
                             ExecutorHandle shared_exec_handle,
                             ExecutorHandle *out);

/**
 * Makes a sparse array of zeros. Its parts get their sizes from `MXNDArraySyncCopyFromNDArray`.
 */
int MXNDArrayCreateSparseEx(int storage_type,
                            const uint32_t *shape,
                            uint32_t ndim,
                            int dev_type,
                            int dev_id,
                            int delay_alloc,
                            int dtype,
                            uint32_t num_aux,
                            int *aux_type,
                            uint32_t *aux_ndims,
                            const uint32_t *aux_shape,
                            NDArrayHandle *out);

/**
 * `MXNDArrayCreateSparseEx` with 64-bit extents.
 */
int MXNDArrayCreateSparseEx64(int storage_type,
                              const int64_t *shape,
                              int ndim,
                              int dev_type,
                              int dev_id,
                              int delay_alloc,
                              int dtype,
                              uint32_t num_aux,
                              int *aux_type,
                              int *aux_ndims,
                              const int64_t *aux_shape,
                              NDArrayHandle *out);

/**
 * Gives a dense view of the stored values. It is out of date once an operator has written the array.
 */
int MXNDArrayGetDataNDArray(NDArrayHandle handle,
                            NDArrayHandle *out);

/**
 * Likewise for index array `i`: the rows, or for CSR the row offsets and then the columns.
 */
int MXNDArrayGetAuxNDArray(NDArrayHandle handle, uint32_t i, NDArrayHandle *out);

/**
 * Gives the dtype of index array `i`, which is always int64.
 */
int MXNDArrayGetAuxType(NDArrayHandle handle, uint32_t i, int *out_type);

/**
 * Copies a dense array and waits. In a sparse `handle_dst` it replaces index array `i`, or the
 * values if `i` is -1. The parts need only fit together once all have been copied.
 */
int MXNDArraySyncCopyFromNDArray(NDArrayHandle handle_dst, NDArrayHandle handle_src, int i);

/**
 * Fails if the parts of a sparse array do not fit together. `full_check` reads the indices too.
 */
int MXNDArraySyncCheckFormat(NDArrayHandle handle, bool full_check);

/**
 * Makes an operator with its parameters, for `MXSymbolCompose` to give inputs to.
 */
int MXSymbolCreateAtomicSymbol(AtomicSymbolCreator creator,
                               uint32_t num_param,
                               const char **keys,
                               const char **vals,
                               SymbolHandle *out);

/**
 * Makes a variable.
 */
int MXSymbolCreateVariable(const char *name, SymbolHandle *out);

/**
 * Makes a symbol with the outputs of all the given ones.
 */
int MXSymbolCreateGroup(uint32_t num_symbols, SymbolHandle *symbols, SymbolHandle *out);

/**
 * Loads symbol JSON of any version from a file.
 */
int MXSymbolCreateFromFile(const char *fname, SymbolHandle *out);

/**
 * Loads symbol JSON of any version.
 */
int MXSymbolCreateFromJSON(const char *json, SymbolHandle *out);

/**
 * Saves as JSON. A failure leaves an old file whole, as with `MXNDArraySave`.
 */
int MXSymbolSaveToFile(SymbolHandle symbol, const char *fname);

/**
 * Gives the JSON.
 */
int MXSymbolSaveToJSON(SymbolHandle symbol, const char **out_json);

/**
 * Frees the handle.
 */
int MXSymbolFree(SymbolHandle symbol);

/**
 * Gives a copy that shares no node.
 */
int MXSymbolCopy(SymbolHandle symbol, SymbolHandle *out);

/**
 * Gives another handle to the same nodes.
 */
int MXShallowCopySymbol(SymbolHandle src, SymbolHandle *out);

/**
 * Gives a copy without the casts of mixed precision, except those that are outputs.
 */
int MXSymbolRemoveAmpCast(SymbolHandle sym_handle, SymbolHandle *ret_sym_handle);

/**
 * Gives the symbol's last operator, with no inputs.
 */
int MXGenAtomicSymbolFromSymbol(SymbolHandle sym_handle, SymbolHandle *ret_sym_handle);

/**
 * Describes the graph for people.
 */
int MXSymbolPrint(SymbolHandle symbol, const char **out_str);

/**
 * Gives the name. A group has none, and `success` is then 0.
 */
int MXSymbolGetName(SymbolHandle symbol, const char **out, int *success);

/**
 * Gives an attribute. `success` is 0 if there is none.
 */
int MXSymbolGetAttr(SymbolHandle symbol, const char *key, const char **out, int *success);

/**
 * Sets an attribute of a symbol that is not a group. The key `name` renames it.
 */
int MXSymbolSetAttr(SymbolHandle symbol, const char *key, const char *value);

/**
 * Lists the attributes of every node as `out_size` pairs, under keys of the form `node$key`.
 */
int MXSymbolListAttr(SymbolHandle symbol, uint32_t *out_size, const char ***out);

/**
 * Lists the symbol's own attributes as `out_size` pairs.
 */
int MXSymbolListAttrShallow(SymbolHandle symbol, uint32_t *out_size, const char ***out);

/**
 * Lists the variables that no operator writes.
 */
int MXSymbolListArguments(SymbolHandle symbol, uint32_t *out_size, const char ***out_str_array);

/**
 * Lists the variables that an operator may write.
 */
int MXSymbolListAuxiliaryStates(SymbolHandle symbol,
                                uint32_t *out_size,
                                const char ***out_str_array);

/**
 * Gives a new handle to each variable.
 */
int MXSymbolGetInputSymbols(SymbolHandle sym, SymbolHandle **inputs, int *input_size);

/**
 * Lists the names of the outputs.
 */
int MXSymbolListOutputs(SymbolHandle symbol, uint32_t *out_size, const char ***out_str_array);

/**
 * Gives the number of outputs.
 */
int MXSymbolGetNumOutputs(SymbolHandle symbol, uint32_t *output_count);

/**
 * Gives a symbol with the outputs of every node.
 */
int MXSymbolGetInternals(SymbolHandle symbol, SymbolHandle *out);

/**
 * Gives a symbol with the inputs of the last nodes.
 */
int MXSymbolGetChildren(SymbolHandle symbol, SymbolHandle *out);

/**
 * Gives one output.
 */
int MXSymbolGetOutput(SymbolHandle symbol, uint32_t index, SymbolHandle *out);

/**
 * Gives an operator its inputs, or puts symbols in place of variables. With null `keys` they are
 * taken in order. `name` may be null.
 */
int MXSymbolCompose(SymbolHandle sym,
                    const char *name,
                    uint32_t num_args,
                    const char **keys,
                    SymbolHandle *args);

/**
 * Always fails, as in the original.
 */
int MXSymbolGrad(SymbolHandle sym, uint32_t num_wrt, const char **wrt, SymbolHandle *out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* MXNET_C_API_H_ */
