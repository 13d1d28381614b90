// The arena that holds the tapes of a general program: a stack of bytes for each thread, in chunks.
// Its quick paths are inlined into derivatives.
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define QUICK __attribute__((always_inline))
#define SLOW static __attribute__((noinline, cold))

enum { SMALLEST_LOAN = 1 << 12, SMALLEST_CHUNK = 1 << 16, HUGE_PAGE = 1 << 21, LARGEST_KEPT = 1 << 28 };

// A free that waits for a release. It lies in the arena itself.
struct Deferred {
    struct Deferred* previous;
    void* pointer;
    void (*release)(void*);
};

struct Chunk {
    struct Chunk* previous;
    uintptr_t size;
    struct Deferred* deferred;
};

static _Thread_local struct {
    uintptr_t top, end;
    uintptr_t floor;  // Releasing down to here frees no chunk and runs nothing that was deferred.
    struct Chunk* chunk;
    struct Chunk* spare;  // Fresh memory costs a page fault every 4 KB, so the largest chunk is kept.
    int registered, is_long;  // The second is for a parallel phase, whose own chunks don't show that.
    void* (*borrow)(uintptr_t);  // In a parallel phase, this stands for malloc, and nothing is freed.
} arena;

extern void* __dso_handle __attribute__((visibility("hidden")));
int __cxa_thread_atexit_impl(void (*)(void*), void*, void*);

static void enter(struct Chunk* chunk) {
    arena.chunk = chunk;
    arena.end = chunk ? (uintptr_t)chunk + chunk->size : 0;
    arena.floor = !chunk ? 0 : chunk->deferred ? (uintptr_t)(chunk->deferred + 1) : (uintptr_t)(chunk + 1);
}

static void retire(struct Chunk* chunk) {
    if ((chunk->size <= LARGEST_KEPT || arena.borrow) && (!arena.spare || arena.spare->size < chunk->size)) {
        if (!arena.borrow) free(arena.spare);
        arena.spare = chunk;
    } else if (!arena.borrow) {
        free(chunk);
    }
}

SLOW void unwind(uintptr_t mark) {
    struct Chunk* chunk = arena.chunk;
    while (chunk) {
        const int holds_mark = mark > (uintptr_t)chunk && mark <= (uintptr_t)chunk + chunk->size;
        while (chunk->deferred && (!holds_mark || (uintptr_t)chunk->deferred >= mark)) {
            chunk->deferred->release(chunk->deferred->pointer);
            chunk->deferred = chunk->deferred->previous;
        }
        if (holds_mark) break;
        struct Chunk* previous = chunk->previous;
        retire(chunk);
        chunk = previous;
    }
    enter(chunk);
    arena.top = mark;
}

static void end_thread(void* unused) {
    unwind(0);
    free(arena.spare);
    arena.spare = 0;
}

SLOW void out_of_memory(uintptr_t size) {
    fprintf(stderr, "libdescriptor: no memory for %ju more bytes of tape\n", (uintmax_t)size);
    abort();
}

SLOW void grow(uintptr_t size, uintptr_t align) {
    if (!arena.registered) {
        arena.registered = 1;
        __cxa_thread_atexit_impl(end_thread, 0, &__dso_handle);
    }
    struct Chunk* chunk = arena.spare;
    const uintptr_t least = size < UINTPTR_MAX / 4 ? size + align + sizeof *chunk : UINTPTR_MAX / 2;
    if (chunk && chunk->size >= least) {
        arena.spare = 0;
    } else {
        // Doubling makes the spare chunk large enough for a whole call, after a few calls.
        uintptr_t bytes = arena.chunk ? 2 * arena.chunk->size : arena.borrow ? SMALLEST_LOAN : SMALLEST_CHUNK;
        bytes = bytes < LARGEST_KEPT ? bytes : LARGEST_KEPT;
        bytes = bytes > least ? bytes : least;
        if (!(chunk = arena.borrow ? arena.borrow(bytes) : malloc(bytes))) out_of_memory(size);
        chunk->size = bytes;
        // A long tape is written once and read once, so with small pages much of its time goes on finding them.
        if (!arena.borrow && bytes >= 4 * HUGE_PAGE)
            madvise((void*)(((uintptr_t)chunk + HUGE_PAGE) & -HUGE_PAGE), bytes - 2 * HUGE_PAGE, MADV_HUGEPAGE);
    }
    chunk->previous = arena.chunk;
    chunk->deferred = 0;
    enter(chunk);
    arena.top = arena.floor;
}

QUICK void* __ld_alloc(uintptr_t size, uintptr_t align) {
    uintptr_t start = (arena.top + align - 1) & -align;
    if (__builtin_expect(start >= arena.end || size > arena.end - start, 0)) {
        grow(size, align);
        start = (arena.top + align - 1) & -align;
    }
    arena.top = start + size;
    return (void*)start;
}

QUICK void* __ld_mark(void) {
    // With a chunk below every mark, the last release of a call is as quick as the others.
    if (__builtin_expect(!arena.chunk, 0)) grow(0, 0);
    return (void*)arena.top;
}

QUICK void __ld_release(void* mark) {
    if (__builtin_expect((uintptr_t)mark >= arena.floor && (uintptr_t)mark <= arena.top, 1))
        arena.top = (uintptr_t)mark;
    else
        unwind((uintptr_t)mark);
}

// Whether the tape so far is too long for the caches.
QUICK int __ld_tape_is_long(void) {
    enum { LONG = 8 << 20 };
    const struct Chunk* chunk = arena.chunk;
    if (arena.borrow || !chunk) return arena.is_long;
    return arena.top - (uintptr_t)chunk > LONG || (chunk->previous && chunk->previous->size > LONG);
}

QUICK void __ld_defer(void* pointer, void (*release)(void*)) {
    struct Deferred* deferred = __ld_alloc(sizeof *deferred, _Alignof(struct Deferred));
    *deferred = (struct Deferred){arena.chunk->deferred, pointer, release};
    arena.chunk->deferred = deferred;
    arena.floor = arena.top;
}

// A shadow of the caller's that is about to be freed. A gradient that still reaches it would be lost.
struct Watch {
    const char *shadow, *message;
    uintptr_t size;
    uint64_t digest;
};

static uint64_t digest(const struct Watch* watch) {
    uint64_t sum = 0;
    for (uintptr_t at = 0; at + 4 <= watch->size; at += 4) {
        uint32_t word;
        memcpy(&word, watch->shadow + at, 4);
        sum = (sum + (word & 0x7fffffff)) * 0x9e3779b97f4a7c15;  // Less the sign of a -0.
    }
    return sum;
}

static void require_unchanged(void* pointer) {
    const struct Watch* watch = pointer;
    if (digest(watch) == watch->digest) return;
    fputs(watch->message, stderr);
    abort();
}

// Follows the shadow's own __ld_defer, and so runs before it. A size of -1 asks malloc.
void __ld_watch(void* shadow, uintptr_t size, const char* message) {
    struct Watch* watch = __ld_alloc(sizeof *watch, _Alignof(struct Watch));
    *watch = (struct Watch){shadow, message, size == UINTPTR_MAX ? malloc_usable_size(shadow) : size};
    watch->digest = digest(watch);
    __ld_defer(watch, require_unchanged);
}

// The log of a rehearsal (see autodiff/rehearsals.py): the bytes that were overwritten, each run followed by its place.
struct Place {
    void* address;
    uintptr_t size;
};

static _Thread_local struct {
    char* bytes;
    uintptr_t used, capacity;
} journal;

uintptr_t __ld_remembered(void) { return journal.used; }

void __ld_remember(void* address, uintptr_t size) {
    const struct Place place = {address, size};
    const uintptr_t end = journal.used + size + sizeof place;
    if (end > journal.capacity && !(journal.bytes = realloc(journal.bytes, journal.capacity = 2 * end + 1024)))
        out_of_memory(size);
    memcpy(journal.bytes + journal.used, address, size);
    memcpy(journal.bytes + journal.used + size, &place, sizeof place);
    journal.used = end;
}

void __ld_restore(uintptr_t used) {
    while (journal.used > used) {
        struct Place place;
        memcpy(&place, journal.bytes + journal.used - sizeof place, sizeof place);
        journal.used -= sizeof place + place.size;
        memcpy(place.address, journal.bytes + journal.used, place.size);
    }
    if (!used) {
        free(journal.bytes);
        journal.bytes = 0, journal.capacity = 0;
    }
}
