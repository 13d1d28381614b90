"""What a function would need Julia's runtime for, once it is optimised."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from libdescriptor.cc.gather import Gathered, Sources
from libdescriptor.cc.julia.linking import TASK, Linker
from libdescriptor.cc.julia.session import ENTRY
from libdescriptor.cc.units import Unit, make_unit
from libdescriptor.compiler.analysis.calls import called_name
from libdescriptor.compiler.analysis.pointers import Pointers, Region, accesses
from libdescriptor.compiler.ir.nodes import Op
from libdescriptor.compiler.ir.symbols import is_system_file
from libdescriptor.errors import CompileError, NotDifferentiableError

_ALLOWED = ("_longjmp", "memcmp", "bcmp")
_PLAIN = "compute only with numbers, tuples, structs and the arrays that are passed in"
_PRINTS = "prints or builds a string, which needs Julia's runtime", "do that outside the function"
# By the function of the runtime that is called. The earlier ones explain the later.
_NEEDS = [
    (r"^i?jl_error$", "calls a library through ccall", "write that function in Julia"),
    (r"j_(threading|wait|schedule)|new_task", "starts tasks or threads", "use a plain loop"),
    (
        r"enter_handler|excstack|setjmp",
        "catches exceptions",
        "test for the condition instead",
    ),
    (
        r"j_(print|show|string|format|lock)|uv_write",
        *_PRINTS,
    ),
    (
        r"apply_generic|invoke|jl_f_",
        "needs dynamic dispatch, as a type here isn't known",
        "make the function type-stable; @code_warntype shows where it isn't",
    ),
    (
        r"alloc|box_|new_|genericmemory|gc_",
        "allocates, which needs Julia's garbage collector",
        "pass in the arrays that it fills, and use tuples, generators, @views and in-place .= for the rest",
    ),
]
Finding = tuple[int, Op, str, str]  # With its rank first.


def checked_unit(report: dict[str, Any], arguments: Sequence[str], name: str) -> tuple[Unit, list[str]]:
    """The code of a report from `emit.jl`, and the messages of its exceptions."""
    linker = Linker(report, arguments)
    module = Gathered(Sources([make_unit(linker.text(False), name)]), [ENTRY]).module
    pointers = Pointers(module, module.functions[ENTRY])
    findings, result = list(_findings(pointers, report["objects"])), report["result"]
    if result[0] == "?" and not (findings and result == "?Any"):
        fix = "return a real number, a tuple of them, an array that was passed in, or nothing"
        raise NotDifferentiableError(f"{name} returns {result[1:]}", linker.place, fix)
    if findings:
        _, op, problem, fix = min(findings, key=lambda finding: finding[0])
        raise NotDifferentiableError(f"this {problem}", _users_line(op, pointers) or linker.place, fix)
    if report["throws"]:
        raise CompileError(
            f"{name} never returns, given ({report['types']}):\n" + "\n".join(linker.exceptions)
        )
    return make_unit(linker.text(True), name, visible=True), linker.exceptions


def _findings(pointers: Pointers, objects: dict[str, Any]) -> Iterator[Finding]:
    last = len(_NEEDS)
    for op in pointers.walk():
        if op.name == "opaque" and ' asm sideeffect ""' not in op.attrs["text"]:
            yield last + 1, op, "needs Julia's runtime", _PLAIN
        elif op.name == "call" and pointers.callees(op)[1] and op.args[0].name not in _ALLOWED:
            yield _call(op)
            given = (_entry(region, objects) for x in op.args for region in pointers[x])
            yield from (_global(op, x["text"]) for x in given if x.get("kind") == "binding")
        for pointer, _, writes in accesses(op):
            for region in pointers[pointer]:
                yield from _access(op, region, writes, objects)


def _entry(region: Region, objects: dict[str, Any]) -> dict[str, Any]:
    return objects.get(region.name.removeprefix("julia.object."), {})


def _call(op: Op) -> Finding:
    name = called_name(op)
    for rank, (pattern, problem, fix) in enumerate(_NEEDS):
        if re.match(r"i?jl_|j\d?_", name) and re.search(pattern, name):
            return rank, op, problem, fix
    called = re.sub(r"^j\d?_|_\d+$", "", name)
    return (
        len(_NEEDS),
        op,
        f"calls {repr(called) if called else 'a library'}, which needs Julia's runtime",
        _PLAIN,
    )


def _global(op: Op, name: str) -> Finding:
    if name in ("stdout", "stderr"):
        return -1, op, *_PRINTS
    problem = f"uses the global '{name}', which is not a constant, or is not defined"
    return -1, op, problem, "declare it const, or pass it as an argument"


def _access(op: Op, region: Region, writes: bool, objects: dict[str, Any]) -> Iterator[Finding]:
    if region.kind in ("alloc", "argument"):
        return
    entry = _entry(region, objects)
    is_ours = region.kind == "unknown" or "bytes" in entry or region.name.startswith("_j_")
    if entry.get("kind") == "binding":
        yield _global(op, entry["text"])
    elif region.name == TASK:
        yield len(_NEEDS) + 1, op, "needs Julia's running task, as rand does", _PLAIN
    elif not is_ours and not (region.constant and region.name.startswith(("+", "switch.", "jl_nothing"))):
        yield len(_NEEDS) + 2, op, "needs Julia's runtime", _PLAIN
    elif writes:
        yield len(_NEEDS) + 2, op, "writes to a global's memory", "pass that array as an argument"


def _users_line(op: Op, pointers: Pointers) -> object:
    """The op's own, or that of a call which leads to it."""
    homes = {x: function for function in pointers.functions for x in function.body.walk()}
    found = [op]
    for op in found:
        if op.location and not is_system_file(op.location.file):
            return op.location
        found += [x for x in homes if x not in found and homes[op] in pointers.callees(x)[0]]
    return None
