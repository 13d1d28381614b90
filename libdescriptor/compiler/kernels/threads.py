"""Fitting a kernel to a device, where each centre has a thread with no stack of calls and no C library."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace

from libdescriptor.compiler.analysis.calls import direct_callee
from libdescriptor.compiler.ir.build import (
    allocate,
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
from libdescriptor.compiler.ir.nodes import I8, I32, I64, Block, Function, Module, Op, Value, append, const
from libdescriptor.compiler.ir.rewrite import clone_block, expand, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.ir.symbols import readable
from libdescriptor.compiler.kernels.abi import GANG_FIELDS
from libdescriptor.compiler.lanes.interleave import interleave
from libdescriptor.errors import CompileError

_ON_THE_CPU = 'do without it, or use device="cpu"'
_MOST_TURNS = 1 << 26  # Of loops that may never end. Ctrl-C can't reach a device, so they must give up.
_TURNS_BETWEEN_LOOKS = 1 << 16
_MATHEMATICS = re.compile(r"[jy]nf?")  # The calls that libdevice has too.


def inline_calls(module: Module, function: Function) -> Module:
    """In place. A thread's stack has a size that is fixed before it starts, so recursion is refused.

    The result has only empty functions, whose addresses may still be compared.
    """

    def visit(body: Block, callers: tuple[Function, ...]) -> None:
        def rule(op: Op) -> list[Value] | None:
            callee = direct_callee(module, op) if op.name == "call" else None
            if callee is None:
                return None
            if callee in callers:
                problem = f"'{readable(callee.name)}' calls itself, which a kernel can't do on a device"
                raise CompileError(problem, op.location, 'write it as a loop, or use device="cpu"')
            copy = clone_block(callee.body, {})
            substitute(copy, dict(zip(copy.params, op.args[1:], strict=True)))
            visit(copy, (*callers, callee))
            for step in copy.ops:
                append(step)
            return copy.yields

        expand(body, rule)

    visit(function.body, ())
    simplify(function.body)
    emptied = {name: Function(name, Block()) for name in module.functions}
    return replace(module, functions=emptied)


def for_threads(module: Module, function: Function, arrays: Collection[str], sums: Collection[str]) -> None:
    """In place, and last. The field `lanes` becomes the thread's lane, and `caller` a flag to stop it."""
    expand(function.body, _library_loop)
    for op in function.body.walk():
        if op.name == "call" and not _MATHEMATICS.fullmatch(op.args[0].name):
            what = f"call '{readable(op.args[0].name)}'"
            raise CompileError(f"a kernel can't {what} on a device", op.location, _ON_THE_CPU)
        if any(x.type.is_float and x.type.bits > 64 for x in (*op.args, *op.results)):
            raise CompileError("a device has no long double", op.location, _ON_THE_CPU)
    fields = dict(zip(GANG_FIELDS, function.body.params, strict=True))
    _limit_loops(function, fields["caller"])
    places = ([GANG_FIELDS.index(name) for name in names] for names in (arrays, sums))
    interleave(module, function, next(places), next(places), fields["lanes"])
    simplify(function.body)


def _library_loop(op: Op) -> list[Value] | None:
    """The C library's functions that `std::equal` and `std::find` become."""
    if op.name != "call" or (name := op.args[0].name) not in ("memcmp", "bcmp", "memchr", "wmemchr"):
        return None
    memory, other, count = op.args[1:]
    type = I32 if name == "wmemchr" else I8

    def differ(index: Value, found: Value) -> list[Value]:
        a, b = (cast("zext", load(I8, offset(x, index)), I32) for x in (memory, other))
        return [select(compare("ne", a, b), a - b, found)]

    def match(index: Value, found: Value) -> list[Value]:
        at = offset(memory, index * type.size)
        return [select(compare("eq", load(type, at), cast("trunc", other, type)), at, found)]

    return repeat(count, differ if name.endswith("cmp") else match, [const(op.result.type, 0)], reverse=True)


def _limit_loops(function: Function, flag: Value) -> None:
    """The first thread to give up sets the flag, and the others then follow at once."""
    opening: list[Op] = []
    with into(opening, function.location):
        counter = allocate(8, "stack")
        store(counter, const(I64, 0))

    def give_up() -> None:
        effect("store", [flag, const(I64, 1)], align=8, volatile=True)
        message = f"still loops after {_MOST_TURNS:,} turns, which is the limit on a device"
        effect("fail", [], message=message, kind="endless")

    def look(turns: Value) -> None:
        is_set = compare("ne", emit("load", [flag], I64, align=8, volatile=True), 0)
        branch(apply("or", is_set, compare("uge", turns, _MOST_TURNS)), give_up)

    def rule(op: Op) -> list[Value] | None:
        if op.name != "poll":
            return None
        store(counter, turns := load(I64, counter) + 1)
        is_due = compare("eq", apply("and", turns, _TURNS_BETWEEN_LOOKS - 1), 0)
        return branch(is_due, lambda: look(turns), rare=True)

    expand(function.body, rule)
    function.body.ops[:0] = opening
    simplify(function.body)
