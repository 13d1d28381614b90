"""An n2p2 model's symmetry functions and layers, as the tables that potentials/learned/n2p2.cpp describes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ase.data import atomic_numbers

from libdescriptor.descriptors import tables
from libdescriptor.formats.n2p2_settings import ACTIVATIONS, Function

HEADER = "n2p2_tables.hpp"

_TABLE, _RADIAL, _NARROW, _WIDE = range(4)
_FORMS = dict.fromkeys((2, 12, 20, 23), _RADIAL) | dict.fromkeys((3, 13, 21, 24), _NARROW)
_CORES = {"": 0, "e": 4, "p1": 5, "p2": 6, "p3": 7, "p4": 8}  # As `cutoff_type` numbers them.
# Code of its own makes a pattern faster, but takes time to compile: so much for its loops, so much for each
# radial part, and 1 for each function.
_BUDGET, _LOOP_COST, _PART_COST = 300, 14, 3

_Numbers = tuple[float, ...]


class Pattern(NamedTuple):
    """Functions that one loop over neighbours computes.

    Each part is (rc, Rs, eta) or (rc, rl, asymmetry), and has the angular parts of its functions.
    """

    form: int
    core: int
    cutoff: float
    two_lists: bool  # Whether the two neighbours are of different elements.
    parts: tuple[tuple[_Numbers, tuple[_Numbers, ...]], ...]

    def table(self) -> Pattern:
        """What an angular pattern needs of each neighbour. A Gaussian with an eta of 0 leaves f_c."""
        is_joined = self.form == _NARROW and not self.core
        parts = [(self.cutoff, 0.0, 0.0)] if is_joined else [part for part, _ in self.parts]
        return Pattern(_TABLE, self.core, self.cutoff, False, tuple((part, ()) for part in parts))


class Use(NamedTuple):
    center: int
    first: int
    second: int
    columns: list[int]
    slots: tuple[int, ...] = (0, 0)


def functions_of(network: Mapping[str, Any]) -> list[Function]:
    return [Function(*fields) for fields in network["functions"]]


def header(settings: Mapping[str, Any]) -> str:
    networks, labels = settings["networks"], list(settings["networks"])
    return (
        tables.constants(
            ELEMENTS=len(labels),
            CUTOFF_TYPE=settings["cutoff_type"],
            NORMALIZE_NODES=settings["normalize_nodes"],
        )
        + f"static constexpr double CUTOFF_ALPHA = {float(settings['cutoff_alpha'])!r};\n"
        + tables.array("int", "ELEMENT_OF", [labels.index(label) for label in settings["labels"]])
        + tables.array("double", "ATOMIC_NUMBERS", [atomic_numbers[label] for label in settings["labels"]])
        + _function_tables(_with_tables(_uses(networks)), len(labels))
        + _network_tables([(tuple(x["sizes"]), x["activations"]) for x in networks.values()])
    )


def _function_tables(uses: Mapping[Pattern, Sequence[Use]], elements: int) -> str:
    own = _with_own_code(uses)
    patterns = sorted(uses, key=lambda x: (x.form, x.core, x in own))
    kinds = [(x.form, x.core, int(x in own)) for x in patterns]
    loops = [(*kind, i) for i, kind in enumerate(kinds) if kind[2] or i == 0 or kind != kinds[i - 1]]
    every = [(pattern, use) for pattern in patterns for use in uses[pattern]]
    starts = itertools.accumulate((len(use.columns) for _, use in every), initial=0)
    rows = [[(*use[:3], next(starts), *use.slots) for use in uses[pattern]] for pattern in patterns]
    return (
        tables.constants(
            LOOP_COUNT=len(loops),
            WEIGHTED=any(use.first == elements for _, use in every),
            MOST_FUNCTIONS=max((len(use.columns) for _, use in every), default=1),
            SLOTS=max((use.slots[0] + len(x.parts) for x, use in every if x.form == _TABLE), default=1),
        )
        + tables.array("Loop", "LOOPS", [*loops, (0, 0, 0, len(patterns))])
        + tables.array("double", "CUTOFFS", [pattern.cutoff for pattern in patterns])
        + tables.array("int", "TWO_LISTS", [int(pattern.two_lists) for pattern in patterns])
        + tables.grouped("Part", "PARTS", "FIRST_PART", map(_parts, patterns))
        + tables.grouped("Angle", "ANGLES", "FIRST_ANGLE", (a for x in patterns for _, a in x.parts))
        + tables.grouped("Use", "USES", "FIRST_USE", rows)
        + tables.array("int", "COLUMNS", [column for _, use in every for column in use.columns])
    )


def _network_tables(networks: Sequence[tuple[tuple[int, ...], str]]) -> str:
    """Each element's network is the sizes of its layers, and their activations. Those alike share code."""
    shapes = list(dict.fromkeys(networks))
    layers = (
        zip(sizes, sizes[1:], map(ACTIVATIONS.index, letters), strict=False) for sizes, letters in shapes
    )
    counts = (1 + sum((a + 1) * b for a, b in itertools.pairwise(sizes)) for sizes, _ in networks)
    return (
        tables.constants(SHAPE_COUNT=len(shapes), WIDEST=max(sizes[0] for sizes, _ in shapes))
        + tables.grouped("Layer", "LAYERS", "FIRST_LAYER", map(list, layers))
        + tables.array("int", "SHAPE_OF", [shapes.index(network) for network in networks])
        + tables.array("int", "FIRST_WEIGHT", list(itertools.accumulate(counts, initial=0)))
    )


def _uses(networks: Mapping[str, Any]) -> dict[Pattern, list[Use]]:
    """Functions of neighbours that were left out are always 0, and have no use."""
    labels = list(networks)
    groups: dict[tuple[Any, ...], dict[_Numbers, list[tuple[_Numbers, int]]]] = {}
    for center, network in enumerate(networks.values()):
        for column, x in enumerate(functions_of(network)):
            if not set(x.neighbors) <= set(labels):
                continue
            channels = [labels.index(label) for label in x.neighbors] or [len(labels)]
            form, core = _FORMS.get(x.type, _WIDE), _CORES[x.subtype.removesuffix("a")]
            part = (x.rc, x.rl, float(x.subtype.endswith("a"))) if core else (x.rc, x.rs, x.eta)
            if form == _RADIAL:
                angle = (0.0, 0.0, 1.0)
            elif core:
                angle = (math.radians(x.left + x.right) / 2, 2 / math.radians(x.right - x.left), 1.0)
            else:
                angle = (x.lam, x.zeta, 2 ** (1 - x.zeta))
            key = (center, channels[0], channels[-1], form, core, 0.0 if core else x.rc)
            groups.setdefault(key, {}).setdefault(part, []).append((angle, column))
    uses: dict[Pattern, list[Use]] = {}
    for (center, first, second, form, core, _), members in groups.items():
        parts = sorted(members.items())
        shape = tuple((part, tuple(angle for angle, _ in angles)) for part, angles in parts)
        use = Use(center, first, second, [column for _, angles in parts for _, column in angles])
        uses.setdefault(Pattern(form, core, max(members)[0], first != second, shape), []).append(use)
    return uses


def _with_tables(uses: Mapping[Pattern, Sequence[Use]]) -> dict[Pattern, list[Use]]:
    """Add the patterns that fill the neighbours' slots. Angular ones with equal needs share theirs."""
    found: dict[Pattern, list[Use]] = {}
    taken: dict[tuple[int, int], dict[Pattern, int]] = {}

    def slot(table: Pattern, center: int, channel: int) -> int:
        own = taken.setdefault((center, channel), {})
        if table not in own:
            own[table] = sum(len(other.parts) for other in own)
            found.setdefault(table, []).append(Use(center, channel, channel, [], (own[table], 0)))
        return own[table]

    for pattern, group in uses.items():
        found[pattern] = [
            use._replace(slots=tuple(slot(pattern.table(), use.center, x) for x in (use.first, use.second)))
            if pattern.form != _RADIAL
            else use
            for use in group
        ]
    return found


def _with_own_code(uses: Mapping[Pattern, Sequence[Use]]) -> set[Pattern]:
    """The patterns that do the most work, as far as the budget goes."""
    chosen, left = set(), _BUDGET
    for pattern in sorted(uses, key=lambda x: (x.form < _NARROW, -len(uses[x]) * x.cutoff**6)):
        cost = _LOOP_COST + sum(_PART_COST + len(angles) for _, angles in pattern.parts)
        if cost <= left:
            chosen.add(pattern)
            left -= cost
    return chosen


def _parts(pattern: Pattern) -> list[_Numbers]:
    """Each as (center, scale, asymmetry)."""
    if pattern.core:
        return [((rl + rc) / 2, 2 / (rc - rl), odd) for (rc, rl, odd), _ in pattern.parts]
    return [(rs, eta, 0.0) for (_, rs, eta), _ in pattern.parts]
