"""Coulomb against known constants, LAMMPS, converged sums and finite differences."""

import copy
import json
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.optimize import BFGS

from libdescriptor import Coulomb, EnzymeSW, InputError, KernelError, PairPotential
from libdescriptor.cc.routines import _library
from libdescriptor.compiler.backend.target import TARGETS, host_target
from libdescriptor.engine.coulomb.cloud import cloud, sharpness_for
from tests.calculators.cases import DATA, ROOT, assert_close, attach, strained
from tests.calculators.electrostatics import K, charged, converged, lammps_ewald, melt, quartz, salt
from tests.warned import user_warnings

slow = pytest.mark.slow
SILICA = {"Si": 2.4, "O": -1.2}
VOIGT = [(0, 0), (1, 1), (2, 2), (1, 2), (0, 2), (0, 1)]


def buckingham(d, A, rho):
    return A * np.exp(-d / rho)


def repulsion(cutoff=4.5):
    values = {"A": [[0, 18003.8], [18003.8, 1388.8]], "rho": [[1, 0.2052], [0.2052, 0.3623]]}
    return PairPotential(buckingham, cutoff, ["Si", "O"], values, shift=True)


def force_error(calc, atoms, expected):
    return np.sqrt(((calc.get_forces(atoms) - expected) ** 2).sum(axis=1).mean()) / K


def slope(function, step=1e-3):
    return (8 * (function(step) - function(-step)) - function(2 * step) + function(-2 * step)) / (12 * step)


def moved(atoms, by):
    atoms = atoms.copy()
    atoms.positions += by
    return atoms


def unit_strain(i, j):
    return (np.outer(np.eye(3)[i], np.eye(3)[j]) + np.outer(np.eye(3)[j], np.eye(3)[i])) / 2


def by_strain(get, atoms):
    def along(strain):
        return slope(lambda h: get(strained(atoms, h * strain)), 2e-5)

    return np.transpose([along(unit_strain(*ij)) for ij in VOIGT])


@pytest.mark.parametrize("method", ["auto", pytest.param("mesh", marks=slow)])
@pytest.mark.parametrize(
    ("lattice", "nearest", "constant"),
    [
        ("rocksalt", 0.5, 1.747564594633182),
        ("cesiumchloride", 3**0.5 / 2, 1.762674773070988),
        ("zincblende", 3**0.5 / 4, 1.638055053388789),
    ],
)
def test_madelung_constants(lattice, nearest, constant, method):
    atoms = bulk("NaCl", lattice, a=5.0)
    energy = Coulomb({"Na": 1, "Cl": -1}, 1e-9, method=method).get_potential_energy(atoms)
    assert -energy * 5.0 * nearest / K == pytest.approx(constant, abs=1e-8)


@pytest.mark.parametrize("live", [False, pytest.param(True, marks=slow)])
def test_it_equals_lammps_on_quartz(live):
    atoms = quartz((2, 1, 1) if live else 1)
    expected = lammps_ewald(atoms) if live else json.loads((DATA / "ewald.json").read_text())
    calc = Coulomb(SILICA, 1e-10)
    for name in ("energy", "energies", "forces", "stress", "stresses"):
        assert_close(calc.get_property(name, atoms), expected[name], 1e-8)


def with_vacuum(atoms, factor):
    atoms.cell *= factor
    return atoms


def with_skewed_cell(atoms):
    atoms.cell = [[1, 0, 0], [3, 1, 0], [-2, 4, -1]] @ atoms.cell.array
    return atoms


STRUCTURES = {
    "crystal": lambda: quartz(3),
    "salt": lambda: salt(3),
    "melt": lambda: melt(200, [13, 14, 15]),
    "gas": lambda: melt(60, [90, 90, 90]),
    "droplet": lambda: with_vacuum(melt(100, [10, 10, 10]), 6),
    "needle": lambda: melt(120, [5, 6, 90]),
    "sheet": lambda: melt(120, [30, 35, 3]),
    "slab": lambda: quartz(2, [True, False, True]),
    "thick slab": lambda: quartz((1, 1, 6), [True, True, False]),
    "wire": lambda: quartz((2, 1, 1), [False, True, False]),
    "molecule": lambda: quartz(2, False),
}


@pytest.mark.parametrize(
    ("method", "accuracies"),
    [
        ("auto", [1e-5]),
        ("mesh", [1e-5]),
        *(pytest.param(method, [1e-2, 1e-3, 1e-7, 1e-10], marks=slow) for method in ("ewald", "mesh")),
    ],
)
@pytest.mark.parametrize("name", STRUCTURES)
def test_the_accuracy_is_met(name, method, accuracies):
    atoms = STRUCTURES[name]()
    energies, forces = converged(atoms)
    for accuracy in accuracies:
        calc = Coulomb(accuracy=accuracy, method=method)
        assert force_error(calc, atoms, forces) < accuracy
        assert np.abs(calc.get_potential_energies(atoms) - energies).max() < 2 * K * accuracy


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=slow) for seed in range(1, 20))])
def test_the_accuracy_is_met_on_large_crystals(seed):
    """Caesium chloride has all its charge in a few modes, which is the worst for a mesh."""
    rng = np.random.default_rng(seed)
    accuracy = 10 ** rng.uniform(-10, -3) if seed else 1e-5
    cell = charged(bulk("NaCl", "cesiumchloride", a=rng.uniform(2.8, 4.5)))
    cell.rattle(0.05, seed=seed)
    calc = Coulomb(accuracy=accuracy)
    assert force_error(calc, cell.repeat(12), np.tile(converged(cell)[1], (12**3, 1))) < accuracy
    assert "on a mesh" in calc.explain()


@slow
@pytest.mark.parametrize(("side", "in_droplet"), [(150, 0), (150, 600), (3000, 0), (1000, 60)])
def test_a_large_thin_gas_is_summed_on_a_small_mesh(side, in_droplet):
    atoms = melt(1000, [side] * 3) + melt(in_droplet, [19] * 3, seed=4)
    calc = Coulomb(accuracy=1e-5)
    assert force_error(calc, atoms, converged(atoms)[1]) < 1e-5
    assert calc._model._far[0][0]._modes.size < 3e6


@slow
@pytest.mark.skipif(host_target().architecture != "x86_64", reason="it links with this machine's libraries")
@pytest.mark.parametrize("target", ["x86-64", "x86-64-v3", "x86-64-v4"])
def test_code_that_the_slp_vectoriser_breaks_still_compiles(target):
    source = Coulomb()._model.terms[0].long_range.routines
    assert _library(source, "spread4", ("reverse",), TARGETS[target]).startswith(b"\x7fELF")


@pytest.mark.parametrize("error", [1e-2, 1e-5, 1e-8, 1e-11])
def test_a_cloud_ends_smoothly_and_its_spectrum_is_as_small_as_assumed(error):
    shape = cloud(sharpness_for(error))
    x, weights = np.polynomial.legendre.leggauss(300)
    potential = np.polynomial.Polynomial(shape.potential)
    assert [potential(1), 4 * potential.deriv()(1)] == pytest.approx([1, -1], abs=1e-11)
    assert 16 * potential.deriv(2)(1) == pytest.approx(3, abs=1e-8)
    r, k = (x + 1) / 2, np.arange(shape.last, 4 * shape.last, 0.05)
    tail = 1 - k * (np.sin(k[:, None] * r) @ ((1 - r * potential(2 * r * r - 1)) * weights / 2))
    assert error / 300 < np.sqrt(8 * 0.05 * tail @ tail) < error


def test_the_choice_of_cell_vectors_and_of_images_does_not_matter():
    atoms, calc = quartz(), Coulomb(SILICA, 1e-9)
    other = with_skewed_cell(moved(atoms, np.arange(-4, 5)[:, None] * [7, 0, -3] @ atoms.cell.array))
    for name in ("energy", "forces", "stress"):
        assert_close(calc.get_property(name, other), calc.get_property(name, atoms), 1e-8)


def test_open_axes_need_no_cell_vectors():
    for pbc in ([True, False, True], [False, False, True], False):
        atoms, calc = quartz(1, pbc), Coulomb(SILICA)
        bare = moved(atoms, 100.0)
        bare.cell[~bare.pbc] = 0
        assert_close(calc.get_forces(bare), calc.get_forces(atoms), 1e-10)


@pytest.mark.parametrize("pbc", [True, [True, True, False]])
def test_a_net_charge_gets_a_background_and_one_warning(pbc):
    atoms, calc = quartz(1, pbc)[:-1], Coulomb(SILICA, 1e-9)
    energies, forces = converged(atoms)
    with pytest.warns(UserWarning, match=r"net charge of 1\.2: it gets a background") as caught:
        assert calc.get_potential_energy(atoms) == pytest.approx(energies.sum(), abs=1e-6)
        assert force_error(calc, atoms, forces) < 1e-9
        calc.set(threads=1)
        calc.get_forces(moved(atoms, 0.1))
    assert len(user_warnings(caught)) == 1


@pytest.mark.filterwarnings("ignore:the periodic cell")
def test_a_charged_wire_has_a_fixed_zero_of_energy():
    """A chain of like charges, less a line of charge 1 Å away, has K (γ - ln 2a) / a for each."""
    for period, accuracy in ((3.0, 1e-8), (7.0, 1e-10)):
        chain = Atoms("Si", cell=[0, period, 0], pbc=[False, True, False])
        expected = K * (np.euler_gamma - np.log(2 * period)) / period
        assert Coulomb([1.0], accuracy).get_potential_energy(chain) == pytest.approx(expected, abs=1e-7)


def test_neutral_cells_and_ions_give_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Coulomb(SILICA).get_forces(quartz())
        assert Coulomb([1, 2]).get_potential_energy(Atoms("H2", [[0, 0, 0], [0, 0, 2]])) == pytest.approx(K)
        assert Coulomb([1]).get_potential_energy(Atoms("H")) == 0
        for pbc in (True, False):
            assert Coulomb(SILICA).get_forces(Atoms(cell=[4, 4, 4], pbc=pbc)).shape == (0, 3)


KINDS = {"crystal": True, "slab": [True, False, True], "wire": [False, True, False], "molecule": False}
CASES = [
    pytest.param(kind, method, marks=[slow] * (method == "mesh" and kind != "crystal"))
    for kind in KINDS
    for method in ("auto", "mesh")
]


@pytest.mark.parametrize(("kind", "method"), CASES)
def test_derivatives_by_positions_and_strain(kind, method):
    """At an accuracy so low that only exact derivatives of the energy returned can pass."""
    atoms, calc = quartz(1, KINDS[kind]), Coulomb(SILICA, 1e-5, method=method)
    v = np.random.default_rng(0).normal(size=(len(atoms), 3))
    step, volume = 2e-5, atoms.get_volume()
    change = slope(lambda h: calc.get_potential_energy(moved(atoms, h * v)), step)
    assert -np.vdot(calc.get_forces(atoms), v) == pytest.approx(change, abs=1e-7)
    assert_close(calc.hvp(atoms, v), -slope(lambda h: calc.get_forces(moved(atoms, h * v)), step), 1e-8)

    assert_close(calc.get_stresses(atoms), by_strain(calc.get_potential_energies, atoms) / volume, 1e-8)
    assert_close(calc.get_stress(atoms), by_strain(calc.get_potential_energy, atoms) / volume, 1e-8)
    assert_close(calc.get_elastic_constants(atoms, relaxed=False), by_strain(calc.get_stress, atoms), 1e-8)

    hessian = calc.get_hessian(atoms)
    assert_close(hessian @ v.ravel(), calc.hvp(atoms, v).ravel(), 1e-12)
    blocks = hessian.toarray().reshape(9, 3, 9, 3).swapaxes(1, 2)
    assert_close(calc.get_force_constants(atoms, rows=[4, 1]), blocks[[4, 1]], 1e-12)


@pytest.mark.filterwarnings("ignore:the periodic cell")
@pytest.mark.parametrize("by", ["species", "atom"])
@pytest.mark.parametrize(("kind", "method"), CASES)
def test_gradients_by_the_charges(kind, method, by):
    atoms, rng = quartz(1, KINDS[kind]), np.random.default_rng(0)
    given = {"O": -1.2, "Mg": 2.0, "Si": 2.4} if by == "species" else atoms.get_initial_charges()
    calc = Coulomb(given, 1e-5, method=method)
    start, on_forces, on_stress = (
        calc.parameters["charges"].copy(),
        rng.normal(size=(9, 3)),
        rng.normal(size=6),
    )
    if by == "atom":
        start[3] = 0
    direction = rng.normal(size=len(start))

    def results(h):
        calc.set(charges=start + h * direction)
        weighted = np.vdot(calc.get_forces(atoms), on_forces), calc.get_stress(atoms) @ on_stress
        return np.array([calc.get_potential_energy(atoms), *weighted])

    energy, forces, stress = slope(results, 1e-4)
    calc.set(charges=start)
    for weights, expected in (
        ((2.0,), 2 * energy),
        ((0.0, on_forces), forces),
        ((0.5, on_forces, on_stress), 0.5 * energy + forces + stress),
    ):
        assert calc.parameter_gradient(atoms, *weights)["charges"] @ direction == pytest.approx(
            expected, abs=1e-7
        )


@pytest.mark.parametrize("lattice", ["rocksalt", "wurtzite"])
def test_the_energy_has_no_jump_at_a_symmetric_cell(lattice):
    atoms = bulk("NaCl", lattice, a=5.0).repeat(2)
    calc = Coulomb({"Na": 1, "Cl": -1}, 1e-5, method="mesh")
    changes = by_strain(calc.get_potential_energy, atoms)
    assert_close(calc.get_stress(atoms) * atoms.get_volume(), changes, 1e-8)


@pytest.mark.parametrize("method", ["auto", "mesh"])
def test_results_do_not_depend_on_earlier_calls_or_threads(method):
    used = Coulomb(SILICA, 1e-5, method=method, threads=2)
    for atoms in (quartz(3), quartz(), strained(quartz(), 0.2 * np.eye(3)), quartz(1, False), quartz(3)):
        fresh = Coulomb(SILICA, 1e-5, method=method, threads=1)
        for name in ("energy", "forces", "stress"):
            assert_close(used.get_property(name, atoms), fresh.get_property(name, atoms), 1e-12)


def test_the_three_ways_to_give_charges_agree():
    atoms = quartz(2)
    first, *others = Coulomb(SILICA, 1e-5), Coulomb(atoms.get_initial_charges(), 1e-5), Coulomb(None, 1e-5)
    for calc in others:
        for name in ("energies", "forces", "stress", "stresses"):
            assert_close(calc.get_property(name, atoms), first.get_property(name, atoms), 1e-12)
        assert_close(calc.hvp(atoms, atoms.positions), first.hvp(atoms, atoms.positions), 1e-12)


def test_a_change_of_the_atoms_charges_is_noticed():
    for calc in (Coulomb(accuracy=1e-5), Coulomb(accuracy=1e-5) + Coulomb(accuracy=1e-5)):
        atoms = attach(quartz(), calc)
        energy, product = atoms.get_potential_energy(), calc.hvp(atoms, atoms.positions)
        assert not calc.calculation_required(atoms, ["energy"])
        atoms.arrays["initial_charges"] *= 2
        assert calc.check_state(atoms) == ["initial_charges"]
        assert_close(calc.hvp(atoms, atoms.positions), 4 * product, 1e-4)
        assert atoms.get_potential_energy() == pytest.approx(4 * energy, rel=1e-6)
        assert calc.get_potential_energy() == atoms.get_potential_energy()


def test_charges_can_be_set_and_edited():
    atoms = attach(quartz(), calc := Coulomb(SILICA, 1e-5))
    energy = atoms.get_potential_energy()
    calc.set(charges={"O": -0.6, "Si": 1.2})
    assert atoms.get_potential_energy() == pytest.approx(energy / 4, rel=1e-5)
    calc.parameters["charges"] *= 2
    assert atoms.get_potential_energy() == pytest.approx(energy, rel=1e-12)
    with pytest.raises(InputError, match="unknown species 'Na'"):
        calc.set(charges={"Na": 1})
    with pytest.raises(InputError, match="accuracy and method are fixed"):
        calc.set(accuracy=1e-8)


@pytest.mark.parametrize("cutoff", [4.5, 12.0])
@pytest.mark.parametrize("charges", [SILICA, {"O": -1.2, "Na": 1, "Si": 2.4}, None])
def test_a_sum_in_either_order_adds_its_parts(charges, cutoff):
    atoms, parts = quartz(2), [repulsion(cutoff), Coulomb(charges, 1e-5)]
    v = np.random.default_rng(0).normal(size=(len(atoms), 3))
    for a, b in (parts, parts[::-1]):
        total = a + b
        assert sorted(total.species) == ["O", "Si"] and total.cutoff == np.inf
        for name in ("energy", "energies", "forces", "stress", "stresses"):
            assert_close(
                total.get_property(name, atoms), sum(x.get_property(name, atoms) for x in parts), 1e-12
            )
        assert_close(total.hvp(atoms, v), a.hvp(atoms, v) + b.hvp(atoms, v), 1e-12)
        gradient = total.parameter_gradient(atoms, forces=v)
        for position, part in enumerate((a, b)):
            for name, expected in part.parameter_gradient(atoms, forces=v).items():
                assert_close(gradient[f"{position}.{name}"], expected, 1e-10)


def test_a_sum_takes_its_species_from_the_other_parts_and_keeps_its_list():
    atoms = attach(quartz(2), total := Coulomb(accuracy=1e-5) + repulsion())
    assert total.species == ["Si", "O"]
    for step in range(3):
        atoms.rattle(0.005, seed=step)
        atoms.get_forces()
    assert total._tracker.builds == 1


@pytest.mark.parametrize("cells", [1, pytest.param(4, marks=slow)])
def test_relaxed_elastic_constants(cells):
    calc = repulsion(9.0) + Coulomb(SILICA, 1e-5 if cells == 1 else 1e-9)

    def relaxed(atoms):
        BFGS(atoms := attach(atoms, calc), logfile=None).run(fmax=1e-6)
        return atoms

    atoms, strain = relaxed(quartz()), unit_strain(0, 0) + unit_strain(1, 2)
    expected = (
        relaxed(strained(atoms, 2e-4 * strain)).get_stress()
        - relaxed(strained(atoms, -2e-4 * strain)).get_stress()
    ) / 4e-4
    assert_close(calc.get_elastic_constants(atoms.repeat(cells)) @ [1, 0, 0, 1, 0, 0], expected, 1e-3)


@pytest.mark.parametrize("charges", [SILICA, quartz().get_initial_charges(), None])
def test_copies_give_the_same(charges):
    for calc in (Coulomb(charges, 1e-5, method="mesh"), repulsion() + Coulomb(charges, 1e-5)):
        atoms = quartz()
        calc.get_forces(atoms)
        for other in (pickle.loads(pickle.dumps(calc)), copy.deepcopy(calc)):
            assert not other.calculation_required(atoms, ["forces"])
            assert_close(other.get_forces(moved(atoms, 0.3)), calc.get_forces(moved(atoms, 0.3)), 1e-12)
            calc.get_forces(atoms)
    with pytest.raises(InputError, match="version"):
        Coulomb().__setstate__(Coulomb().__getstate__() | {"version": 99})


def test_check_looks_at_the_other_parts():
    assert Coulomb().check(quartz()) == []
    (fault,) = {text.partition(",")[0] for text in (Coulomb() + repulsion(3.0)).check(quartz())}
    assert fault == "Term 1"


def test_export_and_the_bindings_refuse_it_by_name(tmp_path):
    from libdescriptor.bindings.binding import bind

    for calc in (Coulomb(), EnzymeSW() + Coulomb({"Si": 0.1})):
        with pytest.raises(InputError, match="Coulomb can't be exported, as KIM has no long range"):
            calc.export(tmp_path / "model")
        with pytest.raises(InputError, match="Coulomb works only as an ASE calculator"):
            bind(calc, None, {})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"charges": {}}, "one or more chemical symbols"),
        ({"charges": {"Xx": 1}}, "'Xx', which is not a chemical symbol"),
        ({"charges": {"Si": "2"}}, "the charge of Si must hold real numbers"),
        ({"charges": {"Si": [1, 2]}}, "the charge of Si must have shape"),
        ({"charges": [1, np.nan]}, "charges must be finite"),
        ({"charges": 1.0}, "a dictionary by species, or an array"),
        ({"accuracy": 0}, "between 0 and 1"),
        ({"accuracy": 6}, "between 0 and 1"),
        ({"accuracy": np.nan}, "accuracy must be finite"),
        ({"method": "pppm"}, "unknown method 'pppm'"),
        ({"cutoff": 8}, "unknown option 'cutoff'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        Coulomb(**arguments)


@pytest.mark.parametrize("pbc", KINDS.values())
@pytest.mark.parametrize(
    ("array", "index", "value", "message"),
    [
        ("initial_charges", slice(None), 0, "they have none: call atoms.set_initial_charges"),
        ("initial_charges", 2, np.inf, "initial charges must be finite"),
        ("initial_charges", 2, 1e200, "too large"),
        ("positions", 2, np.nan, "finite"),
        ("positions", 2, 1e200, "finite|too far|1e"),
        ("positions", slice(2), 1.0, "coincide"),
    ],
)
def test_a_bad_structure_is_refused_and_does_no_harm(array, index, value, message, pbc):
    good, calc = quartz(1, pbc), Coulomb(accuracy=1e-5)
    expected, bad = calc.get_forces(good), good.copy()
    bad.arrays[array][index] = value
    for call in (calc.get_forces, lambda atoms: calc.hvp(atoms, good.positions)):
        with pytest.raises(InputError, match=message):
            call(bad)
    assert_close(calc.get_forces(good), expected, 1e-12)


def test_charges_and_cells_that_do_not_fit():
    with pytest.raises(InputError, match="charges for 2 atoms, but the structure has 9"):
        Coulomb([1, -1]).get_forces(quartz())
    with pytest.raises(InputError, match=r"\bO\b"):
        Coulomb({"Si": 1}).get_forces(quartz())
    with pytest.raises(InputError, match="they have none"):
        Coulomb().get_forces(bulk("Si"))
    for cell, message in (([4, 4, 0], "independent"), ([4, 4, np.nan], "finite"), ([0.1, 0.1, 0.1], "units")):
        with pytest.raises(InputError, match=message):
            Coulomb([1, -1]).get_forces(Atoms("H2", [[0, 0, 0], [0.03, 0, 0]], cell=cell, pbc=True))
    with pytest.raises(InputError, match="take away empty space"):
        Coulomb([1, -1]).get_forces(Atoms("H2", [[0, 0, 0], [1, 0, 0]], cell=[1e8] * 3, pbc=True))


def test_a_warm_start_loads_no_compiler():
    script = """if True:
        import sys, libdescriptor
        from ase.build import bulk
        libdescriptor.Coulomb({"Na": 1, "Cl": -1}, 1e-5).get_forces(bulk("NaCl", "rocksalt", 5.6))
        compilers = {"libdescriptor.compiler.frontend", "libdescriptor.compiler.autodiff", "llvmlite"}
        print(compilers & set(sys.modules))
    """
    Coulomb({"Na": 1, "Cl": -1}, 1e-5).get_forces(bulk("NaCl", "rocksalt", 5.6))
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, check=True, capture_output=True, text=True
    )
    assert done.stdout == "set()\n"


def test_a_gradient_by_atom_is_the_potential_at_each():
    atoms = quartz(3)
    charges, energies = atoms.get_initial_charges(), converged(atoms)[0]
    gradient = Coulomb(charges, 1e-5, threads=3).parameter_gradient(atoms)["charges"]
    np.testing.assert_allclose(gradient, 2 * energies / charges, rtol=0, atol=K * 1e-5)


@slow
def test_a_failure_on_shared_gangs_names_its_own_term():
    def fragile(d):
        return np.sqrt(d - 2.0)

    with pytest.raises(KernelError, match="test_coulomb") as caught:
        (PairPotential(fragile, 3.0, ["Si", "O"]) + Coulomb(SILICA, 1e-5)).get_forces(quartz())
    assert "real_space" not in str(caught.value)
