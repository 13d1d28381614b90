"""Induction variables as `base + step * index`, and the counts of loops that end on one."""

from __future__ import annotations

from dataclasses import dataclass

from libdescriptor.compiler.frontend.graph import TRUE, Edge, Loop, Node, negated, reverse_postorder
from libdescriptor.compiler.frontend.operands import resize
from libdescriptor.compiler.ir.build import apply, cast, compare, into, offset, select
from libdescriptor.compiler.ir.nodes import I1, I64, PTR, Op, Type, Value, const, is_undef, number

_NEGATED = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_DEEPEST = 40


@dataclass
class Sum:
    """A constant plus multiples of values, modulo the width of whatever it describes."""

    terms: dict[Value, int]
    constant: int = 0

    def plus(self, other: Sum, times: int = 1) -> Sum:
        terms = dict(self.terms)
        for value, factor in other.terms.items():
            terms[value] = terms.get(value, 0) + times * factor
        return Sum({x: k for x, k in terms.items() if k}, self.constant + times * other.constant)

    def shifted(self, by: int) -> Sum:
        return Sum(self.terms, self.constant + by)

    def build(self, type: Type) -> Value:
        total: Value | None = None
        for value, factor in sorted(self.terms.items(), key=lambda term: term[1] < 0):
            term = resize(cast("ptrtoint", value, I64) if value.type == PTR else value, type)
            if total is None:
                total = term if factor == 1 else term * factor
            else:
                term = term if abs(factor) == 1 else term * abs(factor)
                total = total + term if factor > 0 else total - term
        if total is None:
            return const(type, self.constant)
        return total + self.constant if const(type, self.constant).value else total


def _expand(value: Value, within: set[Value] | None = None, depth: int = 0) -> Sum:
    """Look through additions: those that define the values `within`, or else all of them."""
    if number(value) is not None:
        return Sum({}, number(value))
    op = value.op
    if op is not None and depth < _DEEPEST and (within is None or value in within):
        if op.name in ("add", "ptradd", "sub"):
            # Halving the allowance at each fork bounds the work on a graph of shared sums.
            deeper = depth + 1 if number(op.args[1]) is not None else (depth + _DEEPEST + 1) // 2
            left, right = (_expand(x, within, deeper) for x in op.args)
            return left.plus(right, -1 if op.name == "sub" else 1)
        if op.name == "trunc" and depth == 0:
            return _expand(op.args[0], within, 1)
    return Sum({value: 1})


@dataclass
class _Variable:
    base: Value
    step: Sum
    flags: set[str]  # The kinds of wrapping that its increment rules out.


def rewrite_induction(loop: Loop, order: dict[Node, int]) -> None:
    """Set the loop's count if it has one, and stop carrying what the index determines."""
    nodes = sorted(loop.nodes, key=order.__getitem__)
    inside = {value for node in nodes for value in node.definitions()}
    _hoist_invariants(loop, nodes, inside)
    entry = loop.preheader.edges[0]
    back = [edge for node in nodes for edge in node.edges if edge.target is loop.header]
    variables: dict[Value, _Variable] = {}
    for position, param in enumerate(loop.header.params):
        if param.type.is_float or param.type.bits == 1 or is_undef(entry.args[position]):
            continue
        nexts = [edge.args[position] for edge in back]
        step, *others = (_expand(x, inside).plus(Sum({param: 1}), -1) for x in nexts)
        fits = all(x not in inside and x.type.kind == "int" for x in step.terms)
        if fits and all(other == step for other in others):
            flags = set.intersection(*(_promises(x, param) for x in nexts))
            variables[param] = _Variable(entry.args[position], step, flags)
    place = next((op.location for node in nodes for op in reversed(node.ops) if op.name == "icmp"), None)
    # Parameters that have one value in the first iteration, and another in all the rest.
    settled = {
        param: (entry.args[position], back[0].args[position])
        for position, param in enumerate(loop.header.params)
        if len(back) == 1 and back[0].args[position] not in inside and not param.type.is_float
    }
    edge = _sole_exit(loop, nodes)
    with into(loop.preheader.ops, place):
        if edge is not None and (count := _one_or_two(edge.flag, settled)) is not None:
            loop.count = count
        else:
            loop.count, settled = _count(edge.flag, inside, variables) if edge else None, {}
        steps = {
            param: v.step.build(I64 if param.type == PTR else param.type) for param, v in variables.items()
        }
    head: list[Op] = []
    with into(head, place):
        for param, step_value in steps.items():
            _advance(variables[param].base, step_value, loop.index)
            _adopt(head[-1], param)
        for param, (first, second) in settled.items():
            if param.type not in (I1, PTR) and None not in (number(first), number(second)):
                _advance(first, const(param.type, number(second) - number(first)), loop.index)
            else:
                select(compare("eq", loop.index, 0), first, second)
            _adopt(head[-1], param)
    loop.header.ops[:0] = head
    kept = [position for position, param in enumerate(loop.header.params) if param.op is None]
    loop.header.params = [loop.header.params[position] for position in kept]
    for way_in in (entry, *back):
        way_in.args = [way_in.args[position] for position in kept]


def _hoist_invariants(loop: Loop, nodes: list[Node], inside: set[Value]) -> None:
    """The scaling of an address's index is made here, after LLVM did its own hoisting."""
    for node in nodes:
        staying = []
        for op in node.ops:
            if op.name in ("mul", "sext") and inside.isdisjoint(op.args):
                loop.preheader.ops.append(op)
                inside.remove(op.result)
            else:
                staying.append(op)
        node.ops = staying


def _advance(base: Value, step: Value, index: Value) -> Value:
    travelled = resize(index, step.type)
    if number(step) != 1:
        travelled = travelled * step
    return offset(base, travelled) if base.type == PTR else apply("add", base, travelled)


def _adopt(op: Op, param: Value) -> None:
    """Make an op the home of a former parameter, so that its uses can stay as they are."""
    op.results, param.op = [param], op


def _promises(value: Value, param: Value) -> set[str]:
    """The no-wrap flags of `param + constant`."""
    op = value.op
    if op is None or op.name != "add" or op.args[0] is not param or number(op.args[1]) is None:
        return set()
    return set(op.attrs.get("flags", "").split())


def _sole_exit(loop: Loop, nodes: list[Node]) -> Edge | None:
    """The only edge out of the loop, if every iteration comes by it once."""
    exits = [(node, edge) for node in nodes for edge in node.edges if edge.target not in loop.nodes]
    if len(exits) != 1 or exits[0][0].loop is not loop:
        return None
    source, edge = exits[0]
    if source is not loop.header:
        bypass = reverse_postorder(loop.header, Node.successors, {source})
        if any(loop.header in node.successors() for node in bypass):
            return None
    return edge


def _staying(leaves: Value) -> tuple[Value, bool]:
    """The test behind an exit's flag, and the outcome of it on which the loop goes on."""
    stays_if = False
    while (plain := negated(leaves)) is not None:
        leaves, stays_if = plain, not stays_if
    return leaves, stays_if


def _one_or_two(leaves: Value, settled: dict[Value, tuple[Value, Value]]) -> Value | None:
    """In a loop over two species, LLVM turns `++i` into `i = 1` and the test into "is this the first?"."""
    value, stays_if = _staying(leaves)
    against: Value = TRUE
    if value.op is not None and value.op.name == "icmp" and value.op.attrs["predicate"] in ("eq", "ne"):
        stays_if ^= value.op.attrs["predicate"] == "ne"
        value, against = value.op.args
    if value not in settled or number(against) is None:
        return None
    first, second = settled[value]
    if number(second) is None or (second == against) == stays_if:
        return None
    if number(first) is not None:
        return const(I64, 1 + ((first == against) == stays_if))
    return resize(compare("eq" if stays_if else "ne", first, against), I64) + 1


def _count(leaves: Value, inside: set[Value], variables: dict[Value, _Variable]) -> Value | None:
    value, stays_if = _staying(leaves)
    test = value.op
    if test is None or test.name != "icmp":
        return None
    sign, relation = test.attrs["predicate"][:-2], test.attrs["predicate"][-2:]
    relation = relation if stays_if else _NEGATED[relation]
    moving, bound = test.args
    if bound in inside:
        moving, bound, relation = bound, moving, _MIRRORED[relation]
    form = _expand(moving, inside)
    params = [x for x in form.terms if x in inside]
    if bound in inside or len(params) != 1 or params[0] not in variables or form.terms[params[0]] != 1:
        return None
    param, variable = params[0], variables[params[0]]
    type = I64 if moving.type == PTR else moving.type
    step = const(type, variable.step.constant).value
    if variable.step.terms or not 0 < abs(step) < 2**24 or not 1 < type.bits <= 64:
        return None
    first = form.plus(Sum({param: 1}), -1).plus(_expand(variable.base))
    flags = variable.flags if moving is param else variable.flags & _promises(moving, param)
    if step < 0:
        flags = flags - {"nuw"}
    # A 64-bit counter that wrapped past its bound would run for days, so it is taken not to.
    safe = type.bits == 64 or bool(flags & {"s": {"nsw"}, "u": {"nuw"}, "": {"nsw", "nuw"}}[sign])
    if relation == "ne" and (safe or abs(step) == 1):
        distance = _distance(first, _expand(bound), step)
        if type.bits == 64 and (whole := _divided(distance, abs(step))) is not None:
            return whole.shifted(1).build(I64)
        return _steps(distance, type, abs(step), round_up=True)
    if relation not in (("lt", "le") if step > 0 else ("gt", "ge")):
        return None
    strict = relation[1] == "t"
    if number(bound) is not None and not safe:
        low = -(1 << type.bits - 1) if sign == "s" else 0
        overshoot = (number(bound) - low) % (1 << type.bits) + step - (strict if step > 0 else -strict)
        safe = 0 <= overshoot < 1 << type.bits
    if not (safe or (strict and abs(step) == 1)):
        return None
    start, limit = first.build(type), cast("ptrtoint", bound, type)
    if strict:
        end = apply(sign + ("max" if step > 0 else "min"), limit, start)
        return _steps(_distance(first, Sum({end: 1}), step), type, abs(step), round_up=True)
    more = _steps(_distance(first, _expand(bound), step), type, abs(step), round_up=False) + 1
    return select(compare(sign + relation, start, limit), more, 1)


def _distance(first: Sum, last: Sum, step: int) -> Sum:
    return last.plus(first, -1) if step > 0 else first.plus(last, -1)


def _divided(distance: Sum, step: int) -> Sum | None:
    """The quotient, where every term is plainly a multiple: the length in `end = begin + n * 48`."""
    quotient = Sum({}, distance.constant // step)
    for value, factor in distance.terms.items():
        op = value.op
        if (
            step > 1
            and op is not None
            and op.name in ("mul", "shl")
            and (by := number(op.args[1])) is not None
        ):
            value, factor = op.args[0], factor * (by if op.name == "mul" else 1 << (by & 63))
        if factor % step:
            return None
        quotient = quotient.plus(Sum({value: factor // step}))
    return None if distance.constant % step else quotient


def _steps(distance: Sum, type: Type, step: int, round_up: bool) -> Value:
    """One more than an unsigned distance over the step, which is rounded up if `round_up`."""
    if type.bits < 64:
        distance = _expand(resize(distance.build(type), I64), set())
    distance = distance.shifted(2 * step - 1 if round_up else step)
    if not distance.terms:
        return const(I64, distance.constant % 2**64 // step)
    total = distance.build(I64)
    if step & (step - 1):
        return apply("udiv", total, step)
    return apply("lshr", total, step.bit_length() - 1) if step > 1 else total
