"""Computing once for each neighbour what a nest of loops would compute for each pair of them."""

from __future__ import annotations

from collections import defaultdict
from functools import partial

from libdescriptor.compiler.frontend.operands import resize
from libdescriptor.compiler.ir.build import (
    allocate,
    apply,
    branch,
    cast,
    emit,
    into,
    offset,
    repeat,
    select,
    store,
)
from libdescriptor.compiler.ir.dead_code import live_values
from libdescriptor.compiler.ir.nodes import F32, F64, I1, I64, Block, Op, Value, const
from libdescriptor.compiler.ir.rewrite import substitute
from libdescriptor.compiler.kernels.speedups.nests import COUNTER, Guard, Loop, Nest
from libdescriptor.compiler.kernels.speedups.recipes import Recipe

LEAST_COST = 70  # A division's, in tenths of a multiplication.

Entry = tuple[Recipe, frozenset[Guard]]


def tabulate(nest: Nest, before: list[Op], n: Value, body: Block) -> bool:
    """`before` will run just before the nest, which lies in `body`. Return whether anything changed."""
    ends = {loop: end for loop in nest.loops if loop.op is not nest.outer and (end := nest.end(loop, n))}
    following = {value: loop for value, loop in nest.follows.items() if loop}
    dear = [
        value
        for value, loop in following.items()
        if loop in ends and value.type in (F32, F64) and _cost(nest.recipes.of[value]) >= LEAST_COST
    ]
    live = live_values(body, {value: [] for value in dear})
    tables: defaultdict[Value, list[Entry]] = defaultdict(list)
    for value in sorted((x for x in dear if x in live), key=lambda x: len(nest.guards(x))):
        entries, guards = tables[ends[following[value]]], nest.guards(value)
        # The nest must see the outcomes that the table saw. Worked out again, they might round otherwise.
        tests = [(test, frozenset[Guard]()) for test, _ in nest.in_order(guards) if COUNTER in test.leaves]
        for entry in (*tests, (nest.recipes.of[value], guards)):
            if _place(entries, *entry) is None:
                entries.append(entry)
    if not tables:
        return False
    end, entries = max(tables.items(), key=lambda table: len(table[1]))  # Any other has its turn later.
    with into(before, nest.outer.location):
        table = _filled(nest, entries, resize(end, I64, True))
    after: dict[Op | None, list[Op]] = defaultdict(list)
    renaming: dict[Value, Value] = {}
    covered = {loop for loop in nest.loops if nest.covers(end, loop)}
    for value, loop in following.items():
        recipe = nest.recipes.of[value]
        if loop in covered and (place := _place(entries, recipe, nest.guards(value))) is not None:
            with into(after[value.op], recipe.location):
                renaming[value] = _entry(table, loop, len(entries), place, recipe)
    for block in list(nest.outer.blocks[0].blocks()):
        block.ops = [x for op in block.ops for x in (op, *after.get(op, ()))]
    substitute(nest.outer.blocks[0], renaming)
    return bool(renaming)


def _cost(recipe: Recipe) -> int:
    """Of what changes with the counter."""
    return recipe.cost(lambda step: COUNTER in step.leaves)


def _place(entries: list[Entry], recipe: Recipe, guards: frozenset[Guard]) -> int | None:
    """That of an entry which has been computed wherever these guards are passed."""
    return next((i for i, (made, needed) in enumerate(entries) if made is recipe and needed <= guards), None)


def _filled(nest: Nest, entries: list[Entry], end: Value) -> Value:
    size = 8 * len(entries)
    table = allocate(apply("smax", end, 0) * size, "stack", name="a table over neighbours")

    def record(index: Value) -> None:
        known: dict[Recipe | Value, Value] = {COUNTER: index}
        address = offset(table, index * size)

        def fill(guards: frozenset[Guard], known: dict[Recipe | Value, Value]) -> None:
            for place, (recipe, needed) in enumerate(entries):
                if needed == guards:
                    value = nest.make(recipe, known)
                    value = select(value, const(F64, 1), 0) if value.type == I1 else cast("fpext", value, F64)
                    store(offset(address, 8 * place), value)

        for guards in dict.fromkeys(guards for _, guards in entries):
            if guards:
                branch(nest.passes(guards, known), partial(fill, guards, dict(known)))
            else:
                fill(guards, known)

    repeat(end, record)
    return table


def _entry(table: Value, loop: Loop, fields: int, place: int, recipe: Recipe) -> Value:
    assert loop.counter is not None
    address = offset(offset(table, loop.counter.build(I64) * (8 * fields)), 8 * place)
    found = emit("load", [address], F64, align=8, **({"wild": True} if recipe.is_wild() else {}))
    if recipe.type == I1:
        return emit("fcmp", [found, const(F64, 0.5)], I1, predicate="ogt", alike=recipe.name == "fcmp")
    return cast("fptrunc", found, recipe.type)
