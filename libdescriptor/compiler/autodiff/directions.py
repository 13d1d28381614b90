"""Derivatives in several directions from one run of the function.

A mode first writes the derivative for one direction. Whatever depends on a tangent, a shadow or a seed
is *directed*, and is then repeated. The function's own work, its slopes and their tape are not.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.libraries import spans
from libdescriptor.compiler.autodiff.libraries.mpi import is_mpi
from libdescriptor.compiler.autodiff.program import CAPACITY, unused_name
from libdescriptor.compiler.autodiff.rehearsals import rehearsal
from libdescriptor.compiler.autodiff.shadows import Shadows
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, into
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.nodes import PTR, Block, Const, Op, Symbol, Value, append
from libdescriptor.compiler.ir.rewrite import Renaming, clone_op, definitions
from libdescriptor.errors import NotDifferentiableError

_MOST_LANES = 8  # As in cc/mpi/buffers.c.


def _targets(op: Op) -> list[Value]:
    return op.args[:1] if op.name in ops.WRITES else [x for x, span in spans(op) if span.writes]


def _message_step(op: Op) -> str:
    return op.args[0].name.rpartition("_")[2] if "library" in op.attrs and is_mpi(op) else ""


class Directed:
    """To be made before a mode adds to the working copy."""

    def __init__(self, activity: Activity) -> None:
        self.activity = activity
        self.bodies = [f.body for f in (activity.pointers.root, *activity.involved)]
        self.counts = {body: (len(body.params), len(body.yields)) for body in self.bodies}
        self.own: set[Value | Op] = {x for body in self.bodies for x in definitions(body)}
        self.own.update(op for body in self.bodies for op in body.walk())
        self.values: set[Value] = set()

    def find(self, shadows: Shadows, backward: Sequence[Block] = ()) -> None:
        values = self.values
        values.update(x for x in shadows.duals.values() if not isinstance(x, Const) and x not in self.own)
        values.update(x for block in backward for x in block.params)
        prologue = Block()
        prologue.ops = shadows.prologue
        program = [op for block in (prologue, *self.bodies, *backward) for op in block.walk()]
        count = -1
        while count != (count := len(values)):
            for op in program:
                if self.is_whole(op):
                    values.update(op.results, *map(definitions, op.blocks))
                    # Scratch that the mode added, such as for what a rule returns.
                    bases = (base_pointer(x).op for x in (op.args if "rule" in op.attrs else _targets(op)))
                    values.update(x.result for x in bases if x and x.name == "alloc" and x not in self.own)
                elif op.blocks:
                    values.update(x for x, sources in ops.merges(op) if not values.isdisjoint(sources))
                elif "reverses" in op.attrs:
                    values.update(op.results)
        for op in filter(self.is_whole, program):
            is_known = op.name != "call" or op.attrs.keys() & {"rule", "library"} or op.args[0] == CAPACITY
            is_shared = not values.issuperset(x for x in _targets(op) if not isinstance(x, Const))
            if not is_known or is_shared or op in self.own:
                raise NotDifferentiableError(
                    "cannot tell this code's own work from that of its derivative",
                    op.location,
                    "call __enzyme_autodiff or __enzyme_fwddiff, once for each direction",
                )

    def is_join(self, op: Op) -> bool:
        """Whether it brings directed operands to the function's own work.

        Those are a guard, the capacity of a block and its shadow, the result of a rule, and the
        undoing of a message in all its lanes.
        """
        is_own = "guard" in op.attrs or (op.name in ("umin", "select") and op.result in self.own)
        is_own |= _message_step(op) == "undo"
        return is_own and not self.values.isdisjoint(op.args)

    def is_whole(self, op: Op) -> bool:
        """Whether all of an op is directed. Other control ops and calls may have directed parts."""
        if op.blocks:
            return (op.blocks[0].yields[0] if op.name == "while" else op.args[0]) in self.values
        if op.attrs.get("derivative") or self.is_join(op):
            return False
        is_for_one = op not in self.own and ("rule" in op.attrs or _message_step(op) == "lane")
        return is_for_one or not (self.values.isdisjoint(op.args) and self.values.isdisjoint(op.results))

    def own_arguments(self, call: Op) -> int:
        """How many operands of a call of a derivative come before the directed ones."""
        return 2 if "reverses" in call.attrs else 1 + self.counts[self.activity.callees(call)[0].body][0]


class Directions:
    """Each directed parameter and result is followed by its copies. To be made before the mode runs."""

    def __init__(self, activity: Activity, width: int, directed: Directed | None = None) -> None:
        self.pointers = activity.pointers
        self.copies = [Renaming() for _ in range(width - 1)]
        if directed or self.copies:
            self.directed = directed or Directed(activity)
        self._rehearsals: dict[tuple[str, frozenset[int]], Symbol] = {}

    def of(self, value: Value) -> list[Value]:
        return [value, *(copies.get(value, value) for copies in self.copies)]

    def multiply(self, shadows: Shadows, backward: Sequence[Block] = ()) -> None:
        """`backward` are backward sweeps that are not yet joined to their forward ones."""
        if not self.copies:
            return
        self.module, directed, root = shadows.module, self.directed, self.pointers.root
        directed.find(shadows, backward)
        self._globals(sorted(x.name for x in directed.values if isinstance(x, Symbol)))
        shadows.prologue = self._ops(shadows.prologue)
        distinct = [root.body.params[i] for i in root.distinct]
        for body in (*directed.bodies, *backward):
            _, own = directed.counts.get(body, (0, 0))
            body.params = self._define(body.params)
            body.ops = self._ops(body.ops)
            body.yields[own:] = [x for value in body.yields[own:] for x in self.of(value)]
        positions = {x: i for i, x in enumerate(root.body.params)}
        root.distinct = frozenset(positions[x] for value in distinct for x in self.of(value))

    def _globals(self, names: list[str]) -> None:
        variables = self.module.globals
        for copies in self.copies:
            renamed = {name: unused_name(self.module, name) for name in names}
            for name, other in renamed.items():
                targets = {
                    at: (renamed.get(x, x), step) for at, (x, step) in variables[name].pointers.items()
                }
                variables[other] = replace(variables[name], name=other, pointers=targets)
                self._note(copies, Symbol(name), Symbol(other))

    def _note(self, copies: Renaming, value: Value, copy: Value) -> None:
        copies[value] = copy
        self.directed.values.add(copy)
        self.pointers.alias(copy, value)

    def _define(self, values: list[Value]) -> list[Value]:
        for value in filter(self.directed.values.__contains__, values):
            for copies in self.copies:
                self._note(copies, value, Value(value.type, value.op, value.name))
        return self._spread(values, values)

    def _spread(self, values: list[Value], like: list[Value]) -> list[Value]:
        """Repeat those of the last values whose partners are directed."""
        start = len(values) - len(like)
        pairs = zip(values[start:], like, strict=True)
        return values[:start] + [
            x for a, b in pairs for x in (self.of(a) if b in self.directed.values else [a])
        ]

    def _ops(self, originals: list[Op]) -> list[Op]:
        made: list[Op] = []
        for op in originals:
            with into(made, op.location):
                if self.directed.is_whole(op):
                    self._repeat(op)
                    continue
                if op.blocks:
                    self._control(op)
                elif op.attrs.get("derivative"):
                    own = self.directed.own_arguments(op)
                    op.args[own:] = [x for value in op.args[own:] for x in self.of(value)]
                    op.results = self._define(op.results)
                elif self.directed.is_join(op):
                    self._join(op)
                append(op)
        return made

    def _control(self, op: Op) -> None:
        for block in op.blocks:
            block.params = self._define(block.params)
            block.ops = self._ops(block.ops)
            block.yields = self._spread(block.yields, op.results)
        if op.name in ops.LOOPS:
            op.args = self._spread(op.args, op.results)
        op.results = self._define(op.results)

    def _repeat(self, op: Op) -> None:
        repeats = [append(op)]
        for copies in self.copies:
            repeats.append(append(clone_op(op, copies)))
            repeats[-1].attrs.pop("mirror", None)
            for value in (*op.results, *(x for block in op.blocks for x in definitions(block))):
                self._note(copies, value, copies[value])
        if _message_step(op) and len(repeats) > _MOST_LANES:
            raise NotDifferentiableError(
                f"MPI carries at most {_MOST_LANES} directions", op.location, "use a smaller enzyme_width"
            )
        if "rule" in op.attrs:
            shadows = (i for i, x in enumerate(op.args[1:]) if x.type == PTR and x in self.directed.values)
            key = op.args[0].name, frozenset(shadows)
            if key not in self._rehearsals:
                self._rehearsals[key] = Symbol(rehearsal(self.module, *key))
            for call in repeats[:-1]:
                call.args[0] = self._rehearsals[key]

    def _join(self, op: Op) -> None:
        if op.name == "umin":
            for other in self.of(op.args[1])[1:]:
                op.args[0] = apply("umin", op.args[0], other)
        else:
            op.args = [self.of(x)[-1] for x in op.args]
