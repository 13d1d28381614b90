"""An n2p2 model's symmetry functions and layers, as the tables that potentials/learned/n2p2.cpp describes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ase.data import atomic_numbers

from libdescriptor.descriptors import tables
from libdescriptor.formats.n2p2_settings import ACTIVATIONS, Function

HEADER = "n2p2_tables.hpp"

_RADIAL, _NARROW, _WIDE = range(3)
_FORMS = dict.fromkeys((2, 12, 20, 23), _RADIAL) | dict.fromkeys((3, 13, 21, 24), _NARROW)
_CORES = {"": 0, "e": 4, "p1": 5, "p2": 6, "p3": 7, "p4": 8}  # As `cutoff_type` numbers them.
_LARGEST_POWER = 32
# Code of its own makes a pattern about twice as fast, but takes time to compile: so much for its loops, and
# so much for each radial part and each angular one.
_BUDGET, _LOOP_COST, _PART_COST, _ANGLE_COST = 220, 14, 3, 1


class Pattern(NamedTuple):
    """Functions that one loop over neighbours computes: each radial part, with its angular ones."""

    form: int
    core: int
    cutoff: float
    two_lists: bool  # Whether the two neighbours are of different elements.
    parts: tuple[tuple[tuple[float, ...], tuple[tuple[float, float], ...]], ...]


class Use(NamedTuple):
    center: int
    first: int
    second: int
    columns: list[int]


def functions_of(network: Mapping[str, Any]) -> list[Function]:
    return [Function(*fields) for fields in network["functions"]]


def header(settings: Mapping[str, Any]) -> str:
    networks, labels = settings["networks"], list(settings["networks"])
    uses = _uses(networks)
    own = _with_own_code(uses)
    patterns = [*own, *sorted((x for x in uses if x not in own), key=lambda x: (x.form, x.core))]
    kinds = [(x.form, x.core, int(x in own), i) for i, x in enumerate(patterns)]
    loops = [kind for i, kind in enumerate(kinds) if kind[2] or i == 0 or kind[:3] != kinds[i - 1][:3]]

    columns: list[int] = []
    rows = []
    for pattern in patterns:
        rows.append([])
        for use in uses[pattern]:
            rows[-1].append((*use[:3], len(columns)))
            columns += use.columns
    shapes = list(dict.fromkeys((tuple(x["sizes"]), x["activations"]) for x in networks.values()))
    starts = [0]
    for sizes in (network["sizes"] for network in networks.values()):
        starts.append(starts[-1] + 1 + sum((a + 1) * b for a, b in zip(sizes, sizes[1:], strict=False)))
    return "".join(
        [
            tables.constants(
                ELEMENTS=len(labels),
                WIDEST=max(network["sizes"][0] for network in networks.values()),
                MOST_PARTS=max((len(x.parts) for x in patterns if x.form != _RADIAL), default=1),
                MOST_ANGLES=max((len(uses[x][0].columns) for x in patterns if x.form != _RADIAL), default=1),
                WEIGHTED=any(use.first == len(labels) for own in uses.values() for use in own),
                CUTOFF_TYPE=settings["cutoff_type"],
                NORMALIZE_NODES=settings["normalize_nodes"],
                LOOP_COUNT=len(loops),
                SHAPE_COUNT=len(shapes),
            ),
            f"static constexpr double CUTOFF_ALPHA = {float(settings['cutoff_alpha'])!r};\n",
            tables.array("int", "ELEMENT_OF", [labels.index(label) for label in settings["labels"]]),
            tables.array("double", "ATOMIC_NUMBERS", [atomic_numbers[x] for x in settings["labels"]]),
            tables.array("Loop", "LOOPS", [*loops, (0, 0, 0, len(patterns))]),
            tables.array("double", "CUTOFFS", [pattern.cutoff for pattern in patterns]),
            tables.array("int", "TWO_LISTS", [int(pattern.two_lists) for pattern in patterns]),
            tables.grouped("Part", "PARTS", "FIRST_PART", (_parts(x, x in own) for x in patterns)),
            tables.grouped("Angle", "ANGLES", "FIRST_ANGLE", (a for x in patterns for _, a in x.parts)),
            tables.grouped("Use", "USES", "FIRST_USE", rows),
            tables.array("int", "COLUMNS", columns),
            tables.grouped("Layer", "LAYERS", "FIRST_LAYER", (_layers(*shape) for shape in shapes)),
            tables.array(
                "int",
                "SHAPE_OF",
                [shapes.index((tuple(x["sizes"]), x["activations"])) for x in networks.values()],
            ),
            tables.array("int", "FIRST_WEIGHT", starts),
        ]
    )


def _uses(networks: Mapping[str, Any]) -> dict[Pattern, list[Use]]:
    """Functions of neighbours that were left out are always 0, and have no use."""
    labels = list(networks)
    groups: dict[tuple[Any, ...], dict[tuple[float, ...], list[tuple[tuple[float, float], int]]]] = {}
    for center, network in enumerate(networks.values()):
        for column, x in enumerate(functions_of(network)):
            if not set(x.neighbors) <= set(labels):
                continue
            channels = [labels.index(label) for label in x.neighbors] or [len(labels)]
            form, core = _FORMS.get(x.type, _WIDE), _CORES[x.subtype.removesuffix("a")]
            if core:
                part = (x.rc, x.rl, float(x.subtype.endswith("a")))
                angle = (math.radians(x.left + x.right) / 2, math.radians(x.right - x.left) / 2)
            else:
                part, angle = (x.rc, x.rs, x.eta), (x.lam, x.zeta)
            key = (center, channels[0], channels[-1], form, core, 0.0 if core else x.rc)
            groups.setdefault(key, {}).setdefault(part, []).append((angle, column))
    uses: dict[Pattern, list[Use]] = {}
    for (center, first, second, form, core, _), members in groups.items():
        parts = sorted(members.items())
        shape = tuple((part, tuple(angle for angle, _ in angles)) for part, angles in parts)
        use = Use(center, first, second, [column for _, angles in parts for _, column in angles])
        uses.setdefault(Pattern(form, core, max(members)[0], first != second, shape), []).append(use)
    return uses


def _with_own_code(uses: Mapping[Pattern, Sequence[Use]]) -> list[Pattern]:
    """The angular patterns that do the most work, as far as the budget goes."""
    chosen, left = [], _BUDGET
    for pattern in sorted(uses, key=lambda x: -len(uses[x]) * x.cutoff**6):
        cost = _LOOP_COST + sum(_PART_COST + _ANGLE_COST * len(angles) for _, angles in pattern.parts)
        if pattern.form != _RADIAL and cost <= left:
            chosen.append(pattern)
            left -= cost
    return chosen


def _parts(pattern: Pattern, has_own_code: bool) -> list[tuple[Any, ...]]:
    """Each as (center, scale, asymmetry, base, power)."""
    if pattern.core:
        return [((rl + rc) / 2, 2 / (rc - rl), odd, 0, 0) for (rc, rl, odd), _ in pattern.parts]
    gaussians = [(rs, eta) for (_, rs, eta), _ in pattern.parts]
    found = []
    for i, (rs, eta) in enumerate(gaussians):
        # With a multiple of another's eta, a Gaussian is a power of that one, which costs less than an `exp`.
        ratios = [(eta / other, k) for k, (at, other) in enumerate(gaussians[:i]) if at == rs and other > 0]
        powers = [
            (round(ratio), k)
            for ratio, k in ratios
            if has_own_code and ratio <= _LARGEST_POWER and math.isclose(ratio, round(ratio), rel_tol=1e-15)
        ]
        power, base = min(powers, default=(0, 0))
        found.append((rs, eta, 0.0, base, power))
    return found


def _layers(sizes: Sequence[int], activations: str) -> list[tuple[int, int, int]]:
    return list(zip(sizes, sizes[1:], map(ACTIVATIONS.index, activations), strict=False))
