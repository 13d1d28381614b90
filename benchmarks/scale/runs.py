"""Silicon at constant energy in the `lmp` program, with a pair style of LAMMPS's or with our export of it."""

from __future__ import annotations

import re
from dataclasses import dataclass

import libdescriptor
from benchmarks.common.kim import Collection
from benchmarks.common.lammps import potential_file

LATTICE, SKIN = 5.431, 1.0


@dataclass(frozen=True)
class Case:
    title: str
    calculator: str
    style: str
    files: tuple[str, ...]
    cells: int
    steps: int
    # Times faster than LAMMPS.
    floor: float
    goal: float

    def build(self):
        return getattr(libdescriptor, self.calculator)(*map(potential_file, self.files))

    @property
    def model(self) -> str:
        return f"Si_{self.style}"


_ZUO = ("Si_Zuo_JPCA2020.snapcoeff", "Si_Zuo_JPCA2020.snapparam")
CASES = {
    "sw": Case("Stillinger–Weber", "EnzymeSW", "sw", ("Si.sw",), 16, 300, 2, 4),
    "tersoff": Case("Tersoff", "Tersoff", "tersoff", ("Si.tersoff",), 16, 300, 2, 4),
    "snap": Case("SNAP", "SNAP", "snap", _ZUO, 8, 10, 5, 20),
}


@dataclass(frozen=True)
class Run:
    seconds: float  # A step of the whole loop.
    cpu_share: float  # Below 1 if the ranks had to share their cores.
    pair_share: float
    atoms: int
    ghosts: float  # On a rank.
    peak_bytes: int  # Of the first rank.
    energy: float  # At the end.

    @property
    def cpu_seconds(self) -> float:
        return self.seconds * self.cpu_share


def run(
    collection: Collection,
    case: Case,
    steps: int,
    *,
    ours: bool = True,
    ranks: int = 1,
    cells: int | None = None,
    ghost_reach: float = 0,
) -> Run:
    files = " ".join(str(potential_file(name)) for name in case.files)
    pair = f"kim {case.model}\npair_coeff * * Si" if ours else f"{case.style}\npair_coeff * * {files} Si"
    cells = cells or case.cells
    script = f"""
        units metal
        lattice diamond {LATTICE}
        region box block 0 {cells} 0 {cells} 0 {cells}
        create_box 1 box
        create_atoms 1 box
        mass 1 28.085
        pair_style {pair}
        neighbor {SKIN} bin
        neigh_modify every 1 delay 0 check yes
        comm_modify cutoff {ghost_reach}
        velocity all create 1000 1 mom yes loop geom
        fix 1 all nve
        timestep 0.001
        run {steps}
        print "Final energy $(pe)"
        shell "grep VmHWM /proc/$PPID/status"
    """
    output = collection.lmp(script, ranks)

    def number(pattern: str) -> float:
        return float(re.findall(pattern, output, re.MULTILINE)[0])

    return Run(
        seconds=number(r"^Loop time of (\S+)") / steps,
        cpu_share=number(r"^(\S+)% CPU use") / 100,
        pair_share=number(r"^Pair .*\|\s*(\S+)$") / 100,
        atoms=8 * cells**3,
        ghosts=number(r"^Nghost:\s*(\S+)"),
        peak_bytes=int(1024 * number(r"VmHWM:\s*(\d+)")),
        energy=number(r"^Final energy (\S+)"),
    )
