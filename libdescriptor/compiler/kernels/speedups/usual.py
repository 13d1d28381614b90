"""A second version of a kernel's loops, for when its frozen parameters follow their usual pattern.

Rows of a table often repeat a number, or hold a whole exponent. In the second version, equal numbers are
one value, so the work that rows share is done once, and whole powers are products.
"""

from __future__ import annotations

from functools import partial, reduce
from itertools import chain

from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, compare, into, load, offset
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.fold import record_and_field
from libdescriptor.compiler.ir.nodes import F64, I64, Block, Function, Op, Value, append, const, number
from libdescriptor.compiler.ir.rewrite import Renaming, clone_op, expand, operands, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.lanes.maths.powers import LARGEST_MULTIPLIED
from libdescriptor.compiler.lanes.stages import LONG

# Past so many rows, or so many calls such as `exp` that are left of them, the code compiles too slowly.
_MOST_ROWS, _MOST_CALLS = 256, 32


def specialise(root: Function, source: KernelSource) -> None:
    """In place, on a root whose arguments have their names. The kernel tests the pattern as it runs."""
    if not (source.same or source.whole):
        return
    body, first = root.body, list[Op]()
    with into(first, root.location):
        pattern = _Pattern(next(x for x in body.params if x.name == "parameters"), source)
    gains = pattern.loops_concerned(body.ops)
    if not gains:
        return
    before, middle, after = body.ops[: gains[0]], body.ops[gains[0] : gains[-1] + 1], Block()
    after.ops, after.yields = body.ops[gains[-1] + 1 :], body.yields
    needed = set(operands(after))
    if any(x in needed and op.name == "alloc" for op in middle for x in op.results):
        return

    general, special = Block(), Block()
    general.ops, general.yields = middle, [x for op in middle for x in op.results if x in needed]
    again = _repeatable(before, needed, pattern)
    renaming: Renaming = {}
    special.ops = [x for op in (*again, *middle) for x in pattern.assumed_in(op, renaming)]
    special.yields = [renaming[x] for x in general.yields]
    body.ops = first + before
    with into(body, root.location):
        choice = append(Op("if", [pattern.holds()], [x.type for x in general.yields], [special, general]))
    substitute(after, dict(zip(general.yields, choice.results, strict=True)))
    body.ops, body.yields = body.ops + after.ops, after.yields
    simplify(body)


def _repeatable(code: list[Op], needed: set[Value], pattern: _Pattern) -> list[Op]:
    """The ops that each version can have for itself: arithmetic, and scratch that nothing else uses."""
    found, shared = [], set(needed)
    for op in reversed(code):
        is_free = op.name in ops.PURE or pattern.is_read(op)
        if is_free or (op.name == "alloc" and op.result not in shared):
            found.append(op)
        if not is_free or not shared.isdisjoint(op.results):
            shared.update(op.args, *map(operands, op.blocks))
    return found[::-1]


class _Pattern:
    """It loads, at the cursor, the parameters that it concerns."""

    def __init__(self, parameters: Value, source: KernelSource) -> None:
        same, whole = dict(source.same), dict(source.whole)
        self.parameters = parameters
        self.actual = {
            i: load(F64, offset(parameters, 8 * i)) for i in sorted({*same, *same.values(), *whole})
        }
        self.usual = self.actual | {i: self.actual[j] for i, j in same.items()}
        self.usual |= {i: const(F64, n) for i, n in whole.items()}
        self.used: list[int] = []  # The positions of the reads that were replaced.

    def holds(self) -> Value:
        tests = [compare("oeq", self.actual[i], self.usual[i]) for i in sorted(set(self.used))]
        return reduce(partial(apply, "and"), tests)

    def is_read(self, op: Op) -> bool:
        return op.name == "load" and base_pointer(op.args[0]) is self.parameters

    def loops_concerned(self, code: list[Op]) -> list[int]:
        """The places of the loops and branches that the pattern would change."""
        places, changed = [], set[Value]()
        for place, op in enumerate(code):
            count = len(self.used)
            self.assumed_in(op, {})
            if len(self.used) > count or not changed.isdisjoint(chain(op.args, *map(operands, op.blocks))):
                if op.blocks:
                    places.append(place)
                elif op.name in ops.PURE or self.is_read(op):
                    changed.update(op.results)
        return places

    def assumed_in(self, op: Op, renaming: Renaming) -> list[Op]:
        """A copy of an op that is right where the pattern holds."""
        copy = Block()
        copy.ops = [clone_op(op, renaming)]
        copy.yields = [renaming[x] for x in op.results]
        expand(copy, self._write_out)
        expand(copy, self._assume)
        renaming.update(zip(op.results, copy.yields, strict=True))
        return copy.ops

    def _assume(self, op: Op) -> list[Value] | None:
        if self.is_read(op) and op.result.type == F64:
            base, position = record_and_field(op.args[0])
            if base is self.parameters and position % 8 == 0 and (i := position // 8) in self.usual:
                self.used += [i] * (self.usual[i] is not self.actual[i])
                return [self.usual[i]]
        if op.name == "pow" and number(op.args[1]) in range(1, LARGEST_MULTIPLIED + 1):
            return [_power(op.args[0], int(number(op.args[1])))]
        return None

    def _write_out(self, loop: Op) -> list[Value] | None:
        """Unroll an innermost loop over rows, if they then share some work."""
        if loop.name != "for" or number(loop.args[0]) not in range(_MOST_ROWS + 1):
            return None
        inside, calls = list(loop.blocks[0].walk()), number(loop.args[0]) * _calls(loop.blocks[0])
        if not calls or any(op.name in ops.LOOPS for op in inside) or not any(map(self.is_read, inside)):
            return None
        rows, used = Block(), self.used[:]
        with into(rows):
            rows.yields = _unrolled(loop)
        simplify(rows)
        expand(rows, self._assume)
        simplify(rows)
        if _calls(rows) > min(_MOST_CALLS, calls - 1):
            self.used = used
            return None
        for op in _calls_first(rows):
            append(op)
        return rows.yields


def _unrolled(loop: Op) -> list[Value]:
    (body,), state = loop.blocks, ops.initial(loop)
    for i in range(number(loop.args[0]))[:: -1 if loop.attrs.get("reverse") else 1]:
        renaming = dict(zip(body.params, (const(I64, i), *state), strict=True))
        for op in body.ops:
            append(clone_op(op, renaming))
        state = [renaming.get(x, x) for x in body.yields]
    return state


def _calls_first(rows: Block) -> list[Op]:
    """The calls, with the arithmetic that leads to them, and then the rest. Side by side, they overlap."""
    inside, free, early = set(rows.ops), set[Op](), set[Op | None]()
    for op in rows.ops:
        if op.name in ops.PURE - ops.DIVISIONS and all(x.op in free or x.op not in inside for x in op.args):
            free.add(op)
    for op in reversed(rows.ops):
        if op in early or (op in free and op.name in LONG):
            early.update([op, *(x.op for x in op.args)])
    return sorted(rows.ops, key=lambda op: op not in early)


def _calls(block: Block) -> int:
    return sum(op.name in LONG for op in block.walk())


def _power(x: Value, n: int) -> Value:
    if n == 1:
        return x
    half = _power(x, n // 2)
    return half * half * x if n % 2 else half * half
