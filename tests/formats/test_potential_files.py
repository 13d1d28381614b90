"""The readers. Nothing here compiles a kernel."""

import random
import re
import shutil
import warnings

import numpy as np
import pytest

from libdescriptor import (
    ADP,
    EAM,
    EDIP,
    MEAM,
    SNAP,
    EnzymeSW,
    Error,
    FileFormatError,
    InputError,
    Tersoff,
    Vashishta,
)
from tests.calculators.cases import DATA
from tests.calculators.dialects import INNER, end, first_word, on_line, start, swap

KCAL = 1 / 23.060549
READERS = {
    "SiGe.sw": EnzymeSW,
    "SiGe.tersoff": Tersoff,
    "SiGe.tersoff.zbl": Tersoff,
    "SiGe.tersoff.modc": Tersoff,
    "SiGe.vashishta": Vashishta,
    "SiGe.edip": EDIP,
    "SiGe.meam": lambda path: MEAM(DATA / "library.meam", ["Si", "Ge"], path),
    "library.meam": lambda path: MEAM(path, ["Si", "Ge"], DATA / "SiGe.meam"),
    "SiGe.adp": ADP,
    "SiGe.eam.he": EAM,
    "Si.eam": EAM,
    "SiGe.eam.alloy": EAM,
    "SiGe.eam.fs": EAM,
    "SiGe.snap": SNAP,
    "SiGe.snapcoeff": lambda path: SNAP(path, DATA / "SiGe.snapparam"),
    "chem.snapparam": lambda path: SNAP(DATA / "chem.snapcoeff", path),
}


@pytest.fixture
def load(tmp_path):
    """Read one of the sample files after an edit, perhaps under another name."""
    for name in ("SiGe.snapcoeff", "SiGe.snapparam"):
        shutil.copy(DATA / name, tmp_path)

    def load(name, edit=lambda text: text, rename=None, **options):
        path, content = tmp_path / (rename or name), edit((DATA / name).read_text())
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return READERS[name](path, **options)

    return load


def assert_same(calc, expected):
    assert calc.species == expected.species and list(calc.parameters) == list(expected.parameters)
    for name, value in expected.parameters.items():
        np.testing.assert_array_equal(calc.parameters[name], value, err_msg=name)


def accented(text):
    return text.replace("\n", " # Stillinger–Weber à Genève\x0c\n", 1)


HARMLESS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "utf-16": lambda text: text.encode("utf-16"),
    "accents": accented,
    "cp1252": lambda text: accented(text).encode("cp1252"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "no last newline": str.rstrip,
    "blank lines at the end": lambda text: text + "\n \n",
    "fortran": lambda text: re.sub(r"(\d)e([+-])", r"\1D\2", text),
    "true minus": lambda text: text.replace(" -", " \u2212"),
}


@pytest.mark.parametrize("name", READERS)
def test_files_as_people_save_them_read_like_clean_ones(load, name):
    expected = load(name)
    for edit in HARMLESS.values():
        assert_same(load(name, edit), expected)


def test_entries_span_lines_and_their_leftovers_are_dropped(load):
    expected = load("SiGe.sw")
    assert expected.parameters["lambda"][1, 0, 0] == 27
    assert_same(load("SiGe.sw", swap("21     1.2", "21 # A comment\n\n# Another\n 1.2")), expected)
    assert_same(load("SiGe.sw", swap("0.004", "0.004 Si Si")), expected)
    with pytest.warns(UserWarning, match="line 4: ignoring the numbers"):
        assert_same(load("SiGe.sw", swap("0.004", "0.004 7")), expected)


def test_tables_start_on_a_new_line(load):
    expected = load("SiGe.eam.alloy")
    assert_same(load("SiGe.eam.alloy", on_line(13, lambda line: line.rstrip() + " 7 7\n")), expected)
    assert_same(load("SiGe.eam.alloy", lambda text: text + "The end, 1985\n"), expected)
    with pytest.warns(UserWarning, match="ignoring numbers after the last table"):
        load("SiGe.eam.alloy", lambda text: text + "0.0\n")
    with pytest.warns(UserWarning, match="line 14: this line is short, and rho of Si has numbers left over"):
        load("SiGe.eam.alloy", on_line(13, lambda line: line + "0.0\n"))


@pytest.mark.parametrize("name", ["Si.eam", "SiGe.eam.alloy", "SiGe.eam.fs"])
@pytest.mark.parametrize("rename", ["potential.txt", "potential.eam"])
def test_the_kind_of_an_eam_file_is_told_from_its_contents(load, name, rename):
    assert_same(load(name, rename=rename), load(name))


@pytest.mark.parametrize(
    ("name", "energies"),
    [
        ("SiGe.sw", {"epsilon"}),
        ("SiGe.tersoff", {"A", "B"}),
        ("Si.eam", {"F", "rphi"}),
        ("SiGe.eam.fs", {"F", "rphi"}),
    ],
)
def test_real_units_count_on_the_first_line_only(load, name, energies):
    metal, real = load(name), load(name, swap("\n", " UNITS: real\n"))
    for key, value in metal.parameters.items():
        np.testing.assert_allclose(
            real.parameters[key], value * (KCAL if key in energies else 1), rtol=1e-13, atol=1e-14
        )
    assert_same(load(name, lambda text: text + "# UNITS: real\n"), metal)


def test_elements_pick_and_rename(load):
    one = load("SiGe.sw", elements=["Ge"])
    assert (one.species, one.parameters["epsilon"]) == (["Ge"], 1.9)

    def relabel(text):
        return text.replace("Si ", "Si(D) ")

    assert_same(load("SiGe.tersoff", relabel, elements={"Si": "Si(D)"}), load("SiGe.tersoff"))
    assert load("SiGe.tersoff", relabel).species == ["Ge"]
    assert load("SiGe.eam.fs", elements={"Sn": "Ge"}).species == ["Si", "Sn"]
    assert load("SiGe.snap", elements=["Ge"]).parameters["zbl.Z_i"].tolist() == [[32]]
    with pytest.raises(InputError, match=r"has no 'Si'. Its labels are: Si\(D\), Ge"):
        load("SiGe.tersoff", relabel, elements=["Si"])
    with pytest.raises(InputError, match=r"none of its labels.*elements="):
        load("SiGe.tersoff", lambda text: relabel(text).replace("Ge ", "Ge2 "))
    with pytest.raises(InputError, match="chemflag needs each of Si, Ge"):
        SNAP(DATA / "chem.snapcoeff", DATA / "chem.snapparam", elements=["Si"])


def test_an_alternative_label_brings_only_the_elements_that_it_is_combined_with(load):
    def extend(text):
        return text + "Si(B) Si(B) Si(B) 2.5 2.1 1.8 21 1.2 -0.33 7 0.6 4 0 0\n"

    calc = load("SiGe.sw", extend, elements={"Si": "Si(B)"})
    assert (calc.species, calc.parameters["epsilon"]) == (["Si"], 2.5)
    with pytest.raises(FileFormatError, match=r"no entry for the triplet Ge Ge Si\(B\)"):
        load("SiGe.sw", extend, elements={"Si": "Si(B)", "Ge": "Ge"})


def test_a_script_maps_charges_by_atom_type(load):
    values = load("SiGe.snap").parameters
    assert (values["zbl.inner"], values["zbl.outer"]) == (3.1, 4.4)
    assert (values["zbl.Z_i"].tolist(), values["zbl.Z_j"].tolist()) == (
        [[14, 14], [32, 32]],
        [[14, 32], [14, 32]],
    )
    assert load("SiGe.snap", swap("pair_coeff 1 2", "#")).parameters["zbl.Z_i"].tolist() == [[14, 0], [0, 32]]
    assert load("SiGe.snap", swap("2 2 zbl", "* 2* zbl")).parameters["zbl.Z_i"].tolist() == [
        [14, 14],
        [14, 32],
    ]
    assert (
        load("SiGe.snap", swap("variable z", "variable outer index 9\nvariable z")).parameters["zbl.outer"]
        == 4.4
    )


def test_retired_and_tuning_keywords_are_accepted(load):
    extra = "diagonalstyle 3\nchunksize 32768\nparallelthresh 8192\ngamma 1\nbzeroflag 1\n"
    assert_same(load("chem.snapparam", lambda text: text + extra), load("chem.snapparam"))


def test_lammps_potentials_is_searched(monkeypatch):
    monkeypatch.setenv("LAMMPS_POTENTIALS", str(DATA))
    assert_same(SNAP("SiGe.snap"), SNAP(DATA / "SiGe.snap"))
    assert_same(EnzymeSW("../gone/potentials/SiGe.sw"), EnzymeSW(DATA / "SiGe.sw"))


def test_a_units_tag_that_lammps_would_miss_gets_a_warning(load):
    for tag in ("#UNITS: real", "# UNITS:real", "# units: real"):
        with pytest.warns(UserWarning, match="line 2: taking energies as eV"):
            assert_same(load("SiGe.sw", start(f"\n{tag}\n")), load("SiGe.sw"))


def test_entries_of_other_elements_are_not_parsed(load):
    assert_same(load("SiGe.sw", end("C C C 1" + " ?" * 10), elements=["Si", "Ge"]), load("SiGe.sw"))


def test_a_sixth_number_is_refused_only_where_it_may_be_that_of_eam_he(load):
    sixth = swap("0.115 4.6", "0.115 4.6 3")
    assert_same(load("SiGe.eam.alloy", sixth, "a.txt"), load("SiGe.eam.alloy"))
    assert_same(load("SiGe.eam.fs", swap("0.115 4.6", "0.115 4.6 8.0"), "a.txt"), load("SiGe.eam.fs"))
    with pytest.raises(FileFormatError, match=r"line 5: .*eam/he.*end the file's name in"):
        load("SiGe.eam.fs", sixth, "a.txt")


def test_knots_with_no_value_count_when_a_files_kind_is_told(load):
    edit = first_word(14, "INF")
    assert_same(load("SiGe.eam.fs", edit, "a.txt"), load("SiGe.eam.fs", edit))


def test_a_label_that_a_setfl_file_repeats_means_the_first(load):
    assert_same(load("SiGe.eam.fs", swap("2 Si Ge", "2 Si Si")), load("SiGe.eam.fs", elements=["Si"]))


def test_the_inner_switch_follows_the_order_of_pair_coeff(load, tmp_path):
    data = [tmp_path / "SiGe.snapcoeff", tmp_path / "SiGe.snapparam"]
    data[1].write_text(data[1].read_text() + INNER.format(0.4, 0.3))
    assert load("SiGe.snap", elements=["Si", "Ge"]).parameters["sinner"].tolist() == [1.9, 2.3]
    assert load("SiGe.snap", swap("Ge Si", "NULL Si NULL Ge"), elements=["Ge"]).parameters["sinner"] == [1.9]
    assert SNAP(*data, elements=["Ge", "Si"]).parameters["sinner"].tolist() == [1.9, 2.3]
    data[1].write_text((DATA / "SiGe.snapparam").read_text() + "switchinnerflag 1\nsinner 2\ndinner 0.1")
    assert load("SiGe.snap", swap("Ge Si", "Ge NULL")).parameters["sinner"] == [2]
    assert SNAP(*data, elements=["Ge"]).parameters["sinner"] == [2]


def test_scripts_that_mean_the_same_read_the_same(load, tmp_path):
    expected = load("SiGe.snap")
    assert_same(load("SiGe.snap", lambda _: "include 'SiGe.snap'", "potential.mod"), expected)
    for edit in (
        swap("snapcoeff", "snapcoeff Si Ge"),
        swap("SiGe.snapcoeff", '"""SiGe.snapcoeff"""'),
        lambda text: text.replace("zbl", "zbl/kk").replace("overlay", "overlay/kk"),
    ):
        assert_same(load("SiGe.snap", edit), expected)
    plain = SNAP(DATA / "SiGe.snapcoeff", DATA / "SiGe.snapparam", elements=["Ge"])
    for script in (
        "pair_style snap\npair_coeff * * SiGe.snapcoeff Si Ge SiGe.snapparam Ge",
        "pair_style snap\npair_coeff * * SiGe.snapcoeff SiGe.snapparam Ge NULL",
        "pair_style hybrid snap\npair_coeff * * snap SiGe.snapcoeff SiGe.snapparam Ge",
    ):
        assert_same(load("SiGe.snap", lambda _, script=script: script), plain)


@pytest.mark.parametrize("rename", ["a.txt", "a.tersoff", "a.tersoff.zbl"])
def test_the_kind_of_a_tersoff_file_is_told_from_its_contents(load, rename):
    for name, style in (("", ""), (".zbl", "/zbl"), (".modc", "/mod/c")):
        assert load(f"SiGe.tersoff{name}", rename=rename).style == f"tersoff{style}"


def test_a_meam_pair_with_its_larger_index_first_is_ignored_as_in_lammps(load):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same(load("SiGe.meam", end("Cmin(2,1,1) = 1.1")), load("SiGe.meam"))
    with pytest.warns(UserWarning, match="line 25: ignoring this Cmin"):
        assert_same(load("SiGe.meam", end("Cmin(2,1,1) = 0.2")), load("SiGe.meam"))


def test_meam_labels_stand_for_their_elements():
    library = DATA / "library.meam"
    assert MEAM(library, ["Sn2", "Ge"]).species == ["Sn", "Ge"]
    assert MEAM(library, ["Sn2", "Ge"], elements={"Pb": "Sn2"}).species == ["Pb", "Ge"]
    assert MEAM(library, ["Si", "Ge"], DATA / "SiGe.meam", ["Ge"]).parameters["Cmin"].item() == 0.7
    with pytest.raises(InputError, match=r"has no 'Sn'\. Its labels are: Si, Ge, Sn2"):
        MEAM(library, ["Sn"])


def with_numbers(extra):
    return lambda text: re.sub(r"(?m)^([A-Z].*)$", rf"\1{extra}", text)


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("SiGe.sw", lambda text: "", "line 1: the file has no entries"),
        ("SiGe.sw", swap("2.2 ", "2,2 "), "line 3: expected a number for epsilon.*'2,2'"),
        ("SiGe.sw", swap("2.2 ", "nan "), "line 3: expected a number"),
        ("SiGe.sw", swap("2.2 ", "2_2 "), "line 3: expected a number"),
        ("SiGe.sw", swap("2.2 ", "1e999 "), "line 3: expected a number"),
        ("SiGe.sw", swap("2.2 ", "-2.2 "), "line 3: epsilon must not be negative"),
        ("SiGe.sw", swap("0.004", ""), "line 5: expected a number for tol in the entry Ge Ge Ge from line 4"),
        ("SiGe.sw", swap("0.004", "0.004\n1"), "line 5: expected three element labels"),
        ("SiGe.sw", lambda text: text[:-10], "line 10: the file ends before the entry from line 10"),
        ("SiGe.sw", swap("Si Ge Si", "#"), "line 10: .* no entry for the triplet Si Ge Si"),
        ("SiGe.sw", swap("Si Ge Si", "Si Si Ge"), "line 8: Si Si Ge was already given on line 7"),
        ("SiGe.sw", swap("\n", " UNITS: lj\n"), "line 1: .*UNITS: lj"),
        ("SiGe.sw", lambda text: (DATA / "SiGe.tersoff").read_text(), "line 3: .*read it with Tersoff"),
        ("SiGe.sw", start("Silicon germanium\n"), "'Silicon germanium Si' from line 1 .*starts with #"),
        ("SiGe.sw", swap("Si Si Si", "SI Si Si"), "triplet Si Si Si. Its labels are 'SI, Si, Ge'"),
        ("SiGe.tersoff", swap("Ge Ge Ge 1", "Ge Ge Ge 2"), "line 4: m must be 1 or 3"),
        ("SiGe.tersoff", swap("2.85 0.15", "2.85 3"), "line 3: D must not exceed R"),
        ("SiGe.tersoff", swap("0.79", "-1"), "line 3: n must not be negative"),
        ("SiGe.tersoff", with_numbers("\n 1 1 26"), "line 4: expected three element labels"),
        ("SiGe.sw", lambda text: (DATA / "SiGe.tersoff.mod").read_text(), "line 3: .*tersoff/mod"),
        ("SiGe.tersoff.zbl", swap("14  14", "0.5 14"), "line 3: Z_i must be at least 1"),
        ("SiGe.tersoff.modc", swap("Ge Ge Ge 3", "Ge Ge Ge 2"), "line 4: beta must be 1 or 3"),
        ("SiGe.tersoff.modc", lambda text: text[:-10], "line 10: the file ends before the entry"),
        ("SiGe.vashishta", swap("61 6 ", "61 7 "), "line 5: rc is 7 here, but 6 in the entry Ge Si Si"),
        ("SiGe.vashishta", swap("450 9", "-450 9"), "line 5: H must not be negative"),
        ("SiGe.edip", swap("295", "200"), "line 7: Q0 is 200 here, but 295 in the entry Si Ge Si"),
        ("SiGe.edip", lambda text: text[:-30], "line 10: the file ends before the entry"),
        ("SiGe.meam", lambda _: "", "line 1: the file is empty"),
        ("SiGe.meam", swap("delr", "dlr"), "line 4: .*did you mean 'delr'"),
        ("SiGe.meam", swap("Ec(1,2)", "Ec(1,3)"), "line 6: an index of Ec.* from 1 to 2, not 3"),
        ("SiGe.meam", swap("Ec(1,2)", "Ec(1)"), r"line 6: expected Ec\(I,J\) = and one value"),
        ("SiGe.meam", swap("4.1", "4,1"), r"line 6: expected Ec\(I,J\) = and one value"),
        ("SiGe.meam", lambda text: text[:-5], r"line 24: expected Cmax\(I,J,K\) ="),
        ("SiGe.meam", swap("'b1'", "'b3'"), "line 5: unknown lattice 'b3'"),
        ("SiGe.meam", end("lattce(1,1) = b2"), "line 25: unknown lattice 'b2'"),
        ("SiGe.meam", end("ialloy = 3"), "line 25: ialloy must be a whole number from 0 to 2"),
        ("SiGe.meam", swap("4.3", "1e9"), "line 3: rc must be below 100"),
        ("SiGe.meam", swap("2.55", "-2.55"), r"line 8: re\(1,2\) must be positive"),
        ("SiGe.meam", swap("= 1.6", "= 1e9"), r"line 22: Cmax\(1,1,2\) must be at most 100"),
        ("SiGe.meam", lambda _: (DATA / "library.meam").read_text(), "line 5: this is a library"),
        ("library.meam", lambda _: (DATA / "SiGe.meam").read_text(), "line 3: this is a parameter file"),
        ("library.meam", lambda text: text[:-10], "line 14: the file ends before the entry from line 14"),
        ("library.meam", swap("'dia' 4", "'dia' 6"), "line 5: z of Si must be 4 for dia, not 6"),
        ("library.meam", swap("1.1 0\n", "1.1 2\n"), "line 7: ibar of Si must be 0 or 1 or 3 or 4 or -5"),
        ("library.meam", swap("1 3.1", "2 3.1"), "line 7: t0 of Si must be 1"),
        ("library.meam", swap("1.1 0\n", "1.1 0 7\n"), "line 7: the entry from line 5 has over 19 words"),
        ("library.meam", swap("1.1 0\n", "1.1 0 1 1 1 1 1 1\n"), "line 5: .*meam/ms"),
        ("library.meam", swap("1.1 0\n", "1.1\n"), "line 8: expected a number for ibar"),
        (
            "SiGe.adp",
            lambda text: text[:-200],
            "line 118: the file ends after 31 of the 42 values of w of Ge-Ge",
        ),
        ("SiGe.adp", swap("0.25 42", "0.25 42000000000"), "line 5: Nr must be a whole number"),
        ("SiGe.eam.he", swap(" 7.9", ""), "line 5: eam/he needs the largest density"),
        ("Si.eam", lambda text: text[:-200], r"line 25: the file ends after 30 of the 41 values of rho"),
        ("Si.eam", swap("32 0.3", "32 -0.3"), "line 3: drho must be positive"),
        ("SiGe.eam.alloy", swap("33 0.25", "1000000000 0.25"), "line 5: Nrho must be a whole number from"),
        ("SiGe.eam.alloy", swap("33 0.25", "38 0.25"), "line 23: expected a number for rho of Si"),
        ("SiGe.eam.alloy", swap("2 Si Ge", "3 Si Ge"), "line 4: expected 3 elements"),
        ("SiGe.eam.alloy", swap("0.115 4.6", "0.115"), "line 5: expected Nrho, drho, Nr, dr and the cutoff"),
        ("SiGe.eam.alloy", lambda text: text + "0\n" * (6 * 42), "line 5: .*read it with ADP"),
        ("SiGe.eam.alloy", on_line(30, swap("e", "x")), "line 30: expected a number for F of Ge"),
        (
            "SiGe.eam.alloy",
            lambda text: (DATA / "SiGe.eam.fs").read_text(),
            "line 23: expected the atomic number of Ge.*right length",
        ),
        ("SiGe.snapcoeff", swap("2 15", "2 16"), "line 2: there are 16 coefficients.*twojmax 4.* needs 15"),
        ("SiGe.snapcoeff", on_line(5, lambda line: ""), "line 18: expected coefficient 15 of 15 for Si"),
        ("SiGe.snapcoeff", on_line(5, lambda line: 2 * line), "line 19: .*more than 15 coefficients"),
        ("SiGe.snapcoeff", swap("Ge 0.55", "Si 0.55"), "line 19: Si is given twice"),
        ("SiGe.snapcoeff", swap("\n", " UNITS: real\n"), "line 1: .*UNITS: real"),
        ("chem.snapparam", swap("twojmax", "twojmx"), "line 3: .*did you mean 'twojmax'"),
        ("chem.snapparam", swap("twojmax 1", "twojmax 1000000000"), "line 3: twojmax must be"),
        ("chem.snapparam", swap("rcutfac", "#"), "line 9: the file ends without rcutfac"),
        ("chem.snapparam", swap("2.3 2.1", "2.3"), "line 8: sinner takes a value for each of Si, Ge"),
        ("chem.snapparam", swap("0.4 0.3", "0.4 -1"), "line 9: dinner must not be negative"),
        ("chem.snapparam", swap("rcutfac 4.0", "rcutfac"), "line 2: rcutfac has no value"),
        ("chem.snapparam", end("gamma 1\n"), "line 10: .*add the line 'bzeroflag 0'"),
        ("chem.snapparam", end("gamma 2\nbzeroflag 0\n"), "line 10: only gamma 1"),
        ("chem.snapparam", swap("bnormflag 1", "diagonalstyle 2"), "line 6: only diagonalstyle 3"),
        (
            "SiGe.snap",
            lambda text: swap("    snap", "snap table spline 1000")(text) + "pair_coeff 1 1 table a b",
            "line 5: .*for this table, use load",
        ),
        ("SiGe.snap", end("neigh_modify exclude type 1 2\n"), "line 12: neigh_modify exclude is not"),
        ("SiGe.snap", swap("${inner}", "${innr}"), r"line 5: \${innr} is not a variable"),
        ("SiGe.snap", swap("equal 3.1", "equal vol"), "line 5: cannot evaluate 'vol'"),
        ("SiGe.snap", swap("equal 3.1", "equal v_inner"), "line 5: cannot evaluate 'v_inner'"),
        ("SiGe.snap", swap("equal 3.1", "equal 1/0"), "line 5: cannot evaluate"),
        ("SiGe.snap", swap("equal 3.1", "loop 3"), "line 5: only variables of style"),
        ("SiGe.snap", swap("32 32", "32 14"), "line 8: two atoms of type 1 can't have different charges"),
        ("SiGe.snap", end("pair_coeff 1 2 none\n"), "line 5: SNAP needs pair style snap between all"),
        ("SiGe.snap", end("include SiGe.snap\n"), "line 12: .*at most 16 files"),
        ("SiGe.snap", swap("equal 3.1", "equal 5"), "line 5: the inner radius"),
        ("SiGe.snap", swap("2 2 zbl", "2 3 zbl"), "line 10: an atom type must be"),
        ("SiGe.snap", swap("Ge Si", "Ge Ge"), "line 9: zbl differs between the atom types"),
        ("SiGe.snap", swap("SiGe.snapcoeff", "gone.snapcoeff"), "line 11: cannot read 'gone.snapcoeff'"),
        ("SiGe.snap", lambda text: text + "pair_modify compute no\n", "line 12: .*not supported"),
        ("SiGe.snap", lambda text: text + "variable z string $z$z$z$z\n" * 40, "at most 100000 characters"),
    ],
)
def test_a_malformed_file_is_named_with_its_line(load, name, edit, message):
    with pytest.raises(FileFormatError, match=f"{re.escape(name)}, .*{message}"):
        load(name, edit)


@pytest.mark.parametrize(
    ("name", "rename", "message"),
    [
        ("SiGe.tersoff.zbl", "a.gw.zbl", "gw/zbl"),
        ("SiGe.tersoff", "a.gw", "pair style gw"),
        ("SiGe.eam.alloy", "a.cdeam", "eam/cd"),
        ("SiGe.sw", "a.eam.fs", "read it with EAM"),
        ("SiGe.snap", "a.snapcoeff", "half of a model"),
    ],
)
def test_other_styles_are_refused_by_name(load, name, rename, message):
    with pytest.raises(InputError, match=message):
        load(name, rename=rename)


@pytest.mark.parametrize("reader", [EnzymeSW, Tersoff, EAM, SNAP])
def test_what_is_not_a_text_file_is_refused(tmp_path, reader):
    (tmp_path / "binary").write_bytes(bytes(range(256)))
    for path, message in (
        (tmp_path / "gone", "No such file"),
        (tmp_path, "folder"),
        (3, "path"),
        (tmp_path / "binary", "binary file"),
    ):
        with pytest.raises(InputError, match=message):
            reader(path)


def damaged(text, rng):
    pieces = re.split(r"(\s+)", text)
    for _ in range(rng.randint(1, 3)):
        # Headers are short, and hold most of the structure.
        i = rng.randrange(len(pieces) if rng.random() < 0.5 else min(len(pieces), 60))
        junk = [
            "",
            "0",
            "-1",
            "1e308",
            "1e-320",
            "999999999",
            "nan",
            "x",
            "#",
            "\n",
            "&",
            "$",
            "*",
            '"',
            "²",
            "Si",
            "\0",
        ]
        kind = rng.randrange(6)
        if kind == 0:
            del pieces[i + 1 :]
        elif kind == 1:
            del pieces[i + 1 : i + rng.randint(2, 40)]
        else:
            pieces[i] = rng.choice(junk + pieces[:17]) + (pieces[i] if kind == 2 else "")
    return "".join(pieces)


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_is_read_or_refused_cleanly(load, name):
    rng, refused = random.Random(name), 0
    for _ in range(150):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            warnings.simplefilter("error", RuntimeWarning)
            try:
                calc = load(name, lambda text: damaged(text, rng))
            except InputError as error:
                assert name in str(error)
                refused += 1
            else:
                assert all(np.isfinite(value).all() for value in calc.parameters.values())
    assert refused > 30


@pytest.mark.parametrize("name", ["SiGe.sw", "SiGe.tersoff", "SiGe.tersoff.zbl"])
def test_written_files_read_back_exactly(load, tmp_path, name):
    calc, path = load(name), tmp_path / name
    calc.parameters["A"] *= np.pi
    calc.write(path)
    assert_same(READERS[name](path), calc)

    text = path.read_text()
    calc.set(B=-1)
    with pytest.raises(InputError, match="LAMMPS would refuse the entry Si Si Si: B must not be negative"):
        calc.write(path)
    assert path.read_text() == text
    with pytest.raises(Error, match="cannot write"):
        load("SiGe.sw").write(tmp_path / "gone" / "a.sw")


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        (
            "SiGe.sw",
            {("sigma", 0, 1, 1): 2, ("p", 1, 0, 0): 4},
            "sigma, p in Si Ge Ge [0, 1, 1] and Ge Si Si",
        ),
        ("SiGe.sw", {("B", 0, 1, 1): 0.5, ("tol", 0, 1, 1): 0.01}, "B, tol in Si Ge Ge"),
        ("SiGe.sw", {("tol", 0, 1, 1): 0.01, ("tol", 1, 0, 0): 0.01, ("gamma", 0, 1, 1): 0.5}, "gamma in"),
        ("SiGe.sw", {("costheta0", 1, 0, 1): 0}, "costheta0 in Ge Si Ge [1, 0, 1] and Ge Ge Si [1, 1, 0]"),
        ("SiGe.sw", {("epsilon", 0, 0, 1): 0}, "epsilon in Si Si Ge"),
        ("SiGe.sw", {("a", 1, 1, 1): 0.1}, "entry Ge Ge Ge: tol cuts the range to below 0"),
        ("SiGe.tersoff", {("D", 0, 1, 1): 0.30001, ("lambda1", 0, 1, 1): 3}, "D, lambda1 in Si Ge Ge"),
        ("SiGe.tersoff", {("n", 0, 0, 0): 0, ("gamma", 0, 0, 1): 0}, "entry Si Si Ge: with gamma = 0"),
        ("SiGe.tersoff", {("n", 0, 0, 0): 0.1, ("lambda3", 0, 0, 0): 9}, "entry Si Si Si: it drops terms"),
    ],
)
def test_a_file_that_would_give_other_forces_in_lammps_is_not_written(load, tmp_path, name, changes, message):
    calc = load(name)
    for (column, *index), value in changes.items():
        calc.parameters[column][tuple(index)] = value
    with pytest.raises(InputError, match=f"(?s)other forces.*{re.escape(message)}"):
        calc.write(tmp_path / "new")
    assert not (tmp_path / "new").exists()
