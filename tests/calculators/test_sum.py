"""`a + b`. The oracle is each part on its own, and for pair terms a sum in NumPy over ASE's neighbours."""

import copy
import pickle

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.neighborlist import neighbor_list

from libdescriptor import EAM, SNAP, EnzymeSW, InputError, Potential, Tersoff
from libdescriptor.engine.model import Model
from libdescriptor.engine.results import Tangents
from tests.calculators.cases import DATA
from tests.descriptors.cases import assert_close

MORSE = """#include "kernel.hpp"
extern "C" double energy(int n, const double* r, const int* species, int center, const double* p) {
    double sum = 0;
    for (int j = 0; j < n; ++j) {
        const double d = ld::norm(ld::neighbor(r, j));
        sum += p[2 * center + species[j]] * std::exp(-p[4] * d) * ld::square(1 - d / p[5]);
    }
    return sum;
}"""
PROPERTIES = ("energy", "energies", "forces", "stress", "stresses")


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    path = tmp_path_factory.mktemp("sum") / "morse.cpp"
    path.write_text(MORSE)
    mine = Potential(path, 7.0, ["Ge", "Si"], {"D": [[1.0, 2.0], [3.0, 4.0]], "alpha": 0.8})
    return Tersoff(DATA / "SiGe.tersoff", elements=["Si", "Ge"]), mine


def alloy(repeat=1, seed=0):
    atoms = bulk("SiGe", "zincblende", a=5.5, cubic=True).repeat(repeat)
    atoms.rattle(0.1, seed=seed)
    return atoms


def assert_adds_up(total, parts, atoms):
    for name in PROPERTIES:
        assert_close(total.get_property(name, atoms), sum(x.get_property(name, atoms) for x in parts), 1e-12)


@pytest.mark.parametrize("order", [1, -1])
def test_parts_with_other_cutoffs_and_orders_of_species_add_up(parts, order):
    first, second = parts[::order]
    total, atoms = first + second, alloy()
    assert (total.species, total.cutoff) == (first.species, 7.0)
    assert_adds_up(total, parts, atoms)
    v = np.random.default_rng(0).normal(size=(8, 3))
    for derive in (
        lambda calc: calc.hvp(atoms, v),
        lambda calc: calc.get_hessian(atoms).toarray(),
        lambda calc: calc.get_force_constants(atoms, [3]),
        lambda calc: calc.get_elastic_constants(atoms, relaxed=False),
    ):
        assert_close(derive(total), derive(first) + derive(second), 1e-11)
    gradient = total.parameter_gradient(atoms, forces=v)
    for position, part in enumerate((first, second)):
        for name, expected in part.parameter_gradient(atoms, forces=v).items():
            np.testing.assert_allclose(gradient.pop(f"{position}.{name}"), expected, rtol=1e-9, atol=1e-10)
    assert not gradient


def test_the_short_part_misses_no_neighbour_while_the_list_is_kept(parts):
    total, atoms, rng = parts[0] + parts[1], alloy(4), np.random.default_rng(1)
    total.set(skin=1.0, threads=2)
    for _ in range(25):
        atoms.positions += rng.normal(0, 0.03, atoms.positions.shape)
        atoms.set_cell(atoms.cell * 0.996, scale_atoms=True)
        assert_close(total.get_forces(atoms), sum(part.get_forces(atoms) for part in parts), 1e-12)
    assert total._tracker.builds < 10


def test_parameters_go_by_position_and_the_parts_are_copies(parts):
    total, atoms = sum([*parts, parts[1]]), alloy()
    assert [type(part) for part in total.terms] == [Tersoff, Potential, Potential]
    before = parts[1].get_potential_energy(atoms)
    total.set({"1.alpha": 0.9})
    total.parameters["2.D"][0, 1] = 5.0
    total.terms[0].set(gamma=0.9)
    total.terms[2].parameters["cutoff"] = 8.0
    assert_adds_up(total, copy.deepcopy(total.terms), atoms)
    assert [total.terms[1].parameters["alpha"], total.terms[2].parameters["D"][0, 1]] == [0.9, 5.0]
    assert [total.parameters["0.gamma"].max(), total.cutoff] == [0.9, 8.0]
    assert parts[1].get_potential_energy(atoms) == before
    with pytest.raises(InputError, match="m must be 1 or 3"):
        total.set({"0.m": 2, "1.alpha": 7.0})
    with pytest.raises(InputError, match=r"did you mean '\d.alpha'"):
        total.set(alpha=1)
    restored = pickle.loads(pickle.dumps(total))
    assert restored.terms[1].parameters["alpha"] == 0.9
    assert_adds_up(restored, total.terms, alloy(seed=1))


def test_a_sum_knows_the_elements_that_all_its_parts_know(parts):
    total = parts[1] + EnzymeSW()
    assert total.species == ["Si"]
    assert_adds_up(total, total.terms, bulk("Si", cubic=True)[1:])
    with pytest.raises(InputError, match="Ge, which is not among the known species"):
        total.get_forces(alloy())
    with pytest.raises(InputError, match="they know Si; Ge"):
        EnzymeSW() + EAM(DATA / "Ge.eam")
    with pytest.raises(InputError, match=r"EMT .* SumCalculator"):
        EnzymeSW() + EMT()


def zbl(atoms, values, species):
    """Each atom's half of its pairs' energies, from the formulas of LAMMPS's manual."""
    i, j, r = neighbor_list("ijd", atoms, values["zbl.outer"])
    codes = np.array([species.index(symbol) for symbol in atoms.symbols])
    Zi, Zj = (values[name][codes[i], codes[j]] for name in ("zbl.Z_i", "zbl.Z_j"))
    rates = np.outer([3.19980, 0.94229, 0.40290, 0.20162], (Zi**0.23 + Zj**0.23) / 0.4685)
    weights = 14.399645 * np.outer([0.18175, 0.50986, 0.28022, 0.02817], Zi * Zj)
    end, w = values["zbl.outer"], values["zbl.outer"] - values["zbl.inner"]
    at_end, slope = weights * np.exp(-rates * end) / end, rates + 1 / end
    E, dE, ddE = at_end.sum(0), -(at_end * slope).sum(0), (at_end * (slope**2 + end**-2)).sum(0)
    t = np.maximum(r - values["zbl.inner"], 0)
    switch = (w * ddE - 3 * dE) / w**2 * t**3 / 3 + (2 * dE - w * ddE) / w**3 * t**4 / 4
    pairs = (weights * np.exp(-rates * r)).sum(0) / r + switch - E + w * dE / 2 - w**2 * ddE / 12
    return np.bincount(i, pairs / 2, len(atoms))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_pair_term_gives_what_its_kernel_gives_atom_by_atom(threads):
    """Its own periodic copies are among the neighbours of the atom in the smallest cell."""
    whole = SNAP(DATA / "SiGe.snap").to_model()
    term = whole.terms[1]
    assert term.kind == "pair"
    pairs, sites = (
        Model(whole.species, whole.named, [kind], threads=threads)
        for kind in (term, type(term)(**vars(term) | {"kind": "site"}))
    )
    structures = [alloy(5), bulk("Ge", "fcc", a=3.4), Atoms("Si"), alloy(seed=2)]
    neighbors, rng = pairs.neighbors_of(structures), np.random.default_rng(0)
    expected = np.concatenate([zbl(atoms, whole.named, list(whole.species)) for atoms in structures])
    assert_close(pairs.values(neighbors)[:, 0], expected, 1e-12)
    count = len(expected)
    moves = Tangents(*(rng.normal(size=shape) for shape in ((count, 3), (4, 3, 3))))
    weights, change = rng.normal(size=(2, count, 1))
    for derive in (
        lambda model: model.forces(neighbors, virials=True),
        lambda model: model.vjp(neighbors, weights, parameters=True),
        lambda model: [model.jvp(neighbors, moves), model.fitting_gradient(neighbors, *moves[:2], change)],
        lambda model: model.vjp_tangent(neighbors, moves, weights, change, parameters=True)[1],
    ):
        for found, wanted in zip(derive(pairs), derive(sites), strict=True):
            assert_close(found, wanted, 1e-11)
