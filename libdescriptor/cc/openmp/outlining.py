"""After all differentiation: each phase becomes a function, which teams.c runs on threads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from libdescriptor.cc.openmp.calls import hook, runtime
from libdescriptor.cc.openmp.contention import keep_apart, make_atomic
from libdescriptor.cc.stack import make_room
from libdescriptor.compiler.analysis.calls import called_name, used_functions
from libdescriptor.compiler.autodiff.program import unused_name
from libdescriptor.compiler.autodiff.threads import with_callees
from libdescriptor.compiler.ir.build import allocate, compare, into, load, offset, store
from libdescriptor.compiler.ir.nodes import (
    I1,
    I32,
    PTR,
    Block,
    Function,
    Module,
    Op,
    Symbol,
    Value,
    const,
    number,
)
from libdescriptor.compiler.ir.rewrite import expand, free_values, substitute
from libdescriptor.compiler.ir.simplify import simplify

_ALONE, _DOWNWARDS, _GUARDED, _WAITS = 1, 2, 4, 8  # As in teams.c.
# The rest of the runtime, such as the trial of a shortcut, keeps its state in one thread.
_THREAD_SAFE = ("__ld_omp_", "__ld_guard_", "__ld_blas_")


def outline_phases(module: Module, exports: Sequence[Function]) -> None:
    """In place."""
    functions = list(dict.fromkeys([*exports, *used_functions(module, exports)]))
    teams = {op: with_callees(module, op) for op in _teams(functions)}
    if not teams:
        return
    for op, inside in teams.items():
        if any(
            called_name(x).startswith("__ld_") and not called_name(x).startswith(_THREAD_SAFE) for x in inside
        ):
            op.attrs["alone"] = True
        for nested in (x for x in inside if x in teams):
            nested.attrs |= {"alone": True, "nested": True}
    # A backward sweep on one thread can't follow the order of a forward sweep on several.
    ordered = [op for op, inside in teams.items() if any(hook(x) in ("note", "undo") for x in inside)]
    if any(op.attrs.get("alone") and not op.attrs.get("nested") for op in ordered):
        for op in ordered:
            op.attrs["alone"] = True
    for function in functions:
        if any(op in teams for op in function.body.walk()):
            expand(function.body, lambda op: _outlined(module, op, teams[op]) if op in teams else None)
    for function in functions:
        make_atomic(function.body, const(I1, 1))
        expand(function.body, _cleared_together)


def _cleared_together(op: Op) -> list[Value] | None:
    """A new shadow that may be large. Each thread's part then lies in its own cache, and on its own node."""
    if op.name != "memset" or not op.attrs.get("fresh") or number(op.args[2]) is not None:
        return None
    return runtime("clear", [op.args[0], op.args[2]])


def _teams(functions: Iterable[Function]) -> list[Op]:
    return [op for function in functions for op in function.body.walk() if op.attrs.get("team")]


def _outlined(module: Module, loop: Op, inside: list[Op]) -> list[Value]:
    body, size = loop.blocks[0], loop.args[0]
    flags = _ALONE * bool(loop.attrs.get("alone")) + _DOWNWARDS * bool(loop.attrs.get("reverse"))
    flags += _GUARDED * any(x.attrs.get("guard") for x in inside) + _WAITS * any(
        hook(x) == "undo" for x in inside
    )
    if not loop.attrs.get("alone"):
        keep_apart(body, size, set(inside).difference(body.walk()))
    simplify(body)
    is_shared = compare("sgt", size, 1) if not loop.attrs.get("alone") else const(I1, "nested" in loop.attrs)
    make_atomic(body, is_shared)
    simplify(body)
    shared = free_values(body)
    frame, start = allocate(16 * len(shared), "stack", 16), Block()
    body.params.append(Value(PTR))
    for position, value in enumerate(shared):
        store(offset(frame, 16 * position), value)
    with into(start):
        substitute(body, {x: load(x.type, offset(body.params[1], 16 * i)) for i, x in enumerate(shared)})
    body.ops[:0] = start.ops
    name = unused_name(module, "phase")
    module.functions[name] = Function(name, body, location=loop.location)
    make_room(module, module.functions[name])
    return runtime("run", [Symbol(name), frame, size, const(I32, flags)])
