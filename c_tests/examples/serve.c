/* Serves a checkpoint on several threads through the predict API, with the profiler on.
 *
 *   serve SYMBOL.json WEIGHTS.params INPUT_NAME 1,3,224,224 INPUT.f32 OUTPUTS.f32 TRACE.json
 *
 * Every request is the floats of INPUT.f32. OUTPUTS.f32 gets each thread's last answer, one output
 * after another. The program runs on remx and on the original, and prints which it was.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <mxnet/c_api.h>
#include <mxnet/c_predict_api.h>

/* Only remx has it: with the original it is null. */
__attribute__((weak)) int RemxGetInfo(const char **version, const char **isa, int *threads);

enum { THREADS = 4, REQUESTS = 10, MAX_RANK = 8, CPU = 1, FLOAT32 = 0 };

struct Worker {
    pthread_t thread;
    PredictorHandle predictor;
    float *answer;
};

static const char *input_name;
static float *input;
static uint32_t input_size, output_count, *output_sizes;

static void require(int holds, const char *problem) {
    if (holds) return;
    fprintf(stderr, "serve: %s\n", problem);
    exit(1);
}

static void check(int status) { require(status == 0, MXGetLastError()); }

static void *allocate(size_t count, size_t size) {
    /* The extra element ends a text. */
    void *memory = calloc(count + 1, size);
    require(memory != NULL, "out of memory");
    return memory;
}

static FILE *open_file(const char *path, const char *mode) {
    FILE *file = fopen(path, mode);
    if (file) return file;
    perror(path);
    exit(1);
}

static void *read_file(const char *path, size_t *size) {
    FILE *file = open_file(path, "rb");
    require(fseek(file, 0, SEEK_END) == 0 && ftell(file) <= INT32_MAX, "a file is over 2 GiB");
    *size = ftell(file);
    rewind(file);
    char *bytes = allocate(*size, 1);
    require(fread(bytes, 1, *size, file) == *size, "cannot read a file");
    fclose(file);
    return bytes;
}

static uint32_t parse_shape(char *text, uint32_t shape[MAX_RANK]) {
    for (uint32_t rank = 0;; text++) {
        require(rank < MAX_RANK, "the shape has too many axes");
        shape[rank] = strtoul(text, &text, 10);
        require(shape[rank++] > 0 && (*text == ',' || !*text), "write the shape as 1,3,224,224");
        if (!*text) return rank;
    }
}

/* Fills `output_count` and `output_sizes`, and returns the sum of the sizes. */
static size_t measure_outputs(const char *json, PredictorHandle predictor) {
    SymbolHandle symbol;
    check(MXSymbolCreateFromJSON(json, &symbol));
    check(MXSymbolGetNumOutputs(symbol, &output_count));
    check(MXSymbolFree(symbol));
    output_sizes = allocate(output_count, sizeof *output_sizes);
    size_t total = 0;
    for (uint32_t i = 0; i < output_count; i++) {
        uint32_t *shape, rank;
        int dtype;
        check(MXPredGetOutputType(predictor, i, &dtype));
        require(dtype == FLOAT32, "this example serves only models whose outputs are float32");
        check(MXPredGetOutputShape(predictor, i, &shape, &rank));
        output_sizes[i] = 1;
        for (uint32_t axis = 0; axis < rank; axis++) output_sizes[i] *= shape[axis];
        total += output_sizes[i];
    }
    return total;
}

static void answer_request(struct Worker *worker) {
    check(MXPredSetInput(worker->predictor, input_name, input, input_size));
    check(MXPredForward(worker->predictor));
    float *next = worker->answer;
    for (uint32_t i = 0; i < output_count; next += output_sizes[i++]) {
        check(MXPredGetOutput(worker->predictor, i, next, output_sizes[i]));
    }
}

static void *serve(void *worker) {
    for (int i = 0; i < REQUESTS; i++) answer_request(worker);
    return NULL;
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int argc, char **argv) {
    require(argc == 8, "the arguments are SYMBOL WEIGHTS INPUT_NAME SHAPE INPUT OUTPUTS TRACE");
    size_t json_size, params_size, input_bytes, answer_size = 0;
    char *json = read_file(argv[1], &json_size), *params = read_file(argv[2], &params_size);
    input_name = argv[3];
    uint32_t shape[MAX_RANK], bounds[] = {0, parse_shape(argv[4], shape)};
    input = read_file(argv[5], &input_bytes);
    input_size = input_bytes / sizeof *input;

    /* MXPredCreateMultiThread would share the weights, but the original has it only on its
     * single-threaded engine. The first request is slower, and is not timed. */
    struct Worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        check(MXPredCreate(json, params, params_size, CPU, 0, 1, &input_name, bounds, shape,
                           &workers[i].predictor));
        if (i == 0) answer_size = measure_outputs(json, workers[i].predictor);
        workers[i].answer = allocate(answer_size, sizeof(float));
        answer_request(&workers[i]);
    }

    const char *keys[] = {"filename", "profile_all", "continuous_dump"};
    check(MXSetProfilerConfig(3, keys, (const char *[]){argv[7], "1", "0"}));
    check(MXSetProfilerState(1));
    double start = milliseconds();
    for (int i = 0; i < THREADS; i++) {
        require(!pthread_create(&workers[i].thread, NULL, serve, &workers[i]), "no more threads");
    }
    for (int i = 0; i < THREADS; i++) pthread_join(workers[i].thread, NULL);
    double elapsed = milliseconds() - start;
    check(MXDumpProfile(1));

    FILE *outputs = open_file(argv[6], "wb");
    for (int i = 0; i < THREADS; i++) {
        size_t written = fwrite(workers[i].answer, sizeof(float), answer_size, outputs);
        require(written == answer_size, "cannot write the outputs");
        check(MXPredFree(workers[i].predictor));
        free(workers[i].answer);
    }
    require(fclose(outputs) == 0, "cannot write the outputs");
    printf("{\"library\": \"%s\", \"threads\": %d, \"milliseconds\": %f}\n",
           RemxGetInfo ? "remx" : "original", THREADS, elapsed / (THREADS * REQUESTS));
    free(output_sizes), free(input), free(params), free(json);
    check(MXNotifyShutdown());
    return 0;
}
