"""Running a scalar function on several lanes at once.

Each block runs under a mask, and only if at least one lane of it is on. So a uniform value, and a
uniform address above all, is always one that some real lane has.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial

from libdescriptor.analysis.pointers import Pointers, Region
from libdescriptor.analysis.uniformity import Uniformity
from libdescriptor.ir import ops
from libdescriptor.ir.build import (
    accumulate,
    apply,
    branch,
    cast,
    compare,
    emit,
    into,
    iterate,
    load,
    negate,
    offset,
    repeat,
    select,
)
from libdescriptor.ir.nodes import (
    I64,
    PTR,
    Block,
    Function,
    Module,
    Op,
    Value,
    append,
    is_undef,
    number,
    undef,
)
from libdescriptor.ir.rewrite import clone_function
from libdescriptor.ir.simplify import simplify
from libdescriptor.lanes.layout import NotWidenable, equalise_access_sizes, spell_out_copies
from libdescriptor.lanes.vectors import Scattered, any_lane, both, largest, splat, write_lanes

_CHEAP = (ops.PURE - ops.MATHS - ops.DIVISIONS - {"fdiv"}) | {"fabs", "fmin", "fmax", "fma", "copysign"}
_MOST_UNGUARDED = 16  # Cheap ops that cost less than testing whether any lane wants them.


def find_uniform(module: Module, function: Function, per_lane: Collection[int]) -> Uniformity:
    pointers = Pointers(module, function)
    return Uniformity(pointers, (pointers.arguments[i] for i in per_lane))


def widen(
    module: Module,
    function: Function,
    width: int,
    per_lane: Mapping[int, int],
    lasting: Collection[int],
    live: int,
) -> Function:
    """A function of the same arguments, with no results, that does the work of `width` calls.

    `per_lane` gives the positions of the pointers to per-lane arrays, with their elements' sizes.
    Those in `lasting` must keep their dead lanes' contents. Argument `live` counts the live lanes.
    """
    function = clone_function(function)
    for op in function.body.walk():
        if op.name in ("call", "opaque") or op.attrs.get("volatile"):
            what = f"calls '{op.args[0].name or 'a function pointer'}'" if op.name == "call" else None
            raise NotWidenable(f"it {what or 'uses ' + op.attrs.get('what', 'volatile memory')}", op.location)
    if spell_out_copies(Pointers(module, function)):
        simplify(function.body)
    facts = find_uniform(module, function, per_lane)
    while equalise_access_sizes(facts, {facts.pointers.arguments[i]: size for i, size in per_lane.items()}):
        facts = find_uniform(module, function, per_lane)
    body = Block(function.body.params)
    with into(body):
        mask = compare("slt", emit("iota", [], I64.wide(width)), splat(body.params[live], width))
        owners = {facts.pointers.arguments[i]: mask for i in per_lane if i not in lasting}
        _Widener(facts, width, owners).block(function.body, mask)
    simplify(body)
    return replace(function, body=body)


def _record_and_field(pointer: Value) -> tuple[Value, int]:
    op = pointer.op
    if op is not None and op.name == "ptradd" and number(op.args[1]) is not None:
        return op.args[0], number(op.args[1])
    return pointer, 0


class _Widener:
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

    def block(self, block: Block, mask: Value) -> None:
        fields: defaultdict[object, list[Op]] = defaultdict(list)
        for op in block.ops:
            if op.name == "load" and op.args[0] in self.facts.varying:
                fields[self.record(op)].append(op)
        for op in block.ops:
            made: list[Op] = []
            with into(made, op.location):
                if op.name == "load" and op.args[0] in self.facts.varying and self.scale(op.args[0], op) == 1:
                    self.shared_loads(fields.pop(self.record(op), []), mask)
                else:
                    rule = getattr(self, "op_" + op.name, self.op_pure)
                    self.values.update(zip(op.results, rule(op, mask), strict=True))
            for new in made:
                append(new)

    def op_pure(self, op: Op, mask: Value) -> list[Value]:
        varies = any(result in self.facts.varying for result in op.results)
        args = [self.wide(x) if varies else self.get(x) for x in op.args]
        attrs = op.attrs
        if varies:
            attrs = {key: value for key, value in attrs.items() if key != "flags"}
            if op.name in ops.DIVISIONS and number(args[1]) in (None, 0, -1):
                args[1] = select(mask, args[1], 1)
            elif op.name == "select":
                args[0] = self.get(op.args[0])
        types = [result.type.wide(self.width if varies else 1) for result in op.results]
        return append(Op(op.name, args, types, attrs=dict(attrs))).results

    # Pointers. As an integer, and in memory, a per-lane pointer is divided by the width, so that
    # arithmetic on it means what it did.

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
        self.owners[self.facts.pointers.allocations[op]] = mask
        size = self.size(op.args[0], op.result, op, mask)
        return [emit("alloc", [size], PTR, space=op.attrs["space"], align=64)]

    def op_memset(self, op: Op, mask: Value) -> list[Value]:
        pointer, byte, size = op.args
        append(Op("memset", [self.get(pointer), byte, self.size(size, pointer, op, mask)], attrs=op.attrs))
        return []

    # Loads and stores.

    def scattered(self, pointer: Value, op: Op, mask: Value) -> Scattered:
        """Split an address into a uniform base and an offset for each lane."""
        steps, scale = [], self.scale(pointer, op)
        while pointer in self.facts.varying and pointer.op is not None and pointer.op.name == "ptradd":
            steps.append(pointer.op.args[1])
            pointer = pointer.op.args[0]
        base, varying = self.get(pointer), [self.get(x) * scale for x in steps if x in self.facts.varying]
        if pointer in self.facts.varying:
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
        record, at = _record_and_field(op.args[0])
        return record, op.result.type, at % op.result.type.size

    def shared_loads(self, loads: list[Op], mask: Value) -> None:
        if loads:
            first, type = loads[0], loads[0].result.type
            places = {op: _record_and_field(op.args[0])[1] for op in loads}
            starts = sorted(set(places.values()))
            table = self.scattered(_record_and_field(first.args[0])[0], first, mask)
            align = min(op.attrs["align"] for op in loads)
            values = table.read_shared(I64 if type == PTR else type, starts, min(align, type.size))
            self.values.update(
                (op.result, self.loaded(op, values[starts.index(at)])) for op, at in places.items()
            )

    def loaded(self, op: Op, value: Value) -> Value:
        return cast("inttoptr", value * self.scale(op.result, op), PTR) if op.result.type == PTR else value

    def op_load(self, op: Op, mask: Value) -> list[Value]:
        pointer, type = op.args[0], I64 if op.result.type == PTR else op.result.type
        if pointer in self.facts.varying:
            value = self.scattered(pointer, op, mask).read_own(type)
        else:
            value = load(
                type.wide(self.scale(pointer, op)), self.get(pointer), min(op.attrs["align"], type.size)
            )
        return [self.loaded(op, value)]

    def op_store(self, op: Op, mask: Value) -> list[Value]:
        pointer, regions = op.args[0], self.facts.pointers[op.args[0]]
        value = self.as_integer(op.args[1], op) if op.args[1].type == PTR else self.get(op.args[1])
        if self.scale(pointer, op) > 1:
            value = splat(value, self.width)
            if pointer in self.facts.varying:
                self.scattered(pointer, op, mask).write_own(op.name, value)
            else:
                unread = all(self.owners.get(r) is mask or (r.op and r.op.attrs.get("once")) for r in regions)
                write_lanes(op.name, self.get(pointer), value, None if unread else mask)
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

    # Control flow.

    def side(self, op: Op, block: Block, mask: Value) -> list[Value]:
        self.block(block, mask)
        return [self.like(result, x) for result, x in zip(op.results, block.yields, strict=True)]

    def op_if(self, op: Op, mask: Value) -> list[Value]:
        condition = self.get(op.args[0])
        if not self.facts.diverges(op):
            return branch(condition, *(partial(self.side, op, block, mask) for block in op.blocks))
        sides = []
        for block, taken in zip(op.blocks, (condition, negate(condition)), strict=True):
            inner = both(mask, taken)
            run = partial(self.side, op, block, inner)
            if len(block.ops) <= _MOST_UNGUARDED and all(x.name in _CHEAP for x in block.ops):
                sides.append(run())
            else:
                sides.append(
                    branch(any_lane(inner), run, lambda: [self.like(x, undef(x.type)) for x in op.results])
                )
        return [
            no if is_undef(sources[0]) else yes if is_undef(sources[1]) else select(condition, yes, no)
            for (_, sources), yes, no in zip(ops.merges(op), *sides, strict=True)
        ]

    def firsts(self, loop: Op) -> list[Value]:
        """What the widened loop carries: each value as the body sees it, then as it leaves."""
        return [
            self.like(x, first)
            for xs in self.views(loop)
            for x, first in zip(xs, ops.initial(loop), strict=True)
        ]

    def views(self, loop: Op) -> tuple[list[Value], list[Value]]:
        return ops.carried(loop), loop.results

    def iteration(self, loop: Op, mask: Value, index: Value, state: tuple[Value, ...]) -> list[Value]:
        body, count = loop.blocks[0], len(loop.results)
        self.values.update(zip(body.params, (index, *state[:count]), strict=True))
        self.block(body, mask)
        following = []
        for position, (x, old) in enumerate(zip([*ops.carried(loop), *loop.results], state, strict=True)):
            new = self.like(x, ops.following(loop)[position % count])
            following.append(
                select(mask, new, old) if self.facts.diverges(loop) and x in self.facts.varying else new
            )
        return following

    def finals(self, loop: Op, state: list[Value]) -> list[Value]:
        inside, after = state[: len(loop.results)], state[len(loop.results) :]
        return [a if a.type == b.type else b for a, b in zip(inside, after, strict=True)]

    def op_for(self, op: Op, mask: Value) -> list[Value]:
        count, diverges = self.get(op.args[0]), self.facts.diverges(op)

        def body(index: Value, *state: Value) -> list[Value]:
            inner = both(mask, compare("slt", splat(index, self.width), count)) if diverges else mask
            return self.iteration(op, inner, index, state)

        most = largest(count, mask, 0) if diverges else count
        return self.finals(op, repeat(most, body, self.firsts(op), bool(op.attrs.get("reverse"))))

    def op_while(self, op: Op, mask: Value) -> list[Value]:
        diverges = self.facts.diverges(op)

        def body(index: Value, running: Value, *state: Value) -> list[Value]:
            following = self.iteration(op, running if diverges else mask, index, state)
            again = self.get(op.blocks[0].yields[0])
            if diverges:
                running = both(running, again)
            return [any_lane(running) if diverges else again, running, *following]

        return self.finals(op, iterate(body, [mask, *self.firsts(op)])[1:])
