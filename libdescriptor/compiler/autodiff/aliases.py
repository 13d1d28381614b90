"""Active memory must not also be reached through a constant argument or a global.

Addresses are compared at run time, and for a loop all at once where they are evenly spaced.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from enum import IntFlag
from functools import reduce
from typing import NamedTuple

from libdescriptor.compiler.analysis.libraries import extent, spans
from libdescriptor.compiler.analysis.pointers import Region, accesses
from libdescriptor.compiler.autodiff.guards import Guards, check
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, branch, cast, compare, select
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.nodes import I32, I64, Block, Op, Symbol, Value, append, const
from libdescriptor.compiler.ir.rewrite import clone_op


class Use(IntFlag):
    ACTIVE_READ = 1
    ACTIVE_WRITE = 2
    GLOBAL_READ = 4
    OTHER_WRITE = 8
    CONSTANT_READ = 16


_ACTIVE = Use.ACTIVE_READ | Use.ACTIVE_WRITE
# What each must not follow. To read an input through a constant argument too is a partial derivative.
_CLASHES = {
    Use.ACTIVE_READ: Use.GLOBAL_READ | Use.OTHER_WRITE,
    Use.ACTIVE_WRITE: Use.GLOBAL_READ,
    Use.GLOBAL_READ: _ACTIVE,
    Use.OTHER_WRITE: Use.ACTIVE_WRITE,
    Use.CONSTANT_READ: Use.ACTIVE_WRITE,
}
_MESSAGE = (
    "reaches the same memory through an argument with a shadow and through a constant argument or a "
    "global, where its derivative is lost: pass it only with a shadow"
)


class _Access(NamedTuple):
    op: Op
    use: Use
    pointer: Value
    size: Value | None  # A library call's note has it.
    around: tuple[Op, ...]  # The control ops that hold it, outermost first.
    first: float  # When it may run.
    last: float


def guard_aliases(guards: Guards) -> None:
    activity = guards.activity
    params = activity.pointers.root.body.params
    given = [params[i] for i in sorted(activity.inputs) if activity.pointers[params[i]]]
    found = list(_accesses(guards)) if given else []
    first = {use: min((x.first for x in found if x.use is use), default=math.inf) for use in Use}
    last = {use: max((x.last for x in found if x.use is use), default=-math.inf) for use in Use}
    first[Use.ACTIVE_READ] = -1  # The arguments themselves.
    others = {r for x in found if not x.use & _ACTIVE for r in activity.pointers[x.pointer] if r.external}
    for access in found:
        tested = sum(use for use in Use if use & _CLASHES[access.use] and first[use] < access.last)
        is_marked = any(access.use & _CLASHES[use] and access.first < last[use] for use in Use)
        if tested or is_marked:
            _guard(guards, access, access.use * is_marked, tested, others)
    for param in given if last[Use.GLOBAL_READ] >= 0 else ():
        with guards.before(activity.pointers.root.body.ops[0]):
            _touch(
                [param, const(I64, 0), const(I64, 1), const(I64, 1)], Use.ACTIVE_READ, 0, const(param.type, 0)
            )


def _accesses(guards: Guards) -> Iterator[_Access]:
    root = guards.activity.pointers.root.body
    times = {op: time for time, op in enumerate(root.walk())}

    def visit(block: Block, around: tuple[Op, ...]) -> Iterator[_Access]:
        for op in block.ops:
            for inner in op.blocks:
                yield from visit(inner, (*around, op))
            found: list[tuple[Value, Value | None, bool]]
            found = [(x, op.args[2] if n is None else const(I64, n), w) for x, n, w in accesses(op)]
            found += [(x, None, span.writes) for x, span in spans(op) if span.type]
            for pointer, size, writes in found:
                for use in _uses(guards, op, pointer, writes):
                    loop = next((x for x in around if x.name in ops.LOOPS), op)
                    span = (times[loop], ends.get(loop, times[loop]) + 0.5) if op in times else (0, math.inf)
                    yield _Access(op, use, pointer, size, around, *span)

    ends = {op: times[op] + sum(1 for _ in op.blocks[0].walk()) for op in times if op.name in ops.LOOPS}
    for function in guards.activity.functions:
        yield from visit(function.body, ())


def _uses(guards: Guards, op: Op, pointer: Value, writes: bool) -> Iterator[Use]:
    activity = guards.activity
    exempt = activity.pointers.module.inactive
    regions = [r for r in activity.pointers[pointer] if not r.constant and r.name not in exempt]
    if not any(r.external or r.argument in activity.inputs for r in regions):
        return
    if op.name in ("load", "store", "accumulate"):
        type = (op.result if op.name == "load" else op.args[1]).type
        is_bits = type.kind == "int" and activity.types.may_move_floats(op, [pointer], type.size)
        if not (type.is_float or is_bits):
            return
    elif op.name in ops.COPIES and not activity.types.may_move_floats(op, op.args[:2], op.args[2]):
        return
    rest = [r for r in regions if r.argument not in activity.inputs]
    if len(rest) < len(regions) and not any(r.kind == "global" and activity.has_shadow(r) for r in rest):
        yield Use.ACTIVE_WRITE if writes else Use.ACTIVE_READ
    if any(r.external for r in rest) and not any(r.kind == "alloc" for r in rest):
        is_global = all(r.argument is None for r in rest)
        yield Use.OTHER_WRITE if writes else Use.GLOBAL_READ if is_global else Use.CONSTANT_READ


def _at(pointer: Value, loop: Op, inside: set[Value], index: int) -> Value | None:
    """Build an address for one iteration, if it moves evenly with the loop's index."""
    body = loop.blocks[0]
    steps: dict[Op, None] = {}

    def degree(value: Value) -> int:
        op = value.op
        if value not in inside or value is body.params[0]:
            return int(value in inside)
        if (
            op is None
            or op.name not in ops.words("ptradd add sub mul shl sext zext trunc")
            or len(steps) > 40
        ):
            return 2
        degrees = [degree(x) for x in op.args]
        steps[op] = None
        if op.name in ("mul", "shl"):
            return degrees[0] + degrees[1] * (2 if op.name == "shl" else 1)
        return max(degrees)

    if degree(pointer) > 1:
        return None
    renaming: dict[Value, Value] = {body.params[0]: const(I64, index)}
    for op in steps:
        append(clone_op(op, renaming)).attrs.pop("flags", None)
    return renaming.get(pointer, pointer)


def _span(guards: Guards, access: _Access) -> tuple[Op, list[Value]]:
    """The op before which one check can cover an access, and there its start, stride, count and size."""
    place, pointer = access.op, access.pointer
    if access.size is None:
        with guards.before(place):
            return place, list(extent(place, pointer))
    stride: Value = const(I64, 0)
    count: Value = const(I64, 1)
    repeats: list[Value] = []  # The counts of loops that don't move it.
    for loop in reversed(access.around):
        inside = guards.defined_in(loop)
        if loop.name != "for" or not inside.isdisjoint([access.size, *repeats]):
            break
        if pointer in inside:
            with guards.before(loop):
                if (start := _at(pointer, loop, inside, 0)) and (second := _at(pointer, loop, inside, 1)):
                    stride = cast("ptrtoint", second, I64) - cast("ptrtoint", start, I64)
                    place, pointer, count = loop, start, loop.args[0]
            break
        place = loop
        repeats.append(loop.args[0])
    with guards.before(place):
        for times in repeats:
            count = select(compare("sgt", times, 0), count, 0)
    return place, [pointer, stride, count, access.size]


def _guard(guards: Guards, access: _Access, mark: int, tested: int, others: set[Region]) -> None:
    place, (pointer, stride, count, size) = _span(guards, access)
    activity, base = guards.activity, base_pointer(access.pointer)
    message = guards.message(access.op, _MESSAGE)

    def touch() -> None:
        call = _touch([pointer, stride, count, size], mark, tested, message)
        if any(r.argument in activity.inputs for r in activity.pointers[access.pointer]):
            call.attrs["twin"] = 1 if access.use & _ACTIVE else 2

    with guards.before(place):
        if access.use & _ACTIVE and all(r.kind == "global" for r in others):
            branch(_is_among(guards, pointer, others), touch, rare=True)
        else:
            touch()
        if access.use is Use.GLOBAL_READ and _is_array(guards, base) and base is not pointer:
            _touch([base, const(I64, 0), count, const(I64, 1)], 0, Use.ACTIVE_READ, message)


def _is_array(guards: Guards, base: Value) -> bool:
    """Whether an argument that starts at a global's array would cover the rest of it."""
    if not isinstance(base, Symbol):
        return all(r.kind == "unknown" for r in guards.activity.pointers[base])
    layout = guards.module.globals[base.name].layout
    return len(layout) == 1 and layout[0].type.is_float


def _is_among(guards: Guards, pointer: Value, variables: set[Region]) -> Value:
    names = sorted(r.name for r in variables)
    starts = [cast("ptrtoint", Symbol(name), I64) for name in names]
    sizes = [guards.module.globals[name].size or 1 << 48 for name in names]
    low = reduce(lambda a, b: apply("umin", a, b), starts)
    high = reduce(lambda a, b: apply("umax", a, b), [x + size for x, size in zip(starts, sizes, strict=True)])
    return compare("ult", cast("ptrtoint", pointer, I64) - low, high - low)


def _touch(span: list[Value], mark: int, tested: int, message: Value) -> Op:
    """For a call with `twin`, `Shadows` fills in the last operands: the pointer's shadow, and that number."""
    return check("touch", [*span, const(I32, mark), const(I32, tested), message, span[0], const(I32, 0)])
