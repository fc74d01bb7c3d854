#include "model.h"

const char MODEL_JSON[] =
    "{\"nodes\": ["
    "{\"op\": \"null\", \"name\": \"data\", \"inputs\": []},"
    "{\"op\": \"null\", \"name\": \"weight\", \"inputs\": []},"
    "{\"op\": \"Convolution\", \"name\": \"conv\", \"inputs\": [[0, 0, 0], [1, 0, 0]], \"attrs\":"
    " {\"kernel\": \"(3,3)\", \"pad\": \"(1,1)\", \"num_filter\": \"16\", \"no_bias\": \"True\"}},"
    "{\"op\": \"Activation\", \"name\": \"relu\", \"inputs\": [[2, 0, 0]],"
    " \"attrs\": {\"act_type\": \"relu\"}}],"
    "\"arg_nodes\": [0, 1], \"heads\": [[3, 0, 0]],"
    "\"attrs\": {\"mxnet_version\": [\"int\", 10901]}}";

void fill(float *values, size_t count, int seed) {
    uint32_t state = (uint32_t)seed * 2654435761u + 1;
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525u + 1013904223u;
        values[i] = (float)(state >> 16) / 65536 - 0.5f;
    }
}

static NDArrayHandle new_array(const uint32_t shape[4], size_t size, int seed) {
    float values[size];
    NDArrayHandle array;
    fill(values, size, seed);
    OK(MXNDArrayCreate(shape, 4, CPU, 0, 0, &array));
    OK(MXNDArraySyncCopyFromCPU(array, values, size));
    return array;
}

NDArrayHandle new_image(int seed) {
    return new_array((uint32_t[]){1, CHANNELS, SIDE, SIDE}, IMAGE_SIZE, seed);
}

NDArrayHandle new_weight(int seed) {
    return new_array((uint32_t[]){CHANNELS, CHANNELS, 3, 3}, WEIGHT_SIZE, seed);
}

NDArrayHandle keep(NDArrayHandle array) { return free_at_end(array, MXNDArrayFree); }

void save_params(const char *path) {
    NDArrayHandle weight = new_weight(SAVED_SEED);
    OK(MXNDArraySave(path, 1, &weight, (const char *[]){"arg:weight"}));
    OK(MXNDArrayFree(weight));
}

OpHandle find_op(const char *name) {
    OpHandle op;
    OK(NNGetOpHandle(name, &op));
    return op;
}

NDArrayHandle convolve(NDArrayHandle image, NDArrayHandle weight) {
    const char *keys[] = {"kernel", "pad", "num_filter", "no_bias"};
    const char *values[] = {"(3,3)", "(1,1)", "16", "True"};
    NDArrayHandle inputs[] = {image, weight}, *outputs = NULL;
    int count = 0;
    OK(MXImperativeInvoke(find_op("Convolution"), 2, inputs, &count, &outputs, 4, keys, values));
    CHECK(count == 1);
    return outputs[0];
}

void copy_array(NDArrayHandle from, NDArrayHandle to) {
    NDArrayHandle *outputs = &to;
    int count = 1;
    OK(MXImperativeInvoke(find_op("_copyto"), 1, &from, &count, &outputs, 0, NULL, NULL));
}

static float convolve_at(const float *image, const float *filter, int row, int column) {
    float sum = 0;
    for (int tap = 0; tap < 9; tap++) {
        int y = row + tap / 3 - 1, x = column + tap % 3 - 1;
        if (y < 0 || y >= SIDE || x < 0 || x >= SIDE) continue;
        for (int c = 0; c < CHANNELS; c++) {
            sum += image[(c * SIDE + y) * SIDE + x] * filter[c * 9 + tap];
        }
    }
    return sum;
}

bool is_convolution(const float *values, int image_seed, int weight_seed, bool with_relu) {
    float image[IMAGE_SIZE], weight[WEIGHT_SIZE];
    fill(image, IMAGE_SIZE, image_seed);
    fill(weight, WEIGHT_SIZE, weight_seed);
    for (int i = 0; i < IMAGE_SIZE; i++) {
        const float *filter = weight + i / (SIDE * SIDE) * CHANNELS * 9;
        float expected = convolve_at(image, filter, i / SIDE % SIDE, i % SIDE);
        if (with_relu && expected < 0) expected = 0;
        if (!(fabsf(values[i] - expected) < 1e-3f)) {
            fprintf(stderr, "element %d is %g, not %g\n", i, values[i], expected);
            return false;
        }
    }
    return true;
}

bool holds_convolution(NDArrayHandle array, int image_seed, int weight_seed, bool with_relu) {
    float values[IMAGE_SIZE];
    OK(MXNDArraySyncCopyToCPU(array, values, IMAGE_SIZE));
    return is_convolution(values, image_seed, weight_seed, with_relu);
}

bool holds_weight(NDArrayHandle array, int seed) {
    float values[WEIGHT_SIZE], expected[WEIGHT_SIZE];
    fill(expected, WEIGHT_SIZE, seed);
    OK(MXNDArraySyncCopyToCPU(array, values, WEIGHT_SIZE));
    return memcmp(values, expected, sizeof values) == 0;
}

void check_library_computes(int seed) {
    NDArrayHandle image = new_image(seed), weight = new_weight(seed + 1);
    NDArrayHandle result = convolve(image, weight);
    OK(MXNDArrayFree(image));
    OK(MXNDArrayFree(weight));
    CHECK(holds_convolution(result, seed, seed + 1, false));
    OK(MXNDArrayFree(result));
}

PredictorHandle new_predictor(void) {
    size_t size;
    save_params("model.params");
    char *params = read_file("model.params", &size);
    PredictorHandle predictor;
    OK(MXPredCreate(MODEL_JSON, params, size, CPU, 0, 1, (const char *[]){"data"},
                    (uint32_t[]){0, 4}, (uint32_t[]){1, CHANNELS, SIDE, SIDE}, &predictor));
    free(params);
    return predictor;
}
