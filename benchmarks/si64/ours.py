"""libdescriptor's entries: through ASE, and the generated kernel alone."""

from __future__ import annotations

import os
from typing import Any
from unittest import mock

from ase import Atoms

from benchmarks.si64.by_hand import HAND_PARAMETERS, Gangs, hand_kernel
from benchmarks.si64.moving import Moving
from benchmarks.si64.silicon import SKIN, frames
from libdescriptor import EnzymeSW
from libdescriptor.compiler.backend.target import host_target
from libdescriptor.compiler.kernels.code import compile_kernel
from libdescriptor.compiler.kernels.request import FORCES
from libdescriptor.engine.evaluator import Evaluator
from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.tracker import Tracker


def calculator(threads: int = 1) -> EnzymeSW:
    return EnzymeSW(threads=threads, skin=SKIN)


def through_ase(atoms: Atoms, calculator: Any, width: int) -> Moving:
    rival = Moving.through_ase(atoms, calculator, frames(atoms))
    with mock.patch.dict(os.environ, LIBDESCRIPTOR_WIDTH=str(width)):
        rival.forces()  # The calculator keeps the code that it first compiles.
        compiled = calculator.to_model().kernels[0].info(FORCES).width
    if compiled != width:
        print(f"{calculator.name} runs at width {compiled}, not {width}:\n{calculator.explain()}")
    return rival


def kernel_alone(atoms: Atoms, width: int) -> Gangs:
    kernel = calculator().to_model().kernels[0]
    code = compile_kernel(kernel.source, FORCES, host_target().with_width(width))
    return Gangs(atoms, code.address, code.info.width, kernel.derived())


def in_runtime(atoms: Atoms, kernel: Evaluator) -> Moving:
    """Any kernel or model with our neighbour handling, but without ASE."""
    tracker, rest = Tracker(kernel, SKIN), (atoms.numbers, atoms.cell.array, atoms.pbc)
    last: dict[str, Any] = {}

    def forces(positions: Any) -> Any:
        last.update(tracker.calculate(positions, *rest)[1] or {})
        return last["forces"]

    return Moving(forces, frames(atoms))


def hand_widened_kernel() -> Kernel:
    return Kernel.from_address(*hand_kernel(widened=True), ["Si"], HAND_PARAMETERS, threads=1)
