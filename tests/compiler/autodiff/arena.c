// An arena that shows up mistakes: its memory is NaN before it is written and after it is released.
#include <stdlib.h>
#include <string.h>

typedef struct Entry {
    struct Entry* previous;
    void* pointer;
    long size;
    void (*release)(void*);
} Entry;

static Entry* top;
long arena_bytes, arena_peak, arena_entries;

static void* push(void* pointer, long size, void (*release)(void*)) {
    Entry* entry = (Entry*)malloc(sizeof(Entry));
    *entry = (Entry){top, pointer, size, release};
    top = entry;
    arena_entries++;
    arena_bytes += size;
    if (arena_bytes > arena_peak) arena_peak = arena_bytes;
    return pointer;
}

void* __ld_alloc(long size, long align) {
    return push(memset(aligned_alloc(64, (size | 63) + 1), 0xff, size), size, free);
}
void __ld_defer(void* pointer, void (*release)(void*)) { push(pointer, 0, release); }
void __ld_watch(void* shadow, long size, const char* message) {}  // Tested through `cc`.
void __ld_escape(void* piece) {}
void __ld_barrier(void) {}
void* __ld_mark(void) { return top; }

void __ld_release(void* mark) {
    while (top != mark) {
        Entry* entry = top;
        top = entry->previous;
        arena_entries--;
        arena_bytes -= entry->size;
        if (entry->size) memset(entry->pointer, 0xff, entry->size);
        entry->release(entry->pointer);
        free(entry);
    }
}
