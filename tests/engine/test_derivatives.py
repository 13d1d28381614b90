"""Every operation of Kernel on a compiled kernel with `prepare`, against finite differences."""

import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from numpy.testing import assert_allclose, assert_array_equal

from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.engine.kernel import Kernel
from libdescriptor.engine.results import Tangents
from libdescriptor.errors import InputError, KernelError

# It isn't invariant under rotation, so that a transposed strain can't pass.
TEXT = """
#include <cmath>
extern "C" const int derived_size = 4;
extern "C" void prepare(const double* p, double* derived) {
    derived[0] = std::sqrt(p[0]) * p[1];
    derived[1] = p[1] * p[1];
    derived[2] = p[0] + p[1] * p[2];
    derived[3] = 1 / (p[2] * p[2]);
}
extern "C" void describe(int n, const double* r, const int* species, int center, const double* d,
                         double* out) {
    double rho = 0, lean = 0;
    for (int j = 0; j < n; ++j) {
        const double x = r[3 * j], y = r[3 * j + 1], z = r[3 * j + 2];
        const double gap = 1 - (x * x + y * y + z * z) * d[3], weight = gap * gap * gap * gap;
        rho += d[species[j]] * weight;
        lean += (x + 0.3 * y * z) * weight;
    }
    for (int k = 0; k < LD_OUTPUTS; ++k) out[k] = (rho + k + center) * (rho * d[2] + lean * (k + 1));
}
"""
OUTPUTS = 4
PARAMETERS = np.array([0.7, 1.3, 3.9])


@pytest.fixture(scope="module")
def kernel():
    return Kernel(KernelSource("lean.cpp", TEXT, "describe", 2, OUTPUTS, 3), ["Si", "C"], PARAMETERS)


class Case:
    """Structures, and a random direction in all that their values depend on."""

    def __init__(self, kernel, structures):
        self.kernel, self.structures = kernel, structures
        self.neighbors = kernel.neighbors_of(structures, skin=0.2)
        self.owner = np.repeat(np.arange(len(structures)), [len(atoms) for atoms in structures])
        rng = np.random.default_rng(0)
        count = len(self.owner)
        self.tangents = Tangents(
            rng.normal(size=(count, 3)), rng.normal(0, 0.3, (len(structures), 3, 3)), rng.normal(size=3)
        )
        self.cotangent, self.cotangent_tangent = rng.normal(size=(2, count, OUTPUTS))

    def only(self, *names):
        return Tangents(**{name: getattr(self.tangents, name) for name in names})

    def moved(self, tangents, step):
        """The kernel, the list and 1 + ε, a step along the tangents."""
        zeros = [np.zeros_like(tangent) for tangent in self.tangents]
        x, strain, p = (zero if t is None else step * t for t, zero in zip(tangents, zeros, strict=True))
        deformation = np.eye(3) + strain
        structures = [
            Atoms(
                atoms.numbers,
                (atoms.positions + x[self.owner == s]) @ deformation[s],
                cell=atoms.cell.array @ deformation[s],
                pbc=atoms.pbc,
            )
            for s, atoms in enumerate(self.structures)
        ]
        kernel = copy.copy(self.kernel)
        kernel.set_parameters(PARAMETERS + p)
        return kernel, kernel.neighbors_of(structures), deformation

    def values_slope(self, tangents):
        def values(step):
            kernel, neighbors, _ = self.moved(tangents, step)
            return kernel.values(neighbors)

        return slope(values)


@pytest.fixture(scope="module")
def case(kernel, alloy):
    slab = alloy(seed=1)
    slab.pbc[2], slab.cell[2] = False, 0
    return Case(kernel, [alloy(), bulk("C", "fcc", a=3.6), Atoms("Si"), slab])


def slope(function, h=1e-5):
    return (8 * (function(h) - function(-h)) - (function(2 * h) - function(-2 * h))) / (12 * h)


def close(actual, expected, tolerance=1e-8):
    assert np.abs(expected).max() > 0.1
    assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("name", Tangents._fields)
def test_jvp_and_vjp(kernel, case, name):
    jvp = kernel.jvp(case.neighbors, case.only(name))
    close(jvp, case.values_slope(case.only(name)))
    adjoint = getattr(kernel.vjp(case.neighbors, case.cotangent, parameters=True), name)
    close(np.sum(adjoint * getattr(case.tangents, name)), np.sum(case.cotangent * jvp), 1e-12)


@pytest.mark.parametrize("names", [["positions"], ["strain"], ["parameters"], Tangents._fields], ids="+".join)
def test_the_tangent_of_a_vjp(kernel, case, names):
    tangents = case.only(*names)

    def adjoints(step):
        moved, neighbors, deformation = case.moved(tangents, step)
        x, strain, p = moved.vjp(neighbors, case.cotangent + step * case.cotangent_tangent, parameters=True)
        # Back from the strained structure's own variables to those before the strain.
        x = np.einsum("nb,nab->na", x, deformation[case.owner])
        return np.concatenate([x.ravel(), np.linalg.solve(deformation.transpose(0, 2, 1), strain).ravel(), p])

    values_dot, got = kernel.vjp_tangent(
        case.neighbors, tangents, case.cotangent, case.cotangent_tangent, parameters=True
    )
    close(values_dot, case.values_slope(tangents))
    close(np.concatenate([array.ravel() for array in got]), slope(adjoints))


def test_the_jacobian_by_either_mode(kernel, case):
    # Reverse mode serves atoms with many neighbours, and forward mode those with few.
    for each in case, Case(kernel, [Atoms("SiCSi", [(0, 0, 0), (1, 1, 1), (9, 9, 9)])]):
        jacobian = kernel.jacobian(each.neighbors)
        close(jacobian @ each.tangents.positions.ravel(), each.values_slope(each.only("positions")).ravel())


def test_the_hessian(kernel, case):
    def gradient(step):
        moved, neighbors, _ = case.moved(case.only("positions"), step)
        return moved.vjp(neighbors, case.cotangent, parameters=True).positions.ravel()

    hessian = kernel.hessian(case.neighbors, case.cotangent).toarray()
    close(hessian @ case.tangents.positions.ravel(), slope(gradient))
    close(hessian, hessian.T, 1e-13)


def test_prepare(kernel, case):
    assert_allclose(kernel.derived(), [0.7**0.5 * 1.3, 1.3**2, 0.7 + 1.3 * 3.9, 3.9**-2], rtol=1e-14)
    bad = copy.deepcopy(kernel)
    bad.set_parameters([-1, 1, 3])
    with pytest.raises(KernelError, match=r"lean\.cpp:4: .* value from prepare that is not finite"):
        bad.values(case.neighbors)
    assert_array_equal(kernel.parameters, PARAMETERS)


def test_a_pickle_works_in_a_spawned_process(kernel):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_array_equal(pool.submit(kernel.derived).result(), kernel.derived())


def test_pickles_of_each_version(kernel, case):
    old = pickle.loads(Path(__file__).with_name("kernel-1.pickle").read_bytes())
    assert_array_equal(old.values(case.neighbors), kernel.values(case.neighbors))
    with pytest.raises(InputError, match="newer release"):
        Kernel.__new__(Kernel).__setstate__(kernel.__getstate__() | {"version": 2})


def test_an_infinite_slope_that_meets_a_zero_falls_back_to_the_careful_code():
    text = """
    #include <cmath>
    extern "C" double energy(int n, const double* r, const int*, int, const double* p) {
        double sum = 0;
        for (int j = 0; j < n; ++j) sum += r[3 * j] * r[3 * j] * (1 + std::sqrt(p[0] * r[3 * j] * r[3 * j]));
        return sum;
    }
    """
    kernel = Kernel(KernelSource("root.cpp", text, "energy", 1, 1, 2), ["H"], [1.0, 3.0])
    neighbors = kernel.neighbors_of([Atoms("H2", [(0, 0, 0), (2, 0, 0)])])
    stretch = Tangents([(0, 0, 0), (1, 0, 0)])
    assert_allclose(kernel.jvp(neighbors, stretch), [[16], [16]], rtol=1e-15)
    assert [mode.plain_products for mode in kernel._code] == [True]
    kernel.set_parameters([0.0, 3.0])
    assert_allclose(kernel.jvp(neighbors, stretch), [[4], [4]], rtol=1e-15)
    assert [mode.plain_products for mode in kernel._code] == [True, False]
