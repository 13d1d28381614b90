"""Ending the loops of a nest at the last neighbour that they do anything with.

A three-body term often has a shorter cutoff than the list. The runtime puts near neighbours first for such a
kernel, so its loops then run over a few neighbours instead of all.
"""

from __future__ import annotations

from libdescriptor.compiler.frontend.induction import Sum
from libdescriptor.compiler.frontend.operands import resize
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, into, repeat, select
from libdescriptor.compiler.ir.dead_code import has_effect
from libdescriptor.compiler.ir.nodes import I1, I64, Block, Op, Value, const, number
from libdescriptor.compiler.ir.rewrite import clone_block, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.kernels.speedups.nests import COUNTER, Guard, Loop, Nest
from libdescriptor.compiler.kernels.speedups.recipes import Recipe, equalities

_MOST_TESTS = 8  # That are tried in one loop.


def trim(nest: Nest, before: list[Op], n: Value) -> bool:
    """`before` will run just before the nest. Return whether anything changed."""
    lasts: dict[frozenset[Guard], tuple[Value, Value]] = {}
    changed = False
    for loop in reversed(nest.loops):
        if loop.counter is None or number(loop.op.args[0]) is not None or not (guards := _needed(nest, loop)):
            continue
        if guards not in lasts or not nest.covers(lasts[guards][0], loop):
            if (end := nest.end(loop, n)) is None:
                continue
            with into(before, loop.op.location):
                lasts[guards] = end, _past_last(nest, guards, resize(end, I64, True))
        made: list[Op] = []
        with into(before if loop.op is nest.outer else made, loop.op.location):
            first = loop.counter.plus(Sum({loop.op.blocks[0].params[0]: 1}), -1).build(I64)
            loop.op.args[0] = apply("smin", loop.op.args[0], lasts[guards][1] - first)
        for block in nest.outer.blocks[0].blocks():
            if loop.op in block.ops:
                position = block.ops.index(loop.op)
                block.ops[position:position] = made
        changed = True
    return changed


def _needed(nest: Nest, loop: Loop) -> frozenset[Guard]:
    """The outcomes of tests on floats, without any one of which an iteration does nothing."""
    body = loop.op.blocks[0]
    shortcuts = set(equalities(body))
    tests = [x for x in loop.tests if x.op and x.op.name == "fcmp" and x.op not in shortcuts][:_MOST_TESTS]
    return frozenset(
        (nest.recipes.of[test], not outcome)
        for test in tests
        for outcome in (False, True)
        if _is_idle(
            body, {x: const(I1, outcome) for x in loop.tests if nest.recipes.of[x] is nest.recipes.of[test]}
        )
    )


def _is_idle(body: Block, given: dict[Value, Value]) -> bool:
    renaming: dict[Value, Value] = {}
    copy = clone_block(body, renaming)
    substitute(copy, {renaming[x]: value for x, value in given.items()})
    simplify(copy)
    simplify(copy)  # A loop inside may only now be seen to carry nothing new.
    return copy.yields == copy.params[1:] and not any(
        has_effect(x) for x in copy.walk() if x.name not in ops.CONTROL
    )


def _past_last(nest: Nest, guards: frozenset[Guard], end: Value) -> Value:
    def step(index: Value, last: Value) -> list[Value]:
        known: dict[Recipe | Value, Value] = {COUNTER: index}
        return [select(nest.passes(guards, known), index + 1, last)]

    (last,) = repeat(end, step, [const(I64, 0)])
    return apply("smin", apply("smax", last, 0), end)  # That changes nothing, but shows its range.
