"""Split mode: a derivative in two halves, which run at different times.

The first half runs the function, and fills a record. The second takes that, and is either the backward
sweep or the directed part of forward mode. The caller may change its memory in between, so the
second half never reads it again.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.libraries import communicates, spans
from libdescriptor.compiler.analysis.pointers import Pointers, accesses
from libdescriptor.compiler.autodiff.chain import Products
from libdescriptor.compiler.autodiff.custom import Custom
from libdescriptor.compiler.autodiff.directions import Directed, Directions
from libdescriptor.compiler.autodiff.forward import Tangents
from libdescriptor.compiler.autodiff.libraries.calls import LibraryRule
from libdescriptor.compiler.autodiff.own_shadows import need_other_shadows
from libdescriptor.compiler.autodiff.program import publish
from libdescriptor.compiler.autodiff.reverse import backward_sweeps
from libdescriptor.compiler.autodiff.shortcuts import Detour
from libdescriptor.compiler.autodiff.split import split
from libdescriptor.compiler.autodiff.steps import forget_steps
from libdescriptor.compiler.autodiff.sweeps import (
    Sweeps,
    drop_dead_sweeps,
    drop_releases,
    remove,
    uses_arena,
    with_release,
)
from libdescriptor.compiler.autodiff.tape import Tape, kept_memory, slot_size
from libdescriptor.compiler.autodiff.typed_memory import analyse
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import allocate, into, load, offset, store
from libdescriptor.compiler.ir.dead_code import base_pointer, drop_dead_code
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import (
    I64,
    PTR,
    Block,
    Function,
    Module,
    Op,
    Symbol,
    Value,
    append,
    const,
    cursor,
    number,
)
from libdescriptor.compiler.ir.rewrite import clone_block, clone_op, expand, operands, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.errors import NotDifferentiableError

_LATER = ".later"


@dataclass
class Halves:
    """`first` takes the arguments, in reverse mode their shadows, and then `size` bytes for the record.

    `second` takes the record, then the duals and seeds of `forward` or `reverse`, and returns their
    derivatives. It is in the module. The record holds no address of itself, so it may be moved.
    """

    first: Function
    second: Function
    size: int
    is_flat: bool  # Whether the record is all: nothing that `first` leaves in the arena is needed.
    apart: list[int]  # The arguments that must not be their own shadows.
    # For each shadow, whether `first` uses it, so that `second` must be given the same.
    fixed: list[bool] = field(default_factory=list)


def _analysed(
    module: Module, function: Function, inputs: Collection[int], rule: str
) -> tuple[Activity, Detour]:
    activity, detour = analyse(module, function, inputs, rule, None, apart=True)
    for op in activity.walk():
        if op.attrs.get("team") or communicates(op):
            raise NotDifferentiableError(
                f"split mode does not support {'OpenMP' if op.blocks else 'MPI'} inside the function",
                op.location,
                "use __enzyme_autodiff or __enzyme_fwddiff, or split only the serial parts",
            )
    forget_steps(activity)  # A replay would need the caller's memory.
    return activity, detour


def reverse_apart(module: Module, function: Function, inputs: Collection[int], width: int) -> Halves:
    activity, detour = _analysed(module, function, inputs, "gradient")
    pointers, first = activity.pointers, activity.pointers.root
    body, count, apart = first.body, len(first.body.params), need_other_shadows(activity, True)
    adjoint, mirrors, made = backward_sweeps(module, activity, True, Directions(activity, width))
    backward, shadows = mirrors[body], body.params[count:]
    _with_shadows_of_its_own(backward, shadows, pointers)
    detour.wrap(first)
    Sweeps(pointers, adjoint.extra, (), roomy=True).keep_apart(mirrors, _callers_reads(pointers))
    size = _into_argument(first)
    # Another call's backward sweep may have left adjoints in the shadows of globals.
    body.ops[:0], again = adjoint.shadows.prologue, Block()
    again.ops = adjoint.shadows.prologue
    backward.ops[:0] = clone_block(again, {}).ops
    drop_dead_code(body)
    is_flat = not any(map(uses_arena, body.walk()))
    second = _published(module, made, first, backward)
    unguarded = clone_block(body, {})
    remove(unguarded, {op for op in unguarded.walk() if "guard" in op.attrs})
    drop_dead_code(unguarded)
    used = set(operands(unguarded))
    return Halves(first, second, size, is_flat, apart, [x in used for x in unguarded.params[count:-1]])


def _published(module: Module, made: dict[str, Function], first: Function, later: Block) -> Function:
    second = made[first.name + ".second"] = Function("", later, location=first.location)
    publish(module, made, first)
    simplify(first.body)
    return second


def _with_shadows_of_its_own(backward: Block, shadows: list[Value], pointers: Pointers) -> None:
    """It takes them again, and finds addresses in them afresh, so that they may differ from call to call."""
    own = {x: Value(PTR) for x in shadows}

    def afresh(pointer: Value) -> Value:
        parts = made_by(pointer, "ptradd")
        copy = offset(afresh(parts[0]), parts[1]) if parts else own[pointer]
        pointers.alias(copy, pointer)
        return copy

    def rule(op: Op) -> None:
        op.args = [afresh(x) if base_pointer(x) in own else x for x in op.args]

    expand(backward, rule)
    backward.params[:0] = own.values()


def _callers_reads(pointers: Pointers) -> set[Op]:
    body = pointers.root.body
    regions = [*pointers.reachable(body.params + body.yields), *(r for r in pointers.contents if not r.op)]
    visible = set(regions)
    for region in regions:
        held = {r for targets in pointers.contents[region].values() for r in targets} - visible
        visible |= held
        regions += held
    reads = [(op, x.pointer) for op in pointers.walk() for x in accesses(op) if not x.writes]
    reads += [(op, x) for op in pointers.walk() for x, span in spans(op) if span.reads]
    return {op for op, x in reads if any(not r.constant and (r in visible or not r.op) for r in pointers[x])}


def _into_argument(first: Function) -> int:
    """Have the caller provide the record that `split` allocates, and return its size."""
    body, record = first.body, first.body.yields.pop()
    first.distinct |= {len(body.params)}
    body.params.append(Value(PTR))
    if record.op is None:
        return 0
    body.ops.remove(record.op)
    substitute(body, {record: body.params[-1]})
    return int(number(record.op.args[0]))


def forward_apart(module: Module, function: Function, inputs: Collection[int], width: int) -> Halves:
    activity, detour = _analysed(module, function, inputs, "forward")
    first, directed = activity.pointers.root, Directed(activity)
    directions, apart = Directions(activity, width, directed), need_other_shadows(activity, False)
    tangents = _LaterTangents(module, activity, Products(activity.walk(), True))
    tangents.run()
    first.body.yields += [tangents.dual(y) for y in first.body.yields if y.type.is_float]
    directed.find(tangents)
    directions.multiply(tangents)
    first.body.ops[:0] = tangents.prologue
    slopes = {op for body in directed.bodies for op in body.walk() if op.name in ops.PURE} - directed.own
    distinct = {first.body.params[i] for i in first.distinct}
    mirrors = {body: _Separation(directed).function(body) for body in directed.bodies}
    first.distinct = frozenset(i for i, x in enumerate(first.body.params) if x in distinct)
    detour.wrap(first)
    is_flat = _tape_all(directed, mirrors, slopes)
    size = _into_argument(first)
    with_release(mirrors[first.body])
    made = {f.name: f for f in activity.involved}
    made |= {f.name + _LATER: Function("", mirrors[f.body], location=f.location) for f in activity.involved}
    return Halves(first, _published(module, made, first, mirrors[first.body]), size, is_flat, apart)


def _tape_all(directed: Directed, mirrors: dict[Block, Block], slopes: set[Op]) -> bool:
    """Whether the root's record holds all that is needed."""
    pointers, activity = directed.activity.pointers, directed.activity
    program = [op for body in mirrors for op in body.walk()]
    reads = {
        op for op in program if op.name == "load" and {r.constant for r in pointers[op.args[0]]} != {True}
    }
    spaces = {op: op.attrs["space"] for op in program if op.name == "alloc"}
    # Memory with no shadow stands for its own, so pointers may still be read from it.
    kept = {r for x in mirrors.values() for r in kept_memory(x, pointers) if not activity.has_shadow(r)}
    for body, mirror in mirrors.items():
        drop_dead_sweeps(body, mirror)
        _InOrder(body, mirror, reads, slopes, pointers, True, True, False).build()
        split(body, mirror, reads, pointers)
    record, is_flat = pointers.root.body.yields[-1].op, True
    for op in (op for body in mirrors for op in body.walk() if op is not record):
        if op in spaces and kept.isdisjoint(pointers[op.result]):
            op.attrs["space"] = spaces[op]
        elif op.name == "free" and not kept.isdisjoint(pointers[op.args[0]]):
            op.attrs["deferred"], is_flat = True, False
        elif op.attrs.get("space") == "arena":
            is_flat = False
    drop_releases([] if is_flat else mirrors)
    return is_flat


def _not_later(what: str, op: Op) -> NotDifferentiableError:
    return NotDifferentiableError(
        f"__enzyme_fwdsplit does not support {what}", op.location, "use __enzyme_fwddiff"
    )


class _LaterTangents(Tangents):
    def call_rule(self, rule: Custom | LibraryRule) -> None:
        """The function gives its value now, and the rule the tangent later."""
        call = append(rule.call)
        if not isinstance(rule, Custom):
            raise _not_later("BLAS and LAPACK", call)
        if any(x.type == PTR for x in call.args[1:]):
            raise _not_later("a rule that takes pointers", call)
        rule.call = clone_op(call, {})
        self.duals.update(x for x in zip(call.results, rule.forward(), strict=True) if x[0].type.is_float)
        made = cursor.get()[0]
        made[:] = [op for op in made if op is not rule.call]


class _Separation:
    """Moves what is directed into mirrors of the blocks, which run in the same order."""

    def __init__(self, directed: Directed) -> None:
        self.directed = directed

    def function(self, body: Block) -> Block:
        params, yields = self.directed.counts[body]
        mirror = self._block(body, body.params[params:])
        mirror.yields = body.yields[yields:]
        del body.params[params:], body.yields[yields:]
        return mirror

    def _block(self, block: Block, params: list[Value]) -> Block:
        mirror, originals, block.ops = Block(params), block.ops, []
        for op in originals:
            if self.directed.is_whole(op):
                mirror.ops.append(op)
                continue
            block.ops.append(op)
            if op.blocks:
                mirror.ops.append(self._control(op))
            elif op.attrs.get("derivative"):
                mirror.ops.append(self._call(op))
            elif "guard" in op.attrs:
                op.args = [const(PTR, 0) if x in self.directed.values else x for x in op.args]
            elif self.directed.is_join(op):
                raise _not_later("realloc", op)
        return mirror

    def _take(self, values: list[Value], like: list[Value]) -> list[Value]:
        """Remove those of the last values whose partners are directed."""
        start = len(values) - len(like)
        pairs = [(x, other in self.directed.values) for x, other in zip(values[start:], like, strict=True)]
        values[start:] = [x for x, is_taken in pairs if not is_taken]
        return [x for x, is_taken in pairs if is_taken]

    def _results(self, op: Op, twin: Op) -> Op:
        twin.results, twin.location = self._take(op.results, op.results[:]), op.location
        for result in twin.results:
            result.op = twin
        return twin

    def _control(self, op: Op) -> Op:
        is_loop, blocks = op.name in ops.LOOPS, []
        for block in op.blocks:
            params = [Value(I64), *self._take(block.params, op.results)] if is_loop else []
            blocks.append(self._block(block, params))
            blocks[-1].yields = self._take(block.yields, op.results)
        initial = self._take(op.args, op.results) if is_loop else []
        twin = self._results(op, Op("for" if is_loop else "if", [], [], blocks, op.attrs | {"mirror": op}))
        if op.name == "while":
            twin.args = [ops.carry(op, const(I64, 0))[1], *initial]
            with into(op.blocks[0], op.location):
                op.blocks[0].yields.append(op.blocks[0].params[0] + 1)
        else:
            twin.args = [op.args[0], *initial]
        return twin

    def _call(self, op: Op) -> Op:
        own = self.directed.own_arguments(op)
        twin = self._results(op, Op("call", [], attrs={"derivative": True, "reverses": op}))
        twin.args = [Symbol(op.args[0].name + _LATER), op.add_result(PTR), *op.args[own:]]
        del op.args[own:]
        return twin


class _InOrder(Tape):
    def _link(self, loop: Op, values: list[Value]) -> None:
        """Each record leads to the next, as the mirror starts with the first."""
        body, mirror, outer = loop.blocks[0], self.mirrors[loop], self.parent[loop.blocks[0]][1]
        before, first = list[Op](), list[Op]()
        with into(before):
            start = allocate(8, "arena", name="the tape", once=True)
        with into(first):
            there = allocate(8 + sum(map(slot_size, values)), "arena", name="the tape", once=True)
            store(ops.carry(loop, start)[0], there)
        with into(self.heads[mirror.blocks[0]]):
            here = load(PTR, ops.carry(mirror, start)[0])
        position = outer.ops.index(loop)
        outer.ops[position:position], body.ops[:0] = before, first
        body.yields.append(there)
        mirror.blocks[0].yields.append(here)
        self._fill(values, there, here, 8)
        self._export(start, outer)
