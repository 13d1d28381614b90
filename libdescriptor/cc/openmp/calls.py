"""The calls that stand for OpenMP's constructs, and the names of those that we refuse."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from libdescriptor.compiler.analysis.calls import called_name
from libdescriptor.compiler.autodiff.threads import event
from libdescriptor.compiler.ir.nodes import Op, Symbol, Type, Value, append
from libdescriptor.errors import NotDifferentiableError

FORK = "__kmpc_fork_call"
PREFIX = "__ld_omp_"

_IF_CLAUSE = re.compile(
    r"""@__kmpc_serialized_parallel\((ptr\ [^,]+),\ (i32\ [^,)]+)\)(.*\n(?:\ \ store\ .*\n)*)
    \ \ call\ void\ (@[^(\n]+)\(ptr\ [^,]+,\ ptr\ [^,)]+(.*)\)(?:\ \#\d+)?((?:,\ !.*)?\n)
    \ \ call\ void\ @__kmpc_end_serialized_parallel.*\n""",
    re.VERBOSE,
)
_DECLARATION = re.compile(rf"^(declare .*@{FORK}\(.*\)(?: (?:local_)?unnamed_addr)?)", re.MULTILINE)
_PLAINER = "use 'parallel for' or 'sections'"
_REFUSED = {
    r"omp_target|__tgt_": ("'target'", "run this part on the CPU"),
    r"task": ("tasks", _PLAINER),
    r"teams|dist_": ("'teams'", _PLAINER),
    r"threadprivate": ("'threadprivate'", "declare the variable inside the region"),
    r"copyprivate": ("'copyprivate'", "write the value to a shared variable"),
    r"ordered|doacross|dispatch_fini": ("'ordered'", "move the ordered part into a serial loop"),
    r"cancel": ("'cancel'", "skip the remaining iterations with a flag"),
    r"flush": ("'flush'", "wait at a barrier, or use 'critical'"),
    r"omp_test_|(try|timed|clock)\w*lock": ("a lock that is only tried", "wait for it, or use 'critical'"),
    r"ancestor|team_size|level": ("the levels of nested regions", "pass each region's numbers down"),
    r"alloc|free": ("allocators", "use malloc or new"),
    r"serialized_parallel|fork_call_if": (
        "an 'if' clause in code that is already optimised",
        "give `libdescriptor cc` the C or C++ source, or use num_threads",
    ),
}


def uses_openmp(names: Iterable[str]) -> bool:
    return any(name.startswith(("__kmpc_", "__tgt_")) for name in names)


def with_plain_forks(text: str) -> str:
    """Unoptimised LLVM text in which every region starts by a fork of its own, which LLVM won't merge."""

    def fork(found: re.Match[str]) -> str:
        place, thread, stores, body, arguments, rest = found.groups()
        count = re.sub(r"\(.*?\)", "", arguments).count(",")
        call = f"call void (ptr, i32, ptr, ...) @{FORK}({place}, i32 {count}, ptr {body}{arguments})"
        return f"@__kmpc_push_num_threads({place}, {thread}, i32 1){stores}  {call}{rest}"

    text, forks = _IF_CLAUSE.subn(fork, text)
    for name, parameters in (("__kmpc_push_num_threads", "ptr, i32, i32"), (FORK, "ptr, i32, ptr, ...")):
        if forks and not re.search(rf"^declare .*@{name}\(", text, re.MULTILINE):
            text += f"\ndeclare void @{name}({parameters})\n"
    return _DECLARATION.sub(r"\1 nomerge", text)


def hook(op: Op) -> str:
    """Which function of kmpc.c or teams.c an op calls, if any."""
    name = called_name(op)
    return name.removeprefix(PREFIX) if name.startswith(PREFIX) else ""


def runtime(name: str, args: Sequence[Value] = (), *types: Type, **attrs: bool) -> list[Value]:
    """Call a function of teams.c."""
    return append(Op("call", [Symbol(PREFIX + name), *args], types, attrs={"aside": True, **attrs})).results


def lock(name: Value) -> None:
    runtime("lock", [name], threads=True, skipped=True)
    event()


def unlock(name: Value) -> None:
    event()
    runtime("unlock", [name], threads=True, skipped=True)


def refusal(what: str, op: Op, fix: str) -> NotDifferentiableError:
    return NotDifferentiableError(f"cannot differentiate OpenMP code that uses {what}", op.location, fix)


def unsupported(call: Op) -> NotDifferentiableError:
    name = called_name(call)
    known = (answer for pattern, answer in _REFUSED.items() if re.search(pattern, name))
    what, fix = next(known, (f"'{name}'", _PLAINER))
    return refusal(what, call, fix)
