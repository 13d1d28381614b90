"""Which memory each pointer may address: the one analysis under types, activity and uniformity.

Memory is a set of `Region`s: one per allocation site, global and pointer argument. A pointer maps
each region that it may address to a `Place`, the offsets `offset + k * stride` within it. A 64-bit
integer may carry a pointer, and is followed in the same way. The analysis ignores the order of
instructions and the calling context, and iterates until nothing grows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import gcd
from typing import NamedTuple

from libdescriptor.compiler.analysis.calls import Addresses, direct_callee, fits, is_harmless
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import Const, Function, Module, Op, Symbol, Value, number

_MOST_PLACES = 256  # Distinct places tracked in a region before they merge.


class Place(NamedTuple):
    offset: int
    stride: int = 0

    @staticmethod
    def of(offset: int, stride: int) -> Place:
        return Place(offset % stride if stride else offset, stride)

    def plus(self, other: Place) -> Place:
        offset, stride = self.offset + other.offset, gcd(self.stride, other.stride)
        return Place(offset % stride if stride else offset, stride)

    def minus(self, other: Place) -> Place:
        offset, stride = self.offset - other.offset, gcd(self.stride, other.stride)
        return Place(offset % stride if stride else offset, stride)

    def join(self, other: Place) -> Place:
        return Place.of(self.offset, gcd(self.stride, other.stride, self.offset - other.offset))

    def overlaps(self, size: int | None, other: Place, other_size: int | None) -> bool:
        """Whether two accesses may share a byte. A size of None is unknown."""
        gap, stride = other.minus(self)
        if stride:
            return size is None or other_size is None or gap < size or stride - gap < other_size
        return (size is None or gap < size) if gap >= 0 else (other_size is None or -gap < other_size)

    def within(self, start: Place, size: int | None) -> list[Place]:
        """Where this place may fall in a span of bytes, counted from the span's start."""
        gap, stride = relative = self.minus(start)
        if not stride:
            return [relative] if gap >= 0 and (size is None or gap < size) else []
        if size is None or size > 64 * stride:
            return [relative]
        return [Place(position) for position in range(gap, size, stride)]


START, ANYWHERE = Place(0), Place(0, 1)


@dataclass(eq=False)
class Region:
    # "alloc", "global", "function", "argument", "unknown" (a foreign function's own), or "forged"
    # (an integer of no known origin turned into a pointer, which may be any of the others).
    kind: str
    name: str
    op: Op | None = None  # The allocation.
    argument: int | None = None  # The position of the root function's argument that leads here.
    indirect: bool = False  # Reached through a pointer loaded on the way, so it stands for many objects.
    distinct: bool = False  # Nothing else that the caller passes can address it.
    constant: bool = False

    @property
    def external(self) -> bool:
        """Whether the caller may hold its address under another name."""
        return self.kind != "alloc" and not self.distinct and not self.constant


Targets = dict[Region, Place]


class Access(NamedTuple):
    pointer: Value
    size: int | None
    writes: bool


def accesses(op: Op) -> list[Access]:
    """The memory that one instruction names. `accumulate` counts as a write only."""
    if op.name == "load":
        return [Access(op.args[0], op.result.type.size, False)]
    if op.name in ("store", "accumulate"):
        return [Access(op.args[0], op.args[1].type.size, True)]
    if op.name == "memset":
        return [Access(op.args[0], number(op.args[2]), True)]
    if op.name in ops.COPIES:
        return [Access(op.args[i], number(op.args[2]), i == 0) for i in (0, 1)]
    return []


def landing(start: Place, end: Place, size: int | None) -> Place:
    """Where a copy within one region puts things. One that overlaps itself may shift them many times."""
    return start.join(end) if size is None or (size > 256 and start.overlaps(size, end, size)) else end


def may_hold_pointer(value: Value) -> bool:
    return value.type.bits == 64 and not value.type.is_float


def _may_move_pointers(op: Op) -> bool:
    values = op.args[1:2] if op.name == "store" else op.results
    return op.name in ("call", "opaque", *ops.COPIES) or any(map(may_hold_pointer, values))


class Pointers:
    """Points-to facts for `root` and all that it may call."""

    def __init__(self, module: Module, root: Function) -> None:
        self.module = module
        self.root = root
        self.functions = [root]
        self.unknown = Region("unknown", "memory behind a global, or owned by a library")
        self.allocations: dict[Op, Region] = {}
        self.arguments: dict[int, Region] = {}
        # The pointers that may be stored in each region.
        self.contents: defaultdict[Region, dict[Place, Targets]] = defaultdict(dict)
        self._symbols: dict[str, Region] = {}
        self._children: dict[tuple[Region, Place], Region] = {}
        self._found_by: dict[tuple[Op, int | None], Region] = {}
        self._targets: defaultdict[Value, Targets] = defaultdict(dict)
        self._offsets: dict[Value, Place] = {}
        self._merged: dict[Value, list[Value]] = {}
        self._copied_from: defaultdict[Region, set[tuple[Region, Place]]] = defaultdict(set)
        for position, param in enumerate(root.body.params):
            if param.type.kind == "ptr":
                name = param.name or f"argument {position + 1}"
                region = Region("argument", name, argument=position, distinct=position in root.distinct)
                self.arguments[position] = region
                self._targets[param][region] = Place(0)
        self._settle()
        forged = [op for op in self.walk() if op.name == "inttoptr" and not self[op.result]]
        forged = [op for op in forged if not op.attrs.get("inert")]
        for op in forged:
            self._targets[op.result][Region("forged", "an address made from an integer")] = ANYWHERE
        if forged:
            self._settle()

    def _settle(self) -> None:
        relevant: dict[Function, list[Op]] = {}
        self._changed = True
        while self._changed:
            self._changed = False
            self._offsets.clear()
            for function in self.functions:
                if function not in relevant:
                    relevant[function] = list(filter(_may_move_pointers, function.body.walk()))
                    self._merged.update(m for op in relevant[function] if op.blocks for m in ops.merges(op))
                for op in relevant[function]:
                    self._visit(op)

    def walk(self) -> Iterator[Op]:
        for function in self.functions:
            yield from function.body.walk()

    def __getitem__(self, value: Value) -> Targets:
        if isinstance(value, Symbol):
            return {self._symbol(value.name): Place(0)}
        return self._targets.get(value, {})

    def alias(self, value: Value, original: Value) -> None:
        """Give a new value the targets of an old one."""
        if isinstance(value, Symbol):
            self._symbols[value.name] = self._symbol(original.name)
        else:
            self._targets[value] = self[original]

    @cached_property
    def addresses(self) -> Addresses:
        return Addresses(self.module, self.root)

    def callees(self, call: Op) -> tuple[list[Function], bool]:
        """The functions with bodies that a call may reach, and whether it may reach another."""
        if call.name != "call" or call.attrs.get("foreign") or call.attrs.get("aside"):
            return [], True
        if isinstance(call.args[0], Symbol):
            callee = direct_callee(self.module, call)
            return [callee] if callee else [], callee is None
        functions, targets = self.module.functions, self[call.args[0]]
        named = [functions.get(r.name) for r in targets if r.kind == "function"]
        found = [f for f in named if f and fits(call, f)]
        if any(region.external for region in targets):
            return list(dict.fromkeys(found + self.addresses.candidates(call))), True
        return found, None in named or not found

    def reachable(self, values: Iterable[Value]) -> set[Region]:
        """The regions that these values address, directly or through stored pointers."""
        pending = [region for value in values for region in self[value]]
        found = set()
        while pending:
            region = pending.pop()
            if region not in found:
                found.add(region)
                pending += [r for targets in self.contents[region].values() for r in targets]
        return found

    def congruence(self, value: Value, depth: int = 0) -> Place:
        """An integer as `offset + k * stride`."""
        if isinstance(value, Const):
            return Place(value.value or 0)
        op = value.op
        if value in self._merged and depth <= 24:
            if value not in self._offsets:
                self._offsets[value] = ANYWHERE  # In case it is a factor of itself.
                self._offsets[value] = Place(0, self._common_divisor(value, depth))
            return self._offsets[value]
        if op is None or depth > 24 or op.name not in ("add", "sub", "mul", "shl", "select", "and"):
            return ANYWHERE
        if value not in self._offsets:
            self._offsets[value] = self._combine(op, depth)
        return self._offsets[value]

    def _common_divisor(self, value: Value, depth: int) -> int:
        """Of all the terms that branches and loops may sum into a value."""
        divisor, terms = 0, [value]
        for term in terms:
            if parts := self._merged.get(term) or made_by(term, "add"):
                terms += [x for x in parts if x not in terms]
            elif (divisor := gcd(divisor, *self.congruence(term, depth + 1))) == 1:
                break
        return divisor

    def is_address(self, value: Value) -> bool:
        """Whether an integer is a pointer's, or null, on every path."""
        origins, found = [value], False
        for x in origins:
            if parts := self._merged.get(x) or made_by(x, "select")[1:]:
                origins += [part for part in parts if part not in origins]
            elif made_by(x, "ptrtoint"):
                found = True
            elif not isinstance(x, Const) or x.value:
                return False
        return found

    def _combine(self, op: Op, depth: int) -> Place:
        if op.name == "sub" and all(map(self.is_address, op.args)):
            ends, starts = (self[x] for x in op.args)
            gaps = [place.minus(starts[region]) for region, place in ends.items() if region in starts]
            for gap in gaps[1:]:
                gaps[0] = gaps[0].join(gap)
            return gaps[0] if gaps else Place(0)
        a, b = (self.congruence(x, depth + 1) for x in op.args[-2:])
        if op.name == "shl":
            b = Place(1 << b.offset) if not b.stride and 0 <= b.offset < 63 else ANYWHERE
        if op.name in ("mul", "shl"):
            stride = gcd(a.offset * b.stride, a.stride * b.offset, a.stride * b.stride)
            return Place.of(a.offset * b.offset, stride)
        if op.name == "and":
            return Place(0, b.offset & -b.offset) if b.offset and not b.stride else ANYWHERE
        return {"add": a.plus, "sub": a.minus, "select": a.join}[op.name](b)

    def _symbol(self, name: str) -> Region:
        if name not in self._symbols:
            variable = self.module.globals.get(name)
            constant = variable is None or variable.constant
            region = self._symbols[name] = Region(
                "global" if variable else "function", name, constant=constant
            )
            for position, (target, addend) in variable.pointers.items() if variable else ():
                self.contents[region][Place(position)] = {self._symbol(target): Place(addend)}
        return self._symbols[name]

    def _merge(self, known: Targets, targets: Targets, shift: Place = START) -> None:
        for region, place in list(targets.items()):
            place, old = place if shift is START else place.plus(shift), known.get(region)
            place = place if old is None or old == place else old.join(place)
            if place != old:
                known[region] = place
                self._changed = True

    def _flow(self, values: Sequence[Value], sources: Sequence[Value]) -> None:
        for value, source in zip(values, sources, strict=True):
            if targets := self[source]:
                self._merge(self._targets[value], targets)

    def _put(self, region: Region, place: Place, targets: Targets) -> None:
        slots = self.contents[region]
        if len(slots) > _MOST_PLACES and place not in slots:
            place = ANYWHERE
        self._merge(slots.setdefault(place, {}), targets)

    def _discover(self, load: Op, region: Region, place: Place, seen: set[Region]) -> None:
        """Name the memory behind a pointer that was stored before the root function started.

        One load finds one region for each argument, which keeps lists and trees finite.
        """
        seen.add(region)
        for source, shift in list(self._copied_from[region]):
            if source not in seen:
                self._discover(load, source, place.plus(shift), seen)
        is_known = region.constant and (region.kind != "global" or self.module.globals[region.name].data)
        if region.kind == "alloc" or is_known or (region, place) in self._children:
            return
        child = self.unknown
        if region.kind == "argument":
            twins = (c for (r, p), c in self._children.items() if r is region and p.overlaps(1, place, 1))
            fresh = Region("argument", region.name, argument=region.argument, indirect=True)
            child = next(twins, None) or self._found_by.setdefault((load, region.argument), fresh)
        self._children[region, place] = child
        self._put(region, place, {child: START if child.indirect else ANYWHERE})

    def _load(self, op: Op, is_address: bool) -> None:
        for region, place in list(self[op.args[0]].items()):
            if is_address:
                self._discover(op, region, place, set())
            for slot, targets in list(self.contents[region].items()):
                if slot.overlaps(1, place, 1):
                    self._merge(self._targets[op.result], targets)

    def _copy(self, to: Value, source: Value, size: int | None) -> None:
        for region, start in list(self[source].items()):
            for destination, place in list(self[to].items()):
                if destination is region:
                    place = landing(start, place, size)
                if (region, start.minus(place)) not in self._copied_from[destination]:
                    self._copied_from[destination].add((region, start.minus(place)))
                    self._changed = True
                for slot, targets in list(self.contents[region].items()):
                    for position in slot.within(start, size):
                        self._put(destination, place.plus(position), targets)

    def _call(self, op: Op) -> None:
        if op.attrs.get("fallback") or op.attrs.get("aside") or "library" in op.attrs:
            return
        functions, foreign = self.callees(op)
        arguments = op.args[1:] if op.name == "call" else op.args
        for function in functions:
            if function not in self.functions:
                self.functions.append(function)
                self._changed = True
            self._flow(function.body.params, arguments)
            self._flow(op.results, function.body.yields)
        is_trusted = op.attrs.get("inactive") or "custom" in op.attrs or is_harmless(op)
        if not (foreign or is_trusted) or (op.name == "call" and not self[op.args[0]]):
            return
        # Code that we can't see may return, or store, any pointer that it can reach.
        reached = [r for r in self.reachable(arguments) if r.kind != "function"]
        anything = dict.fromkeys([self.unknown, *reached], ANYWHERE)
        for result in op.results:
            if result.type.kind == "ptr":
                self._merge(self._targets[result], anything)
        if not is_trusted and not op.attrs.get("effects"):
            for region in reached:
                if region.kind == "alloc":
                    self._put(region, ANYWHERE, anything)

    def _visit(self, op: Op) -> None:
        name, args = op.name, op.args
        if name == "ptradd":
            if targets := self[args[0]]:
                if op.attrs.get("whole_array"):
                    self._merge(self._targets[op.result], {r: p for r, p in targets.items() if p.offset})
                    targets = {r: p for r, p in targets.items() if not p.offset}
                self._merge(self._targets[op.result], targets, self.congruence(args[1]))
        elif name in ops.CONTROL:
            for value, sources in ops.merges(op):
                self._flow([value, value], sources)
        elif name == "alloc" and op not in self.allocations:
            self.allocations[op] = Region("alloc", op.attrs.get("name") or "a local array", op)
            self._merge(self._targets[op.result], {self.allocations[op]: Place(0)})
        elif name == "store":
            if targets := self[args[1]]:
                for region, place in list(self[args[0]].items()):
                    self._put(region, place, targets)
            if may_hold_pointer(args[1]) and args[1].type.kind == "int" and made_by(args[1], "load"):
                self._copy(args[0], made_by(args[1], "load")[0], 8)
        elif name in ops.COPIES:
            self._copy(args[0], args[1], number(args[2]))
        elif name in ("call", "opaque"):
            self._call(op)
        elif not op.results or not may_hold_pointer(op.result):
            return
        elif name == "load":
            self._load(op, op.result.type.kind == "ptr")
        elif name in ("select", "ptrtoint", "inttoptr", "bitcast", "umin", "umax"):
            if name == "inttoptr" and args[0].op is not None and args[0].op.name == "load":
                self._load(args[0].op, True)
            self._flow([op.result] * len(args[-2:]), args[-2:])
        elif name == "sub" and self.is_address(args[1]):
            return
        elif name in ("add", "sub", "and", "or", "xor"):
            for x, other in (args, args[::-1]):
                if targets := self[x]:
                    shift = self.congruence(other) if name == "add" else ANYWHERE
                    self._merge(self._targets[op.result], targets, shift)
