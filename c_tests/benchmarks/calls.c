/* Prints the milliseconds of one call from C as JSON, for each line on standard input.
 * LD_LIBRARY_PATH picks the library.
 *
 *   calls operator     one addition of two 4x4 arrays, whose result is freed
 *   calls round_trip   a copy in, that addition, and a copy out
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include <mxnet/c_api.h>
#include <nnvm/c_api.h>

enum { SIDE = 4, CALLS = 2000, ROUNDS = 5, CPU = 1 };

static void check(int status) {
    if (status != 0) {
        fprintf(stderr, "%s\n", MXGetLastError());
        exit(1);
    }
}

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void add(OpHandle op, NDArrayHandle x, float *host) {
    NDArrayHandle inputs[] = {x, x}, *outputs = NULL;
    int count = 0;
    if (host) check(MXNDArraySyncCopyFromCPU(x, host, SIDE * SIDE));
    check(MXImperativeInvoke(op, 2, inputs, &count, &outputs, 0, NULL, NULL));
    if (host) check(MXNDArraySyncCopyToCPU(outputs[0], host, SIDE * SIDE));
    check(MXNDArrayFree(outputs[0]));
}

static void take_turn(OpHandle op, NDArrayHandle x, float *host) {
    double times[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start = now_ms();
        for (int call = 0; call < CALLS; call++) add(op, x, host);
        check(MXNDArrayWaitAll());
        times[round] = (now_ms() - start) / CALLS;
    }
    qsort(times, ROUNDS, sizeof *times, ascending);
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("{\"ms\": %g, \"peak_mb\": %ld}\n", times[ROUNDS / 2], usage.ru_maxrss / 1024);
    fflush(stdout);
}

int main(int argc, char **argv) {
    int copies = argc == 2 && strcmp(argv[1], "round_trip") == 0;
    if (argc != 2 || (!copies && strcmp(argv[1], "operator") != 0)) {
        fprintf(stderr, "usage: calls operator|round_trip\n");
        return 2;
    }
    OpHandle op;
    NDArrayHandle x;
    float host[SIDE * SIDE] = {0};
    check(NNGetOpHandle("elemwise_add", &op));
    check(MXNDArrayCreate((uint32_t[]){SIDE, SIDE}, 2, CPU, 0, 0, &x));
    check(MXNDArraySyncCopyFromCPU(x, host, SIDE * SIDE));

    for (int c; (c = getchar()) != EOF;) {
        if (c == '\n') take_turn(op, x, copies ? host : NULL);
    }
    check(MXNDArrayFree(x));
    return MXNotifyShutdown();
}
