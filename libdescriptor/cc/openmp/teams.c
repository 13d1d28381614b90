// The runtime of a program that uses OpenMP: running a phase on a team, and keeping its threads apart.
#include "../runtime.c"

#include <sched.h>
#include <time.h>

struct Location {
    int unused, flags, more_unused[2];
    const char* text;
};

int omp_get_thread_num(void), omp_get_num_threads(void), omp_get_max_threads(void), omp_get_thread_limit(void);
int omp_get_active_level(void), omp_get_max_active_levels(void), omp_get_dynamic(void), omp_in_parallel(void);
void omp_set_dynamic(int);
int __kmpc_global_thread_num(void*);
void __kmpc_push_num_threads(void*, int, int), __kmpc_fork_call(void*, int, void*, ...), __kmpc_barrier(void*, int);
void __kmpc_critical(void*, int, void*), __kmpc_end_critical(void*, int, void*);
void __kmpc_dispatch_init_8(void*, int, int, int64_t, int64_t, int64_t, int64_t);
int __kmpc_dispatch_next_8(void*, int, int*, int64_t*, int64_t*, int64_t*);

static struct Location nowhere = {0, 2, {0, 0}, ";unknown;unknown;0;0;;"};
#define CALLER &nowhere, __kmpc_global_thread_num(&nowhere)

// The hooks of kmpc.c, as code that is not differentiated calls them. No name stands for all atomic operations.

static _Alignas(8) int32_t unnamed[8], combining[8];

struct Dealt {
    int64_t first, twice_size;
};

int __ld_omp_thread(void) { return omp_get_thread_num(); }
int __ld_omp_sharers(void) { return omp_get_num_threads(); }
void __ld_omp_request(int threads) { __kmpc_push_num_threads(CALLER, threads); }
void __ld_omp_barrier(void) { __kmpc_barrier(CALLER); }
void __ld_omp_lock(void* name) { __kmpc_critical(CALLER, name ? name : unnamed); }
void __ld_omp_unlock(void* name) { __kmpc_end_critical(CALLER, name ? name : unnamed); }
void __ld_omp_combine(void) { __ld_omp_lock(combining); }
void __ld_omp_combined(void) { __ld_omp_unlock(combining); }

void __ld_omp_deal(int64_t first, int64_t count, int64_t chunk) {
    enum { DYNAMIC = 35 };
    __kmpc_dispatch_init_8(CALLER, DYNAMIC, first, first + count - 1, 1, chunk);
}

struct Dealt __ld_omp_next(void) {
    int is_last = 0;
    int64_t first = 0, last, stride;
    const int found = __kmpc_dispatch_next_8(CALLER, &is_last, &first, &last, &stride);
    return (struct Dealt){first, found ? 2 * (last - first + 1) + !!is_last : 0};
}

// Teams

enum { ALONE = 1, DOWNWARDS = 2, GUARDED = 4, WAITS = 8 };  // As in outlining.py.
enum { MOST_HELD = 32 };

typedef __typeof__(arena) Arena;

struct Range {
    uintptr_t start, end;
};

struct Member {
    _Alignas(64) struct Team* team;
    int holds, is_atomic;
    struct Range held[MOST_HELD];  // Where it alone adds to adjoints, or else with others whose additions are atomic.
};

struct Team {
    void (*phase)(int64_t, void*);
    void* frame;
    int size, flags, is_long;
    struct Member* members;
    _Alignas(64) char lock, queue;
    int has_tape;
    Arena lender;  // The arena of the thread that started the team.
    struct Guards* guards;
    struct Event* last;
};

static _Thread_local struct Member* member;
static _Thread_local int requested, reasons_to_be_alone;
static _Thread_local struct Seat {
    int number, size;  // As the program sees them. The size is 0 outside a phase.
} seat;

// The thread that we wait for may have no core to run on.
static void be_patient(int* tries) {
    if (*tries < 2000) {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
    } else if (*tries < 2050) {
        sched_yield();
    } else {
        return (void)nanosleep(&(struct timespec){0, 20000}, 0);
    }
    ++*tries;
}

static void acquire(char* lock) {
    for (int tries = 0; __atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE);) be_patient(&tries);
}

static void release(char* lock) { __atomic_store_n(lock, 0, __ATOMIC_RELEASE); }

int __ld_omp_seat(void) { return seat.size ? seat.number : omp_get_thread_num(); }
int __ld_omp_seats(void) { return seat.size ? seat.size : omp_get_num_threads(); }
int __ld_omp_has_company(void) { return seat.size > 1 || omp_in_parallel(); }
void __ld_omp_ask(int threads) { requested = threads; }
void __ld_omp_alone(int change) { reasons_to_be_alone += change; }

// How many threads libomp would give to a region that started here.
int64_t __ld_omp_size(void) {
    const int wanted = requested > 0 ? requested : omp_get_max_threads(), limit = omp_get_thread_limit();
    requested = 0;
    if (omp_get_active_level() + (seat.size > 1 && !member) >= omp_get_max_active_levels()) return 1;
    return wanted < limit ? wanted : limit;
}

// Each thread has an arena of its own, whose chunks are pieces of the lender's. So one release frees them all.

static void swap_arena(Arena* other) {
    const Arena own = arena;
    arena = *other, *other = own;
}

static void* borrow(uintptr_t size) {
    struct Team* team = member->team;
    acquire(&team->lock);
    swap_arena(&team->lender);
    void* piece = __ld_alloc(size, 64);
    swap_arena(&team->lender);
    release(&team->lock);
    return piece;
}

static void run_deferred(void* last) {
    for (struct Chunk* chunk = last; chunk; chunk = chunk->previous)
        for (struct Deferred* each = chunk->deferred; each; each = each->previous) each->release(each->pointer);
}

static void hand_over_arena(struct Team* team) {
    struct Chunk* chunk = arena.chunk;
    if (!chunk || (!chunk->previous && arena.top == (uintptr_t)(chunk + 1))) return;
    team->has_tape = 1;
    swap_arena(&team->lender);
    __ld_defer(chunk, run_deferred);
    swap_arena(&team->lender);
}

// Each thread checks against a copy of the guards, and adds what it has touched afterwards.

static void copy_guards(struct Guards* copy, const struct Guards* original) {
    *copy = *original;
    for (struct Marks* marks = copy->marks; marks != copy->marks + MARKED_USES; marks++) {
        const struct Line* lines = marks->lines;
        if (!lines) continue;
        if (!(marks->lines = malloc(marks->capacity * sizeof *lines))) stop("libdescriptor: out of memory\n");
        memcpy(marks->lines, lines, marks->capacity * sizeof *lines);
    }
}

static void merge_guards(struct Guards* original, struct Guards* copy) {
    original->channels |= copy->channels | (copy->files != original->files) << SOME_FILE;
    for (int use = 0; use < MARKED_USES; use++) {
        struct Marks *to = &original->marks[use], *from = &copy->marks[use];
        if (from->low < to->low) to->low = from->low;
        if (from->high > to->high) to->high = from->high;
        for (uintptr_t i = 0; i < from->capacity; i++) {
            if (!from->lines[i].bits) continue;
            if (2 * to->used >= to->capacity) make_room(to);
            struct Line* line = line_of(to, from->lines[i].number);
            to->used += !line->bits, line->number = from->lines[i].number, line->bits |= from->lines[i].bits;
        }
        for (uintptr_t i = 0; i < from->listed; i++) mark(to, &from->spans[i]);
        free(from->lines);
    }
}

static void take_seats(struct Team* team, int first, int step) {
    const struct Seat outer = seat;
    for (int i = first; i < team->size; i += step) {
        seat = (struct Seat){team->flags & ALONE && team->flags & DOWNWARDS ? team->size - 1 - i : i, team->size};
        team->phase(seat.number, team->frame);
    }
    seat = outer;
}

static void work(int* id, int* bound, struct Team* team) {
    const int number = omp_get_thread_num(), threads = omp_get_num_threads();
    if (threads < team->size && team->flags & WAITS)
        stop("libdescriptor: the backward sweep of a critical section got fewer threads than the forward one\n");
    Arena own = {.registered = 1, .is_long = team->is_long, .borrow = borrow};
    struct Guards copy, *outer = guards;
    if (team->flags & GUARDED) {
        acquire(&team->lock);
        copy_guards(guards = &copy, team->guards);
        release(&team->lock);
    }
    member = &team->members[number];
    swap_arena(&own);
    take_seats(team, number, threads);
    if (team->flags & GUARDED || arena.chunk) {
        acquire(&team->lock);
        hand_over_arena(team);
        if (team->flags & GUARDED) merge_guards(team->guards, &copy);
        release(&team->lock);
    }
    swap_arena(&own);
    member = 0, guards = outer;
}

void __ld_omp_run(void (*phase)(int64_t, void*), void* frame, int64_t size, int flags) {
    struct Team team = {phase, frame, size, flags & ~(guards ? 0 : GUARDED), .guards = guards};
    if (size == 1 || member || reasons_to_be_alone) team.flags |= ALONE;
    if (team.flags & ALONE) return take_seats(&team, 0, 1);
    struct Member members[size];
    for (int i = 0; i < size; i++) members[i].team = &team, members[i].holds = members[i].is_atomic = 0;
    void* start = __ld_mark();
    team.members = members, team.lender = arena, team.is_long = __ld_tape_is_long();
    const int is_dynamic = omp_get_dynamic();
    if (is_dynamic) omp_set_dynamic(0);
    __ld_omp_request(size);
    __kmpc_fork_call(&nowhere, 1, work, &team);
    if (is_dynamic) omp_set_dynamic(1);
    arena = team.lender;
    if (!team.has_tape) __ld_release(start);
}

static void clear_share(int64_t thread, void* frame) {
    const struct Range* whole = frame;
    const uintptr_t share = (whole->end - whole->start) / seat.size, start = whole->start + thread * share;
    memset((void*)start, 0, thread + 1 < seat.size ? share : whole->end - start);
}

void __ld_omp_clear(char* start, uintptr_t size) {
    enum { LEAST_SHARE = 1 << 16 };
    if (size < 2 * LEAST_SHARE || seat.size || omp_in_parallel()) return (void)memset(start, 0, size);
    const uintptr_t most = size / LEAST_SHARE, threads = omp_get_max_threads();
    struct Range whole = {(uintptr_t)start, (uintptr_t)start + size};
    __ld_omp_run(clear_share, &whole, threads < most ? threads : most, 0);
}

// The number of a dynamic loop's next chunk, or -1. The first counter runs on through all loops of a region, and
// each thread's own has the chunks of those that it has left. They lie 64 bytes apart.
int64_t __ld_omp_claim(int64_t* counters, int64_t thread, int64_t chunks) {
    int64_t *before = counters + 8 * (thread + 1), next = __atomic_load_n(counters, __ATOMIC_RELAXED);
    while (next < *before + chunks)
        if (__atomic_compare_exchange_n(counters, &next, next + 1, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            return next - *before;
    *before += chunks;
    return -1;
}

// Taking and leaving locks are events, which the backward sweep meets in exactly the opposite order.

struct Event {
    struct Event* next;
    int64_t is_undone;
};

void __ld_omp_note(struct Event* event) {
    if (!event) return;
    *event = (struct Event){0, 0};
    struct Event* previous = member ? __atomic_exchange_n(&member->team->last, event, __ATOMIC_ACQ_REL) : 0;
    if (previous) previous->next = event;
}

void __ld_omp_undo(struct Event* event) {
    if (event->next)
        for (int tries = 0; !__atomic_exchange_n(&event->next->is_undone, 0, __ATOMIC_ACQUIRE);) be_patient(&tries);
    __atomic_store_n(&event->is_undone, 1, __ATOMIC_RELEASE);
}

// Adding to adjoints that other threads add to (see contention.py).

// No instruction adds to a long double atomically.
void __ld_omp_add_long(long double* sum, long double term) {
    static char lock;
    acquire(&lock);
    *sum += term;
    release(&lock);
}

// Addresses that a block of iterations may use, about `work` times, for numbers of this `size`.
struct Stream {
    struct Range range;
    uintptr_t work, size, is_irregular;
    uintptr_t shift;  // From there to a private copy, or 0.
};

static int overlap(struct Range a, struct Range b) { return a.start < b.end && b.start < a.end; }

static int is_held(struct Range range) {
    const struct Team* team = member->team;
    for (const volatile struct Member* other = team->members; other != team->members + team->size; other++)
        for (int i = other == member ? 0 : __atomic_load_n(&other->holds, __ATOMIC_SEQ_CST); i--;)
            if (overlap(range, other->held[i]) && !(other->is_atomic && member->is_atomic)) return 1;
    return 0;
}

static void let_go(void) { __atomic_store_n(&member->holds, 0, __ATOMIC_RELEASE); }

// Says what this thread holds, and only then looks at the others. So of two that meet, one at least sees it.
static int try_to_hold(const struct Stream* streams, int count) {
    int holds = 0, is_free = 1;
    for (const struct Stream* each = streams; each != streams + count; each++) {
        if (each->shift) continue;
        struct Range range = each->range;
        if (holds == MOST_HELD) {
            const struct Range last = member->held[--holds];
            range.start = last.start < range.start ? last.start : range.start;
            range.end = last.end > range.end ? last.end : range.end;
        }
        member->held[holds++] = range;
    }
    __atomic_store_n(&member->holds, holds, __ATOMIC_SEQ_CST);
    for (int i = 0; i < holds && is_free; i++) is_free = !is_held(member->held[i]);
    return is_free;
}

// Only the head of the queue keeps its claim while it waits, so no two wait for each other.
static void hold(const struct Stream* streams, int count) {
    if (try_to_hold(streams, count)) return;
    let_go();
    acquire(&member->team->queue);
    for (int tries = 0; !try_to_hold(streams, count);) be_patient(&tries);
    release(&member->team->queue);
}

static uintptr_t entries(const struct Stream* stream) { return (stream->range.end - stream->range.start) / stream->size; }

// The first `adds` streams are added to, and the rest are read or cleared. Returns whether to add atomically.
int __ld_omp_enter(struct Stream* streams, int adds, int count) {
    // A copy is cheap if each entry gets this many additions, and too dear if it has that many entries for each.
    enum { DENSE = 8, SPARSE = 8 };
    uintptr_t work = 0;
    int may_copy = 1, is_atomic = 0;
    for (int i = 0; i < adds; i++) {
        streams[i].range.start &= -streams[i].size;
        streams[i].shift = 0, work += streams[i].work;
        for (int k = adds; k < count; k++) may_copy &= !overlap(streams[i].range, streams[k].range);
    }
    if (!member) return 0;
    for (int i = 0; i < adds; i++) is_atomic |= streams[i].is_irregular && entries(&streams[i]) / SPARSE > work;
    member->is_atomic = is_atomic;
    for (struct Stream* each = streams; each != streams + adds && may_copy && !is_atomic; each++) {
        if (entries(each) / SPARSE > work || (entries(each) > each->work / DENSE && !is_held(each->range))) continue;
        void* copy = calloc(entries(each) + 1, each->size);
        if (copy) each->shift = (uintptr_t)copy - each->range.start;
    }
    hold(streams, adds);
    return is_atomic;
}

// A range may be wider than what the program has, but there the copy is still zero.
#define ADD_COPY(Type)                                                                \
    for (Type* at = (Type*)piece.range.start; at < (Type*)piece.range.end; at++)      \
        if (*(Type*)((char*)at + stream->shift) != 0) *at += *(Type*)((char*)at + stream->shift)

// Piece by piece, and each thread starts at another, so that they seldom wait.
static void hand_in(const struct Stream* stream) {
    enum { PIECE = 1 << 15 };
    const struct Range whole = stream->range;
    const uintptr_t pieces = (whole.end - whole.start + PIECE - 1) / PIECE;
    for (uintptr_t i = 0; i < pieces; i++) {
        const uintptr_t start = whole.start + (i + pieces * seat.number / seat.size) % pieces * PIECE;
        const struct Stream piece = {{start, whole.end - start > PIECE ? start + PIECE : whole.end}};
        hold(&piece, 1);
        if (stream->size == sizeof(double)) {
            ADD_COPY(double);
        } else {
            ADD_COPY(float);
        }
        let_go();
    }
    free((void*)(whole.start + stream->shift));
}

void __ld_omp_leave(struct Stream* streams, int adds) {
    if (member) let_go();
    for (int i = 0; i < adds; i++)
        if (streams[i].shift) hand_in(&streams[i]);
}
