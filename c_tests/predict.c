#include "model.h"

enum { THREADS = 4, FLOAT32 = 0, FLOAT64 = 1 };

static const char *INPUTS[] = {"data"};
static const uint32_t BOUNDS[] = {0, 4}, SHAPE[] = {1, CHANNELS, SIDE, SIDE};

static char *params;
static size_t params_size;

static void load_params(void) {
    save_params("model.params");
    params = read_file("model.params", &params_size);
}

static void set_image(PredictorHandle predictor, int seed) {
    float image[IMAGE_SIZE];
    fill(image, IMAGE_SIZE, seed);
    OK(MXPredSetInput(predictor, "data", image, IMAGE_SIZE));
}

static bool gives(PredictorHandle predictor, uint32_t index, int image_seed, bool with_relu) {
    float output[IMAGE_SIZE];
    OK(MXPredGetOutput(predictor, index, output, IMAGE_SIZE));
    return is_convolution(output, image_seed, SAVED_SEED, with_relu);
}

static void check_predicts(PredictorHandle predictor, int seed) {
    set_image(predictor, seed);
    OK(MXPredForward(predictor));
    CHECK(gives(predictor, 0, seed, true));
}

TEST(a_predictor_answers_each_new_input) {
    PredictorHandle predictor = new_predictor();
    uint32_t *shape, rank;
    int dtype;
    OK(MXPredGetOutputShape(predictor, 0, &shape, &rank));
    OK(MXPredGetOutputType(predictor, 0, &dtype));
    for (int seed = 0; seed < 3; seed++) check_predicts(predictor, seed);
    CHECK(rank == 4 && memcmp(shape, SHAPE, sizeof SHAPE) == 0 && dtype == FLOAT32);
    OK(MXPredFree(predictor));
}

TEST(a_predictor_takes_the_dtype_that_it_is_given) {
    SymbolHandle data, negated;
    const char *json;
    OK(MXSymbolCreateVariable("data", &data));
    OK(MXSymbolCreateAtomicSymbol(find_op("negative"), 0, NULL, NULL, &negated));
    OK(MXSymbolCompose(negated, "negated", 1, NULL, &data));
    load_params();
    OK(MXSymbolSaveToJSON(negated, &json));
    free_at_end(data, MXSymbolFree);
    free_at_end(negated, MXSymbolFree);

    PredictorHandle predictor;
    double input[] = {1e300, -0.1}, output[2];
    int dtype;
    OK(MXPredCreateEx(json, params, params_size, CPU, 0, 1, INPUTS, (uint32_t[]){0, 1},
                      (uint32_t[]){2}, 1, INPUTS, (int[]){FLOAT64}, &predictor));
    OK(MXPredSetInput(predictor, "data", (float *)input, 2));
    OK(MXPredForward(predictor));
    OK(MXPredGetOutputType(predictor, 0, &dtype));
    OK(MXPredGetOutput(predictor, 0, (float *)output, 2));
    CHECK(dtype == FLOAT64 && output[0] == -1e300 && output[1] == 0.1);
    OK(MXPredFree(predictor));
}

static PredictorHandle predictors[THREADS];

static void predict_and_free(int index) {
    for (int i = 0; i < 5 * (index + 1); i++) check_predicts(predictors[index], 100 * index + i);
    OK(MXPredFree(predictors[index]));
}

TEST(predictors_of_one_model_run_on_threads) {
    load_params();
    OK(MXPredCreateMultiThread(MODEL_JSON, params, params_size, CPU, 0, 1, INPUTS, BOUNDS, SHAPE,
                               THREADS, predictors));
    memset(params, 0, params_size);
    run_threads(THREADS, predict_and_free);
}

TEST(a_reshaped_predictor_and_its_source_both_work) {
    PredictorHandle single = new_predictor(), pair;
    float images[2 * IMAGE_SIZE], outputs[2 * IMAGE_SIZE];
    OK(MXPredReshape(1, INPUTS, BOUNDS, (uint32_t[]){2, CHANNELS, SIDE, SIDE}, single, &pair));
    check_predicts(single, 1);
    OK(MXPredFree(single));

    fill(images, IMAGE_SIZE, 2);
    fill(images + IMAGE_SIZE, IMAGE_SIZE, 3);
    OK(MXPredSetInput(pair, "data", images, COUNT(images)));
    OK(MXPredForward(pair));
    OK(MXPredGetOutput(pair, 0, outputs, COUNT(outputs)));
    CHECK(is_convolution(outputs, 2, SAVED_SEED, true));
    CHECK(is_convolution(outputs + IMAGE_SIZE, 3, SAVED_SEED, true));
    OK(MXPredFree(pair));
}

TEST(a_predictor_gives_inner_nodes_as_outputs) {
    PredictorHandle predictor;
    load_params();
    OK(MXPredCreatePartialOut(MODEL_JSON, params, params_size, CPU, 0, 1, INPUTS, BOUNDS, SHAPE, 2,
                              (const char *[]){"relu", "conv"}, &predictor));
    check_predicts(predictor, 1);
    CHECK(gives(predictor, 1, 1, false));
    OK(MXPredFree(predictor));
    REFUSED(MXPredCreatePartialOut(MODEL_JSON, params, params_size, CPU, 0, 1, INPUTS, BOUNDS,
                                   SHAPE, 1, (const char *[]){"absent"}, &predictor),
            "absent");
}

TEST(a_predictor_runs_step_by_step) {
    PredictorHandle predictor = new_predictor();
    set_image(predictor, 1);
    int step = 0, left = 100;
    while (left > 0) {
        int before = left;
        OK(MXPredPartialForward(predictor, step++, &left));
        CHECK(left < before);
    }
    CHECK(step > 1 && gives(predictor, 0, 1, true));
    OK(MXPredFree(predictor));
}

struct Sightings {
    int convolutions, activations, others;
};

static void watch(const char *name, NDArrayHandle array, void *context) {
    struct Sightings *seen = context;
    if (strcmp(name, "conv_output") == 0) {
        seen->convolutions += holds_convolution(array, 1, SAVED_SEED, false);
    } else if (strcmp(name, "relu_output") == 0) {
        seen->activations += holds_convolution(array, 1, SAVED_SEED, true);
    } else {
        seen->others++;
    }
    OK(MXNDArrayFree(array));
}

TEST(a_monitor_sees_the_value_of_each_node) {
    for (int with_inputs = 0; with_inputs < 2; with_inputs++) {
        PredictorHandle predictor = new_predictor();
        struct Sightings seen = {0};
        OK(MXPredSetMonitorCallback(predictor, watch, &seen, with_inputs));
        check_predicts(predictor, 1);
        CHECK(seen.convolutions == 1 && seen.activations == 1 && (seen.others > 0) == with_inputs);
        OK(MXPredFree(predictor));
    }
}

TEST(an_ndlist_gives_the_arrays_of_a_file) {
    NDListHandle list;
    const char *name;
    const float *values;
    const uint32_t *shape;
    uint32_t length, rank;
    float expected[WEIGHT_SIZE];
    load_params();
    OK(MXNDListCreate(params, params_size, &list, &length));
    memset(params, 0, params_size);
    OK(MXNDListGet(list, 0, &name, &values, &shape, &rank));
    fill(expected, WEIGHT_SIZE, SAVED_SEED);
    CHECK(length == 1 && strcmp(name, "arg:weight") == 0);
    CHECK(rank == 4 && shape[0] == CHANNELS && shape[3] == 3);
    CHECK(memcmp(values, expected, sizeof expected) == 0);
    REFUSED(MXNDListGet(list, 1, &name, &values, &shape, &rank), "index 1");
    OK(MXNDListFree(list));
}
