"""Structures and descriptors that the tests share, so that few kernels are compiled."""

import json
from pathlib import Path

import numpy as np
from ase import Atoms

import libdescriptor

DATA = Path(__file__).parent / "data"
REFERENCES = json.loads((DATA / "lammps.json").read_text()) | json.loads((DATA / "dscribe.json").read_text())

# A smooth count of the neighbours of each species, and a column that depends on the centre.
KERNEL = """
#include <cmath>
#include "smooth.hpp"
extern "C" void describe(int n, const double* r, const int* species, int center,
                         const double* p, double* out) {
    for (int j = 0; j < n; ++j) {
        const double r2 = r[3 * j] * r[3 * j] + r[3 * j + 1] * r[3 * j + 1] + r[3 * j + 2] * r[3 * j + 2];
        const double term = std::exp(-p[1 + species[j]] * r2) * smooth(r2, p[3]);
        out[species[j]] += term;
        out[2] += p[0] * (center + SHIFT) * term * term;
    }
}
"""
HEADER = "inline double smooth(double r2, double R) { return (1 - r2 / (R * R)) * (1 - r2 / (R * R)); }\n"


def reference(name, **changes):
    """A descriptor, a structure, and a peer's values for its first two atoms."""
    case = REFERENCES[name]
    atoms = Atoms(case["symbols"], case["positions"], cell=case["cell"], pbc=True)
    return (
        getattr(libdescriptor, case["kind"])(**case["arguments"] | changes),
        atoms,
        np.array(case["values"]),
    )


def mixed():
    """Eight atoms of Si and C in a sheared cell."""
    case = REFERENCES["SOAP-poly"]
    return Atoms(case["symbols"], case["positions"], cell=case["cell"], pbc=True)


def custom(folder, **options):
    (folder / "mine.cpp").write_text(KERNEL)
    (folder / "smooth.hpp").write_text(HEADER)
    parameters = {"scale": 1.5, "eta": [0.1, 0.2]}
    return libdescriptor.Descriptor(
        folder / "mine.cpp", 4.0, ["Si", "C"], 3, parameters, macros={"SHIFT": 2}, **options
    )


def assert_close(actual, expected, tolerance):
    """Relative to the largest entry, as small entries are differences of large ones."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.max(np.abs(expected), initial=0))


def slope(function, step=1e-4):
    """The derivative at 0, by central differences of fourth order."""
    return (8 * (function(step) - function(-step)) - function(2 * step) + function(-2 * step)) / (12 * step)
