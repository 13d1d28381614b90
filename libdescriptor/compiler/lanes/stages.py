"""Moving the slow start of a long loop body into a loop of its own.

A neighbour's work is one long chain: a root, a division, an `exp`. The processor looks only an
iteration or two ahead, and so mostly waits. In a short loop of their own, the roots and divisions
of all the neighbours overlap. In an inner loop of many sums, so does each `exp` and its like.
"""

from __future__ import annotations

from functools import partial

from libdescriptor.compiler.analysis.overwrites import writes
from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import allocate, apply, into, load, offset, repeat, store
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import F64, Block, Const, Function, Module, Op, Value, append, number
from libdescriptor.compiler.ir.rewrite import clone_op, definitions, substitute
from libdescriptor.compiler.ir.simplify import simplify

_SLOW = frozenset({"sqrt", "hypot", "fdiv"})
_AFFINE = frozenset({"add", "mul", "shl", "ptradd", "sext", "zext"})
LONG = ops.MATHS - ops.ROUNDINGS - _SLOW - {"fabs", "fmin", "fmax", "fma", "copysign"}
_LONG_WEIGHT = 25  # About the instructions of an `exp`.
_FEWEST_SUMS = 4  # With fewer, a loop is likely a short one over bonds.
_LEAST_REST = 40  # Shorter bodies overlap as they are.


def stage_loops(module: Module, function: Function) -> None:
    """In place, after differentiation."""
    pointers = Pointers(module, function)
    inner = _inner_loops(function)
    for block in list(function.body.blocks()):
        originals, block.ops = block.ops, []
        for op in originals:
            if op.name == "for" and not any(map(_is_barrier, op.blocks[0].walk())):
                with into(block, op.location):
                    _stage(op, *_early(op, pointers, op in inner))
            block.ops.append(op)
    simplify(function.body)


def waits_in_short_loops(function: Function) -> bool:
    """Whether a loop over neighbours, inside another, holds an `exp` or its like. Few of those overlap."""
    return any(_has_long_chain(loop.blocks[0]) for loop in _inner_loops(function))


def _inner_loops(function: Function) -> set[Op]:
    def over_neighbours(block: Block) -> list[Op]:
        return [op for op in block.walk() if op.name == "for" and number(op.args[0]) is None]

    return {loop for outer in over_neighbours(function.body) for loop in over_neighbours(outer.blocks[0])}


def _has_long_chain(block: Block) -> bool:
    return any(op.name in LONG and not (op.name == "pow" and number(op.args[1])) for op in block.walk())


def _is_barrier(op: Op) -> bool:
    """A failure may guard the loads of later iterations."""
    return op.name in ("fail", "call", "opaque") or bool(op.attrs.get("volatile"))


def _early(loop: Op, pointers: Pointers, is_inner: bool) -> tuple[list[Op], list[Op]]:
    """The ops of the body that could run before the loop, and the slow ones among them that should."""
    body = loop.blocks[0]
    written = {write.region for op in body.walk() for write in writes(op, pointers)}
    if any(region.external for region in written):
        return [], []
    late = set(definitions(body)) - {body.params[0]}
    # Only what is read in steps through an array counts, so a stage's table is no longer than that array.
    stepping, fetched = {body.params[0]}, set[Value]()
    early = []
    for op in body.ops:
        regions = pointers[op.args[0]] if op.name == "load" else {}
        is_steady = bool(regions) and not any(region in written or region.external for region in regions)
        if not (is_steady or op.name in ops.PURE - LONG) or not late.isdisjoint(op.args):
            continue
        early.append(op)
        late.difference_update(op.results)
        steps = not stepping.isdisjoint(op.args)
        if steps and op.name in _AFFINE:
            stepping.update(op.results)
        elif (steps and is_steady) or not fetched.isdisjoint(op.args):
            fetched.update(op.results)
    slow = [op for op in early if op.name in _SLOW and op.result in fetched and op.result.type == F64]
    if is_inner and sum(x.type.is_float for x in loop.results) >= _FEWEST_SUMS:
        slow += [op for op in body.ops if _is_long_step(op) and op.args[0] in fetched]
    # Where the long chains' results come from a tape, a division of one of them holds nothing up.
    is_taped = all(isinstance(x, Const) or _is_from_tape(x, pointers) for op in slow for x in op.args)
    return early, [] if is_taped and not _has_long_chain(body) else slow


def _is_long_step(op: Op) -> bool:
    return op.name in LONG and len(op.args) == 1 and op.result.type == F64


def _is_from_tape(value: Value, pointers: Pointers) -> bool:
    regions = [region for address in made_by(value, "load") for region in pointers[address]]
    return bool(regions) and all(region.op and region.op.attrs.get("once") for region in regions)


def _stage(loop: Op, early: list[Op], slow: list[Op]) -> None:
    body, size = loop.blocks[0], 8 * len(slow)
    if not slow or sum(_LONG_WEIGHT if op.name in LONG else 1 for op in body.walk()) < _LEAST_REST:
        return
    table = allocate(apply("smax", loop.args[0], 0) * size, "stack", once=True)

    def first_stage(index: Value) -> None:
        renaming = {body.params[0]: index}
        for op in early:
            append(clone_op(op, renaming))
        for position, op in enumerate(slow):
            value = op.args[0] if op.name in LONG else op.result
            store(offset(offset(table, index * size), 8 * position), renaming[value])

    def long_stage(position: int, op: Op, index: Value) -> None:
        entry = offset(offset(table, index * size), 8 * position)
        store(entry, append(clone_op(op, {op.args[0]: load(F64, entry)})).result)

    repeat(loop.args[0], first_stage, reverse=bool(loop.attrs.get("reverse")))
    for position, op in enumerate(slow):
        if op.name in LONG:
            repeat(loop.args[0], partial(long_stage, position, op))
    loads: list[Op] = []
    with into(loads):
        record = offset(table, body.params[0] * size)
        found = {op.result: load(F64, offset(record, 8 * position)) for position, op in enumerate(slow)}
    body.ops[:0] = loads
    substitute(body, found)
