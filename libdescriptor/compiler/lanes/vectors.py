"""Building blocks of widened code: masks, and memory at addresses that differ between lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from libdescriptor.compiler.ir.build import (
    accumulate,
    branch,
    cast,
    compare,
    emit,
    iterate,
    load,
    negate,
    offset,
    select,
    store,
)
from libdescriptor.compiler.ir.nodes import I32, Const, Type, Value, const

_MOST_TO_REDUCE = 4  # Lanes. With more, it is quicker to pick the first than to find the largest.


def splat(value: Value, lanes: int) -> Value:
    if value.type.lanes == lanes:
        return value
    wide = value.type.wide(lanes)
    return Const(wide, value.value) if isinstance(value, Const) else emit("splat", [value], wide)


def both(mask: Value, condition: Value) -> Value:
    """Not `and`: in a dead lane the condition may be poison to LLVM, which would spread."""
    return select(mask, condition, 0)


def any_lane(mask: Value) -> Value:
    return compare("ne", cast_mask(mask), 0)


def cast_mask(mask: Value) -> Value:
    return emit("bitcast", [mask], Type("int", mask.type.lanes))


def largest(value: Value, mask: Value, floor: int = -(2**63)) -> Value:
    return emit("reduce", [select(mask, value, floor)], value.type.scalar, by="smax")


def one_of(value: Value, mask: Value) -> Value:
    """That of any lane in the mask, which has at least one."""
    if mask.type.lanes <= _MOST_TO_REDUCE:
        return largest(value, mask)
    first = emit("intrinsic", [cast("zext", cast_mask(mask), I32)], I32, name="llvm.cttz", flag=False)
    return emit("extract", [value, first], value.type.scalar)


def lane(vector: Value, index: int) -> Value:
    return emit("extract", [vector, const(I32, index)], vector.type.scalar)


def _shuffle(a: Value, b: Value, lanes: Sequence[int]) -> Value:
    return emit("shuffle", [a, b], a.type.wide(len(lanes)), lanes=tuple(lanes))


def write_lanes(name: str, pointer: Value, value: Value, mask: Value | None) -> None:
    """Store or accumulate a vector. The gang owns the memory, so dead lanes' values may be rewritten."""
    if mask is None:
        (store if name == "store" else accumulate)(pointer, value)
    else:
        store(pointer, _written(name, load(value.type, pointer), value, mask))


def _written(name: str, old: Value, value: Value, mask: Value) -> Value:
    return select(mask, value if name == "store" else old + value, old)


def for_each_distinct(
    offsets: Value, mask: Value, types: list[Type], visit: Callable[[Value, Value], list[Value]]
) -> list[Value]:
    """Call `visit(offset, lanes)` once for each offset that some lanes have, and blend its results.

    Lanes that fill arrays of their own are seldom more than a few entries apart. So with eight lanes, a
    handful of masked vector accesses measures quicker than the processors' gathers and scatters.
    """

    def turn(_: Value, left: Value, *found: Value) -> list[Value]:
        leader = one_of(offsets, left)
        agree = compare("eq", offsets, splat(leader, mask.type.lanes))
        lanes, left = both(left, agree), both(left, negate(agree))
        blended = [select(lanes, new, old) for new, old in zip(visit(leader, lanes), found, strict=True)]
        return [any_lane(left), left, *blended]

    return iterate(turn, [mask, *(const(type, 0) for type in types)])[1:]


class Scattered(NamedTuple):
    """The addresses `base + offsets` of the lanes in `mask`: at least one.

    Lanes often agree although no analysis can tell, as when all neighbours are of one species.
    A read tests for that first, and otherwise loads each lane's record and transposes.
    """

    base: Value
    offsets: Value
    mask: Value

    @property
    def width(self) -> int:
        return self.mask.type.lanes

    def leader(self) -> Value:
        return one_of(self.offsets, self.mask)

    def disagree(self) -> Value:
        return any_lane(both(self.mask, compare("ne", self.offsets, splat(self.leader(), self.width))))

    def _each_lane(self) -> list[Value]:
        """An address for every lane that is safe to use."""
        safe = select(self.mask, self.offsets, splat(self.leader(), self.width))
        return [offset(self.base, lane(safe, i)) for i in range(self.width)]

    def _own_elements(self, type: Type) -> list[Value]:
        return [offset(row, i * type.size) for i, row in enumerate(self._each_lane())]

    def read_own(self, type: Type) -> Value:
        """From per-lane memory, one lane after another."""
        return _transposed([load(type, address) for address in self._own_elements(type)])[0]

    def write_own(self, name: str, value: Value) -> None:
        """As `write_lanes`, one lane after another."""
        new = _written(name, self.read_own(value.type.scalar), value, self.mask)
        for index, address in enumerate(self._own_elements(value.type.scalar)):
            store(address, lane(new, index))

    def add_shared(self, value: Value) -> None:
        """One lane after another, since their addresses may be equal."""
        terms = select(self.mask, value, -0.0)
        for index, address in enumerate(self._each_lane()):
            accumulate(address, lane(terms, index))

    def read_shared(self, type: Type, starts: list[int], align: int) -> list[Value]:
        """The fields at ascending `starts` of one record per lane."""

        def together() -> list[Value]:
            record = offset(self.base, self.leader())
            return [splat(load(type, offset(record, at), align), self.width) for at in starts]

        def apart() -> list[Value]:
            records, fields = self._each_lane(), dict[int, Value]()
            for at in starts:
                if at not in fields:
                    # Never read past the last field: the table may end there.
                    room = (starts[-1] - starts[0]) // type.size + 1
                    wanted = sum(at <= other < at + max(4, self.width // 2) * type.size for other in starts)
                    most = min(room, max(2, self.width // 2))
                    count = next(k for k in (8, 4, 2, 1) if k <= most and k < 2 * wanted)
                    first = min(at, starts[-1] - (count - 1) * type.size)
                    rows = [load(type.wide(count), offset(record, first), align) for record in records]
                    fields.update((first + i * type.size, x) for i, x in enumerate(_transposed(rows)))
            return [fields[at] for at in starts]

        return branch(self.disagree(), apart, together)


def _transposed(rows: list[Value]) -> list[Value]:
    """Turn W vectors of K numbers into K vectors of W numbers."""
    width, count = len(rows), rows[0].type.lanes
    if count == 1:
        column: Value = Const(rows[0].type.wide(width), None)
        for index, row in enumerate(rows):
            column = emit("insert", [column, row, const(I32, index)], column.type)
        return [column]
    if (width, count) == (4, 2):  # Joining halves as they are loaded saves the slow shuffles across halves.
        even, odd = (_shuffle(rows[i], rows[i + 2], range(4)) for i in (0, 1))
        return [_shuffle(even, odd, [i, i + 4, i + 2, i + 6]) for i in (0, 1)]
    if (width, count, rows[0].type.size) == (8, 4, 4):  # The same for floats, in two rounds.
        rows = [_shuffle(rows[i], rows[i + 4], range(8)) for i in range(4)]
        for _ in range(2):
            picks = [
                [i + k + 8 * b for k in (0, 4) for b in (0, 1) for i in (odd, odd + 2)] for odd in (0, 1)
            ]
            rows = [_shuffle(rows[i], rows[i + 1], lanes) for lanes in picks for i in (0, 2)]
        return rows
    while len(rows) > count:
        rows = [_shuffle(a, b, range(2 * a.type.lanes)) for a, b in zip(rows[::2], rows[1::2], strict=True)]
    for _ in range(count.bit_length() - 1):
        pairs = list(zip(rows[::2], rows[1::2], strict=True))
        rows = [_shuffle(a, b, range(odd, 2 * width, 2)) for odd in (0, 1) for a, b in pairs]
    return rows
