"""The heat flux, against the motion of energy that defines it."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, graphene
from ase.calculators.emt import EMT
from ase.constraints import FixedPlane

from benchmarks.common.lammps import Lammps, potential_file
from libdescriptor import EnzymeSW, InputError, Tersoff, dynamics, from_lammps
from tests.calculators.cases import DATA, MODELS, assert_close
from tests.dynamics.systems import ENSEMBLES, FS, charged, hot, integrator


def first_moment_rate(atoms, time=1e-4):
    """d/dt Σ x E of a cluster, by central differences."""

    def moment(t):
        moved, masses = atoms.copy(), atoms.get_masses()[:, None]
        momenta = atoms.get_momenta() + t * atoms.get_forces()
        moved.positions += t * (momenta + atoms.get_momenta()) / (2 * masses)
        energies = atoms.calc.get_property("energies", moved) + (momenta**2 / (2 * masses)).sum(axis=1)
        return energies @ moved.positions

    return (moment(time) - moment(-time)) / (2 * time)


def alloy_sum():
    return MODELS["tersoff"].build() + MODELS["snap"].build() + MODELS["snap"].build()


def hybrid():
    """Scaled parts, one of which leaves germanium idle."""
    commands = f"""
        pair_style hybrid/scaled 0.7 sw 0.4 lj/cut 5
        pair_coeff * * sw "{DATA / "SiGe.sw"}" Si NULL
        pair_coeff * 2 lj/cut 0.1 2.1
    """
    return from_lammps(commands, species=["Si", "Ge"])


def pairs_on_the_same_gangs():
    styles = ([f"pair_style lj/cut {cutoff}", "pair_coeff * * 0.1 2.1"] for cutoff in (5, 4))
    return sum(from_lammps(style, species=["Si"]) for style in styles)


each_model = pytest.mark.parametrize(
    ("model", "build"),
    [
        ("silicon", EnzymeSW),
        pytest.param("sw", alloy_sum, marks=pytest.mark.slow),
        pytest.param("sw", hybrid, marks=pytest.mark.slow),
        pytest.param("silicon", pairs_on_the_same_gangs, marks=pytest.mark.slow),
    ],
)


@each_model
def test_it_is_the_rate_of_the_first_moment_of_the_energy(model, build):
    atoms = hot(2, build(), model)
    atoms.pbc = False
    flux = atoms.calc.get_heat_flux(atoms)
    assert_close(flux, first_moment_rate(atoms), 1e-7)
    energies = atoms.get_potential_energies() + (atoms.get_momenta() * atoms.get_velocities()).sum(axis=1) / 2
    assert_close(
        flux - atoms.calc.get_heat_flux(atoms, convective=False), energies @ atoms.get_velocities(), 1e-12
    )


@each_model
def test_a_repeated_cell_has_that_many_times_the_flux(model, build):
    atoms = hot(1, build(), model)
    flux = atoms.calc.get_heat_flux(atoms)
    atoms.calc.threads = 2
    assert_close(atoms.calc.get_heat_flux(atoms.repeat((7, 7, 6))), 294 * flux, 1e-11)


def test_what_has_no_velocity_has_no_flux():
    assert not EnzymeSW().get_heat_flux(bulk("Si")).any()
    assert not EnzymeSW().get_heat_flux(Atoms()).any()


def launch_phonon(cell, calc, repeat, waves, branch):
    """So many waves along each axis, with their energy and their group velocity by finite differences."""
    atoms = cell.repeat(repeat)
    atoms.calc = calc
    basis, masses = len(cell), atoms.get_masses()
    constants = calc.get_force_constants(atoms, rows=range(basis))
    vectors = np.array(
        [atoms.get_distances(i, range(len(atoms)), mic=True, vector=True) for i in range(basis)]
    )

    def modes(k):
        blocks = constants * np.exp(1j * vectors @ k)[..., None, None] / masses[0]
        matrix = blocks.reshape(basis, -1, basis, 3, 3).sum(axis=1).swapaxes(1, 2).reshape(3 * basis, -1)
        squares, shapes = np.linalg.eigh(matrix)
        return np.sqrt(squares[branch]), shapes[:, branch].reshape(basis, 3)

    k = 2 * np.pi * np.dot(waves, atoms.cell.reciprocal())
    frequency, shape = modes(k)
    velocity = np.array([modes(k + dk)[0] - modes(k - dk)[0] for dk in 1e-5 * np.eye(3)]) / 2e-5
    wave = 1e-4 * np.tile(shape, (len(atoms) // basis, 1)) * np.exp(1j * atoms.positions @ k)[:, None]
    rest = atoms.get_potential_energy()
    atoms.positions += wave.real
    atoms.set_velocities((-1j * frequency * wave).real)
    return atoms, atoms.get_total_energy() - rest, velocity, shape


@pytest.mark.parametrize("branch", [0, 2, 3])
def test_a_phonon_carries_its_energy_at_its_group_velocity(branch):
    cell = bulk("Si", a=5.43095)
    atoms, energy, velocity, _ = launch_phonon(cell, EnzymeSW(), (10, 5, 6), (3, 1, 0), branch)
    assert_close(atoms.calc.get_heat_flux(atoms) / energy, velocity, 1e-3)


@pytest.mark.slow
def test_so_does_a_flexural_phonon_of_graphene():
    calc = Tersoff(potential_file("BNC.tersoff"), elements=["C"])
    cell = graphene(a=2.492, vacuum=8)
    atoms, energy, velocity, shape = launch_phonon(cell, calc, (12, 6, 1), (2, 0, 0), 0)
    assert np.abs(shape[:, :2]).max() < 1e-9
    assert np.linalg.norm(velocity) * 1e5 * FS > 2000  # m/s
    assert_close(calc.get_heat_flux(atoms) / energy, velocity, 1e-3)


@pytest.mark.parametrize("name", ENSEMBLES)
def test_a_run_samples_what_an_observer_would_see(name):
    watched, seen = integrator(name, hot(2)), {}

    def watch():
        atoms = watched.atoms
        seen[watched.nsteps] = [atoms.calc.get_heat_flux(atoms, convective) for convective in (False, True)]

    watched.attach(watch)
    watched.run(50)
    dyn = integrator(name, hot(2))
    early = dyn.record_heat_flux(4)
    dyn.run(9)
    late = dyn.record_heat_flux(6, convective=False)
    dyn.atoms.calc._derive = None  # From here on, only the runtime can give samples.
    dyn.run(31)
    list(dyn.irun(10))
    assert early.steps.tolist() == list(range(0, 51, 4))
    assert late.steps.tolist() == list(range(12, 51, 6))
    for record in (early, late):
        assert_close(record.values, np.array([seen[step][record.convective] for step in record.steps]), 1e-11)


def test_the_step_of_ase_is_sampled_too():
    atoms = hot()
    atoms.set_constraint(FixedPlane(0, [0, 0, 1]))
    record = (dyn := integrator("VelocityVerlet", atoms)).record_heat_flux(2)
    dyn.run(4)
    assert record.steps.tolist() == [0, 2, 4]
    assert_close(record.values[-1], atoms.calc.get_heat_flux(atoms), 1e-12)


def test_bad_requests_are_refused_at_once():
    with pytest.raises(InputError, match="interval must be a positive integer"):
        integrator("VelocityVerlet", hot()).record_heat_flux(0)
    with pytest.raises(InputError, match="one of libdescriptor's calculators"):
        dynamics.VelocityVerlet(hot(calculator=EMT()), FS).record_heat_flux()


def test_coulomb_is_refused():
    dyn = integrator("VelocityVerlet", atoms := charged())
    for ask in (dyn.record_heat_flux, lambda: atoms.calc.get_heat_flux(atoms)):
        with pytest.raises(InputError, match="Coulomb"):
            ask()


@pytest.mark.slow
def test_charges_with_a_cutoff_have_a_flux():
    atoms = charged(from_lammps(["pair_style coul/dsf 0.3 6", "pair_coeff * *"], species=["Si"]))
    atoms.pbc = False
    atoms.set_initial_charges(np.linspace(-0.5, 0.8, 8))
    record = (dyn := integrator("VelocityVerlet", atoms)).record_heat_flux(2)
    dyn.run(4)
    assert record.steps.tolist() == [0, 2, 4]
    assert_close(record.values[-1], first_moment_rate(atoms), 1e-7)


@pytest.mark.slow
def test_a_pair_potential_has_the_flux_that_lammps_gives():
    pair = ["pair_style lj/cut 5", "pair_coeff * * 0.1 2.1"]
    atoms = hot(2, from_lammps(pair, species=["Si"]))
    atoms.set_cell(np.diag(atoms.cell.lengths()), scale_atoms=True)
    atoms.set_masses(None)
    computes = ["k all ke/atom", "u all pe/atom", "w all stress/atom NULL virial", "j all heat/flux k u w"]
    with Lammps(atoms, [*pair, *(f"compute {compute}" for compute in computes)]) as lammps:
        lammps.command("thermo_style custom c_j[*]")
        lammps.run(0)
        expected = lammps._session.compute("j", False, 1)[:3] @ lammps._rotation.T
    # LAMMPS rounds its constants.
    assert_close(atoms.calc.get_heat_flux(atoms) * 1000 * FS, expected, 1e-6)
