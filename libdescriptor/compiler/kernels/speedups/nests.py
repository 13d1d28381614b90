"""Which values of a nest of loops depend on one neighbour alone.

Each loop of the nest has a *counter*: its index, shifted to be the one with which it reads arrays. In
`for (k = j + 1; k < n; ++k)` that is k. A value *follows* a loop if its counter is all that it takes from
the nest. Its recipe then names that as `COUNTER`, so the same function of j and of k has the same recipe.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from libdescriptor.compiler.analysis.overwrites import may_clash, writes
from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.frontend.induction import Sum
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, branch, compare, emit, negate, offset, select
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.nodes import I1, I64, Block, Op, Symbol, Value, const
from libdescriptor.compiler.ir.rewrite import definitions
from libdescriptor.compiler.kernels.safety.ranges import Facts, Ranges, Step, conjuncts, quotient
from libdescriptor.compiler.kernels.speedups.recipes import Recipe, Recipes, build

COUNTER = Value(I64)
Guard = tuple[Recipe, bool]  # A condition, and the outcome that leads on.


@dataclass(eq=False)
class Loop:
    op: Op
    facts: Facts  # Inside it.
    counter: Sum | None = None
    tests: dict[Value, None] = field(default_factory=dict)  # Conditions that follow it.


class Nest:
    """`ranges` has been through the whole function, and `sizes` gives the bytes behind its arguments."""

    def __init__(self, outer: Op, ranges: Ranges, pointers: Pointers, sizes: Mapping[Value, Value]) -> None:
        self.outer, self.ranges, self._pointers, self._sizes = outer, ranges, pointers, sizes
        self.recipes = Recipes()
        self.loops: list[Loop] = []
        self.follows: dict[Value, Loop | None] = {}  # None where it is the same throughout.
        self._inside = set(definitions(outer.blocks[0]))
        self._written = {write for op in outer.blocks[0].walk() for write in writes(op, pointers)}
        self._visit(outer, [])

    def _visit(self, op: Op, around: list[Loop]) -> None:
        if op.name == "for" and not op.attrs.get("reverse"):
            self.loops.append(Loop(op, self.ranges.known_inside(op)))
            around = [*around, self.loops[-1]]
        for block in op.blocks:
            for inner in block.ops:
                self._visit(inner, around)
        for result in op.results if op is not self.outer else ():
            sources: set[Loop | None] = set()
            find = partial(self._find, sources)
            recipe = (
                self._of_load(op, around, sources)
                if op.name == "load"
                else self.recipes.combine(op, result, find)
            )
            loops = sources - {None}
            if recipe is not None and len(loops) <= 1:
                self.recipes.of[result], self.follows[result] = recipe, next(iter(loops), None)
                if loop := self.follows[result] if result.type == I1 else None:
                    loop.tests[result] = None

    def _find(self, sources: set[Loop | None], value: Value) -> Recipe | None:
        if value not in self._inside:
            return self.recipes.given(value)
        sources.add(self.follows.get(value))
        return self.recipes.of.get(value)

    def _of_load(self, op: Op, around: list[Loop], sources: set[Loop | None]) -> Recipe | None:
        base, type = base_pointer(op.args[0]), op.result.type
        if base in self._inside or self._size(base) is None or type.kind == "ptr" or op.attrs.get("volatile"):
            return None
        targets = self._pointers[op.args[0]].items()
        if any(may_clash(write, *target, type.size, None) for write in self._written for target in targets):
            return None
        position = self._stepping(self.ranges.position(op.args[0]), around, sources)
        position = position or self.recipes.position(op.args[0], partial(self._find, sources))
        return position and self.recipes.step("load", type, [position], op.location, base=base, **op.attrs)

    def _stepping(self, position: Sum, around: list[Loop], sources: set[Loop | None]) -> Recipe | None:
        """For an offset that goes up evenly with a counter. The first such offset settles the counter."""
        moving = Sum({x: k for x, k in position.terms.items() if x in self._inside})
        loop = next((x for x in reversed(around) if x.op.blocks[0].params[0] in moving.terms), None)
        if loop is None or (stride := moving.terms[loop.op.blocks[0].params[0]]) < 0:
            return None
        indices = {x.op.blocks[0].params[0] for x in around}
        if (counter := quotient(moving, stride)) is None or not counter.terms.keys() <= indices:
            return None
        loop.counter = loop.counter or counter.shifted(
            position.constant // stride if len(counter.terms) > 1 else 0
        )
        if counter.terms != loop.counter.terms:
            return None
        sources.add(loop)
        rest, step, given = position.plus(loop.counter, -stride), self.recipes.step, self.recipes.given
        total = given(const(I64, rest.constant))
        for value, factor in (
            *sorted(rest.terms.items(), key=lambda x: self.ranges.rank[x[0]]),
            (COUNTER, stride),
        ):
            term = (
                given(value)
                if value.type == I64
                else step("zext" if value.type == I1 else "sext", I64, [given(value)])
            )
            total = step("add", I64, [step("mul", I64, [term, given(const(I64, factor))]), total])
        return total

    def _size(self, base: Value) -> Value | None:
        if isinstance(base, Symbol):
            table = self.ranges.table(base)
            return None if table is None else const(I64, len(table))
        return base.op.args[0] if base.op is not None and base.op.name == "alloc" else self._sizes.get(base)

    def steady(self, value: Value) -> Recipe | None:
        """The recipe of a value that is the same all through the nest."""
        sources: set[Loop | None] = set()
        recipe = self._find(sources, value)
        return recipe if sources <= {None} else None

    def guards(self, value: Value) -> frozenset[Guard]:
        """The conditions on the way to a value that follow the same loop."""
        assert value.op is not None
        path: Iterable[Step] = self.ranges.path_to(value.op)
        parts = (part for test, outcome in path if outcome is not None for part in conjuncts(test, outcome))
        return frozenset(
            (self.recipes.of[test], outcome)
            for test, outcome in parts
            if test in self.follows and self.follows[test] in (None, self.follows[value])
        )

    def covers(self, end: Value, loop: Loop) -> bool:
        """Whether a loop's counter is at least 0, and less than `end`."""
        if loop.counter is None:
            return False
        gap = self.ranges.form(end).plus(loop.counter, -1).shifted(-1)
        return self.ranges.proves(loop.counter, loop.facts) and self.ranges.proves(gap, loop.facts)

    def end(self, loop: Loop, fallback: Value) -> Value | None:
        """The least integer from outside the nest that is known to cover a loop."""
        found = [x.op.args[0] for x in reversed(self.loops)]
        for value in found:
            if (
                value.op is not None
                and value.op.name in ops.INTEGER | ops.CASTS | {"select"}
                and len(found) < 40
            ):
                found += [
                    x for x in value.op.args if x.type.kind == "int" and x.type != I1 and x not in found
                ]
        best = None
        for value in (x for x in (*found, fallback) if x not in self._inside and self.covers(x, loop)):
            form = self.ranges.form
            if best is None or self.ranges.proves(form(best).plus(form(value), -1), loop.facts):
                best = value
        return best

    def make(self, recipe: Recipe, known: dict[Recipe | Value, Value]) -> Value:
        """At the cursor. `known` gives `COUNTER` a value."""
        return build(recipe, known, self._read)

    def in_order(self, guards: Iterable[Guard]) -> list[Guard]:
        return sorted(guards, key=lambda guard: (self.recipes.order(guard[0]), guard[1]))

    def passes(self, guards: Iterable[Guard], known: dict[Recipe | Value, Value]) -> Value:
        result: Value = const(I1, 1)
        for recipe, outcome in self.in_order(guards):
            test = self.make(recipe, known)
            if test.op is not None and test.op.name == "fcmp" and COUNTER in recipe.leaves:
                test.op.attrs["alike"] = True
            result = select(result, test if outcome else negate(test), 0)
        return result

    def _read(self, load: Recipe, position: Value) -> Value:
        """The nest keeps its own test of this address, and may never get as far as this one does."""
        attrs = dict(load.attrs)
        base = attrs.pop("base")
        size = self._size(base)
        assert size is not None
        fits = apply("and", compare("sge", position, 0), compare("sle", position, size - load.type.size))
        return branch(
            fits,
            lambda: [emit("load", [offset(base, position)], load.type, **attrs)],
            lambda: [const(load.type, 0)],
            speculative=True,
        )[0]


def outermost_loops(block: Block, skip: int) -> Iterator[tuple[Block, Op]]:
    """The counted loops that lie in `skip` others and hold one more, each with its block."""
    for op in block.ops:
        if op.name == "for" and not skip:
            if any(x.name == "for" for x in op.blocks[0].walk()):
                yield block, op
        else:
            for inner in op.blocks:
                yield from outermost_loops(inner, skip - (op.name == "for"))
