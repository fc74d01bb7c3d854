/* Preloaded, it refuses large requests of libmxnet.so once a chosen number have been granted. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);

static size_t large = -1;
static atomic_long grants_left;

/* Requests below `size` are always granted. Returns whether any was refused since the last call. */
bool refuse_after(long grants, size_t size) {
    large = size;
    return atomic_exchange(&grants_left, grants) < 0;
}

static bool is_refused(size_t size, void *caller) {
    Dl_info file;
    bool counts = size >= large && dladdr(caller, &file) && strstr(file.dli_fname, "libmxnet");
    if (!counts || grants_left-- > 0) return false;
    errno = ENOMEM;
    return true;
}

#define REFUSED(size) is_refused(size, __builtin_return_address(0))

void *malloc(size_t size) { return REFUSED(size) ? NULL : __libc_malloc(size); }

void *calloc(size_t count, size_t size) {
    return REFUSED(count * size) ? NULL : __libc_calloc(count, size);
}

void *realloc(void *old, size_t size) { return REFUSED(size) ? NULL : __libc_realloc(old, size); }

/* posix_memalign stays: it serves the workspaces of faer and matrixmultiply, which cannot fail. */
void *aligned_alloc(size_t alignment, size_t size) {
    return REFUSED(size) ? NULL : __libc_memalign(alignment, size);
}

void *mmap(void *at, size_t size, int access, int flags, int file, off_t offset) {
    if (REFUSED(size)) return MAP_FAILED;
    return (void *)syscall(SYS_mmap, at, size, access, flags, file, offset);
}
