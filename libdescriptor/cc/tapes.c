// The tapes of split mode, which belong to the caller (see tapes.py). Each starts with an odd word, and
// the caller's place holds either the tape or a pointer to it.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CHUNK = 512 };

struct Opened {
    struct Chunk* first;
    uintptr_t top;
    struct Deferred* spare;
    void* (*borrow)(uintptr_t);
};

// From here on the arena hands out new chunks, small ones first. After a throw they stay in the arena.
struct Opened* __ld_tape_open(void) {
    const uintptr_t top = (uintptr_t)__ld_mark();
    struct Chunk* chunk = malloc(FIRST_CHUNK);
    if (!chunk) out_of_memory(FIRST_CHUNK);
    *chunk = (struct Chunk){arena.chunk, FIRST_CHUNK};
    enter(chunk);
    arena.top = arena.floor;
    struct Opened* opened = __ld_alloc(sizeof *opened, _Alignof(struct Opened));
    __ld_defer(arena.spare, free);  // Out of reach: it may be far larger than this tape.
    *opened = (struct Opened){chunk, top, chunk->deferred, arena.borrow};
    arena.spare = 0, arena.borrow = 0;
    return opened;
}

// Take those chunks out of the arena.
struct Chunk* __ld_tape_close(struct Opened* opened) {
    struct Chunk* last = arena.chunk;
    free(arena.spare);
    arena.spare = opened->spare->pointer, arena.borrow = opened->borrow;
    opened->spare->pointer = 0;
    enter(opened->first->previous);
    arena.top = opened->top;
    opened->first->previous = 0;
    return last;
}

QUICK void __ld_tape_put(const char* tape, intptr_t size, char* place, intptr_t room) {
    if (size <= room) return (void)memcpy(place, tape, size);
    char* copy = malloc(size);
    if (!copy) out_of_memory(size);
    memcpy(copy, tape, size);
    memcpy(place, &copy, sizeof copy);
}

static uintptr_t word_at(const char* place) {
    uintptr_t word = 0;
    if (place) memcpy(&word, place, sizeof word);
    return word;
}

// 0 if no tape of this kind is there.
QUICK int __ld_tape_get(char* tape, intptr_t size, const char* place, uintptr_t kind) {
    const char* from = word_at(place) & 1 ? place : (const char*)word_at(place);
    if (word_at(from) != kind) return 0;
    memcpy(tape, from, size);
    return 1;
}

// A tape that lies wholly in the caller's place owns nothing, and stays good.
void __ld_tape_free(char* place, struct Chunk* chunk) {
    const int is_elsewhere = !(word_at(place) & 1);
    if (is_elsewhere) {
        *(volatile uintptr_t*)word_at(place) = 0;
        free((void*)word_at(place));
    }
    if (is_elsewhere || chunk) memset(place, 0, sizeof(uintptr_t));
    while (chunk) {
        for (struct Deferred* next = chunk->deferred; next; next = next->previous) next->release(next->pointer);
        struct Chunk* previous = chunk->previous;
        free(chunk);
        chunk = previous;
    }
}
