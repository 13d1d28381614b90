"""Stopping a kernel that uses a value that it never set.

Memory that may be read too early is filled with a pattern, and such a read compares with it. A value
gets a twin that says whether it is unset. Only a use that decides something fails, since LLVM may
compute with a value that the source doesn't look at, and since copying a half-filled struct is fine.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import reduce

from libdescriptor.compiler.analysis.pointers import Pointers, Region
from libdescriptor.compiler.frontend.expose import UNSET
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    apply,
    cast,
    compare,
    effect,
    into,
    load,
    negate,
    offset,
    repeat,
    select,
)
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import (
    F32,
    F64,
    I1,
    I8,
    I32,
    I64,
    Block,
    Function,
    Location,
    Op,
    Type,
    Value,
    append,
    const,
    number,
)
from libdescriptor.compiler.ir.rewrite import clone_op, expand
from libdescriptor.compiler.ir.twins import Twins
from libdescriptor.compiler.kernels.safety.bounds import fail_if
from libdescriptor.compiler.kernels.safety.ranges import Ranges
from libdescriptor.compiler.kernels.safety.sandbox import buffers
from libdescriptor.compiler.kernels.safety.written import proven_reads

# As an int it is 2,122,219,134, as a double 2·10³⁰¹, and as a pointer no address at all.
PATTERN = 0x7E
_MESSAGE = "uses a value that was never set"
_COPYING = frozenset(["bitcast", "ptrtoint", "inttoptr"])
_COUNTING = frozenset(["add", "sub", "mul", "smin", "smax", "umin", "umax", "fptosi", "fptoui"])

# Why a value may be unset: it is a copy of the pattern (None), or was computed from one at some place.
Causes = frozenset[Location | None]
_NONE: Causes = frozenset()


def _pattern(type: Type) -> Value:
    data = bytes([PATTERN]) * type.size
    if type.is_float:
        return const(
            type, struct.unpack("f" if type == F32 else "d", data[:8])[0] if type in (F32, F64) else 0
        )
    # A pointer made from the pattern could lead anywhere, for all that differentiation can tell.
    return const(type, int.from_bytes(data, "little") if type.kind == "int" else 0)


def _is_source(op: Op | None) -> bool:
    return op is not None and op.name == "call" and op.args[0].name.startswith(UNSET)


def check_unset(pointers: Pointers, ranges_of: Callable[[Function], Ranges]) -> None:
    """Allocations that must start with the pattern get `unset`, for `fill_allocations`."""
    fills = {op for op in pointers.walk() if op.name == "memset" and _is_source(op.args[1].op)}
    # Memory that is filled through a pointer of several origins is never known to be set.
    spoilt = {r for op in fills if len(pointers[op.args[0]]) > 1 for r in pointers[op.args[0]]}
    proven = {
        op for function in pointers.functions for op in proven_reads(ranges_of(function), pointers, fills)
    }
    while True:
        doubtful = {op for op in pointers.walk() if _is_doubtful(pointers, op, proven, spoilt)}
        flows = [_Flow(pointers, function, doubtful) for function in pointers.functions]
        found = {region for flow in flows for region in flow.spoilt(fills)}
        if found <= spoilt:
            break
        spoilt |= found
    reads = [op.args[op.name != "load"] for op in doubtful] + [
        x for op in pointers.walk() for x in buffers(op)
    ]
    exposed = {region for x in reads for region in pointers[x] if region.op}
    needless = {op for op in fills if exposed.isdisjoint(pointers[op.args[0]])}
    for function in pointers.functions:
        needless |= _first_fills(function.body, fills, pointers, set())
    for region in exposed:
        assert region.op is not None
        region.op.attrs["unset"] = True
    for flow in flows:
        flow.check(needless)


def fill_allocations(function: Function) -> None:
    """After differentiation, which then has no fill to undo."""

    def rule(op: Op) -> list[Value] | None:
        if op.name != "alloc" or not op.attrs.pop("unset", False):
            return None
        memory = append(clone_op(op, {})).result
        effect("memset", [memory, const(I8, PATTERN), op.args[0]], align=8, whole=True)
        return [memory]

    expand(function.body, rule)


def _is_doubtful(pointers: Pointers, op: Op, proven: set[Op], spoilt: set[Region]) -> bool:
    regions = pointers[op.args[op.name != "load"]] if op.name == "load" or op.name in ops.COPIES else {}
    return any(region.op and (op not in proven or region in spoilt) for region in regions)


def _first_fills(block: Block, fills: set[Op], pointers: Pointers, fresh: set[Region]) -> set[Op]:
    """Those that the fill of their allocation makes needless, as no loop or write lies between the two."""
    found = set()
    for op in block.ops:
        if op.name == "alloc":
            fresh.add(pointers.allocations[op])
        elif op in fills and fresh.issuperset(pointers[op.args[0]]):
            found.add(op)
        elif op.name in ops.WRITES:
            fresh.difference_update(pointers[op.args[0]])
        for inner in op.blocks:
            found |= _first_fills(inner, fills, pointers, fresh if op.name == "if" else set())
            if op.name != "if":
                fresh.difference_update(
                    r for x in inner.walk() if x.name in ops.WRITES for r in pointers[x.args[0]]
                )
    return found


class _Flow(Twins):
    """Which values of one function may be unset, and the twins that say whether they are."""

    def __init__(self, pointers: Pointers, function: Function, doubtful: set[Op]) -> None:
        super().__init__(function.body, self._flag)
        self.pointers, self.body, self.doubtful = pointers, function.body, doubtful
        self.causes: dict[Value, Causes] = {}
        self.blank: set[Value] = set()  # The pattern itself, in any type.
        self.counts: set[Location | None] = set()  # The places, with columns, of integer arithmetic.
        count = -1
        while count != (count := sum(map(len, self.causes.values()))):
            self._visit(self.body)

    def _of(self, value: Value) -> Causes:
        return self.causes.get(value, _NONE)

    def _visit(self, block: Block) -> None:
        for op in block.ops:
            for inner in op.blocks:
                self._visit(inner)
            if op.blocks:
                for value, sources in ops.merges(op):
                    causes = _NONE.union(*(self._of(x) - self._due(op, x) for x in sources))
                    if causes:
                        self.causes[value] = causes
            elif _is_source(op) or (op.name == "load" and op in self.doubtful and self._is_telling(op)):
                self.causes[op.result] = frozenset([None])
                self.blank.update(op.results if op.name == "call" else ())
            elif op.name in ops.PURE and any(x in self.causes for x in op.args):
                is_bits = op.result.type.kind == "int" or op.name in _COPYING
                if is_bits and all(x in self.blank or number(x) is not None for x in op.args):
                    self.blank.add(op.result)
                self.causes[op.result] = frozenset(new for _, _, new in self._passing(op))

    def _passing(self, op: Op) -> list[tuple[Value, Location | None, Location | None]]:
        """Each cause of each operand, and the cause that it gives the result."""
        place = op.location and Location(op.location.file, op.location.line)
        # A sum of unknown numbers may wrap. One that can't is an `or` that packs fields into a word.
        if op.name in _COUNTING and "nuw" not in op.attrs.get("flags", ()) and op.result not in self.blank:
            place = op.location
            self.counts.add(place)
        copies = op.args if op.name in _COPYING or op.result in self.blank else []
        copies = op.args[1:] if op.name == "select" else copies
        return [(x, c, c or (None if x in copies else place)) for x in op.args for c in self._of(x)]

    def _due(self, op: Op, value: Value) -> Causes:
        """A computed float that a loop carries is tested at once, or the loop would have to run twice."""
        return self._of(value) - {None} if op.name in ops.LOOPS and value.type.is_float else _NONE

    def _is_telling(self, read: Op) -> bool:
        """Whether no value that was set is likely to look like the pattern. A byte may, but not a bool."""
        type = read.result.type
        if type.size >= 4:
            return type.bits in (32, 64)
        regions = self.pointers[read.args[0]].keys()
        for op in self.pointers.walk():
            if op.name in ops.WRITES and regions & self.pointers[op.args[0]].keys():
                value = op.args[1]
                is_flag = number(value) in (0, 1) or any(x.type == I1 for x in made_by(value, "zext"))
                if not is_flag and not _is_source(value.op):
                    return False
        return type == I8

    def _is_local(self, pointer: Value) -> bool:
        return all(region.op for region in self.pointers[pointer])

    def spoilt(self, fills: set[Op]) -> set[Region]:
        """The memory that may be written, but with a value that is unset."""
        return {
            region
            for op in self.body.walk()
            if op.name in ops.WRITES
            and op not in fills
            and (op in self.doubtful or None in self._of(op.args[1]))
            for region in self.pointers[op.args[0]]
            if region.op
        }

    def _flag(self, value: Value, type: Type, key: Hashable) -> Value:
        op = value.op
        if op is None or key not in self._of(value) or value in self.blank:
            return const(I1, key in self._of(value))
        if op.name == "load":
            bits = I64 if value.type.size == 8 else I32 if value.type.size == 4 else I8
            word = cast("ptrtoint" if value.type.kind == "ptr" else "bitcast", value, bits)
            return compare("eq", word, _pattern(bits))
        flags = [self._share(op, x, key) for x in op.args]
        if value.type == I1 and op.name in ("and", "or"):  # One operand that is set may decide alone.
            for position, other in enumerate(op.args[::-1]):
                undecided = _any([other if op.name == "and" else negate(other), *self._flags(other)])
                flags[position] = apply("and", flags[position], undecided)
        return _any(flags)

    def _flags(self, value: Value) -> list[Value]:
        return [self.of(value, I1, cause) for cause in sorted(self._of(value), key=str)]

    def _share(self, op: Op, operand: Value, key: Hashable) -> Value:
        causes = [old for x, old, new in self._passing(op) if x is operand and new == key]
        return _any([self.of(operand, I1, cause) for cause in sorted(set(causes), key=str)])

    def _select(self, op: Op, type: Type, key: Hashable) -> Value:
        condition, yes, no = (self._share(op, x, key) for x in op.args)
        return _any([condition, select(op.args[0], yes, no)])

    def _build(self, value: Value, type: Type, key: Hashable) -> Value:
        return super()._build(value, type, key) if key in self._of(value) else const(I1, 0)

    def _uses(self, op: Op) -> list[tuple[Value, Causes]]:
        used = (
            op.args[:1] if op.name in ("if", "for") else [] if op.name in ops.PURE or op.blocks else op.args
        )
        uses = [(x, self._of(x)) for x in used] + [(x, self._due(op, x)) for x in op.args]
        if op.name in ("store", "memset") and self._is_local(op.args[0]):
            # Masks and shifts may only be setting some bits of a word.
            computed = self._of(op.args[1]) - {None}
            uses[1] = op.args[1], computed if op.args[1].type.is_float else computed & self.counts
        return uses

    def check(self, needless: set[Op]) -> None:
        tests: defaultdict[Op | Block, list[Op]] = defaultdict(list)

        def test(where: Op | Block, place: Location | None, uses: list[tuple[Value, Causes]]) -> None:
            for value, causes in uses:
                for cause in sorted(causes, key=str):
                    flag = self.of(value, I1, cause)
                    with into(tests[where], cause or place):
                        fail_if(flag, _MESSAGE, "unset")

        everything = [
            (op, self._uses(op), [x for b in op.blocks for x in b.yields]) for op in self.body.walk()
        ]
        for op, uses, yields in everything:
            test(op, op.location, uses)
            if op.name in ops.LOOPS:
                again = [(x, self._of(x)) for x in yields[: op.name == "while"]]
                test(op.blocks[0], op.location, again + [(x, self._due(op, x)) for x in yields])
            elif op in self.doubtful and op.name in ops.COPIES and not self._is_local(op.args[0]):
                with into(tests[op], op.location):
                    _check_words(*op.args[1:])
        last = self.body.ops[-1].location if self.body.ops else None
        test(self.body, last, [(x, self._of(x)) for x in self.body.yields])
        self.commit()
        for block in list(self.body.blocks()):
            block.ops = [x for op in block.ops for x in (*tests[op], op) if x not in needless] + tests[block]
        expand(self.body, lambda op: [_pattern(op.result.type)] if self._is_blank(op) else None)

    def _is_blank(self, op: Op) -> bool:
        return _is_source(op) or (op.name == "inttoptr" and op.result in self.blank)


def _any(flags: list[Value]) -> Value:
    return reduce(
        lambda a, b: apply("or", a, b), [x for x in dict.fromkeys(flags) if number(x) != 0] or [const(I1, 0)]
    )


def _check_words(source: Value, size: Value) -> None:
    def check(index: Value) -> None:
        word = cast("bitcast", load(F64, offset(source, index * 8)), I64)
        fail_if(compare("eq", word, _pattern(I64)), _MESSAGE, "unset")

    repeat(apply("lshr", size, 3), check)
