"""Comparing trials, to find the general paths that may stand for shortcuts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from libdescriptor.compiler.autodiff.trials import NO, YES, Context, State, both, nothing, runtime
from libdescriptor.compiler.ir.build import (
    allocate,
    apply,
    branch,
    cast,
    clear,
    compare,
    emit,
    load,
    offset,
    repeat,
    select,
    store,
)
from libdescriptor.compiler.ir.nodes import F64, I1, I32, I64, PTR, Value, const, is_undef

# A general path may take this many more steps than the shortcut did, and this many times as many.
_STEPS = (1 << 20, 16)

Run = Callable[[Value, Context], tuple[list[Value], State]]


class Verdict(NamedTuple):
    """`mask` has a bit for each general path to take. Unless it is 0, `values` are the shortcuts' results."""

    mask: Value
    log: Value
    values: list[Value]


class Tolerance(NamedTuple):
    relative: Value
    absolute: Value

    def admits(self, a: Value, b: Value) -> Value:
        a, b = (cast("fpext" if x.type.bits < 64 else "fptrunc", x, F64) for x in (a, b))
        is_near = compare("ole", apply("fabs", a - b), apply("fabs", a) * self.relative + self.absolute)
        are_nan = apply("and", compare("uno", a, a), compare("uno", b, b))
        is_same = emit("fcmp", [a, b], I1, predicate="oeq", settled=True)
        return apply("or", apply("or", is_near, is_same), are_nan)


def pinned(verdict: Verdict, values: Sequence[Value]) -> list[Value]:
    """The shortcuts' values, with the derivatives of these."""
    is_taken, found = compare("ne", verdict.mask, 0), []
    for own, value in zip(verdict.values, values, strict=True):
        if value.type != PTR and not is_undef(value):
            chosen = select(is_taken, own, apply("detach", value) if value.type.is_float else value)
            value = apply("pin", chosen, value) if value.type.is_float else chosen
        found.append(value)
    return found


class Memory:
    """What a trial writes, beside its results. Here, nothing. With `is_strict`, integers must agree too."""

    is_strict = True

    def stand_ins(self) -> dict[Value, Value]:
        """For one run."""
        return {}

    def open(self) -> Value:
        return const(PTR, 0)

    def close(self, log: Value) -> None:
        pass

    def record(self, log: Value) -> None:
        """After the run with the shortcuts."""

    def agrees(self, log: Value, is_good: Value, tolerance: Tolerance) -> Value:
        """After any other run."""
        return is_good

    def finish(self, verdict: Verdict, unwanted: Sequence[Value]) -> None:
        """After the real run, put back what the shortcuts wrote."""


@dataclass
class LoggedMemory(Memory):
    """`seeds` gives the shadows of the arguments that have seeds."""

    is_strict: bool = False
    seeds: Mapping[Value, Value] = field(default_factory=dict)

    def open(self) -> Value:
        (log,) = runtime("open", [const(I32, self.is_strict)], PTR)
        for pair in self.seeds.items():
            runtime("seeds", [log, *pair])
        return log

    def close(self, log: Value) -> None:
        runtime("close", [log])

    def record(self, log: Value) -> None:
        runtime("record", [log])

    def agrees(self, log: Value, is_good: Value, tolerance: Tolerance) -> Value:
        return compare("ne", runtime("agrees", [log, cast("zext", is_good, I32), *tolerance], I32)[0], 0)

    def finish(self, verdict: Verdict, unwanted: Sequence[Value]) -> None:
        branch(compare("ne", verdict.mask, 0), lambda: runtime("finish", [verdict.log]))


@dataclass
class OutputMemory(Memory):
    """A kernel's."""

    output: Value
    recorded: Value
    size: int

    def stand_ins(self) -> dict[Value, Value]:
        self._scratch = allocate(self.size, "stack")
        clear(self._scratch, self.size).attrs["whole"] = True
        return {self.output: self._scratch}

    def record(self, log: Value) -> None:
        repeat(self.size // 8, lambda i: store(offset(self.recorded, i * 8), _element(self._scratch, i)))

    def agrees(self, log: Value, is_good: Value, tolerance: Tolerance) -> Value:
        def step(i: Value, so_far: Value) -> list[Value]:
            return [both(so_far, tolerance.admits(_element(self.recorded, i), _element(self._scratch, i)))]

        return repeat(self.size // 8, step, [is_good])[0]

    def finish(self, verdict: Verdict, unwanted: Sequence[Value]) -> None:
        def restore(i: Value) -> None:
            store(
                offset(self.output, i * 8),
                apply("pin", *(_element(x, i) for x in (self.recorded, self.output))),
            )

        if self.output not in unwanted:
            branch(compare("ne", verdict.mask, 0), lambda: repeat(self.size // 8, restore), rare=True)


def _element(array: Value, index: Value) -> Value:
    return load(F64, offset(array, index * 8))


class _Search(NamedTuple):
    mask: Value = const(I64, 0)
    hits: Value = const(I64, 0)  # Of the runs that were accepted.
    failed: Value = const(I64, 0)  # The paths that the last run took in vain, of those that it met.
    met: Value = const(I64, 0)
    most_steps: Value = Context().most_steps
    singular: Value = const(I64, 0)
    peak: Value = const(F64, 0)


@dataclass
class Judge:
    is_single: bool  # Whether any arithmetic has single precision.

    def search_if(
        self,
        condition: Value,
        run: Run,
        candidates: Sequence[int],
        memory: Memory,
        like: Sequence[Value],
        wrap: Callable[[Callable[[], Verdict]], Verdict] | None = None,
    ) -> Verdict:
        def search() -> Verdict:
            return self._search(run, candidates, memory, like)

        def taken() -> list[Value]:
            mask, log, values = wrap(search) if wrap else search()
            return [mask, log, *values]

        mask, log, *values = branch(
            condition, taken, lambda: [const(I64, 0), const(PTR, 0), *nothing(like)], rare=True
        )
        return Verdict(mask, log, values)

    def _search(self, run: Run, candidates: Sequence[int], memory: Memory, like: Sequence[Value]) -> Verdict:
        """The first run takes every shortcut. Each later one adds a candidate, which stays if it agrees."""
        log, count = memory.open(), len(_Search())

        def step(index: Value, *carried: Value) -> list[Value]:
            known, own = _Search(*carried[:count]), carried[count:]
            mask, is_first = known.mask, compare("eq", index, 0)
            for position, candidate in enumerate(candidates, 1):
                mask = select(compare("eq", index, position), apply("or", known.mask, candidate), mask)
            is_new = compare("ne", apply("and", apply("xor", mask, known.mask), known.hits), 0)
            is_repeat = both(
                compare("ne", known.met, 0), compare("eq", apply("and", mask, known.met), known.failed)
            )

            def attempt() -> list[Value]:
                values, state = run(mask, Context(log, known.most_steps))

                def first() -> list[Value]:
                    memory.record(log)
                    hits, most = select(state.alive, state.hits, 0), state.steps * _STEPS[1] + _STEPS[0]
                    return [
                        *known._replace(hits=hits, most_steps=most, singular=state.singular, peak=state.peak),
                        *values,
                    ]

                def later() -> list[Value]:
                    is_good = self._agrees(known, own, state, values, memory, log)
                    passed = known._replace(mask=mask, hits=apply("or", known.hits, state.hits))
                    failed = known._replace(failed=apply("and", mask, state.hits), met=state.hits)
                    return [*(select(is_good, a, b) for a, b in zip(passed, failed, strict=True)), *own]

                return branch(is_first, first, later)

            is_wanted = select(is_first, YES, select(is_repeat, NO, is_new))
            return branch(is_wanted, attempt, lambda: carried)

        found = repeat(len(candidates) + 1, step, [*_Search(), *nothing(like)])
        branch(compare("eq", found[0], 0), lambda: memory.close(log))
        return Verdict(found[0], log, found[count:])

    def _agrees(
        self,
        known: _Search,
        own: Sequence[Value],
        state: State,
        values: list[Value],
        memory: Memory,
        log: Value,
    ) -> Value:
        relative, rounding = (1e-3, 1e-5) if self.is_single else (1e-8, 1e-13)
        tolerance = Tolerance(const(F64, relative), apply("fmax", known.peak, state.peak) * rounding)
        is_good = both(state.alive, compare("sle", state.singular, known.singular))
        for a, b in zip(own, values, strict=True):
            if a.type.is_float:
                is_good = both(is_good, tolerance.admits(a, b))
            elif memory.is_strict:
                is_good = both(is_good, compare("eq", a, b))
        return memory.agrees(log, is_good, tolerance)
