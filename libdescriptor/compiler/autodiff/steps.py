"""Choosing the loops whose tapes may outgrow memory: those that take steps, as in time.

Reverse mode only marks them, and leaves IR that is right as it stands. `cc/checkpoints.py` acts on the
marks after all differentiation.

    steps    on a loop and its mirror: (derivative, loop), two numbers. Its records are linked.
    link     on the allocation of such a record, and on the load of the one before it.
    steady   on a read of memory that a replay will find as it was: the derivative's number.
    varied   on an access to memory that has a shadow.
"""

from __future__ import annotations

from collections.abc import Container
from functools import cache
from itertools import count

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.pointers import accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, into
from libdescriptor.compiler.ir.nodes import I64, Block, Function, Op, Value, append, number
from libdescriptor.compiler.ir.rewrite import definitions

_STRIP = 4096  # Iterations of an innermost loop that share one record.
_FEW = 16  # So few iterations leave nothing to gain.
_DEEPEST = 2  # Each marked loop is compiled once more.
_MOVING = ops.words("ptradd add sub mul shl sext zext trunc")
_numbers = count()


def _is_brief(loop: Op) -> bool:
    return loop.name == "for" and (number(loop.args[0]) or _FEW + 1) <= _FEW


def forget_steps(activity: Activity) -> None:
    """Those of an inner derivative, whose tape is about to have other readers.

    Its backward sweep needs that tape before ours could make it again, so loops that fill it are `lasting`.
    So are the frees that wait for that sweep, which even a run that keeps no tape must put off.
    """
    pointers, filling = activity.pointers, set[Function]()

    def fills(block: Block) -> bool:
        """Whether it leaves anything in the arena."""
        released, depth = {op.args[0].op for op in block.ops if op.name == "release"}, 0
        for op in block.ops:
            depth += (op in released) - (op.name == "release" and op.args[0].op in block.ops)
            is_direct = op.attrs.get("space") == "arena" or op.attrs.get("deferred")
            if not depth and (
                is_direct or filling & {*pointers.callees(op)[0]} or any(map(fills, op.blocks))
            ):
                return True
        return False

    while found := [f for f in pointers.functions[1:] if f not in filling and fills(f.body)]:
        filling.update(found)
    for op in pointers.walk():
        for mark in ("steps", "link"):
            op.attrs.pop(mark, None)
        if op.attrs.get("deferred") or (op.name in ops.LOOPS and fills(op.blocks[0])):
            op.attrs["lasting"] = True


class Steps:
    def __init__(self, activity: Activity) -> None:
        self.activity, self.number = activity, next(_numbers)
        self.bodies = {f.body for f in activity.functions}
        repeated = []
        for op in activity.pointers.walk():
            if op.name in ops.LOOPS and not _is_brief(op):
                repeated += [f.body for x in op.blocks[0].walk() for f in activity.callees(x)]
        self.repeated: set[Block] = set()  # The bodies of functions that are called in loops.
        for body in repeated:
            if body not in self.repeated:
                self.repeated.add(body)
                repeated += [f.body for x in body.walk() for f in activity.callees(x)]

    def mark_memory(self, forward: Block, overwritten: Container[Op]) -> None:
        for op in forward.walk() if forward in self.bodies else ():
            for pointer, _, writes in accesses(op):
                if self.activity.is_shadowed(pointer):
                    op.attrs["varied"] = True
                if not writes and op not in overwritten and not op.attrs.get("inert"):
                    op.attrs["steady"] = self.number

    def mark_loops(self, forward: Block, backward: Block) -> None:
        mirrors = {op.attrs["mirror"]: op for op in backward.walk() if "mirror" in op.attrs}

        def visit(block: Block, is_inner: bool, depth: int) -> None:
            for op in block.ops[:]:
                is_long = op.name in ops.LOOPS and not _is_brief(op)
                mirror = mirrors.get(op)
                is_chosen = is_long and mirror and depth < _DEEPEST and self._takes_steps(op, is_inner)
                for inner in op.blocks:
                    visit(inner, is_inner or is_long, depth + bool(is_chosen))
                if is_chosen and mirror:
                    if op.name == "for" and _is_light(op):
                        self._in_strips(block, op, mirror)
                    op.attrs["steps"] = mirror.attrs["steps"] = self.number, next(_numbers)

        if forward in self.bodies:
            visit(forward, forward in self.repeated, 0)

    def _takes_steps(self, loop: Op, is_inner: bool) -> bool:
        """A loop over an array doesn't: its tape is in proportion to that array."""
        body = loop.blocks[0]
        if loop.attrs.get("reverse") or loop.attrs.get("lasting") or (is_inner and _is_light(loop)):
            return False
        inside = set(definitions(body))
        slots = list(zip(ops.carried(loop), ops.following(loop), strict=True))
        advancing = {x for x, after in slots if _adds_to(x, after)}

        @cache
        def moves(value: Value) -> bool:
            if value not in inside or value.op is None:
                return value is body.params[0] or value in advancing
            return value.op.name in _MOVING and any(map(moves, value.op.args))

        touched = [(op, x) for op in body.walk() if op.attrs.get("varied") for x in accesses(op)]
        if any(moves(x.pointer) and (is_inner or (_is_light(loop) and not x.writes)) for _, x in touched):
            return False
        return (
            any(x.type.is_float and x in self.activity.active and x not in advancing for x, _ in slots)
            or any(not (x.writes or "steady" in op.attrs or moves(x.pointer)) for op, x in touched)
            or any(op.attrs.get("space") == "heap" or op.attrs.get("derivative") for op in body.walk())
            or any(x in self.activity.active and _feeds_back(x, body) for x in advancing)
        )

    def _in_strips(self, block: Block, loop: Op, mirror: Op) -> None:
        """Make each of the two a loop over strips, inside which the tape is still plain arrays."""
        body, total, made = loop.blocks[0], loop.args[0], list[Op]()
        with into(made, loop.location):
            strips = apply("sdiv", apply("smax", total, 0) + (_STRIP - 1), _STRIP)
        position = block.ops.index(loop)
        block.ops[position:position] = made
        outer = Block([Value(x.type) for x in body.params])
        with into(outer, loop.location):
            start = outer.params[0] * _STRIP
            length = apply("smin", total - start, _STRIP)
        index, body.params[0] = body.params[0], Value(I64)
        index.op = Op("add", [start, body.params[0]], location=loop.location)
        index.op.results = [index]
        body.ops.insert(0, index.op)
        inner = self._nest(loop, outer, strips, length)
        self._nest(mirror, Block([Value(x.type) for x in mirror.blocks[0].params]), strips, length).attrs[
            "mirror"
        ] = inner
        loop.attrs["strips"] = True

    def _nest(self, loop: Op, outer: Block, strips: Value, length: Value) -> Op:
        types = [x.type for x in loop.results]
        with into(outer, loop.location):
            inner = append(Op("for", [length, *outer.params[1:]], types, loop.blocks, dict(loop.attrs)))
        for param, result, old in zip(outer.params[1:], inner.results, ops.carried(inner), strict=True):
            self.activity.pointers.alias(param, old)
            self.activity.pointers.alias(result, old)
        outer.yields, loop.blocks, loop.args[0] = inner.results[:], [outer], strips
        return inner


def _is_light(loop: Op) -> bool:
    return not any(
        op.name in ops.LOOPS or op.attrs.get("space") == "heap" or op.attrs.get("derivative")
        for op in loop.blocks[0].walk()
    )


def _adds_to(param: Value, after: Value) -> bool:
    op = after.op
    return op is not None and op.name in ("add", "sub", "ptradd", "fadd", "fsub") and param in op.args


def _feeds_back(total: Value, body: Block) -> bool:
    """Whether a sum is also used in its terms, as in `y += h * f(y)`."""
    return sum(op.args.count(total) for op in body.walk()) > 1
