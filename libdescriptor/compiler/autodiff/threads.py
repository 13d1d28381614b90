"""What reverse mode does for a `for` loop with `team` set, whose iterations are threads.

Its mirror is a team too. Accesses to shadows that threads share are marked, for `cc/openmp/` to keep apart:
`adds` on an addition, and `takes` on anything else. Each is a set of the kinds of memory that it may address,
and so is `reaches`, which any access of a general program may have. The tape's is empty.

The ranks of MPI share the way to memory as threads do, so their loops, marked `rank`, fare alike.
"""

from __future__ import annotations

from collections.abc import Iterable

from libdescriptor.compiler.analysis.activity import Activity, is_inactive
from libdescriptor.compiler.analysis.calls import used_functions
from libdescriptor.compiler.analysis.libraries import communicates
from libdescriptor.compiler.analysis.pointers import Region, accesses
from libdescriptor.compiler.autodiff.own_arrays import mark_first_fills, own_arrays
from libdescriptor.compiler.autodiff.rewinding import Rewinding
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import allocate, cast, effect, into, load, offset, repeat, store
from libdescriptor.compiler.ir.nodes import (
    I32,
    PTR,
    Block,
    Function,
    Module,
    Op,
    Symbol,
    Value,
    append,
    const,
)
from libdescriptor.compiler.ir.rewrite import expand, free_values, substitute

_NOTE, _UNDO = Symbol("__ld_omp_note"), Symbol("__ld_omp_undo")
_ALONE = Symbol("__ld_omp_alone")
_NO_RECORD = const(PTR, 0)
_RECORD_SIZE = 16  # As in teams.c.


def event() -> None:
    """At the cursor: a point that the threads must pass backwards in the opposite order."""
    effect("call", [_NOTE, _NO_RECORD], aside=True, threads=True, skipped=True)


def keep_alone(condition: Value, change: int) -> None:
    """At the cursor. Between a change of 1 and one of -1, each team's threads run one after another."""
    effect("call", [_ALONE, cast("zext", condition, I32) * change], aside=True, skipped=True)


def with_callees(module: Module, team: Op) -> list[Op]:
    functions = [Function("", team.blocks[0])]
    return [
        op for function in (*functions, *used_functions(module, functions)) for op in function.body.walk()
    ]


def _kinds(regions: Iterable[Region]) -> frozenset[int]:
    """Memory of different kinds can't overlap. What the caller may hold under two names is of one kind."""
    return frozenset(0 if region.external else id(region) for region in regions)


class Threads:
    """Made before the shadows are."""

    def __init__(self, activity: Activity, is_general: bool, may_rewind: bool) -> None:
        self.activity, self.pointers = activity, activity.pointers
        self.kinds: dict[Op, frozenset[int]] = {}
        self.teams = [op for op in activity.walk() if op.attrs.get("team")]
        self.has_ranks = any(map(communicates, activity.walk()))
        for op in activity.walk() if is_general else ():
            self._note_reach(op)
            op.attrs |= {"rank": True} if self.has_ranks and op.name in ops.LOOPS else {}
        for team in self.teams:
            self._survey(team)
        # An inner derivative's choice to run alone is over before this backward sweep starts.
        for team in self.teams if any(op.args[:1] == [_ALONE] for op in activity.walk()) else ():
            team.attrs["alone"] = True
        self.events = {op for op in activity.walk() if op.args == [_NOTE, _NO_RECORD]}
        for function in activity.functions if self.events else ():
            expand(function.body, self._record)
        is_ordered = any(op.args[:1] == [_NOTE] for op in activity.walk())
        loops = (op for op in activity.walk() if "rank" in op.attrs)
        self.keeps_tapes = bool(self.teams) or any(
            communicates(x) for op in loops for x in op.blocks[0].walk()
        )
        arrays = own_arrays(self.pointers) if may_rewind and not is_ordered else {}
        mark_first_fills(self.pointers, arrays)
        self.rewinding = Rewinding(activity, arrays) if arrays else None

    def _record(self, op: Op) -> None:
        if op in self.events:
            op.args[1] = allocate(_RECORD_SIZE, "arena")

    def _survey(self, team: Op) -> None:
        pointers, blocks = self.pointers, [team.blocks[0]]
        for block in blocks:
            callees = (f.body for op in block.walk() for f in self.activity.callees(op))
            blocks += [body for body in dict.fromkeys(callees) if body not in blocks]
        inside = {op for block in blocks for op in block.walk()}
        private = {r for op, r in pointers.allocations.items() if op in inside or op.attrs.get("private")}
        # A callee that allocates for a thread may have done so for the whole team before.
        given = {r for x in free_values(team.blocks[0]) for r in pointers[x] if r.op in inside}
        private -= given
        # And a pointer that waits in private memory for the next phase may be a copy of a shared one.
        holders = [*given, *(r for r in pointers.contents if r.op not in inside)]
        for region in holders:
            held = {r for targets in pointers.contents.get(region, {}).values() for r in targets} & private
            private -= held
            holders += held
        for block in blocks:
            self._mark(block, private, set())
        for op in inside:
            # The order of events is kept for one backward sweep only, and a rule may add to any shadow.
            is_ordered = op.name == "call" and op.args[0] in (_NOTE, _UNDO) and op.args[1] != _NO_RECORD
            is_ruled = op.name == "call" and not is_inactive(op) and not self.activity.callees(op)
            reached = pointers.reachable(op.args) - private if is_ruled else ()
            # The general path of a shortcut may write where another thread does.
            is_tried = op.name == "call" and op.args[0].name.startswith(("trial.", "__ld_trial_"))
            if is_ordered or is_tried or any(map(self.activity.has_shadow, reached)):
                team.attrs["alone"] = True

    def _note_reach(self, op: Op) -> None:
        regions = self.pointers[op.args[0]] if op.name in ("load", "store", "accumulate") else {}
        op.attrs.pop("reaches", None)
        if regions and all(r.kind != "forged" for r in regions):
            # A `distinct` argument is so only within one call, and this derivative may be inlined in a loop.
            op.attrs["reaches"] = frozenset(id(r) if r.kind == "alloc" or r.constant else 0 for r in regions)

    def _mark(self, block: Block, private: set[Region], owned: set[Value]) -> None:
        """No other thread reads where this one writes."""
        owned = owned | {op.args[0] for op in block.ops if op.name == "store"}
        for op in block.ops:
            for inner in op.blocks:
                self._mark(inner, private, owned)
            if accesses(op) and not (op.name == "load" and op.args[0] in owned):
                shared = [r for r in self.pointers[op.args[0]] if r not in private]
                kinds = _kinds(filter(self.activity.has_shadow, shared))
                self.kinds[op] = self.kinds.get(op, kinds) | kinds

    def mirror(self, op: Op, made: list[Op]) -> None:
        """Complete the adjoint of one op, which is at the cursor."""
        if op in self.events:
            effect("call", [_UNDO, op.args[1]], **op.attrs)
        elif op.name in ops.LOOPS:
            mirror = next(x for x in made if x.attrs.get("mirror") is op)
            mirror.attrs |= {
                key: op.attrs[key] for key in ("team", "alone", "chunks", "rank") if key in op.attrs
            }
        elif accesses(op):
            adjoint = Block()
            adjoint.ops = made
            for new in filter(accesses, adjoint.walk()) if self.kinds.get(op) else ():
                new.attrs["adds" if op.name == "load" else "takes"] = self.kinds[op]
            if self.rewinding:
                self.rewinding.undo(op)
            for new in filter(accesses, adjoint.walk()) if "reaches" in op.attrs else ():
                new.attrs["reaches"] = op.attrs["reaches"]


def separate_sums(functions: Iterable[Function]) -> None:
    """In place. A team's mirror carries the adjoints of outer values, and each thread needs its own."""

    def rule(team: Op) -> list[Value] | None:
        if not team.attrs.get("team") or not team.results:
            return None
        body, size, firsts = team.blocks[0], team.args[0], ops.initial(team)
        arrays = [allocate(size * 16, "stack", 16, private=True) for _ in firsts]
        substitute(body, {x: const(x.type, -0.0) for x in ops.carried(team)})
        with into(body):
            for array, part in zip(arrays, body.yields, strict=True):
                store(offset(array, body.params[0] * 16), part)
        body.params, body.yields = body.params[:1], []
        append(Op("for", [size], [], [body], team.attrs))

        def add(thread: Value, *sums: Value) -> list[Value]:
            return [
                x + load(x.type, offset(array, thread * 16)) for x, array in zip(sums, arrays, strict=True)
            ]

        return repeat(size, add, firsts)

    for function in functions:
        if any(op.attrs.get("team") for op in function.body.walk()):
            expand(function.body, rule)
