"""Trying every case, where integers come from loops of fixed length, constant tables and species."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from libdescriptor.compiler.frontend.induction import Sum
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import Op, Value, number
from libdescriptor.compiler.kernels.safety.ranges import Ranges, Step

MOST_CASES = 1 << 22
_MOST_CHOICES = 128  # Of a value that is only known to be small, such as a species.
_DEEPEST = 100

Integers = NDArray[np.int64]


@dataclass(eq=False)
class _Space:
    """All the cases of some unknowns. Case i refines case `rows[i]` of the parent."""

    unknowns: frozenset[Value] = frozenset()
    parent: _Space | None = None
    rows: Integers = field(default_factory=lambda: np.zeros(1, np.int64))
    values: dict[Value, Integers] = field(default_factory=dict)

    def filled(self, value: int) -> Integers:
        return np.full(len(self.rows), value, np.int64)

    def spread(self, counts: Integers, unknown: Value, first: int) -> _Space | None:
        """Split each case into several, in which one more unknown counts up."""
        if counts.sum() > MOST_CASES:
            return None
        rows = np.repeat(np.arange(len(counts)), counts)
        column = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows] + first
        return _Space(self.unknowns | {unknown}, self, rows, {unknown: column})


_SIGNED: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "smin": np.minimum,
    "smax": np.maximum,
    "sdiv": lambda a, b: (a - np.fmod(a, b + (b == 0))) // (b + (b == 0)),
    "srem": lambda a, b: np.fmod(a, b + (b == 0)),
    "shl": operator.lshift,
    "ashr": operator.rshift,
    "trunc": lambda a: a,
    "select": np.where,
}
_UNSIGNED: dict[str, Callable[..., Any]] = {
    "umin": np.minimum,
    "umax": np.maximum,
    "udiv": lambda a, b: a // (b + (b == 0)),
    "urem": lambda a, b: a % (b + (b == 0)),
    "lshr": operator.rshift,
    "zext": lambda a: a,
}
_KNOWN = {*_SIGNED, *_UNSIGNED, "sext", "icmp"}


class Cases:
    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self._loops: dict[Value, Value] = {}  # The counts, by the indices.
        self._unknowns: dict[Value, frozenset[Value] | None] = {}
        self._spaces: dict[tuple[frozenset[Value], tuple[Step, ...]], _Space | None] = {}
        self._depth = 0

    def possible(self, form: Sum) -> Integers | None:
        """Every value that a sum may have where the walk is, and perhaps some more."""
        unknowns = self._union(form.terms)
        if unknowns is None:
            return None
        steps = [step for step in self.ranges.path if self._depends_only_on(step.value, unknowns)]
        return self._values(form, self._space(unknowns.difference(self._loops), tuple(steps)))

    def certain(self, form: Sum, steps: tuple[Step, ...]) -> Integers | None:
        """The values that a sum is sure to have had, once code that takes these steps has run."""
        indices = frozenset(step.value for step in steps if step.outcome is None)
        if all(self._depends_only_on(x, indices) for x in (*form.terms, *(step.value for step in steps))):
            return self._values(form, self._space(frozenset(), steps))
        return None

    def _values(self, form: Sum, space: _Space | None) -> Integers | None:
        if space is None:
            return None
        total, reach = space.filled(0), abs(form.constant)
        for atom, factor in form.terms.items():
            values = self._evaluate(atom, space)
            reach += abs(factor) * max(1, int(values.max(initial=0)), -int(values.min(initial=0)))
            total = total + factor * values if reach < 1 << 62 else total
        return total + form.constant if reach < 1 << 62 else None

    def _depends_only_on(self, value: Value, unknowns: frozenset[Value]) -> bool:
        found = self._union([value])
        return found is not None and found <= unknowns

    def _union(self, values: Iterable[Value]) -> frozenset[Value] | None:
        """The indices and small values that these are computed from. None if there is more to them."""
        union: frozenset[Value] = frozenset()
        for value in values:
            if value not in self._unknowns:
                self._unknowns[value] = None  # In case it depends on itself.
                self._depth += 1
                self._unknowns[value] = self._trace(value) if self._depth < _DEEPEST else None
                self._depth -= 1
            if (found := self._unknowns[value]) is None:
                return None
            union |= found
        return union

    def _trace(self, value: Value) -> frozenset[Value] | None:
        loop = self.ranges.owners.get(value)
        if value.type.kind != "int" or value.type.bits not in (1, 8, 16, 32, 64):
            return None
        if number(value) is not None:
            return frozenset()
        if loop is not None and loop.name == "for" and value is loop.blocks[0].params[0]:
            self._loops[value] = loop.args[0]
            found = self._union(loop.args[:1])
            return None if found is None else found | {value}
        if loop is not None and loop.name == "for" and (terms := _recurrence(value, loop)):
            index, rank = loop.blocks[0].params[0], self.ranges.rank
            found = self._union([index, *terms])
            # A case has one value for each unknown, but one from inside the loop has one in each iteration.
            is_fixed = found is not None and all(rank.get(x, len(rank)) <= rank[index] for x in found)
            return found if is_fixed else None
        sources = self._sources(value)
        if sources is not None:
            return self._union(sources)
        low, high = self.ranges.span(self.ranges.form(value))
        return frozenset([value]) if loop is None and high - low < _MOST_CHOICES else None

    def _sources(self, value: Value) -> list[Value] | None:
        op = value.op
        if op is None:
            return None
        if op.name == "if":
            return [op.args[0], *dict(ops.merges(op))[value]]
        if op.name == "load" and self.ranges.table(base_pointer(op.args[0])) and value.type.bits > 1:
            pointer, offsets = op.args[0], list[Value]()
            while parts := made_by(pointer, "ptradd"):
                pointer, offsets = parts[0], [*offsets, parts[1]]
            return offsets
        # Processors differ on a shift by too much.
        if op.name in ("shl", "lshr", "ashr") and number(op.args[1]) not in range(value.type.bits):
            return None
        return op.args if op.name in _KNOWN else None

    def _space(self, small: frozenset[Value], steps: tuple[Step, ...]) -> _Space | None:
        if (small, steps) not in self._spaces:
            self._spaces[small, steps] = self._extend(small, steps) if steps else self._product(small)
        return self._spaces[small, steps]

    def _product(self, small: frozenset[Value]) -> _Space | None:
        space: _Space | None = _Space()
        for value in small:
            low, high = self.ranges.span(self.ranges.form(value))
            space = space and space.spread(space.filled(high - low + 1), value, low)
        return space

    def _extend(self, small: frozenset[Value], steps: tuple[Step, ...]) -> _Space | None:
        (value, outcome), outer = steps[-1], self._space(small, steps[:-1])
        if outer is None:
            return None
        if outcome is None:
            return outer.spread(
                np.clip(self._evaluate(self._loops[value], outer), 0, MOST_CASES + 1), value, 0
            )
        return _Space(outer.unknowns, outer, np.flatnonzero(self._evaluate(value, outer) == outcome))

    def _evaluate(self, value: Value, space: _Space) -> Integers:
        if number(value) is not None:
            return space.filled(number(value))
        if value in space.values:
            return space.values[value]
        if space.parent and self._depends_only_on(value, space.parent.unknowns):
            result = self._evaluate(value, space.parent)[space.rows]
        elif loop := self.ranges.owners.get(value):
            first, *terms = (self._evaluate(x, space) for x in _recurrence(value, loop))
            steps = sum(terms, space.filled(0))
            before = np.cumsum(steps) - steps
            result = first + before - before[np.arange(len(steps)) - space.values[loop.blocks[0].params[0]]]
        else:
            result = self._compute(
                value, [self._evaluate(x, space) for x in self._sources(value) or ()], space
            )
        wrapped = result & 1 if value.type.bits == 1 else result.astype(f"i{value.type.size}", copy=False)
        return space.values.setdefault(value, np.asarray(wrapped, np.int64))

    def _compute(self, value: Value, args: list[Integers], space: _Space) -> Integers:
        op, type = value.op, value.type
        assert op is not None
        predicate = op.attrs.get("predicate", "")
        operands: list[Any] = args
        if op.name in _UNSIGNED or predicate.startswith("u"):
            operands = [x.view(np.uint64) & np.uint64((1 << op.args[0].type.bits) - 1) for x in args]
        elif op.name in ("icmp", "sext") and op.args[0].type.bits == 1:
            operands = [-x for x in args]
        if op.name == "load":
            # An access outside the table stops the kernel, so what it would give doesn't matter.
            table = (self.ranges.table(base_pointer(op.args[0])) or b"") + bytes(8)
            entries = np.ndarray(len(table) - 7, f"<i{type.size}", table, 0, (1,))
            result = entries[np.clip(sum(args, space.filled(0)), 0, len(entries) - 1)]
        elif op.name == "icmp":
            result = getattr(operator, predicate[-2:])(*operands)
        elif op.name == "sext":
            result = operands[0]
        else:
            result = (_SIGNED | _UNSIGNED)["select" if op.name == "if" else op.name](*operands)
        return np.asarray(result)


def _recurrence(value: Value, loop: Op) -> list[Value]:
    """The first value of a sum that a loop carries, and the terms that it adds. Nothing for any other."""
    position = ops.carried(loop).index(value)
    terms = [ops.following(loop)[position]]
    for _ in range(8):
        if value in terms:
            terms.remove(value)
            return [ops.initial(loop)[position], *terms]
        terms = [part for term in terms for part in made_by(term, "add") or [term]]
    return []
