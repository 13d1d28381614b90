"""Dynamics on a device takes the CPU's steps, and ends as the CPU's does."""

import numpy as np
import pytest
from ase.constraints import FixAtoms, FixCom

import libdescriptor as ld
from libdescriptor.dynamics import VelocityVerlet
from libdescriptor.engine.device.opening import open_device
from tests.dynamics.systems import (
    ENSEMBLES,
    FS,
    assert_same_state,
    charged,
    forbid_python_steps,
    hot,
    integrator,
    state,
)
from tests.engine.device.test_terms import morse
from tests.engine.device.twins import assert_same, on, results
from tests.training.cases import DATA
from tests.training.test_lost import shot


def twins(name, device, repeat=2, calc=None, constraints=(), **options):
    """On the device, and on the CPU."""
    for place in (device, "cpu"):
        atoms = hot(repeat, on(place, calc or ld.EnzymeSW()))
        atoms.set_constraint(list(constraints))
        yield forbid_python_steps(integrator(name, atoms, **options))


def tolerance(name):
    return 1e-5 if name == "Langevin" else 1e-9  # Its noise is drawn in single precision.


@pytest.mark.parametrize("name", ENSEMBLES)
def test_steps_and_their_heat_flux_are_the_cpus(device, name):
    ours, theirs = both = list(twins(name, device, (5, 4, 4), timestep=2 * FS))  # Two streams of noise.
    records = [dyn.record_heat_flux(3) for dyn in both]
    for dyn in both:
        dyn.run(31)
    assert_same_state(ours.atoms, theirs.atoms, tolerance(name))
    assert_same(ours.atoms.calc.results, theirs.atoms.calc.results, tolerance(name))
    assert records[0].steps.tolist() == list(range(0, 31, 3))
    assert_same(*(x.values for x in records), tolerance(name))
    assert ours.atoms.calc._tracker.builds > 2 and not ours.atoms.calc.check_state(ours.atoms)
    if hasattr(ours, "get_conserved_energy"):
        assert ours.get_conserved_energy() == pytest.approx(theirs.get_conserved_energy(), abs=1e-8)


@pytest.mark.filterwarnings("ignore:.*fixcm")
@pytest.mark.parametrize(
    ("name", "constraints", "options"),
    [
        ("VelocityVerlet", [FixAtoms([3, -1]), FixCom()], {}),
        ("NoseHooverChainNVT", [FixCom(), FixAtoms([0]), FixAtoms([])], {}),
        ("Langevin", [FixAtoms([5])], {}),
        ("Langevin", [], {"fixcm": True}),
    ],
)
def test_constraints(device, name, constraints, options):
    ours, theirs = twins(name, device, 3, constraints=constraints, **options)
    assert ours.run(12) and theirs.run(12)
    assert_same_state(ours.atoms, theirs.atoms, tolerance(name))


@pytest.mark.parametrize("name", ENSEMBLES)
def test_no_atoms_cross_between_steps(device, name, copies):
    dyn, counts = next(twins(name, device, 3)), []
    dyn.record_heat_flux()
    dyn.run(1)
    for steps in (1, 15):
        dyn._at_a_time, copies[:] = steps, []
        dyn.run(steps)
        counts.append(sum(size >= 4 * len(dyn.atoms) for size in copies))
    assert 0 < counts[0] == counts[1] <= 8 and len(copies) > 30


def test_observers_may_change_anything(device):
    ours, theirs = both = list(twins("NoseHooverChainNVT", device))
    changes = {
        2: lambda atoms: atoms.set_momenta(-atoms.get_momenta()),
        4: lambda atoms: atoms.rattle(0.1),
        6: lambda atoms: atoms.calc.set(sigma=2.15),
        8: lambda atoms: atoms.set_cell(1.02 * atoms.cell),
        10: lambda atoms: atoms.set_pbc([True, False, True]),
        12: lambda atoms: results(atoms.calc, atoms),
    }
    for dyn in both:
        for step, change in changes.items():
            dyn.attach(change, -step, dyn.atoms)
        dyn.run(15)
    assert_same_state(ours.atoms, theirs.atoms, 1e-9)


@pytest.mark.parametrize("name", ["Langevin", "MTKNPT"])
def test_ctrl_c_at_any_launch_leaves_the_last_whole_step(device, name, monkeypatch):
    (ours, theirs), opened = twins(name, device, 1, timestep=4 * FS), open_device(device)
    launch, left = opened.launch, [0]

    def interrupted(*arguments, **named):
        left[0] -= 1
        if not left[0]:
            raise KeyboardInterrupt
        launch(*arguments, **named)

    monkeypatch.setattr(opened, "launch", interrupted)
    for left[0] in range(1, 60):
        with pytest.raises(KeyboardInterrupt):
            ours.run(1000)
        theirs.run(ours.nsteps - theirs.nsteps)
        assert_same_state(ours.atoms, theirs.atoms, tolerance(name))
    assert ours.nsteps > 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("NoseHooverChainNVT", {"tdamp": 0.1 * FS}, "the thermostat has become unstable"),
        ("IsotropicMTKNPT", {"pdamp": FS}, "the barostat has become unstable"),
        ("IsotropicMTKNPT", {"pressure_au": 0.3, "calc": ld.EnzymeSW(max_neighbors=26)}, "neighbours"),
        ("VelocityVerlet", {"timestep": 1000 * FS}, "positions must be below"),
        ("VelocityVerlet", {"constraints": [FixAtoms([70])]}, None),
    ],
)
def test_a_run_that_fails_says_when_and_why(device, name, options, message):
    dyn = next(twins(name, device, **options))
    with pytest.raises((ld.InputError, IndexError), match=message) as caught:
        dyn.run(1000)
    assert not message or str(caught.value).startswith(f"in step {dyn.nsteps + 1}: ")
    assert np.isfinite(state(dyn.atoms)).all()
    if message == "neighbours":
        (expected := integrator(name, hot(2), pressure_au=0.3)).run(dyn.nsteps)
        assert dyn.nsteps > 5
        assert_same_state(dyn.atoms, expected.atoms)


def test_a_mass_must_be_positive(device):
    dyn = next(twins("VelocityVerlet", device))
    dyn.atoms.arrays["masses"][3] = 0
    with pytest.raises(ld.InputError, match="atom 3 has a mass of 0"):
        dyn.run(1)


@pytest.mark.slow
def test_sums_with_pairs_and_with_charges(device):
    calc = ld.EnzymeSW() + ld.PairPotential(morse, 5.0, ["Si"], {"D": 0.1, "r0": 2.5})
    both = list(twins("MTKNPT", device, calc=calc))
    records = [dyn.record_heat_flux() for dyn in both]
    both += [integrator("MTKNPT", charged(on(x, ld.EnzymeSW() + ld.Coulomb()))) for x in (device, "cpu")]
    for dyn in both:
        dyn.run(8)
    assert_same(*(x.values for x in records))
    assert_same(*([state(dyn.atoms) for dyn in both[k::2]] for k in (0, 1)))


@pytest.mark.slow
def test_mixed_precision_conserves_energy(device):
    ours, theirs = twins("VelocityVerlet", device)
    ours.atoms.calc.set(precision="mixed")
    assert ours.run(100) and theirs.run(100)
    assert 1e-10 < abs(ours.atoms.get_total_energy() - theirs.atoms.get_total_energy()) < 64 * 1e-5


@pytest.mark.slow
def test_a_lost_model_stops_at_the_last_sound_frame(device):
    calc, runs = ld.NeuralPotential.load(DATA / "model-v1-envelope.npz"), []
    for place in (device, "cpu"):
        runs.append(dyn := VelocityVerlet(shot(on(place, calc)), 0.2 * FS))
        with pytest.warns(ld.ExtrapolationWarning), pytest.raises(ld.KernelError) as caught:
            dyn.run(200)
        assert str(caught.value).startswith(f"in step {dyn.nsteps + 1}: the model is lost")
    assert runs[0].nsteps == runs[1].nsteps > 5
    assert_same_state(runs[0].atoms, runs[1].atoms)
