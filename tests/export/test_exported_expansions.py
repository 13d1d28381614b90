"""ACE and MTP models in an unmodified LAMMPS, against their own pair styles."""

import pytest

import libdescriptor as ld
from benchmarks.common.kim import Collection
from tests.calculators import expansions
from tests.calculators.cases import assert_close
from tests.export.test_simulators import alloy, in_lammps


@pytest.mark.slow
@pytest.mark.parametrize("name", ["zbl.yace", "ours.mtp"])
def test_two_ranks_agree_with_the_models_own_pair_style(tmp_path, name):
    path, collection = expansions.saved(tmp_path, name), Collection(tmp_path)
    expected = expansions.in_lammps(path, ["Si", "Ge"], alloy())
    collection.install(ld.load(path, ["Si", "Ge"]).export(tmp_path / "sources" / "exported"))
    results = in_lammps(collection, "exported", alloy(), 2)
    assert "on 2 procs" in results["output"]
    for key, value in expected.items():
        assert_close(results[key], value, 1e-8)
