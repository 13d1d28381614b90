// What a derivative calls in place of MPI (see compiler/autodiff/libraries/mpi.py).
#include "abi.h"
#include "buffers.c"
#include "collectives.c"
#include "messages.c"

// A communicator or a datatype that the program has freed, and the derivative may still need.
typedef struct Doomed {
    struct Doomed* next;
    int (*release)(Handle*);
    Handle handle;
} Doomed;

static _Thread_local Doomed* doomed;

OUTLINED int release_later(int (*release)(Handle*), Handle* handle, Handle none) {
    if (!events && !posted) return release(handle);
    Doomed* added = memory(sizeof *added);
    *added = (Doomed){doomed, release, *handle};
    doomed = added, *handle = none;
    return 0;
}

int EXPORT(Comm_free)(Comm* comm) { return release_later(MPI_Comm_free, comm, NO_COMM); }
int EXPORT(Type_free)(Type* type) { return release_later(MPI_Type_free, type, NO_TYPE); }

// The reverse of one call. The shadows are named only so that they last until now.
void EXPORT(undo)(Event** list, char* sent, char* received) {
    for (const Event* event = list ? *list : 0; event; event = event->previous) {
        void* mark = __ld_mark();
        event->kind == SEND ? take_note(event, 1) : event->kind == RECEIVE ? post_note(event, 1) : exchange(event, 1);
        move_old(event, 1);
        __ld_release(mark);
    }
}

// At either end of a sweep.
void EXPORT(finish)(int is_last) {
    if (posted) stop(&posted->call, "is not waited for inside the differentiated function: wait for it there");
    retire_sends(1);
    while (is_last && doomed) {
        Doomed* first = doomed;
        doomed = first->next;
        first->release(&first->handle);
        free(first);
    }
    events = 0;
}
