#include <stdatomic.h>

#include "model.h"

enum { LOADERS = 8, LOADS = 200, SWITCHES = 100 };

static atomic_int loaders_left = LOADERS;
static atomic_bool switched_enough;

static void configure(const char *filename, const char *continuous) {
    const char *keys[] = {"filename", "profile_all", "aggregate_stats", "continuous_dump"};
    OK(MXSetProfilerConfig(4, keys, (const char *[]){filename, "1", "1", continuous}));
}

static void load_and_check(void) {
    uint32_t count, name_count;
    NDArrayHandle *arrays;
    const char **names;
    OK(MXNDArrayLoad("model.params", &count, &arrays, &name_count, &names));
    CHECK(count == 1 && name_count == 1 && strcmp(names[0], "arg:weight") == 0);
    CHECK(holds_weight(arrays[0], SAVED_SEED));
    OK(MXNDArrayFree(arrays[0]));
}

/* Two threads work the profiler, so that its calls also race with each other. */
static void load_or_switch(int index) {
    if (index < LOADERS) {
        for (int i = 0; i < LOADS || !switched_enough; i++) load_and_check();
        loaders_left--;
        return;
    }
    for (int i = 0; loaders_left > 0; i++) {
        const char *table;
        configure(i % 2 ? "odd.json" : "even.json", i % 3 ? "0" : "1");
        OK(MXSetProfilerState(1));
        OK(MXProfilePause(1));
        OK(MXProfilePause(0));
        OK(MXAggregateProfileStatsPrint(&table, i % 2));
        OK(MXDumpProfile(i % 4 == 0));
        OK(MXSetProfilerState(0));
        if (i == SWITCHES) switched_enough = true;
    }
}

static bool file_holds(const char *path, const char *text) {
    size_t size;
    char *contents = read_file(path, &size);
    bool found = strstr(contents, text);
    free(contents);
    return found;
}

TEST(profiler_is_switched_while_eight_threads_load_files) {
    save_params("model.params");
    run_threads(LOADERS + 2, load_or_switch);

    configure("after.json", "0");
    OK(MXSetProfilerState(1));
    load_and_check();
    OK(MXDumpProfile(1));
    CHECK(file_holds("after.json", "traceEvents") && file_holds("after.json", "MXNDArrayLoad"));
}

TEST(profiler_records_only_while_it_runs) {
    const char *table;
    save_params("model.params");
    configure("trace.json", "0");
    OK(MXSetProfilerState(1));
    OK(MXProfilePause(1));
    load_and_check();
    OK(MXProfilePause(0));
    check_library_computes(1);
    OK(MXNDArrayWaitAll());
    OK(MXAggregateProfileStatsPrint(&table, 0));
    CHECK(strstr(table, "Convolution") && !strstr(table, "MXNDArrayLoad"));
    OK(MXDumpProfile(1));
    CHECK(file_holds("trace.json", "Convolution") && !file_holds("trace.json", "MXNDArrayLoad"));
}
