#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "model.h"

#if __has_include(<valgrind/valgrind.h>)
#include <valgrind/valgrind.h>
#else
#define VALGRIND_CLO_CHANGE(option)
#endif

enum { COMPUTERS = 3, FORKS = 10 };

static atomic_bool forked_enough;

static void compute_or_fork(int index) {
    if (index < COMPUTERS) {
        while (!forked_enough) check_library_computes(index);
        return;
    }
    for (int i = 0; i < FORKS; i++) {
        NDArrayHandle pending = keep(convolve(keep(new_image(i)), keep(new_weight(7))));
        pid_t child = fork();
        if (child == 0) {
            alarm(TIME_LIMIT_SECONDS);
            /* The other threads are gone here, and nothing can free what they held. */
            VALGRIND_CLO_CHANGE("--leak-check=no");
            CHECK(holds_convolution(pending, i, 7, false));
            check_library_computes(i);
            OK(MXNDArrayWaitAll());
            exit(0);
        }
        CHECK(holds_convolution(pending, i, 7, false));
        CHECK(succeeds(child));
    }
    forked_enough = true;
}

static void start_profiler(void) {
    const char *keys[] = {"filename", "profile_all"};
    OK(MXSetProfilerConfig(2, keys, (const char *[]){"trace.json", "1"}));
    OK(MXSetProfilerState(1));
}

TEST(fork_while_threads_compute) { run_threads(COMPUTERS + 1, compute_or_fork); }

TEST(fork_while_threads_compute_with_the_profiler_on) {
    start_profiler();
    run_threads(COMPUTERS + 1, compute_or_fork);
}

static void queue_work(void) {
    NDArrayHandle image = new_image(0), weight = new_weight(1);
    for (int i = 0; i < 100; i++) OK(MXNDArrayFree(convolve(image, weight)));
    OK(MXNDArrayFree(image));
    OK(MXNDArrayFree(weight));
}

static void *queue_work_forever(void *unused) {
    for (;;) queue_work();
    return unused;
}

TEST(exit_with_work_pending) {
    for (int round = 0; round < 8; round++) {
        pid_t child = fork();
        if (child == 0) {
            pthread_t thread;
            alarm(TIME_LIMIT_SECONDS);
            if (round & 1) start_profiler();
            if (round & 2) OK(pthread_create(&thread, NULL, queue_work_forever, NULL));
            queue_work();
            exit(0);
        }
        CHECK(succeeds(child));
    }
}

TEST(the_library_works_after_notice_of_shutdown) {
    queue_work();
    OK(MXNotifyShutdown());
    check_library_computes(1);
}
