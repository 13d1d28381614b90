"""How a value is made, in a form that can be compared with others and run somewhere else."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from libdescriptor.compiler.analysis.equalities import read_equality
from libdescriptor.compiler.autodiff.rules import SINGULAR
from libdescriptor.compiler.autodiff.tape import recompute_cost
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import branch, repeat
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import (
    I64,
    Block,
    Const,
    Location,
    Op,
    Type,
    Value,
    append,
    const,
    is_undef,
    number,
)

_DEEPEST = 100  # A longer chain is cut in two, so that building one never recurses far.


@dataclass(eq=False)
class Recipe:
    """One step: a pure op, an "if" or a "for", a "load" at a position, or else a "given" value.

    The `args` of an "if" are its condition and both sides. Those of a "for" are the first values, and then
    the next. `leaves` are the given values that it depends on, less constants.
    """

    name: str
    type: Type
    args: tuple[Recipe, ...]
    attrs: dict[str, Any]
    location: Location | None = None
    leaves: frozenset[Value] = frozenset()
    depth: int = 0
    has_work: bool = False  # Whether there is any arithmetic on floats.

    def steps(self) -> list[Recipe]:
        found = {self: None}
        pending = [self]
        for step in pending:
            fresh = [x for x in step.args if x not in found]
            found |= dict.fromkeys(fresh)
            pending += fresh
        return list(found)

    def cost(self, counts: Callable[[Recipe], bool] | None = None) -> int:
        """Of its arithmetic on floats, in tenths of a multiplication."""
        total = 0
        for step in filter(counts, self.steps()):
            if step.name == "for":
                total += step.attrs["count"] * sum(x.cost() for x in step.args)
            elif step.name in ops.PURE and step.type.is_float:
                total += recompute_cost(Op(step.name, [], [step.type]))
        return total

    def is_wild(self) -> bool:
        """Whether finite inputs can make it infinite or NaN."""
        return any(step.name in SINGULAR or step.attrs.get("wild") for step in self.steps())


@dataclass
class Recipes:
    """Makes recipes. Equal ones are one object."""

    of: dict[Value, Recipe] = field(default_factory=dict)
    _made: dict[Hashable, Recipe] = field(default_factory=dict)

    def given(self, value: Value) -> Recipe:
        value = const(value.type, 0) if is_undef(value) else value  # It might decide a branch, or an address.
        leaves = frozenset([] if isinstance(value, Const) else [value])
        return self._made.setdefault(value, Recipe("given", value.type, (), {"value": value}, None, leaves))

    def step(
        self, name: str, type: Type, args: Sequence[Recipe], at: Location | None = None, /, **attrs: Any
    ) -> Recipe:
        key = name, type, tuple(args), tuple(attrs.items())
        if key not in self._made:
            leaves = frozenset[Value]().union(*(x.leaves for x in args)) - set(attrs.get("bound", ()))
            has_work = (name in ops.PURE - ops.CASTS and type.is_float) or any(x.has_work for x in args)
            depth = 1 + max(x.depth for x in args)
            self._made[key] = Recipe(name, type, tuple(args), attrs, at, leaves, depth, has_work)
        return self._made[key]

    def order(self, recipe: Recipe) -> int:
        return list(self._made.values()).index(recipe)

    def combine(self, op: Op, result: Value, find: Callable[[Value], Recipe | None]) -> Recipe | None:
        """For a result of a pure op or of an `if`, if `find` has recipes for all that it is made from."""
        attrs: dict[str, Any] = {}
        if op.name == "if":
            sources = [op.args[0], *(block.yields[op.results.index(result)] for block in op.blocks)]
        elif _can_run_anywhere(op):
            sources = op.args
            attrs = {name: x for name, x in op.attrs.items() if name not in ("flags", "origin")}
        else:
            return None
        args = all_found(map(find, sources))
        if args is None or result.type.kind == "ptr" or max(x.depth for x in args) > _DEEPEST:
            return None
        return self.step(op.name, result.type, args, op.location, **attrs)

    def position(self, pointer: Value, find: Callable[[Value], Recipe | None]) -> Recipe | None:
        """For the offset of an address from its `base_pointer`."""
        total = self.given(Const(I64, 0))
        while parts := made_by(pointer, "ptradd"):
            if (step := find(parts[1])) is None:
                return None
            pointer, total = parts[0], self.step("add", I64, [total, step])
        return total


def all_found(recipes: Iterable[Recipe | None]) -> list[Recipe] | None:
    found = []
    for recipe in recipes:
        if recipe is None:
            return None
        found.append(recipe)
    return found


def _can_run_anywhere(op: Op) -> bool:
    may_trap = op.name in ops.DIVISIONS and number(op.args[1]) in (None, 0, -1)
    return op.name in ops.PURE and bool(op.args) and not may_trap


Read = Callable[[Recipe, Value], Value]


def build(recipe: Recipe, known: dict[Recipe | Value, Value], read: Read) -> Value:
    """At the cursor. `known` renames given values, and gains each step. `read(load, position)` loads."""
    if recipe.name == "given":
        return known.get(recipe.attrs["value"], recipe.attrs["value"])
    if recipe in known:
        return known[recipe]
    if recipe.name == "if":
        condition, yes, no = recipe.args
        (value,) = branch(
            build(condition, known, read),
            lambda: [build(yes, dict(known), read)],
            lambda: [build(no, dict(known), read)],
        )
    elif recipe.name == "for":
        value = _loop(recipe, known, read)
    elif recipe.name == "load":
        value = read(recipe, build(recipe.args[0], known, read))
    else:
        args = [build(x, known, read) for x in recipe.args]
        attrs = recipe.attrs | ({"settled": True} if recipe.name == "fcmp" else {})
        value = append(Op(recipe.name, args, [recipe.type], attrs=attrs, location=recipe.location)).result
    known[recipe] = value
    return value


def _loop(recipe: Recipe, known: dict[Recipe | Value, Value], read: Read) -> Value:
    bound, half = recipe.attrs["bound"], len(recipe.args) // 2

    def iteration(*values: Value) -> list[Value]:
        inside = {
            x: value for x, value in known.items() if isinstance(x, Value) or x.leaves.isdisjoint(bound)
        }
        inside |= zip(bound, values, strict=True)
        return [build(x, inside, read) for x in recipe.args[half:]]

    return repeat(recipe.attrs["count"], iteration, [build(x, known, read) for x in recipe.args[:half]])[0]


def equalities(block: Block) -> Iterator[Op]:
    """The tests that may be shortcuts. Their general paths must stay where differentiation can try them."""
    for op in block.walk():
        if test := read_equality(op):
            made = test.value.op
            is_square = made is not None and made.name == "fmul" and made.args[0] is made.args[1]
            is_signed = made is not None and made.name in ("fmul", "fsub", "fdiv") and not is_square
            is_signed = is_signed or (
                made is not None and made.name == "load" and not _is_local(made.args[0])
            )
            if not (test.is_bound and number(test.other) == 0 and is_signed):
                yield op


def _is_local(pointer: Value) -> bool:
    while parts := made_by(pointer, "ptradd"):
        pointer = parts[0]
    return pointer.op is not None


def loads_behind(values: Iterable[Value], body: Block) -> set[Op]:
    """The loads of floats that these values are computed from."""
    merged = {x: sources for op in body.walk() if op.blocks for x, sources in ops.merges(op)}
    pending, seen = list(values), set[Value]()
    while pending:
        if (value := pending.pop()) not in seen and value.type.is_float:
            seen.add(value)
            pending += merged.get(value) or (value.op.args if value.op else [])
    return {x.op for x in seen if x.op is not None and x.op.name == "load"}
