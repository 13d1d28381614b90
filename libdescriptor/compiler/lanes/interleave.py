"""Laying out the memory of a function that each thread of a device runs.

The 32 threads of a *warp* run together, and are quickest when they touch neighbouring bytes. So a thread's
arrays are cut into cells of 8 bytes, and lie as [cell][lane]. The function's own pointers stay those of the
scalar program: each is a warp's address over 32, with a mark in a high bit. Only an access turns one into an
address, so pointers may be compared, subtracted and stored as before, and types may share memory.

Small arrays of a fixed size stay in the thread's frame, which the hardware interleaves itself.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial, reduce

from libdescriptor.compiler.analysis.pointers import Pointers, Region, Targets, accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    apply,
    branch,
    cast,
    compare,
    effect,
    emit,
    into,
    load,
    offset,
    repeat,
    select,
    store,
)
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import I64, PTR, Block, Function, Module, Op, Type, Value, append, number
from libdescriptor.compiler.ir.rewrite import expand, substitute
from libdescriptor.compiler.ir.warps import CELL, WARP
from libdescriptor.compiler.lanes.layout import in_pieces

# Bytes. The driver sets a frame aside for every thread that could be running: 270,000 on an H100.
_LARGEST_FRAME = 16384
_MARK = 1 << 62
_MISALIGNED = {"kind": "undefined", "message": "uses a number that isn't aligned, which a device can't"}
_SHIFT = WARP.bit_length() - 1


def interleave(
    module: Module, function: Function, arrays: Collection[int], sums: Collection[int], lane: Value
) -> None:
    """In place. The arguments at `arrays` point to a warp's cells, and so will the arena's pieces.

    Threads share the arguments at `sums`, and add to them atomically. `lane` is a thread's place in a warp.
    """
    pointers, body = Pointers(module, function), function.body
    shared = {pointers.arguments[i] for i in sums}
    targets = {op: [pointers[x.pointer] for x in accesses(op)] for op in body.walk() if accesses(op)}
    atomic = {op for op in targets if op.name == "accumulate" and not shared.isdisjoint(targets[op][0])}
    framed = _in_frame(pointers, {region for op in atomic for region in targets[op][0]})
    spread = {pointers.arguments[i] for i in arrays}
    spread |= {region for op, region in pointers.allocations.items() if op not in framed}

    opening: list[Op] = []
    with into(opening, function.location):
        layout = _Layout(spread, lane * CELL)
        stand_ins = {body.params[i]: layout.pointer_to(body.params[i]) for i in arrays}
    substitute(body, stand_ins)

    def rule(op: Op) -> list[Value] | None:
        if op.name == "alloc":
            op.attrs |= {"in_frame": op in framed, "align": max(op.attrs.get("align") or 0, CELL)}
            if op in framed:
                return None
            # Capped, so that an absurd size stays absurd instead of wrapping round.
            size = apply("and", apply("umin", op.args[0], 2**56) + (CELL - 1), -CELL) * WARP
            return [layout.pointer_to(emit("alloc", [size], PTR, **op.attrs))]
        if op not in targets:
            return None
        if op.name in ops.COPIES or op.name == "memset":
            _in_words(op, [partial(layout.address, own) for own in targets[op]])
            return []
        return layout.access(op, targets[op][0], op in atomic)

    expand(body, rule)
    body.ops[:0] = opening


def _in_frame(pointers: Pointers, barred: set[Region]) -> set[Op]:
    """The smallest allocations. A frame takes no atomics."""
    fixed = [
        op
        for op, region in pointers.allocations.items()
        if op.attrs["space"] == "stack" and number(op.args[0]) is not None and region not in barred
    ]
    chosen, used = set(), 0
    for op in sorted(fixed, key=lambda op: number(op.args[0]) % 2**64):
        used += number(op.args[0]) % 2**64
        if used <= _LARGEST_FRAME:
            chosen.add(op)
    return chosen


class _Layout:
    def __init__(self, spread: set[Region], own: Value) -> None:
        self.spread = spread
        self.own = own  # The bytes from a row's start to this thread's cell.
        self.first_cells: dict[Value, Value] = {}

    def pointer_to(self, cells: Value) -> Value:
        """What the scalar program holds for a warp's array."""
        bits = apply("or", apply("lshr", cast("ptrtoint", cells, I64), _SHIFT), _MARK)
        pointer = cast("inttoptr", bits, PTR)
        self.first_cells[pointer] = offset(cells, self.own)
        return pointer

    def address(self, targets: Targets, pointer: Value, size: int) -> Value:
        """Where a scalar really is. A GPU stops for good at one that isn't aligned."""
        if any(place.offset % size or place.stride % size for place in targets.values()):
            excess = apply("and", cast("ptrtoint", pointer, I64), size - 1)
            branch(compare("ne", excess, 0), lambda: effect("fail", [], **_MISALIGNED).results, rare=True)

        def scaled(position: Value) -> Value:
            if size == CELL:
                return position * WARP
            return apply("and", position, -CELL) * WARP + apply("and", position, CELL - 1)

        root, steps = pointer, list[Value]()
        while parts := made_by(root, "ptradd"):
            root, steps = parts[0], [parts[1], *steps]
        if root in self.first_cells:  # Then LLVM can still tell the arrays apart.
            steps = steps if size == CELL or not steps else [sum(steps[1:], steps[0])]
            return reduce(offset, map(scaled, steps), self.first_cells[root])
        kinds = {None if region.kind == "forged" else region in self.spread for region in targets}
        if kinds == {False}:
            return pointer
        bits = cast("ptrtoint", pointer, I64)
        found = cast("inttoptr", scaled(bits) + self.own, PTR)  # The mark is shifted out.
        return (
            found if kinds == {True} else select(compare("ne", apply("and", bits, _MARK), 0), found, pointer)
        )

    def access(self, op: Op, targets: Targets, is_atomic: bool) -> list[Value]:
        size = (op.result if op.name == "load" else op.args[1]).type.size
        piece = min(size & -size, op.attrs.get("align") or 1, CELL)
        while any(place.offset % piece and not place.stride % piece for place in targets.values()):
            piece //= 2  # The source claims more than it has, which a CPU forgives.
        if is_atomic:
            kind = "double" if size == 8 else "float"
            args = [self.address(targets, op.args[0], size), op.args[1]]
            effect("opaque", args, what="an atomic", text=f"atomicrmw fadd ptr {{0}}, {kind} {{1}} monotonic")
            return []
        steps = Block()
        with into(steps):
            results = in_pieces(op, piece) if piece < size else append(op).results
        for step in steps.ops:
            if accesses(step):
                step.args[0], step.attrs["align"] = self.address(targets, step.args[0], piece), piece
            append(step)
        return results


def _in_words(op: Op, addresses: list[Callable[[Value, int], Value]]) -> None:
    """A copy or a fill. LLVM's own would go byte by byte, and know nothing of cells."""
    to, source, size = op.args
    word = min(op.attrs.get("align") or 1, CELL)

    def move(width: int, start: Value | int, index: Value) -> None:
        type, at = Type("int", 8 * width), index * width + start
        if op.name == "memset":
            value = cast("zext", source, type) * int.from_bytes(b"\x01" * width, "big")
        else:
            value = load(type, addresses[1](offset(source, at), width))
        store(addresses[0](offset(to, at), width), value)

    def run(backwards: bool) -> None:
        parts = [(apply("udiv", size, word), partial(move, word, 0))]
        if number(size) is None or number(size) % word:
            parts.append((apply("and", size, word - 1), partial(move, 1, apply("and", size, -word))))
        for count, step in parts[::-1] if backwards else parts:
            repeat(count, step, reverse=backwards)

    if op.name == "memmove":
        branch(compare("ule", to, source), partial(run, False), partial(run, True))
    else:
        run(False)
