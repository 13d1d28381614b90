import ctypes
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ase.build import bulk

from libdescriptor.engine import _runtime
from libdescriptor.engine.kernel import Kernel
from libdescriptor.support.shipped import RUNTIME


@pytest.fixture(params=["generic", "avx2", "avx512"])
def simd(request):
    best = _runtime.simd()
    if not _runtime.select_simd(request.param):
        pytest.skip(f"this CPU has no {request.param}")
    yield
    _runtime.select_simd(best)


@pytest.fixture(scope="session")
def embedding(tmp_path_factory):
    """Makes Kernels from embedding.cpp, for Si and C."""
    path = tmp_path_factory.mktemp("runtime") / "embedding.so"
    source = Path(__file__).with_name("embedding.cpp")
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    subprocess.run(
        [*compiler, "-std=c++17", "-O1", "-fPIC", "-shared", f"-I{RUNTIME}", source, "-o", path], check=True
    )
    address_of = ctypes.CDLL(str(path)).embedding_of_width
    address_of.restype = ctypes.c_void_p

    def make(width=8, cutoff=None, *, a=0.01, scratch=0, failing_count=-1, seconds=0, c=3.77, **options):
        parameters = [a, scratch, failing_count, seconds, c]
        return Kernel.from_address(address_of(width), width, ["Si", "C"], parameters, cutoff, **options)

    return make


@pytest.fixture(scope="session")
def alloy():
    """Makes rattled diamond with a random third of its atoms carbon."""

    def make(cells=1, rattle=0.1, seed=0):
        atoms = bulk("Si", a=5.431, cubic=True).repeat(cells)
        atoms.rattle(rattle, seed=seed)
        atoms.numbers[np.random.default_rng(seed).random(len(atoms)) < 1 / 3] = 6
        return atoms

    return make
