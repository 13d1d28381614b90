import json
import os
import subprocess
import sys
import tracemalloc

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

from libdescriptor import SOAP, Descriptor, SymmetryFunctions
from libdescriptor.cli import describe, main
from libdescriptor.descriptors import datasets
from libdescriptor.support.output import replacing
from tests.descriptors.cases import assert_close, custom, mixed


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets, "_CHUNK_ATOMS", 20)


def silicon(count):
    frames = [bulk("Si", cubic=i % 2 == 0) for i in range(count)]
    for seed, atoms in enumerate(frames):
        atoms.rattle(0.05, seed=seed)
    return frames


def test_a_file_equals_the_python_interface(capsys):
    ase.io.write("data.xyz", [*silicon(9), Atoms(), Atoms("Si")])
    assert main(["describe", "data.xyz", "--descriptor", "set51", "--cutoff", "4.5", "-o", "values.npz"]) == 0
    descriptor = SymmetryFunctions(["Si"], 4.5)
    expected = descriptor.compute(ase.io.read("data.xyz", ":"))
    with np.load("values.npz") as stored:
        assert set(stored) == {"values", "offsets", "numbers", "labels", "descriptor", "version"}
        assert_close(stored["values"], np.vstack(expected), 1e-14)
        assert stored["offsets"].tolist() == [0, 8, 10, 18, 20, 28, 30, 38, 40, 48, 48, 49]
        assert (stored["numbers"].tolist(), stored["version"]) == ([14] * 49, 1)
        assert stored["labels"].tolist() == descriptor.labels
        assert Descriptor.from_dict(json.loads(str(stored["descriptor"]))).parameters == descriptor.parameters
    output = capsys.readouterr()
    assert "11 frames, 49 atoms, 51 columns" in output.out and "11/11" in output.err


def test_a_saved_descriptor(tmp_path, capsys):
    custom(tmp_path).save("mine.json")
    ase.io.write("data.traj", mixed())
    assert main(["describe", "data.traj", "--descriptor", "mine.json", "-o", "values.npz", "-q"]) == 0
    with np.load("values.npz") as stored:
        assert_close(stored["values"], custom(tmp_path).compute(mixed()), 1e-14)
    assert capsys.readouterr() == ("", "")


@pytest.mark.slow
def test_species_come_from_every_frame():
    ase.io.write("data.traj", frames := [*silicon(5), mixed()])
    options = "--descriptor soap --cutoff 4 --n-max 3 --l-max 3 --sigma 0.6 -o values.npz"
    assert main(["describe", "data.traj", *options.split()]) == 0
    with np.load("values.npz") as stored:
        assert_close(stored["values"], np.vstack(SOAP(["C", "Si"], 4, 3, 3, 0.6).compute(frames)), 1e-13)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file():
    def peak(count):
        ase.io.write("data.xyz", [bulk("Si").repeat(4)] * count)
        tracemalloc.start()
        assert main(["describe", "data.xyz", "-o", "values.npz", "-q"]) == 0
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(1)  # This one imports and compiles.
    assert peak(160) < 1.2 * peak(50)


@pytest.mark.parametrize(
    "bad, options, message",
    [
        (Atoms("Si2"), "", "data.xyz, frame 7"),
        (Atoms("Si", [[np.nan, 0, 0]]), "", "data.xyz, frame 7"),
        (Atoms("Ge"), "--species Si", "frame 7 (counting from 0)"),
        (Atoms("Si"), "--cutoff -1", "cutoff must be positive"),
        (Atoms("Si"), "--descriptor set52", "did you mean 'set51'"),
        (Atoms("Si"), "--twojmax 4", "--twojmax doesn't apply to set51"),
        (Atoms("Si"), "--descriptor absent.json", "absent.json"),
        (Atoms("Si"), "--descriptor absent.json --cutoff 3", "--cutoff doesn't apply"),
        (Atoms("Si"), "-o data.xyz", "would overwrite"),
        (Atoms("Si"), "-o absent/values.npz", "cannot write"),
    ],
)
def test_a_failure_leaves_the_old_output(tmp_path, capsys, bad, options, message):
    ase.io.write("data.xyz", [*silicon(7), bad, *silicon(1)])
    ase.io.write("data.traj", silicon(1))
    assert main(["describe", "data.traj", "-o", "values.npz", "-q"]) == 0
    (tmp_path / "data.traj").unlink()
    old = (tmp_path / "values.npz").read_bytes()
    assert main(["describe", "data.xyz", "-o", "values.npz", *options.split()]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    kept = ["values.npz.resume"] if "frame 7" in message else []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.xyz", "values.npz", *kept]
    assert (tmp_path / "values.npz").read_bytes() == old


def test_frames_without_atoms_give_no_species(capsys):
    ase.io.write("data.xyz", Atoms())
    assert main(["describe", "data.xyz", "-o", "values.npz", "-q"]) == 1
    assert "no atoms" in capsys.readouterr().err


def test_an_interruption_leaves_no_output(tmp_path, monkeypatch):
    def interrupted(file, arrays):
        file.write(b"half")
        raise KeyboardInterrupt

    ase.io.write("data.xyz", silicon(2))
    monkeypatch.setattr(describe, "write_npz", interrupted)
    assert main(["describe", "data.xyz", "-o", "values.npz"]) == 130
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.xyz", "values.npz.resume"]


def test_only_an_earlier_output_or_an_empty_file_is_replaced(tmp_path, capsys):
    ase.io.write("data.xyz", silicon(2))
    (tmp_path / "OUTCAR").write_text("a week of work")
    np.savez("mine.npz", values=[1.0])
    for name in ("OUTCAR", "mine.npz"):
        before = (tmp_path / name).read_bytes()
        assert main(["describe", "data.xyz", "-o", name]) == 1
        assert f"'{name}' exists, and is not an output of describe" in capsys.readouterr().err
        assert (tmp_path / name).read_bytes() == before
    (tmp_path / "empty").touch()
    assert [main(["describe", "data.xyz", "-o", "empty", "-q"]) for _ in range(2)] == [0, 0]


def test_what_a_killed_run_left_is_removed_and_a_live_writers_file_is_not():
    ase.io.write("data.xyz", silicon(2))
    command = ["describe", "data.xyz", "-o", "values[1].npz", "-q"]
    script = f"""if True:
        import os, sys
        sys.path[:] = {sys.path!r}
        from libdescriptor.cli import describe, main
        describe.write_npz = lambda *_: os.kill(os.getpid(), 9)
        main({command!r})
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert sorted(name.rpartition(".")[2] for name in os.listdir()) == ["part", "resume", "xyz"]
    assert main(command) == 0
    assert sorted(os.listdir()) == ["data.xyz", "values[1].npz"]
    with replacing("twice") as first:
        with replacing("twice") as second:
            second.write(b"second")
        first.write(b"first")
    assert os.path.getsize("twice") == len("first")
