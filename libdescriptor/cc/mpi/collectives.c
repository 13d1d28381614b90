// Collectives. Each is linear, once the ranks that hold the extremes are known, and its transpose is another.

enum { BCAST, REDUCE, GATHER, SCATTER, ALLGATHER, REDUCE_SCATTER, ALLREDUCE, ALLTOALL };
static const char TRANSPOSES[] = {REDUCE, BCAST, SCATTER, GATHER, REDUCE_SCATTER, ALLGATHER, ALLREDUCE, ALLTOALL};

// The count of each packed piece's floats, and then where each starts.
OUTLINED int* packed_counts(const Event* event, const Side* side) {
    int* counts = (int*)scratch(2 * sizeof(int) * event->ranks);
#pragma clang loop vectorize(disable) unroll(disable)
    for (int i = 0, at = 0; i < side->count; at += counts[i++])
        counts[i] = side->pieces[i].count * (side->size / event->width), counts[event->ranks + i] = at;
    return counts;
}

// The collective, or its transpose, on each lane. Every reduction is a sum.
OUTLINED void exchange(const Event* event, int is_backward) {
    const Side* from = is_backward ? &event->received : &event->sent;
    const Side* to = is_backward ? &event->sent : &event->received;
    const Type type = event->width == 8 ? DOUBLE : FLOAT;
    const Comm comm = event->comm;
    const int given = from->bytes / event->width, taken = to->bytes / event->width;
    const int root = event->root, n = event->ranks;
    EACH_LANE(&event->call, is_backward) {
        void* mark = __ld_mark();
        char *in = scratch(from->bytes), *out = scratch(to->bytes);
        const int *ins = packed_counts(event, from), *outs = packed_counts(event, to);
        (is_backward ? give_adjoints : give_tangents)(event, lane, in);
        switch (is_backward ? TRANSPOSES[event->kind] : event->kind) {
            case BCAST: MPI_Bcast(out = event->rank == root ? in : out, taken, type, root, comm); break;
            case REDUCE: MPI_Reduce(in, out, given, type, SUM, root, comm); break;
            case GATHER: MPI_Gatherv(in, given, type, out, outs, outs + n, type, root, comm); break;
            case SCATTER: MPI_Scatterv(in, ins, ins + n, type, out, taken, type, root, comm); break;
            case ALLGATHER: MPI_Allgatherv(in, given, type, out, outs, outs + n, type, comm); break;
            case REDUCE_SCATTER: MPI_Reduce_scatter(in, out, ins, type, SUM, comm); break;
            case ALLREDUCE: MPI_Allreduce(in, out, given, type, SUM, comm); break;
            case ALLTOALL: MPI_Alltoallv(in, ins, ins + n, type, out, outs, outs + n, type, comm); break;
        }
        is_backward ? take_adjoints(event, lane, out) : take_tangents(event, lane, out);
        __ld_release(mark);
    }
}

// At a tie, the lowest rank has the extreme.
OUTLINED void choose(Event* event, const char* values, Op op) {
    const int count = event->sent.bytes / event->width;
    event->chosen = scratch(count);
    void* mark = __ld_mark();
    struct { double value; int rank; }* pairs = (void*)scratch(16L * count);
    for (int i = 0; i < count; i++) pairs[i].value = entry(values, event->width, i), pairs[i].rank = event->rank;
    MPI_Allreduce(IN_PLACE, pairs, count, DOUBLE_INT, op == MIN ? MINLOC : MAXLOC, event->comm);
    for (int i = 0; i < count; i++) event->chosen[i] = pairs[i].rank == event->rank;
    __ld_release(mark);
}

OUTLINED Event begin(int kind, int root, Comm comm) {
    Event event = {.mark = __ld_mark(), .kind = kind, .root = root, .comm = comm, .call = take_call()};
    int is_inter;
    MPI_Comm_test_inter(comm, &is_inter);
    if (is_inter) stop(&event.call, "is a collective on an intercommunicator: merge it first");
    MPI_Comm_rank(comm, &event.rank), MPI_Comm_size(comm, &event.ranks);
    return event;
}

// Before the program's own call, which may overwrite the values.
OUTLINED void derive(Event* event, const void* values, void* buffer, Op op) {
    event->width = event->sent.count ? event->sent.width : event->received.width;
    if (event->width && op != SUM && op != MIN && op != MAX) event->width = MIXED;
    if (!event->sent.bytes || values == IN_PLACE || (event->received.bytes && !buffer)) values = buffer;
    const int is_carrying = carries(event, values);
    if (is_carrying) keep_old(event, buffer);
    if (is_carrying && op != SUM) choose(event, values, op);
    if (is_carrying) exchange(event, 0);
    conclude(event, is_carrying);
}

int EXPORT(Bcast)(void* buffer, int count, Type type, int root, Comm comm) {
    Event event = begin(BCAST, root, comm);
    event.received = whole(RECEIVED, type, count);
    if (event.rank == root) event.sent = event.received;
    derive(&event, buffer, buffer, SUM);
    return MPI_Bcast(buffer, count, type, root, comm);
}

OUTLINED void reduce(int kind, const void* values, void* buffer, int count, Counts counts, Type type, Op op, int root,
                     Comm comm) {
    Event event = begin(kind, root, comm);
    const int pieces = kind == REDUCE_SCATTER ? event.ranks : 1;
    event.sent = side(values == IN_PLACE ? RECEIVED : SENT, type, pieces, count, counts, 0);
    if (kind != REDUCE || event.rank == root)
        event.received = whole(RECEIVED, type, counts ? counts[event.rank] : count);
    derive(&event, values, buffer, op);
}

int EXPORT(Reduce)(const void* values, void* buffer, int count, Type type, Op op, int root, Comm comm) {
    reduce(REDUCE, values, buffer, count, 0, type, op, root, comm);
    return MPI_Reduce(values, buffer, count, type, op, root, comm);
}

int EXPORT(Allreduce)(const void* values, void* buffer, int count, Type type, Op op, Comm comm) {
    reduce(ALLREDUCE, values, buffer, count, 0, type, op, 0, comm);
    return MPI_Allreduce(values, buffer, count, type, op, comm);
}

int EXPORT(Reduce_scatter)(const void* values, void* buffer, Counts counts, Type type, Op op, Comm comm) {
    reduce(REDUCE_SCATTER, values, buffer, 0, counts, type, op, 0, comm);
    return MPI_Reduce_scatter(values, buffer, counts, type, op, comm);
}

int EXPORT(Reduce_scatter_block)(const void* values, void* buffer, int count, Type type, Op op, Comm comm) {
    reduce(REDUCE_SCATTER, values, buffer, count, 0, type, op, 0, comm);
    return MPI_Reduce_scatter_block(values, buffer, count, type, op, comm);
}

OUTLINED void gather(int kind, const void* values, int count, Type type, void* buffer, int each, Counts counts,
                     Counts starts, Type wanted, int root, Comm comm) {
    Event event = begin(kind, root, comm);
    if (kind == ALLGATHER || event.rank == root)
        event.received = side(RECEIVED, wanted, event.ranks, each, counts, starts);
    event.sent = values == IN_PLACE ? piece_of(event.received, event.rank) : whole(SENT, type, count);
    derive(&event, values, buffer, SUM);
}

int EXPORT(Gather)(const void* values, int count, Type type, void* buffer, int each, Type wanted, int root, Comm comm) {
    gather(GATHER, values, count, type, buffer, each, 0, 0, wanted, root, comm);
    return MPI_Gather(values, count, type, buffer, each, wanted, root, comm);
}

int EXPORT(Gatherv)(const void* values, int count, Type type, void* buffer, Counts counts, Counts starts, Type wanted,
                    int root, Comm comm) {
    gather(GATHER, values, count, type, buffer, 0, counts, starts, wanted, root, comm);
    return MPI_Gatherv(values, count, type, buffer, counts, starts, wanted, root, comm);
}

int EXPORT(Allgather)(const void* values, int count, Type type, void* buffer, int each, Type wanted, Comm comm) {
    gather(ALLGATHER, values, count, type, buffer, each, 0, 0, wanted, 0, comm);
    return MPI_Allgather(values, count, type, buffer, each, wanted, comm);
}

int EXPORT(Allgatherv)(const void* values, int count, Type type, void* buffer, Counts counts, Counts starts,
                       Type wanted, Comm comm) {
    gather(ALLGATHER, values, count, type, buffer, 0, counts, starts, wanted, 0, comm);
    return MPI_Allgatherv(values, count, type, buffer, counts, starts, wanted, comm);
}

OUTLINED void scatter(const void* values, int each, Counts counts, Counts starts, Type type, void* buffer, int count,
                      Type wanted, int root, Comm comm) {
    Event event = begin(SCATTER, root, comm);
    if (event.rank == root) event.sent = side(SENT, type, event.ranks, each, counts, starts);
    event.received = buffer == IN_PLACE ? piece_of(event.sent, root) : whole(RECEIVED, wanted, count);
    derive(&event, values, buffer, SUM);
}

int EXPORT(Scatter)(const void* values, int each, Type type, void* buffer, int count, Type wanted, int root,
                    Comm comm) {
    scatter(values, each, 0, 0, type, buffer, count, wanted, root, comm);
    return MPI_Scatter(values, each, type, buffer, count, wanted, root, comm);
}

int EXPORT(Scatterv)(const void* values, Counts counts, Counts starts, Type type, void* buffer, int count, Type wanted,
                     int root, Comm comm) {
    scatter(values, 0, counts, starts, type, buffer, count, wanted, root, comm);
    return MPI_Scatterv(values, counts, starts, type, buffer, count, wanted, root, comm);
}

OUTLINED void all_to_all(const void* values, int each, Counts counts, Counts starts, Type type, void* buffer, int room,
                         Counts rooms, Counts places, Type wanted, Comm comm) {
    Event event = begin(ALLTOALL, 0, comm);
    event.received = side(RECEIVED, wanted, event.ranks, room, rooms, places);
    event.sent = values == IN_PLACE ? event.received : side(SENT, type, event.ranks, each, counts, starts);
    derive(&event, values, buffer, SUM);
}

int EXPORT(Alltoall)(const void* values, int each, Type type, void* buffer, int room, Type wanted, Comm comm) {
    all_to_all(values, each, 0, 0, type, buffer, room, 0, 0, wanted, comm);
    return MPI_Alltoall(values, each, type, buffer, room, wanted, comm);
}

int EXPORT(Alltoallv)(const void* values, Counts counts, Counts starts, Type type, void* buffer, Counts rooms,
                      Counts places, Type wanted, Comm comm) {
    all_to_all(values, 0, counts, starts, type, buffer, 0, rooms, places, wanted, comm);
    return MPI_Alltoallv(values, counts, starts, type, buffer, rooms, places, wanted, comm);
}
