"""What must stay in 64 bits, though the rest of a kernel computes in 32.

Each rule is for one kind of code that floats would get wrong with no sign of it. What overflows to an
infinity or a NaN needs no rule, since the engine then repeats the call in double precision.
"""

from __future__ import annotations

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from libdescriptor.compiler.analysis.pointers import START, Pointers, Region
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import F64, Const, Op, Value, number
from libdescriptor.compiler.ir.rewrite import definitions
from libdescriptor.compiler.kernels.mixed.cells import Cell, moves_double
from libdescriptor.compiler.kernels.mixed.endings import endings
from libdescriptor.compiler.kernels.safety.unset import PATTERN

Node = Value | Cell

UNSET: float = struct.unpack("d", bytes([PATTERN]) * 8)[0]

_DISCRETE = ops.ROUNDINGS | ops.words("fptosi fptoui fmod remainder logb ldexp nextafter")
_COPIES = ops.CONTROL | ops.words("select fneg pin detach load")
_SUMS = ops.words("fadd fsub fma fmuladd")
_PRODUCTS = ops.words("fmul smul fdiv")
_POWERS = ops.words("pow powi pow_below")
# What is huge or tiny stays so through these.
_SCALING = (
    _COPIES | _PRODUCTS | _POWERS | ops.words("sqrt cbrt hypot fabs fmin fmax fminimum fmaximum copysign")
)
_STEEP = ops.words("exp exp2 exp10 expm1 sinh cosh")
_NARROWABLE = (ops.FLOAT | ops.MATHS | _COPIES | {"sitofp", "uitofp"}) - _DISCRETE

_LEAST, _MOST = 2.0**-126, 2.0**127
_LARGEST_FACTOR = 2.0**60  # The square of a larger one is near the end of the range.
_LARGEST_TERM = 2.0**16  # A larger one leaves a float no third decimal.
_THICKEST_HAIR = 2.0**-15
_LARGEST_SAFE_POWER = 16


class Choices:
    """`wide` holds the values and cells that stay doubles, and `exact` the comparisons that do."""

    def __init__(self, pointers: Pointers, cells: Mapping[Op, Cell]) -> None:
        self._pointers, self._cells = pointers, cells
        self._ops = list(pointers.root.body.walk())
        self._sources: defaultdict[Node, list[Node]] = defaultdict(list)
        self._users: defaultdict[Node, list[Node]] = defaultdict(list)
        self._kinds: dict[Node, str] = {}
        self._steady: set[Node] = set()  # What depends on parameters and constants alone.
        for op in self._ops:
            self._enter(op)
        self._totals: set[Node] = {cell for op, cell in cells.items() if op.name == "accumulate"}
        self._totals.update(
            node
            for node, kind in self._kinds.items()
            if kind in _SUMS and any(self._kinds.get(x) in ops.LOOPS for x in self._sources[node])
        )
        tests = [op for op in self._ops if op.name == "fcmp" and op.args[0].type == F64]
        decisive = self._behind([*self._indices(), *self._fine_tests(tests), *endings(pointers, cells)])
        extreme = self._extreme()
        telling = decisive | extreme
        self.exact = {op for op in tests if any(x in telling or _is_unusual(x) for x in op.args)}
        self.wide = telling | self._offsets() | self._cancellations() | self._behind(self._angles())
        # Their last step may be a sum, which a loop carries or a branch hands on.
        ends = [user for node in extreme for user in self._users[node] if not isinstance(user, Cell)]
        self.wide |= _closure(ends, lambda x: [y for y in self._users[x] if self._kinds[y] in ops.CONTROL])
        self.wide |= {node for node, kind in self._kinds.items() if kind not in _NARROWABLE | {"cell"}}

    def _enter(self, op: Op) -> None:
        def link(node: Node, kind: str, sources: Iterable[Node]) -> None:
            self._kinds[node] = kind
            for source in sources:
                if isinstance(source, Cell) or source.type == F64:
                    self._sources[node].append(source)
                    self._users[source].append(node)

        if op.blocks:
            for value, sources in ops.merges(op):
                if value.type == F64:
                    link(value, op.name, sources)
        elif op in self._cells:
            link(self._cells[op], "cell", op.args[1:])
            if op.name == "load":
                link(op.result, "load", [self._cells[op]])
        else:
            for result in (x for x in op.results if x.type == F64):
                link(result, op.name, op.args)
        if len(op.results) == 1 and op.result.type == F64:
            if op.name == "load":
                regions = self._pointers[op.args[0]]
                is_steady = bool(regions) and all(x.constant or is_named(x, "parameters") for x in regions)
            else:
                inputs = self._sources[op.result]
                is_steady = op.name in ops.PURE and bool(inputs) and all(map(self._is_steady, inputs))
            self._steady.update([op.result] if is_steady else ())

    def _is_steady(self, node: Node) -> bool:
        return isinstance(node, Const) or node in self._steady

    def _behind(self, nodes: Iterable[Node]) -> set[Node]:
        """These, and all that they are made from."""
        return {x for x in _closure(nodes, self._sources.__getitem__) if not isinstance(x, Const)}

    def _indices(self) -> list[Value]:
        """What becomes an integer. It may have over 24 bits, and bounds checks were proved for doubles."""
        return [x for op in self._ops if op.name in _DISCRETE for x in op.args if x.type == F64]

    def _fine_tests(self, tests: list[Op]) -> list[Value]:
        """The operands of tests on parameters alone, and of those that a hair such as 1 + 1e-12 tips."""

        def onward(node: Node) -> list[Node]:
            users = (x for x in self._users[node] if x not in self._totals)
            return [x for x in users if self._kinds[x] in (_SCALING | _SUMS | {"cell"}) - _POWERS]

        tipped = _closure(filter(_is_hair, list(self._users)), onward)
        fine = (op for op in tests if all(map(self._is_steady, op.args)) or not tipped.isdisjoint(op.args))
        return [x for op in fine for x in op.args]

    def _extreme(self) -> set[Node]:
        """What may be out of a float's range: from an unusual constant, until it meets ordinary numbers."""
        seeds = [node for node in self._kinds if self._starts_extreme(node)]
        found = set(seeds)
        for node in seeds:
            for user in self._users[node]:
                kind = self._kinds[user]
                is_kept = kind in _SCALING or (kind == "cell" and user not in self._totals)
                if kind in _SUMS:
                    is_kept = all(isinstance(x, Const) or x in found for x in self._sources[user])
                if is_kept and user not in found:
                    found.add(user)
                    seeds.append(user)
        return found

    def _starts_extreme(self, node: Node) -> bool:
        kind, sources = self._kinds[node], self._sources[node]
        if any(_is_unusual(x) and not (kind in _PRODUCTS and _is_hair(x)) for x in sources):
            return True
        sizes = [size for x in sources if (size := _size(x))]
        if kind in _SUMS:
            return any(size >= _LARGEST_TERM for size in sizes)
        if kind in _PRODUCTS and any(max(size, 1 / size) > _LARGEST_FACTOR for size in sizes):
            return True
        # The slope of 1 / y is its square, which vanishes long before a large y overflows.
        if kind == "fmul" and sources[0] is sources[1]:
            copies = _closure(
                sources, lambda x: self._sources[x] if self._kinds.get(x) in ("load", "cell") else ()
            )
            divisors = (self._sources[x][1] for x in copies if self._kinds.get(x) == "fdiv")
            return any(map(self._is_steep, divisors))
        return False

    def _is_steep(self, node: Node) -> bool:
        """Whether it is a sum or a product of exponentials, or of high powers."""

        def back(x: Node) -> Iterable[Node]:
            is_passed = self._kinds.get(x) in _COPIES | _SUMS | {"fmul", "cell"}
            return self._sources[x] if is_passed else ()

        return any(
            self._kinds.get(x) in _STEEP
            or (
                self._kinds.get(x) in _POWERS
                and (_size(self._sources[x][-1]) or math.inf) > _LARGEST_SAFE_POWER
            )
            for x in _closure([node], back)
        )

    def _offsets(self) -> set[Node]:
        """The sums that carry a constant, such as an element's own energy, to a kernel's only output."""
        writes = [
            (op.args[1], place)
            for op in self._ops
            if op.name != "load" and moves_double(op)
            for region, place in self._pointers[op.args[0]].items()
            if is_named(region, "out")
        ]
        if any(place != START for _, place in writes):
            return set()
        tail = _closure([value for value, _ in writes], self._terms)
        starts = [x for x in tail if x in self._steady]
        carrying = _closure(
            starts, lambda x: [y for y in self._users[x] if y in tail and x in self._terms(y)]
        )
        return carrying | self._behind(
            x for y in carrying for x in (y, *self._sources[y]) if x in self._steady
        )

    def _terms(self, node: Node) -> list[Node]:
        """What a value is a linear function of."""
        kind, sources = self._kinds.get(node), self._sources[node]
        if node in self._steady:
            return []
        if kind in _COPIES | {"fadd", "fsub", "cell"}:
            return sources
        is_scaled = kind in _PRODUCTS and any(map(self._is_steady, sources[kind == "fdiv" :]))
        return [x for x in sources if not self._is_steady(x)] if is_scaled else []

    def _angles(self) -> list[Node]:
        """An angle or a sine that is made from a cosine, which has few digits of either near 180°."""

        def from_one(x: Node) -> Node | None:
            is_difference = self._kinds.get(x) == "fsub" and _size(self._sources[x][0]) == 1
            return self._sources[x][1] if is_difference else None

        def is_sine_squared(x: Node) -> bool:
            if self._kinds.get(x) == "fmul":  # (1 - c) (1 + c)
                a, b = self._sources[x]
                return any(from_one(y) in self._sources[z] for y, z in ((a, b), (b, a)))
            square = from_one(x)
            return (
                square is not None
                and self._kinds.get(square) == "fmul"
                and len({*self._sources[square]}) == 1
            )

        def back(x: Node) -> list[Node]:
            return self._sources[x] if self._kinds.get(x) in ("select", "fmax", "fmaximum", "fabs") else []

        roots = (self._sources[x][0] for x, kind in self._kinds.items() if kind == "sqrt")
        angles = [x for x, kind in self._kinds.items() if kind in ("acos", "asin")]
        return [*angles, *filter(is_sine_squared, _closure(roots, back))]

    def _cancellations(self) -> set[Node]:
        """As a - b / (c + x) in Tersoff's angular term: where x is small, the ends may nearly cancel."""
        found = set[Node]()
        for node in [x for x, kind in self._kinds.items() if kind in ("fadd", "fsub")]:
            chain: list[Node] = [node]
            while len(moving := [x for x in self._sources[chain[-1]] if not self._is_steady(x)]) == 1:
                kind = self._kinds[chain[-1]]
                if len(chain) > 1 and kind in _SUMS:
                    is_curved = any(self._kinds[x] in ("fdiv", "sqrt") for x in chain)
                    given = {x for y in chain for x in self._sources[y] if self._is_steady(x)}
                    if is_curved and any(_size(x) not in (1, 0.5, 2) for x in given):
                        found |= {*chain, *self._behind(given)}
                    break
                if kind not in _SUMS | _PRODUCTS | {"fneg", "sqrt"}:
                    break
                chain.append(moving[0])
        return found


def through_tables(pointers: Pointers, cells: Mapping[Op, Cell]) -> set[Node]:
    """The scratch that is addressed through a constant table, and all the work of the loops that do so.

    That is how a polynomial of thousands of terms is written, and those may cancel.
    """
    listed, found = set[Value](), set[Node]()
    for op in pointers.root.body.walk():
        if op.name == "load" and op.result.type.kind == "int":
            listed.update(op.results if any(region.constant for region in pointers[op.args[0]]) else ())
        elif op.name in ops.PURE and not op.result.type.is_float and not listed.isdisjoint(op.args):
            listed.add(op.result)
    for loop in (op for op in pointers.root.body.walk() if op.name in ops.LOOPS):
        (body,) = loop.blocks
        reached = {cells[op] for op in body.ops if op in cells and op.args[0] in listed}
        if scratch := {cell for cell in reached if any(region.op for region, _ in cell.places)}:
            found.update(scratch, loop.results, definitions(body))
    return found


def is_named(region: Region, name: str) -> bool:
    return region.kind == "argument" and region.name == name and not region.indirect


def _closure(starts: Iterable[Node], steps: Callable[[Node], Iterable[Node]]) -> set[Node]:
    pending = list(starts)
    found = set(pending)
    while pending:
        for node in steps(pending.pop()):
            if node not in found:
                found.add(node)
                pending.append(node)
    return found


def _size(node: Node) -> float:
    """That of a finite constant, or else 0."""
    value = number(node) if isinstance(node, Value) else None
    return abs(value) if value is not None and math.isfinite(value) and value != UNSET else 0.0


def _is_hair(node: Node) -> bool:
    """Whether a constant is a hair from a whole number. The last bits of a folded one mean nothing."""
    size = _size(node)
    return size > 0.5 and 1e-15 * size < abs(size - round(size)) < _THICKEST_HAIR


def _is_unusual(node: Node) -> bool:
    return bool(size := _size(node)) and (not _LEAST <= size <= _MOST or _is_hair(node))
