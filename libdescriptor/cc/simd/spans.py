"""The least and the greatest address that an access may use, in some iterations of a loop."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cache, reduce

from libdescriptor.compiler.analysis.pointers import accesses
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, branch, cast, compare, emit, into, select
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import I1, I64, PTR, Block, Op, Value, const, number
from libdescriptor.compiler.ir.rewrite import definitions, substitute

Span = tuple[Value, Value]

_YES = const(I1, 1)
_LARGEST = 1 << 60  # Of a product, so that sums of a few don't overflow either.
_CASTS = ("sext", "zext", "trunc", "ptrtoint", "inttoptr")


def _hull(*spans: Span) -> Span:
    lows, highs = zip(*spans, strict=True)
    return reduce(lambda a, b: apply("smin", a, b), lows), reduce(lambda a, b: apply("smax", a, b), highs)


def are_apart(one: Span, other: Span) -> Value:
    """Of two ranges of addresses, as `covering` gives them."""
    return apply("or", compare("ule", one[1], other[0]), compare("ule", other[1], one[0]))


def split_constant(value: Value) -> tuple[frozenset[tuple[Value, int]], int]:
    """What is the same for addresses that seem to lie a constant apart, and the constant."""
    terms: dict[Value, int] = {}
    pending, constant = [(value, 1)], 0
    for x, times in pending:
        op = x.op if len(pending) < 200 else None
        if op is not None and op.name in _CASTS:
            pending.append((op.args[0], times))
        elif op is not None and op.name in ("add", "sub", "ptradd"):
            pending += [(op.args[0], times), (op.args[1], -times if op.name == "sub" else times)]
        elif op is not None and op.name in ("mul", "shl") and (k := number(op.args[1])) is not None:
            pending.append((op.args[0], times * (k if op.name == "mul" else 1 << (k & 63))))
        elif (k := number(x)) is None:
            terms[x] = terms.get(x, 0) + times
        else:
            constant += times * k
    return frozenset(terms.items()), constant


def shift_index(body: Block, first: Value) -> None:
    """Let a loop's body count from `first`."""
    index, start = body.params[0], list[Op]()
    body.params[0] = Value(I64)
    with into(start):
        substitute(body, {index: apply("add", first, body.params[0], flags="nsw nuw")})
    body.ops[:0] = start


def streams_of(steps: Iterable[Op]) -> list[list[Op]]:
    """Accesses, in groups that lie close together."""
    found: defaultdict[Hashable, list[Op]] = defaultdict(list)
    for op in steps:
        found[split_constant(op.args[0])[0], op.name, accesses(op)[0].size].append(op)
    return list(found.values())


class Spans:
    """Interval arithmetic, built at the cursor, for a loop whose index lies in `indices`.

    A span is two i64s that bound the value, up to a multiple of 2 ** bits, provided that `are_valid`.
    """

    def __init__(self, loop: Op, indices: Span) -> None:
        self.body, self.indices = loop.blocks[0], indices
        self.are_valid: Value = _YES
        self.inside = set(definitions(self.body))
        self.around = {inner: op for op in self.body.walk() for inner in op.blocks}
        self.homes = {op: block for block in self.body.blocks() for op in block.ops}
        self.loops = {inner.params[0]: op for inner, op in self.around.items() if op.name == "for"}
        others = (op for op in self.body.walk() if op.name in ops.WRITES and "takes" not in op.attrs)
        self.changes_indices = any(
            not op.args[1].type.is_float and not self.is_local(op.args[0]) for op in others
        )
        self.of, self.fixed, self.runs = cache(self._span), cache(self._fixed), cache(self._condition)

    def is_local(self, pointer: Value) -> bool:
        base = base_pointer(pointer)
        return base in self.inside and bool(made_by(base, "alloc"))

    def _condition(self, block: Block) -> Value | None:
        """Whether a block runs, if that is the same in all iterations."""
        if block is self.body:
            return compare("sle", *self.indices)
        op = self.around[block]
        outer, test = self.runs(self.homes[op]), _YES if op.name == "while" else self.fixed(op.args[0])
        if outer is None or test is None:
            return None
        if op.name == "for":
            test = compare("sgt", test, 0)
        return select(outer, apply("xor", test, 1) if block is not op.blocks[0] else test, 0)

    def _fixed(self, value: Value) -> Value | None:
        """The value, if it is the same in all iterations."""
        op = value.op
        if value not in self.inside:
            return value
        is_index = op is not None and op.name == "load" and not ops.mask(op) and not value.type.is_float
        if op is None or not (op.name in ops.PURE or is_index):
            return None
        args = [x for x in map(self.fixed, op.args) if x is not None]
        if len(args) < len(op.args):
            return None
        attrs = {key: x for key, x in op.attrs.items() if key != "flags"}
        if op.name != "load" and op.name not in ops.DIVISIONS:
            return emit(op.name, args, value.type, **attrs)
        runs = self.runs(self.homes[op])
        if runs is None or (op.name == "load" and (self.changes_indices or attrs.get("volatile"))):
            return None
        return branch(
            runs, lambda: [emit(op.name, args, value.type, **attrs)], lambda: [const(value.type, 0)]
        )[0]

    def _require(self, condition: Value) -> None:
        self.are_valid = apply("and", self.are_valid, condition)

    def _unwrapped(self, span: Span) -> Span:
        """A sum that passes 2 ** 63 leaves its bounds the wrong way round."""
        self._require(compare("sle", *span))
        return span

    def _product(self, a: Span, b: Span, constant: int | None) -> Span:
        """Of factors that are small enough for it not to overflow."""
        limits = (
            [(a, _LARGEST // max(1, abs(constant)))] if constant is not None else [(a, 1 << 30), (b, 1 << 30)]
        )
        for span, limit in limits:
            for end in span:
                self._require(compare("ule", end + limit, 2 * limit))
        return _hull(*((product := x * y, product) for x in a for y in b))

    def _exact(self, value: Value, signed: bool) -> Span | None:
        """A span of the very numbers that the value stands for."""
        if (fixed := self.fixed(value)) is not None and not signed and value.type.bits < 64:
            return (wide := cast("zext", fixed, I64)), wide
        span, bits = self.of(value), value.type.bits
        if span is not None and bits > 1 and not (signed and bits == 64):
            self._require(compare("sge", span[0], -(1 << bits - 1) if signed else 0))
            self._require(compare("sle", span[1], (1 << min(63, bits - signed)) - 1))
        return None if span is None or (signed and bits == 1) else self._unwrapped(span)

    def _span(self, value: Value) -> Span | None:
        if value.type.is_float or value.type.bits > 64:
            return None
        if (fixed := self.fixed(value)) is not None:
            wide = cast(
                "ptrtoint" if value.type == PTR else "zext" if value.type == I1 else "sext", fixed, I64
            )
            return wide, wide
        if value is self.body.params[0]:
            return self.indices
        if value in self.loops:
            count = self.of(self.loops[value].args[0])
            return None if count is None else (const(I64, 0), apply("smax", count[1] - 1, 0))
        span = self._computed(value.op) if value.op is not None and value.op.name in ops.PURE else None
        return span or ((const(I64, 0), const(I64, 1)) if value.type == I1 else None)

    def _computed(self, op: Op) -> Span | None:
        name, args = op.name, op.args
        if op.result.type == I1:
            return self._compared(op) if name == "icmp" else None
        if name in _CASTS:
            return self._exact(args[0], name == "sext") if name.endswith("ext") else self.of(args[0])
        if name == "select":
            test, yes, no = map(self.of, args)
            if test is None or yes is None or no is None:
                return None
            always, never = compare("eq", test[0], 1), compare("eq", test[1], 0)
            low, high = (
                select(always, y, select(never, n, x))
                for y, n, x in zip(yes, no, _hull(*map(self._unwrapped, (yes, no))), strict=True)
            )
            return low, high
        if name == "and" and (number(args[1]) or 0) > 0 and self.of(args[0]) is None:
            return const(I64, 0), const(I64, number(args[1]))
        if name == "sub" and (remainder := _remainder(op)) is not None:
            name, args = remainder
        is_ordered = name in ops.DIVISIONS or name in ("smin", "smax", "umin", "umax", "lshr", "ashr")
        spans = [self._exact(x, name[0] in "sa") if is_ordered else self.of(x) for x in args]
        if len(spans) != 2 or spans[0] is None or spans[1] is None:
            return None
        return self._arithmetic(name, spans[0], spans[1], number(args[1]))

    def _arithmetic(self, name: str, a: Span, b: Span, constant: int | None) -> Span | None:
        if name == "shl" and constant in range(63):
            factor = const(I64, 1 << (constant or 0))
            return self._product(a, (factor, factor), number(factor))
        if name in ("lshr", "ashr") and constant in range(63):
            return apply(name, a[0], constant or 0), apply(name, a[1], constant or 0)
        if name in ("add", "ptradd"):
            return a[0] + b[0], a[1] + b[1]
        if name == "sub":
            return a[0] - b[1], a[1] - b[0]
        if name == "mul":
            return self._product(a, b, constant)
        if name[1:] in ("min", "max"):
            return apply("s" + name[1:], a[0], b[0]), apply("s" + name[1:], a[1], b[1])
        if name == "xor" and constant == -1:
            return -1 - a[1], -1 - a[0]
        if name == "and" and constant is not None and constant > 0:
            self._unwrapped(a)
            is_low = constant & (constant + 1) == 0
            same = apply("and", compare("sge", a[0], 0), compare("sle", a[1], constant if is_low else -1))
            return select(same, a[0], 0), select(same, a[1], constant)
        if name not in ops.DIVISIONS or b[0] is not b[1]:
            return None
        self._require(compare("sgt", b[0], 0))
        divisor = apply("smax", b[0], 1)
        low, high = (apply("sdiv", x, divisor) for x in a)
        if name.endswith("div"):
            return low, high
        same = compare("eq", low, high)
        least = select(compare("slt", a[0], 0), 1 - divisor, 0)
        return select(same, a[0] - low * divisor, least), select(same, a[1] - low * divisor, divisor - 1)

    def _compared(self, op: Op) -> Span | None:
        """Whether it must hold, and whether it may."""
        predicate = op.attrs["predicate"]
        a, b = (self._exact(x, predicate[0] != "u") for x in op.args)
        if a is None or b is None:
            return None
        if predicate in ("eq", "ne"):
            meet = apply("and", compare("sle", a[0], b[1]), compare("sle", b[0], a[1]))
            tests = [const(I1, 0), meet] if predicate == "eq" else [apply("xor", meet, 1), _YES]
        else:
            a, b = (a, b) if predicate[1] == "l" else (b, a)
            tests = [compare("sl" + predicate[2], a[1], b[0]), compare("sl" + predicate[2], a[0], b[1])]
        return cast("zext", tests[0], I64), cast("zext", tests[1], I64)

    def covering(self, stream: list[Op]) -> Span | None:
        """The first byte that some accesses may use, and the one after the last."""
        pieces = []
        for op in stream:
            pointer, size, _ = accesses(op)[0]
            span, extent = self.of(pointer), self.of(const(I64, size) if size else op.args[2])
            if span is None or extent is None:
                return None
            pieces.append((span[0], span[1] + extent[1]))
        return _hull(*pieces)

    def repeats(self, op: Op) -> Value:
        """About how often an op runs, at most."""
        total, block = self.indices[1] - self.indices[0] + 1, self.homes[op]
        while block is not self.body:
            op = self.around[block]
            if op.name == "for" and (count := self.of(op.args[0])) is not None:
                total *= apply("smax", count[1], 0)
            block = self.homes[op]
        return total


def _remainder(difference: Op) -> tuple[str, list[Value]] | None:
    """x - x / n * n, as `collapse` makes it."""
    x, product = difference.args
    factors = made_by(product, "mul")
    for quotient, divisor in (factors, factors[::-1]) if factors else ():
        for sign in "su":
            if made_by(quotient, sign + "div") == [x, divisor]:
                return sign + "rem", [x, divisor]
    return None
