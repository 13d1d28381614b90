import gzip

import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule

from libdescriptor.errors import InputError
from libdescriptor.formats.structures import read_frames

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


CELL = "3 0.1 0 0 4 0.2 0 0 5"


def only_frame(tmp_path, comment, row="C 1 2 3"):
    (tmp_path / "a.xyz").write_text(f"1\n{comment}\n{row}\n")
    (atoms,) = read_frames(tmp_path / "a.xyz")
    return atoms


@pytest.mark.parametrize(
    "comment, pbc",
    [
        (f'lattice="{CELL}"', "TTT"),
        (f'LATTICE = "{CELL}" PBC = "T T F"', "TTF"),
        (f"cell='{CELL}' pbc='t f t'", "TFT"),
        (f"Lattice={CELL} pbc=T T F energy=1", "TTF"),
        ("Lattice=[[3, 0.1, 0], [0, 4, 0.2], [0, 0, 5]] pbc=[true, false, false]", "TFF"),
        (f'note= Lattice="{CELL}" pbc="1 1 0"', "TTF"),
        (f'Lattice="{CELL}" pbc=".TRUE. .FALSE. .TRUE."', "TFT"),
        (f'Lattice="{CELL}" Pbc=TTF', "TTF"),
        (f'Lattice="{CELL}" pbc=no', "FFF"),
        (f'lattice=fcc Lattice="{CELL}" properties=Species:S:1:Position:R:3', "TTT"),
    ],
)
def test_a_crystal_is_one_in_any_spelling(tmp_path, comment, pbc):
    atoms = only_frame(tmp_path, comment)
    assert atoms.cell.array.tolist() == [[3, 0.1, 0], [0, 4, 0.2], [0, 0, 5]]
    assert "".join("FT"[int(flag)] for flag in atoms.pbc) == pbc
    assert (str(atoms.symbols), atoms.positions.tolist()) == ("C", [[1, 2, 3]])


def test_columns_are_found_in_any_order_and_case(tmp_path):
    atoms = only_frame(tmp_path, "PROPERTIES=Force:r:3:POS:r:3:Element:s:1", "7 8 9 1 2 3 C")
    assert (atoms.positions.tolist(), atoms.arrays["Force"].tolist()) == ([[1, 2, 3]], [[7, 8, 9]])


@pytest.mark.parametrize(
    "comment, message",
    [
        (f'Lattice="{CELL}" pbc="T T"', "pbc must be one flag or three"),
        (f'Lattice="{CELL}" pbc=maybe', "pbc must be one flag or three"),
        ('Lattice="3 4 5 90"', "nine numbers"),
        (f"Lattice: {CELL}", "cannot read the cell"),
        (f'Ann\'s run Lattice="{CELL}"', "cannot read the cell"),
        ("Properties=species:S:1:velocity:R:3", "must have the columns"),
    ],
)
def test_a_structure_in_doubt_is_refused(tmp_path, comment, message):
    with pytest.raises(InputError, match=f"frame 0 .*{message}"):
        only_frame(tmp_path, comment)


@pytest.mark.parametrize(
    "comment",
    [
        "cut from a cell, with other properties",
        "i = 3, E = -1.5",
        "=== Lattice relaxation ===",
        r'input="_JSON {\"stress\": 1}"',
    ],
)
def test_a_remark_stays_one(tmp_path, comment):
    assert not only_frame(tmp_path, comment).pbc.any()
