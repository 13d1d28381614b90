"""Running a scalar function on several lanes at once.

Each block runs under a mask, and only if at least one lane of it is on. So a uniform value, and a
uniform address above all, is always one that some real lane has.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.analysis.uniformity import Uniformity
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    apply,
    branch,
    compare,
    effect,
    emit,
    into,
    iterate,
    load,
    negate,
    repeat,
    select,
)
from libdescriptor.compiler.ir.nodes import (
    I1,
    I32,
    I64,
    Block,
    Function,
    Module,
    Op,
    Value,
    append,
    const,
    is_undef,
    number,
    undef,
)
from libdescriptor.compiler.ir.rewrite import clone_function, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.ir.symbols import readable
from libdescriptor.compiler.lanes.layout import NotWidenable, equalise_access_sizes, spell_out_copies
from libdescriptor.compiler.lanes.memory import MemoryWidener
from libdescriptor.compiler.lanes.vectors import any_lane, both, lane, largest, splat

_CHEAP = (ops.PURE - ops.MATHS - ops.DIVISIONS - {"fdiv"}) | {"fabs", "fmin", "fmax", "fma", "copysign"}
_DISCORD = -4  # LD_DISCORD, counted from LD_FAILED.
_FEWEST_SUMS_TO_SPLIT, _MOST_OPS_TO_SPLIT = 4, 400
_MOST_UNGUARDED = 16  # Cheap ops that cost less than testing whether any lane wants them.


def find_uniform(
    module: Module, function: Function, per_lane: Collection[int], varying: Collection[Value] = ()
) -> Uniformity:
    pointers = Pointers(module, function)
    return Uniformity(pointers, (pointers.arguments[i] for i in per_lane), varying)


def widen(
    module: Module,
    function: Function,
    width: int,
    per_lane: Mapping[int, int],
    lasting: Collection[int],
    live: int | None,
    splits: bool = False,
    is_mixed: bool = False,
) -> Function:
    """A function of the same arguments, with no results, that does the work of `width` calls.

    `per_lane` gives the positions of the pointers to per-lane arrays, with their elements' sizes.
    Those in `lasting` must keep their dead lanes' contents. Argument `live` counts the live lanes;
    with None, all are. With `splits`, an innermost loop of many sums runs with no mask of its own for as long
    as all lanes take part. What fuses then depends on the other lanes, and so do the last bits.
    `is_mixed` says that the lanes are a register's worth of floats.
    """
    function = clone_function(function)
    for op in function.body.walk():
        if op.name in ("call", "opaque") or op.attrs.get("volatile"):
            callee = readable(op.args[0].name or "a function pointer") if op.name == "call" else None
            what = callee and f"calls '{callee}'"
            raise NotWidenable(f"it {what or 'uses ' + op.attrs.get('what', 'volatile memory')}", op.location)
    if spell_out_copies(Pointers(module, function)):
        simplify(function.body)
    facts = find_uniform(module, function, per_lane)
    while equalise_access_sizes(facts, {facts.pointers.arguments[i]: size for i, size in per_lane.items()}):
        facts = find_uniform(module, function, per_lane)
    body = Block(function.body.params)
    with into(body):
        mask: Value = const(I1.wide(width), 1)
        if live is not None:
            mask = compare("slt", emit("iota", [], I64.wide(width)), splat(body.params[live], width))
        owners = {facts.pointers.arguments[i]: mask for i in per_lane if i not in lasting}
        widener = _Widener(facts, width, owners)
        widener.splits, widener.is_mixed = splits, is_mixed
        widener.block(function.body, mask)
    simplify(body)
    return replace(function, body=body)


def unless_even(
    masked: Function, even: Function, width: int, live: int, count: int, leave: int | None
) -> Function:
    """Run `even` where every lane is live and has the same i32 behind argument `count`, and else `masked`.

    With `leave`, that argument must not be 0 either.
    """
    body = Block(masked.body.params)
    substitute(even.body, dict(zip(even.body.params, body.params, strict=True)))
    versions = [Block(), Block()]
    versions[0].ops, versions[1].ops = even.body.ops, masked.body.ops
    with into(body, masked.location):
        counts = load(I32.wide(width), body.params[count])
        differ = any_lane(compare("ne", counts, splat(lane(counts, 0), width)))
        is_even = apply("and", compare("eq", body.params[live], width), negate(differ))
        if leave is not None:
            is_even = apply("and", is_even, compare("ne", body.params[leave], 0))
        append(Op("if", [is_even], [], versions))
    return replace(masked, body=body)


def _is_worth_splitting(loop: Op) -> bool:
    inside = list(loop.blocks[0].walk())
    is_small = len(inside) <= _MOST_OPS_TO_SPLIT and not any(op.blocks for op in inside)
    return is_small and sum(x.type.is_float for x in loop.results) >= _FEWEST_SUMS_TO_SPLIT


class _Widener(MemoryWidener):
    splits = False

    def block(self, block: Block, mask: Value) -> None:
        def is_scattered(op: Op, per_lane: bool) -> bool:
            varies = op.name in ("load", "store", "accumulate") and op.args[0] in self.facts.varying
            return varies and (self.scale(op.args[0], op) > 1) == per_lane

        records: defaultdict[object, list[Op]] = defaultdict(list)
        for op in block.ops:
            if op.name == "load" and is_scattered(op, per_lane=False):
                records[self.record(op)].append(op)
        waiting: list[Op] = []  # Accesses that will share one search for the lanes that agree.
        for op in block.ops:
            joins = is_scattered(op, per_lane=True)
            if waiting:
                alike = joins and self.variation(op.args[0]) == self.variation(waiting[0].args[0])
                if not (alike or op.name in ops.PURE) or any(x.op in waiting for x in op.args):
                    self.own_accesses(waiting, mask)
                    waiting = []
            if joins:
                waiting.append(op)
            elif op.name != "load" or not is_scattered(op, per_lane=False):
                rule = getattr(self, "op_" + op.name, self.op_pure)
                self.values.update(zip(op.results, rule(op, mask), strict=True))
            elif loads := records.pop(self.record(op), None):
                self.shared_loads(loads, mask)
        if waiting:
            self.own_accesses(waiting, mask)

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
        return append(Op(op.name, args, types, attrs=dict(attrs), location=op.location)).results

    def op_agreed(self, op: Op, mask: Value) -> list[Value]:
        condition = self.wide(op.args[0])
        some, others = (any_lane(both(mask, x)) for x in (condition, negate(condition)))
        branch(apply("and", some, others), lambda: effect("fail", [], code=_DISCORD).results, rare=True)
        return [some]

    def side(self, op: Op, block: Block, mask: Value) -> list[Value]:
        self.block(block, mask)
        return [self.like(result, x) for result, x in zip(op.results, block.yields, strict=True)]

    def op_if(self, op: Op, mask: Value) -> list[Value]:
        condition = self.get(op.args[0])
        if not self.facts.diverges(op):
            yes, no = (partial(self.side, op, block, mask) for block in op.blocks)
            return branch(condition, yes, no, **op.attrs)
        if op.attrs.get("rare") and not op.blocks[1].ops and not any(map(is_undef, op.blocks[1].yields)):
            return self.mended(op, condition, mask)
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
            b if is_undef(sources[0]) else a if is_undef(sources[1]) else select(condition, a, b)
            for (_, sources), a, b in zip(ops.merges(op), *sides, strict=True)
        ]

    def mended(self, op: Op, condition: Value, mask: Value) -> list[Value]:
        """A rare branch that replaces values already made. The usual path doesn't even blend."""
        inner, usual = both(mask, condition), self.side(op, op.blocks[1], mask)

        def slow() -> list[Value]:
            found = self.side(op, op.blocks[0], inner)
            return [
                select(condition, a, b) if a.type.lanes > 1 else b for a, b in zip(found, usual, strict=True)
            ]

        return branch(any_lane(inner), slow, lambda: usual, rare=True)

    def firsts(self, loop: Op) -> list[Value]:
        """What the widened loop carries: each value as the body sees it, then as it leaves."""
        return [
            self.like(x, first)
            for xs in self.views(loop)
            for x, first in zip(xs, ops.initial(loop), strict=True)
        ]

    def views(self, loop: Op) -> tuple[list[Value], list[Value]]:
        return ops.carried(loop), loop.results

    def iteration(
        self, loop: Op, mask: Value, index: Value, state: tuple[Value, ...], blends: bool
    ) -> list[Value]:
        """With `blends`, lanes outside the mask keep what they carry."""
        body, count = loop.blocks[0], len(loop.results)
        self.values.update(zip(body.params, (index, *state[:count]), strict=True))
        self.block(body, mask)
        following = []
        for position, (x, old) in enumerate(zip([*ops.carried(loop), *loop.results], state, strict=True)):
            new = self.like(x, ops.following(loop)[position % count])
            following.append(select(mask, new, old) if blends and x in self.facts.varying else new)
        return following

    def finals(self, loop: Op, state: list[Value]) -> list[Value]:
        inside, after = state[: len(loop.results)], state[len(loop.results) :]
        return [a if a.type == b.type else b for a, b in zip(inside, after, strict=True)]

    def op_for(self, op: Op, mask: Value) -> list[Value]:
        count, diverges = self.get(op.args[0]), self.facts.diverges(op)

        def body(index: Value, *state: Value) -> list[Value]:
            inner = compare("slt", splat(index, self.width), select(mask, count, 0)) if diverges else mask
            return self.iteration(op, inner, index, state, diverges)

        most = largest(count, mask, 0) if diverges else count
        runs: list[tuple[Value, Callable[..., list[Value]]]] = [(most, body)]
        if self.splits and diverges and _is_worth_splitting(op):
            least = most - largest(splat(most, self.width) - apply("smax", count, 0), mask, 0)
            runs = [
                (least, lambda index, *state: self.iteration(op, mask, index, state, False)),
                (most - least, lambda index, *state: body(least + index, *state)),
            ]
        state, reverse = self.firsts(op), bool(op.attrs.get("reverse"))
        for length, run in runs[::-1] if reverse else runs:
            state = repeat(length, run, state, reverse)
        return self.finals(op, state)

    def op_while(self, op: Op, mask: Value) -> list[Value]:
        diverges = self.facts.diverges(op)

        def body(index: Value, running: Value, *state: Value) -> list[Value]:
            following = self.iteration(op, running if diverges else mask, index, state, diverges)
            again = self.get(op.blocks[0].yields[0])
            if diverges:
                running = both(running, again)
            return [any_lane(running) if diverges else again, running, *following]

        return self.finals(op, iterate(body, [mask, *self.firsts(op)])[1:])
