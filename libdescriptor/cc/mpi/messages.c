// Messages between two ranks.
//
// A send never waits: it goes from a copy. A receive is made when the program waits for it. So a message leaves
// at one moment and arrives at a later one, and its adjoint can go back between the same two in the reverse sweep.
// Tangents and adjoints travel as *notes*, under the largest tag, and the program's wildcards never see them.
#include <sched.h>

enum { SEND = -1, RECEIVE = -2, SECONDS_BEFORE_NOTICE = 60 };

typedef struct Note {
    struct Note* next;
    Comm comm;
    int source, tag, is_backward, bytes;
    _Alignas(16) char data[];
} Note;

typedef struct Outgoing {
    struct Outgoing* next;
    Request request;
    void* memory;
    const char* where;
} Outgoing;

// `token` is the request that the program holds. A probe has no datatype.
typedef struct Receive {
    struct Receive* next;
    Request token;
    void* buffer;
    int count, source, tag, is_done, error;
    Type type;
    Comm comm;
    Status status;
    Call call;
} Receive;

static _Thread_local Note* early;  // Those that came before they were wanted. Each list has its oldest first.
static _Thread_local Receive* posted;
static _Thread_local Outgoing *outgoing, *last_outgoing;

OUTLINED int note_tag(void) {
    int *largest, is_set;
    MPI_Comm_get_attr(WORLD, TAG_UB, &largest, &is_set);
    return *largest;
}

OUTLINED void* memory(long bytes) {
    void* made = malloc(bytes + 1);
    if (!made) stop(&next, "has no memory for a copy of its message");
    return made;
}

// A rank that runs the plain function never answers, and only a long wait can show that.
OUTLINED void keep_waiting(const char* where, double* due) {
    if (!*due) *due = MPI_Wtime() + SECONDS_BEFORE_NOTICE;
    if (MPI_Wtime() < *due) return;
    say(where, "has waited a minute for the other rank, which must be in a derivative of the same mode too");
    *due = __builtin_inf();
}

OUTLINED void retire_sends(int waits) {
    for (double due = 0; outgoing;) {
        Outgoing* first = outgoing;
        int is_done;
        MPI_Test(&first->request, &is_done, NO_STATUS);
        if (!is_done && !waits) return;
        if (is_done)
            outgoing = first->next, free(first->memory), free(first);
        else
            keep_waiting(first->where, &due);
    }
}

// It frees `data` later. An adjoint must be taken, or it would stay behind and pass for a later one.
OUTLINED int post(const Event* event, void* data, int count, Type type, int tag, int is_adjoint) {
    Outgoing* sending = memory(sizeof *sending);
    *sending = (Outgoing){0, NO_REQUEST, data, event->call.where};
    *(outgoing ? &last_outgoing->next : &outgoing) = sending;
    last_outgoing = sending;
    const int error =
        (is_adjoint ? MPI_Issend : MPI_Isend)(data, count, type, event->root, tag, event->comm, &sending->request);
    retire_sends(0);
    return error;
}

OUTLINED void post_note(const Event* event, int is_backward) {
    const long each = is_backward ? event->received.bytes : event->sent.bytes;
    const long bytes = each * lanes(&event->call, is_backward);
    if (bytes > INT_MAX - 64) stop(&event->call, "moves more than 2 GB: send it in parts");
    if (!bytes) return;
    Note* note = memory(sizeof *note + bytes);
    *note = (Note){.tag = event->tag, .is_backward = is_backward, .bytes = bytes};
    char* packed = note->data;
    EACH_LANE(&event->call, is_backward) {
        (is_backward ? give_adjoints : give_tangents)(event, lane, packed);
        packed += each;
    }
    post(event, note, sizeof *note + bytes, BYTE, note_tag(), is_backward);
}

OUTLINED void set_aside(const Status* found, Comm comm) {
    int bytes;
    MPI_Get_count(found, BYTE, &bytes);
    Note *note = memory(bytes), **end = &early;
    MPI_Recv(note, bytes, BYTE, found->source, found->tag, comm, NO_STATUS);
    note->next = 0, note->comm = comm, note->source = found->source;
    while (*end) end = &(*end)->next;
    *end = note;
}

// The notes for one rank and one tag come in the order in which they are wanted.
OUTLINED void take_note(const Event* event, int is_backward) {
    const long each = is_backward ? event->sent.bytes : event->received.bytes;
    const long bytes = each * lanes(&event->call, is_backward);
    for (Note** link = &early; bytes; link = &(*link)->next) {
        for (double due = 0; !*link;) {
            Status found;
            int is_there;
            MPI_Iprobe(event->root, note_tag(), event->comm, &is_there, &found);
            is_there ? set_aside(&found, event->comm) : keep_waiting(event->call.where, &due);
        }
        Note* note = *link;
        if (note->comm != event->comm || note->source != event->root || note->tag != event->tag ||
            note->is_backward != is_backward)
            continue;
        if (note->bytes != bytes) stop(&event->call, "meets a rank in another kind of derivative: take the same");
        char* packed = note->data;
        EACH_LANE(&event->call, is_backward) {
            is_backward ? take_adjoints(event, lane, packed) : take_tangents(event, lane, packed);
            packed += each;
        }
        *link = note->next;
        return free(note);
    }
}

OUTLINED int send(const Call* call, int buffer, const void* values, int count, Type type, int rank, int tag,
                  Comm comm) {
    if (rank == PROC_NULL) return 0;
    if (tag == note_tag()) stop(call, "uses the tag MPI_TAG_UB, which derivatives need: use a smaller one");
    Event event = {.mark = __ld_mark(), .kind = SEND, .root = rank, .tag = tag, .comm = comm, .call = *call};
    event.sent = whole(buffer, type, count), event.width = event.sent.width;
    const int is_carrying = carries(&event, values), is_plain = event.sent.is_plain;
    char* copy = memory(event.sent.bytes);
    pack(&event.sent, values, copy);
    const int error = post(&event, copy, is_plain ? count : event.sent.bytes, is_plain ? type : PACKED, tag, 0);
    if (is_carrying) post_note(&event, 0);
    conclude(&event, is_carrying);
    return error;
}

OUTLINED void deliver(Receive* r, const Status* found) {
    r->is_done = 1, r->status = *found;
    if (r->type == NO_TYPE) return;
    int count = 0;
    if (r->source != PROC_NULL) MPI_Get_count(found, r->type, &count);
    Event event = {.mark = __ld_mark(), .kind = RECEIVE, .root = found->source, .tag = found->tag, .comm = r->comm};
    event.call = r->call, event.received = whole(RECEIVED, r->type, count < 0 ? 1 : count > r->count ? 0 : count);
    event.width = event.received.width;
    const int is_carrying = carries(&event, r->buffer);
    if (is_carrying && count < 0) stop(&r->call, "receives only part of an item of its datatype: receive whole ones");
    if (is_carrying) keep_old(&event, r->buffer);
    r->error = MPI_Recv(r->buffer, r->count, r->type, found->source, found->tag, r->comm, &r->status);
    if (is_carrying) take_note(&event, 0);
    conclude(&event, is_carrying);
}

// Whether it has its message, which it looks for from `source`. Receives that were posted earlier choose first.
OUTLINED int match(Receive* r, int source, int waits) {
    Status found = {.source = PROC_NULL, .tag = ANY_TAG};
    for (int is_there = 1; !r->is_done;) {
        waits ? MPI_Probe(source, r->tag, r->comm, &found) : MPI_Iprobe(source, r->tag, r->comm, &is_there, &found);
        if (!is_there) return 0;
        if (source == PROC_NULL) return deliver(r, &found), 1;
        Receive* first = posted;
        while (first && first != r &&
               (first->is_done || first->comm != r->comm || (first->tag != ANY_TAG && first->tag != found.tag) ||
                (first->source != ANY_SOURCE && first->source != found.source)))
            first = first->next;
        if (found.tag == note_tag())
            set_aside(&found, r->comm);
        else if (first && first != r)
            match(first, found.source, 1);
        else
            deliver(r, &found);
    }
    return 1;
}

OUTLINED int receive(Call call, void* buffer, int count, Type type, int source, int tag, Comm comm, Status* status) {
    Receive r = {0, NO_REQUEST, buffer, count, source, tag, .type = type, .comm = comm, .call = call};
    match(&r, source, 1);
    if (status != NO_STATUS) *status = r.status;
    return r.error;
}

int EXPORT(Send)(const void* values, int count, Type type, int rank, int tag, Comm comm) {
    const Call call = take_call();
    return send(&call, SENT, values, count, type, rank, tag, comm);
}

int EXPORT(Isend)(const void* values, int count, Type type, int rank, int tag, Comm comm, Request* request) {
    const Call call = take_call();
    MPI_Isend(0, 0, BYTE, PROC_NULL, 0, comm, request);
    return send(&call, SENT, values, count, type, rank, tag, comm);
}

int EXPORT(Recv)(void* buffer, int count, Type type, int source, int tag, Comm comm, Status* status) {
    return receive(take_call(), buffer, count, type, source, tag, comm, status);
}

int EXPORT(Sendrecv)(const void* values, int count, Type type, int rank, int tag, void* buffer, int room,
                     Type wanted, int source, int wanted_tag, Comm comm, Status* status) {
    const Call call = take_call();
    return send(&call, SENT, values, count, type, rank, tag, comm)
               ?: receive(call, buffer, room, wanted, source, wanted_tag, comm, status);
}

int EXPORT(Sendrecv_replace)(void* buffer, int count, Type type, int rank, int tag, int source, int wanted_tag,
                             Comm comm, Status* status) {
    const Call call = take_call();
    return send(&call, RECEIVED, buffer, count, type, rank, tag, comm)
               ?: receive(call, buffer, count, type, source, wanted_tag, comm, status);
}

int EXPORT(Irecv)(void* buffer, int count, Type type, int source, int tag, Comm comm, Request* request) {
    const Call call = take_call();
    if (source == PROC_NULL || (!call.count && !posted && tag != ANY_TAG))
        return MPI_Irecv(buffer, count, type, source, tag, comm, request);
    const int error = MPI_Recv_init(buffer, count, type, source, tag, comm, request);
    if (error) return error;
    Receive** end = &posted;
    while (*end) end = &(*end)->next;
    *end = memory(sizeof **end);
    **end = (Receive){0, *request, buffer, count, source, tag, .type = type, .comm = comm, .call = call};
    return 0;
}

int EXPORT(Probe)(int source, int tag, Comm comm, Status* status) {
    return receive(take_call(), 0, 0, NO_TYPE, source, tag, comm, status);
}

int EXPORT(Iprobe)(int source, int tag, Comm comm, int* is_there, Status* status) {
    Receive r = {.source = source, .tag = tag, .type = NO_TYPE, .comm = comm};
    if ((*is_there = match(&r, source, 0)) && status != NO_STATUS) *status = r.status;
    return 0;
}

OUTLINED Receive** link_of(Request request) {
    Receive** link = &posted;
    while (*link && (*link)->token != request) link = &(*link)->next;
    return link;
}

OUTLINED int is_ready(Request request) {
    Receive* r = *link_of(request);
    int is_done = 1;
    if (r) return match(r, r->source, 0);
    if (request != NO_REQUEST) MPI_Request_get_status(request, &is_done, &(Status){0});
    return is_done;
}

OUTLINED int wait_for(Request* request, Status* statuses, int index) {
    Status* status = statuses == NO_STATUS ? NO_STATUS : statuses + index;
    Receive **link = link_of(*request), *r = *link;
    if (!r) return MPI_Wait(request, status);
    match(r, r->source, 1);
    if (status != NO_STATUS) *status = r->status;
    const int error = r->error ?: MPI_Request_free(request);
    *link = r->next;
    free(r);
    return error;
}

OUTLINED int wait_for_all(int count, Request* requests, Status* statuses) {
    int error = 0;
    for (int i = 0; i < count; i++) error = wait_for(requests + i, statuses, i) ?: error;
    return error;
}

// How many are complete, up to `most`, or UNDEFINED if none is active.
OUTLINED int finish_some(int count, Request* requests, int most, int* indices, Status* statuses, int waits) {
    for (int done = 0, active = 0;; sched_yield()) {
        for (int i = 0; i < count && done < most; i++) {
            active += requests[i] != NO_REQUEST;
            if (requests[i] == NO_REQUEST || !is_ready(requests[i])) continue;
            wait_for(requests + i, statuses, done);
            indices[done++] = i;
        }
        if (done || !active || !waits) return active ? done : UNDEFINED;
    }
}

int EXPORT(Wait)(Request* request, Status* status) { return wait_for(request, status, 0); }
int EXPORT(Waitall)(int count, Request* requests, Status* statuses) { return wait_for_all(count, requests, statuses); }

int EXPORT(Test)(Request* request, int* is_done, Status* status) {
    return (*is_done = is_ready(*request)) ? wait_for(request, status, 0) : 0;
}

int EXPORT(Testall)(int count, Request* requests, int* is_done, Status* statuses) {
    *is_done = 1;
    for (int i = 0; i < count; i++) *is_done &= is_ready(requests[i]);
    return *is_done ? wait_for_all(count, requests, statuses) : 0;
}

int EXPORT(Waitany)(int count, Request* requests, int* index, Status* status) {
    *index = UNDEFINED;
    return finish_some(count, requests, 1, index, status, 1), 0;
}

int EXPORT(Testany)(int count, Request* requests, int* index, int* is_done, Status* status) {
    *index = UNDEFINED;
    return *is_done = finish_some(count, requests, 1, index, status, 0) != 0, 0;
}

int EXPORT(Waitsome)(int count, Request* requests, int* done, int* indices, Status* statuses) {
    return *done = finish_some(count, requests, count, indices, statuses, 1), 0;
}

int EXPORT(Testsome)(int count, Request* requests, int* done, int* indices, Status* statuses) {
    return *done = finish_some(count, requests, count, indices, statuses, 0), 0;
}
