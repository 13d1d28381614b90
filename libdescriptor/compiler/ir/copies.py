"""`memcpy`, `memmove` and `memset` as loads and stores."""

from __future__ import annotations

from functools import partial

from libdescriptor.compiler.ir.build import apply, branch, cast, compare, effect, emit, offset, repeat
from libdescriptor.compiler.ir.nodes import I64, Op, Type, Value, const, number


def _pieces(period: int, types: dict[int, Type], align: int) -> list[tuple[int, Type]]:
    """Cover a period with the known types, and the gaps with the widest aligned integers."""
    pieces, at = [], 0
    while at < period:
        room = min(start for start in (*types, period) if start > at) - at
        size = next(s for s in (8, 4, 2, 1) if s <= min(room, align) and at % s == 0 and period % s == 0)
        pieces.append((at, types.get(at, Type("int", 8 * size))))
        at += pieces[-1][1].size
    return pieces


def _filling(byte: Value, type: Type) -> Value:
    if number(byte) == 0:
        return const(type, 0)
    bits = Type("int", 8 * type.size)
    word = cast("zext", byte, bits) * int.from_bytes(b"\x01" * type.size, "big")
    return cast({"int": "trunc", "float": "bitcast", "ptr": "inttoptr"}[type.kind], word, type)


def spell_out(op: Op, period: int, types: dict[int, Type]) -> None:
    """Build a copy or a fill at the cursor. `types` says what lies at offsets in each period."""
    to, source, size = op.args
    align = op.attrs.get("align") or 1
    pieces = _pieces(period, types, max([align, *(t.size for t in types.values())]))

    def move(start: Value, chosen: list[tuple[int, Type]]) -> None:
        # Typed data is aligned as its type needs, whatever the copy knew.
        attrs = [{"align": min(t.size, 8), "inert": t.kind == "int"} for _, t in chosen]
        values = [
            _filling(source, t)
            if op.name == "memset"
            else emit("load", [offset(offset(source, start), at)], t, **a)
            for (at, t), a in zip(chosen, attrs, strict=True)
        ]
        for (at, _), value, a in zip(chosen, values, attrs, strict=True):
            effect("store", [offset(offset(to, start), at), value], **a)

    if number(size) == period:
        move(const(I64, 0), pieces)
        return
    count = apply("udiv", size, period)
    end = count * period

    def part_of_a_period(order: int) -> None:
        if number(size) is not None:
            rest = number(size) % period
            move(end, _pieces(rest, {at: t for at, t in types.items() if at + t.size <= rest}, align))
            return
        rest = size - end
        whole = compare("eq", rest, 0)
        for at, type in pieces[:-1][::order]:
            branch(compare("uge", rest, at + type.size), partial(move, end, [(at, type)]))
            whole = apply("or", whole, compare("eq", rest, at + type.size))
        branch(whole, lambda: None, fail)

    def fail() -> None:
        effect("fail", [], message="copies only a part of a number or pointer")

    def upwards() -> None:
        repeat(count, lambda i: move(i * period, pieces))
        part_of_a_period(1)

    def downwards() -> None:
        part_of_a_period(-1)
        repeat(count, lambda i: move((count - 1 - i) * period, pieces))

    if op.name == "memmove":
        branch(compare("ule", to, source), upwards, downwards)
    else:
        upwards()
