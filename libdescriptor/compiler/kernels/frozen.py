"""Frozen parameters: the kernel reads them as data, and differentiation takes them for constants."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.memory_types import MemoryTypes
from libdescriptor.compiler.analysis.pointers import Pointers, accesses
from libdescriptor.compiler.frontend.translate import translate
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    allocate,
    apply,
    compare,
    into,
    load,
    offset,
    repeat,
    select,
    store,
)
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.fold import base_and_position, made_by
from libdescriptor.compiler.ir.nodes import F64, Op, Value
from libdescriptor.compiler.ir.rewrite import expand, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.kernels.abi import KernelSource
from libdescriptor.compiler.kernels.safety.ranges import Ranges, quotient

Mask = NDArray[np.bool_]  # An entry for each double of an array.


def mask(source: KernelSource) -> Mask:
    frozen = np.zeros(source.parameters, bool)
    for start, stop in source.frozen:
        frozen[start:stop] = True
    return frozen


def _entries(ranges: Ranges, pointer: Value, base: Value, size: int | None) -> slice:
    """The doubles behind `base` that an access of `size` bytes may touch."""
    if size is None or base_pointer(pointer) is not base:
        return slice(None)
    low, high = ranges.span(ranges.position(pointer))
    return slice(max(low, 0) // 8, max(high + size + 7, 0) // 8) if max(-low, high) < 1 << 62 else slice(None)


def _reads(ranges: Ranges, parameters: Value, frozen: Mask) -> dict[Op, Mask]:
    """Each load that plainly reads one parameter, with the entries of `frozen` for those that it may read."""
    return {
        op: frozen[_entries(ranges, op.args[0], parameters, 8)]
        for op in ranges.walk()
        if op.name == "load"
        and op.result.type == F64
        and base_pointer(op.args[0]) is parameters
        and quotient(ranges.position(op.args[0]), 8) is not None
    }


def detach_known(ranges: Ranges, parameters: Value, frozen: Mask) -> None:
    known = {op for op, read in _reads(ranges, parameters, frozen).items() if read.all()}
    expand(ranges.function.body, lambda op: [apply("detach", load(F64, op.args[0]))] if op in known else None)


def detach_all(ranges: Ranges, parameters: Value, frozen: Mask) -> None:
    """Whatever isn't a plain load reads a detached copy, which vanishes if nothing reads it."""
    body, reads = ranges.function.body, _reads(ranges, parameters, frozen)
    spans = (8 * np.flatnonzero(np.diff(frozen, prepend=False, append=False))).reshape(-1, 2).tolist()

    def entry(position: Value, read: Mask) -> Value:
        value = load(F64, offset(parameters, position))
        if read.all():
            return apply("detach", value)
        for start, stop in spans if read.any() else ():
            value = select(compare("ult", position - start, stop - start), apply("detach", value), value)
        return value

    first: list[Op] = []
    with into(first, ranges.function.location):
        copy = allocate(8 * len(frozen), "stack")
        repeat(len(frozen), lambda i: store(offset(copy, i * 8), entry(i * 8, frozen)))
    substitute(body, {parameters: copy})
    expand(body, lambda op: [entry(base_and_position(op.args[0])[1], reads[op])] if op in reads else None)
    body.ops[:0] = first
    simplify(body)


def derived(llvm: str, frozen: Mask, size: int) -> Mask:
    """The outputs of `prepare` that are known to depend on frozen parameters only."""
    module = translate(llvm, ["prepare"])
    prepare = module.functions["prepare"]
    parameters, out = prepare.body.params
    simplify(prepare.body)
    detach_known(Ranges(module, prepare, {}, None, 0), parameters, frozen)
    pointers = Pointers(module, prepare)
    varied = Activity(pointers, MemoryTypes(pointers), [0]).varied
    found = np.ones(size, bool)
    ranges = Ranges(module, prepare, {}, None, 0)
    for op in ranges.walk():
        if op.name in ("call", "opaque") and pointers.arguments[1] in pointers.reachable(op.args):
            return np.zeros(size, bool)
        if op.name not in ops.WRITES or pointers.arguments[1] not in pointers[op.args[0]]:
            continue
        if op.name == "store" and op.args[1].type == F64 and op.args[1] not in varied:
            continue
        written = np.arange(size)[_entries(ranges, op.args[0], out, accesses(op)[0].size)]
        if (shift := _shift(ranges, op, parameters, out)) is not None:
            written = np.setdiff1d(written, np.flatnonzero(frozen) + shift)
        found[written] = False
    return found


def _shift(ranges: Ranges, write: Op, parameters: Value, out: Value) -> int | None:
    """By how many doubles a write moves parameters, where it only copies them."""
    origin = write.args[1:2] if write.name in ops.COPIES else made_by(write.args[1], "load")
    if not origin or base_pointer(origin[0]) is not parameters or base_pointer(write.args[0]) is not out:
        return None
    gap = ranges.position(write.args[0]).plus(ranges.position(origin[0]), -1)
    return None if gap.terms or gap.constant % 8 else gap.constant // 8
