"""From `import libdescriptor` to the first forces, in a new process that has imported ASE."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator

from benchmarks.common.report import Target

# It avoids ase.build, which would import much of SciPy for us before the clock starts.
PROGRAM = """
import time
import ase, ase.calculators.calculator
cell = [(0, 2.7, 2.7), (2.7, 0, 2.7), (2.7, 2.7, 0)]
atoms = ase.Atoms("Si2", [(0, 0, 0), (1.3, 1.4, 1.4)], cell=cell, pbc=True).repeat((4, 4, 2))
start = time.perf_counter()
from libdescriptor import EnzymeSW
atoms.calc = EnzymeSW()
atoms.get_forces()
print(time.perf_counter() - start)
"""


def measure(options: Namespace) -> Iterator[Target]:
    with tempfile.TemporaryDirectory() as folder:
        caches = ("LIBDESCRIPTOR_CACHE", "XDG_CACHE_HOME", "ZIG_GLOBAL_CACHE_DIR")
        env = os.environ | {name: os.path.join(folder, name) for name in caches}
        cold, *warm = (
            float(subprocess.check_output([sys.executable, "-c", PROGRAM], env=env)) for _ in range(6)
        )
    yield Target("First ever call, compiling included", cold, 10, 3, " s")
    yield Target("A later process, from import to first forces", min(warm), 0.3, 0.1, " s")
