import argparse
import os
import time
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixBondLengths
from ase.units import GPa

from libdescriptor import relax
from libdescriptor.cli import executors, main
from libdescriptor.cli import relax as command
from libdescriptor.cli.journal import TextJournal
from tests.calculators.cases import DATA, MODELS, ROOT
from tests.calculators.test_relaxation import alloys

COMMAND = ["relax", str(DATA / "SiGe.sw"), "in.xyz", "-o", "out.xyz", "--cell"]
JOURNAL = Path("out.xyz.resume")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    frames = list(alloys(30, 1))
    for number, atoms in enumerate(frames):
        atoms.info.update(name=f'alloy "{number}"', dft_energy=1.0, virial=np.eye(3))
        atoms.calc = SinglePointCalculator(atoms, energy=5.0, forces=np.ones((8, 3)))
    frames[2].set_constraint(FixAtoms([1, 4]))
    ase.io.write("in.xyz", frames)


def assert_finished(**options):
    expected = relax(ase.io.read("in.xyz", ":"), MODELS["sw"].build(), cell=True, **options)
    for ours, theirs in zip(ase.io.read("out.xyz", ":"), expected, strict=True):
        assert all(ours.info[key] == theirs.info[key] for key in ("name", "converged", "relax_steps"))
        assert ours.get_potential_energy() == theirs.get_potential_energy()
        np.testing.assert_array_equal(ours.cell, theirs.cell)
        np.testing.assert_allclose(ours.positions, theirs.positions, atol=1e-8)
        np.testing.assert_allclose(ours.get_forces(), theirs.get_forces(), atol=1e-8)
        np.testing.assert_allclose(ours.get_stress(), theirs.get_stress(), atol=1e-14)
    assert sorted(os.listdir()) == ["in.xyz", "out.xyz"]


def interrupt(monkeypatch, frames=12):
    append = TextJournal.append

    def fail_later(self, *record):
        if self.marks.total() == frames:
            raise KeyboardInterrupt
        append(self, *record)

    with monkeypatch.context() as patch:
        patch.setattr(TextJournal, "append", fail_later)
        assert main(COMMAND) == 130
    assert not os.path.exists("out.xyz")


def test_it_keeps_labels_and_replaces_results(capsys):
    assert main([*COMMAND, "--pressure", "2GPa", "--fmax", "1e-3"]) == 0
    assert "30 frames at 2 GPa, 30 converged" in capsys.readouterr().out
    assert_finished(pressure=2 * GPa, fmax=1e-3)
    assert main([*COMMAND, "--steps", "2", "-q"]) == 0  # Its own output may be replaced.
    assert "30 did not" in capsys.readouterr().err
    assert_finished(steps=2)


@pytest.mark.parametrize("source", ["in.xyz", "in.traj", "in.json"])
def test_no_label_is_lost_and_none_passes_for_a_result(source):
    (atoms,) = alloys(1, 1)
    column = np.arange(8)
    atoms.set_tags(column)
    atoms.set_initial_charges(column / 4)
    atoms.calc = SinglePointCalculator(atoms, energy=5.0, forces=np.ones((8, 3)), magmoms=column / 2)
    labels = {"dft_energy": 1.5, "input_energy": 2.5, "config_type": "two words"}
    atoms.info.update(labels)
    ase.io.write(source, atoms)
    if source == "in.json":
        ase.db.connect(source).update(1, **labels)
    assert main([*COMMAND[:2], source, *COMMAND[3:]]) == 0
    found = ase.io.read("out.xyz")
    assert found.info.items() >= (labels | {"input_input_energy": 5.0}).items()
    assert found.get_potential_energy() < -20 and np.abs(found.get_forces()).max() < 0.01
    np.testing.assert_array_equal(found.arrays["input_forces"], np.ones((8, 3)))
    kept = found.get_tags(), 4 * found.get_initial_charges(), 2 * found.get_magnetic_moments()
    np.testing.assert_array_equal(kept, [column] * 3)


def test_a_constraint_that_xyz_cannot_hold_is_obeyed_and_named(capsys):
    (atoms,) = alloys(1, 1)
    atoms.set_constraint(FixBondLengths([(0, 1)]))
    ase.io.write("in.traj", atoms)
    assert main([*COMMAND[:2], "in.traj", *COMMAND[3:]]) == 0
    assert "FixBondLengths is obeyed" in capsys.readouterr().err
    assert ase.io.read("out.xyz").get_distance(0, 1) == pytest.approx(atoms.get_distance(0, 1))


def test_labels_that_xyz_cannot_hold_spoil_nothing(monkeypatch):
    (atoms,) = alloys(1, 1)
    atoms.info.update(note="two\nlines", empty="", cell=np.array([2, 2, 1]), Virial=np.ones(9))
    atoms.arrays.update(
        force=np.ones((8, 3)),
        born=np.ones((8, 3, 3)),
        residue=np.array(["", "A 1"] * 4),
        count=np.arange(8, dtype=np.uint8),
    )
    monkeypatch.setattr(command, "read_frames", lambda *_: [atoms.copy(), atoms.copy()])
    assert main(COMMAND) == 0
    found = ase.io.read("out.xyz", 1)
    assert found.info["note"] == "two lines" and found.info["cell"].tolist() == [2, 2, 1]
    assert found.info["input_Virial"].shape == (9,) and "Virial" not in found.info and "empty" in found.info
    assert found.arrays["born"].shape == (8, 9) and found.arrays["count"].tolist() == list(range(8))
    assert found.arrays["residue"].tolist() == ["_", "A_1"] * 4 and "force" not in found.arrays


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_the_workers():
    options = argparse.Namespace(scheduler=None, executor=None, workers=1)
    with pytest.raises(KeyboardInterrupt), executors.opened(options) as pool:
        first, *_ = [pool.submit(time.sleep, seconds) for seconds in (0, 60, 60)]
        first.result()
        start = time.monotonic()
        raise KeyboardInterrupt
    assert time.monotonic() - start < 30


@pytest.mark.parametrize(
    "options",
    [pytest.param("--workers 2", marks=pytest.mark.slow), "--executor concurrent.futures:ThreadPoolExecutor"],
)
@pytest.mark.filterwarnings("error:a worker died")
def test_executors_equal_a_serial_run(options):
    assert main([*COMMAND, *options.split()]) == 0
    assert_finished()


def test_a_resumed_run_relaxes_only_what_is_missing(monkeypatch, capsys):
    interrupt(monkeypatch)
    os.truncate(JOURNAL, JOURNAL.stat().st_size - 5)
    work, done = command.relax_chunk, []
    monkeypatch.setattr(command, "relax_chunk", lambda chunk, *rest: done.extend(chunk) or work(chunk, *rest))
    assert main(COMMAND) == 0
    assert len(done) == 19 and "30 frames (11 from an earlier run)" in capsys.readouterr().out
    assert_finished()


def test_nothing_stale_is_resumed(monkeypatch, capsys):
    interrupt(monkeypatch)
    saved, frames = JOURNAL.read_bytes(), ase.io.read("in.xyz", ":")
    for change in (["--fmax", "0.1"], ["--parameters", "lambda=20"]):
        assert main([*COMMAND, *change]) == 0
        assert "earlier run" not in capsys.readouterr().out
        JOURNAL.write_bytes(saved)
    frames[7].set_constraint(FixAtoms([0]))
    ase.io.write("in.xyz", frames)
    assert main(COMMAND) == 0
    assert "(7 from an earlier run)" in capsys.readouterr().out
    assert_finished()


def test_a_failed_frame_is_marked_in_its_place(capsys):
    ase.io.write("in.xyz", [*alloys(1), Atoms("Si2"), *alloys(1)])
    assert main(COMMAND) == 0
    assert "in.xyz, frame 1 (counting from 0) failed: atoms 0 and 1 coincide" in capsys.readouterr().err
    frames = ase.io.read("out.xyz", ":")
    assert [atoms.info["converged"] for atoms in frames] == [True, False, True]
    assert frames[1].calc is None and "coincide" in frames[1].info["relax_error"]
    ase.io.write("in.xyz", Atoms("Au"))
    assert main(COMMAND) == 1


@pytest.mark.parametrize(
    ("output", "message"),
    [("in.xyz", "would overwrite"), ("mine.xyz", "left as it is"), ("out.cif", "must end in .xyz")],
)
def test_no_other_file_is_replaced(output, message, capsys):
    text = Path("in.xyz").read_text()
    Path("mine.xyz").write_text(text)
    assert main([*COMMAND, "-o", output]) == 1
    assert message in capsys.readouterr().err
    assert Path("in.xyz").read_text() == Path("mine.xyz").read_text() == text
