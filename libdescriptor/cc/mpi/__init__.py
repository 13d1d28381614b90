"""The C code that a derivative calls in place of MPI. `mpi.c` includes the rest."""
