"""Moving work on parameters out of a kernel, into tables that a generated `prepare` fills.

A *key* is an integer with few possible values: a species, the counter of a short loop, an interval of a
spline. A float that depends only on parameters and keys gets a *slot* in a table of records, which has a
record for each choice of those keys.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from libdescriptor.compiler.analysis.pointers import Pointers, accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, cast, emit, into, offset, repeat, store
from libdescriptor.compiler.ir.dead_code import base_pointer, live_values
from libdescriptor.compiler.ir.nodes import F32, F64, I1, I64, Const, Module, Op, Symbol, Value, const, number
from libdescriptor.compiler.ir.rewrite import definitions, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.kernels.safety.ranges import Ranges, Span, quotient
from libdescriptor.compiler.kernels.speedups.recipes import (
    Recipe,
    Recipes,
    all_found,
    build,
    equalities,
    loads_behind,
)

# Costs are in tenths of a multiplication.
_LEAST_SAVED = 100  # By all slots together, or a `prepare` isn't worth its compile.
_MOST_RECORDS = 1 << 22
_MOST_FREE_RECORDS = 4096  # A larger table leaves the cache, so its slots must each save
_LEAST_SAVED_IN_LARGE = 30  # this much.
_MOST_WORK = 10**10  # For one slot of all records.


@dataclass
class _Table:
    keys: list[Value]
    slots: dict[Recipe, int] = field(default_factory=dict)  # Each with its place in a record.
    start: int = 0  # In doubles.


class Hoisting:
    """The plan for a kernel that is safe. It is the same for every request, so all share one `prepare`.

    `given` is the number of doubles that the kernel reads as written. They stay at the start of what
    `prepare` makes, unless nothing reads them any more and `must_keep` is not set. `size` is that of all.
    """

    def __init__(self, ranges: Ranges, parameters: Value, given: int, must_keep: bool) -> None:
        self._ranges, self._parameters, self._given = ranges, parameters, given
        self._body, self.location = ranges.function.body, ranges.function.location
        self._recipes = Recipes()
        self._keys: dict[Value, Span] = {}
        self._unproved: set[Value] = set()  # Keys from scratch memory, which may not have been set.
        self._reads: dict[Recipe, tuple[slice, list[Op]]] = {}
        self._loops: dict[Value, Op] = {}
        for op in ranges.walk():
            if op.name == "for":
                self._loops |= dict.fromkeys(op.blocks[0].params, op)
        self._survey(self._body.ops)
        self._tables: dict[frozenset[Value], _Table] = {}
        self._moved: dict[Value, Recipe] = {}
        live = self._choose()
        self._delicate = self._find_delicate() if self._moved else set()
        is_read = parameters in live or bool(self._delicate)
        self.kept = self.size = given if must_keep or is_read or not self._moved else 0
        for table in self._tables.values():
            table.start = self.size
            self.size += len(table.slots) * self._count(table.keys)

    def __bool__(self) -> bool:
        return bool(self._moved)

    # What depends on parameters and keys alone

    def _survey(self, block: Sequence[Op]) -> None:
        for op in block:
            for inner in op.blocks:
                self._survey(inner.ops)
            for result in op.results:
                if op.name == "for":
                    recipe = self._of_loop(op, result)
                elif op.name == "load":
                    recipe = self._of_load(op)
                else:
                    recipe = self._recipes.combine(op, result, self._find)
                if recipe is None or self._count(recipe.leaves & self._keys.keys()) > _MOST_RECORDS:
                    continue
                if not any(x in recipe.leaves for inner in op.blocks for x in definitions(inner)):
                    self._recipes.of[result] = recipe

    def _find(self, value: Value) -> Recipe | None:
        if value in self._recipes.of:
            return self._recipes.of[value]
        loop = self._loops.get(value)
        is_carried = loop is not None and number(loop.args[0]) and value is not loop.blocks[0].params[0]
        if isinstance(value, Const) or is_carried or self._is_key(value):
            return self._recipes.given(value)
        return None

    def _is_key(self, value: Value) -> bool:
        if value not in self._keys and value.type.kind == "int" and value.type != I1:
            low, high = self._span(value)
            if high - low >= 1 << min(22, value.type.bits - 1) and (stored := self._span_in_scratch(value)):
                low, high = stored
                self._unproved.add(value)
            if high - low < 1 << min(22, value.type.bits - 1):
                self._keys[value] = low, high
        return value in self._keys

    def _span(self, value: Value) -> Span:
        return self._ranges.span(self._ranges.form(value))

    @cached_property
    def _pointers(self) -> Pointers:
        return Pointers(self._ranges.module, self._ranges.function)

    def _span_in_scratch(self, value: Value) -> Span | None:
        """That of all that the kernel stores where this is loaded from."""
        if value.op is None or value.op.name != "load" or len(self._pointers.functions) > 1:
            return None
        places, ends = self._pointers[value.op.args[0]], [0]
        if not places or any(region.kind != "alloc" for region in places):
            return None
        for op in self._body.walk():
            for pointer, size, _ in accesses(op)[:1] if op.name in ops.WRITES else ():
                targets = self._pointers[pointer]
                if any(
                    x in targets and at.overlaps(value.type.size, targets[x], size)
                    for x, at in places.items()
                ):
                    is_alike = op.name == "store" and op.args[1].type == value.type and targets == places
                    if not is_alike and not (op.name == "memset" and number(op.args[1]) == 0):
                        return None
                    ends += self._span(op.args[1])
        return min(ends), max(ends)

    def _of_load(self, op: Op) -> Recipe | None:
        base, type = base_pointer(op.args[0]), op.result.type
        table = self._ranges.table(base)
        length = self._given * (type == F64) if base is self._parameters else len(table or b"") // type.size
        if not length or op.attrs.get("volatile") or type.kind == "ptr":
            return None
        index = quotient(self._ranges.position(op.args[0]), type.size)
        if index is None or (position := self._recipes.position(op.args[0], self._find)) is None:
            return None
        recipe = self._recipes.step("load", type, [position], op.location, base=base, length=length)
        if base is self._parameters:
            low, high = self._ranges.span(index)
            entries = slice(max(low, 0), high + 1) if max(-low, high) < 1 << 59 else slice(None)
            self._reads.setdefault(recipe, (entries, []))[1].append(op)
        return recipe

    def _of_loop(self, loop: Op, result: Value) -> Recipe | None:
        count, carried = number(loop.args[0]), ops.carried(loop)
        if not count or loop.attrs.get("reverse"):
            return None
        wanted, following = [loop.results.index(result)], []
        for position in wanted:
            if (step := self._find(ops.following(loop)[position])) is None:
                return None
            following.append(step)
            wanted += [i for i, x in enumerate(carried) if x in step.leaves and i not in wanted]
        if (first := all_found(self._find(ops.initial(loop)[i]) for i in wanted)) is None:
            return None
        bound = loop.blocks[0].params[0], *(carried[i] for i in wanted)
        return self._recipes.step(
            "for", result.type, first + following, loop.location, count=count, bound=bound
        )

    def _count(self, keys: Sequence[Value] | frozenset[Value]) -> int:
        return math.prod(self._keys[key][1] - self._keys[key][0] + 1 for key in keys)

    # Which of it to move

    def _choose(self) -> set[Value | Op]:
        """Fill the tables, and return what is then left of the kernel."""
        floats = {
            value: recipe
            for value, recipe in self._recipes.of.items()
            if value.type in (F32, F64) and recipe.leaves <= self._keys.keys()
        }
        moved = {value: recipe for value, recipe in floats.items() if recipe.has_work}
        while True:
            live = live_values(self._body, {value: list(recipe.leaves) for value, recipe in moved.items()})
            costs = {value: recipe.cost() for value, recipe in moved.items() if value in live}
            poor = [value for value, cost in costs.items() if not self._pays(moved[value], cost)]
            if not poor:
                break
            for value in poor:
                del moved[value]
        moved = {value: moved[value] for value in costs}
        uniform = {*self._body.params}
        if sum(cost * (1 if moved[x].leaves <= uniform else 8) for x, cost in costs.items()) < _LEAST_SAVED:
            return live
        # Where each lane fetches its own record anyway, plain parameters come cheaper as a part of it.
        fetched = {x.leaves for x in moved.values() if not x.leaves <= uniform | self._loops.keys()}
        plain = {x: recipe for x, recipe in floats.items() if x in live and recipe.name == "load"}
        moved |= {x: recipe for x, recipe in plain.items() if recipe.leaves in fetched}
        live = live_values(self._body, {value: list(recipe.leaves) for value, recipe in moved.items()})
        # With a few more numbers in the tables, `prepare` may not need to copy the parameters at all.
        whole = moved | {x: recipe for x, recipe in plain.items() if recipe.leaves <= uniform}
        rest = live_values(self._body, {value: list(recipe.leaves) for value, recipe in whole.items()})
        if self._parameters not in rest:
            moved, live = whole, rest
        self._moved = {value: recipe for value, recipe in floats.items() if value in moved and value in live}
        for recipe in self._moved.values():
            keys = sorted(recipe.leaves, key=self._ranges.rank.__getitem__)
            slots = self._tables.setdefault(recipe.leaves, _Table(keys)).slots
            slots.setdefault(recipe, len(slots))
        return live

    def _pays(self, recipe: Recipe, cost: int) -> bool:
        records = self._count(recipe.leaves)
        return records * cost <= _MOST_WORK and (
            records <= _MOST_FREE_RECORDS or cost >= _LEAST_SAVED_IN_LARGE
        )

    def _find_delicate(self) -> set[Recipe]:
        """The slots that a shortcut at equality may guard, or that hold one."""
        tested = loads_behind((x for op in equalities(self._body) for x in op.args), self._body)
        reads = {recipe for recipe, (_, loads) in self._reads.items() if not tested.isdisjoint(loads)}
        return {
            recipe
            for recipe in (self._moved.values() if reads else ())
            if not reads.isdisjoint(steps := recipe.steps())
            and (recipe.is_wild() or any(step.name == "fcmp" for step in steps))
        }

    # The two halves

    def module(self) -> Module:
        """One with the constants that `fill` may read."""
        return Module(globals=dict(self._ranges.module.globals))

    def fill(self, given: Value, out: Value) -> None:
        """Build, at the cursor, what fills the tables behind `out` from the doubles behind `given`."""

        def read(load: Recipe, position: Value) -> Value:
            # The kernel keeps its own test of this address, and may never use this choice of keys.
            base, size = load.attrs["base"], load.type.size
            index = apply("umin", apply("udiv", position, size), load.attrs["length"] - 1)
            address = offset(base if isinstance(base, Symbol) else given, index * size)
            return emit("load", [address], load.type, align=size)

        def records(table: _Table, number: Value, known: dict[Recipe | Value, Value]) -> None:
            if key := next((key for key in table.keys if key not in known), None):
                low, count = self._keys[key][0], self._count([key])
                repeat(
                    count,
                    lambda i: records(
                        table, number * count + i, known | {key: cast("trunc", i + low, key.type)}
                    ),
                )
                return
            record = offset(out, number * (8 * len(table.slots)))
            for recipe, place in table.slots.items():
                store(
                    offset(record, 8 * (table.start + place)), cast("fpext", build(recipe, known, read), F64)
                )

        for table in self._tables.values():
            records(table, const(I64, 0), {})

    def apply(self, varies_parameters: bool, is_frozen: Callable[[slice], bool]) -> None:
        """Make the kernel read the tables. `is_frozen` tells whether a run of the given doubles all are."""
        after: dict[Op | None, list[Op]] = {}
        renaming = {}
        for value, recipe in self._moved.items():
            if varies_parameters and recipe in self._delicate:
                continue
            table = self._tables[recipe.leaves]
            with into(after.setdefault(value.op, []), recipe.location):
                address = offset(self._record(table), 8 * (table.start + table.slots[recipe]))
                slot = emit("load", [address], F64, align=8, **({"wild": True} if recipe.is_wild() else {}))
                reads = [self._reads[step][0] for step in recipe.steps() if step in self._reads]
                if varies_parameters and all(map(is_frozen, reads)):
                    slot = apply("detach", slot)
                renaming[value] = cast("fptrunc", slot, value.type)
        for block in list(self._body.blocks()):
            block.ops = [x for op in block.ops for x in (op, *after.get(op, ()))]
        substitute(self._body, renaming)
        simplify(self._body)

    def _record(self, table: _Table) -> Value:
        record, stride = self._parameters, 8 * len(table.slots) * self._count(table.keys)
        for key in table.keys:
            count = self._count([key])
            stride //= count
            index = cast("sext", key, I64) - self._keys[key][0]
            if count > 1:
                record = offset(
                    record, (apply("umin", index, count - 1) if key in self._unproved else index) * stride
                )
        return record
