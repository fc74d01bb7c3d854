/* Preloaded, it adds up the bytes that the process asks for. */
#include <stdatomic.h>
#include <stddef.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);

static atomic_size_t total;

size_t bytes_requested(void) { return total; }

void *malloc(size_t size) {
    total += size;
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    total += count * size;
    return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size) {
    total += size;
    return __libc_realloc(old, size);
}
