"""The signal of a trained model that it has left its data."""

import copy
import pickle

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.emt import EMT
from ase.calculators.mixing import SumCalculator
from ase.constraints import FixedPlane
from ase.neighborlist import neighbor_list

import libdescriptor as ld
from libdescriptor import ExtrapolationWarning, FileFormatError, KernelError, NeuralPotential
from libdescriptor.cli import main
from libdescriptor.dynamics import Langevin, VelocityVerlet
from libdescriptor.training.calibration import calibrated
from libdescriptor.training.frames import read_labelled
from tests.cli.test_train import fit_in_python
from tests.training.cases import DATA, alloys
from tests.warned import user_warnings

pytestmark = pytest.mark.filterwarnings("error::libdescriptor.ExtrapolationWarning")

CLOSE, UNLIKE, MIXED = "a neighbour is closer", "no atom had surroundings", "it is among more elements"


@pytest.fixture(scope="module")
def trained():
    return fit_in_python(alloys(40), epochs=6, trust_units=True)


@pytest.fixture
def model(trained):
    return copy.deepcopy(trained)


def scaled(atoms, factor):
    atoms = atoms.copy()
    atoms.set_cell(atoms.cell * factor, scale_atoms=True)
    return atoms


def sound():
    return alloys(1, seed=5)[0].repeat((2, 2, 1))


def collided(distance=1.0):
    atoms = sound()
    atoms.set_distance(20, 21, distance, mic=True)
    return atoms


def complaint(model, atoms):
    try:
        copy.deepcopy(model).get_forces(atoms)
    except ExtrapolationWarning as warning:
        return str(warning)
    return ""


def test_frames_like_the_data_and_free_atoms_give_no_warning(model):
    assert len(model.compute([*alloys(40), *alloys(30, seed=1), Atoms("Cu"), Atoms("Au")])) == 72


def test_one_warning_names_the_atom_and_changes_no_number(model):
    expected = model.with_envelope(None).compute(collided())
    with pytest.warns(ExtrapolationWarning, match=f"atom 2[01] is outside .*: {CLOSE}") as seen:
        for atoms in (collided(), scaled(sound(), 0.7), collided(0.5), collided()):
            forces = model.get_forces(atoms)
    assert len(user_warnings(seen)) == 1
    np.testing.assert_allclose(forces, expected["forces"], rtol=1e-12, atol=1e-12)


def test_the_kernel_applies_the_stored_limits(model):
    low, high, excess, distance, _ = (array[0] for array in model.envelope)
    descriptor, outcomes = model.descriptor, set()
    for seed, factor in enumerate(np.linspace(0.78, 1.4, 32)):
        atoms = scaled(alloys(1, seed)[0], factor)
        if seed % 4 == 0:
            atoms.set_distance(0, 1, 1.5 + seed / 40, mic=True)
        kinds = np.array([model.species.index(symbol) for symbol in atoms.symbols])
        rows = (descriptor.compute(atoms) - (low + high)[kinds] / 2) / ((high - low)[kinds] / 2)
        unlike = np.sqrt(np.mean(np.maximum(abs(rows) - 1, 0) ** 2, axis=1)) > excess[kinds]
        i, j, lengths = neighbor_list("ijd", atoms, model.cutoff)
        close = np.isin(range(len(atoms)), i[lengths < distance[kinds[i], kinds[j]]])
        said = complaint(model, atoms)
        assert bool(said) == (unlike | close).any()
        if said:
            assert (CLOSE if close[atom := int(said.split()[1])] else UNLIKE) in said
            assert close[atom] or unlike[atom]
        outcomes.add(said.partition(": ")[2])
    assert len(outcomes) == 3


def test_elements_that_the_data_has_only_apart_give_a_warning(model):
    frames = alloys(20)
    for index, atoms in enumerate(frames):
        atoms.numbers[:] = (29, 79)[index % 2]
        atoms.calc.atoms = atoms.copy()
    model = calibrated(model, read_labelled(frames, {})[0])
    (mixed := frames[0].copy()).numbers[3] = 79
    assert not complaint(model, frames[0]) and CLOSE in complaint(model, mixed)
    assert MIXED in complaint(model, Atoms("CuAu", [[0, 0, 0], [0, 0, 4]]))


def test_the_signal_survives_files_copies_sums_and_other_options(model, tmp_path):
    with pytest.warns(ExtrapolationWarning):
        model.get_forces(collided())
    model.save(tmp_path / "model.npz")
    changed = copy.deepcopy(model)
    changed.set(threads=2, skin=0.1, repulsion=1.5)
    for other in (ld.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)), model + model, changed):
        other.get_forces(sound())
        with pytest.warns(ExtrapolationWarning, match="atom 2[01] of structure 1 ") as seen:
            other.compute([sound(), collided()])
            other.get_forces(collided(0.5))
        assert len(user_warnings(seen)) == 1


def test_a_sum_gives_each_terms_warning_only_for_its_own_cause(model, tmp_path):
    tables = "29 63\n0 1 4 9 16\n0 0 0 0\n79 197\n0 1 4 9 16\n0 0 0 0\n" + "0 0 0 0\n" * 3
    (tmp_path / "T.eam.alloy").write_text("\n\n\n2 Cu Au\n5 1 4 1 3\n" + tables)
    calc = model + ld.EAM(tmp_path / "T.eam.alloy")
    with pytest.warns(ExtrapolationWarning) as seen:
        ld.relax([collided(), collided(0.9)], calc, steps=2)
    assert len(user_warnings(seen)) == 1
    calc.set({"1.rho": 6})
    with pytest.warns(UserWarning, match="past the end of the embedding table"):
        calc.get_forces(sound())


def test_a_relaxation_warns_and_goes_on(model):
    with pytest.warns(ExtrapolationWarning):
        relaxed = ld.relax(collided(), model, steps=30)
    assert "relax_error" not in relaxed.info and relaxed.get_distance(20, 21, mic=True) > 1.5


def test_tools_for_frames_outside_the_data_are_quiet_and_leave_the_warning(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.npz")
    (atoms := collided()).calc = EMT()
    atoms.get_forces()
    ase.io.write("far.xyz", atoms)
    assert main(["select", "model.npz", "far.xyz", "-n", "1", "-o", "chosen.xyz"]) == 0
    assert main(["evaluate", "model.npz", "far.xyz", "--plot", "none"]) == 0
    assert model.get_uncertainty(atoms).max() > 0
    with pytest.raises(ExtrapolationWarning):
        model.get_forces(atoms)


@pytest.mark.slow
def test_tuning_widens_the_bounds(model):
    new = [scaled(atoms, 0.8) for atoms in alloys(6, seed=2)]
    for atoms in new:
        atoms.calc = EMT()
        atoms.get_forces()
    assert all(complaint(model, atoms) for atoms in new)
    options = {"epochs": 2, "quiet": True, "trust_units": True, "validation": 0}
    tuned = ld.train(new, init=model, **options)
    assert len(tuned.compute([*new, *alloys(40)])) == 46 and complaint(tuned, collided())
    unaware = model.with_envelope(None)
    assert calibrated(unaware, read_labelled(new, {})[0], unaware).envelope is None


def shot(calc):
    """Atom 20 flies at atom 21 with about 300 eV."""
    atoms = sound()
    momenta, along = np.zeros((len(atoms), 3)), atoms.get_distance(20, 21, mic=True, vector=True)
    momenta[20] = along / np.linalg.norm(along) * np.sqrt(600 * atoms.get_masses()[20])
    atoms.set_momenta(momenta)
    atoms.calc = calc
    return atoms


@pytest.mark.parametrize("way", ["compiled", "warned before", "sum", "constraint", "ASE's sum"])
def test_dynamics_stops_at_the_last_sound_frame(model, way):
    def started():
        calc = copy.deepcopy(model)
        atoms = shot({"sum": calc + calc, "ASE's sum": SumCalculator([calc])}.get(way, calc))
        if way == "constraint":
            atoms.set_constraint(FixedPlane(0, [0, 0, 1]))
        if way == "warned before":
            calc.get_forces(collided(0.5))
        return VelocityVerlet(atoms, 0.2 * units.fs)

    with pytest.warns(ExtrapolationWarning) as seen:
        dyn = started()
        for _ in range(2):
            with pytest.raises(
                KernelError, match=r"in step \d+: the model is lost, since atom \d+ "
            ) as error:
                dyn.run(200)
            assert f"in step {dyn.nsteps + 1}:" in str(error.value) and error.value.kind == "extrapolation"
            assert np.isfinite(dyn.atoms.get_forces()).all()
    assert len(user_warnings(seen)) == 1 and dyn.nsteps > 5

    with pytest.warns(ExtrapolationWarning):
        (free := started()).stop_when_lost = False
        free.run(dyn.nsteps)
    np.testing.assert_allclose(dyn.atoms.positions, free.atoms.positions, atol=1e-10)
    np.testing.assert_allclose(dyn.atoms.get_momenta(), free.atoms.get_momenta(), atol=1e-9)
    dyn.stop_when_lost = False
    assert dyn.run(3)


def test_a_warning_can_end_a_run_and_alters_no_trajectory(model):
    def started(calc):
        options = {"friction": 0.01, "fixcm": False, "rng": np.random.default_rng(0)}
        return Langevin(shot(calc), 0.2 * units.fs, temperature_K=300, **options)

    dyn, unaware = started(model), started(model.with_envelope(None))
    with pytest.raises(ExtrapolationWarning):
        dyn.run(200)
    assert dyn.nsteps > 0 and not complaint(model, dyn.atoms)
    dyn.run(2)
    unaware.run(dyn.nsteps)
    np.testing.assert_allclose(dyn.atoms.positions, unaware.atoms.positions, atol=1e-10)


def test_stored_models_keep_their_signal_or_their_lack_of_one():
    assert NeuralPotential.load(DATA / "model-v1.npz").envelope is None
    stored = NeuralPotential.load(DATA / "model-v1-envelope.npz")
    assert not complaint(stored, sound())
    assert CLOSE in complaint(stored, collided()) and UNLIKE in complaint(stored, scaled(sound(), 0.85))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"envelope.low": None}, "lacks 'envelope.low'"),
        ({"envelope.excess": np.ones(2)}, r"envelope.excess must have the shape \(2, 2\)"),
        ({"envelope.elements": np.full(2, np.nan)}, "must be finite"),
        ({"envelope.distance": -np.ones((2, 2, 2))}, "a negative limit"),
    ],
)
def test_damaged_bounds_are_refused(tmp_path, change, message):
    with np.load(DATA / "model-v1-envelope.npz") as archive:
        arrays = dict(archive) | change
    np.savez(tmp_path / "bad.npz", **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(FileFormatError, match=rf"bad\.npz.*{message}"):
        NeuralPotential.load(tmp_path / "bad.npz")
