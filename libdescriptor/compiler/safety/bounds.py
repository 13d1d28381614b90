"""Deciding each check: prove it, or else test it once for its loop, or else test it where it stands."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from libdescriptor.compiler.safety.cases import Cases
from libdescriptor.compiler.safety.ranges import LONGEST_LOOP, Ranges, failing_side, times
from libdescriptor.frontend.induction import Sum
from libdescriptor.frontend.operands import resize
from libdescriptor.ir import ops
from libdescriptor.ir.build import apply, branch, compare, effect, into, select
from libdescriptor.ir.nodes import I1, I64, Function, Op, Value, const, number
from libdescriptor.ir.rewrite import expand

_FITS = 1 << 62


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


class _Checks:
    def __init__(self, ranges: Ranges) -> None:
        self.ranges, self.cases = ranges, Cases(ranges)
        self.before: defaultdict[Op, list[Op]] = defaultdict(list)
        self.passed: dict[Op, bool] = {}  # Tests that are no longer needed, with their safe outcome.
        self.loop: Op | None = None  # The one that runs the op in hand on every iteration.

    def run(self) -> None:
        body = self.ranges.function.body
        loops = {inner: op for op in body.walk() if op.name == "for" for inner in op.blocks[0].ops}
        trusted = set()
        for op in self.ranges.walk():
            self.loop = loops.get(op)
            if op.name == "within":
                self._access(op)
            elif (outcome := failing_side(op)) is not None and self._test(op, not outcome):
                self.passed[op] = not outcome
        for op in body.walk():
            if "flags" in op.attrs and op.result not in self.ranges.form(op.result).terms:
                trusted.add(op)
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
        start, width, room = map(self.ranges.form, op.args)
        verb, what = op.attrs["verb"], op.attrs["what"]
        sides = {
            f"{verb} before the start of {what}": start,
            f"{verb} past the end of {what}": room.plus(start, -1).plus(width, -1),
        }
        unsure = {message: form for message, form in sides.items() if not self._holds(form)}
        is_length_sure = self.ranges.proves(width)
        if is_length_sure:
            for message, form in list(unsure.items()):
                if self._hoist(form, op, lambda bad: fail_if(bad, message, "bounds")):  # noqa: B023
                    del unsure[message]
        if unsure or not is_length_sure:
            with into(self.before[op], op.location):
                if is_length_sure and self.ranges.proves(room.plus(width, -1)):
                    bad = compare("ugt", position, size - length)
                else:
                    bad = apply("or", compare("ugt", position, size), compare("ugt", length, size - position))
                fail_if(bad, next(iter(unsure)) if len(unsure) == 1 else f"{verb} outside {what}", "bounds")
        for form in unsure.values():
            self.ranges.assume(form)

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
            self._hoist(form, failure, lambda bad: fail_if(bad, failure.attrs["message"], "bounds"))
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

    def _split(self, form: Sum) -> tuple[Value | None, Sum] | None:
        """The sum as a value of any size, such as a container's, plus terms that can't overflow."""
        for large in (None, *(x for x, factor in form.terms.items() if factor == 1)):
            rest = form if large is None else form.plus(Sum({large: 1}), -1)
            parts = [Sum({x: factor}) for x, factor in rest.terms.items()]
            if abs(rest.constant) + sum(max(map(abs, self.ranges.span(part))) for part in parts) < _FITS:
                return large, rest
        return None

    def _can_hoist(self, form: Sum) -> bool:
        if self.loop is None:
            return False
        rank, index = self.ranges.rank, self.loop.blocks[0].params[0]
        return all(rank[x] <= rank[index] for x in form.terms) and self._split(form) is not None

    def _hoist(self, form: Sum, op: Op, check: Callable[[Value], None]) -> bool:
        """Test before the loop that a sum is at least 0, in the iteration in which it is least."""
        if self.loop is None or not self._can_hoist(form):
            return False
        large, rest = self._split(form) or (None, form)
        count, index = self.loop.args[0], self.loop.blocks[0].params[0]
        with into(self.before[self.loop], op.location):
            worst = apply("smin", count, LONGEST_LOOP) - 1 if form.terms.get(index, 0) < 0 else const(I64, 0)

            def value(atom: Value) -> Value:
                return worst if atom is index else resize(atom, I64, atom.type != I1)

            needed = times(rest, -1)
            total = sum((value(x) * k for x, k in needed.terms.items()), start=const(I64, needed.constant))
            short = compare("slt", const(I64, 0) if large is None else value(large), total)
            check(select(compare("sgt", count, 0), short, 0))
        self.ranges.assume(form)
        return True
