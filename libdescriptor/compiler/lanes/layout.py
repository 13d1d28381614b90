"""Getting memory ready to be laid out by lanes.

Per-lane memory is interleaved: a scalar of s bytes at offset k becomes W such scalars, side by
side, at offset k·W. That works if no byte is ever accessed at two sizes, which this file arranges.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping

from libdescriptor.compiler.analysis.memory_types import MemoryTypes
from libdescriptor.compiler.analysis.pointers import Place, Pointers, Region, accesses
from libdescriptor.compiler.analysis.uniformity import Uniformity
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, cast, load, offset, store
from libdescriptor.compiler.ir.copies import spell_out
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.nodes import PTR, Block, Location, Op, Type, Value, number, undef
from libdescriptor.compiler.ir.rewrite import expand
from libdescriptor.compiler.ir.twins import Twins
from libdescriptor.errors import NotDifferentiableError


class NotWidenable(Exception):
    """The code is right at width 1 only. The message says why."""

    def __init__(self, reason: str, where: Location | None) -> None:
        super().__init__(reason if where is None else f"{where}: {reason}")


def ignore_null_addresses(body: Block) -> None:
    """An empty std::vector has a null pointer, which would make its address differ between lanes.

    No lane that reads or writes there has the null, so each access gets an address without it.
    """

    def leaf(value: Value, type: Type, key: Hashable) -> Value:
        if value.op is not None and value.op.name == "ptradd":
            return offset(twins.of(value.op.args[0], PTR), value.op.args[1])
        return undef(PTR) if number(value) == 0 else value

    twins = Twins(body, leaf)
    for op in list(body.walk()):
        for position in range(len(accesses(op))):
            base = base_pointer(op.args[position]).op
            if base is not None and (base.blocks or base.name == "select"):
                op.args[position] = twins.of(op.args[position], PTR)
    twins.commit()


def spell_out_copies(pointers: Pointers) -> bool:
    """Turn copies, and fills of anything but a whole region, into loops. Return whether any were."""
    bulk = {
        op
        for op in pointers.root.body.walk()
        if op.name in ops.COPIES or (op.name == "memset" and not op.attrs.get("whole"))
    }
    if not bulk:
        return False
    types = MemoryTypes(pointers)
    patterns = {}
    for op in bulk:
        try:
            patterns[op] = types.pattern(op, [access.pointer for access in accesses(op)], op.args[2])
        except NotDifferentiableError:
            raise NotWidenable("it copies memory that is used as several types", op.location) from None

    def rule(op: Op) -> list[Value] | None:
        if op not in patterns:
            return None
        spell_out(op, *patterns[op])
        return []

    expand(pointers.root.body, rule)
    return True


def equalise_access_sizes(uniformity: Uniformity, fixed: Mapping[Region, int]) -> bool:
    """Split accesses that overlap smaller ones. Return whether any were split."""
    pointers = uniformity.pointers
    sizes: dict[Op, int] = {}
    for op in pointers.root.body.walk():
        if op.name in ("load", "store", "accumulate") and uniformity.is_per_lane(op.args[0]):
            size = _moved(op).size
            sizes[op] = min(size & -size, op.attrs["align"] or 1, 8)
    while True:
        spans: defaultdict[Region, set[tuple[Place, int, int]]] = defaultdict(set)
        for region, size in fixed.items():
            spans[region].add((Place(0, size), size, size))
        for op, size in sizes.items():
            for region, place in pointers[op.args[0]].items():
                spans[region].add((place, _moved(op).size, size))
        before = sum(sizes.values())
        for op in sizes:
            for region, place in pointers[op.args[0]].items():
                for other, extent, size in spans[region]:
                    if size < sizes[op] and place.overlaps(_moved(op).size, other, extent):
                        sizes[op] = size
        if sum(sizes.values()) == before:
            break
    for op, size in sizes.items():
        if any(fixed.get(region, size) != size for region in pointers[op.args[0]]):
            raise NotWidenable("it reads or writes an argument as another type", op.location)
    split = {op: size for op, size in sizes.items() if size < _moved(op).size}
    for op in split:
        if pointers[op.result if op.name == "load" else op.args[1]]:
            raise NotWidenable("it keeps a pointer in memory that is used as several types", op.location)
    if split:
        expand(pointers.root.body, lambda op: in_pieces(op, split[op]) if op in split else None)
    return bool(split)


def _moved(op: Op) -> Type:
    return op.result.type if op.name == "load" else op.args[1].type


def in_pieces(op: Op, size: int) -> list[Value]:
    """Build an access at the cursor, as several of `size` bytes."""
    type = _moved(op)
    whole, piece = Type("int", 8 * type.size), Type("int", 8 * size)
    starts = range(0, type.size, size)

    def read() -> Value:
        parts = [
            apply("shl", cast("zext", load(piece, offset(op.args[0], at)), whole), 8 * at) for at in starts
        ]
        return cast(
            {"float": "bitcast", "int": "trunc", "ptr": "inttoptr"}[type.kind], sum(parts[1:], parts[0]), type
        )

    if op.name == "load":
        return [read()]
    value = read() + op.args[1] if op.name == "accumulate" else op.args[1]
    bits = cast({"float": "bitcast", "int": "zext", "ptr": "ptrtoint"}[type.kind], value, whole)
    for at in starts:
        store(offset(op.args[0], at), cast("trunc", apply("lshr", bits, 8 * at), piece))
    return []
