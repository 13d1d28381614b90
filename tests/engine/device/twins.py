"""A calculator or a descriptor on a device, beside its twin on the CPU."""

import copy

import numpy as np
from ase import Atoms

from libdescriptor.compiler.kernels.request import FORCES
from tests.calculators.cases import STRUCTURES, diamond

CUBE = diamond(rattle=0.2).positions
SHAPES = STRUCTURES | {
    "wire": Atoms("Si8", CUBE, cell=[[0, 0, 0], [1.0, 5.3, 0.7], [0, 0, 0]], pbc=[False, True, False]),
    "left-handed": Atoms("Si8", CUBE, cell=[[0, 5.4, 0], [5.4, 0, 0], [16.5, -11, 5.4]], pbc=True),
    "far away": Atoms(
        "Si8", CUBE + 5.431 * np.arange(-12, 12).reshape(8, 3) * 40, cell=[5.431] * 3, pbc=True
    ),
    "in a void": Atoms("Si8", CUBE - 2, cell=[900, 5000, 70], pbc=True),
    "far apart": Atoms("Si16", np.concatenate([CUBE, CUBE[::-1] - 3e4])),
    "several bins": diamond((4, 3, 2), rattle=0.4),
    "own neighbour": Atoms("Si", cell=[[2.3, 0, 0], [1.1, 2.4, 0], [0.4, 0.9, 2.2]], pbc=True),
    "lone": Atoms("Si"),
    "empty": Atoms(),
    "empty cell": Atoms(cell=[1e-3] * 3, pbc=True),
}


def on(device, original, **options):
    twin = copy.deepcopy(original)
    twin.set(device=device, **options)
    return twin


def mixed(atoms, symbols):
    atoms = atoms.copy()
    atoms.symbols = [symbols[(k + k // 3) % len(symbols)] for k in range(len(atoms))]
    return atoms


def assert_same(actual, expected, tolerance=1e-10):
    """Arrays, or lists and dictionaries of them, relative to the largest entry of each."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, tolerance)
    elif expected is not None:
        assert np.shape(actual) == np.shape(expected)
        assert np.isfinite(expected).all()
        scale = max(np.abs(expected).max(initial=0), 1e-3)
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)


def results(calc, atoms):
    calc.calculate(atoms, ["stresses"])
    return calc.results


def assert_same_results(calc, device, structures):
    twin = on(device, calc)
    for atoms in structures:
        assert_same(results(twin, atoms), results(calc, atoms))
    assert twin._tracker.builds > 0
    assert not any(FORCES in kernel._code for kernel in twin._model.kernels), "the CPU did the work"
    return twin


def noise(*shape):
    return np.random.default_rng(sum(shape)).normal(size=shape)
