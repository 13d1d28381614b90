"""Giving a value a twin that takes the same way through conditionals and loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable

from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import into, select
from libdescriptor.compiler.ir.nodes import Block, Op, Type, Value, undef


class Twins:
    """`leaf(value, type, key)` builds the twin of a value that isn't a mere choice among others.

    Each twin is defined right after its original, once `commit` has run.
    """

    def __init__(self, body: Block, leaf: Callable[[Value, Type, Hashable], Value]) -> None:
        self._body = body
        self._leaf = leaf
        self._made: dict[tuple[Value, Type, Hashable], Value] = {}
        self._after: defaultdict[Op | Block, list[Op]] = defaultdict(list)
        self._owners = {p: op for op in body.walk() for block in op.blocks for p in block.params}

    def of(self, value: Value, type: Type, key: Hashable = None) -> Value:
        if (value, type, key) not in self._made:
            self._made[value, type, key] = self._build(value, type, key)
        return self._made[value, type, key]

    def _build(self, value: Value, type: Type, key: Hashable) -> Value:
        op = value.op or self._owners.get(value)
        if op is not None and op.name == "if":
            sources = [self.of(block.yields[op.results.index(value)], type, key) for block in op.blocks]
            for block, source in zip(op.blocks, sources, strict=True):
                block.yields.append(source)
            return op.add_result(type)
        if op is not None and op.name in ops.LOOPS and value is not op.blocks[0].params[0]:
            return self._carry(op, value, type, key)
        made: list[Op] = []
        with into(made, op.location if op else None):
            if op is not None and op.name == "select":
                twin = self._select(op, type, key)
            else:
                twin = self._leaf(value, type, key)
        self._after[value.op or (op.blocks[0] if op else self._body)] += made
        return twin

    def _select(self, op: Op, type: Type, key: Hashable) -> Value:
        return select(op.args[0], *(self.of(x, type, key) for x in op.args[1:]))

    def _carry(self, loop: Op, value: Value, type: Type, key: Hashable) -> Value:
        position = (loop.results if value.op else ops.carried(loop)).index(value)
        body = loop.blocks[0]
        inside, after = ops.carry(loop, undef(type))
        body.yields.append(undef(type))
        first, following = len(loop.args) - 1, len(body.yields) - 1
        self._made[ops.carried(loop)[position], type, key] = inside
        self._made[loop.results[position], type, key] = after
        loop.args[first] = self.of(ops.initial(loop)[position], type, key)
        body.yields[following] = self.of(ops.following(loop)[position], type, key)
        return after if value.op else inside

    def commit(self) -> None:
        for block in list(self._body.blocks()):
            block.ops = self._after[block] + [x for op in block.ops for x in (op, *self._after[op])]
        self._after.clear()
