"""Julia through `ad`. The oracles are the same functions in NumPy and mpmath, and their differences."""

import re
import shutil
from pathlib import Path

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from libdescriptor import ad
from libdescriptor.errors import CompileError, InputError, MissingDependencyError, NotDifferentiableError

SOURCE = Path(__file__).with_name("functions.jl")
A, X = np.array([[0.1, 0.9, 2.0], [0.3, 1.2, -0.4]]), np.array([0.5, 1.5, 0.7])

needs_julia = pytest.mark.skipif(shutil.which("julia") is None, reason="needs Julia")
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def module():
    if shutil.which("julia") is None:
        pytest.skip("needs Julia")
    return ad.load(SOURCE)


def line_of(text):
    lines = SOURCE.read_text().splitlines()
    return rf"functions\.jl:{next(i for i, line in enumerate(lines, 1) if text in line)}: "


def complex_step(f, x):
    units = np.eye(x.size).reshape(-1, *x.shape)
    return np.array([f(x + 1e-30j * unit).imag / 1e-30 for unit in units]).reshape(x.shape)


def energy(A, x, ab):
    total = x.sum() * x.prod() + x[1] + (x[1:] ** 2).sum() + (x**3).sum() + np.sin(np.sin(x[0]) * x[0]) * x[0]
    for i, j, weight in [(0, 1, 2.0), (0, 2, 0.5), (1, 2, 0.25)]:
        r = np.sqrt(((A[:, i] - A[:, j]) ** 2).sum())
        total += ab[0] * r**-6 + ab[1] * np.log(1 + np.exp(r)) + 2.5 * (r - 0.1 * (j + 1)) ** 2 * weight
    return 2 * total + x @ x + np.sqrt((A**2).sum())


@slow
def test_matrices_tuples_structs_calls_and_reductions(module):
    ab = np.array([0.3, 0.4])
    value, gradients = ad.value_and_grad(module.energy, wrt=("A", "x", -2))(A, X, tuple(ab), 2)
    assert value == pytest.approx(energy(A, X, ab), rel=1e-14)
    assert_allclose(gradients[0], complex_step(lambda z: energy(z, X, ab), A), rtol=1e-13)
    assert_allclose(gradients[1], complex_step(lambda z: energy(A, z, ab), X), rtol=1e-13)
    assert gradients[2] == pytest.approx(tuple(complex_step(lambda z: energy(A, X, z), ab)), rel=1e-13)
    with pytest.raises(InputError, match=line_of("WEIGHTS[i, j]") + "throws BoundsError"):
        module.energy(np.column_stack([A, [5.0, 6.0]]), X, tuple(ab), 2)
    with pytest.raises(InputError, match="wrt=4 is not an argument"):
        ad.grad(module.energy, 4)(A, X, tuple(ab), 2)


def maths(a, b):
    unary = "exp", lambda x: 2**x, lambda x: 10**x, "expm1", "log", lambda x: mp.log(x, 2), "log10", "log1p"
    values = [(getattr(mp, f) if isinstance(f, str) else f)(a) for f in unary] + [mp.log(a, b)]
    values += [getattr(mp, f)(a) for f in "sqrt cbrt sin cos tan asin acos atan".split()] + [mp.atan2(a, b)]
    values += [getattr(mp, f)(a) for f in "sinh cosh tanh asinh".split()] + [mp.acosh(b), mp.atanh(a)]
    return [*values, mp.hypot(a, b), a**b, a**7, b**40, 2**a, mp.sinpi(b), mp.cospi(b), mp.sinpi(b / 1.8)]


def more_maths(a, b):
    z = mp.exp(mp.mpc(a, b)) / mp.mpc(b, 1)
    values = [mp.cospi(b / 1.8), b - 5 * a, 6 * a - b, a, a, a, a * b + a, mp.sec(a), mp.exp(a * b)]
    return [*values, 1 + 2 * a + b * a * a, abs(z), z.imag, 1]


def along(f, count):
    """The values at (0.3, 1.7), and their slopes along (1, 0.5)."""
    with mp.workdps(40):
        parts = [lambda t, k=k: f(mp.mpf(0.3) + t, mp.mpf(1.7) + t / 2)[k] for k in range(count)]
        return [float(g(0)) for g in parts], [float(mp.diff(g, 0)) for g in parts]


@slow
def test_bases_maths_is_recognised(module):
    values, slopes = along(maths, 32)
    y, x = np.zeros(32), np.array([0.3, 1.7])
    assert_allclose(ad.jvp(module["maths!"], "x")(y, x, [1.0, 0.5]), slopes, rtol=2e-14)
    assert module["maths!"](y, x) is y
    assert_allclose(y, values, rtol=2e-14)
    values, slopes = along(more_maths, 13)
    found = module.more_maths(0.3, 1.7)
    assert found == pytest.approx(tuple(values), rel=1e-14) and type(found[-1]) is int
    assert ad.jvp(module.more_maths, (0, 1))(0.3, 1.7, (1.0, 0.5)) == pytest.approx(tuple(slopes), rel=1e-13)


def layer(W, x):
    return np.tanh(W @ x + 0.1) * np.log(x[1:])


@slow
def test_functions_that_write_and_throw(module):
    f, y, seed = module["layer!"], np.zeros(4)[::2], np.array([1.0, -2.0])
    f(y, A, X, 0.1)
    assert_allclose(y, layer(A, X), rtol=1e-14)
    vjp = ad.vjp(f, "x")
    assert_allclose(vjp(y, A, X, 0.1, seed), complex_step(lambda z: seed @ layer(A, z), X), rtol=1e-13)
    ends = [complex_step(lambda z: seed @ layer(A, z), X + h * X) for h in (1e-5, -1e-5)]
    assert_allclose(ad.hvp(f, "x")(y, A, X, 0.1, X, cotangent=seed), (ends[0] - ends[1]) / 2e-5, rtol=1e-7)
    for call in (f, lambda *arguments: vjp(*arguments, cotangent=np.ones_like(arguments[0]))):
        for arguments, where, what in [
            ((y, A, X, 9.0), "saturated", "throws an exception: saturated"),
            ((y, A, -X, 0.1), "@inbounds", "throws DomainError"),
            ((np.zeros(3), A, X, 0.1), "mul!", "throws DimensionMismatch"),
            ((y, A[:, :2], X[:2], 0.1), "@inbounds", r"reads past the end of argument 2 \(x\)"),
        ]:
            with pytest.raises(InputError, match=line_of(where) + what):
                call(*arguments)
    with pytest.raises(InputError, match="overlaps"):
        f(A[0, :2], A, X, 0.1)


@slow
def test_each_call_has_the_types_of_its_arguments(module):
    single = ad.grad(module.softplus)(np.float32(0.5))
    assert single == pytest.approx(1 / (1 + np.exp(-0.5)), rel=1e-6) and single == float(np.float32(single))
    with pytest.raises(InputError, match=r"no method for \(Float64\). It has:\n  energy\(A::Matrix"):
        module.energy(1.0)
    with pytest.raises(InputError, match="must be a real number, an array"):
        module.softplus("one")


@slow
def test_second_derivatives_through_checkpoints(module):
    def slope(rate):
        return ad.jvp(module.decay)(rate, 5_000_000, 1.0)

    assert ad.grad(module.decay)(2.0, 5_000_000) == pytest.approx(slope(2.0), rel=1e-10)
    expected = (slope(2.001) - slope(1.999)) / 0.002
    assert ad.hvp(module.decay)(2.0, 5_000_000, 1.0) == pytest.approx(expected, rel=1e-6)


@slow
@pytest.mark.parametrize(
    ("name", "where", "problem"),
    [
        ("allocates", "squares = ", "this allocates, which needs Julia's garbage collector"),
        ("uses_a_global", "gain * x", "this uses the global 'gain'"),
        ("dispatches", "Any[", "this needs dynamic dispatch"),
        ("keeps_state", "+= x)", "this writes to a global's memory"),
        ("talks", "println", "this prints"),
        ("draws", "rand()", "this needs Julia's running task"),
        ("calls_c", "ccall", "this calls a library through ccall"),
        ("returns_text", ":up", "returns_text returns Symbol"),
    ],
)
def test_what_needs_the_runtime_is_refused_with_its_line(module, name, where, problem):
    with pytest.raises(NotDifferentiableError, match=line_of(where) + problem):
        module[name](X if name == "allocates" else 1.0)


@needs_julia
def test_julia_starts_only_for_what_the_cache_lacks(tmp_path, monkeypatch):
    model, included = tmp_path / "model.jl", tmp_path / "included.jl"
    model.write_text('module Outer\ninclude("included.jl")\nf(x) = scale * x^3\nend\n')
    included.write_text("const scale = 2.0\n")
    assert ad.grad(ad.load(model).f)(2.0) == 24.0
    with monkeypatch.context() as without:
        without.setenv("LIBDESCRIPTOR_JULIA", "no-julia-here")
        loaded = ad.load(model)
        assert ad.grad(loaded["Outer.f"])(3.0) == 54.0
        included.write_text("const scale = (\n")
        with pytest.raises(InputError, match="has changed: load it again"):
            loaded.f(1)
        with pytest.raises(MissingDependencyError, match="needs Julia"):
            ad.load(model)
    with pytest.raises(CompileError, match=r"included\.jl:\d"):
        ad.load(model)


def test_julia_is_loaded_alone():
    with pytest.raises(InputError, match="on their own"):
        ad.load(SOURCE, flags="-O2")
    with pytest.raises(InputError, match="no such file"):
        ad.load(SOURCE.with_name("absent.jl"))


@slow
@needs_julia
def test_the_page_runs_as_written(monkeypatch):
    root = SOURCE.parents[2]
    page = (root / "docs" / "languages.md").read_text(encoding="utf-8")
    monkeypatch.chdir(root / "examples" / "any_code")
    assert Path("rosenbrock.jl").read_text() in page
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert (names["value"], *names["gradient"]) == (101.0, 802.0, -200.0)
    assert_allclose(names["slopes"], -names["x"] * np.exp(-0.5), rtol=1e-15)


@slow
def test_pytorch_differentiates_it(module):
    torch = pytest.importorskip("torch")
    from libdescriptor.torch import wrap

    x = torch.tensor(X, requires_grad=True)
    y = wrap(module["layer!"], out=0)(torch.zeros(2, dtype=torch.float64), torch.tensor(A), x, 0.1)
    y.sum().backward()
    assert_allclose(x.grad, complex_step(lambda z: layer(A, z).sum(), X), rtol=1e-13)
