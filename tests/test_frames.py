import gzip

import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule

from libdescriptor._frames import read_frames
from libdescriptor.errors import InputError

FRAMES = [bulk("Si"), bulk("SiC", "zincblende", a=4.3, cubic=True), bulk("C")]
PLAIN = "2\nfirst Å\nSi 0 0 0\nSi 0 0 2\n1\n\nC 0 0 0\n"


@pytest.mark.parametrize("name", ["a.xyz", "a.extxyz.gz", "a.traj", "a.db", "run@300K.xyz", "run@300K.traj"])
def test_any_format(tmp_path, name):
    ase.io.write(tmp_path / name.replace("@", ""), FRAMES)
    (tmp_path / name.replace("@", "")).rename(tmp_path / name)
    for actual, expected in zip(read_frames(tmp_path / name), FRAMES, strict=True):
        assert list(actual.numbers) == list(expected.numbers) and actual.pbc.all()
        np.testing.assert_allclose(actual.positions, expected.positions, atol=1e-8)
        np.testing.assert_allclose(actual.cell, expected.cell, atol=1e-8)


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(" ", "\t").rstrip().encode("latin-1"),
        PLAIN.encode("utf-16"),
        ("\n" + PLAIN.replace("\n1\n", "\n\n \n1\n") + "\n\n").encode(),
        PLAIN.replace("\n1\n", "\n\ufeff1\n").encode(),
    ],
)
def test_an_untidy_file_loses_nothing(tmp_path, data):
    (tmp_path / "a.xyz").write_bytes(data)
    assert [str(atoms.symbols) for atoms in read_frames(tmp_path / "a.xyz")] == ["Si2", "C"]


def test_cell_vectors_after_the_atoms_stay_with_their_frame(tmp_path):
    (tmp_path / "a.xyz").write_text("1\n\nC 0 0 0\nVEC1 2 0 0\n" + PLAIN)
    assert [atoms.pbc.sum() for atoms in read_frames(tmp_path / "a.xyz")] == [1, 0, 0]


@pytest.mark.parametrize(
    "ending, message",
    [
        ("two\n\n", "line 8 should give the number of atoms"),
        ("3\n\nC 0 0 0\n", "promises 3 atoms"),
        ("1000000000\n\nC 0 0 0\n", "promises 1000000000 atoms"),
        ("1\n\nC 0 zero 0\n" + PLAIN, "zero"),
        ("1\n\nQq 0 0 0\n", "'Qq' is not a chemical symbol"),
        ("1\nProperties=Z:I:1:pos:R:3\n200 0 0 0\n", "no element has the number 200"),
    ],
)
def test_a_bad_frame_has_its_number(tmp_path, ending, message):
    (tmp_path / "a.xyz").write_text(PLAIN + ending, encoding="utf-8")
    with pytest.raises(InputError, match=f"a.xyz, frame 2 .*{message}"):
        list(read_frames(tmp_path / "a.xyz"))


def test_files_that_hold_nothing_to_read(tmp_path):
    ase.io.write(tmp_path / "whole.xyz", [molecule("C60")] * 9)
    contents = {
        "empty.xyz": b"",
        "blank.xyz": b"\n\n",
        "a.what": b"text",
        "cut.xyz.gz": gzip.compress((tmp_path / "whole.xyz").read_bytes())[:-20],
    }
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    for name in [*contents, "absent.xyz"]:
        with pytest.raises(InputError, match=name):
            list(read_frames(tmp_path / name))
    with pytest.raises(InputError, match="cut short"):
        list(read_frames(tmp_path / "cut.xyz.gz"))
