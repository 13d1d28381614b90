"""Kernels as users write them, in every mode, against g++ and finite differences."""

from pathlib import Path

import numpy as np
import pytest

from libdescriptor.compiler.backend.target import host_target, missing_features, named_target
from libdescriptor.compiler.kernels.code import compile_kernel, kernel_object
from tests.compiler.kernels.gangs import PARAMETERS, neighbourhoods, reference, request, run, slope, source

LENGTH = "static double length(const double* v) { return std::sqrt(v[0]*v[0] + v[1]*v[1] + v[2]*v[2]); }\n"

CASES = {path.stem: path.read_text() for path in sorted(Path(__file__).with_name("cases").glob("*.cpp"))}
QUICK = ["compacted_vector_of_structs", "early_returns_and_breaks", "overwritten_scratch"]
ATOMS = neighbourhoods()


def cases():
    return [pytest.param(name, marks=[] if name in QUICK else [pytest.mark.slow]) for name in CASES]


def assert_close(actual, expected, tolerance):
    actual, expected = (np.concatenate([np.ravel(x) for x in xs]) for xs in (actual, expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def directions(kernel):
    rng = np.random.default_rng(1)
    return {
        "r_dot": [rng.normal(size=r.shape) for r, _ in ATOMS],
        "parameters_dot": rng.normal(size=6),
        "out_bar": [rng.normal(size=kernel.outputs) for _ in ATOMS],
        "out_bar_dot": [rng.normal(size=kernel.outputs) for _ in ATOMS],
    }


def check_gradient(kernel, values, target=None):
    seeds = directions(kernel)["out_bar"]
    found = run(kernel, ATOMS, ["out", "r_bar", "parameters_bar"], {"out_bar": seeds}, target=target)

    def gradient(function, x):
        units = np.eye(x.size).reshape(x.size, *x.shape)
        return np.array([slope(lambda t, unit=unit: function(x + t * unit)) for unit in units])

    pairs = list(zip(ATOMS, seeds, strict=True))
    by_r = [gradient(lambda x, s=s, w=w: w @ values(x, s, PARAMETERS), r) for (r, s), w in pairs]
    by_parameters = gradient(lambda p: sum(w @ values(r, s, p) for (r, s), w in pairs), PARAMETERS)
    assert_close(found["out"], [values(r, s, PARAMETERS) for r, s in ATOMS], 1e-13)
    assert_close(found["r_bar"], by_r, 1e-8)
    assert_close([found["parameters_bar"]], [by_parameters], 1e-8)
    return found


@pytest.mark.parametrize("name", CASES)
def test_gradient_at_full_width(name, tmp_path):
    kernel = source(LENGTH + CASES[name])
    check_gradient(kernel, reference(kernel, tmp_path))
    mode = request(["out", "r_bar", "parameters_bar"], ["out_bar"])
    assert compile_kernel(kernel, mode).info.width == host_target().width


@pytest.mark.parametrize("name", cases())
def test_other_modes_agree(name, tmp_path):
    check_other_modes(source(LENGTH + CASES[name]), tmp_path)


def check_other_modes(kernel, tmp_path):
    values, given = reference(kernel, tmp_path), directions(kernel)
    first = check_gradient(kernel, values, host_target().with_width(1))
    assert_close(run(kernel, ATOMS, ["out"])["out"], first["out"], 1e-13)

    tangents = {key: given[key] for key in ("r_dot", "parameters_dot")}
    out_dot = run(kernel, ATOMS, ["out_dot"], tangents)["out_dot"]
    forwards = sum(u @ v for u, v in zip(given["out_bar"], out_dot, strict=True))
    backwards = sum(np.vdot(u, v) for u, v in zip(first["r_bar"], given["r_dot"], strict=True))
    assert forwards == pytest.approx(backwards + first["parameters_bar"] @ given["parameters_dot"], rel=1e-12)

    def moved(t):
        atoms = [(r + t * v, s) for (r, s), v in zip(ATOMS, given["r_dot"], strict=True)]
        seeds = [w + t * v for w, v in zip(given["out_bar"], given["out_bar_dot"], strict=True)]
        parameters = PARAMETERS + t * given["parameters_dot"]
        found = run(kernel, atoms, ["out", "r_bar", "parameters_bar"], {"out_bar": seeds}, parameters)
        return np.concatenate([x.ravel() for x in (*found["r_bar"], found["parameters_bar"])])

    second = run(kernel, ATOMS, ["r_bar_dot", "parameters_bar_dot"], given)
    assert_close([*second["r_bar_dot"], second["parameters_bar_dot"]], [slope(moved)], 1e-7)


@pytest.mark.parametrize("level", ["avx2", "sse2"])
@pytest.mark.parametrize("name", cases())
def test_older_processors(name, level, tmp_path):
    target = named_target(level)
    if missing_features(target):
        pytest.skip(f"this processor can't run {level}")
    kernel = source(LENGTH + CASES[name])
    check_gradient(kernel, reference(kernel, tmp_path), target)


@pytest.mark.parametrize("name", cases())
def test_eight_lanes_on_any_processor(name, tmp_path):
    kernel = source(LENGTH + CASES[name])
    check_gradient(kernel, reference(kernel, tmp_path), host_target().with_width(8))


def test_widens_for_arm():
    mode = request(["out", "r_bar"])
    code, info = kernel_object(source(LENGTH + CASES[QUICK[0]]), mode, named_target("aarch64"))
    assert info.width == 2
    assert int.from_bytes(code[18:20], "little") == 183  # The ELF machine number of AArch64.
