"""Array values as formulas for one entry, so that an expression fuses into the loop that uses it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from libdescriptor.compiler.python import maths
from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.buffers import Buffer, one_of
from libdescriptor.compiler.python.code import Block, out, refuse
from libdescriptor.compiler.python.loops import Index, for_each, is_small, offset
from libdescriptor.compiler.python.scalars import ONE, ZERO, Scalar

Entry = Callable[[Index], Scalar]


class Formula:
    """An array that never changes. `at` writes the code for an entry, whose index must be in range."""

    def __init__(self, shape: Sequence[Scalar], kind: type, entry: Entry) -> None:
        self.shape, self.kind, self._entry, self._site = tuple(shape), kind, entry, out.site

    def at(self, index: Index) -> Scalar:
        def compute() -> Scalar:
            with out.at(self._site):
                return s.cast(self._entry(index), self.kind)

        return out.once((self, *((i.code, bool(i.picked)) for i in index)), compute)

    def entries(self) -> list[Scalar]:
        """All of an array of fixed size."""
        ranges = [[s.constant(i) for i in range(length.value)] for length in self.shape]
        return [self.at(index) for index in itertools.product(*ranges)]

    def viewed(self, shape: Sequence[Scalar], to_source: Callable[[Index], Index]) -> Formula:
        return Formula(shape, self.kind, lambda index: self.at(to_source(index)))


def listed(shape: Sequence[Scalar], kind: type, entries: Sequence[Scalar]) -> Formula:
    return Formula(shape, kind, lambda index: one_of(entries, offset(shape, index), kind))


def filled(shape: Sequence[Scalar], value: Scalar) -> Formula:
    return Formula(shape, value.kind, lambda _: value)


def computed(shape: Sequence[Scalar], kind: type, entry: Entry) -> Formula:
    """A formula that takes work. It is stored if it would be repeated, unless that takes n² entries."""
    formula = Formula(shape, kind, entry)
    key, home = ("stored", out.site.key, next(out.site.made)), out.block
    if is_small(shape):
        return listed(shape, kind, formula.entries())
    if sum(_extent(length) for length in shape) > 1:
        return formula
    if key in out.facts:
        return stored(formula)
    uses: dict[tuple[int | None, ...], list[Block]] = {}

    def watched(index: Index) -> Scalar:
        if out.block.is_live:
            earlier = uses.setdefault(tuple(i.value for i in index), [])
            loops = len(out.block.loops_since(home))
            if loops > sum(not i.is_constant for i in index) or any(block.is_live for block in earlier):
                out.learn(key)
                return s.read("0", kind)  # Its operands will be used just once, so they must not count this.
            earlier.append(out.block)
        return entry(index)

    return Formula(shape, kind, watched)


def _extent(length: Scalar) -> int:
    """The power of n that a length goes with."""
    if length.selection:
        return 2 if len(length.selection.shape) > 1 else max(1, _extent(length.selection.shape[0]))
    return 0 if length.is_constant else 1


def stored(formula: Formula) -> Formula:
    """The same values, worked out here and now."""
    if is_small(formula.shape):
        return listed(formula.shape, formula.kind, formula.entries())

    # An entry of a selection stays at the place that it was selected from, which is the same in all lanes.
    def depth(length: Scalar) -> int:
        return 1 + depth(length.selection.shape[0]) if length.selection and _extent(length) == 1 else 0

    def spread(index: Index) -> Index:
        places = []
        for length, i in zip(formula.shape, index, strict=True):
            for _ in range(depth(length)):
                length, i = length.selection.shape[0], length.selection.source(i)[0]
            places.append(i)
        return tuple(places)

    shape = list(formula.shape)
    for axis, length in enumerate(formula.shape):
        for _ in range(depth(length)):
            shape[axis] = shape[axis].selection.shape[0]
    buffer = Buffer(tuple(shape), formula.kind)
    if any(map(depth, formula.shape)):
        for_each(shape, lambda index: buffer.store(index, ZERO))
    for_each(formula.shape, lambda index: buffer.store(spread(index), formula.at(index)))
    return Formula(formula.shape, formula.kind, lambda index: buffer.load(spread(index), "fixed"))


def shown(shape: Sequence[Scalar]) -> str:
    lengths = [str(x.value) if x.is_constant else "n" if x.code == "n" else "…" for x in shape]
    return f"({', '.join(lengths)}{',' * (len(lengths) == 1)})"


def same_length(a: Scalar, b: Scalar, problem: str) -> Scalar:
    s.require(s.compare("==", a, b), problem, "IndexError")
    return b if b.is_constant or (b.selection and not a.selection and not a.is_constant) else a


def common_shape(shapes: Sequence[Index]) -> Index:
    problem = f"the shapes {' and '.join(map(shown, shapes))} don't match"
    result = [ONE] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, length in enumerate(shape, len(result) - len(shape)):
            if length.value != 1:
                result[axis] = (
                    length if result[axis].value == 1 else same_length(result[axis], length, problem)
                )
    return tuple(result)


def spread_at(formula: Formula, index: Index) -> Scalar:
    """The entry that broadcasting puts at this index of a larger array."""
    own = index[len(index) - len(formula.shape) :]
    return formula.at(tuple(ZERO if x.value == 1 else i for x, i in zip(formula.shape, own, strict=True)))


def broadcast(formula: Formula, shape: Index) -> Formula:
    problem = f"an array of shape {shown(formula.shape)} doesn't fit the shape {shown(shape)}"
    extra = max(len(formula.shape) - len(shape), 0)
    if any(length.value != 1 for length in formula.shape[:extra]):
        refuse(problem)
    for length, wanted in zip(reversed(formula.shape), reversed(shape), strict=False):
        if length.value != 1:
            same_length(length, wanted, problem)
    return Formula(shape, formula.kind, lambda index: spread_at(formula, (ZERO,) * extra + index))


def elementwise(function: Callable[..., Scalar], *operands: Formula, is_cheap: bool = False) -> Formula:
    shape = common_shape([x.shape for x in operands])
    with out.trial():
        samples = (s.unknown(out.name("t"), x.kind) if x.shape else x.at(()) for x in operands)
        kind = function(*samples).kind

    def entry(index: Index) -> Scalar:
        values = [spread_at(x, index) for x in operands]
        pair = [i for i, length in zip(index, shape, strict=True) if not length.is_constant]
        if function is not maths.sqrt or len(pair) != 2:
            return function(*values)
        # A neighbour's distance from itself is always 0, so the root's infinite slope must not count.
        is_zero = s.both(s.compare("<=", values[0], ZERO), s.compare(">=", values[0], ZERO))
        return s.choose(s.both(s.compare("==", *pair), is_zero), lambda: ZERO, lambda: function(*values))

    return (Formula if is_cheap and not is_small(shape) else computed)(shape, kind, entry)


def where(condition: Formula, first: Formula, second: Formula) -> Formula:
    def entry(index: Index) -> Scalar:
        sides = (lambda side=side: spread_at(side, index) for side in (first, second))
        return s.choose(spread_at(condition, index), *sides)

    shape = common_shape([condition.shape, first.shape, second.shape])
    return computed(shape, s.widest(first.kind, second.kind), entry)
