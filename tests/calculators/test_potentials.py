"""Energies, forces and stresses of the built-in potentials: against LAMMPS, and against sums done by hand."""

import copy
import json
import warnings

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from libdescriptor import EAM, SNAP, EnzymeSW, InputError, KernelError, Tersoff
from libdescriptor.formats.eam import NO_VALUE
from tests.calculators.cases import DATA, MODELS, STRUCTURES, assert_close, attach, diamond, dimer, models
from tests.calculators.dialects import ATOMS, DIALECTS, copy_with

REFERENCES = json.loads((DATA / "lammps.json").read_text())

# Tersoff, Phys. Rev. B 37, 6991 (1988) and 39, 5566 (1989).
SI_1988 = "Si Si Si 3 1 1.3258 4.8381 2.0417 0 22.956 0.33675 1.3258 95.373 3.0 0.2 3.2394 3264.7"
SI_1989 = "Si Si Si 3 1 0 100390 16.217 -0.59825 0.78734 1.1e-6 1.73222 471.18 2.85 0.15 2.4799 1830.8"


def saved(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize("name", models(*MODELS.keys() - {"tersoff/mod"}))
def test_results_equal_lammps(name):
    model = MODELS[name]
    calc = model.build()
    for kind, structure in STRUCTURES.items():
        atoms, expected = attach(model.decorate(structure), calc), REFERENCES[f"{name} {kind}"]
        assert_close(atoms.get_potential_energy(), expected["energy"], model.accuracy)
        assert_close(atoms.get_potential_energies().sum(), expected["energy"], model.accuracy)
        assert_close(atoms.get_forces(), expected["forces"], model.accuracy)
        if "stress" in expected:
            assert_close(atoms.get_stress(), expected["stress"], model.accuracy)
            assert_close(atoms.get_stresses().sum(axis=0), expected["stress"], model.accuracy)


@pytest.mark.filterwarnings("ignore:.*as LAMMPS does", "ignore:an atom's density")
@pytest.mark.parametrize("name", DIALECTS)
def test_unusual_files_equal_lammps(name, tmp_path):
    calc = copy_with(name, tmp_path).build(tmp_path)
    for key, expected in json.loads((DATA / "dialects.json").read_text())[name].items():
        assert_close(calc.get_property(key, ATOMS), expected, 1e-10)


@pytest.mark.parametrize("name", ["sw", "tersoff"])
def test_unequal_strengths_are_written_as_their_mean(name, tmp_path):
    calc = MODELS[name].build()
    calc.parameters["A"][0, 1, 1] *= 1.5
    if name == "sw":
        calc.parameters["epsilon"][0, 0, 1] = calc.parameters["epsilon"][1, 0, 0] = 3
    calc.write(tmp_path / "new")
    written = type(calc)(tmp_path / "new")
    assert_close(written.get_forces(ATOMS), calc.get_forces(ATOMS), 1e-13)
    pair, angle = (
        written.parameters.get(x, 1) * written.parameters.get("epsilon", 1) for x in ("A", "lambda")
    )
    assert pair[0, 1, 1] == pytest.approx(pair[1, 0, 0], rel=1e-15)
    assert name == "tersoff" or angle[0, 0, 1] == pytest.approx(angle[0, 1, 0], rel=1e-15)


def test_default_is_the_papers_silicon():
    calc = EnzymeSW()
    assert calc.get_potential_energy(diamond()) / 8 == pytest.approx(-4.336599995, abs=1e-9)
    assert (calc.species, calc.parameters["epsilon"], calc.cutoff) == (["Si"], 2.1683, 1.8 * 2.0951)


def test_sw_tol_truncates_and_is_capped():
    calc = EnzymeSW()
    assert calc.get_potential_energy(dimer(3.35)) == pytest.approx(-0.0959332102, abs=1e-10)
    for tol in (0.01, 0.5):
        calc.set(tol=tol)
        assert calc.cutoff == pytest.approx(2.0951 * (1.8 + 1 / np.log(0.01)))
        assert calc.get_potential_energy(dimer(3.35)) == 0


def test_sw_neighbour_that_rounds_to_the_cutoff_counts_for_nothing():
    calc = EnzymeSW()
    for direction in np.random.default_rng(0).normal(size=(200, 3)):
        atoms = Atoms("Si2", [[0, 0, 0], direction / np.linalg.norm(direction) * calc.cutoff])
        assert calc.get_potential_energy(atoms) == 0
        assert not calc.get_forces(atoms).any()


def test_sw_averages_unequal_entries_whatever_the_order_of_atoms():
    atoms = Atoms("Si2Ge", [[0, 0, 0], [2.4, 0, 0], [0, 2.0, 0]])
    first, second = {"epsilon": 3.0, "costheta0": -0.1}, {"epsilon": 1.0, "costheta0": -0.6}

    def energy(ijk, ikj, order=(0, 1, 2)):
        calc = MODELS["sw"].build()
        for name in first:
            calc.parameters[name][0, 0, 1], calc.parameters[name][0, 1, 0] = ijk[name], ikj[name]
        return calc.get_potential_energy(atoms[list(order)])

    mean = (energy(first, first) + energy(second, second)) / 2
    assert abs(energy(first, first) - mean) > 0.01
    assert [energy(first, second), energy(first, second, (0, 2, 1))] == pytest.approx([mean, mean], abs=1e-13)


def test_tersoff_silicon(tmp_path):
    calc = Tersoff(saved(tmp_path / "Si.tersoff", SI_1988))
    assert calc.get_potential_energy(diamond()) / 8 == pytest.approx(-4.630412064, abs=1e-9)

    calc.set(D=0)
    assert calc.get_potential_energy(dimer(2.9)) == pytest.approx(-1.768428541, abs=1e-9)
    assert np.isfinite(calc.get_forces(dimer(2.9))).all()
    assert calc.get_potential_energy(dimer(3.0)) == 0


@pytest.mark.parametrize("gap", [None, 0.0, 1e-15, 1e-10])
def test_tersoff_with_n_below_1_has_finite_forces_where_zeta_is_0(tmp_path, gap):
    atoms = dimer(2.3) + (Atoms() if gap is None else Atoms("Si", [[3.0 - gap, 0, 0]]))
    atoms.calc = Tersoff(saved(tmp_path / "Si.tersoff", SI_1989))
    assert atoms.get_potential_energy() == pytest.approx(-2.665480409, abs=1e-9)
    assert np.linalg.norm(atoms.get_forces()[1]) == pytest.approx(0.0542997, abs=1e-7)


def test_tersoff_survives_an_overflowing_bond_order(tmp_path):
    atoms = Atoms("Si3", [[0, 0, 0], [3.1, 0, 0], [-0.1, 0.3, 0]])
    atoms.calc = Tersoff(saved(tmp_path / "Si.tersoff", SI_1988))
    for lambda3 in (1.3, 2.0):  # Zeta to the n overflows, and then the exponential meets its cap.
        atoms.calc.set(lambda3=lambda3)
        moved = [atoms.copy(), atoms.copy()]
        moved[0].positions[1, 0] -= 1e-5
        moved[1].positions[1, 0] += 1e-5
        before, after = map(atoms.calc.get_potential_energy, moved)
        assert atoms.get_forces()[1, 0] == pytest.approx((before - after) / 2e-5, rel=1e-5)


def test_elements_that_a_file_never_combines_are_refused_together(tmp_path):
    path = saved(tmp_path / "two.tersoff", SI_1988 + "\n" + SI_1989.replace("Si", "Ge"))
    calc = Tersoff(path)
    assert calc.get_potential_energy(dimer(2.3, "Ge2")) == pytest.approx(-2.665480409, abs=1e-9)
    for call in (calc.get_forces, calc.get_hessian):
        with pytest.raises(InputError, match=r"two\.tersoff has no entries for Si with Ge"):
            call(dimer(2.3, "SiGe"))
    calc.write(path)
    with pytest.raises(InputError, match=r"no entries for Si with Ge\. Leave one of them out"):
        Tersoff(path).to_model()


def embedding(calc, density):
    """F(density), from a dimer with a constant density and no pair term."""
    calc.set(rho=density, rphi=0)
    return calc.get_potential_energy(dimer(1.5)) / 2


def test_eam_interpolates_and_extrapolates_as_lammps_does(tmp_path):
    text = "\n\n\n1 Si\n5 1 4 1 3\n14 28\n0 1 4 9 16\n0 0 0 0\n0 0 0 0\n"
    calc = EAM(saved(tmp_path / "T.eam.alloy", text))
    assert [embedding(calc, x) for x in (0.5, 1.5, -1, 4)] == pytest.approx([0.375, 2.25, -3, 16])
    calc.set(rho=6)
    kernel = calc.to_model()
    assert kernel.values(kernel.neighbors_of([dimer(1.5)]))[0, 0] == pytest.approx(30)
    with pytest.warns(UserWarning, match="past the end of the embedding table"):
        assert embedding(calc, 6) == pytest.approx(30)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert embedding(calc, 7) == pytest.approx(37)
        assert embedding(copy.deepcopy(calc), 7) == pytest.approx(37)

    calc.set(F=0, rphi=[[0, 1, 2, 3]], cutoff=5)
    assert calc.get_potential_energy(dimer(4)) == pytest.approx(3 / 4)


@pytest.mark.filterwarnings("ignore:an atom's density")
def test_funcfl_loses_its_last_point(tmp_path):
    calc = EAM(saved(tmp_path / "T.eam", "\n14 28\n5 1 5 1 3\n0 1 4 9 16\n1 1 1 1 1\n0 0 0 0 0\n"))
    assert calc.get_potential_energy(dimer(2)) == pytest.approx(7.1944)
    assert [embedding(calc, x) for x in (3, 3.5, 4, 6)] == pytest.approx([9, 9, 9, 19])


@pytest.mark.filterwarnings("error")
def test_eam_stops_where_a_table_has_no_value(tmp_path):
    calc = copy_with("knots with no value", tmp_path).build(tmp_path)
    # The first knot shapes three intervals. On a knot, only the slope has no value.
    for atoms in (dimer(0.1), dimer(2 * calc.dr), dimer(0.3, "SiGe")):
        with pytest.raises(KernelError, match="holds INF or NAN"):
            calc.get_forces(atoms)
    clean = MODELS["eam/fs"].build()
    assert_close(calc.get_forces(dimer(3.01 * calc.dr)), clean.get_forces(dimer(3.01 * calc.dr)), 1e-14)
    calc.set(rho=7.5)
    with pytest.raises(KernelError, match="holds INF or NAN"):
        calc.get_forces(dimer(2))


@pytest.mark.parametrize("table", ["F", "rho", "rphi"])
def test_any_table_with_no_value_stops_eam(table):
    calc = MODELS["eam/fs"].build()
    calc.parameters[table][:] = NO_VALUE
    with pytest.raises(KernelError, match="holds INF or NAN"):
        calc.get_forces(dimer(2))


def test_a_lone_eam_atom_has_the_energy_f_of_0():
    calc = MODELS["eam/fs"].build()
    assert calc.get_potential_energy(Atoms("Ge")) == pytest.approx(-3 * np.sqrt(0.2))


def test_the_order_of_species_changes_no_result():
    atoms = MODELS["sw"].decorate(STRUCTURES["melt"])
    for kind, file, name in (
        (EnzymeSW, "SiGe.sw", "sw"),
        (Tersoff, "SiGe.tersoff", "tersoff"),
        (EAM, "SiGe.eam.fs", "eam/fs"),
        (SNAP, "SiGe.snap", "snap"),
    ):
        calc = kind(DATA / file, elements=["Ge", "Si"])
        assert calc.species == ["Ge", "Si"]
        assert_close(calc.get_forces(atoms), REFERENCES[f"{name} melt"]["forces"], 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", 4.75),
        ("switchflag 0", 14),
        ("rmin0 1", 8.71875),
        ("switchinnerflag 1\nsinner 1.9\ndinner 0.3", 3.19921875),
    ],
)
def test_snap_by_hand(tmp_path, keys, expected):
    coefficients = saved(tmp_path / "a.snapcoeff", "1 2\nSi 0.5 1\n0\n1\n")
    calc = SNAP(coefficients, saved(tmp_path / "a.snapparam", f"rcutfac 4\ntwojmax 0\n{keys}"))
    assert calc.get_potential_energy(dimer(2)) == pytest.approx(expected)


def test_a_primitive_cell_equals_its_supercell():
    calc = MODELS["eam/fs"].build()
    small = bulk("Ge", "fcc", a=3.615)
    assert_close(calc.get_stress(small), calc.get_stress(small.repeat(4)), 1e-12)
    assert_close(64 * calc.get_potential_energy(small), calc.get_potential_energy(small.repeat(4)), 1e-12)
