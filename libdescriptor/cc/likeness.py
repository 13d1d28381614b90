"""Functions that are registered as being like one of libm, or like an allocator.

Each gets a body that says so in the IR, which only differentiation sees.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from libdescriptor.cc.gather import Sources
from libdescriptor.cc.registrations import Allocator
from libdescriptor.compiler.frontend.calls import is_maths, library
from libdescriptor.compiler.frontend.operands import resize
from libdescriptor.compiler.ir.build import allocate, apply, effect, emit, into, load, offset, store
from libdescriptor.compiler.ir.nodes import (
    I64,
    PTR,
    Abi,
    Block,
    Function,
    Module,
    Op,
    Symbol,
    Type,
    Value,
    append,
    const,
)
from libdescriptor.compiler.ir.rewrite import expand
from libdescriptor.errors import NotDifferentiableError

_FIX = "register a rule with __enzyme_register_gradient or __enzyme_register_derivative"


def stand_ins(module: Module, sources: Sources) -> Iterator[Function]:
    registered = sources.registered
    makers: dict[str, Callable[[Op], list[Value]]] = {}
    makers |= {name: partial(_like_maths, other) for name, other in registered.alike.items()}
    for name, allocator in registered.allocators.items():
        makers[name] = partial(_allocation, allocator)
        if allocator.free not in (None, "free"):
            makers[allocator.free] = partial(_freeing, allocator)
    steps = (op for function in module.functions.values() for op in function.body.walk()) if makers else ()
    calls = {op.args[0].name: op for op in steps if op.name == "call" and isinstance(op.args[0], Symbol)}
    for name, make in makers.items():
        abi: Abi
        if header := sources.header(name):
            abi, results = header.abi, list(header.result.leaves)
            types = [leaf for parameter in header.parameters for leaf in parameter.type.leaves]
        elif call := calls.get(name):
            abi, results = call.attrs["abi"], [x.type for x in call.results]
            types = [x.type for x in call.args[1:]]
        else:
            continue
        body, location = Block([Value(x) for x in types]), calls[name].location if name in calls else None
        with into(body, location):
            body.yields = make(Op("call", [Symbol(name), *body.params], results, [], {"abi": abi}, location))
        yield Function(name, body, abi, location)


def _like_maths(other: str, call: Op) -> list[Value]:
    """The function's own value, with the other's derivative."""
    name, *args = call.args
    types = [x.type for x in call.results]
    stem = other if is_maths(other) else other.removesuffix("f")
    for spelling in (stem, stem + "f", stem + "l") if is_maths(stem) and args else ():
        if found := library(spelling, types, args):
            call.attrs |= {"aside": True, "effects": "none"}
            return [apply("pin", append(call).result, found[0])]
    raise NotDifferentiableError(
        f"'{name.name}' is registered as like '{other}', which is no function of <math.h> with its arguments",
        call.location,
        _FIX,
    )


def _require(fits: bool, call: Op, what: str) -> None:
    if not fits:
        raise NotDifferentiableError(
            f"'{call.args[0].name}' does not fit its __enzyme_allocation_like: {what}",
            call.location,
            'register {allocator, position of its size, "positions for the freeing function", that function}',
        )


def _argument(call: Op, position: int) -> Type | None:
    return call.args[1 + position].type if position + 1 < len(call.args) else None


def _allocation(allocator: Allocator, call: Op) -> list[Value]:
    size = _argument(call, allocator.size)
    _require([x.type for x in call.results] == [PTR], call, "it must return a pointer")
    _require(size is not None and size.kind == "int", call, f"argument {allocator.size}, from 0, is no size")
    args = [resize(call.args[1 + allocator.size], I64), *call.args[1:]]
    return [emit("alloc", args, PTR, space="heap", align=1, via=call.args[0].name, abi=call.attrs["abi"])]


def _freeing(allocator: Allocator, call: Op) -> list[Value]:
    position = allocator.pointer
    _require(_argument(call, position) == PTR, call, f"argument {position}, from 0, is no pointer")
    others = [x for i, x in enumerate(call.args[1:]) if i != position]
    types = [x.type for x in call.results]
    attrs = {"via": call.args[0].name, "abi": call.attrs["abi"], "position": position, "types": types}
    effect("free", [call.args[1 + position], *others], **attrs)
    return [const(type, 0) for type in types]


def lower_allocations(module: Module, function: Function) -> None:
    """In place, after all differentiation: call the registered allocators."""

    def call(op: Op, args: list[Value], types: list[Type]) -> list[Value]:
        return append(
            Op("call", [Symbol(op.attrs["via"]), *args], types, attrs={"abi": op.attrs["abi"]})
        ).results

    def rule(op: Op) -> list[Value] | None:
        if op.name not in ("alloc", "free") or "abi" not in op.attrs:
            return None
        if op.name == "alloc":
            return call(op, op.args[1:], [PTR])
        if op.attrs.get("watched"):
            raise NotDifferentiableError(
                f"'{op.attrs['via']}' frees the caller's memory, whose shadow may hold a seed or a gradient",
                op.location,
                "work on a copy, and free the original outside the derivative",
            )
        args = op.args[1:]
        args.insert(op.attrs["position"], op.args[0])
        if not op.attrs.get("deferred"):
            call(op, args, op.attrs["types"])
            return []
        # The arena keeps one pointer for a free that waits, so that leads to all the arguments.
        frame, later = allocate(16 * len(args), "arena"), Block([Value(PTR)])
        for position, value in enumerate(args):
            store(offset(frame, 16 * position), value)
        with into(later):
            kept = [load(x.type, offset(later.params[0], 16 * i)) for i, x in enumerate(args)]
            call(op, kept, op.attrs["types"])
        name = op.attrs["via"] + ".deferred"
        module.functions.setdefault(name, Function(name, later, location=op.location))
        effect("call", [Symbol("__ld_defer"), frame, Symbol(name)])
        return []

    expand(function.body, rule)
