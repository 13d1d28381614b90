"""The pair styles whose files have a row of numbers for each triplet of elements, and what each allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from libdescriptor.support.arrays import Floats

Columns = Mapping[str, Floats]  # Each (S, S, S).
Rule = tuple[str, NDArray[Any], str]  # A column, where it breaks the rule, and what it must.


class Style(NamedTuple):
    name: str
    columns: tuple[str, ...]
    energies: tuple[str, ...]  # The columns that carry the unit of energy.
    signed: tuple[str, ...]  # The columns that LAMMPS allows to be negative.
    rules: Callable[[Columns], Iterator[Rule]] = lambda _: iter(())

    @property
    def is_tersoff(self) -> bool:
        """Whether it is of the family whose entries start with an exponent of 1 or 3."""
        return self.name.startswith("tersoff")


class Fault(NamedTuple):
    triplet: tuple[int, ...]
    column: str
    message: str


def first_fault(style: Style, columns: Columns) -> Fault | None:
    """The first value that LAMMPS refuses, or for which the formulas make no sense."""
    signs = [
        (name, columns[name] < 0, "not be negative") for name in style.columns if name not in style.signed
    ]
    for name, broken, rule in (*signs, *style.rules(columns)):
        if broken.any():
            index = tuple(np.argwhere(broken)[0])
            return Fault(index, name, f"{name} must {rule}, but is {columns[name][index]:g}")
    return None


def _bonds(columns: Columns) -> NDArray[Any]:
    """The entries i j j that have a range."""
    return (columns["R"] + columns["D"] > 0) & np.eye(len(columns["R"]), dtype=bool)


def _family_rules(columns: Columns, exponent: str) -> Iterator[Rule]:
    yield "D", columns["D"] > columns["R"], "not exceed R"
    yield exponent, (columns[exponent] != 1) & (columns[exponent] != 3), "be 1 or 3"


def _tersoff_rules(columns: Columns) -> Iterator[Rule]:
    yield from _family_rules(columns, "m")
    ranged = columns["R"] + columns["D"] > 0
    yield "d", ranged & np.einsum("ijj->ij", ranged)[..., None] & (columns["d"] == 0), "differ from 0"
    for name in ("Z_i", "Z_j") if "Z_i" in columns else ():
        yield name, ranged & (columns[name] < 1), "be at least 1"


def _mod_rules(columns: Columns) -> Iterator[Rule]:
    yield from _family_rules(columns, "beta")
    for name in ("n", "eta"):
        yield name, _bonds(columns) & (columns[name] == 0), "be positive"
    yield "c3", columns["c3"] < 0, "not be negative"


SW = Style(
    "sw",
    ("epsilon", "sigma", "a", "lambda", "gamma", "costheta0", "A", "B", "p", "q", "tol"),
    energies=("epsilon",),
    signed=("costheta0",),
)
TERSOFF = Style(
    "tersoff",
    ("m", "gamma", "lambda3", "c", "d", "costheta0", "n", "beta", "lambda2", "B", "R", "D", "lambda1", "A"),
    energies=("A", "B"),
    signed=("lambda3", "costheta0"),
    rules=_tersoff_rules,
)
TERSOFF_ZBL = TERSOFF._replace(
    name="tersoff/zbl", columns=(*TERSOFF.columns, "Z_i", "Z_j", "ZBLcut", "ZBLexpscale")
)
_ANGULAR = ("c1", "c2", "c3", "c4", "c5")
TERSOFF_MOD = Style(
    "tersoff/mod",
    ("beta", "alpha", "h", "eta", "beta_ters", "lambda2", "B", "R", "D", "lambda1", "A", "n", *_ANGULAR),
    energies=("A", "B", "c0"),
    signed=("alpha", "h", *_ANGULAR, "c0"),
    rules=_mod_rules,
)
TERSOFF_MOD_C = TERSOFF_MOD._replace(name="tersoff/mod/c", columns=(*TERSOFF_MOD.columns, "c0"))
VASHISHTA = Style(
    "vashishta",
    ("H", "eta", "Z_i", "Z_j", "lambda1", "D", "lambda4", "W", "rc", "B", "gamma", "r0", "C", "costheta0"),
    energies=("H", "D", "W", "B"),
    signed=("Z_i", "Z_j", "costheta0"),
)
_FREE = ("Q0", "u1", "u2", "u3", "u4")
EDIP = Style(
    "edip",
    ("A", "B", "cutoffA", "cutoffC", "alpha", "beta", "eta", "gamma", "lambda", "mu", "rho", "sigma", *_FREE),
    energies=("A", "lambda"),
    signed=_FREE,
)
STYLES = {x.name: x for x in (SW, TERSOFF, TERSOFF_ZBL, TERSOFF_MOD, TERSOFF_MOD_C, VASHISHTA, EDIP)}
# Styles that we don't have, and whose files can't be told from those of one of ours.
LOOKALIKES = {"tersoff": "gw", "tersoff/zbl": "gw/zbl"}
