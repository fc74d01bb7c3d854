/* Each test ends by showing that the library is still usable. */
#include "model.h"

static int invoke(const char *op, int count, NDArrayHandle *inputs, const char *key,
                  const char *value) {
    NDArrayHandle *outputs = NULL;
    int output_count = 0;
    return MXImperativeInvoke(find_op(op), count, inputs, &output_count, &outputs, key != NULL,
                              &key, &value);
}

static int load(const char *path) {
    uint32_t count, name_count;
    NDArrayHandle *arrays;
    const char **names;
    return MXNDArrayLoad(path, &count, &arrays, &name_count, &names);
}

static int create_predictor(const char *json, const char *params, int size, uint32_t channels) {
    PredictorHandle predictor;
    return MXPredCreate(json, params, size, CPU, 0, 1, (const char *[]){"data"}, (uint32_t[]){0, 4},
                        (uint32_t[]){1, channels, SIDE, SIDE}, &predictor);
}

TEST(null_pointers_are_refused) {
    NDArrayHandle image = keep(new_image(0)), out;
    REFUSED(MXGetVersion(NULL), "out");
    REFUSED(MXNDArrayCreate(NULL, 2, CPU, 0, 0, &out), "shape");
    REFUSED(MXNDArrayCreate((uint32_t[]){2}, 1, CPU, 0, 0, NULL), "out");
    REFUSED(MXNDArrayWaitToRead(NULL), "handle");
    REFUSED(MXNDArraySyncCopyToCPU(image, NULL, IMAGE_SIZE), "data");
    REFUSED(MXNDArraySyncCopyFromCPU(image, NULL, IMAGE_SIZE), "data");
    REFUSED(load(NULL), "fname");
    REFUSED(MXSymbolCreateFromJSON(NULL, &out), "json");
    REFUSED(MXSetProfilerConfig(1, NULL, NULL), "keys");
    REFUSED(invoke("relu", 1, NULL, NULL, NULL), "inputs");
    REFUSED(invoke("relu", 1, (NDArrayHandle[]){NULL}, NULL, NULL), "inputs");
    REFUSED(create_predictor(NULL, "", 0, CHANNELS), "symbol_json_str");
    REFUSED(create_predictor(MODEL_JSON, NULL, 10, CHANNELS), "param_bytes");
    REFUSED(MXPredForward(NULL), "handle");
    OK(MXNDArrayFree(NULL));
    OK(MXSymbolFree(NULL));
    OK(MXFreeCachedOp(NULL));
    check_library_computes(1);
}

TEST(handles_of_the_wrong_kind_are_refused) {
    NDArrayHandle weight = keep(new_weight(1));
    SymbolHandle symbol;
    void *out;
    OK(MXSymbolCreateVariable("data", &symbol));
    free_at_end(symbol, MXSymbolFree);
    REFUSED(MXNDArrayWaitToRead(symbol), "not an NDArray");
    REFUSED(invoke("relu", 1, &symbol, NULL, NULL), "not an NDArray");
    REFUSED(MXSymbolFree(weight), "not a symbol");
    REFUSED(MXCreateCachedOp(weight, &out), "not a symbol");
    REFUSED(MXFreeCachedOp(symbol), "not a CachedOp");
    REFUSED(MXPredForward(weight), "not a predictor");
    REFUSED(MXExecutorForward(symbol, 0), "not an executor");
    REFUSED(MXProfileDurationStart(weight), "not a profiler object");
    REFUSED(MXSymbolCreateAtomicSymbol(weight, 0, NULL, NULL, &out), "operator");
    CHECK(holds_weight(weight, 1));
    check_library_computes(1);
}

TEST(impossible_sizes_are_refused) {
    NDArrayHandle image = keep(new_image(0)), out;
    int64_t overflowing[] = {INT64_C(1) << 40, INT64_C(1) << 40}, negative[] = {3, -7};
    float few[3] = {0};
    REFUSED(MXNDArrayCreateEx64(overflowing, 2, CPU, 0, 0, 0, &out), "1099511627776");
    REFUSED(MXNDArrayCreateEx64(negative, 2, CPU, 0, 0, 0, &out), "-7");
    REFUSED(MXNDArrayCreateEx64(negative, -5, CPU, 0, 0, 0, &out), "-5");
    REFUSED(MXNDArrayCreateEx64(negative, 1, CPU, 0, 0, 99, &out), "99");
    REFUSED(MXNDArraySyncCopyToCPU(image, few, COUNT(few)), "9216");
    REFUSED(MXNDArraySyncCopyFromCPU(image, few, SIZE_MAX), "9216");
    REFUSED(MXNDArrayAt(image, 77, &out), "77");
    REFUSED(MXNDArraySlice(image, 0, 77, &out), "77");
    REFUSED(MXNDArrayReshape(image, 1, (int[]){9217}, &out), "9217");
    REFUSED(invoke("relu", -1, &image, NULL, NULL), "inputs");
    REFUSED(create_predictor(MODEL_JSON, "", -1, CHANNELS), "param_bytes");
    check_library_computes(1);
}

TEST(an_array_larger_than_any_memory_is_an_error_by_its_first_use) {
    NDArrayHandle array = NULL;
    void *data;
    int status = MXNDArrayCreateEx64((int64_t[]){INT64_C(1) << 58}, 1, CPU, 0, 0, 0, &array);
    REFUSED(status ? status : MXNDArrayGetData(array, &data), "allocate");
    OK(MXNDArrayFree(array));
    check_library_computes(1);
}

TEST(bad_parameters_and_shapes_are_refused) {
    NDArrayHandle inputs[] = {keep(new_image(0)), keep(new_weight(0))};
    REFUSED(invoke("Activation", 1, inputs, "act_type", "wiggle"), "wiggle");
    REFUSED(invoke("Activation", 1, inputs, NULL, NULL), "act_type");
    REFUSED(invoke("softmax", 1, inputs, "colour", "red"), "colour");
    REFUSED(invoke("elemwise_add", 2, inputs, NULL, NULL), "elemwise_add");
    REFUSED(invoke("elemwise_add", 1, inputs, NULL, NULL), "elemwise_add");
    REFUSED(MXSetProfilerState(7), "state");
    check_library_computes(1);
}

TEST(a_predictor_refuses_what_does_not_fit_its_model) {
    PredictorHandle predictor = new_predictor();
    float values[IMAGE_SIZE] = {0};
    size_t size;
    char *params = read_file("model.params", &size);
    REFUSED(create_predictor(MODEL_JSON, params, size, CHANNELS + 1), "conv");
    REFUSED(MXPredSetInput(predictor, "picture", values, IMAGE_SIZE), "picture");
    REFUSED(MXPredSetInput(predictor, "data", values, IMAGE_SIZE - 1), "data");
    REFUSED(MXPredGetOutput(predictor, 3, values, IMAGE_SIZE), "index 3");
    REFUSED(MXPredGetOutput(predictor, 0, values, IMAGE_SIZE - 1), "9215");
    OK(MXPredForward(predictor));
    OK(MXPredFree(predictor));
    free(params);
    check_library_computes(1);
}

TEST(a_params_file_cut_anywhere_is_refused) {
    size_t size;
    save_params("whole.params");
    char *params = read_file("whole.params", &size);
    for (size_t cut = 0; cut < size; cut += cut < 100 || cut + 600 > size ? 1 : 499) {
        NDListHandle list;
        uint32_t length;
        write_file("cut.params", params, cut);
        REFUSED(load("cut.params"), "cut.params");
        REFUSED(create_predictor(MODEL_JSON, params, cut, CHANNELS), "MXPredCreate");
        REFUSED(MXNDListCreate(params, cut, &list, &length), "MXNDListCreate");
    }
    free(params);
    REFUSED(load("absent.params"), "absent.params");
    check_library_computes(1);
}

TEST(a_length_that_the_file_cannot_back_is_refused) {
    size_t size;
    save_params("whole.params");
    free(read_file("whole.params", &size));
    size_t name_length = size - strlen("arg:weight") - 8, name_count = name_length - 8;
    size_t array_count = 16, rank = 32, first_extent = 36;
    size_t fields[] = {array_count, rank, first_extent, name_count, name_length};
    for (size_t i = 0; i < COUNT(fields); i++) {
        char *params = read_file("whole.params", &size);
        memcpy(params + fields[i], &(int32_t){INT32_MAX}, 4);
        write_file("corrupt.params", params, size);
        REFUSED(load("corrupt.params"), "corrupt.params");
        free(params);
    }
    check_library_computes(1);
}

TEST(a_symbol_file_cut_anywhere_is_refused) {
    SymbolHandle symbol;
    for (size_t cut = 0; cut < strlen(MODEL_JSON); cut++) {
        write_file("cut.json", MODEL_JSON, cut);
        REFUSED(MXSymbolCreateFromFile("cut.json", &symbol), "cut.json");
    }
    check_library_computes(1);
}
