/* Each TEST runs in a process of its own, in an empty folder, and fails by exiting or hanging. */
#ifndef HARNESS_H
#define HARNESS_H

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include <mxnet/c_api.h>
#include <mxnet/c_predict_api.h>
#include <nnvm/c_api.h>

#define TEST(name)                                                   \
    static void name(void);                                          \
    __attribute__((constructor)) static void register_##name(void) { \
        register_test(#name, name);                                  \
    }                                                                \
    static void name(void)

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == 0)
/* The call returns -1, with a message that holds `culprit` and is not that of a caught panic. */
#define REFUSED(call, culprit) CHECK((call) == -1 && error_names(culprit))
#define COUNT(array) (sizeof(array) / sizeof *(array))

#ifndef TIME_LIMIT_SECONDS
#define TIME_LIMIT_SECONDS 120
#endif

void register_test(const char *name, void (*body)(void));
_Noreturn void fail(const char *file, int line, const char *what);
bool error_names(const char *culprit);
/* Returns `handle`, and frees it with `release` once the test is over. */
void *free_at_end(void *handle, int (*release)(void *handle));
/* Waits for the process, and tells whether it exited with status 0. */
bool succeeds(pid_t process);
/* Calls `body` with each index below `count`, all at once on threads, and waits for them. */
void run_threads(int count, void (*body)(int index));
/* Returns when every thread of `run_threads` has called it. */
void meet_other_threads(void);

/* The contents with a zero byte after them, for the caller to free. */
char *read_file(const char *path, size_t *size);
void write_file(const char *path, const void *bytes, size_t size);

#endif
