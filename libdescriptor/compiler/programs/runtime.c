// What the derivatives of a general program call. It is linked into each object of them.
#include "arena.c"
#include "trial.c"
