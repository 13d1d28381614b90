"""ACE's and MTP's files. Nothing here compiles."""

import random

import numpy as np
import pytest

import libdescriptor as ld
from libdescriptor.formats import ace, mtp
from tests.calculators import expansions
from tests.calculators.expansions import TEXTS, saved


def load(path):
    return ld.MTP(path, ["Si", "Ge"]) if path.suffix == ".mtp" else ld.ACE(path)


def assert_same(one, other):
    assert one.named() == other.named()
    assert one.form() == other.form()


@pytest.mark.parametrize("name", TEXTS)
def test_writing_loses_nothing(tmp_path, name):
    first = load(saved(tmp_path, name))
    first.write(tmp_path / name)
    assert_same(load(tmp_path / name), first)
    for text in ("# A remark", "origin: {made: up}", "Made up for a test", "potential_tag = made up"):
        assert (text in (tmp_path / name).read_text()) == (text in TEXTS[name])


@pytest.mark.parametrize("name", TEXTS)
def test_each_is_recognised_as_its_own_family_however_it_was_saved(tmp_path, name):
    lines = TEXTS[name].splitlines()
    assert (mtp.recognises(lines), ace.recognises(lines)) == (name.endswith("mtp"), name.endswith("ace"))
    clean = load(saved(tmp_path, name))
    (tmp_path / name).write_text("\n" + TEXTS[name].replace("\n", " \r\n"), "utf-8-sig")
    assert load(tmp_path / name).named() == clean.named()


@pytest.mark.parametrize("name", TEXTS)
def test_damage_is_read_or_names_a_line(tmp_path, name):
    text, rng, refused = TEXTS[name], random.Random(0), 0
    for _ in range(40):
        at = rng.randrange(len(text))
        rest = rng.choice(
            ["", text[at + 1 :], *(x + text[at:] for x in ("9" * 12, "-", "[", "x", "\n", "\x07"))]
        )
        try:
            load(saved(tmp_path, name, text[:at] + rest))
        except ld.FileFormatError as error:
            assert ", line " in str(error)
            refused += 1
    assert refused > 15


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("zbl.yace", "SBessel", "Tabulated", "line 8: the radbasename 'Tabulated' is not supported"),
        ("zbl.yace", "ShiftedScaled", "Other", "line 5: the npoti 'FinnisSinclairOther'"),
        ("zbl.yace", "zbl", "distance", "one inner_cutoff_type"),
        ("zbl.yace", "nradmax: 2", "nradmax: 3", "line 8: radcoefficients must have the shape"),
        ("zbl.yace", "[1, 0]:", "[0, 1]:", r"line 10: \[0, 1\] is given twice"),
        ("zbl.yace", "ns: [1]", "ns: [5]", "line 14: each of ns must be a whole number from 1 to 4"),
        ("zbl.yace", "ms_combs: [0]", "ms_combs: [1]", "between -l and l"),
        ("zbl.yace", "E0: ", "E0: " + "[" * 10_000, "line 2: the YAML is"),
        ("zbl.yace", "origin", "summed_neighbour_A: true\norigin", "summed_neighbour_A is not supported"),
        ("julia.yace", "maxn", "splinenodalvals", "ACE.jl's spline basis"),
        ("plain.ace", "nelements=1", "nelements=2", "line 2: an .ace file of several elements"),
        ("plain.ace", "nradbase=4", "nradbase=4000000", "the file ends before the end of crad"),
        ("plain.ace", "total_basis_size: 8", "total_basis_size: 7", "more functions than"),
        ("plain.ace", "embedding-function: FinnisSinclair", "", "must name its embedding-function"),
        ("ours.mtp", "RBChebyshev_repuls", "RBBessel", "line 7: the radial basis 'RBBessel'"),
        ("ours.mtp", "\tradial_funcs", "magnetic_basis_type = BChebyshev\n\tradial_funcs", "magnetic MTPs"),
        ("ours.mtp", "1.1.0", "1.0.0", "version 1.0.0"),
        ("ours.mtp", "count = 19", "count = 19000000000", "line 25: alpha_moments_count must be"),
        ("ours.mtp", "{11, 0, 1, 18}", "{11, 0, 1, 16}", "uses moment 16 before it is complete"),
        ("ours.mtp", "1-0", "0-1", "line 19: expected the pair 1-0"),
        ("ours.mtp", ", -2.25", "", "species_coeffs must have 2 numbers"),
    ],
)
def test_refusals(tmp_path, name, old, new, message):
    assert old in TEXTS[name]
    with pytest.raises(ld.FileFormatError, match=message):
        load(saved(tmp_path, name, TEXTS[name].replace(old, new, 1)))


def test_the_b_basis_is_refused_with_the_command_that_converts_it(tmp_path):
    path = saved(tmp_path, "fit.yaml", "global:\n  DeltaSplineBins: 0.001\nspecies:\n  - speciesblock: Cu\n")
    with pytest.raises(ld.FileFormatError, match=r"pace_yaml2yace .*fit\.yaml"):
        ld.load(path)


def test_an_ace_file_cannot_take_what_it_has_no_place_for(tmp_path):
    with pytest.raises(ld.InputError, match="several elements"):
        load(saved(tmp_path, "zbl.yace")).write(tmp_path / "new.ace")
    assert not (tmp_path / "new.ace").exists()


def test_a_template_is_refused_as_untrained(tmp_path):
    text = TEXTS["ours.mtp"]
    template = (
        text[: text.index("\tradial_coeffs")] + text[text.index("alpha_mom") : text.index("species_coeffs")]
    )
    for variant in (
        template,
        template.replace("species_count = 2\n", ""),
        text.partition("species_coeffs")[0],
    ):
        with pytest.raises(ld.FileFormatError, match="untrained"):
            load(saved(tmp_path, "08.mtp", variant))


def test_the_selection_state_of_mlip_3_is_passed_over(tmp_path):
    (tmp_path / "pot.almtp").write_bytes(TEXTS["ours.mtp"].encode() + b"#MVS_v1.1\n#" + np.eye(9).tobytes())
    assert_same(ld.load(tmp_path / "pot.almtp", ["Si", "Ge"]), load(saved(tmp_path, "ours.mtp")))


@pytest.mark.parametrize(
    ("types", "given", "in_file"),
    [((0, 1), "Ge Si", "Ge Si"), ((1, 0), "Ge Si", "Si Ge"), ((14, 32), "Ge Si", "Si Ge")],
)
def test_species_follow_the_numbers_of_the_types(tmp_path, types, given, in_file):
    path = saved(tmp_path, "typed.mtp", expansions.mtp(types=types))
    assert ld.MTP(path, given.split()).species == in_file.split()
    for species in (None, ["Si"]):
        with pytest.raises(ld.InputError, match="has 2 types"):
            ld.MTP(path, species)
