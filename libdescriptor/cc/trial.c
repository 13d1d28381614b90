// The log under which a general program's trials run (see autodiff/trials.py). It undoes what a run
// wrote, compares that with the first run, and keeps a run away from memory that isn't there.
#include <errno.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { BYTES, INTEGER, POINTER, FLOAT = 32, DOUBLE = 64, LONG_DOUBLE = 80 };
// When a float that is left in memory has a derivative that the caller sees.
enum { ALWAYS, IF_SEEDED, NEVER };
enum { MOST_ARGUMENTS = 16, PAGE = 4096, KNOWN_PAGES = 256, MARGIN = 64, CHUNKS = 18 };

// Up to 8 bytes of the caller's: as they were, and as the first run left them.
struct Word {
    char* address;
    uint64_t before, first;
    uint8_t size, kind, counts, is_written, is_kept;
};

// Chunk k holds 64 KB << k.
struct Heap {
    char* chunks[CHUNKS];
    int current, count;
    uintptr_t used;
};

struct Log {
    struct Word* words;
    uint32_t* index;  // Open addressing. An entry is a word's position plus one.
    uint32_t count, capacity;
    int is_strict, has_first, moves_memory;
    // What a run allocates for itself, and for the caller. Each run gets the same addresses.
    struct Heap scratch, results;
    struct {
        char *pointer, **shadows;
    } arguments[MOST_ARGUMENTS];
    int argument_count;
    void* spare[64];  // Freed scratch, by the logarithm of its size.
};

// Pages that were found, plus 1 if readable and 2 if writable too.
static _Thread_local uintptr_t known[KNOWN_PAGES];
static _Thread_local int knows_pages;

// When a derivative starts, as pages may have been unmapped since the last.
void __ld_trial_start(void) {
    if (knows_pages) memset(known, 0, sizeof known);
    knows_pages = 0;
}

// The kernel answers EFAULT where we would crash. These futex calls wake nobody, and add 0 or only compare.
__attribute__((noinline)) static int ask_for_page(uintptr_t address, int writes) {
    const uintptr_t page = address & -(uintptr_t)PAGE;
    enum { COMPARE_AND_REQUEUE = 128 + 4, WAKE_AND_CHANGE = 128 + 5, ADD_ZERO = 1 << 28 };
    const int saved = errno;
    int idle = 0;
    void* word = (void*)(address & -(uintptr_t)4);
    const long answer = writes ? syscall(SYS_futex, &idle, WAKE_AND_CHANGE, 0, 0L, word, ADD_ZERO)
                               : syscall(SYS_futex, word, COMPARE_AND_REQUEUE, 0, 0L, &idle, 0);
    const int found = answer >= 0 || errno == EAGAIN;
    errno = saved;
    if (found) known[page / PAGE % KNOWN_PAGES] = page + 1 + writes, knows_pages = 1;
    return found;
}

static inline int has_page(uintptr_t address, int writes) {
    const uintptr_t state = known[address / PAGE % KNOWN_PAGES] - (address & -(uintptr_t)PAGE);
    return state == 2 || (state == 1 && !writes) || ask_for_page(address, writes);
}

int __ld_trial_reach(char* pointer, uintptr_t size, int writes) {
    const uintptr_t end = (uintptr_t)pointer + size;
    for (uintptr_t at = (uintptr_t)pointer; at < end; at = (at | (PAGE - 1)) + 1)
        if (!has_page(at, writes)) return 0;
    return end >= size;
}

static uintptr_t chunk_size(int k) { return (uintptr_t)1 << (16 + k); }

static int holds(const struct Heap* heap, const char* pointer) {
    for (int k = heap->count; k--;)
        if (heap->chunks[k] && (uintptr_t)(pointer - heap->chunks[k]) < chunk_size(k)) return 1;
    return 0;
}

static char* take(struct Heap* heap, uintptr_t size) {
    for (; heap->current < CHUNKS; heap->current++, heap->used = 0) {
        const int k = heap->current;
        if (size + MARGIN > chunk_size(k) - heap->used) continue;
        if (!heap->chunks[k] && !(heap->chunks[k] = calloc(1, chunk_size(k)))) return 0;
        if (heap->count <= k) heap->count = k + 1;
        char* block = heap->chunks[k] + heap->used;
        heap->used += size;
        return block + -(uintptr_t)block % MARGIN;
    }
    return 0;
}

void* __ld_trial_allocate(struct Log* log, uintptr_t size, int is_result) {
    if (size >> 32) return 0;
    if (is_result) return take(&log->results, (size | (MARGIN - 1)) + 1);
    const int order = 64 - __builtin_clzll(size + 2 * MARGIN - 1);
    void** block = log->spare[order];
    if (block)
        log->spare[order] = block[0];
    else if (!(block = (void**)take(&log->scratch, (uintptr_t)1 << order)))
        return 0;
    block[1] = (void*)(uintptr_t)order;
    return (char*)block + MARGIN;
}

void __ld_trial_free(struct Log* log, char* pointer) {
    if (holds(&log->scratch, pointer)) {
        void** block = (void**)(pointer - MARGIN);
        void** spare = &log->spare[(uintptr_t)block[1] % 64];
        block[0] = *spare, *spare = block;
    } else if (pointer) {
        log->moves_memory = 1;
    }
}

static uint32_t* slot_of(const struct Log* log, const char* address, uintptr_t size) {
    const uint32_t last = 2 * log->capacity - 1;
    for (uint32_t at = (uintptr_t)address * 0x9e3779b97f4a7c15 >> 32;; at++) {
        uint32_t* slot = &log->index[at & last];
        if (!*slot || (log->words[*slot - 1].address == address && log->words[*slot - 1].size == size)) return slot;
    }
}

static int grow_log(struct Log* log) {
    const uint32_t capacity = log->capacity ? 4 * log->capacity : 256;
    uint32_t* index = capacity ? calloc(capacity, 2 * sizeof *index) : 0;
    struct Word* words = index ? realloc(log->words, capacity * sizeof *words) : 0;
    if (!words) return free(index), 0;
    free(log->index);
    log->words = words, log->index = index, log->capacity = capacity;
    for (uint32_t i = 0; i < log->count; i++) *slot_of(log, words[i].address, words[i].size) = i + 1;
    return 1;
}

static uint64_t current(const struct Word* word) {
    uint64_t bits = 0;
    if (word->size == 8) return memcpy(&bits, word->address, 8), bits;
    for (int i = 0; i < word->size; i++) bits |= (uint64_t)(uint8_t)word->address[i] << 8 * i;
    return bits;
}

static void put(const struct Word* word, uint64_t bits) {
    if (word->size == 8)
        memcpy(word->address, &bits, 8);
    else
        for (int i = 0; i < word->size; i++) word->address[i] = bits >> 8 * i;
}

// Before a run writes there. 0 ends the run.
int __ld_trial_write(struct Log* log, char* pointer, uintptr_t size, int kind, int counts) {
    if (holds(&log->scratch, pointer)) return !size || holds(&log->scratch, pointer + size - 1);
    if (log->has_first && !__ld_trial_reach(pointer, size, 1)) return 0;
    for (uintptr_t at = 0; at < size; at += 8) {
        if (log->count == log->capacity && !grow_log(log)) return 0;
        const uintptr_t part = size - at < 8 ? size - at : 8;
        uint32_t* slot = slot_of(log, pointer + at, part);
        if (!*slot) {
            struct Word* word = &log->words[log->count];
            *word = (struct Word){pointer + at, .size = part, .counts = counts};
            word->before = word->first = current(word);
            *slot = ++log->count;
        }
        struct Word* word = &log->words[*slot - 1];
        word->is_written = 1;
        if (counts < word->counts) word->counts = counts;
        if (kind) word->kind = kind;
    }
    log->moves_memory |= kind == POINTER;
    return 1;
}

static void undo(struct Log* log, int keep) {
    for (struct Word* word = log->words + log->count; word != log->words;) {
        if (!(--word)->is_written) continue;
        put(word, word->before);
        word->is_kept |= keep, word->is_written = 0;
    }
    log->scratch.current = log->results.current = 0;
    log->scratch.used = log->results.used = 0;
    if (log->scratch.count) memset(log->spare, 0, sizeof log->spare);
}

struct Log* __ld_trial_open(int is_strict) {
    struct Log* log = calloc(1, sizeof *log);
    if (!log) abort();
    log->is_strict = is_strict;
    return log;
}

static void discard(struct Log* log) {
    for (int k = 0; k < log->scratch.count; k++) free(log->scratch.chunks[k]);
    for (int k = 0; k < log->results.count; k++) free(log->results.chunks[k]);
    free(log->words), free(log->index), free(log);
}

void __ld_trial_close(struct Log* log) { undo(log, 0), discard(log); }

void __ld_trial_record(struct Log* log) {
    for (uint32_t i = 0; i < log->count; i++) log->words[i].first = current(&log->words[i]);
    log->has_first = 1;
    undo(log, 1);
}

static double as_number(uint64_t bits, int kind) {
    union { uint64_t bits; float single; double both; } word = {bits};
    return kind == FLOAT ? word.single : word.both;
}

// In reverse mode, for each argument with a shadow. A null ends the list of those, which has one for each
// direction, or none where the seeds are unknown. So they are with too many arguments.
void __ld_trial_seeds(struct Log* log, char* pointer, char** shadows) {
    const int k = log->argument_count++;
    if (k < MOST_ARGUMENTS) log->arguments[k].pointer = pointer, log->arguments[k].shadows = shadows;
}

static int matters(const struct Log* log, const struct Word* word) {
    if (word->counts == ALWAYS || log->moves_memory) return 1;
    if (word->counts == NEVER) return 0;
    char** shadows = 0;
    uintptr_t nearest = UINTPTR_MAX / 2;
    for (int k = 0; k < log->argument_count && log->argument_count <= MOST_ARGUMENTS; k++) {
        const uintptr_t distance = word->address - log->arguments[k].pointer;
        if (distance < nearest) nearest = distance, shadows = log->arguments[k].shadows;
    }
    if (!shadows || !*shadows) return 1;
    for (; *shadows; shadows++) {
        const struct Word seed = {*shadows + nearest, .size = word->size};
        if (!__ld_trial_reach(seed.address, seed.size, 0) || as_number(current(&seed), word->kind)) return 1;
    }
    return 0;
}

int __ld_trial_agrees(struct Log* log, int is_good, double relative, double absolute) {
    for (uint32_t i = 0; is_good && i < log->count; i++) {
        const struct Word* word = &log->words[i];
        const uint64_t bits = current(word);
        if (bits == word->first || !(word->is_written || word->is_kept)) continue;
        if (word->kind == FLOAT || word->kind == DOUBLE) {
            const double a = as_number(word->first, word->kind), b = as_number(bits, word->kind);
            is_good = fabs(a - b) <= relative * fabs(a) + absolute || (a != a && b != b) || !matters(log, word);
        } else if (word->kind == LONG_DOUBLE) {
            char* start = word->size == 8 ? word->address : word->address - 8;
            const struct Word* digits = &log->words[*slot_of(log, start, 8) - 1];
            const struct Word* exponent = &log->words[*slot_of(log, start + 8, 2) - 1];
            const union { uint64_t words[2]; long double value; } a = {{digits->first, exponent->first}};
            long double b = 0;
            memcpy(&b, start, 10);
            is_good = fabsl(a.value - b) <= relative * fabsl(a.value) + absolute || !matters(log, digits);
        } else {
            // A count of calls may differ, as it will be put back.
            is_good = word->kind == INTEGER && !log->is_strict && !log->moves_memory;
        }
    }
    undo(log, is_good);
    return is_good;
}

// After the real run. Where that has moved the caller's memory, the log's addresses are stale.
void __ld_trial_finish(struct Log* log) {
    for (uint32_t i = 0; !log->moves_memory && i < log->count; i++) {
        const struct Word* word = &log->words[i];
        if (word->is_kept && current(word) != word->first) put(word, word->first);
    }
    discard(log);
}
