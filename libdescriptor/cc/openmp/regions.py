"""Turning calls of the OpenMP library into IR that can be differentiated.

A parallel region becomes a loop over its threads, in place of the call that forks. phases.py then cuts it up.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from libdescriptor.cc.openmp import calls
from libdescriptor.cc.openmp.atomics import is_busy_waiting, lower_atomics
from libdescriptor.cc.openmp.calls import FORK, hook, refusal, runtime
from libdescriptor.cc.openmp.captures import capture_by_value
from libdescriptor.cc.openmp.phases import BARRIERS, cut_into_phases
from libdescriptor.compiler.analysis.calls import called_name, direct_callee, parallel_library, used_functions
from libdescriptor.compiler.autodiff.threads import event
from libdescriptor.compiler.ir.build import (
    allocate,
    apply,
    cast,
    clear,
    compare,
    effect,
    into,
    load,
    select,
    stop_if,
    store,
)
from libdescriptor.compiler.ir.nodes import I32, I64, Block, Function, Module, Op, Value, append, const
from libdescriptor.compiler.ir.rewrite import clone_op, expand, substitute
from libdescriptor.compiler.ir.simplify import simplify
from libdescriptor.compiler.ir.symbols import readable

_SHARING = (*BARRIERS, "sharers", "deal", "next")
_NUMBER = re.compile(r"__ld_omp_thread$|omp_get_thread_num_?$")
_COUNT = re.compile(r"__ld_omp_sharers$|omp_get_num_threads_?$")
_LOCKING = re.compile(
    r"__ld_omp_(un)?lock$|omp_(un)?set(_nest)?_lock_?$|(pthread_[a-z]+|mtx)_(un|rd|wr)?lock$"
)
_WAITING = re.compile(
    r"pthread_(\w+_(try|timed|clock)|cond_|barrier_wait)|(sem|cnd)_\w*wait|_ZNSt(3__1)?18condition_variable"
)
_NESTING = re.compile(r"omp_get_(ancestor_thread_num|team_size|(active_)?level)_?$")
_HARMLESS = re.compile(r"omp_(get_|set_|in_|init_|destroy_)")
_ORPHAN = (
    "shares work among threads whose region the derivative can't see: differentiate the function that holds "
    "the whole region, and reach this from there by plain calls"
)


def lower_openmp(module: Module) -> None:
    """In place."""
    functions = list(module.functions.values())
    for op in (op for function in functions for op in function.body.walk()):
        name = called_name(op)
        if name == FORK and op.args[3].name not in module.functions:
            raise refusal("a region whose body is not visible", op, "compile it with `libdescriptor cc`")
        is_openmp = name.startswith("omp_test_") or (name and parallel_library(op) == "OpenMP")
        if is_openmp and name not in (FORK, "__kmpc_global_thread_num"):
            raise calls.unsupported(op)
    threaded = _threaded(module)
    for op in (op for function in functions if function in threaded for op in function.body.walk()):
        _refuse_in_regions(module, op)
    lower_atomics(functions, threaded)
    regions = _Regions(module)
    for function in functions:
        regions.lower(function)
    for function in functions:
        if any(
            hook(op) or called_name(op).startswith(("omp_", "__kmpc_", "pthread_", "mtx_"))
            for op in function.body.walk()
        ):
            _share_no_work(function.body)
            expand(function.body, _library_call)
            simplify(function.body)


def _threaded(module: Module) -> set[Function]:
    forks = (
        op for function in module.functions.values() for op in function.body.walk() if called_name(op) == FORK
    )
    found = [module.functions[op.args[3].name] for op in forks]
    found += used_functions(module, found)
    if any(op.name == "call" and not called_name(op) for function in found for op in function.body.walk()):
        return set(module.functions.values())
    return set(found)


def _refuse_in_regions(module: Module, op: Op) -> None:
    for name in (x.name for x in op.args if x.name in module.globals):
        if module.globals[name].thread_local:
            what = f"the 'threadprivate' or thread-local variable '{readable(name)}'"
            raise refusal(what, op, "declare it inside the region")
    if _WAITING.match(called_name(op)) or _NESTING.match(called_name(op)):
        raise calls.unsupported(op)
    if is_busy_waiting(op):
        fix = "wait at a barrier; if this is in Eigen's products, define EIGEN_DONT_PARALLELIZE"
        raise refusal("a loop that waits for another thread", op, fix)


def _inlined(function: Function, arguments: Sequence[Value]) -> list[Value]:
    renaming = dict(zip(function.body.params, arguments, strict=True))
    for op in function.body.ops:
        append(clone_op(op, renaming))
    return [renaming.get(x, x) for x in function.body.yields]


class _Regions:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.started: set[Function] = set()
        self.finished: set[Function] = set()

    def lower(self, function: Function) -> None:
        """Callees first. Those that share work are inlined, unless they recurse."""
        if function in self.started:
            return
        self.started.add(function)
        body, steps = function.body, list(function.body.walk())
        named = [self.module.functions[op.args[3].name] for op in steps if called_name(op) == FORK]
        for other in (*named, *filter(None, (direct_callee(self.module, op) for op in steps))):
            self.lower(other)
        expand(body, self._inline_sharing)
        if named:
            expand(body, self._region)
            capture_by_value(body)
            simplify(body)
            expand(body, _phases)
            simplify(body)
        self.finished.add(function)

    def _inline_sharing(self, op: Op) -> list[Value] | None:
        function = direct_callee(self.module, op)
        if function is None or function not in self.finished or function.name in self.module.inactive:
            return None
        is_plain = function.abi is None or not any("byval" in x for _, x in function.abi.parameters)
        shares = any(hook(x) in _SHARING for x in function.body.walk())
        return _inlined(function, op.args[1:]) if shares and is_plain else None

    def _region(self, fork: Op) -> list[Value] | None:
        if called_name(fork) != FORK:
            return None
        function = self.module.functions[fork.args[3].name]
        if function not in self.finished:
            raise refusal(
                "a region that starts itself again", fork, "recurse in a function that has no region"
            )
        (size,) = runtime("size", [], I64, threads=True)
        body = Block([Value(I64)])
        with into(body):
            store(identity := allocate(4, "stack", 4), const(I32, 0))
            _inlined(function, [identity, identity, *fork.args[4:]])
        for op in body.walk():
            if op.attrs.get("team"):
                op.attrs["alone"] = True

        def seat(op: Op) -> list[Value] | None:
            found = (
                body.params[0]
                if _NUMBER.match(called_name(op))
                else size
                if _COUNT.match(called_name(op))
                else None
            )
            return None if found is None else [cast("trunc", found, op.result.type)]

        expand(body, seat)
        if any(hook(op) == "deal" for op in body.walk()):
            counters = allocate(length := (size + 1) * 64, "stack", 64)
            clear(counters, length)
            _deal(body, [counters, body.params[0]])
        effect("for", [size], region=True).blocks.append(body)
        return []


def _deal(body: Block, claimant: list[Value]) -> None:
    """Loops with dynamic schedules, whose chunks are claimed by their numbers."""
    loops: list[list[Value]] = []

    def rule(op: Op) -> list[Value] | None:
        if op.name == "while" and any(hook(x) == "claim" for x in op.blocks[0].ops):
            op.attrs["chunks"] = True
        if hook(op) == "deal":
            loops.append(op.args[1:])
            return []
        if hook(op) != "next":
            return None
        first, count, chunk = loops[-1]
        (number,) = runtime("claim", [*claimant, apply("udiv", count + chunk - 1, chunk)], I64)
        left = count - number * chunk
        twice_size = apply("smin", left, chunk) * 2 + cast("zext", compare("sle", left, chunk), I64)
        return [first + number * chunk, select(compare("slt", number, 0), 0, twice_size)]

    expand(body, rule)


def _phases(op: Op) -> list[Value] | None:
    if not op.attrs.get("region"):
        return None
    cut_into_phases(op.blocks[0], op.args[0])
    return []


def _share_no_work(body: Block) -> None:
    """Outside the regions that we see, there must be just one thread."""

    def rule(op: Op) -> list[Value] | None:
        if hook(op) in _SHARING and hook(op) != "next":
            stop_if(compare("sgt", runtime("seats", [], I32, threads=True)[0], 1), _ORPHAN)
        return [const(x.type, 1) for x in op.results] if hook(op) in (*BARRIERS, "sharers") else None

    expand(body, rule)
    if any(hook(op) == "deal" for op in body.walk()):
        start: list[Op] = []
        with into(start):
            clear(counters := allocate(128, "stack", 64), 128)
        body.ops[:0] = start
        _deal(body, [counters, const(I64, 0)])


def _library_call(op: Op) -> list[Value] | None:
    name = called_name(op)
    if name == "__kmpc_global_thread_num":
        return [const(I32, 0)]
    if hook(op) == "request":
        return runtime("ask", op.args[1:])
    if _NUMBER.match(name) or _COUNT.match(name):
        return runtime("seat" if _NUMBER.match(name) else "seats", [], I32, threads=True)
    if name.rstrip("_") == "omp_in_parallel":
        return runtime("has_company", [], I32, threads=True)
    if _LOCKING.match(name) and "aside" not in op.attrs:
        if is_leaving := "un" in name:
            event()
        call = append(clone_op(op, {}))
        call.attrs |= {"aside": True, "threads": True, "skipped": True}
        if not is_leaving:
            event()
        return call.results
    if _HARMLESS.match(name):
        op.attrs |= {"aside": True, "skipped": not op.results and not name.startswith("omp_set_")}
    return None


def on_one_thread(module: Module) -> None:
    """In place: the same program with no call of teams.c, as if each region had a single thread."""

    def rule(op: Op) -> list[Value] | None:
        if op.attrs.get("team"):
            substitute(op.blocks[0], {op.blocks[0].params[0]: const(I64, 0)})
        if hook(op) == "claim":
            counter, _, chunks = op.args[1:]
            is_left = compare("slt", number := load(I64, counter), chunks)
            store(counter, select(is_left, number + 1, 0))
            return [select(is_left, number, -1)]
        is_known = hook(op) in ("size", "seat", "seats")
        return [const(op.result.type, hook(op) != "seat")] if is_known else None

    for function in module.functions.values():
        if any(map(hook, function.body.walk())):
            expand(function.body, rule)
