"""Fitting a kernel to where it runs: on many threads, with no heap and no C++ library."""

from __future__ import annotations

from collections import defaultdict

from libdescriptor.compiler.analysis.overwrites import writes
from libdescriptor.compiler.analysis.pointers import Pointers, Region
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.nodes import Block, Module, Op, Symbol, Value, number, undef
from libdescriptor.compiler.ir.rewrite import expand
from libdescriptor.compiler.ir.symbols import readable
from libdescriptor.compiler.kernels.safety.sandbox import STREAMS
from libdescriptor.errors import CompileError, NotDifferentiableError

_PARSERS = frozenset(["atof", "strtod", "strtof", "strtold"])
_DISCRETE = ops.ROUNDINGS | {"fptosi", "fptoui", "fcmp", "fmod", "remainder", "bitcast"}


def drop_throws(module: Module) -> None:
    """Keep of each path that throws or aborts only the `fail` at its end."""
    for function in module.functions.values():
        for block in function.body.blocks():
            if failure := next((op for op in block.ops if op.name == "fail"), None):
                failure.attrs.setdefault("kind", "undefined")
                block.ops, block.yields = [failure], [undef(x.type) for x in block.yields]


def number_failures(module: Module) -> tuple[tuple[str, str], ...]:
    """Give each `fail` its status, and return kinds and messages in that order. The backend's is last."""
    codes: dict[tuple[str, str], int] = {}
    recursions: set[str] = set()
    for function in module.functions.values():
        for op in function.body.walk():
            if op.name == "call" and op.args[0] == Symbol(function.name) and op.location:
                recursions.add(f"{op.location.file}:{op.location.line}")
            elif op.name == "fail" and "message" in op.attrs:
                message = f"{op.location or function.location}: the kernel {op.attrs['message']}"
                op.attrs["code"] = codes.setdefault((op.attrs.get("kind", "undefined"), message), len(codes))
    where = " or ".join(sorted(recursions)) + ": " if recursions else ""
    return (*codes, ("endless", f"{where}the kernel recurses too deeply"))


def require_pure(pointers: Pointers, output: int | None) -> None:
    """Threads share globals and inputs, and no constructor runs before a kernel does."""
    for op in pointers.walk():
        if op.name == "call" and op.args[0].name in _PARSERS:
            raise NotDifferentiableError(
                "a number that is read from text has no derivative", op.location, "pass it as a parameter"
            )
        if op.name not in ops.WRITES and op.name != "load":
            continue
        changed = {region for region, *_ in writes(op, pointers)}
        for region in (r for x in op.args[: 1 + (op.name in ops.COPIES)] for r in pointers[x]):
            if region.kind == "global" and not region.constant and region.name not in STREAMS:
                name = readable(region.name)
                if name in ("std::cout", "std::cerr", "std::clog"):
                    raise CompileError(f"a kernel can't use {name}", op.location, "print with printf")
                raise CompileError(
                    f"a kernel can't use '{name}', a global or static variable set at run time",
                    op.location,
                    "make it a local variable, a constexpr constant or a parameter",
                )
            if region in changed and region.kind == "global":
                raise CompileError(f"this writes to the constant '{readable(region.name)}'", op.location)
            if region in changed and region.kind == "argument" and region.argument != output:
                raise CompileError(f"this writes to the input '{region.name}'", op.location, "change a copy")


def heap_to_scratch(pointers: Pointers, keep_frees: bool = False) -> None:
    """An allocation goes on the stack unless its address may outlive a loop's iteration, or a call."""
    dropped = {"mark", "release"} if keep_frees else {"mark", "release", "free"}
    holders: defaultdict[Region, set[Op | None]] = defaultdict(set)
    for holder, slots in pointers.contents.items():
        for region in (region for targets in slots.values() for region in targets):
            holders[region].add(holder.op)

    def visit(block: Block, kept: list[Value], scope: Block | None) -> None:
        # What a function puts in the arena may be its result, so nothing is released before the kernel ends.
        block.ops = [op for op in block.ops if op.name not in dropped]
        for op in block.ops:
            if "align" in op.attrs:  # An access that claims more than it has could crash.
                op.attrs["align"] = min(op.attrs["align"], 64 if op.name == "alloc" else 8)
            if op.name == "call" and op.args[0] == Symbol("realloc"):
                raise CompileError("a kernel can't call realloc", op.location, "use a std::vector")
            if op.name == "alloc" and op.attrs["space"] != "arena":
                region, is_heap = pointers.allocations[op], op.attrs["space"] == "heap"
                escapes = scope and holders[region] and (is_heap or not holders[region] <= set(scope.walk()))
                op.attrs["space"] = (
                    "arena" if escapes or any(region in pointers[x] for x in kept) else "stack"
                )
                if is_heap:
                    op.args, op.attrs["name"] = op.args[:1], "a container's memory"
                    op.attrs.pop("via", None)
            for inner in op.blocks:
                is_loop = op.name in ops.LOOPS
                visit(inner, inner.yields if is_loop else kept, inner if is_loop else scope)

    for function in pointers.functions:
        visit(function.body, function.body.yields, None if function is pointers.root else function.body)


def share_divisions(body: Block) -> None:
    """Write x / y as x · (1 / y), so that one division serves all quotients by y and their slopes.

    That may move a result by one unit in the last place, so a quotient that decides something, such
    as a branch or a table's index, is left alone.
    """
    sources: defaultdict[Value, list[Value]] = defaultdict(list)
    pending = []
    for op in body.walk():
        if op.name in ops.CONTROL:
            sources.update(ops.merges(op))
        elif op.name in _DISCRETE:
            pending += op.args
        elif op.name in ops.PURE and op.name not in ops.MATHS - {"fabs", "fmin", "fmax"}:
            sources[op.result] = op.args
    decisive = set()
    while pending:
        if (value := pending.pop()) not in decisive:
            decisive.add(value)
            pending += sources[value]

    def rule(op: Op) -> list[Value] | None:
        if op.name != "fdiv" or op.result in decisive or number(op.args[0]) == 1:
            return None
        return [op.args[0] * (1 / op.args[1])]

    expand(body, rule)
