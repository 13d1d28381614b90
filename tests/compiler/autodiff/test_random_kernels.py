"""Random kernels through the whole compiler, at full width and at width 1, against dual numbers."""

import ctypes
import os

import numpy as np
import pytest

from libdescriptor.compiler.backend.target import host_target
from libdescriptor.compiler.kernels.abi import KernelSource
from tests.compiler.autodiff.programs import HEAD, oracle
from tests.compiler.autodiff.random_programs import SHARED, kernel
from tests.compiler.kernels.gangs import PARAMETERS, neighbourhoods, run

ARGUMENTS = "int n, const real* r, const int* species, int center, const real* p"
ATOMS = neighbourhoods()
for positions, _ in ATOMS[::2] + ATOMS[1::4]:
    positions[:1, ::2] = 0, 1
FIRST, LAST = map(int, os.environ.get("LIBDESCRIPTOR_TEST_KERNELS", "0-6").split("-"))


def text(seed, name):
    helpers, body = kernel(seed)
    return f'{helpers}extern "C" real {name}({ARGUMENTS}) {body}'


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    entries = (
        f'{text(seed, f"k{seed}")} extern "C" void at{seed}({ARGUMENTS}, real* e) '
        f"{{ *e = k{seed}(n, r, species, center, p); }}\n"
        for seed in range(FIRST, LAST)
    )
    return oracle(SHARED + "".join(entries), tmp_path_factory.mktemp("kernels"))


def expected(function, r, species, direction):
    """The energy, its gradient by r and then the parameters, and the gradient's change as r moves."""
    point, columns = np.append(r, PARAMETERS), []
    for unit in np.eye(len(point)):
        numbers = np.column_stack([point, unit, np.append(direction, 0 * PARAMETERS), 0 * unit])
        columns.append(np.zeros(4))
        x, s, p, e = (
            ctypes.c_void_p(a.ctypes.data) for a in (numbers, species, numbers[r.size :], columns[-1])
        )
        function(len(r), x, s, 1, p, e)
    values, gradient, _, change = np.transpose(columns)
    return values[:1], gradient[: r.size], gradient[r.size :], change[: r.size]


def assert_close(actual, right):
    actual, right = (np.concatenate([np.ravel(x) for x in xs]) for xs in (actual, right))
    np.testing.assert_allclose(actual, right, rtol=0, atol=1e-10 * (1 + np.abs(right).max()))


@pytest.mark.parametrize(
    "seed", [pytest.param(k, marks=[] if k == 1 else [pytest.mark.slow]) for k in range(FIRST, LAST)]
)
def test_random_kernel(seed, theirs):
    whole = "typedef double real;\n" + HEAD + SHARED + text(seed, "energy")
    source = KernelSource("case.cpp", whole, "energy", 2, 1, len(PARAMETERS))
    moves = [np.random.default_rng(k).normal(size=r.shape) for k, (r, _) in enumerate(ATOMS)]
    right = [expected(theirs[f"at{seed}"], *atom, move) for atom, move in zip(ATOMS, moves, strict=True)]
    energies, by_r, by_parameters, changes = zip(*right, strict=True)
    for target in (host_target(), host_target().with_width(1)):
        found = run(source, ATOMS, ["out", "r_bar", "parameters_bar"], target=target)
        assert_close(found["out"], energies)
        assert_close(found["r_bar"], by_r)
        assert_close([found["parameters_bar"]], [sum(by_parameters)])
    assert_close(run(source, ATOMS, ["r_bar_dot"], {"r_dot": moves})["r_bar_dot"], changes)
