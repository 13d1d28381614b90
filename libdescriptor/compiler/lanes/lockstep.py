"""Betting that all lanes keep the same neighbours.

After `if (d < a) list[m++] = d`, each lane has its own m, and so its own addresses and its own counts of
iterations. Yet in a solid, with near neighbours first, the lanes nearly always agree. So the version for even
gangs takes such a condition to be uniform, and gives up where it isn't. The caller then asks for the other.
"""

from __future__ import annotations

from collections.abc import Callable

from libdescriptor.compiler.analysis.uniformity import Uniformity
from libdescriptor.compiler.ir import ops
from libdescriptor.compiler.ir.build import emit
from libdescriptor.compiler.ir.nodes import I1, Function, Op, Value, append
from libdescriptor.compiler.ir.rewrite import clone_function, clone_op, expand


def in_lockstep(function: Function, uniformity: Callable[[Function], Uniformity]) -> Function | None:
    """A copy in which conditions are `agreed` if they step a counter or are `alike`. None if none are."""
    function = clone_function(function)
    facts = uniformity(function)
    deciding = _steps_of_counters(function, facts)

    alike = {op for op in function.body.walk() if op.attrs.get("alike") and op.result in facts.varying}

    def rule(op: Op) -> list[Value] | None:
        if op in deciding:
            op.args[0] = emit("agreed", op.args[:1], I1)
        return [emit("agreed", append(clone_op(op, {})).results, I1)] if op in alike else None

    expand(function.body, rule)
    gains = alike or (deciding and _divergence(uniformity(function)) < _divergence(facts))
    return function if gains else None


def _steps_of_counters(function: Function, facts: Uniformity) -> set[Op]:
    loops = (op for op in function.body.walk() if op.name == "for" and not facts.diverges(op))
    pending = [x for op in loops for x in ops.following(op) if x.type.kind == "int" and x in facts.varying]
    found, seen = set(), set[Value]()
    while pending:
        value = pending.pop()
        if (op := value.op) is None or value in seen or value not in facts.varying:
            continue
        seen.add(value)
        if op.name in ("if", "select") or (op.name == "zext" and op.args[0].type == I1):
            pending += dict(ops.merges(op))[value] if op.blocks else op.args[1:]
            if op.args[0] in facts.varying:
                found.add(op)
        elif op.name == "add":
            pending += op.args
    return found


def _divergence(facts: Uniformity) -> int:
    """How many addresses, and counts of iterations, differ between lanes."""
    steps = facts.pointers.root.body.walk()
    return sum(
        op.args[0] in facts.varying for op in steps if op.name in ("for", "load", "store", "accumulate")
    )
