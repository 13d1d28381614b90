"""What memory safety costs: each kernel beside the same one compiled with no checks."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.build import bulk

from benchmarks.common.lammps import potential_file
from benchmarks.common.peers import optional
from benchmarks.common.report import Target, duration, print_table
from benchmarks.common.timing import interleave, repeated
from benchmarks.si64.silicon import PARAMETERS, crystal
from benchmarks.si64.user_kernel import CUTOFF
from libdescriptor import EAM, SNAP, SOAP, Bispectrum, EnzymeSW, Potential, SymmetryFunctions, Tersoff
from libdescriptor.compiler.kernels.request import Request
from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.programs import Code


class Unchecked(Kernel):
    def _compiled(self, request: Request) -> Code:
        return super()._compiled(replace(request, checked=False))


def _users(**macros: int) -> Kernel:
    source = Path(__file__).with_name("user_kernel.cpp")
    return Potential(source, CUTOFF, ["Si"], PARAMETERS, macros=macros).to_model().kernels[0]


BUILT_IN: dict[str, Callable[[], Kernel]] = {
    "Stillinger-Weber": lambda: EnzymeSW().to_model().kernels[0],
    "Tersoff": lambda: Tersoff(potential_file("Si.tersoff")).to_model().kernels[0],
    "EAM": lambda: EAM(potential_file("Cu_mishin1.eam.alloy")).to_model().kernels[0],
    "SNAP": lambda: SNAP(potential_file("Si_Zuo_JPCA2020.snap")).to_model().kernels[0],
    "set51": lambda: SymmetryFunctions(["Si"], 5.0, "set51")._kernel(),
    "SOAP": lambda: SOAP(["Si"], 5.0, 8, 6)._kernel(),
    "Bispectrum": lambda: Bispectrum(["Si"], 4.9, 8)._kernel(),
}
USERS: dict[str, Callable[[], Kernel]] = {
    "A user's, with a std::vector of size n": _users,
    "A user's, with push_back": lambda: _users(PUSH_BACK=1),
}


def _job(kernel: Kernel, atoms: Atoms) -> Callable[[], np.ndarray]:
    neighbors = kernel.neighbors_of([atoms])
    if kernel.source.entry == "energy":
        return lambda: kernel.forces(neighbors).forces
    return lambda: kernel.vjp(neighbors, kernel.values(neighbors)).positions


def _times(model: Kernel) -> list[float]:
    atoms = crystal(4)
    if "Cu" in model.species:
        atoms = bulk("Cu", cubic=True).repeat(5)
        atoms.rattle(0.05, seed=0)
    shared = model.source, model.species, model.parameters, model.cutoffs
    checked, unchecked = (_job(kind(*shared, threads=1), atoms) for kind in (Kernel, Unchecked))
    np.testing.assert_allclose(checked(), unchecked(), rtol=0, atol=1e-10 * np.abs(unchecked()).max())
    return list(interleave({0: repeated(checked), 1: repeated(unchecked)}, rounds=25).values())


def measure(options: Namespace) -> Iterator[Target]:
    rows, ratios = [], {}
    for name, make in (BUILT_IN | USERS).items():
        with optional():
            checked, unchecked = _times(make())
            ratios[name] = checked / unchecked
            rows.append((name, duration(checked), duration(unchecked), f"{ratios[name]:.3f}"))
    title = "The cost of the checks: forces, or a descriptor and its VJP, on about 500 atoms"
    print_table(title, ("Kernel", "Checked", "Unchecked", "Ratio"), rows)
    for kind, names, floor in (("built-in", BUILT_IN, 1.05), ("user's", USERS, 1.1)):
        worst = max(ratio for name, ratio in ratios.items() if name in names)
        yield Target(f"Checked over unchecked, the worst {kind} kernel", worst, floor, 1.0)
