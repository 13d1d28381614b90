"""Finding out, before a call, whether a function would reach outside the arrays that it is given.

A *probe* is the function less all that no such access depends on, and with no effect outside itself. Of
plain loops that leaves a comparison each. It gives up where it would need what it can't know: a variable
of the program's, or the work of a library.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from libdescriptor.cc.openmp.regions import on_one_thread
from libdescriptor.compiler.analysis.calls import direct_callee
from libdescriptor.compiler.analysis.libraries import spans
from libdescriptor.compiler.analysis.pointers import Pointers, Region, accesses
from libdescriptor.compiler.autodiff.libraries.calls import note_libraries
from libdescriptor.compiler.backend.emit import emit_module
from libdescriptor.compiler.backend.machine import Program, link_library
from libdescriptor.compiler.backend.target import Target
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import allocate, apply, branch, compare, effect, emit, into, load, offset
from libdescriptor.compiler.ir.nodes import I8, I64, PTR, Module, Op, Value, const
from libdescriptor.compiler.ir.rewrite import clone_function, expand, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.kernels import confine
from libdescriptor.compiler.kernels.safety import sandbox
from libdescriptor.compiler.kernels.safety.bounds import check_divisions, decide_checks
from libdescriptor.compiler.kernels.safety.extents import mark_accesses
from libdescriptor.compiler.kernels.safety.ranges import Ranges

ENTRY = "__ld_probe"


def probe(module: Module, name: str, arrays: Sequence[int], target: Target) -> tuple[bytes, list[str]]:
    """A library, and the message for each status from 2 on. One that is empty says nothing of the call.

    Its entry takes a block of 8-byte slots: the arguments, the sizes of the `arrays`, an arena and its size.
    The module is used up.
    """
    on_one_thread(module)
    confine.drop_throws(module)
    root = clone_function(module.functions[name])
    body, root.abi = root.body, None
    sizes = {body.params[i]: Value(I64) for i in arrays}
    body.params += [*sizes.values(), Value(PTR), Value(I64)]
    simplify(body)
    sandbox.make_calls_plain(Pointers(module, root))
    note_libraries(module, root)
    for function in (root, *module.functions.values()):
        expand(function.body, _touch_operands)
    pointers = Pointers(module, root)
    confine.heap_to_scratch(pointers)

    # It writes to copies, which go unless it reads them.
    written = {r for op in pointers.walk() for x, _, writes in accesses(op) if writes for r in pointers[x]}
    first: list[Op] = []
    with into(first, root.location):
        stand_ins = {i: body.params[i] for i in arrays}
        for i in (i for i in arrays if pointers.arguments[i] in written):
            stand_ins[i] = allocate(sizes[body.params[i]], "stack", 16)
            substitute(body, {body.params[i]: stand_ins[i]})
            effect("memcpy", [stand_ins[i], body.params[i], sizes[body.params[i]]], align=1)
    body.ops[:0] = first

    pointers = Pointers(module, root)
    names = {region: f"argument {i}" for i, value in stand_ins.items() for region in pointers[value]}
    unknown = _unknown_memory(pointers, {*names, *(pointers.arguments[i] for i in arrays)})
    mark_accesses(pointers, sizes, names, only_named=True)
    body.yields = []
    for function in pointers.functions:
        expand(function.body, lambda op: _without_effect(op, pointers, unknown))
        simplify(function.body)
        check_divisions(function)
        decide_checks(Ranges(module, function, dict.fromkeys(sizes.values(), (0, 1 << 60)), None, 0))
        simplify(function.body)
        expand(function.body, _giving_up)
    sandbox.keep_to_itself(Pointers(module, root))
    root.name, module.functions[ENTRY] = ENTRY, root
    failures = confine.number_failures(module)
    image = link_library(Program(emit_module(module, [ENTRY], target, kernel=True), target).object())
    return image, [
        text.replace("the kernel ", "") if kind == "bounds" and text[-1].isdigit() else ""
        for kind, text in failures
    ]


def _touch_operands(op: Op) -> None:
    """Read both ends of each array that BLAS or MPI is given, so that they are checked."""

    def touch(start: Value, stride: Value, count: Value, size: Value) -> None:
        last = (count - 1) * stride
        for end in (apply("smin", last, 0), apply("smax", last, 0) + size - 1):
            load(I8, offset(start, end))

    for extent in op.attrs["library"].extents(op.args).values() if "library" in op.attrs else ():
        branch(compare("sgt", apply("smin", extent.pieces, extent.size), 0), partial(touch, *extent))


def _is_foreign(op: Op, pointers: Pointers) -> bool:
    return op.name == "opaque" or (op.name == "call" and not direct_callee(pointers.module, op))


def _unknown_memory(pointers: Pointers, arrays: set[Region]) -> set[Region]:
    """Memory whose contents the probe can't know, since it doesn't make all the writes to it."""

    def is_known(region: Region) -> bool:
        variable = pointers.module.globals.get(region.name) if region.kind == "global" else None
        return (
            region.kind == "alloc"
            or region in arrays
            or bool(variable and variable.constant and variable.data)
        )

    touched = [(op, [set(pointers[x.pointer]) for x in accesses(op)]) for op in pointers.walk()]
    unknown = {
        region for _, groups in touched for group in groups for region in group if not is_known(region)
    }
    for op in (op for op in pointers.walk() if _is_foreign(op, pointers)):
        if "library" in op.attrs:
            unknown.update(region for x, span in spans(op) if span.writes for region in pointers[x])
        elif not op.attrs.get("effects") and not (
            op.name == "call" and op.args[0].name in ("printf", "fprintf")
        ):
            unknown |= {region for region in pointers.reachable(op.args) if not region.constant}
    count = -1
    while count != (count := len(unknown)):
        for op, groups in touched:
            if op.name in ops.WRITES and any(group & unknown for group in groups):
                unknown |= groups[0]
    return unknown


def _without_effect(op: Op, pointers: Pointers, unknown: set[Region]) -> list[Value] | None:
    if _is_foreign(op, pointers) or any(unknown.intersection(pointers[x.pointer]) for x in accesses(op)):
        return [emit("refuse", [], result.type) for result in op.results]
    op.attrs.pop("effects", None)  # A call that only reads is now wanted for its checks.
    return None


def _giving_up(op: Op) -> list[Value] | None:
    if op.name != "refuse":
        return None
    effect("fail", [], message="needs what it can't know")
    return [const(op.result.type, 0)]
