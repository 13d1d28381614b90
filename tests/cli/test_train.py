import os
import pickle
import re
import signal
import warnings
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.verlet import VelocityVerlet

import libdescriptor as ld
from libdescriptor import ClusterExpansion, InputError, NeuralPotential
from libdescriptor.cli import fitting, main, train, train_options
from libdescriptor.support import memory
from libdescriptor.training import scouts
from libdescriptor.training.first_guess import Survey, first_guess
from libdescriptor.training.frame_weights import FrameWeights
from libdescriptor.training.frames import read_labelled
from libdescriptor.training.loss import Prediction, Weights
from libdescriptor.training.training import Training
from tests.calculators.test_neural import by_numpy
from tests.descriptors.cases import slope
from tests.training.cases import DATA, SMALL, alloys


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("train")
    ase.io.write(folder / "train.xyz", alloys(40))
    ase.io.write(folder / "test.xyz", alloys(8, seed=1))
    return folder


@pytest.fixture(autouse=True)
def in_a_folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("train.xyz", "test.xyz"):
        Path(name).write_bytes((folder / name).read_bytes())


def fit(*options, output="model.npz", epochs=3, data="train.xyz"):
    return main(["train", str(data), "-o", str(output), "--epochs", str(epochs), *SMALL, *options])


def fit_in_python(frames, **options):
    small = {
        "n_max": 3,
        "l_max": 2,
        "k_max": 5,
        "hidden": [9],
        "cutoff": 4.5,
        "batch_atoms": 16,
        "threads": 1,
    }
    return ld.train(frames, **small | {"members": 2, "epochs": 1, "quiet": True} | options)


@pytest.fixture(scope="module")
def model(folder):
    ase.io.write(folder / "more.xyz", alloys(160))
    assert fit("-q", output=folder / "model.npz", epochs=40, data=folder / "more.xyz") == 0
    return NeuralPotential.load(folder / "model.npz")


def errors(model, frames):
    energy = [(model.get_potential_energy(a) - a.get_potential_energy()) / len(a) * 1e3 for a in frames]
    forces = [model.get_forces(a) - a.get_forces() for a in frames]
    stress = [(model.get_stress(a) - a.get_stress()) / units.GPa for a in frames]
    return [np.sqrt(np.mean(np.square(x))) for x in (energy, forces, stress)]


def interrupt_at(monkeypatch, count, action):
    step, steps = Training._step, []

    def counted(*arguments):
        step(*arguments)
        steps.append(1)
        if len(steps) == count:
            action()

    monkeypatch.setattr(Training, "_step", counted)
    return steps


def test_an_alloy_is_learnt(model):
    test = ase.io.read("test.xyz", ":")
    assert np.std([atoms.get_forces() for atoms in test]) > 0.7
    assert np.all(np.array(errors(model, test)) < [10, 0.06, 0.7])


def test_the_model_conserves_energy_and_repels_at_short_range(model):
    atoms = alloys(1, seed=2)[0].repeat(2)
    atoms.calc = model
    start = atoms.get_total_energy()
    VelocityVerlet(atoms, 2 * units.fs).run(200)
    assert atoms.get_temperature() > 100
    assert abs(atoms.get_total_energy() - start) / len(atoms) < 1e-4
    for pair in ("Cu2", "CuAu", "Au2"):
        curve = [
            model.get_potential_energy(Atoms(pair, [[0, 0, 0], [0, 0, r]])) for r in np.arange(0.2, 1.9, 0.05)
        ]
        assert np.all(np.diff(curve) < 0)


def test_free_atoms_and_stretched_crystals_are_sane_with_no_data_on_them(model):
    """The effective medium theory's own curve is the oracle."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ld.ExtrapolationWarning)
        for symbol, a in (("Cu", 3.6), ("Au", 4.05)):
            cells = [*(bulk(symbol, a=a * x) for x in (1, 1.15, 1.3, 1.6)), Atoms(symbol)]
            found, expected = ([calc.get_potential_energy(x) for x in cells] for calc in (model, EMT()))
            assert found == pytest.approx(expected, abs=0.5) and found[-1] == pytest.approx(
                expected[-1], abs=0.1
            )
            assert found == sorted(found)


def test_the_gradient_is_that_of_the_loss():
    frames = read_labelled("test.xyz", {})[0][:3]
    frames[1:] = frames[1]._replace(stress=None), frames[2]._replace(forces=None, energy=1.0)
    frames[0] = frames[0]._replace(weights=FrameWeights(0.5, np.arange(8.0)[:, None], 3.0))
    frames.append(frames[1]._replace(energy=None))
    survey, descriptor = Survey(frames), ClusterExpansion(["Cu", "Au"], 4.5, 3, 2, 5)
    kernel, weights = (
        first_guess(descriptor, frames, survey, [9], 0, {}).fitting_model(descriptor.weight_names),
        Weights(2.0, 3.0, 500.0),
    )
    start, gradient = kernel.parameters, Prediction(kernel, frames).gradient(weights, 7.0)
    direction = np.random.default_rng(0).normal(size=len(start))
    assert not gradient[-6:].any()  # The descriptor's lengths, which are frozen.
    direction[-6:] = 0

    def loss(h):
        kernel.set_parameters(start + h * direction)
        return Prediction(kernel, frames).loss(weights, 7.0)

    assert slope(loss, 1e-6) == pytest.approx(gradient @ direction, rel=1e-6)


def test_the_table_holds_the_saved_models_errors(capsys):
    assert fit("--test", "test.xyz") == 0
    output = capsys.readouterr()
    assert "3/3" in output.err
    assert "Free atoms: Cu 3." in output.out and "cohesive energy" not in output.err
    assert "energy from 'energy', forces from 'forces', stress from 'stress'" in output.out
    assert re.search(r"Training +38 +304 .*\nValidation +2 +16 ", output.out)
    printed = re.search(r"Test +8 +64 (.*)", output.out)[1].split()
    expected = errors(NeuralPotential.load("model.npz"), ase.io.read("test.xyz", ":"))
    assert list(map(float, printed)) == pytest.approx(expected, rel=6e-3)
    assert sorted(os.listdir()) == ["model.npz", "model.parity.png", "test.xyz", "train.xyz"]
    assert Path("model.parity.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def no_plot(monkeypatch):
    monkeypatch.setattr(train.report, "plot", lambda *arguments: None)


@pytest.fixture
def trusting(monkeypatch, no_plot):
    """The check of units takes longer than a short fit, and other tests give it the same frames."""
    monkeypatch.setattr(fitting, "check_sources", lambda *arguments: None)


def test_a_stress_of_the_wrong_sign_stops_the_command_unless_it_is_trusted(capsys, no_plot):
    frames = ase.io.read("train.xyz", ":")
    for atoms in frames:
        atoms.calc.results["stress"] *= -1
    ase.io.write("flipped.xyz", frames)
    assert fit(data="flipped.xyz") == fit("--test", "flipped.xyz") == fit("flipped.xyz", data="test.xyz") == 1
    assert capsys.readouterr().err.count("train: flipped.xyz: 'stress' has a wrong unit or sign") == 3
    assert not os.path.exists("model.npz")
    for data, expected in (("train.xyz", []), ("flipped.xyz", ["stress"])):
        assert fit("-q", "--trust-units", "--members", "1", epochs=15, data=data) == 0
        assert re.findall(r"hasn't learnt the (\w+)", capsys.readouterr().err) == expected


def weights(name):
    model = NeuralPotential.load(name)
    return [*model._values.flat, *model.descriptor.parameters.flat]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_resumed_run_equals_an_unbroken_one(number, monkeypatch, capsys, trusting):
    assert fit(output="whole.npz") == fit("--seed", "1", output="other.npz") == 0
    before = signal.signal(number, signal.default_int_handler)  # A test run in the background ignores Ctrl-C.
    steps = interrupt_at(monkeypatch, 50, lambda: signal.raise_signal(number))
    assert fit() == 128 + number
    assert signal.signal(number, before) is signal.default_int_handler
    assert "model.npz holds the best model so far" in capsys.readouterr().err
    assert weights("model.npz") != weights("whole.npz")
    assert fit("--seed", "1") == 1
    assert re.search(r"differs in its seed.*--restart", capsys.readouterr().err)
    assert fit("--resume", "--threads", "2") == 0
    assert len(steps) == 2 * 3 * 19
    assert weights("model.npz") == weights("whole.npz") != weights("other.npz")
    assert not os.path.exists("model.checkpoint.npz")


def test_a_finished_model_stays_until_the_next_is_complete(monkeypatch, capsys, trusting):
    assert fit(epochs=1) == 0
    finished = Path("model.npz").read_bytes()
    monkeypatch.setattr(fitting, "_SECONDS_PER_SAVE", 0)
    for _ in range(2):
        with monkeypatch.context() as patch:
            interrupt_at(patch, 5, lambda: signal.raise_signal(signal.SIGTERM))
            assert fit("--seed", "1", epochs=1) == 128 + signal.SIGTERM
        assert "model.unfinished.npz holds the best model so far" in capsys.readouterr().err
        assert Path("model.npz").read_bytes() == finished
        assert weights("model.unfinished.npz") != weights("model.npz")
    monkeypatch.setattr(fitting, "_SECONDS_PER_SAVE", 100)
    assert fit("--seed", "1", epochs=1) == fit("--seed", "1", epochs=1, output="whole.npz") == 0
    assert weights("model.npz") == weights("whole.npz")
    assert sorted(os.listdir()) == ["model.npz", "test.xyz", "train.xyz", "whole.npz"]


def test_one_command_leaves_the_others_output_alone(capsys):
    np.savez("mine.npz", values=[1.0])
    Path("model.npz").write_bytes(model := (DATA / "model-v1.npz").read_bytes())
    Path("other.checkpoint.npz").write_bytes(model)
    assert main(["describe", "test.xyz", "-o", "model.npz"]) == 1
    assert fit(output="mine.npz") == fit("--restart", output="other.npz") == 1
    assert capsys.readouterr().err.count("is left as it is") == 3
    assert Path("model.npz").read_bytes() == Path("other.checkpoint.npz").read_bytes() == model


def rewritten(change):
    """train.xyz with `change(number, comment)` as each comment line."""
    lines = Path("train.xyz").read_text().splitlines()
    lines[1::10] = [change(number, comment) for number, comment in enumerate(lines[1::10])]
    Path("changed.xyz").write_text("\n".join(lines) + "\n")
    assert fit("-q", "--members", "1", epochs=1, data="changed.xyz", output="changed.npz") == 0
    return weights("changed.npz")


def test_the_spelling_of_a_file_and_weightless_labels_change_no_bit(trusting):
    plain = rewritten(lambda _, text: text)
    assert rewritten(lambda i, text: text.lower() if i % 2 else text.replace("forces", "Force")) == plain
    assert rewritten(lambda _, text: f"{text} weight=1e-9") == plain
    without = rewritten(lambda i, text: re.sub('stress=".*?"', "", text) if i % 2 else text)
    zeros = 'stress="0 0 0 0 0 0 0 0 0" config_stress_weight=0'
    assert (
        rewritten(lambda i, text: re.sub('stress=".*?"', zeros, text) if i % 2 else text) == without != plain
    )
    last_void = rewritten(lambda i, text: text + " config_weight=0" * (i == 39))
    Path("train.xyz").write_text("".join(Path("train.xyz").read_text().splitlines(keepends=True)[:-10]))
    assert rewritten(lambda _, text: text) == last_void


def test_a_weight_of_2_counts_as_the_frame_twice():
    first, second = read_labelled("test.xyz", {})[0][:2]
    descriptor = ClusterExpansion(["Cu", "Au"], 4.5, 3, 2, 5)
    frames = read_labelled("test.xyz", {})[0]
    kernel = first_guess(descriptor, frames, Survey(frames), [9], 0, {}).fitting_model(
        descriptor.weight_names
    )
    heavy, twice = (
        Prediction(kernel, each).gradient(Weights(2.0, 3.0, 500.0), 7.0)
        for each in ([first._replace(weights=FrameWeights(2, 2, 2)), second], [first, first, second])
    )
    np.testing.assert_allclose(heavy, twice, atol=1e-12 * np.abs(twice).max(), rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        "soap --n-max 3 --l-max 2",
        "soap --n-max 3 --l-max 2 --cutoff 4",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("set30", "xi --q 2", "bispectrum --twojmax 2")),
    ],
)
def test_a_descriptor_to_train_on_is_smooth_where_a_neighbour_leaves(options):
    parsed = train_options.parse(["train.xyz", "-o", "model.npz", "--descriptor", *options.split()])
    descriptor = train_options.descriptor(parsed, Survey(read_labelled("test.xyz", {})[0]), 0)
    far, near, nearer = (
        descriptor.compute(Atoms("CuAu", [[0, 0, 0], [0, 0, descriptor.reach + x]])) for x in (1, -1e-3, -0.1)
    )
    # With no jump in value or slope, the change falls at least as the square of the distance.
    assert np.abs(near - far).max() < 2e-4 * np.abs(nearer - far).max()


def test_a_killed_run_has_saved_its_work(monkeypatch, capsys, trusting):
    monkeypatch.setattr(fitting, "_SECONDS_PER_SAVE", 0)
    steps = interrupt_at(monkeypatch, 6, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(epochs=1)
    NeuralPotential.load("model.npz")
    monkeypatch.setattr(fitting, "_SECONDS_PER_SAVE", 100)
    saved = Path("model.checkpoint.npz").read_bytes()
    assert fit(epochs=1) == 0
    assert len(steps) == 2 * 19 + 2
    Path("model.checkpoint.npz").write_bytes(saved[:-100])
    assert fit(epochs=1) == 1
    assert re.search(r"is damaged.*--restart", capsys.readouterr().err)
    assert fit("--restart", epochs=1) == 0


def test_a_checkpoint_of_version_1_resumes_more_than_once(monkeypatch, capsys, trusting):
    Path("model.checkpoint.npz").write_bytes((DATA / "checkpoint-v1.npz").read_bytes())
    interrupt_at(monkeypatch, 3, lambda: signal.raise_signal(signal.SIGTERM))
    assert fit("--resume", data=DATA / "alloys.xyz") == 128 + signal.SIGTERM
    assert "after 1 epochs" in capsys.readouterr().out
    assert fit("--resume", data=DATA / "alloys.xyz") == 0


def test_a_fit_of_molecules_resumes_with_the_holes_that_it_found(monkeypatch, trusting):
    frames = [Atoms("CuAu", [[0, 0, 0], [0, 0, r]], calculator=EMT()) for r in (2.2, 2.3)]
    for atoms in frames:
        atoms.get_forces()
    ase.io.write("train.xyz", frames)
    monkeypatch.setattr(scouts, "_STEPS_PER_SEARCH", 5)
    assert fit("-q", output="whole.npz", epochs=11) == 0
    interrupt_at(monkeypatch, 15, lambda: signal.raise_signal(signal.SIGTERM))
    assert fit("-q", epochs=11) == 128 + signal.SIGTERM
    with np.load("model.checkpoint.npz") as state:
        assert state["0.scouts.found"] > 0
    assert fit("-q", "--threads", "2", epochs=11) == 0
    assert weights("model.npz") == weights("whole.npz")


def test_a_limit_on_neighbours_is_for_the_data_alone(capsys, trusting):
    assert fit("-q", "--max-neighbors", "50", data="test.xyz") == 0
    assert fit("-q", "--max-neighbors", "20", data="test.xyz") == 1
    assert "too many neighbours" in capsys.readouterr().err


def test_a_free_atom_starts_at_its_height_where_its_descriptor_is_not_zero():
    frames = [x._replace(energy=None) for x in read_labelled("test.xyz", {})[0]]
    options = train_options.parse("a -o b --descriptor soap --n-max 3 --l-max 2".split())
    descriptor = train_options.descriptor(options, survey := Survey(frames), 0)
    networks = first_guess(descriptor, frames, survey, [9], 0, {"Cu": 1.0, "Au": 2.0}).networks
    assert descriptor.compute(Atoms("Cu")).any()
    # The height is from a typical atom, whose first neuron isn't quite silent.
    assert np.sum(by_numpy(descriptor, networks, Atoms("Cu"))) == pytest.approx(1.0, abs=0.1)


def test_free_atoms_can_be_given_or_left_loose(capsys, trusting):
    assert fit("--e0", "Cu=3.4", epochs=1) == 0
    assert re.search(
        r"Free atoms: Cu 3\.400 eV, from --e0; Au 3\.[6-9]\d+ eV, estimated", capsys.readouterr().out
    )
    with pytest.warns(UserWarning) as doubts:
        fit_in_python("train.xyz", e0="none")
    assert any("cohesive energy" in str(each.message) for each in doubts)
    with pytest.raises(InputError, match="e0= names Ag, which the training data lacks"):
        fit_in_python("train.xyz", e0={"Ag": 1.0})


def test_energies_alone_and_a_single_frame(capsys, no_plot):
    assert fit("--forces-key", "none", "--stress-key", "none", "-q") == 0
    assert "Forces" not in capsys.readouterr().out
    ase.io.write("one.xyz", alloys(1, seed=2))
    assert fit("-q", "--members", "1", data="one.xyz") == 0
    assert "Validation" not in capsys.readouterr().out


def relabel(atoms, **results):
    atoms = atoms.copy()
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


def test_python_and_several_files_give_the_model_of_one_file(capsys, trusting):
    frames = ase.io.read("train.xyz", ":12")
    frames[:2] = relabel(frames[0], forces=frames[0].get_forces()), relabel(frames[1], energy=1.0)
    for name, part in (("a.xyz", frames[:5]), ("b.xyz", frames[5:]), ("ab.xyz", frames)):
        ase.io.write(name, part)
    assert fit(data="ab.xyz", epochs=1) == fit("b.xyz", data="a.xyz", output="two.npz", epochs=1) == 0
    said = capsys.readouterr().out
    assert "No energy in 1 of the frames. The first is a.xyz, frame 0" in said
    assert "No forces in 1 of the frames. The first is a.xyz, frame 1" in said
    before = os.listdir()
    model = fit_in_python(frames, test=frames[:2])
    assert os.listdir() == before and capsys.readouterr() == ("", "")
    model.save("python.npz")
    assert weights("python.npz") == weights("two.npz") == weights("model.npz")


def test_test_files_are_never_taken_for_training_files():
    for words, expected in (
        ("a b --test c d", (["a", "b"], ["c", "d"])),
        ("a --test c -q b --test d", (["a", "b"], ["c", "d"])),
        ("--test c a", (["a"], ["c"])),
    ):
        options = train_options.parse([*words.split(), "-o", "model.npz"])
        assert (options.structures, options.test) == expected
    for words in ("", "--test c", "--test c a b"):
        with pytest.raises(SystemExit):
            train_options.parse([*words.split(), "-o", "model.npz"])


def test_python_resumes_a_fit_of_forces_alone_with_a_ready_descriptor(monkeypatch, trusting):
    descriptor = ClusterExpansion(["Cu", "Au"], 4.5, 3, 2, 5)
    start = descriptor.parameters
    options = dict.fromkeys(("n_max", "l_max", "k_max", "cutoff"), None) | {"descriptor": descriptor}
    options |= {"energy_key": "none", "output": Path("model.npz")}
    steps = interrupt_at(monkeypatch, 3, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt, match=r"model\.npz holds the best model"):
        fit_in_python("test.xyz", **options)
    with pytest.warns(UserWarning) as doubts:
        model = fit_in_python("test.xyz", resume=True, **options)
    assert any("no frame has an energy" in str(each.message) for each in doubts)
    assert len(steps) == 2 * 4 and descriptor.parameters == start
    assert NeuralPotential.load("model.npz").named() == model.named()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, "did you mean 'epochs'"),
        ({"epochs": 2.5}, "epochs must be a whole number"),
        ({"members": 0}, "members must be from 1 to 32"),
        ({"hidden": [9, "wide"]}, "hidden must be a whole number"),
        ({"learning_rate": np.nan}, "learning_rate must be from"),
        ({"quiet": "no"}, "must be True or False"),
        ({"energy_key": 1}, "must be a string"),
        ({"resume": True}, "nothing to resume"),
        ({"twojmax": 4}, "twojmax= doesn't apply to cluster"),
        ({"descriptor": ClusterExpansion(["Cu", "Au"], 4.5)}, "doesn't apply to a ready descriptor"),
        ({"test": [Atoms("Cu")]}, "the test set, frame 0 .*no energy"),
    ],
)
def test_mistakes_in_python_are_named_as_there(options, message):
    with pytest.raises(InputError, match=message):
        fit_in_python("test.xyz", **options)


def test_a_fit_that_is_too_large_for_the_memory_never_starts(monkeypatch, capsys):
    monkeypatch.setattr(memory, "_limit", lambda: 2 << 30)
    monkeypatch.setattr(train, "first_guess", None)
    atoms = Atoms(range(1, 41), np.arange(40)[:, None] * [2.0, 0, 0])
    ase.io.write("many.xyz", relabel(atoms, energy=-1.0))
    assert main(["train", "many.xyz", "-o", "model.npz", "--embedding", "0"]) == 1
    assert re.search(r"about \d\.\d GiB .* there are 2.0: .* the 40 elements", capsys.readouterr().err)


def test_the_uncertainty_is_the_spread_of_the_members_forces(model):
    atoms, direction = alloys(1, seed=3)[0], np.eye(24).reshape(24, 8, 3)
    descriptor, members = model.descriptor, []
    for weight in np.eye(2):
        networks = {key: [*x[:-1], ("linear", weight[None], [0.0])] for key, x in model.networks.items()}

        def energy(move, networks=networks):
            moved = atoms.copy()
            moved.positions += move
            return np.sum(by_numpy(descriptor, networks, moved))

        members.append([(energy(-1e-5 * x) - energy(1e-5 * x)) / 2e-5 for x in direction])
    expected = np.sqrt(np.var(members, axis=0).reshape(8, 3).sum(axis=1))
    forces = model.get_forces(atoms)
    np.testing.assert_allclose(model.get_uncertainty(), expected, atol=1e-7, rtol=0)
    assert expected.min() > 1e-3 and np.array_equal(model.get_forces(atoms), forces)

    copy = pickle.loads(pickle.dumps(model))
    assert copy.get_uncertainty(Atoms()).shape == (0,)
    for key in ("Cu", "Au"):
        copy.parameters[f"{key}.4.weight"] *= 3
    np.testing.assert_allclose(copy.get_uncertainty(atoms), 3 * expected, atol=3e-7, rtol=0)
    copy.parameters["Cu.5.weight"][0, 0] = 0.7
    for plain in (copy, NeuralPotential.load(DATA / "model-v1.npz")):
        with pytest.raises(InputError, match="holds no ensemble"):
            plain.get_uncertainty(atoms)


def test_select_takes_uncertain_frames_that_differ(model, folder, capsys):
    def select(*options):
        return main(["select", str(folder / "model.npz"), "md.xyz", "-o", "out.xyz", *options])

    frames = alloys(12, seed=4)
    for index, factor in ((3, 0.85), (7, 0.88)):
        frames[index].set_cell(frames[index].cell * factor, scale_atoms=True)
    frames += [frames[3].copy() for _ in range(4)]
    frames[12].rattle(1e-4), frames[13].rattle(1e-4, seed=1)
    frames[15].positions[0] = frames[15].positions[1]
    for atoms in frames:
        atoms.info = {"config_type": "hot", "REF_energy": 1.0}
    ase.io.write("md.xyz", frames)
    assert select("-n", "3") == 0
    assert "1 frames were skipped. The first is md.xyz, frame 15" in capsys.readouterr().err
    chosen = ase.io.read("out.xyz", ":")
    numbers = [atoms.info["source_frame"] for atoms in chosen]
    assert len({3, 12, 13, 14} & set(numbers)) == 1 and 7 in numbers[:2] and len(numbers) == 3
    for atoms, number in zip(chosen, numbers, strict=True):
        assert atoms.calc is None and atoms.info["config_type"] == "hot" and "REF_energy" not in atoms.info
        np.testing.assert_allclose(atoms.arrays["uncertainty"], model.get_uncertainty(frames[number]), 1e-4)

    assert select("-n", "99") == 0
    assert "only 14 distinct frames" in capsys.readouterr().err
    assert select("--max-uncertainty", str(0.99 * chosen[1].info["max_uncertainty"])) == 0
    assert not {3, 7} & {atoms.info["source_frame"] for atoms in ase.io.read("out.xyz", ":")}
    ase.io.write("out.xyz", [chosen[0], relabel(chosen[1], energy=-1.0)])
    ase.io.write("silver.xyz", Atoms("Ag"))
    for options, message in (
        ([], "is left as it is"),
        (["-o", "md.xyz"], "would overwrite"),
        (["-o", "new.xyz", "--min-uncertainty", "1e9"], "no frame is within"),
        (["-o", "new.xyz", "silver.xyz"], "silver.xyz, frame 0 (counting from 0): the model doesn't know Ag"),
    ):
        assert select(*options) == 1
        assert message in capsys.readouterr().err
    assert main(["select", str(DATA / "model-v1.npz"), "md.xyz", "-o", "new.xyz"]) == 1
    assert "model-v1.npz: this model holds no ensemble" in capsys.readouterr().err


def rows_of(text):
    return {x[0]: x[1:] for x in (re.split(r"  +", line) for line in text.splitlines())}


def test_evaluate_gives_the_errors_of_each_kind_of_frame(model, folder, capsys):
    frames = ase.io.read("test.xyz", ":")
    for atoms in frames[:3]:
        atoms.info["config_type"] = "_few$^$"
    ase.io.write("a.xyz", frames[:3]), ase.io.write("b.xyz", frames[3:])
    assert main(["evaluate", str(folder / "model.npz"), "a.xyz", "b.xyz"]) == 0
    rows = rows_of(capsys.readouterr().out)
    for name, part in (("_few$^$", frames[:3]), ("b.xyz", frames[3:]), ("All frames", frames)):
        expected = [len(part), 8 * len(part), *errors(model, part)]
        assert list(map(float, rows[name])) == pytest.approx(expected, rel=6e-3)
    assert Path("model.a.png").read_bytes().startswith(b"\x89PNG")
    frames[1].numbers[0] = 47
    ase.io.write("b.xyz", [frames[0], relabel(frames[1], energy=0.0)])
    assert main(["evaluate", str(folder / "model.npz"), "a.xyz", "b.xyz"]) == 1
    assert re.search(r"b\.xyz, frame 1 .*Ag", capsys.readouterr().err)


def test_evaluate_finds_another_zero_of_energy(model, folder, capsys):
    def evaluate(frames):
        ase.io.write("other.xyz", frames)
        assert main(["evaluate", str(folder / "model.npz"), "other.xyz", "--plot", "none", "-q"]) == 0
        return capsys.readouterr().out

    frames = []
    for atoms in ase.io.read("test.xyz", ":"):
        energy = model.get_potential_energy(atoms) + np.where(atoms.numbers == 29, -3.5, 120.25).sum()
        frames += [relabel(atoms, energy=energy + 8 * x) for x in (-0.004, 0.004)]
    text = evaluate([*frames, relabel(frames[0], forces=np.zeros((8, 3)))])
    raw, _, shifted = map(float, rows_of(text)["All frames"][2:])
    assert raw > 1e4 and shifted == 4.0 and "Cu -3.5000, Au +120.2500" in text
    assert "hifted" not in evaluate(frames[:1])  # One frame can't tell a zero from an error.
    assert not list(Path().glob("*.png"))


@pytest.mark.slow
def test_free_atoms_are_learnt_from_the_data(capsys, no_plot):
    lone = [Atoms(symbol, calculator=EMT()) for symbol in ("Cu", "Au")]
    energies = [atoms.get_potential_energy() for atoms in lone]
    ase.io.write("train.xyz", lone, append=True)
    assert fit("-q", "--members", "1", epochs=300) == 0
    assert capsys.readouterr().err == ""
    model = NeuralPotential.load("model.npz")
    assert [model.get_potential_energy(atoms) for atoms in lone] == pytest.approx(energies, abs=0.1)


@pytest.mark.slow
def test_a_fixed_descriptor_fits_an_alloy():
    options = ["--descriptor", "set30", "--members", "2", "--cutoff", "5", "--epochs", "100", "-q"]
    assert main(["train", "train.xyz", "-o", "model.npz", *options]) == 0
    model = NeuralPotential.load("model.npz")
    assert model.descriptor.width == 2 * 8 + 3 * 22
    assert np.all(np.array(errors(model, ase.io.read("test.xyz", ":"))) < [20, 0.1, 1.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "train.xyz"], "would overwrite 'train.xyz'"),
        (["silver.xyz", "-o", "silver.xyz"], "would overwrite 'silver.xyz'"),
        (["-o", "silver.xyz"], "exists, and is not a model"),
        (["-o", "absent/model.npz"], "cannot write"),
        (["-o", "."], "it is a folder"),
        (["-o", "same.png", "--plot", "same.png"], "would overwrite"),
        (["--plot", "plot.doc"], "must end in"),
        (["--resume"], "nothing to resume"),
        (["--test", "absent.xyz"], "no such file"),
        (["--test", "silver.xyz"], "holds Ag, which the training data lacks"),
        (["--test", "overlap.xyz"], r"overlap.xyz, frame 1 \(counting from 0\): .*atoms"),
        (["--species", "Cu"], "descriptor is of Cu, but the training data of Cu, Au"),
        (["--energy-weight", "0", "--force-weight", "0", "--stress-weight", "0"], "nothing to fit"),
    ],
)
def test_mistakes_are_refused_before_the_fit(options, message, capsys, monkeypatch):
    for name, key, value in (("silver.xyz", "numbers", 47), ("overlap.xyz", "positions", 0.0)):
        frames = ase.io.read("test.xyz", ":2")
        frames[1].arrays[key][:2] = value
        frames[1].calc.atoms = frames[1].copy()
        ase.io.write(name, frames)
    monkeypatch.setattr(train, "first_guess", None)
    assert fit(*options) == 1
    assert re.search(message, capsys.readouterr().err)
    assert sorted(os.listdir()) == ["overlap.xyz", "silver.xyz", "test.xyz", "train.xyz"]
