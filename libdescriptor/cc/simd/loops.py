"""Which innermost loops can run on SIMD lanes, and how they use memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache, reduce
from itertools import combinations, pairwise

from libdescriptor.cc.simd.spans import Span, Spans, are_apart, split_constant, streams_of
from libdescriptor.compiler.backend.arithmetic import calls_libm
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import apply, compare, into
from libdescriptor.compiler.ir.fold import made_by, record_and_field
from libdescriptor.compiler.ir.nodes import I1, I64, PTR, Op, Type, Value, const, number
from libdescriptor.compiler.ir.rewrite import Renaming, clone_op, definitions, substitute, use_counts
from libdescriptor.compiler.ir.simplify import simplify

_MEMORY = ("load", "store", "accumulate")
_WIDE = (ops.PURE - ops.LANES - {"intrinsic", "ldexp", "pow_below"}) | {*_MEMORY, "if"}
_ARITHMETIC = ops.words("fadd fsub fmul fdiv fneg smul select fpext fptrunc store accumulate")
_KEEP_INFINITY = ops.words("fadd fsub fmul fneg smul fabs sqrt fpext fptrunc")
_MOST_TESTS = 200
_MOST_FIELDS = 8


def is_plain(op: Op) -> bool:
    is_narrow = all(x.type.bits <= 64 and x.type.lanes == 1 for x in (*op.args, *op.results))
    return op.name in _WIDE and is_narrow and not calls_libm(op) and not op.attrs.get("volatile")


def moved(access: Op) -> Type:
    return (access.result if access.name == "load" else access.args[1]).type


def may_meet(a: Op, b: Op) -> bool:
    known = [op.attrs["reaches"] for op in (a, b) if "reaches" in op.attrs]
    return not known or bool(frozenset.intersection(*known))


def _bases(a: Value, b: Value) -> tuple[Value, Value]:
    """Two pointers, less the offsets that they share."""
    while (one := made_by(a, "ptradd")) and (other := made_by(b, "ptradd")) and one[1] == other[1]:
        a, b = one[0], other[0]
    return a, b


def assuming_shadows(loop: Op) -> tuple[Op, Callable[[], Value]]:
    """A copy of a loop that takes no pointer to be its own shadow, and what builds the test of that."""
    tests = {
        op: _bases(*op.args)
        for op in loop.blocks[0].walk()
        if op.name == "icmp" and op.args[0].type == PTR and op.attrs["predicate"] in ("eq", "ne")
    }
    with into([]):
        spans = Spans(loop, (const(I64, 0), loop.args[0]))
        tests = {
            op: pair for op, pair in tests.items() if all(map(spans.fixed, pair)) and pair != tuple(op.args)
        }
    renaming = Renaming()
    copy = clone_op(loop, renaming)
    substitute(
        copy.blocks[0], {renaming[op.result]: const(I1, op.attrs["predicate"] == "ne") for op in tests}
    )
    simplify(copy.blocks[0])

    def test() -> Value:
        spans = Spans(loop, (const(I64, 0), loop.args[0]))
        differ = [compare("ne", spans.fixed(a) or a, spans.fixed(b) or b) for a, b in tests.values()]
        return reduce(lambda x, y: apply("and", x, y), differ) if differ else const(I1, 1)

    return copy, test


class Loop:
    """A `for` loop of plain ops, for registers of `size` bytes."""

    def __init__(self, op: Op, size: int) -> None:
        self.op, self.body, self.size = op, op.blocks[0], size
        self.inside = set(definitions(self.body))
        self.accesses = [x for x in self.body.walk() if x.name in _MEMORY]
        self.lanes = size // max((moved(x).size for x in self.accesses if moved(x).is_float), default=8)
        self.is_free = bool(op.attrs.get("reverse") or op.attrs.get("simd"))  # Its sums may have any order.
        self.step = cache(self._step)
        self.records = {x: fields for fields in self._records() for x in fields}
        self.chains = self._chains() if self.is_free else []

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
        """Accesses that between them cover an array of structs, in the order of the fields.

        They read early and write late, so each address may be read once, and then written once.
        """
        roles: defaultdict[Value, list[bool]] = defaultdict(list)
        for op in self.accesses:
            roles[op.args[0]].append(op.name in ops.WRITES)
        found: defaultdict[Hashable, dict[int, Op]] = defaultdict(dict)
        for op in (x for x in self.body.ops if x.name in _MEMORY and not ops.mask(x)):
            if roles[op.args[0]] in ([False], [True], [False, True]) and moved(op).is_float:
                record, field = record_and_field(op.args[0])
                found[record, op.name, moved(op)][field] = op
        records = []
        for fields in found.values():
            for start, first in sorted(fields.items()):
                count, rest = divmod(self.step(first.args[0]) or 0, size := moved(first).size)
                places = range(start, start + count * size, size)
                if 1 < count <= _MOST_FIELDS and not rest and all(x in fields for x in places):
                    records.append([fields.pop(x) for x in places])
        return records

    def _chains(self) -> list[list[tuple[Op, int]]]:
        """Additions to neighbouring entries of an array, upwards, each with its distance from the last."""
        sums = [x for x in self.body.ops if x.name == "accumulate" and self.is_dense(x) and not ops.mask(x)]
        used = {x.args[0] for x in self.accesses if x.name != "accumulate"}
        chains: list[list[tuple[Op, int]]] = []
        for stream in streams_of(x for x in sums if x.args[0] not in used):
            places = {op: split_constant(op.args[0])[1] for op in stream}
            stream.sort(key=places.__getitem__)
            chains.append([(stream[0], 0)])
            for below, op in pairwise(stream):
                gap, rest = divmod(places[op] - places[below], moved(op).size)
                if gap <= self.lanes and not rest and moved(op) == moved(below):
                    chains[-1].append((op, gap))
                else:
                    chains.append([(op, 0)])
        return [chain for chain in chains if len(chain) > 1]

    def is_dense(self, access: Op) -> bool:
        type = moved(access)
        return self.step(access.args[0]) == type.size and type not in (I1, PTR)

    def is_worthwhile(self) -> bool:
        count, work = number(self.op.args[0]), [x for x in self.body.walk() if x.name in ops.PURE]
        whole = [
            x for x in self.accesses if self.is_dense(x) or x in self.records or self.step(x.args[0]) == 0
        ]
        scattered = len(self.accesses) - len(whole)
        if not self.accesses or sum(x.result.type.is_float for x in work) < 2 * scattered:
            return False
        if any(self.step(x.args[0]) != 0 for x in self.body.walk() if x.name == "if"):
            return False
        ordered = [x for x in self.accesses if x.name == "store" or (x.name != "load" and not self.is_free)]
        if any(abs(self.step(x.args[0]) or 0) < moved(x).size for x in ordered):
            return False
        with into([]):
            can_tell = self.test((const(I64, 0), self.op.args[0] - 1)) is not None
        return (count is None or count >= self.lanes) and self._carries_sums() and can_tell

    def _carries_sums(self) -> bool:
        uses = use_counts(self.body)
        users = {x: op for op in self.body.ops for x in op.args}
        for value, after in zip(ops.carried(self.op), self.body.yields, strict=True):
            while value is not after:
                user = users.get(value)
                if user is None or uses[value] > 1 or user.name != "fadd" or not self.is_free:
                    return False
                value = user.result
            if uses[after] > 1 or not after.type.is_float:
                return False
        return True

    def test(self, indices: Span) -> Value | None:
        """Whether these iterations may run in any order, built at the cursor. None if that can't be told."""
        spans, streams = Spans(self.op, indices), streams_of(self.accesses)
        covering = cache(lambda i: spans.covering(streams[i]))
        index = {op: i for i, stream in enumerate(streams) for op in stream}
        pairs = set()
        for a, b in combinations(self.accesses, 2):
            commute = a.name == b.name and (a.name == "load" or (a.name == "accumulate" and self.is_free))
            if may_meet(a, b) and not (commute or self._keep_to_one_iteration(a, b)):
                pairs.add((index[a], index[b]))
        regular = [x for x in self.accesses if self.step(x.args[0])]
        if len(pairs) > _MOST_TESTS or any(spans.of(x.args[0]) is None for x in regular):
            return None
        holds: Value = const(I1, 1)
        for i, k in sorted(pairs):
            one, other = covering(i), covering(k)
            if i == k or one is None or other is None:
                return None
            holds = apply("and", holds, are_apart(one, other))
        for (below, _), (op, gap) in (pair for chain in self.chains for pair in pairwise(chain)):
            low, high = (spans.covering([x]) for x in (below, op))
            assert low and high
            holds = apply("and", holds, compare("eq", high[0] - low[0], gap * moved(op).size))
        return apply("and", holds, spans.are_valid)

    def _keep_to_one_iteration(self, a: Op, b: Op) -> bool:
        """Whether they have the very same address, or are different fields of one struct in an array."""
        (record, start), (other, at) = record_and_field(a.args[0]), record_and_field(b.args[0])
        ends = start + moved(a).size, at + moved(b).size
        are_known = a.args[0] is b.args[0] or (record is other and min(ends) <= max(start, at))
        return are_known and max(ends) - min(start, at) <= abs(self.step(a.args[0]) or 0)

    def reads_first(self) -> bool:
        """Whether an iteration could do all its writing last."""
        written: set[Value] = set()
        for op in self.body.ops:
            if op.blocks or (op.name == "load" and op.args[0] in written):
                return False
            written.update(op.args[:1] if op.name in ops.WRITES else ())
        return True

    def slow_values(self) -> list[Value]:
        """The quotients and roots that can be made before the iteration starts, and hold no `smul`."""
        late = set(ops.carried(self.op))
        for op in self.body.ops:
            late.update(op.results if op.name == "smul" or not late.isdisjoint(op.args) else ())
        slow = [
            op.result for op in self.body.ops if op.name in ("fdiv", "sqrt") and self.step(op.result) != 0
        ]
        return [x for x in slow if x not in late]

    def at_risk(self) -> list[Value]:
        """The outputs that plain products for `smul` might spoil. Empty if one might steer anything."""
        tainted: set[Value] = set()
        for op in self.body.ops:
            meets = not tainted.isdisjoint(op.args)
            if meets and op.name not in _ARITHMETIC:
                return []
            tainted.update(op.results if meets or (op.name == "smul" and self.step(op.result) != 0) else ())
        outputs = [*(op.args[1] for op in self.body.ops if op.name in ops.WRITES), *self.body.yields]
        return [x for x in dict.fromkeys(outputs) if x in tainted]

    def witnesses(self) -> list[Value] | None:
        """A few values that are finite only if plain products are right. None if it takes too many."""
        vouches: dict[Value, set[Value]] = {}
        for op in (op for op in self.body.ops if op.results and op.result.type.is_float):
            operands = op.args if op.name in _KEEP_INFINITY else op.args[:1] if op.name == "fdiv" else []
            if self.step(op.result) == 0 and op.name == "smul":  # It stays one, and may hide a factor.
                operands = []
            vouches[op.result] = {op.result}.union(*(vouches.get(x, [x]) for x in operands))
        products = [op for op in self.body.ops if op.name == "smul" and self.step(op.result) != 0]
        settles = {
            value: {op for op in products if finite.issuperset(op.args[not op.attrs.get("both") :])}
            for value, finite in reversed(vouches.items())
        }
        found, left = [], set(products)
        while left:
            found.append(max(settles, key=lambda x: len(settles[x] & left)))
            left -= settles[found[-1]]
        return found if len(found) < len(products) else None
