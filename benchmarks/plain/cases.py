"""Each kernel with its parameters, its crystal, and the LAMMPS commands for the same energy."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import bulk
from ase.spacegroup import crystal

from benchmarks.common.lammps import potential_file
from benchmarks.plain.in_python import sw_loops, sw_numpy

HERE = Path(__file__).parent
SILICON = bulk("Si", a=5.431, cubic=True)


@dataclass(frozen=True)
class Case:
    kernel: Any
    species: Sequence[str]
    parameters: Mapping[str, Any]
    cutoff: float
    crystal: Atoms
    repeats: tuple[int, int, int]  # To about 4,000 atoms.
    # Commands by the style's name. The first is exact, and checks us.
    styles: Mapping[str, Sequence[str]]
    # The floor and the goal, in times faster than LAMMPS.
    targets: tuple[float, float] | None = None
    atom_style: str = "atomic"
    # Styles that look the functions up in tables. They are timed, but the targets are for the formula.
    tabulated: Sequence[str] = ()


def quartz() -> Atoms:
    sites = [(0.4697, 0, 2 / 3), (0.4135, 0.2669, 0.7858)]
    return crystal(["Si", "O"], sites, spacegroup=154, cellpar=[4.916, 4.916, 5.405, 90, 90, 120])


def _table(file: str, species: Sequence[str], names: str) -> dict[str, np.ndarray]:
    """The columns of a three-body file, each of shape (S, S, S)."""
    lines = potential_file(file).read_text().splitlines()
    words = " ".join(line.partition("#")[0] for line in lines).split()
    columns = names.split()
    table = np.zeros((len(species),) * 3 + (len(columns),))
    for entry in np.reshape(words, (-1, 3 + len(columns))):
        table[tuple(map(species.index, entry[:3]))] = entry[3:].astype(float)
    return {name: table[..., i] for i, name in enumerate(columns)}


def _silicon(file: str, names: str) -> dict[str, float]:
    return {name: value.item() for name, value in _table(file, ["Si"], names).items()}


def _styles(file: str, species: Sequence[str], *styles: str) -> dict[str, list[str]]:
    coefficients = f"pair_coeff * * {potential_file(file)} {' '.join(species)}"
    return {style: [f"pair_style {style}", coefficients] for style in styles}


def vashishta(file: str, species: list[str], atoms: Atoms, repeats: tuple[int, int, int]) -> Case:
    table = _table(file, species, "H eta Z Zj lambda1 D lambda4 W rc B gamma r0 C cos0")
    axes = {"Z": "iii->i", "B": "ijk", "C": "ijk", "cos0": "ijk"}
    names = ("H", "eta", "Z", "lambda1", "D", "lambda4", "W", "B", "gamma", "r0", "C", "cos0")
    parameters = {name: np.einsum(axes.get(name, "ijj->ij"), table[name]) for name in names}
    styles = _styles(file, species, "vashishta")
    return Case(
        HERE / "vashishta.cpp", species, parameters, table["rc"].max(), atoms, repeats, styles, (1.3, 2)
    )


def edip() -> Case:
    p = _silicon("Si.edip", "A B a c alpha beta eta gamma lambda mu rho sigma Q0 u1 u2 u3 u4")
    styles = _styles("Si.edip", ["Si"], "edip/multi", "edip")
    return Case(HERE / "edip.cpp", ["Si"], p, p["a"], SILICON, (8, 8, 8), styles, (5, 7), tabulated=["edip"])


def bks() -> Case:
    alpha, cutoff, q = 0.2, 9.0, [2.4, -1.2]
    A = [[0, 18003.7572], [18003.7572, 1388.773]]
    b = [[1, 4.87318], [4.87318, 2.76]]
    C = [[0, 133.5381], [133.5381, 175.0]]
    pairs = [(f"{i + 1} {j + 1}", f"{A[i][j]} {1 / b[i][j]}", C[i][j]) for i, j in ((0, 0), (0, 1), (1, 1))]
    charges = [f"set type {i} charge {charge}" for i, charge in enumerate(q, 1)]
    styles = {
        "born/coul/dsf": [
            f"pair_style born/coul/dsf {alpha} 5.5 {cutoff}",
            *(f"pair_coeff {types} {repulsion} 0 {c} 0" for types, repulsion, c in pairs),
            *charges,
        ],
        "buck + coul/dsf": [  # Its erfc is good to 1e-7.
            f"pair_style hybrid/overlay buck 5.5 coul/dsf {alpha} {cutoff}",
            *(f"pair_coeff {types} buck {repulsion} {c}" for types, repulsion, c in pairs),
            "pair_coeff * * coul/dsf",
            *charges,
        ],
    }
    parameters = {"q": q, "A": A, "b": b, "C": C, "alpha": alpha}
    return Case(
        HERE / "bks.cpp", ["Si", "O"], parameters, cutoff, quartz(), (8, 8, 7), styles, (1, 1.5), "charge"
    )


def tersoff() -> Case:
    p = _silicon("Si.tersoff", "m gamma lambda3 c d h n beta lambda2 B R D lambda1 A")
    styles = _styles("Si.tersoff", ["Si"], "tersoff")
    return Case(HERE / "tersoff.cpp", ["Si"], p, p["R"] + p["D"], SILICON, (8, 8, 8), styles)


def stillinger_weber(kernel: Any, targets: tuple[float, float] | None = None) -> Case:
    p = _silicon("Si.sw", "epsilon sigma a lam gamma cos0 A B p q tol")
    del p["tol"]
    styles = _styles("Si.sw", ["Si"], "sw")
    return Case(kernel, ["Si"], p, p["a"] * p["sigma"], SILICON, (8, 8, 8), styles, targets)


def lennard_jones() -> Case:
    epsilon, sigma, cutoff = [0.0104, 0.014], [3.4, 3.65], 8.5
    atoms = bulk("Ar", a=5.5, cubic=True).repeat(2)
    atoms.symbols[np.random.default_rng(0).permutation(32)[:16]] = "Kr"
    commands = [
        f"pair_style lj/cut {cutoff}",
        "pair_modify mix arithmetic shift yes",
        *(f"pair_coeff {i + 1} {i + 1} {epsilon[i]} {sigma[i]}" for i in range(2)),
    ]
    parameters = {"epsilon": epsilon, "sigma": sigma}
    return Case(
        HERE / "lennard_jones.cpp", ["Ar", "Kr"], parameters, cutoff, atoms, (5, 5, 5), {"lj/cut": commands}
    )


CASES: dict[str, Callable[[], Case]] = {
    "vashishta": lambda: vashishta(
        "SiC.vashishta", ["Si", "C"], bulk("SiC", "zincblende", a=4.358, cubic=True), (8, 8, 8)
    ),
    "vashishta-silica": lambda: vashishta("SiO.1990.vashishta", ["Si", "O"], quartz(), (8, 8, 7)),
    "edip": edip,
    "bks": bks,
    "tersoff": tersoff,
    "sw": partial(stillinger_weber, HERE / "sw.cpp"),
    "sw-loops": partial(stillinger_weber, sw_loops, (4, 6)),
    "sw-numpy": partial(stillinger_weber, sw_numpy, (3, 6)),
    "lj": lennard_jones,
}
