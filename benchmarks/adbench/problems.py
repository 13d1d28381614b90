"""The four objectives' sources and inputs. Each is `objective(x, data, sizes)`, differentiated by x."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    title: str
    x: np.ndarray
    data: np.ndarray
    sizes: np.ndarray


def _gmm(random: np.random.Generator) -> Problem:
    d, k, n = 10, 25, 1000
    x = np.concatenate(
        [random.normal(size=k), random.random(k * d), random.normal(size=k * d * (d + 1) // 2)]
    )
    return Problem(f"GMM, d = {d}, K = {k}, n = {n:,}", x, random.normal(size=n * d), np.int32([d, k, n]))


def _bundle(random: np.random.Generator) -> Problem:
    cameras, points, observations = 49, 7776, 31843
    typical = np.array([0, 0, 0, 0, 0, -10, 1, 0, 0, 0, 0])
    parts = [typical + 0.2 * random.normal(size=(cameras, 11)), random.normal(size=(points, 3))]
    x = np.concatenate([*(part.ravel() for part in parts), random.random(observations)])
    pairs = np.arange(observations)[:, None] % [cameras, points]
    sizes = np.int32([cameras, points, observations, *pairs.ravel()])
    return Problem(
        f"Bundle adjustment, {observations:,} views", x, random.normal(size=2 * observations), sizes
    )


def _lstm(random: np.random.Generator) -> Problem:
    layers, length, b = 2, 1024, 14
    data = np.concatenate([random.random(2 * layers * b), random.integers(2, size=length * b)])
    x = random.random((8 * layers + 3) * b)
    return Problem(f"LSTM, {layers} layers, {length:,} steps", x, data, np.int32([layers, length, b]))


def _brusselator(random: np.random.Generator) -> Problem:
    n, steps = 32, 100
    x, y = np.meshgrid(*[np.linspace(0, 1, n)] * 2)
    first = np.concatenate([22 * (y * (1 - y)).ravel() ** 1.5, 27 * (x * (1 - x)).ravel() ** 1.5])
    title = f"Brusselator, {n} × {n}, {steps} steps"
    return Problem(
        title, np.concatenate([[3.4, 1.0, 0.1], first]), random.random(2 * n * n), np.int32([n, steps])
    )


MAKERS: dict[str, Callable[[np.random.Generator], Problem]] = {
    "gmm": _gmm,
    "bundle": _bundle,
    "lstm": _lstm,
    "brusselator": _brusselator,
}


def problem(name: str) -> Problem:
    return MAKERS[name](np.random.default_rng(0))


def source(name: str) -> str:
    """The objective, with `NAME_value` and `NAME_gradient`. Both compilers get this very text."""
    return Path(__file__).with_name(f"{name}.cpp").read_text() + _ENTRIES.replace("NAME", name)


_ENTRIES = """
extern "C" double NAME_value(const double* x, const double* data, const int* sizes) {
    return NAME::objective(x, data, sizes);
}

#ifndef VALUE_ONLY
extern int enzyme_const, enzyme_dup;
void __enzyme_autodiff(void*, ...);

extern "C" __attribute__((noinline))
void NAME_gradient(const double* x, const double* data, const int* sizes, double* gradient, int count) {
    for (int i = 0; i < count; ++i) gradient[i] = 0.0;
    __enzyme_autodiff((void*)NAME::objective, enzyme_dup, x, gradient,
                      enzyme_const, data, enzyme_const, sizes);
}
#endif
"""
