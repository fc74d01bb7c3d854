#include "model.h"

enum { THREADS = 8, ROUNDS = 50 };

static void fail_with_own_name(int index) {
    CHECK(strcmp(MXGetLastError(), "") == 0);
    for (int round = 0; round < ROUNDS; round++) {
        char name[64];
        SymbolHandle symbol;
        int version;
        snprintf(name, sizeof name, "absent-%d-%d.json", index, round);
        REFUSED(MXSymbolCreateFromFile(name, &symbol), name);
        const char *message = MXGetLastError();
        meet_other_threads();
        OK(MXGetVersion(&version));
        CHECK(strstr(message, name) && error_names(name));
    }
}

TEST(each_thread_sees_only_its_own_last_error) {
    OpHandle op;
    REFUSED(NNGetOpHandle("NoSuchOperator", &op), "NoSuchOperator");
    run_threads(THREADS, fail_with_own_name);
    CHECK(error_names("NoSuchOperator"));
}

static void keep_own_results(int index) {
    char name[32];
    snprintf(name, sizeof name, "variable%d", index);
    SymbolHandle symbol;
    NDArrayHandle array;
    OK(MXSymbolCreateVariable(name, &symbol));
    OK(MXNDArrayCreate((uint32_t[]){index + 1, 2}, 2, CPU, 0, 0, &array));

    const char **names, *json;
    const int *shape;
    uint32_t count;
    int rank;
    OK(MXSymbolListArguments(symbol, &count, &names));
    OK(MXSymbolSaveToJSON(symbol, &json));
    OK(MXNDArrayGetShapeEx(array, &rank, &shape));
    meet_other_threads();
    CHECK(count == 1 && strcmp(names[0], name) == 0 && strstr(json, name));
    CHECK(rank == 2 && shape[0] == index + 1 && shape[1] == 2);
    OK(MXSymbolFree(symbol));
    OK(MXNDArrayFree(array));
}

TEST(returned_buffers_are_per_thread) { run_threads(THREADS, keep_own_results); }

TEST(loaded_arrays_and_names_survive_other_calls) {
    uint32_t count, name_count;
    NDArrayHandle *arrays;
    const char **names;
    int storage_type;
    save_params("model.params");
    OK(MXNDArrayLoad("model.params", &count, &arrays, &name_count, &names));
    OK(MXNDArrayGetStorageType(arrays[0], &storage_type));
    OK(MXNDArrayFree(new_image(0)));
    REFUSED(MXNDArrayWaitToRead(NULL), "handle");
    CHECK(strcmp(names[0], "arg:weight") == 0 && holds_weight(keep(arrays[0]), SAVED_SEED));
}

TEST(the_operator_list_survives_the_calls_that_describe_its_entries) {
    uint32_t count, argument_count;
    const char **names, *name, *about, **arguments, **types, **helps, *count_key;
    OK(MXListAllOpNames(&count, &names));
    CHECK(count >= 892);
    for (uint32_t i = 0; i < count; i++) {
        /* The C++ package passes no last argument. */
        OK(MXSymbolGetAtomicSymbolInfo(find_op(names[i]), &name, &about, &argument_count,
                                       &arguments, &types, &helps, &count_key, NULL));
        CHECK(find_op(name) == find_op(names[i]));
    }
}

static void set_own_flags(int index) {
    bool training, recording;
    int previous, numpy_shape;
    OK(MXAutogradSetIsTraining(index & 1, &previous));
    OK(MXAutogradSetIsRecording(index >> 1 & 1, &previous));
    OK(MXSetIsNumpyShape(index >> 2 & 1, &previous));
    meet_other_threads();
    OK(MXAutogradIsTraining(&training));
    OK(MXAutogradIsRecording(&recording));
    OK(MXIsNumpyShape(&numpy_shape));
    CHECK(training + 2 * recording + 4 * numpy_shape == index);
}

TEST(mode_flags_are_per_thread) { run_threads(THREADS, set_own_flags); }
