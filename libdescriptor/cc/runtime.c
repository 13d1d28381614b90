// What the derivatives of a general program call. It is linked into each object of them.
#include "arena.c"
#include "checkpoints.c"
#include "guards.c"
#include "hints.c"
#include "stack.c"
#include "tapes.c"
#include "trial.c"
