"""Which of a kernel's own memory can hold floats in place of doubles.

A float takes the first half of its double's place. Memory that holds nothing else is then packed, by halving
its size and every offset into it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from itertools import product

from libdescriptor.compiler.analysis.pointers import Place, Pointers, Region, accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import F64, Op, Value, const, number
from libdescriptor.compiler.kernels.safety.unset import PATTERN

_Spot = tuple[Region, Place, int | None]  # With the size of an access.
_FOLLOW_OFFSETS = ops.CONTROL | {"ptradd", "select", "icmp", "load", "store", "accumulate", "memset"}


@dataclass(eq=False)
class Cell:
    """Doubles that the same accesses may reach, and that so must all have one precision."""

    places: set[tuple[Region, Place]] = field(default_factory=set)


class _Groups:
    def __init__(self) -> None:
        self._parents: dict[Hashable, Hashable] = {}

    def __getitem__(self, item: Hashable) -> Hashable:
        while (parent := self._parents.get(item, item)) != item:
            self._parents[item] = self._parents.get(parent, parent)
            item = parent
        return item

    def join(self, items: Iterable[Hashable]) -> None:
        roots = [self[item] for item in items]
        self._parents.update((root, roots[0]) for root in roots[1:] if root != roots[0])


def moves_double(op: Op) -> bool:
    if op.name not in ("load", "store", "accumulate"):
        return False
    return (op.result if op.name == "load" else op.args[1]).type == F64


def _is_plain_fill(op: Op) -> bool:
    """Whether its bytes mean the same at both sizes."""
    return op.name == "memset" and number(op.args[1]) in (0, PATTERN) and bool(op.attrs.get("whole"))


def find_cells(pointers: Pointers) -> dict[Op, Cell]:
    """The accesses to doubles that only the root function sees, and only as doubles."""
    own, groups = set(pointers.root.body.walk()), _Groups()
    calls = (op for op in pointers.walk() if op.name in ("call", "opaque"))
    shown = pointers.reachable(x for op in calls for x in op.args)
    for holder, slots in pointers.contents.items():
        shown.update(region for targets in slots.values() for region in targets if holder.kind == "global")
    by_region: defaultdict[Region, set[_Spot]] = defaultdict(set)
    candidates: dict[Op, list[_Spot]] = {}
    fixed: list[_Spot] = []
    for op in pointers.walk():
        for pointer, size, _ in () if _is_plain_fill(op) else accesses(op):
            spots = [(region, place, size) for region, place in pointers[pointer].items()]
            if any(region.kind == "forged" for region, *_ in spots):
                return {}
            groups.join(spots)
            for spot in spots:
                by_region[spot[0]].add(spot)
            is_private = all(
                region not in shown and _may_change(pointers, region, at) for region, at, _ in spots
            )
            if spots and is_private and op in own and moves_double(op):
                candidates[op] = spots
            else:
                fixed += spots
    for inside in by_region.values():
        _join_overlapping(inside, groups)
    spoilt = {groups[spot] for spot in fixed}
    cells: defaultdict[Hashable, Cell] = defaultdict(Cell)
    for spots in candidates.values():
        cells[groups[spots[0]]].places.update((region, place) for region, place, _ in spots)
    return {op: cells[root] for op, spots in candidates.items() if (root := groups[spots[0]]) not in spoilt}


def _may_change(pointers: Pointers, region: Region, place: Place) -> bool:
    if region.kind == "global" and region.constant:
        return bool(pointers.module.globals[region.name].data) and not (place.offset % 8 or place.stride % 8)
    return region.kind == "alloc"


def _join_overlapping(spots: set[_Spot], groups: _Groups) -> None:
    """Unrolled code has thousands of single places, which need not be compared with each other."""
    single = {spot for spot in spots if not spot[1].stride and spot[2] == 8 and spot[1].offset % 8 == 0}
    for a, b in product(spots - single, spots):
        if a[1].overlaps(a[2], b[1], b[2]):
            groups.join((a, b))


def packable(pointers: Pointers, is_narrow: Callable[[Op], bool]) -> set[Region]:
    """The regions that hold only floats, and in which every offset can be halved."""
    groups, spoilt, used = _Groups(), set[Region](), set[Region]()
    for op in pointers.walk():
        for value in (*op.args, *op.results):
            groups.join(pointers[value])
        if op.name not in _FOLLOW_OFFSETS:
            spoilt |= pointers.reachable(op.args)
        elif op.name == "icmp":
            groups.join([*pointers[op.args[0]], *pointers[op.args[1]]])
        elif op.name == "ptradd":
            spoilt.update(() if is_even(pointers, op.args[1]) else pointers[op.args[0]])
        elif accesses(op) and not _is_plain_fill(op):
            (used if is_narrow(op) else spoilt).update(pointers[op.args[0]])
    kept = {groups[region] for region in spoilt}
    return {region for region in used if groups[region] not in kept}


def is_even(pointers: Pointers, x: Value) -> bool:
    if x.op is not None and x.op.name in ("umin", "smin", "umax", "smax", "sext", "zext"):
        return all(is_even(pointers, operand) for operand in x.op.args)
    offset, stride = pointers.congruence(x)
    return not (offset % 2 or stride % 2)


def halved(x: Value) -> Value:
    """Half of an even integer, with no more work than it took where that can be."""
    if number(x) is not None:
        return const(x.type, number(x) // 2)
    if (factors := made_by(x, "mul")) and number(factors[1]) is not None and number(factors[1]) % 2 == 0:
        return factors[0] * (number(factors[1]) // 2)
    if (shift := made_by(x, "shl")) and number(shift[1]):
        return apply("shl", shift[0], number(shift[1]) - 1)
    return apply("ashr", x, 1)
