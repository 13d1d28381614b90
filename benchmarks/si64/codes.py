"""One force call, in every code that is installed."""

from __future__ import annotations

import contextlib
import tempfile
from argparse import Namespace
from collections.abc import Iterator

import llvmlite.binding as llvm
import numpy as np
from ase import Atoms

from benchmarks.common import lammps
from benchmarks.common.peers import enzyme_python, optional
from benchmarks.common.report import Target, bar_chart, print_times
from benchmarks.common.worker import Worker
from benchmarks.si64 import frameworks, ours
from benchmarks.si64.by_hand import HAND_PARAMETERS, Gangs, ScalarRoutine, hand_kernel
from benchmarks.si64.moving import Moving, Rival, race
from benchmarks.si64.silicon import CUTOFF, PARAMETERS, SKIN, Pairs, crystal, frames, in_lammps
from libdescriptor.compiler.backend.target import host_target

# Whole force calls: from positions to forces, given a neighbour list with a skin.
OURS = "libdescriptor, through ASE"
OURS_NARROW = "libdescriptor at width 1, through ASE"
OURS_BARE = "libdescriptor, without ASE"
HAND_WIDENED = "Hand-widened kernel in our runtime, without ASE"
HAND_SCALAR = "Hand-written scalar C++ routine"
LAMMPS = "LAMMPS, bare inner loop"
ENZYME = "Enzyme (enzyme-ad), called from JAX"
SCRIPT_FIRST = "TorchScript, first call"

# Kernels alone: from packed neighbour vectors to their gradients, in a C++ loop.
KERNEL = "Generated, full width"
KERNEL_NARROW = "Generated, width 1"
KERNEL_HAND_WIDENED = "Hand-derived and hand-widened"
KERNEL_HAND_SCALAR = "Hand-derived, scalar"

# (atoms, measure, numerator, denominator, floor, goal)
RATIOS = [
    (64, "speed-up over LAMMPS", LAMMPS, OURS, 1.5, 3),
    (4096, "speed-up over LAMMPS", LAMMPS, OURS, 3, 6),
    (4096, "speed-up over the hand-written scalar routine", HAND_SCALAR, OURS, 1.3, 2.5),
    (4096, "time at width 1 / hand-written scalar, whole calls", OURS_NARROW, HAND_SCALAR, 1.5, 1),
    (4096, "time at width 1 / hand-written scalar, kernels alone", KERNEL_NARROW, KERNEL_HAND_SCALAR, 1.5, 1),
    (4096, "time at full width / hand-widened, whole calls", OURS_BARE, HAND_WIDENED, 1.3, 1),
    (4096, "time at full width / hand-widened, kernels alone", KERNEL, KERNEL_HAND_WIDENED, 1.3, 1),
]


def measure(options: Namespace) -> Iterator[Target]:
    panels = {}
    for cells in options.cells:
        size = 8 * cells**3
        calls, kernels = _times(cells, options.frameworks)
        print_times(f"{size:,} atoms: whole force calls, on one thread", calls, OURS)
        print_times(
            f"{size:,} atoms: kernels alone, with no neighbour handling and no Python", kernels, KERNEL
        )
        panels[f"{size:,} atoms"] = {name: time for name, time in calls.items() if name != OURS_BARE}
        times = calls | kernels
        for atoms, what, top, bottom, floor, goal in RATIOS:
            if atoms == size and top in times and bottom in times:
                yield Target(f"{size:,} atoms: {what}", times[top] / times[bottom], floor, goal)
    if options.chart:
        with optional():
            title = "Stillinger–Weber forces on silicon: one call, on one thread"
            bar_chart(options.chart, title, panels, {OURS, OURS_NARROW})


def _times(cells: int, with_frameworks: bool) -> tuple[dict[str, float], dict[str, float]]:
    atoms, width = crystal(cells), host_target().width
    calls: dict[str, Rival] = {
        OURS: ours.through_ase(atoms, ours.calculator(), width),
        OURS_NARROW: ours.through_ase(atoms, ours.calculator(), 1),
        OURS_BARE: ours.in_runtime(atoms, ours.calculator().to_model()),
    }
    kernels = {KERNEL: ours.kernel_alone(atoms, width), KERNEL_NARROW: ours.kernel_alone(atoms, 1)}
    once = {}
    with contextlib.ExitStack() as cleanup:
        with optional():
            calls[HAND_WIDENED] = ours.in_runtime(atoms, ours.hand_widened_kernel())
            calls[HAND_SCALAR] = Moving(ScalarRoutine(atoms).forces, frames(atoms))
            kernels[KERNEL_HAND_WIDENED] = Gangs(atoms, *hand_kernel(widened=True), HAND_PARAMETERS)
            kernels[KERNEL_HAND_SCALAR] = Gangs(atoms, *hand_kernel(widened=False), HAND_PARAMETERS)
        with optional():
            calls[LAMMPS] = _BareLoop(cleanup.enter_context(in_lammps(atoms)))
        if with_frameworks:
            once = _add_frameworks(calls, atoms, cells, cleanup)
        times = race(calls | kernels)
    return {name: times[name] for name in calls} | once, {name: times[name] for name in kernels}


def _add_frameworks(
    calls: dict[str, Rival], atoms: Atoms, cells: int, cleanup: contextlib.ExitStack
) -> dict[str, float]:
    """Returns the times of what happens only once."""
    pairs, moves, once = Pairs.within(atoms, CUTOFF + SKIN), frames(atoms), {}
    with optional():
        # Enzyme's clang knows no "native", so it is told this processor's name.
        cpu = llvm.get_host_cpu_name()
        worker = cleanup.enter_context(Worker(enzyme_python()))
        calls[ENZYME] = worker.create("benchmarks.si64.enzyme:rival", PARAMETERS, *pairs.padded(), moves, cpu)
    with optional():
        log_folder = cleanup.enter_context(tempfile.TemporaryDirectory())  # For kim.log.
        worker = cleanup.enter_context(Worker(lammps.python(), lammps.kim_environment(), log_folder))
        calls["OpenKIM's analytic model, through ASE"] = worker.create("benchmarks.si64.kim:rival", cells)
    with optional():
        calls["JAX jit"] = Moving(frameworks.jax_jit(pairs), moves)
    with optional():
        calls["PyTorch autograd"] = eager = Moving(frameworks.pytorch(pairs, scripted=False), moves)
        eager.run(1)  # PyTorch's own start-up is not TorchScript's cost.
        calls["TorchScript, warm"] = scripted = Moving(frameworks.pytorch(pairs, scripted=True), moves)
        once[SCRIPT_FIRST] = scripted.run(1)
    return once


class _BareLoop:
    """LAMMPS at its fastest: the atoms stand still, and it computes no energy or virial."""

    def __init__(self, instance: lammps.Lammps) -> None:
        self._forces = instance.results()["forces"]
        instance.command("thermo_style custom step")
        self.run = instance.run

    def forces(self) -> np.ndarray:
        return self._forces
