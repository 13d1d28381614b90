"""`load` gives what a format's own class gives, whatever the file is called, or says why it can't."""

import random
import shutil

import numpy as np
import pytest

import libdescriptor as ld
from benchmarks.common.lammps import potential_file
from benchmarks.common.models import published
from tests.calculators.cases import DATA, MODELS


def assert_same(calc, expected):
    assert (type(calc), calc.species) == (type(expected), expected.species)
    np.testing.assert_array_equal(calc.named().flat, expected.named().flat)


def renamed(path, folder, name):
    return shutil.copy(path, folder / name)


@pytest.mark.parametrize(
    ("files", "model"),
    [
        ("SiGe.sw", "sw"),
        ("SiGe.tersoff", "tersoff"),
        ("SiGe.eam.fs", "eam/fs"),
        ("SiGe.eam.alloy", "eam/alloy"),
        ("Si.eam Ge.eam", "funcfl"),
        ("SiGe.snap", "snap"),
        ("chem.snapcoeff", "chem"),
        ("chem.snapparam chem.snapcoeff", "chem"),
    ],
)
def test_it_equals_the_class(files, model):
    calc = ld.load([DATA / name for name in files.split()], threads=1)
    assert_same(calc, MODELS[model].build())
    assert calc.threads == 1


@pytest.mark.parametrize("name", ["potential", "a b.txt", "wrong.vashishta", "wrong.meam"])
@pytest.mark.parametrize(("file", "model"), [("SiGe.sw", "sw"), ("SiGe.eam.fs", "eam/fs")])
def test_content_outweighs_the_name(tmp_path, name, file, model):
    assert_same(ld.load(renamed(DATA / file, tmp_path, name)), MODELS[model].build())


def test_a_shared_layout_goes_by_the_ending_or_the_style(tmp_path):
    file, expected = DATA / "SiGe.tersoff", MODELS["tersoff"].build()
    assert_same(ld.load(renamed(file, tmp_path, "SiGe.tersoff.txt")), expected)
    for name in ("sige.txt", "sige.vashishta"):
        with pytest.raises(ld.FileFormatError, match=r"tersoff, vashishta, gw.*style="):
            ld.load(renamed(file, tmp_path, name))
        assert_same(ld.load(tmp_path / name, style="tersoff"), expected)


def test_species_pick_a_files_elements_and_name_a_scripts_types(tmp_path):
    assert ld.load(DATA / "SiGe.sw", species=["Ge"]).species == ["Ge"]
    (tmp_path / "in.run").write_text("# A remark.\n" * 300 + "pair_style lj/cut 5\npair_coeff * * 0.01 3\n")
    assert ld.load(tmp_path / "in.run", ["Kr", "Ar"]).species == ["Kr", "Ar"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "", "is empty"),
        ("a.txt", "Dear colleague,\n", "not a potential.*style="),
        ("a.sw", "Si Si Si 1 2\n", "line 1"),
        ("ffield", "A title\n 39 ! Number of general parameters\n", "ReaxFF"),
        ("CH.rebo", "1.7\n", "REBO"),
        ("a.lmp", "A title\n\n8 atoms\n-1.5 9 xlo xhi\n", "is a LAMMPS data file"),
        ("a.table", "PAIR\nN 2\n", "names no elements"),
        ("a.gw", (DATA / "SiGe.tersoff").read_text(), "gw, which is not supported"),
        ("a.txt", (DATA / "SiGe.eam.alloy").read_text() + "2 1.0 -0.5 0.1\n", "eam/cd"),
        ("a.txt", (DATA / "chem.snapcoeff").read_text(), "half of a SNAP model"),
    ],
    ids=lambda value: value[:12],
)
def test_what_it_cannot_read_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ld.Error, match=message):
        ld.load(tmp_path / name)


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        (DATA / "absent.sw", {}, "absent.sw"),
        (DATA / "SiGe.snapcoeff", {}, "adds another term"),
        (DATA / "SiGe.sw", {"style": "tersof"}, "did you mean 'tersoff'"),
        (DATA / "SiGe.sw", {"length_unit": 2.0}, "n2p2 alone"),
        ([DATA / "SiGe.sw", DATA / "Si.eam"], {}, "aren't of one model"),
        ([], {}, "needs a file"),
        (3, {}, "path"),
    ],
)
def test_bad_arguments(path, options, message):
    with pytest.raises(ld.InputError, match=message):
        ld.load(path, **options)


def test_damaged_files_raise_only_our_errors(tmp_path):
    rng, refused = random.Random(0), 0
    for file in ("SiGe.sw", "SiGe.tersoff", "Si.eam", "SiGe.eam.fs", "chem.snapparam") * 20:
        words = (DATA / file).read_text().split(" ")
        words[rng.randrange(min(40, len(words)))] = rng.choice(["", "\n", "nan", "1e999", "-1", "MTP", "é"])
        (tmp_path / "damaged").write_text(" ".join(words[: rng.choice([5, 30, None])]))
        try:
            ld.load(tmp_path / "damaged")
        except ld.Error:
            refused += 1
    assert 50 < refused < 100


@pytest.mark.parametrize(
    ("find", "file", "kind", "options"),
    [
        (potential_file, "Ni.adp", "ADP", {}),
        (potential_file, "SiC.edip", "EDIP", {}),
        (potential_file, "Si.tersoff.mod", "Tersoff", {}),
        (potential_file, "Cu-PBE-core-rep.ace", "ACE", {}),
        (published, "InP.yace", "ACE", {}),
        (published, "PbTe_nep.txt", "NEP", {}),
        (published, "Li.mtp", "MTP", {"species": ["Li"]}),
    ],
)
def test_published_files_need_no_ending(tmp_path, find, file, kind, options):
    calc = ld.load(renamed(find(file), tmp_path, "model"), **options)
    assert_same(calc, getattr(ld, kind)(find(file), **options))


def test_published_models_of_several_files():
    library, parameters = potential_file("library.meam"), potential_file("SiC.meam")
    assert_same(ld.load([parameters, library], ["Si", "C"]), ld.MEAM(library, ["Si", "C"], parameters))
    folder, units = published("Si_n2p2"), {"length_unit": 0.529, "energy_unit": 27.2}
    for path in (folder, folder / "input.nn"):
        assert_same(ld.load(path, **units), ld.N2P2(folder, **units))
