"""Widening the instructions that make and use addresses.

As an integer, and in memory, a pointer to per-lane memory is divided by the width, so that
arithmetic on it means what it did.
"""

from __future__ import annotations

import struct

from libdescriptor.compiler.analysis.pointers import Region
from libdescriptor.compiler.analysis.uniformity import Uniformity
from libdescriptor.compiler.ir.build import (
    accumulate,
    apply,
    branch,
    cast,
    emit,
    load,
    offset,
    repeat,
    select,
    store,
)
from libdescriptor.compiler.ir.fold import made_by, record_and_field
from libdescriptor.compiler.ir.nodes import F64, I64, PTR, Op, Type, Value, append, const, number
from libdescriptor.compiler.lanes.layout import NotWidenable
from libdescriptor.compiler.lanes.vectors import Scattered, for_each_distinct, largest, splat, write_lanes

_MOST_ONE_BY_ONE = 4  # Lanes. For so few, scalar accesses cost less than a mispredicted search.
_MOST_ACCESSES_ONE_BY_ONE = 6  # The same with 16 lanes, among which the search takes many turns.


def _in_memory(type: Type) -> Type:
    return I64 if type == PTR else type


class MemoryWidener:
    """`op_NAME(op, mask)` builds the widened form of an instruction, and returns its results."""

    is_mixed = False

    def __init__(self, facts: Uniformity, width: int, owners: dict[Region, Value]) -> None:
        self.facts = facts
        self.width = width
        self.owners = owners  # The mask of the only lanes that will ever read each region.
        self.values: dict[Value, Value] = {}

    def get(self, value: Value) -> Value:
        return self.values.get(value, value)

    def wide(self, value: Value) -> Value:
        return splat(self.get(value), self.width)

    def like(self, model: Value, value: Value) -> Value:
        return self.wide(value) if model in self.facts.varying else self.get(value)

    def scale(self, pointer: Value, op: Op) -> int:
        """How many bytes the memory behind a pointer has for each byte of the scalar program."""
        kinds = {region in self.facts.per_lane for region in self.facts.pointers[pointer]}
        if len(kinds) > 1:
            raise NotWidenable(
                "one pointer may address either the parameters or an atom's own data", op.location
            )
        return self.width if True in kinds else 1

    def op_ptradd(self, op: Op, mask: Value) -> list[Value]:
        return [offset(self.get(op.args[0]), self.get(op.args[1]) * self.scale(op.args[0], op))]

    def as_integer(self, pointer: Value, op: Op) -> Value:
        return apply(
            "lshr", cast("ptrtoint", self.get(pointer), I64), self.scale(pointer, op).bit_length() - 1
        )

    def op_ptrtoint(self, op: Op, mask: Value) -> list[Value]:
        return [cast("trunc", self.as_integer(op.args[0], op), op.result.type)]

    def op_inttoptr(self, op: Op, mask: Value) -> list[Value]:
        return [cast("inttoptr", self.get(op.args[0]) * self.scale(op.result, op), PTR)]

    def size(self, size: Value, pointer: Value, op: Op, mask: Value) -> Value:
        most = self.get(size)
        if size in self.facts.varying:
            most = emit("reduce", [select(mask, most, 0)], I64, by="umax")
        # Capped, so that an absurd size stays absurd instead of wrapping round.
        return (apply("umin", most, 2**56) if number(most) is None else most) * self.scale(pointer, op)

    def op_alloc(self, op: Op, mask: Value) -> list[Value]:
        # A block of the arena outlives its iteration, so a lane that has left the loop may still read it.
        if op.attrs["space"] == "stack":
            self.owners[self.facts.pointers.allocations[op]] = mask
        step = 8 * self.scale(op.result, op)
        size = apply("and", self.size(op.args[0], op.result, op, mask) + (step - 1), -step)
        return [emit("alloc", [size], PTR, space=op.attrs["space"], align=64)]

    def op_memset(self, op: Op, mask: Value) -> list[Value]:
        """Of a whole region, with a constant. Most are too short to pay for a call."""
        pointer, scale = self.get(op.args[0]), self.scale(op.args[0], op)
        (word,) = struct.unpack("d", struct.pack("b", number(op.args[1])) * 8)
        size, words = self.size(op.args[2], op.args[0], op, mask), const(F64.wide(scale), word)
        if op.args[0] in self.facts.varying:
            raise NotWidenable("it clears memory whose address differs between atoms", op.location)
        # Allocations are rounded up to whole vectors, and arguments hold doubles.
        repeat(
            apply("udiv", size + (8 * scale - 1), 8 * scale),
            lambda i: store(offset(pointer, i * (8 * scale)), words),
        )
        return []

    def _steps(self, pointer: Value) -> tuple[Value, list[Value]]:
        """The last uniform pointer on the way to an address, if there is one, and what is added to it."""
        steps = []
        while pointer in self.facts.varying and (parts := made_by(pointer, "ptradd")):
            pointer = parts[0]
            steps.append(parts[1])
        return pointer, steps

    def variation(self, pointer: Value) -> tuple[Value, ...]:
        """The values that make an address differ between lanes."""
        root, steps = self._steps(pointer)
        return tuple(x for x in (root, *steps) if x in self.facts.varying)

    def scattered(self, pointer: Value, op: Op, mask: Value) -> Scattered:
        """Split an address into a uniform base and an offset for each lane."""
        (root, steps), scale = self._steps(pointer), self.scale(pointer, op)
        base, varying = self.get(root), [self.get(x) * scale for x in steps if x in self.facts.varying]
        if root in self.facts.varying:
            addresses = sum(varying, cast("ptrtoint", base, I64))
            anchor = largest(addresses, mask)
            base, varying = cast("inttoptr", anchor, PTR), [addresses - splat(anchor, self.width)]
        for step in steps:
            if step not in self.facts.varying:
                base = offset(base, self.get(step) * scale)
        return Scattered(base, sum(varying[1:], varying[0]), mask)

    def record(self, op: Op) -> object:
        """Equal for the loads that may be made together: those of one record that nothing writes."""
        if any(region.kind == "alloc" for region in self.facts.pointers[op.args[0]]):
            return op
        record, at = record_and_field(op.args[0])
        return record, op.result.type, at % op.result.type.size

    def shared_loads(self, loads: list[Op], mask: Value) -> None:
        """Of one record in shared memory, which differs between lanes."""
        first, type = loads[0], _in_memory(loads[0].result.type)
        places = {op: record_and_field(op.args[0])[1] for op in loads}
        starts = sorted(set(places.values()))
        table = self.scattered(record_and_field(first.args[0])[0], first, mask)
        values = table.read_shared(type, starts, min(type.size, *(op.attrs["align"] for op in loads)))
        self.values.update(
            (op.result, self._loaded(op, values[starts.index(at)])) for op, at in places.items()
        )

    def own_accesses(self, group: list[Op], mask: Value) -> None:
        """To per-lane memory, at addresses of one `variation`. None uses what another loads."""
        places = [self.scattered(op.args[0], op, mask) for op in group]
        loads = [op for op in group if op.name == "load"]

        def visit(position: Value, lanes: Value) -> list[Value]:
            found = []
            for op, place in zip(group, places, strict=True):
                if op.name == "load":
                    found.append(
                        load(_in_memory(op.result.type).wide(self.width), offset(place.base, position))
                    )
                else:
                    write_lanes(
                        op.name, offset(place.base, position), splat(self._stored(op), self.width), lanes
                    )
            return found

        def one_by_one() -> list[Value]:
            found = []
            for op, place in zip(group, places, strict=True):
                if op.name == "load":
                    found.append(place.read_own(_in_memory(op.result.type)))
                else:
                    place.write_own(op.name, splat(self._stored(op), self.width))
            return found

        is_short = self.width <= 2 * _MOST_ONE_BY_ONE or len(group) <= _MOST_ACCESSES_ONE_BY_ONE
        if self.width <= _MOST_ONE_BY_ONE or (self.is_mixed and is_short):
            values = branch(places[0].disagree(), one_by_one, lambda: visit(places[0].leader(), mask))
        else:
            types = [_in_memory(op.result.type).wide(self.width) for op in loads]
            values = for_each_distinct(places[0].offsets, mask, types, visit)
        self.values.update((op.result, self._loaded(op, x)) for op, x in zip(loads, values, strict=True))

    def _loaded(self, op: Op, value: Value) -> Value:
        return cast("inttoptr", value * self.scale(op.result, op), PTR) if op.result.type == PTR else value

    def _stored(self, op: Op) -> Value:
        return self.as_integer(op.args[1], op) if op.args[1].type == PTR else self.get(op.args[1])

    def op_load(self, op: Op, mask: Value) -> list[Value]:
        pointer, type = op.args[0], _in_memory(op.result.type)
        value = load(type.wide(self.scale(pointer, op)), self.get(pointer), min(op.attrs["align"], type.size))
        return [self._loaded(op, value)]

    def op_store(self, op: Op, mask: Value) -> list[Value]:
        pointer, regions, value = op.args[0], self.facts.pointers[op.args[0]], self._stored(op)
        if self.scale(pointer, op) > 1:
            unread = all(self.owners.get(r) is mask or (r.op and r.op.attrs.get("once")) for r in regions)
            unread = unread or op.attrs.get("unmasked", False)
            write_lanes(op.name, self.get(pointer), splat(value, self.width), None if unread else mask)
        elif all(region.kind == "alloc" for region in regions):
            if (
                value.type.lanes == 1 and pointer not in self.facts.varying
            ):  # Else it is null, and never runs.
                append(Op(op.name, [self.get(pointer), value], attrs=op.attrs))
        elif op.name == "store":
            raise NotWidenable("it writes to memory that all atoms share", op.location)
        elif pointer in self.facts.varying:
            self.scattered(pointer, op, mask).add_shared(splat(value, self.width))
        else:
            terms = select(mask, splat(value, self.width), -0.0)
            accumulate(self.get(pointer), emit("reduce", [terms], value.type.scalar, by="fadd"))
        return []

    op_accumulate = op_store
