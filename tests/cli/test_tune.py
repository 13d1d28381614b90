import os
import signal
from pathlib import Path

import ase.io
import numpy as np
import pytest

import libdescriptor as ld
from libdescriptor.cli import main
from libdescriptor.support import memory
from libdescriptor.training import report
from libdescriptor.training.tuning import Tuning
from tests.calculators import expansions, networks
from tests.calculators.cases import DATA, assert_close
from tests.training import cases
from tests.training.cases import altered, labelled

ZEROS = (-100.0, -2000.0)
NEP = networks.MODELS["flexible"]  # Of Ge, C and Si.


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(report, "plot", lambda *_: None)


@pytest.fixture
def mtp():
    """The teacher of the model in ours.mtp and the frames in new.xyz."""
    start = ld.load(expansions.saved(".", "ours.mtp"), ["Si", "Ge"])
    teacher = altered(start, ["radial_coeffs", "moment_coeffs"], 0.1)
    ase.io.write("new.xyz", labelled(teacher, 12, ZEROS))
    return teacher


def tune(*options, init="ours.mtp", output="tuned.mtp", epochs=12, species=("--species", "Si", "Ge")):
    fixed = ["--init", str(init), "-o", output, "--epochs", str(epochs), "--threads", "1", "--trust-units"]
    return main(["train", "new.xyz", *fixed, *species, *options])


def errors(results, frames):
    """Of a function of a structure, in eV an atom and eV/Å."""
    pairs = [(results(atoms), atoms.calc.results) for atoms in frames]
    return [
        np.sqrt(np.mean(np.square([np.subtract(ours[key], theirs[key]) for ours, theirs in pairs]))) / count
        for key, count in (("energy", 8), ("forces", 1))
    ]


def assert_learnt(results, start, teacher, share=0.2):
    others = labelled(teacher, 3, ZEROS, seed=1)
    (energy, forces), before = errors(results, others), errors(start.compute, others)[1]
    assert forces < share * before
    assert energy < share * before * 0.5  # The work of that force over half an ångström.


def at_epoch(monkeypatch, epoch, action):
    advance = Tuning.advance

    def disturbed(self, pause):
        if self.epoch == epoch:
            action()
        advance(self, pause)

    monkeypatch.setattr(Tuning, "advance", disturbed)


def test_tuning_that_is_too_large_for_the_memory_never_starts(mtp, monkeypatch, capsys):
    monkeypatch.setattr(memory, "_limit", lambda: 100 << 20)
    assert tune() == 1
    assert "this fit would take about 0.4 GiB" in capsys.readouterr().err


def test_a_model_learns_other_labels_with_other_zeros(mtp, capsys):
    assert tune(epochs=40) == 0
    assert "Validation, at the start" in capsys.readouterr().out
    start, tuned = (ld.load(name, ["Si", "Ge"]) for name in ("ours.mtp", "tuned.mtp"))
    assert_learnt(tuned.compute, start, mtp)
    assert sorted(os.listdir()) == ["new.xyz", "ours.mtp", "tuned.mtp"]


def test_from_python_the_models_own_labels_move_only_its_zeros(mtp, recwarn):
    before = mtp.named()
    tuned = ld.train(labelled(mtp, 6, ZEROS), init=mtp, quiet=True, trust_units=True)
    assert mtp.named() == before
    shifted = before["species_coeffs"] + ZEROS
    assert_close(tuned.parameters["species_coeffs"], shifted, 1e-10)
    assert tuned.named() == before.updated(species_coeffs=tuned.parameters["species_coeffs"])
    assert not [x for x in recwarn if "held-out" in str(x.message)]


@pytest.mark.parametrize("keys", [["forces"], ["energy"]])
def test_frames_may_lack_labels(mtp, keys, recwarn):
    start = ld.load("ours.mtp", ["Si", "Ge"])
    frames = [*labelled(mtp, 8, keys=keys), *labelled(mtp, 8, seed=2, keys=["forces"])]
    tuned = ld.train(frames, init=start, epochs=30, validation=0, quiet=True, trust_units=True)
    others = labelled(mtp, 3, seed=1)
    assert errors(tuned.compute, others)[1] < 0.2 * errors(start.compute, others)[1]


def test_a_resumed_run_equals_an_unbroken_one_and_the_earlier_model_stays_till_then(mtp, monkeypatch, capsys):
    assert tune(output="whole.mtp") == tune(epochs=1) == 0
    earlier = Path("tuned.mtp").read_text()
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with monkeypatch.context() as patch:
        at_epoch(patch, 5, lambda: signal.raise_signal(signal.SIGINT))
        assert tune() == 130
    signal.signal(signal.SIGINT, before)
    assert "tuned.unfinished.mtp holds the best model so far" in capsys.readouterr().err
    assert Path("tuned.mtp").read_text() == earlier != Path("tuned.unfinished.mtp").read_text()
    assert tune(init="whole.mtp") == 1
    assert "differs in its starting model" in capsys.readouterr().err
    assert tune("--resume") == 0
    assert "after 6 epochs" in capsys.readouterr().out
    assert Path("tuned.mtp").read_text() == Path("whole.mtp").read_text() != earlier
    assert sorted(os.listdir()) == ["new.xyz", "ours.mtp", "tuned.mtp", "whole.mtp"]


def test_a_fit_that_the_held_out_frames_refuse_replaces_nothing(mtp, capsys):
    assert tune() == 0
    good = Path("tuned.mtp").read_text()
    # Only frames of the commonest sort are held out, and those have the model's own labels.
    own = labelled(ld.load("ours.mtp", ["Si", "Ge"]), 4, keys=["forces"])
    ase.io.write("new.xyz", [*own, *labelled(mtp, 3, symbols=["Si"], keys=["forces"])])
    assert tune() == 1
    assert "so tuned.mtp is unchanged" in capsys.readouterr().err
    assert Path("tuned.mtp").read_text() == good


@pytest.mark.parametrize(
    ("options", "keywords", "message"),
    [
        ([], {"output": "ours.mtp"}, "would overwrite 'ours.mtp'"),
        ([], {"output": "new.xyz"}, "would overwrite 'new.xyz'"),
        ([], {"output": "notes.txt"}, "is not a model of this kind"),
        ([], {"output": "other.mtp"}, "is in the way"),
        ([], {"output": "."}, "cannot write"),
        ([], {"output": "absent/tuned.mtp"}, "cannot write"),
        ([], {"init": "absent.mtp"}, "absent.mtp"),
        ([], {"init": DATA / "SiGe.sw"}, "ld.fit"),
        ([], {"species": []}, "names no elements"),
        ([], {"species": ["--species", "Si", "C"]}, "frame 0 (counting from 0) holds Ge"),
        (["--hidden", "4"], {}, "--hidden is for a new model"),
        (["--length-unit", "bohr"], {}, "for n2p2 alone"),
        (["--resume"], {}, "nothing to resume"),
    ],
)
def test_refusals(mtp, capsys, options, keywords, message):
    for name in ("notes.txt", "other.unfinished.mtp"):
        Path(name).write_text("Mine.\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert tune(*options, **keywords) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.slow
def test_calorine_runs_a_tuned_nep_whose_other_elements_are_as_they_were(tmp_path):
    start = ld.load(path := NEP.save(tmp_path))
    # So that a network of three neurons can spare one.
    start.set(w1=start.parameters["w1"] * [1, 0.01, 1])
    start.write(path)
    teacher = altered(start, ["w0", "c_radial", "c_angular"], 0.1)
    ase.io.write("new.xyz", labelled(teacher, 16, ZEROS))
    assert tune(init=path, output="tuned.txt", epochs=60, species=()) == 0
    assert_learnt(lambda atoms: NEP.oracle(tmp_path / "tuned.txt", atoms), start, teacher)
    (carbon,) = labelled(start, 1, symbols=["C"])
    assert errors(ld.load("tuned.txt").compute, [carbon]) == [0, 0]


@pytest.mark.slow
def test_lammps_runs_a_tuned_n2p2_model(tmp_path, monkeypatch):
    model = networks.MODELS["angles"]
    os.mkdir("start")
    start = model.load(model.save(tmp_path / "start"))
    teacher = altered(start, ["Si.w0", "Si.w1"], 0.2)
    ase.io.write("new.xyz", labelled(teacher, 12, ZEROS, symbols=["Si"]))
    units = [f"--{name.replace('_', '-')}={unit}" for name, unit in networks.UNITS.items()]
    monkeypatch.setattr("libdescriptor.cli.fitting._SECONDS_PER_SAVE", 0)
    for _ in range(2):
        assert tune(*units, init="start", output="tuned", species=()) == 0
    assert tune(*units, init="start/input.nn", output="start", species=()) == 1
    assert sorted(os.listdir()) == ["new.xyz", "start", "tuned"]
    others = labelled(teacher, 2, ZEROS, seed=1, symbols=["Si"])
    after = errors(lambda atoms: model.oracle(tmp_path / "tuned", atoms), others)
    assert max(after) < 0.2 * errors(start.compute, others)[1]


@pytest.mark.slow
def test_lammps_runs_a_tuned_ace(tmp_path):
    start = ld.load(path := expansions.saved(tmp_path, "linear.yace"))
    teacher = altered(start, ["coefficients"], 0.1)
    ase.io.write("new.xyz", labelled(teacher, 12, ZEROS))
    assert tune(init=path, output="tuned.yace", epochs=30, species=()) == 0
    assert_learnt(
        lambda atoms: expansions.in_lammps(tmp_path / "tuned.yace", ["Si", "Ge"], atoms), start, teacher
    )


@pytest.mark.slow
def test_one_of_our_models_stays_an_ensemble():
    ase.io.write("old.xyz", cases.alloys(8, seed=1))
    assert main(["train", "old.xyz", *cases.SMALL, "--epochs", "2", "-o", "start.npz"]) == 0
    start, frames = ld.load("start.npz"), cases.alloys(24)
    for atoms in frames:
        atoms.calc.results["energy"] -= atoms.numbers.sum()
    ase.io.write("new.xyz", frames[4:])
    assert tune(init="start.npz", output="tuned.npz", epochs=30, species=()) == 0
    tuned = ld.load("tuned.npz")
    energy, forces = errors(tuned.compute, frames[:4])
    assert forces < 0.5 * errors(start.compute, frames[:4])[1]
    assert energy < 0.03
    assert tuned.get_uncertainty(frames[0]).min() > 0
