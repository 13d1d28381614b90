"""Turning sums into `accumulate`s, whose adjoints are known before their terms are.

Both rewrites change the order in which terms are added, and nothing else.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import permutations

from libdescriptor.compiler.analysis.overwrites import may_clash, writes
from libdescriptor.compiler.analysis.pointers import Pointers
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import accumulate, into
from libdescriptor.compiler.ir.dead_code import base_pointer
from libdescriptor.compiler.ir.fold import made_by
from libdescriptor.compiler.ir.nodes import Block, Function, Op, Value, const, is_undef, number
from libdescriptor.compiler.ir.rewrite import substitute

Terms = dict[Value, float]


def _linear(op: Op) -> list[tuple[Value, float]]:
    """The result as a combination of the operands with constant weights, if it is one."""
    if op.name == "fmul" and number(op.args[1]) is not None:
        return [(op.args[0], number(op.args[1]))]
    if any(abs(number(x) or 0) > 2**40 for x in op.args):
        return []  # Adding and taking away a huge number rounds on purpose.
    weights = {"fadd": (1.0, 1.0), "fsub": (1.0, -1.0), "fneg": (-1.0,)}
    return list(zip(op.args, weights[op.name], strict=True)) if op.name in weights else []


def accumulate_result(function: Function, total: Value) -> None:
    """Add each term of the function's result to `*total` where it is made, and return nothing."""
    running: set[Value] = set()  # Values with a partial sum in them.
    for op in function.body.walk():
        if op.name in ops.CONTROL:
            running.update(value for value, _ in ops.merges(op))
        elif any(x in running for x, _ in _linear(op)):
            running.add(op.result)

    def spread(block: Block, owed: Terms, plan: dict[Block, Terms]) -> Terms:
        """Plan to add `owed` inside the block. Return the part that comes from outside it."""
        here = plan.setdefault(block, {})
        for op in reversed(block.ops):
            weights = {i: owed.pop(x) for i, x in enumerate(op.results) if x in owed}
            if not weights:
                continue
            passed = None
            if op.name == "if":
                passed = through_conditional(op, weights, plan)
            elif op.name in ops.LOOPS:
                passed = through_loop(op, weights, plan)
            elif op.result in running:
                passed = [(x, weight * weights[0]) for x, weight in _linear(op)]
            if passed is None:
                here.update((op.results[i], weight) for i, weight in weights.items())
            _add(owed, passed or [])
        return owed

    def through_conditional(
        op: Op, weights: dict[int, float], plan: dict[Block, Terms]
    ) -> list[tuple[Value, float]]:
        sides = [spread(b, _add({}, [(b.yields[i], w) for i, w in weights.items()]), plan) for b in op.blocks]
        common = [(x, w) for x, w in sides[0].items() if sides[1].get(x) == w]
        for block, side in zip(op.blocks, sides, strict=True):
            plan[block].update(term for term in side.items() if term not in common)
        return common

    def through_loop(
        op: Op, weights: dict[int, float], plan: dict[Block, Terms]
    ) -> list[tuple[Value, float]] | None:
        body, trial = op.blocks[0], dict[Block, Terms]()
        rest = spread(body, _add({}, [(ops.following(op)[i], w) for i, w in weights.items()]), trial)
        if {i: rest.pop(x) for i, x in enumerate(ops.carried(op)) if x in rest} != weights:
            return None
        trial[body].update(rest)
        plan.update(trial)
        return [(ops.initial(op)[i], weight) for i, weight in weights.items()]

    def add(owed: Terms, factor: Value | None) -> None:
        plan = dict[Block, Terms]()
        rest = spread(body, owed, plan)
        plan[body].update(rest)
        for x, weight in list(plan[body].items()) if factor is None else ():
            # A whole sum times a parameter is the sum of its terms times that.
            for part, other in permutations(made_by(x, "fmul"), 2):
                if x in plan[body] and part in running and _move_to_start(other, body, total):
                    del plan[body][x]
                    add({part: weight}, other)
        for block, terms in plan.items():
            with into(block):
                values = [x * weight for x, weight in terms.items() if not is_undef(x) and number(x) != 0]
                if values:
                    value = sum(values[1:], values[0])
                    accumulate(total, value if factor is None else value * factor)

    body = function.body
    add({body.yields.pop(): 1.0}, None)


def _move_to_start(value: Value, body: Block, total: Value) -> bool:
    """Where a value needs only arithmetic and the inputs, and no check comes before it."""
    steps: dict[Op, None] = {}
    pending = [value]
    for op in (x.op for x in pending if x.op is not None):
        is_input = op.name == "load" and base_pointer(op.args[0]) in set(body.params) - {total}
        if op not in body.ops or not (is_input or op.name in ops.PURE - ops.DIVISIONS):
            return False
        pending += op.args if op not in steps else []
        steps[op] = None
    before = body.ops[: max(map(body.ops.index, steps), default=0)]
    checks = (x for op in before for block in op.blocks for x in block.ops if x.name == "fail")
    if any(checks):
        return False
    body.ops = [op for op in body.ops if op in steps] + [op for op in body.ops if op not in steps]
    return True


def _add(terms: Terms, more: list[tuple[Value, float]]) -> Terms:
    for value, weight in more:
        terms[value] = terms.get(value, 0.0) + weight
    return terms


def recognise_accumulates(function: Function, pointers: Pointers) -> None:
    """Rewrite `*p = *p + terms`, also where the optimiser keeps the sum in a register over a loop."""
    users: defaultdict[Value, list[tuple[Value | Op, list[Value]]]] = defaultdict(list)
    for op in function.body.walk():
        if op.name in ops.CONTROL or op.name == "select":
            for value, sources in ops.merges(op) if op.blocks else [(op.result, op.args[1:])]:
                for source in sources:
                    users[source].append((value, [x for x in sources if not is_undef(x)]))
        else:
            for position, x in enumerate(op.args):
                adds = op.name == "fadd" or (op.name == "fsub" and position == 0)
                users[x].append((op.result if adds else op, []))
    returned = set(function.body.yields)

    def only_adds(first: Value, store: Op) -> bool:
        """Whether the stored value is `first` plus other terms, and no partial sum is used."""
        chain, pending, required = set(), [first], [store.args[1]]
        while pending:
            value = pending.pop()
            if value not in chain:
                chain.add(value)
                for user, alternatives in users[value]:
                    if isinstance(user, Value):
                        pending.append(user)
                        required += alternatives
                    elif user is not store:
                        return False
        sums = [x.op for x in chain if x.op is not None and x.op.name in ("fadd", "fsub")]
        once = all(not chain.issuperset(op.args) for op in sums)
        return once and chain.issuperset(required) and chain.isdisjoint(returned)

    renaming: dict[Value, Value] = {}
    for block in function.body.blocks():
        loads: dict[Value, Op] = {}  # By address, while nothing may have written there.
        for op in block.ops:
            if op.name == "load" and op.result.type.is_float and not op.attrs.get("volatile"):
                loads[op.args[0]] = op
            elif op.name == "store" and (load := loads.get(op.args[0])) and only_adds(load.result, op):
                op.name = "accumulate"
                renaming[load.result] = const(load.result.type, -0.0)
            inner = [op, *(x for b in op.blocks for x in b.walk())]
            for write in [w for x in inner for w in writes(x, pointers)] if loads else ():
                for address in list(loads):
                    if any(may_clash(write, *target, 8, True) for target in pointers[address].items()):
                        del loads[address]
    substitute(function.body, renaming)
