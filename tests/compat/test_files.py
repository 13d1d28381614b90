import re

import numpy as np
import pytest

import libdescriptor as lds
from tests.compat.calls import Kinds, symmetry_functions

pytestmark = pytest.mark.filterwarnings("ignore:SOAP's values")
init = lds.DescriptorKind.init_descriptor

START = "# written for a test\ncos  # cutoff function\n\n2  # species\nSi Si 4.3\nSi C 3.5\nC Si 3.5 again\n"
CUTOFFS = [[0, 3.5], [3.5, 4.3]]
SYMMETRY = (
    START + "4  # blocks\ng4 2 3\n1 1 0.02\n2.5 -1 2e-2\ng1\nG2 2 2\n0.3 0\n1.1 2.2\ng4 1 3\n1 1 0.05\n"
    "center_and_normalize True\n"
)
FILES = {
    "symmetry": (Kinds(0), SYMMETRY, symmetry_functions),
    "bispectrum": (
        Kinds(1),
        START + "3 # jmax\n0.9\n1\n0.2\n0\n1\n0.8 0.6\n",
        lambda: init(Kinds(1), 0.9, 6, 1, 0, 0.2, 0, 1, CUTOFFS, ["C", "Si"], [0.8, 0.6]),
    ),
    "soap": (
        Kinds(2),
        "4\n3\n4.5\n0.7\npolynomial\n2\nC Si\n",
        lambda: init(Kinds(2), 4, 3, 4.5, ["C", "Si"], "polynomial", 0.7),
    ),
    "soap from KLIFF": (
        Kinds(2),
        START + "4\n3\n4.5\npolynomial\n0.7\n",
        lambda: init(Kinds(2), 4, 3, 4.5, ["C", "Si"], "polynomial", 0.7),
    ),
    "xi": (Kinds(3), "3 # q\n4.5\nbessel\n2\nC Si\n", lambda: init(Kinds(3), 3, 4.5, ["C", "Si"], "bessel")),
}


@pytest.fixture
def load(tmp_path):
    def load(text, kind, encoding="utf-8"):
        (tmp_path / "my.params").write_bytes(text.encode(encoding))
        return init(str(tmp_path / "my.params"), kind)

    return load


def assert_same(actual, expected):
    assert (actual.kind, actual.width) == (expected.kind, expected.width)
    assert actual._built.descriptor.to_dict() == expected._built.descriptor.to_dict()
    np.testing.assert_array_equal(actual._built.columns, expected._built.columns)


@pytest.mark.parametrize("name", FILES)
def test_a_file_equals_its_arguments(load, name):
    kind, text, expected = FILES[name]
    assert load(text, kind).param_file.endswith("my.params")
    assert_same(load(text, kind), expected())
    untidy = "# Å\r\n" + text.replace("\n", " \r\n").replace(" ", "\t").rstrip()
    for encoding in ("utf-8-sig", "latin-1", "utf-16"):
        assert_same(load(untidy, kind, encoding), expected())


def test_the_width_and_the_normalisation_are_ignored(load):
    assert_same(load(SYMMETRY + "7 # width\n# mean\n3.0\n# deviation\n2.0\n", Kinds(0)), symmetry_functions())
    assert_same(load(SYMMETRY.replace("g1\n", "g1 1 1\n0\n"), Kinds(0)), symmetry_functions())


@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_short_is_refused(load, name):
    kind, text, _ = FILES[name]
    lines = text.splitlines(keepends=True)
    for count in range(len(lines)):
        with pytest.raises(RuntimeError, match=r"my.params, line \d+") as caught:
            load("".join(lines[:count]), kind)
        assert isinstance(caught.value, lds.FileFormatError)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("cos ", "exp ", "line 2: the cutoff function must be 'cos'"),
        ("2  # species", "3", "declares 3 species"),
        ("Si Si 4.3", "Si Si four", "line 5: expected a number"),
        ("Si Si 4.3", "Si Si -4.3", "my.params: cutoff must be positive"),
        ("g4 2 3", "g9 2 3", "line 9: unknown symmetry function"),
        ("g4 2 3", "g4 2 2", "line 9: a g4 block has 3 columns"),
        ("g4 2 3", "g4 1000000000 3", "line 9"),
        ("1.1 2.2", "1.1", "line 15: expected 2 words"),
        ("1.1 2.2", "1.1 nan", "line 15"),
        ("4  # blocks", "3", "line 16: there are more rows or blocks"),
    ],
)
def test_a_malformed_file_is_refused_with_its_line(load, old, new, message):
    with pytest.raises(RuntimeError, match=message):
        load(SYMMETRY.replace(old, new), Kinds(0))


def test_the_habits_of_lammps_files_do_not_apply(tmp_path, monkeypatch):
    kind, text, expected = FILES["bispectrum"]
    (tmp_path / "SiC.snap").write_text(text)
    assert_same(init(str(tmp_path / "SiC.snap"), kind), expected())
    monkeypatch.setenv("LAMMPS_POTENTIALS", str(tmp_path))
    with pytest.raises(RuntimeError, match="cannot read"):
        init("SiC.snap", kind)


def test_a_missing_file(tmp_path):
    with pytest.raises(RuntimeError, match="absent"):
        init(str(tmp_path / "absent"), Kinds(0))


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_read_or_refused_cleanly(load, name):
    kind, text, _ = FILES[name]
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(60):
        pieces = re.split(r"(\s+)", text)
        pieces[rng.integers(len(pieces))] = rng.choice(["", "\n", "-1", "0", "1e9", "1e999", "nan", "x", "#"])
        try:
            assert load("".join(pieces), kind).width > 0
        except lds.FileFormatError as error:
            assert "my.params" in str(error)
            refused += 1
    assert refused > 10
