"""A derivative has shadows and records beside its function's own frames, so it may need a larger stack."""

from __future__ import annotations

from graphlib import CycleError, TopologicalSorter

from libdescriptor.compiler.analysis.calls import used_functions
from libdescriptor.compiler.ir.build import allocate, effect, into, load, offset, store
from libdescriptor.compiler.ir.nodes import PTR, Block, Function, Module, Symbol, Value, number

_MODEST = 1 << 16  # Bytes that any thread can spare.


def _is_modest(functions: list[Function]) -> bool:
    steps = [op for function in functions for op in function.body.walk()]
    sizes = [number(op.args[0]) for op in steps if op.attrs.get("space") == "stack"]
    calls = {f.name: {op.args[0].name for op in f.body.walk() if op.name == "call"} for f in functions}
    try:
        TopologicalSorter(calls).prepare()
    except CycleError:
        return False
    return None not in sizes and sum(sizes) <= _MODEST


def make_room(module: Module, function: Function) -> None:
    """In place. Its body moves to a function that takes a frame of its arguments and results."""
    if _is_modest([function, *used_functions(module, [function])]):
        return
    inner, name = function.body, function.name + ".roomy"
    outer = function.body = Block([Value(x.type) for x in inner.params])
    slots = max(len(inner.params), len(inner.yields))
    with into(outer, function.location):
        frame = allocate(16 * slots, "stack", 16)
        for position, value in enumerate(outer.params):
            store(offset(frame, 16 * position), value)
        effect("call", [Symbol("__ld_with_room"), Symbol(name), frame])
        outer.yields = [load(x.type, offset(frame, 16 * i)) for i, x in enumerate(inner.yields)]
    body = Block([Value(PTR)])
    with into(body, function.location):
        args = [load(x.type, offset(body.params[0], 16 * i)) for i, x in enumerate(inner.params)]
        call = effect("call", [Symbol(name + ".body"), *args])
        for position, value in enumerate(inner.yields):
            store(offset(body.params[0], 16 * position), call.add_result(value.type))
    module.functions[name] = Function(name, body, location=function.location)
    module.functions[name + ".body"] = Function(
        name + ".body", inner, None, function.location, function.distinct
    )
