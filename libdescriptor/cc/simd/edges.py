"""A loop as it runs away from its ends, where no index is clamped or wrapped and no test of one changes.

The guesses are only about speed: a test at run time finds how many iterations to leave out, or refuses.
"""

from __future__ import annotations

from functools import partial, reduce

from libdescriptor.cc.simd.loops import Loop
from libdescriptor.cc.simd.spans import Spans, split_constant
from libdescriptor.compiler.ir.build import apply, branch, compare, into, iterate, negate, select
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import I1, I64, Op, Value, const, number
from libdescriptor.compiler.ir.rewrite import Renaming, clone_op, expand
from libdescriptor.compiler.ir.simplify import simplify

_WIDEST = 4  # Iterations at each end.
_OPPOSITE = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}

Guess = tuple[Value, list[Value]]  # A value, and the comparisons that make it right.


def _compared(predicate: str, a: Value, b: Value, fixed: Value) -> Guess:
    """An index is above a small number, and below any other."""
    if predicate in ("eq", "ne"):
        return const(I1, predicate == "ne"), [compare("ne", a, b)]
    is_above = number(fixed) in range(-2 * _WIDEST, 2 * _WIDEST + 1)
    holds = (predicate[1] == "g") == (is_above == (fixed is b))
    return const(I1, holds), [compare(predicate if holds else predicate[0] + _OPPOSITE[predicate[1:]], a, b)]


def _wrapped(x: Value, period: Value) -> Guess:
    """As in (i + 1) % n, or (i + n - 1) % n."""
    (terms, constant), (own, size) = split_constant(x), split_constant(period)
    rest = x - period if (own <= terms if own else 2 * constant > size) else x
    return rest, [compare("sge", x, 0), compare("sge", rest, 0), compare("slt", rest, period)]


def _guess(loop: Loop, op: Op) -> Guess | None:
    """Built at the cursor, for an op that takes evenly spaced integers and gives others."""
    if len(op.args) != 2 or op.args[0].type.kind != "int" or loop.step(op.result) is not None:
        return None
    a, b = op.args
    narrowed, by = made_by(a, "shl") or (a, b)
    if (
        op.name == "ashr"
        and number(by) == 32
        and number(b) in range(33)
        and a.type == I64
        and a is not narrowed
    ):
        fits = [compare("sge", narrowed, -(2**31)), compare("slt", narrowed, 2**31)]
        return (narrowed * (1 << 32 - number(b)), fits) if loop.step(narrowed) else None
    moving, fixed = (a, b) if loop.step(a) else (b, a)
    if not loop.step(moving) or loop.step(fixed) != 0:
        return None
    if op.name == "icmp":
        return _compared(op.attrs["predicate"], a, b, fixed)
    if op.name in ("smin", "smax", "umin", "umax"):
        return moving, [compare(op.name[0] + ("le" if "min" in op.name else "ge"), moving, fixed)]
    if op.name in ("srem", "urem") and fixed is b:
        return _wrapped(a, b)
    if op.name == "and" and (mask := number(fixed) or 0) > 0 and not mask & (mask + 1):
        return moving, [compare("sge", moving, 0), compare("sle", moving, fixed)]
    return None


def _steering(loop: Loop) -> set[Op]:
    """The ops that make its irregular addresses, and the conditions of its branches."""
    pending = [op.args[0] for op in loop.body.walk() if op.name == "if" or op in loop.accesses]
    found = set()
    for value in pending:
        if value.op is not None and value.op not in found and loop.step(value) is None:
            found.add(value.op)
            pending += value.op.args
    return found


def has_edges(loop: Loop) -> bool:
    with into([]):
        return any(_guess(loop, op) for op in _steering(loop))


class Interior:
    """Changes a loop in place. Each probe is a copy of it on the way, with the comparisons that must hold."""

    def __init__(self, op: Op, size: int) -> None:
        self.probes: list[tuple[Op, list[Value]]] = []
        while has_edges(loop := Loop(op, size)):
            self._simplify(loop)

    def _simplify(self, loop: Loop) -> None:
        steering, needed, guesses = _steering(loop), list[Value](), Renaming()

        def guess(op: Op) -> None:
            if op in steering and (found := _guess(loop, op)):
                guesses[op.result] = found[0]
                needed.extend(found[1])

        expand(loop.body, guess)
        copies: Renaming = {}
        self.probes.append((clone_op(loop.op, copies), [copies[x] for x in needed]))
        expand(
            loop.body, lambda op: [guesses[op.result]] if op.results and op.results[0] in guesses else None
        )
        simplify(loop.body)

    def margin(self, count: Value) -> Value:
        """At the cursor: the iterations to leave out at each end, or -1."""

        def holds_for(probe: Op, needed: list[Value], margin: Value) -> list[Value]:
            spans = Spans(probe, (margin, count - 1 - margin))
            always = [compare("eq", (spans.of(x) or [const(I64, 0)])[0], 1) for x in needed]
            return [reduce(lambda a, b: apply("and", a, b), always, spans.are_valid)]

        def attempt(margin: Value, _: Value) -> list[Value]:
            holds: Value = const(I1, 1)
            for probe in self.probes:  # Each may read what only the one before makes safe.
                (holds,) = branch(holds, partial(holds_for, *probe, margin), lambda: [const(I1, 0)])
            return [apply("and", negate(holds), compare("slt", margin, _WIDEST)), select(holds, margin, -1)]

        return iterate(attempt, [const(I64, -1)])[0] if self.probes else const(I64, 0)
