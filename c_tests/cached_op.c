#include "model.h"

enum { THREADS = 6, CALLS = 15 };

static CachedOpHandle shared_op;
static NDArrayHandle shared_weight;

static const char *FLAG_KEYS[] = {"data_indices", "param_indices", "static_alloc", "static_shape"};
static const char *FLAG_VALUES[] = {"[0]", "[1]", "true", "true"};

static SymbolHandle model_symbol(void) {
    SymbolHandle symbol;
    OK(MXSymbolCreateFromJSON(MODEL_JSON, &symbol));
    return free_at_end(symbol, MXSymbolFree);
}

static NDArrayHandle invoke(int image_seed, NDArrayHandle weight) {
    NDArrayHandle inputs[] = {new_image(image_seed), weight}, *outputs = NULL;
    int count = 0;
    OK(MXInvokeCachedOp(shared_op, 2, inputs, &count, &outputs));
    CHECK(count == 1);
    OK(MXNDArrayFree(inputs[0]));
    return outputs[0];
}

/* Results are read last, so one that a later call overwrote is seen. Odd threads bring weights of
 * their own. */
static void call_repeatedly(int index) {
    int weight_seed = SAVED_SEED + (index % 2 ? index : 0);
    NDArrayHandle weight = index % 2 ? keep(new_weight(weight_seed)) : shared_weight;
    NDArrayHandle results[CALLS];
    for (int i = 0; i < CALLS; i++) results[i] = invoke(index * CALLS + i, weight);
    for (int i = 0; i < CALLS; i++) {
        CHECK(holds_convolution(results[i], index * CALLS + i, weight_seed, true));
        OK(MXNDArrayFree(results[i]));
    }
}

static void share_among_threads(void) {
    shared_weight = keep(new_weight(SAVED_SEED));
    run_threads(THREADS, call_repeatedly);
    OK(MXFreeCachedOp(shared_op));
}

TEST(threads_share_a_plain_cached_op) {
    OK(MXCreateCachedOp(model_symbol(), &shared_op));
    share_among_threads();
}

TEST(threads_share_a_cached_op_with_static_alloc) {
    OK(MXCreateCachedOpEx(model_symbol(), 4, FLAG_KEYS, FLAG_VALUES, &shared_op));
    share_among_threads();
}

TEST(threads_share_a_cached_op_made_with_either_thread_safe_flag) {
    for (int thread_safe = 0; thread_safe < 2; thread_safe++) {
        OK(MXCreateCachedOpEX(model_symbol(), 4, FLAG_KEYS, FLAG_VALUES, &shared_op, thread_safe));
        share_among_threads();
    }
}

TEST(a_queued_call_outlives_its_cached_op_and_symbol) {
    SymbolHandle symbol;
    OK(MXSymbolCreateFromJSON(MODEL_JSON, &symbol));
    OK(MXCreateCachedOp(symbol, &shared_op));
    OK(MXSymbolFree(symbol));
    NDArrayHandle result = keep(invoke(1, keep(new_weight(2))));
    OK(MXFreeCachedOp(shared_op));
    CHECK(holds_convolution(result, 1, 2, true));
}
