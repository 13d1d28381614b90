"""Copies of code that run only to see what it would make. They leave no trace, and can't fail.

Where the original would fail, or do what can't be undone, a trial is no longer `alive`, and skips all
that follows. A kernel's trial writes only to memory of its own, and its accesses are checked as the
kernel's are. A general program's runs under a log, which `compiler/programs/trial.c` keeps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import NamedTuple

from libdescriptor.compiler.analysis.calls import is_harmless, is_output
from libdescriptor.compiler.analysis.equalities import Equalities, is_square
from libdescriptor.compiler.analysis.libraries import Span, spans
from libdescriptor.compiler.analysis.pointers import Region, accesses
from libdescriptor.compiler.autodiff.libraries.mpi import is_mpi
from libdescriptor.compiler.autodiff.program import unused_name
from libdescriptor.compiler.autodiff.rules import SINGULAR, SINGULAR_POINTS
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    apply,
    branch,
    cast,
    compare,
    into,
    iterate,
    negate,
    offset,
    repeat,
    select,
)
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.nodes import (
    F64,
    I1,
    I32,
    I64,
    PTR,
    Block,
    Function,
    Module,
    Op,
    Symbol,
    Type,
    Value,
    append,
    const,
    undef,
)
from libdescriptor.compiler.ir.simplify import simplify

YES, NO = const(I1, 1), const(I1, 0)
_DEEPEST = 2000
_LONGEST = 1 << 31  # In iterations of one loop, and in bytes of one allocation.
_CANCELLING = ops.words("fadd fsub accumulate sin cos tan")


class State(NamedTuple):
    """What a trial hands on from op to op.

    A value is *singular* if it, or a slope on the way to it, is not finite.
    """

    alive: Value = YES
    hits: Value = const(I64, 0)  # A bit for each switch whose equality held.
    steps: Value = const(I64, 0)  # Iterations of loops that have no count, and calls.
    singular: Value = const(I64, 0)  # How many singular values were kept.
    has_zero_root: Value = NO
    peak: Value = const(F64, 0)  # The largest term of a sum, which bounds its rounding.


class Context(NamedTuple):
    log: Value = const(PTR, 0)
    most_steps: Value = const(I64, 1 << 62)
    depth: Value = const(I64, 0)


def runtime(name: str, args: Sequence[Value], *types: Type) -> list[Value]:
    """Call a function of trial.c."""
    return trial_call("__ld_trial_" + name, args, types)


def trial_call(name: str, args: Sequence[Value], types: Sequence[Type]) -> list[Value]:
    return append(Op("call", [Symbol(name), *args], types, attrs={"aside": True})).results


def both(a: Value, b: Value) -> Value:
    """`b` may be poison where `a` is false."""
    return b if a == YES else select(a, b, NO)


def nothing(values: Iterable[Value]) -> list[Value]:
    return [undef(PTR) if x.type == PTR else const(x.type, 0) for x in values]


def _blank(values: Sequence[Value]) -> list[Value]:
    return [*nothing(values), *[NO] * len(values)]


def is_finite(value: Value) -> Value:
    return compare("olt", apply("fabs", value), math.inf)


def _either(conditions: Iterable[Value | None]) -> Value | None:
    found = [x for x in conditions if x is not None]
    return reduce(lambda a, b: apply("or", a, b), found) if found else None


@dataclass
class Trials:
    """How to copy. `switches` gives a bit to each op that says whether a shortcut is taken.

    A `wary` trial may take paths that the original never does. With `is_whole`, it starts where the
    root function does, and so makes all allocations itself.
    """

    module: Module
    facts: Equalities
    callees: Mapping[Op, Function]
    switches: Mapping[Op, int]
    logged: bool
    wary: bool
    is_whole: bool
    _copies: dict[Function, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        pointers = self.facts.activity.pointers
        given = [x for x in pointers.contents if x.kind != "alloc"]
        held = (r for x in given for targets in pointers.contents[x].values() for r in targets)
        # Allocations that the caller gets, and those that only the log can tell from the caller's memory.
        self.escaping = {r for r in pointers.reachable(r.op.result for r in held if r.op) if r.op}
        writes = (op for op in pointers.walk() if op.name in ops.WRITES and not self.is_private(op.args[0]))
        self.mixed: set[Region] = {r for op in writes for r in pointers[op.args[0]]}
        outputs = (x for op in pointers.walk() for x, span in spans(op) if span.writes)
        self.mixed.update(r for x in outputs if not self.is_private(x) for r in pointers[x])

    def is_private(self, pointer: Value) -> bool:
        regions = self.facts.activity.pointers[pointer]
        return self.is_whole and bool(regions) and all(r.op and r not in self.escaping for r in regions)

    def counts(self, pointer: Value) -> Value:
        """Whether the caller sees the derivative of what is left there: always, if seeded, or never."""
        activity = self.facts.activity
        regions = [r for r in activity.pointers[pointer] if not r.op or r in self.escaping]
        if not self.is_whole or not regions:
            return const(I32, 0)
        if all(r.argument in activity.inputs and not r.indirect for r in regions):
            return const(I32, 1)
        return const(I32, 2 * all(r.kind == "global" for r in regions))

    def copy_of(self, function: Function) -> str:
        if function not in self._copies:
            name = self._copies[function] = unused_name(self.module, "trial")
            groups = [[Value(x.type) for x in xs] for xs in (function.body.params, Context(), State())]
            body = Block([x for group in groups for x in group])
            self.module.functions[name] = Function(name, body, location=function.location, rare=self.wary)
            with into(body, function.location):
                trial = Trial(self, {}, Context(*groups[1]), State(YES, *groups[2][1:]))
                trial.define(function.body.params, groups[0])
                body.yields = [*trial.results(function.body), *trial.state]
            simplify(body)
        return self._copies[function]


class Trial:
    """Builds one copy at the cursor."""

    def __init__(self, how: Trials, renaming: dict[Value, Value], context: Context, state: State) -> None:
        self.how, self.renaming, self.context, self.state = how, renaming, context, state
        self.varied, self.pointers = how.facts.activity.varied, how.facts.activity.pointers
        self._singular: dict[Value, Value | None] = {}
        self._own: set[Value] = set()  # Allocations that need no log.

    def __getitem__(self, value: Value) -> Value:
        return self.renaming.get(value, value)

    def update(self, **fields: Value) -> None:
        self.state = self.state._replace(**fields)

    def require(self, condition: Value) -> None:
        self.update(alive=both(self.state.alive, condition))

    def define(self, values: Sequence[Value], copies: Sequence[Value]) -> None:
        """Values that no arithmetic here has made."""
        for value, copy in zip(values, copies, strict=True):
            if value.type.is_float and not self.how.logged:
                copy = apply("detach", copy)
            self.renaming[value] = copy
            if self.how.wary and value.type.is_float and value in self.varied:
                is_root = value in self.how.facts.roots
                root = both(self.state.has_zero_root, compare("oeq", copy, 0)) if is_root else None
                self._singular[value] = _either([negate(is_finite(copy)), root])

    def keep(self, values: Iterable[Value]) -> None:
        """Count those that are singular."""
        for singular in filter(None, map(self._singular.get, values)):
            self._count(singular)

    def results(self, block: Block) -> list[Value]:
        """Copy a block that nothing here holds."""
        if not self.block(block):
            return nothing(block.yields)
        self.keep(block.yields)
        return [self[x] for x in block.yields]

    def _count(self, condition: Value) -> None:
        self.update(singular=self.state.singular + cast("zext", both(self.state.alive, condition), I64))

    def block(self, block: Block, wanted: Callable[[Op], bool] | None = None) -> bool:
        """Whether it has copied the yields. With `wanted`, it stops after the last op that this accepts."""
        if failure := next((op for op in block.ops if op.name == "fail"), None):
            if self.how.wary or self.how.logged:
                self.update(alive=NO)
            else:
                self._clone(failure)  # As the kernel itself is about to.
            return False
        end = len(block.ops)
        while wanted and end and not wanted(block.ops[end - 1]):
            end -= 1
        for position, op in enumerate(block.ops[:end], 1):
            made: list[Op] = []
            with into(made, op.location):
                if op.name == "if":
                    self._conditional(op, wanted if position == end else None)
                elif op.name in ops.LOOPS:
                    self._loop(op)
                elif op.name in ops.PURE:
                    self._pure(op)
                else:
                    self._effect(op)
            for new in made:
                append(new)
        return wanted is None

    def _clone(self, op: Op, args: Sequence[Value] | None = None) -> list[Value]:
        attrs = {key: value for key, value in op.attrs.items() if key not in ("flags", "custom", "foreign")}
        attrs |= {"settled": True} if op.name == "fcmp" else {"inactive": True} if op.name == "call" else {}
        args = [self[x] for x in op.args] if args is None else args
        return append(Op(op.name, args, [x.type for x in op.results], attrs=attrs)).results

    def _if_alive(self, like: Sequence[Value], run: Callable[[], Sequence[Value]]) -> list[Value]:
        before = self.state
        if before.alive == YES:
            return list(run())

        def alive() -> list[Value]:
            self.update(alive=YES)
            return [*run(), *self.state]

        return self._resume(branch(before.alive, alive, lambda: [*nothing(like), *before]))

    def _resume(self, results: Sequence[Value]) -> list[Value]:
        """Take the state off the end."""
        self.state = State(*results[-len(self.state) :])
        return list(results[: -len(self.state)])

    def _flagged(self, values: Sequence[Value]) -> list[Value]:
        """Their copies, and then whether each is singular."""
        return [*(self[x] for x in values), *(self._singular.get(x) or NO for x in values)]

    def _merge(self, values: Sequence[Value], flagged: Sequence[Value]) -> None:
        self.renaming.update(zip(values, flagged, strict=False))
        flags = zip(values, flagged[len(values) :], strict=True)
        self._singular.update((x, flag) for x, flag in flags if x.type.is_float and self.how.wary)

    def _conditional(self, op: Op, wanted: Callable[[Op], bool] | None) -> None:
        def run() -> list[Value]:
            before, lives = self.state, []

            def side(block: Block) -> list[Value]:
                self.state = before
                is_whole = self.block(block, wanted)
                lives.append(self.state.alive == YES)
                return [*(self._flagged(block.yields) if is_whole else _blank(block.yields)), *self.state]

            results = self._resume(
                branch(self[op.args[0]], lambda: side(op.blocks[0]), lambda: side(op.blocks[1]))
            )
            self.update(alive=YES if all(lives) else self.state.alive)
            return results

        self._merge(op.results, self._if_alive(_blank(op.results), run))

    def _loop(self, op: Op) -> None:
        body, is_open = op.blocks[0], op.name == "while"
        blank = [*[NO] * is_open, *_blank(op.results)]

        def step(index: Value, *carried: Value) -> list[Value]:
            self.renaming[body.params[0]] = index
            self._merge(ops.carried(op), self._resume(carried))

            def run() -> list[Value]:
                if not self.block(body):
                    return blank
                return [*(self[x] for x in body.yields[:is_open]), *self._flagged(ops.following(op))]

            following = self._if_alive(blank, run)
            if is_open:
                self._spend()
                following[0] = both(self.state.alive, following[0])
            return [*following, *self.state]

        def run() -> list[Value]:
            first = [*self._flagged(ops.initial(op)), *self.state]
            if is_open:
                return self._resume(iterate(step, first))
            return self._resume(repeat(self[op.args[0]], step, first, bool(op.attrs.get("reverse"))))

        if not is_open and self.how.wary:
            self.require(compare("slt", self[op.args[0]], _LONGEST))
        self._merge(op.results, self._if_alive(_blank(op.results), run))

    def _spend(self) -> None:
        if self.how.wary:
            self.update(steps=self.state.steps + 1)
            self.require(compare("slt", self.state.steps, self.context.most_steps))

    def _pure(self, op: Op) -> None:
        if op.result in self.renaming and not op.args:
            return
        args = [self[x] for x in op.args]
        if op.name in ops.DIVISIONS:
            is_zero = compare("eq", args[1], 0)
            self.require(negate(is_zero))
            args[1] = select(both(self.state.alive, YES), args[1], 1)
        elif op.name in ("fptosi", "fptoui") and self.how.wary:
            # LLVM may have moved it out of the branch that uses it.
            fits = compare(
                "olt", apply("fabs", args[0]), 2.0 ** (op.result.type.bits - (op.name == "fptosi"))
            )
            self._count(negate(fits))
            args[0] = select(fits, args[0], 0)
        (copy,) = self._clone(op, args)
        self.renaming[op.result] = copy
        if op in self.how.switches:
            hit = select(both(self.state.alive, copy), const(I64, self.how.switches[op]), 0)
            self.update(hits=apply("or", self.state.hits, hit))
        if self.how.wary and op.result.type.is_float and op.result in self.varied:
            self._singular[op.result] = self._is_singular(op, copy, args)
            self._measure(op, args[0])

    def _is_singular(self, op: Op, copy: Value, args: list[Value]) -> Value | None:
        passed = [self._singular.get(x) for x in op.args]
        if op.name in ("select", "fmin", "fmax"):
            first = args[0] if op.name == "select" else compare("oeq", copy, args[0])
            return select(first, *(x or NO for x in passed[-2:])) if any(passed) else None
        own = [negate(is_finite(copy))] if op.name in SINGULAR or is_square(op) or op.name == "hypot" else []
        if is_square(op) or op.name == "hypot":
            passed = []  # The square of a root is smooth.
        if op.name in SINGULAR_POINTS:
            own.append(SINGULAR_POINTS[op.name](*args))
            self.update(has_zero_root=apply("or", self.state.has_zero_root, both(self.state.alive, own[-1])))
        return _either([*own, *passed])

    def _measure(self, op: Op, term: Value) -> None:
        if op.name in _CANCELLING and self.how.wary and term.type.bits <= 64:
            size = apply("fabs", cast("fpext", term, F64))
            grows = both(
                self.state.alive, apply("and", compare("ogt", size, self.state.peak), is_finite(size))
            )
            self.update(peak=select(grows, size, self.state.peak))

    def _effect(self, op: Op) -> None:
        run: Callable[[], Sequence[Value]] = lambda: self._clone(op)  # noqa: E731
        if op.name == "refuse":
            run = lambda: nothing(op.results)  # noqa: E731
        elif op.name in ("call", "opaque"):
            run = lambda: self._call(op)  # noqa: E731
        elif op.name in ("store", "accumulate"):
            self.keep(op.args[1:])
            self._measure(op, self[op.args[1]])
        elif op.name == "alloc" and self.how.wary:
            self.require(compare("ult", self[op.args[0]], _LONGEST))
        if self.how.logged and op.name in ("alloc", "free", "mark", "release"):
            run = lambda: self._allocation(op)  # noqa: E731
        for pointer, size, writes in accesses(op) if self.how.logged else ():
            self._access(op, pointer, op.args[2] if size is None else const(I64, size), writes)
        self.define(op.results, self._if_alive(op.results, run))

    def _access(
        self, op: Op, pointer: Value, size: Value, writes: bool, address: Value | None = None
    ) -> None:
        """An `address` is one in the same object as the pointer's copy."""
        base, address, size = base_pointer(pointer), address or self[pointer], self[size]
        if base in self._own and base.op is not None:
            if self.how.wary:
                at = cast("ptrtoint", address, I64) - cast("ptrtoint", self[base], I64)
                extent = self[base.op.args[0]]
                self.require(apply("and", compare("ule", size, extent), compare("ule", at, extent - size)))
            return
        span = address, size
        if writes and not self.how.is_private(pointer):
            type = op.args[1].type if op.name in ("store", "accumulate") else I1
            type = next((span.type for x, span in spans(op) if x is pointer and span.type), type)
            kind = type.bits if type.is_float else 2 if type == PTR else int(type != I1)
            name, args = "write", [self.context.log, *span, const(I32, kind), self.how.counts(pointer)]
        elif self.how.wary:
            name, args = "reach", [*span, const(I32, writes)]
        else:
            return

        def ask() -> list[Value]:
            (answer,) = runtime(name, args, I32)
            self.require(compare("ne", answer, 0))
            return []

        self._if_alive([], ask)

    def _library(self, op: Op) -> list[Value]:
        """A call of BLAS can be undone if we can tell all that it writes."""
        extents = op.attrs["library"].extents([self[x] for x in op.args])

        def piece(pointer: Value, span: Span, index: Value, *state: Value) -> list[Value]:
            self._resume(state)
            start, stride, _, size = extents[span.position]
            self._access(op, pointer, size, span.writes, offset(start, index * stride))
            return list(self.state)

        for pointer, span in spans(op):
            if span.position in extents:
                self._resume(repeat(extents[span.position].pieces, partial(piece, pointer, span), self.state))
            elif span.size:
                self._access(op, pointer, const(I64, span.size), span.writes)
            elif span.writes and not (self.how.is_private(pointer) or base_pointer(pointer) in self._own):
                self.update(alive=NO)
        return self._if_alive(op.results, lambda: self._clone(op))

    def _allocation(self, op: Op) -> list[Value]:
        if op.name == "free":
            runtime("free", [self.context.log, self[op.args[0]]])
        if op.name != "alloc":
            return nothing(op.results)
        region = self.pointers.allocations.get(op)
        if op.attrs["space"] == "stack" and region is not None and region not in self.how.mixed:
            self._own.add(op.result)
            return self._clone(op)
        escapes = self.how.is_whole and region in self.how.escaping
        args = [self.context.log, self[op.args[0]], const(I32, escapes)]
        (block,) = runtime("allocate", args, PTR)
        self.require(compare("ne", block, 0))
        self._own.update([] if escapes else [op.result])
        return [block]

    def _call(self, op: Op) -> list[Value]:
        if op.name == "call" and (is_output(op) or op.attrs.get("guard") or op.attrs.get("skipped")):
            return [self[op.args[1]] if x.type == PTR else const(x.type, 0) for x in op.results]
        if "library" in op.attrs and self.how.logged and not is_mpi(op):
            return self._library(op)
        if callee := self.how.callees.get(op):
            self.keep(x for x in op.args if x not in self.how.facts.roots)  # `define` finds those again.
            self._spend()
            self.require(compare("slt", self.context.depth, _DEEPEST) if self.how.wary else YES)
            context = self.context._replace(depth=self.context.depth + 1)

            def run() -> list[Value]:
                # An inactive call passes no mask.
                masks = nothing(callee.body.params[len(op.args) - 1 :])
                args = [*(self[x] for x in op.args[1:]), *masks, *context, *self.state]
                types = [x.type for x in (*op.results, *self.state)]
                return self._resume(trial_call(self.how.copy_of(callee), args, types))

            return self._if_alive(op.results, run)
        if op.name == "opaque":
            is_repeatable = is_harmless(op) and not op.attrs["text"].startswith("atomicrmw")
        else:
            is_known = op.attrs.get("aside") or op.attrs.get("effects") in ("none", "reads")
            is_known = is_known or op.attrs.get("repeatable")
            takes_numbers = all(r.constant for r in self.pointers.reachable(op.args[1:]))
            if op.attrs.get("inactive") and takes_numbers and not op.results and not is_known:
                return []  # A logger of the user's.
            is_repeatable = (
                is_known or ("custom" in op.attrs and takes_numbers)
            ) and "capacity" not in op.attrs
        if is_repeatable:
            return self._clone(op)
        self.update(alive=NO)
        return nothing(op.results)
