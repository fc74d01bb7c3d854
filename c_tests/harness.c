/* Runs every test, or those whose names hold the first argument. */
#include "harness.h"

#include <ftw.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

static struct Test {
    const char *name;
    void (*body)(void);
} tests[256];
static size_t test_count;

void register_test(const char *name, void (*body)(void)) {
    CHECK(test_count < COUNT(tests));
    tests[test_count++] = (struct Test){name, body};
}

void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "%s:%d: failed: %s\n  last error: %s\n", file, line, what, MXGetLastError());
    _exit(1);
}

bool error_names(const char *culprit) {
    return strstr(MXGetLastError(), culprit) && !strstr(MXGetLastError(), "InternalError");
}

static struct Kept {
    void *handle;
    int (*release)(void *handle);
} kept[1024];
static atomic_size_t kept_count;

void *free_at_end(void *handle, int (*release)(void *handle)) {
    size_t index = kept_count++;
    CHECK(index < COUNT(kept));
    kept[index] = (struct Kept){handle, release};
    return handle;
}

static void free_kept(void) {
    for (size_t i = 0; i < kept_count; i++) OK(kept[i].release(kept[i].handle));
    /* A leak checker would take what these still point to for reachable. */
    memset(kept, 0, sizeof kept);
}

bool succeeds(pid_t process) {
    int status;
    CHECK(process > 0 && waitpid(process, &status, 0) == process);
    if (WIFSIGNALED(status)) fprintf(stderr, "killed: %s\n", strsignal(WTERMSIG(status)));
    return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

static void (*thread_body)(int index);
static pthread_barrier_t barrier;

void meet_other_threads(void) { pthread_barrier_wait(&barrier); }

static void *start_thread(void *index) {
    meet_other_threads();
    thread_body((int)(intptr_t)index);
    return NULL;
}

void run_threads(int count, void (*body)(int index)) {
    pthread_t threads[count];
    thread_body = body;
    OK(pthread_barrier_init(&barrier, NULL, count));
    for (intptr_t i = 0; i < count; i++) {
        OK(pthread_create(&threads[i], NULL, start_thread, (void *)i));
    }
    for (int i = 0; i < count; i++) OK(pthread_join(threads[i], NULL));
    OK(pthread_barrier_destroy(&barrier));
}

char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    CHECK(file && fseek(file, 0, SEEK_END) == 0);
    *size = ftell(file);
    rewind(file);
    char *bytes = calloc(*size + 1, 1);
    CHECK(bytes && fread(bytes, 1, *size, file) == *size);
    OK(fclose(file));
    return bytes;
}

void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(bytes, 1, size, file) == size);
    OK(fclose(file));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *where) {
    (void)status, (void)kind, (void)where;
    return remove(path);
}

static bool passes(const struct Test *test) {
    char folder[] = "test-XXXXXX";
    CHECK(mkdtemp(folder));
    fflush(stdout);
    pid_t process = fork();
    if (process == 0) {
        alarm(TIME_LIMIT_SECONDS);
        OK(chdir(folder));
        test->body();
        free_kept();
        exit(0);
    }
    bool passed = succeeds(process);
    OK(nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS));
    return passed;
}

/* Only remx has it, so the loader refuses to run the tests on the original. */
int RemxGetInfo(const char **version, const char **instruction_set, int *threads);

int main(int argc, char **argv) {
    const char *version;
    OK(RemxGetInfo(&version, NULL, NULL));
    printf("testing remx %s\n", version);
    int passed = 0, failed = 0;
    for (size_t i = 0; i < test_count; i++) {
        if (argc > 1 && !strstr(tests[i].name, argv[1])) continue;
        bool ok = passes(&tests[i]);
        printf("%-7s %s\n", ok ? "ok" : "FAILED", tests[i].name);
        ok ? passed++ : failed++;
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed || !passed;
}
