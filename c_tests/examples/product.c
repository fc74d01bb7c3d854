/* Squares a matrix, and says which library did it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include <mxnet/c_api.h>
#include <nnvm/c_api.h>

enum { CPU = 1 };

static void check(int status) {
    if (status == 0) return;
    fprintf(stderr, "product: %s\n", MXGetLastError());
    exit(1);
}

int main(void) {
    const uint32_t shape[] = {2, 2};
    float values[] = {1, 2, 3, 4};
    NDArrayHandle matrix, *outputs = NULL;
    check(MXNDArrayCreate(shape, 2, CPU, 0, 0, &matrix));
    check(MXNDArraySyncCopyFromCPU(matrix, values, 4));

    OpHandle dot;
    int output_count = 0;
    check(NNGetOpHandle("dot", &dot));
    check(MXImperativeInvoke(dot, 2, (NDArrayHandle[]){matrix, matrix}, &output_count, &outputs, 0,
                             NULL, NULL));
    NDArrayHandle square = outputs[0];
    check(MXNDArraySyncCopyToCPU(square, values, 4));
    printf("%g %g %g %g, from %s\n", values[0], values[1], values[2], values[3],
           dlsym(RTLD_DEFAULT, "RemxGetInfo") ? "remx" : "the original");

    check(MXNDArrayFree(square));
    check(MXNDArrayFree(matrix));
    check(MXNotifyShutdown());
    return 0;
}
