"""Cutting a parallel region at its barriers, into loops over its threads.

Each such *phase* means the same whether its iterations run at once or in turn, so no other pass need know
of threads. A loop or a branch that holds a barrier runs once, around its phases. A value that differs between
the threads, and outlives a phase, waits in an array with an entry for each.
"""

from __future__ import annotations

from collections.abc import Sequence

from libdescriptor.cc.openmp.calls import hook, refusal
from libdescriptor.compiler.analysis.pointers import accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    allocate,
    apply,
    cast,
    compare,
    into,
    load,
    offset,
    repeat,
    stop_if,
    store,
)
from libdescriptor.compiler.ir.dead_code import base_pointer, has_effect
from libdescriptor.compiler.ir.nodes import I1, I8, I64, Block, Op, Value, append, const, is_undef
from libdescriptor.compiler.ir.rewrite import Renaming, clone_op, free_values

BARRIERS = ("barrier", "combine", "combined")
_LINE = 64  # Bytes of a cache line, which two threads shouldn't share.


def escaping(body: Block) -> set[Value]:
    """The pointers that are used for more than reading and writing near them."""
    found = {base_pointer(x) for block in body.blocks() for x in block.yields}
    for op in body.walk():
        addresses = 1 if op.name == "ptradd" else len(accesses(op))
        found.update(base_pointer(x) for x in op.args[addresses:] if op.name != "icmp")
    return found


def cut_into_phases(body: Block, size: Value) -> None:
    """At the cursor. The body's one parameter is the thread's number, which is below `size`."""
    phases, made = _Phases(body, size), list[Op]()
    with into(made):
        phases.block(body)
    for op in phases.head + made:
        append(op)


class _Phases:
    def __init__(self, body: Block, size: Value) -> None:
        self.size, self.thread = size, body.params[0]
        self.cuts = {op for op in body.walk() if any(hook(x) in BARRIERS for x in op.with_inner())}
        self.escaping = escaping(body)
        self.varying = {self.thread}
        self.seats = {self.thread}  # Values that the thread's number alone decides.
        self.homes: dict[
            Value, tuple[Block, Value]
        ] = {}  # The phase that defines a value, and its copy there.
        self.slots: dict[Value, Value] = {}
        self.head: list[Op] = []
        count = 0
        while count != (count := len(self.varying)):
            self._survey(body)

    def _survey(self, block: Block) -> None:
        """All threads read the same from one address, until one of them has written anything."""
        is_fresh = True
        for op in block.ops:
            if op in self.cuts:
                for inner in op.blocks:
                    self._survey(inner)
                merges = ops.merges(op) if op.blocks else []
                self.varying.update(x for x, sources in merges if not self.varying.isdisjoint(sources))
                is_fresh = hook(op) != "combine"
                continue
            may_fail = op.name in ops.DIVISIONS or (op.name == "load" and not has_effect(op))
            if not (is_fresh if may_fail else op.name in ops.PURE) or not self.varying.isdisjoint(op.args):
                self.varying.update(op.results)
            is_fresh = is_fresh and not any(map(has_effect, op.with_inner()))

    def block(self, block: Block) -> None:
        pending: list[Op] = []
        combining: Op | None = None
        for position, op in enumerate(block.ops):
            made: list[Op] = []
            with into(made, op.location):
                if op in self.cuts:
                    if (combining is None) == (hook(op) == "combined"):
                        raise refusal("a reduction of this shape", combining or op, "use 'critical'")
                    self._phase(pending, in_turn=combining is not None)
                    combining = op if hook(op) == "combine" else None
                    if op.blocks:
                        self._control(op)
                elif op.attrs.get("space") == "stack" and not self.cuts.isdisjoint(block.ops[position:]):
                    if op.args[0] in self.varying:
                        self._phase(pending, in_turn=combining is not None)
                    self._allocate(op)
                elif op.results and self.varying.isdisjoint(op.results):
                    append(op)
                else:
                    pending.append(op)
            for new in made:
                append(new)
        if combining is not None:
            raise refusal("a reduction of this shape", combining, "use 'critical'")
        self._phase(pending)

    def _phase(self, pending: list[Op], in_turn: bool = False) -> None:
        """It empties the list. Without a loop or a call, a phase is too short to be worth threads."""
        if not pending:
            return
        phase = Block()
        phase.ops, pending[:] = pending[:], []

        def run(thread: Value) -> None:
            renaming = self._fetched(free_values(phase), thread)
            for op in phase.ops:
                append(clone_op(op, renaming))
            copies.update((x, renaming[x]) for op in phase.ops for x in op.results)

        copies: Renaming = {}
        is_long = any(op.name in (*ops.LOOPS, "call") for op in phase.walk())
        loop = Op(
            "for", [self.size], [], [Block([Value(I64)])], {"team": True} if is_long and not in_turn else {}
        )
        body = append(loop).blocks[0]
        with into(body):
            run(body.params[0])
        self.homes.update((x, (body, copy)) for x, copy in copies.items())
        for op in phase.ops:
            if op.name in ops.PURE and all(x in self.seats or x not in self.varying for x in op.args):
                self.seats.add(op.result)

    def _allocate(self, op: Op) -> None:
        """A variable that outlives a phase is a part of one array."""
        size = op.args[0] if op.args[0] not in self.varying else self._extremes(op.args[0])[1]
        align = max(op.attrs["align"], _LINE)
        stride = apply("udiv", size + (align - 1), align) * align
        attrs = {"name": op.attrs.get("name"), "private": op.result not in self.escaping}
        array, address = allocate(stride * self.size, "stack", align, **attrs), list[Op]()
        with into(address):
            offset(array, self.thread * stride)
        op.result.op, address[-1].results = address[-1], op.results
        for step in address:
            self.varying.add(step.result)
            self.seats.add(step.result)

    def _slot(self, value: Value, thread: Value) -> Value:
        step = max(8, value.type.size)
        if value not in self.slots:
            with into(self.head):
                self.slots[value] = allocate(self.size * step, "stack", 16, private=True)
        return offset(self.slots[value], thread * step)

    def _keep(self, value: Value, thread: Value, new: Value) -> None:
        if not is_undef(new):
            store(self._slot(value, thread), cast("zext", new, I8) if value.type == I1 else new)

    def _fetched(self, values: Sequence[Value], thread: Value) -> Renaming:
        """What these values are for one thread, built at the cursor."""
        renaming: Renaming = {self.thread: thread}

        def fetch(value: Value) -> None:
            if value in renaming or value not in self.varying:
                return
            if value in self.seats and value.op is not None:
                for x in value.op.args:
                    fetch(x)
                append(clone_op(value.op, renaming))
                return
            if value in self.homes:
                phase, copy = self.homes.pop(value)
                with into(phase):
                    self._keep(value, phase.params[0], copy)
            stored = load(I8 if value.type == I1 else value.type, self._slot(value, thread))
            renaming[value] = cast("trunc", stored, value.type)

        for value in values:
            fetch(value)
        return renaming

    def _extremes(self, value: Value) -> list[Value]:
        def widen(thread: Value, least: Value, most: Value) -> list[Value]:
            own = cast("zext", self._fetched([value], thread)[value], I64)
            return [apply("umin", least, own), apply("umax", most, own)]

        return repeat(self.size, widen, [const(I64, -1), const(I64, 0)])

    def _agreed(self, value: Value) -> Value:
        if value not in self.varying:
            return value

        least, most = self._extremes(value)
        stop_if(compare("ne", least, most), "leads only some of the threads to a barrier")
        return cast("trunc", most, value.type)

    def _merge(self, merged: Sequence[Value], sources: Sequence[Value]) -> list[Value]:
        """Store the sources of the values that vary, and return the others."""
        moves = [(x, source) for x, source in zip(merged, sources, strict=True) if x in self.varying]

        def move(thread: Value) -> None:
            renaming = self._fetched([source for _, source in moves], thread)
            for value, source in moves:
                self._keep(value, thread, renaming.get(source, source))

        if moves:
            repeat(self.size, move)
        return [source for x, source in zip(merged, sources, strict=True) if x not in self.varying]

    def _control(self, op: Op) -> None:
        """In place."""
        is_loop = op.name in ops.LOOPS
        merged = ops.carried(op) if is_loop else op.results
        test = [] if op.name == "while" else [self._agreed(op.args[0])]
        op.args = test + (self._merge(merged, ops.initial(op)) if is_loop else [])
        for block in op.blocks:
            made: list[Op] = []
            with into(made):
                self.block(block)
                again = [self._agreed(block.yields[0])] if op.name == "while" else []
                block.yields = again + self._merge(merged, block.yields[len(again) :])
            block.ops, block.params = made, [x for x in block.params if x not in self.varying]
        for inside, after in zip(merged, op.results, strict=True):
            if inside in self.slots:
                self.slots[after] = self.slots[inside]
        op.results = [x for x in op.results if x not in self.varying]
        append(op)
