"""Deciding each check: prove it, or else test it once for its loop, or else test it where it stands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial, reduce

from libdescriptor.compiler.frontend.induction import Sum
from libdescriptor.compiler.frontend.operands import resize
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, branch, compare, effect, into
from libdescriptor.compiler.ir.nodes import I1, I64, Function, Op, Value, const, number
from libdescriptor.compiler.ir.rewrite import expand
from libdescriptor.compiler.kernels.safety.cases import Cases
from libdescriptor.compiler.kernels.safety.ranges import LONGEST_LOOP, Ranges, failing_side, times

_FITS = 1 << 62
_BEFORE, _PAST = "before the start of", "past the end of"


def fail_if(condition: Value, message: str, kind: str) -> None:
    branch(condition, lambda: effect("fail", [], message=message, kind=kind).results)


def check_divisions(function: Function) -> None:
    """`k % n` for an atom with no neighbours would otherwise kill the process."""

    def rule(op: Op) -> None:
        if op.name in ops.DIVISIONS and number(op.args[1]) in (None, 0, -1):
            fail_if(compare("eq", op.args[1], 0), "divides an integer by zero", "undefined")
            if op.name[0] == "s":
                least = compare("eq", op.args[0], -(1 << op.result.type.bits - 1))
                overflows = apply("and", least, compare("eq", op.args[1], -1))
                fail_if(overflows, "divides the most negative integer by -1", "undefined")

    expand(function.body, rule)


def decide_checks(ranges: Ranges) -> None:
    """Replace each `within`, and thin out the tests that lead to a `fail`."""
    _Checks(ranges).run()


@dataclass
class _Record:
    """The accesses of one line that differ only by constant offsets, and so share a test."""

    first: Op
    start: Sum
    loop: Op | None  # The test stands before this loop.
    offsets: list[int] = field(default_factory=list)
    unsure: set[str] = field(default_factory=set)


class _Checks:
    def __init__(self, ranges: Ranges) -> None:
        self.ranges, self.cases = ranges, Cases(ranges)
        self.before: defaultdict[Op, list[Op]] = defaultdict(list)
        self.passed: dict[Op, bool] = {}  # Tests that are no longer needed, with their safe outcome.
        self.loop: Op | None = None  # The one that runs the op in hand on every iteration.
        self.homes = {op: block for block in ranges.function.body.blocks() for op in block.ops}
        self.records: dict[Hashable, _Record] = {}

    def run(self) -> None:
        body = self.ranges.function.body
        loops = {inner: op for op in body.walk() if op.name == "for" for inner in op.blocks[0].ops}
        for op in self.ranges.walk():
            self.loop = loops.get(op)
            if op.name == "within":
                self._access(op)
            elif (outcome := failing_side(op)) is not None and self._test(op, not outcome):
                self.passed[op] = not outcome
        for record in self.records.values():
            self._build(record)
        flagged = (op for op in body.walk() if "flags" in op.attrs)
        trusted = {op for op in flagged if op.result not in self.ranges.form(op.result).terms}
        for block in list(body.blocks()):
            block.ops = [x for op in block.ops for x in (*self.before[op], op) if x.name != "within"]
        for op in body.walk():
            if op in self.passed:
                op.args = [const(I1, self.passed[op])]
            elif op not in trusted:
                # LLVM would take it that the sum doesn't overflow, and so drop a check that it doesn't.
                op.attrs.pop("flags", None)

    def _holds(self, form: Sum) -> bool:
        if self.ranges.proves(form):
            return True
        values = self.cases.possible(form)
        return values is not None and values.min(initial=0) >= 0

    def _access(self, op: Op) -> None:
        position, length, size = op.args
        start, width, room = self.ranges.modular(position), self.ranges.form(length), self.ranges.form(size)
        sides = {_BEFORE: start, _PAST: room.plus(start, -1).plus(width, -1)}
        unsure = {side for side, form in sides.items() if not self._holds(form)}
        if not unsure and self.ranges.proves(width):
            return
        if width.terms or not 0 <= width.constant < _FITS:
            with into(self.before[op], op.location):
                bad = apply("or", compare("ugt", position, size), compare("ugt", length, size - position))
                fail_if(bad, _message(op, unsure), "bounds")
            return
        line, nearby = op.location and op.location[:2], start.constant >> 20
        key = self.homes[op], size, frozenset(start.terms.items()), nearby, line, op.attrs["verb"]
        loop = self.loop if self._moves_evenly(start) and self._is_invariant(size) else None
        record = self.records.setdefault(key, _Record(op, start, loop))
        record.offsets += [start.constant, start.constant + width.constant]
        record.unsure |= unsure
        for side in unsure if self._is_exact(start) else ():
            self.ranges.assume(sides[side])
            if loop is not None and (step := sides[side].terms.get(loop.blocks[0].params[0], 0)):
                # The test was of the worst iteration, which may settle what inner loops reach.
                worst = self.ranges.form(loop.args[0]).shifted(-1) if step < 0 else Sum({})
                self.ranges.assume(sides[side].plus(worst.plus(Sum({loop.blocks[0].params[0]: -1})), step))

    def _build(self, record: _Record) -> None:
        (position, _, size), loop = record.first.args, record.loop
        low, high = min(record.offsets), max(record.offsets)
        with into(self.before[loop or record.first], record.first.location):
            if loop is None:
                starts = [position + (low - record.start.constant)]
            else:
                # It is within bounds all the way if it is at both ends.
                step = record.start.terms.get(loop.blocks[0].params[0], 0)
                sides = record.unsure if self._is_exact(record.start) else {_BEFORE, _PAST}
                ends = sorted({step != 0 and (side == _PAST) == (step > 0) for side in sides})
                starts = [self._value(Sum(record.start.terms, low), loop, last) for last in ends]
                size = self._value(self.ranges.form(size), loop, False)
            # A size that is negative has stopped the kernel where it was allocated.
            limit = apply("smax", size - (high - low - 1), 0)
            bad = reduce(partial(apply, "or"), (compare("uge", x, limit) for x in starts))
            fail_if(_if_it_runs(loop, bad) if loop else bad, _message(record.first, record.unsure), "bounds")

    def _test(self, op: Op, safe: bool) -> bool:
        """Whether a test that leads to a `fail` can go."""
        condition, failure = op.args[0], op.blocks[safe].ops[0]
        if self.ranges.decides(condition, safe):
            return True
        outcomes = self.cases.possible(self.ranges.form(condition))
        if outcomes is not None and (outcomes == safe).all():
            return True
        forms = self.ranges.meaning(condition, safe) or self._counting_up(condition, safe)
        unsure = [form for form in forms or () if not self._holds(form)]
        # What the source itself throws must come in the source's order.
        if forms is None or failure.attrs["kind"] != "bounds" or not all(map(self._can_hoist, unsure)):
            return False
        for form in unsure:
            assert self.loop is not None
            with into(self.before[self.loop], failure.location):
                least = self._value(form, self.loop, form.terms.get(self.loop.blocks[0].params[0], 0) < 0)
                fail_if(_if_it_runs(self.loop, compare("slt", least, 0)), failure.attrs["message"], "bounds")
        return True

    def _counting_up(self, condition: Value, safe: bool) -> list[Sum] | None:
        """LLVM tests `i < size` as `i != size`, where i goes up by one from below."""
        gaps = self.ranges.meaning(condition, not safe) if self.loop else None
        test = condition.op
        if self.loop is None or not gaps or test is None or test.attrs["predicate"] not in ("eq", "ne"):
            return None
        index = self.loop.blocks[0].params[0]
        for gap in gaps if (test.attrs["predicate"] == "ne") == safe else ():
            first = gap.plus(Sum({index: 1}))
            if gap.terms.get(index) == -1 and self._can_hoist(gap) and self.ranges.proves(first):
                return [gap.shifted(-1)]
        return None

    # Once for a loop

    def _is_invariant(self, value: Value) -> bool:
        form = self.ranges.form(value)
        return (
            self.loop is not None
            and self._moves_evenly(form)
            and self.loop.blocks[0].params[0] not in form.terms
        )

    def _moves_evenly(self, form: Sum) -> bool:
        """Whether the loop changes it only by its index, and never by enough to wrap."""
        if self.loop is None:
            return False
        rank, index = self.ranges.rank, self.loop.blocks[0].params[0]
        travel = self.ranges.span(times(self.ranges.form(index), abs(form.terms.get(index, 0))))[1]
        return all(rank[x] <= rank[index] for x in form.terms) and travel < _FITS

    def _can_hoist(self, form: Sum) -> bool:
        return self._moves_evenly(form) and max(map(abs, self.ranges.span(form))) < _FITS

    def _is_exact(self, position: Sum) -> bool:
        """Whether it is too small to wrap all the way round, and back into its object."""
        return max(map(abs, self.ranges.span(position))) < 3 * _FITS

    @staticmethod
    def _value(form: Sum, loop: Op, last: bool) -> Value:
        """A sum in a loop's first or last iteration, built at the cursor."""
        total: Value = const(I64, form.constant)
        for atom, factor in form.terms.items():
            if atom is not loop.blocks[0].params[0]:
                total = total + resize(atom, I64, atom.type != I1) * factor
            elif last:
                total = total + (apply("smin", loop.args[0], LONGEST_LOOP) - 1) * factor
        return total


def _if_it_runs(loop: Op, condition: Value) -> Value:
    return apply("and", compare("sgt", loop.args[0], 0), condition)


def _message(access: Op, unsure: set[str]) -> str:
    return f"{access.attrs['verb']} {min(unsure) if len(unsure) == 1 else 'outside'} {access.attrs['what']}"
