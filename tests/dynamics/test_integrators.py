"""The steps themselves, against ASE's and against statistical mechanics."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms, FixCom, FixedPlane, FixSubsetCom
from scipy import stats

from libdescriptor import EnzymeSW, InputError
from libdescriptor.engine import _runtime
from tests.calculators.cases import MODELS, diamond
from tests.dynamics.systems import (
    DETERMINISTIC,
    ENSEMBLES,
    FS,
    assert_same_state,
    charged,
    forbid_python_steps,
    hot,
    integrator,
    state,
)

CONSTRAINTS = {
    "atoms": lambda: [FixAtoms([0, 3, -1])],
    "centre": lambda: [FixCom()],
    "atoms, centre": lambda: [FixAtoms([2]), FixCom()],
    "centre, atoms": lambda: [FixCom(), FixAtoms([2]), FixAtoms([5])],
}


def assert_follows_ase(name, build, steps=100, compiled=True, **options):
    ours, theirs = integrator(name, build(), **options), integrator(name, build(), ase=True, **options)
    (forbid_python_steps(ours) if compiled else ours).run(steps)
    theirs.run(steps)
    assert ours.nsteps == steps
    assert_same_state(ours.atoms, theirs.atoms)
    if hasattr(theirs, "get_conserved_energy"):
        assert ours.get_conserved_energy() == pytest.approx(theirs.get_conserved_energy(), abs=1e-8)


def constrained(constraints):
    atoms = hot()
    atoms.set_constraint(constraints)
    return atoms


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_steps_follow_ase(name):
    assert_follows_ase(name, hot)


@pytest.mark.parametrize("name", ["IsotropicMTKNPT", "MTKNPT"])
@pytest.mark.parametrize("chains", [(1, 1, 1, 1), (5, 2, 2, 3)])
def test_chains_of_any_length_follow_ase(name, chains):
    options = dict(zip(("tchain", "pchain", "tloop", "ploop"), chains, strict=True))
    assert_follows_ase(name, hot, 30, tdamp=5 * FS, pdamp=30 * FS, **options)


@pytest.mark.parametrize("name", ["VelocityVerlet", "NoseHooverChainNVT"])
@pytest.mark.parametrize("kind", CONSTRAINTS)
def test_constrained_steps_follow_ase(name, kind):
    assert_follows_ase(name, lambda: constrained(CONSTRAINTS[kind]()), 40)


@pytest.mark.parametrize("kind", CONSTRAINTS)
def test_friction_follows_ase(kind):
    friction = np.linspace(0, 0.05, 8)[:, None] / FS
    assert_follows_ase(
        "Langevin", lambda: constrained(CONSTRAINTS[kind]()), 40, temperature_K=0, friction=friction
    )


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_threads_follow_ase(name):
    assert_follows_ase(name, lambda: hot((7, 7, 6), EnzymeSW(threads=2)), 6)


@pytest.mark.parametrize("name", ENSEMBLES)
def test_any_processor_takes_the_same_steps(name):
    best, runs = _runtime.simd(), []
    try:
        for level in ("generic", best):
            _runtime.select_simd(level)
            runs.append(integrator(name, hot()))
            runs[-1].run(20)
    finally:
        _runtime.select_simd(best)
    # The noise is in single precision.
    assert_same_state(runs[0].atoms, runs[1].atoms, 1e-4 if name == "Langevin" else 1e-10)


def test_a_cluster_that_flies_apart_follows_ase():
    def cluster():
        atoms = hot(2, kelvin=40000)
        atoms.cell, atoms.pbc = None, False
        return atoms

    assert_follows_ase("VelocityVerlet", cluster)


def test_the_skin_never_breaks_the_limit_on_neighbours():
    def gas():
        atoms = hot(2, EnzymeSW(max_neighbors=21, skin=0.05), kelvin=3000)
        atoms.positions = diamond(2).positions @ np.linalg.solve(diamond(2).cell, atoms.cell)
        return atoms

    assert_follows_ase("VelocityVerlet", gas, 40, timestep=3 * FS)


@pytest.mark.parametrize("name", ["VelocityVerlet", "Langevin", "NoseHooverChainNVT"])
@pytest.mark.parametrize("constraint", [FixedPlane(1, [1, 1, 0]), FixSubsetCom([0, 1])])
def test_another_constraint_takes_the_step_of_ase(name, constraint):
    assert_follows_ase(name, lambda: constrained(constraint), 5, compiled=False)


@pytest.mark.parametrize("name", ENSEMBLES)
def test_another_calculator_takes_the_step_of_ase(name):
    def copper():
        atoms = hot(calculator=EMT())
        atoms.symbols[:] = "Cu"
        return atoms

    assert_follows_ase(name, copper, 3, compiled=False)


def test_a_subclass_with_its_own_forces_is_asked_for_them():
    class Pushed(EnzymeSW):
        def calculate(self, *arguments):
            super().calculate(*arguments)
            self.results["forces"] += 0.1

    assert_follows_ase("VelocityVerlet", lambda: hot(calculator=Pushed()), 5, compiled=False)


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_a_run_may_change_between_its_steps_and_those_of_ase(name):
    ours, theirs = integrator(name, hot()), integrator(name, hot(), ase=True)
    calculator = ours.atoms.calc
    for turn in range(4):
        ours.run(5)
        if turn % 2:
            del calculator.get_stress
        else:
            calculator.get_stress = calculator.get_stress
    theirs.run(20)
    assert_same_state(ours.atoms, theirs.atoms)


def range_of_conserved_energy(name, steps, **options):
    atoms = hot()
    atoms.set_momenta(atoms.get_momenta() - atoms.get_momenta().mean(axis=0))
    dyn, energies = integrator(name, atoms, timestep=0.5 * FS, **options), []
    dyn.attach(lambda: energies.append(getattr(dyn, "get_conserved_energy", atoms.get_total_energy)()), 500)
    dyn.run(steps)
    return np.ptp(energies)


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_energy_is_conserved(name):
    assert range_of_conserved_energy(name, 20_000) < 2e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["VelocityVerlet", "MTKNPT"])  # The others take parts of the latter's step.
def test_energy_is_conserved_to_a_mev_an_atom_over_a_million_steps(name):
    usual = {"pdamp": 500 * FS} if "NPT" in name else {}
    assert range_of_conserved_energy(name, 1_000_000, **usual) < 8e-3


@pytest.mark.parametrize(("kind", "freedoms"), [(None, 24), ("atoms", 15), ("centre", 21)])
def test_langevin_is_canonical(kind, freedoms):
    atoms, kinetic = constrained(CONSTRAINTS[kind]() if kind else None), []
    dyn = forbid_python_steps(integrator("Langevin", atoms, friction=0.05 / FS))
    dyn.run(200)
    start = atoms.copy()
    dyn.attach(lambda: kinetic.append(atoms.get_kinetic_energy() / (900 * units.kB)), 25)
    dyn.run(100_000)
    # Both bounds are about four standard errors of 4,000 samples.
    assert np.mean(kinetic) == pytest.approx(freedoms / 2, rel=0.025)
    assert np.var(kinetic) == pytest.approx(freedoms / 2, rel=0.11)
    if kind == "atoms":
        assert np.array_equal(atoms.positions[[0, 3, -1]], start.positions[[0, 3, -1]])
    if kind == "centre":
        np.testing.assert_allclose(atoms.get_center_of_mass(), start.get_center_of_mass(), atol=1e-10)


def noise_of_one_step(ase, fixcm, count=20_000):
    """The moves and the velocities of free atoms at rest, each times the root of its mass."""
    side = np.arange(count)
    atoms = Atoms(f"Si{count}", 6.0 * np.stack([side % 30, side // 30 % 30, side // 900], axis=1))
    atoms.set_masses(np.where(side % 2, 10.0, 40.0))
    atoms.calc, start = EnzymeSW(), atoms.get_positions()
    integrator("Langevin", atoms, ase, friction=0.3 / FS, fixcm=fixcm).run(1)
    return np.hstack([atoms.positions - start, atoms.get_velocities()]) * np.sqrt(atoms.get_masses())[
        :, None
    ], atoms


@pytest.mark.filterwarnings("ignore:.*fixcm:FutureWarning")
@pytest.mark.parametrize("fixcm", [False, True])
def test_the_noise_is_normal_and_correlated_as_in_ase(fixcm):
    (ours, atoms), (theirs, _) = noise_of_one_step(False, fixcm), noise_of_one_step(True, fixcm)
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.03)
    np.testing.assert_allclose(np.corrcoef(ours.T), np.corrcoef(theirs.T), atol=0.04)
    unit = ours / ours.std(axis=0)
    assert stats.kstest(unit[:, 3:].ravel(), "norm").pvalue > 1e-3
    # Neither neighbours in a vector, nor atoms in different blocks, share their numbers.
    lags = np.fft.irfft(np.abs(np.fft.rfft(unit[:, 3:].ravel())) ** 2)[1:] / unit[:, 3:].size
    assert np.abs(lags).max() < 5.5 / np.sqrt(unit[:, 3:].size)
    assert (np.abs(atoms.get_momenta().sum(axis=0)).max() < 1e-9) == fixcm


@pytest.mark.filterwarnings("ignore:.*fixcm:FutureWarning")
def test_a_fixed_centre_keeps_the_temperature_of_all_atoms():
    atoms, kinetic = hot(), []
    atoms.set_masses(None)
    dyn = integrator("Langevin", atoms, friction=0.05 / FS, fixcm=True)
    dyn.run(500)
    dyn.attach(lambda: kinetic.append(atoms.get_temperature()), 25)
    dyn.run(50_000)
    assert np.mean(kinetic) == pytest.approx(900, rel=0.03)


@pytest.mark.parametrize("name", ENSEMBLES)
def test_a_run_is_the_same_to_the_bit_however_it_is_watched(name):
    calculator, ends = EnzymeSW(), []
    for watch in ("not", "observers", "irun", "step"):
        dyn = integrator(name, atoms := hot(2, calculator, kelvin=4000))
        if watch == "observers":
            dyn.attach(atoms.get_stresses, 7)
            dyn.record_heat_flux(3)
        if watch == "irun":
            assert list(dyn.irun(120)) == [False] * 120 + [True]
        elif watch == "step":
            for _ in range(120):
                dyn.step()
        else:
            dyn.run(120)
        ends.append(state(atoms))
    assert all(np.array_equal(end, ends[0]) for end in ends)


def test_the_seed_decides_the_run():
    def end(seed, threads=1):
        dyn = integrator(
            "Langevin", hot((7, 7, 6), EnzymeSW(threads=threads)), rng=np.random.RandomState(seed)
        )
        dyn.run(3)
        return state(dyn.atoms)

    assert np.abs(end(1) - end(1, threads=2)).max() < 1e-12
    assert np.abs(end(1) - end(2)).max() > 0.1


@pytest.mark.parametrize(
    ("name", "options", "edit", "message"),
    [
        ("VelocityVerlet", {"timestep": np.nan}, None, "time step must be finite"),
        ("VelocityVerlet", {}, ("masses", -1), "atom 2 has a mass of -1"),
        ("MTKNPT", {}, ("momenta", np.inf), "atom 2 has a momentum that is not finite"),
        ("NoseHooverChainNVT", {"temperature_K": 0}, None, "temperature and a damping time above zero"),
        ("MTKNPT", {"pressure_au": np.nan}, None, "pressure_au must be finite"),
        ("IsotropicMTKNPT", {"ploop": 1.5}, None, "ploop must be a positive integer"),
        ("Langevin", {"timestep": 0.0}, None, "time step above zero"),
        ("Langevin", {"temperature_K": -5}, None, "finite and not negative"),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_senseless_input_is_refused(name, options, edit, message):
    atoms = hot()
    if edit:
        atoms.arrays[edit[0]][2] = edit[1]
    before = state(atoms)
    with pytest.raises(InputError, match=message):
        integrator(name, atoms, **options).run(3)
    assert np.array_equal(state(atoms), before)


def test_a_thermostat_is_made_for_its_number_of_atoms():
    dyn = integrator("Langevin", hot())
    dyn.atoms.pop()
    with pytest.raises(InputError, match="made for 8 atoms"):
        dyn.run(1)


def test_a_barostat_needs_a_volume():
    atoms = hot()
    atoms.cell[2], atoms.pbc[2] = 0, False
    with pytest.raises(InputError, match="a cell that has a volume"):
        integrator("MTKNPT", atoms).run(1)


def test_a_fixed_atom_must_exist():
    with pytest.raises(InputError, match="fixes atom 8, but there are only 8"):
        dyn = integrator("VelocityVerlet", atoms := hot())
        dyn.run(1)
        atoms.set_constraint(FixAtoms([8]))
        dyn.run(1)


@pytest.mark.slow
def test_a_sum_with_pair_terms_follows_ase():
    assert_follows_ase("MTKNPT", lambda: hot(2, MODELS["sw"].build() + MODELS["snap"].build(), "sw"), 30)


@pytest.mark.slow
@pytest.mark.parametrize("name", DETERMINISTIC)
def test_charges_follow_ase(name):
    assert_follows_ase(name, charged, 20)


@pytest.mark.slow
def test_charges_stop_at_the_last_whole_step_and_follow_edits():
    dyn, expected = (forbid_python_steps(integrator("Langevin", charged())) for _ in range(2))
    calculator, calls = dyn.atoms.calc, iter(range(100))
    update = calculator._update

    def interrupted(*arguments):
        if next(calls) == 9:
            raise KeyboardInterrupt
        update(*arguments)

    calculator._update = interrupted
    with pytest.raises(KeyboardInterrupt):
        dyn.run(20)
    assert 0 < dyn.nsteps < 9
    expected.run(dyn.nsteps)
    assert_same_state(dyn.atoms, expected.atoms, 0)
    for run in (dyn, expected):
        run.atoms.set_initial_charges(2 * run.atoms.get_initial_charges())
    expected.atoms.calc = charged().calc
    for run in (dyn, expected):
        run.run(5)
    assert_same_state(dyn.atoms, expected.atoms)
    assert not calculator.calculation_required(dyn.atoms, ["energy", "forces", "stress"])
