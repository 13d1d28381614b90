"""Write the reference values in data/ from LAMMPS and DScribe.

    python tests/descriptors/make_references.py lammps     # needs LAMMPS's Python module
    python tests/descriptors/make_references.py dscribe

Each case holds a structure, the arguments of our class, and the peer's values for a few atoms.
"""

import json
import sys
from pathlib import Path

import numpy as np

CELL = [[5.3, 0.0, 0.0], [0.4, 5.5, 0.0], [-0.3, 0.6, 5.2]]
FCC = np.array([[0, 0, 0], [0, 2, 2], [2, 0, 2], [2, 2, 0]]) / 4
POSITIONS = (np.vstack([FCC, FCC + 0.25]) + 0.1 + 0.04 * np.sin(np.arange(24.0) ** 2).reshape(8, 3)) @ CELL
POSITIONS = POSITIONS.round(6)
SILICON = ["Si"] * 8
MIXED = ["Si", "C", "C", "Si", "C", "Si", "Si", "Si"]
THREE = ["Si", "C", "O", "Si", "C", "Si", "O", "Si"]

BISPECTRUM = {
    "defaults": (SILICON, {"species": ["Si"], "cutoff": 4.9, "twojmax": 8}),
    "two-species": (
        MIXED,
        {
            "species": ["Si", "C"],
            "cutoff": 4.2,
            "twojmax": 5,
            "radii": [0.55, 0.42],
            "weights": [1.0, 0.6],
            "rfac0": 0.95,
        }
        | {"rmin0": 0.4, "bzero": False, "bnorm": True},
    ),
    "inside-rmin0": (
        SILICON,
        {"species": ["Si"], "cutoff": 4.4, "twojmax": 3, "rmin0": 2.3, "switch": False},
    ),
    "twojmax-14": (SILICON, {"species": ["Si"], "cutoff": 4.4, "twojmax": 14}),
    "resolved": (MIXED, {"species": ["C", "Si"], "cutoff": 4.2, "twojmax": 3, "resolve_species": True}),
    "resolved-self": (
        MIXED,
        {
            "species": ["C", "Si"],
            "cutoff": 4.2,
            "twojmax": 2,
            "resolve_species": True,
            "wselfall": True,
            "bnorm": True,
        },
    ),
}

FUNCTIONS = {
    "g1": None,
    "g2": [{"eta": 0.3, "Rs": 0.0}, {"eta": 1.1, "Rs": 2.2}],
    "g3": [{"kappa": 0.7}],
    "g4": [
        {"zeta": 1, "lambda": 1, "eta": 0.02},
        {"zeta": 2.5, "lambda": -1, "eta": 0.02},
        {"zeta": 1, "lambda": 1, "eta": 0.05},
    ],
    "g5": [{"zeta": 1, "lambda": -1, "eta": 0.03}, {"zeta": 3, "lambda": 0.5, "eta": 0.03}],
}
ACSF = {
    "resolved": (
        THREE,
        {"species": ["Si", "C", "O"], "cutoff": 4.6, "functions": FUNCTIONS, "resolve_species": True},
    )
}

SMALL = {"species": ["Si", "C"], "cutoff": 4.0, "n_max": 3, "l_max": 3, "sigma": 0.6}
SOAP = {
    "defaults": (SILICON, {"species": ["Si"], "cutoff": 5.0, "n_max": 8, "l_max": 6, "sigma": 0.5}),
    "two-species": (MIXED, SMALL),
    "w0": (MIXED, SMALL | {"weighting": {"w0": 0.3}}),
    "poly": (MIXED, SMALL | {"weighting": {"function": "poly", "r0": 4.3, "c": 1.5, "m": 1.5}}),
    "pow": (MIXED, SMALL | {"weighting": {"function": "pow", "r0": 2.0, "c": 1.5, "d": 0.8, "m": 3.5}}),
    "exp": (MIXED, SMALL | {"weighting": {"function": "exp", "r0": 2.0, "c": 1.5, "d": 0.8, "w0": 0.4}}),
    "l_max-12": (SILICON, {"species": ["Si"], "cutoff": 4.0, "n_max": 2, "l_max": 12, "sigma": 0.4}),
}


def lammps_bispectrum(symbols, species, cutoff, twojmax, radii=None, weights=None, rfac0=0.99363, **options):
    from lammps import lammps

    count = len(species)
    (a, _, _), (xy, b, _), (xz, yz, c) = CELL
    numbers = [cutoff, rfac0, twojmax, *(radii or [0.5] * count), *(weights or [1] * count)]
    words = ["rmin0", options.get("rmin0", 0)]
    for flag, default in {"switch": True, "bzero": True, "bnorm": False, "wselfall": False}.items():
        words += [f"{flag}flag", int(options.get(flag, default))]
    if options.get("resolve_species"):
        words += ["chem", count, *range(count)]
    simulation = lammps(cmdargs=["-log", "none", "-screen", "none"])
    simulation.commands_list(
        [
            "units metal",
            "atom_modify map array sort 0 0",
            f"region box prism 0 {a} 0 {b} 0 {c} {xy} {xz} {yz}",
            f"create_box {count} box",
            "mass * 1",
            *(
                f"create_atoms {species.index(s) + 1} single {x} {y} {z}"
                for s, (x, y, z) in zip(symbols, POSITIONS, strict=True)
            ),
            "pair_style zero 6",
            "pair_coeff * *",
            "compute b all sna/atom " + " ".join(map(str, numbers + words)),
            "run 0",
        ]
    )
    assert simulation.get_natoms() == len(symbols)
    return np.array(simulation.numpy.extract_compute("b", 1, 2)[: len(symbols)])


def dscribe_acsf(symbols, species, cutoff, functions, resolve_species):
    from ase import Atoms
    from dscribe.descriptors import ACSF

    def rows(block, *names):
        return [[row[name] for name in names] for row in functions[block]]

    peer = ACSF(
        cutoff,
        g2_params=rows("g2", "eta", "Rs"),
        g3_params=[row["kappa"] for row in functions["g3"]],
        g4_params=rows("g4", "eta", "zeta", "lambda"),
        g5_params=rows("g5", "eta", "zeta", "lambda"),
        species=species,
        periodic=True,
    )
    return peer.create(Atoms(symbols, POSITIONS, cell=CELL, pbc=True))


def dscribe_soap(symbols, cutoff, weighting=None, **arguments):
    from ase import Atoms
    from dscribe.descriptors import SOAP

    peer = SOAP(r_cut=cutoff, rbf="gto", weighting=dict(weighting or {}), periodic=True, **arguments)
    return peer.create(Atoms(symbols, POSITIONS, cell=CELL, pbc=True))


def references(peer):
    """For each of our classes that the peer has: its name, and its cases by name."""
    groups = {
        "lammps": [("Bispectrum", BISPECTRUM, lammps_bispectrum)],
        "dscribe": [("SymmetryFunctions", ACSF, dscribe_acsf), ("SOAP", SOAP, dscribe_soap)],
    }
    return {
        f"{kind}-{name}": {
            "kind": kind,
            "arguments": arguments,
            "symbols": symbols,
            "positions": POSITIONS.tolist(),
            "cell": CELL,
            "values": [[float(f"{x:.12e}") for x in row] for row in compute(symbols, **arguments)[:2]],
        }
        for kind, cases, compute in groups[peer]
        for name, (symbols, arguments) in cases.items()
    }


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(case)}" for name, case in references(sys.argv[1]).items())
    (Path(__file__).parent / "data" / f"{sys.argv[1]}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
