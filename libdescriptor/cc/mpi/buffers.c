// The shadows of a call's buffers, and moving them to and from packed memory.
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define OUTLINED static __attribute__((noinline))

void *__ld_alloc(uintptr_t size, uintptr_t align), *__ld_mark(void), __ld_release(void*);

enum { SENT, RECEIVED, MOST_LANES = 8, MIXED = -1 };

// Tangents, which go as the values do, or else adjoints, which go the other way later. Nested derivatives have
// several lanes. A buffer without a shadow is null. Unless `is_strict`, nothing reads what it receives.
typedef struct {
    char* buffers[2];
    int is_backward, is_strict;
} Lane;

// With `rewinds`, the reverse sweep puts back what the call overwrites, also in the lanes from `first_rewound` on.
typedef struct {
    const char* where;
    int count, rewinds, first_rewound;
    Lane lanes[MOST_LANES];
} Call;

typedef struct {
    long start;  // In bytes.
    int count;
} Piece;

// What a rank sends or receives: one piece of a buffer, or one for each rank.
typedef struct {
    Type type;
    int buffer, is_plain, size, count;
    int width;  // Of its floats. 0 for integers, and MIXED for anything else.
    long bytes;
    Piece* pieces;
} Side;

// `root` and `tag` are also the other rank and the tag of a message. `chosen` marks this rank's extremes.
typedef struct Event {
    struct Event* previous;
    void* mark;
    int kind, root, tag, rank, ranks, width;
    Comm comm;
    Side sent, received;
    char *chosen, *buffer, *old;
    Call call;
} Event;

static _Thread_local Call next;
static _Thread_local Event** events;

void EXPORT(at)(const char* where) { next.where = where; }

void EXPORT(record)(Event** list, int rewinds) {
    *(events = list) = 0;
    next.rewinds = rewinds, next.first_rewound = next.count;
}

static void say(const char* where, const char* text) {
    fprintf(stderr, "%.*s %s\n", (int)strlen(where) - 1, where, text);
}

// MPICH's launcher drops what it has not yet read from a rank that aborts. This waits ten seconds at most.
static void wait_until_heard(void) {
    fflush(0);
    for (int tries = 0, unread = 0; tries < 10000; tries++, usleep(1000))
        if (isatty(STDERR_FILENO) || ioctl(STDERR_FILENO, FIONREAD, &unread) || unread <= 0) return;
}

OUTLINED void stop(const Call* call, const char* reason) {
    say(call->where, reason);
    wait_until_heard();
    MPI_Abort(WORLD, 1);
    abort();
}

void EXPORT(lane)(int is_backward, int is_strict, char* sent, char* received) {
    if (next.count == MOST_LANES) stop(&next, "carries more than 8 derivatives at once");
    next.lanes[next.count++] = (Lane){{sent, received}, is_backward, is_strict};
}

OUTLINED Call take_call(void) {
    const Call call = next;
    next.count = next.rewinds = 0;
    return call;
}

static char* scratch(long bytes) { return __ld_alloc(bytes + 1, 16); }

OUTLINED int lanes(const Call* call, int is_backward) {
    int count = 0;
    for (int i = 0; i < call->count; i++) count += call->lanes[i].is_backward == is_backward;
    return count;
}

#define EACH_LANE(call, backward) \
    for (const Lane* lane = (call)->lanes; lane != (call)->lanes + (call)->count; lane++) \
        if (lane->is_backward == backward)

OUTLINED int is_named(Type type, int counts[3]) {
    int combiner;
    MPI_Type_get_envelope(type, counts, counts + 1, counts + 2, &combiner);
    return combiner == COMBINER_NAMED;
}

OUTLINED int width_of(Type type) {
    int counts[3], width = 0;
    if (is_named(type, counts)) {
        char name[LONGEST_NAME + 2] = " ";
        MPI_Type_get_name(type, name + 1, counts);
        strcat(name, " ");
        if (strstr(" MPI_DOUBLE MPI_DOUBLE_PRECISION MPI_REAL8 MPI_C_DOUBLE_COMPLEX MPI_CXX_DOUBLE_COMPLEX "
                   "MPI_DOUBLE_COMPLEX ", name))
            return 8;
        if (strstr(" MPI_FLOAT MPI_REAL MPI_REAL4 MPI_C_COMPLEX MPI_C_FLOAT_COMPLEX MPI_CXX_FLOAT_COMPLEX MPI_COMPLEX ",
                   name))
            return 4;
        MPI_Type_size(type, counts);
        const int has_floats = strstr(name, "DOUBLE") || strstr(name, "FLOAT") || strstr(name, "REAL");
        return has_floats || counts[0] == 1 || strstr(name, "COMPLEX") ? MIXED : 0;
    }
    Type* parts = (Type*)scratch(counts[2] * sizeof(Type));
    MPI_Type_get_contents(type, counts[0], counts[1], counts[2], (int*)scratch(4L * counts[0]),
                          (long*)scratch(8L * counts[1]), parts);
    for (int i = 0, unused[3]; i < counts[2]; i++) {
        const int part = width_of(parts[i]);
        width = i && part != width ? MIXED : part;
        if (!is_named(parts[i], unused)) MPI_Type_free(parts + i);
    }
    return width;
}

// Without `counts` each piece has `count` items, and without `starts` they follow each other.
OUTLINED Side side(int buffer, Type type, int pieces, int count, Counts counts, Counts starts) {
    Side made = {type, buffer, 1, type == DOUBLE ? 8 : 4, pieces, .pieces = (Piece*)scratch(pieces * sizeof(Piece))};
    long lower, extent = made.size, items = 0;
    made.width = type == INT ? 0 : made.size;
    if (type != DOUBLE && type != FLOAT && type != INT) {
        int unused[3];
        MPI_Type_size(type, &made.size);
        MPI_Type_get_extent(type, &lower, &extent);
        made.is_plain = is_named(type, unused) && extent == made.size, made.width = width_of(type);
    }
#pragma clang loop vectorize(disable) unroll(disable)
    for (int i = 0; i < pieces; items += made.pieces[i++].count)
        made.pieces[i] = (Piece){(starts ? starts[i] : items) * extent, counts ? counts[i] : count};
    made.bytes = items * made.size;
    return made;
}

static Side whole(int buffer, Type type, int count) { return side(buffer, type, 1, count, 0, 0); }

static Side piece_of(Side all, int rank) {
    all.pieces += rank, all.count = 1, all.bytes = (long)all.pieces->count * all.size;
    return all;
}

OUTLINED void pack(const Side* side, const char* buffer, char* packed) {
    for (const Piece* piece = side->pieces; piece != side->pieces + side->count; piece++) {
        const long bytes = (long)piece->count * side->size;
        if (side->is_plain || !bytes)
            memcpy(packed, buffer + piece->start, bytes);
        else
            MPI_Pack(buffer + piece->start, piece->count, side->type, packed, bytes, &(int){0}, WORLD);
        packed += bytes;
    }
}

OUTLINED void unpack(const Side* side, char* buffer, const char* packed) {
    for (const Piece* piece = side->pieces; piece != side->pieces + side->count; piece++) {
        const long bytes = (long)piece->count * side->size;
        if (side->is_plain || !bytes)
            memcpy(buffer + piece->start, packed, bytes);
        else
            MPI_Unpack(packed, bytes, &(int){0}, buffer + piece->start, piece->count, side->type, WORLD);
        packed += bytes;
    }
}

// Between the receiving buffers and `old`.
OUTLINED void move_old(const Event* event, int restores) {
    const Call* call = &event->call;
    char* old = event->old;
    for (int i = call->first_rewound - 1; old && i < call->count; i++, old += event->received.bytes) {
        char* buffer = i < call->first_rewound ? event->buffer : call->lanes[i].buffers[RECEIVED];
        if (buffer) restores ? unpack(&event->received, buffer, old) : pack(&event->received, buffer, old);
    }
}

OUTLINED void keep_old(Event* event, void* buffer) {
    if (!event->call.rewinds || event->received.buffer != RECEIVED) return;
    event->buffer = buffer;
    event->old = scratch(event->received.bytes * (1 + event->call.count - event->call.first_rewound));
    move_old(event, 0);
}

static double entry(const char* packed, int width, long i) {
    return width == 8 ? ((const double*)packed)[i] : ((const float*)packed)[i];
}

// Whether an event's floats need derivatives. `values` is the buffer of a side that is not empty.
OUTLINED int carries(Event* event, const void* values) {
    const Side* sides[] = {&event->sent, &event->received};
    for (int i = 0; i < 2; i++) {
        if (sides[i]->bytes > INT_MAX - 64) stop(&event->call, "moves more than 2 GB: send it in parts");
        for (const Lane* lane = event->call.lanes; lane != event->call.lanes + event->call.count; lane++) {
            if (!sides[i]->bytes || !event->width) continue;
            if (event->width == MIXED && lane->buffers[sides[i]->buffer])
                stop(&event->call, "moves active data with a datatype or an operation that has no derivative: use a "
                                   "datatype of doubles alone, or of floats alone, and MPI_SUM, MPI_MIN or MPI_MAX");
            if (!values) stop(&event->call, "moves floats from MPI_BOTTOM: give the address of their array");
            if (i == SENT && sides[i]->buffer == RECEIVED && !lane->is_strict && !lane->buffers[RECEIVED])
                stop(&event->call, "sends active data from memory that has no shadow: give it one (enzyme_dup)");
        }
    }
    return event->width > 0 && event->call.count;
}

// Keep it for the reverse sweep, if there is one.
OUTLINED void conclude(Event* event, int is_carrying) {
    if (!is_carrying || !lanes(&event->call, 1)) return __ld_release(event->mark);
    event->previous = *events;
    *events = memcpy(scratch(sizeof *event), event, sizeof *event);
}

#define LOST "sends active data to memory that has no shadow: give one to the buffer that receives it (enzyme_dup)"

OUTLINED void keep_chosen(const Event* event, char* packed) {
    for (long i = 0; event->chosen && i < event->sent.bytes / event->width; i++)
        if (!event->chosen[i]) memset(packed + i * event->width, 0, event->width);
}

OUTLINED void give_tangents(const Event* event, const Lane* lane, char* packed) {
    const char* shadow = lane->buffers[event->sent.buffer];
    shadow ? pack(&event->sent, shadow, packed) : (void)memset(packed, 0, event->sent.bytes);
    keep_chosen(event, packed);
}

OUTLINED void take_tangents(const Event* event, const Lane* lane, const char* packed) {
    char* shadow = lane->buffers[event->received.buffer];
    if (shadow) return unpack(&event->received, shadow, packed);
    for (long i = 0; lane->is_strict && i < event->received.bytes / event->width; i++)
        if (entry(packed, event->width, i) != 0) stop(&event->call, LOST);
}

// A rank that took floats for constants answers with these NaNs, which survive a sum.
static const uint64_t UNKNOWN_DOUBLE = 0x7ff8c0de0c0de0c0;
static const uint32_t UNKNOWN_FLOAT = 0x7fcc0de0;

OUTLINED void give_adjoints(const Event* event, const Lane* lane, char* packed) {
    const Side* side = &event->received;
    char* shadow = lane->buffers[side->buffer];
    if (shadow) {
        pack(side, shadow, packed);
        return unpack(side, shadow, memset(scratch(side->bytes), 0, side->bytes));
    }
    memset(packed, 0, side->bytes);
    for (long at = 0; lane->is_strict && at < side->bytes; at += event->width)
        memcpy(packed + at, event->width == 8 ? (void*)&UNKNOWN_DOUBLE : (void*)&UNKNOWN_FLOAT, event->width);
}

#define ADD(Real, Bits, unknown)                                       \
    for (long i = 0; i < piece.bytes / (long)sizeof(Real); i++) {      \
        is_lost |= ((const Bits*)packed)[i] == unknown;                \
        ((Real*)sums)[i] += ((const Real*)packed)[i];                  \
    }

// Piece by piece, since the pieces that a rank sends may overlap.
OUTLINED void take_adjoints(const Event* event, const Lane* lane, char* packed) {
    char* shadow = lane->buffers[event->sent.buffer];
    int is_lost = 0;
    keep_chosen(event, packed);
    for (int rank = 0; shadow && rank < event->sent.count; rank++) {
        const Side piece = piece_of(event->sent, rank);
        char* sums = piece.is_plain ? shadow + piece.pieces->start : scratch(piece.bytes);
        if (!piece.is_plain) pack(&piece, shadow, sums);
        if (event->width == 8) {
            ADD(double, uint64_t, UNKNOWN_DOUBLE)
        } else {
            ADD(float, uint32_t, UNKNOWN_FLOAT)
        }
        if (!piece.is_plain) unpack(&piece, shadow, sums);
        packed += piece.bytes;
    }
    if (is_lost) stop(&event->call, LOST);
}
