"""NEP and n2p2 models in an unmodified LAMMPS, against their own programs."""

import pytest

from benchmarks.common.kim import Collection
from tests.calculators.cases import assert_close
from tests.calculators.networks import MODELS
from tests.export.test_simulators import alloy, in_lammps


@pytest.mark.slow
@pytest.mark.parametrize("name", ["flexible", "small"], ids=["NEP", "n2p2"])
def test_two_ranks_agree_with_the_models_own_program(tmp_path, name):
    model, collection = MODELS[name], Collection(tmp_path)
    expected = model.oracle(path := model.save(tmp_path), alloy())
    collection.install(model.load(path).export(tmp_path / "sources" / name))
    results = in_lammps(collection, name, alloy(), 2)
    assert "on 2 procs" in results["output"]
    for key, value in expected.items():
        assert_close(results[key], value, 1e-8)
