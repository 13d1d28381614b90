"""The C++ library's containers and Eigen's eigenproblems, against differences."""

import os
from pathlib import Path

import numpy as np
import pytest

from libdescriptor import ad
from tests.cc.test_shortcuts import assert_all_right

HERE = Path(__file__).parent
pytestmark = pytest.mark.slow
needs_eigen = pytest.mark.skipif(not os.path.isdir("/usr/include/eigen3"), reason="apt install libeigen3-dev")


def test_containers_that_move_their_nodes(shop):
    assert_all_right(shop.output("-O2", HERE / "containers.cpp"), 20)


@needs_eigen
def test_eigenproblems_that_need_no_iteration_or_have_repeated_values(shop):
    shop.cc("-O0 -I/usr/include/eigen3", HERE / "eigenvalues.cpp")
    done = shop.run("./a.out")
    assert_all_right(done.stdout, 60)
    assert done.stderr.count("found a repeated eigenvalue") == 1


@needs_eigen
def test_eigen_for_this_processor_from_python():
    module = ad.load(HERE / "products.cpp", flags="-march=native -DNDEBUG -I/usr/include/eigen3")
    n, rng = 21, np.random.default_rng(0)
    x, (y, dy), dx = (
        rng.normal(size=(n, n)) / 8 + 2 * np.eye(n),
        rng.normal(size=(2, n - 2, n)),
        rng.normal(size=(n, n)),
    )

    def products(x, y):
        a, b = x.T, y.T
        lower, unit = np.tril(a), np.triu(a.T, 1) + np.eye(n)
        parts = [np.linalg.solve(lower @ unit, b), b.T @ np.linalg.inv(lower), a @ b, b.T @ a.T]
        return np.concatenate([part.T.ravel() for part in (*parts, a @ a[1], b.T @ a[:, 2])])

    right = products(x + 1e-30j * dx, y + 1e-30j * dy).imag * 1e30
    seed = rng.normal(size=len(right))
    by_x, by_y = ad.vjp(module.products, wrt=(0, 1))(x, y, np.zeros_like(seed), n, seed)
    assert np.vdot(by_x, dx) + np.vdot(by_y, dy) == pytest.approx(seed @ right, rel=1e-12)

    def lowest(x):
        values, vectors = np.linalg.eigh(x)
        return abs(values).min() + abs(vectors[:, 0]).max() + abs(vectors).sum()

    right = (lowest(x + 1e-7 * dx) - lowest(x - 1e-7 * dx)) / 2e-7
    assert ad.jvp(module.lowest)(x, n, dx) == pytest.approx(right, rel=1e-6)
