"""OpenMP's constructs, against the serial program."""

import pytest

from tests.cc.openmp.threads import HERE, compare, needs_libomp

pytestmark = needs_libomp


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(("part", "level"), [(0, "-O2"), slow(1, "-O2"), slow(2, "-O1"), slow(0, "-O0")])
def test_constructs(shop, part, level):
    compare(shop, HERE / "constructs.cpp", [level, f"-DPART={part}"], rounds=10)
