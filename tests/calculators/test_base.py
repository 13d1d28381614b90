"""The calculators as ASE, pickle and a careless caller see them."""

import copy
import multiprocessing
import pickle
import subprocess
import sys

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.calculator import Calculator, PropertyNotImplementedError
from ase.calculators.mixing import SumCalculator
from ase.constraints import FixAtoms
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS, FIRE

import libdescriptor
from libdescriptor import EnzymeSW, InputError
from tests.calculators.cases import (
    DATA,
    MODELS,
    ROOT,
    SHEAR,
    STRUCTURES,
    assert_close,
    attach,
    diamond,
    dimer,
    strained,
)

try:
    from ase.filters import UnitCellFilter
    from ase.mep import NEB
except ImportError:  # ASE 3.22
    from ase.constraints import UnitCellFilter
    from ase.neb import NEB


@pytest.fixture
def atoms():
    return attach(diamond(rattle=0.1), EnzymeSW())


def test_cell_and_positions_relax_to_diamond():
    atoms = attach(strained(diamond(rattle=0.05), SHEAR), EnzymeSW())
    BFGS(UnitCellFilter(atoms), logfile=None).run(fmax=1e-6)
    assert atoms.cell.cellpar() == pytest.approx([5.43095] * 3 + [90] * 3, abs=1e-4)


def test_dynamics_conserve_energy():
    atoms = attach(diamond(2), EnzymeSW())
    atoms.set_velocities(np.random.default_rng(0).normal(0, np.sqrt(units.kB * 6000 / 28), (64, 3)))
    start = atoms.get_total_energy()
    VelocityVerlet(atoms, 0.5 * units.fs).run(2000)
    assert abs(atoms.get_total_energy() - start) / 64 < 2e-4
    assert_close(atoms.get_forces(), EnzymeSW().get_forces(atoms), 1e-12)


@pytest.mark.parametrize("shared", [False, True])
def test_neb_finds_the_straight_trimer(shared):
    bent = attach(Atoms("Si3", [[-1.92, 0, 0], [0, 1.36, 0], [1.92, 0, 0]]), EnzymeSW())
    BFGS(bent, logfile=None).run(fmax=1e-5)
    images = [attach(bent, bent.calc if shared else EnzymeSW()) for _ in range(5)]
    images[-1].positions[:, 1] *= -1
    band = NEB(images, climb=True, allow_shared_calculator=shared, method="improvedtangent")
    band.interpolate()
    FIRE(band, logfile=None).run(fmax=1e-3, steps=1000)
    assert images[2].get_angle(0, 1, 2) == pytest.approx(180, abs=0.5)
    assert np.abs(images[2].get_forces()).max() < 1e-3


@pytest.mark.parametrize("name", ["out.traj", "out.xyz", "out.json"])
def test_written_frames_hold_results_but_no_tables(tmp_path, name):
    atoms = MODELS["eam/fs"].on(STRUCTURES["crystal"])
    atoms.get_potential_energy()
    ase.io.write(tmp_path / name, copy.deepcopy(atoms))
    again = ase.io.read(tmp_path / name)
    assert again.get_potential_energy() == pytest.approx(atoms.get_potential_energy())
    assert_close(again.get_forces(), atoms.get_forces(), 1e-7)
    assert atoms.calc.todict() == {"species": ["Si", "Ge"], "cutoff": 4.6}


def test_a_structure_with_no_volume_has_no_stress_but_can_be_written(tmp_path):
    atoms = attach(dimer(2.3), EnzymeSW())
    for call in (atoms.get_stress, atoms.get_stresses):
        with pytest.raises(InputError, match="volume") as caught:
            call()
        assert isinstance(caught.value, PropertyNotImplementedError)
    ase.io.write(tmp_path / "out.traj", atoms)
    assert ase.io.read(tmp_path / "out.traj").get_potential_energy() == atoms.get_potential_energy()


def test_get_atoms_is_a_full_copy_of_the_structure_as_it_was(atoms):
    atoms.set_masses(np.arange(len(atoms)) + 1.0)
    atoms.set_tags(3)
    atoms.set_momenta(atoms.positions)
    atoms.set_constraint(FixAtoms([0, 2]))
    atoms.set_celldisp([1, 2, 3])
    atoms.info["run"] = 7
    atoms.get_forces()
    calc, expected = atoms.calc, atoms.copy()
    atoms.arrays["tags"][:], atoms.info["run"] = 0, 8
    del atoms[1]
    for each in (calc, pickle.loads(pickle.dumps(calc))):
        found = each.get_atoms()
        assert found == expected and found.info == {"run": 7}
        np.testing.assert_equal(found.arrays, expected.arrays)
        assert found.constraints[0].index.tolist() == [0, 2]
        assert found.get_celldisp().ravel().tolist() == [1, 2, 3]


def test_ases_protocol(atoms):
    calc = atoms.calc
    assert isinstance(calc, Calculator)
    assert (calc.atoms, calc.results, calc.name) == (None, {}, "enzymesw")
    assert calc.calculation_required(atoms, ["energy"])
    assert calc.get_property("energy", atoms, allow_calculation=False) is None

    energy = atoms.get_potential_energy(force_consistent=True)
    assert calc.check_state(atoms) == [] and not calc.calculation_required(atoms, ["energy", "forces"])
    assert calc.atoms == atoms and calc.atoms is not atoms
    assert calc.get_potential_energy() == calc.results["energy"] == energy

    atoms.positions[0, 0] += 1e-9
    assert calc.check_state(atoms) == ["positions"] and calc.check_state(atoms, tol=1e-6) == []
    assert calc.get_property("energy", atoms, allow_calculation=False) is None
    assert calc.get_potential_energy() == energy

    calc.calculate(atoms, ["stresses"])
    assert calc.results["stresses"].shape == (8, 6) and calc.results["energy"] != energy
    assert atoms.get_properties(["energy"])["energy"] == calc.results["energy"]
    with pytest.raises(PropertyNotImplementedError):
        atoms.get_magnetic_moments()


def test_emptied_results_are_calculated_again(atoms):
    forces = atoms.get_forces()
    for forget in (atoms.calc.reset, lambda: atoms.calc.results.clear()):
        forget()
        assert atoms.calc.results == {}
        assert np.array_equal(atoms.get_forces(), forces)


def test_sums_and_subclasses_see_every_calculation(atoms):
    class Doubled(EnzymeSW):
        def calculate(self, *arguments):
            super().calculate(*arguments)
            self.results = {name: 2 * value for name, value in self.results.items()}

    calculators = [Doubled(), SumCalculator([EnzymeSW(), EnzymeSW()])]
    for _ in range(2):
        atoms.rattle(0.01)
        for calc in calculators:
            assert_close(calc.get_forces(atoms), 2 * atoms.get_forces(), 1e-14)
            assert_close(calc.get_potential_energy(atoms), 2 * atoms.get_potential_energy(), 1e-14)


def test_constraints_and_callers_cannot_alter_stored_results(atoms):
    free = atoms.get_forces()
    atoms.set_constraint(FixAtoms([0]))
    assert not atoms.get_forces()[0].any()
    atoms.get_stress()[:] = 0
    assert np.array_equal(atoms.get_forces(apply_constraint=False), free) and atoms.get_stress().all()


def test_changes_in_place_give_a_fresh_calculators_results():
    atoms = MODELS["sw"].on(STRUCTURES["crystal"])
    calc = atoms.calc
    a = calc.parameters["a"]
    changes = [
        lambda: atoms.positions.__setitem__(0, atoms.positions[0] + 0.1),
        lambda: atoms.numbers.__setitem__(0, 32),
        lambda: atoms.cell.array.__imul__(1.02),
        lambda: atoms.pbc.__setitem__(2, False),
        lambda: a.__imul__(1.3),
        lambda: a.__imul__(1.1),
        lambda: calc.parameters.update(sigma=(0.9 * calc.parameters["sigma"]).tolist()),
        lambda: calc.set({"lambda": 5.0}),
        lambda: atoms.pop(),
    ]
    for change in changes:
        before = atoms.get_forces()
        kept = before.copy()
        change()
        assert calc.calculation_required(atoms, ["forces"])
        fresh = MODELS["sw"].build()
        fresh.set(calc.parameters)
        assert_close(atoms.get_forces(), fresh.get_forces(atoms), 1e-12)
        assert not np.array_equal(atoms.get_forces(), kept) and np.array_equal(before, kept)


def test_set_reports_changes_and_compiles_nothing(atoms, monkeypatch):
    calc, energy = atoms.calc, atoms.get_potential_energy()
    monkeypatch.setattr("libdescriptor.compiler.kernels.code.compile_kernel", None)
    assert calc.set(epsilon=2.1683) == {} and calc.results
    assert calc.set(epsilon=2 * 2.1683, sigma=2.0951) == {"epsilon": 2 * 2.1683} and not calc.results
    assert calc.get_potential_energy() == pytest.approx(2 * energy)


def test_set_changes_options(atoms):
    energy = atoms.get_potential_energy()
    assert atoms.calc.set(threads=2, skin=1.0) == {"threads": 2, "skin": 1.0}
    assert (atoms.calc.threads, atoms.calc.skin) == (2, 1.0)
    assert atoms.calc.get_potential_energy() == pytest.approx(energy)
    atoms.calc.set(max_neighbors=2)
    with pytest.raises(InputError, match="max_neighbors"):
        atoms.get_forces()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epsilom": 1.0}, "did you mean 'epsilon'"),
        ({"A": np.nan}, "'A' must be finite"),
        ({"A": [1, 2]}, "'A' must be one number"),
        ({"A": "7"}, "'A' must be a real number"),
        ({"sigma": -1}, "sigma must not be negative"),
        ({"threads": 0}, "threads must be a positive integer"),
        ({"skin": -1}, "skin must not be negative"),
    ],
)
def test_a_refused_change_changes_nothing(atoms, change, message):
    energy = atoms.get_potential_energy()
    with pytest.raises(InputError, match=message):
        atoms.calc.set(change, B=1.0)
    atoms.calc.reset()
    assert atoms.get_potential_energy() == energy and atoms.calc.parameters == EnzymeSW().parameters


def test_a_misspelt_edit_is_refused(atoms):
    atoms.calc.parameters["Epsilon"] = 1.0
    with pytest.raises(InputError, match="did you mean 'epsilon'"):
        atoms.get_forces()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (Atoms("Si2", [[0, 0, 0], [np.nan, 0, 0]]), "position"),
        (dimer(2.3, "SiGe"), "Ge.*Si"),
        (dimer(0), "0 and 1"),
        (Atoms("Si", pbc=True), "cell"),
        (diamond(a=0.5431), "Å|units"),
    ],
)
def test_the_calculator_works_after_a_bad_structure(atoms, bad, message):
    forces = atoms.get_forces()
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            atoms.calc.get_forces(bad)
        assert atoms.calc.results == {}
    assert_close(atoms.get_forces(), forces, 1e-13)


def test_no_atoms_and_one_atom():
    calc = EnzymeSW()
    assert (calc.get_potential_energy(Atoms()), calc.get_forces(Atoms()).shape) == (0, (0, 3))
    assert (calc.get_potential_energy(Atoms("Si")), calc.get_forces(Atoms("Si")).tolist()) == (0, [[0, 0, 0]])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("name", ["sw", "tersoff", "eam/fs", "snap"])
def test_copies_are_equal_and_independent(duplicate, name):
    atoms = MODELS[name].on(STRUCTURES["crystal"])
    key = list(atoms.calc.parameters)[-3]
    atoms.calc.parameters[key] *= 1.01
    forces, other = atoms.get_forces(), duplicate(atoms.calc)
    assert type(other) is type(atoms.calc) and np.array_equal(other.get_forces(atoms), forces)
    other.parameters[key] *= 1.1
    assert not np.array_equal(other.get_forces(atoms), forces)
    atoms.calc.reset()
    assert np.array_equal(atoms.get_forces(), forces)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:os.fork:RuntimeWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_used_calculator_works_in_other_processes(method):
    atoms = attach(diamond(6, rattle=0.1), EnzymeSW(threads=2))
    forces = atoms.get_forces()
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert np.array_equal(pool.apply_async(Atoms.get_forces, [atoms]).get(timeout=120), forces)


def test_pickles_of_version_1_load():
    calculators = pickle.loads((DATA / "calculators-v1.pickle").read_bytes())
    for name, calc in calculators.items():
        atoms = MODELS[name].on(STRUCTURES["crystal"])
        assert calc.atoms == atoms
        assert_close(calc.results["forces"], atoms.get_forces(), 1e-12)
        assert_close(calc.get_forces(atoms), atoms.get_forces(), 1e-12)


def test_a_pickle_from_a_newer_release_is_refused():
    state = EnzymeSW().__getstate__() | {"version": 2}
    with pytest.raises(InputError, match="newer"):
        EnzymeSW.__new__(EnzymeSW).__setstate__(state)


def test_importing_is_lazy_and_a_warm_start_loads_no_compiler_passes(atoms):
    atoms.get_forces()
    script = """if True:
        import sys, libdescriptor
        assert not {"numpy", "ase"} & set(sys.modules)
        from ase import Atoms
        libdescriptor.EnzymeSW().get_forces(Atoms("Si2", [[0, 0, 0], [0, 0, 2.3]]))
        assert not {"libdescriptor.compiler.frontend", "libdescriptor.compiler.autodiff"} & set(sys.modules)
        assert "charset_normalizer" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_every_public_name_exists():
    assert all(getattr(libdescriptor, name).__name__ == name for name in libdescriptor.__all__)
    assert set(libdescriptor.__all__) <= set(dir(libdescriptor))
    assert not hasattr(libdescriptor, "EnzymeSw")


def test_wrong_arguments_are_named():
    with pytest.raises(InputError, match="unknown option 'thread': did you mean 'threads'"):
        EnzymeSW(thread=2)
    with pytest.raises(InputError, match=r"'epsilon' is a parameter.*calc.set"):
        EnzymeSW(epsilon=2.0)
    with pytest.raises(InputError, match=r"expected an ase.Atoms, not list"):
        EnzymeSW().get_forces([diamond()])
