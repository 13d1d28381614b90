"""Run on each rank: the gradient of diffusion.c from `ad`, many times, against the serial program's."""

import ctypes
import os
import sys

import numpy as np

from libdescriptor import ad

source, flags, library = sys.argv[1:]
mpi = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
mpi.MPI_Init_thread(None, None, 1, ctypes.byref(ctypes.c_int()))
module = ad.load(source, "world.c", flags=flags)
rank, ranks = module.rank(), module.ranks()
serial, shared = ad.grad(ad.load(source, flags="-DSERIAL").spread), ad.grad(module.spread)
rng, own = np.random.default_rng(0), slice(rank * 12 // ranks, (rank + 1) * 12 // ranks)
for steps in range(30):
    first = rng.normal(size=12)
    expected = serial(first, 12, steps)[own]
    np.testing.assert_allclose(shared(first[own], 12 // ranks, steps), expected, rtol=1e-13, atol=1e-13)
os.write(1, b"right\n")
mpi.MPI_Finalize()
