"""How values leave a loop: in a slot that it carries anyway, wherever that can be."""

from __future__ import annotations

from libdescriptor.ir import ops
from libdescriptor.ir.build import into, select
from libdescriptor.ir.nodes import Block, Const, Location, Op, Value, append, is_undef, number, undef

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
        self.block, self.body, self.count, self.again = block, body, count, again
        name, args = ("while", first) if count is None else ("for", [count, *first])
        body.yields = [again, *following] if count is None else following[:]
        self.op = Op(name, args, [x.type for x in first], [body], location=place)
        block.ops.append(self.op)
        self.inside = {*body.params, *(value for op in body.ops for value in op.results)}
        self.outside = dict(zip(following, self.op.results, strict=True))

    def share(self, leaving: list[Value]) -> None:
        """Where a sum leaves in mid-iteration, let its own slot take it out."""
        start = len(self.body.yields) - len(self.op.results)
        free = {
            param: position
            for position, param in enumerate(ops.carried(self.op))
            if param.type.is_float and self.body.yields[start + position] not in leaving
        }
        for value in dict.fromkeys(leaving):
            if free and value.type.is_float and value in self.inside and value not in self.outside:
                param = next((x for x in _summands(value) if x in free), None)
                if param is not None:
                    position = free.pop(param)
                    old = self.body.yields[start + position]
                    self.outside.pop(old, None)
                    self.body.yields[start + position] = self._either(self.body, self.again, old, value)
                    self.outside[value] = self.op.results[position]

    def _either(self, block: Block, again: Value, staying: Value, leaving: Value) -> Value:
        """`staying if again else leaving`, as a result of the `if` that decides it where there is one."""
        if staying == leaving or is_undef(leaving) or number(again) == 1:
            return staying
        if is_undef(staying) or isinstance(again, Const):
            return leaving
        op = staying.op
        if op is not None and op.name == "if" and op in block.ops:
            later = block.ops[block.ops.index(op) + 1 :]
            flags = _in_arms(op, again)
            if flags is not None and leaving.op not in later:
                arms = zip(
                    op.blocks,
                    flags,
                    _in_arms(op, staying) or (),
                    _in_arms(op, leaving) or [leaving] * 2,
                    strict=True,
                )
                for arm, *values in list(arms):
                    arm.yields.append(self._either(arm, *values))
                return op.add_result(staying.type)
        with into(block, self.op.location):
            return select(again, staying, leaving)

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


def _in_arms(op: Op, value: Value) -> list[Value] | None:
    """What a value is known to be in each arm of an `if`."""
    if value.op is op:
        return [arm.yields[op.results.index(value)] for arm in op.blocks]
    for a, b in (value, op.args[0]), (op.args[0], value):
        if a is b or (a.op is not None and a.op.name == "xor" and a.op.args == [b, Const(b.type, 1)]):
            truth = int(a is b)
            return [Const(value.type, truth), Const(value.type, 1 - truth)]
    return None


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
