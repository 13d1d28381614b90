"""Folding, merging equal instructions, and removing control flow that decides nothing."""

from __future__ import annotations

from collections.abc import Hashable

from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import into
from libdescriptor.compiler.ir.dead_code import drop_dead_code
from libdescriptor.compiler.ir.fold import COMMUTATIVE, fold
from libdescriptor.compiler.ir.nodes import Block, Const, Op, Value, is_undef, number
from libdescriptor.compiler.ir.rewrite import definitions


def expression(op: Op) -> Hashable:
    """Equal for two pure ops that give the same result."""
    args = frozenset(op.args) if op.name in COMMUTATIVE else tuple(op.args)
    return op.name, args, op.result.type, str(op.attrs) if op.attrs else ""


class _Simplifier:
    def __init__(self) -> None:
        self.renaming: dict[Value, Value] = {}
        self.known: dict[Hashable, Value] = {}
        self.again = False
        self.split: set[Op] = set()  # To enter these twice would double the work at each level of a nest.

    def resolve(self, values: list[Value]) -> list[Value]:
        resolved = []
        for value in values:
            while value in self.renaming:
                value = self.renaming[value]
            resolved.append(value)
        return resolved

    def block(self, block: Block) -> None:
        outer = len(self.known)
        pending, block.ops = block.ops[::-1], []
        while pending:
            op = pending.pop()
            op.args = self.resolve(op.args)
            if op.name in ops.PURE:
                replacement = self.pure(op)
            elif op.name == "if":
                replacement = self.conditional(op)
            else:
                replacement = self.loop(op) if op.blocks else None
            if replacement is None:
                block.ops.append(op)
            else:
                pending += reversed(replacement)
        block.yields = self.resolve(block.yields)
        while len(self.known) > outer:
            self.known.popitem()

    def pure(self, op: Op) -> list[Op] | None:
        if op.name in COMMUTATIVE and isinstance(op.args[0], Const):
            op.args.reverse()
        made: list[Op] = []
        with into(made, op.location):
            value = fold(op)
        if value is None:
            value = self.known.setdefault(expression(op), op.result)
        if value is op.result:
            return None
        self.renaming[op.result] = value
        return made

    def conditional(self, op: Op) -> list[Op] | None:
        if isinstance(op.args[0], Const):
            taken = op.blocks[0 if number(op.args[0]) else 1]
            self.renaming.update(zip(op.results, taken.yields, strict=True))
            return taken.ops
        if op in self.split:
            return None
        for block in op.blocks:
            self.block(block)
        inside = {r for block in op.blocks for inner in block.ops for r in inner.results}
        selects = []
        first: dict[tuple[Value, ...], Value] = {}
        for result, sources in ops.merges(op):
            twin = first.setdefault(tuple(sources), result)
            if twin is not result:
                self.renaming[result] = twin
            elif not inside.intersection(sources):
                selects.append(Op("select", [op.args[0], *sources], [result.type], location=op.location))
                self.renaming[result] = selects[-1].result
        if not selects:
            return None
        keep = [i for i, result in enumerate(op.results) if result not in self.renaming]
        op.results = [op.results[i] for i in keep]
        for block in op.blocks:
            block.yields = [block.yields[i] for i in keep]
        self.split.add(op)
        return [*selects, op]

    def loop(self, op: Op) -> list[Op] | None:
        if op.name == "for" and number(op.args[0]) is not None and number(op.args[0]) <= 0:
            self.renaming.update(zip(op.results, ops.initial(op), strict=True))
            return []
        body = op.blocks[0]
        self.block(body)
        first: dict[tuple[Value, Value], tuple[Value, Value]] = {}
        for start, param, after, result in zip(
            ops.initial(op), ops.carried(op), ops.following(op), op.results, strict=False
        ):
            if after is param or after == start:
                same = (start, start)
            elif is_undef(start) and after not in set(definitions(body)):
                same = (after, after)
            else:
                same = first.setdefault((start, after), (param, result))
            if same[0] is not param:
                self.renaming[param], self.renaming[result] = same
                self.again = True
        return None


def simplify(body: Block) -> None:
    """In place."""
    while True:
        simplifier = _Simplifier()
        simplifier.block(body)
        if simplifier.again:
            # The body still names the carried values that turned out to be constant.
            for block in body.blocks():
                block.yields = simplifier.resolve(block.yields)
                for op in block.ops:
                    op.args = simplifier.resolve(op.args)
        drop_dead_code(body)
        if not simplifier.again:
            return
