"""The other programs that run NEP's and n2p2's models."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ase import Atoms, units

from benchmarks.common.models import published
from benchmarks.common.peers import require

ATOMIC_UNITS = {"length_unit": units.Bohr, "energy_unit": units.Hartree}


def nep_calculator(peer: str, path: Path) -> Any:
    """The ASE calculator of "calorine" or "nep-adapters". Both want a periodic box."""
    if peer == "calorine":
        return require("calorine.calculators", peer).CPUNEP(str(path))
    return require("nep_adapters.ase", peer).NepAseCalculator(str(path), backend="cpu")


def hdnnp(
    folder: Path, species: Sequence[str], cutoff: float, length_unit: float, energy_unit: float
) -> list[str]:
    """LAMMPS's commands for an n2p2 model, with no warnings of extrapolation."""
    factors = f"cflength {1 / length_unit!r} cfenergy {1 / energy_unit!r}"
    return [
        f"pair_style hdnnp {cutoff} dir {folder} showew no maxew 1000000000 {factors}",
        f"pair_coeff * * {' '.join(species)}",
    ]


def liquid_water() -> Atoms:
    """The 360 molecules that come with n2p2's model of water."""
    rows = [line.split() for line in published("water_n2p2/input.data").read_text().splitlines()]
    cell, positions = (
        [[units.Bohr * float(x) for x in row[1:4]] for row in rows if row[:1] == [keyword]]
        for keyword in ("lattice", "atom")
    )
    return Atoms([row[4] for row in rows if row[:1] == ["atom"]], positions, cell=cell, pbc=True)
