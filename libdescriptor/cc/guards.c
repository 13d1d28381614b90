// What a derivative has touched and written so far (see autodiff/guards.py).
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MARKED_USES = 4, LISTED_SPANS = 16, LISTED_FILES = 16, GRAIN = 4, GRAINS = 64 };
enum { STDIO, DESCRIPTOR, SOME_FILE, TEXT, LIBRARY };

// `count` pieces of `size` bytes, `stride` apart, that end at `end`.
struct Span {
    uintptr_t start, end, stride, count, size;
};

// A bit for each of GRAINS grains.
struct Line {
    uintptr_t number;
    uint64_t bits;
};

// A set of addresses. Spans wait in a list, and become bits only if it is full, or for a close look.
struct Marks {
    uintptr_t low, high, listed, used, capacity;
    struct Line* lines;
    struct Span spans[LISTED_SPANS];
};

struct File {
    uint64_t device, number;
};

struct Guards {
    struct Guards* outer;
    unsigned channels, files;
    struct Marks marks[MARKED_USES];
    struct File written[LISTED_FILES];
};
_Static_assert(sizeof(struct Guards) <= 4096, "as in guards.py");

static _Thread_local struct Guards* guards;

static void stop(const char* message) {
    fputs(message, stderr);
    abort();
}

void __ld_guard_enter(struct Guards* state) {
    state->outer = guards, state->channels = state->files = 0;
    for (struct Marks* marks = state->marks; marks != state->marks + MARKED_USES; marks++) {
        marks->low = UINTPTR_MAX, marks->lines = 0;
        marks->high = marks->listed = marks->used = marks->capacity = 0;
    }
    guards = state;
}

void __ld_guard_leave(struct Guards* state) {
    for (int use = 0; use < MARKED_USES; use++)
        if (state->marks[use].lines) free(state->marks[use].lines);
    guards = state->outer;
}

static struct Line* line_of(const struct Marks* marks, uintptr_t number) {
    for (uintptr_t at = number * 0x9e3779b97f4a7c15 >> 32;; at++) {
        struct Line* line = &marks->lines[at & (marks->capacity - 1)];
        if (!line->bits || line->number == number) return line;
    }
}

static void make_room(struct Marks* marks) {
    struct Line *old = marks->lines, *end = old ? old + marks->capacity : 0;
    marks->capacity = old ? 4 * marks->capacity : 64;
    if (!(marks->lines = calloc(marks->capacity, sizeof *old))) stop("libdescriptor: out of memory\n");
    for (struct Line* line = old; line != end; line++)
        if (line->bits) *line_of(marks, line->number) = *line;
    free(old);
}

// Set a span's bits, or else say whether any is set.
static int visit(struct Marks* marks, const struct Span* span, int sets) {
    struct Line* line = 0;
    uintptr_t number = 0;
    for (uintptr_t i = 0, start = span->start; i < span->count; i++, start += span->stride) {
        const uintptr_t last = (start + span->size - 1) / GRAIN;
        for (uintptr_t grain = start / GRAIN; grain <= last; grain = (grain | (GRAINS - 1)) + 1) {
            uint64_t bits = UINT64_MAX << grain % GRAINS;
            if (last / GRAINS == grain / GRAINS) bits &= UINT64_MAX >> (GRAINS - 1 - last % GRAINS);
            if (!line || number != grain / GRAINS) {
                if (sets && 2 * marks->used >= marks->capacity) make_room(marks);
                line = line_of(marks, number = grain / GRAINS);
            }
            if (!sets && line->bits & bits) return 1;
            if (sets) marks->used += !line->bits, line->number = number, line->bits |= bits;
        }
    }
    return 0;
}

static void flush(struct Marks* marks) {
    while (marks->listed) visit(marks, &marks->spans[--marks->listed], 1);
}

static int meets(struct Marks* marks, const struct Span* span) {
    if (span->end <= marks->low || span->start >= marks->high) return 0;
    for (uintptr_t i = 0; i < marks->listed; i++)
        if (span->start < marks->spans[i].end && marks->spans[i].start < span->end) flush(marks);
    return marks->used && visit(marks, span, 0);
}

static void mark(struct Marks* marks, const struct Span* span) {
    if (span->start < marks->low) marks->low = span->start;
    if (span->end > marks->high) marks->high = span->end;
    if (marks->used && span->end - span->start <= GRAIN * GRAINS) return (void)visit(marks, span, 1);
    for (struct Span* old = marks->spans + marks->listed; old != marks->spans;) {
        if (span->start < (--old)->start || span->start > old->end) continue;
        if (old->count == 1 && (span->count == 1 || span->end <= old->end)) {
            if (span->end > old->end) old->end = span->end, old->size = old->end - old->start;
            return;
        }
        if (!memcmp(old, span, sizeof *old)) return;
    }
    if (marks->listed == LISTED_SPANS) flush(marks);
    marks->spans[marks->listed++] = *span;
}

// `marked` and `tested` have a bit for each use. A `twin` of 1 counts only memory with a shadow, and 2 the rest.
void __ld_guard_touch(char* pointer, intptr_t stride, intptr_t count, uintptr_t size, int marked, int tested,
                      const char* message, char* shadow, int twin) {
    if (count <= 0 || !size || twin == (shadow == pointer ? 1 : 2)) return;
    struct Span span = {(uintptr_t)pointer, 0, stride, count, size};
    if (stride < 0) span.start += stride * (count - 1), span.stride = -stride;
    span.end = span.start + span.stride * (count - 1) + size;
    if (span.stride <= size) span.count = 1, span.size = span.end - span.start;
    for (; tested; tested &= tested - 1)
        if (meets(&guards->marks[__builtin_ctz(tested)], &span)) stop(message);
    if (marked) mark(&guards->marks[__builtin_ctz(marked)], &span);
}

// A stream in memory is known by its address. A terminal gives nothing back.
static int identify(int channel, intptr_t handle, struct File* file) {
    struct stat status;
    *file = (struct File){UINT64_MAX, handle};
    if (fstat(channel == STDIO ? fileno((FILE*)handle) : handle, &status)) return 1;
    *file = (struct File){status.st_dev, S_ISSOCK(status.st_mode) ? 0 : status.st_ino};
    return !S_ISCHR(status.st_mode);
}

static int was_written(const struct File* file) {
    for (unsigned i = 0; i < guards->files; i++)
        if (guards->written[i].device == file->device && guards->written[i].number == file->number) return 1;
    return 0;
}

void __ld_guard_write(int channel, intptr_t handle, int only_hands_on) {
    struct File file;
    if (only_hands_on && !guards->channels && !guards->files) return;
    if (channel == STDIO && (handle == (intptr_t)stdout || handle == (intptr_t)stderr)) return;
    if (channel > DESCRIPTOR)
        guards->channels |= 1 << channel;
    else if (guards->files == LISTED_FILES)
        guards->channels |= 1 << SOME_FILE;
    else if (identify(channel, handle, &file) && !was_written(&file))
        guards->written[guards->files++] = file;
}

void __ld_guard_read(int channel, intptr_t handle, const char* message) {
    struct File file;
    const unsigned sources = channel >= TEXT ? 1 << channel : 1 << SOME_FILE | 1 << LIBRARY;
    if (guards->channels & sources || (channel == SOME_FILE && guards->files)) stop(message);
    if (channel <= DESCRIPTOR && guards->files && identify(channel, handle, &file) && was_written(&file))
        stop(message);
}
