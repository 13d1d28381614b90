"""The options `precision` and `device` reach every kernel, and last."""

import copy
import json
import pickle

import numpy as np
import pytest

import libdescriptor as ld
from libdescriptor.errors import InputError
from tests.calculators.cases import ROOT, attach, diamond

SW = ROOT / "potentials/classical/Si.sw"


def precisions(calc):
    return {calc.precision, *(x.precision for x in calc.terms), calc._model.execution.precision}


def soap(**options):
    return ld.SOAP(["Si"], cutoff=4.0, n_max=2, l_max=1, **options)


@pytest.mark.parametrize("make", [ld.EnzymeSW, soap])
@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"precision": "single"}, "unknown precision 'single'.*double, mixed"),
        ({"precision": 32}, "unknown precision 32"),
        ({"device": "gpu"}, "unknown device 'gpu'.*cpu, cuda, emulated"),
        ({"device": "cuda:x"}, "unknown device"),
    ],
)
def test_a_bad_option_is_refused_and_changes_nothing(make, option, message):
    with pytest.raises(InputError, match=message):
        make(**option)
    made = make()
    with pytest.raises(InputError, match=message):
        made.set(**option)
    assert (made.device, made.precision) == ("cpu", "double")


def test_a_calculator_keeps_its_precision():
    commands = ["pair_style sw", f"pair_coeff * * {SW} Si"]
    for calc in ld.load(SW, precision="mixed"), ld.from_lammps(commands, precision="mixed"):
        assert precisions(pickle.loads(pickle.dumps(calc))) == precisions(copy.deepcopy(calc)) == {"mixed"}
        assert calc.todict()["precision"] == "mixed"
        assert calc.set(precision="double", threads=1) == {"precision": "double", "threads": 1}
        assert "precision" not in calc.todict()
        assert set(calc.__getstate__()["options"]) == {"threads", "skin", "max_neighbors"}


def test_a_sum_has_one_precision():
    plain = ld.EnzymeSW()
    total = plain + ld.EnzymeSW(precision="mixed")
    assert (precisions(total), plain.precision) == ({"mixed"}, "double")
    total.set(precision="double")
    assert precisions(total) == {"double"}
    total.terms[0].set(precision="mixed")
    total.todict()
    assert precisions(total) == precisions(pickle.loads(pickle.dumps(total))) == {"mixed"}


def test_a_descriptor_keeps_its_precision():
    descriptor = soap()
    plain = descriptor.to_dict()
    descriptor.set(precision="mixed")
    stored = json.loads(json.dumps(descriptor.to_dict()))
    for twin in ld.Descriptor.from_dict(stored), pickle.loads(pickle.dumps(descriptor)):
        assert twin.precision == twin._kernel().execution.precision == "mixed"
    assert ld.Descriptor.from_dict(stored, precision="double").to_dict() == plain
    layers = {"Si": [("linear", np.ones((1, descriptor.width)), [0.0])]}
    assert ld.NeuralPotential(descriptor, layers).precision == "mixed"
    assert ld.NeuralPotential(descriptor, layers, precision="double").precision == "double"


def test_a_parameter_may_be_called_precision():
    def energy(d, precision):
        return precision * d

    calc = ld.PairPotential(energy, 3.0, ["Si"], {"precision": 1.0}, precision="mixed")
    calc.set(precision=2.0)
    assert (calc.parameters["precision"], calc.precision) == (2.0, "mixed")


def test_fitting_and_export_ask_for_double(tmp_path):
    calc, frame = ld.EnzymeSW(precision="mixed"), attach(diamond(rattle=0.1), ld.EnzymeSW())
    frame.get_forces()
    with pytest.raises(InputError, match='fit needs precision="double"'):
        ld.fit(calc, [frame], parameters=["A"])
    with pytest.raises(InputError, match='export needs precision="double"'):
        calc.export(tmp_path / "model")
