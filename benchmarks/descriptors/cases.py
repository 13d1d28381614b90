"""The descriptors that are measured, and the same in other codes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from ase import Atoms

from benchmarks.common.lammps import Lammps, potential_file
from benchmarks.common.peers import require
from benchmarks.common.timing import Timer, repeated
from libdescriptor import SOAP, Bispectrum, SymmetryFunctions
from libdescriptor.descriptors.base import DescriptorBase

SIGMA = 0.5
SMOOTH = {"function": "poly", "r0": 5.0, "c": 1, "m": 1}

# Checks that a peer computes what our descriptor does, and gives its timer.
Peer = Callable[[DescriptorBase, Atoms], Timer]


def _agree(theirs: np.ndarray, ours: np.ndarray) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-8 * np.abs(theirs).max())


def dscribe_acsf(ours: DescriptorBase, atoms: Atoms) -> Timer:
    p = ours.parameters
    peer = require("dscribe.descriptors", "dscribe").ACSF(
        p["cutoff"],
        g2_params=np.column_stack([p["g2.eta"], p["g2.Rs"]]),
        g4_params=np.column_stack([p["g4.eta"], p["g4.zeta"], p["g4.lambda"]]),
        species=["Si"],
        periodic=True,
    )
    _agree(peer.create(atoms)[:, 1:], ours.compute(atoms))  # DScribe always starts with G1.
    return repeated(lambda: peer.create(atoms))


def dscribe_soap(ours: DescriptorBase, atoms: Atoms) -> Timer:
    soap = require("dscribe.descriptors", "dscribe").SOAP
    peer = soap(r_cut=5.0, n_max=8, l_max=6, sigma=SIGMA, species=["Si"], periodic=True)
    _agree(peer.create(atoms), ours.compute(atoms))
    return repeated(lambda: peer.create(atoms))


def featomic_soap(ours: DescriptorBase, atoms: Atoms) -> Timer:
    """Its values can't be compared: it splines another basis, and stops at 5 Å where we go on to 6.9."""
    peer = require("featomic").SoapPowerSpectrum(
        cutoff={"radius": 5.0, "smoothing": {"type": "ShiftedCosine", "width": 0.5}},
        density={"type": "Gaussian", "width": SIGMA},
        basis={"type": "TensorProduct", "max_angular": 6, "radial": {"type": "Gto", "max_radial": 7}},
    )
    if peer.compute(atoms).block(0).values.shape != (len(atoms), 8 * 8 * 7):
        raise AssertionError("featomic's basis is not of the size that we time")
    return repeated(lambda: peer.compute(atoms))


def lammps_snap(ours: DescriptorBase, atoms: Atoms) -> Timer:
    files = " ".join(str(potential_file(f"Si_Zuo_JPCA2020.snap{part}")) for part in ("coeff", "param"))
    lammps = Lammps(atoms, ["pair_style snap", f"pair_coeff * * {files} Si"])
    lammps.command("compute b all sna/atom 4.9 0.99363 8 0.5 1")
    _agree(lammps.per_atom("b"), ours.compute(atoms))
    lammps.command("uncompute b")
    return lammps.run


@dataclass(frozen=True)
class Case:
    """`floor` and `goal` say how many times faster than the fastest peer we must be, and aim to be."""

    make: Callable[[], DescriptorBase]
    peers: dict[str, Peer]
    floor: float
    goal: float
    variants: dict[str, Callable[[], DescriptorBase]] = field(default_factory=dict)  # Timed, with no verdict.


CASES = {
    "set51": Case(
        lambda: SymmetryFunctions(["Si"], 5.0, "set51"), {"DScribe, values only": dscribe_acsf}, 10, 40
    ),
    "SOAP": Case(
        lambda: SOAP(["Si"], 5.0, n_max=8, l_max=6, sigma=SIGMA),
        {"DScribe, values only": dscribe_soap, "featomic, values only": featomic_soap},
        3,
        10,
        {"smooth at 5 Å, as featomic is": lambda: SOAP(["Si"], 5.0, 8, 6, SIGMA, weighting=SMOOTH)},
    ),
    "Bispectrum": Case(lambda: Bispectrum(["Si"], 4.9, 8), {"LAMMPS, a SNAP step": lammps_snap}, 3, 12),
}
