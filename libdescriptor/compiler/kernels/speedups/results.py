"""Storing results outright, where a kernel would clear an array and then add once to each entry."""

from __future__ import annotations

from libdescriptor.compiler.ir.fold import made_by, record_and_field
from libdescriptor.compiler.ir.nodes import F64, Block, Op, Value, number


def store_outright(body: Block, array: Value, n: Value, row: int) -> None:
    """In place. The first `n` rows of `array`, of `row` bytes each, are all that the caller reads.

    The stores need no mask, since a lane's entries past its own n may hold anything.
    """
    addresses, uses = {array}, list[Op]()
    for op in body.walk():
        if op.name == "ptradd" and op.args[0] in addresses:
            addresses.add(op.result)
        elif not addresses.isdisjoint(op.args):
            uses.append(op)
    if len(uses) != 1 + row // 8 or any(not addresses.isdisjoint(block.yields) for block in body.blocks()):
        return
    clearing, *sums = uses
    for loop in _over_neighbours(body, n):
        fields = {_field(op, array, loop.params[0], row) for op in sums if op in loop.ops}
        if clearing.name == "memset" and fields == set(range(0, row, 8)):
            body.ops.remove(clearing)
            for op in sums:
                op.name, op.attrs["unmasked"] = "store", True


def _over_neighbours(block: Block, n: Value) -> list[Block]:
    """The bodies of the loops that always run once for each neighbour."""
    found = []
    for op in block.ops:
        if op.name == "for" and made_by(op.args[0], "zext") == [n]:
            found.append(op.blocks[0])
        elif op.name == "if" and _asks_for_any(op.args[0].op, n):
            found += _over_neighbours(op.blocks[0], n)
    return found


def _asks_for_any(test: Op | None, n: Value) -> bool:
    if test is None or test.name != "icmp":
        return False
    return (test.args[0], test.attrs["predicate"], number(test.args[1])) == (n, "sgt", 0)


def _field(op: Op, array: Value, index: Value, row: int) -> int | None:
    """Where in the row of this `index` it adds."""
    if op.name != "accumulate" or op.args[1].type != F64:
        return None
    record, field = record_and_field(op.args[0])
    base, step = made_by(record, "ptradd") or (None, record)
    factors = made_by(step, "mul")
    return field if base is array and factors[:1] == [index] and number(factors[1]) == row else None
