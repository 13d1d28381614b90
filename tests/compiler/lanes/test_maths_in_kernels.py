"""What kernels share of their maths, and that they are still right to the second derivative."""

import re

import mpmath as mp
import numpy as np
import pytest
from ase import Atoms

from libdescriptor import Potential

KERNEL = """#include <cmath>
using namespace std;
extern "C" double energy(int n, const double* r, const int* species, int, const double* p) {
    double e = 0, a = p[0];
    for (int j = 0; j < n; ++j) {
        const double x = r[3 * j], y = r[3 * j + 1], z = r[3 * j + 2], d = sqrt(x * x + y * y + z * z);
        e += 0.5 * (FORMULA);
    }
    return e;
}
"""
A, TABLE = 0.7, [7.0, -2.5]


def coulomb(d):
    return mp.erfc(A * d) / d + mp.exp(-((A * d) ** 2))


# The formula, the same for mpmath, and how many of each op its forces may have.
CASES = {
    "erfc(a * d) / d + exp(-a * a * d * d)": (coulomb, {"exp": 1, "fdiv": 1}),
    "exp(-pow(d * a, 2)) + erfc(a * d) / d": (coulomb, {"exp": 1}),
    "erf(-2 * d * a) * exp(-4 * a * d * a * d)": (
        lambda d: mp.erf(-2 * A * d) * mp.exp(-4 * (A * d) ** 2),
        {"exp": 1},
    ),
    "erfc(a * d) + exp(-a * d * d) + exp(a * a * d * d) + exp(-2 * a * a * d * d)": (
        lambda d: mp.erfc(A * d) + mp.exp(-A * d * d) + mp.exp((A * d) ** 2) + mp.exp(-2 * (A * d) ** 2),
        {"exp": 4},
    ),
    "a / pow(d, 12) - pow(d, -6) + 1 / d": (lambda d: A / d**12 - d**-6 + 1 / d, {"fdiv": 1}),
    "hypot(x, y, z) * hypot(a, 2 * d, 3.0)": (lambda d: d * mp.norm([A, 2 * d, 3]), {"hypot": 2, "fmax": 0}),
    "pow(d, p[1 + species[j]])": (lambda d: (d ** TABLE[0] + d ** TABLE[1]) / 2, {}),
    "1 / pow(d, p[1 + species[j]]) + pow(d, -a)": (
        lambda d: (d ** -TABLE[0] + d ** -TABLE[1]) / 2 + d**-A,
        {"fdiv": 1},
    ),
    "pow(d, a) + pow(d, a + 1)": (lambda d: d**A + d ** (mp.mpf(A) + 1), {}),
}


def dimer(tmp_path, formula, distance):
    (tmp_path / "pair.cpp").write_text(KERNEL.replace("FORMULA", formula))
    atoms = Atoms("SiO", [(0, 0, 0), (0, 0, distance)])
    atoms.calc = Potential(tmp_path / "pair.cpp", 4.0, ["Si", "O"], {"a": A, "table": TABLE})
    return atoms


@pytest.mark.parametrize("formula", CASES)
def test_shared_work_gives_the_right_forces(formula, tmp_path, monkeypatch):
    reference, counts = CASES[formula]
    monkeypatch.setenv("LIBDESCRIPTOR_DUMP", str(tmp_path))
    atoms = dimer(tmp_path, formula, 1.3)
    found = [atoms.get_potential_energy(), atoms.get_forces()[0, 2]]
    (listing,) = (file.read_text() for file in tmp_path.glob("*r_bar*.differentiated.ir"))
    assert {name: listing.count(f"= {name} ") for name in counts} == counts
    found.append(atoms.calc.hvp(atoms, [(0, 0, 0), (0, 0, 1)])[1, 2])
    with mp.workdps(40):
        expected = [float(x) for x in mp.diffs(reference, mp.mpf(1.3), 2)]
    np.testing.assert_allclose(found, expected, rtol=1e-13)


def test_a_length_of_three_sides_is_right_where_its_square_is_not(tmp_path):
    atoms = dimer(tmp_path, "hypot(a * x, a * y, a * z) / a", 1.3)
    for scale in (1e-200, 1.0, 1e200):
        atoms.calc.set(a=scale)
        np.testing.assert_allclose(
            [atoms.get_potential_energy(), atoms.get_forces()[0, 2]], [1.3, 1], rtol=1e-14
        )


@pytest.mark.parametrize("target", ["native", "sse2"])
def test_common_functions_call_no_library(target, tmp_path, monkeypatch):
    monkeypatch.setenv("LIBDESCRIPTOR_DUMP", str(tmp_path))
    monkeypatch.setenv("LIBDESCRIPTOR_TARGET", target)
    names = "erf erfc asinh atanh cbrt floor ceil trunc round rint logb".split()
    formula = " + ".join(f"{name}(d / 4)" for name in names) + " + acosh(d) + fdim(d, a) + ldexp(d, int(d))"
    atoms = dimer(tmp_path, formula, 1.3)
    smooth = sum(getattr(mp, name)(1.3 / 4) for name in names[:5]) + mp.acosh(1.3)
    assert atoms.get_potential_energy() == pytest.approx(float(smooth) + 1 - 2 + 0.6 + 2.6, rel=1e-14)
    for file in tmp_path.glob("*r_bar*.s"):
        assert not re.findall(rf"\b(?:{'|'.join(names)}|acosh|fdim|ldexp|exp|log|hypot)\b", file.read_text())
    assert list(tmp_path.glob("*r_bar*.s"))
