"""The tests of each class check the values of its samples."""

import importlib
import importlib.util
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

from libdescriptor import EnzymeSW, Error
from libdescriptor.support.moved import MOVED

HERE = Path(__file__).parent
SAMPLES = sorted(HERE.parent.rglob("*.pickle"))


def modules_named(sample):
    texts = (value for _, value, _ in pickletools.genops(sample.read_bytes()) if isinstance(value, str))
    return {text.removeprefix("libdescriptor.") for text in texts if text.startswith("libdescriptor.")}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: str(path.relative_to(HERE.parent)))
def test_every_sample_opens(sample):
    if "torch" in modules_named(sample):
        pytest.importorskip("torch", reason="PyTorch is not installed")
    assert b"libdescriptor" in pickle.dumps(pickle.loads(sample.read_bytes()))


@pytest.mark.parametrize("old", MOVED)
def test_a_moved_module_is_one_that_a_sample_needs_and_has_a_successor(old):
    assert any(f"{name}.".startswith(f"{old}.") for sample in SAMPLES for name in modules_named(sample))
    assert importlib.util.find_spec(f"libdescriptor.{MOVED[old]}").origin.endswith(".py")


def test_what_a_program_may_pickle_beside_its_models():
    stored = pickle.loads((HERE / "others-v1.pickle").read_bytes())
    atoms = stored["atoms"]
    np.testing.assert_allclose(atoms.get_forces(), EnzymeSW().get_forces(atoms), rtol=0, atol=1e-12)
    assert stored["parameters"]["eta"].tolist() == [0.1, 0.2]
    assert len(stored["neighbors"].get_neigh(0)[0]) == 4
    assert isinstance(stored["error"], Error) and isinstance(stored["error"], OSError)


def test_no_other_module_is_made_up():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("libdescriptor.learning.loss")
