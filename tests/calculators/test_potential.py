"""A user's own kernel, against the same formula in NumPy."""

import pickle

import numpy as np
import pytest
from ase.neighborlist import neighbor_list

from libdescriptor import CompileError, InputError, Potential
from tests.calculators.cases import DATA, MODELS, STRUCTURES, assert_close

KERNEL = """#include "shape.hpp"
extern "C" double energy(int n, const double* r, const int* species, int center, const double* parameters) {
    double sum = 0;
    for (int j = 0; j < n; ++j) {
        const double depth = parameters[1 + center * LD_SPECIES + species[j]];
        sum += depth * shape(ld::norm(ld::neighbor(r, j)), parameters[0], parameters[LD_PARAMETERS - 1]);
    }
    return SCALE * sum;
}
"""
HEADER = """#include "kernel.hpp"
inline double shape(double r, double k, double cutoff) { return std::exp(-k * r) * ld::square(cutoff - r); }
"""
DEPTHS = np.array([[1.0, 2.0], [3.0, 5.0]])
ATOMS = MODELS["sw"].decorate(STRUCTURES["crystal"])


def build(folder, text=KERNEL, **changes):
    (folder / "mine.cpp").write_text(text)
    (folder / "shape.hpp").write_text(HEADER)
    arguments = {"cutoff": 4.0, "species": ["Ge", "Si"], "parameters": {"k": 0.7, "depth": DEPTHS}}
    return Potential(folder / "mine.cpp", macros={"SCALE": 0.5}, **arguments | changes)


def by_hand(cutoff):
    """The energies, the forces, and the energy's slope in the cutoff."""
    i, j, r, vectors = neighbor_list("ijdD", ATOMS, cutoff)
    kind = (ATOMS.numbers == 14).astype(int)
    scale = 0.5 * DEPTHS[kind[i], kind[j]] * np.exp(-0.7 * r)
    pulls = (scale * (-0.7 * (cutoff - r) ** 2 - 2 * (cutoff - r)) / r)[:, None] * vectors
    forces = np.zeros((len(ATOMS), 3))
    np.add.at(forces, i, pulls)
    np.add.at(forces, j, -pulls)
    return np.bincount(i, scale * (cutoff - r) ** 2), forces, (2 * scale * (cutoff - r)).sum()


def test_parameters_species_and_cutoff_reach_the_kernel(tmp_path):
    calc = build(tmp_path)
    assert list(calc.parameters) == ["k", "depth", "cutoff"]
    for cutoff in (4.0, 6.0, 3.0):
        calc.set(cutoff=cutoff)
        energies, forces, slope = by_hand(cutoff)
        assert_close(calc.get_potential_energies(ATOMS), energies, 1e-13)
        assert_close(calc.get_forces(ATOMS), forces, 1e-13)
        assert calc.parameter_gradient(ATOMS)["cutoff"] == pytest.approx(slope, rel=1e-13)
    assert "width" in calc.explain().lower()


def test_a_pickle_needs_no_files(tmp_path):
    saved = pickle.dumps(build(tmp_path))
    for path in tmp_path.iterdir():
        path.unlink()
    for each in (saved, (DATA / "potential-v1.pickle").read_bytes()):
        assert_close(pickle.loads(each).get_forces(ATOMS), by_hand(4.0)[1], 1e-13)


def test_a_compile_error_names_the_line(tmp_path):
    with pytest.raises(CompileError, match=r"mine\.cpp:8"):
        build(tmp_path, KERNEL.replace("SCALE * sum", "summ")).get_forces(ATOMS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cutoff": 0}, "cutoff must be positive"),
        ({"cutoff": "5"}, "cutoff must hold real numbers"),
        ({"species": []}, "one or more chemical symbols"),
        ({"species": {"Si", "Ge"}}, "must be a list"),
        ({"species": ["Si", "Si"]}, "Si twice"),
        ({"species": ["Silicon"]}, "not a chemical symbol"),
        ({"parameters": [1.0]}, "must be a dictionary"),
        ({"parameters": {"k": [[1], [1, 2]]}}, "'k' must be a real number"),
        ({"parameters": {"cutoff": 3.0}}, "give the cutoff as cutoff="),
    ],
)
def test_bad_arguments(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        build(tmp_path, **change)
