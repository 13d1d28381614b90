"""The numbers of a pair style that is a function of one distance, for each pair of elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from libdescriptor.formats.pair_styles import FORMULA_STYLES, TWINS, Pair, Part
from libdescriptor.formats.pair_table import Table, read_table
from libdescriptor.support.arrays import Floats

T = TypeVar("T")
Symbols = tuple[str, str]

# In the order of pair_coeff.
COEFFICIENTS = {
    "lj/cut": ("epsilon", "sigma"),
    "morse": ("D0", "alpha", "r0"),
    "buck": ("A", "rho", "C"),
    "born": ("A", "rho", "sigma", "C", "D"),
}
_ENERGIES = ("epsilon", "D0", "A", "C", "D")  # Those that are proportional to the unit of energy.


class Cutoffs(NamedTuple):
    formula: float
    coulomb: float
    alpha: float  # Of coul/dsf.


def by_element(
    part: Part,
    types: Sequence[str],
    entry: Callable[[Pair], T],
    same: Callable[[T, T], bool] = lambda a, b: a == b,
) -> dict[Symbols, T]:
    """The entries of the pairs that a part acts between, by their elements in both orders."""
    found: dict[Symbols, tuple[Pair, T | None]] = {}
    for pair in itertools.combinations_with_replacement(range(len(types)), 2):
        a, b = (types[i] for i in pair)
        value = entry(pair) if pair in part.pairs else None
        first, known = found[b, a] = found.setdefault((a, b), (pair, value))
        if not (known is value if known is None or value is None else same(known, value)):
            raise (part.given.get(pair) or part.given.get(first) or part.style).error(
                f"{part.name} differs between the atom types {first[0] + 1} {first[1] + 1} and {pair[0] + 1} "
                f"{pair[1] + 1}, which are both {a} {b}. {TWINS}"
            )
    return {symbols: value for symbols, (_, value) in found.items() if value is not None}


def global_cutoffs(part: Part) -> Cutoffs:
    formula, law = FORMULA_STYLES[part.name]
    line, words = part.style, part.style.words[law == "dsf" :]
    if not 1 <= len(words) <= 1 + bool(formula and law):
        raise line.error(f"{part.name} takes {'alpha and ' * (law == 'dsf')}a cutoff")
    cutoffs = [line.positive(word, "a cutoff") for word in words]
    return Cutoffs(cutoffs[0], cutoffs[-1], line.number(line.words[0], "alpha") if law == "dsf" else 0.0)


def formula_values(part: Part, types: Sequence[str], unit: float) -> dict[str, Floats]:
    """(S, S) arrays of the coefficients and "cutoff". Where the part doesn't act, the cutoff is 0."""
    formula, cutoff = FORMULA_STYLES[part.name][0], global_cutoffs(part).formula
    names = COEFFICIENTS.get(formula, ())

    def row(pair: Pair) -> list[float]:
        if formula and pair not in part.given:
            if formula != "lj/cut":
                raise part.style.error(
                    f"{part.name} can't be mixed, and no pair_coeff is for {pair[0] + 1} {pair[1] + 1}"
                )
            return _mixed(part, *(row((i, i)) for i in pair))
        line = part.given.get(pair, part.style.having([]))
        if not len(names) <= len(line.words) <= len(names) + bool(formula):
            expected = f"{', '.join(names)}, and a cutoff if it has its own" if formula else "no coefficients"
            raise line.error(f"{part.name} takes {expected}")
        values = [
            (line.positive if name == "rho" else line.number)(word, name) * (unit if name in _ENERGIES else 1)
            for name, word in zip([*names, "the cutoff"], line.words, strict=False)
        ]
        if len(values) == len(names) or pair in part.uncut:
            return [*values[: len(names)], cutoff]
        if values[-1] < 0:
            raise line.error("a cutoff must not be negative")
        return values

    idle = [float(name == "rho") for name in (*names, "cutoff")]
    rows = _matrix(by_element(part, types, row, _close), types, idle)
    return {name: rows[..., k] for k, name in enumerate((*names, "cutoff"))}


def zbl_values(part: Part, types: Sequence[str]) -> dict[str, Any]:
    """Where the part doesn't act, the nuclear charges are 0."""
    style = part.style
    if len(style.words) != 2:
        raise style.error("zbl takes an inner and an outer radius")
    inner, outer = (style.positive(word, "a radius of zbl") for word in style.words)
    if inner > outer:
        raise style.error("the inner radius of zbl must not exceed the outer one")

    def charges(pair: Pair) -> list[float]:
        if pair not in part.given:
            return [charges((i, i))[0] for i in pair]
        line = part.given[pair]
        if len(line.words) != 2:
            raise line.error("zbl takes two nuclear charges")
        Z = [line.number(word, "a nuclear charge") for word in line.words]
        if min(Z) < 0:
            raise line.error("a nuclear charge must not be negative")
        if pair[0] == pair[1] and Z[0] != Z[1]:
            raise line.error(f"two atoms of type {pair[0] + 1} can't have different charges")
        return Z

    Z = _matrix(by_element(part, types, charges, lambda a, b: sorted(a) == sorted(b)), types, [0.0, 0.0])
    below = np.tri(len(Z), k=-1, dtype=bool)
    Z[below] = Z[below][:, ::-1]
    return {"inner": inner, "outer": outer, "Z_i": Z[..., 0], "Z_j": Z[..., 1]}


def tables(part: Part, types: Sequence[str], unit: float) -> dict[Symbols, tuple[Table, float]]:
    """Each pair's table and cutoff."""
    style, read = part.style, dict[tuple[str, ...], Table]()
    if len(style.words) < 2 or style.words[0] not in ("lookup", "linear", "spline", "bitmap"):
        raise style.error("table takes lookup, linear, spline or bitmap, and a number of points")

    def entry(pair: Pair) -> tuple[Table, float]:
        if pair not in part.given:
            raise style.error(f"table can't be mixed, and no pair_coeff is for {pair[0] + 1} {pair[1] + 1}")
        line = part.given[pair]
        if len(line.words) not in (2, 3):
            raise line.error("table takes a file, a keyword, and a cutoff if it has its own")
        if (key := tuple(line.words[:2])) not in read:
            with line.reading():
                read[key] = read_table(line.find(key[0]), key[1], unit)
        low, high = read[key].r[[0, -1]].tolist()
        cutoff = line.number(line.words[2], "the cutoff") if line.words[2:] else high
        if not low < cutoff <= high * (1 + 1e-14):
            raise line.error(
                f"the cutoff {cutoff:g} lies outside the table, which runs from {low:g} to {high:g}"
            )
        return read[key], min(cutoff, high)

    return by_element(part, types, entry, lambda a, b: a[1] == b[1] and np.array_equal(a[0], b[0]))


def _mixed(part: Part, first: list[float], second: list[float]) -> list[float]:
    """Epsilon, sigma and the cutoff."""
    (e1, s1, c1), (e2, s2, c2) = first, second

    def length(a: float, b: float) -> float:
        if part.mix == "sixthpower":
            return math.pow((a**6 + b**6) / 2, 1 / 6)
        return math.sqrt(a * b) if part.mix == "geometric" else (a + b) / 2

    try:
        weight = 2 * (s1 * s2) ** 3 / (s1**6 + s2**6) if part.mix == "sixthpower" else 1
        return [weight * math.sqrt(e1 * e2), length(s1, s2), length(c1, c2)]
    except (ArithmeticError, ValueError):
        raise part.style.error(
            f"epsilon {e1:g} and {e2:g} with sigma {s1:g} and {s2:g} can't be mixed"
        ) from None


def _close(a: list[float], b: list[float]) -> bool:
    """Mixing a type with its twin rounds."""
    return all(math.isclose(x, y, rel_tol=1e-14) for x, y in zip(a, b, strict=True))


def _matrix(entries: dict[Symbols, list[float]], types: Sequence[str], idle: list[float]) -> Floats:
    species = list(dict.fromkeys(types))
    return np.array([[entries.get((a, b), idle) for b in species] for a in species])
