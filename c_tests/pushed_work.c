/* Functions of the program in the engine's order. */
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "model.h"

static const int DEVICE[2] = {CPU, 0};

struct on_complete {
    void (*callback)(void *engine, void *work, const void *error);
    void *engine, *work;
};

struct work {
    NDArrayHandle from, to;
    struct on_complete done;
    pthread_t thread;
    int runs, deletions;
};

static void copy_memory(void *run_context, void *parameter) {
    struct work *work = parameter;
    void *from, *to;
    CHECK(memcmp(run_context, DEVICE, sizeof DEVICE) == 0 && work->deletions == 0);
    OK(MXNDArrayGetData(work->from, &from));
    OK(MXNDArrayGetData(work->to, &to));
    memcpy(to, from, IMAGE_SIZE * sizeof(float));
    work->runs++;
}

static void count_deletion(void *parameter) { ((struct work *)parameter)->deletions++; }

static void *copy_later(void *parameter) {
    struct work *work = parameter;
    nanosleep(&(struct timespec){0, 50000000}, NULL);
    copy_memory((void *)DEVICE, work);
    work->done.callback(work->done.engine, work->done.work, NULL);
    return NULL;
}

static void start_copy(void *run_context, void *on_complete, void *parameter) {
    (void)run_context;
    struct work *work = parameter;
    work->done = *(struct on_complete *)on_complete;
    OK(pthread_create(&work->thread, NULL, copy_later, work));
}

static struct work copy_of_a_pending_result(void) {
    NDArrayHandle result = keep(convolve(keep(new_image(1)), keep(new_weight(2))));
    return (struct work){.from = result, .to = keep(new_image(3))};
}

static void push_copy(struct work *work, bool waits) {
    OK(MXEnginePushAsyncND(start_copy, work, count_deletion, DEVICE, &work->from, 1, &work->to, 1,
                           NULL, 0, "copy", waits));
}

TEST(a_pushed_function_sees_earlier_results) {
    struct work work = copy_of_a_pending_result();
    OK(MXEnginePushSyncND(copy_memory, &work, count_deletion, DEVICE, &work.from, 1, &work.to, 1,
                          NULL, 0, NULL));
    CHECK(holds_convolution(work.to, 1, 2, false) && work.runs == 1 && work.deletions == 1);
}

TEST(later_tasks_wait_until_asynchronous_work_completes) {
    struct work work = copy_of_a_pending_result();
    push_copy(&work, false);
    copy_array(keep(new_image(4)), work.from);
    CHECK(holds_convolution(work.to, 1, 2, false));
    OK(pthread_join(work.thread, NULL));
    OK(MXNDArrayWaitAll());
    CHECK(work.runs == 1 && work.deletions == 1);
}

TEST(a_push_can_wait_for_its_completion) {
    struct work work = copy_of_a_pending_result();
    push_copy(&work, true);
    CHECK(work.runs == 1 && work.deletions == 1);
    OK(pthread_join(work.thread, NULL));
}

TEST(a_fork_lets_asynchronous_work_complete) {
    struct work work = copy_of_a_pending_result();
    push_copy(&work, false);
    pid_t child = fork();
    if (child == 0) _exit(!holds_convolution(work.to, 1, 2, false));
    CHECK(succeeds(child));
    OK(pthread_join(work.thread, NULL));
    OK(MXNDArrayWaitAll());
}

TEST(engine_variables_are_refused_but_none_are_needed) {
    struct work work = {.from = keep(new_image(1)), .to = keep(new_image(2))};
    OK(MXEnginePushSync(copy_memory, &work, NULL, DEVICE, NULL, 0, NULL, 0, NULL, 0, NULL));
    OK(MXEnginePushAsync(start_copy, &work, NULL, DEVICE, NULL, 0, NULL, 0, NULL, 0, NULL, true));
    OK(pthread_join(work.thread, NULL));
    REFUSED(MXEnginePushSync(copy_memory, &work, count_deletion, DEVICE, &work, 1, NULL, 0, NULL, 0, NULL), "ND form");
    REFUSED(MXEnginePushSyncND(copy_memory, &work, NULL, DEVICE, &work.to, -1, NULL, 0, NULL, 0, NULL), "-1");
    CHECK(work.runs == 2 && work.deletions == 1);
}
