"""OpenMP's constructs, and random programs of them, against the serial program."""

import os

import pytest

from tests.cc.openmp.threads import HERE, compare, needs_libomp
from tests.compiler.autodiff import random_programs

pytestmark = needs_libomp

SEEDS = range(*map(int, os.environ.get("LIBDESCRIPTOR_TEST_PARALLEL", "0-12").split("-")))
BATCH = 4


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(("part", "level"), [(0, "-O2"), slow(1, "-O2"), slow(2, "-O1"), slow(0, "-O0")])
def test_constructs(shop, part, level):
    compare(shop, HERE / "constructs.cpp", [level, f"-DPART={part}"], rounds=10)


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(len(SEEDS) // BATCH))
def test_random_programs(shop, batch):
    seeds = SEEDS[batch * BATCH :][:BATCH]
    programs = "".join(map(random_programs.parallel_program, seeds))
    checks = "".join(f"CHECK(random{seed}, {2 if seed % 8 == 1 else 1});" for seed in seeds)
    shop.write(random_cpp=f'#include "threads.hpp"\n{random_programs.SHARED}{programs}int main() {{ {checks} }}')
    flags = [["-O2", "-march=native"], ["-O3"], ["-O0"]][seeds[0] // BATCH % 3]
    compare(shop, "random.cpp", flags, rounds=5)
