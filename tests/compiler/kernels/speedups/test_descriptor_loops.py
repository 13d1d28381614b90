"""What the compiler does for the loops of descriptors, on kernels that aren't ours: against g++."""

from dataclasses import replace

import numpy as np
import pytest

from libdescriptor.compiler.backend.target import host_target
from libdescriptor.compiler.kernels.pipeline import build
from tests.compiler.kernels.gangs import (
    PARAMETERS,
    Failed,
    neighbourhoods,
    reference,
    request,
    run,
    source,
)
from tests.compiler.kernels.test_kernels_differentiate import assert_close, check_gradient, check_other_modes

EACH = """for (int j = 0; j < n; ++j) {
    const double x = r[3 * j], y = r[3 * j + 1], u = x * x + y * y + r[3 * j + 2] * r[3 * j + 2];"""
SQUARES = "for (int k = 0; k < 60; ++k) out[k % 3] += s[k] * s[k];"


def describe(term, before="", after=""):
    return source(f"DESCRIBE {{ {before} {EACH} {term} }} {after} }}")


def sums(term, before=""):
    return describe(f"{before} for (int k = 0; k < 60; ++k) {term};", "double s[60] = {};", SQUARES)


def stage(kernel, name, wants=("out",)):
    """The ops after a stage, or after the last."""
    found = {}

    def watch(stage, function):
        found[stage] = list(function.body.walk())

    module, info = build(kernel, request(wants), host_target(), watch)
    return found.get(name) or list(module.functions[info.symbol].body.walk())


def count(ops, name):
    return sum(op.name == name for op in ops)


TRIANGLE = """for (int l = 0; l < L; ++l) {
    double t = std::exp(-p[l % 6] * u);
    for (int m = l * l; m < (l + 1) * (l + 1); ++m) out[m % 3] += t *= 0.3 * x;
}"""
CASES = {
    "a triangle": describe(TRIANGLE, "constexpr int L = 11;"),
    "many sums": sums("s[k] += std::exp(-0.1 * k * p[species[j]] * u) * x"),
    "many sums that carry a value": sums("s[k] += t *= 0.5 * y + 0.1", "double t = std::sin(p[1] * x);"),
    "many sums that read each other": sums("s[k] += 0.1 * std::sin(s[(k + 7) % 60] + p[0] * x)"),
    "a cutoff function": describe(
        "if (std::sqrt(u) < p[2]) out[0] += x * std::cos(M_PI * std::sqrt(u) / p[2]);"
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_stay_right(name, tmp_path):
    check_gradient(CASES[name], reference(CASES[name], tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_other_modes_agree(name, tmp_path):
    check_other_modes(CASES[name], tmp_path)


@pytest.mark.parametrize(("degrees", "loops"), [(11, 1), (60, 3)])
def test_a_triangle_is_unrolled_while_it_is_small(degrees, loops):
    found = stage(describe(TRIANGLE, f"constexpr int L = {degrees};"), "translated")
    assert count(found, "for") + count(found, "while") == loops


def test_a_mistake_in_an_unrolled_triangle_is_caught():
    term = "for (int l = 0; l < 11; ++l) for (int m = 0; m <= l; ++m) t[l * (l + 1) / 2 + m] += x;"
    with pytest.raises(Failed, match="outside"):
        run(describe(term, "double s[65] = {}, *t = s;", SQUARES), neighbourhoods(), ["out"])


def test_an_array_of_sums_is_not_carried_by_the_loop():
    kernel = describe("for (int k = 0; k < 8; ++k) s[k] += std::sin(k * x);", "double s[60] = {};", SQUARES)
    assert max(len(op.results) for op in stage(kernel, "translated") if op.name == "for") == 0


def test_an_atoms_bits_do_not_depend_on_its_gang():
    kernel, atoms = CASES["many sums"], neighbourhoods([9] * 16 + [0, 3, 4, 5, 14, 22, 7, 8])
    order = np.random.default_rng(0).permutation(len(atoms))
    together = np.array(run(kernel, atoms, ["out"])["out"])
    assert np.array_equal(run(kernel, [atoms[i] for i in order], ["out"])["out"], together[order])


@pytest.mark.parametrize(
    ("test", "angle", "is_series"),
    [
        ("d < p[2]", "M_PI * d / p[2]", True),
        ("!(u >= p[2] * p[2])", "d * (-0.5 * M_PI / p[2])", True),
        ("d <= 2.0", "1.5 * d", True),
        ("d <= 2.0", "1.6 * d", False),
        ("d > p[0]", "M_PI * d / p[0]", False),
        ("d < p[2]", "M_PI * d / p[0]", False),
        ("u < p[5]", "M_PI * d / p[5]", False),
        ("d < p[2] || x > 0", "M_PI * d / p[2]", False),
    ],
)
def test_a_cosine_is_a_series_only_where_a_branch_bounds_it(test, angle, is_series, tmp_path):
    kernel = describe(f"const double d = std::sqrt(u); if ({test}) out[0] += std::cos({angle});")
    assert count(stage(kernel, "safe"), "cos") == (not is_series)
    if is_series:
        atoms, values = neighbourhoods([1] * 200), reference(kernel, tmp_path)
        expected = [values(*atom, PARAMETERS) for atom in atoms]
        np.testing.assert_allclose(run(kernel, atoms, ["out"])["out"], expected, rtol=0, atol=1.5e-15)


def test_the_root_of_a_negative_number_stays_nan_in_a_cosine():
    kernel = describe("if (u - 9 < p[2] * p[2]) out[0] += std::cos(M_PI * std::sqrt(u - 9) / p[2]);")
    assert np.isnan(run(kernel, neighbourhoods([1]), ["out"])["out"][0][0])


def test_rows_share_work_for_as_long_as_their_pattern_holds(tmp_path):
    rows = "for (int k = 0; k < 12; ++k) out[k % 3] += std::exp(-p[k] * u) * std::pow(u, p[12 + k]);"
    usual = np.array([0.5, 0.7] * 6 + [1, 2, 5] * 4)
    kernel = replace(
        describe(rows),
        parameters=24,
        frozen=((0, 24),),
        same=tuple((k, k % 2) for k in range(2, 12)),
        whole=tuple((k, int(usual[k])) for k in range(12, 24)),
    )
    found = stage(kernel, "safe")
    assert (count(found, "exp"), count(found, "pow")) == (2 + 1, 1)  # The last are the plain loop's.
    atoms, values = neighbourhoods(), reference(kernel, tmp_path)
    for parameters in (usual, *(usual + 0.25 * np.eye(24))):
        expected = [values(*atom, parameters) for atom in atoms]
        assert_close(run(kernel, atoms, ["out"], parameters=parameters)["out"], expected, 1e-13)
