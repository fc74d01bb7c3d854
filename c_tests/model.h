/* The model that the tests share, relu(convolution(data, weight)), with its answers in plain C.
 * A seed stands for an array's values. The kernel is 3x3, with a padding of 1. */
#ifndef MODEL_H
#define MODEL_H

#include "harness.h"

enum {
    CPU = 1,
    CHANNELS = 16,
    SIDE = 24,
    IMAGE_SIZE = CHANNELS * SIDE * SIDE,
    WEIGHT_SIZE = CHANNELS * CHANNELS * 3 * 3,
    /* The weights in the file that `save_params` writes. */
    SAVED_SEED = 1000,
};

extern const char MODEL_JSON[];

void fill(float *values, size_t count, int seed);
NDArrayHandle new_image(int seed);
NDArrayHandle new_weight(int seed);
/* `free_at_end` for an array. */
NDArrayHandle keep(NDArrayHandle array);
void save_params(const char *path);

OpHandle find_op(const char *name);
/* These two queue the work, and do not wait for it. */
NDArrayHandle convolve(NDArrayHandle image, NDArrayHandle weight);
void copy_array(NDArrayHandle from, NDArrayHandle to);

bool is_convolution(const float *values, int image_seed, int weight_seed, bool with_relu);
bool holds_convolution(NDArrayHandle array, int image_seed, int weight_seed, bool with_relu);
bool holds_weight(NDArrayHandle array, int seed);
/* Runs a convolution, and checks its result. */
void check_library_computes(int seed);

/* A predictor of the saved weights, for one image. */
PredictorHandle new_predictor(void);

#endif
