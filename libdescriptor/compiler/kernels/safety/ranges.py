"""Proving inequalities between a function's integers, from its loops and its branches.

An integer is a `Sum` of atoms: values that are no sum of others. A sum is exact, as a signed number
that doesn't wrap. To prove that one is at least 0, its last atom is replaced by a bound, and so on.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from libdescriptor.compiler.frontend.induction import Sum
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import (
    F64,
    I1,
    I32,
    I64,
    Block,
    Function,
    Module,
    Op,
    Symbol,
    Value,
    is_undef,
    number,
)

LONGEST_LOOP = 1 << 48  # Days of running.
_MOST_STEPS = 300  # Of one proof.
_DEEPEST = 60  # A longer chain of operations starts from an atom.

Span = tuple[int, int]
Facts = tuple[Sum, ...]  # Each is at least 0.
ZERO = Sum({})


class Step(NamedTuple):
    """One turn on the way to an op: into a loop, or to where a condition has an outcome."""

    value: Value  # The condition, or the loop's index.
    outcome: bool | None


@dataclass
class _Atom:
    span: Span
    facts: list[Sum] = field(default_factory=list)
    cases: list[tuple[Sum, Facts]] = field(default_factory=list)  # It equals one of these.
    unwrapped: Sum | None = None  # It equals this wherever this lies in `span`.


def failing_side(op: Op) -> bool | None:
    """The outcome on which an `if` does nothing but fail."""
    for outcome, block in zip((True, False), op.blocks if op.name == "if" else (), strict=False):
        if block.ops and block.ops[0].name == "fail":
            return outcome
    return None


def times(form: Sum, factor: int) -> Sum:
    return ZERO.plus(form, factor)


def _limits(bits: int) -> Span:
    return (0, 1) if bits == 1 else (-(1 << bits - 1), (1 << bits - 1) - 1)


def quotient(form: Sum, by: int) -> Sum | None:
    if form.constant % by or any(factor % by for factor in form.terms.values()):
        return None
    return Sum({x: factor // by for x, factor in form.terms.items()}, form.constant // by)


def _parts(condition: Value, outcome: bool) -> tuple[bool, list[tuple[Value, bool]]] | None:
    """The outcomes that make up this one, and whether it takes all of them or any."""
    if (pair := made_by(condition, "xor")) and number(pair[1]) == 1:
        return True, [(pair[0], not outcome)]
    choice = made_by(condition, "select")
    if pair := made_by(condition, "and") or (choice[:2] if choice and number(choice[2]) == 0 else []):
        return outcome, [(x, outcome) for x in pair]
    if pair := made_by(condition, "or") or (choice[::2] if choice and number(choice[1]) == 1 else []):
        return not outcome, [(x, outcome) for x in pair]
    return None


def conjuncts(condition: Value, outcome: bool) -> list[tuple[Value, bool]]:
    """Outcomes that all hold where this one does. Each is visited once, however many paths lead to it."""
    found, seen, waiting = [], set(), [(condition, outcome)]
    while waiting:
        if (step := waiting.pop()) not in seen:
            seen.add(step)
            if (parts := _parts(*step)) and parts[0]:
                waiting += reversed(parts[1])
            else:
                found.append(step)
    return found


class Ranges:
    """`walk` visits the ops in order. Questions are about the place that it has reached.

    `given` bounds some values. Each i32 behind the pointer `species` is less than `kinds`.
    """

    def __init__(
        self,
        module: Module,
        function: Function,
        given: Mapping[Value, Span],
        species: Value | None,
        kinds: int,
    ) -> None:
        self.module, self.function, self.given = module, function, given
        self.species, self.kinds = species, kinds
        self.facts: Facts = ()
        self.path: tuple[Step, ...] = ()
        self.rank = {x: i for i, x in enumerate(function.body.params)}
        self.owners: dict[Value, Op] = {}  # The loops, by their parameters.
        self._known: dict[Op | Block, Facts] = {}  # Before an op, and at the end of a block.
        self._paths: dict[Op, tuple[Step, ...]] = {}
        self._forms: dict[Value, Sum] = {}
        self._atoms: dict[Value, _Atom] = {}
        self._depth = self._steps = 0

    def walk(self, block: Block | None = None) -> Iterator[Op]:
        for op in self.ops(block or self.function.body):
            yield op
            for inner in self.blocks(op):
                yield from self.walk(inner)

    def ops(self, block: Block) -> Iterator[Op]:
        """One level of a walk. The caller must go through the `blocks` of each op."""
        for op in block.ops:
            self._known[op], self._paths[op] = self.facts, self.path
            yield op
            if (outcome := failing_side(op)) is not None:
                self._take(op.args[0], not outcome)
        self._known[block] = self.facts

    def blocks(self, op: Op) -> Iterator[Block]:
        for inner in op.blocks:
            facts, path = self.facts, self.path
            self._enter(op, inner)
            yield inner
            self.facts, self.path = facts, path
        for result in op.results:
            self.rank[result] = len(self.rank)

    def _enter(self, op: Op, block: Block) -> None:
        if op.name == "if":
            self._take(op.args[0], block is op.blocks[0])
            return
        for param in block.params:
            self.rank[param], self.owners[param] = len(self.rank), op
        self.path += (Step(block.params[0], None),)
        if op.name == "for":
            self.assume(self.form(op.args[0]).shifted(-1))

    def _take(self, condition: Value, outcome: bool) -> None:
        self.facts += self._implied(condition, outcome, self.facts)
        self.path += (Step(condition, outcome),)

    def known_inside(self, loop: Op) -> Facts:
        return (*self._known[loop], self.form(loop.args[0]).shifted(-1))

    def path_to(self, op: Op) -> tuple[Step, ...]:
        return self._paths[op]

    def known_after(self, block: Block) -> Facts:
        return self._known[block]

    def assume(self, form: Sum) -> None:
        if form.terms:
            self.facts += (form,)

    # Proofs

    def span(self, form: Sum) -> Span:
        low = high = form.constant
        for atom, factor in form.terms.items():
            ends = self._atoms[atom].span
            low, high = low + factor * ends[factor < 0], high + factor * ends[factor > 0]
        return low, high

    def proves(self, form: Sum, facts: Facts | None = None) -> bool:
        """Whether it is at least 0."""
        self._steps = _MOST_STEPS
        return self._prove(form, self.facts if facts is None else facts)

    def _prove(self, form: Sum, facts: Facts) -> bool:
        low, high = self.span(form)
        self._steps -= 1
        if low >= 0 or high < 0 or self._steps < 0:
            return low >= 0
        form = self._tightened(form)
        last = self._last(form)
        atom, factor = self._atoms[last], form.terms[last]
        rest = form.plus(Sum({last: factor}), -1)
        for fact in (*reversed(facts), *atom.facts):
            if fact.terms.get(last, 0) * factor > 0 and self._last(fact) is last:
                fact = self._tightened(fact)
                if self._prove(times(form, abs(fact.terms[last])).plus(fact, -abs(factor)), facts):
                    return True
        if atom.unwrapped and self._lies_in(atom.unwrapped, atom.span, facts):
            return self._prove(rest.plus(atom.unwrapped, factor), facts)
        if atom.cases and all(
            self._prove(rest.plus(value, factor), facts + more)
            or any(self._prove(times(fact, -1).shifted(-1), facts) for fact in more)
            for value, more in atom.cases
        ):
            return True
        return self._prove(rest.shifted(factor * atom.span[factor < 0]), facts)

    def _last(self, form: Sum) -> Value:
        return max(form.terms, key=self.rank.__getitem__)

    @staticmethod
    def _tightened(form: Sum) -> Sum:
        """Among integers, 8i + 7 ≥ 0 says no less than i ≥ 0."""
        common = math.gcd(*form.terms.values())
        return Sum({x: factor // common for x, factor in form.terms.items()}, form.constant // common)

    def _lies_in(self, form: Sum, span: Span, facts: Facts) -> bool:
        return self._prove(form.shifted(-span[0]), facts) and self._prove(
            times(form, -1).shifted(span[1]), facts
        )

    # Conditions

    def decides(self, condition: Value, outcome: bool) -> bool:
        """Whether the condition surely has this outcome."""

        @functools.cache
        def holds(condition: Value, outcome: bool) -> bool:
            if Step(condition, outcome) in self.path:
                return True
            if parts := _parts(condition, outcome):
                return (all if parts[0] else any)(holds(*part) for part in parts[1])
            forms = self.meaning(condition, outcome)
            return forms is not None and all(map(self.proves, forms))

        return holds(condition, outcome)

    def _implied(self, condition: Value, outcome: bool, facts: Facts) -> Facts:
        meanings = (self.meaning(*step, facts) or () for step in conjuncts(condition, outcome))
        return tuple(form for forms in meanings for form in forms if form.terms)

    def meaning(self, condition: Value, outcome: bool, facts: Facts | None = None) -> list[Sum] | None:
        """Sums that are all at least 0 exactly where a comparison has this outcome."""
        test = condition.op
        if test is None or test.name != "icmp" or test.args[0].type.kind != "int" or test.args[0].type == I1:
            return None
        a, b = map(self.form, test.args)
        predicate = test.attrs["predicate"]
        if predicate in ("eq", "ne"):
            gaps = [a.plus(b, -1), b.plus(a, -1)]
            if (predicate == "eq") == outcome:
                return gaps
            return next(([gap.shifted(-1)] for gap in gaps if self.proves(gap, facts)), None)
        if (predicate[1] == "l") != outcome:
            a, b = b, a
        gap = b.plus(a, -1).shifted(-((predicate[2] == "t") == outcome))
        if predicate[0] == "s":
            return [gap]
        return [a, gap] if self.proves(b, facts) else None

    # Integers as sums

    def form(self, value: Value) -> Sum:
        if number(value) is not None:
            return Sum({}, number(value))
        if value not in self._forms:
            self._depth += 1
            found = self._read(value) if self._depth < _DEEPEST and value in self.rank else None
            self._depth -= 1
            if not isinstance(found, Sum):
                self.rank.setdefault(value, len(self.rank))
                self._atoms[value] = found or _Atom(_limits(value.type.bits))
                found = Sum({value: 1})
            self._forms[value] = found
        return self._forms[value]

    def modular(self, value: Value) -> Sum:
        """An i64 modulo 2⁶⁴, which is how addresses add up."""
        total = form = self.form(value)
        for atom, factor in form.terms.items():
            if atom.type == I64 and atom.op is not None and atom.op.name in ("add", "sub", "mul", "shl"):
                for x, k in [] if (inner := self._atoms[atom].unwrapped) is None else inner.terms.items():
                    total = total.plus(self.modular(x) if x.type == I64 else self.form(x), k * factor)
                total = total if inner is None else total.plus(Sum({atom: -1}, inner.constant), factor)
        return total

    def position(self, pointer: Value) -> Sum:
        """The offset from `base_pointer`, modulo 2⁶⁴."""
        total = ZERO
        while parts := made_by(pointer, "ptradd"):
            pointer, total = parts[0], total.plus(self.modular(parts[1]))
        return total

    def _read(self, value: Value) -> Sum | _Atom | None:
        op = value.op or self.owners.get(value)
        if value in self.given:
            return _Atom(self.given[value])
        if op is None or value.type == I1:
            return None
        if op.name in ops.LOOPS:
            return self._of_loop(value, op)
        if op.name in ("if", "select", "smax", "smin", "umax", "umin"):
            return self._choice(value, op)
        if op.name == "load":
            return self._loaded(op)
        if op.name in ("fptosi", "fptoui"):
            low, high = _real_span(op.args[0], self._paths[op])
            fits = (op.name == "fptosi" or low >= 0) and max(-low, high) < _limits(value.type.bits)[1]
            return _Atom((int(low), int(high))) if fits else None
        if op.name in ("sext", "zext", "trunc"):
            inner, bits = self.form(op.args[0]), op.args[0].type.bits
            if op.name == "sext" or bits == 1:
                return times(inner, -1) if op.name == "sext" and bits == 1 else inner
            return self._wrapped(op, inner, (0, (1 << bits) - 1) if op.name == "zext" else None)
        return self._arithmetic(value, op) if op.name in ops.INTEGER else None

    def _wrapped(self, op: Op, form: Sum, span: Span | None = None) -> Sum | _Atom:
        span, self._steps = span or _limits(op.result.type.bits), _MOST_STEPS
        return form if self._lies_in(form, span, self._known[op]) else _Atom(span, unwrapped=form)

    def _arithmetic(self, value: Value, op: Op) -> Sum | _Atom | None:
        (a, b), k, name = map(self.form, op.args), number(op.args[1]), op.name
        own, (low, high) = Sum({value: 1}), self.span(a)
        if name in ("shl", "lshr", "ashr"):
            if k is None or not 0 <= k < value.type.bits:
                return None
            k = 1 << k
        if name in ("add", "sub"):
            return self._wrapped(op, a.plus(b, 1 if name == "add" else -1))
        if name in ("mul", "shl") and k is not None:
            return self._wrapped(op, times(a, k))
        if name == "mul":
            ends, limits = [x * y for x in (low, high) for y in self.span(b)], _limits(value.type.bits)
            return _Atom((min(ends), max(ends))) if limits[0] <= min(ends) <= max(ends) <= limits[1] else None
        if name == "xor" and k == -1:
            return times(a, -1).shifted(-1)
        if name == "and" and k is not None and k > 0:
            lowest = k & -k
            if (k + lowest) & k == 0 and quotient(a, lowest) is not None:
                return self._wrapped(op, a, (0, k))
            return _Atom((0, k), [a.plus(own, -1)] if self.proves(a, self._known[op]) else [])
        if name == "urem" and k is not None and k > 0:
            return _Atom((0, k - 1))
        if name != "ashr" and not self.proves(a, self._known[op]):
            return None
        low = low if name == "ashr" else max(low, 0)
        if name in ("ashr", "lshr", "sdiv", "udiv") and k is not None and k > 0:
            rest = a.plus(own, -k)
            return quotient(a, k) or _Atom((low // k, high // k), [rest, times(rest, -1).shifted(k - 1)])
        if name in ("srem", "urem") and self.proves(b, self._known[op]):  # A zero stops the kernel.
            return _Atom((0, max(self.span(b)[1] - 1, 0)), [b.plus(own, -1).shifted(-1)])
        if name in ("or", "xor") and self.proves(b, self._known[op]):
            return _Atom((0, (1 << max(high, self.span(b)[1], 0).bit_length()) - 1))
        return None

    def _choice(self, value: Value, op: Op) -> _Atom | None:
        before = self._known[op]
        if op.name == "if":
            sources = [block.yields[op.results.index(value)] for block in op.blocks]
            guards = [self._known[block][len(before) :] for block in op.blocks]
        elif op.name == "select":
            sources, guards = op.args[1:], [self._implied(op.args[0], x, before) for x in (True, False)]
        else:
            sources, (a, b) = op.args, map(self.form, op.args)
            if op.name[0] == "u" and not (self.proves(a, before) and self.proves(b, before)):
                caps = [x for x in (a, b) if op.name == "umin" and self.proves(x, before)]
                return (
                    _Atom((0, self.span(caps[0])[1]), [caps[0].plus(Sum({value: 1}), -1)]) if caps else None
                )
            lead = times(a.plus(b, -1), 1 if op.name[1:] == "max" else -1)
            guards = [(lead,), (times(lead, -1),)]
        cases = [(self.form(x), more) for x, more in zip(sources, guards, strict=True) if not is_undef(x)]
        if not cases:
            return None
        lows, highs = zip(*(self.span(form) for form, _ in cases), strict=True)
        low, high = {"max": max, "min": min}.get(op.name[1:], min), {"min": min}.get(op.name[1:], max)
        return _Atom((low(lows), high(highs)), cases=cases)

    def _loaded(self, op: Op) -> _Atom | None:
        base, type = base_pointer(op.args[0]), op.result.type
        if quotient(self.position(op.args[0]), type.size) is None or type.bits not in (8, 16, 32, 64):
            return None
        if base is self.species:
            return _Atom((0, self.kinds - 1)) if type == I32 else None
        if (table := self.table(base)) is None:
            return None
        position = self.position(op.args[0])
        stride = math.gcd(*position.terms.values(), 1 << 64) // type.size
        if max(map(abs, self.span(position))) < 1 << 62:
            stride = math.gcd(*position.terms.values()) // type.size or stride
        entries = np.frombuffer(table, f"<i{type.size}", len(table) // type.size)
        column = entries[position.constant // type.size % stride :: min(stride, len(table) + 1)]
        return _Atom((int(column.min()), int(column.max()))) if column.size else None

    def table(self, base: Value) -> bytes | None:
        """The bytes of a constant global that holds only numbers."""
        variable = self.module.globals.get(base.name) if isinstance(base, Symbol) else None
        return variable.data if variable and variable.constant and not variable.pointers else None

    def _of_loop(self, value: Value, loop: Op) -> _Atom | None:
        index, own = loop.blocks[0].params[0], Sum({value: 1})
        count = self.form(loop.args[0]) if loop.name == "for" else Sum({}, LONGEST_LOOP)
        most = min(max(self.span(count)[1], 1), LONGEST_LOOP)
        if value is index:
            return _Atom((0, most - 1), [count.plus(own, -1).shifted(-1)])
        position = (loop.results if value.op else ops.carried(loop)).index(value)
        start = ops.initial(loop)[position]
        step = largest_step(ops.following(loop)[position], ops.carried(loop)[position])
        if step is None or is_undef(start):
            return None
        first = self.form(start)
        low, high = self.span(first)[0], self.span(first)[1] + step * most
        if high > _limits(value.type.bits)[1]:
            return None
        facts = [own.plus(first, -1)]
        if not value.op or self.proves(count, self._known[loop]):
            facts.append(first.plus(count if value.op else self.form(index), step).plus(own, -1))
        return _Atom((low, high), facts)


def largest_step(value: Value, counter: Value, depth: int = 0) -> int | None:
    """The most by which a value exceeds a counter, if it is the counter plus steps that aren't negative."""
    op = value.op
    if value is counter or op is None or depth > 12:
        return 0 if value is counter else None
    if op.name in ("if", "select"):
        sources = dict(ops.merges(op))[value] if op.name == "if" else op.args[1:]
        steps = [largest_step(x, counter, depth + 1) for x in sources if not is_undef(x)]
        return None if None in steps else max(filter(None, steps), default=0)
    for total, term in (op.args, op.args[::-1]) if op.name == "add" else ():
        step = 1 if (flag := made_by(term, "zext")) and flag[0].type == I1 else number(term)
        if step is not None and step >= 0 and (before := largest_step(total, counter, depth + 1)) is not None:
            return before + step
    return None


def _real_span(value: Value, known: tuple[Step, ...], depth: int = 0) -> tuple[float, float]:
    """The bounds that a clamp gives a float. One that may be NaN has none."""
    op, low, high = value.op, -math.inf, math.inf
    if number(value) is not None and math.isfinite(number(value)):
        return number(value), number(value)
    if op is not None and op.name in ("if", "select") and depth < 4:
        sources = dict(ops.merges(op))[value] if op.name == "if" else op.args[1:]
        spans = [
            _real_span(x, (*known, Step(op.args[0], x is sources[0])), depth + 1)
            for x in sources
            if sources[0] != sources[1]
        ]
        low, high = reduce(lambda a, b: (min(a[0], b[0]), max(a[1], b[1])), spans or [(low, high)])
    ordered = math.isfinite(low) and math.isfinite(high)
    for condition, outcome in known:
        test = condition.op
        if test is None or test.name != "fcmp" or test.args[0] is not value or value.type != F64:
            continue
        predicate, limit = test.attrs["predicate"], number(test.args[1])
        if predicate[1] in "lg" and limit is not None and math.isfinite(limit):
            ordered |= (predicate[0] == "o") == outcome
            low, high = (
                (low, min(high, limit)) if (predicate[1] == "l") == outcome else (max(low, limit), high)
            )
    return (low, high) if ordered else (-math.inf, math.inf)
