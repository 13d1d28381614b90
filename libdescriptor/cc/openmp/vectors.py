"""Running the innermost loops of a phase on SIMD lanes.

LLVM won't do that for the adjoint of a stencil, since neighbouring iterations add to the same places. Those
additions may happen in any order. Other accesses must not meet, which a test before the loop makes sure of.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from itertools import combinations

from libdescriptor.cc.openmp.spans import Spans, streams_of
from libdescriptor.compiler.backend.arithmetic import calls_libm
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import (
    accumulate,
    allocate,
    apply,
    branch,
    cast,
    compare,
    effect,
    emit,
    into,
    load,
    offset,
    repeat,
    select,
    store,
)
from libdescriptor.compiler.ir.fold import record_and_field
from libdescriptor.compiler.ir.nodes import (
    I1,
    I32,
    I64,
    PTR,
    Block,
    Op,
    Type,
    Value,
    append,
    const,
    number,
    undef,
)
from libdescriptor.compiler.ir.rewrite import definitions, expand, substitute, use_counts

_MEMORY = ("load", "store", "accumulate")
_WIDE = (ops.PURE - ops.LANES - ops.DIVISIONS - {"intrinsic", "ldexp", "pow_below"}) | {*_MEMORY, "if"}
_KEEP_NAN = ops.words("fadd fsub fmul fdiv fneg smul select fpext fptrunc store accumulate")
_MOST_TESTS = 200
_MOST_FIELDS = 8
_STRIP = 16  # Vectors of terms that wait for their turn to be added.


def vectorise(body: Block, size: int) -> None:
    """In place, for registers of `size` bytes."""

    def rule(op: Op) -> list[Value] | None:
        loop = _Loop(op, size) if op.name == "for" and all(map(_is_plain, op.blocks[0].walk())) else None
        return loop.build() if loop and loop.is_worthwhile() else None

    expand(body, rule)


def _is_plain(op: Op) -> bool:
    is_narrow = all(x.type.bits <= 64 and x.type.lanes == 1 for x in (*op.args, *op.results))
    return (
        (op.name in _WIDE or op.name in ops.DIVISIONS)
        and is_narrow
        and not calls_libm(op)
        and "volatile" not in op.attrs
    )


def _moved(access: Op) -> Type:
    return (access.result if access.name == "load" else access.args[1]).type


class _Loop:
    def __init__(self, op: Op, size: int) -> None:
        self.op, self.body = op, op.blocks[0]
        self.inside = set(definitions(self.body))
        self.accesses = [x for x in self.body.walk() if x.name in _MEMORY]
        self.floats = [x for x in self.body.walk() if x.name in ops.PURE and x.result.type.is_float]
        self.lanes = size // max((_moved(x).size for x in self.accesses if _moved(x).is_float), default=8)
        self.step = cache(self._step)
        self.addresses = Counter(x.args[0] for x in self.accesses)
        self.records = {x: fields for fields in self._records() for x in fields}

    def _step(self, value: Value) -> int | None:
        """How much a value grows from one iteration to the next, unless an integer wraps."""
        op = value.op
        if value not in self.inside or value is self.body.params[0]:
            return int(value in self.inside)
        if op is None or op.name == "if":
            return None
        steps = [x for x in map(self.step, op.args) if x is not None]
        if len(steps) < len(op.args):
            return None
        if not any(steps):
            return 0
        if op.name in ("add", "ptradd", "sub"):
            step = steps[0] - steps[1] if op.name == "sub" else steps[0] + steps[1]
        elif op.name in ("mul", "shl") and (k := number(op.args[1])) is not None:
            step = steps[0] * (k if op.name == "mul" else 1 << (k & 63))
        else:
            step = steps[0] if op.name in ("sext", "zext", "trunc") and value.type.bits >= 32 else 0
        return step if 0 < abs(step) < 1 << 20 else None

    def _records(self) -> list[list[Op]]:
        """Accesses that between them cover an array of structs, in the order of the fields."""
        found: defaultdict[Hashable, dict[int, Op]] = defaultdict(dict)
        for op in self.body.ops:
            is_free = op.name in _MEMORY and self.addresses[op.args[0]] == 1 and _moved(op).is_float
            if is_free and not op.attrs.keys() & {"adds", "atomic"}:
                record, field = record_and_field(op.args[0])
                found[record, op.name, _moved(op)][field] = op
        records = []
        for fields in (x for x in found.values() if 1 < len(x) <= _MOST_FIELDS):
            first = fields[min(fields)]
            places = range(min(fields), min(fields) + (self.step(first.args[0]) or 0), _moved(first).size)
            records += (
                [[fields[x] for x in places]]
                if len(places) == len(fields) and set(places) == set(fields)
                else []
            )
        return records

    def is_dense(self, access: Op) -> bool:
        type = _moved(access)
        is_atomic = bool(access.attrs.keys() & {"adds", "atomic"})
        return self.step(access.args[0]) == type.size and type not in (I1, PTR) and not is_atomic

    def is_worthwhile(self) -> bool:
        count = number(self.op.args[0])
        scattered = [
            x
            for x in self.accesses
            if not self.is_dense(x) and x not in self.records and self.step(x.args[0]) != 0
        ]
        if (
            (count is not None and count < self.lanes)
            or not self.accesses
            or len(self.floats) < 2 * len(scattered)
        ):
            return False
        if any(self.step(x.args[0]) != 0 for x in self.body.walk() if x.name == "if"):
            return False
        if any(abs(self.step(x.args[0]) or 0) < _moved(x).size for x in self.accesses if x.name == "store"):
            return False
        with into([]):
            return self._carries_sums() and self._test(self.op.args[0]) is not None

    def _carries_sums(self) -> bool:
        """Only those of adjoints, whose order is free."""
        uses = use_counts(self.body)
        users = {x: op for op in self.body.ops for x in op.args}
        for value, after in zip(ops.carried(self.op), self.body.yields, strict=True):
            while value is not after:
                user = users.get(value)
                if user is None or uses[value] > 1 or user.name != "fadd" or not self.op.attrs.get("reverse"):
                    return False
                value = user.result
            if uses[after] > 1:
                return False
        return True

    def _may_meet(self, a: Op, b: Op) -> bool:
        return (
            "reaches" not in a.attrs
            or "reaches" not in b.attrs
            or bool(a.attrs["reaches"] & b.attrs["reaches"])
        )

    def _test(self, count: Value) -> Value | None:
        """Whether the iterations are independent, built at the cursor."""
        spans, streams = Spans(self.op, (const(I64, 0), count - 1)), streams_of(self.accesses)
        covering = cache(lambda i: spans.covering(streams[i]))
        index = {op: i for i, stream in enumerate(streams) for op in stream}
        pairs = set()
        for a, b in combinations(self.accesses, 2):
            is_own = a.args[0] is b.args[0] and abs(self.step(a.args[0]) or 0) >= max(
                _moved(x).size for x in (a, b)
            )
            if {a.name, b.name} not in ({"load"}, {"accumulate"}) and self._may_meet(a, b) and not is_own:
                pairs.add((index[a], index[b]))
        regular = [x for x in self.accesses if self.step(x.args[0])]
        if len(pairs) > _MOST_TESTS or any(spans.of(x.args[0]) is None for x in regular):
            return None
        holds: Value = const(I1, 1)
        for i, k in sorted(pairs):
            a_span, b_span = covering(i), covering(k)
            if i == k or a_span is None or b_span is None:
                return None
            apart = apply("or", compare("ule", a_span[1], b_span[0]), compare("ule", b_span[1], a_span[0]))
            holds = apply("and", holds, apart)
        return apply("and", holds, spans.are_valid)

    def _postponed(self) -> list[Op]:
        """A load waits for a store that it overlaps in part. So only one addition to an array stays in the loop."""
        sums = [x for x in self.body.ops if x.name == "accumulate" and self.is_dense(x)]
        return [
            x
            for i, x in enumerate(sums)
            if self.addresses[x.args[0]] == 1 and any(self._may_meet(x, y) for y in sums[:i])
        ]

    def _at_risk(self) -> list[Value]:
        """The outputs in which a NaN would show, if plain products stood for `smul`. None if one could hide."""
        tainted: set[Value] = set()
        written: set[Value] = set()
        for op in self.body.ops:
            meets = not tainted.isdisjoint(op.args)
            if (
                op.blocks
                or (meets and op.name not in _KEEP_NAN)
                or (op.name == "load" and op.args[0] in written)
            ):
                return []
            tainted.update(op.results if meets or (op.name == "smul" and self.step(op.result) != 0) else ())
            written.update(op.args[:1] if op.name in ops.WRITES else ())
        outputs = [*(op.args[1] for op in self.body.ops if op.name in ops.WRITES), *self.body.yields]
        found = [x for x in dict.fromkeys(outputs) if x in tainted]
        return found if len(found) < sum(op.name == "smul" for op in self.body.ops) else []

    def _iteration(self, first: Value, carried: Sequence[Value], notes: dict[Op, Value]) -> list[Value]:
        lanes, risky = _Lanes(self, first, carried, notes), self._at_risk()
        if not risky:
            return lanes.block(self.body)
        reading = [op for op in self.body.ops if op.name not in ops.WRITES]

        def carefully() -> list[Value]:
            again = _Lanes(self, first, carried, notes)
            again.run(reading)
            return list(map(again.vector, risky))

        lanes.run(reading, is_careful=False)
        quick = list(map(lanes.vector, risky))
        terms = [cast("fpext", x, max(x.type for x in risky)) for x in quick]
        while len(terms) > 1:
            terms = [*terms[2:], terms[0] + terms[1]]
        has_nan = emit("reduce", [compare("uno", terms[0], 0)], I1, by="or")
        for value, vector in zip(risky, branch(has_nan, carefully, lambda: quick, rare=True), strict=True):
            lanes.define(value, vector)
        lanes.run([op for op in self.body.ops if op.name in ops.WRITES])
        return list(map(lanes.vector, self.body.yields))

    def build(self) -> list[Value]:
        loop, lanes, count = self.op, self.lanes, self.op.args[0]
        is_reversed, postponed = bool(loop.attrs.get("reverse")), self._postponed()
        size = lanes * max(_moved(x).size for x in self.accesses)
        notes = {op: allocate(2 * _STRIP * size, "stack", size) for op in postponed}

        def strip(first: Value, length: Value, sums: Sequence[Value]) -> list[Value]:
            def iteration(i: Value, *carried: Value) -> list[Value]:
                places = {op: offset(array, i * (2 * size)) for op, array in notes.items()}
                return self._iteration((first + i) * lanes, carried, places)

            def add(op: Op, i: Value) -> None:
                note, type = offset(notes[op], i * (2 * size)), op.args[1].type.wide(lanes)
                accumulate(load(PTR, offset(note, size)), load(type, note), op.attrs["align"])

            results = repeat(length, iteration, sums, is_reversed)
            for op in postponed:
                repeat(length, lambda i: add(op, i))  # noqa: B023
            return results

        def run() -> list[Value]:
            vectors = select(self._test(count) or const(I1, 0), apply("sdiv", count, lanes), 0)

            def step(k: Value, *sums: Value) -> list[Value]:
                return strip(k * _STRIP, apply("smin", vectors - k * _STRIP, _STRIP), sums)

            zeros = [const(x.type.wide(lanes), -0.0) for x in loop.results]
            strips = apply("sdiv", vectors + (_STRIP - 1), _STRIP)
            sums = (
                repeat(strips, step, zeros, is_reversed)
                if postponed
                else strip(const(I64, 0), vectors, zeros)
            )
            totals = [emit("reduce", [x], x.type.scalar, by="fadd") for x in sums]
            return [vectors * lanes, *(x + total for x, total in zip(ops.initial(loop), totals, strict=True))]

        done, *firsts = branch(compare("sge", count, lanes), run, lambda: [const(I64, 0), *ops.initial(loop)])
        shift_index(self.body, done)
        for op in self.body.walk():
            op.attrs.pop("unordered", None)
        return append(
            Op("for", [count - done, *firsts], [x.type for x in firsts], [self.body], loop.attrs)
        ).results


def shift_index(body: Block, first: Value) -> None:
    """Let a loop's body count from `first`."""
    index, start = body.params[0], list[Op]()
    body.params[0] = Value(I64)
    with into(start):
        substitute(body, {index: apply("add", first, body.params[0], flags="nsw nuw")})
    body.ops[:0] = start


def _joined(scalars: Sequence[Value]) -> Value:
    vector: Value = undef(scalars[0].type.wide(len(scalars)))
    for lane, scalar in enumerate(scalars):
        vector = emit("insert", [vector, scalar, const(I32, lane)], vector.type)
    return vector


class _Lanes:
    """One iteration of the vector loop. Each value is made both whole and lane by lane, and most then die."""

    def __init__(self, loop: _Loop, first: Value, carried: Sequence[Value], notes: dict[Op, Value]) -> None:
        self.loop, self.lanes, self.notes = loop, loop.lanes, notes
        self.vectors: dict[Value, Value] = {}
        self.scalars: dict[Value, list[Value]] = {}
        self._from_lanes(loop.body.params[0], [first + lane for lane in range(self.lanes)])
        for value, vector in zip(ops.carried(loop.op), carried, strict=True):
            self.define(value, vector)

    def _from_lanes(self, value: Value, scalars: list[Value]) -> None:
        type = value.type.wide(self.lanes)
        self.scalars[value] = scalars
        self.vectors[value] = _joined(scalars) if len(set(scalars)) > 1 else emit("splat", scalars[:1], type)

    def define(self, value: Value, vector: Value) -> None:
        self.vectors[value] = vector
        self.scalars[value] = [
            emit("extract", [vector, const(I32, k)], value.type) for k in range(self.lanes)
        ]

    def vector(self, value: Value) -> Value:
        return self.vectors.get(value) or emit("splat", [value], value.type.wide(self.lanes))

    def lane(self, values: Sequence[Value], lane: int) -> list[Value]:
        return [self.scalars[x][lane] if x in self.scalars else x for x in values]

    def block(self, block: Block) -> list[Value]:
        self.run(block.ops)
        return [self.vector(x) for x in block.yields]

    def run(self, steps: Sequence[Op], is_careful: bool = True) -> None:
        for op in steps:
            if op.name == "smul" and not is_careful and self.loop.step(op.result) != 0:
                self.define(op.result, self.vector(op.args[0]) * self.vector(op.args[1]))
            elif op.name == "if":
                sides = (lambda side=side: self.block(side) for side in op.blocks)
                for value, vector in zip(op.results, branch(self.lane(op.args, 0)[0], *sides), strict=True):
                    self.define(value, vector)
            elif op in self.loop.records:
                self._record(op, self.loop.records[op])
            elif op.name in ops.WRITES:
                self._write(op)
            else:
                self._compute(op)

    def _record(self, op: Op, fields: list[Op]) -> None:
        """All fields are read where the first is, and written where the last is."""
        order = [x for x in self.loop.accesses if x in fields]
        if op is not order[0 if op.name == "load" else -1]:
            return
        type, count = _moved(op), len(fields) * self.lanes
        start = offset(self.lane(op.args, 0)[0], -fields.index(op) * type.size)
        align = min(x.attrs["align"] for x in fields)
        if op.name == "load":
            whole = load(type.wide(count), start, min(align, type.size))
            for position, field in enumerate(fields):
                picked = list(range(position, count, len(fields)))
                self.define(
                    field.result, emit("shuffle", [whole, whole], type.wide(self.lanes), lanes=picked)
                )
            return
        terms = [self.lane(x.args, lane)[1] for lane in range(self.lanes) for x in fields]
        for at in range(0, count, self.lanes):
            args = [offset(start, at * type.size), _joined(terms[at : at + self.lanes])]
            effect(op.name, args, align=min(align, type.size))

    def _compute(self, op: Op) -> None:
        value, wide = op.result, op.result.type.wide(self.lanes)
        attrs = {key: x for key, x in op.attrs.items() if key != "unordered"}
        if self.loop.step(value) == 0:
            self._from_lanes(value, [emit(op.name, self.lane(op.args, 0), value.type, **attrs)] * self.lanes)
        elif op.name == "load" and self.loop.is_dense(op):
            self.define(value, emit("load", self.lane(op.args, 0), wide, **attrs))
        elif op.name != "load" and any(x.type.is_float or x.type == I1 for x in (*op.args, value)):
            self.define(value, emit(op.name, list(map(self.vector, op.args)), wide, **attrs))
        else:
            self._from_lanes(
                value, [emit(op.name, self.lane(op.args, k), value.type, **attrs) for k in range(self.lanes)]
            )

    def _write(self, op: Op) -> None:
        attrs = {key: x for key, x in op.attrs.items() if key != "unordered"}
        pointer, vector = self.lane(op.args, 0)[0], self.vector(op.args[1])
        if op in self.notes:
            store(self.notes[op], vector)
            store(
                offset(self.notes[op], self.lanes * max(_moved(x).size for x in self.loop.accesses)), pointer
            )
        elif self.loop.is_dense(op):
            effect(op.name, [pointer, vector], **attrs)
        elif self.loop.step(op.args[0]) == 0:
            effect(op.name, [pointer, emit("reduce", [vector], op.args[1].type, by="fadd")], **attrs)
        else:
            for lane in range(self.lanes):
                effect(op.name, self.lane(op.args, lane), **attrs)
