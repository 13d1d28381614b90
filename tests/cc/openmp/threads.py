"""Building programs on threads.hpp, and comparing them with their serial text on dual numbers."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from libdescriptor.cc.openmp import libomp
from libdescriptor.errors import MissingDependencyError

HERE = Path(__file__).parent


def has_libomp():
    try:
        libomp.linking(["-fopenmp"])
    except MissingDependencyError:
        return False
    return "absent" not in libomp.header_flags(["-fopenmp"])[-1]


needs_libomp = pytest.mark.skipif(not has_libomp(), reason="libomp is not installed")


def rows(printed):
    for name, n, what, threads, *numbers in map(str.split, printed.splitlines()):
        yield (name, n, what), threads, np.array(numbers, float)


def compare(shop, source, flags, rounds):
    if shutil.which("g++") is None:
        pytest.skip("g++ is not installed")
    shop.run(
        "g++",
        "-std=c++17",
        "-w",
        "-DORACLE",
        f"-I{HERE}",
        *(x for x in flags if x[:2] == "-D"),
        source,
        "-o",
        "oracle",
    )
    right = {key: numbers for key, _, numbers in rows(shop.run("./oracle").stdout)}
    shop.cc("-std=c++17 -w -o program", f"-I{HERE}", *flags, source)
    found = list(rows(shop.run("env", f"ROUNDS={rounds}", "OMP_WAIT_POLICY=passive", "./program").stdout))
    assert {key[:2] for key, *_ in found} == {key[:2] for key in right}
    wrong = {
        f"{' '.join(key)} on {threads}"
        for key, threads, numbers in found
        if not np.abs(numbers - right[key]).max() <= 1e-12 * (1 + np.abs(right[key]).max())
    }
    assert not wrong, sorted(wrong)
