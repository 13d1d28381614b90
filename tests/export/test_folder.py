"""What an export writes and refuses. test_simulators.py runs the models."""

import itertools
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import libdescriptor
from libdescriptor import EnzymeSW, Error, InputError, Potential
from libdescriptor.cli import main
from libdescriptor.export import folder as folders
from libdescriptor.export.contents import levels
from libdescriptor.export.names import c_string, identifiers
from tests.calculators.cases import DATA
from tests.export.cases import HERE, morse, neural


def snapshot(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


@pytest.fixture
def model(tmp_path):
    return morse().export(tmp_path / "new" / "Morse")


def test_a_model_holds_every_level_and_no_path_of_this_machine(model):
    files = snapshot(model)
    objects = {f"kernels/{role}-{level.name}.o" for level in levels() for role in ("forces", "prepare")}
    assert objects == {name for name in files if name.endswith(".o")}
    assert len({files[name] for name in files if name.endswith(".o")}) == len(objects)
    assert b"kim init Morse metal" in files["in.lammps"] and b"elements are Ge Si" in files["in.lammps"]
    assert all(re.search(rb"heat/flux.* WRONG", files[name]) for name in ("README.txt", "in.lammps"))
    assert not any(str(model.parent).encode() in data for data in files.values())
    assert [name for name, data in files.items() if b"${x}" in data] == ["README.txt"]


def test_edited_parameters_are_exported_exactly(model):
    calculator = morse()
    calculator.parameters["D"][1] = 1 / 3
    calculator.export(model, name="Other")
    numbers = re.search(
        r"parameters\[\] = {(.*?),\s*}", (model / "model/contents.cpp").read_text(), re.DOTALL
    )
    assert list(map(float, numbers[1].split(","))) == [0.3, 1 / 3, 1.4, 2.4, 4.0]
    assert b"Morse" not in snapshot(model)["CMakeLists.txt"]


@pytest.mark.parametrize(
    "name", ["", "2D", "a-b", "a b", "é", "a\n", 'a")\nmessage("x', "test", "NAME", "OpenKIM", "a" * 201, 7]
)
def test_a_name_that_kim_cannot_take_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="name"):
        morse().export(tmp_path / "Model", name=name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("notes.txt", "mine"),
        ("model/notes.txt", "mine"),
        (".git/HEAD", "mine"),
        (".notes.part", "mine"),
        ("in.lammps", "run 1000000"),
        (folders.MANIFEST, "[]"),
        (folders.MANIFEST, '{"version": 2, "sha256": {}}'),
    ],
)
def test_a_folder_with_other_files_or_changes_is_left_alone(model, name, text):
    (model / name).parent.mkdir(exist_ok=True)
    (model / name).write_text(text)
    before = snapshot(model)
    with pytest.raises(InputError, match="Choose a new folder"):
        morse().export(model)
    assert snapshot(model) == before


def test_a_link_in_the_folder_is_not_written_through(model, tmp_path):
    shutil.move(model / "runtime", tmp_path / "elsewhere")
    (model / "runtime").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="'runtime'"):
        morse().export(model)


def test_an_earlier_export_is_replaced_whole(model, tmp_path):
    earlier = shutil.copytree(HERE / "version1", tmp_path / "Morse")
    assert snapshot(morse().export(earlier)) == snapshot(model)


def test_a_full_disk_leaves_the_earlier_export(model, monkeypatch):
    def full(descriptor):
        if next(room) == 5:
            raise OSError(28, "No space left on device")

    room = itertools.count()
    before = snapshot(model)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(Error, match="No space left"):
        morse().export(model, "Other")
    assert snapshot(model) == before


def test_an_export_that_is_killed_at_any_step_can_be_repeated(tmp_path, monkeypatch):
    old = {"CMakeLists.txt": b"old", "model/a": b"old", "model/gone": b"old"}
    new = {"CMakeLists.txt": b"new", "model/a": b"new", "kernels/b": b"new"}
    folders.write_folder(tmp_path / "clean", new)
    folders.write_folder(tmp_path / "used", old)

    # A kill leaves the folder as it is at that moment, so take a copy before each change to it.
    numbers, states, copying = itertools.count(), [], []

    def watched(function):
        def call(*arguments, **options):
            if not copying:
                copying.append(True)
                if folder.exists():
                    states.append(shutil.copytree(folder, tmp_path / str(next(numbers))))
                copying.clear()
            return function(*arguments, **options)

        return call

    for folder in (tmp_path / "new", tmp_path / "used"):
        with monkeypatch.context() as patch:
            for name in ("mkdir", "fsync", "replace", "unlink"):
                patch.setattr(os, name, watched(getattr(os, name)))
            folders.write_folder(folder, new)
    assert len(states) > 25
    for state in states:
        folders.check_folder(state)
        folders.write_folder(state, new)
        assert snapshot(state) == snapshot(tmp_path / "clean")
        assert sorted(os.listdir(state)) == sorted(os.listdir(tmp_path / "clean"))


def test_exports_to_one_folder_take_turns(tmp_path):
    files = {f"model/{n}": b"text" for n in range(20)}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(folders.write_folder, [tmp_path] * 20, [files] * 20))
    assert snapshot(tmp_path).keys() == {folders.MANIFEST, *files}


def test_other_mistakes_are_named(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(InputError, match="not a folder"):
        morse().export(tmp_path / "file")
    with pytest.raises(Error, match="cannot write"):
        morse().export(tmp_path / "file" / "Model")
    with pytest.raises(InputError, match="expected the path"):
        morse().export(None, "Model")
    with pytest.raises(InputError, match="no species X"):
        Potential(HERE / "morse.cpp", 4.0, ["X"]).export(tmp_path / "Model")


def test_parameters_get_distinct_identifiers():
    given = ["a.b", "a_b", "a-b", "0", "", "λ"]
    assert [identifiers(given)[name] for name in given] == ["a_b_", "a_b", "a_b__", "_0", "_", "__"]


def test_a_compiler_reads_any_text_back(tmp_path):
    text = "".join(map(chr, range(1, 256))) + '??/"\\\n7 */'
    (tmp_path / "a.c").write_text(
        f"#include <stdio.h>\nint main(void) {{ fputs({c_string(text)}, stdout); }}"
    )
    subprocess.run(["cc", "-trigraphs", "a.c", "-o", "a"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a"]) == text.encode()


def test_the_command_exports_a_kernel(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    options = "--name Morse --cutoff 4 --species Ge --parameters D=[0.3,0.45] alpha=1.4"
    options += " --species Si --parameters r0=2.4"  # A repeated option adds to the first.
    assert main(["export", str(HERE / "morse.cpp"), *options.split()]) == 0
    assert "Wrote Morse, a model of Ge Si." in capsys.readouterr().out
    same = Potential(HERE / "morse.cpp", 4, ["Ge", "Si"], {"D": [0.3, 0.45], "alpha": 1.4, "r0": 2.4})
    assert snapshot(tmp_path / "Morse") == snapshot(same.export("again", "Morse"))


@pytest.mark.parametrize(
    ("arguments", "kind", "species"),
    [
        ("SiGe.sw", EnzymeSW, ["Si", "Ge"]),
        ("SiGe.sw --elements Ge", EnzymeSW, ["Ge"]),
        ("SiGe.tersoff --elements Si C=Ge", libdescriptor.Tersoff, ["Si", "C"]),
        ("SiGe.eam.fs", libdescriptor.EAM, ["Si", "Ge"]),
        ("Ge.eam Si.eam", libdescriptor.EAM, ["Ge", "Si"]),
        ("chem.snapparam chem.snapcoeff --elements Si,Ge", libdescriptor.SNAP, ["Si", "Ge"]),
    ],
)
def test_the_command_tells_a_files_kind(monkeypatch, tmp_path, arguments, kind, species):
    exported = []
    monkeypatch.chdir(DATA)
    monkeypatch.setattr(
        kind, "export", lambda self, *where: exported.append((self.species, where)) or tmp_path
    )
    assert main(["export", *arguments.split(), "-o", "folder/", "--name", "Model"]) == 0
    assert exported == [(species, ("folder/", "Model"))]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("lammps.json", "with --style"),
        ("absent.sw", "absent.sw"),
        ("SiGe.sw SiGe.sw", "too many"),
        ("SiGe.sw --cutoff 3", "--cutoff is for a C++ kernel"),
        ("SiGe.sw --parameters sigma", "NAME=VALUE"),
        ("SiGe.sw --parameters sigma=big", "sigma must be a number"),
        ("SiGe.sw --parameters sigmaa=2", "did you mean 'sigma'"),
        ("SiGe.sw --parameters a=2 --parameters a=3", "twice"),
        ("SiGe.sw --parameters skin=1", "skin"),
        ("mine.cpp", "needs --cutoff and --species"),
    ],
)
def test_the_command_names_mistakes(monkeypatch, tmp_path, capsys, arguments, message):
    monkeypatch.chdir(DATA)
    assert main(["export", *arguments.split(), "-o", str(tmp_path / "Model")]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_command_exports_a_trained_potential(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    neural().save("si.npz")
    assert main(["export", "si.npz", "--name", "MyModel", "-o", "MyModel/"]) == 0
    assert snapshot(tmp_path / "MyModel") == snapshot(neural().export("again", "MyModel"))
