"""How values leave a loop: in a slot that it carries anyway, wherever that can be."""

from __future__ import annotations

from libdescriptor.compiler.frontend.graph import FALSE, TRUE, negated
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import into, select
from libdescriptor.compiler.ir.nodes import Block, Const, Location, Op, Value, append, is_undef, number, undef

_RECOMPUTED = frozenset("add sub mul shl ptradd trunc sext zext".split())
_SUMS = frozenset(["fadd", "fsub", "select"])


class LoopResults:
    """Appends the loop to `block`, and then gives it the results that are asked for."""

    def __init__(
        self,
        block: Block,
        body: Block,
        count: Value | None,
        first: list[Value],
        again: Value,
        following: list[Value],
        place: Location | None,
    ) -> None:
        self.block, self.body, self.count, self.following = block, body, count, following
        name, args = ("while", first) if count is None else ("for", [count, *first])
        body.yields = [again, *following] if count is None else following[:]
        self.op = Op(name, args, [x.type for x in first], [body], location=place)
        block.ops.append(self.op)
        self.inside = {*body.params, *(value for op in body.ops for value in op.results)}
        self.outside = dict(zip(following, self.op.results, strict=True))

    def leave(self, flag: Value, values: dict[Value, Value]) -> dict[Value, Value]:
        """The values that one exit needs, as seen after the loop. `flag` is true where it is taken.

        A sum that leaves in mid-iteration goes in its own slot, unless this exit needs that too.
        """
        start = 1 if self.count is None else 0
        needed = dict.fromkeys(values.values())
        slots = enumerate(zip(self.body.params[1:], self.following, strict=False))
        free = {
            param: i for i, (param, following) in slots if param.type.is_float and following not in needed
        }
        shared = {}
        for value in needed:
            if free and value.type.is_float and value in self.inside and value not in self.outside:
                param = next((x for x in _summands(value) if x in free), None)
                if param is not None:
                    slot, yields = free.pop(param), self.body.yields
                    yields[start + slot] = self._either(self.body, flag, value, yields[start + slot])
                    shared[value] = self.op.results[slot]
        return {key: shared.get(value) or self.after(value) for key, value in values.items()}

    def _either(self, block: Block, flag: Value, yes: Value, no: Value) -> Value:
        """`yes if flag else no`, as a result of the `if` that decides it where there is one."""
        if yes == no or is_undef(no) or number(flag) == 1:
            return yes
        if is_undef(yes) or isinstance(flag, Const):
            return no
        if (plain := negated(flag)) is not None:
            return self._either(block, plain, no, yes)
        op = next((op for op in reversed(block.ops) if op is yes.op or op is no.op), None)
        if op is not None and op.name == "if" and (flags := _flag_in_arms(op, flag)):
            for position, arm in enumerate(op.blocks):
                choices = [arm.yields[op.results.index(x)] if x.op is op else x for x in (yes, no)]
                arm.yields.append(self._either(arm, flags[position], *choices))
            return op.add_result(yes.type)
        with into(block, self.op.location):
            return select(flag, yes, no)

    def after(self, value: Value) -> Value:
        """A value of the last iteration, as seen after the loop."""
        if value not in self.inside:
            return value
        if value not in self.outside:
            if self.count is not None and self._follows_index(value):
                self.outside[value] = self._recompute(value)
            else:
                self.outside[value] = ops.carry(self.op, undef(value.type))[1]
                self.body.yields.append(value)
        return self.outside[value]

    def _follows_index(self, value: Value, depth: int = 6) -> bool:
        if value not in self.inside or value is self.body.params[0]:
            return True
        op = value.op
        if op is None or op.name not in _RECOMPUTED or not depth:
            return False
        return all(self._follows_index(x, depth - 1) for x in op.args)

    def _recompute(self, value: Value) -> Value:
        assert self.count is not None
        with into(self.block, self.op.location):
            if value.op is None:
                return self.count - 1
            args = [self.after(x) for x in value.op.args]
            return append(Op(value.op.name, args, [value.type], attrs=dict(value.op.attrs))).result


def _flag_in_arms(op: Op, flag: Value) -> list[Value]:
    """What a flag is in each arm of an `if`, or nothing where that isn't known."""
    if flag.op is op:
        return [arm.yields[op.results.index(flag)] for arm in op.blocks]
    return [TRUE, FALSE] if flag is op.args[0] else [FALSE, TRUE] if flag is negated(op.args[0]) else []


def _summands(value: Value) -> list[Value]:
    """The values that reach this one through additions and choices, nearest first."""
    found, seen = [value], {value}
    for current in found:
        op = current.op
        if op is None:
            continue
        sources = (
            op.args if op.name in _SUMS else dict(ops.merges(op))[current] if op.name in ops.CONTROL else []
        )
        fresh = [x for x in sources if x not in seen]
        seen.update(fresh)
        found += fresh
    return found
