"""What the bytes that an untyped instruction moves really are.

Optimised code moves floats and pointers with `memcpy` and with integer loads and stores. Typed
accesses and declared layouts are evidence about places, and copies spread it in both directions.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from math import gcd, lcm

from libdescriptor.compiler.analysis.libraries import spans
from libdescriptor.compiler.analysis.pointers import Place, Pointers, Region, accesses, landing
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import PTR, Field, Op, Symbol, Type, Value, number
from libdescriptor.errors import NotDifferentiableError

Copy = tuple[Value, Value, int | None]

_MOST_ROUNDS = 8  # Copies that feed each other, shifted, would add places for ever.
_MOVES = ops.CONTROL | {
    "select",
    "store",
    "bitcast",
    "inttoptr",
    "call",
    "trunc",
    "zext",
    "lshr",
    "shl",
    "or",
}


def _places(field: Field) -> list[Place]:
    if field.length > 32:
        return [Place.of(field.offset, field.stride)]
    return [Place(field.offset + i * field.stride) for i in range(field.length)]


def moves_integers(access: Op) -> bool:
    """Whether the source's types, or an earlier pass, say that an access moves no float or pointer."""
    layout = access.attrs.get("layout")
    return bool(access.attrs.get("inert") or (layout and all(field.type.kind == "int" for field in layout)))


def _both_ways(copies: list[Copy]) -> list[Copy]:
    return [*copies, *((source, to, size) for to, source, size in copies)]


class MemoryTypes:
    def __init__(self, pointers: Pointers) -> None:
        self.pointers = pointers
        self._facts: defaultdict[Region, set[tuple[Place, Type]]] = defaultdict(set)
        self._sharpened: dict[Hashable, set[tuple[Place, Type]]] = {}
        self._sources: defaultdict[Value, list[Value]] = defaultdict(list)
        computed: set[Value] = set()
        for op in pointers.walk():
            if op.name in ops.CONTROL:
                self._sources.update(ops.merges(op))
            elif op.name == "select":
                self._sources[op.result] = op.args[1:]
            elif op.name == "call":
                for function in pointers.callees(op)[0]:
                    values, sources = function.body.params + op.results, op.args[1:] + function.body.yields
                    for value, source in zip(values, sources, strict=True):
                        self._sources[value].append(source)
            elif op.name not in _MOVES and op.name not in ("and", "xor"):
                computed.update(op.args)
        copies = []
        for op in pointers.walk():
            self._observe(op, computed)
            if op.name in ops.COPIES:
                copies.append((op.args[0], op.args[1], number(op.args[2])))
            elif op.name == "store" and op.args[1].type.kind == "int":
                copies += [
                    (op.args[0], load.args[0], load.result.type.size) for load in self.loads(op.args[1])
                ]
        for region, slots in list(pointers.contents.items()):
            self._facts[region].update((place, PTR) for place in slots if place.stride != 1)
        for region in {r for op in pointers.walk() for a in accesses(op) for r in pointers[a.pointer]}:
            if region.kind == "global":
                self._note(Symbol(region.name), pointers.module.globals[region.name].layout)
        flows = list(
            {(self._key(a), self._key(b), size): (a, b, size) for a, b, size in _both_ways(copies)}.values()
        )
        rounds = 0
        while sum(self._spread(*flow, blur=rounds >= _MOST_ROUNDS) for flow in flows):
            rounds += 1

    def origins(self, value: Value) -> list[Value]:
        """The values that this one may be an unchanged copy of."""
        found, pending = {value: None}, [value]
        while pending:
            for source in self._sources.get(pending.pop(), ()):
                if source not in found:
                    found[source] = None
                    pending.append(source)
        return [x for x in found if not self._sources.get(x)]

    def loads(self, value: Value) -> list[Op]:
        return [x.op for x in self.origins(value) if x.op is not None and x.op.name == "load"]

    def _note(self, pointer: Value, fields: Iterable[Field]) -> None:
        for field in fields:
            for region, start in self.pointers[pointer].items():
                # A scalar that may be anywhere is still aligned.
                places = (start.plus(place) for place in _places(field))
                size = min(field.type.size, 8)
                aligned = (Place(0, size) if 0 < place.stride < size else place for place in places)
                self._facts[region].update((place, field.type) for place in aligned)

    def _observe(self, op: Op, computed: set[Value]) -> None:
        layout = op.attrs.get("layout") or ()
        if op.name == "alloc":
            self._note(op.result, layout)
        elif op.name == "call":
            for pointer, span in spans(op):
                self._note(pointer, span.layout)
        elif op.name in ops.COPIES:
            self._note(op.args[0], layout)
            self._note(op.args[1], layout)
        elif op.name in ("load", "store", "accumulate") and not op.attrs.get("inert"):
            value = op.result if op.name == "load" else op.args[1]
            if value.type.kind != "int" or value in computed or value.type.size < 4:
                layout = [Field(0, value.type)]
            elif op.name == "store":
                casts = (made_by(x, "bitcast") or made_by(x, "ptrtoint") for x in self.origins(value))
                layout = [Field(0, x[0].type) for x in casts if x] or layout
            self._note(op.args[0], layout)
        elif op.name in ("bitcast", "inttoptr") and op.args[0].type.kind == "int":
            bits, shift = op.args[0], 0
            if wider := made_by(bits, "trunc"):
                shifted = made_by(wider[0], "lshr")
                bits, shift = (shifted[0], number(shifted[1]) or 0) if shifted else (wider[0], 0)
            for load in self.loads(bits):
                self._note(load.args[0], [Field(shift // 8, op.result.type)])

    def _seen(self, pointer: Value, size: int | None) -> list[tuple[Place, Type, int]]:
        """Facts about a span, placed from its start, each with the stride that blurs it."""
        return [
            (position, type, place.minus(start).stride)
            for region, start in self.pointers[pointer].items()
            for place, type in self._facts[region]
            for position in place.within(start, size)
        ]

    def _key(self, pointer: Value) -> Hashable:
        return tuple(self.pointers[pointer].items())

    def _spread(self, to: Value, source: Value, size: int | None, blur: bool) -> int:
        added, found = 0, self._sharp(source, size)
        for region, start in self.pointers[to].items():
            if region in self.pointers[source]:
                start = landing(self.pointers[source][region], start, size)
            facts = self._facts[region]
            new = {(start.plus(position), type) for position, type in found} - facts
            if blur:
                new = {
                    (Place.of(place.offset, gcd(place.stride, type.size)), type) for place, type in new
                } - facts
            facts |= new
            added += len(new)
        return added

    def _sharp(self, pointer: Value, size: int | None) -> set[tuple[Place, Type]]:
        # Facts are only ever added, so their number tells whether an earlier answer still holds.
        key = self._key(pointer), size, sum(len(self._facts[region]) for region in self.pointers[pointer])
        if key not in self._sharpened:
            self._sharpened[key] = self._sharpen(pointer, size)
        return self._sharpened[key]

    def _sharpen(self, pointer: Value, size: int | None) -> set[tuple[Place, Type]]:
        """Facts about a span, less those that a sharper one at the same place contradicts.

        An indexed array inside a struct seems to cover the whole struct, as its length is unknown.
        """
        seen = self._seen(pointer, size)
        sharpest: dict[Place, float] = {}
        for position, _, stride in seen:
            sharpest[position] = max(sharpest.get(position, 0), stride or float("inf"))
        return {
            (position, type)
            for position, type, stride in seen
            if (stride or float("inf")) == sharpest[position] or self._holds_exactly(pointer, position, type)
        }

    def _holds_exactly(self, pointer: Value, position: Place, type: Type) -> bool:
        """Whether a fact is the sharpest within some single region. Regions don't overrule each other."""
        for region, start in self.pointers[pointer].items():
            here = start.plus(position)
            facts = [(p.stride or float("inf"), t) for p, t in self._facts[region] if p.overlaps(1, here, 1)]
            if facts and (max(stride for stride, _ in facts), type) in facts:
                return True
        return False

    def may_hold(self, pointer: Value, size: int | None, kind: str) -> bool:
        return any(type.kind == kind for _, type in self._sharp(pointer, size))

    def may_overlap(self, pointer: Value, size: int, kind: str, skip: int = 0) -> bool:
        """Like `may_hold`, but on any evidence at all, and also of scalars that start before the span."""
        return any(
            type.kind == kind and place.overlaps(type.size, start.plus(Place(skip)), size)
            for region, start in self.pointers[pointer].items()
            for place, type in self._facts[region]
        )

    def has_pointers(self, region: Region) -> bool:
        return any(type == PTR for _, type in self._facts[region])

    def may_move_floats(self, op: Op, spans: list[Value], size: Value | int) -> bool:
        """Whether a copy may carry floats, which it may if nothing says what some of it is."""
        try:
            period, known = self.pattern(op, spans, size)
        except NotDifferentiableError:
            return True
        return any(type.is_float for type in known.values()) or not is_complete(period, known)

    def pattern(self, op: Op, spans: list[Value], size: Value | int) -> tuple[int, dict[int, Type]]:
        """A period in bytes, and the type at each known offset in it, for equally laid out spans."""
        fixed = size if isinstance(size, int) else number(size)
        facts = {fact for pointer in spans for fact in self._sharp(pointer, fixed)}
        strides = [position.stride for position, _ in facts if position.stride]
        kinds = {type for _, type in facts}
        if strides:
            # An array of one type needs no longer period, whatever strides also walk through it.
            is_array = len(kinds) == 1 and gcd(*strides) == min(strides) == min(kinds).size
            period = min(strides) if is_array else lcm(*strides)
        elif fixed is not None and (fixed <= 512 or len(kinds) > 1):
            period = max(fixed, 1)
        else:
            unit = Place(0).join(self.pointers.congruence(size) if isinstance(size, Value) else Place(size))
            period = gcd(unit.stride, 8) if fixed is not None else max(unit.stride, 1)
            period = lcm(period, *(type.size for type in kinds))
        types: dict[int, Type] = {}
        # Integers come last and yield: zero is often stored, and pointers are compared, as integers.
        for position, type in sorted(facts, key=lambda fact: (fact[1].kind == "int", fact)):
            step = position.stride or period
            for start in range(position.offset % step, period, step):
                rivals = [
                    (at, t) for at, t in types.items() if at < start + type.size and start < at + t.size
                ]
                if not rivals and start + type.size <= period:
                    types[start] = type
                elif type.kind != "int" and rivals != [(start, type)]:
                    raise self._confusion(op, spans)
        return period, types

    def _confusion(self, op: Op, spans: list[Value]) -> NotDifferentiableError:
        if any(self.pointers.unknown in self.pointers[pointer] for pointer in spans):
            return NotDifferentiableError(
                f"cannot tell the type of what is copied here, in {self.pointers.unknown.name}",
                op.location,
                "keep active data in memory that this code allocates, or that it is given with a shadow",
            )
        return NotDifferentiableError(
            "cannot tell the type of the memory that is copied here: it is used as more than one",
            op.location,
            "copy it field by field, and don't reuse one buffer or union for several types",
        )


def is_complete(period: int, known: dict[int, Type]) -> bool:
    """Whether a pattern says something of every word."""
    return len({at // 8 for at in known}) >= (period + 7) // 8
