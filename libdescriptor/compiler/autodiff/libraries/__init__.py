"""Rules for calls into libraries whose code we don't have.

`calls.py` notes for the analyses what a call does to memory, and later finds its rule. Both kinds
of rule state only the tangent, which is linear. Reverse mode runs its transpose.

`blas.py` is the table for BLAS and LAPACK, `linear.py` the steps that it is written in, and `mpi.py`
the table for MPI. `cc/blas.c` and `cc/mpi/` carry out the steps, with the user's own library.
"""
