"""Finding the branches that a function takes only where a varied float equals something."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from libdescriptor.compiler.analysis.activity import Activity
from libdescriptor.compiler.analysis.flow import Flow, Node, closure, may_be_same
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import I1, Const, Op, Value, is_undef, number
from libdescriptor.compiler.ir.symbols import is_system_file

ROOTS = ops.words("sqrt cbrt hypot pow")  # They may be 0 where their slope is infinite or undefined.
_FLT_MIN = 2.0**-126
_TINY = {32: 1e-30, 64: 1e-290}  # The smallest float, divided by epsilon, as LAPACK has it.
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


class Equality(NamedTuple):
    """A comparison that gives `outcome` only where `value` is `other`, or is at most `other` in size."""

    value: Value
    other: Value
    outcome: bool
    is_bound: bool


@dataclass(eq=False)
class Shortcut:
    """`op` is an `if` or a `select` that `tests` decide, or else a test whose uses belong together.

    A `near` shortcut is judged by what it makes itself, each time that it is met. A `far` one is
    judged by the outputs of the whole function.
    """

    op: Op
    tests: list[Op]
    near: bool
    far: bool


def is_logic(op: Op) -> bool:
    return op.name in ("and", "or", "xor", "select") and op.result.type == I1


def read_equality(op: Op) -> Equality | None:
    """A bound of zero is an equality only if the value can't be negative."""
    if op.name != "fcmp" or op.attrs.get("settled"):
        return None
    (x, y), relation = op.args, op.attrs["predicate"][1:]
    if isinstance(x, Const):
        x, y, relation = y, x, _MIRRORED.get(relation, relation)
    limit = number(y)
    if relation in ("eq", "ne"):
        return Equality(x, y, relation == "eq", False) if math.isfinite(limit or 0) else None
    if relation not in _MIRRORED or limit is None or (limit == 0 and relation in ("lt", "ge")):
        return None
    is_tiny = 0 <= limit <= _TINY.get(x.type.bits, 0) or limit == _FLT_MIN
    return Equality(x, y, relation[0] == "l", True) if is_tiny else None


class Equalities:
    def __init__(self, activity: Activity) -> None:
        self.activity = activity
        self.flow = Flow(activity)
        self._users: defaultdict[Value, list[Op | None]] = defaultdict(list)
        for function in (activity.pointers.root, *activity.involved):
            for block in function.body.blocks():
                for op in block.ops:
                    for value in op.args:
                        self._users[value].append(op)
                for value in block.yields:
                    self._users[value].append(None)
        found = ((op, read_equality(op)) for op in activity.walk())
        self.tests = {op: test for op, test in found if test and self._matters(op, test)}

    @cached_property
    def roots(self) -> set[Node]:
        """The values that may be a root or a power, as it was made."""
        made = (op.result for op in self.activity.walk() if op.name in ROOTS)
        return self.flow.copies_of(x for x in made if x in self.activity.varied)

    @cached_property
    def _useful(self) -> list[Node] | None:
        """The inputs that reach an output. None stands for all."""
        has_rules = any(op.attrs.keys() & {"custom", "library"} for op in self.activity.walk())
        return None if has_rules else self.flow.inputs(self.flow.outputs)

    def _matters(self, op: Op, test: Equality) -> bool:
        if self.activity.varied.isdisjoint(op.args):
            return False
        if test.is_bound and number(test.other) == 0 and not self._is_size(test.value):
            return False
        # `x == max(x, y)` holds over a whole range, and at a tie it tells which one was chosen.
        if not isinstance(test.other, Const) and any(map(_is_extreme, closure(self.flow.copies, op.args))):
            return False
        # A number that only ever chooses is a flag.
        useful = self._useful
        return useful is None or any(may_be_same(x, y) for x in self.flow.inputs(op.args) for y in useful)

    def _is_size(self, value: Value) -> bool:
        """Whether it is a sum of squares, of absolute values or of roots."""
        terms: list[Node] = [value]
        for term in terms:
            op = term.op if isinstance(term, Value) else None
            if isinstance(term, Const):
                if (term.value or 0) < 0:
                    return False
            elif not op or not (op.name in ("fabs", "sqrt", "hypot") or is_square(op)):
                parts = op.args if op and op.name == "fadd" else self.flow.copies.get(term)
                is_given = not isinstance(term, Value) and term[0].kind != "alloc"
                if not parts or is_given or (op and op.name == "fneg") or len(terms) > 200:
                    return False
                terms += [x for x in parts if x not in terms]
        return True

    def _decided(self, test: Op) -> tuple[dict[Op, int | None], bool]:
        """The branches that a test decides, each with its general side, and whether it has no other use."""
        found: dict[Op, int | None] = {}
        pending, is_all = [(test.result, int(self.tests[test].outcome))], True
        for condition, side in pending:
            for user in self._users[condition]:
                if user is not None and is_logic(user):
                    flips = user.name == "xor" or (
                        user.name == "select"
                        and user.args[0] is condition
                        and (number(user.args[1]) == 0 or number(user.args[2]) == 1)
                    )
                    if (user.result, side ^ flips) not in pending:
                        pending.append((user.result, side ^ flips))
                elif user is not None and user.name in ("if", "select"):
                    found[user] = side if found.get(user, side) == side else None
                else:
                    is_all = False
        return found, is_all

    def _breaks_a_tie(self, test: Op) -> bool:
        """Whether its line, or the standard algorithm that calls it, also orders the same two variables."""
        if test.location is None or any(isinstance(x, Const) for x in test.args):
            return False
        others = (op for op in self._users[test.args[0]] if op and op.name == "fcmp")
        return any(
            set(op.args) == set(test.args)
            and op.attrs["predicate"][1:] in _MIRRORED
            and op.location is not None
            and (op.location[:2] == test.location[:2] or is_system_file(op.location.file))
            for op in others
        )

    def shortcuts(self) -> list[Shortcut]:
        """Outer ones come before those that they hold."""
        found: dict[Op, Shortcut] = {}
        for test, equality in self.tests.items():
            decided, is_all = self._decided(test)
            if self._breaks_a_tie(test) and not any(map(_computes, decided)):
                continue
            open_sides = {
                op: x for op, x in decided.items() if x is None or not _is_hopeless(op, x, equality)
            }
            # A constant is no general form of something that varies, even where they meet.
            if is_all and all(
                side is not None and _is_constant(op, side) and not _is_constant(op, 1 - side)
                for op, side in open_sides.items()
            ):
                continue
            # What one branch leaves undefined, or a tape unwritten, the next must not read.
            is_tied = test.attrs.get("repeated") or any(is_undef(x) for op in decided for x in _chosen(op))
            # Nor may one go without a check that another makes.
            checks = (x for op in decided for block in op.blocks for x in block.walk() if x.name == "fail")
            is_tied = is_tied or (len(decided) > 1 and any(checks))
            is_plain = all(x.type.is_float for op in decided for x in op.results)
            is_whole = is_tied or not is_all or not is_plain
            if is_whole and (open_sides or not is_all):
                found[test] = Shortcut(test, [test], near=False, far=True)
            for op, side in {} if is_tied else open_sides.items():
                is_near = op.name == "if" or op.result.type.is_float
                shortcut = found.setdefault(op, Shortcut(op, [], is_near, far=False))
                shortcut.tests.append(test)
                is_evident = (
                    len(open_sides) == 1 and side is not None and self._is_evident(op, side, equality)
                )
                shortcut.far |= not is_whole and not is_evident
        return [found[op] for op in self.activity.walk() if op in found]

    def _is_evident(self, op: Op, side: int, equality: Equality) -> bool:
        """Whether a smooth function needs both sides to make the same.

        Not so for a reflection, which may be skipped as a whole, nor for scratch, nor for a
        term that is left out because it will be multiplied by zero.
        """
        inside = [x for block in op.blocks for x in block.walk()]
        for inner in inside:
            if inner.name in ops.WRITES:
                is_scratch = any(r.kind == "alloc" for r in self.activity.pointers[inner.args[0]])
                if is_scratch or not (inner.name == "memset" or inner.args[1].type.is_float):
                    return False
            elif inner.name in ("call", "opaque"):
                return False
        if equality.is_bound or equality.value in self.roots or self._is_size(equality.value):
            return False
        pairs = zip(_side(op, side), _side(op, 1 - side), strict=True)
        if any(isinstance(own, Const) and not _vanishes(general, equality) for general, own in pairs):
            return False
        used = [x for inner in op.blocks[side].walk() for x in inner.args] if op.blocks else []
        used += _side(op, side)
        return equality.value in used or any(equality.value in made.args for made in arithmetic(used))


def is_square(op: Op) -> bool:
    return op.name == "fmul" and op.args[0] is op.args[1]


def arithmetic(values: Iterable[Value], most: int = 200) -> list[Op]:
    """The float arithmetic that makes these values, nearest first."""
    found: dict[Op, None] = {}
    pending = list(values)
    for value in pending:
        op = value.op
        if op and op.name in ops.PURE and value.type.is_float and op not in found and len(found) < most:
            found[op] = None
            pending += op.args
    return list(found)


def _is_extreme(node: Node) -> bool:
    op = node.op if isinstance(node, Value) else None
    if op is None or op.name != "select":
        return op is not None and op.name in ("fmin", "fmax", "fminimum", "fmaximum")
    test = op.args[0].op
    return bool(test and test.name == "fcmp" and test.attrs["predicate"][1:] in _MIRRORED) and not set(
        made_by(op.args[0], "fcmp")
    ).isdisjoint(op.args)


def _side(op: Op, side: int) -> list[Value]:
    return op.blocks[side].yields if op.blocks else [op.args[1 + side]]


def _chosen(op: Op) -> list[Value]:
    return _side(op, 0) + _side(op, 1)


def _computes(branch: Op) -> bool:
    """Whether it holds float arithmetic, or chooses among its results."""
    inside = [x for block in branch.blocks for x in block.walk()]
    chosen = (x for op in (branch, *inside) if op.name in ("if", "select") for x in _chosen(op))
    return any(
        op.name == "call" or (op.name in ops.PURE - {"select"} and op.result.type.is_float)
        for op in (*inside, *arithmetic(chosen))
    )


def _is_constant(op: Op, side: int) -> bool:
    steps = op.blocks[side].walk() if op.blocks else ()
    is_idle = all(x.name in ops.PURE or x.name in ("load", "if", "fail") for x in steps)
    return is_idle and all(x.type.is_float and _is_flat(x) for x in _side(op, side))


def _is_flat(value: Value) -> bool:
    """Whether it is a constant, a choice between constants, or made from an integer."""
    op = value.op
    if op is not None and op.name in ("if", "select"):
        return all(_is_flat(_side(op, side)[op.results.index(value)]) for side in (0, 1))
    return isinstance(value, Const) or (op is not None and op.name in ("sitofp", "uitofp"))


def _vanishes(value: Value, equality: Equality, depth: int = 0) -> bool:
    """Whether it is plainly zero at equality."""
    if value is equality.value:
        return equality.is_bound or number(equality.other) == 0
    op = value.op
    if op is not None and op.name == "fsub":
        return set(op.args) == {equality.value, equality.other}
    passes = op is not None and op.name in ("fmul", "fneg", "fabs", "sqrt") and depth < 4
    return op is not None and passes and any(_vanishes(x, equality, depth + 1) for x in op.args)


def _is_hopeless(op: Op, side: int, equality: Equality) -> bool:
    """Whether the general side plainly fails at equality, or is singular."""
    if op.blocks:
        steps = op.blocks[side].ops
    else:
        steps = arithmetic(_side(op, side))
        steps = [] if any(x.name == "select" for x in steps) else steps
    singular = (x for x in steps if x.name in ("fdiv", "log") and _vanishes(x.args[-1], equality))
    return any(x.name == "fail" for x in steps) or any(singular)
