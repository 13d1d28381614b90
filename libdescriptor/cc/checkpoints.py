"""Long loops in bounded memory. This follows all differentiation, on loops that `autodiff/steps.py` marked.

Such a loop runs as ever until its tape passes a budget. It then hands its variables to a *stepper*: a
copy of the loop, and of all that it calls, which reports to `checkpoints.c` what it touches, allocates
and frees. That runs the rest in segments and drops their tapes. The loop's mirror is given a handle in
place of the tape, and has the stepper run each segment again just before it is reversed.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from libdescriptor.cc.repeats import Apart, Repeats, reached
from libdescriptor.cc.steppers import DROPPED, TALLY, Frame, add_to, stepper, tally_allocations
from libdescriptor.compiler.analysis.calls import used_functions
from libdescriptor.compiler.analysis.pointers import Pointers, accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    allocate,
    apply,
    branch,
    cast,
    compare,
    effect,
    emit,
    iterate,
    load,
    negate,
    repeat,
    store,
)
from libdescriptor.compiler.ir.nodes import (
    I1,
    I64,
    PTR,
    Block,
    Function,
    Global,
    Module,
    Op,
    Symbol,
    Value,
    append,
    const,
)
from libdescriptor.compiler.ir.rewrite import expand, substitute

_MOST_CHAINS = 64  # As in checkpoints.c.


@dataclass
class _Loop:
    op: Op
    function: Function
    mirrors: list[Op]


def chains(loop: Op) -> list[int]:
    """The positions, among what a loop or its mirror carries, of the tape's records and their shadows."""
    return [i for i, x in enumerate(ops.following(loop)) if x.op is not None and x.op.attrs.get("link")]


def _is_marked(op: Op, is_mirror: bool) -> bool:
    return "steps" in op.attrs and bool(op.attrs.get("reverse")) == is_mirror and bool(chains(op))


def _has_plain_chains(loop: Op) -> bool:
    return len(chains(loop)) == sum(bool(op.attrs.get("link")) for op in loop.blocks[0].ops)


def add_checkpoints(module: Module, exports: Sequence[Function]) -> None:
    """In place, in the exports and all that they call."""
    functions = list(dict.fromkeys([*exports, *used_functions(module, exports)]))
    # Only the function that releases a tape sees all that happens between the two sweeps.
    for root in [f for f in reversed(functions) if any(op.name == "mark" for op in f.body.walk())]:
        own = [root, *used_functions(module, [root])]
        if not any(_is_marked(op, False) for f in own for op in f.body.walk()):
            continue
        without = replace(module, functions={k: f for k, f in module.functions.items() if f is not root})
        others = [f for f in exports if f is not root]
        _checkpoint(Apart(module, root), {*others, *used_functions(without, others)})


def _checkpoint(pointers: Pointers, shared: Collection[Function]) -> None:
    module = pointers.module
    mirrors = [op for op in pointers.walk() if _is_marked(op, True)]
    loops = [
        _Loop(op, function, [x for x in mirrors if x.attrs["steps"] == op.attrs["steps"]])
        for function in pointers.functions
        for op in function.body.walk()
        if _is_marked(op, False) and function not in shared and len(chains(op)) <= _MOST_CHAINS
    ]

    def possible() -> Iterator[tuple[_Loop, Repeats]]:
        for loop in [x for x in loops if x.mirrors and all(map(_has_plain_chains, [x.op, *x.mirrors]))]:
            repeats = Repeats(loop.op, loop.mirrors, pointers)
            if repeats.obstacle is None and loop.function not in repeats.functions:
                yield loop, repeats

    plans = list(possible())
    moved = {op for loop, repeats in plans for op in _short_lived(loop, repeats)}
    for op in moved:
        op.attrs["space"] = "arena"
    if moved:
        loops = [loop for loop, _ in plans]
        plans = list(possible())
    if not plans:
        return
    for counter in (TALLY, DROPPED):
        module.globals[counter.name] = Global(counter.name, 8, bytes(8), thread_local=True)
    # All copies come first, so that no stepper holds a loop with checkpoints of its own.
    steppers = {loop.op: stepper(loop.op, chains(loop.op), repeats) for loop, repeats in plans}
    reversed_ = {mirror for loop, _ in plans for mirror in loop.mirrors}
    for loop, repeats in plans:
        for block in (loop.op.blocks[0], *(f.body for f in repeats.functions)):
            tally_allocations(block)

    def rule(op: Op) -> list[Value] | None:
        if op not in steppers and op not in reversed_:
            return None
        # Frames name the old results, so those stay.
        for old, new in zip(
            op.results, _forwards(op, *steppers[op]) if op in steppers else _backwards(op), strict=True
        ):
            old.op = append(Op("select", [const(I1, 1), new, new]))
            old.op.results = [old]
        return op.results

    for function in pointers.functions:
        if any(op in steppers or op in reversed_ for op in function.body.walk()):
            expand(function.body, rule)


def _short_lived(loop: _Loop, repeats: Repeats) -> Iterator[Op]:
    """The stack memory of the code around a loop that a replay needs, but that would be gone by then."""
    pointers = repeats.pointers
    used = (x.pointer for op in repeats.ops for x in accesses(op))
    needed = {r.op for x in used for r in pointers[x] if r not in repeats.foreign}

    def visit(block: Block, lasts: bool) -> Iterator[Op]:
        for op in block.ops:
            if op in needed and op.attrs["space"] == "stack" and not lasts:
                yield op
            for inner in op.blocks if op is not loop.op else ():
                is_same = op.name == "if"
                yield from visit(inner, lasts and (is_same or _holds(inner, loop.mirrors, pointers)))

    for function in pointers.functions:
        if function is loop.function or loop.function in reached(function.body, pointers)[1]:
            yield from visit(function.body, _holds(function.body, loop.mirrors, pointers))


def _holds(block: Block, mirrors: list[Op], pointers: Pointers) -> bool:
    """Whether the backward sweep runs before this block of the forward sweep ends."""
    return not set(reached(block, pointers)[0]).isdisjoint(mirrors)


def _moved_in(loop: Op, params: Sequence[Value]) -> list[Value]:
    """Append a loop's body at the cursor, and return its yields."""
    body = loop.blocks[0]
    substitute(body, dict(zip(body.params, params, strict=True)))
    for op in body.ops:
        append(op)
    return body.yields


def _forwards(loop: Op, name: Symbol, frame: Frame) -> list[Value]:
    start, dropped_before = load(I64, TALLY), load(I64, DROPPED)
    budget = emit("call", [Symbol("__ld_tape_budget")], I64, effects="reads")

    def iteration(index: Value, _more: Value, _taken: Value, *carried: Value) -> list[Value]:
        yields = _moved_in(loop, [index, *carried])
        taken = index + 1
        more, *following = [compare("slt", taken, loop.args[0]), *yields] if loop.name == "for" else yields
        used = load(I64, TALLY) - start

        def is_worthwhile() -> list[Value]:
            # A stepper needs an iteration's whole tape, which an inner loop's checkpoints may have spared.
            return [compare("ugt", used, apply("udiv", load(I64, DROPPED) - dropped_before, taken))]

        (is_due,) = branch(compare("ugt", used, budget), is_worthwhile, lambda: [const(I1, 0)], rare=True)
        return [apply("and", more, negate(is_due)), more, taken, *following]

    def finish(taken: Value, carried: list[Value]) -> list[Value]:
        memory, before = allocate(frame.size, "stack", 16), load(I64, TALLY)
        frame.put(memory, taken, const(I1, 1), carried, frame.outside)
        sizes = const(I64, frame.size), const(I64, len(frame.chains))
        effect("call", [Symbol("__ld_checkpoint_run"), name, memory, *sizes])
        kept, dropped = frame.totals(memory)
        store(TALLY, before + kept)
        add_to(DROPPED, dropped)
        return frame.get(memory)[1]

    def run() -> list[Value]:
        more, taken, *carried = iterate(iteration, [const(I1, 0), const(I64, 0), *ops.initial(loop)])
        return branch(more, lambda: finish(taken, carried), lambda: carried, rare=True)

    if loop.name == "while":
        return run()
    return branch(compare("sgt", loop.args[0], 0), run, lambda: ops.initial(loop))


def _backwards(mirror: Op) -> list[Value]:
    first, linked = ops.initial(mirror), chains(mirror)
    is_handle = cast("trunc", cast("ptrtoint", first[linked[0]], I64), I1)

    def segment(_index: Value, end: Value, *given: Value) -> list[Value]:
        def replay() -> list[Value]:
            start = emit("call", [Symbol("__ld_checkpoint_back"), first[linked[0]], end], I64)
            return [start, *(emit("call", [Symbol("__ld_checkpoint_record"), first[i]], PTR) for i in linked)]

        start, *records = branch(
            is_handle, replay, lambda: [const(I64, 0), *(first[i] for i in linked)], rare=True
        )
        carried = [records[linked.index(i)] if i in linked else x for i, x in enumerate(given)]
        after = repeat(end - start, lambda i, *rest: _moved_in(mirror, [start + i, *rest]), carried, True)
        return [compare("sgt", start, 0), start, *after]

    return iterate(segment, [mirror.args[0], *first])[1:]
