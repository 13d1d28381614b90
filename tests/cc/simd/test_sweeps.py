"""Loops over arrays, on SIMD lanes and with their arrays rewound, against dual numbers."""

import os
from pathlib import Path
from unittest import mock

import pytest

from libdescriptor.cc.simd.edges import Interior
from libdescriptor.cc.simd.lanes import Lanes
from libdescriptor.cc.simd.packing import _Packing
from libdescriptor.compiler.autodiff import rewinding
from libdescriptor.compiler.backend.target import host_target
from tests.cc.openmp.threads import compare, needs_libomp
from tests.cc.simd import sweeps

SEEDS = range(*map(int, os.environ.get("LIBDESCRIPTOR_TEST_SWEEPS", "1-7").split("-")))


def check(shop, monkeypatch, seed, flags):
    if seed % 2:
        monkeypatch.setenv("LIBDESCRIPTOR_TAPE_BUDGET", "0.001")
    if seed % 5 < 2:
        monkeypatch.setattr(
            rewinding, "_LEAST_READS", 0
        )  # Wherever it can be done, and not only where it pays.
    main = f"int main() {{ CHECK(random{seed}, {1 + (seed % 6 == 5)}); }}"
    shop.write(random_cpp=sweeps.PRELUDE + sweeps.program(seed) + main)
    compare(shop, "random.cpp", ["-fno-math-errno", *flags], rounds=1)


def spy(kind, name):
    return mock.patch.object(kind, name, autospec=True, side_effect=getattr(kind, name))


def test_a_program_that_meets_every_pass(shop, monkeypatch):
    with (
        spy(_Packing, "build") as pack,
        spy(Lanes, "add_together") as chain,
        spy(Lanes, "_masked") as mask,
        spy(Interior, "_simplify") as edges,
        spy(rewinding.Rewinding, "undo") as undo,
    ):
        check(shop, monkeypatch, 36, ["-O2", "-march=native"])
    assert pack.called and chain.called and edges.called
    assert mask.called == host_target().has("avx")
    assert undo.call_args.args[0].olds


@pytest.mark.slow
@needs_libomp
@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(shop, monkeypatch, seed):
    flags = [["-O2", "-march=native"], ["-O3"], ["-O3", "-march=native"], ["-O1", "-march=native"]][seed % 4]
    flags += ["-DVALUE_UNUSED"] * (seed % 7 < 4)
    check(shop, monkeypatch, seed, [*flags, "-fopenmp" if seed % 3 == 0 else "-fopenmp-simd"])


@pytest.mark.parametrize("flags", ["", pytest.param("-march=native", marks=pytest.mark.slow)])
def test_loops_that_only_seem_free(shop, monkeypatch, flags):
    monkeypatch.setenv("LIBDESCRIPTOR_TAPE_BUDGET", "0.001")
    monkeypatch.setenv("MALLOC_PERTURB_", "165")
    printed = shop.output(f"-O2 -fno-math-errno -fopenmp-simd {flags}", Path(__file__).with_name("traps.cpp"))
    errors = dict(map(str.split, printed.splitlines()))
    assert len(errors) == 12
    assert {name: error for name, error in errors.items() if not float(error) < 1e-11} == {}
