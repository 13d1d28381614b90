"""JSON files and pickles. The samples in data/ are of the format's version 1, and must stay readable."""

import copy
import json
import pickle

import numpy as np
import pytest

from libdescriptor import SOAP, Descriptor, Error, FileFormatError, SymmetryFunctions, Xi
from tests.descriptors.cases import DATA, assert_close, custom, mixed, reference


def samples(folder):
    return {
        "SymmetryFunctions": reference("SymmetryFunctions-resolved")[0],
        "Bispectrum": reference("Bispectrum-two-species")[0],
        "SOAP": reference("SOAP-poly")[0],
        "Xi": Xi(["Si", "C"], 4.0, 2),
        "Descriptor": custom(folder, labels=["Si", "C", "squares"]),
    }


def assert_same(actual, expected):
    assert (type(actual), actual.labels) == (type(expected), expected.labels)
    assert actual.parameters == expected.parameters
    np.testing.assert_array_equal(actual.compute(mixed()), expected.compute(mixed()))


def test_version_1_samples_load(tmp_path):
    pickled = pickle.loads((DATA / "version1.pickle").read_bytes())
    for name, expected in samples(tmp_path).items():
        assert_same(Descriptor.load(DATA / f"version1-{name}.json"), expected)
        assert_same(pickled[name], expected)


def test_copies_hold_changed_hyperparameters_and_are_independent(tmp_path):
    originals = samples(tmp_path)
    (tmp_path / "mine.cpp").unlink()
    path = tmp_path / "saved.json"
    for original in originals.values():
        original.set(cutoff=3.9)
        original.threads = 1
        original.save(path)
        # As another tool might leave it: keys sorted, a byte-order mark, and Windows line ends.
        text = json.dumps(json.loads(path.read_text()), sort_keys=True, indent=2)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
        loaded = type(original).load(path, threads=1)
        for twin in (
            loaded,
            copy.copy(original),
            copy.deepcopy(original),
            pickle.loads(pickle.dumps(original)),
        ):
            assert_same(twin, original)
            assert twin.threads == 1
            twin.set(cutoff=3.0)
            assert original.parameters["cutoff"] == 3.9


@pytest.mark.parametrize(
    "name, old, new, message",
    [
        ("Xi", '"version": 1', '"version": 2', "upgrade libdescriptor"),
        ("Xi", '"version": 1', '"version": "1"', "version must be"),
        ("Xi", '"version": 1,', '"version": 1', r"damaged.json:4: this is not valid JSON"),
        ("Xi", '"format"', '"form"', "not a saved descriptor"),
        ("Xi", '"Xi"', '"os.system"', "unknown kind"),
        ("Xi", '"q"', '"Q"', "missing a required argument: 'q'"),
        ("Xi", "4.0", "NaN", "cutoff must be finite"),
        ("Bispectrum", '"bnorm"', '"norm"', "did you mean 'bnorm'"),
        ("SymmetryFunctions", '"functions"', '"function"', "functions are missing"),
        ("SymmetryFunctions", '"g5"', '"g4"', "'g4' is given twice"),
        ("Bispectrum", '"bnorm"', '"bzero"', "'bzero' is given twice"),
        ("Bispectrum", '"bnorm"', '"self"', "arguments of Bispectrum are wrong"),
        ("Descriptor", '"scale"', '"eta"', "parameters are missing or damaged"),
        ("Descriptor", '"text"', '"txt"', "source"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, name, old, new, message):
    path = tmp_path / "damaged.json"
    path.write_text((DATA / f"version1-{name}.json").read_text().replace(old, new))
    with pytest.raises(FileFormatError, match=message) as caught:
        Descriptor.load(path)
    assert "damaged.json" in str(caught.value)


def test_a_class_loads_only_its_own_kind():
    with pytest.raises(FileFormatError, match="this is a Xi, not a SOAP"):
        SOAP.load(DATA / "version1-Xi.json")


@pytest.mark.parametrize("options", [{"threads": 0}, {"max_neighbors": None}, {"thread": 1}])
def test_a_bad_option_is_not_blamed_on_the_file(options):
    with pytest.raises(Error, match=min(options)) as caught:
        Descriptor.load(DATA / "version1-Xi.json", **options)
    assert "Xi.json" not in str(caught.value)


def test_a_failed_save_leaves_nothing(tmp_path):
    for path in (tmp_path / "absent" / "xi.json", tmp_path):
        with pytest.raises(Error, match="cannot write"):
            Xi(["Si"], 4.0, 2).save(path)
    assert not list(tmp_path.iterdir())


def test_saving_keeps_the_order_of_the_blocks(tmp_path):
    original = SymmetryFunctions(["Si"], 4.0, {"g3": [{"kappa": 0.1 + 0.2}], "g1": None})
    original.save(tmp_path / "saved.json")
    loaded = Descriptor.load(tmp_path / "saved.json")
    assert loaded.labels == ["g3[0]", "g1"]
    assert_close(loaded.parameters["g3.kappa"], [0.1 + 0.2], 0)
