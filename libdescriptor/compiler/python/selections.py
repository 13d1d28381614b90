"""What a boolean mask or `triu_indices` picks: an axis that loops run through, with no list of indices."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from libdescriptor.compiler.python import scalars as s
from libdescriptor.compiler.python.buffers import Buffer
from libdescriptor.compiler.python.code import out
from libdescriptor.compiler.python.formulas import Formula
from libdescriptor.compiler.python.loops import Body, Index, along, counted, for_each, plain, size_of
from libdescriptor.compiler.python.scalars import ZERO, Scalar

# Runs a body for each selected index. Given a position in a one-dimensional source, it stops before that.
Visit = Callable[[Body, Scalar | None], None]


class Selection:
    """Some indices of an array of this `shape`, in C order.

    If anything asks for one by its position, as a user's loop does, the next run lists them after all.
    """

    def __init__(self, shape: Index, visit: Visit) -> None:
        self.shape, self._visit = shape, visit
        self._key = ("listed", out.site.key)
        count = out.name("v")
        out.line(f"long {count} = 0;")
        visit(lambda _: out.line(f"++{count};"), None)
        self.length = s.read(count, int, low=0, high=size_of(shape).high)
        self.is_listed = self._key in out.facts
        if self.is_listed:
            self._lists = [Buffer((self.length,), int) for _ in shape]
            self.each(self._list)
        else:
            self.length = replace(self.length, selection=self)

    def _list(self, position: Scalar) -> None:
        for buffer, source in zip(self._lists, self.source(position), strict=True):
            buffer.store((position,), source)

    def each(self, body: Callable[[Scalar], object], before: Scalar | None = None) -> None:
        count = out.name("v")
        out.line(f"long {count} = 0;")
        below = frozenset([self.length.code, *([before.code] if before else [])])

        def step(index: Index) -> None:
            body(s.read(f"{count}++", int, low=0, high=self.length.high, below=below, picked=(self, index)))

        self._visit(step, before and before.picked[1][0])

    def source(self, position: Scalar) -> Index:
        if position.picked and position.picked[0] is self:
            return position.picked[1]
        if self.is_listed:
            found = (x.load((position,), "fixed") for x in self._lists)
            return tuple(
                replace(i, low=0, high=x.high, below=frozenset([x.code]))
                for i, x in zip(found, self.shape, strict=True)
            )
        out.learn(self._key)
        return tuple(s.read("0", int) for _ in self.shape)

    def at_source(self, index: Index) -> Scalar:
        """A stand-in for the position of a selected index. If it is used as a number, we need the list."""
        return replace(s.unknown(out.uncounted(self._key), int, low=0), picked=(self, index))

    def indices(self) -> list[Formula]:
        """As `np.nonzero` gives them."""

        def entry(axis: int, index: Index) -> Scalar:
            return self.source(index[0])[axis]

        return [Formula((self.length,), int, partial(entry, axis)) for axis in range(len(self.shape))]


def where_true(mask: Formula) -> Selection:
    """Equal masks share a selection, so `d[d < c]` and `r[d < c]` have one length and one loop."""

    def visit(body: Body, before: Scalar | None) -> None:
        def test(index: Index) -> None:
            with out.nested(f"if ({s.cast(mask.at(index), bool).code})"):
                body(index)

        if len(mask.shape) == 1:
            along(mask.shape[0], lambda i: test((i,)), before)
        else:
            for_each(mask.shape, test)

    with out.trial():
        mark = mask.at(tuple(_any_position(length, axis) for axis, length in enumerate(mask.shape))).mark
    return out.once(("mask", mark, *(x.code for x in mask.shape)), lambda: Selection(mask.shape, visit))


def _any_position(length: Scalar, axis: int) -> Scalar:
    position = s.unknown(f"any_{length.code}_{axis}", int, low=0)
    if not length.selection:
        return position
    sources = tuple(_any_position(x, 10 * axis + i) for i, x in enumerate(length.selection.shape, 10))
    return replace(position, picked=(length.selection, sources))


def triangle(rows: Scalar, columns: Scalar, diagonal: Scalar, is_upper: bool) -> Selection:
    if rows.selection or columns.selection:
        sign = ">=" if is_upper else "<="
        return where_true(
            Formula((rows, columns), bool, lambda i: s.compare(sign, i[1], s.add(i[0], diagonal)))
        )

    def visit(body: Body, _: Scalar | None) -> None:
        def row(i: Scalar) -> None:
            edge = s.add(plain(i), diagonal)
            if is_upper:
                block, j = counted(s.larger(edge, ZERO), columns)
            else:
                block, j = counted(ZERO, s.smaller(s.add(edge, s.ONE), columns))
            with out.inside(out.attach(block)):
                body((i, j))

        along(rows, row)

    key = ("triangle", rows.code, columns.code, diagonal.code, is_upper)
    return out.once(key, lambda: Selection((rows, columns), visit))
