"""`relax` against ASE's optimisers, and against the conditions that define a minimum."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, FixBondLengths, FixCartesian, FixInternals, Hookean
from ase.filters import UnitCellFilter
from ase.optimize import BFGS
from ase.units import GPa

from libdescriptor import Coulomb, EnzymeSW, InputError, PairPotential, from_lammps, relax
from libdescriptor.engine import stiffness
from tests.calculators.cases import DATA, MODELS, SHEAR, attach, diamond, dimer, strained


def alloys(count, repeat=(2, 1, 1)):
    random = np.random.default_rng(3)
    for _ in range(count):
        atoms = strained(diamond(repeat, a=5.5), random.normal(0, 0.02, (3, 3)))
        atoms.symbols = random.choice(["Si", "Ge"], len(atoms))
        atoms.positions += random.normal(0, 0.06, (len(atoms), 3))
        yield atoms


def hybrid():
    """A calculator, and a structure for it."""
    commands = ["pair_style hybrid sw lj/cut 6.0", f"pair_coeff * * sw '{DATA / 'SiGe.sw'}' Si Ge NULL"]
    (atoms,) = alloys(1, 1)
    atoms.symbols[3] = "Ar"
    return from_lammps([*commands, "pair_coeff * 3 lj/cut 0.2 2.2"], species=["Si", "Ge", "Ar"]), atoms


def by_ase(atoms, calc, cell=False, pressure=0.0, **options):
    atoms = attach(atoms, calc)
    moved = UnitCellFilter(atoms, scalar_pressure=pressure, **options) if cell else atoms
    assert BFGS(moved, logfile=None).run(1e-5, 500)
    return atoms


def assert_same_minimum(ours, theirs):
    assert ours.info["converged"]
    assert ours.get_potential_energy() == pytest.approx(theirs.get_potential_energy(), abs=2e-5)
    assert ours.cell.cellpar() == pytest.approx(theirs.cell.cellpar(), abs=1e-3)
    np.testing.assert_allclose(*(x.get_all_distances() for x in (ours, theirs)), atol=1e-3)


def assert_results_are_its_own(atoms, calc):
    fresh = attach(atoms, calc)
    assert atoms.get_potential_energy() == pytest.approx(fresh.get_potential_energy(), abs=1e-10)
    np.testing.assert_allclose(atoms.get_forces(), fresh.get_forces(), atol=1e-10)
    if atoms.cell.rank == 3:
        np.testing.assert_allclose(atoms.get_stress(), fresh.get_stress(), atol=1e-12)


@pytest.fixture
def calc():
    return MODELS["sw"].build()


@pytest.mark.parametrize("options", [{}, {"cell": True}, {"cell": True, "pressure": 5 * GPa}], ids=str)
@pytest.mark.parametrize("fixed", [[], [0, 5, -1]], ids=str)
def test_it_reaches_ases_minimum(calc, options, fixed):
    (start,) = alloys(1)
    start.set_constraint(FixAtoms(fixed) if fixed else None)
    before = start.copy()
    relaxed = relax(start, calc, fmax=1e-5, **options)
    assert_same_minimum(relaxed, by_ase(start, calc, **options))
    assert_results_are_its_own(relaxed, calc)
    assert start == before and start.calc is None and not start.info
    np.testing.assert_allclose(*(x.get_scaled_positions(False)[fixed] for x in (relaxed, start)), atol=1e-14)


def test_fmax_bounds_forces_and_stress_in_few_steps(calc):
    for atoms in relax(alloys(20), calc, cell=True, pressure=0.02):
        excess = atoms.get_stress(voigt=False) + 0.02 * np.eye(3)
        assert np.linalg.norm(atoms.get_forces(), axis=1).max() < 0.01
        assert np.abs(excess).max() * atoms.get_volume() / len(atoms) < 0.01
        assert atoms.info["converged"] is True and atoms.info["relax_steps"] < 25


def test_silicon_from_far_away_has_its_known_lattice_to_rounding():
    for a in (4.6, 6.4):
        atoms = relax(strained(bulk("Si", a=a), SHEAR), EnzymeSW(), fmax=1e-11, cell=True)
        # Every bond is at the pair term's minimum, 2^(1/6) sigma.
        assert atoms.info["converged"]
        assert atoms.cell.cellpar() == pytest.approx([2 ** (1 / 6) * 2.0951 * (8 / 3) ** 0.5] * 3 + [60] * 3)


@pytest.mark.parametrize("cell", [False, True])
def test_the_hessian_settles_a_thin_wire(cell, monkeypatch):
    wire = diamond((2, 2, 30), rattle=0.03)
    wire.pbc = [False, False, cell]
    wire.set_constraint(FixAtoms([0, 1]))
    relaxed = relax(wire, EnzymeSW(), fmax=1e-8, cell=cell)
    assert relaxed.info["converged"] and np.abs(attach(relaxed, EnzymeSW()).get_forces()).max() < 1e-8
    np.testing.assert_allclose(*(x.get_scaled_positions(False)[:2] for x in (relaxed, wire)), atol=1e-13)
    monkeypatch.setattr(stiffness, "_MOST_ENTRIES", 0)
    without = relax(wire, EnzymeSW(), fmax=1e-8, cell=cell, steps=2 * relaxed.info["relax_steps"])
    assert not without.info["converged"] and without.info["relax_steps"] == 2 * relaxed.info["relax_steps"]
    assert 0 < without.get_potential_energy() - relaxed.get_potential_energy() < 1e-3


def test_only_periodic_vectors_relax(calc):
    start = Atoms("Si8", diamond(rattle=0.02).positions, cell=[5.6, 5.6, 20], pbc=[True, True, False])
    expected = by_ase(start, calc, True, mask=[1, 1, 0, 0, 0, 1])
    assert_same_minimum(relax(start, calc, 1e-5, cell=True), expected)
    start.cell[2] = 0
    flat, molecule = relax([start, dimer(2.5)], calc, 1e-5, cell=True)
    assert flat.get_potential_energy() == pytest.approx(expected.get_potential_energy(), abs=1e-7)
    assert not flat.cell[2].any() and "stress" not in flat.calc.results
    assert molecule.info["converged"] and not molecule.cell.any()


@pytest.mark.parametrize("threads", [1, 3])
def test_failures_are_marked_and_cost_the_others_nothing(calc, threads):
    good = list(alloys(12))
    alone = [relax(atoms, calc, cell=True) for atoms in good]
    lost, small = good[0].copy(), strained(good[0], -0.9 * np.eye(3))
    lost.positions[3] = np.nan
    bad = {
        "Au": Atoms("Au"),
        "coincide": dimer(0.0),
        "finite": lost,
        "units": small,
        "vector is zero": Atoms("Si", pbc=True),
    }
    calc.threads = threads
    with pytest.warns(UserWarning, match="5 of 18 structures, first number 6: atom 0 is Au"):
        found = relax([*good[:6], *bad.values(), Atoms(), *good[6:]], calc, cell=True)
    for ours, expected in zip(found[:6] + found[12:], alone, strict=True):
        assert ours == expected and ours.info == expected.info
    for atoms, cause in zip(found[6:], bad, strict=False):
        assert atoms.info["converged"] is False and cause in atoms.info["relax_error"] and atoms.calc is None
    assert found[11].info["converged"] and found[11].get_potential_energy() == 0


def test_a_structure_that_runs_out_of_steps_is_lower_and_can_go_on(calc):
    (start,) = alloys(1)
    early = relax(start, calc, cell=True, steps=3)
    assert early.info == {"converged": False, "relax_steps": 3}
    assert early.get_potential_energy() < calc.get_potential_energy(start) - 0.5
    assert_results_are_its_own(early, calc)
    early.info["relax_error"] = "an old one"
    assert relax(early, calc).info.keys() == {"converged", "relax_steps"}
    assert relax(start, calc, steps=0) == start and relax([], calc) == []


def test_a_collapse_ends_at_the_last_good_step(calc):
    calc.set(max_neighbors=40)
    with pytest.warns(UserWarning, match="neighbours"):
        crushed = relax(diamond(), calc, cell=True, pressure=1000.0)
    assert not crushed.info["converged"] and crushed.get_volume() < 0.8 * diamond().get_volume()
    assert_results_are_its_own(crushed, MODELS["sw"].build())
    with pytest.warns(UserWarning, match="periodic in all three"):
        relax(dimer(2.5), calc, cell=True, pressure=0.1)


@pytest.mark.parametrize(
    ("constraint", "cell"),
    [
        (FixCartesian([0, 1, 2], [0, 0, 1]), False),
        (FixBondLengths([(0, 1)]), False),
        ([Hookean(0, 1, 5.0, 2.0), FixAtoms([2])], False),
        ([FixAtoms([0]), FixCartesian([1, 2], [1, 1, 1])], True),
    ],
)
def test_other_constraints_are_ases(calc, constraint, cell):
    (start,) = alloys(1, 1)
    start.set_constraint(constraint)
    relaxed = relax(start, calc, 1e-5, cell)
    assert not calc.results
    assert_same_minimum(relaxed, by_ase(start, calc, cell))
    assert_results_are_its_own(relaxed, calc)


def test_a_constraint_that_cannot_be_kept_fails_alone(calc):
    good, bad = alloys(2, 1)
    bad.set_constraint(FixInternals(bonds=[[2.3, [0, 1]], [2.5, [1, 0]]]))
    with pytest.warns(UserWarning, match="1 of 2 structures, first number 0"):
        found = relax([bad, good], calc)
    assert [atoms.info["converged"] for atoms in found] == [False, True]


def test_the_copy_keeps_info_arrays_and_constraints(calc):
    (start,) = alloys(1, 1)
    start.info.update(name="a", dft_energy=1.0)
    start.set_momenta(np.ones((8, 3)))
    start.new_array("site", np.arange(8))
    start.set_constraint(FixAtoms([3]))
    relaxed = relax(start, calc)
    assert relaxed.info.items() > start.info.items() and relaxed.constraints[0].index.tolist() == [3]
    for name in start.arrays.keys() - {"positions"}:
        np.testing.assert_array_equal(relaxed.arrays[name], start.arrays[name])
        assert not np.shares_memory(relaxed.arrays[name], start.arrays[name])


@pytest.mark.slow
def test_a_hybrid_whose_terms_know_different_elements():
    calc, start = hybrid()
    assert_same_minimum(relax(start, calc, 1e-5, cell=True), by_ase(start, calc, cell=True))


def test_other_calculators_work_too():
    class Doubled(EnzymeSW):
        def calculate(self, *arguments):
            super().calculate(*arguments)
            self.results = {name: 2 * value for name, value in self.results.items()}

    assert relax(dimer(2.5), Doubled(), 1e-6).get_potential_energy() == pytest.approx(-2 * 2.1683)
    start = strained(bulk("Cu", cubic=True), SHEAR)
    assert_same_minimum(relax(start, EMT(), 1e-5, cell=True), by_ase(start, EMT(), cell=True))


def test_edited_parameters_count():
    calc = EnzymeSW()
    calc.parameters["sigma"] *= 1.1
    assert relax(dimer(2.5), calc, 1e-7).get_distance(0, 1) == pytest.approx(1.1 * 2 ** (1 / 6) * 2.0951)


def repulsion(d, A):
    return A * np.exp(-d / 0.32)


@pytest.mark.slow
def test_an_ionic_crystal():
    calc = PairPotential(repulsion, 7.0, ["Na", "Cl"], {"A": [[0, 1100], [1100, 0]]})
    calc += Coulomb({"Na": 1, "Cl": -1}, accuracy=1e-9)
    start = strained(bulk("NaCl", "rocksalt", a=5.6, cubic=True), SHEAR / 2)
    start.rattle(0.05)
    options = {"cell": True, "pressure": GPa}
    assert_same_minimum(relax(start, calc, 1e-5, **options), by_ase(start, calc, **options))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fmax": 0}, "fmax must be positive"),
        ({"fmax": np.nan}, "fmax"),
        ({"steps": -1}, "steps"),
        ({"cell": np.eye(3)}, "cell must be True or False"),
        ({"pressure": 0.1}, "fixed cell"),
        ({"calc": "Si.sw"}, "expected a calculator"),
        ({"structures": "in.xyz"}, "expected an ase.Atoms"),
    ],
    ids=str,
)
def test_bad_arguments_are_named(calc, options, message):
    with pytest.raises(InputError, match=message):
        relax(**{"structures": dimer(2.5), "calc": calc} | options)


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_reaches_the_runtime(calc, threads, monkeypatch):
    monkeypatch.setattr("libdescriptor.engine.relax._PATIENCE", 10**9)
    relax(dimer(2.5), calc)
    calc.threads, start = threads, time.monotonic()
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        relax([diamond(3, rattle=0.1)] * 2, calc, fmax=1e-30, steps=10**6)  # A minute's work.
    assert time.monotonic() - start < 10
