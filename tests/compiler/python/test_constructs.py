"""Each construct, compiled, against CPython running the same function."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms

import libdescriptor as ld

GROUPS = runpy.run_path(str(Path(__file__).with_name("constructs.py")))["GROUPS"]
RANDOM = runpy.run_path(str(Path(__file__).with_name("random_kernels.py")))
CUTOFF = 2.6
PARAMETERS = {
    "count": 3,
    "A": np.array([[0.3, 1.1], [-0.7, 0.4]]),
    "L": np.arange(8.0).reshape(2, 2, 2) ** 2 / 9 - 1,
}


def digest(value):
    """Two numbers that depend on every entry and on its place."""
    flat = np.ravel(np.array(value, dtype=float))
    return [np.sum(flat * (2 + np.cos(np.arange(len(flat))))), len(flat)]


def batch(cases):
    def describe(r, species, center, **parameters):
        # Many cases depend on the neighbours' order, which is arbitrary. So the kernel reports it.
        order = np.zeros(8)
        order[: len(r)] = r[:, 0]
        return np.append(np.array([digest(f(r.copy(), species, center, **parameters)) for f in cases]), order)

    return describe


def cluster():
    """Atoms with from 0 to 7 neighbours."""
    positions = np.random.default_rng(3).uniform(0, 5.0, (12, 3))
    far = [(20, 0, 0), (0, 20, 0), (1.23, 21.11, 0.57)]
    return Atoms("SiC" * 7 + "C", [*positions, *far])


def in_cpython(function, atoms, seen):
    rows = []
    codes = (atoms.numbers == 6).astype(int)
    for i, order in enumerate(seen[:, -8:]):
        r = atoms.positions - atoms.positions[i]
        chosen = [np.argmin(abs(r[:, 0] - x)) for x in order if x]
        assert len(chosen) == np.sum(np.linalg.norm(r, axis=1) < CUTOFF) - 1
        rows.append(function(r[chosen], codes[chosen], int(codes[i]), **PARAMETERS, cutoff=CUTOFF))
    return np.array(rows)


@pytest.mark.parametrize(
    "group", [pytest.param(x, marks=pytest.mark.slow) if x in ("lists", "products") else x for x in GROUPS]
)
def test_values(group):
    cases, atoms = GROUPS[group], cluster()
    function = batch(cases)
    found = ld.Descriptor(function, CUTOFF, ["Si", "C"], 2 * len(cases) + 8, PARAMETERS).compute(atoms)
    expected = in_cpython(function, atoms, found)
    assert {0, 1, 2, 3, 8} <= set(np.count_nonzero(found[:, -8:], axis=1))
    for i, case in enumerate(cases):
        own = slice(2 * i, 2 * i + 2)
        np.testing.assert_allclose(found[:, own], expected[:, own], 1e-11, 1e-12, err_msg=case.__name__)


@pytest.mark.slow
@pytest.mark.parametrize("case", [x for cases in GROUPS.values() for x in cases], ids=lambda x: x.__name__)
def test_derivatives(case):
    atoms, function, rng = cluster(), batch([case]), np.random.default_rng(0)
    descriptor = ld.Descriptor(function, CUTOFF, ["Si", "C"], 10, PARAMETERS)
    seen = descriptor.compute(atoms)
    weights, step = rng.normal(size=seen.shape), 1e-6 * rng.normal(size=(len(atoms), 3))
    ends = [Atoms(atoms.numbers, atoms.positions + sign * step) for sign in (1, -1)]
    expected = (
        np.sum(weights * (in_cpython(function, ends[0], seen) - in_cpython(function, ends[1], seen))) / 2
    )
    assert np.sum(descriptor.vjp(atoms, weights) * step) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("seed", [0, *(pytest.param(x, marks=pytest.mark.slow) for x in range(1, 10))])
def test_random_kernels(seed, tmp_path):
    (tmp_path / "random.py").write_text(RANDOM["module"]([seed]))
    function, atoms = batch([runpy.run_path(str(tmp_path / "random.py"))[f"kernel_{seed}"]]), cluster()
    try:
        found = ld.Descriptor(function, CUTOFF, ["Si", "C"], 10).compute(atoms)
    except ld.CompileError as error:
        assert seed and re.search("another name|a new list", str(error))
    else:
        np.testing.assert_allclose(found, in_cpython(function, atoms, found), 1e-9, 1e-12)
