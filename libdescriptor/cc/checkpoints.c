// Running a loop in segments whose tapes are dropped, and made again one by one (see checkpoints.py).
//
// A segment's checkpoint has the loop's variables, the bytes that it touched as it first found them, and
// what it was told by calls that can't be repeated. A replay swaps those bytes in, runs, and swaps
// them out. So it leaves nothing but a tape, and the blocks that were born and freed in the segment.
#include <malloc.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum Pass { REPLAYING, RECORDING, TAPING };
enum { SHEET = 4096, SHEET_WORDS = SHEET / 64, RECENT_SHEETS = 256, MOST_CHAINS = 64 };
enum { MARKS_BYTES = 1, KEEPS_ALIGNMENT = 2 };

struct Bytes {
    char* start;
    uintptr_t used, capacity;
};

// What a segment has touched of SHEET bytes. Those that it has `seen` but not `kept` are its own.
struct Sheet {
    uintptr_t number;
    uint64_t seen[SHEET_WORDS], kept[SHEET_WORDS];
    char* bytes;
    struct Piece* last;  // Shared with the next checkpoint, if nothing has changed.
};

// Runs of a sheet's bytes, each after its offset and its length.
struct Piece {
    char* sheet;
    uintptr_t size;
    char runs[];
};

struct Born {
    char* pointer;
    uintptr_t size, birth;
};

typedef void Free(void* pointer, uintptr_t size, uintptr_t align, int is_deferred);

struct Freed {
    Free* free;
    void* pointer;
    uintptr_t size, align;
};

// The loop's variables follow the last record of each chain: the tape's, and those of its shadows.
struct Frame {
    uintptr_t index, more, kept, dropped;
    char* chains[];
};

struct Segment {
    struct Segment* previous;
    struct Frame* frame;
    uintptr_t end, births, more;
    struct Bytes pieces, survivors, notes;
};

struct Run;
typedef void Stepper(struct Run*, struct Frame*);

// What stands for a chain's last record, with its lowest bit set.
struct Handle {
    struct Run* run;
    char *current, *before, *after;
};

struct Run {
    int pass;  // Compiled code reads this.
    struct Sheet* recent[RECENT_SHEETS];
    Stepper* stepper;
    uintptr_t frame_size, chains, taped_from;
    struct Handle handles[MOST_CHAINS];
    struct Segment *last, *segment;
    void* mark;
    uintptr_t births, at_note, at_survivor, steps_left;
    uintptr_t tape, most_tape, touched, most_touched;
    struct Sheet** sheets;  // Both tables have open addressing.
    struct Born* born;
    uintptr_t sheet_count, sheet_capacity, born_count, born_capacity;
    struct Bytes owned, freed, spare;
};

static struct Sheet no_sheet = {UINTPTR_MAX};

// In bytes. The variable is in megabytes.
static __attribute__((noinline, cold)) uintptr_t read_budget(void) {
    const char* text = getenv("LIBDESCRIPTOR_TAPE_BUDGET");
    if (!text || !*text) return 32000000;
    uintptr_t whole = 0, bytes = 0, unit = 1000000;
    const char* at = text;
    for (; *at >= '0' && *at <= '9'; at++) whole = whole >> 36 ? whole : 10 * whole + *at - '0';
    if (*at == '.')
        for (at++; *at >= '0' && *at <= '9'; at++) bytes += (*at - '0') * (unit /= 10);
    if (!*at) return 1000000 * whole + bytes + 1;
    fprintf(stderr, "libdescriptor: LIBDESCRIPTOR_TAPE_BUDGET is '%s', not a number of megabytes: taking 32\n", text);
    return 32000000;
}

QUICK uintptr_t __ld_tape_budget(void) {
    static uintptr_t budget;
    uintptr_t known = __atomic_load_n(&budget, __ATOMIC_RELAXED);
    if (__builtin_expect(!known, 0)) __atomic_store_n(&budget, known = read_budget(), __ATOMIC_RELAXED);
    return known;
}

static void* zeros(uintptr_t size) {
    void* block = calloc(1, size);
    if (!block) out_of_memory(size);
    return block;
}

static inline void* extend(struct Bytes* bytes, uintptr_t size) {
    if (size > bytes->capacity - bytes->used) {
        bytes->capacity = 2 * bytes->used + size;
        if (!(bytes->start = realloc(bytes->start, bytes->capacity))) out_of_memory(size);
    }
    bytes->used += size;
    return bytes->start + bytes->used - size;
}

#define EACH(type, item, bytes) \
    for (type* item = (type*)(bytes).start; (char*)item != (bytes).start + (bytes).used; item++)

SLOW void diverged(void) {
    fputs("libdescriptor: a loop took another path when it ran again from a checkpoint, as if it depended on "
          "addresses or on another thread: raise LIBDESCRIPTOR_TAPE_BUDGET until its whole tape is kept\n", stderr);
    abort();
}

static inline uintptr_t scattered(uintptr_t key) { return key * 0x9e3779b97f4a7c15 >> 32; }

static struct Sheet** sheet_slot(struct Run* run, uintptr_t number) {
    for (uintptr_t at = scattered(number);; at++) {
        struct Sheet** slot = &run->sheets[at & (run->sheet_capacity - 1)];
        if (!*slot || (*slot)->number == number) return slot;
    }
}

static void rehash_sheets(struct Run* run) {
    struct Sheet** old = run->sheets;
    const uintptr_t count = run->sheet_capacity;
    for (run->sheet_capacity = 16; run->sheet_capacity < 4 * run->sheet_count;) run->sheet_capacity *= 2;
    run->sheets = zeros(run->sheet_capacity * sizeof *old);
    for (uintptr_t i = 0; i < count; i++)
        if (old[i]) *sheet_slot(run, old[i]->number) = old[i];
    free(old);
    for (int i = 0; i < RECENT_SHEETS; i++) run->recent[i] = &no_sheet;
}

static inline struct Sheet* sheet_of(struct Run* run, uintptr_t number) {
    struct Sheet** recent = &run->recent[number % RECENT_SHEETS];
    if ((*recent)->number == number) return *recent;
    if (2 * run->sheet_count >= run->sheet_capacity) rehash_sheets(run);
    struct Sheet** slot = sheet_slot(run, number);
    if (!*slot) *slot = zeros(sizeof **slot), (*slot)->number = number, run->sheet_count++;
    return *recent = *slot;
}

static void keep(struct Run* run, struct Sheet* sheet, uintptr_t word, uint64_t bits) {
    if (!sheet->bytes && !(sheet->bytes = malloc(SHEET))) out_of_memory(SHEET);
    const char* from = (const char*)(sheet->number * SHEET) + 64 * word;
    char* to = sheet->bytes + 64 * word;
    sheet->kept[word] |= bits, run->touched += __builtin_popcountll(bits);
    if (bits == UINT64_MAX) return (void)memcpy(to, from, 64);
    for (; bits; bits &= bits - 1) to[__builtin_ctzll(bits)] = from[__builtin_ctzll(bits)];
}

static __attribute__((noinline)) void see(struct Run* run, uintptr_t at, uintptr_t size, int keeps) {
    for (const uintptr_t end = at + size; at < end;) {
        struct Sheet* sheet = sheet_of(run, at / SHEET);
        const uintptr_t stop = end - at < SHEET - at % SHEET ? end : (at | (SHEET - 1)) + 1;
        for (; at < stop; at = (at | 63) + 1) {
            const uintptr_t word = at % SHEET / 64;
            uint64_t bits = UINT64_MAX << at % 64 & ~sheet->seen[word];
            if (!bits) continue;
            if (stop - (at & -64) < 64) bits &= ~(UINT64_MAX << stop % 64);
            sheet->seen[word] |= bits;
            if (keeps && bits) keep(run, sheet, word, bits);
        }
    }
}

static inline QUICK int has_seen(struct Run* run, uintptr_t at, uintptr_t size) {
    const struct Sheet* sheet = run->recent[at / SHEET % RECENT_SHEETS];
    return sheet->number == at / SHEET && size < 64 && at % 64 + size <= 64 &&
           !(~sheet->seen[at % SHEET / 64] >> at % 64 & (((uint64_t)1 << size) - 1));
}

// Before the loop reads or writes there.
QUICK void __ld_step_touch(struct Run* run, char* pointer, uintptr_t size) {
    if (run->pass == RECORDING && !has_seen(run, (uintptr_t)pointer, size)) see(run, (uintptr_t)pointer, size, 1);
}

void __ld_step_touch_each(struct Run* run, char* pointer, uintptr_t size, intptr_t stride, intptr_t count) {
    if (run->pass != RECORDING || count <= 0) return;
    if (stride < 0) pointer += stride * (count - 1), stride = -stride;
    if (stride <= size) return __ld_step_touch(run, pointer, stride * (count - 1) + size);
    for (; count--; pointer += stride) __ld_step_touch(run, pointer, size);
}

// Memory that is new, and so has nothing to keep.
QUICK void __ld_step_own(struct Run* run, char* pointer, uintptr_t size) {
    if (run->pass == RECORDING && !has_seen(run, (uintptr_t)pointer, size)) see(run, (uintptr_t)pointer, size, 0);
}

// Where to write what the replay must be told, or to read it.
void* __ld_step_note(struct Run* run, uintptr_t size) {
    if (run->pass == TAPING) return run->spare.used = 0, extend(&run->spare, size);
    struct Bytes* notes = &run->segment->notes;
    if (run->pass == RECORDING) return extend(notes, size);
    if (size > notes->used - run->at_note) diverged();
    return notes->start + (run->at_note += size) - size;
}

static inline struct Born* born_slot(struct Run* run, const char* pointer) {
    for (uintptr_t at = scattered((uintptr_t)pointer);; at++) {
        struct Born* slot = &run->born[at & (run->born_capacity - 1)];
        if (!slot->pointer || slot->pointer == pointer) return slot;
    }
}

SLOW void rehash_born(struct Run* run) {
    struct Born* old = run->born;
    const uintptr_t count = run->born_capacity;
    run->born = zeros((run->born_capacity = count ? 4 * count : 256) * sizeof *old);
    for (uintptr_t i = 0; i < count; i++)
        if (old[i].pointer) *born_slot(run, old[i].pointer) = old[i];
    free(old);
}

// After a real allocation.
void __ld_step_born(struct Run* run, char* pointer, uintptr_t size, int flags) {
    if (run->pass != RECORDING) return;
    if (flags & KEEPS_ALIGNMENT) *(char*)__ld_step_note(run, 1) = (uintptr_t)pointer % 64;
    const struct Born born = {pointer, pointer ? size : 0, run->births++};
    if (!pointer) return (void)(*(struct Born*)extend(&run->segment->survivors, sizeof born) = born);
    if (4 * run->born_count >= run->born_capacity) rehash_born(run);
    *born_slot(run, pointer) = born, run->born_count++;
    if (flags & MARKS_BYTES) __ld_step_own(run, pointer, size);
}

// In a replay. A block that outlives the segment is the same one again, since its shadow holds adjoints.
void* __ld_step_reborn(struct Run* run, uintptr_t size, uintptr_t align, int flags) {
    const uintptr_t birth = run->births++, shift = flags & KEEPS_ALIGNMENT ? *(char*)__ld_step_note(run, 1) : 0;
    const struct Bytes* survivors = &run->segment->survivors;
    const struct Born* next = (struct Born*)(survivors->start + run->at_survivor);
    if (run->at_survivor == survivors->used || next->birth != birth)
        return (char*)__ld_alloc(size + shift + 1, flags & KEEPS_ALIGNMENT && align < 64 ? 64 : align) + shift;
    if (next->pointer && next->size != size) diverged();
    run->at_survivor += sizeof *next;
    return next->pointer;
}

// A block of this segment has no more bytes than were asked for, as it will have in the replay.
uintptr_t __ld_step_capacity(struct Run* run, char* pointer) {
    const struct Born* born = run->pass == RECORDING && pointer ? born_slot(run, pointer) : 0;
    return born && born->pointer ? born->size : malloc_usable_size(pointer);
}

// An older block waits for the backward sweep.
void __ld_step_free(struct Run* run, Free* release, char* pointer, uintptr_t size, uintptr_t align) {
    if (run->pass == REPLAYING || !pointer) return;
    if (run->pass == TAPING) return release(pointer, size, align, 1);
    struct Born* hole = born_slot(run, pointer);
    if (!hole->pointer) {
        *(struct Freed*)extend(&run->freed, sizeof(struct Freed)) = (struct Freed){release, pointer, size, align};
        return;
    }
    const uintptr_t last = run->born_capacity - 1;
    for (uintptr_t at = hole - run->born + 1; run->born[at &= last].pointer; at++) {
        const uintptr_t strayed = (at - scattered((uintptr_t)run->born[at].pointer)) & last;
        if (strayed >= ((at - (hole - run->born)) & last)) *hole = run->born[at], hole = &run->born[at];
    }
    hole->pointer = 0, run->born_count--;
    release(pointer, size, align, 0);
}

// After each iteration, with the bytes of tape since the stepper was called. Whether to run another.
int __ld_step_end(struct Run* run, uintptr_t tape, int more) {
    if (run->pass == REPLAYING) return --run->steps_left && more;
    run->tape = tape;
    if (run->pass == TAPING) return more;
    __ld_release(run->mark);
    return more && tape < run->most_tape && run->touched + run->segment->notes.used <= run->most_touched;
}

static uintptr_t next_bit(const uint64_t* words, uintptr_t at, uint64_t flip) {
    for (; at < SHEET; at = (at | 63) + 1) {
        const uint64_t bits = (words[at / 64] ^ flip) >> at % 64;
        if (bits) return at + __builtin_ctzll(bits);
    }
    return SHEET;
}

// Add a sheet's kept bytes to the checkpoint, and return how much memory that took.
static uintptr_t cut_piece(struct Run* run, struct Sheet* sheet) {
    struct Bytes* runs = &run->spare;
    runs->used = 0;
    for (uintptr_t at = 0, end; (at = next_bit(sheet->kept, at, 0)) < SHEET; at = end) {
        end = next_bit(sheet->kept, at, UINT64_MAX);
        memcpy(extend(runs, 4), (uint16_t[]){at, end - at}, 4);
        memcpy(extend(runs, end - at), sheet->bytes + at, end - at);
    }
    if (!runs->used) return 0;
    const struct Piece* last = sheet->last;
    const int is_new = !last || last->size != runs->used || memcmp(last->runs, runs->start, runs->used);
    if (is_new) {
        struct Piece* piece = sheet->last = malloc(sizeof *piece + runs->used);
        if (!piece) out_of_memory(runs->used);
        *piece = (struct Piece){(char*)(sheet->number * SHEET), runs->used};
        memcpy(piece->runs, runs->start, runs->used);
        *(void**)extend(&run->owned, sizeof piece) = piece;
    }
    *(struct Piece**)extend(&run->segment->pieces, sizeof sheet->last) = sheet->last;
    return sizeof sheet->last + is_new * (runs->used + 32);
}

static int by_birth(const void* a, const void* b) {
    return ((const struct Born*)a)->birth < ((const struct Born*)b)->birth ? -1 : 1;
}

// Returns the bytes of the checkpoint, less its notes.
static uintptr_t close_segment(struct Run* run) {
    struct Segment* segment = run->segment;
    uintptr_t bytes = sizeof *segment + run->frame_size;
    for (struct Sheet** slot = run->sheets; slot != run->sheets + run->sheet_capacity; slot++) {
        struct Sheet* sheet = *slot;
        if (!sheet) continue;
        bytes += cut_piece(run, sheet);
        if (next_bit(sheet->seen, 0, 0) == SHEET) {
            free(sheet->bytes), free(sheet), *slot = 0, run->sheet_count--;
        } else {
            memset(sheet->seen, 0, sizeof sheet->seen), memset(sheet->kept, 0, sizeof sheet->kept);
        }
    }
    rehash_sheets(run);
    for (struct Born* born = run->born; born != run->born + run->born_capacity; born++) {
        if (!born->pointer) continue;
        *(struct Born*)extend(&segment->survivors, sizeof *born) = *born;
        bytes += born->size + 2 * sizeof *born, born->pointer = 0;
    }
    if (segment->survivors.used)
        qsort(segment->survivors.start, segment->survivors.used / sizeof(struct Born), sizeof(struct Born), by_birth);
    segment->births = run->births, run->born_count = 0;
    return bytes;
}

static void forget_sheets(struct Run* run) {
    for (uintptr_t i = 0; i < run->sheet_capacity; i++)
        if (run->sheets[i]) free(run->sheets[i]->bytes), free(run->sheets[i]);
    free(run->sheets), free(run->born);
    run->sheets = 0, run->born = 0, run->sheet_capacity = 0;
}

static void end_run(void* pointer) {
    struct Run* run = pointer;
    for (struct Segment *segment = run->last, *previous; segment; segment = previous) {
        previous = segment->previous;
        free(segment->pieces.start), free(segment->survivors.start), free(segment->notes.start);
        free(segment->frame), free(segment);
    }
    EACH(void*, piece, run->owned) free(*piece);
    forget_sheets(run);
    free(run->owned.start), free(run->freed.start), free(run->spare.start), free(run);
}

// Run the rest of a loop. A segment's tape is twice all checkpoints so far, so both grow as a square root.
void __ld_checkpoint_run(Stepper* stepper, struct Frame* frame, uintptr_t size, uintptr_t chains) {
    struct Run* run = zeros(sizeof *run);
    __ld_defer(run, end_run);
    run->stepper = stepper, run->frame_size = size, run->chains = chains, run->mark = __ld_mark();
    for (uintptr_t i = 0; i < chains; i++) run->handles[i] = (struct Handle){run, 0, frame->chains[i]};
    rehash_sheets(run), rehash_born(run);
    const uintptr_t least = __ld_tape_budget() / 64;
    uintptr_t kept = 0, noted = 0, dropped = 0, largest = 0;
    for (run->pass = RECORDING; frame->more && run->pass == RECORDING;) {
        struct Segment* segment = run->segment = zeros(sizeof *segment);
        segment->previous = run->last, run->last = segment;
        segment->frame = memcpy(zeros(size), frame, size);
        run->most_tape = least > 2 * kept ? least : 2 * kept;
        run->most_touched = 2 * largest > run->most_tape ? 2 * largest : run->most_tape;
        run->births = run->touched = 0;
        stepper(run, frame);
        segment->end = frame->index, segment->more = frame->more;
        const uintptr_t bytes = close_segment(run);
        largest = run->touched > largest ? run->touched : largest;
        kept += bytes, noted += segment->notes.used, dropped += run->tape;
        // Where checkpoints turn out larger than the tapes that they replace, the rest keeps its tape.
        const int is_useless = segment->previous && bytes + segment->notes.used > run->tape;
        if (is_useless && kept + noted > 16 * least) run->pass = TAPING;
    }
    forget_sheets(run);
    EACH(struct Freed, freed, run->freed) freed->free(freed->pointer, freed->size, freed->align, 1);
    run->taped_from = frame->index, run->tape = 0, run->mark = 0;
    if (frame->more) stepper(run, frame);
    frame->kept = kept + noted + run->tape, frame->dropped = dropped;
    for (uintptr_t i = 0; i < chains; i++)
        run->handles[i].after = frame->chains[i], frame->chains[i] = (char*)&run->handles[i] + 1;
}

// Memory that is only read may be read-only, or shared with other threads.
static void put_back(char* to, const char* from, uintptr_t size) {
    if (!memcmp(to, from, size)) return;
    uintptr_t i = 0;
    for (; i + 8 <= size; i += 8)
        if (memcmp(to + i, from + i, 8)) memcpy(to + i, from + i, 8);
    for (; i < size; i++)
        if (to[i] != from[i]) to[i] = from[i];
}

static void swap(struct Run* run, int is_in) {
    struct Bytes* saved = &run->spare;
    saved->used = 0;
    EACH(struct Piece*, piece, run->segment->pieces) {
        for (const char* at = (*piece)->runs; at != (*piece)->runs + (*piece)->size;) {
            uint16_t span[2];
            memcpy(span, at, sizeof span);
            char *place = (*piece)->sheet + span[0], *copy = extend(saved, span[1]);
            if (is_in) memcpy(copy, place, span[1]);
            put_back(place, is_in ? at + sizeof span : copy, span[1]);
            at += sizeof span + span[1];
        }
    }
    EACH(struct Born, born, run->segment->survivors) {
        char* copy = extend(saved, born->size);
        if (born->size) memcpy(is_in ? copy : born->pointer, is_in ? born->pointer : copy, born->size);
    }
}

// Make the tape of the iterations that end at `end`, and return the first of them.
uintptr_t __ld_checkpoint_back(char* handle, uintptr_t end) {
    struct Run* run = ((struct Handle*)(handle - 1))->run;
    if (end > run->taped_from) {
        for (uintptr_t i = 0; i < run->chains; i++) run->handles[i].current = run->handles[i].after;
        return run->taped_from;
    }
    if (end == run->taped_from) run->segment = run->last, run->mark = __ld_mark();
    __ld_release(run->mark);
    struct Segment* segment = run->segment;
    if (!segment) {
        for (uintptr_t i = 0; i < run->chains; i++) run->handles[i].current = run->handles[i].before;
        return 0;
    }
    struct Frame* frame = memcpy(__ld_alloc(run->frame_size, 16), segment->frame, run->frame_size);
    run->pass = REPLAYING, run->steps_left = end - frame->index;
    run->births = run->at_note = run->at_survivor = 0;
    swap(run, 1);
    run->stepper(run, frame);
    swap(run, 0);
    if (frame->index != segment->end || frame->more != segment->more) diverged();
    if (run->births != segment->births || run->at_note != segment->notes.used) diverged();
    for (uintptr_t i = 0; i < run->chains; i++) run->handles[i].current = frame->chains[i];
    run->segment = segment->previous;
    return segment->frame->index;
}

void* __ld_checkpoint_record(char* handle) { return ((struct Handle*)(handle - 1))->current; }
