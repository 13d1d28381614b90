"""Joining the forward and backward sweeps of a block into one valid block.

A loop is reversed in one of two ways. A *taped* loop runs forwards, keeps what its mirror needs,
and the mirror runs later. A *replayed* loop keeps only what it carries: each iteration of the mirror
runs the body again and then its adjoint, with a tape that lasts for that iteration alone. If the
loop only adds to a result, nothing is left of it in the forward sweep, and the two are fused as in
a hand-written force routine.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from libdescriptor.compiler.analysis.overwrites import overwritten_reads
from libdescriptor.compiler.analysis.pointers import Pointers, Region, accesses
from libdescriptor.compiler.autodiff.libraries.linear import settle_copies
from libdescriptor.compiler.autodiff.rewinding import take_turns
from libdescriptor.compiler.autodiff.split import split
from libdescriptor.compiler.autodiff.steps import Steps
from libdescriptor.compiler.autodiff.tape import Decision, Tape
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import effect, emit, into
from libdescriptor.compiler.ir.dead_code import drop_dead_code, has_effect
from libdescriptor.compiler.ir.nodes import PTR, Block, Op, Value
from libdescriptor.compiler.ir.rewrite import clone_block, definitions, operands, substitute


def remove(block: Block, doomed: Collection[Op]) -> None:
    for inner in block.blocks():
        inner.ops = [op for op in inner.ops if op not in doomed]


def _outside_loops(block: Block) -> Iterator[Op]:
    """The ops that run at most once each time the block does."""
    for op in block.ops:
        yield op
        if op.name == "if":
            for inner in op.blocks:
                yield from _outside_loops(inner)


def uses_arena(op: Op) -> bool:
    return op.attrs.get("space") == "arena" or bool(op.attrs.get("deferred") or op.attrs.get("derivative"))


def with_release(block: Block) -> None:
    """What it takes from the arena goes back at its end."""
    if any(map(uses_arena, block.walk())):
        start: list[Op] = []
        with into(start):
            token = emit("mark", [], PTR)
        with into(block):
            effect("release", [token])
        block.ops[:0] = start


def drop_releases(blocks: Iterable[Block]) -> None:
    for block in blocks:
        remove(block, {op for op in block.walk() if op.name == "release"})


def drop_dead_sweeps(forward: Block, backward: Block) -> None:
    both = Block()
    both.ops, both.yields = forward.ops + backward.ops, forward.yields + backward.yields
    drop_dead_code(both)
    alive = set(both.ops)
    for sweep in (forward, backward):
        sweep.ops = [op for op in sweep.ops if op in alive]


def postpone_last_stores(forward: Block, backward: Block, pointers: Pointers) -> None:
    """Write the caller's outputs after the backward sweep, as they might be the inputs that it reads."""

    def is_callers(pointer: Value) -> bool:
        return any(region.external for region in pointers[pointer])

    last: list[Op] = []
    for op in reversed(forward.ops):
        is_output = op.name in ("store", "accumulate") and op.args[1].type.is_float
        inside = op.with_inner()
        if (
            is_output
            and not op.attrs.get("volatile")
            and {r.external for r in pointers[op.args[0]]} == {True}
        ):
            last.insert(0, op)
        elif any(
            x.name in ("call", "opaque") or any(is_callers(a.pointer) for a in accesses(x)) for x in inside
        ):
            break
    forward.ops = [op for op in forward.ops if op not in last]
    backward.ops += last


class Sweeps:
    def __init__(self, pointers: Pointers, extra: set[Op], unwanted: Collection[int], roomy: bool) -> None:
        self.pointers = pointers
        self.extra = extra
        self.roomy = roomy
        self.steps: Steps | None = None
        self.narrowed = False
        self.decisions: list[Decision] = []
        body = pointers.root.body
        read: set[Region] = set()
        overwritten: set[Region] = set()
        for op in pointers.walk():
            if op.name in ("call", "opaque") and not op.attrs.get("guard"):
                read |= pointers.reachable(op.args)
            for pointer, _, is_write in accesses(op):
                if op.name != "accumulate":
                    (overwritten if is_write else read).update(pointers[pointer])
        outputs = {r for r in pointers.arguments.values() if r.distinct and r not in read}
        remove(body, self._writes_to(body, {r for r in outputs if r.argument in unwanted}))
        # Additions to memory that is never read may happen in either sweep.
        self.sinks = self._writes_to(body, outputs - overwritten)

    def _writes_to(self, block: Block, regions: set[Region]) -> set[Op]:
        writes = (op for op in block.walk() if op.name in ops.WRITES)
        return {
            op for op in writes if self.pointers[op.args[0]] and regions.issuperset(self.pointers[op.args[0]])
        }

    def join_root(self, backward: Block, callees: dict[Block, Block]) -> None:
        """Join the root's sweeps, and split those of its callees, which are given as forward to backward."""
        body = self.pointers.root.body
        drop_releases([body, *callees])
        overwritten = overwritten_reads(body, self.pointers) if callees else set()
        self._join(body, backward)
        self._split(callees, overwritten)

    def keep_apart(self, sweeps: dict[Block, Block], exposed: set[Op]) -> None:
        """Split the root's sweeps too. The caller may overwrite what is read by the ops `exposed`."""
        self.sinks = set()
        drop_releases(sweeps)
        self._split(sweeps, overwritten_reads(self.pointers.root.body, self.pointers) | exposed)

    def _split(self, sweeps: dict[Block, Block], overwritten: set[Op]) -> None:
        for forward, mirror in sweeps.items():
            self._tape(forward, mirror, overwritten)
            split(forward, mirror, overwritten, self.pointers)

    def _tape(self, forward: Block, backward: Block, overwritten: set[Op] | None = None) -> None:
        drop_dead_sweeps(forward, backward)
        if overwritten is None:
            overwritten = overwritten_reads(forward, self.pointers)
        settle_copies(forward, backward, overwritten)
        if self.steps:
            self.steps.mark_memory(forward, overwritten)
        self._replay_loops(backward, set(forward.walk()), overwritten)
        if self.steps:
            self.steps.mark_loops(forward, backward)
        is_root = forward is self.pointers.root.body
        tape = Tape(
            forward, backward, overwritten, self.extra, self.pointers, self.roomy, is_root, self.narrowed
        )
        self.decisions += tape.build()
        take_turns(backward)

    def _join(self, forward: Block, backward: Block) -> None:
        """Append `backward`, and its yields, to `forward`."""
        self._tape(forward, backward)
        forward.ops += backward.ops
        forward.yields += backward.yields
        with_release(forward)

    def _replay_loops(self, backward: Block, alive: set[Op], overwritten: set[Op]) -> None:
        for mirror in backward.ops:
            loop = mirror.attrs.get("mirror")
            if loop not in alive:
                continue
            shared = self._shared_writes(loop, overwritten) if loop.name in ops.LOOPS else None
            if shared is not None and self._worth_replaying(loop, mirror, shared):
                self._replay(loop, mirror, shared)
            else:
                for inner in mirror.blocks:
                    self._replay_loops(inner, alive, overwritten)

    def _shared_writes(self, loop: Op, overwritten: set[Op]) -> set[Op] | None:
        """The writes that a replay must leave out, or None if the loop can't run a second time."""
        inside = set(loop.blocks[0].walk())
        # A shadow shares its original's region, and may outlive it where no slope needs the original.
        own = {region for op in inside if op.name == "alloc" for region in self.pointers[op.result]}
        shared = set()
        for op in inside:
            if op.attrs.get("guard"):
                shared.add(op)
                continue
            if op.name == "alloc" and op.attrs["space"] != "stack":
                return None
            if has_effect(op) and op.name not in ops.WRITES and op.name != "fail":
                return None
            if op.name == "call" and op.attrs.get("effects") != "none":
                return None
            for pointer, _, is_write in accesses(op):
                private = {region in own for region in self.pointers[pointer]}
                if private == {True}:
                    continue
                if (is_write and True in private) or (not is_write and op in overwritten):
                    return None
                if is_write:
                    shared.add(op)
        return shared - self.sinks

    def _worth_replaying(self, loop: Op, mirror: Op, shared: set[Op]) -> bool:
        body = loop.blocks[0]
        if all(op.attrs.get("guard") for op in shared) and not any(
            result.type.is_float for result in loop.results
        ):
            return True
        if any(op.name == "alloc" for op in _outside_loops(body)):
            return True
        # Otherwise it costs a second run, which pays where the tape would span nested loops.
        nested = {x for op in _outside_loops(body) if op.name in ops.LOOPS for x in definitions(op.blocks[0])}
        indices = {op.blocks[0].params[0] for op in body.walk() if op.name in ops.LOOPS}
        pending = [x for x in operands(mirror.blocks[0]) if x in nested]
        seen: set[Value] = set()
        while pending:
            value = pending.pop()
            if value in nested and value not in seen and value not in indices:
                seen.add(value)
                if value.op is None or value.op.name in ops.LOOPS:
                    return True
                pending += value.op.args
        return False

    def _replay(self, loop: Op, mirror: Op, shared: set[Op]) -> None:
        """Move the loop's own body, which the analyses know, into the mirror, and leave a copy."""
        body, backward = loop.blocks[0], mirror.blocks[0]
        copy = loop.blocks[0] = clone_block(body, {})
        remove(copy, {twin for op, twin in zip(body.walk(), copy.walk(), strict=True) if op in self.sinks})
        if loop.name == "for" and not shared and not loop.results:
            copy.ops = []  # Only its checks are left, and the replay makes them too.
        remove(body, shared)
        self.decisions.append(
            Decision("loop", "replayed" if shared or loop.results else "fused", loop.location)
        )
        body.yields = []
        self._join(body, backward)
        backward.ops, backward.yields = body.ops, body.yields
        substitute(backward, dict(zip(body.params, copy.params, strict=True)))
