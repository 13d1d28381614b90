"""What surrounds the steps: observers, files, restarts, errors and Ctrl-C."""

import copy
import io
import os
import signal
import sys
import threading

import numpy as np
import pytest
from ase.build import bulk
from ase.io import read
from ase.md import MDLogger

from benchmarks.common.lammps import potential_file
from libdescriptor import EAM, EnzymeSW, InputError, dynamics
from libdescriptor.dynamics import progress
from tests.dynamics.systems import ENSEMBLES, FS, assert_same_state, hot, integrator, state
from tests.warned import user_warnings


def test_observers_are_called_when_ase_calls_them():
    def calls(ase):
        dyn, seen = integrator("VelocityVerlet", hot(), ase), []

        def note(name):
            seen.append((name, dyn.nsteps, round(dyn.atoms.get_total_energy(), 8)))

        for interval in (7, 10, -13, 0, 12.0):
            dyn.attach(note, interval, interval)
        dyn.attach(lambda: dyn.attach(note, 2.5, "late"), -31)
        return [dyn.run(steps) for steps in (0, 25, 0, 20)], dyn.get_time(), seen

    assert calls(False) == calls(True)


@pytest.mark.parametrize("name", ["VelocityVerlet", "MTKNPT"])
def test_logs_and_trajectories_are_those_of_ase(name, tmp_path):
    for ase in (False, True):
        files = {"trajectory": tmp_path / f"{ase}.traj", "logfile": str(tmp_path / f"{ase}.log")}
        with integrator(name, hot(), ase, loginterval=4, **files) as dyn:
            dyn.run(10)
            dyn.run(6)
    assert (tmp_path / "False.log").read_text() == (tmp_path / "True.log").read_text()
    ours, theirs = read(tmp_path / "False.traj", ":"), read(tmp_path / "True.traj", ":")
    assert len(ours) == 5
    for frame, expected in zip(ours, theirs, strict=True):
        assert_same_state(frame, expected)
        for key, value in expected.calc.results.items():
            np.testing.assert_allclose(frame.calc.results[key], value, atol=1e-10)


def test_the_calculator_holds_the_results_of_the_last_step():
    integrator("MTKNPT", atoms := hot(2)).run(30)
    assert not atoms.calc.calculation_required(atoms, ["energy", "energies", "forces", "stress"])
    assert_same_state(atoms.calc.atoms, atoms, 0)
    fresh = EnzymeSW()
    for key, value in atoms.calc.results.items():
        np.testing.assert_allclose(value, fresh.get_property(key, atoms), atol=1e-11)


def test_observers_may_change_anything():
    def end(ase):
        dyn = integrator("VelocityVerlet", atoms := hot(2), ase)
        other = hot()
        edits = [
            lambda: atoms.set_momenta(0.5 * atoms.get_momenta()),
            lambda: atoms.translate([20, 0, 0]),
            lambda: atoms.set_cell(1.01 * atoms.cell, scale_atoms=True),
            lambda: atoms.calc.set(epsilon=2.5),
            lambda: atoms.calc.get_forces(other),
            lambda: setattr(dyn, "dt", 2 * FS),
            lambda: atoms.set_masses(2 * atoms.get_masses()),
            lambda: atoms.pop(),
            lambda: setattr(atoms, "calc", EnzymeSW()),
            lambda: atoms.arrays.update(positions=np.asfortranarray(atoms.positions)),
            lambda: setattr(dyn, "max_steps", 0),
        ]
        for k, edit in enumerate(edits, 1):
            dyn.attach(edit, -3 * k)
        dyn.run(100)
        assert dyn.nsteps == 33
        return atoms

    assert_same_state(end(False), end(True))


def test_langevin_follows_a_new_temperature():
    dyn = integrator("Langevin", atoms := hot(3), friction=0.1 / FS)
    dyn.attach(dyn.set_temperature, -100, temperature_K=100)
    dyn.run(100)
    assert atoms.get_temperature() > 700
    dyn.run(300)
    assert atoms.get_temperature() < 130


def test_a_thermostat_starts_from_momenta_that_were_set_late():
    early, late = hot(), hot(kelvin=0)
    runs = [integrator("IsotropicMTKNPT", atoms) for atoms in (early, late)]
    late.set_momenta(early.get_momenta())
    for dyn in runs:
        dyn.run(5)
    assert_same_state(early, late, 0)


def test_a_subclass_sees_every_step():
    seen = []

    class Counting(dynamics.VelocityVerlet):
        def step(self):
            seen.append(super().step())

    Counting(atoms := hot(), FS).run(6)
    integrator("VelocityVerlet", expected := hot(), ase=True).run(6)
    assert_same_state(atoms, expected)
    assert len(seen) == 6
    np.testing.assert_allclose(seen[-1], expected.get_forces(), atol=1e-10)


def test_a_restart_from_a_trajectory_and_the_generator_goes_on_with_the_same_run(tmp_path):
    integrator("Langevin", whole := hot()).run(40)
    first = integrator("Langevin", hot(), trajectory=tmp_path / "md.traj", loginterval=10)
    first.run(20)
    atoms = read(tmp_path / "md.traj")
    atoms.calc = EnzymeSW()
    options = {"trajectory": tmp_path / "md.traj", "loginterval": 10, "append_trajectory": True}
    second = integrator("Langevin", atoms, rng=copy.deepcopy(first.rng), **options)
    second.nsteps = 20
    second.run(20)
    frames = read(tmp_path / "md.traj", ":")
    assert len(frames) == 5
    assert_same_state(frames[-1], whole)


@pytest.mark.parametrize("name", ENSEMBLES)
def test_a_copy_goes_on_like_the_original(name):
    dyn = integrator(name, hot())
    dyn.run(10)
    twin = copy.deepcopy(dyn, {id(dyn.comm): dyn.comm})
    dyn.run(10)
    twin.run(10)
    assert_same_state(twin.atoms, dyn.atoms)


@pytest.mark.parametrize("name", ENSEMBLES)
def test_ctrl_c_leaves_the_last_whole_step(name):
    dyn = integrator(name, hot(3))
    dyn.run(1)
    record = dyn.record_heat_flux()
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        dyn.run(10**9)
    expected = integrator(name, hot(3))
    expected.run(dyn.nsteps)
    assert np.array_equal(state(dyn.atoms), state(expected.atoms))
    dyn.run(10)
    expected.run(10)
    assert_same_state(dyn.atoms, expected.atoms)
    assert record.steps.tolist() == list(range(1, dyn.nsteps + 1))


@pytest.mark.parametrize("compiled", [True, False])
def test_an_error_leaves_the_last_whole_step(compiled):
    def crushed(limit):
        calculator = EnzymeSW(max_neighbors=limit)
        if not compiled:
            calculator.get_stress = calculator.get_stress
        return integrator("IsotropicMTKNPT", hot(2, calculator), pressure_au=0.3)

    with pytest.raises(InputError, match="neighbours"):
        (dyn := crushed(26)).run(1000)
    assert dyn.nsteps > 5
    (expected := crushed(1000)).run(dyn.nsteps)
    assert_same_state(dyn.atoms, expected.atoms)
    dyn.atoms.calc.set(max_neighbors=1000)
    dyn.run(3)
    expected.run(3)
    assert_same_state(dyn.atoms, expected.atoms)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("NoseHooverChainNVT", {"tdamp": 0.1 * FS}, "the thermostat has become unstable"),
        ("IsotropicMTKNPT", {"pdamp": FS}, "the barostat has become unstable"),
        ("MTKNPT", {"pressure_au": -10}, "the barostat has become unstable"),
        ("VelocityVerlet", {"timestep": 1000 * FS}, "positions must be below"),
    ],
)
def test_a_run_that_blows_up_says_when_and_why(name, options, message):
    dyn = integrator(name, hot(2), **options)
    with pytest.raises(InputError, match=message) as caught:
        dyn.run(10_000)
    assert str(caught.value).startswith(f"in step {dyn.nsteps + 1}: ")
    assert np.isfinite(state(dyn.atoms)).all()


@pytest.mark.slow
def test_a_run_goes_on_after_a_warning():
    def squeezed(ase):
        atoms = bulk("Cu", cubic=True).repeat(2)
        atoms.rattle(0.05)
        atoms.calc = EAM(potential_file("Cu_mishin1.eam.alloy"))
        dyn = integrator("IsotropicMTKNPT", atoms, ase, pressure_au=1.5, pdamp=600 * FS)
        dyn.run(2)
        with pytest.warns(UserWarning, match="density") as caught:
            dyn.run(40)
        assert len(user_warnings(caught)) == 1
        return atoms

    assert_same_state(squeezed(False), squeezed(True))


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "delay", "log", "shown"),
    [
        (Terminal, 0, False, True),
        (Terminal, 60, False, False),
        (Terminal, 0, True, False),
        (io.StringIO, 0, False, False),
    ],
)
def test_a_long_run_shows_progress_on_a_terminal(monkeypatch, stream, delay, log, shown):
    monkeypatch.setattr(sys, "stderr", errors := stream())
    monkeypatch.setattr(sys, "stdout", output := stream())
    monkeypatch.setattr(progress, "DELAY", delay)
    dyn = integrator("VelocityVerlet", atoms := hot())
    dyn.attach(MDLogger(dyn, atoms, output) if log else lambda: print("seen"), 50)
    dyn.run(100)
    assert ("/100" in errors.getvalue()) == shown
    assert sys.stdout is output
    assert output.getvalue().count("\n") == 3 + log
