"""Running several iterations of a loop side by side, where each adds to the same large array.

A sum over neighbours of many products is limited by its stores. Four neighbours at a time need a quarter
of them, and their chains of arithmetic overlap. The technique is known as unroll-and-jam.
"""

from __future__ import annotations

from collections.abc import Sequence

from libdescriptor.compiler.analysis.pointers import Pointers, Region, accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import accumulate, apply, into, repeat
from libdescriptor.compiler.ir.nodes import Block, Function, Module, Op, Value, append, number
from libdescriptor.compiler.ir.rewrite import Renaming, clone_op, definitions, expand
from libdescriptor.compiler.ir.simplify import simplify

_TOGETHER = 4
_FEWEST_SUMS = 48  # Of one iteration.
_MOST_OPS = 1200  # Of a body, which is copied.
_MOVABLE = ops.PURE | ops.CONTROL | ops.WRITES | {"load", "alloc", "fail", "poll"}


def jam_loops(module: Module, function: Function) -> list[Op]:
    """In place, after the maths is expanded. A lane's terms are grouped by its own count alone.

    Return the loops that run several iterations at a time.
    """
    pointers = Pointers(module, function)
    chosen: dict[Op, set[Value]] = {}
    for op in function.body.walk():
        if op.name == "for" and number(op.args[0]) is None and not op.results:
            body = op.blocks[0]
            if sum(1 for _ in body.walk()) <= _MOST_OPS and _are_independent(body, pointers):
                own = _own_values(body)
                if _shared_sums(body, own) >= _FEWEST_SUMS:
                    chosen[op] = own
    if chosen:
        expand(function.body, lambda op: _jam(op, chosen[op]) if op in chosen else None)
        simplify(function.body)
    return [op for op in function.body.walk() if op.attrs.pop("jammed", False)]


def _are_independent(body: Block, pointers: Pointers) -> bool:
    """Whether iterations share only what they read, sums that they don't read, and a tape."""
    inside = set(body.walk())
    if any(op.name not in _MOVABLE or op.attrs.get("volatile") for op in inside):
        return False
    read: set[Region] = set()
    written: set[Region] = set()
    for op in inside:
        for pointer, _, is_write in accesses(op):
            shared = [region for region in pointers[pointer] if region.op not in inside]
            if not pointers[pointer] or (is_write and any(region.external for region in shared)):
                return False
            if op.name == "accumulate":
                written.update(shared)
            elif not is_write:
                read.update(shared)
            elif all(region.op and region.op.attrs.get("once") for region in shared):
                written.update(shared)
            else:
                return False
    return read.isdisjoint(written)


def _own_values(body: Block) -> set[Value]:
    """The values that may differ between iterations. The index of an inner loop that they share doesn't."""
    own = {body.params[0]}

    def scan(block: Block) -> None:
        for op in block.ops:
            if _is_fixed_loop(op):
                own.update(ops.carried(op), op.results)
                scan(op.blocks[0])
            elif op.name not in ops.PURE | {"load"} or not own.isdisjoint(op.args):
                own.update(op.results, *map(definitions, op.blocks))

    scan(body)
    return own


def _is_fixed_loop(op: Op) -> bool:
    return op.name == "for" and number(op.args[0]) is not None


def _shared_sums(block: Block, own: set[Value]) -> int:
    return sum(
        number(op.args[0]) * _shared_sums(op.blocks[0], own)
        if _is_fixed_loop(op)
        else op.name == "accumulate" and op.args[0] not in own
        for op in block.ops
    )


def _jam(loop: Op, own: set[Value]) -> list[Value]:
    """With nothing carried, the direction of a loop decides only the order of its sums."""
    (body,), count = loop.blocks, apply("smax", loop.args[0], 0)
    rounds = apply("udiv", count, _TOGETHER)
    done = rounds * _TOGETHER
    index = body.params[0]
    group = Block([Value(index.type)])
    with into(group):
        _zip(body, own, [{index: group.params[0] * _TOGETHER + k} for k in range(_TOGETHER)])
    append(Op("for", [rounds], [], [group], {"jammed": True}))
    repeat(count - done, lambda i: _zip(body, own, [{index: done + i}]))
    return []


def _zip(block: Block, own: set[Value], copies: Sequence[Renaming]) -> None:
    """Build each op for all the copies, before the next op for any."""
    for op in block.ops:
        if _is_fixed_loop(op):
            _zip_loop(op, own, copies)
        elif op.name == "accumulate" and op.args[0] not in own:
            first, *others = (copy.get(op.args[1], op.args[1]) for copy in copies)
            accumulate(copies[0].get(op.args[0], op.args[0]), sum(others, first), op.attrs["align"])
        elif op.results and own.isdisjoint(op.results):
            made = append(clone_op(op, copies[0]))
            for copy in copies:
                copy.update(zip(op.results, made.results, strict=True))
        else:
            for copy in copies:
                append(clone_op(op, copy))


def _zip_loop(loop: Op, own: set[Value], copies: Sequence[Renaming]) -> None:
    (body,) = loop.blocks

    def gathered(values: Sequence[Value]) -> list[Value]:
        return [copy.get(x, x) for x in values for copy in copies]

    def scatter(values: Sequence[Value], new: Sequence[Value]) -> None:
        for k, copy in enumerate(copies):
            copy.update(zip(values, new[k :: len(copies)], strict=True))

    def iteration(index: Value, *state: Value) -> list[Value]:
        scatter(body.params, [*[index] * len(copies), *state])
        _zip(body, own, copies)
        return gathered(body.yields)

    first = gathered(ops.initial(loop))
    scatter(loop.results, repeat(loop.args[0], iteration, first, bool(loop.attrs.get("reverse"))))
