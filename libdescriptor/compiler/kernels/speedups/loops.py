"""The order of the passes over nests of loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.autodiff.tape import recompute_cost
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.nodes import Block, Op, Value
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.kernels.safety.ranges import Ranges
from libdescriptor.compiler.kernels.speedups.factors import split_factors
from libdescriptor.compiler.kernels.speedups.integers import tidy_integers
from libdescriptor.compiler.kernels.speedups.neighbour_values import LEAST_COST, tabulate
from libdescriptor.compiler.kernels.speedups.nests import Nest, outermost_loops
from libdescriptor.compiler.kernels.speedups.recipes import equalities, loads_behind
from libdescriptor.compiler.kernels.speedups.trimming import trim

_DEEPEST = 2  # Loops that may lie around a nest.


def improve_nests(
    body: Block,
    new_ranges: Callable[[], Ranges],
    new_sizes: Callable[[], Mapping[Value, Value]],
    n: Value,
    steady: Value | None,
) -> list[str]:
    """In place, and say what was done.

    `new_sizes` gives the bytes behind the arguments. No derivative is taken by what lies behind `steady`.
    """

    def each_nest(
        depth: int, is_promising: Callable[[Op], bool], change: Callable[[Nest, list[Op]], None]
    ) -> None:
        found = [(block, op) for block, op in outermost_loops(body, depth) if is_promising(op)]
        if not found:
            return
        sizes, ranges = new_sizes(), new_ranges()
        for _ in ranges.walk():
            pass
        pointers = Pointers(ranges.module, ranges.function)
        for block, nest in [(block, Nest(op, ranges, pointers, sizes)) for block, op in found]:
            before: list[Op] = []
            change(nest, before)
            position = block.ops.index(nest.outer)
            block.ops[position:position] = before
        simplify(body)

    def repeats_work(loop: Op) -> bool:
        inner = (x for op in loop.blocks[0].walk() if op.name == "for" for x in op.blocks[0].walk())
        if not any(op.name in ops.PURE and recompute_cost(op) >= LEAST_COST for op in inner):
            return False
        tested = loads_behind((x for op in equalities(loop.blocks[0]) for x in op.args), body)
        return all(base_pointer(op.args[0]) is steady for op in tested)

    def first(nest: Nest, before: list[Op]) -> None:
        if trim(nest, before, n):
            notes[f"Loops that end at the last neighbour in range: {nest.outer.location}"] = None
        if repeats_work(nest.outer):
            split_factors(nest)

    def second(nest: Nest, before: list[Op]) -> None:
        if tabulate(nest, before, n, body):
            notes[f"Values that are computed once for each neighbour: {nest.outer.location}"] = None

    def has_work(loop: Op) -> bool:
        return repeats_work(loop) or any(op.name == "fcmp" for op in loop.blocks[0].walk())

    notes: dict[str, None] = {}
    for depth in range(_DEEPEST + 1):
        each_nest(depth, has_work, first)
        each_nest(depth, repeats_work, second)
    if notes:
        tidy_integers(new_ranges())
    return list(notes)
